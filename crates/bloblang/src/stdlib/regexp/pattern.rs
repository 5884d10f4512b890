//! A compiled pattern, and its matches in text that need not be UTF-8.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use regex::{CaptureLocations, Regex, RegexBuilder};
use regex_automata::util::pool::Pool;

use super::dialect::translate;
use crate::limits::{MAX_COMPILED_PATTERN_BYTES, MAX_PATTERN_BYTES};
use crate::stdlib::Args;
use crate::{Arena, RuntimeError};
use catchment_value::Fallible;
use catchment_value::stack::with_stack;

/// How many of the patterns that are worked out at run time each thread keeps compiled.
const KEPT_PATTERNS: usize = 8;

/// Literal text, and then the first of these groups that took part in the match.
pub type ReplacementPiece = (Vec<u8>, Vec<usize>);

/// A regular expression in RE2's syntax.
pub struct Pattern {
    source: String,
    regex: Regex,
    /// The name of each group: its own, or else its number.
    pub names: Vec<String>,
    /// Reused, so that a search for groups does not allocate.
    group_buffers: Pool<Option<CaptureLocations>>,
}

impl Pattern {
    /// Compiles the first argument.
    pub(super) fn from_args<'a>(args: &Args<'a>) -> Fallible<'a, Arc<Self>> {
        Self::compile_cached(args.arena, args.str(0)?, |parts| args.fail_with(parts))
    }

    /// Compiles `source`, unless this thread has done so recently. `create_error` joins the parts of a message, which
    /// never quotes `source`.
    pub fn compile_cached<'a>(
        arena: &'a Arena,
        source: &str,
        create_error: impl FnOnce(&[&str]) -> RuntimeError<'a>,
    ) -> Fallible<'a, Arc<Self>> {
        thread_local!(static RECENT: RefCell<VecDeque<Arc<Pattern>>> = RefCell::default());
        RECENT.with_borrow_mut(|recent| {
            if let Some(known) = recent.iter().find(|known| known.source == source) {
                return Ok(known.clone());
            }
            arena.charge_steps(1000 + source.len() * 10)?;
            let pattern = with_stack(|| Self::compile(source));
            let pattern = Arc::new(pattern.map_err(|reason| create_error(&["the pattern is not valid: ", &reason]))?);
            recent.truncate(KEPT_PATTERNS - 1);
            recent.push_front(pattern.clone());
            Ok(pattern)
        })
    }

    fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_PATTERN_BYTES {
            return Err(format!("it is longer than {} KiB", MAX_PATTERN_BYTES >> 10));
        }
        let (translated, names) = translate(source)?;
        let regex = stacker::maybe_grow(4 << 20, 8 << 20, || {
            RegexBuilder::new(&translated).size_limit(MAX_COMPILED_PATTERN_BYTES).build()
        });
        let regex = regex.map_err(|error| match error {
            // The lines before the last quote the pattern, which may come from the record.
            regex::Error::Syntax(text) => text.rsplit("\nerror: ").next().unwrap_or_default().to_owned(),
            _ => format!("it needs more than {} MiB of memory", MAX_COMPILED_PATTERN_BYTES >> 20),
        })?;
        Ok(Self { source: source.to_owned(), regex, names, group_buffers: Pool::new(|| None) })
    }

    /// Whether the pattern matches anywhere in `bytes`.
    pub fn is_match<'a>(&self, arena: &'a Arena, bytes: &'a [u8]) -> Fallible<'a, bool> {
        Ok(self.regex.is_match(Subject::new(arena, bytes)?.text))
    }

    /// Visits the matches from left to right while `visit` gives true. Groups are found only if they are wanted.
    pub fn each_match<'a>(
        &self,
        arena: &'a Arena,
        bytes: &'a [u8],
        wants_groups: bool,
        mut visit: impl FnMut(&Match<'_, 'a>) -> Fallible<'a, bool>,
    ) -> Fallible<'a, ()> {
        let subject = Subject::new(arena, bytes)?;
        let mut buffer = (wants_groups && self.names.len() > 1).then(|| self.group_buffers.get());
        let mut groups = buffer.as_mut().map(|buffer| buffer.get_or_insert_with(|| self.regex.capture_locations()));
        let (mut from, mut last_end) = (0, None);
        while from <= subject.text.len() {
            let found = match &mut groups {
                Some(groups) => self.regex.captures_read_at(groups, subject.text, from),
                None => self.regex.find_at(subject.text, from),
            };
            let Some(whole) = found.map(|found| found.range()) else { break };
            arena.charge_steps(self.names.len())?;
            let is_echo = whole.is_empty() && last_end == Some(whole.end);
            from = whole.end
                + if whole.is_empty() { subject.text[whole.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
            last_end = Some(whole.end);
            if !is_echo && !visit(&Match { subject: &subject, whole, groups: groups.as_deref() })? {
                break;
            }
        }
        Ok(())
    }

    /// `subject` with each match replaced by `pieces`.
    pub fn replace_all<'a>(
        &self,
        arena: &'a Arena,
        subject: &'a [u8],
        pieces: &[ReplacementPiece],
    ) -> Fallible<'a, &'a [u8]> {
        let mut copied = 0;
        arena.build_bytes(|out| {
            self.each_match(arena, subject, pieces.len() > 1, |found| {
                out.extend_from_slice(&subject[copied..found.range().start]);
                copied = found.range().end;
                arena.charge_steps(pieces.len())?;
                for (text, groups) in pieces {
                    out.extend_from_slice(text);
                    out.extend_from_slice(groups.iter().find_map(|number| found.group(*number)).unwrap_or_default());
                    arena.check_byte_length(out.len())?;
                }
                Ok(true)
            })?;
            out.extend_from_slice(&subject[copied..]);
            Ok(())
        })
    }
}

/// Go matches each byte that is not UTF-8 as U+FFFD, so such text is searched in a copy.
struct Subject<'a> {
    bytes: &'a [u8],
    text: &'a str,
    /// Where in `text` each replacement starts.
    replaced: Vec<u32>,
}

impl<'a> Subject<'a> {
    fn new(arena: &'a Arena, bytes: &'a [u8]) -> Fallible<'a, Self> {
        arena.charge_steps(bytes.len() / 64)?;
        if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
            return Ok(Self { bytes, text, replaced: Vec::new() });
        }
        let (mut text, mut replaced) = (bumpalo::collections::String::new_in(arena.bump()), Vec::new());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            for _ in chunk.invalid() {
                replaced.push(text.len() as u32);
                text.push(char::REPLACEMENT_CHARACTER);
            }
            arena.check_byte_length(text.len())?;
        }
        Ok(Self { bytes, text: text.into_bump_str(), replaced })
    }

    fn in_bytes(&self, range: Range<usize>) -> Range<usize> {
        let place = |at: usize| at - 2 * self.replaced.partition_point(|start| (*start as usize) < at);
        place(range.start)..place(range.end)
    }
}

/// One match of a [`Pattern`].
pub struct Match<'m, 'a> {
    subject: &'m Subject<'a>,
    whole: Range<usize>,
    groups: Option<&'m CaptureLocations>,
}

impl<'a> Match<'_, 'a> {
    /// The byte range of the whole match.
    pub fn range(&self) -> Range<usize> {
        self.subject.in_bytes(self.whole.clone())
    }

    /// The text of a group, if it took part. Group 0 is the whole match.
    pub fn group(&self, number: usize) -> Option<&'a [u8]> {
        let range =
            if number == 0 { self.whole.clone() } else { self.groups?.get(number).map(|(start, end)| start..end)? };
        Some(&self.subject.bytes[self.subject.in_bytes(range)])
    }
}
