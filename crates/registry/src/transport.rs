//! Sends a request to each of the registry's URLs in turn, until one of them gives a definite response.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use catchment_http::{BufferedResponse, send_blocking};
use catchment_secrets::Secret;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, StatusCode, redirect};
use serde::de::DeserializeOwned;

use crate::authentication::Authentication;
use crate::response::{parse_response, quote_message};
use crate::{RegistryError, SchemaDocument};

const MAX_RESPONSE_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 10;

pub struct Endpoint {
    /// With no userinfo and no trailing slash.
    pub url: String,
    pub authentication: Authentication,
}

pub struct Transport {
    pub client: Client,
    /// At least one.
    pub endpoints: Vec<Endpoint>,
    /// The endpoint that responded last, which is tried first.
    pub preferred_index: AtomicUsize,
    pub headers: HeaderMap,
    pub timeout: Duration,
    /// The configured credentials, which a server may echo.
    pub secrets: Vec<String>,
}

/// Prepares a client for [`send_blocking`]. It follows redirects only within an origin, since any header and the client
/// certificate may be credentials.
pub fn configure_client(builder: ClientBuilder) -> ClientBuilder {
    builder.pool_max_idle_per_host(0).redirect(redirect::Policy::custom(|attempt| match attempt.previous() {
        urls if urls.len() > MAX_REDIRECTS => attempt.error("too many redirects"),
        [first, ..] if first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    }))
}

impl Transport {
    pub fn get_location(&self) -> String {
        let urls: Vec<_> = self.endpoints.iter().map(|endpoint| endpoint.url.as_str()).collect();
        format!("the schema registry at {}", urls.join(","))
    }

    pub fn quote_message(&self, message: &str) -> String {
        quote_message(message, &self.list_secrets(None))
    }

    /// Sends a POST if there is a `body`, and otherwise a GET. `path` is percent-encoded, and may have a query.
    pub fn send_request<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<&SchemaDocument>,
    ) -> Result<T, RegistryError> {
        let first_index = self.preferred_index.load(Ordering::Relaxed);
        let (mut reasons, mut delays) = (Vec::new(), Vec::new());
        for index in (first_index..self.endpoints.len()).chain(0..first_index) {
            match self.send_to_endpoint(&self.endpoints[index], path, body) {
                Err(RegistryError::Unavailable { reason, retry_after }) => {
                    reasons.push(reason);
                    delays.push(retry_after);
                }
                result => {
                    self.preferred_index.store(index, Ordering::Relaxed);
                    return result;
                }
            }
        }
        Err(RegistryError::Unavailable { reason: reasons.join("; "), retry_after: delays.into_iter().max().flatten() })
    }

    fn send_to_endpoint<T: DeserializeOwned>(
        &self,
        Endpoint { url, authentication }: &Endpoint,
        path: &str,
        body: Option<&SchemaDocument>,
    ) -> Result<T, RegistryError> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request_line = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let send = |authorization: Option<&HeaderValue>| -> Result<BufferedResponse, RegistryError> {
            let mut request = self.client.request(method.clone(), format!("{url}{path}"));
            request = request.header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
            if let Some(body) = body {
                let json = serde_json::to_vec(body).expect("a document has only string keys");
                request = request.header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json").body(json);
            }
            if let Some(authorization) = authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            send_blocking(request.headers(self.headers.clone()), self.timeout, MAX_RESPONSE_BYTES).map_err(|cause| {
                RegistryError::unavailable(format!(
                    "{request_line} to the schema registry at {url} failed: {cause}; check its URL, its tls settings \
                     and that it is running"
                ))
            })
        };
        let describe_token_error =
            |cause| RegistryError::unavailable(format!("cannot authenticate to the schema registry at {url}: {cause}"));
        let mut authorization = authentication.get_header(None).map_err(describe_token_error)?;
        let mut response = send(authorization.as_ref())?;
        if response.status == StatusCode::UNAUTHORIZED && matches!(authentication, Authentication::OAuth(_)) {
            authorization = authentication.get_header(authorization.as_ref()).map_err(describe_token_error)?;
            response = send(authorization.as_ref())?;
        }
        let prefix = format!("the schema registry at {url} responded to {request_line}");
        parse_response(&response, &prefix, &self.list_secrets(authorization.as_ref()))
    }

    fn list_secrets(&self, authorization: Option<&HeaderValue>) -> Vec<Secret> {
        let credential = authorization.and_then(|value| value.to_str().ok()?.rsplit(' ').next());
        let values = self.secrets.iter().map(String::as_str).chain(credential);
        values.filter_map(|value| Secret::new(value, "***")).collect()
    }
}
