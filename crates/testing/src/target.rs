//! Builds the topology that one test runs: with its mocks applied, and with its target as a stage.

use std::path::{Path, PathBuf};

use catchment_config::{Diagnostic, Environment, Node, Shape, Text};
use catchment_loader::TopologyFile;
use catchment_plan::{PlanDefinition, StageBody};
use catchment_topology::parse_definition;
use serde_json::json;

use crate::case::Case;
use crate::mock::compile_failures;

/// The processor that ends the stage under test, and records the metadata that is never written.
pub(crate) const PROBE: &str = "end_of_test";

/// The JSON pointer to the processors of a Redpanda Connect config.
const PIPELINE: &str = "/pipeline/processors";

pub(crate) struct Target {
    pub definition: PlanDefinition,
    /// The file that `definition` comes from.
    pub path: PathBuf,
    pub stage: String,
}

/// The keys and indices that lead to a node.
type NodePath = Vec<String>;

/// What a test runs.
enum Selection {
    /// The stage or collector with this name, in its topology.
    Stage(String),
    /// Steps that run as the only stage of a new topology.
    Steps { stage: String, steps: Node },
}

pub(crate) fn resolve(
    case: &Case,
    file: &TopologyFile,
    path: &Path,
    environment: Environment<'_>,
) -> Result<Target, Diagnostic> {
    let (mut file, mut path, other_file) = (file, path.to_owned(), &mut None);
    let mut name = case.target_processors.as_ref().map(|text| (text, text.as_str()));
    if let Some((text, (file_name, fragment))) = name.and_then(|(text, name)| Some((text, name.split_once('#')?))) {
        if !file_name.is_empty() {
            path.set_file_name(file_name);
            let root = catchment_config::read(&path, environment).map_err(|error| error.or_at(text.span()))?;
            file = other_file.insert(TopologyFile::Yaml(root));
        }
        name = Some((text, fragment));
    }
    let mut root = file.get_document().clone();
    for (key, mock) in &case.mocks.0 {
        root = apply_mock(&root, key, mock)?;
    }
    // The tests of a Redpanda Connect config keep working when its processors become the only stage.
    let name = name.filter(|(_, name)| *name != PIPELINE || root.entry("pipeline").is_some());
    let selection = match (&case.target_mapping, name) {
        (Some(_), Some((text, _))) => return Err(text.error("give this or `target_mapping`, not both")),
        (Some(mapping), None) => {
            crate::case::read_file(mapping, path.parent().unwrap_or(&path))?;
            let steps = build_node(&json!([{ "mapping": format!("from {}", json!(mapping.as_str())) }]));
            Selection::Steps { stage: "test".to_owned(), steps }
        }
        (None, Some((_, name)))
            if ["stages", "collectors"].iter().any(|key| get_node(&root, &[key, name]).is_some()) =>
        {
            Selection::Stage(name.to_owned())
        }
        (None, Some((text, name))) => select_node(&root, &find_node_path(&root, text, name)?),
        (None, None) if get_node(&root, &parse_pointer(PIPELINE)).is_some() => {
            select_node(&root, &parse_pointer(PIPELINE))
        }
        (None, None) => Selection::Stage(get_only_stage(&root)?),
    };
    let (is_isolated, root, stage) = match selection {
        Selection::Stage(stage) => (false, root, stage),
        Selection::Steps { stage, steps } => {
            let tables = get_node(&root, &["tables"]).filter(|_| matches!(file, TopologyFile::Yaml(_)));
            let isolated = isolate_steps(&root, &stage, steps);
            (true, tables.iter().fold(isolated, |root, tables| set_node(&root, &["tables"], (*tables).clone())), stage)
        }
    };
    let root = append_probe(root, &stage)?;
    let definition = match file {
        TopologyFile::Yaml(_) => parse_definition(&root)?,
        TopologyFile::Sql(original) if is_isolated => {
            PlanDefinition { extend_registry: original.extend_registry, ..parse_definition(&root)? }
        }
        TopologyFile::Sql(original) => replace_steps(original, &root, &stage)?,
    };
    Ok(Target { definition, path, stage })
}

/// Returns a copy of `original` in which the stage `stage_name` has the steps that it has in the edited `document`.
fn replace_steps(original: &PlanDefinition, document: &Node, stage_name: &str) -> Result<PlanDefinition, Diagnostic> {
    let mut definition = original.clone();
    let stage = definition.stages.iter_mut().find(|stage| stage.name.written() == stage_name);
    if let Some(StageBody::Processors { steps, .. }) = stage.map(|stage| &mut stage.body) {
        let edited_steps = get_node(document, &["stages", stage_name, "processors"]);
        *steps = edited_steps.map(Node::parse).transpose()?.unwrap_or_default();
    }
    Ok(definition)
}

fn list_stage_names(root: &Node) -> Vec<&str> {
    let stages = get_node(root, &["stages"]).and_then(|stages| stages.entries().ok()).unwrap_or_default();
    stages.iter().map(|(name, _)| name.written()).collect()
}

fn get_only_stage(root: &Node) -> Result<String, Diagnostic> {
    match list_stage_names(root).as_slice() {
        [only] => Ok((*only).to_owned()),
        all => Err(Diagnostic::new(format!("the topology has {} stages, so the test must name one", all.len()))
            .help(format!("add `target_processors: {}`", all.first().unwrap_or(&"STAGE")))),
    }
}

fn select_node(root: &Node, node_path: &[String]) -> Selection {
    let node = get_node(root, node_path).expect("node_path was found in this tree");
    let steps = if let Shape::Map(_) = node.shape() { node.with_items(vec![node.clone()]) } else { node.clone() };
    match node_path {
        [section, stage] if section == "stages" || section == "collectors" => Selection::Stage(stage.clone()),
        [section, stage, ..] if section == "stages" => Selection::Steps { stage: stage.clone(), steps },
        _ => Selection::Steps { stage: "test".to_owned(), steps },
    }
}

