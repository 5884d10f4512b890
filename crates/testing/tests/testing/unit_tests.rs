//! `tests:` in a topology, and beside it.

use std::fs;
use std::path::Path;

use catchment_processors::Registry;
use catchment_testing::run_tests;
use expect_test::{Expect, expect};

use crate::{blocks, project};

const SHOP: &str = r#"
name: shop
processor_resources:
  - { label: rate, http: { url: "http://127.0.0.1:1/never-called" } }
stages:
  price:
    from: orders
    tombstones: pass
    processors:
      - { label: total, mutation: "root.total = this.n * ${PRICE:2}\nmeta size = this.n" }
      - switch: [{ check: this.n < 0, processors: [{ fail: { message: negative, code: 17 } }] }]
      - mutation: root = if this.n == 0 { deleted() }
    to: [{ check: this.total > 10, stream: big }, { stream: small }]
"#;

fn report(path: &Path) -> String {
    let shown = match run_tests(path, &Registry::default(), &|_| None, &Default::default()) {
        Ok(verdicts) => verdicts.iter().map(ToString::to_string).collect(),
        Err(mistakes) => format!("{mistakes}\n"),
    };
    shown.replace(&format!("{}/", path.parent().unwrap().display()), "")
}

pub fn run(files: &[(&str, &str)]) -> String {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    report(&directory.path().join(files[0].0))
}

