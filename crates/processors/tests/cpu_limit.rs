//! A record that computes for too long becomes a fault, whatever its steps do with failures.

use std::path::Path;
use std::time::Duration;

use catchment_config::Diagnostics;
use catchment_processors::{
    Arena, Compiler, Kind, Outcome, Pipeline, Registry, Route, Setting, Shared, StageDefinition, StepList,
};
use catchment_record::{Input, Offset, Partition, Record};

const SHORT_LIMIT: Duration = Duration::from_millis(200);
const LONG_LIMIT: Duration = Duration::from_secs(3600);

/// Finds each match only after a scan to the end of the text, which takes quadratic time.
const SLOW_QUERY: &str = r#""A".repeat(2000000).re_find_all(".*[^A-Z]|[A-Z]")"#;
const SLOW_SCRIPT: &str = "const bytes = new Uint8Array(2e7); for (;;) try { bytes.reverse(); } catch {}";
const NESTED_LOOPS: &str = "while: {check: 'true', max_loops: 1000000000, processors: [
    try_catch: {processors: [while: {check: 'true', processors: [noop: {}]}]}]}";

fn compile_pipeline(steps: &str, cpu_limit: Duration) -> Pipeline {
    let node = catchment_config::parse("steps.yaml", steps, &|_| None).unwrap();
    let steps: StepList = node.parse().unwrap();
    let shared = &Shared::new(&[], &[], &mut Diagnostics::default());
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let setting = Setting { topology: "t", directory: Path::new(""), registry, metrics, shared };
    let mut compiler = Compiler::new(setting, &StepList::default());
    let (pipeline, _) = compiler.stage(StageDefinition {
        wiring: Default::default(),
        name: "s",
        steps: &steps,
        routes: vec![Route::default()],
        tombstones: Default::default(),
        filter: Default::default(),
    });
    compiler.finish().finish().unwrap_or_else(|errors| panic!("{errors}"));
    pipeline.with_cpu_limit(cpu_limit)
}

fn create_input(value: &str) -> Input<'_> {
    let record = Record { value: Some(value.as_bytes()), ..Record::default() };
    Input { topic: "in", partition: Partition(0), offset: Offset(0), record }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

#[track_caller]
fn assert_timeout(outcome: Outcome<'_>, expected: &str) {
    let Outcome::Faulted(failure) = outcome else { panic!("expected a fault, got {outcome:?}") };
    assert_eq!((failure.kind, failure.what), (Kind::Timeout, expected));
    assert!(!failure.transient && !failure.unrecoverable, "{failure:?}");
}

#[track_caller]
fn assert_written(outcome: Outcome<'_>, expected: &str) {
    let Outcome::Written([output]) = outcome else { panic!("expected one output, got {outcome:?}") };
    assert_eq!(output.record.value, Some(expected.as_bytes()));
}

const CPU_TIMEOUT: &str = "the record took more than 200ms of CPU time; raise the stage's `cpu_limit` to allow more";

#[track_caller]
fn check_timeout(steps: &str, cpu_limit: Duration, expected: &str) {
    let pipeline = compile_pipeline(steps, cpu_limit);
    assert_timeout(block_on(pipeline.process(&create_input("{}"), &Arena::new())), expected);
}

#[test]
fn a_slow_mapping_is_interrupted_despite_its_fallback() {
    for fallback in ["", ".catch(0)", ".or(0)", " | 0"] {
        check_timeout(&format!("- mapping: 'root = {SLOW_QUERY}{fallback}'"), SHORT_LIMIT, CPU_TIMEOUT);
    }
}

#[test]
fn no_step_catches_the_cpu_timeout() {
    let slow_step = format!("mapping: 'root = {SLOW_QUERY}'");
    for steps in [
        format!("[{slow_step}, catch: []]"),
        format!("[try_catch: {{processors: [{slow_step}]}}]"),
        format!("[retry: {{backoff: {{max_elapsed_time: 0s}}, processors: [{slow_step}]}}]"),
        format!("[{{{slow_step}, timeout: 1h}}, catch: []]"),
    ] {
        check_timeout(&steps, SHORT_LIMIT, CPU_TIMEOUT);
    }
}

