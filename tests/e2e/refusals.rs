//! An output that the broker refuses faults its own input, and no other.

use std::time::SystemTime;

use crate::harness::*;

const ANY_TIME: (&str, &str) = ("message.timestamp.after.max.ms", "9223372036854775807");

#[derive(Clone, Copy, PartialEq)]
enum Set {
    BeforeTheStart,
    WhileRunning,
}

/// Sends 40 records of which `spoil` makes three unfit for an output topic with this setting.
fn check(set: Set, setting: (&str, &str), kind: &str, spoil: impl Fn(Record) -> Record) {
    let (job, spoilt) = (Job::new(Log::Kafka, DOUBLE), [7, 8, 40]);
    let kafka = job.kafka();
    kafka.create("in", 1, &[ANY_TIME]);
    kafka.create("out", 2, &[if set == Set::BeforeTheStart { setting } else { ANY_TIME }]);
    let record = |id| Record::of(good(id)).with_key(id.to_string());
    let node = job.start(&[]);
    kafka.produce("in", &[record(0)]);
    node.await_settled("double", 1);
    if set == Set::WhileRunning {
        kafka.reconfigure("out", setting);
    }
    let input = (1..=40).map(|id| if spoilt.contains(&id) { spoil(record(id)) } else { record(id) });
    kafka.produce("in", &input.collect::<Vec<_>>());
    node.await_settled("double", 41);
    kafka.produce("in", &[record(41)]);
    node.await_settled("double", 42);

    assert_eq!(numbers(&job.read("out"), "id"), (0..42).filter(|id| !spoilt.contains(id)).collect::<Vec<_>>());
    let faults = job.read("!double");
    assert_eq!(numbers(&faults, "id"), spoilt);
    for record in faults {
        assert_eq!(record.fault().envelope.kind, kind);
    }
    assert_eq!(node.metric("catchment_records_total", &[("outcome", "faulted")]), Some(3.0));
}

fn no_key(set: Set) {
    check(set, ("cleanup.policy", "compact"), "refused", |record| Record { key: None, ..record });
}

fn too_far_ahead(set: Set) {
    let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 + 86_400_000;
    check(set, ("message.timestamp.after.max.ms", "60000"), "refused", |record| Record { timestamp, ..record });
}

fn too_large(set: Set) {
    let padding = Random(3).bytes(30_000);
    check(set, ("max.message.bytes", "20000"), "too_large", |record| record.with_header("padding", Some(&padding)));
}

#[test]
fn no_key_for_a_compacted_topic() {
    no_key(Set::BeforeTheStart);
}

#[test]
fn no_key_for_a_topic_that_becomes_compacted() {
    no_key(Set::WhileRunning);
}

#[test]
fn a_timestamp_too_far_ahead() {
    too_far_ahead(Set::BeforeTheStart);
}

#[test]
fn a_timestamp_too_far_ahead_for_a_new_setting() {
    too_far_ahead(Set::WhileRunning);
}

#[test]
fn a_record_over_the_limit() {
    too_large(Set::BeforeTheStart);
}

#[test]
fn a_record_over_a_lowered_limit() {
    too_large(Set::WhileRunning);
}

#[test]
fn the_embedded_log_refuses_as_kafka_would() {
    let streams = "streams: {T.out: {config: {cleanup.policy: compact, max.message.bytes: 20000}}}";
    let job = Job::new(Log::Embedded, &format!("{streams}{DOUBLE}"));
    let large = format!(r#"{{"id":2,"n":2,"text":"{}"}}"#, Random(1).letters(60_000));
    job.spawn("send", &["T.in", "--key", "id"], [&good(1), &large, r#"{"n":3}"#].join("\n")).wait().expect(0);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [1]);
    let mut kinds = job.read_exactly::<2>("!double").map(|record| record.fault().envelope.kind.into_owned());
    kinds.sort();
    assert_eq!(kinds, ["refused", "too_large"]);
}
