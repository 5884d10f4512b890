//! How the `http` processor reads redirects, failures, content codings and charsets.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use catchment_bloblang::compression::Codec;
use expect_test::expect;

use crate::http::run;
use crate::server::{Server, reply, reply_with_bytes};

const POSTCODE_ERROR: &str = r#"{"reason":"postcode unknown"}"#;

fn compress(codec: Codec, data: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    codec.compress(-1, data, &mut compressed).unwrap();
    compressed
}

/// Returns the outcome of one record whose response has `head` and `body`.
fn receive(head: &str, body: &[u8]) -> String {
    let response = reply_with_bytes(head, body);
    run(&Server::start(move |_| response.clone()), "- http: {url: URL, max_response_bytes: 1000}", &["x"])
}

#[test]
fn only_a_303_changes_the_method() {
    let server = Server::start(|request| match request.line.rsplit_once('/').unwrap().1 {
        "target" => reply("200", &format!("{} {}", request.line, request.body)),
        status => reply(&format!("{status}\nlocation: /target"), ""),
    });
    for verb in ["POST", "PUT", "PATCH", "DELETE"] {
        let steps = format!("- http: {{verb: {verb}, url: 'URL/${{! content() }}'}}");
        for status in ["301", "302", "307", "308"] {
            assert_eq!(run(&server, &steps, &[status]), format!("out <- {verb} /target {status}\n"));
        }
        assert_eq!(run(&server, &steps, &["303"]), "out <- GET /target \n");
    }
}

