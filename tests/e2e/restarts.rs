//! A worker that fails is started again, unless that cannot help.

use crate::harness::*;

fn a_worker_that_panics_resumes_from_its_last_commit(log: Log) {
    let job = Job::new(log, DOUBLE).with_injected_faults("panic-once");
    job.send("in", (0..100).map(good));
    let node = job.start(&[]);
    node.await_settled("double", 100);
    assert_eq!(node.metric("catchment_actor_restarts_total", &[]), Some(1.0));
    node.await_state("double", "running");
    assert_eq!(numbers(&job.read("out"), "id"), (0..100).collect::<Vec<_>>());
    assert!(node.log().contains("the worker panicked") && !node.log().contains("\"twice\""), "{}", node.log());
}

#[test]
fn a_worker_that_always_panics_stops_its_stage() {
    let job = Job::new(Log::Embedded, DOUBLE).with_injected_faults("panic-always");
    job.send("in", [good(1)]);
    let summary = Summary::of(&job.try_drain(&[]).expect(1));
    assert_eq!(summary.stage("double")["stopped"], "the worker panicked 5 times in a row");
}

on_both_logs!(a_worker_that_panics_resumes_from_its_last_commit);
