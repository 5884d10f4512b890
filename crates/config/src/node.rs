//! The tree.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::text::{Scalar, Style};
use crate::{Diagnostic, Span, Text};

/// A value of the file with its place. Cloning one is cheap.
#[derive(Clone)]
pub struct Node {
    pub(crate) span: Span,
    pub(crate) content: Content,
}

#[derive(Clone)]
pub(crate) enum Content {
    Scalar(Arc<Scalar>),
    List(Arc<[Node]>),
    Map(Arc<[(Node, Node)]>),
}

/// What a [`Node`] holds.
#[derive(Clone, Copy)]
pub enum Shape<'a> {
    /// Nothing, `~` or `null`.
    Null,
    /// A string, number or boolean as it was written, before variables are substituted.
    Scalar(&'a str),
    List(&'a [Node]),
    Map(&'a [(Node, Node)]),
}

impl Node {
    /// A list in this node's place.
    pub fn with_items(&self, items: Vec<Node>) -> Self {
        Self { span: self.span.clone(), content: Content::List(items.into()) }
    }

    /// A map in this node's place.
    pub fn with_entries(&self, entries: Vec<(Node, Node)>) -> Self {
        Self { span: self.span.clone(), content: Content::Map(entries.into()) }
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    pub fn shape(&self) -> Shape<'_> {
        match &self.content {
            Content::Scalar(scalar) => match (scalar.style, scalar.written.as_str()) {
                (Style::Plain, "" | "~" | "null" | "Null" | "NULL") => Shape::Null,
                (_, written) => Shape::Scalar(written),
            },
            Content::List(items) => Shape::List(items),
            Content::Map(entries) => Shape::Map(entries),
        }
    }

    /// Reads the node as a `T`. Any scalar serves as a string, and a quoted one serves as a number.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        T::deserialize(self).map_err(|error| error.or_at(&self.span))
    }

    pub fn text(&self) -> Result<Text, Diagnostic> {
        match (&self.content, self.shape()) {
            (Content::Scalar(scalar), Shape::Scalar(_)) => Text::new(scalar),
            _ => Err(self.mismatch("text")),
        }
    }

    /// The items of a list. No value counts as an empty one.
    pub fn items(&self) -> Result<&[Node], Diagnostic> {
        match self.shape() {
            Shape::List(items) => Ok(items),
            Shape::Null => Ok(&[]),
            _ => Err(self.mismatch("a list").help("start each item with \"- \", or put the items in [ ]")),
        }
    }

    /// The keys and values of a map. No value counts as an empty one.
    pub fn entries(&self) -> Result<&[(Node, Node)], Diagnostic> {
        match self.shape() {
            Shape::Map(entries) => Ok(entries),
            Shape::Null => Ok(&[]),
            _ => Err(self.mismatch("keys with values")),
        }
    }

    /// The key and value under `name`, if this is a map that has it.
    pub fn entry(&self, name: &str) -> Option<&(Node, Node)> {
        let Shape::Map(entries) = self.shape() else { return None };
        entries.iter().find(|(key, _)| key.written() == name)
    }

    /// A scalar as it was written, or nothing for any other node.
    pub fn written(&self) -> &str {
        match &self.content {
            Content::Scalar(scalar) => &scalar.written,
            _ => "",
        }
    }

    /// [`Text::register_secrets`] for each key and value at any depth.
    pub fn register_secrets(&self) {
        self.register_secrets_except(&[]);
    }

    /// [`Self::register_secrets`], but not for the values of this map's `public_keys`.
    pub fn register_secrets_except(&self, public_keys: &[&str]) {
        match self.shape() {
            Shape::Null | Shape::Scalar(_) => self.text().iter().for_each(Text::register_secrets),
            Shape::List(items) => items.iter().for_each(Self::register_secrets),
            Shape::Map(entries) => {
                let is_public = |key: &Self| key.text().is_ok_and(|text| public_keys.contains(&text.as_str()));
                let secret_entries = entries.iter().filter(|(key, _)| !is_public(key));
                secret_entries.flat_map(|(key, value)| [key, value]).for_each(Self::register_secrets)
            }
        }
    }

    /// Refuses the first key that `refused` lists, with the advice that stands beside it.
    pub fn refuse_keys(&self, refused: &[(&str, &str)]) -> Result<(), Diagnostic> {
        refused.iter().try_for_each(|(name, help)| match self.entry(name) {
            Some((key, _)) => Err(key.error(format!("{name:?} is not supported here")).help(*help)),
            None => Ok(()),
        })
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(&self.span, message)
    }

    /// Says that this is not what was expected, without quoting it.
    pub fn mismatch(&self, expected: &str) -> Diagnostic {
        let found = match self.shape() {
            Shape::Null => "no value",
            Shape::Scalar(_) => return self.error(format!("expected {expected}")),
            Shape::List(_) => "a list",
            Shape::Map(_) => "keys with values",
        };
        self.error(format!("expected {expected}, found {found}"))
    }
}

/// Shows only the place, since the content may be a secret.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.span)
    }
}