/// Runs one test, with these keys, on the shop.
#[track_caller]
fn check(keys: &str, expected: Expect) {
    let tests = format!("tests: [{{name: a test,\n {keys}}}]");
    let others = [("in.json", r#"{"n":1}"#), ("out.json", "\u{feff}{\"total\": 2.0, \"n\": 1}\r\n")];
    let mapping = ("double.blobl", "root = this * 2");
    expected.assert_eq(&run(&[("t.yaml", SHOP), ("t_benthos_test.yaml", &tests), others[0], others[1], mapping]));
}

#[track_caller]
fn passes(keys: &str) {
    check(keys, expect!["ok     a test\n"]);
}

#[test]
fn an_expected_json_file_may_be_utf16() {
    let directory = tempfile::tempdir().unwrap();
    let test =
        "{name: a test, input_batch: [{json_content: {n: 1}}], output_batches: [[{file_json_contains: out.json}]]}";
    let utf16: Vec<u8> = "\u{feff}{\"total\": 2}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(directory.path().join("out.json"), utf16).unwrap();
    fs::write(directory.path().join("t.yaml"), format!("{SHOP}tests: [{test}]")).unwrap();
    assert_eq!(report(&directory.path().join("t.yaml")), "ok     a test\n");
}

#[test]
fn every_condition_can_hold() {
    passes(
        r#"input_batch: [{file_content: in.json, metadata: {kafka_key: k, tag: 5}}],
        output_batches: [[{content_equals: '{"n":1,"total":2}', content_matches: '"total":\d', route: small,
          json_equals: {total: 2.0, n: 1}, json_contains: '{"n": 1}', file_json_equals: out.json,
          file_json_contains: in.json, metadata_equals: {kafka_key: k, tag: "5", size: 1, missing: null},
          bloblang: '@size == 1 && this.total == 2'}]]"#,
    );
}

#[test]
fn numbers_keep_the_digits_that_a_float_would_round() {
    check(
        "input_batch: [{json_content: {n: 1, same: 12345678901234567890.12, other: 12345678901234567890.12}}],
        output_batches: [[{json_contains: {same: 12345678901234567890.120, other: 12345678901234567890.13}}]]",
        expect![[r#"
            FAILED a test
              t_benthos_test.yaml:3:28: output 1: json_contains does not hold
                - root.other: 12345678901234567890.13
                + root.other: 12345678901234567890.12
        "#]],
    );
}

#[test]
fn every_condition_can_fail_with_a_difference() {
    check(
        r#"input_batch: [{content: '{"n":9}'}],
        output_batches: [[{content_equals: '{}', content_matches: '^\[', route: small, file_equals: in.json,
          json_equals: {n: 9, other: [1]}, json_contains: {total: "18"}, file_json_equals: out.json,
          file_json_contains: in.json, metadata_equals: {size: 8, gone: x}, bloblang: this.n == 1}]]"#,
        expect![[r#"
            FAILED a test
              t_benthos_test.yaml:3:28: output 1: route does not hold
                - route: "small"
                + route: "big"
              t_benthos_test.yaml:3:28: output 1: content_equals does not hold
                - line 1: "{}"
                + line 1: "{\"n\":9,\"total\":18}"
              t_benthos_test.yaml:3:28: output 1: content_matches does not hold
                - /^\[/
                + "{\"n\":9,\"total\":18}"
              t_benthos_test.yaml:3:28: output 1: json_equals does not hold
                - root.other: [1]
                + root.total: 18
              t_benthos_test.yaml:3:28: output 1: json_contains does not hold
                - root.total: "18"
                + root.total: 18
              t_benthos_test.yaml:3:28: output 1: file_equals does not hold
                - line 1: "{\"n\":1}"
                + line 1: "{\"n\":9,\"total\":18}"
              t_benthos_test.yaml:3:28: output 1: file_json_equals does not hold
                - root.total: 2.0
                + root.total: 18
                - root.n: 1
                + root.n: 9
              t_benthos_test.yaml:3:28: output 1: file_json_contains does not hold
                - root.n: 1
                + root.n: 9
              t_benthos_test.yaml:3:28: output 1: metadata_equals does not hold
                - @size: 8
                + @size: 9
                - @gone: "x"
                + @gone: null
              t_benthos_test.yaml:3:28: output 1: bloblang does not hold
                it gave false for a record to big: {"n":9,"total":18}
        "#]],
    );
}

#[test]
fn a_fault_takes_its_inputs_place_and_a_drop_takes_none() {
    passes(
        r#"input_batches: [[{json_content: {n: -1}}, {json_content: {n: 0}}], [{json_content: {n: 6}}, {content: x}]],
        output_batches: [[{fault: {code: 17, what: negative, stage: price, kind: rejected}, json_equals: {n: -1}}],
          [{route: big}, {bloblang: 'errored() && error_source_label() == "total"'}]]"#,
    );
}

#[test]
fn a_fault_fails_a_test_unless_it_is_the_one_expected() {
    check(
        r#"input_batch: [{json_content: {n: -1}}, {json_content: {n: -1}}, {json_content: {n: 1}}],
        output_batches: [[{json_equals: {n: -1}},
          {fault: {code: 1, what: neg, what_contains: x, stage: s, kind: http, label: l, path: p}}, {fault: }]]"#,
        expect![[r#"
            FAILED a test
              t_benthos_test.yaml:3:28: output 1: expected a record, got a fault (rejected, code 17) at stages.price.processors.1.switch.0.processors.0: negative
              t_benthos_test.yaml:4:12: output 2: fault does not hold
                - code: 1
                + code: 17
                - what: "neg"
                + what: "negative"
                - what_contains: "x"
                + what_contains: "negative"
                - kind: "http"
                + kind: "rejected"
                - stage: "s"
                + stage: "price"
                - label: "l"
                + label: ""
                - path: "p"
                + path: "stages.price.processors.1.switch.0.processors.0"
              t_benthos_test.yaml:4:102: output 3: expected a fault, got a record to small: {"n":1,"total":2}
        "#]],
    );
}

#[test]
fn the_number_of_outputs_must_match() {
    check(
        "input_batch: [{json_content: {n: 1}}]",
        expect![[r#"
        FAILED a test
          t_benthos_test.yaml:1:10: output 1: expected no more, got a record to small: {"n":1,"total":2}
    "#]],
    );
    check(
        "input_batch: [{json_content: {n: 0}}], output_batches: [[{}]]",
        expect![[r#"
        FAILED a test
          t_benthos_test.yaml:2:59: nothing came out for this
    "#]],
    );
}

#[test]
fn a_target_is_a_stage_a_label_a_pointer_or_a_mapping() {
    let negative = "input_batch: [{json_content: {n: -1}}], output_batches";
    for whole in ["price", "/stages/price", "/stages/price/processors", "/pipeline/processors", "'t.yaml#price'"] {
        passes(&format!("target_processors: {whole}, {negative}: [[{{fault: {{code: 17, stage: price}}}}]]"));
    }
    for first in ["total", "/stages/price/processors/0", "'t.yaml#/pipeline/processors/0'"] {
        passes(&format!("target_processors: {first}, {negative}: [[{{json_contains: {{total: -2}}}}]]"));
    }
    passes("target_mapping: double.blobl, input_batch: [{content: 4}], output_batches: [[{content_equals: 8}]]");
}

#[test]
fn a_mock_takes_the_place_of_a_step_or_a_resource() {
    let rest = "input_batch: [{json_content: {n: 1}}], output_batches";
    passes(&format!("mocks: {{total: {{mutation: root.total = 99}}}}, {rest}: [[{{route: big}}]]"));
    passes(&format!("mocks: {{/stages/price/processors/2: {{fail: {{message: x}}}}}}, {rest}: [[{{fault: }}]]"));
    passes(&format!("target_processors: rate, mocks: {{rate: {{mapping: root = 5}}}}, {rest}: [[{{json_equals: 5}}]]"));
}

#[test]
fn a_test_has_variables_of_its_own() {
    passes(
        "environment: {PRICE: 7}, input_batch: [{json_content: {n: 1}}], output_batches: [[{json_contains: {total: 7}}]]",
    );
    passes(
        r#"environment: {CITY: Oslo}, target_processors: total, mocks: {total: {mapping: root = env("CITY")}},
        input_batch: [{}], output_batches: [[{content_equals: Oslo}]]"#,
    );
}

#[test]
fn a_tombstone_follows_its_stages_rule() {
    passes(
        "input_batch: [{metadata: {kafka_tombstone: true, kafka_key: k}}],
        output_batches: [[{route: small, metadata_equals: {kafka_tombstone: true, kafka_key: k}}]]",
    );
}

#[test]
fn a_redpanda_connect_config_is_tested_as_it_is() {
    let config = "input: {stdin: {}}\npipeline: {processors: [{mapping: root = content().uppercase()}]}\n\
        tests: [{name: shouts, input_batch: [{content: hi}], output_batches: [[{content_equals: HI}]]}]";
    assert_eq!(run(&[("c.yaml", config)]), "ok     shouts\n");
}

#[test]
fn a_topology_in_sql_has_its_tests_beside_it() {
    let sql = "INSERT INTO Doubled SELECT n * 2 AS n FROM Numbers;";
    let case = "{name: doubles, input_batch: [{json_content: {n: 2}}], output_batches: [[{json_equals: {n: 4}}]]}";
    assert_eq!(run(&[("t.sql", sql), ("t_benthos_test.yaml", &format!("tests: [{case}]"))]), "ok     doubles\n");
}

#[test]
fn a_sql_stage_can_be_selected_isolated_and_mocked() {
    let sql = "@info(name = 'double') INSERT INTO b SELECT n * 2 AS n FROM a; INSERT INTO c SELECT n + 1 AS n FROM b;";
    let mock = "mocks: {/stages/double/processors/0: {mapping: root.n = 0}}";
    for (keys, expected) in [
        ("target_processors: b_to_c".to_owned(), 4),
        ("target_processors: /stages/double/processors/0".to_owned(), 6),
        (format!("target_processors: double, {mock}"), 0),
    ] {
        let records =
            format!("input_batch: [json_content: {{n: 3}}], output_batches: [[json_equals: {{n: {expected}}}]]");
        let tests = format!("tests: [{{name: case, {keys}, {records}}}]");
        assert_eq!(run(&[("t.sql", sql), ("t_benthos_test.yaml", &tests)]), "ok     case\n", "{keys}");
    }
}

#[test]
fn a_mistake_in_a_test_is_shown_at_its_line() {
    check(
        "mocks: {totl: {noop: {}}}",
        expect![[r#"
        error: no step is labelled "totl"
         --> t_benthos_test.yaml:2:10
          |
        2 |  mocks: {totl: {noop: {}}}}]
          |          ^^^^
        help: did you mean "total"?
    "#]],
    );
    check(
        "target_processors: /stages/price/processors/3",
        expect![[r#"
        error: nothing is at "/stages/price/processors/3"
         --> t_benthos_test.yaml:2:21
          |
        2 |  target_processors: /stages/price/processors/3}]
          |                     ^^^^^^^^^^^^^^^^^^^^^^^^^^
        help: a pointer looks like /stages/NAME/processors/0
    "#]],
    );
    check(
        "input_batch: [{content: '{\"n\":1}'}], output_batches: [[{json_equal: 1}]]",
        expect![[r#"
        error: unknown key "json_equal"
         --> t_benthos_test.yaml:2:58
          |
        2 |  input_batch: [{content: '{"n":1}'}], output_batches: [[{json_equal: 1}]]}]
          |                                                          ^^^^^^^^^^
        help: did you mean "json_equals"?
    "#]],
    );
    check(
        "output_batches: []",
        expect![[r#"
        error: this test has no input, so it cannot fail
         --> t_benthos_test.yaml:1:10
          |
        1 | tests: [{name: a test,
          |          ^^^^
        help: add `input_batch: [{content: …}]`
    "#]],
    );
    expect![[r#"
        error: t.yaml has no tests
        help: add `tests:` to it, or to t_benthos_test.yaml
    "#]]
    .assert_eq(&run(&[("t.yaml", SHOP)]));
}

#[test]
fn the_tests_of_the_examples_and_of_the_manual_pass() {
    let flights = report(&project().join("topology/flights.yaml"));
    assert!(flights.lines().count() > 1 && flights.lines().all(|line| line.starts_with("ok ")), "{flights}");
    let manual = &blocks("testing.md", "yaml")[0];
    assert!(run(&[("orders.yaml", manual)]).lines().all(|line| line.starts_with("ok ")));
    let broken = run(&[("orders.yaml", &manual.replace("price * this", "price + this"))]);
    assert!(broken.starts_with(&blocks("testing.md", "text")[0]), "{broken}");
}
