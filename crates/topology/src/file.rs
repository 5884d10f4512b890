//! The top-level keys of the topology file, with `kafka`.

use catchment_config::{Diagnostic, Diagnostics, Entries, Later, Node, OneOrMany, Spanned, Text, given};
use catchment_plan::{KafkaDefinition, PlanDefinition, Resources, Role, StageBody, StageDefinition, StreamDefinition};
use catchment_processors::{CacheResource, RateLimitResource, StepList};
use catchment_registry::RegistryKeys;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::collector::{CollectorKeys, parse_collector};
use crate::duration::to_duration;
use crate::stage::{StageKeys, parse_stage};
use crate::stream::{StreamKeys, parse_stream};
use crate::table::{TableKeys, parse_table};

/// Keys of a Redpanda Connect config, each with its replacement.
const FOREIGN_KEYS: &[(&str, &str)] = &[
    ("pipeline", "put its processors in a stage: `stages: {NAME: {from: TOPIC, processors: […], to: TOPIC}}`"),
    ("input", "name the topic in a stage's `from`, and the cluster in `kafka.brokers`"),
    ("output", "name the topic in a stage's `to`; a list of routes there takes the place of a `switch` output"),
    ("buffer", "remove it: stages meet through topics, which hold any backlog"),
    ("input_resources", "name the topic in a stage's `from`"),
    ("output_resources", "name the topic in a stage's `to`"),
    ("logger", "remove it: logging is set on the command line"),
    ("metrics", "remove it: `run` serves Prometheus metrics at the address of `--listen`"),
    ("http", "remove it: `run` serves metrics and health checks at the address of `--listen`"),
    ("tracer", "remove it: tracing headers pass through unchanged"),
];

/// A topology: stages that read streams, run processors and write streams.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    /// The prefix of the name of each consumer group and fault topic.
    name: Text,
    /// The Kafka cluster. If omitted, the embedded log is used.
    #[serde(default, deserialize_with = "given")]
    kafka: Option<Later<KafkaKeys>>,
    /// The schema registry for streams in `avro`, `protobuf` or `json_schema`. The embedded log needs none.
    #[serde(default, deserialize_with = "given")]
    schema_registry: Option<Later<RegistryKeys>>,
    /// Settings of streams. A stream that is not listed is the topic of that name.
    #[serde(default)]
    streams: Entries<Later<StreamKeys>>,
    /// Tables that `lookup` steps use by their name.
    #[serde(default)]
    tables: Entries<Later<TableKeys>>,
    /// Processors that stages use by their label.
    #[serde(default)]
    processor_resources: StepList,
    /// Rate limits that steps use by their label.
    #[serde(default)]
    rate_limit_resources: Vec<Later<RateLimitResource>>,
    /// Caches that steps use by their label.
    #[serde(default)]
    cache_resources: Vec<Later<CacheResource>>,
    #[serde(default)]
    stages: Entries<Later<StageKeys>>,
    /// Stages that flatten faults into rows.
    #[serde(default)]
    collectors: Entries<Later<CollectorKeys>>,
    /// How long each fault topic keeps its records. The default for a new topic is 30d.
    fault_retention: Option<Spanned<catchment_config::Duration>>,
    error_handling: Option<ErrorHandling>,
    /// Unit tests of the stages.
    tests: Option<Node>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ErrorHandling {
    /// Must be true: a failed record never reaches `to`.
    strict: Option<Spanned<bool>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KafkaKeys {
    /// The bootstrap servers, as `host:port`, with commas between them or in a list.
    brokers: Option<Later<OneOrMany<Text>>>,
    /// Settings of librdkafka, such as TLS and SASL.
    #[serde(default)]
    properties: Entries<Later<String>>,
    /// Whether missing topics are created. The default is true.
    create_topics: Option<bool>,
    /// A prefix for the name of each topic, group and transactional id that Catchment names itself.
    prefix: Option<Text>,
}

/// Parses the root node of a topology file.
///
/// Only an error in the top-level keys is returned. Errors in sections accumulate in [`PlanDefinition::errors`].
pub fn parse_definition(root: &Node) -> Result<PlanDefinition, Diagnostic> {
    root.refuse_keys(FOREIGN_KEYS)?;
    let file: File = root.parse()?;
    let mut errors = Diagnostics::default();
    errors.keep(validate_top_level(root, &file));
    let kafka = file.kafka.and_then(|section| errors.keep(parse_kafka(&section)));
    let schema_registry = file.schema_registry.and_then(|section| errors.keep(section.parse())).unwrap_or_default();

    let mut streams = Vec::new();
    for (name, section) in file.streams.0 {
        streams.push(errors.keep(parse_stream(&name, &section)).unwrap_or_else(|| StreamDefinition::new(name)));
    }

    let mut stages = Vec::new();
    let mut add_stage = |name: &Text, node: &Node, role: Role, parsed: Result<StageDefinition, Diagnostic>| {
        let build_placeholder = || StageDefinition::new(name.clone(), StageBody::Invalid(role), node.clone());
        stages.push(errors.keep(parsed).unwrap_or_else(build_placeholder));
    };
    for (name, section) in &file.stages.0 {
        add_stage(name, &section.node, Role::Stage, parse_stage(name, section));
    }
    for (name, section) in &file.collectors.0 {
        add_stage(name, &section.node, Role::Collector, parse_collector(name, section));
    }

    let resources = Resources {
        processors: file.processor_resources,
        rate_limits: file.rate_limit_resources.into(),
        caches: file.cache_resources.into(),
        tables: file.tables.0.iter().filter_map(|(name, section)| errors.keep(parse_table(name, section))).collect(),
    };
    Ok(PlanDefinition {
        name: file.name,
        kafka,
        schema_registry,
        streams,
        derivations: Vec::new(),
        stages,
        resources,
        fault_retention: file.fault_retention.map(to_duration),
        extend_registry: std::convert::identity,
        tests: file.tests,
        document: root.clone(),
        errors,
    })
}

fn validate_top_level(root: &Node, file: &File) -> Result<(), Diagnostic> {
    if let Some(Spanned { value: false, span }) = file.error_handling.as_ref().and_then(|keys| keys.strict.as_ref()) {
        let message = "failure handling is always strict, so that a failed record is never written as a successful one";
        let help = "remove this; to let a failed record continue, put its steps in a `try_catch` with an empty `catch`";
        return Err(Diagnostic::at(span, message).help(help));
    }
    if file.stages.0.is_empty() && file.collectors.0.is_empty() {
        return Err(root.error("the topology has no stages").help("add `stages: {NAME: {from: STREAM, to: STREAM}}`"));
    }
    Ok(())
}

fn parse_kafka(section: &Later<KafkaKeys>) -> Result<KafkaDefinition, Diagnostic> {
    let KafkaKeys { brokers, properties, create_topics, prefix } = section.parse()?;
    Ok(KafkaDefinition {
        span: section.node.span().clone(),
        brokers: brokers.map(|brokers| brokers.parse().map(|hosts| hosts.0)),
        properties: properties.0.into_iter().map(|(name, value)| (name, value.node)).collect(),
        create_topics,
        prefix,
    })
}
