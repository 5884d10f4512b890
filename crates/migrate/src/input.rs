//! Converts the input to the first stage's `from`, `start` and first steps.

use catchment_config::{Diagnostic, Node};

use crate::cluster::{CONNECTION_TUNING, Cluster};
use crate::context::{Context, create_list, create_literal, create_map};
use crate::fields::{Component, Fields, IgnoredKeys, is_empty, remove_duplicates};
use crate::steps::convert_steps;
use crate::template::quote_string;
use crate::topic_pattern::convert_regex;

/// Resources can refer to each other in a cycle, or expand exponentially.
const MAX_INPUTS: usize = 100;

/// Takes the position of topics that are not imported.
pub(crate) const STUB_TOPIC: &str = "not-imported";

const CONSUMER_TUNING: &[&str] = &[
    "checkpoint_limit",
    "commit_period",
    "max_processing_period",
    "group",
    "instance_id",
    "session_timeout",
    "heartbeat_interval",
    "rebalance_timeout",
    "fetch_buffer_cap",
    "fetch_max_bytes",
    "fetch_min_bytes",
    "fetch_max_wait",
    "fetch_max_partition_bytes",
    "partition_buffer_bytes",
    "max_yield_batch_bytes",
    "topic_lag_refresh_period",
];

const IGNORED_KEYS: IgnoredKeys<'_> = &[
    CONNECTION_TUNING,
    (CONSUMER_TUNING, "Catchment sets the consumer's buffers, timeouts and commits"),
    (&["auto_replay_nacks", "timely_nacks_maximum_wait"], "a failed record is a fault, which `faults replay` retries"),
    (&["extract_tracing_map"], "there is no tracer"),
];

/// What a tree of inputs reads, and the steps that follow.
#[derive(Default)]
pub(crate) struct Source {
    pub topics: Vec<Node>,
    pub patterns: Vec<Node>,
    pub steps: Vec<Node>,
}

#[derive(Default)]
pub(crate) struct InputConverter {
    pub cluster: Cluster,
    /// `earliest` or `latest`.
    pub start: Option<Node>,
    /// The labels of the `input_resources` that are used.
    pub used_resources: Vec<String>,
    input_count: usize,
}

impl InputConverter {
    /// Fails unless `input` reads at least one Kafka topic.
    pub fn convert_root(&mut self, input: &Node, context: &mut Context<'_>) -> Result<Source, Diagnostic> {
        let source = self.convert(input, context);
        if source.topics.is_empty() && source.patterns.is_empty() {
            let reason = context.notes.iter().min().map(|note| format!(" (line {}: {})", note.line, note.message));
            return Err(input
                .error(format!("this input reads no Kafka topic{}", reason.unwrap_or_default()))
                .help("the inputs that can be imported are kafka, kafka_franz, redpanda and redpanda_common"));
        }
        Ok(source)
    }

    fn convert(&mut self, input: &Node, context: &mut Context<'_>) -> Source {
        self.input_count += 1;
        let Some(component) = Component::parse(input, context).filter(|_| self.input_count <= MAX_INPUTS) else {
            context.note_unsupported(input, format!("expected an input, and at most {MAX_INPUTS} in all"));
            return Source::default();
        };
        let Component { key, config, processors } = &component;
        let mut source = match component.get_kind() {
            _ if component.is_kafka() => self.convert_kafka(&component, context),
            "broker" | "batched" => self.convert_broker(config, context),
            "resource" if let Some(resource) = context.find_resource("input_resources", config) => {
                self.used_resources.push(config.written().to_owned());
                self.convert(&resource, context)
            }
            "resource" => {
                context
                    .note_unsupported(key, "this label is not in `input_resources`; copy the resource into the file");
                Source::default()
            }
            kind => {
                context.note_unsupported(key, format!("the input `{kind}` is not imported"));
                Source::default()
            }
        };
        source.steps.extend(convert_steps(processors, context));
        source
    }

    fn convert_broker(&mut self, config: &Node, context: &mut Context<'_>) -> Source {
        let mut fields = Fields::new(config, context);
        let inputs = [fields.take_list("inputs"), fields.take_list("child")].concat();
        let (mut merged, mut cases) = (Source::default(), Vec::new());
        for input in &inputs {
            let Source { topics, patterns, steps } = self.convert(input, context);
            if inputs.len() == 1 {
                merged.steps = steps;
            } else if !steps.is_empty() && patterns.is_empty() {
                let names: Vec<String> = topics.iter().map(|topic| quote_string(topic.written())).collect();
                let check = context.create_text(input, &format!("[{}].contains(@kafka_topic)", names.join(", ")));
                cases.push(create_map([("check", check), ("processors", create_list(steps))]));
            } else if !steps.is_empty() {
                context.note_unsupported(input, "processors for only the topics of one pattern are not imported");
            }
            merged.topics.extend(topics);
            merged.patterns.extend(patterns);
        }
        for topic in remove_duplicates(&mut merged.topics) {
            context.note_unsupported(&topic, "two inputs read this topic, and a stage reads it once");
        }
        merged.steps.extend((!cases.is_empty()).then(|| create_map([("switch", create_list(cases))])));
        for key in ["batching", "policy"] {
            merged.steps.extend(convert_batching(&mut fields, key, context));
        }
        fields.finish(&[(&["copies"], "set `workers` on the stage for more consumers")], context);
        merged
    }

