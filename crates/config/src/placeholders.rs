//! Placeholders for missing variables, for a reader that does not need the values of some nodes.
//!
//! A variable is missing if it is not set and has no default, or if its file cannot be read. Its placeholder is the
//! reference as it is written. Where that is not a valid number or duration, it reads as 1 or as one second.

use std::ops::Range;
use std::sync::Arc;

use crate::node::Content;
use crate::text::Scalar;
use crate::variables::{Replaced, Substituted};
use crate::{Diagnostic, Node, Text};

impl Node {
    /// A copy in which a missing variable, at any depth, reads as its placeholder and is no error.
    #[must_use]
    pub fn with_placeholders(&self) -> Self {
        match &self.content {
            Content::Scalar(scalar) => self.with_scalar(Scalar { allows_placeholders: true, ..Scalar::clone(scalar) }),
            Content::List(items) => self.with_items(items.iter().map(Self::with_placeholders).collect()),
            Content::Map(entries) => self.with_entries(
                entries.iter().map(|(key, value)| (key.with_placeholders(), value.with_placeholders())).collect(),
            ),
        }
    }

    /// Like [`Self::with_placeholders`], but a scalar that has a missing variable reads as `fallback` as a whole.
    #[must_use]
    pub fn with_fallback(&self, fallback: &str) -> Self {
        let Content::Scalar(scalar) = &self.content else { return self.with_placeholders() };
        let Ok(Substituted { missing: Some(missing), .. }) = &scalar.substituted else {
            return self.with_placeholders();
        };
        let (written, value) = (0..scalar.written.len(), 0..fallback.len());
        let replaced = vec![Replaced { written, value, secret_name: None, is_missing: true }];
        let substituted = Ok(Substituted { value: fallback.to_owned(), replaced, missing: Some(missing.clone()) });
        self.with_scalar(Scalar { substituted, allows_placeholders: true, ..Scalar::clone(scalar) })
    }

    fn with_scalar(&self, scalar: Scalar) -> Self {
        Self { span: self.span.clone(), content: Content::Scalar(Arc::new(scalar)) }
    }

    /// Whether this is a scalar from [`Self::with_placeholders`], with or without a missing variable.
    pub fn allows_placeholders(&self) -> bool {
        matches!(&self.content, Content::Scalar(scalar) if scalar.allows_placeholders)
    }

    /// The error for the first variable, at any depth, that reads as a placeholder.
    pub fn find_placeholder(&self) -> Option<Diagnostic> {
        match &self.content {
            Content::Scalar(scalar) => scalar.find_placeholder(),
            Content::List(items) => items.iter().find_map(Self::find_placeholder),
            Content::Map(entries) => {
                entries.iter().find_map(|(key, value)| key.find_placeholder().or_else(|| value.find_placeholder()))
            }
        }
    }
}

impl Scalar {
    pub(crate) fn find_placeholder(&self) -> Option<Diagnostic> {
        let missing = self.substituted.as_ref().ok()?.missing.as_ref().filter(|_| self.allows_placeholders)?;
        Some(self.describe_unresolved(missing))
    }
}

impl Text {
    /// See [`Node::allows_placeholders`].
    pub fn allows_placeholders(&self) -> bool {
        self.0.allows_placeholders
    }

    /// See [`Node::find_placeholder`].
    pub fn find_placeholder(&self) -> Option<Diagnostic> {
        self.0.find_placeholder()
    }

    /// The range of [`Self::as_str`] that each placeholder takes.
    pub fn iter_placeholders(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        self.substituted().replaced.iter().filter(|part| part.is_missing).map(|part| part.value.clone())
    }
}
