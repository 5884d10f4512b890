//! Converts the connection settings of Kafka inputs and outputs to the topology's `kafka` section.

use std::collections::BTreeMap;

use catchment_config::Node;

use crate::context::{Context, create_list, create_literal, create_map};
use crate::fields::Fields;

/// Connection keys that are left out.
pub(crate) const CONNECTION_TUNING: (&[&str], &str) = (
    &["target_version", "metadata_max_age", "request_timeout_overhead", "conn_idle_timeout", "tcp"],
    "client tuning; librdkafka's settings go in `kafka.properties`",
);

/// Producer keys that are left out.
pub(crate) const PRODUCER_TUNING: &[&str] = &[
    "max_in_flight",
    "idempotent_write",
    "ack_replicas",
    "acks",
    "max_msg_bytes",
    "max_message_bytes",
    "broker_write_max_bytes",
    "max_buffered_records",
    "max_buffered_bytes",
    "max_in_flight_requests",
    "record_retries",
    "record_delivery_timeout",
    "timeout",
    "retry_as_batch",
    "max_retries",
    "backoff",
];

/// The other keys of the top-level `redpanda` block that are not about the connection.
const SERVICE_KEYS: &[&str] = &[
    "pipeline_id",
    "logs_topic",
    "logs_level",
    "status_topic",
    "partitioner",
    "compression",
    "allow_auto_topic_creation",
];

#[derive(Default)]
pub(crate) struct Cluster {
    brokers: Vec<Node>,
    properties: BTreeMap<&'static str, Node>,
}

impl Cluster {
    /// Takes the connection keys of `fields`. Without brokers there, it reads the top-level `redpanda` block.
    pub fn parse(fields: &mut Fields, context: &mut Context<'_>) -> Self {
        let cluster = Self::parse_keys(fields, context);
        match context.root.entry("redpanda") {
            Some((_, block)) if cluster.brokers.is_empty() => Self::parse_shared_block(block, context),
            _ => cluster,
        }
    }

    pub fn parse_shared_block(block: &Node, context: &mut Context<'_>) -> Self {
        let mut fields = Fields::new(block, context);
        let cluster = Self::parse_keys(&mut fields, context);
        let reason = "logs and status are not written to topics";
        fields.finish(&[CONNECTION_TUNING, (PRODUCER_TUNING, reason), (SERVICE_KEYS, reason)], context);
        cluster
    }

    fn parse_keys(fields: &mut Fields, context: &mut Context<'_>) -> Self {
        let brokers = [fields.take_list("addresses"), fields.take_list("seed_brokers")].concat();
        let mut cluster = Self { brokers, properties: BTreeMap::new() };
        cluster.copy_properties(fields, &[("client_id", "client.id"), ("rack_id", "client.rack")]);
        let has_tls = fields.take("tls").is_some_and(|tls| cluster.parse_tls(&tls, context));
        let mut mechanisms = fields.take_list("sasl").into_iter();
        let has_sasl = mechanisms.next().is_some_and(|sasl| cluster.parse_sasl(&sasl, context));
        mechanisms.for_each(|sasl| context.note_changed(&sasl, "only the first SASL mechanism is used"));
        let protocol = match (has_sasl, has_tls) {
            (true, true) => Some("SASL_SSL"),
            (true, false) => Some("SASL_PLAINTEXT"),
            (false, true) => Some("SSL"),
            (false, false) => None,
        };
        cluster.properties.extend(protocol.map(|protocol| ("security.protocol", create_literal(protocol))));
        cluster
    }

