//! Classifies the registry's responses.

use std::time::Duration;

use catchment_http::{BufferedResponse, parse_retry_after};
use catchment_secrets::{Scope, Secret};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::RegistryError;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const MAX_QUOTED_CHARACTERS: usize = 1000;
const URL_ADVICE: &str = "; check the registry's URL, with its path";

#[derive(Default, Deserialize)]
struct ErrorResponse {
    error_code: Option<u32>,
    message: Option<String>,
}

/// `prefix` names the registry and the request. `secrets` are masked in whatever the error quotes.
pub fn parse_response<T: DeserializeOwned>(
    response: &BufferedResponse,
    prefix: &str,
    secrets: &[Secret],
) -> Result<T, RegistryError> {
    let status = response.status;
    if status.is_success() {
        // The parser's error may quote the body, which could be any server's.
        return serde_json::from_slice(&response.body).map_err(|_| {
            RegistryError::unavailable(format!("{prefix} with {status}, but not with a registry's JSON{URL_ADVICE}"))
        });
    }
    let ErrorResponse { error_code, message } = serde_json::from_slice(&response.body).unwrap_or_default();
    let code = error_code.map(|code| format!(" (error {code})")).unwrap_or_default();
    // A server that rejects credentials may echo any part of them.
    let message = message.filter(|_| status != 401).unwrap_or_default();
    let reason = format!("{prefix} with {status}{code}{}", quote_message(&message, secrets));
    let advice = match (status.as_u16(), error_code) {
        (404, Some(40403)) => return Err(RegistryError::SchemaNotFound(reason)),
        (404, Some(40401 | 40402)) => return Err(RegistryError::SubjectNotFound(reason)),
        (409, _) => {
            return Err(RegistryError::Rejected(reason + "; change the schema, or the subject's compatibility level"));
        }
        (422, _) => return Err(RegistryError::Rejected(reason)),
        (300..=399, _) => "; a redirect to another origin is not followed, so give the registry's final URL",
        (401, _) => "; check the registry's credentials: basic_auth, bearer_token or oauth2",
        (403, _) => "; grant these credentials access to the subject",
        (408 | 429 | 500.., _) => "",
        _ => URL_ADVICE,
    };
    let retry_after = Some(parse_retry_after(&response.headers).min(MAX_RETRY_AFTER)).filter(|delay| !delay.is_zero());
    Err(RegistryError::Unavailable { reason: reason + advice, retry_after })
}

/// Returns `: ` and the start of `message` on one line, with `secrets` masked, or nothing if it is empty.
pub fn quote_message(message: &str, secrets: &[Secret]) -> String {
    let masked = catchment_secrets::mask(message, Scope::Variables, secrets);
    let characters = masked.trim().trim_end_matches('.').chars().take(MAX_QUOTED_CHARACTERS);
    let line: String = characters.map(|character| if character.is_control() { ' ' } else { character }).collect();
    if line.is_empty() { line } else { format!(": {line}") }
}
