//! The parts of a stage that the playground edits: its top-level steps, the resources that they use, and its routes.

use std::convert::Infallible;

use catchment_config::{Diagnostic, Node, Shape, Span};
use catchment_processors::Registry;
use serde::{Deserialize, Serialize};

use super::yaml::{is_same_yaml, render_yaml};
use crate::response::ApiError;

/// The processors that read no file and call no service. The config of any other may have credentials, and is not shown.
const EDITABLE_PROCESSORS: &[&str] = &[
    "aggregate",
    "archive",
    "bloblang",
    "bounds_check",
    "branch",
    "cache",
    "cached",
    "catch",
    "compress",
    "debezium",
    "decompress",
    "dedupe",
    "fail",
    "for_each",
    "javascript",
    "join",
    "json_schema",
    "log",
    "lookup",
    "mapping",
    "metric",
    "mutation",
    "noop",
    "processors",
    "rate_limit",
    "resource",
    "retry",
    "sleep",
    "split",
    "switch",
    "try",
    "try_catch",
    "unarchive",
    "while",
    "with_state",
];

#[derive(Serialize)]
pub struct StepText {
    /// As in a fault.
    path: String,
    /// The processor, or `routes`.
    name: String,
    label: String,
    /// `None` if it cannot be edited.
    text: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepEdit {
    pub path: String,
    /// The [`StepText::text`] that was edited. It must be current, or `path` may now be another step.
    original_text: String,
    text: String,
}

pub struct StageSteps<'n> {
    root: &'n Node,
    registry: &'n Registry,
    /// Each with its path.
    steps: Vec<(String, &'n Node)>,
}

/// Each step within a step, as it is shown and as the file has it.
type NestedSteps = Vec<(Node, Node)>;

fn get_child<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    node.entry(key).map(|(_, value)| value)
}

fn get_items<'n>(node: &'n Node, key: &str) -> &'n [Node] {
    get_child(node, key).and_then(|list| list.items().ok()).unwrap_or_default()
}

fn get_label(step: &Node) -> &str {
    get_child(step, "label").map_or("", Node::written)
}

fn refers_to_resource(node: &Node, label: &str) -> bool {
    match node.shape() {
        Shape::List(items) => items.iter().any(|item| refers_to_resource(item, label)),
        Shape::Map(entries) => entries.iter().any(|(key, value)| {
            (key.written() == "resource" && value.written() == label) || refers_to_resource(value, label)
        }),
        Shape::Null | Shape::Scalar(_) => false,
    }
}

/// Rebuilds `node` with `transform` applied to each list item or map value. Its second argument is true for an item.
fn map_children<E>(node: &Node, mut transform: impl FnMut(&Node, bool) -> Result<Node, E>) -> Result<Node, E> {
    Ok(match node.shape() {
        Shape::List(items) => {
            node.with_items(items.iter().map(|item| transform(item, true)).collect::<Result<_, E>>()?)
        }
        Shape::Map(entries) => {
            let entries = entries.iter().map(|(key, value)| Ok((key.clone(), transform(value, false)?)));
            node.with_entries(entries.collect::<Result<_, E>>()?)
        }
        Shape::Null | Shape::Scalar(_) => node.clone(),
    })
}

/// Replaces nodes by their addresses, since the aliases of a node have its span.
fn replace_nodes(node: &Node, replacements: &[(&Node, Node)]) -> Node {
    let replacement = replacements.iter().find(|(old, _)| std::ptr::eq(*old, node)).map(|(_, new)| new.clone());
    replacement.unwrap_or_else(|| {
        let Ok(node) = map_children(node, |child, _| Ok::<_, Infallible>(replace_nodes(child, replacements)));
        node
    })
}

fn check_no_variable(node: &Node) -> Result<(), Diagnostic> {
    let Shape::Scalar(_) = node.shape() else { return Ok(()) };
    match node.text().is_ok_and(|text| text.variables().all(|(written, _)| written.starts_with("${{"))) {
        true => Ok(()),
        false => Err(node.error("an edited step cannot read a variable or a file").help("write the value instead")),
    }
}

impl<'n> StageSteps<'n> {
    pub fn new(root: &'n Node, stage_name: &str, registry: &'n Registry) -> Self {
        let Some(stage) = get_child(root, "stages").and_then(|stages| get_child(stages, stage_name)) else {
            return Self { root, registry, steps: Vec::new() };
        };
        let processors = get_items(stage, "processors").iter().enumerate();
        let mut steps: Vec<_> =
            processors.map(|(index, step)| (format!("stages.{stage_name}.processors.{index}"), step)).collect();
        let mut unused: Vec<_> = get_items(root, "processor_resources").iter().collect();
        while let Some(index) =
            unused.iter().position(|it| steps.iter().any(|(_, step)| refers_to_resource(step, get_label(it))))
        {
            let resource = unused.remove(index);
            steps.push((format!("processor_resources.{}", get_label(resource)), resource));
        }
        let routes = get_child(stage, "to").filter(|routes| matches!(routes.shape(), Shape::List(_)));
        steps.extend(routes.map(|routes| (format!("stages.{stage_name}.to"), routes)));
        Self { root, registry, steps }
    }

