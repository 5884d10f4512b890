//! The notes of one conversion, and the constructors of the topology's nodes.

use std::collections::{BTreeMap, BTreeSet};

use catchment_config::{Environment, Node, Shape, Source, Span};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The part is not carried over. The topology has a stub that stops the stage, or does not load.
    Unsupported,
    /// The part is carried over, and behaves differently.
    Changed,
    /// The part is left out, which changes no record.
    Ignored,
}

/// One part of the config that was not carried over exactly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub severity: Severity,
    /// The line in the config, from 1.
    pub line: usize,
    pub message: String,
}

/// The line and the message of each compile error of an earlier round, by its byte offset in the config.
pub(crate) type Rejections = BTreeMap<usize, (usize, String)>;

pub(crate) struct Context<'c> {
    pub root: &'c Node,
    pub topology_name: &'c str,
    environment: Environment<'c>,
    rejections: &'c Rejections,
    pub notes: Vec<Note>,
    /// The lines of the unsupported parts that have no stub in their own position.
    pub unguarded_lines: BTreeSet<usize>,
}

impl<'c> Context<'c> {
    pub fn new(root: &'c Node, name: &'c str, environment: Environment<'c>, rejections: &'c Rejections) -> Self {
        Self { root, topology_name: name, environment, rejections, notes: Vec::new(), unguarded_lines: BTreeSet::new() }
    }

    pub fn add_note(&mut self, severity: Severity, node: &Node, message: impl Into<String>) {
        self.notes.push(Note { severity, line: node.span().get_line_number(), message: message.into() });
    }

    pub fn note_ignored(&mut self, node: &Node, message: impl Into<String>) {
        self.add_note(Severity::Ignored, node, message);
    }

    pub fn note_changed(&mut self, node: &Node, message: impl Into<String>) {
        self.add_note(Severity::Changed, node, message);
    }

    /// Notes an unsupported setting, for which the first stage gets a stub.
    pub fn note_unsupported(&mut self, node: &Node, message: impl Into<String>) {
        self.unguarded_lines.insert(node.span().get_line_number());
        self.add_note(Severity::Unsupported, node, message);
    }

    /// Notes an unsupported part, and returns the step that takes its position.
    pub fn replace_with_stub(&mut self, node: &Node, message: impl Into<String>) -> Node {
        self.add_note(Severity::Unsupported, node, message);
        create_stub(node.span().get_line_number())
    }

    /// If a scalar in `node` did not compile, notes why, and returns the step that takes its position.
    pub fn replace_if_rejected(&mut self, node: &Node) -> Option<Node> {
        let (line, message) = self.find_rejection(node)?.clone();
        self.notes.push(Note { severity: Severity::Unsupported, line, message });
        Some(create_stub(line))
    }

    fn find_rejection(&self, node: &Node) -> Option<&'c (usize, String)> {
        let mut rejection = None;
        visit_scalars(node, &mut |scalar| {
            rejection = rejection.or_else(|| Some(self.rejections.range(scalar.span().get_range()).next()?.1));
        });
        rejection
    }

    /// A scalar whose errors are reported at `origin`. `text` may refer to variables.
    pub fn create_text(&self, origin: &Node, text: &str) -> Node {
        Node::with_variables(origin.span(), text, false, self.environment)
    }

    pub fn create_mutation(&self, origin: &Node, statements: &[String]) -> Node {
        create_map([("mutation", self.create_text(origin, &statements.join("\n")))])
    }

    /// Reads a boolean that selects between two conversions, and so cannot remain a variable.
    pub fn read_flag(&mut self, node: Option<Node>) -> Option<bool> {
        let node = node?;
        let flag = node.parse::<bool>().ok();
        match (flag, node.written().contains("${")) {
            (None, _) => self.note_unsupported(&node, "expected true or false, or a variable with such a default"),
            (Some(flag), true) => self.note_changed(&node, format!("this variable is fixed to its default, {flag}")),
            (Some(_), false) => {}
        }
        flag
    }

    /// The entry of the top-level list `section` that has `label`, without that key.
    pub fn find_resource(&self, section: &str, label: &Node) -> Option<Node> {
        let has_label = |item: &&Node| item.entry("label").is_some_and(|(_, it)| it.written() == label.written());
        let resource = self.root.entry(section)?.1.items().ok()?.iter().find(has_label)?;
        let entries = resource.entries().ok()?.iter().filter(|(key, _)| key.written() != "label");
        Some(resource.with_entries(entries.cloned().collect()))
    }
}

/// The span of a node that has no origin in the config.
fn create_empty_span() -> Span {
    Span::new(&Source::new("", ""), 0..0)
}

pub(crate) fn create_literal(text: &str) -> Node {
    Node::literal(&create_empty_span(), text)
}

/// The boolean `true`, as opposed to the string.
pub(crate) fn create_true() -> Node {
    catchment_config::parse("", "true", &|_| None).expect("`true` is valid YAML")
}

pub(crate) fn create_list(items: impl IntoIterator<Item = Node>) -> Node {
    Node::list(&create_empty_span(), items.into_iter().collect())
}

pub(crate) fn create_map<K: AsRef<str>>(entries: impl IntoIterator<Item = (K, Node)>) -> Node {
    let entries = entries.into_iter().map(|(key, value)| (create_literal(key.as_ref()), value));
    Node::map(&create_empty_span(), entries.collect())
}

/// A step that stops its stage, with the record uncommitted.
pub(crate) fn create_stub(line: usize) -> Node {
    let message = create_literal(&format!("line {line} of the Redpanda Connect config is not imported"));
    create_map([("fail", create_map([("message", message), ("unrecoverable", create_true())]))])
}

/// Calls `visit` with each key and each scalar value of `node`, at any depth.
pub(crate) fn visit_scalars(node: &Node, visit: &mut dyn FnMut(&Node)) {
    match node.shape() {
        Shape::List(items) => items.iter().for_each(|item| visit_scalars(item, visit)),
        Shape::Map(entries) => entries.iter().flat_map(|it| [&it.0, &it.1]).for_each(|it| visit_scalars(it, visit)),
        Shape::Null | Shape::Scalar(_) => visit(node),
    }
}

/// The first scalar of `node` that contains `word`, other than as a part of a longer identifier.
pub(crate) fn find_word(node: &Node, word: &str) -> Option<Node> {
    let mut found = None;
    visit_scalars(node, &mut |scalar| {
        let mut words = scalar.written().split(|it: char| !it.is_alphanumeric() && it != '_');
        if found.is_none() && words.any(|it| it == word) {
            found = Some(scalar.clone());
        }
    });
    found
}
