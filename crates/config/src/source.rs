//! Files and places in them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// A file's text, with the name under which diagnostics show it.
pub struct Source {
    pub(crate) name: String,
    pub(crate) text: String,
    line_starts: OnceLock<Vec<usize>>,
    /// See [`Span::record_referenced_file`]. The key is the start of the span.
    referenced_files: Mutex<BTreeMap<usize, Vec<Arc<Source>>>>,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            text: text.into(),
            line_starts: OnceLock::new(),
            referenced_files: Mutex::default(),
        })
    }

    pub fn get_name(&self) -> &str {
        &self.name
    }

    pub fn get_text(&self) -> &str {
        &self.text
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let after_breaks = self.text.match_indices(['\n', '\r']).map(|(at, _)| at + 1);
            let splits_crlf = |start: &usize| self.text.as_bytes()[start - 1..].starts_with(b"\r\n");
            std::iter::once(0).chain(after_breaks.filter(|start| !splits_crlf(start))).collect()
        })
    }

    /// The base directory of the relative paths in this file.
    pub(crate) fn directory(&self) -> &Path {
        Path::new(&self.name).parent().unwrap_or(Path::new(""))
    }
}

/// A range of bytes in a file.
#[derive(Clone)]
pub struct Span {
    pub(crate) source: Arc<Source>,
    pub(crate) range: Range<usize>,
}

impl Span {
    /// Whether the two files have the same text.
    pub fn is_in_same_text(&self, other: &Self) -> bool {
        self.source.text == other.source.text
    }

    /// The range is trimmed to whole characters of the text.
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        let start = source.text.floor_char_boundary(range.start);
        let end = source.text.ceil_char_boundary(range.end).max(start);
        Self { source: Arc::clone(source), range: start..end }
    }

    /// The range of bytes in the file.
    pub fn get_range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The number of the line on which the span starts, from 1.
    pub fn get_line_number(&self) -> usize {
        self.line().0
    }

    /// Retains a file that the value at this span refers to, so that its lines can be shown after it changes on disk.
    pub fn record_referenced_file(&self, path: &Path, text: &str) {
        let name = path.display().to_string();
        let mut files_by_offset = self.source.referenced_files.lock().unwrap_or_else(PoisonError::into_inner);
        let files = files_by_offset.entry(self.range.start).or_default();
        if files.iter().all(|file| file.name != name) {
            files.push(Source::new(name, text));
        }
    }

    /// The files that were passed to [`Self::record_referenced_file`].
    pub fn get_referenced_files(&self) -> Vec<Arc<Source>> {
        let files_by_offset = self.source.referenced_files.lock().unwrap_or_else(PoisonError::into_inner);
        files_by_offset.get(&self.range.start).cloned().unwrap_or_default()
    }

    pub(crate) fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    /// The line on which the span starts: its number from 1, and its range without the line break.
    pub(crate) fn line(&self) -> (usize, Range<usize>) {
        let (text, starts) = (&self.source.text, self.source.line_starts());
        let number = starts.partition_point(|start| *start <= self.range.start);
        let (start, next) = (starts[number - 1], starts.get(number).copied().unwrap_or(text.len()));
        let end = start + text[start..next].trim_end_matches(['\n', '\r']).len();
        (number, start..end.max(self.range.start))
    }
}

/// Shows `file:line:column`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, line) = self.line();
        let column = self.source.text[line.start..self.range.start].chars().count() + 1;
        write!(f, "{}:{number}:{column}", self.source.name)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
