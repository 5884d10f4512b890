//! The example of each system whose handling of failure Catchment follows, as its file in `topology/` has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::*;

/// A service that fails a body with `broken` in it, and never answers one with `slow`.
fn service() -> Service {
    Service::echo(|body| {
        while body.contains("slow") {
            std::thread::park();
        }
        if body.contains("broken") { 502 } else { 200 }
    })
}

fn example(log: Log, file: &str, service: &Service) -> Job {
    let text = std::fs::read_to_string(root().join("topology").join(file)).unwrap();
    let name = text.lines().find_map(|line| line.strip_prefix("name: ")).unwrap();
    let mut job = Job::new(log, &text.replace(&format!("name: {name}\n"), "").replace(&format!("{name}."), "T."));
    job.environment = vec![("LISTEN", "127.0.0.1:0".into()), ("SERVICE_URL", service.url.clone())];
    job
}

fn try_catch_describes_the_failure_of_either_resource(log: Log) {
    let job = example(log, "try_catch.yaml", &service());
    job.send("in", [r#"{"price":2,"quantity":3,"customer":"ann"}"#, r#"{"price":2}"#, r#"{"price":2,"quantity":3}"#]);
    assert_eq!(job.drain().counts("process"), [3, 0, 0]);
    let [good, first, second] = job.read_exactly("out");
    assert_eq!(good.text(), r#"{"price":2,"quantity":3,"customer":"ANN","total":6}"#);
    for (record, field) in [(first, "this.quantity"), (second, "this.customer")] {
        assert!(record.text().starts_with("failed to process: ") && record.text().contains(field), "{}", record.text());
        assert_eq!(record.headers, []);
    }
}

fn the_gateway_gives_the_response_or_500_with_the_message(log: Log) {
    let job = example(log, "http_gateway.yaml", &service());
    let node = job.start(&[]);
    let client = Client::of(&node);
    assert_eq!(client.post("/orders", r#"{"id":1}"#).parts(), (200, r#"{"id":1}"#));
    let failed = client.post("/orders", "broken");
    assert_eq!(failed.status, 500);
    let message = failed.json()["message"].as_str().unwrap().to_owned();
    assert_has(&message, &["502"]);
    assert_has(&node.terminate().expect(0).stderr, &[&format!("handled a failure: {message}")]);
    assert_eq!(job.read("!forward"), []);
}

fn a_try_with_no_input_is_called_once_at_start(log: Log) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let service = Service::echo(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        200
    });
    let job = example(log, "call_at_start.yaml", &service);
    assert_eq!([job.drain().counts("announce"), job.drain().counts("announce")], [[1, 0, 0], [0, 0, 0]]);
    assert_eq!(texts(&job.read("out")), [r#"{"event":"started"}"#]);
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

fn a_catch_records_the_failure_or_branches_on_its_text(log: Log) {
    let job = example(log, "catch.yaml", &service());
    job.send("builds", [r#"{"app":"fine"}"#, r#"{"app":"broken"}"#]);
    job.send("checks", [r#"{"bar":"slow"}"#, r#"{"bar":"broken"}"#]);
    let run = job.try_drain(&[]).expect(0);
    assert_has(&run.stderr, &["Build step failed: ", "502", "Bar service is slow, carrying on without it"]);
    assert_eq!(texts(&job.read("built")), [r#"{"app":"fine","release":true}"#, r#"{"app":"broken","release":false}"#]);
    assert_eq!(texts(&job.read("checked")), [r#"{"bar":"slow"}"#]);
    let [fault] = job.read_exactly("!check");
    assert_has(&fault.fault().envelope.what, &["Bar service call failed: ", "502"]);
}

fn the_collector_flattens_the_error_into_the_record(log: Log) {
    let job = example(log, "error_collector.yaml", &service());
    job.send("in", [r#"{"A":10,"B":20}"#, r#"{"A":20,"B":10}"#]);
    job.drain();
    assert_eq!(texts(&job.read("errors")), [r#"{"A":10,"B":20,"errMsg":"invalid","errCode":17,"errStage":"parser"}"#]);
    assert_eq!(texts(&job.read("out")), [r#"{"A":20,"B":10}"#]);
}

fn the_last_error_ends_with_its_stage_unless_it_is_copied(log: Log) {
    let job = Job::new(
        log,
        "stages:
  first:
    from: T.in
    processors: [fail: {message: broken}, catch: [mutation: meta copy = @_last_error]]
    to: T.between
  second:
    from: T.between
    processors: [mapping: 'root = [@_last_error, @copy]']
    to: T.out",
    );
    job.send("in", ["{}"]);
    job.drain();
    assert_eq!(texts(&job.read("out")), [r#"[null,"broken"]"#]);
}

fn an_output_that_its_topic_refuses_is_undone(log: Log) {
    // The second step makes the stage one that waits.
    for last in ["noop: {}", "sleep: {duration: 1ms}"] {
        let undo = "[log: {message: 'undid ${! this.id }: ${! error() }'}]";
        let job = Job::new(
            log,
            &format!(
                "streams: {{T.out: {{config: {{cleanup.policy: compact}}}}}}
stages:
  book:
    from: T.in
    tombstones: drop
    processors: [{{mutation: 'meta kafka_key = this.key', undo: {undo}}}, {last}]
    to: T.out"
            ),
        );
        job.send("in", [r#"{"id":1,"key":"k"}"#, r#"{"id":2}"#]);
        let run = job.try_drain(&[]).expect(0);
        assert_eq!(Summary::of(&run).counts("book"), [1, 0, 1]);
        assert_has(&run.stderr, &["undid 2: cannot write to topic"]);
        assert_eq!(run.stderr.matches("undid").count(), 1);
        assert_eq!(job.read("!book")[0].fault().envelope.kind, "refused");
    }
}

on_both_logs!(
    try_catch_describes_the_failure_of_either_resource,
    the_gateway_gives_the_response_or_500_with_the_message,
    a_try_with_no_input_is_called_once_at_start,
    a_catch_records_the_failure_or_branches_on_its_text,
    the_collector_flattens_the_error_into_the_record,
    the_last_error_ends_with_its_stage_unless_it_is_copied,
    an_output_that_its_topic_refuses_is_undone,
);
