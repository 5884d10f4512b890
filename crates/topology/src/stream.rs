//! The keys of a stream.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};

use catchment_config::{Diagnostic, Duration, Entries, Later, Node, Spanned, Text};
use catchment_formats::{Format, FormatDefinition, Framing, PartDefinition, SubjectStrategy, UnknownFieldPolicy};
use catchment_plan::{OnError, Semantics, StreamDefinition};
use catchment_processors::MappingText;
use catchment_processors::stateful::TimeDefinition;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StreamKeys {
    /// The topic, where its name is not the stream's.
    topic: Option<Text>,
    /// The number of partitions with which the topic is created.
    partitions: Option<Spanned<NonZeroU32>>,
    /// The replication factor with which the topic is created.
    replicas: Option<NonZeroU16>,
    /// Kafka's settings with which the topic is created, such as `cleanup.policy`.
    #[serde(default)]
    config: Entries<String>,
    /// The `on_error` of each stage that reads this stream and has none of its own.
    on_error: Option<OnError>,
    /// Whether a later record replaces an earlier one with the same key. The default is `updates`.
    semantics: Option<Semantics>,
    /// A query for the event time: a timestamp, RFC 3339 text or epoch milliseconds. The default is the record's timestamp.
    time: Option<MappingText>,
    /// How far out of order records may be. The default is 10s.
    max_delay: Option<Duration>,
    /// How far an event time may be past the clock or the record's timestamp. The default is 5m.
    max_ahead: Option<Duration>,
    /// After this long without a record, a partition that has been read to its end holds no window back. The default is 1m.
    idle: Option<Duration>,
    /// How values are encoded. The default is `json`.
    format: Option<Spanned<Format>>,
    /// A schema in the format's own language, or a file that holds one. It is the reader's schema, and is registered for
    /// writing. For `json`, a record that is read or written here and does not match is a fault.
    schema: Option<Node>,
    /// The subject of the values' schema. The default follows `subject_strategy`.
    subject: Option<Text>,
    /// The version of the subject to write with, where there is no `schema`: `latest`, which is the default, or a number.
    version: Option<Text>,
    /// The full name of the Protobuf message, where the schema has several.
    message: Option<Text>,
    /// How keys are encoded. Without it they stay bytes.
    key_format: Option<Spanned<Format>>,
    /// Like `schema`, for keys.
    key_schema: Option<Node>,
    /// Like `subject`, for keys.
    key_subject: Option<Text>,
    /// Like `version`, for keys.
    key_version: Option<Text>,
    /// Like `message`, for keys.
    key_message: Option<Text>,
    /// How the subjects are named. The default is `topic`.
    subject_strategy: Option<Spanned<SubjectStrategy>>,
    /// Where a record names its schema. The default is `prefix`. Reading takes both `prefix` and `header`.
    framing: Option<Spanned<Framing>>,
    /// Whether `schema` and `key_schema` are registered at start. With `false` they must be registered already.
    register: Option<Spanned<bool>>,
    /// What becomes of a field that the schema to write lacks. The default is `fault`.
    unknown_fields: Option<Spanned<UnknownFieldPolicy>>,
}

pub(crate) fn parse_topic_config(config: Entries<String>) -> BTreeMap<String, String> {
    config.0.into_iter().map(|(key, value)| (key.as_str().to_owned(), value)).collect()
}

pub(crate) fn parse_stream(name: &Text, section: &Later<StreamKeys>) -> Result<StreamDefinition, Diagnostic> {
    let keys = section.parse()?;
    let StreamKeys { format, schema, subject, version, message, .. } = keys;
    let value = PartDefinition { format, schema, subject, version, message };
    let key = PartDefinition {
        format: keys.key_format,
        schema: keys.key_schema,
        subject: keys.key_subject,
        version: keys.key_version,
        message: keys.key_message,
    };
    let StreamKeys { subject_strategy, framing, register, unknown_fields, .. } = keys;
    let format = FormatDefinition { value, key, subject_strategy, framing, register, unknown_fields, substitute: None };
    let StreamKeys { topic, partitions, replicas, config, on_error, semantics, .. } = keys;
    let config = parse_topic_config(config);
    let [max_delay, max_ahead, idle] = [keys.max_delay, keys.max_ahead, keys.idle].map(|length| length.map(|it| it.0));
    let time = TimeDefinition { time: keys.time, max_delay, max_ahead, idle };
    Ok(StreamDefinition { name: name.clone(), topic, partitions, replicas, config, on_error, semantics, format, time })
}
