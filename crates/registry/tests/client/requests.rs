//! What the client sends, and to which URL.

use std::path::Path;

use catchment_registry::{Reference, RegistryError, SchemaId, SchemaType, Version};
use serde_json::{Value, json};

use crate::stub::{Stub, format_response, format_response_with_header};
use crate::{
    SCHEMA_RESPONSE, assert_unavailable, connect, create_document, fetch_first_schema, parse_keys, try_connect,
};

const VERSION_RESPONSE: &str = r#"{"id": 7, "guid": "01010101-0101-0101-0101-010101010101", "version": 2,
    "schemaType": "PROTOBUF", "schema": "text", "references": null, "ruleSet": {}}"#;

#[test]
fn requests_keep_the_path_prefix_and_encode_subjects() {
    let stub = Stub::start_constant(200, VERSION_RESPONSE);
    let registry = connect(&format!("{}/apis/v7/", stub.url), "");
    let version = registry.fetch_version("a/b c?.proto", Version::Latest).unwrap();
    assert_eq!((version.id, version.guid, version.version), (7, Some([1; 16]), 2));
    assert_eq!((version.document.schema_type, version.document.text.as_str()), (SchemaType::Protobuf, "text"));
    registry.fetch_schema(SchemaId::Number(7), ":.eu:orders-value").unwrap();
    registry.fetch_schema(SchemaId::Guid([0xab; 16]), "orders-value").unwrap();
    assert!(matches!(registry.fetch_version("..", Version::Number(1)), Err(RegistryError::Rejected(_))));
    assert_eq!(
        stub.take_request_lines(),
        [
            "GET /apis/v7/subjects/a%2Fb%20c%3F.proto/versions/latest",
            "GET /apis/v7/schemas/ids/7?subject=%3A.eu%3Aorders-value",
            "GET /apis/v7/schemas/guids/abababab-abab-abab-abab-abababababab",
        ]
    );
}

