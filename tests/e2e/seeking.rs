//! After a seek a record has at most one open fault, and its waiting retry or replay does not write it twice.

use serde_json::Value;

use crate::harness::*;

const FAIL_ALL: &str = "fail: {message: rejected}";
const PASS_ALL: &str = "noop: {}";

fn configure_stage(job: &Job, step: &str, settings: &str) {
    job.rewrite(&format!(
        "streams: {{T.a: {{partitions: 1}}, T.b: {{partitions: 1}}}}\n\
         stages:\n  s: {{from: [T.a, T.b], processors: [{step}], to: T.out, breaker: false, {settings}}}"
    ));
}

/// Returns a job in which the records of `a` with these ids have faulted.
fn create_job(log: Log, ids: std::ops::Range<u64>) -> Job {
    let job = Job::new(log, "");
    configure_stage(&job, FAIL_ALL, "");
    job.send("a", ids.map(good));
    job.drain();
    job
}

#[track_caller]
fn seek(job: &Job, target: &str) {
    for (verb, arguments) in [("pause", &["s"][..]), ("seek", &["s", "--to", target]), ("resume", &["s"])] {
        job.spawn(verb, arguments, "").wait().expect(0);
    }
}

/// Runs the stage without faults up to the record with `id`, at which it stops.
#[track_caller]
fn run_until(job: &Job, id: u64) {
    configure_stage(job, &format!("switch: [{{check: this.id == {id}, processors: [{FAIL_ALL}]}}]"), "on_error: stop");
    assert_has(&job.try_drain(&[]).stderr, &["stopped"]);
    configure_stage(job, PASS_ALL, "");
}

#[track_caller]
fn replay_all(job: &Job) -> u64 {
    job.faults("replay", &["--all"])[0]["replayed"].as_u64().unwrap()
}

#[track_caller]
fn drain_output(job: &Job) -> Vec<u64> {
    job.drain();
    numbers(&job.read("out"), "id")
}

