//! Tests and traces of stages that have keyed steps or tables.

use expect_test::{Expect, expect};

use crate::blocks;
use crate::tracing::trace_lines;
use crate::unit_tests::run;

const COUNT: &str = "{aggregate: {by: {k: this.k}, window: {tumbling: 1m}, values: {n: count}}}";

/// Runs `tests` on a stage with `steps`. The clock of the stream `in` is its records' timestamp.
fn run_steps(steps: &str, tests: &str) -> String {
    let topology = format!(
        "name: t
tables:
  names: {{file: names.csv, key: this.code}}
  rates: {{from: rates}}
stages: {{s: {{from: in, to: out, tombstones: drop, processors: [{steps}]}}}}
tests:
{tests}"
    );
    run(&[("t.yaml", &topology), ("names.csv", "code,name\na,from the file\n")])
}

#[track_caller]
fn assert_passes(steps: &str, keys: &str) {
    assert_eq!(run_steps(steps, &format!("- {{name: t, {keys}}}")), "ok     t\n");
}

#[track_caller]
fn check_error(keys: &str, expected: Expect) {
    let report = run_steps(COUNT, &format!("- {{name: t, {keys}}}"));
    expected.assert_eq(report.lines().next().unwrap());
}

#[test]
fn inputs_share_state_and_cases_do_not() {
    let case = "- name: t
  input_batch: [{json_content: {id: 1, n: 1}}, {json_content: {id: 1, n: 2}}, {json_content: {id: 2, n: 3}}]
  output_batches: [[{json_contains: {n: 1}}, {json_contains: {n: 3}}]]
";
    for waiting_step in ["", ", {sleep: {duration: 1ms}}"] {
        let steps = format!("{{dedupe: {{key: '${{! this.id }}', within: 1h}}}}{waiting_step}");
        assert_eq!(run_steps(&steps, &case.repeat(2)), "ok     t\nok     t\n");
    }
}

#[test]
fn a_wrong_row_fails_the_test() {
    let case = "- {name: t, input_batch: [{json_content: {k: a}}], output_batches: [[{json_contains: {n: 2}}]]}";
    assert!(run_steps(COUNT, case).ends_with("- root.n: 2\n    + root.n: 1\n"));
}

#[test]
fn the_clock_ends_a_ttl() {
    assert_passes(
        "{with_state: {ttl: 1h, processors: [{mutation: \"meta state = @state.or(0) + 1\\nroot.n = @state\"}]}}",
        "input_batch: [&r {content: '{}', metadata: {kafka_key: a}}, {advance: 59m}, *r, {advance: 61m}, *r],
         output_batches: [[{json_equals: {n: 1}}, {json_equals: {n: 2}}, {json_equals: {n: 1}}]]",
    );
}

#[test]
fn idleness_closes_a_window_only_after_its_end() {
    let format_keys = |duration, outputs| {
        format!(
            "clock: 0, keep_windows_open: true, input_batch: [{{json_content: {{k: a}}}}, {{advance: {duration}}}],
             output_batches: [[{outputs}]]"
        )
    };
    assert_passes(COUNT, &format_keys("119s", ""));
    assert_passes(COUNT, &format_keys("120s", "{json_contains: {n: 1}}"));
}

#[test]
fn a_record_after_close_windows_corrects_its_window_or_opens_a_later_one() {
    assert_passes(
        COUNT,
        "input_batch: [{json_content: {k: a}, time: 0}, {close_windows: true}, {json_content: {k: a}, time: 1},
                       {json_content: {k: a}, time: 60000}, {json_content: {k: a}, time: 60001}],
         output_batches: [[{json_contains: {n: 1}, metadata_equals: {catchment-correction: null}},
                           {json_contains: {n: 2}, metadata_equals: {catchment-correction: 1}},
                           {json_contains: {n: 2}, metadata_equals: {catchment-correction: null}}]]",
    );
}

