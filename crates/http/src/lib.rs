//! What Catchment's HTTP clients share: TLS settings, OAuth tokens, `Retry-After` and blocking requests.
//!
//! This crate must not know processors, Kafka or the schema registry.

mod basic_auth;
mod blocking;
mod client;
mod oauth;
mod oauth_keys;
mod request_error;
mod retry_after;
mod token;
mod token_cache;

pub use basic_auth::format_basic_authorization;
pub use blocking::{BufferedResponse, run_blocking, send_blocking};
pub use client::{ClientSettings, Tls, install_crypto_provider, keep_non_empty, parse_http_url, parse_optional};
pub use oauth::ClientCredentials;
pub use oauth_keys::OAuthKeys;
pub use request_error::describe_request_error;
pub use retry_after::parse_retry_after;
pub use token::{Token, get_remaining_lifetime};
pub use token_cache::{TokenCache, format_bearer_authorization};
