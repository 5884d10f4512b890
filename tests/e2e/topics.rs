//! The topics that `run` makes, those that it refuses, and where a stage starts in them.

use crate::harness::*;

#[test]
fn made_topics_have_the_inputs_partitions_and_expire_nothing_unread() {
    let job = Job::new(Log::Kafka, &format!("streams: {{T.errors: {{partitions: 2}}}}{DOUBLE}{COLLECT}"));
    let kafka = job.kafka();
    kafka.create("in", 3, &[]);
    job.drain();
    let thirty_days = (30 * 86_400_000_i64).to_string();
    for (topic, partitions, retention) in
        [("out", 3, "-1"), ("errors", 2, "-1"), ("double.faults", 3, &thirty_days), ("errors.faults", 3, &thirty_days)]
    {
        assert_eq!(
            (kafka.partitions(topic), &*kafka.setting(topic, "retention.ms")),
            (partitions, retention),
            "{topic}"
        );
        assert_eq!(kafka.setting(topic, "cleanup.policy"), "delete");
    }
}

#[test]
fn a_compacted_fault_topic_is_refused_at_the_start() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("double.faults", 1, &[("cleanup.policy", "compact")]);
    job.send("in", [bad(1)]);
    assert_has(&job.try_drain(&[]).expect(1).stderr, &[&job.expand("T.double.faults"), "cleanup.policy=delete"]);
    assert_eq!(job.kafka().offsets("double", "in"), [0]);
}

fn a_missing_input_stops_run(log: Log) {
    let job = Job::new(log, DOUBLE);
    assert_has(&job.start(&[]).wait().expect(1).stderr, &[&job.expand("T.in"), "--input"]);
    if log == Log::Kafka {
        assert_eq!([job.kafka().partitions("in"), job.kafka().partitions("out")], [0, 0]);
    }
}

#[test]
fn offsets_that_retention_has_overtaken_stop_the_stage() {
    let job = Job::new(Log::Kafka, DOUBLE);
    let produce =
        |ids: std::ops::Range<u64>| job.kafka().produce("in", &ids.map(good).map(Record::of).collect::<Vec<_>>());
    job.kafka().create("in", 1, &[]);
    produce(0..10);
    job.drain();
    produce(10..40);
    job.kafka().delete_before("in", 27);

    let summary = Summary::of(&job.try_drain(&[]).expect(1));
    assert_has(summary.stage("double")["stopped"].as_str().unwrap(), &["17 "]);
    assert_eq!((job.read("out").len(), job.kafka().offsets("double", "in")), (10, vec![10]));
}

#[test]
fn a_new_stage_starts_at_the_earliest_record_that_is_left() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[0, 1, 2].map(good).map(Record::of));
    job.kafka().delete_before("in", 2);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [2]);
}

fn start_latest_applies_only_the_first_time(log: Log) {
    let job = Job::new(log, &format!("{DOUBLE}    start: latest"));
    job.send("in", [good(1), bad(2)]);
    assert_eq!(job.drain().counts("double"), [0, 0, 0]);
    job.send("in", [good(3)]);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [3]);
}

#[test]
fn start_at_a_time_passes_over_older_records() {
    let job = Job::new(Log::Kafka, &format!("{DOUBLE}    start: 2013-01-01T10:00:00Z"));
    job.kafka().create("in", 2, &[("retention.ms", "-1")]);
    let at =
        |partition, id: u64| Record { partition, timestamp: 1_357_034_399_998 + id as i64, ..Record::of(good(id)) };
    job.kafka().produce("in", &[at(1, 0), at(0, 1), at(0, 2), at(0, 3)]);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [2, 3]);
}

on_both_logs!(a_missing_input_stops_run, start_latest_applies_only_the_first_time);