#[test]
fn each_partition_has_its_own_watermark_and_a_future_time_is_a_fault() {
    assert_passes(
        COUNT,
        "clock: 600000,
         input_batch: [{json_content: {k: a}, time: 600000}, {json_content: {k: a}, time: 0, metadata: {kafka_partition: 1}},
                       {json_content: {k: a}, time: 0}, {json_content: {k: a}, time: 900001}],
         output_batches: [[{fault: {kind: late}}, {fault: {kind: future}},
                           {json_contains: {window_start: '1970-01-01T00:00:00Z', n: 1}}, {json_contains: {n: 1}}]]",
    );
}

#[test]
fn a_correction_that_merges_sessions_writes_a_tombstone() {
    assert_passes(
        "{aggregate: {by: {k: this.k}, window: {session: 1m}, values: {n: count}}}",
        "input_batch: [{json_content: {k: a}, time: 0}, {json_content: {k: a}, time: 100000}, {close_windows: true},
                       {json_content: {k: a}, time: 50000}],
         output_batches: [[{json_contains: {n: 1}}, {json_contains: {n: 1}},
                           {metadata_equals: {kafka_tombstone: true, kafka_key: {k: a, window_start: '1970-01-01T00:01:40Z'}}},
                           {json_contains: {n: 3}}]]",
    );
}

#[test]
fn a_fault_after_a_repartition_is_replayed_there_with_a_new_value() {
    assert_passes(
        "{mutation: root.runs = this.runs.or(0) + 1}, {dedupe: {key: '${! this.id }', within: 1h}},
         {mutation: root.n = this.n * 2}",
        "input_batch: [{json_content: {id: 1}}, {replay: 1, json_content: {id: 1, n: 2, runs: 1}}, {json_content: {id: 1, n: 3}}],
         output_batches: [[{fault: {kind: mapping}, json_equals: {id: 1, runs: 1}, metadata_equals: {catchment-repartition: null}},
                           {json_equals: {id: 1, n: 4, runs: 1}}]]",
    );
}

#[test]
fn a_failed_row_can_be_checked_for_35_days() {
    let steps = format!("{COUNT}, {{mutation: root.n = 1 / (this.n - 1)}}");
    for (days, expected) in [(34, "{json_equals: {n: 1}}"), (36, "{fault: {kind: superseded}}")] {
        let keys = format!(
            "input_batch: [{{json_content: {{k: a}}}}, {{close_windows: true}}, {{advance: {days}d}},
                           {{replay: 1, json_content: {{n: 2}}}}],
             output_batches: [[{{fault: {{kind: mapping}}}}, {expected}]]"
        );
        assert_passes(&steps, &keys);
    }
}

#[test]
fn a_failed_row_stays_replaced_after_its_running_group_has_expired() {
    assert_passes(
        "{aggregate: {ttl: 1h, values: {n: {sum: this.v}}}}, {mutation: root.check = 1 / this.n}",
        "input_batch: [{json_content: {v: 0}}, {advance: 2h}, {json_content: {v: 1}}, {replay: 1, json_content: {n: 2}}],
         output_batches: [[{fault: {kind: mapping}}, {json_contains: {n: 1}}]]",
    );
}

#[test]
fn a_left_join_takes_records_of_both_streams() {
    assert_passes(
        "{join: {with: other, within: 1m, into: o, type: left, on: {left: this.id, right: this.id}}}",
        "input_batch: [{json_content: {id: 1}}, {json_content: {id: 2}}, {stream: other, json_content: {id: 2, x: 7}}],
         output_batches: [[{json_equals: {id: 2, o: {id: 2, x: 7}}}, {json_equals: {id: 1, o: null}}]]",
    );
}

#[test]
fn a_table_has_the_rows_of_its_file_unless_the_test_gives_some() {
    let steps = "{label: find, lookup: {table: names, key: this.code, into: row}}";
    for (keys, name) in [
        ("", "from the file"),
        ("target_processors: find, ", "from the file"),
        ("tables: {names: [{json_content: {code: a, name: given}}]}, ", "given"),
    ] {
        let outputs = format!("output_batches: [[{{json_contains: {{row: {{name: {name}}}}}}}]]");
        assert_passes(steps, &format!("{keys}input_batch: [{{json_content: {{code: a}}}}], {outputs}"));
    }
    assert_passes(
        steps,
        "tables: {names: []}, input_batch: [{json_content: {code: a}}], output_batches: [[{fault: {kind: missing}}]]",
    );
}

