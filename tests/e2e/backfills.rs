//! A stage's `end`, relative times, and seeks of some topics or partitions.

use catchment_record::now_ms;
use serde_json::{Value, json};

use crate::harness::*;

/// 2020-01-01T00:00:00Z
const FIRST_DAY_MS: i64 = 1_577_836_800_000;
const DAY_MS: i64 = 86_400_000;

fn format_copy_stage(settings: &str) -> String {
    format!("stages: {{copy: {{from: T.in, to: T.out, {settings}}}}}")
}

fn get_lag(job: &Job) -> u64 {
    job.get_status()["stages"][0]["lag"].as_u64().unwrap()
}

/// Returns once the clock is past the timestamps of all records that have been sent, with that time in RFC 3339.
fn wait_for_next_millisecond() -> String {
    let time_ms = now_ms() + 1;
    wait_until("the clock to advance", || now_ms() >= time_ms);
    jiff::Timestamp::from_millisecond(time_ms).unwrap().to_string()
}

fn a_stage_reads_from_start_to_end_and_still_replays(log: Log) {
    // The sleep makes it a stage that buffers its records.
    let configure = |job: &Job, step: &str, range: &str| {
        job.rewrite(&format_copy_stage(&format!("processors: [sleep: {{duration: 1ms}}, {step}], {range}")));
    };
    let job = Job::new(log, &format_copy_stage(""));
    job.send("in", [good(0)]);
    let start = wait_for_next_millisecond();
    job.send("in", [good(1), bad(2), good(3)]);
    let range = format!("start: '{start}', end: '{}'", wait_for_next_millisecond());
    job.send("in", [good(4), good(5)]);
    configure(&job, "mutation: root.twice = this.n * 2", &range);
    assert_eq!((job.drain().counts("copy"), get_lag(&job)), ([2, 0, 1], 0));

    configure(&job, "noop: {}", &range);
    job.faults("replay", &["--all"]);
    assert_eq!(job.drain().counts("copy"), [1, 0, 0]);
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2, 3]);

    configure(&job, "noop: {}", "end: 2999-01-01");
    assert!(get_lag(&job) >= 2);
    assert_eq!(job.drain().counts("copy"), [2, 0, 0]);
}

fn a_relative_end_keeps_the_time_of_its_first_run(log: Log) {
    let job = Job::new(log, &format_copy_stage("start: 1h, end: latest"));
    job.send("in", [good(0), good(1)]);
    wait_for_next_millisecond();
    assert_eq!(job.drain().counts("copy"), [2, 0, 0]);
    // The stage finds its end at the offset that it has already committed.
    job.send("in", [good(2)]);
    wait_for_next_millisecond();
    assert_eq!((job.drain().counts("copy"), get_lag(&job)), ([0, 0, 0], 0));
}

fn a_stateful_stage_drains_to_its_end(log: Log) {
    let stage = "processors: [{dedupe: {key: '${! this.id }', within: 1h}}], tombstones: drop";
    let job = Job::new(log, &format_copy_stage(stage));
    job.send("in", [good(0), good(0), good(1)]);
    job.rewrite(&format_copy_stage(&format!("{stage}, end: '{}'", wait_for_next_millisecond())));
    job.send("in", [good(2)]);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [0, 1]);
}

#[track_caller]
fn run_seek(job: &Job, arguments: &str, status: i32) -> Ended {
    let arguments: Vec<_> = ["copy", "--json"].into_iter().chain(arguments.split(' ')).collect();
    job.spawn("seek", &arguments, "").wait().expect(status)
}

fn a_seek_moves_only_the_selected_partitions(log: Log) {
    let job = Job::new(
        log,
        "streams: {a: {topic: T.a, partitions: 1}, T.b: {partitions: 2}}\nstages: {copy: {from: [a, T.b], to: T.out}}",
    );
    job.send("a", (0..4).map(good));
    let keyed_rows: String = (10..20).map(|id| good(id) + "\n").collect();
    job.spawn("send", &["T.b", "--key", "id"], keyed_rows).wait().expect(0);
    job.drain();
    let second_partition: Vec<_> = job.read("b").into_iter().filter(|record| record.partition == 1).collect();
    assert!((1..10).contains(&second_partition.len()));

    let plan: Value = run_seek(&job, "--topic a --offset 2 --dry-run", 0).lines().remove(0);
    let from = plan["partitions"][0]["from"].as_u64().unwrap();
    assert_eq!(plan["partitions"], json!([{"topic": job.expand("T.a"), "partition": 0, "from": from, "to": 2}]));
    assert_eq!((&plan["repeated"], &plan["skipped"], get_lag(&job)), (&json!(from - 2), &json!(0), 0));
    assert_has(&run_seek(&job, "--topic a --offset 2", 1).stderr, &["must be paused"]);

    job.spawn("pause", &["copy"], "").wait().expect(0);
    for (arguments, cause) in [
        ("--offset 2", "select it with --topic"),
        ("--offset 2 --topic T.b", "select one with --partition"),
        ("--offset 99 --topic a", "give one from 0 to"),
        ("--to 10m --partition 2", "no selected topic has partition 2"),
        ("--to 10m --topic T.c", "does not read"),
    ] {
        assert_has(&run_seek(&job, arguments, 1).stderr, &[cause]);
    }
    run_seek(&job, "--offset 2 --to latest", 2);
    assert_has(&run_seek(&job, "--to +2h", 2).stderr, &["a duration before now"]);
    run_seek(&job, "--topic a --offset 2", 0);
    assert_eq!(
        run_seek(&job, "--partition 1 --to 10m", 0).lines()[0]["offsets"],
        json!({job.expand("T.b"): [null, 0]})
    );
    job.spawn("resume", &["copy"], "").wait().expect(0);
    job.drain();
    let mut expected: Vec<_> = (0..4).chain(10..20).chain([2, 3]).chain(numbers(&second_partition, "id")).collect();
    expected.sort_unstable();
    assert_eq!(numbers(&job.read("out"), "id"), expected);
}

on_both_logs!(
    a_stage_reads_from_start_to_end_and_still_replays,
    a_relative_end_keeps_the_time_of_its_first_run,
    a_stateful_stage_drains_to_its_end,
    a_seek_moves_only_the_selected_partitions,
);

/// A marker has the time of its commit, so the broker's lookup finds it before the records that are past `end`.
#[test]
fn transaction_markers_and_aborted_records_do_not_end_a_backfill() {
    let job = Job::new(Log::Kafka, &format_copy_stage("start: 2020-01-02, end: 2020-01-04"));
    job.kafka().create("in", 1, &[]);
    let create_record = |id, day: i64| Record { timestamp: FIRST_DAY_MS + day * DAY_MS, ..Record::of(good(id)) };
    job.kafka().transact("in", &[create_record(0, 0), create_record(1, 1)], true);
    job.kafka().transact("in", &[create_record(2, 9)], false);
    job.kafka().transact("in", &[create_record(3, 2), create_record(4, 3), create_record(5, 2)], true);
    job.drain();
    assert_eq!((numbers(&job.read("out"), "id"), get_lag(&job)), (vec![1, 3], 0));
    assert_eq!(job.kafka().offsets("copy", "in"), [6]);
}
