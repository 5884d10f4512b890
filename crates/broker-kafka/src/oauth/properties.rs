//! What the readers of the OAUTHBEARER keys in `kafka.properties` share.

use std::collections::BTreeMap;
use std::fmt::Display;

use catchment_broker::Error;

pub type Properties = BTreeMap<String, String>;

pub const ENDPOINT_KEY: &str = "sasl.oauthbearer.token.endpoint.url";
/// The size limit of a token file and of a CA file.
pub const MAX_INPUT_BYTES: usize = 1 << 20;

/// `reason` must not contain a property's value, which may be a secret.
pub fn describe_invalid_property(reason: impl Display) -> Error {
    Error::Fatal(format!("kafka.properties: {reason}"))
}
