//! What `on_error` and `fault_payload` make of a failed record.

use catchment_envelope::Original;

use crate::harness::*;

const STOP_BESIDE_COPY: &str = "    on_error: stop\n  copy: {from: T.in, to: T.copy}";

fn log_drops_the_record_and_says_so(log: Log) {
    let job = Job::new(log, &format!("{DOUBLE}    on_error: log"));
    job.send("in", [good(1), bad(2), good(3)]);
    let run = job.try_drain(&[]).expect(0);
    assert_eq!(Summary::of(&run).counts("double"), [2, 1, 0]);
    assert_has(&run.stderr, &["stages.double.processors.0"]);
    assert_eq!((numbers(&job.read("out"), "id"), job.read("!double")), (vec![1, 3], vec![]));
}

fn stop_holds_the_record_until_the_stage_is_mended(log: Log) {
    let job = Job::new(log, &format!("{DOUBLE}{STOP_BESIDE_COPY}"));
    job.send("in", [good(1), bad(2), good(3)]);
    for _ in 0..2 {
        let summary = Summary::of(&job.try_drain(&[]).expect(1));
        assert_has(summary.stage("double")["stopped"].as_str().unwrap(), &["offset 1 "]);
        assert!(summary.stage("copy")["stopped"].is_null());
        assert_eq!([numbers(&job.read("out"), "id"), numbers(&job.read("copy"), "id")], [vec![1], vec![1, 2, 3]]);
    }
    job.rewrite(DOUBLE);
    job.drain();
    assert_eq!([numbers(&job.read("out"), "id"), numbers(&job.read("!double"), "id")], [vec![1, 3], vec![2]]);
}

fn other_stages_run_on_beside_a_stopped_one(log: Log) {
    let job = Job::new(log, &format!("{DOUBLE}{STOP_BESIDE_COPY}"));
    job.send("in", [bad(1)]);
    let node = job.start(&[]);
    node.await_state("double", "stopped");
    job.send("in", [good(2)]);
    node.await_settled("copy", 2);
    assert_eq!(job.read("out"), []);
    assert_has(&node.get("/healthz").1, &["double stopped", "copy running"]);
}

#[test]
fn a_stage_overrides_its_streams_policy() {
    let own = "  keep: {from: T.in, processors: [{mutation: root.twice = this.n * 2}], to: T.out, on_error: stream}";
    let job = Job::new(Log::Embedded, &format!("streams: {{T.in: {{on_error: log}}}}{DOUBLE}{own}"));
    job.send("in", [bad(1)]);
    let summary = job.drain();
    assert_eq!([summary.counts("double"), summary.counts("keep")], [[0, 1, 0], [0, 0, 1]]);
}

#[test]
fn fault_payload_reference_never_copies_the_value() {
    let (job, value) = (Job::new(Log::Embedded, &format!("{DOUBLE}    fault_payload: reference")), r#"{"n":"secret"}"#);
    job.send("in", [value]);
    job.drain();
    let [record] = job.read_exactly("!double");
    assert!(!record.text().contains("secret"));
    assert!(matches!(record.fault().original, Original::Reference(reference) if reference.verify(value.as_bytes())));
}

on_both_logs!(
    log_drops_the_record_and_says_so,
    stop_holds_the_record_until_the_stage_is_mended,
    other_stages_run_on_beside_a_stopped_one,
);
