//! Authentication and authorization of console requests.
//!
//! A browser sends a request for any page that it has open, with the operator's network access and password. So
//! requests from other origins are refused everywhere. Where the only credential is being on this machine, other host
//! names are refused too, since a page's own name can be made to resolve to a loopback address.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use catchment_config::Diagnostic;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Attempts are not rate-limited, so the token must be too long to guess.
const MIN_TOKEN_LENGTH: usize = 16;
const MAX_NAME_LENGTH: usize = 64;

const DISABLED_MESSAGE: &str = "the console is off, because this address is not a loopback one and the node has no token; \
                   to turn it on, set CATCHMENT_TOKEN or give --token-file";

const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The console's password. Only its hash is kept, so the time of a comparison does not reveal its length.
pub struct Token([u8; 32]);

impl Token {
    pub fn new(text: &str) -> Result<Self, Diagnostic> {
        if text.len() < MIN_TOKEN_LENGTH || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule =
                format!("the token must be at least {MIN_TOKEN_LENGTH} ASCII letters, digits or punctuation marks");
            return Err(Diagnostic::new(rule).help("`openssl rand -hex 16` makes one"));
        }
        Ok(Self(Sha256::digest(text).into()))
    }

    /// Returns the user name, which may be empty, if an `Authorization` header has this token.
    fn authenticate(&self, authorization: &str) -> Option<String> {
        let (scheme, credentials) = authorization.split_once(' ')?;
        let pair = match scheme.to_ascii_lowercase().as_str() {
            "bearer" => format!(":{credentials}"),
            "basic" => String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?,
            _ => return None,
        };
        let (name, password) = pair.split_once(':')?;
        // Some clients put the token in both fields, and the name is logged.
        let name = if name.contains(password) { "" } else { name };
        bool::from(Sha256::digest(password)[..].ct_eq(&self.0)).then(|| name.to_owned())
    }
}

pub enum AccessPolicy {
    Loopback,
    Token(Token),
    Disabled,
}

/// The user name that is logged, and stored with each change.
#[derive(Clone)]
pub struct Caller(pub String);

impl AccessPolicy {
    pub fn new(address: SocketAddr, token: Option<Token>) -> Self {
        match token {
            Some(token) => Self::Token(token),
            None if address.ip().is_loopback() => Self::Loopback,
            None => {
                tracing::info!("{DISABLED_MESSAGE}");
                Self::Disabled
            }
        }
    }

    fn authorize(&self, request: &Request) -> Result<Caller, (StatusCode, &'static str)> {
        let (headers, forbidden) = (request.headers(), |message| Err((StatusCode::FORBIDDEN, message)));
        let name = match self {
            Self::Disabled => return forbidden(DISABLED_MESSAGE),
            // Every browser sends a host.
            Self::Loopback if get_header(headers, "host").is_none_or(is_loopback) => String::new(),
            Self::Loopback => return forbidden("without a token, the console answers only as localhost or 127.0.0.1"),
            Self::Token(token) => get_header(headers, "authorization")
                .and_then(|authorization| token.authenticate(authorization))
                .ok_or((StatusCode::UNAUTHORIZED, "sign in with any name, and the node's token as the password"))?,
        };
        // A link from elsewhere may open the page, which by itself changes nothing.
        if request.uri().path() != "/" && !is_same_origin(headers) {
            return forbidden("the console takes no request from another site");
        }
        // No form can send this type, and no script of another origin without a CORS preflight.
        let is_json =
            get_header(headers, "content-type").is_some_and(|it| it.split(';').next() == Some("application/json"));
        if request.method() == Method::POST && !is_json {
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send content-type: application/json"));
        }
        let name: String = name.chars().filter(|it| !it.is_control()).take(MAX_NAME_LENGTH).collect();
        Ok(Caller(if name.is_empty() { "console".to_owned() } else { format!("{name}@console") }))
    }
}

/// A header that is not text counts as empty, which fails every check.
fn get_header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Any port is accepted, since a tunnel changes it.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

fn is_same_origin(headers: &HeaderMap) -> bool {
    let is_own =
        |origin: &str| origin.split_once("://").is_some_and(|(_, host)| Some(host) == get_header(headers, "host"));
    get_header(headers, "origin").is_none_or(is_own)
        && get_header(headers, "sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"))
}

pub async fn authorize_request(State(policy): State<Arc<AccessPolicy>>, mut request: Request, next: Next) -> Response {
    let mut response = match policy.authorize(&request) {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(rejection @ (StatusCode::UNAUTHORIZED, _)) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Catchment", charset="UTF-8""#)];
            (challenge, rejection).into_response()
        }
        Err(rejection) => rejection.into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
