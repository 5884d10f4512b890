//! The keys of a collector.

use std::num::NonZeroU16;
use std::str::FromStr;

use catchment_config::{Diagnostic, Entries, Later, Node, OneOrMany, Shape, Spanned, Text, given};
use catchment_envelope::{Columns, Field, UnknownName};
use catchment_plan::{
    DeadLetterDefinition, FaultPayload, OnError, RouteDefinition, StageBody, StageDefinition, Start, Time,
};
use catchment_processors::MappingText;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::duration::to_duration;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CollectorKeys {
    /// What its group and topics are named by. The default is its name; give the old name here to rename it.
    id: Option<Text>,
    /// The fault streams to read, each as `!stage` or `!stream`.
    from: OneOrMany<Text>,
    /// Whether `from` may also name the dead-letter topics of Kafka Connect, Spring Kafka, Kafka Streams or SmallRye.
    #[serde(default)]
    dead_letters: bool,
    /// With `dead_letters`: a mapping that reads the dead letters of any other tool.
    convention: Option<MappingText>,
    /// The stream for the rows.
    to: Text,
    /// The name of the column for the failure's text. The default is `msg`. With no value, there is no such column.
    #[serde(default, deserialize_with = "given")]
    message: Option<Option<String>>,
    /// The name of the column for the failure's code. The default is `code`. With no value, there is no such column.
    #[serde(default, deserialize_with = "given")]
    code: Option<Option<String>>,
    /// The name of the column for the stage. The default is `stage`. With no value, there is no such column.
    #[serde(default, deserialize_with = "given")]
    stage: Option<Option<String>>,
    /// More columns: a map from each name to a field of `_error`, or a list of such fields.
    columns: Option<Node>,
    /// How a row holds the original: as its own `fields` (the default), as `text` in a `raw` column, or `none`.
    payload: Option<Text>,
    /// The row's fields, in order, each with its type.
    schema: Option<Entries<Text>>,
    on_error: Option<OnError>,
    /// Where to start without a committed offset: `earliest`, `latest`, a time in RFC 3339, a date, or a duration ago.
    start: Option<Text>,
    /// Each partition is read up to its first record with this time or a later one: a time in RFC 3339, a date, a
    /// duration before the first run, or `latest`, which is the time of the first run.
    end: Option<Text>,
    /// How many workers each node runs. The default is 1, and more while it has a backlog.
    workers: Option<Spanned<NonZeroU16>>,
    fault_payload: Option<Spanned<FaultPayload>>,
    /// How long its fault topic keeps records. The default is the topology's.
    fault_retention: Option<Spanned<catchment_config::Duration>>,
}

pub(crate) fn parse_collector(name: &Text, section: &Later<CollectorKeys>) -> Result<StageDefinition, Diagnostic> {
    section.node.refuse_keys(&[("processors", "read the fault stream with a stage, which can have processors")])?;
    let keys = section.parse()?;
    if !keys.dead_letters {
        section
            .node
            .refuse_keys(&[("convention", "it describes another tool's dead letters; add `dead_letters: true`")])?;
    }
    let dead_letters = keys.dead_letters.then(|| DeadLetterDefinition { convention: keys.convention.clone() });
    let body = StageBody::Collector {
        columns: parse_columns(&keys)?,
        route: RouteDefinition::unconditional(keys.to),
        dead_letters,
    };
    Ok(StageDefinition {
        id: keys.id,
        inputs: keys.from.0,
        on_error: keys.on_error,
        start: keys.start.as_ref().map(Start::parse_spanned).transpose()?,
        end: keys.end.as_ref().map(Time::parse_end).transpose()?,
        workers: keys.workers,
        fault_payload: keys.fault_payload,
        fault_retention: keys.fault_retention.map(to_duration),
        ..StageDefinition::new(name.clone(), body, section.node.clone())
    })
}

fn parse_columns(keys: &CollectorKeys) -> Result<Columns, Diagnostic> {
    let defaults = Columns::default();
    let resolve_name =
        |value: &Option<Option<String>>, default| value.clone().unwrap_or(default).filter(|name| !name.is_empty());
    let parse_typed_field = |(name, kind): &(Text, Text)| Ok((name.as_str().to_owned(), parse_keyword(kind, "type")?));
    Ok(Columns {
        message: resolve_name(&keys.message, defaults.message),
        code: resolve_name(&keys.code, defaults.code),
        stage: resolve_name(&keys.stage, defaults.stage),
        columns: keys.columns.as_ref().map_or(Ok(defaults.columns), parse_extra_columns)?,
        payload: keys.payload.as_ref().map_or(Ok(defaults.payload), |payload| parse_keyword(payload, "payload"))?,
        schema: keys.schema.as_ref().map(|fields| fields.0.iter().map(parse_typed_field).collect()).transpose()?,
    })
}

/// Parses a map of names to fields, or a list of fields, in which `source.offset` names the column `source_offset`.
fn parse_extra_columns(node: &Node) -> Result<Vec<(String, Field)>, Diagnostic> {
    let parse_field = |node: &Node| parse_keyword::<Field>(&node.text()?, "field of `_error`");
    match node.shape() {
        Shape::List(items) => items
            .iter()
            .map(|item| parse_field(item).map(|field| (field.to_string().replace('.', "_"), field)))
            .collect(),
        _ => node.entries()?.iter().map(|(name, value)| Ok((name.parse()?, parse_field(value)?))).collect(),
    }
}

fn parse_keyword<T: FromStr<Err = UnknownName>>(text: &Text, category: &str) -> Result<T, Diagnostic> {
    text.as_str().parse().map_err(|error: UnknownName| {
        text.error(format!("{text} is not a {category}")).suggest(&error.given, error.allowed)
    })
}
