//! The `schema_registry` section, and the client that it configures.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use catchment_config::{Diagnostic, Entries, Later, OneOrMany, Spanned, Text};
use catchment_http::{
    ClientSettings, OAuthKeys, Tls, TokenCache, format_basic_authorization, format_bearer_authorization,
    parse_http_url, parse_optional,
};
use catchment_secrets::{is_credential_name, register_variable};
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, HeaderMap, HeaderName, TRANSFER_ENCODING};
use reqwest::{Client, Url};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::SchemaRegistry;
use crate::authentication::Authentication;
use crate::client::HttpRegistry;
use crate::transport::{Endpoint, Transport, configure_client};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const CONFLICT_HELP: &str =
    "keep one of basic_auth, bearer_token, oauth2, an Authorization header and a user name in the URL";

/// A schema registry with Confluent's API. Its variables are needed only by commands that connect to it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistryKeys {
    /// The registry's URL, which may have a path. Several, with commas between them or in a list, are tried in turn.
    url: Option<Later<OneOrMany<Text>>>,
    /// A user name and a password, or an API key and its secret.
    basic_auth: Option<BasicAuthKeys>,
    /// A fixed token. Give it as `${VARIABLE}`.
    bearer_token: Option<Later<Text>>,
    /// Gets tokens with OAuth's client credentials grant.
    oauth2: Option<OAuthKeys>,
    /// The root certificates for an `https` URL, and the client certificate for mutual TLS.
    tls: Option<Later<Tls>>,
    /// Additional headers for each request to the registry.
    #[serde(default)]
    headers: Entries<Later<Text>>,
    /// A proxy for all requests. `HTTP_PROXY` and the like are not read.
    proxy_url: Option<Later<Text>>,
    /// The longest that one request may take.
    #[schemars(extend("default" = "10s"))]
    timeout: Option<Spanned<catchment_config::Duration>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BasicAuthKeys {
    /// With `false`, the other keys here have no effect.
    #[schemars(extend("default" = true))]
    enabled: Option<bool>,
    /// The user name.
    username: Option<Later<Text>>,
    /// Give it as `${VARIABLE}`.
    password: Option<Later<Text>>,
}

impl RegistryKeys {
    /// Whether the file has `url`, even if a variable in it is not set.
    pub fn is_configured(&self) -> bool {
        self.url.is_some()
    }

    /// False if `url` is absent or empty, or a variable in it is not set.
    pub fn has_url(&self) -> bool {
        let texts = self.url.as_ref().and_then(|url| url.parse().ok());
        texts.is_some_and(|texts| texts.0.iter().any(|text| !text.as_str().trim().is_empty()))
    }

    /// Builds the client, and sends no request. `directory` is the base of relative paths.
    pub fn connect(&self, url_override: Option<&str>, directory: &Path) -> Result<Arc<dyn SchemaRegistry>, Diagnostic> {
        let mut secrets = Vec::new();
        let headers = self.parse_headers(&mut secrets)?;
        let mut methods = Vec::from_iter(self.parse_basic_auth(&mut secrets)?);
        methods.extend(self.parse_bearer_token(&mut secrets)?);
        methods.extend(self.parse_oauth(directory, &mut secrets)?);
        let mut endpoints = Vec::new();
        for mut url in self.parse_urls(url_override)? {
            let userinfo = take_userinfo(&mut url, &mut secrets);
            let method_count = methods.len() + userinfo.iter().len() + usize::from(headers.contains_key(AUTHORIZATION));
            if method_count > 1 {
                let message = "the schema registry has more than one method of authentication";
                return Err(self.create_diagnostic(message).help(CONFLICT_HELP));
            }
            let authentication = userinfo.or(methods.first().cloned()).unwrap_or(Authentication::None);
            endpoints.push(Endpoint { url: url.as_str().trim_end_matches('/').to_owned(), authentication });
        }
        secrets.iter().for_each(|secret| register_variable("schema_registry", secret));
        let (client, timeout) = (self.build_client(self.tls.as_ref(), directory)?, self.get_timeout()?);
        let preferred_index = AtomicUsize::new(0);
        Ok(Arc::new(HttpRegistry(Transport { client, endpoints, preferred_index, headers, timeout, secrets })))
    }

    fn create_diagnostic(&self, message: impl Into<String>) -> Diagnostic {
        match &self.url {
            Some(url) => url.node.error(message),
            None => Diagnostic::new(message),
        }
    }

