//! The OIDC provider that `kafka.properties` names.

use catchment_broker::Result;
use catchment_http::{ClientCredentials, Token, parse_http_url};
use reqwest::{Certificate, Client, redirect};

use super::properties::{ENDPOINT_KEY, MAX_INPUT_BYTES, Properties, describe_invalid_property};
use crate::retry::REQUEST_TIMEOUT;

pub struct OidcClient {
    credentials: ClientCredentials,
    root_certificates: Option<Vec<Certificate>>,
}

impl OidcClient {
    pub fn take_from(url: &str, properties: &mut Properties) -> Result<Self> {
        let token_url = parse_http_url(url).ok_or_else(|| {
            describe_invalid_property(format_args!("{ENDPOINT_KEY} must be an https:, http: or file: URL"))
        })?;
        let credentials = ClientCredentials {
            token_url,
            client_id: take_credential(properties, "id")?,
            client_secret: take_credential(properties, "secret")?,
            scopes: properties.remove("sasl.oauthbearer.scope").into_iter().collect(),
            parameters: Vec::new(),
            key_names: "sasl.oauthbearer.client.id, .client.secret and .scope",
        };
        Ok(Self { credentials, root_certificates: take_root_certificates(properties)? })
    }

    pub fn get_origin(&self) -> String {
        self.credentials.get_origin()
    }

    pub fn request_token(&self) -> std::result::Result<Token, String> {
        catchment_http::install_crypto_provider();
        let builder = Client::builder().redirect(redirect::Policy::none());
        let builder = match (&self.root_certificates, self.credentials.token_url.scheme()) {
            (None, "https") => builder,
            (certificates, _) => builder.tls_certs_only(certificates.clone().unwrap_or_default()),
        };
        let client = builder.build().map_err(catchment_http::describe_request_error)?;
        self.credentials.request_token(&client, REQUEST_TIMEOUT)
    }
}

fn take_credential(properties: &mut Properties, name: &str) -> Result<String> {
    let alias_value = properties.remove(&format!("sasl.oauthbearer.client.credentials.client.{name}"));
    let key = format!("sasl.oauthbearer.client.{name}");
    let value = properties.remove(&key).or(alias_value);
    value.ok_or_else(|| describe_invalid_property(format_args!("a token endpoint needs {key}")))
}

fn take_root_certificates(properties: &mut Properties) -> Result<Option<Vec<Certificate>>> {
    let path = properties.remove("https.ca.location").filter(|path| path != "probe");
    let file_text = path.map(|path| catchment_text::read_file(path.as_ref(), MAX_INPUT_BYTES)).transpose();
    let file_text = file_text.map_err(|error| describe_invalid_property(format_args!("https.ca.location: {error}")))?;
    let parse_bundle = |pem: String| {
        let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|bundle| !bundle.is_empty());
        certificates.ok_or_else(|| describe_invalid_property("https.ca.* must hold certificates in PEM"))
    };
    properties.remove("https.ca.pem").or(file_text).map(parse_bundle).transpose()
}
