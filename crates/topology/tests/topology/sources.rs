//! The keys of the `http` and `generate` sources.

use catchment_plan::Format;
use expect_test::expect;

use crate::harness::{load, try_load};

#[test]
fn sources_are_drawn() {
    let topology = load(
        "
        name: t
        stages:
          api: {from: {http: {listen: 'localhost:80', path: /a<b>}}}
          tick: {from: {generate: {mapping: root = 1}}, to: ticks}
        ",
    );
    expect![[r#"
        flowchart LR
          n0["api"]
          n1["tick"]
          n2(["!api"])
          n3(["!tick"])
          n4(["ticks"])
          n5>"http #47;a#60;b#62;"]
          n6>"generate"]
          n5 --> n0
          n0 -.-> n2
          n6 --> n1
          n1 --> n4
          n1 -.-> n3
    "#]]
    .assert_eq(&topology.graph(Format::Mermaid));
}

#[test]
fn mistakes_in_a_source() {
    let stages = [
        "from: {}, to: out",
        "from: {htp: {}}",
        "from: {http: {listen: 8080}}",
        "from: {http: {listen: 'a:1', path: orders}}",
        "from: {http: {listen: 'a:1', headers: ['x-*']}}",
        "from: {http: {listen: 'a:1', allowed_verbs: [PSOT]}}",
        "from: {http: {listen: 'a:1', content_type: \"a/b\\n\"}}",
        "from: {http: {listen: 'a:1', timeout: 0s}}",
        "from: {http: {listen: 'a:1', max_body_bytes: 999999999}}",
        "from: {http: {listen: 'a:1'}}, fault_payload: reference",
        "from: {http: {listen: 'a:1'}}, breaker: true",
        "from: {http: {listen: 'a:1'}}, start: latest",
        "from: {generate: {mapping: root = 1}}",
        "from: {generate: {mapping: root = 1, count: 0}}, to: out",
        "from: {generate: {mapping: root = 1}}, to: out, workers: 2",
        "from: {generate: {mapping: root = error()}}, to: out",
        "from: {generate: {mapping: root = 1 +}}, to: out",
    ];
    let mistake = |keys: &str| {
        let errors = try_load(&format!("name: t\nstages: {{s: {{{keys}}}}}")).expect_err(keys);
        let first = errors.iter().next().unwrap();
        assert!(first.span.is_some(), "{keys}");
        format!("{} ({})\n", first.message, first.help.as_deref().unwrap_or("-"))
    };
    expect![[r#"
        expected one source, with its keys (write `{http: {listen: 127.0.0.1:8080}}` or `{generate: {mapping: root = 1}}`)
        unknown key "htp" (did you mean "http"?)
        expected a host and a port, such as 127.0.0.1:8080 (-)
        expected a percent-encoded URL path that starts with / and has no query (-)
        expected the name of one header (-)
        expected one of: GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS (-)
        expected a media type, such as text/plain (-)
        expected more than 0s, and at most 1h (-)
        expected at most 67108864 (-)
        a `fault_payload` of `reference` is not supported with the `http` source (remove it: this stage's records are in no topic, so a fault is the only copy)
        `breaker` is not supported with the `http` source (remove it: a request is never held while its client waits)
        `start` is not supported with the `http` source (remove it: only a topic has offsets to start from)
        stage "s" has no `to` (name the stream that it writes; only a stage whose last step has a side effect, such as `http` or `sql_insert`, may omit `to`, and any other needs `to: []` to write nothing)
        expected at least 1 (for an unbounded source, omit `count` and set an `interval`, which may be 0s)
        `workers` above 1 is not supported with the `generate` source (remove it: one worker generates for the whole cluster)
        this asks about a failure outside any catch, where there never is one (a failed record skips to the next catch: move this into a `catch`, or read @error after a `try_catch`)
        expected an expression, found the end of the mapping (-)
    "#]].assert_eq(&stages.map(mistake).concat());
}