#[test]
fn nested_loops_are_interrupted_by_either_limit() {
    check_timeout(&format!("[{NESTED_LOOPS}]"), SHORT_LIMIT, CPU_TIMEOUT);
    check_timeout(&format!("[{{{NESTED_LOOPS}, timeout: 100ms}}]"), LONG_LIMIT, "timed out after 100ms");
}

#[test]
fn a_step_timeout_can_be_caught_but_not_endlessly() {
    let timed_step = format!("{{mapping: 'root = {SLOW_QUERY}', timeout: 20ms}}");
    let pipeline = compile_pipeline(&format!("[{timed_step}, catch: [mapping: root = error()]]"), LONG_LIMIT);
    assert_written(pipeline.process_now(&create_input("{}"), &Arena::new()), "timed out after 20ms");

    let steps = format!("[while: {{check: 'true', processors: [{timed_step}, catch: []]}}]");
    check_timeout(&steps, SHORT_LIMIT, CPU_TIMEOUT);
}

#[test]
fn a_script_that_loops_over_slow_calls_is_interrupted_by_either_limit() {
    let steps = format!("[javascript: {{code: '{SLOW_SCRIPT}', time_limit: 1h}}, catch: []]");
    check_timeout(&steps, SHORT_LIMIT, CPU_TIMEOUT);
    let steps = format!("[javascript: {{code: '{SLOW_SCRIPT}', time_limit: 50ms}}]");
    check_timeout(&steps, LONG_LIMIT, "the script ran for more than 50ms");
}

#[test]
fn a_promise_does_not_absorb_the_interrupt() {
    for call in ["new Promise(spin)", "Promise.try(spin)", "(async () => spin())()"] {
        let code = format!("const spin = () => {{ for (;;); }}; for (;;) {call};");
        check_timeout(&format!("[javascript: {{code: '{code}', time_limit: 1h}}]"), SHORT_LIMIT, CPU_TIMEOUT);
    }
}

#[test]
fn short_polls_add_up() {
    let attempt = "mapping: 'root = range(0, 2000).map_each(this + 1).sum() + this.missing'";
    let backoff = "{initial_interval: 1us, max_interval: 1us, max_elapsed_time: 0s}";
    check_timeout(&format!("[retry: {{backoff: {backoff}, processors: [{attempt}]}}]"), SHORT_LIMIT, CPU_TIMEOUT);
}

#[test]
fn waiting_and_other_records_are_not_counted() {
    let steps = format!(
        "[sleep: {{duration: '${{! this.delay }}'}}, mapping: 'root = if this.is_slow {{ {SLOW_QUERY} }} else {{ 1 }}']"
    );
    let (pipeline, arena) = (compile_pipeline(&steps, SHORT_LIMIT), Arena::new());
    let waiting_input = create_input(r#"{"delay":"500ms","is_slow":false}"#);
    let slow_input = create_input(r#"{"delay":"1ms","is_slow":true}"#);
    let (waiting, slow) = block_on(async {
        tokio::join!(pipeline.process(&waiting_input, &arena), pipeline.process(&slow_input, &arena))
    });
    assert_timeout(slow, CPU_TIMEOUT);
    assert_written(waiting, "1");
}

#[test]
fn undos_run_after_a_cpu_timeout() {
    let steps = format!("[{{noop: {{}}, undo: [mapping: 'root = throw(\"ran\")']}}, mapping: 'root = {SLOW_QUERY}']");
    let (pipeline, input, arena) = (compile_pipeline(&steps, SHORT_LIMIT), create_input("{}"), Arena::new());
    let outcome = pipeline.process_now(&input, &arena);
    assert_timeout(outcome, CPU_TIMEOUT);
    let Outcome::Faulted(failure) = outcome else { unreachable!() };
    assert!(matches!(failure.failed_undos, [undo] if undo.what.ends_with("ran")), "{failure:?}");
}
