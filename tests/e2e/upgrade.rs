//! Data that release 0.1.0 stored, as `tests/upgrade/record_fixture.py` recorded it.
//!
//! | Ids | State |
//! |---|---|
//! | 0 to 9 | Written |
//! | 10 to 19 | Faulted and discarded |
//! | 20 to 29 | Faulted, replayed and faulted again |
//! | 30 to 39 | Faulted, and waiting in the replay topic |
//! | 40 to 49 | Faulted |
//! | 50 to 59 | Waiting in the second retry topic |
//! | 60 to 69 | Not yet read |

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use crate::harness::*;

const FIXTURE_NAME: &str = "upgrade";

#[derive(Deserialize)]
struct TopicDump {
    name: String,
    end_offsets: Vec<i64>,
    /// By group and partition.
    committed: BTreeMap<String, BTreeMap<i32, i64>>,
    records: Vec<Value>,
}

fn get_fixture_path(file_name: &str) -> PathBuf {
    root().join("tests/upgrade/0.1.0").join(file_name)
}

/// Gives each record its recorded offset. A transaction marker takes one offset, and an aborted record another.
fn restore_partition(job: &Job, topic: &str, dump: &TopicDump, partition: i32) {
    let listings = dump.records.iter().filter(|listing| listing["partition"] == partition);
    let records: BTreeMap<_, _> = listings
        .map(|listing| (listing["offset"].as_i64().unwrap(), Record::from_listing(&listing.to_string())))
        .collect();
    let (mut next, end) = (0, dump.end_offsets[partition as usize]);
    while next < end {
        let run: Vec<_> = (next..).map_while(|offset| records.get(&offset).cloned()).collect();
        let gap_end = records.range(next..).next().map_or(end, |(offset, _)| *offset);
        match run.len() as i64 {
            0 => {
                let filler = Record { partition, ..Record::of("aborted").with_key("aborted") };
                job.kafka().transact(topic, &vec![filler; (gap_end - next - 1) as usize], false);
                next = gap_end;
            }
            length if next + length == end => return job.kafka().produce(topic, &run),
            length => {
                job.kafka().transact(topic, &run, true);
                next += length + 1;
            }
        }
        wait_until("the transaction marker", || job.kafka().ends(topic)[partition as usize] == next);
    }
}

fn restore_kafka(job: &Job) {
    let text = std::fs::read_to_string(get_fixture_path("kafka.jsonl")).unwrap();
    let prefix = job.expand("T.");
    for line in text.replace(FIXTURE_NAME, &job.name).lines() {
        let dump: TopicDump = serde_json::from_str(line).unwrap();
        let (topic, partition_count) = (dump.name.strip_prefix(&prefix).unwrap(), dump.end_offsets.len() as i32);
        let cleanup_policy = if topic == "control" { "compact" } else { "delete" };
        let settings = [("retention.ms", "-1"), ("cleanup.policy", cleanup_policy), ("max.message.bytes", "2000000")];
        job.kafka().create(topic, partition_count, &settings);
        (0..partition_count).for_each(|partition| restore_partition(job, topic, &dump, partition));
        for (group, offsets) in dump.committed.iter().filter(|(_, offsets)| !offsets.is_empty()) {
            job.kafka().commit_offsets(group.strip_prefix(&prefix).unwrap(), topic, offsets);
        }
    }
}

/// Returns a job on the recorded data, whose stage no longer fails any record.
fn restore_job(log: Log) -> Job {
    let mut job = Job::new(log, "");
    match log {
        Log::Kafka => restore_kafka(&job),
        Log::Embedded => {
            job.name = FIXTURE_NAME.to_owned();
            let data_directory = job.directory.path().join(".catchment").join(FIXTURE_NAME);
            std::fs::create_dir_all(&data_directory).unwrap();
            std::fs::copy(get_fixture_path("log.sqlite"), data_directory.join("log.sqlite")).unwrap();
        }
    }
    job.rewrite("stages:\n  sort: {from: T.in, to: T.out, retry: {delays: [1ms, 20s]}}");
    job
}

fn list_written_ids(job: &Job) -> Vec<u64> {
    let mut ids: Vec<_> = job.read("out").iter().map(|record| record.json()["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn each_record_that_release_0_1_left_settles_once(log: Log) {
    let job = restore_job(log);
    assert_eq!(list_written_ids(&job), (0..10).collect::<Vec<_>>());
    assert_eq!(job.states(&[]), [20, 10, 10]);

    assert_eq!(job.drain().counts("sort"), [30, 0, 0]);
    assert_eq!(list_written_ids(&job), (0..10).chain(30..40).chain(50..70).collect::<Vec<_>>());

    job.faults("replay", &["--all"]);
    assert_eq!(job.drain().counts("sort"), [20, 0, 0]);
    assert_eq!(job.drain().counts("sort"), [0, 0, 0]);
    assert_eq!(list_written_ids(&job), (0..10).chain(20..70).collect::<Vec<_>>());
    assert_eq!(job.states(&[]), [0, 30, 10]);
}

fn a_replay_before_the_first_upgraded_node_starts_settles_once(log: Log) {
    let job = restore_job(log);
    job.faults("replay", &["--all"]);
    assert_eq!(job.drain().counts("sort"), [50, 0, 0]);
    assert_eq!(list_written_ids(&job), (0..10).chain(20..70).collect::<Vec<_>>());
}

#[test]
fn a_replay_that_release_0_1_settled_during_the_upgrade_is_not_repeated() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.send("in", [bad(1)]);
    job.drain();
    // Release 0.1 writes this row without `has_only_task_offsets`, and commits replays in a group of their own.
    let registration = job.expand(r#"{"group":"T.double","inputs":{"T.in":[]},"start":"earliest","retry_topics":0}"#);
    job.kafka().produce("control", &[Record::of(registration).with_key("stage/double")]);
    job.faults("replay", &["--all"]);
    job.kafka().commit_offsets("double.returns", "double.replay", &BTreeMap::from([(0, 1)]));
    assert_eq!(job.drain().counts("double"), [0, 0, 0]);
}

on_both_logs!(
    each_record_that_release_0_1_left_settles_once,
    a_replay_before_the_first_upgraded_node_starts_settles_once
);