#[test]
fn a_schema_is_registered_only_if_the_lookup_does_not_find_it() {
    let mut is_registered = false;
    let stub = Stub::start(move |request| match request.line.as_str() {
        "POST /subjects/s/versions" => {
            is_registered = true;
            format_response(200, r#"{"id": 7}"#)
        }
        _ if is_registered => format_response(200, VERSION_RESPONSE),
        _ => format_response(404, r#"{"error_code": 40401}"#),
    });
    let (registry, mut document) = (connect(&stub.url, ""), create_document());
    document.references.push(Reference { name: "n".into(), subject: "r".into(), version: 3 });
    assert_eq!(registry.register_schema("s", &document).unwrap().version, 2);
    let registration = stub.take_requests().remove(1);
    assert_eq!(registration.headers["content-type"], "application/vnd.schemaregistry.v1+json");
    assert_eq!(
        serde_json::from_str::<Value>(&registration.body).unwrap(),
        json!({"schemaType": "AVRO", "schema": "\"int\"", "references": [{"name": "n", "subject": "r", "version": 3}]})
    );
    assert_eq!(registry.register_schema("s", &document).unwrap().id, 7);
    assert_eq!(stub.take_request_lines(), ["POST /subjects/s"]);
}

#[test]
fn each_url_gets_one_attempt_and_the_one_that_responded_is_tried_first() {
    let (failing, working) = (Stub::start_constant(503, ""), Stub::start_constant(200, SCHEMA_RESPONSE));
    for urls in [format!("{}, {}", failing.url, working.url), format!("['{}', '{}']", failing.url, working.url)] {
        let registry = connect(&urls, "");
        assert_eq!(
            [fetch_first_schema(&registry), fetch_first_schema(&registry)],
            [(); 2].map(|()| Ok(create_document()))
        );
        assert_eq!((failing.take_requests().len(), working.take_requests().len()), (1, 2));
    }
    let other = Stub::start_constant(500, "");
    let reason = assert_unavailable(fetch_first_schema(&connect(&format!("{},{}", failing.url, other.url), "")), "503");
    assert!(reason.contains(&failing.url) && reason.contains(&other.url), "{reason}");
    assert_eq!((failing.take_requests().len(), other.take_requests().len()), (1, 1));
}

#[test]
fn a_redirect_is_followed_only_within_its_origin() {
    let other_origin = Stub::start_constant(200, SCHEMA_RESPONSE);
    let other_url = other_origin.url.clone();
    let stub = Stub::start(move |request| match request.line.as_str() {
        "GET /schemas/ids/1" => format_response_with_header(307, "location: /moved", ""),
        "GET /schemas/ids/2" => format_response_with_header(307, &format!("location: {other_url}/moved"), ""),
        "GET /schemas/ids/3" => format_response_with_header(307, "location: /schemas/ids/3", ""),
        _ => format_response(200, SCHEMA_RESPONSE),
    });
    let registry = connect(&stub.url, "bearer_token: redirected-token");
    fetch_first_schema(&registry).unwrap();
    assert_eq!(stub.take_requests()[1].get_authorization(), "Bearer redirected-token");
    assert_unavailable(registry.fetch_schema(SchemaId::Number(2), ""), "a redirect to another origin is not followed");
    assert!(other_origin.take_requests().is_empty());
    assert_unavailable(registry.fetch_schema(SchemaId::Number(3), ""), "too many redirects");
}

#[test]
fn requests_go_through_the_proxy() {
    let (proxy, server) = (Stub::start_constant(200, SCHEMA_RESPONSE), Stub::start_constant(500, ""));
    fetch_first_schema(&connect(&server.url, &format!("proxy_url: {}", proxy.url))).unwrap();
    assert_eq!(proxy.take_request_lines(), [format!("GET {}/schemas/ids/1", server.url)]);
}

#[tokio::test]
async fn a_call_from_within_a_runtime_succeeds() {
    fetch_first_schema(&connect(&Stub::start_constant(200, SCHEMA_RESPONSE).url, "")).unwrap();
}

#[test]
fn an_unset_variable_is_an_error_only_when_it_is_needed() {
    let keys = parse_keys("url: ${REGISTRY_URL}");
    assert!(!keys.has_url() && !parse_keys("url: ${REGISTRY_URL:}").has_url() && parse_keys("url: http://a").has_url());
    let message = keys.connect(None, Path::new("")).err().unwrap().message;
    assert_eq!(message, "the environment variable REGISTRY_URL is not set");
    let location = keys.connect(Some("http://127.0.0.1:1/v7/"), Path::new("")).unwrap().get_location();
    assert_eq!(location, "the schema registry at http://127.0.0.1:1/v7");
}

#[test]
fn invalid_keys_are_rejected_without_quoting_a_secret() {
    for (yaml, expected) in [
        ("{}", "has no URL"),
        ("url: localhost:8081", "starts with http://"),
        ("url: http://a?key=hunter2", "has no query"),
        ("url: http://user:123/hunter2@a", "starts with http://"),
        ("url: http://user:123,hunter2@a", "starts with http://"),
        ("url: http://user:hunter2@a\nbearer_token: hunter2", "more than one method"),
        ("url: http://a\nbasic_auth: {username: u}\nheaders: {Authorization: hunter2}", "more than one method"),
        ("url: http://a\nbasic_auth: {password: hunter2}", "no username"),
        ("url: http://a\nbearer_token: \"hunter2\\0\"", "control character"),
        ("url: http://a\noauth2: {client_id: a, client_secret: hunter2}", "needs token_url"),
        ("url: http://a\noauth2: {client_id: a, client_key: b}", "another name for client_id"),
        ("url: http://a\nheaders: {a b: c}", "not a valid header name"),
        ("url: http://a\ntimeout: 0s", "more than zero"),
        ("url: http://a\ntls: {root_cas: hunter2}", "expected certificates in PEM"),
    ] {
        let message = try_connect(yaml).err().expect(yaml).message;
        assert!(message.contains(expected) && !message.contains("hunter2"), "{yaml}: {message}");
    }
}
