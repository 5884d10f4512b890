//! A replayed record never lands after a newer record of its key, unless `--superseded send` allows it.

use serde_json::{Value, json};

use crate::harness::*;

/// The stage `check` faults the records for which `condition` holds. The binary cannot send keys, so the stage `key`
/// sets them.
fn build_topology(condition: &str) -> String {
    format!(
        "
streams: {{T.raw: {{partitions: 1}}, T.in: {{partitions: 1}}}}
stages:
  key: {{from: T.raw, processors: [{{mutation: meta kafka_key = this.key}}], tombstones: drop, to: T.in}}
  check:
    from: T.in
    processors: [{{switch: [{{check: '{condition}', processors: [{{fail: {{message: rejected}}}}]}}]}}]
    to: T.out
"
    )
}

/// Sends one record for each key and id. Ids from 100 on never fail.
fn send_records(job: &Job, records: &[(&str, u64)]) {
    job.send("raw", records.iter().map(|(key, id)| json!({ "key": key, "id": id }).to_string()));
}

/// Returns a job that has faulted the records with an id under 100, and whose stage now passes every record.
fn create_job(log: Log, records: &[(&str, u64)]) -> Job {
    let job = Job::new(log, &build_topology("this.id < 100"));
    send_records(&job, records);
    job.drain();
    job.rewrite(&build_topology("false"));
    job
}

/// Returns how many faults were replayed, and how many were superseded.
#[track_caller]
fn run_replay(job: &Job, arguments: &[&str]) -> [u64; 2] {
    let report = job.faults("replay", arguments).remove(0);
    ["replayed", "superseded"].map(|name| report[name].as_u64().unwrap())
}

/// The ids of one key's outputs, in output order.
fn read_ids(job: &Job, key: &str) -> Vec<u64> {
    let outputs = job.read("out").into_iter().map(|record| record.json()).filter(|value| value["key"] == key);
    outputs.map(|value| value["id"].as_u64().unwrap()).collect()
}

