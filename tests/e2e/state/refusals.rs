//! What `check` refuses in a stage with keyed steps, and tables from files as people save them.

use super::*;

#[track_caller]
fn check_refusal(steps: &str, stage: &str, expected: &str) {
    let job = Job::new(Log::Embedded, &format_topology("", steps, stage));
    assert_has(&job.spawn("check", &[], "").wait().expect(2).stderr, &[expected, "job.yaml:"]);
}

#[test]
fn state_needs_a_bound() {
    check_refusal("{dedupe: {}}", "", "needs either `within` or `cache`");
    check_refusal("{with_state: {processors: []}}", "", "ttl");
    check_refusal("{aggregate: {values: {n: count}}}", "", "needs a `window`, or a `ttl`");
}

#[test]
fn a_step_that_repartitions_stands_at_the_top_level_of_a_stage_that_states_tombstones() {
    let dedupe = "{dedupe: {key: '${! this.k }', within: 1h}}";
    check_refusal(dedupe, "", "repartitions by a computed key, so it must set `tombstones`");
    check_refusal(&format!("{{try: [{dedupe}]}}"), "tombstones: drop", "cannot stand inside another");
    check_refusal(&format!("{{try: [{WINDOW}]}}"), "", "cannot stand inside another");
    check_refusal(WINDOW, "fault_payload: reference", "no lasting record to refer to");
}

#[test]
fn steps_that_would_give_wrong_results_are_refused() {
    check_refusal(&format!("{WINDOW}, {WINDOW}"), "", "give each a different `label`");
    check_refusal(
        &format!("{{label: r, aggregate: {{ttl: 1d, values: {{n: count}}}}}}, {WINDOW}"),
        "",
        "follows a running aggregate",
    );
    check_refusal(
        &format!(
            "{{label: r, aggregate: {{window: {{tumbling: 1s}}, emit: changes, values: {{n: count}}}}}}, {WINDOW}"
        ),
        "",
        "follows an aggregate that emits changes",
    );
    check_refusal("{aggregate: {ttl: 1d, emit: changes, values: {n: count}}}", "", "applies only to a `window`");
    check_refusal(
        "{aggregate: {ttl: 1d, values: {p: {percentile: this.v, p: 0.95}}}}",
        "",
        "a percentage from 1 to 100",
    );
    check_refusal("{aggregate: {ttl: 1d, values: {p: {summ: this.v}}}}", "", "did you mean \"sum\"");
    check_refusal(&WINDOW.replace("tumbling: 10s", "hopping: 1h"), "", "expected one kind of window");
    check_refusal(&WINDOW.replace("tumbling: 10s", "tumbling: 1500us"), "", "must be whole milliseconds");
    check_refusal(&WINDOW.replace("10s", "1d, zone: Mars/Olympus"), "", "unknown time zone");
    check_refusal("{lookup: {table: none, into: x}}", "", "nothing in `tables` is named");
}

#[test]
fn a_table_reads_a_file_as_send_does() {
    let topology = format_topology("", "{lookup: {table: t, key: this.k, into: row}}, {mapping: root = this.row}", "");
    for file in ["id,name\n17,Ann\n", "\u{feff}id;name\r\n\r\n17;Ann\r\n"] {
        let job = Job::new(Log::Embedded, &format!("{topology}tables: {{t: {{file: t.csv, key: this.id}}}}"));
        job.write("t.csv", file);
        job.send("in", [format_event("17", 1, 1)]);
        job.drain();
        assert_eq!(texts(&job.read("out")), [r#"{"id":17,"name":"Ann"}"#]);

        job.write("t.csv", "id,name\n17,Ann\n,Bob\n");
        assert_has(&job.try_drain(&[]).expect(1).stderr, &["t.csv", "3", "cannot use this row"]);
    }
}

#[test]
fn a_variable_in_the_stream_of_a_join_is_not_masked() {
    let join = "{join: {with: '${OTHER_STREAM}', within: 5s, into: other}}";
    let mut job = Job::new(Log::Embedded, &format_topology("", join, ""));
    let stream_name = job.expand("T.other");
    job.environment.push(("OTHER_STREAM", stream_name.clone()));
    let ended = job.spawn("read", &[&format!("{stream_name}s")], "").wait();
    assert_has(&ended.stderr, &[&format!("{stream_name}s")]);
}

#[test]
fn a_query_in_place_of_a_key_template_is_refused() {
    for step in [
        "dedupe: {key: this.id, within: 1h}",
        "cache: {resource: c, operator: get, key: '@id'}",
        "cached: {cache: c, key: this.id, processors: [noop: {}]}",
    ] {
        let topology = format_topology("", &format!("{{{step}}}"), "tombstones: drop");
        let job = Job::new(Log::Embedded, &format!("{topology}cache_resources: [{{label: c, memory: {{}}}}]"));
        assert_has(&job.call(&["check", "job.yaml"], "").expect(2).stderr, &["the same key", "write '${! "]);
    }
}
