//! Parses option lists, and the options of `SET` and `WITH (…)`.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use catchment_config::{self as config, Diagnostic, Diagnostics, Node, Spanned, Text};
use catchment_plan::{KafkaDefinition, Start, StreamDefinition};
use catchment_processors::stateful::TimeDefinition;
use catchment_registry::RegistryKeys;

use super::formats::{FORMAT_KEYS, RegistrySetting, parse_registry_settings, set_format_option};
use crate::file::{File, Name};
use crate::syntax::Options;

// A key that ends in a dot is a prefix.
const SET_KEYS: &[&str] = &[
    "name",
    "kafka.brokers",
    "kafka.create_topics",
    "kafka.prefix",
    "kafka.properties.",
    "schema_registry.",
    "start",
    "ttl",
    "idle",
];
const STREAM_KEYS: &[&str] =
    &["type", "map.type", "OnError.action", "semantics", "topic", "partitions", "replicas", "config."];
/// Those that go to [`StreamSettings`].
const QUERY_KEYS: &[&str] = &[
    "time",
    "time_format",
    "max_delay",
    "max_ahead",
    "idle",
    "start",
    "file",
    "history",
    "max_bytes",
    "key.fields",
    "wrap_key",
];

pub(super) struct Settings {
    pub name: Text,
    pub kafka: Option<KafkaDefinition>,
    pub schema_registry: RegistryKeys,
    pub defaults: Defaults,
}

/// What `SET` gives each query or stream that does not say otherwise.
#[derive(Clone, Default)]
pub(super) struct Defaults {
    pub start: Option<Spanned<Start>>,
    pub ttl_ms: Option<i64>,
    pub idle: Option<Duration>,
}

impl Defaults {
    pub fn to_stream_settings(&self) -> StreamSettings {
        StreamSettings {
            time: TimeDefinition { idle: self.idle, ..TimeDefinition::default() },
            ..StreamSettings::default()
        }
    }
}

/// The options of a stream that concern its queries.
#[derive(Clone, Default)]
pub(super) struct StreamSettings {
    /// Whether its format has schemas in the registry.
    pub is_registered: bool,
    pub time: TimeDefinition,
    pub time_column: Option<Name>,
    pub time_format: Option<Name>,
    pub start: Option<Spanned<Start>>,
    pub key_columns: Vec<Name>,
    /// Whether a key of one column is an object too.
    pub has_object_key: bool,
    pub file: Option<Text>,
    pub history: Option<Duration>,
    pub max_bytes: Option<usize>,
}

/// The options of a query that concern its keyed steps.
#[derive(Default)]
pub(super) struct StateOptions {
    pub ttl_ms: Option<i64>,
    pub corrections: Option<Node>,
    pub late: Option<Node>,
    pub missing: Option<Node>,
}

fn parse_duration(value: &Node) -> Result<Option<Duration>, Diagnostic> {
    Ok(Some(value.parse::<config::Duration>()?.0))
}

/// Returns `None` for `forever`, which Flink writes as 0.
pub(super) fn parse_ttl(value: &Node) -> Result<Option<i64>, Diagnostic> {
    if matches!(&*value.text()?.as_str().to_lowercase(), "forever" | "0") {
        return Ok(None);
    }
    Ok(parse_duration(value)?.and_then(|ttl| i64::try_from(ttl.as_millis()).ok()).filter(|ttl_ms| *ttl_ms > 0))
}

pub(super) struct ParsedOption {
    /// The matching element of `known_keys`.
    pub key: &'static str,
    /// The text after `key`, if that is a prefix.
    pub suffix: Text,
    pub value: Node,
    /// The value with no variable substituted.
    pub written: Name,
}

