//! Secrets reach neither a failure nor an output's headers.

use catchment_record::{Header, Record};

use crate::harness::{SECRET, input, load, settle, topology_of, value};
use crate::http::run;
use crate::server::{Server, reply};

fn settle_record(yaml: &str, record: Record<'_>) -> String {
    settle(&load(&topology_of(yaml)).stages[0], &input("in", record))
}

#[test]
fn a_variable_is_masked_in_every_failure() {
    for yaml in [
        "- fail: {message: 'key${SECRET}key'}",
        "- mapping: root = throw(\"key ${SECRET}\")",
        "- mutation: root.key = \"${SECRET}\"\n- fail: {message: '${! this.key }'}",
        "- json_schema: {schema: {required: ['${SECRET}']}}",
        "- mapping: 'root = this.json_schema(\"\"\"{\"required\":[\"${SECRET}\"]}\"\"\")'",
        "- javascript: {code: 'throw new Error(\"${SECRET}\")'}",
        "- {noop: {}, undo: [fail: {message: '${SECRET}'}]}\n- fail: {message: m}",
        "- fail: {message: '${SECRET}'}\n- catch: [mapping: root = error()]",
        "name: t\nstreams: {in: {schema: {required: ['${SECRET}']}}}\nstages: {s: {from: in, to: out}}",
        "name: t\nstages: {s: {from: in, tombstones: drop, to: [{check: 'throw(\"${SECRET}\")', stream: out}]}}",
    ] {
        let outcome = settle_record(yaml, value("{}"));
        assert!(outcome.contains("${SECRET}") && !outcome.contains(SECRET), "{yaml}\n{outcome}");
    }
}

#[test]
fn a_credential_variable_is_masked_in_an_assigned_header() {
    let outcome = settle_record("- mutation: meta debug = \"key=${SECRET}\"", value("{}"));
    assert_eq!(outcome, "out <- {} [debug=key=${SECRET}]\n");
}

#[test]
fn metadata_that_feeds_a_credential_is_sent_but_not_written() {
    let server = Server::start(|_| reply("200", "ok"));
    for (assignment, keys) in [
        ("", "url: URL, headers: {Authorization: 'Bearer ${! @t }'}"),
        ("", "url: URL, headers: {X-Api-Key: '${! metadata(\"t\") }', Idempotency-Key: '${! @id }'}"),
        ("", "url: URL, headers: {X-Custom: '${! \"Bearer \" + meta(\"t\") }'}"),
        ("", "url: URL, headers: {Cookie: 's=${! @.t }'}"),
        ("", "url: 'URL/${! @id }?access_token=${! @t }&id=${! @id }'"),
        ("", "url: '${! \"URL/?key=\" + @t + \"&id=\" + @id }'"),
        ("let v = @t\nmeta a = $v\nmeta b = @a", "url: URL, headers: {Authorization: '${! @b }'}"),
        ("meta copy = \"Bearer \" + @t\nmeta debug = @t", "url: URL, headers: {Authorization: '${! @t }'}"),
        (
            "meta a = null.apply(\"m\")\nmap m { root = @t.encode(\"hex\") }",
            "url: URL, headers: {Cookie: '${! @a }issued'}",
        ),
        ("meta = @.assign({\"a\": @t.encode(\"hex\"), \"id\": @id})", "url: URL, headers: {Cookie: '${! @a }issued'}"),
        (
            "let all = {\"a\": @t.encode(\"hex\")}\nmeta = @.assign($all)",
            "url: URL, headers: {Cookie: '${! @a }issued'}",
        ),
        ("meta authorization = @t", "url: URL, metadata: {include_patterns: ['^(auth|id)']}"),
    ] {
        let mutation = format!("meta t = \"issued\"\nmeta id = \"7\"\n{assignment}");
        let steps = format!("- mutation: {mutation:?}\n- branch: {{processors: [http: {{{keys}}}]}}");
        assert_eq!(run(&server, &steps, &["x"]), "out <- x [id=7]\n", "{keys}");
        assert!(format!("{:?}", server.requests()).contains("issued"), "{keys}");
    }
}

#[test]
fn an_incoming_header_that_feeds_a_credential_is_written_only_if_declared_public() {
    let headers =
        [(&b"token"[..], &b"issued"[..]), (b"trace", b"1")].map(|(name, value)| Header { name, value: Some(value) });
    let record = Record { headers: &headers, ..value("x") };
    // The record bypasses the step, so no request is made.
    let format_steps = |keys: &str| {
        format!(
            "- switch: [{{check: 'false', processors: [http: {{url: 'http://127.0.0.1/', headers: {{Authorization: '${{! @token }}'}}, {keys}}}]}}]"
        )
    };
    assert_eq!(settle_record(&format_steps(""), record), "out <- x [trace=1]\n");
    assert_eq!(settle_record(&format_steps("public_metadata: [token]"), record), "out <- x [token=issued] [trace=1]\n");
    let failure = settle_record(&(format_steps("") + "\n- fail: {message: 'bad ${! @token }'}"), record);
    assert!(failure.ends_with("bad @token\n"), "{failure}");
}

#[test]
fn a_query_value_from_the_content_is_not_masked_in_an_error_body() {
    let server = Server::start(|_| reply("404", r#"{"missing":12345678,"token":"literal-token"}"#));
    let steps =
        "- http: {url: 'URL/?key=${! this.id }&token=literal-token'}\n- catch: [mapping: root = @http_error.body]";
    let outcome = run(&server, steps, &[r#"{"id":12345678}"#]);
    assert!(outcome.starts_with(r#"out <- {"missing":12345678,"token":"***"}"#), "{outcome}");
}