    fn parse_urls(&self, url_override: Option<&str>) -> Result<Vec<Url>, Diagnostic> {
        const HELP: &str = "percent-encode any of , / ? # @ in a password, or give it in basic_auth";
        let message = "expected a schema registry's URL, which starts with http:// or https:// and has no query";
        let parse_list = |list: &str| -> Option<Vec<Url>> {
            // An `@` in the path means that a slash in the password ended the host, so messages would quote the password.
            let is_base = |url: &Url| url.query().is_none() && url.fragment().is_none() && !url.path().contains('@');
            list.split(',').map(|text| parse_http_url(text).filter(is_base)).collect()
        };
        match (url_override, &self.url) {
            (Some(list), _) => {
                parse_list(list).ok_or_else(|| Diagnostic::new(format!("--registry: {message}")).help(HELP))
            }
            (None, Some(url)) => {
                let parse_text = |text: &Text| parse_list(text.as_str()).ok_or_else(|| text.error(message).help(HELP));
                Ok(url.parse()?.0.iter().map(parse_text).collect::<Result<Vec<_>, _>>()?.concat())
            }
            (None, None) => Err(Diagnostic::new("the schema registry has no URL")
                .help("set schema_registry.url in the topology, or pass --registry URL")),
        }
    }

    fn get_timeout(&self) -> Result<Duration, Diagnostic> {
        match &self.timeout {
            Some(timeout) if timeout.value.0.is_zero() => {
                Err(Diagnostic::at(&timeout.span, "the timeout must be more than zero").help("the default is 10s"))
            }
            timeout => Ok(timeout.as_ref().map_or(DEFAULT_TIMEOUT, |timeout| timeout.value.0)),
        }
    }

    fn build_client(&self, tls: Option<&Later<Tls>>, directory: &Path) -> Result<Client, Diagnostic> {
        let client =
            ClientSettings::parse(tls, parse_optional(&self.proxy_url)?, directory)?.build_client(configure_client);
        let describe =
            |error| format!("cannot build an HTTP client: {}", catchment_http::describe_request_error(error));
        client.map_err(|error| self.create_diagnostic(describe(error)))
    }

    fn parse_headers(&self, secrets: &mut Vec<String>) -> Result<HeaderMap, Diagnostic> {
        let mut headers = HeaderMap::new();
        for (key, value) in &self.headers.0 {
            let name: HeaderName = key.as_str().parse().map_err(|_| key.error("this is not a valid header name"))?;
            if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
                return Err(key.error("this header follows from the body").help("remove it"));
            }
            let text = value.parse()?;
            if is_credential_name(name.as_str()) {
                register_secret(&text, secrets);
                // A server may echo a token without its scheme.
                secrets.extend(text.as_str().split_once(' ').map(|(_, token)| token.to_owned()));
            }
            let value = text.as_str().parse().map_err(|_| key.error("this header's value has a control character"))?;
            headers.try_insert(name, value).map_err(|_| key.error("there are too many headers"))?;
        }
        Ok(headers)
    }

    fn parse_basic_auth(&self, secrets: &mut Vec<String>) -> Result<Option<Authentication>, Diagnostic> {
        let Some(keys) = self.basic_auth.as_ref().filter(|keys| keys.enabled != Some(false)) else { return Ok(None) };
        let (username, password) = match (parse_optional(&keys.username)?, parse_optional(&keys.password)?) {
            (None, None) => return Ok(None),
            (None, Some(_)) => return Err(self.create_diagnostic("basic_auth has a password, but no username")),
            (Some(username), password) => (username, password),
        };
        password.iter().for_each(|password| register_secret(password, secrets));
        let header = format_basic_authorization(username.as_str(), password.as_ref().map_or("", Text::as_str));
        Ok(Some(Authentication::Fixed(header)))
    }

    fn parse_bearer_token(&self, secrets: &mut Vec<String>) -> Result<Option<Authentication>, Diagnostic> {
        let Some(token) = parse_optional(&self.bearer_token)? else { return Ok(None) };
        register_secret(&token, secrets);
        let header = format_bearer_authorization(token.as_str().trim());
        Ok(Some(Authentication::Fixed(header.ok_or_else(|| token.error("the token has a control character"))?)))
    }

    fn parse_oauth(&self, directory: &Path, secrets: &mut Vec<String>) -> Result<Option<Authentication>, Diagnostic> {
        let Some(keys) = self.oauth2.as_ref().filter(|keys| keys.is_enabled()) else { return Ok(None) };
        let credentials =
            keys.parse_credentials(|name| self.create_diagnostic(format!("the registry's oauth2 needs {name}")))?;
        secrets.push(credentials.client_secret.clone());
        let client = self.build_client(keys.tls.as_ref().or(self.tls.as_ref()), directory)?;
        Ok(Some(Authentication::OAuth(Arc::new(TokenCache::new(credentials, client, self.get_timeout()?)))))
    }
}

fn register_secret(text: &Text, secrets: &mut Vec<String>) {
    text.register_secrets();
    secrets.push(text.as_str().to_owned());
}

/// Removes the user name and the password from `url`.
fn take_userinfo(url: &mut Url, secrets: &mut Vec<String>) -> Option<Authentication> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (username, password) = (decode(url.username()), decode(url.password().unwrap_or_default()));
    url.set_username("").and(url.set_password(None)).expect("an HTTP URL has a host");
    let header = format_basic_authorization(&username, &password);
    let has_userinfo = !username.is_empty() || !password.is_empty();
    secrets.push(password);
    has_userinfo.then_some(Authentication::Fixed(header))
}