/// Matches each option with one of `known_keys`. Keys are case-insensitive, except for the suffix after a prefix.
pub(super) fn parse_options(
    file: &File<'_>,
    options: &Options,
    known_keys: &[&'static str],
) -> Result<Vec<ParsedOption>, Diagnostic> {
    let mut seen_keys = HashSet::new();
    let parse_option = |(name, value): &(Name, Name)| {
        let is_match = |key: &&str| {
            let length = if key.ends_with('.') { key.len() } else { name.text.len() };
            name.text.get(..length).is_some_and(|start| start.eq_ignore_ascii_case(key))
        };
        let key = known_keys.iter().copied().find(is_match).ok_or_else(|| {
            let candidates =
                known_keys.iter().map(|key| if key.ends_with('.') { format!("{key}KEY") } else { (*key).to_owned() });
            file.error(&name.at, format!("unknown option {:?}", name.text)).suggest(&name.text, candidates)
        })?;
        let suffix = &name.text[key.len()..];
        if !seen_keys.insert((key, suffix.to_owned())) {
            return Err(file.error(&name.at, format!("{:?} is given twice", name.text)).help("remove one of them"));
        }
        Ok(ParsedOption {
            key,
            suffix: Node::literal(&file.span(&name.at), suffix).text()?,
            value: file.value(key, value),
            written: value.clone(),
        })
    };
    options.iter().map(parse_option).collect()
}

/// Returns the one of `keywords` that `value` equals, ignoring case.
pub(super) fn parse_keyword(value: &Node, keywords: &[&'static str], help: &str) -> Result<Node, Diagnostic> {
    let text = value.text()?;
    match keywords.iter().find(|keyword| keyword.eq_ignore_ascii_case(text.as_str())) {
        Some(keyword) => Ok(Node::literal(value.span(), keyword)),
        None => Err(value.error(format!("expected {}", keywords.join(" or "))).help(help)),
    }
}

pub(super) fn parse_on_error(value: &Node) -> Result<Node, Diagnostic> {
    let help = "a failed record goes to the fault stream, is logged and dropped, or stops the stage";
    parse_keyword(value, &["stream", "log", "stop"], help)
}

pub(super) fn is_topic_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

pub(super) fn parse_settings(
    file: &File<'_>,
    options: &Options,
    value_errors: &mut Diagnostics,
) -> Result<Settings, Diagnostic> {
    let (mut name, mut kafka, mut registry_options) = (None, None, Vec::new());
    let mut defaults = Defaults::default();
    for ParsedOption { key, suffix, value, .. } in parse_options(file, options, SET_KEYS)? {
        match key {
            "name" => name = Some(value.text()?),
            "start" => defaults.start = Some(Start::parse_spanned(&value.text()?)?),
            "ttl" => defaults.ttl_ms = parse_ttl(&value)?,
            "idle" => defaults.idle = parse_duration(&value)?,
            "schema_registry." => registry_options.push((suffix.clone(), value.clone())),
            _ => {}
        }
        if !key.starts_with("kafka.") {
            continue;
        }
        let kafka = kafka.get_or_insert_with(|| KafkaDefinition {
            span: suffix.span().clone(),
            brokers: None,
            properties: Vec::new(),
            create_topics: None,
            prefix: None,
        });
        match key {
            "kafka.brokers" => kafka.brokers = Some(value.text().map(|hosts| vec![hosts])),
            "kafka.create_topics" => kafka.create_topics = value_errors.keep(value.parse()),
            "kafka.prefix" => kafka.prefix = value_errors.keep(value.text()),
            "kafka.properties." => kafka.properties.push((suffix, value)),
            _ => unreachable!("SET_KEYS has the unhandled key {key}"),
        }
    }
    let settings =
        registry_options.iter().map(|(path, value)| RegistrySetting { path: path.as_str(), span: path.span(), value });
    let registry = value_errors.keep(parse_registry_settings(settings.collect())).unwrap_or_default();
    Ok(Settings {
        name: name.map_or_else(|| derive_topology_name(file), Ok)?,
        kafka,
        schema_registry: registry,
        defaults,
    })
}

fn derive_topology_name(file: &File<'_>) -> Result<Text, Diagnostic> {
    let stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
    if !stem.chars().all(is_topic_character) {
        let error = Diagnostic::new(format!("the file's name, {stem:?}, cannot be part of a topic's name"));
        return Err(error.help("rename the file, or name the topology with SET name = '…';"));
    }
    Node::literal(&file.span(&(0..0)), &stem).text()
}

pub(super) fn parse_stream(
    file: &File<'_>,
    name: &Name,
    options: &Options,
    value_errors: &mut Diagnostics,
) -> Result<(StreamDefinition, StreamSettings), Diagnostic> {
    let mut stream = StreamDefinition::new(file.literal(name).text()?);
    let mut settings = StreamSettings::default();
    let known_keys = [STREAM_KEYS, QUERY_KEYS, FORMAT_KEYS].concat();
    for ParsedOption { key, suffix, value, written } in parse_options(file, options, &known_keys)? {
        match key {
            "time" => settings.time_column = Some(written),
            "time_format" => settings.time_format = Some(written),
            "max_delay" => settings.time.max_delay = parse_duration(&value)?,
            "max_ahead" => settings.time.max_ahead = parse_duration(&value)?,
            "idle" => settings.time.idle = parse_duration(&value)?,
            "start" => settings.start = Some(Start::parse_spanned(&value.text()?)?),
            "file" => settings.file = Some(value.text()?),
            "history" => settings.history = parse_duration(&value)?,
            "max_bytes" => settings.max_bytes = Some(value.parse::<NonZeroUsize>()?.get()),
            "wrap_key" => settings.has_object_key = value.parse()?,
            "key.fields" => {
                let to_name = |text: &str| Name { text: text.trim().to_owned(), at: written.at.clone() };
                settings.key_columns = written.text.split(';').map(to_name).collect();
            }
            // Every type of stream is a topic.
            "type" => {}
            "map.type" => {
                drop(parse_keyword(&value, &["json", "passthrough"], "`format` selects avro, protobuf or json_schema")?)
            }
            "OnError.action" => stream.on_error = Some(parse_on_error(&value)?.parse()?),
            "semantics" => {
                let help = "with `updates`, a later record replaces an earlier one with the same key";
                stream.semantics = Some(parse_keyword(&value, &["updates", "events"], help)?.parse()?);
            }
            "topic" => stream.topic = value_errors.keep(value.text()),
            "partitions" => stream.partitions = value_errors.keep(value.parse()),
            "replicas" => stream.replicas = value_errors.keep(value.parse()),
            "config." => {
                stream.config.extend(value_errors.keep(value.parse()).map(|value| (suffix.as_str().to_owned(), value)))
            }
            _ => set_format_option(&mut stream.format, key, value)?,
        }
    }
    settings.is_registered = !stream.format.has_json_values();
    Ok((stream, settings))
}
