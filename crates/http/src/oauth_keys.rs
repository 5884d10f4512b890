//! The `oauth2` keys.

use catchment_config::{Diagnostic, Entries, Later, OneOrMany, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{ClientCredentials, Tls, parse_http_url, parse_optional};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuthKeys {
    /// With `false`, the other keys here have no effect.
    #[schemars(extend("default" = true))]
    enabled: Option<bool>,
    /// The provider's token endpoint.
    token_url: Option<Later<Text>>,
    /// The client's id.
    client_id: Option<Later<Text>>,
    /// Redpanda Connect's name for `client_id`.
    client_key: Option<Later<Text>>,
    /// Give it as `${VARIABLE}`.
    client_secret: Option<Later<Text>>,
    /// The scopes to request.
    #[serde(default)]
    scopes: Vec<Later<Text>>,
    /// Additional parameters of the token request, such as `audience`.
    #[serde(default)]
    endpoint_params: Entries<Later<OneOrMany<Text>>>,
    /// The TLS settings for `token_url`, if they differ from those for `url`.
    pub tls: Option<Later<Tls>>,
}

impl OAuthKeys {
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    /// `describe_missing` gets the name of a required key that is absent or empty.
    pub fn parse_credentials(
        &self,
        describe_missing: impl Fn(&str) -> Diagnostic,
    ) -> Result<ClientCredentials, Diagnostic> {
        let parse_required =
            |key: &Option<Later<Text>>, name: &str| parse_optional(key)?.ok_or_else(|| describe_missing(name));
        let client_id = match (&self.client_id, &self.client_key) {
            (Some(_), Some(key)) => return Err(key.node.error("this is another name for client_id").help("remove it")),
            (None, key) | (key, None) => parse_required(key, "client_id")?,
        };
        let (url, client_secret) =
            (parse_required(&self.token_url, "token_url")?, parse_required(&self.client_secret, "client_secret")?);
        client_secret.register_secrets();
        let mut parameters = Vec::new();
        for (name, values) in &self.endpoint_params.0 {
            parameters.extend(values.parse()?.0.iter().map(|it| (name.as_str().to_owned(), it.as_str().to_owned())));
        }
        let token_url = parse_http_url(url.as_str());
        Ok(ClientCredentials {
            token_url: token_url.ok_or_else(|| url.error("expected a URL that starts with http:// or https://"))?,
            client_id: client_id.as_str().to_owned(),
            client_secret: client_secret.as_str().to_owned(),
            scopes: self.scopes.iter().map(|scope| scope.node.parse()).collect::<Result<_, _>>()?,
            parameters,
            key_names: "oauth2.client_id, client_secret and scopes",
        })
    }
}
