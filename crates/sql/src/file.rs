//! The file that is being compiled.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use catchment_config::{Diagnostic, Environment, Node, Source, Span};

/// A range of bytes in [`File::text`].
pub(crate) type ByteRange = Range<usize>;

/// A name or a value, with its byte range.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub text: String,
    pub at: ByteRange,
}

/// Returns the value of the option with this key, with [placeholders](Node::with_placeholders) if it is not needed.
pub type PlaceholderRule<'a> = &'a dyn Fn(&str, &Node) -> Node;

pub(crate) struct File<'f> {
    pub path: &'f Path,
    pub text: String,
    source: Arc<Source>,
    environment: Environment<'f>,
    /// Present only for a command that runs none of the file's statements.
    pub placeholder_rule: Option<PlaceholderRule<'f>>,
}

impl<'f> File<'f> {
    pub fn new(path: &'f Path, text: &str, environment: Environment<'f>) -> Self {
        // A comment ends only at a line feed, and a string must not depend on how its lines end.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Self { path, source: Source::new(path.display().to_string(), &text), text, environment, placeholder_rule: None }
    }

    pub fn with_placeholder_rule(self, placeholder_rule: Option<PlaceholderRule<'f>>) -> Self {
        Self { placeholder_rule, ..self }
    }

    pub fn span(&self, at: &ByteRange) -> Span {
        Span::new(&self.source, at.clone())
    }

    pub fn error(&self, at: &ByteRange, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(&self.span(at), message)
    }

    pub fn literal(&self, name: &Name) -> Node {
        Node::literal(&self.span(&name.at), &name.text)
    }

    /// The value of the option `key`. Only an option may hold variables.
    pub fn value(&self, key: &str, value: &Name) -> Node {
        let is_quoted = self.text[value.at.clone()].starts_with(['\'', '"']);
        let node = Node::with_variables(&self.span(&value.at), &value.text, is_quoted, self.environment);
        self.placeholder_rule.map(|apply| apply(key, &node)).unwrap_or(node)
    }
}

pub(crate) fn refuse_repeats<'n>(
    file: &File<'_>,
    names: impl IntoIterator<Item = &'n Name>,
    verb: &str,
) -> Result<(), Diagnostic> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(name) => Err(file.error(&name.at, format!("{:?} is {verb} twice", name.text))),
        None => Ok(()),
    }
}