    fn convert_kafka(&mut self, component: &Component, context: &mut Context<'_>) -> Source {
        let mut fields = Fields::new(&component.config, context);
        self.cluster.merge(Cluster::parse(&mut fields, context), &component.key, context);
        let mut source = convert_topics(&mut fields, context);
        self.convert_start(&mut fields, &component.key, context);
        let isolation_level = fields.take("transaction_isolation_level");
        if isolation_level.as_ref().is_none_or(|level| level.written() != "read_committed") {
            let message = "only committed records are read, where Redpanda Connect also reads aborted ones";
            context.note_changed(isolation_level.as_ref().unwrap_or(&component.key), message);
        }
        if let Some(flag) = fields.take("multi_header").filter(|flag| flag.written() != "false") {
            context.note_unsupported(&flag, "`multi_header`: the metadata of a repeated header is its last value");
        }
        source.steps = convert_batching(&mut fields, "batching", context);
        if let Some((key, unordered)) = fields.take_entry("unordered_processing") {
            context.note_ignored(&key, "`unordered_processing`: see the stream key `semantics: events`");
            let mut fields = Fields::new(&unordered, context);
            if fields.take_flag("enabled", context) == Some(true) {
                source.steps.extend(convert_batching(&mut fields, "batching", context));
                fields.finish(IGNORED_KEYS, context);
            }
        }
        fields.finish(IGNORED_KEYS, context);
        source
    }

    fn convert_start(&mut self, fields: &mut Fields, origin: &Node, context: &mut Context<'_>) {
        let is_latest = fields.take_flag("start_from_oldest", context) == Some(false);
        let start = match fields.take("start_offset") {
            _ if is_latest => create_literal("latest"),
            Some(start) if start.written() == "committed" => {
                context.note_unsupported(&start, "`start_offset: committed`: the new consumer group has no offsets");
                create_literal("earliest")
            }
            start => start.unwrap_or_else(|| create_literal("earliest")),
        };
        let first_start = self.start.get_or_insert(start.clone()).written();
        if first_start != start.written() {
            context
                .note_unsupported(origin, "it starts at another offset than the first input; a stage has one `start`");
        }
        let message = format!(
            "offsets are not carried over: the stage has the new consumer group {}.main, and reads from `start: \
             {first_start}`; to continue where Redpanda Connect stopped, set `start` to that time",
            context.topology_name
        );
        context.note_changed(fields.take("consumer_group").as_ref().unwrap_or(origin), message);
    }
}

fn convert_topics(fields: &mut Fields, context: &mut Context<'_>) -> Source {
    let (mut source, mut regexes) = (Source::default(), fields.take_list("regexp_topics_include"));
    let is_regex = fields.take_flag("regexp_topics", context) == Some(true);
    for item in fields.take_list("topics") {
        // The default of a variable may have a comma or a colon.
        let has_variable = item.written().contains("${");
        for topic in item.written().split(|it| it == ',' && !has_variable).map(str::trim) {
            let (name, partitions) =
                topic.split_once(':').filter(|_| !has_variable && !is_regex).unwrap_or((topic, ""));
            if !partitions.is_empty() {
                context
                    .note_unsupported(&item, "a stage reads all partitions of a topic; `catchment seek` sets offsets");
            }
            let names = if is_regex { &mut regexes } else { &mut source.topics };
            names.push(context.create_text(&item, name));
        }
    }
    for regex in regexes {
        let Some(patterns) = convert_regex(regex.written()) else {
            context.note_unsupported(&regex, "this regular expression is no pattern with `*`; set the stage's `from`");
            source.topics.push(create_literal(STUB_TOPIC));
            continue;
        };
        let message = format!("this regular expression became {}, where only `*` is a wildcard", patterns.join(", "));
        context.note_changed(&regex, message);
        for pattern in patterns {
            let names = if pattern.contains('*') { &mut source.patterns } else { &mut source.topics };
            names.push(context.create_text(&regex, &pattern));
        }
    }
    remove_duplicates(&mut source.topics);
    source
}

/// Returns the processors of the batch policy under `key`.
fn convert_batching(fields: &mut Fields, key: &str, context: &mut Context<'_>) -> Vec<Node> {
    let Some((key, policy)) = fields.take_entry(key) else { return Vec::new() };
    let mut fields = Fields::new(&policy, context);
    let steps = convert_steps(&fields.take_list("processors"), context);
    let limits = ["count", "byte_size", "period", "check", "jitter"].map(|key| fields.take(key));
    if limits.iter().flatten().any(|limit| !is_empty(limit) && limit.written() != "0") {
        context.note_changed(&key, "input records are not batched: processors see each one alone");
    }
    fields.finish(&[], context);
    steps
}
