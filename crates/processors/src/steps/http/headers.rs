//! The headers of a request, and those of a response that become metadata.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use catchment_config::{Diagnostic, Entries, Text};
use catchment_secrets::{Secret, is_credential_name};
use regex::Regex;
use reqwest::Url;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use super::address::is_from_content;
use crate::credentials::split_credential;
use crate::metadata::DEBEZIUM_KEYS;
use crate::{Builder, Context, Kind, Message, Problem, Template, TemplateText, Value, metadata};

/// These say where a request goes and where it ends, so a record's own headers never set them.
const FRAMING: [HeaderName; 5] =
    [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION, header::UPGRADE];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NameFilter {
    /// Takes the names that start with one of these.
    #[serde(default)]
    include_prefixes: Vec<Text>,
    /// Takes the names that match one of these regular expressions.
    #[serde(default)]
    include_patterns: Vec<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BasicAuth {
    /// With `false`, nothing is sent.
    #[schemars(extend("default" = true))]
    enabled: Option<bool>,
    /// The user's name.
    #[serde(default)]
    username: String,
    /// Give it as `${VARIABLE}`.
    #[serde(default)]
    password: String,
}

pub(super) struct Names(Vec<Regex>);

impl Names {
    pub fn compile(filter: NameFilter) -> Result<Self, Diagnostic> {
        let prefixes = filter.include_prefixes.iter().map(|text| (text, format!("^{}", regex::escape(text.as_str()))));
        let patterns = filter.include_patterns.iter().map(|text| (text, text.as_str().to_owned()));
        let compile = |(text, pattern): (&Text, String)| {
            Regex::new(&pattern).map_err(|_| text.error("expected a regular expression"))
        };
        prefixes.chain(patterns).map(compile).collect::<Result<_, _>>().map(Self)
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.is_match(name))
    }

    /// Copies these headers into metadata. A server cannot set a key such as `kafka_key`.
    pub fn extract<'a>(&self, headers: &HeaderMap, message: &mut Message<'a>, cx: &Context<'a>) {
        let bump = cx.arena().bump();
        for name in headers.keys().filter(|name| self.has(name.as_str()) && !metadata::is_reserved(name.as_str())) {
            let value = Value::String(bump.alloc_slice_copy(headers[name].as_bytes()));
            message.set_meta(cx.arena(), bump.alloc_str(name.as_str()), value);
        }
    }
}

fn is_credential(name: &HeaderName, value: &str) -> bool {
    is_credential_name(name.as_str()) || value.contains("Bearer ") || value.contains("Basic ")
}

/// The credentials in the headers and the query of a request, which the server may echo.
pub(super) fn list_request_secrets(headers: &HeaderMap, url: &Url, url_source: &str) -> Vec<Secret> {
    const PLACEHOLDER: &str = "***";
    let texts = headers.iter().filter_map(|(name, value)| Some((name, str::from_utf8(value.as_bytes()).ok()?)));
    let mut secrets = Vec::new();
    for (_, value) in texts.filter(|(name, value)| is_credential(name, value)) {
        secrets.extend(split_credential(value, PLACEHOLDER));
        let login =
            value.strip_prefix("Basic ").and_then(|encoded| String::from_utf8(STANDARD.decode(encoded).ok()?).ok());
        secrets.extend(login.and_then(|login| Secret::new(login.split_once(':')?.1, PLACEHOLDER)));
    }
    let parameters = url
        .query_pairs()
        .filter(|(name, value)| is_credential_name(name) && !is_from_content(url_source, name, value))
        .map(|(_, value)| value);
    secrets
        .extend(parameters.chain(url.password().map(Into::into)).filter_map(|value| Secret::new(&value, PLACEHOLDER)));
    secrets
}

pub(super) struct Headers {
    /// What a request has unless `given` says otherwise.
    usual: HeaderMap,
    given: Vec<(HeaderName, Template)>,
    from_metadata: Names,
}

impl Headers {
    pub fn compile(
        headers: &Entries<TemplateText>,
        metadata: NameFilter,
        basic_auth: Option<BasicAuth>,
        builder: &mut Builder<'_>,
    ) -> Result<Self, Diagnostic> {
        let mut given = Vec::new();
        for (text, value) in &headers.0 {
            let name: HeaderName = text.as_str().parse().map_err(|_| text.error("this cannot name a header"))?;
            if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
                return Err(text.error("this header follows from the body").help("remove it"));
            }
            let template = builder.template(value)?;
            if template.as_static().is_some_and(|fixed| HeaderValue::from_str(fixed).is_err()) {
                return Err(text.error("this header's value has a line break or a control character"));
            }
            if is_credential(&name, value.as_str()) {
                builder.uses.credentials.keys.extend(template.get_meta_reads().iter().map(|(key, _)| key.clone()));
            }
            given.push((name, template));
        }
        let mut usual = HeaderMap::new();
        if let Some(BasicAuth { enabled: None | Some(true), username, password }) = basic_auth {
            usual.insert(header::AUTHORIZATION, catchment_http::format_basic_authorization(&username, &password));
        }
        let from_metadata = Names::compile(metadata)?;
        builder.uses.credentials.forwarded.extend(from_metadata.0.iter().cloned());
        Ok(Self { usual, given, from_metadata })
    }

    /// Whether `headers` or `basic_auth` sets this header.
    pub fn has_header(&self, name: &HeaderName) -> bool {
        self.usual.contains_key(name) || self.given.iter().any(|(given, _)| given == name)
    }

    pub fn of<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<HeaderMap, Problem<'a>> {
        let mut headers = HeaderMap::new();
        if !self.from_metadata.0.is_empty() {
            let unfit = Problem::new(Kind::Http, "metadata that `metadata` selects cannot be sent as a header");
            let is_forwarded = |key: &str| self.from_metadata.has(key) && !DEBEZIUM_KEYS.contains(&key);
            for (key, value) in message.all_meta(cx.arena()).iter().filter(|(key, _)| is_forwarded(key)) {
                let name: HeaderName = key.parse().map_err(|_| unfit)?;
                if !FRAMING.contains(&name) && !value.is_absent() {
                    let value = HeaderValue::from_bytes(value.to_text(cx.arena())?).map_err(|_| unfit)?;
                    headers.try_insert(name, value).map_err(|_| unfit)?;
                }
            }
        }
        headers.extend(self.usual.clone());
        for (name, template) in &self.given {
            let what = ["the value of the header ", name.as_str(), " has a line break or a control character"];
            let value = HeaderValue::from_bytes(template.bytes(message, cx)?);
            headers.insert(name, value.map_err(|_| Problem::new(Kind::Http, cx.arena().join(&what)))?);
        }
        Ok(headers)
    }
}
