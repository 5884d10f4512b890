mod address;
mod batch_format;
mod batching;
mod call;
mod client;
mod decode;
mod error;
mod exchange;
mod headers;
mod mock;
mod oauth;
mod status;

use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use catchment_config::{Diagnostic, Entries, Later, Spanned, Text};
use catchment_http::{ClientSettings, OAuthKeys, Tls};
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, HOST};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;

use self::address::Address;
use self::batching::{BatchedCall, BatchingKeys};
use self::call::Call;
use self::client::Clients;
use self::exchange::Transport;
use self::headers::{BasicAuth, Headers, NameFilter, Names};
pub(super) use self::mock::MockResponse;
use self::status::Statuses;
use crate::call_metrics::CallMetrics;
use crate::processor::Waiting;
use crate::{Action, Builder, Config, TemplateText, together};

/// Sends the record's content as the body of an HTTP request, and puts the response's body in its place. `GET` and
/// `HEAD` send no body. The status goes into `@http_status_code`, also when the step fails. To keep the record and add
/// to it, put this in a `branch`. Many records are in flight at once, but those of one key are sent one at a
/// time. A record that is read again after an aborted transaction is sent again.
///
/// A response is decoded from `gzip`, `deflate` or `zstd`, and text is transcoded from its `charset` to UTF-8. Any other
/// coding or charset fails the record.
///
/// A failure has the kind `http` or `timeout`, and never quotes the URL. A fault quotes the start of the response,
/// and a catch can read it in [`@http_error`](failure.md#a-failed-http-request). It is transient if there was no
/// response, or the status is 408, 429, 5xx or one of `transient_on`. After 401, 403 or 407 the
/// [circuit breaker](outages.md#denied-access) decides whether it is an outage.
///
/// ```yaml
/// - http:
///     url: https://api.example.com/customers/${! this.customer }
///     verb: GET
///     headers:
///       Authorization: Bearer ${API_TOKEN}
///     drop_on: [404]
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Http {
    /// Each `${! … }` is percent-encoded, and must stand after the host. A record fails if it would make a segment of
    /// the path empty, `.` or `..`. A URL that is one `${! … }` and nothing else is used as it is.
    url: Spanned<TemplateText>,
    /// The request's method.
    #[schemars(extend("default" = "POST"))]
    verb: Option<Text>,
    /// Headers, each a template. A value with a line break fails the record. `Content-Type` is
    /// `application/octet-stream` unless given.
    #[serde(default)]
    headers: Entries<TemplateText>,
    /// The metadata keys to send as headers.
    #[serde(default)]
    metadata: NameFilter,
    /// Metadata keys that are written as headers although they [feed a credential](security.md#credentials-in-metadata).
    #[serde(default)]
    public_metadata: Vec<Text>,
    /// The headers of the response to keep as metadata, by their names in lower case.
    #[serde(default)]
    extract_headers: NameFilter,
    /// Sends a user name and a password.
    basic_auth: Option<BasicAuth>,
    /// Sends a bearer token from [OAuth's client credentials grant](security.md#oauth-for-http-calls).
    oauth2: Option<Later<OAuthKeys>>,
    /// Sends several records in one request. A refused [batch](batching.md) is bisected to find the records at fault.
    batching: Option<Later<BatchingKeys>>,
    /// Uses HTTP/1.1 even where an `https` server offers HTTP/2. So does a `Host` in `headers`.
    #[serde(default)]
    disable_http2: bool,
    /// How to check the server of an `https` URL, and what to show it.
    tls: Option<Later<Tls>>,
    /// A proxy for all requests. `HTTP_PROXY` and the like are not read.
    proxy_url: Option<Text>,
    /// The longest that one attempt may take, up to the end of the response.
    #[schemars(extend("default" = "5s"))]
    timeout: Option<Spanned<catchment_config::Duration>>,
    /// How many more attempts follow a transient failure, or a status of `backoff_on`.
    #[schemars(extend("default" = 3))]
    retries: Option<u32>,
    /// The wait between attempts, unless `Retry-After` asks for a longer one, in seconds or as a date.
    #[schemars(extend("default" = "1s"))]
    retry_period: Option<catchment_config::Duration>,
    /// The longest wait that `backoff_on` or `Retry-After` can cause.
    #[schemars(extend("default" = "300s"))]
    max_retry_backoff: Option<catchment_config::Duration>,
    /// Statuses after which the wait doubles.
    #[schemars(extend("default" = [429]))]
    backoff_on: Option<Vec<u16>>,
    /// Statuses that fail the record with no further attempt.
    #[serde(default)]
    drop_on: Vec<u16>,
    /// Statuses that count as success, besides 2xx.
    #[serde(default)]
    successful_on: Vec<u16>,
    /// More statuses whose failure is transient.
    #[serde(default)]
    transient_on: Vec<u16>,
    /// Follows up to 10 redirects. Only a 303 changes the method, to `GET`. Another host or port gets no header but
    /// `Content-Type` and `Content-Encoding`, and `https` never leads to `http`.
    #[schemars(extend("default" = true))]
    follow_redirects: Option<bool>,
    /// A label in `rate_limit_resources`. Each attempt takes a turn.
    rate_limit: Option<Text>,
    /// The most requests that this step has open on one node.
    #[schemars(extend("default" = 64))]
    max_in_flight: Option<NonZeroU16>,
    /// A response that is longer, before or after decoding, fails the record.
    #[schemars(extend("default" = 8 << 20))]
    max_response_bytes: Option<NonZeroUsize>,
    /// Sends up to 64 of the records that one input has become at once.
    #[serde(default)]
    parallel: bool,
}