#[test]
fn a_row_can_be_written_and_deleted_between_inputs() {
    assert_passes(
        "{lookup: {table: rates, into: rate}}",
        "input_batch: [&r {content: '{}', metadata: {kafka_key: a}}, {table: rates, content: '2', metadata: {kafka_key: a}},
                       {replay: 1}, {table: rates, metadata: {kafka_key: a, kafka_tombstone: true}}, *r],
         output_batches: [[{fault: {kind: missing}}, {json_equals: {rate: 2}}, {fault: {kind: missing}}]]",
    );
}

#[test]
fn mistakes_in_the_keys_are_errors() {
    let record = "{json_content: {k: a}}";
    check_error("input_batch: [{advance: 1m}]", expect!["error: this test has no input, so it cannot fail"]);
    check_error("input_batch: [{time: noon}]", expect!["error: expected a time from 1970 to 9999"]);
    check_error("input_batch: [{stream: inn}]", expect![[r#"error: stage "s" does not read the stream "inn""#]]);
    check_error("input_batch: [{table: rate}]", expect![[r#"error: the topology has no table "rate""#]]);
    check_error(
        "input_batch: [{advance: 1m, content: a}]",
        expect!["error: an item with `advance` is no record, and takes no other key"],
    );
    check_error(
        "input_batch: [{advance: 1m, replay: 1}]",
        expect!["error: give only one of `stream`, `table`, `advance`, `close_windows` and `replay`"],
    );
    check_error(
        "input_batch: [{metadata: {kafka_partition: -1}}]",
        expect!["error: the stage keeps state, so `kafka_partition` must be from 0 to 1023"],
    );
    check_error(
        "input_batch: [{metadata: {kafka_topic: elsewhere}}]",
        expect!["error: the stage keeps state, so `kafka_topic` must be one of its inputs: in"],
    );
    check_error(&format!("input_batch: [{record}, {{replay: 1}}]"), expect!["error: output 1 is not an open fault"]);
    let report = run_steps(COUNT, &format!("- {{name: t, tables: {{rates: [{record}]}}, input_batch: [{record}]}}"));
    assert!(report.starts_with(r#"error: table "rates" cannot use this row: "#), "{report}");
}

#[test]
fn the_stateful_tests_of_the_manual_pass() {
    let examples = blocks("testing.md", "yaml");
    assert_eq!(examples.len(), 5);
    for (example, test_count) in examples[2..].iter().zip([2, 1, 2]) {
        let report = run(&[("t.yaml", example)]);
        assert_eq!(
            report.lines().map(|line| line.starts_with("ok ")).collect::<Vec<_>>(),
            vec![true; test_count],
            "{report}"
        );
    }
}

#[test]
fn the_stateful_trace_of_the_manual_is_true() {
    let line = r#"{"id":1,"page":"a","at":"2026-01-01T10:00:05Z"}"#;
    assert_eq!(trace_lines(&blocks("testing.md", "yaml")[2], &[line, line]), blocks("testing.md", "text")[2]);
}

#[test]
fn a_trace_follows_a_row_through_a_later_repartition() {
    let steps = "[{aggregate: {by: {k: this.k}, window: {session: 1m}, values: {n: count}}},
                  {mapping: root.n = this.n}, {sleep: {duration: 1ms}}]";
    let topology = format!(
        "{{name: t, streams: {{in: {{time: '0'}}}}, stages: {{s: {{from: in, to: out, processors: {steps}}}}}}}"
    );
    let trace = trace_lines(&topology, &[r#"{"k":"a"}"#]);
    let (input, rows) = trace.split_once("end of input: all windows close\n").unwrap();
    expect![[r#"
        line 1: {"k":"a"}
          through t.s.aggregate.repartition
          stages.s.processors.0 (aggregate)
            taken
          stored in state
    "#]]
    .assert_eq(input);
    assert_eq!(rows.matches("  row: ").count(), 1, "{rows}");
    let expected_end = "    through t.s.aggregate.rows.repartition
    stages.s.processors.2 (sleep)
      no change
    written to out: {\"n\":1}\n";
    assert!(rows.ends_with(expected_end), "{rows}");
}
