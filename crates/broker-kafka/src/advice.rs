//! What to do about a cluster that rejects a client. librdkafka tells these causes apart only in its text.

use catchment_broker::Error;

pub const VERSION_REQUIREMENT: &str = "Catchment needs brokers of Kafka 2.5 or later";

const NO_ACL: &str = "uthorization failed";

/// Parts of librdkafka's messages, each with its remedy. The first that is found counts.
const REMEDIES: &[(&str, &str)] = &[
    (
        "certificate verify failed",
        "check that ssl.ca.location holds the broker's CA, and that its certificate names this host",
    ),
    ("alert certificate", "the broker requires a client certificate that it trusts: see ssl.certificate.location"),
    ("alert bad certificate", "the broker requires a client certificate that it trusts: see ssl.certificate.location"),
    ("alert unknown ca", "the broker requires a client certificate that it trusts: see ssl.certificate.location"),
    ("Unsupported SASL mechanism", "set sasl.mechanism to one that the broker has"),
    // Amazon MSK puts this after a request id in brackets.
    ("]: Access denied", "check aws.region, and that the IAM policy allows kafka-cluster:Connect"),
    ("SASL authentication error", "check the user and password, or the token, in kafka.properties"),
    ("Request not valid in current SASL state", "check security.protocol in kafka.properties"),
];

/// Whether waiting for the same client is unlikely to help.
pub fn is_rejection(text: &str) -> bool {
    text.contains("Group authorization failed") || REMEDIES.iter().any(|(part, _)| text.contains(part))
}

/// Adds the remedy to a message, where one is known.
pub fn add_advice(text: String) -> String {
    match REMEDIES.iter().find(|(part, _)| text.contains(part)) {
        Some((_, remedy)) => format!("{text}; {remedy}"),
        None if text.contains(NO_ACL) => format!("{}. This {}", text.trim_end_matches('.'), Error::DENIED),
        // A listener that expects TLS or SASL only disconnects.
        None if text.starts_with("cannot reach") && !text.contains("Connection refused") => {
            format!("{text}; if the cluster is up, check security.protocol in kafka.properties")
        }
        None => text,
    }
}
