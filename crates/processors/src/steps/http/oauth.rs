//! The step's `oauth2` tokens.

use std::sync::Arc;
use std::time::Duration;

use catchment_config::{Diagnostic, Later, Text};
use catchment_http::{ClientSettings, OAuthKeys, Tls, TokenCache, describe_request_error};

use crate::Builder;

/// Returns `None` if `oauth2` is disabled. `tls`, `proxy_url` and `timeout` are the step's.
pub(super) fn build_token_cache(
    oauth2: &Later<OAuthKeys>,
    tls: Option<&Later<Tls>>,
    proxy_url: Option<Text>,
    timeout: Duration,
    builder: &Builder<'_>,
) -> Result<Option<Arc<TokenCache>>, Diagnostic> {
    let Some(keys) = Some(oauth2.parse()?).filter(OAuthKeys::is_enabled) else { return Ok(None) };
    let credentials = keys.parse_credentials(|name| {
        oauth2.node.error(format!("oauth2 needs {name}")).help("give token_url, client_id and client_secret")
    })?;
    catchment_secrets::register_variable("client_secret", &credentials.client_secret);
    let settings = ClientSettings::parse(keys.tls.as_ref().or(tls), proxy_url, builder.setting().directory)?;
    let client = settings.build_client(|builder| builder.pool_max_idle_per_host(0)).map_err(|error| {
        oauth2.node.error(format!("cannot build an HTTP client: {}", describe_request_error(error)))
    })?;
    Ok(Some(Arc::new(TokenCache::new(credentials, client, timeout))))
}