/// The id of the open fault of the record with this `id` field.
fn find_fault_id(job: &Job, id: u64) -> String {
    let has_id = |fault: &Value| serde_json::from_str::<Value>(fault["value"].as_str().unwrap()).unwrap()["id"] == id;
    job.faults("show", &[]).into_iter().find(has_id).unwrap()["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_superseded_fault_is_marked_and_can_be_filtered() {
    let job = create_job(Log::Kafka, &[("a", 1), ("b", 2), ("a", 100)]);
    let list_marks = |filter: &[&str]| -> Vec<Value> {
        job.faults("show", filter).iter().map(|fault| json!([fault["key"], fault["superseded"]])).collect()
    };
    assert_eq!(list_marks(&[]), [json!(["a", true]), json!(["b", false])]);
    assert_eq!(list_marks(&["--raw"]), [json!(["a", null]), json!(["b", null])]);
    assert_eq!(list_marks(&["--only-superseded"]), [json!(["a", true])]);
    assert_eq!(list_marks(&["--not-superseded"]), [json!(["b", false])]);
    let shown = job.spawn("faults show", &["--key", "a"], "").wait().expect(0).stdout;
    assert_has(&shown, &["open, superseded by a later record"]);

    assert_eq!(job.faults("discard", &["--only-superseded"])[0]["discarded"], 1);
    assert_eq!(list_marks(&[]), [json!(["b", false])]);
}

fn a_record_that_is_sent_after_the_replay_is_not_overwritten(log: Log) {
    let job = create_job(log, &[("a", 1), ("b", 2)]);
    assert_eq!(run_replay(&job, &["--all"]), [2, 0]);
    send_records(&job, &[("a", 100)]);
    job.drain();
    // The task may receive the replayed record first, in which case both are written.
    let (ids, open_count) = (read_ids(&job, "a"), job.states(&[])[0]);
    assert!(matches!((&ids[..], open_count), ([1, 100], 0) | ([100], 1)), "{ids:?}, {open_count} open");
    assert_eq!(read_ids(&job, "b"), [2]);
}

/// Runs a replay on a terminal, and calls `action` while it waits at its prompt: after its check, before its fencing.
fn replay_after(job: &Job, arguments: &str, action: impl FnOnce()) -> Ended {
    let brokers = if job.log == Log::Kafka { format!("--brokers {}", bootstrap()) } else { String::new() };
    let command = format!("'{}' faults replay job.yaml {brokers} {arguments}", job.binary.display());
    let (reader, mut writer) = std::io::pipe().unwrap();
    let transcript = job.directory.path().join("transcript");
    let mut script = std::process::Command::new("script");
    script.args(["-qec", &command, "/dev/null"]).current_dir(&job.directory).env("SHELL", "/bin/sh");
    let mut child = script.stdin(reader).stdout(std::fs::File::create(&transcript).unwrap()).spawn().unwrap();
    let read_transcript = || String::from_utf8_lossy(&std::fs::read(&transcript).unwrap()).into_owned();
    wait_until("the confirmation prompt", || read_transcript().contains("[y/N]"));
    action();
    std::io::Write::write_all(&mut writer, b"y\n").unwrap();
    let status = wait_for("the replay to exit", || child.try_wait().unwrap()).code();
    Ended { status, stdout: read_transcript(), stderr: String::new() }
}

fn the_task_rejects_a_replay_that_was_superseded_after_the_check(log: Log) {
    let job = create_job(log, &[("a", 1), ("b", 2), ("c", 3)]);
    job.rewrite(&build_topology("this.id == 4"));
    let node = job.start(&[]);
    let replay = replay_after(&job, "--all --wait", || {
        send_records(&job, &[("a", 100), ("c", 4)]);
        node.await_settled("check", 2);
    });
    let expected = ["Replayed 3 faults: 2 passed, 0 failed again", "with the same key: 1 fault"];
    assert_has(&replay.expect(0).stdout, &expected);
    assert_eq!(["a", "b", "c"].map(|key| read_ids(&job, key)), [[100], [2], [3]]);
    assert_eq!(job.faults("show", &["--key", "a", "--state", "open"])[0]["kind"], "superseded");
    assert_eq!(job.states(&[]), [2, 2, 0]);

    assert_eq!(run_replay(&job, &["--key", "a", "--superseded", "skip"]), [0, 1]);
    assert_eq!(run_replay(&job, &["--key", "a", "--superseded", "send", "--wait"]), [1, 0]);
    assert_eq!(read_ids(&job, "a"), [100, 1]);
}

fn a_restarted_task_checks_the_records_that_it_settled_earlier(log: Log) {
    let job = create_job(log, &[("a", 1), ("b", 2)]);
    let replay = replay_after(&job, "--all", || {
        send_records(&job, &[("a", 100)]);
        job.drain();
    });
    assert_has(&replay.expect(0).stdout, &["Replayed 2 faults"]);
    assert_eq!(job.drain().counts("check"), [1, 0, 1]);
    assert_eq!(["a", "b"].map(|key| read_ids(&job, key)), [[100], [2]]);
    assert_eq!(job.states(&[]), [1, 1, 0]);
}

fn the_faults_of_one_key_are_replayed_in_source_order(log: Log) {
    let job = create_job(log, &[("a", 1), ("b", 2), ("a", 3), ("b", 4), ("a", 5)]);
    // The oldest fault of `a` fails again, and so moves to the end of the fault topic.
    job.rewrite(&build_topology("true"));
    assert_eq!(run_replay(&job, &["--id", &find_fault_id(&job, 1)]), [1, 0]);
    assert_eq!(job.drain().counts("check"), [0, 0, 1]);

    job.rewrite(&build_topology("false"));
    assert_eq!(run_replay(&job, &["--key", "a", "--limit", "1"]), [1, 0]);
    assert_eq!(run_replay(&job, &["--all"]), [4, 0]);
    job.drain();
    assert_eq!((read_ids(&job, "a"), read_ids(&job, "b")), (vec![1, 3, 5], vec![2, 4]));
    assert_eq!(job.states(&[]), [0, 5, 0]);
}

fn reordered_faults_are_closed_across_transactions(log: Log) {
    let job = create_job(log, &[("a", 1), ("a", 2), ("a", 3), ("a", 4)]);
    job.rewrite(&build_topology("true"));
    assert_eq!(run_replay(&job, &["--all", "--limit", "2"]), [2, 0]);
    job.drain();
    job.rewrite(&build_topology("false"));
    assert_eq!(run_replay(&job, &["--all", "--rate", "4"]), [4, 0]);
    job.drain();
    assert_eq!((read_ids(&job, "a"), job.states(&[])), (vec![1, 2, 3, 4], [0, 4, 0]));
}

fn a_later_fault_supersedes_once_it_is_replayed(log: Log) {
    let job = create_job(log, &[("a", 1), ("a", 2), ("a", 3)]);
    assert_eq!(run_replay(&job, &["--id", &find_fault_id(&job, 2)]), [1, 0]);
    assert_has(&job.spawn("faults replay", &["--all"], "").wait().expect(1).stderr, &["1 of the 2"]);
    assert_eq!(run_replay(&job, &["--all", "--superseded", "skip"]), [1, 1]);
    job.drain();
    assert_eq!((read_ids(&job, "a"), job.states(&[])), (vec![2, 3], [1, 2, 0]));
}

fn a_replay_that_commits_between_the_check_and_the_fencing_is_seen(log: Log) {
    let job = create_job(log, &[("a", 1), ("a", 2), ("b", 3), ("b", 4)]);
    let replay_newer = |id| assert_eq!(run_replay(&job, &["--id", &find_fault_id(&job, id)]), [1, 0]);
    let refused = replay_after(&job, "--key a", || replay_newer(2));
    assert_has(&refused.expect(1).stdout, &["1 of the 1", "nothing was replayed"]);
    let skipped = replay_after(&job, "--key b --superseded skip", || replay_newer(4));
    assert_has(&skipped.expect(0).stdout, &["Replayed 0 faults", "with the same key: 1 fault"]);
    job.drain();
    assert_eq!(["a", "b"].map(|key| read_ids(&job, key)), [[2], [4]]);
}

fn events_are_never_superseded(log: Log) {
    let job = create_job(log, &[("a", 1), ("a", 100)]);
    job.rewrite(&build_topology("false").replace("T.in: {", "T.in: {semantics: events, "));
    let replay = replay_after(&job, "--all", || {
        send_records(&job, &[("a", 101)]);
        job.drain();
    });
    assert_has(&replay.expect(0).stdout, &["Replayed 1 fault."]);
    job.drain();
    assert_eq!(read_ids(&job, "a"), [100, 101, 1]);
}

fn generated_faults_of_one_key_are_all_replayed_in_order(log: Log) {
    let build_topology = |steps: &str| {
        let mapping = r#""root = {\"id\": @kafka_offset, \"key\": \"a\"}\nmeta kafka_key = \"a\"""#;
        let source = format!("{{generate: {{mapping: {mapping}, count: 3, interval: 1ms}}}}");
        format!("stages:\n  make: {{from: {source}, processors: [{steps}], to: T.out}}")
    };
    let job = Job::new(log, &build_topology("{fail: {message: rejected}}"));
    job.drain();
    job.rewrite(&build_topology(""));
    assert_eq!(run_replay(&job, &["--all"]), [3, 0]);
    job.drain();
    assert_eq!(read_ids(&job, "a"), [0, 1, 2]);
}

#[test]
fn requests_of_one_key_that_share_an_offset_are_all_replayed_in_order() {
    let build_topology = |steps: &str| {
        format!("stages:\n  api: {{from: {{http: {{listen: '127.0.0.1:0'}}}}, processors: [{steps}], to: T.out}}")
    };
    let job = Job::new(Log::Embedded, &build_topology("{fail: {message: rejected}}"));
    for ids in [0..2, 2..3] {
        let node = job.start(&[]);
        ids.for_each(|id| {
            _ = Client::of(&node).post("/", &json!({ "key": "a", "id": id }).to_string()).expect(500, "faulted")
        });
        node.terminate().expect(0);
    }
    // A request has no key until a replay gives it one.
    job.write("key.blobl", "meta kafka_key = this.key");
    let node = job.start(&[]);
    assert_eq!(job.faults("replay", &["--all", "--mapping", "key.blobl", "--wait"])[0]["failed"], 3);
    node.terminate().expect(0);
    job.rewrite(&build_topology(""));
    let _node = job.start(&[]);
    assert_eq!(run_replay(&job, &["--all", "--superseded", "skip", "--wait"]), [3, 0]);
    assert_eq!(read_ids(&job, "a"), [0, 1, 2]);
}

on_both_logs!(
    a_record_that_is_sent_after_the_replay_is_not_overwritten,
    the_task_rejects_a_replay_that_was_superseded_after_the_check,
    a_restarted_task_checks_the_records_that_it_settled_earlier,
    the_faults_of_one_key_are_replayed_in_source_order,
    reordered_faults_are_closed_across_transactions,
    a_later_fault_supersedes_once_it_is_replayed,
    a_replay_that_commits_between_the_check_and_the_fencing_is_seen,
    events_are_never_superseded,
    generated_faults_of_one_key_are_all_replayed_in_order,
);

#[test]
fn a_fault_is_superseded_if_compaction_may_have_removed_a_later_record() {
    let job = Job::new(Log::Kafka, &build_topology("this.id < 100"));
    let build_record = |(key, id): (&str, u64)| Record::of(json!({ "key": key, "id": id }).to_string()).with_key(key);
    let settings = ["segment.ms", "min.cleanable.dirty.ratio", "delete.retention.ms"].into_iter().zip(["1", "0", "0"]);
    job.kafka().create("in", 1, &settings.chain([("cleanup.policy", "compact")]).collect::<Vec<_>>());
    let mut records = [("a", 1), ("a", 100), ("a", 2), ("b", 3)].map(build_record).to_vec();
    records.push(Record::default().with_key("b"));
    // With one timestamp they share a segment, which the cleaner reads only once a later record has closed it.
    let timestamp = catchment_record::now_ms();
    job.kafka().produce("in", &records.into_iter().map(|it| Record { timestamp, ..it }).collect::<Vec<_>>());
    job.drain();
    wait_until("compaction to remove the tombstone of `b`", || {
        job.kafka().produce("in", &[build_record(("c", 101))]);
        job.read("in").iter().all(|record| record.key.as_deref() != Some(b"b"))
    });
    job.rewrite(&build_topology("false"));
    assert_eq!(run_replay(&job, &["--all", "--superseded", "skip"]), [1, 2]);
    assert_eq!(job.faults("show", &["--state", "replayed"])[0]["offset"], 2);
}

#[test]
fn deleted_source_records_that_are_open_faults_supersede_nothing() {
    let job = Job::new(Log::Kafka, &build_topology("true"));
    let records = [1, 2, 3].map(|id| Record::of(json!({ "key": "a", "id": id }).to_string()).with_key("a"));
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &records);
    job.drain();
    job.rewrite(&build_topology("false"));
    job.kafka().delete_before("in", 3);
    assert_eq!(run_replay(&job, &["--all"]), [3, 0]);
    job.drain();
    assert_eq!(read_ids(&job, "a"), [1, 2, 3]);
}