impl Config for Http {
    const REFUSED_KEYS: &[(&str, &str)] = &[
        ("oauth", "sign the request in a mapping and put the result in `headers`"),
        ("jwt", "put the token in `headers`, as `Authorization: Bearer ${TOKEN}`"),
        ("batch_as_multipart", "use `batching`, which joins records as a JSON array or as lines"),
        ("multipart", "build the body in a `mapping`, and set `Content-Type` in `headers`"),
        ("dump_request_log_level", "use `catchment trace`, or `log` the parts that hold no secret"),
    ];

    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let or_seconds = |length: Option<catchment_config::Duration>, seconds| {
            length.map_or(Duration::from_secs(seconds), |length| length.0)
        };
        if let Some(timeout) = self.timeout.as_ref().filter(|timeout| timeout.value.0.is_zero()) {
            return Err(Diagnostic::at(&timeout.span, "no request can finish in no time").help("give a long limit"));
        }
        let method = |verb: Text| {
            Method::from_bytes(verb.as_str().to_ascii_uppercase().as_bytes())
                .map_err(|_| verb.error("expected a method, such as GET or POST"))
        };
        let limiter = self.rate_limit.filter(|label| !label.as_str().is_empty());
        let timeout = or_seconds(self.timeout.map(|timeout| timeout.value), 5);
        let address = Address::compile(&self.url, builder)?;
        let headers = Headers::compile(&self.headers, self.metadata, self.basic_auth, builder)?;
        let mut tokens = None;
        if let Some(oauth2) = &self.oauth2 {
            tokens = oauth::build_token_cache(oauth2, self.tls.as_ref(), self.proxy_url.clone(), timeout, builder)?;
            if tokens.is_some() && headers.has_header(&AUTHORIZATION) {
                let help = "keep one of oauth2, basic_auth and an Authorization header";
                return Err(oauth2.node.error("this step has more than one method of authentication").help(help));
            }
        }
        let settings = ClientSettings::parse(self.tls.as_ref(), self.proxy_url, builder.setting().directory)?;
        let call = Call {
            transport: Transport {
                clients: Clients::new(settings),
                // HTTP/2 takes the host from the URL.
                allows_http2: !self.disable_http2 && !headers.has_header(&HOST),
                follows_redirects: self.follow_redirects.unwrap_or(true),
                max_response_bytes: self.max_response_bytes.map_or(8 << 20, NonZeroUsize::get),
            },
            address,
            url_source: self.url.value.as_str().to_owned(),
            method: self.verb.map_or(Ok(Method::POST), method)?,
            headers,
            tokens,
            extracted: Names::compile(self.extract_headers)?,
            timeout,
            retries: self.retries.unwrap_or(3),
            retry_period: or_seconds(self.retry_period, 1),
            max_backoff: or_seconds(self.max_retry_backoff, 300),
            statuses: Statuses {
                backoff_on: self.backoff_on.unwrap_or_else(|| Statuses::DEFAULT_BACKOFF_ON.to_vec()),
                drop_on: self.drop_on,
                successful_on: self.successful_on,
                transient_on: self.transient_on,
            },
            limiter: limiter.map(|label| builder.setting().shared.limiters.find(&label)).transpose()?,
            in_flight: Semaphore::new(self.max_in_flight.map_or(64, |most| most.get().into())),
            metrics: CallMetrics::new(builder)?,
        };
        builder.uses.credentials.public_keys.extend(self.public_metadata.iter().map(|key| key.as_str().to_owned()));
        builder.waits();
        Ok(match &self.batching {
            Some(keys) => together::action(Waiting(BatchedCall::compile(call, keys, builder)?), self.parallel),
            None => together::action(Waiting(call), self.parallel),
        })
    }
}
