//! What the graph shows of a stage besides its streams: the checks of its routes, and the tables that it looks up.

use catchment_config::Node;
use catchment_plan::{LogicalPlan, Stage};
use catchment_secrets::{Scope, mask};
use serde_json::{Value, json};

/// Each route's `check` as it is written in the file, whether it `continues`, and its `destination`: an index into
/// [`Stage::destinations`]. A `to` that only names streams has no route with a `destination`.
pub fn describe_routes(topology: &LogicalPlan, stage: &Stage) -> Value {
    let to = ["stages", &stage.name, "to"].into_iter().try_fold(&topology.document, |node, key| get_child(node, key));
    let describe_route = |route: &Node| {
        let check = get_child(route, "check").map(|check| mask(check.written(), Scope::Variables, &[]));
        let continues = get_child(route, "continue").is_some_and(|node| node.parse().unwrap_or(false));
        json!({ "check": check, "continues": continues, "destination": find_destination(topology, stage, route) })
    };
    to.and_then(|to| to.items().ok()).unwrap_or_default().iter().map(describe_route).collect()
}

/// Each table's `name`, and the `stage` that reads its stream, which is null for a table from a file.
pub fn describe_tables(topology: &LogicalPlan, stage: &Stage) -> Value {
    let tables = topology.tables.iter().filter(|table| stage.tables.contains(&table.rows.name));
    tables
        .map(|table| {
            let reader = topology.stages.iter().find(|stage| table.stage_id.as_ref() == Some(&stage.id));
            json!({ "name": table.rows.name, "stage": reader.map(|stage| &stage.name) })
        })
        .collect()
}

fn get_child<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    node.entry(key).map(|(_, child)| child)
}

fn find_destination(topology: &LogicalPlan, stage: &Stage, route: &Node) -> Option<usize> {
    let get_text = |key| get_child(route, key)?.text().ok();
    if let Some(allow) = get_text("allow") {
        return Some(stage.outputs.len() + stage.patterns.iter().position(|pattern| pattern.text == allow.as_str())?);
    }
    // Streams that share a topic are one output.
    let name = get_text("stream")?;
    let topic = &topology.streams.iter().find(|stream| stream.name == name.as_str())?.topic;
    stage.outputs.iter().position(|output| output.topic == *topic)
}
