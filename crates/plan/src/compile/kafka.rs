//! Validates the Kafka settings.

use catchment_config::{Diagnostic, Diagnostics, Span, Text};
use catchment_secrets::is_credential_name;

use crate::definition::KafkaDefinition;
use crate::model::Kafka;
use crate::names;

/// The librdkafka properties on which exactly-once delivery depends, with their aliases and the reason.
const RESERVED_PROPERTIES: &[(&[&str], &str)] = &[
    (&["bootstrap.servers", "metadata.broker.list"], "set the bootstrap servers in `kafka.brokers`"),
    (&["test.mock.num.brokers"], "the mock cluster stores no transactional offsets; use the embedded log instead"),
    (&["group.id"], "each stage has its own consumer group, named TOPOLOGY.STAGE"),
    (&["group.instance.id", "transactional.id"], "workers with the same id would fence each other"),
    (
        &["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store", "offset.store.method"],
        "offsets are committed in the same transaction as the outputs",
    ),
    (&["isolation.level"], "read_uncommitted would return the records of aborted transactions"),
    (&["auto.offset.reset"], "an offset reset would hide lost records; use `start` on the stage"),
    (
        &["enable.idempotence", "acks", "request.required.acks", "queuing.strategy"],
        "transactions need each record written once, in order, to all replicas",
    ),
    (&["check.crcs"], "checksums are always verified, so that corrupt records are never forwarded"),
    (
        &["allow.auto.create.topics"],
        "a misspelt topic would be created with the wrong settings; use `kafka.create_topics`",
    ),
    (&["enable.partition.eof", "delivery.report.only.error"], "workers rely on this to know what has settled"),
    (&["message.max.bytes"], "each topic's own limit applies; set `max.message.bytes` in the stream's `config`"),
];

const BROKERS_HELP: &str = "give `kafka.brokers` a value, or pass --brokers HOSTS, or --data DIR for the embedded log";

pub(super) fn compile_kafka(definition: KafkaDefinition, brokers_overridden: bool, errors: &mut Diagnostics) -> Kafka {
    let KafkaDefinition { span, brokers, properties, create_topics, .. } = definition;
    let brokers = if brokers_overridden { None } else { errors.keep(join_brokers(brokers, &span)) };
    let properties = properties.into_iter().filter_map(|(name, value)| {
        // A URL may contain a credential.
        if is_credential_name(name.as_str()) || name.as_str().ends_with(".url") {
            value.register_secrets();
        }
        Some((name.as_str().to_owned(), errors.keep(validate_property_name(&name).and(value.parse()))?))
    });
    Kafka { brokers, properties: properties.collect(), create_topics: create_topics.unwrap_or(true) }
}

/// Returns the prefix followed by `topology_name`.
pub(super) fn build_namespace(kafka: Option<&KafkaDefinition>, topology_name: &Text) -> Result<String, Diagnostic> {
    let name = topology_name.as_str();
    let Some(prefix) = kafka.and_then(|kafka| kafka.prefix.as_ref()).filter(|prefix| !prefix.as_str().is_empty())
    else {
        return Ok(name.to_owned());
    };
    names::validate_name(prefix, "a prefix", names::format_control_topic(name).len())?;
    Ok(format!("{}{name}", prefix.as_str()))
}

fn join_brokers(brokers: Option<Result<Vec<Text>, Diagnostic>>, kafka_span: &Span) -> Result<String, Diagnostic> {
    let hosts = brokers
        .unwrap_or_else(|| Err(Diagnostic::at(kafka_span, "`kafka` names no brokers")))
        .map_err(|error| error.help(BROKERS_HELP))?;
    match hosts.iter().find(|host| host.as_str().trim().is_empty()) {
        Some(empty) => Err(empty.error("`kafka.brokers` is empty").help(BROKERS_HELP)),
        None => Ok(hosts.iter().map(|host| host.as_str().trim()).collect::<Vec<_>>().join(",")),
    }
}

fn validate_property_name(name: &Text) -> Result<(), Diagnostic> {
    // librdkafka also accepts a topic property with this prefix.
    let unprefixed = name.as_str().trim_start_matches("topic.");
    match RESERVED_PROPERTIES.iter().find(|(names, _)| names.contains(&unprefixed)) {
        Some((_, reason)) => Err(name.error(format!("the property {name} cannot be set")).help(*reason)),
        None => Ok(()),
    }
}
