//! The `tls` keys, and the clients that are built from them.

use std::path::Path;

use catchment_config::{Diagnostic, Later, Spanned, Text};
use reqwest::header::{ACCEPT_ENCODING, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, Identity, Proxy, Url, redirect};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// With `false`, the other keys here have no effect.
    #[schemars(extend("default" = true))]
    enabled: Option<bool>,
    /// Accepts any certificate, so that anyone on the way can read and change the traffic.
    #[serde(default)]
    skip_cert_verify: bool,
    /// Only `false` is supported.
    #[serde(default)]
    enable_renegotiation: bool,
    /// The authorities to trust in place of the system's, as PEM.
    root_cas: Option<Text>,
    /// A file that holds them.
    root_cas_file: Option<Text>,
    /// One certificate to show to the server.
    #[serde(default)]
    client_certs: Vec<Later<ClientCertificate>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClientCertificate {
    /// The certificate and its chain, as PEM.
    cert: Option<Text>,
    /// A file that holds them.
    cert_file: Option<Text>,
    /// The private key, as PEM with no password.
    key: Option<Text>,
    /// A file that holds it.
    key_file: Option<Text>,
}

/// Validated TLS and proxy settings.
#[derive(Default)]
pub struct ClientSettings {
    skips_verification: bool,
    roots: Option<Vec<Certificate>>,
    identity: Option<Identity>,
    proxy: Option<Proxy>,
}

impl ClientSettings {
    /// `directory` is the base of relative paths in `tls`.
    pub fn parse(tls: Option<&Later<Tls>>, proxy_url: Option<Text>, directory: &Path) -> Result<Self, Diagnostic> {
        install_crypto_provider();
        let parse_proxy = |url: Text| Proxy::all(url.as_str()).map_err(|_| url.error("expected the URL of a proxy"));
        let mut settings = Self { proxy: keep_non_empty(proxy_url).map(parse_proxy).transpose()?, ..Self::default() };
        if let Some(tls) = tls {
            let keys = tls.parse()?;
            if keys.enable_renegotiation {
                tls.node.refuse_keys(&[("enable_renegotiation", "remove it: connections are never renegotiated")])?;
            }
            settings.apply_tls(keys, directory)?;
            let client = settings.build_client(|builder| builder);
            client.map_err(|_| tls.node.error("a certificate here is broken, or does not match its key"))?;
        }
        Ok(settings)
    }

    fn apply_tls(&mut self, tls: Tls, directory: &Path) -> Result<(), Diagnostic> {
        if tls.enabled == Some(false) {
            return Ok(());
        }
        self.skips_verification = tls.skip_cert_verify;
        if let Some(Spanned { value, span }) = read_pem(tls.root_cas, tls.root_cas_file, directory)? {
            let roots = Certificate::from_pem_bundle(value.as_bytes()).ok().filter(|roots| !roots.is_empty());
            self.roots = Some(roots.ok_or_else(|| Diagnostic::at(&span, "expected certificates in PEM"))?);
        }
        match tls.client_certs.as_slice() {
            [] => {}
            [only] => self.identity = Some(read_identity(only, directory)?),
            [_, second, ..] => return Err(second.node.error("client_certs takes only one certificate")),
        }
        Ok(())
    }

    /// Builds a client that follows no redirect and reads no proxy variable, unless `configure` changes that.
    pub fn build_client(&self, configure: impl Fn(ClientBuilder) -> ClientBuilder) -> reqwest::Result<Client> {
        let create_builder = || configure(self.create_builder());
        match &self.roots {
            Some(roots) => create_builder().tls_certs_only(roots.clone()).build(),
            // A system with no root certificates, such as a bare container, can still call `http` URLs.
            None => create_builder().build().or_else(|_| create_builder().tls_certs_only([]).build()),
        }
    }

    fn create_builder(&self) -> ClientBuilder {
        let builder = Client::builder()
            .user_agent(concat!("catchment/", env!("CARGO_PKG_VERSION")))
            // Without this header, a server may choose any content coding.
            .default_headers([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))].into_iter().collect())
            .redirect(redirect::Policy::none())
            .tls_danger_accept_invalid_certs(self.skips_verification)
            .no_proxy();
        let builder = self.proxy.iter().cloned().fold(builder, ClientBuilder::proxy);
        self.identity.iter().cloned().fold(builder, ClientBuilder::identity)
    }
}

/// Must precede the building of any client.
pub fn install_crypto_provider() {
    // This fails only if the program has already installed a provider, which is then used.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds much faster than aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Redpanda Connect writes an empty string for a key that is not used.
pub fn keep_non_empty(text: Option<Text>) -> Option<Text> {
    text.filter(|text| !text.as_str().is_empty())
}

/// Returns `None` for a key that is absent or empty.
pub fn parse_optional(key: &Option<Later<Text>>) -> Result<Option<Text>, Diagnostic> {
    key.as_ref().map(Later::parse).transpose().map(keep_non_empty)
}

/// Returns `None` unless the scheme is `http` or `https`.
pub fn parse_http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn read_identity(keys: &Later<ClientCertificate>, directory: &Path) -> Result<Identity, Diagnostic> {
    keys.node.refuse_keys(&[("password", "decrypt the key with `openssl pkey`, and give it as `key: ${VARIABLE}`")])?;
    let ClientCertificate { cert, cert_file, key, key_file } = keys.parse()?;
    let pair = read_pem(cert, cert_file, directory)?.zip(read_pem(key, key_file, directory)?);
    pair.and_then(|(cert, key)| Identity::from_pem(format!("{}\n{}", cert.value, key.value).as_bytes()).ok())
        .ok_or_else(|| keys.node.error("expected a certificate and its key, both in PEM"))
}

fn read_pem(inline: Option<Text>, file: Option<Text>, directory: &Path) -> Result<Option<Spanned<String>>, Diagnostic> {
    let (value, source) = match (keep_non_empty(inline), keep_non_empty(file)) {
        (None, None) => return Ok(None),
        (Some(_), Some(file)) => return Err(file.error("this is also given as text").help("keep one of the two")),
        (Some(text), None) => (text.as_str().to_owned(), text),
        (None, Some(file)) => {
            let text = catchment_text::read_file(&directory.join(file.as_str()), catchment_config::MAX_FILE_BYTES);
            (text.map_err(|error| file.error(format!("cannot read {file}: {error}")))?, file)
        }
    };
    Ok(Some(Spanned { value, span: source.span().clone() }))
}
