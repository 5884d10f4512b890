//! The keys of a stage.

use std::num::{NonZeroU16, NonZeroU32};

use catchment_config::{self as config, Diagnostic, Entries, Later, Node, Shape, Spanned, Text};
use catchment_plan::{
    FaultPayload, OnError, Order, RouteDefinition, StageBody, StageDefinition, Start, TemplateDefinition, Time,
};
use catchment_processors::{MappingText, StepList, Tombstones};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::duration::to_duration;
use crate::source::{FromForm, StageInputs, parse_from};
use crate::stream::parse_topic_config;
use crate::transient::{BreakerForm, RetryKeys, parse_breaker};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StageKeys {
    /// What its group and topics are named by. The default is its name; give the old name here to rename it.
    id: Option<Text>,
    /// The streams to read. `!x` names the faults of the stage or stream `x`, and `{pattern: …}` all matching topics.
    /// Or an `http` or `generate` source.
    #[schemars(with = "FromForm")]
    from: Node,
    #[serde(default)]
    processors: StepList,
    /// The stream to write, a list of streams that each get every record, or a list of routes, of which the first that
    /// matches is taken. A stage may omit it if it has an `http` source, or if its last step has a side effect.
    #[schemars(with = "Option<To>")]
    to: Option<Node>,
    /// How a record with a null value is handled. A stage that has routes or assigns `kafka_key` must state it.
    tombstones: Option<Tombstones>,
    on_error: Option<OnError>,
    /// Where to start without a committed offset: `earliest`, `latest`, a time in RFC 3339, a date, or a duration ago.
    start: Option<Text>,
    /// Each partition is read up to its first record with this time or a later one: a time in RFC 3339, a date, a
    /// duration before the first run, or `latest`, which is the time of the first run.
    end: Option<Text>,
    /// How many workers each node runs. The default is 1, and more while a stateless stage has a backlog.
    workers: Option<Spanned<NonZeroU16>>,
    fault_payload: Option<Spanned<FaultPayload>>,
    /// How long its fault topic keeps records. The default is the topology's.
    fault_retention: Option<Spanned<config::Duration>>,
    /// Sends a record that fails transiently through retry topics before it is a fault. Later records of its key wait
    /// behind it.
    retry: Option<RetryKeys>,
    /// With `strict`, a key that has an open fault has its later records faulted too, with the kind `held`.
    order: Option<Spanned<Order>>,
    /// Pauses the stage in an outage, rather than let it fault good records. It is on by default.
    #[schemars(with = "Option<BreakerForm>")]
    breaker: Option<Node>,
    /// The CPU time allowed for each record, excluding time spent waiting. The default is 5s.
    cpu_limit: Option<Spanned<config::Duration>>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum To {
    Stream(Text),
    Streams(Vec<Text>),
    Routes(Vec<RouteKeys>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RouteKeys {
    /// A Bloblang query that gives true or false. If omitted, every record matches.
    check: Option<MappingText>,
    /// The stream to write. With `${! … }` in it, it is computed for each record, and needs `allow`.
    stream: Text,
    /// The streams that a computed route may write, with `*` for any characters.
    allow: Option<Text>,
    /// Creates the missing topics of a computed route with these settings. Without it, a missing topic is a fault.
    create: Option<Spanned<CreateKeys>>,
    /// Whether a record that takes this route also tries the later ones. All its copies commit together.
    #[serde(default, rename = "continue")]
    continues: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateKeys {
    /// The number of partitions. The default is that of the stage's largest input.
    partitions: Option<Spanned<NonZeroU32>>,
    /// The replication factor. The default is the broker's.
    replicas: Option<NonZeroU16>,
    /// Kafka's topic settings, such as `cleanup.policy`.
    #[serde(default)]
    config: Entries<String>,
    /// No topic is created while this many match `allow`, and the record is then a fault. The default is 100.
    max_topics: Option<Spanned<NonZeroU32>>,
}

impl CreateKeys {
    fn into_definition(self) -> TemplateDefinition {
        let Self { partitions, replicas, config, max_topics } = self;
        TemplateDefinition { partitions, replicas, config: parse_topic_config(config), max_topics }
    }
}

pub(crate) fn parse_stage(name: &Text, section: &Later<StageKeys>) -> Result<StageDefinition, Diagnostic> {
    let keys = section.parse()?;
    let StageInputs { streams: inputs, patterns: input_patterns, source } = parse_from(&keys.from)?;
    let routes = keys.to.as_ref().map(parse_routes).transpose()?.unwrap_or_default();
    Ok(StageDefinition {
        name: name.clone(),
        id: keys.id,
        inputs,
        input_patterns,
        event_times: Default::default(),
        source,
        body: StageBody::Processors { steps: keys.processors, routes, tombstones: keys.tombstones },
        on_error: keys.on_error,
        start: keys.start.as_ref().map(Start::parse_spanned).transpose()?,
        end: keys.end.as_ref().map(Time::parse_end).transpose()?,
        workers: keys.workers,
        fault_payload: keys.fault_payload,
        fault_retention: keys.fault_retention.map(to_duration),
        is_to_omitted: keys.to.is_none(),
        retry_delays: keys.retry.map(RetryKeys::into_delays),
        order: keys.order,
        breaker: keys.breaker.as_ref().map(parse_breaker).transpose()?,
        cpu_limit: keys.cpu_limit.map(to_duration),
        revision_input: section.node.clone(),
    })
}

fn parse_routes(node: &Node) -> Result<Vec<RouteDefinition>, Diagnostic> {
    let is_map = |item: &Node| matches!(item.shape(), Shape::Map(_));
    let form = match node.shape() {
        Shape::Scalar(_) => To::Stream(node.text()?),
        Shape::List(items) if !items.iter().any(is_map) => To::Streams(node.parse()?),
        Shape::List(items) if items.iter().all(is_map) => To::Routes(node.parse()?),
        _ => {
            return Err(node.error("expected a stream, a list of streams or a list of routes").help(
                "[a, b] writes each record to both; routes look like [{check: this.late, stream: late}, {stream: rest}]",
            ));
        }
    };
    let build_keys = |stream, continues| RouteKeys { check: None, stream, allow: None, create: None, continues };
    let routes = match form {
        To::Stream(stream) => vec![build_keys(stream, false)],
        To::Streams(streams) => streams.into_iter().map(|stream| build_keys(stream, true)).collect(),
        To::Routes(routes) => routes,
    };
    routes.into_iter().map(parse_route).collect()
}

/// Requires `allow` if and only if `stream` is a template.
fn parse_route(
    RouteKeys { check, stream, allow, create, continues }: RouteKeys,
) -> Result<RouteDefinition, Diagnostic> {
    match (stream.as_str().contains("${!"), &allow) {
        (true, None) => Err(stream
            .error("a computed stream needs `allow`, a pattern that its name must match")
            .help("write it as a route, such as to: [{stream: 'shop.${! @table }', allow: 'shop.*'}]")),
        (false, Some(allow)) => Err(allow
            .error(format!("`allow` is for a computed stream, and {stream} is constant"))
            .help("remove it, or compute the stream with ${! … }")),
        (false, None) if let Some(create) = &create => {
            Err(Diagnostic::at(&create.span, format!("`create` is for a computed stream, and {stream} is constant"))
                .help("`run` creates a constant stream; give its settings under `streams:`"))
        }
        _ => Ok(RouteDefinition {
            check,
            stream,
            allow,
            continues,
            create: create.map(|keys| keys.value.into_definition().into()),
        }),
    }
}
