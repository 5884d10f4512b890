//! Token sources, against files and a mock provider.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use catchment_broker::Result;
use catchment_record::now_ms;

use super::properties::{ENDPOINT_KEY, MAX_INPUT_BYTES};
use super::source::TokenSource;
use super::token::Token;

const SECRET: &str = "hunter2+/=%";

fn fetch_token(url: &str) -> Result<Token> {
    let properties = [
        ("security.protocol", "SASL_SSL"),
        ("sasl.mechanism", "OAUTHBEARER"),
        ("sasl.oauthbearer.client.id", "admin"),
        ("sasl.oauthbearer.client.secret", SECRET),
        ("sasl.oauthbearer.scope", "kafka api://x"),
        (ENDPOINT_KEY, url),
    ];
    let mut properties = properties.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    TokenSource::take_from(&mut properties)?.unwrap().fetch_token()
}

/// Answers one request. Returns its URL, and a thread whose result is the request's header lines and body.
fn start_provider(status: u16, body: &'static str) -> (String, JoinHandle<(Vec<String>, String)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token?key=hunter2", listener.local_addr().unwrap());
    let thread = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let mut reader = BufReader::new(&socket);
        let head: Vec<_> = reader.by_ref().lines().map(|line| line.unwrap()).take_while(|it| !it.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
        let form = std::io::read_to_string(reader.take(length)).unwrap();
        write!(socket, "HTTP/1.0 {status} -\r\nLocation: /redirected\r\n\r\n{body}").unwrap();
        (head, form)
    });
    (url, thread)
}

#[test]
fn a_provider_receives_the_credentials_form_encoded_and_sets_the_lifetime() {
    let (url, provider) = start_provider(200, r#"{"access_token": "opaque", "expires_in": 1000}"#);
    let start_ms = now_ms();
    let token = fetch_token(&url).unwrap();
    assert_eq!(token.value.as_bytes(), b"opaque");
    assert!((start_ms..=now_ms()).contains(&(token.expires_ms - 1_000_000)));
    let (head, form) = provider.join().unwrap();
    let authorizations: Vec<_> = head.iter().filter_map(|line| line.strip_prefix("authorization: Basic ")).collect();
    assert_eq!(authorizations, [BASE64_STANDARD.encode("admin:hunter2%2B%2F%3D%25")]);
    assert_eq!(form, "grant_type=client_credentials&scope=kafka+api%3A%2F%2Fx");
}

#[test]
fn an_error_quotes_neither_the_response_nor_the_url_path() {
    for (status, body, expected) in [
        (401, r#"{"error": "invalid_client", "error_description": "hunter2"}"#, "401 Unauthorized (invalid_client);"),
        (400, r#"{"error": "hunter2"}"#, "400 Bad Request;"),
        (502, "<p>hunter2</p>", "502 Bad Gateway;"),
        (307, "", "307 Temporary Redirect;"),
        (200, r#""hunter2""#, "has no access_token"),
        (200, r#"{"access_token": "hunter2 hunter2"}"#, "one word of ASCII"),
    ] {
        let message = fetch_token(&start_provider(status, body).0).err().unwrap().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_token_file_is_decoded_and_checked() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read_token = |content: &str| {
        std::fs::write(&file, content).unwrap();
        fetch_token(&format!("file:{}", file.path().display())).map_err(|error| error.to_string())
    };
    let create_jwt = |exp: i64| format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp": {exp}}}"#)));
    let expiry_seconds = now_ms() / 1000 + 5000;
    let jwt = create_jwt(expiry_seconds);
    let token = read_token(&format!("\u{feff}{jwt}\r\n")).unwrap();
    assert_eq!((token.value.as_bytes(), token.expires_ms), (jwt.as_bytes(), expiry_seconds * 1000));
    assert!(read_token(&create_jwt(1)).err().unwrap().ends_with("the token has expired"));
    assert!(read_token(&"x".repeat(MAX_INPUT_BYTES + 1)).err().unwrap().contains("larger than the limit"));
}
