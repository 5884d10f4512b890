//! Records in retry topics when a stage's inputs change.

use crate::harness::*;

const FAIL_FLAGGED: &str = "switch: [{check: this.n == \"x\", processors: [fail: {message: busy, transient: true}]}]";

fn configure_stage(job: &Job, inputs: &str, step: &str, delay: &str) {
    job.rewrite(&format!(
        "streams: {{T.a: {{partitions: 1}}, T.b: {{partitions: 1}}, T.c: {{partitions: 1}}}}\n\
         stages:\n  s: {{from: [{inputs}], processors: [{step}], to: T.out, breaker: false, retry: {{delays: [{delay}]}}}}"
    ));
}

#[test]
fn retries_outlive_the_removal_of_one_input_after_another() {
    let job = Job::new(Log::Kafka, "");
    configure_stage(&job, "T.a, T.b, T.c", FAIL_FLAGGED, "20s");
    let node = job.start(&[]);
    for (count, stream) in [(1, "b"), (2, "c")] {
        node.await_state("s", "running");
        job.send(stream, [bad(count)]);
        wait_until("the retry", || node.metric("catchment_retries_total", &[]) == Some(count as f64));
    }
    node.terminate().expect(0);

    configure_stage(&job, "T.a, T.b", "noop: {}", "20s");
    let node = job.start(&[]);
    node.await_state("s", "running");
    wait_until("the retry of c to be moved", || {
        job.kafka().read("s.retry.1").iter().filter(|it| it.value == Some(bad(2).into_bytes())).count() == 2
    });
    node.terminate().expect(0);
    configure_stage(&job, "T.a", "noop: {}", "20s");
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2]);
}

fn an_input_that_returns_has_missed_no_retry(log: Log) {
    let job = Job::new(log, "");
    for (id, inputs) in [(1, "T.a, T.b"), (2, "T.a"), (3, "T.a"), (4, "T.a, T.b")] {
        configure_stage(&job, inputs, FAIL_FLAGGED, "1ms");
        job.send("a", [bad(id)]);
        assert_eq!(job.drain().counts("s"), [0, 0, 1]);
    }
    assert_eq!(numbers(&job.read("!s"), "id"), [1, 2, 3, 4]);
}

on_both_logs!(an_input_that_returns_has_missed_no_retry);