fn list_open_ids(job: &Job) -> Vec<u64> {
    let parse = |fault: &Value| serde_json::from_str::<Value>(fault["value"].as_str().unwrap()).unwrap()["id"].as_u64();
    let mut ids: Vec<_> = job.faults("show", &[]).iter().map(|fault| parse(fault).unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn a_seek_after_the_fix_closes_the_faults(log: Log) {
    let job = create_job(log, 0..2);
    configure_stage(&job, PASS_ALL, "");
    seek(&job, "earliest");
    assert_eq!(job.states(&[]), [2, 0, 0]);
    job.drain();
    assert_eq!((job.states(&[]), replay_all(&job)), ([0, 2, 0], 0));
    assert_eq!(job.faults("show", &["--state", "replayed"])[0]["closed_by"], "seek");
    assert_eq!(drain_output(&job), [0, 1]);
}

fn a_seek_before_the_fix_leaves_one_open_fault_for_each_record(log: Log) {
    let job = create_job(log, 0..2);
    // The first pass's faults are at their second attempt, and the next pass's at their first.
    assert_eq!(replay_all(&job), 2);
    job.drain();
    seek(&job, "earliest");
    job.drain();
    assert_eq!((job.states(&[]), list_open_ids(&job)), ([2, 0, 0], vec![0, 1]));
    configure_stage(&job, PASS_ALL, "");
    assert_eq!((replay_all(&job), drain_output(&job)), (2, vec![0, 1]));
    assert_eq!(job.states(&[]), [0, 2, 0]);
}

fn a_replay_that_waits_during_a_seek_writes_nothing(log: Log) {
    let job = create_job(log, 0..2);
    configure_stage(&job, "sleep: {duration: 1ms}", "");
    job.faults("replay", &["--all", "--limit", "1"]);
    seek(&job, "earliest");
    assert_eq!((replay_all(&job), drain_output(&job)), (1, vec![0, 1]));
    assert_eq!(job.states(&[]), [0, 2, 0]);
}

fn a_forward_seek_keeps_the_faults_and_replays_of_the_records_that_it_skips(log: Log) {
    let job = create_job(log, 0..5);
    for offset in [0, 3] {
        job.faults("replay", &["--id", &format!("s/T.a/0/{offset}")]);
    }
    seek(&job, "earliest");
    run_until(&job, 2);
    assert_eq!((job.states(&[]), list_open_ids(&job)), ([2, 3, 0], vec![2, 4]));
    seek(&job, "latest");
    assert_eq!((drain_output(&job), list_open_ids(&job)), (vec![0, 1, 3], vec![2, 4]));
    assert_eq!((replay_all(&job), drain_output(&job)), (2, vec![0, 1, 2, 3, 4]));
}

/// Returns a job whose record 0 waits in the retry topic, and which has not settled record 1.
fn create_job_with_retry(log: Log) -> Job {
    let job = Job::new(log, "");
    let step =
        format!("switch: [{{check: this.id == 1, processors: [{FAIL_ALL}]}}, {{processors: [{FAIL_TRANSIENTLY}]}}]");
    configure_stage(&job, &step, &format!("on_error: stop, {RETRY}"));
    job.send("a", (0..2).map(good));
    assert_has(&job.try_drain(&[]).stderr, &["stopped"]);
    job
}

const FAIL_TRANSIENTLY: &str = "fail: {message: busy, transient: true}";
const RETRY: &str = "retry: {delays: [1s]}";

fn a_retry_that_waits_during_a_seek_writes_nothing(log: Log) {
    let job = create_job_with_retry(log);
    configure_stage(&job, PASS_ALL, RETRY);
    seek(&job, "earliest");
    assert_eq!(drain_output(&job), [0, 1]);
}

fn a_retry_that_waits_during_a_seek_adds_no_fault(log: Log) {
    let job = create_job_with_retry(log);
    configure_stage(&job, FAIL_TRANSIENTLY, RETRY);
    seek(&job, "earliest");
    assert_eq!(job.drain().counts("s"), [0, 0, 2]);
    assert_eq!(list_open_ids(&job), [0, 1]);
}

on_both_logs!(
    a_seek_after_the_fix_closes_the_faults,
    a_seek_before_the_fix_leaves_one_open_fault_for_each_record,
    a_replay_that_waits_during_a_seek_writes_nothing,
    a_forward_seek_keeps_the_faults_and_replays_of_the_records_that_it_skips,
    a_retry_that_waits_during_a_seek_writes_nothing,
    a_retry_that_waits_during_a_seek_adds_no_fault,
);

#[test]
fn another_tool_can_reset_the_offsets_of_one_input() {
    let job = create_job(Log::Kafka, 0..2);
    job.send("b", (2..4).map(good));
    job.drain();
    configure_stage(&job, PASS_ALL, "");
    job.kafka().commit_offsets("s", "b", &[(0, 0)].into());
    assert_eq!((drain_output(&job), list_open_ids(&job)), (vec![2, 3], vec![0, 1]));
    job.kafka().commit_offsets("s", "b", &[(0, job.kafka().ends("b")[0])].into());
    assert_eq!((replay_all(&job), drain_output(&job)), (2, vec![0, 1, 2, 3]));
}

#[test]
fn a_fault_or_replay_remains_if_compaction_removes_its_record_after_the_seek() {
    let job = Job::new(Log::Kafka, "");
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    job.kafka().create("a", 1, &settings);
    configure_stage(&job, FAIL_ALL, "");
    let create_record = |(id, key)| Record::of(good(id)).with_key(key);
    job.kafka().produce("a", &[(0, "open"), (1, "kept"), (2, "replayed")].map(create_record));
    job.drain();
    configure_stage(&job, PASS_ALL, "");
    job.faults("replay", &["--id", "s/T.a/0/2", "--superseded", "send"]);
    seek(&job, "earliest");
    wait_until("compaction to remove records 0 and 2", || {
        job.kafka().produce("a", &[(3, "open"), (4, "replayed")].map(create_record));
        numbers(&job.read("a"), "id").iter().all(|id| ![0, 2].contains(id))
    });
    assert_eq!(drain_output(&job)[..3], [1, 2, 3]);
    assert_eq!((job.states(&[]), list_open_ids(&job)), ([1, 2, 0], vec![0]));
    seek(&job, "earliest");
    job.drain();
    assert_eq!(list_open_ids(&job), [0]);
}

#[test]
fn the_records_of_a_recreated_input_are_not_those_of_its_old_faults() {
    let job = Job::new(Log::Kafka, "");
    configure_stage(&job, FAIL_ALL, "fault_payload: reference");
    job.kafka().create("a", 1, &[]);
    // The two records differ only in their topic's id.
    let record = Record { timestamp: catchment_record::now_ms(), ..Record::of(good(0)).with_key("k") };
    job.kafka().produce("a", std::slice::from_ref(&record));
    job.drain();
    job.kafka().delete("a");
    job.kafka().create("a", 1, &[]);
    job.kafka().produce("a", &[record]);
    job.drain();
    let ids: Vec<_> = job.faults("show", &[]).iter().map(|fault| fault["id"].as_str().unwrap().to_owned()).collect();
    let topic_id = job.read("!s")[1].fault().envelope.source_topic_id.unwrap().into_owned();
    assert_eq!(ids, [job.expand("s/T.a/0/0/1"), format!("s/{}.a@{topic_id}/0/0/1", job.name)]);

    configure_stage(&job, PASS_ALL, "");
    let report = job.faults("replay", &["--dry-run"]).remove(0);
    assert_eq!(["passed", "refused", "superseded"].map(|name| report[name].as_u64().unwrap()), [1, 1, 0]);
    seek(&job, "earliest");
    job.drain();
    assert_eq!(job.faults("show", &[]).iter().map(|fault| &fault["id"]).collect::<Vec<_>>(), [&ids[0]]);
}

#[test]
fn a_pass_that_is_killed_and_loses_its_offsets_leaves_one_open_fault_for_each_record() {
    let job = create_job(Log::Kafka, 0..4);
    let delays = "{check: this.id == 2, processors: [sleep: {duration: 1s}]}, \
                  {check: this.id == 3, processors: [sleep: {duration: 1h}]}";
    configure_stage(&job, &format!("switch: [{delays}], {FAIL_ALL}"), "");
    seek(&job, "earliest");
    let node = job.start(&[]);
    node.await_settled("s", 3);
    node.kill();
    job.kafka().delete_group("s");
    seek(&job, "latest");
    assert_eq!(list_open_ids(&job), [0, 1, 2, 3]);
}
