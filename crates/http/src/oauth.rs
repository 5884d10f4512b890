//! The client-credentials grant, through the `oauth2` crate, which form-encodes the credentials (RFC 6749 section 2.3.1).
//!
//! That crate's errors quote the response, which may echo the credentials, so their text is never shown.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use oauth2::basic::{
    BasicErrorResponse, BasicErrorResponseType, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AccessToken, ClientId, ClientSecret, HttpRequest, HttpResponse, RefreshToken, RequestTokenError, Scope,
    StandardRevocableToken, TokenResponse, TokenUrl,
};
use reqwest::{Client, StatusCode, Url};
use serde::{Deserialize, Serialize};

use crate::{Token, send_blocking};

const MAX_RESPONSE_BYTES: usize = 1 << 20;

type GrantClient = oauth2::Client<
    BasicErrorResponse,
    GrantResponse,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

/// Unlike the standard response type, this does not require `token_type`, which some providers omit.
#[derive(Debug, Deserialize, Serialize)]
struct GrantResponse {
    access_token: AccessToken,
    /// Some providers send a string, which is ignored.
    #[serde(default)]
    expires_in: serde_json::Value,
}

impl TokenResponse for GrantResponse {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        self.expires_in.as_u64().map(Duration::from_secs)
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        None
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

/// It holds a secret, so it has no `Debug`.
pub struct ClientCredentials {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: String,
    pub scopes: Vec<String>,
    /// Additional form parameters, such as `audience`.
    pub parameters: Vec<(String, String)>,
    /// The config keys that an error names when the provider rejects the request.
    pub key_names: &'static str,
}

impl ClientCredentials {
    /// The scheme, host and port of `token_url`. The rest of it may hold a secret.
    pub fn get_origin(&self) -> String {
        self.token_url.origin().ascii_serialization()
    }

    /// Blocks as [`send_blocking`] does.
    pub fn request_token(&self, client: &Client, timeout: Duration) -> Result<Token, String> {
        // The library's errors omit the status.
        let status = Cell::new(StatusCode::OK);
        let transport = |request: HttpRequest| {
            let (parts, body) = request.into_parts();
            let request = client.post(self.token_url.clone()).headers(parts.headers).body(body);
            let received = send_blocking(request, timeout, MAX_RESPONSE_BYTES).map_err(io::Error::other)?;
            status.set(received.status);
            let mut response = HttpResponse::new(received.body);
            *response.status_mut() = received.status;
            Ok::<_, io::Error>(response)
        };
        let grant_client = GrantClient::new(ClientId::new(self.client_id.clone()))
            .set_client_secret(ClientSecret::new(self.client_secret.clone()))
            .set_token_uri(TokenUrl::from_url(self.token_url.clone()));
        let request =
            grant_client.exchange_client_credentials().add_scopes(self.scopes.iter().cloned().map(Scope::new));
        let request =
            self.parameters.iter().fold(request, |request, (name, value)| request.add_extra_param(name, value));
        let response = request.request(&transport).map_err(|error| self.describe_failure(error, status.get()))?;
        Token::parse(response.access_token().secret(), response.expires_in())
    }

    fn describe_failure(&self, error: RequestTokenError<io::Error, BasicErrorResponse>, status: StatusCode) -> String {
        let code = match error {
            RequestTokenError::Request(error) => return error.to_string(),
            _ if status == StatusCode::OK => return "the response has no access_token".to_owned(),
            // Only the codes that RFC 6749 defines are known to be free of secrets.
            RequestTokenError::ServerResponse(response)
                if !matches!(response.error(), BasicErrorResponseType::Extension(_)) =>
            {
                format!(" ({})", response.error())
            }
            _ => String::new(),
        };
        format!("the response has status {status}{code}; check {}", self.key_names)
    }
}