    fn copy_properties(&mut self, fields: &mut Fields, properties_by_key: &[(&str, &'static str)]) {
        for (key, property) in properties_by_key {
            self.properties.extend(fields.take(key).map(|value| (*property, value)));
        }
    }

    /// Returns whether TLS is enabled.
    fn parse_tls(&mut self, tls: &Node, context: &mut Context<'_>) -> bool {
        let mut fields = Fields::new(tls, context);
        if !fields.take("enabled").is_some_and(|enabled| context.read_flag(Some(enabled)).unwrap_or(true)) {
            context.note_ignored(tls, "`tls`: it is not enabled");
            return false;
        }
        if fields.take_flag("skip_cert_verify", context) == Some(true) {
            self.properties.insert("enable.ssl.certificate.verification", create_literal("false"));
            self.properties.insert("ssl.endpoint.identification.algorithm", create_literal("none"));
        }
        self.copy_properties(&mut fields, &[("root_cas", "ssl.ca.pem"), ("root_cas_file", "ssl.ca.location")]);
        let mut certificates = fields.take_list("client_certs").into_iter();
        if let Some(certificate) = certificates.next() {
            let mut fields = Fields::new(&certificate, context);
            let properties_by_key = [
                ("cert", "ssl.certificate.pem"),
                ("cert_file", "ssl.certificate.location"),
                ("key", "ssl.key.pem"),
                ("key_file", "ssl.key.location"),
                ("password", "ssl.key.password"),
            ];
            self.copy_properties(&mut fields, &properties_by_key);
            fields.finish(&[], context);
        }
        certificates.for_each(|it| context.note_changed(&it, "only the first client certificate is used"));
        fields.finish(&[(&["enable_renegotiation"], "librdkafka has no such setting")], context);
        true
    }

    /// Returns whether SASL is enabled.
    fn parse_sasl(&mut self, sasl: &Node, context: &mut Context<'_>) -> bool {
        let mut fields = Fields::new(sasl, context);
        let Some(mechanism) = fields.take("mechanism").filter(|mechanism| mechanism.written() != "none") else {
            context.note_ignored(sasl, "`sasl`: it has no mechanism");
            return false;
        };
        if matches!(mechanism.written(), "OAUTHBEARER" | "REDPANDA_CLOUD_SERVICE_ACCOUNT") {
            let help = "set `sasl.oauthbearer.token.endpoint.url` in `kafka.properties` to a token file or a provider";
            context.note_unsupported(&mechanism, format!("this SASL mechanism is not imported; {help}"));
            return false;
        }
        self.properties.insert("sasl.mechanism", mechanism);
        let credentials = [("user", "sasl.username"), ("username", "sasl.username"), ("password", "sasl.password")];
        self.copy_properties(&mut fields, &credentials);
        if let Some(aws) = fields.take("aws") {
            let mut fields = Fields::new(&aws, context);
            self.copy_properties(&mut fields, &[("region", "aws.region")]);
            if let Some((key, _)) = fields.take_entry("credentials") {
                context.note_changed(&key, "`credentials`: they come from the standard AWS chain instead");
            }
            fields.finish(&[CONNECTION_TUNING], context);
        }
        fields.finish(&[], context);
        true
    }

    pub fn set_compression(&mut self, codec: Node) {
        self.properties.insert("compression.type", codec);
    }

    /// Adds the connection of the input or output `origin`. A topology has only one, which is the first.
    pub fn merge(&mut self, other: Self, origin: &Node, context: &mut Context<'_>) {
        if other.brokers.is_empty() {
            return context.note_unsupported(origin, "it names no brokers; set `kafka.brokers`");
        }
        if self.brokers.is_empty() {
            *self = other;
            return;
        }
        let addresses: Vec<&str> = self.list_addresses().collect();
        if !other.list_addresses().any(|address| addresses.contains(&address)) {
            let message = "its brokers are not those of the first input, and a topology reads and writes one cluster";
            return context.note_unsupported(origin, message);
        }
        for (property, value) in other.properties {
            match self.properties.get(property) {
                Some(first) if first.written() == value.written() => {}
                None if property == "compression.type" => self.set_compression(value),
                _ => context
                    .note_changed(origin, format!("its own `{property}` is not used: all clients share settings")),
            }
        }
    }

    fn list_addresses(&self) -> impl Iterator<Item = &str> {
        self.brokers.iter().flat_map(|brokers| brokers.written().split(',')).map(str::trim)
    }

    pub fn into_node(self) -> Node {
        let brokers = match &self.brokers[..] {
            [] => create_literal("localhost:9092"),
            [only] => only.clone(),
            _ => create_list(self.brokers),
        };
        let properties = (!self.properties.is_empty()).then(|| ("properties", create_map(self.properties)));
        create_map([("brokers", brokers)].into_iter().chain(properties))
    }
}
