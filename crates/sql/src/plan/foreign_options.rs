//! Translates the options of ksqlDB and of Flink's Kafka connector to our own.

use catchment_config::Diagnostic;

use crate::file::{File, Name};
use crate::syntax::Options;

/// Each is left out. It names what Catchment chooses itself, or asks for what it always does.
const IGNORED_KEYS: &[&str] = &[
    "properties.group.id",
    "sink.delivery-guarantee",
    "sink.transactional-id-prefix",
    "value.fields-include",
    "json.timestamp-format.standard",
    "json.ignore-parse-errors",
    "json.fail-on-missing-field",
];

const RENAMED_KEYS: &[(&str, &str)] = &[
    ("kafka_topic", "topic"),
    ("timestamp", "time"),
    ("timestamp_format", "time_format"),
    ("retention_ms", "config.retention.ms"),
    ("cleanup_policy", "config.cleanup.policy"),
    ("value_schema_full_name", "message"),
    ("path", "file"),
];

const FORMATS: &[(&str, &str)] = &[("json_sr", "json_schema"), ("avro-confluent", "avro"), ("avro-registry", "avro")];
const MISSING_FORMATS: &[&str] =
    &["delimited", "csv", "kafka", "raw", "protobuf_nosr", "debezium-json", "debezium-avro-confluent", "canal-json"];

const START_MODES: &[(&str, &str)] = &[("earliest-offset", "earliest"), ("latest-offset", "latest")];

fn rename(name: &Name, text: &str) -> Name {
    Name { text: text.to_owned(), at: name.at.clone() }
}

fn look_up(table: &[(&str, &str)], name: &Name) -> Option<Name> {
    table.iter().find(|(foreign, _)| name.text.eq_ignore_ascii_case(foreign)).map(|(_, own)| rename(name, own))
}

fn translate_format(file: &File<'_>, value: &Name) -> Result<Name, Diagnostic> {
    if MISSING_FORMATS.contains(&&*value.text.to_lowercase()) {
        let error = file.error(&value.at, format!("the format {:?} is not supported", value.text));
        return Err(
            error.help("the formats are json, avro, protobuf and json_schema; a stage in YAML can convert others")
        );
    }
    Ok(look_up(FORMATS, value).unwrap_or_else(|| value.clone()))
}

/// The options of `SET`.
pub(super) fn translate_settings(settings: &Options) -> Options {
    const KEYS: &[(&str, &str)] = &[
        ("auto.offset.reset", "start"),
        ("table.exec.state.ttl", "ttl"),
        ("table.exec.source.idle-timeout", "idle"),
        ("ksql.schema.registry.url", "schema_registry.url"),
    ];
    settings.iter().map(|(key, value)| (look_up(KEYS, key).unwrap_or_else(|| key.clone()), value.clone())).collect()
}

/// The options of a stream. Those that concern the whole topology go to `settings`.
pub(super) fn translate_stream_options(
    file: &File<'_>,
    options: &Options,
    settings: &mut Options,
) -> Result<Options, Diagnostic> {
    let is_file = options.iter().any(|(key, _)| ["path", "file"].contains(&&*key.text.to_lowercase()));
    let find_value = |name: &str| {
        options.iter().find(|(key, _)| key.text.eq_ignore_ascii_case(name)).map(|(_, it)| it.text.to_lowercase())
    };
    let mut translated = Options::new();
    for (key, value) in options {
        let (lower_key, lower_value) = (key.text.to_lowercase(), value.text.to_lowercase());
        let mut add_setting =
            |name: &str| match settings.iter().find(|(other, _)| other.text.eq_ignore_ascii_case(name)) {
                Some((_, other)) if other.text != value.text => {
                    let error =
                        file.error(&value.at, format!("{:?} differs from an earlier value of {name}", key.text));
                    Err(error.help("a topology has one cluster and one registry"))
                }
                Some(_) => Ok(()),
                None => {
                    settings.push((rename(key, name), value.clone()));
                    Ok(())
                }
            };
        let format_key = lower_key.strip_prefix("value.").or(lower_key.strip_prefix("key.")).unwrap_or(&lower_key);
        match (&*lower_key, &*lower_value) {
            _ if IGNORED_KEYS.contains(&&*lower_key) || IGNORED_KEYS.contains(&format_key) => {}
            ("connector", "kafka" | "upsert-kafka") | ("key_format" | "key.format", "kafka" | "none" | "raw") => {}
            ("connector", "filesystem") | ("format", _) if is_file => {}
            ("connector", _) => {
                let error = file.error(&value.at, format!("the connector {:?} is not supported", value.text));
                return Err(
                    error.help("use 'kafka', 'upsert-kafka', or 'filesystem' with a 'path' for a table to join")
                );
            }
            ("format" | "value_format" | "value.format", _) => {
                translated.push((rename(key, "format"), translate_format(file, value)?));
            }
            ("key_format", _) => translated.push((key.clone(), translate_format(file, value)?)),
            // Flink's key is a record, even if it has one field.
            ("key.format", format) => {
                translated.push((rename(key, "wrap_key"), rename(value, "true")));
                if format != "json" {
                    translated.push((rename(key, "key_format"), translate_format(file, value)?));
                }
            }
            ("scan.startup.mode", "group-offsets") => {}
            ("scan.startup.mode", _) => {
                let unknown = || {
                    let error = file.error(&value.at, format!("the startup mode {:?} is not supported", value.text));
                    error.help("use 'earliest-offset' or 'latest-offset', or give `start` a timestamp")
                };
                translated.push((rename(key, "start"), look_up(START_MODES, value).ok_or_else(unknown)?));
            }
            ("properties.auto.offset.reset", _)
                if find_value("scan.startup.mode").is_some_and(|it| it != "group-offsets") => {}
            ("properties.auto.offset.reset", _) => translated.push((rename(key, "start"), value.clone())),
            ("properties.bootstrap.servers", _) => add_setting("kafka.brokers")?,
            _ if matches!(format_key, "avro-confluent.url" | "avro-confluent.schema-registry.url") => {
                add_setting("schema_registry.url")?;
            }
            _ if lower_key.starts_with("properties.") => add_setting(&format!("kafka.{lower_key}"))?,
            _ => translated.push((look_up(RENAMED_KEYS, key).unwrap_or_else(|| key.clone()), value.clone())),
        }
    }
    Ok(translated)
}
