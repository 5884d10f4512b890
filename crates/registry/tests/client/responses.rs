//! The error that each kind of response becomes.

use std::net::TcpListener;
use std::time::Duration;

use catchment_registry::RegistryError;

use crate::stub::{Stub, format_response, format_response_with_header};
use crate::{assert_unavailable, connect, create_document, fetch_first_schema};

fn fetch_error(status: u16, body: &str) -> RegistryError {
    let stub = Stub::start_constant(status, body);
    let error = fetch_first_schema(&connect(&stub.url, "")).unwrap_err();
    assert!(
        error.to_string().contains(&format!("{} responded to GET /schemas/ids/1 with {status}", stub.url)),
        "{error}"
    );
    assert_eq!(stub.take_requests().len(), 1);
    error
}

#[test]
fn only_the_registrys_own_codes_are_definite() {
    let fetch = |status, code| fetch_error(status, &format!(r#"{{"error_code": {code}, "message": "The\nreason."}}"#));
    assert!(matches!(fetch(404, 40403), RegistryError::SchemaNotFound(text) if text.ends_with("40403): The reason")));
    assert!(matches!(fetch(404, 40401), RegistryError::SubjectNotFound(_)));
    assert!(matches!(fetch(404, 40402), RegistryError::SubjectNotFound(_)));
    assert!(matches!(fetch(409, 409), RegistryError::Rejected(_)));
    assert!(matches!(fetch(422, 42201), RegistryError::Rejected(_)));
    assert!(matches!(fetch(403, 40403), RegistryError::Unavailable { .. }));
}

#[test]
fn every_other_response_is_an_outage() {
    for (status, body, expected) in [
        (404, r#"{"error_code": 404, "message": "HTTP 404 Not Found"}"#, "check the registry's URL"),
        (404, "<html>", "check the registry's URL"),
        (200, "<html>", "not with a registry's JSON"),
        (200, "{}", "not with a registry's JSON"),
        (401, "", "check the registry's credentials"),
        (403, "", "grant these credentials access"),
        (408, "", "408 Request Timeout"),
        (429, "", "429 Too Many Requests"),
        (500, r#"{"error_code": 50001, "message": "store error"}"#, "(error 50001): store error"),
        (503, "", "503 Service Unavailable"),
    ] {
        assert_unavailable::<()>(Err(fetch_error(status, body)), expected);
    }
}

#[test]
fn retry_after_is_passed_on_up_to_a_limit() {
    for (header, expected_seconds) in [("7", Some(7)), ("99999999999999999999999", Some(300)), ("soon", None)] {
        let stub = Stub::start(move |_| format_response_with_header(429, &format!("retry-after: {header}"), ""));
        let expected = expected_seconds.map(Duration::from_secs);
        let error = fetch_first_schema(&connect(&stub.url, "")).unwrap_err();
        assert!(
            matches!(error, RegistryError::Unavailable { retry_after, .. } if retry_after == expected),
            "{error:?}"
        );
    }
}

#[test]
fn a_missing_truncated_or_oversized_response_is_an_outage() {
    let unresponsive = TcpListener::bind("127.0.0.1:0").unwrap();
    let registry = connect(&format!("http://{}", unresponsive.local_addr().unwrap()), "timeout: 50ms");
    assert_unavailable(fetch_first_schema(&registry), "no response within the timeout of 50ms");
    for (response, expected) in [
        (String::new(), "connection closed"),
        ("HTTP/1.1 200 -\r\ncontent-length: 99\r\n\r\n{".to_owned(), "end of file"),
        (format_response(200, &" ".repeat(33 << 20)), "larger than the limit of 32 MiB"),
    ] {
        assert_unavailable(fetch_first_schema(&connect(&Stub::start(move |_| response.clone()).url, "")), expected);
    }
}

#[test]
fn a_long_message_is_truncated() {
    let message = fetch_error(500, &format!(r#"{{"message": "{}"}}"#, "é".repeat(100_000))).to_string();
    assert_eq!(message.matches('é').count(), 1000);
}

#[test]
fn an_incompatible_schema_is_rejected_unless_it_is_already_registered() {
    let stub = Stub::start(|request| match request.line.as_str() {
        "POST /subjects/old" => format_response(200, r#"{"id": 1, "version": 1, "schema": "\"int\""}"#),
        "POST /subjects/new" => format_response(404, r#"{"error_code": 40403}"#),
        _ => format_response(200, r#"{"is_compatible": false, "messages": ["TYPE_MISMATCH"]}"#),
    });
    let registry = connect(&stub.url, "");
    registry.check_compatibility("old", &create_document()).unwrap();
    let error = registry.check_compatibility("new", &create_document()).unwrap_err();
    assert!(matches!(&error, RegistryError::Rejected(text) if text.contains("\"new\": TYPE_MISMATCH")), "{error:?}");
}

#[test]
fn a_registration_that_a_replica_has_not_seen_is_an_outage() {
    let stub = Stub::start(|request| match request.line.as_str() {
        "POST /subjects/s/versions" => format_response(200, r#"{"id": 7}"#),
        _ => format_response(404, r#"{"error_code": 40403}"#),
    });
    assert_unavailable(connect(&stub.url, "").register_schema("s", &create_document()), "not visible yet");
}
