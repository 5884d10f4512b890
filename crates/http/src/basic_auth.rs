//! Basic authentication (RFC 7617).

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderValue;

/// Returns the value of the `Authorization` header.
pub fn format_basic_authorization(username: &str, password: &str) -> HeaderValue {
    let value = format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")));
    value.parse().expect("base64 is valid in a header")
}