/// A topology with the resources of `root`, and one stage that has these steps.
fn isolate_steps(root: &Node, stage: &str, steps: Node) -> Node {
    let keys = json!({ "from": "in", "to": "out", "tombstones": "process", "processors": [] });
    let mut topology = build_node(&json!({ "name": "test", "stages": { stage: keys } }));
    for key in ["name", "processor_resources", "rate_limit_resources", "cache_resources"] {
        topology = get_node(root, &[key])
            .into_iter()
            .fold(topology, |topology, kept| set_node(&topology, &[key], kept.clone()));
    }
    set_node(&topology, &["stages", stage, "processors"], steps)
}

fn append_probe(root: Node, stage: &str) -> Result<Node, Diagnostic> {
    let node_path = ["stages", stage, "processors"];
    let Some(steps) = get_node(&root, &node_path) else { return Ok(root) };
    let items = [steps.items()?, &[build_node(&json!({ PROBE: {} }))]].concat();
    let root = set_node(&root, &node_path, steps.with_items(items));
    // The probe, or a mock, hides the side effect that lets a stage omit `to`.
    let to_path = ["stages", stage, "to"];
    Ok(if get_node(&root, &to_path).is_some() { root } else { set_node(&root, &to_path, build_node(&json!([]))) })
}

fn apply_mock(root: &Node, key: &Text, mock: &Node) -> Result<Node, Diagnostic> {
    let node_path = find_node_path(root, key, key.as_str())?;
    mock.entries()?;
    let original = get_node(root, &node_path).expect("node_path was found in this tree");
    let mock = &compile_failures(mock, original, root)?;
    let label = get_node(original, &["label"]).filter(|_| mock.entry("label").is_none());
    Ok(set_node(
        root,
        &node_path,
        label.map_or_else(|| mock.clone(), |label| set_node(mock, &["label"], label.clone())),
    ))
}

/// Resolves `name`, which is a JSON pointer or a label.
fn find_node_path(root: &Node, text: &Text, name: &str) -> Result<NodePath, Diagnostic> {
    if name.starts_with('/') {
        let node_path = match (name.strip_prefix(PIPELINE), root.entry("pipeline")) {
            (Some(rest), None) => {
                [vec!["stages".into(), get_only_stage(root)?, "processors".into()], parse_pointer(rest)].concat()
            }
            _ => parse_pointer(name),
        };
        let build_error =
            || text.error(format!("nothing is at {text}")).help("a pointer looks like /stages/NAME/processors/0");
        return get_node(root, &node_path).map(|_| node_path.clone()).ok_or_else(build_error);
    }
    let mut labels = Vec::new();
    for section in ["stages", "pipeline", "processor_resources", "input", "output"] {
        get_node(root, &[section])
            .iter()
            .for_each(|node| list_labels(node, &mut vec![section.to_owned()], &mut labels));
    }
    match labels.iter().filter(|(label, _)| *label == name).collect::<Vec<_>>().as_slice() {
        [(_, node_path)] => Ok(node_path.clone()),
        [] => {
            let known = labels.iter().map(|(label, _)| *label).chain(list_stage_names(root));
            Err(text.error(format!("no step is labelled {text}")).suggest(name, known))
        }
        [(_, first), ..] => Err(text
            .error(format!("several steps are labelled {text}"))
            .help(format!("name one by its pointer, such as /{}", first.join("/")))),
    }
}

fn list_labels<'n>(node: &'n Node, node_path: &mut NodePath, labels: &mut Vec<(&'n str, NodePath)>) {
    let is_item = matches!(node.shape(), Shape::List(_));
    for (key, child) in list_children(node) {
        node_path.push(key);
        labels.extend(child.entry("label").filter(|_| is_item).map(|(_, label)| (label.written(), node_path.clone())));
        list_labels(child, node_path, labels);
        node_path.pop();
    }
}

fn list_children(node: &Node) -> Vec<(String, &Node)> {
    match node.shape() {
        Shape::List(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Shape::Map(entries) => entries.iter().map(|(key, value)| (key.written().to_owned(), value)).collect(),
        _ => Vec::new(),
    }
}

fn parse_pointer(text: &str) -> NodePath {
    text.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
}

fn get_node<'n>(root: &'n Node, node_path: &[impl AsRef<str>]) -> Option<&'n Node> {
    node_path.iter().try_fold(root, |node, key| {
        Some(list_children(node).into_iter().find(|(child_key, _)| child_key == key.as_ref())?.1)
    })
}

/// Returns a copy of `node` with `new` at `node_path`, in which only the last key may be missing.
fn set_node(node: &Node, node_path: &[impl AsRef<str>], new: Node) -> Node {
    let [key, rest @ ..] = node_path else { return new };
    let (key, children) = (key.as_ref(), list_children(node));
    let found = children.iter().position(|(child_key, _)| child_key == key);
    let new = found.iter().fold(new, |new, index| set_node(children[*index].1, rest, new));
    if let (Shape::List(items), Some(index)) = (node.shape(), found) {
        return node.with_items([&items[..index], &[new], &items[index + 1..]].concat());
    }
    let mut entries = node.entries().unwrap_or_default().to_vec();
    match found {
        Some(index) => entries[index].1 = new,
        None => entries.push((build_node(&json!(key)), new)),
    }
    node.with_entries(entries)
}

fn build_node(value: &serde_json::Value) -> Node {
    catchment_config::parse("the test's target", &value.to_string(), &|_| None).expect("JSON is YAML")
}
