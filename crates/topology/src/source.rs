//! A stage's `from`: streams, `{pattern: …}`, `{http: …}` or `{generate: …}`.

use std::num::{NonZeroU16, NonZeroU32};

use catchment_config::{self as config, Diagnostic, Later, Node, OneOrMany, Shape, Spanned, Text};
use catchment_plan::{GeneratorDefinition, ListenerDefinition, SourceDefinition};
use catchment_processors::MappingText;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::duration::to_duration;

#[derive(JsonSchema)]
#[schemars(untagged)]
pub(crate) enum FromForm {
    Inputs(OneOrMany<Later<InputForm>>),
    Source(SourceKeys),
}

#[derive(JsonSchema)]
#[schemars(untagged)]
pub(crate) enum InputForm {
    Stream(Text),
    Pattern(PatternKeys),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PatternKeys {
    /// A topic's name in which `*` stands for any characters, or a list of such. A new topic that matches is read from
    /// its first record, with no restart.
    pattern: OneOrMany<Text>,
}

/// What a stage reads.
#[derive(Default)]
pub(crate) struct StageInputs {
    pub streams: Vec<Text>,
    pub patterns: Vec<Text>,
    pub source: Option<SourceDefinition>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceKeys {
    /// Turns each request into a record, and responds once its outcome is committed.
    http: Option<Box<HttpKeys>>,
    /// Generates records with a mapping, once for the whole cluster.
    generate: Option<GenerateKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HttpKeys {
    /// The address, as `host:port`. Port 0 picks one.
    listen: Text,
    /// The one path that is served. The default is `/`.
    path: Option<Text>,
    /// The accepted methods. The default is `POST`.
    allowed_verbs: Option<OneOrMany<Text>>,
    /// The request's headers that become the record's. The default is none.
    #[serde(default)]
    headers: Vec<Text>,
    /// The `Content-Type` of a reply. The default is `application/json`.
    content_type: Option<Text>,
    /// The maximum body size in bytes. The default is 1,000,000.
    max_body_bytes: Option<Spanned<NonZeroU32>>,
    /// The maximum number of requests in flight on one node. The default is 256.
    max_in_flight: Option<NonZeroU16>,
    /// The maximum number of open connections on one node. The default is 512.
    max_connections: Option<NonZeroU16>,
    /// The timeout for a request's headers, and again for its body and its commit. The default is 30s.
    timeout: Option<Spanned<config::Duration>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GenerateKeys {
    /// Generates each record. `@kafka_offset` is its number, from 0.
    mapping: MappingText,
    /// The total number of records. If omitted, it is unbounded with an `interval`, and 1 without.
    count: Option<Spanned<u32>>,
    /// The time from one record to the next. If omitted, they are generated as fast as the stage consumes them.
    interval: Option<config::Duration>,
}

fn parse_inputs(items: &[Later<InputForm>]) -> Result<StageInputs, Diagnostic> {
    let mut inputs = StageInputs::default();
    for Later { node, .. } in items {
        let form = match node.shape() {
            Shape::Map(_) => InputForm::Pattern(node.parse()?),
            _ => InputForm::Stream(node.parse()?),
        };
        match form {
            InputForm::Stream(name) => inputs.streams.push(name),
            InputForm::Pattern(keys) => inputs.patterns.extend(keys.pattern.0),
        }
    }
    Ok(inputs)
}

pub(crate) fn parse_from(node: &Node) -> Result<StageInputs, Diagnostic> {
    let form = match node.shape() {
        Shape::Map(_) if node.entry("pattern").is_none() => FromForm::Source(node.parse()?),
        _ => FromForm::Inputs(node.parse()?),
    };
    let source = match form {
        FromForm::Inputs(items) => return parse_inputs(&items.0),
        FromForm::Source(SourceKeys { http: Some(keys), generate: None }) => {
            SourceDefinition::Http(ListenerDefinition {
                listen: keys.listen,
                path: keys.path,
                verbs: keys.allowed_verbs.map(|verbs| verbs.0),
                headers: keys.headers,
                content_type: keys.content_type,
                max_body_bytes: keys.max_body_bytes,
                max_in_flight: keys.max_in_flight,
                max_connections: keys.max_connections,
                timeout: keys.timeout.map(to_duration),
            })
        }
        FromForm::Source(SourceKeys { http: None, generate: Some(GenerateKeys { mapping, count, interval }) }) => {
            let interval = interval.map(|interval| interval.0);
            SourceDefinition::Generate(GeneratorDefinition { mapping, count, interval })
        }
        FromForm::Source(_) => {
            let help = "write `{http: {listen: 127.0.0.1:8080}}` or `{generate: {mapping: root = 1}}`";
            return Err(node.error("expected one source, with its keys").help(help));
        }
    };
    Ok(StageInputs { source: Some(source), ..StageInputs::default() })
}
