//! Messages that say where, what, and how to fix it.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use catchment_secrets::{Scope, mask};

use crate::Span;
use crate::secrets::hide_secrets;

/// More than this many are counted, not shown.
const MAX_SHOWN: usize = 20;

/// One mistake.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub message: String,
    pub span: Option<Span>,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn at(span: &Span, message: impl Into<String>) -> Self {
        Self::new(message).or_at(span)
    }

    /// A mistake that has no place in a file.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: mask(&message.into(), Scope::Variables, &[]).into_owned(), span: None, help: None }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(mask(&help.into(), Scope::Variables, &[]).into_owned()), ..self }
    }

    /// Suggests the nearest of the known names, or else lists them if they are few.
    #[must_use]
    pub fn suggest<S: AsRef<str>>(self, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let known: Vec<S> = known.into_iter().collect();
        match did_you_mean(name, &known) {
            Some(help) => self.help(help),
            None if (1..=24).contains(&known.len()) => {
                let names: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
                self.help(format!("the choices are: {}", names.join(", ")))
            }
            None => self,
        }
    }

    /// Gives the mistake this place, unless it has one.
    #[must_use]
    pub fn or_at(mut self, span: &Span) -> Self {
        self.span.get_or_insert_with(|| span.clone());
        self
    }
}

/// Names the known name that `name` is most likely a slip for.
pub fn did_you_mean<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Option<String> {
    let name = name.to_lowercase();
    let allowed = name.len().div_ceil(3).min(4);
    known
        .into_iter()
        .filter(|candidate| candidate.as_ref().len().abs_diff(name.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| format!("did you mean {:?}?", candidate.as_ref()))
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.span {
            Some(span) => {
                let (number, line) = span.line();
                let text = hide_secrets(&span.source.text[line.clone()]);
                let marked = span.range.start - line.start..span.range.end.min(line.end) - line.start;
                let snippet = Snippet::source(text)
                    .path(span.source.name.as_str())
                    .line_start(number)
                    .annotation(AnnotationKind::Primary.span(marked));
                let report = [Level::ERROR.primary_title(self.message.as_str()).element(snippet)];
                f.write_str(&Renderer::plain().render(&report))?;
            }
            None => write!(f, "error: {}", self.message)?,
        }
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl std::error::Error for Diagnostic {}

/// All the mistakes found in one reading.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Notes the mistake, if there is one, so that the caller can go on to look for more.
    pub fn keep<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter()
    }

    /// Gives the mistakes in the order of the file, each once, or `Ok` where there are none.
    pub fn finish(mut self) -> Result<(), Self> {
        let place = |d: &Diagnostic| d.span.as_ref().map(|span| (span.source.name.clone(), span.range.start));
        self.0.sort_by_cached_key(place);
        self.0.dedup_by(|a, b| a.message == b.message && place(a) == place(b));
        if self.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, diagnostic) in self.0.iter().take(MAX_SHOWN).enumerate() {
            write!(f, "{}{diagnostic}", if index == 0 { "" } else { "\n\n" })?;
        }
        match self.0.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n\nand {more} more"),
        }
    }
}

impl std::error::Error for Diagnostics {}
