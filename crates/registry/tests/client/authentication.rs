//! Each method of authentication, as docs/security.md configures it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use catchment_registry::{RegistryKeys, SchemaRegistry};
use catchment_secrets::Scope;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;

use crate::stub::{Stub, format_response};
use crate::{SCHEMA_RESPONSE, assert_unavailable, connect, fetch_first_schema};

const PASSWORD: &str = "hunter2+/@";

fn connect_example(name: &str, url: &str, token_url: &str, directory: &Path) -> Arc<dyn SchemaRegistry> {
    let page = include_str!("../../../../docs/security.md");
    let yaml = page.split_once(&format!("```yaml registry-{name}\n")).unwrap().1.split("```").next().unwrap();
    let get_variable = |name: &str| match name {
        "REGISTRY_URL" => Some(url.to_owned()),
        "TOKEN_URL" => Some(token_url.to_owned()),
        "REGISTRY_USER" => Some("ann".to_owned()),
        _ => Some(PASSWORD.to_owned()),
    };
    let file = catchment_config::parse("example", &yaml.replace("/run/secrets/", ""), &get_variable).unwrap();
    file.entry("schema_registry").unwrap().1.parse::<RegistryKeys>().unwrap().connect(None, directory).unwrap()
}

fn connect_with_oauth(server: &Stub, provider: &Stub) -> Arc<dyn SchemaRegistry> {
    connect_example("oauth", &server.url, &format!("{}/token", provider.url), Path::new(""))
}

/// Issues `token-1`, `token-2` and so on, up to `token_count` of them, and then fails.
fn start_provider(lifetime_seconds: u64, token_count: usize) -> Stub {
    let mut numbers = 1..=token_count;
    Stub::start(move |_| match numbers.next() {
        Some(number) => {
            let body = json!({"access_token": format!("token-{number}"), "expires_in": lifetime_seconds});
            format_response(200, &body.to_string())
        }
        None => format_response(503, ""),
    })
}

fn take_authorizations(stub: &Stub) -> Vec<String> {
    stub.take_requests().iter().map(|request| request.get_authorization().to_owned()).collect()
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "timed out");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn fixed_credentials_are_sent_in_the_authorization_header() {
    let stub = Stub::start_constant(200, SCHEMA_RESPONSE);
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("ann:{PASSWORD}")));
    let disabled = "basic_auth: {enabled: false, username: a}\noauth2: {enabled: false}\ntls: {enabled: false}";
    for (registry, expected) in [
        (connect_example("basic", &stub.url, "", Path::new("")), basic.as_str()),
        (connect(&stub.url.replace("//", "//ann:hunter2%2B%2F%40@"), ""), &basic),
        (connect_example("bearer", &stub.url, "", Path::new("")), &format!("Bearer {PASSWORD}")),
        (connect(&stub.url, disabled), ""),
    ] {
        fetch_first_schema(&registry).unwrap();
        assert_eq!(take_authorizations(&stub), [expected]);
        assert_eq!(registry.get_location(), format!("the schema registry at {}", stub.url));
    }
}

#[test]
fn credentials_that_a_server_echoes_are_masked() {
    let stub = Stub::start(|request| {
        let encoded = request.get_authorization().trim_start_matches("Basic ");
        let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap_or_default()).unwrap();
        let message = format!("denied: {encoded} {decoded} {:?}", request.headers.get("x-api-key"));
        format_response(403, &json!({"message": message}).to_string())
    });
    let provider = Stub::start_constant(200, r#"{"access_token": "echoed-5"}"#);
    for (url, keys) in [
        (stub.url.replace("//", "//ann:echoed-1@"), String::new()),
        (stub.url.clone(), "basic_auth: {username: ann, password: echoed-2}".to_owned()),
        (stub.url.clone(), "bearer_token: echoed-3".to_owned()),
        (stub.url.clone(), "headers: {X-Api-Key: echoed-4}".to_owned()),
        (stub.url.clone(), format!("oauth2: {{token_url: '{}', client_key: a, client_secret: b}}", provider.url)),
    ] {
        let reason = assert_unavailable(fetch_first_schema(&connect(&url, &keys)), "denied: ");
        assert!(!reason.contains("echoed") && !reason.contains(&BASE64_STANDARD.encode("ann:echoe")), "{reason}");
    }
    assert!(!catchment_secrets::mask("echoed-1 echoed-2 echoed-3 echoed-4", Scope::All, &[]).contains("echoed"));
}