#[test]
fn a_rejected_request_is_sent_once_and_a_catch_reads_the_response() {
    let server = Server::start(|_| reply("422", POSTCODE_ERROR));
    expect![[r#"
        fault http -5 at stages.s.processors.0 (http): the server answered 422 Unprocessable Entity: {"reason":"postcode unknown"}
    "#]]
    .assert_eq(&run(&server, "- http: {url: URL}", &["x"]));
    assert_eq!(server.requests().len(), 1);

    let handler = "mapping: 'root = [content().string(), @http_error.status, @http_error.body.parse_json().reason]'";
    for steps in [
        format!("- http: {{url: URL}}\n- catch: [{handler}]"),
        format!(
            "- try_catch: {{restore: true, processors: [branch: {{processors: [http: {{url: URL}}]}}], catch: [{handler}]}}"
        ),
    ] {
        assert_eq!(run(&server, &steps, &["x"]), "out <- [\"x\",422,\"postcode unknown\"]\n");
    }
    let caught = run(&server, "- http: {url: URL}\n- catch: [mapping: root = error()]", &["x"]);
    assert_eq!(caught, "out <- the server answered 422 Unprocessable Entity\n");
    let later_failure =
        "- http: {url: URL}\n- catch: []\n- fail: {message: m}\n- catch: [mapping: 'root = [@http_error]']";
    assert_eq!(run(&server, later_failure, &["x"]), "out <- [null]\n");
}

#[test]
fn the_excerpt_is_masked_before_it_is_truncated() {
    let server = Server::start(|request| {
        let [authorization, key] = ["authorization", "x-api-key"].map(|name| request.header(name).unwrap());
        reply("400", &format!("{authorization}\r\n\x1b{key} open-sesame {}", request.body))
    });
    let steps = "
        - mutation: meta token = \"issued-token\"
        - http: {url: 'URL/${SECRET}', basic_auth: {username: me, password: open-sesame}, headers: {X-Api-Key: '${! @token }'}}
    ";
    let outcome = run(&server, steps, &[&format!("{}hunter2{}", "é".repeat(120), "x".repeat(100_000))]);
    let expected = format!("400 Bad Request: *** *** *** {}${{SE…\n", "é".repeat(120));
    assert!(outcome.ends_with(&expected), "{outcome}");
}

#[test]
fn a_fault_by_reference_has_no_excerpt() {
    let topology =
        "name: t\nstages:\n  s: {from: in, to: out, fault_payload: reference, processors: [http: {url: URL}]}";
    let outcome = run(&Server::start(|request| reply("400", &request.body)), topology, &["personal"]);
    assert!(outcome.ends_with("400 Bad Request\n"), "{outcome}");
}

#[test]
fn an_attempt_waits_until_the_date_in_retry_after() {
    for status in [429, 503] {
        let call_count = AtomicUsize::new(0);
        let head = format!("{status}\ndate: Tue, 01 Jan 2013 10:00:00 GMT\nretry-after: Tue, 01 Jan 2013 11:00:00 GMT");
        let server = Server::start(move |_| {
            reply(if call_count.fetch_add(1, Ordering::SeqCst) == 0 { &head } else { "200" }, "ok")
        });
        let start = Instant::now();
        assert_eq!(
            run(&server, "- http: {url: URL, retry_period: 0s, max_retry_backoff: 300ms}", &["x"]),
            "out <- ok\n"
        );
        assert!(start.elapsed() >= Duration::from_millis(300));
    }
}

#[test]
fn content_codings_are_decoded_or_fail_the_record() {
    let gzip = compress(Codec::Gzip, b"text");
    for (coding, body) in [
        ("identity", b"text".to_vec()),
        ("GZip", gzip.clone()),
        ("x-gzip", gzip.clone()),
        ("deflate", compress(Codec::Zlib, b"text")),
        ("deflate", compress(Codec::Flate, b"text")),
        ("gzip, zstd", compress(Codec::Zstd, &gzip)),
        ("gzip\ncontent-encoding: zstd", compress(Codec::Zstd, &gzip)),
    ] {
        assert_eq!(receive(&format!("200\ncontent-encoding: {coding}"), &body), "out <- text\n", "{coding}");
    }
    assert_eq!(receive("200\ncontent-encoding: br", b""), "out <- \n");
    for (head, body, expected) in [
        ("200\ncontent-encoding: br", &b"text"[..], "(http): the response has a content coding other than"),
        ("200\ncontent-encoding: gzip", &gzip[..gzip.len() - 4], "not valid in its content coding"),
        ("200\ncontent-encoding: gzip", &compress(Codec::Gzip, &[0; 1001]), "longer than `max_response_bytes`"),
        ("400\ncontent-encoding: gzip", &gzip, "400 Bad Request: text\n"),
        ("400\ncontent-encoding: br", b"text", "400 Bad Request\n"),
    ] {
        let outcome = receive(head, body);
        assert!(outcome.contains(expected), "{outcome}");
    }
}

#[test]
fn text_is_transcoded_from_its_charset_or_fails_the_record() {
    for (content_type, body, expected) in [
        ("text/plain ; charset=ISO-8859-1 ;", &b"caf\xe9"[..], "out <- café\n"),
        ("text/plain; charset=ISO-8859-1", &b"caf\xe9"[..], "out <- café\n"),
        ("text/csv;Charset=\"shift_jis\"", b"\x93\xfa", "out <- 日\n"),
        ("text/plain; charset=utf-16", b"\xfe\xff\0a", "out <- a\n"),
        ("application/json; charset=utf-16le", b"1\0", "out <- 1\n"),
        ("application/problem+json; charset=latin1", b"\"\xe9\"", "out <- \"é\"\n"),
        ("application/json; charset=latin1", "\"é\"".as_bytes(), "out <- \"é\"\n"),
        ("image/png; charset=latin1", b"\x89PNG", "out <- \\x89PNG\n"),
        ("text/plain; charset=utf-16", b"\0a", "no byte-order mark\n"),
        ("text/plain; charset=shift_jis", b"\x93", "not valid Shift_JIS\n"),
        ("text/plain; charset=ibm037", b"\x81", "its charset is not supported\n"),
    ] {
        let outcome = receive(&format!("200\ncontent-type: {content_type}"), body);
        assert!(outcome.ends_with(expected), "{content_type}: {outcome}");
    }
}
