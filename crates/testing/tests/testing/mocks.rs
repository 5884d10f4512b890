//! Mocks that fail as their step would.

use crate::unit_tests::run;

const TOPOLOGY: &str = r#"
name: shop
processor_resources:
  - { label: shared, http: { url: "${UNSET_URL}" } }
stages:
  enrich:
    from: orders
    processors:
      - label: lookup
        http: { url: "${UNSET_URL}", headers: { X-Key: "${UNSET_KEY}" }, transient_on: [409], successful_on: [410] }
    to: enriched
"#;

/// Runs one test of `topology`, in which `mock` replaces the step `lookup`, and returns the report.
fn run_mock(topology: &str, mock: &str, inputs: &str, conditions: &str) -> String {
    let tests = format!(
        "tests:\n  - name: t\n    mocks: {{shared: {{noop: {{}}}}, lookup: {mock}}}\n    input_batch: [{inputs}]\n    \
         output_batches: [[{conditions}]]"
    );
    run(&[("t.yaml", topology), ("t_benthos_test.yaml", &tests)])
}

#[track_caller]
fn assert_output(mock: &str, conditions: &str) {
    assert_eq!(run_mock(TOPOLOGY, mock, "{content: '{}'}", conditions), "ok     t\n");
}

#[test]
fn a_status_fails_with_the_identity_and_the_text_of_the_step() {
    assert_output(
        "{fail: {status: 404, body: no such customer}}",
        "{fault: {kind: http, code: -5, name: http, label: lookup, path: stages.enrich.processors.0, transient: false,
            what: 'the server answered 404 Not Found: no such customer'}}",
    );
}

#[test]
fn the_status_lists_of_the_step_classify_a_status() {
    assert_output("{fail: {status: 503}}", "{fault: {kind: http, transient: true}}");
    assert_output("{fail: {status: 409}}", "{fault: {transient: true}}");
    assert_output(
        "{fail: {status: 410, body: gone}}",
        "{content_equals: gone, metadata_equals: {http_status_code: 410}}",
    );
    let report = run_mock(TOPOLOGY, "{fail: {status: 400}}", "{content: a}", "{fault: {transient: true, name: fail}}");
    assert!(report.contains("+ transient: false") && report.contains(r#"+ name: "http""#), "{report}");
}

#[test]
fn a_kind_has_its_own_code() {
    assert_output("{fail: {kind: timeout}}", "{fault: {kind: timeout, code: -6, name: http, transient: true}}");
    assert_output(
        "{fail: {kind: decode, message: not gzip}}",
        "{fault: {kind: decode, code: -1, what: not gzip, transient: false}}",
    );
    assert_output("{fail: {message: plain}}", "{fault: {kind: rejected, name: fail}}");
}

#[test]
fn a_catch_reads_the_mocked_response() {
    let catch =
        "      - catch: [{mapping: 'root = [@http_status_code, @http_error.status, @http_error.body]'}]\n    to:";
    let (topology, mock) = (TOPOLOGY.replace("    to:", catch), "{fail: {status: 429, body: slow down}}");
    assert_eq!(run_mock(&topology, mock, "{content: a}", "{json_equals: [429, 429, slow down]}"), "ok     t\n");
}

#[test]
fn a_switch_fails_only_some_records() {
    let mock = "{switch: [{check: this.id == 2, processors: [{fail: {status: 500}}]}]}";
    let conditions = "{json_equals: {id: 1}}, {fault: {kind: http, name: http, label: lookup}}";
    assert_eq!(run_mock(TOPOLOGY, mock, "{json_content: {id: 1}}, {json_content: {id: 2}}", conditions), "ok     t\n");
}

#[test]
fn a_step_that_uses_a_resource_fails_as_the_resource_would() {
    let topology = "name: shop
processor_resources: [{label: shared, noop: {}}, {label: api, http: {url: 'http://127.0.0.1:1/', transient_on: [404]}}]
stages: {enrich: {from: orders, processors: [{label: lookup, resource: api}], to: enriched}}";
    let conditions = "{fault: {name: http, label: api, transient: true}}";
    assert_eq!(run_mock(topology, "{fail: {status: 404}}", "{content: a}", conditions), "ok     t\n");
}

#[test]
fn an_invalid_mock_is_an_error_at_its_key() {
    let mapping = TOPOLOGY.replace("        http: { url", "        noop: {} # ");
    for (topology, mock, expected) in [
        (TOPOLOGY, "{status: teapot}", "expected an HTTP status"),
        (TOPOLOGY, "{status: 503, kind: timeout}", "has the kind `http`"),
        (TOPOLOGY, "{status: 503, code: 7}", "derives this from `status`"),
        (TOPOLOGY, "{kind: timeuot}", "did you mean \"timeout\"?"),
        (TOPOLOGY, "{kind: http, body: a}", "`body` needs a `status`"),
        (&mapping, "{status: 503}", "this mocks a `noop`"),
    ] {
        let report = run_mock(topology, &format!("{{fail: {mock}}}"), "{content: a}", "{fault: {}}");
        assert!(report.contains(expected) && report.contains("t_benthos_test.yaml:3:"), "{report}");
    }
}

#[test]
fn a_sqlstate_is_classified_as_the_sql_step_would() {
    let step = "        sql_insert: { driver: postgres, dsn: '${UNSET_DSN}', table: orders, columns: [id] } # ";
    let topology = TOPOLOGY.replace("        http: { url", step);
    for (status, conditions) in [
        ("23505", "kind: database, code: -20, name: sql_insert, transient: false, what_contains: unique violation"),
        ("40P01", "kind: database, transient: true, what_contains: deadlock"),
        ("08006", "kind: database, transient: true, what_contains: SQLSTATE 08006"),
    ] {
        let (mock, conditions) = (format!("{{fail: {{status: {status}}}}}"), format!("{{fault: {{{conditions}}}}}"));
        assert_eq!(run_mock(&topology, &mock, "{content: a}", &conditions), "ok     t\n");
    }
    let report = run_mock(&topology, "{fail: {status: 503}}", "{content: a}", "{fault: {}}");
    assert!(report.contains("expected a SQLSTATE"), "{report}");
}