#[test]
fn concurrent_calls_share_one_oauth_token() {
    let (server, provider) = (Stub::start_constant(200, SCHEMA_RESPONSE), start_provider(3600, 9));
    let registry = connect_with_oauth(&server, &provider);
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| fetch_first_schema(&registry).unwrap())));
    let [grant] = provider.take_requests().try_into().unwrap();
    assert_eq!(grant.body, "grant_type=client_credentials&scope=schemas&audience=registry");
    assert_eq!(grant.get_authorization(), format!("Basic {}", BASE64_STANDARD.encode("ann:hunter2%2B%2F%40")));
    assert!(!grant.headers.contains_key("target-sr-cluster"));
    for request in server.take_requests() {
        assert_eq!(
            (request.get_authorization(), &*request.headers["target-sr-cluster"]),
            ("Bearer token-1", "lsrc-1234")
        );
    }
}

#[test]
fn an_oauth_token_is_replaced_once_after_a_401() {
    let server = Stub::start(|request| match request.get_authorization() {
        "Bearer token-2" => format_response(200, SCHEMA_RESPONSE),
        _ => format_response(401, ""),
    });
    let provider = start_provider(3600, 9);
    fetch_first_schema(&connect_with_oauth(&server, &provider)).unwrap();
    assert_unavailable(fetch_first_schema(&connect_with_oauth(&server, &provider)), "401 Unauthorized");
    assert_eq!(take_authorizations(&server), [1, 2, 3, 4].map(|number| format!("Bearer token-{number}")));
}

#[test]
fn an_oauth_token_is_refreshed_before_it_expires_and_serves_while_the_provider_is_down() {
    let (server, provider) = (Stub::start_constant(200, SCHEMA_RESPONSE), start_provider(4, 1));
    let registry = connect_with_oauth(&server, &provider);
    fetch_first_schema(&registry).unwrap();
    provider.take_requests();
    wait_until(|| fetch_first_schema(&registry).map(|_| !provider.take_requests().is_empty()).unwrap());
    wait_until(|| fetch_first_schema(&registry).is_err());
    assert_unavailable(fetch_first_schema(&registry), &format!("cannot get a token from {}: ", provider.url));
}

#[test]
fn a_providers_error_quotes_only_its_standard_code() {
    let provider = Stub::start_constant(401, r#"{"error": "invalid_client", "error_description": "hunter2"}"#);
    let server = Stub::start_constant(200, SCHEMA_RESPONSE);
    let reason = assert_unavailable(fetch_first_schema(&connect_with_oauth(&server, &provider)), "(invalid_client)");
    assert!(!reason.contains("hunter2") && server.take_requests().is_empty(), "{reason}");
}

#[test]
fn mutual_tls_verifies_both_sides() {
    let [server, client, untrusted] =
        [(); 3].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    #[allow(deprecated, reason = "the product uses ring")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(client.cert.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build().unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![server.cert.der().clone()], server.signing_key.serialize_der().try_into().unwrap());
    let stub = Stub::start_with_tls(Some(config.unwrap()), |_| format_response(200, SCHEMA_RESPONSE));
    let fetch_with = |root: &rcgen::Certificate, identity: &rcgen::CertifiedKey<rcgen::KeyPair>| {
        let directory = tempfile::tempdir().unwrap();
        let contents = [root.pem(), identity.cert.pem(), identity.signing_key.serialize_pem()];
        for (name, content) in ["ca.pem", "client.pem", "client.key"].into_iter().zip(contents) {
            std::fs::write(directory.path().join(name), content).unwrap();
        }
        fetch_first_schema(&connect_example("mtls", &stub.url, "", directory.path()))
    };
    assert_unavailable(fetch_with(&untrusted.cert, &client), "invalid peer certificate");
    assert_unavailable(fetch_with(&server.cert, &untrusted), "its tls settings");
    assert_unavailable(fetch_first_schema(&connect(&stub.url, "tls: {skip_cert_verify: true}")), "its tls settings");
    assert!(stub.take_requests().is_empty());
    fetch_with(&server.cert, &client).unwrap();
}
