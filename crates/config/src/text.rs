//! A scalar's text, and the way from a place in it back to the file.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::variables::{Substituted, Unresolved};
use crate::{Diagnostic, Span};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// Unquoted, and so perhaps null, a number or a boolean.
    Plain,
    SingleQuoted,
    DoubleQuoted,
    /// Always text, with no quotes or escapes.
    Block,
}

#[derive(Clone)]
pub(crate) struct Scalar {
    pub span: Span,
    pub style: Style,
    /// The text before variables are substituted.
    pub written: String,
    pub substituted: Result<Substituted, Unresolved>,
    /// See [`Node::with_placeholders`](crate::Node::with_placeholders).
    pub allows_placeholders: bool,
    /// What another front end has already compiled the text to.
    pub attached: Option<Arc<dyn Any + Send + Sync>>,
}

impl Scalar {
    pub(crate) fn describe_unresolved(&self, variable: &Unresolved) -> Diagnostic {
        Diagnostic::at(&self.locate(variable.written.clone()), &variable.message).help(&variable.help)
    }

    /// Finds a range of `written` in the file. Quoting and folding change only white space and escapes, so the two
    /// have the same other characters in the same order.
    fn locate(&self, range: Range<usize>) -> Span {
        let solid = |text: &str| text.chars().filter(|c| !c.is_whitespace()).count();
        let start = self.written.floor_char_boundary(range.start);
        let end = self.written.ceil_char_boundary(range.end).max(start);
        let (before, within) = (solid(&self.written[..start]), solid(&self.written[start..end]));
        let places = self.solid_places();
        let at_break = within == 0 && !self.written[start..].starts_with(|c: char| !c.is_whitespace());
        let found = match places.get(before) {
            Some(first) if !at_break => first.start..places.get(before + within.max(1) - 1).unwrap_or(first).end,
            _ => places[..before.min(places.len())].last().map_or(0..0, |last| last.end..last.end),
        };
        let base = self.span.range.start;
        Span::new(&self.span.source, base + found.start..base + found.end)
    }

    /// Where each character other than white space stands, counted from the start of the span.
    fn solid_places(&self) -> Vec<Range<usize>> {
        let raw = self.span.text();
        let quote = usize::from(matches!(self.style, Style::SingleQuoted | Style::DoubleQuoted));
        let mut places = Vec::new();
        let mut at = quote;
        while let Some(rest) = raw.get(at..raw.len().saturating_sub(quote))
            && let Some(first) = rest.chars().next()
        {
            let (length, blank) = match (self.style, first) {
                (Style::SingleQuoted, '\'') => (2, false),
                (Style::DoubleQuoted, '\\') => escape(rest),
                _ => (first.len_utf8(), first.is_whitespace()),
            };
            if !blank {
                places.push(at..at + length);
            }
            at += length;
        }
        places
    }
}

/// The length of the escape that `text` starts with, and whether it stands for white space.
fn escape(text: &str) -> (usize, bool) {
    let length = match text.as_bytes().get(1) {
        Some(b'x') => 4,
        Some(b'u') => 6,
        Some(b'U') => 10,
        other => return (2, other.is_some_and(|byte| b"ntrvfN_LP \t\r\n".contains(byte))),
    };
    match text.get(2..length).and_then(|hex| u32::from_str_radix(hex, 16).ok()).and_then(char::from_u32) {
        Some(character) => (length, character.is_whitespace()),
        // JSON writes one character as a pair of surrogates.
        None => (2 * length, false),
    }
}

/// Text from the file, with its variables substituted.
///
/// It displays as it was written, in quotes, so that a variable's value never reaches a message.
#[derive(Clone)]
pub struct Text(pub(crate) Arc<Scalar>);

impl Text {
    pub(crate) fn new(scalar: &Arc<Scalar>) -> Result<Self, Diagnostic> {
        match &scalar.substituted {
            Ok(Substituted { missing: Some(missing), .. }) if !scalar.allows_placeholders => {
                Err(scalar.describe_unresolved(missing))
            }
            Ok(_) => Ok(Self(Arc::clone(scalar))),
            Err(invalid) => Err(scalar.describe_unresolved(invalid)),
        }
    }

    pub(crate) fn substituted(&self) -> &Substituted {
        self.0.substituted.as_ref().ok().expect("a Text is made only of a scalar whose variables are resolved")
    }

    pub fn as_str(&self) -> &str {
        &self.substituted().value
    }

    /// The text before its variables were substituted.
    pub fn written(&self) -> &str {
        &self.0.written
    }

    /// See [`Node::attached`](crate::Node::attached).
    pub fn attached<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.attached.clone()?.downcast().ok()
    }

    pub fn span(&self) -> &Span {
        &self.0.span
    }

    /// A mistake in this text as a whole. If it has a placeholder, the mistake is the missing variable.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.find_placeholder().unwrap_or_else(|| Diagnostic::at(self.span(), message))
    }

    /// Each variable as it was written, with the range of [`Self::as_str`] that it became.
    pub fn variables(&self) -> impl Iterator<Item = (&str, Range<usize>)> {
        self.substituted().replaced.iter().map(|part| (&self.0.written[part.written.clone()], part.value.clone()))
    }

    /// Has the values of its variables masked in all later messages.
    pub fn register_secrets(&self) {
        for part in &self.substituted().replaced {
            if let Some(name) = &part.secret_name {
                catchment_secrets::register_variable(name, &self.as_str()[part.value.clone()]);
            }
        }
    }

    /// The place in the file of a range of [`Self::as_str`].
    pub fn locate(&self, range: Range<usize>) -> Span {
        let replaced = &self.substituted().replaced;
        let start = match replaced.iter().rfind(|part| part.value.start <= range.start) {
            Some(part) if range.start < part.value.end => part.written.start,
            Some(part) => part.written.end + (range.start - part.value.end),
            None => range.start,
        };
        let end = match replaced.iter().rfind(|part| part.value.start < range.end) {
            Some(part) => part.written.end + range.end.saturating_sub(part.value.end),
            None => range.end,
        };
        self.0.locate(start..end)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.written())
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Text({})", self.span())
    }
}
