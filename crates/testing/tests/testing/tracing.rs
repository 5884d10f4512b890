//! What a trace shows.

use std::path::Path;

use catchment_processors::Registry;
use catchment_testing::{StageTracer, Trace, Tracer};
use catchment_topology::{LoadOptions, load_text};
use expect_test::expect;
use serde_json::{Map, json};

use crate::blocks;

fn with_tracer<T>(yaml: &str, breaks_on_error: bool, run: impl FnOnce(StageTracer<'_>) -> T) -> T {
    let tracer = Tracer::new(breaks_on_error).unwrap();
    let (registry, metrics) = (&tracer.registry(&Registry::default()), &prometheus::Registry::new());
    let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: true };
    let topology = load_text(Path::new("t.yaml"), yaml, &options).unwrap_or_else(|error| panic!("{error}"));
    run(tracer.start_stage(&topology.stages[0]))
}

fn trace_of(yaml: &str, breaks_on_error: bool, value: &str) -> Trace {
    with_tracer(yaml, breaks_on_error, |mut it| it.trace_record(None, 1, value.as_bytes(), &Map::new()).unwrap())
}

/// What `catchment trace` prints for `lines`.
pub fn trace_lines(yaml: &str, lines: &[&str]) -> String {
    with_tracer(yaml, false, |mut tracer| {
        let trace_line = |(number, line): (u64, &&str)| tracer.trace_record(None, number, line.as_bytes(), &Map::new());
        let mut traces: Vec<_> = (1..).zip(lines).map(trace_line).map(Result::unwrap).collect();
        traces.extend(tracer.close_windows().unwrap());
        traces.iter().map(ToString::to_string).collect()
    })
}

fn trace(steps: &str, breaks_on_error: bool, value: &str) -> Trace {
    trace_of(&format!("{{name: t, stages: {{s: {{from: in, to: out, processors: {steps}}}}}}}"), breaks_on_error, value)
}

const GUARDED: &str = r#"[
    {mutation: "root.b = this.a + 1\nmeta seen = true", label: first, undo: [{mutation: root.undone = true}]},
    {noop: {}},
    {try: [{fail: {message: nope, code: 7}}, {mutation: root.never = 1}]},
    {catch: [{mutation: root.a = deleted()}]}]"#;

#[test]
fn each_step_shows_what_it_changed() {
    expect![[r#"
        line 1: {"a":1}
          stages.s.processors.0 (mutation "first")
            + root.b: 2
            + @seen: true
            = {"a":1,"b":2}
          stages.s.processors.1 (noop)
            no change
          stages.s.processors.2.try.0 (fail)
            failed (rejected, code 7): nope
          stages.s.processors.2 (try)
            failed (rejected, code 7): nope
          stages.s.processors.3.catch.0 (mutation)
            - root.a: 1
            = {"b":2}
          stages.s.processors.3 (catch)
            - root.a: 1
            + @_last_error: "nope"
            = {"b":2}
          written to out: {"b":2}
    "#]]
    .assert_eq(&trace(GUARDED, false, r#"{"a":1}"#).to_string());
}

#[test]
fn a_break_comes_before_any_catch_or_undo() {
    let trace = trace(GUARDED, true, r#"{"a":1}"#);
    assert!(trace.has_stopped());
    expect![[r#"
        line 1: {"a":1}
          stages.s.processors.0 (mutation "first")
            + root.b: 2
            + @seen: true
            = {"a":1,"b":2}
          stages.s.processors.1 (noop)
            no change
          stages.s.processors.2.try.0 (fail)
            failed (rejected, code 7): nope
          stopped at stages.s.processors.2.try.0 (rejected, code 7): nope
    "#]]
    .assert_eq(&trace.to_string());
}

#[test]
fn json_has_the_record_and_the_changes() {
    let shown = json!(trace("[{mutation: root.a = 2}]", false, r#"{"a":1}"#));
    assert_eq!(shown["steps"][0]["changes"], json!([{ "path": "root.a", "before": 1, "after": 2 }]));
    assert_eq!(shown["steps"][0]["records"][0]["value"], r#"{"a":2}"#);
    assert_eq!((&shown["outcome"], &shown["outputs"][0]["stream"]), (&json!("written"), &json!("out")));
}

#[test]
fn a_record_cannot_steer_the_terminal() {
    let shown = trace("[{mapping: root = content()}, {mapping: root = this}]", false, "\u{1b}[2J").to_string();
    assert!(shown.contains("faulted at stages.s.processors.1 (decode") && !shown.contains('\u{1b}'), "{shown}");
}

#[test]
fn the_manual_shows_a_real_trace() {
    let shown = trace_of(&blocks("testing.md", "yaml")[0], false, r#"{"price":2,"quantity":3}"#).to_string();
    assert_eq!(Some(&shown), blocks("testing.md", "text").get(1));
}
