//! Selects the settings whose variables a command does not need, because it runs none of the topology's steps.
//!
//! Only the keys that are listed here get [placeholders](Node::with_placeholders). Every other key, and so each that
//! names a topic or a group or gives access to Kafka, needs its variables.

use catchment_config::{Node, Shape};
use catchment_processors::KEYED_STEP_NAMES;

/// The settings that a command needs besides the names of topics and groups. The default is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requirements {
    /// The settings with which topics are created.
    pub topic_settings: bool,
    /// The settings of keyed steps and of event time, which decide what the stored state means.
    pub state_settings: bool,
    /// The files, keys and event time of tables.
    pub table_rows: bool,
}

impl Requirements {
    /// Adds placeholders to the root node of a YAML topology.
    pub(crate) fn apply_to_document(self, root: &Node) -> Node {
        map_values(root, |section, node| match section {
            "streams" | "tables" | "stages" | "collectors" => {
                map_values(node, |_, keys| map_values(keys, |key, value| self.apply_to_setting(key, value)))
            }
            "processor_resources" => self.apply_to_steps(node),
            "rate_limit_resources" => node.with_placeholders(),
            "cache_resources" if !self.state_settings => node.with_placeholders(),
            _ => self.apply_to_setting(section, node),
        })
    }

    /// Adds placeholders to `value`, which has `key` in a stream, a table or a stage, or is a SQL option.
    pub(crate) fn apply_to_setting(self, key: &str, value: &Node) -> Node {
        let needs_event_time = self.state_settings || self.table_rows;
        match key {
            "processors" => self.apply_to_steps(value),
            "from" => map_values(value, apply_to_source),
            "to" => map_items(value, |route| map_values(route, |key, value| self.apply_to_setting(key, value))),
            "check" | "workers" | "cpu_limit" | "retry" => value.with_placeholders(),
            "breaker" => match value.shape() {
                Shape::Map(_) => {
                    map_values(value, |key, value| value.with_fallback(if key == "window" { "1" } else { "0" }))
                }
                _ => value.with_fallback("false"),
            },
            "start" => value.with_fallback("earliest"),
            "end" => warn_of_placeholder(value, "9999-01-01", "the lag of its stage"),
            "on_error" | "OnError.action" => value.with_fallback("stream"),
            "tombstones" => value.with_fallback("drop"),
            "partitions" | "replicas" | "config" | "config." | "create" if !self.topic_settings => {
                value.with_placeholders()
            }
            "fault_retention" if !self.topic_settings => value.with_fallback("30d"),
            "time" | "max_ahead" | "idle" | "history" | "max_bytes" if !needs_event_time => value.with_placeholders(),
            "max_delay" if !needs_event_time => {
                warn_of_placeholder(value, "1s", "the watermark of a stage that no node runs")
            }
            "ttl" | "corrections" if !self.state_settings => {
                warn_of_placeholder(value, "1s", "the revision of its stage")
            }
            "file" | "key" | "row" if !self.table_rows => value.with_placeholders(),
            _ => value.clone(),
        }
    }

    /// `node` is a list of steps, or any node within one.
    fn apply_to_steps(self, node: &Node) -> Node {
        let apply_to_value = |key: &str, value: &Node| match key {
            "enabled" => value.with_fallback("true"),
            "ttl" => value.with_fallback("1s"),
            _ => self.apply_to_steps(value),
        };
        let apply_to_entry = |(key, value): &(Node, Node)| {
            let is_keyed_step = KEYED_STEP_NAMES.contains(&key.written()) && matches!(value.shape(), Shape::Map(_));
            if self.state_settings && is_keyed_step {
                let apply =
                    |key: &str, it: &Node| if key == "processors" { self.apply_to_steps(it) } else { it.clone() };
                return (key.clone(), map_values(value, apply));
            }
            (key.with_placeholders(), apply_to_value(key.written(), value))
        };
        match node.shape() {
            Shape::List(_) => map_items(node, |item| self.apply_to_steps(item)),
            Shape::Map(entries) => node.with_entries(entries.iter().map(apply_to_entry).collect()),
            Shape::Null | Shape::Scalar(_) => node.with_placeholders(),
        }
    }
}

/// `max_body_bytes` decides the size limit of the stage's topics, and `count` decides its lag.
fn apply_to_source(kind: &str, keys: &Node) -> Node {
    map_values(keys, |key, value| match (kind, key) {
        (_, "max_body_bytes" | "count") => value.clone(),
        ("http" | "generate", _) => value.with_placeholders(),
        _ => value.clone(),
    })
}

fn warn_of_placeholder(value: &Node, fallback: &str, affected_output: &str) -> Node {
    let value = value.with_fallback(fallback);
    if let Some(missing) = value.find_placeholder() {
        tracing::warn!("{}: {}, so {affected_output} may be wrong", value.span(), missing.message);
    }
    value
}

/// Returns any node that is not a map unchanged.
fn map_values(node: &Node, apply: impl Fn(&str, &Node) -> Node) -> Node {
    let Shape::Map(entries) = node.shape() else { return node.clone() };
    node.with_entries(entries.iter().map(|(key, value)| (key.clone(), apply(key.written(), value))).collect())
}

/// Returns any node that is not a list unchanged.
fn map_items(node: &Node, apply: impl Fn(&Node) -> Node) -> Node {
    let Shape::List(items) = node.shape() else { return node.clone() };
    node.with_items(items.iter().map(apply).collect())
}
