//! Programs of a user's own: processors in Rust, and consumers of faults.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

const EXAMPLES: &str = "crates/catchment/examples";

#[test]
fn a_program_with_one_more_processor_has_the_whole_command_line() {
    let source = std::fs::read_to_string(root().join(EXAMPLES).join("mask.rs")).unwrap();
    assert!(source.ends_with(&blocks("docs/extending.md", "rust")[0]), "the manual shows the example as it is");

    let mut job = Job::new(Log::Embedded, "stages: {hide: {from: T.in, processors: [mask: {field: card}], to: T.out}}");
    assert_has(&job.spawn("check", &[], "").wait().expect(2).stderr, &["unknown processor \"mask\""]);
    job.binary.set_file_name("examples/mask");
    assert_has(&job.call(&["schema"], "").expect(0).stdout, &["The field to hide."]);
    job.send("in", [r#"{"id":1,"card":"4111"}"#, "[]"]);
    assert_eq!(job.drain().counts("hide"), [1, 0, 1]);
    assert_eq!(texts(&job.read("out")), [r#"{"id":1,"card":"****"}"#]);
    assert_eq!(job.read("!hide")[0].fault().envelope.name, "mask");
}

fn a_panic_faults_just_its_record_and_its_text_reaches_no_log(log: Log) {
    let job = Job::new(log, "stages: {own: {from: T.in, processors: [panic_at: poison], to: T.out}}")
        .with_injected_faults("");
    job.send("in", [good(1), r#"{"poison":"confidential"}"#.into(), good(3)]);
    let node = job.start(&["--log-level", "trace"]);
    node.await_settled("own", 3);
    job.send("in", [good(4)]);
    node.await_settled("own", 4);
    assert_eq!(node.metric("catchment_actor_restarts_total", &[]), Some(0.0));
    let (metrics, ended) = (node.get("/metrics").1, node.terminate().expect(0));
    assert_eq!(numbers(&job.read("out"), "id"), [1, 3, 4]);
    let [fault] = job.read_exactly("!own");
    let envelope = fault.fault().envelope;
    assert_eq!((&*envelope.kind, &*envelope.what), ("panic", "the processor panicked"));
    assert_has(&ended.stderr, &["panicked at"]);
    let shown = [metrics, ended.stdout, ended.stderr].concat();
    assert!(!shown.contains("confidential") && !shown.contains("cannot take"), "{shown}");
}

on_both_logs!(a_panic_faults_just_its_record_and_its_text_reaches_no_log);

/// Has a consumer read a fault topic in which an aborted fault lies between committed ones.
fn check_consumer(consumer: impl FnOnce(&Job) -> Command) {
    let job = Job::new(Log::Kafka, "stages: {s: {from: T.in, processors: [fail: {message: no, code: 17}], to: T.out}}");
    let originals = [r#"{ "a": {"_error":{}} } "#, "{}", "not JSON"];
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &originals[..2].iter().map(Record::of).collect::<Vec<_>>());
    job.drain();
    let aborted = Record::of(job.read("!s")[0].text().replace("17", "99"));
    job.kafka().transact("s.faults", &[aborted], false);
    job.kafka().produce("in", &[Record::of(originals[2])]);
    job.drain();

    let mut command = consumer(&job);
    let process = Process::spawn(command.args([bootstrap(), job.expand("T.s.faults"), job.expand("T.reader")]), "");
    let printed = wait_for("the last fault", || {
        Some(process.output()).filter(|it| it.contains("not JSON") && it.ends_with('\n'))
    });
    let row = |(at, original)| json!({"id": job.expand(&format!("s/T.in/0/{at}/1")), "code": 17, "what": "no", "original": original});
    let rows: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(rows, originals.into_iter().enumerate().map(row).collect::<Vec<_>>());
}

#[test]
fn the_rust_consumer_reads_committed_faults_only() {
    check_consumer(|job| Command::new(job.binary.with_file_name("examples/consume_faults")));
}

#[test]
fn the_python_consumer_reads_committed_faults_only() {
    let mut python = Command::new(std::env::var("PYTHON").expect("this test needs confluent-kafka: use tests/run"));
    python.arg(root().join(EXAMPLES).join("consume_faults.py"));
    check_consumer(|_| python);
}