    pub fn list_texts(&self) -> Vec<StepText> {
        let describe = |(path, step): &(String, &Node)| StepText {
            path: path.clone(),
            name: self.iter_processors(step).next().map_or("routes", |(key, _)| key.written()).to_owned(),
            label: get_label(step).to_owned(),
            text: self.render_step(step, &mut Vec::new()),
        };
        self.steps.iter().map(describe).collect()
    }

    /// Returns the document with `edits`, and a span in the text of each.
    pub fn apply_edits(&self, edits: &[StepEdit]) -> Result<(Node, Vec<Span>), ApiError> {
        let (mut replacements, mut spans) = (Vec::new(), Vec::new());
        for StepEdit { path, original_text, text } in edits {
            let mut nested_steps = Vec::new();
            let found = self.steps.iter().find(|(other, _)| other == path).map(|(_, step)| *step);
            let step =
                found
                    .filter(|step| self.render_step(step, &mut nested_steps).as_ref() == Some(original_text))
                    .ok_or_else(|| ApiError::conflict(format!("{path} has changed in the file since it was edited")))?;
            let edited = catchment_config::parse(path, text, &|_| None)?;
            spans.push(edited.span().clone());
            replacements.push((step, self.resolve_edit(&edited, true, &nested_steps)?));
        }
        Ok((replace_nodes(self.root, &replacements), spans))
    }

    /// The entries of `step` that name a processor. A valid step has one.
    fn iter_processors<'s>(&self, step: &'s Node) -> impl Iterator<Item = &'s (Node, Node)> {
        let entries = step.entries().unwrap_or_default().iter();
        entries.filter(|(key, _)| self.registry.names().any(|name| name == key.written()))
    }

    /// The key of the processor of `step`, if that may read a file or call a service.
    fn find_restricted_processor<'s>(&self, step: &'s Node) -> Option<&'s Node> {
        let is_file_name = |schema: &Node| match schema.shape() {
            Shape::Scalar(text) => !text.trim_start().starts_with('{'),
            _ => false,
        };
        let found = self.iter_processors(step).find(|(key, config)| match key.written() {
            "javascript" => config.entry("file").is_some(),
            "json_schema" => {
                config.entry("schema_path").is_some() || get_child(config, "schema").is_some_and(is_file_name)
            }
            name => !EDITABLE_PROCESSORS.contains(&name),
        });
        found.map(|(key, _)| key)
    }

    fn render_step(&self, step: &Node, nested_steps: &mut NestedSteps) -> Option<String> {
        self.find_restricted_processor(step).is_none().then(|| render_yaml(&self.redact_node(step, true, nested_steps)))
    }

    /// Replaces each restricted step in `node` with a numbered placeholder.
    fn redact_node(&self, node: &Node, may_be_step: bool, nested_steps: &mut NestedSteps) -> Node {
        let Ok(redacted) = match self.find_restricted_processor(node).filter(|_| may_be_step) {
            Some(key) => {
                let placeholder = Node::literal(key.span(), &format!("(unchanged step {})", nested_steps.len() + 1));
                Ok(node.with_entries(vec![(key.clone(), placeholder)]))
            }
            None => {
                map_children(node, |child, is_item| Ok::<_, Infallible>(self.redact_node(child, is_item, nested_steps)))
            }
        };
        if may_be_step && matches!(node.shape(), Shape::Map(_)) {
            nested_steps.push((redacted.clone(), node.clone()));
        }
        redacted
    }

    /// Replaces each unchanged step in `node` with the file's own, which keeps its access to variables and files.
    /// Fails if any other part needs that access.
    fn resolve_edit(&self, node: &Node, may_be_step: bool, nested_steps: &NestedSteps) -> Result<Node, Diagnostic> {
        if may_be_step {
            if let Some((_, original)) = nested_steps.iter().find(|(shown, _)| is_same_yaml(shown, node)) {
                return Ok(original.clone());
            }
            if let Some(key) = self.find_restricted_processor(node) {
                let message = format!("this `{}` step may read a file or call a service", key.written());
                return Err(key.error(message).help("add or change it in the topology file, and run the stage again"));
            }
        }
        // A schema is data, and its errors would quote the config of a hidden step.
        let nested_steps = if node.entry("json_schema").is_some() { &Vec::new() } else { nested_steps };
        check_no_variable(node)?;
        node.entries().unwrap_or_default().iter().try_for_each(|(key, _)| check_no_variable(key))?;
        map_children(node, |child, is_item| self.resolve_edit(child, is_item, nested_steps))
    }
}
