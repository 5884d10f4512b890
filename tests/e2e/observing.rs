//! What other people's tools see: records, metrics, health and logs.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;

#[test]
fn kcat_reads_the_outputs_and_the_faults() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.send("in", [good(1), bad(2)]);
    job.drain();
    let kcat = |topic: &str| {
        // This waits for the commit's markers, without which kcat would find the end too soon.
        job.kafka().read(topic);
        let mut command = Command::new("kcat");
        command.args(["-F", "/dev/null", "-C", "-e", "-q", "-X", "isolation.level=read_committed", "-b", &bootstrap()]);
        Process::spawn(command.args(["-t", &job.kafka().name(topic)]), "").wait().expect(0).stdout
    };
    assert_eq!(kcat("out"), "{\"id\":1,\"n\":1,\"twice\":2}\n");
    let fault: Value = serde_json::from_str(&kcat("double.faults")).unwrap();
    assert_eq!((&fault["id"], &fault["_error"]["stage"]), (&2.into(), &"double".into()));
}

fn metrics_count_what_is_committed_and_pass_promtool(log: Log) {
    let topology = "
stages:
  double:
    from: T.in
    processors:
      - try_catch: {processors: [{mutation: root.share = 10 / this.id}], catch: [{mapping: root = deleted()}]}
      - {label: times_two, mutation: root.twice = this.n * 2}
    to: T.out
";
    let job = Job::new(log, topology);
    job.send("in", [good(0), good(1), good(2), good(3), bad(4), bad(5)]);
    let node = job.start(&[]);
    node.await_settled("double", 6);

    let metric = |name: &str, labels: &[(&str, &str)]| {
        node.metric(&format!("catchment_{name}"), &[&[("topology", &*job.name), ("stage", "double")], labels].concat())
    };
    let counts = ["written", "dropped", "faulted"].map(|outcome| metric("records_total", &[("outcome", outcome)]));
    assert_eq!(counts, [Some(3.0), Some(1.0), Some(2.0)]);
    wait_until("the rest of that commit's metrics", || {
        metric("faults_total", &[("kind", "mapping"), ("processor", "times_two")]) == Some(2.0)
            && metric("errors_caught_total", &[]) == Some(1.0)
            && metric("commits_total", &[]) >= Some(1.0)
            && metric("commit_duration_seconds_count", &[]) >= Some(1.0)
            && metric("lag_records", &[]) == Some(0.0)
    });
    assert_eq!([metric("actor_restarts_total", &[]), metric("stage_state", &[])], [Some(0.0), Some(1.0)]);
    assert!(metric("delay_seconds", &[]).is_some() && node.metric("process_resident_memory_bytes", &[]).is_some());
    Process::spawn(Command::new("promtool").args(["check", "metrics"]), node.get("/metrics").1).wait().expect(0);
}

fn a_node_is_alive_at_once_and_ready_when_it_has_joined(log: Log) {
    let job = Job::new(log, &format!("streams: {{T.in: {{}}}}{DOUBLE}"));
    let node = job.start(&[]);
    assert_eq!(node.get("/healthz").0, 200);
    wait_until("readiness", || node.get("/readyz").0 == 200);
    if log == Log::Kafka {
        assert_eq!(job.kafka().members("double"), 1);
    }
    assert_eq!(node.get("/nothing").0, 404);
    node.terminate().expect(0);
}

#[test]
fn a_node_is_not_ready_while_it_waits_to_join() {
    // The group cannot form again until the dead member's session ends, and that outlasts the test.
    let job = Job::new(Log::Kafka, &format!("kafka: {{properties: {{session.timeout.ms: 200000}}}}{DOUBLE}"));
    job.send("in", [good(1)]);
    let first = job.start(&["--node-id", "first"]);
    first.await_settled("double", 1);
    first.kill();
    let second = job.start(&["--node-id", "second"]);
    wait_until("the second node to ask to join", || job.kafka().members("double") == 2);
    assert_eq!([second.get("/healthz").0, second.get("/readyz").0], [200, 503]);
}

#[test]
fn logs_can_be_json_and_repeats_of_one_cause_are_limited() {
    let job = Job::new(Log::Embedded, &format!("{DOUBLE}    on_error: log"));
    job.send("in", (0..2000).map(bad));
    let log = job.try_drain(&["--log-format", "json"]).expect(0).stderr;
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|line| line.is_object()), "{line}");
    }
    assert!((1..100).contains(&log.matches("stages.double.processors.0").count()), "{log:.4000}");
}

fn lag_and_delay_include_the_records_that_wait_out_an_outage(log: Log) {
    let service = Service::echo(|_| 503);
    let job = Job::new(
        log,
        &format!("stages: {{call: {{from: T.in, processors: [http: {{url: '{}'}}], to: T.out}}}}", service.url),
    );
    job.send("in", (0..60).map(good));
    let node = job.start(&[]);
    node.await_state("call", "waiting");
    wait_until("the lag and the delay", || {
        node.metric("catchment_partition_lag_records", &[("partition", "0")]) >= Some(60.0)
            && node.metric("catchment_delay_seconds", &[]) >= Some(1.0)
    });
}

on_both_logs!(
    lag_and_delay_include_the_records_that_wait_out_an_outage,
    metrics_count_what_is_committed_and_pass_promtool,
    a_node_is_alive_at_once_and_ready_when_it_has_joined
);
