//! Where tokens come from: a file, an OIDC provider or AWS credentials.

use std::ffi::CString;
use std::path::PathBuf;
use std::time::Duration;

use catchment_broker::{Error, Result};

use super::msk::{self, MskSigner};
use super::oidc::OidcClient;
use super::properties::{ENDPOINT_KEY, MAX_INPUT_BYTES, Properties, describe_invalid_property};
use super::token::Token;

/// A file is cheap to read, and whoever replaces it may revoke the old token.
const FILE_REFRESH_INTERVAL: Duration = Duration::from_secs(10);

pub struct TokenSource {
    endpoint: Endpoint,
    extensions: Vec<CString>,
}

enum Endpoint {
    File(PathBuf),
    Oidc(Box<OidcClient>),
    Msk(MskSigner),
}

impl TokenSource {
    /// Removes the properties that it reads, since librdkafka accepts them only when it is built with curl.
    pub fn take_from(properties: &mut Properties) -> Result<Option<Self>> {
        let has_value = |key: &str, value: &str| properties.get(key).is_some_and(|it| it.eq_ignore_ascii_case(value));
        let needs_token =
            has_value("sasl.mechanism", "OAUTHBEARER") && !has_value("enable.sasl.oauthbearer.unsecure.jwt", "true");
        let is_sasl = has_value("security.protocol", "SASL_SSL") || has_value("security.protocol", "SASL_PLAINTEXT");
        let is_msk = has_value("sasl.mechanism", msk::MECHANISM);
        if is_msk && !is_sasl {
            return Err(describe_invalid_property(format_args!("{} needs security.protocol SASL_SSL", msk::MECHANISM)));
        }
        if !is_msk && properties.contains_key(msk::REGION_KEY) {
            let reason = format_args!("{} needs sasl.mechanism {}", msk::REGION_KEY, msk::MECHANISM);
            return Err(describe_invalid_property(reason));
        }
        let url = match properties.remove(ENDPOINT_KEY) {
            Some(url) if needs_token && is_sasl => url,
            Some(_) => {
                return Err(describe_invalid_property(format_args!(
                    "{ENDPOINT_KEY} needs security.protocol SASL_SSL and sasl.mechanism OAUTHBEARER"
                )));
            }
            None if needs_token => {
                return Err(describe_invalid_property(format_args!(
                    "OAUTHBEARER needs {ENDPOINT_KEY}: an https: or a file: URL"
                )));
            }
            None if is_msk => {
                // MSK takes the same signature through this mechanism, which librdkafka has.
                properties.insert("sasl.mechanism".to_owned(), "OAUTHBEARER".to_owned());
                let endpoint = Endpoint::Msk(MskSigner::take_from(properties)?);
                return Ok(Some(Self { endpoint, extensions: Vec::new() }));
            }
            None => return Ok(None),
        };
        properties.remove("sasl.oauthbearer.method");
        properties.retain(|key, value| {
            (key.as_str(), value.as_str()) != ("sasl.oauthbearer.grant.type", "client_credentials")
        });
        let extensions = parse_extensions(&properties.remove("sasl.oauthbearer.extensions").unwrap_or_default())?;
        let endpoint = match url.strip_prefix("file:") {
            Some(path) => Endpoint::File(path.strip_prefix("//").unwrap_or(path).into()),
            None => Endpoint::Oidc(Box::new(OidcClient::take_from(&url, properties)?)),
        };
        Ok(Some(Self { endpoint, extensions }))
    }

    pub fn fetch_token(&self) -> Result<Token> {
        let (location, fetched) = match &self.endpoint {
            Endpoint::File(path) => {
                let text = catchment_text::read_file(path, MAX_INPUT_BYTES).map_err(|error| error.to_string());
                (path.display().to_string(), text.and_then(|text| catchment_http::Token::parse(&text, None)))
            }
            Endpoint::Oidc(client) => (client.get_origin(), client.request_token()),
            Endpoint::Msk(signer) => ("AWS credentials".to_owned(), signer.create_token()),
        };
        fetched
            .map(|token| Token::new(token, self.extensions.clone()))
            .map_err(|reason| Error::Unavailable(format!("cannot get an OAUTHBEARER token from {location}: {reason}")))
    }

    /// How long after now the successor of `token` is due.
    pub fn get_refresh_delay(&self, token: &Token) -> Duration {
        let half_lifetime = catchment_http::get_remaining_lifetime(token.expires_ms) / 2;
        match self.endpoint {
            Endpoint::File(_) => half_lifetime.min(FILE_REFRESH_INTERVAL),
            Endpoint::Oidc(_) | Endpoint::Msk(_) => half_lifetime,
        }
    }
}

/// Returns keys and values alternately.
fn parse_extensions(list: &str) -> Result<Vec<CString>> {
    let parse_pair = |pair: &str| {
        let (key, value) = pair.trim().split_once('=')?;
        Some([CString::new(key).ok()?, CString::new(value).ok()?])
    };
    let pairs: Option<Vec<_>> = list.split_terminator(',').map(parse_pair).collect();
    Ok(pairs.ok_or_else(|| describe_invalid_property("write sasl.oauthbearer.extensions as a=1,b=2"))?.concat())
}
