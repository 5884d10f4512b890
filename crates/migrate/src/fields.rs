//! Reads the keys of a map so that each is either converted or noted.

use std::collections::HashSet;

use catchment_config::{Node, Shape};

use crate::context::Context;

/// Groups of keys, each with the reason why leaving it out changes no record.
pub(crate) type IgnoredKeys<'k> = &'k [(&'k [&'k str], &'k str)];

/// The entries of a map that have not been taken yet.
#[must_use]
pub(crate) struct Fields(Vec<(Node, Node)>);

impl Fields {
    pub fn new(node: &Node, context: &mut Context<'_>) -> Self {
        let entries = node.entries().inspect_err(|error| context.note_unsupported(node, &error.message));
        Self(entries.unwrap_or_default().to_vec())
    }

    /// Returns `None` also for an empty value, which in Redpanda Connect means the default.
    pub fn take_entry(&mut self, name: &str) -> Option<(Node, Node)> {
        let index = self.0.iter().position(|(key, _)| key.written() == name)?;
        Some(self.0.remove(index)).filter(|(_, value)| !is_empty(value))
    }

    pub fn take(&mut self, name: &str) -> Option<Node> {
        self.take_entry(name).map(|(_, value)| value)
    }

    /// The items of a list. Any other value counts as one item.
    pub fn take_list(&mut self, name: &str) -> Vec<Node> {
        self.take(name).map(|node| list_items(&node)).unwrap_or_default()
    }

    pub fn take_flag(&mut self, name: &str, context: &mut Context<'_>) -> Option<bool> {
        context.read_flag(self.take(name))
    }

    /// The remaining entries, which the caller carries over as they are.
    pub fn into_entries(self) -> Vec<(Node, Node)> {
        self.0
    }

    /// Notes each remaining key: as ignored if it is empty or in `ignored_keys`, and otherwise as unsupported.
    pub fn finish(self, ignored_keys: IgnoredKeys<'_>, context: &mut Context<'_>) {
        for (key, value) in self.0 {
            let name = key.written();
            match ignored_keys.iter().find(|(names, _)| names.contains(&name)) {
                Some((_, reason)) => context.note_ignored(&key, format!("`{name}`: {reason}")),
                None if is_empty(&value) => context.note_ignored(&key, format!("`{name}`: it is empty")),
                None => context.note_unsupported(&key, format!("`{name}` is unknown here, or has no equivalent")),
            }
        }
    }
}

pub(crate) fn is_empty(node: &Node) -> bool {
    matches!(node.shape(), Shape::Null | Shape::Scalar("") | Shape::List([]) | Shape::Map([]))
}

pub(crate) fn list_items(node: &Node) -> Vec<Node> {
    node.items().map_or_else(|_| vec![node.clone()], <[Node]>::to_vec)
}

/// Keeps the first of the `scalars` that have one text, and returns the others.
pub(crate) fn remove_duplicates(scalars: &mut Vec<Node>) -> Vec<Node> {
    let mut texts = HashSet::new();
    scalars.extract_if(.., |scalar| !texts.insert(scalar.written().to_owned())).collect()
}

/// An input or an output.
pub(crate) struct Component {
    /// The key that names its type, such as `kafka`.
    pub key: Node,
    pub config: Node,
    pub processors: Vec<Node>,
}

impl Component {
    /// Returns `None` if `node` names no type.
    pub fn parse(node: &Node, context: &mut Context<'_>) -> Option<Self> {
        let mut fields = Fields(node.entries().ok()?.to_vec());
        if let Some(label) = fields.take("label") {
            context.note_ignored(&label, "`label`: an input or an output has none");
        }
        let processors = fields.take_list("processors");
        let kind = fields.take("type");
        let is_kind = |(key, _): &(Node, Node)| kind.as_ref().is_none_or(|kind| kind.written() == key.written());
        let entry = fields.0.iter().position(is_kind).map(|index| fields.0.remove(index));
        let (key, config) = entry.or_else(|| Some((kind?, node.with_entries(Vec::new()))))?;
        fields.finish(&[], context);
        Some(Self { key, config, processors })
    }

    pub fn get_kind(&self) -> &str {
        self.key.written()
    }

    pub fn is_kafka(&self) -> bool {
        matches!(self.get_kind(), "kafka" | "kafka_franz" | "redpanda" | "redpanda_common")
    }
}
