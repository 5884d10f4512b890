//! A bearer token and its expiry.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use catchment_record::now_ms;

/// The lifetime of a token that states none.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);

/// A secret, so it has no `Debug`.
pub struct Token {
    /// One word of printable ASCII.
    pub value: String,
    pub expires_ms: i64,
}

impl Token {
    /// A JWT's `exp` claim takes precedence over `lifetime`.
    pub fn parse(text: &str, lifetime: Option<Duration>) -> Result<Self, String> {
        let text = text.trim();
        let add_to_now = |lifetime: Duration| now_ms() + lifetime.min(MAX_LIFETIME).as_millis() as i64;
        let stated_ms = parse_expiry_ms(text).unwrap_or_else(|| add_to_now(lifetime.unwrap_or(DEFAULT_LIFETIME)));
        let expires_ms = stated_ms.min(add_to_now(MAX_LIFETIME));
        if expires_ms <= now_ms() {
            return Err("the token has expired".to_owned());
        }
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("expected a token, as one word of ASCII".to_owned());
        }
        Ok(Self { value: text.to_owned(), expires_ms })
    }
}

/// The time until `expires_ms`, or zero after it.
pub fn get_remaining_lifetime(expires_ms: i64) -> Duration {
    Duration::from_millis(expires_ms.saturating_sub(now_ms()).max(0) as u64)
}

/// The `exp` claim, if the token is a JWT. Only the server has to verify the signature.
fn parse_expiry_ms(token: &str) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Some((serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()? * 1000.0) as i64)
}
