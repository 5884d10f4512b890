//! Converts processors and their resources, most of which carry over as they are.

use catchment_config::{Node, Shape};

use crate::context::{Context, create_list, create_literal, create_map, find_word};
use crate::fields::{Fields, is_empty, list_items};

/// Blocks that Redpanda Connect disables by default, and Catchment enables by their presence.
const TOGGLED_BLOCKS: [&str; 4] = ["basic_auth", "oauth", "oauth2", "jwt"];

/// A component's type, a key of it that changes no record, and the reason.
const IGNORED_KEYS: [(&str, &str, &str); 3] = [
    ("http", "dump_request_log_level", "requests are never logged; use `catchment trace`"),
    ("memory", "compaction_interval", "an entry is removed when it expires"),
    ("memory", "shards", "a node has one table"),
];

/// Processors whose behaviour differs, each with the difference.
const DIFFERENCES: [(&[&str], &str); 4] = [
    (
        &["cache", "dedupe"],
        "its state is the stage's own, starts empty, is partitioned by key and expires in event time",
    ),
    (&["http"], "it repeats a request only after a transient failure, and percent-encodes each `${! … }` within `url`"),
    (
        &["avro", "schema_registry_decode", "schema_registry_encode"],
        "Avro unions are never wrapped, and logical types are decimals, dates and timestamps",
    ),
    (&["split", "bounds_check"], "a batch is only the records that one input record has become"),
];

/// Metadata of Redpanda Connect's Kafka inputs, each with the query that gives it here.
const DERIVED_METADATA: [(&str, &str); 3] = [
    ("kafka_timestamp_unix", "(@kafka_timestamp_ms / 1000).floor()"),
    ("kafka_timestamp", "(@kafka_timestamp_ms / 1000).ts_round(1000000).ts_format(tz: \"UTC\")"),
    ("kafka_tombstone_message", "@kafka_tombstone"),
];

pub(crate) fn convert_steps(processors: &[Node], context: &mut Context<'_>) -> Vec<Node> {
    processors.iter().map(|processor| convert_step(processor, context)).collect()
}

/// Returns a stub if the step does not compile.
pub(crate) fn convert_step(processor: &Node, context: &mut Context<'_>) -> Node {
    let Shape::Map(entries @ [_, ..]) = processor.shape() else {
        return context.replace_with_stub(processor, "expected a processor");
    };
    let mut converted = Vec::new();
    for (key, value) in entries {
        match key.written() {
            "type" if processor.entry(value.written()).is_some() => {}
            "label" if is_empty(value) => {}
            "mapping" | "mutation" | "bloblang" if is_dropping_failed_records(value) => {
                converted.push((context.create_text(key, "catch"), create_list([create_drop_step()])));
            }
            "parallel" => {
                let mut fields = Fields::new(value, context);
                let steps = convert_steps(&fields.take_list("processors"), context);
                fields.finish(&[(&["cap"], "records that wait are processed concurrently")], context);
                converted.push((context.create_text(key, "for_each"), create_list(steps)));
            }
            kind => {
                if let Some((_, difference)) = DIFFERENCES.iter().find(|(kinds, _)| kinds.contains(&kind)) {
                    context.note_changed(key, format!("`{kind}`: {difference}"));
                }
                converted.push((key.clone(), convert_config(kind, value, context)));
            }
        }
    }
    let step = processor.with_entries(converted);
    context.replace_if_rejected(&step).unwrap_or(step)
}

/// Whether `mapping` is the one that Redpanda Connect's manual gives for dropping failed records.
fn is_dropping_failed_records(mapping: &Node) -> bool {
    mapping.written().split_whitespace().collect::<String>() == "root=iferrored(){deleted()}"
}

pub(crate) fn create_drop_step() -> Node {
    create_map([("mapping", create_literal("root = deleted()"))])
}

fn convert_list(processors: &Node, context: &mut Context<'_>) -> Node {
    create_list(convert_steps(&list_items(processors), context))
}

fn convert_config(kind: &str, config: &Node, context: &mut Context<'_>) -> Node {
    match (kind, config.shape()) {
        ("try" | "catch" | "for_each" | "processors", _) => convert_list(config, context),
        ("switch", Shape::List(cases)) => create_list(cases.iter().map(|case| convert_config("case", case, context))),
        (_, Shape::Map(entries)) => {
            let convert_entry =
                |(key, value): &(Node, Node)| Some((key.clone(), convert_field(kind, key, value, context)?));
            config.with_entries(entries.iter().filter_map(convert_entry).collect())
        }
        _ => config.clone(),
    }
}

/// Returns `None` for a key that is left out.
fn convert_field(kind: &str, key: &Node, value: &Node, context: &mut Context<'_>) -> Option<Node> {
    let name = key.written();
    let is_toggled = TOGGLED_BLOCKS.contains(&name) || (kind, name) == ("http", "tls");
    let is_disabled = || value.entry("enabled").is_none_or(|(_, enabled)| enabled.written() == "false");
    match (kind, name) {
        (_, "processors" | "catch") => return Some(convert_list(value, context)),
        _ if let Some((.., reason)) = IGNORED_KEYS.iter().find(|it| (it.0, it.1) == (kind, name)) => {
            context.note_ignored(key, format!("`{name}`: {reason}"));
        }
        _ if is_toggled && is_disabled() => context.note_ignored(key, format!("`{name}`: it is not enabled")),
        ("dedupe", "drop_on_err") => context.note_changed(key, "`drop_on_err`: a record with no valid key is a fault"),
        // These values are Redpanda Connect's defaults. The default of `backoff_on` is not empty.
        ("http", "batch_as_multipart") if value.written() == "false" => {}
        ("http" | "memory" | "sql_insert" | "sql_raw" | "sql_select", _) if is_empty(value) && name != "backoff_on" => {
        }
        _ => return Some(value.clone()),
    }
    None
}

/// Converts one of `cache_resources` or `rate_limit_resources`. Returns `None` if it does not compile.
pub(crate) fn convert_resource(resource: &Node, context: &mut Context<'_>) -> Option<Node> {
    let entries = Fields::new(resource, context).into_entries().into_iter();
    let entries = entries.map(|(key, value)| (key.clone(), convert_config(key.written(), &value, context)));
    let converted = resource.with_entries(entries.collect());
    (!is_empty(&converted) && context.replace_if_rejected(&converted).is_none()).then_some(converted)
}

/// Converts one of `processor_resources`. A stub keeps its label.
pub(crate) fn convert_processor_resource(resource: &Node, context: &mut Context<'_>) -> Node {
    let step = convert_step(resource, context);
    match (resource.entry("label"), step.entry("label"), step.entry("fail")) {
        (Some((_, label)), None, Some((_, stub))) => create_map([("label", label.clone()), ("fail", stub.clone())]),
        _ => step,
    }
}

/// A step that sets the input metadata which the config reads and Catchment lacks.
pub(crate) fn create_metadata_step(context: &mut Context<'_>) -> Option<Node> {
    let root = context.root;
    if let Some(reader) = find_word(root, "kafka_lag") {
        context.note_unsupported(&reader, "there is no metadata `kafka_lag`; use the metric `catchment_lag_records`");
    }
    let used = DERIVED_METADATA.iter().filter(|(key, _)| find_word(root, key).is_some());
    let statements: Vec<_> = used.map(|(key, query)| format!("meta {key} = {query}")).collect();
    (!statements.is_empty()).then(|| context.create_mutation(&create_list([]), &statements))
}
