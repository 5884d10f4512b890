//! Triage of other tools' dead-letter topics, with no topology.

mod access;
mod collecting;
mod console;
mod reading;
mod real_tools;
mod replaying;

use serde_json::Value;

use crate::harness::*;

const PAGE: &str = "docs/dead-letter-topics.md";

/// A job whose topics `in` and `dlq` have `partition_count` partitions. Its topology is not used.
fn create_job(partition_count: i32) -> Job {
    let job = Job::new(Log::Kafka, "");
    ["in", "dlq"].into_iter().for_each(|topic| job.kafka().create(topic, partition_count, &[]));
    job
}

/// The dead letter that Kafka Connect writes for `original`, which it has read at `offset` of the topic `in`.
fn create_letter(job: &Job, original: &Record, offset: usize, message: &str) -> Record {
    let headers = [
        ("topic", job.expand("T.in")),
        ("partition", original.partition.to_string()),
        ("offset", offset.to_string()),
        ("connector.name", "sink".to_owned()),
        ("exception.class.name", "shop.BadOrder".to_owned()),
        ("exception.message", message.to_owned()),
        ("exception.stacktrace", format!("shop.BadOrder: {message}\n\tat shop.Sink.put(Sink.java:7)\n")),
    ];
    headers.iter().fold(original.clone(), |record, (name, value)| {
        record.with_header(&format!("__connect.errors.{name}"), Some(value.as_bytes()))
    })
}

/// Writes `originals` to the empty topic `in`, and a dead letter of each to `dlq`. Returns the dead letters.
fn fail_records(job: &Job, originals: &[Record]) -> Vec<Record> {
    let create = |(offset, original)| create_letter(job, original, offset, &format!("order {offset} is invalid"));
    let letters: Vec<_> = originals.iter().enumerate().map(create).collect();
    job.kafka().produce("in", originals);
    job.kafka().produce("dlq", &letters);
    letters
}

fn spawn_faults(job: &Job, verb: &str, arguments: &[&str]) -> Process {
    let mut command =
        job.command(&[&["faults", verb, "--topic", "T.dlq", "--brokers", &bootstrap()], arguments].concat());
    Process::spawn(&mut command, "")
}

/// The lines that `catchment faults VERB --topic T.dlq --json` prints. It must succeed.
#[track_caller]
fn run_faults(job: &Job, verb: &str, arguments: &[&str]) -> Vec<Value> {
    spawn_faults(job, verb, &[arguments, &["--json"]].concat()).wait().expect(0).lines()
}

/// How many dead letters are open, replayed and discarded.
#[track_caller]
fn count_states(job: &Job) -> [u64; 3] {
    let groups = run_faults(job, "list", &[]);
    ["open", "replayed", "discarded"].map(|state| groups.iter().map(|group| group[state].as_u64().unwrap()).sum())
}

fn list_header_names(record: &Record) -> Vec<&str> {
    record.headers.iter().map(|(name, _)| name.as_str()).collect()
}
