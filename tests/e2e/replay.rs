//! Replay: to the failed stage only, with the original bytes, exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::harness::*;

/// Gives code 1 to four ids in ten, and code 2 to the others.
const TWO_CODES: &str = "
streams: {T.in: {partitions: 3}}
stages:
  double:
    from: T.in
    processors:
      - switch:
          - {check: this.id % 10 < 4, processors: [{fail: {message: 'no ${! this.id }', code: 1}}]}
          - {processors: [{fail: {message: nope, code: 2}}]}
    to: T.out
";

/// [`DOUBLE`], which now passes every record as it is.
fn get_fixed_topology() -> String {
    DOUBLE.replace("[{mutation: root.twice = this.n * 2}]", "[]")
}

#[track_caller]
fn run_replay(job: &Job, arguments: &[&str]) -> Value {
    job.faults("replay", arguments).remove(0)
}

fn get_counts<const N: usize>(report: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| report[name].as_u64().unwrap_or_else(|| panic!("no {name} in {report}")))
}

/// A job that has drained these records from one partition.
fn create_drained_job(topology: &str, records: &[Record]) -> Job {
    let job = Job::new(Log::Kafka, topology);
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", records);
    job.drain();
    job
}

fn create_job_with_1000_faults(log: Log) -> Job {
    let job = Job::new(log, TWO_CODES);
    job.send("in", (0..1000).map(good));
    job.drain();
    job.rewrite(&get_fixed_topology());
    job
}

/// Starts a slow replay, and waits until it has committed something.
fn start_slow_replay(job: &Job, arguments: &[&str]) -> Process {
    let before = job.states(&[])[1];
    let replay = job.spawn("faults replay --json", arguments, "");
    wait_until("the replay to commit", || job.states(&[])[1] > before);
    replay
}

fn a_replay_that_is_killed_and_repeated_sends_each_fault_once(log: Log) {
    let job = create_job_with_1000_faults(log);
    let written = || ["control", "double.faults", "out"].map(|topic| job.kafka().ends(topic));
    let before = (log == Log::Kafka).then(written);
    assert_eq!(
        get_counts(&run_replay(&job, &["--code", "1", "--dry-run"]), ["would_replay", "passed", "failed"]),
        [400, 400, 0]
    );
    if let Some(before) = before {
        assert_eq!((written(), job.kafka().partitions("double.replay")), (before, 0));
    }

    start_slow_replay(&job, &["--code", "1", "--rate", "20"]).kill();
    let [rest] = get_counts(&run_replay(&job, &["--code", "1"]), ["replayed"]);
    assert!((1..400).contains(&rest), "{rest}");
    assert_eq!(run_replay(&job, &["--code", "1"])["replayed"], 0);
    assert_eq!(job.drain().counts("double"), [400, 0, 0]);
    assert_eq!(numbers(&job.read("out"), "id"), (0..1000).filter(|id| id % 10 < 4).collect::<Vec<_>>());
    assert_eq!([job.states(&["--code", "1"]), job.states(&["--code", "2"])], [[0, 400, 0], [600, 0, 0]]);
}

fn replays_at_the_same_time_send_each_fault_once(log: Log) {
    let job = create_job_with_1000_faults(log);
    let replays = [(); 3].map(|()| job.spawn("faults replay", &["--all", "--rate", "1000"], ""));
    let ended = replays.map(Process::wait);
    assert!(ended.iter().any(|replay| replay.status == Some(0)), "{ended:?}");
    ended
        .iter()
        .filter(|replay| replay.status != Some(0))
        .for_each(|fenced| assert_has(&fenced.stderr, &["has taken over"]));
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), (0..1000).collect::<Vec<_>>());
}

fn only_the_stage_that_failed_sees_a_replay(log: Log) {
    let other = "  copy: {from: T.in, to: T.copies}\n";
    let job = Job::new(log, &format!("{DOUBLE}{other}"));
    job.send("in", [good(0), bad(1)]);
    job.drain();
    job.rewrite(&format!("{}{other}", get_fixed_topology()));
    assert_eq!(run_replay(&job, &["--stage", "double"])["replayed"], 1);
    assert_eq!(job.drain().counts("copy"), [0, 0, 0]);
    if log == Log::Kafka {
        // What is left there would settle again once Kafka had forgotten the group.
        assert_eq!(job.read("double.replay"), []);
    }
    for stream in ["in", "out", "copies"] {
        assert_eq!(numbers(&job.read(stream), "id"), [0, 1], "{stream}");
    }
}

fn a_fault_that_fails_again_is_open_again_and_counted_once(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.send("in", (0..20).map(bad));
    let node = job.start(&[]);
    node.await_settled("double", 20);
    // New faults arrive while this runs, and it must not go on to them.
    let report = run_replay(&job, &["--all", "--rate", "20", "--wait", "--superseded", "send"]);
    assert_eq!(get_counts(&report, ["replayed", "passed", "failed"]), [20, 0, 20]);
    assert_eq!((job.states(&[]), job.read("!double").len()), ([20, 0, 0], 40));

    job.write("fix.blobl", "root = this\nroot.n = if this.id % 2 == 0 { 1 } else { true }");
    let canary = run_replay(&job, &["--all", "--limit", "4", "--wait", "--mapping", "fix.blobl"]);
    assert_eq!(get_counts(&canary, ["replayed", "passed", "failed"]), [4, 2, 2]);
    assert_eq!((job.states(&[]), job.faults("list", &[]).len()), ([18, 2, 0], 2));
    assert_eq!(job.faults("show", &["--state", "all"]).len(), 20);
}

on_both_logs!(
    a_replay_that_is_killed_and_repeated_sends_each_fault_once,
    replays_at_the_same_time_send_each_fault_once,
    only_the_stage_that_failed_sees_a_replay,
    a_fault_that_fails_again_is_open_again_and_counted_once,
);

#[test]
fn a_discard_fences_a_replay_which_says_so() {
    let job = create_job_with_1000_faults(Log::Kafka);
    let slow = start_slow_replay(&job, &["--all", "--rate", "20"]);
    let [discarded] = get_counts(&job.faults("discard", &["--all"])[0], ["discarded"]);
    assert_has(&slow.wait().expect(1).stderr, &["another replay or discard", "has taken over"]);
    assert_eq!(job.states(&[]), [0, 1000 - discarded, discarded]);
    assert_eq!(job.drain().counts("double"), [1000 - discarded, 0, 0]);
}

#[test]
fn a_replay_that_is_terminated_reports_its_progress() {
    let job = create_job_with_1000_faults(Log::Embedded);
    let report = start_slow_replay(&job, &["--all", "--rate", "20"]).terminate().expect(1).lines().remove(0);
    assert_eq!((&report["replayed"], &report["finished"]), (&json!(job.states(&[])[1]), &json!(false)));
}

#[test]
fn a_fault_does_not_grow_over_fifty_failures() {
    let steps =
        "[{fail: {message: again, transient: true}}]\n    breaker: false\n    retry: {delays: [1ms, 1ms, 1ms, 1ms]}";
    let job = create_drained_job(
        &get_fixed_topology().replace("[]", steps),
        &[Record::of(good(7)).with_key("k").with_header("t", Some(b"1"))],
    );
    let _node = job.start(&[]);
    for _ in 0..9 {
        assert_eq!(get_counts(&run_replay(&job, &["--all", "--wait"]), ["replayed", "failed"]), [1, 1]);
    }
    let faults = job.read_exactly::<10>("!double");
    let (first, last) = (&faults[0], &faults[9]);
    assert_eq!((first.fault().envelope.attempt, last.fault().envelope.attempt), (5, 50));
    assert_eq!((last.fault().envelope.source, &last.headers), (first.fault().envelope.source, &first.headers));
    // The attempt has gained a digit, and stands twice in the envelope.
    assert_eq!((last.original(), last.text().len()), (good(7).into_bytes(), first.text().len() + 2));
    assert_eq!(job.states(&[]), [1, 0, 0]);
}

#[test]
fn a_replayed_record_is_the_original_to_the_byte() {
    let digits = r#" {"a":228930314431312345, "b":18446744073709551615,"c":123456789012345.678901234567890 } "#;
    let values: [&[u8]; 6] = [digits.as_bytes(), b"{}", b"{ }\n", b"\xC3\x28", br#"{"_error":{"v":1}}"#, b""];
    let records = values.into_iter().map(Record::of).chain([Record::default()]).zip(0..).map(|(record, index)| {
        let record = Record { timestamp: catchment_record::now_ms() - 1000 + i64::from(index), ..record };
        let record = record.with_key([index, 0, 0, 0, 0, 0, 0, 0xFF]).with_header("t", Some(b"1"));
        let record = record.with_header("x", None).with_header("t", Some(b"2"));
        record.with_header("traceparent", Some(b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"))
    });
    let records: Vec<_> = records.collect();
    let job = create_drained_job(
        &get_fixed_topology().replace("[]", "[{fail: {message: no}}]\n    tombstones: process"),
        &records,
    );
    job.rewrite(&get_fixed_topology());
    assert_eq!(run_replay(&job, &["--all"])["replayed"], 7);
    job.drain();
    assert_eq!(job.read("out"), records);
}

#[test]
fn the_steps_before_the_failure_apply_once() {
    let first = r#"{mutation: "root.n = this.n + 1\nmeta x = deleted()\nmeta kafka_key = @kafka_key + \"!\""}"#;
    let stage = |second: &str| get_fixed_topology().replace("[]", &format!("[{first}{second}]\n    tombstones: pass"));
    let record = Record::of(good(1)).with_key("k").with_header("x", Some(b"0")).with_header("y", Some(b"1"));
    let job = create_drained_job(&stage(", {fail: {message: no}}"), &[record]);
    job.rewrite(&stage(""));
    run_replay(&job, &["--all"]);
    job.drain();
    let [output] = job.read_exactly("out");
    let expected = Record::of(r#"{"id":1,"n":2}"#).with_key("k!").with_header("y", Some(b"1"));
    assert_eq!(Record { timestamp: 0, ..output }, expected);
}

#[test]
fn a_reference_is_fetched_and_checked_or_else_refused() {
    let job = Job::new(Log::Kafka, DOUBLE);
    let create = |topic| job.kafka().create(topic, 1, &[("max.message.bytes", "1048576")]);
    ["in", "out", "double.faults"].into_iter().for_each(create);
    let huge = |seed| Record::of(Random(seed).bytes((1 << 20) - 200));
    let records = [huge(0), huge(1), huge(2), Record::of("small"), huge(3)];
    job.kafka().produce("in", &records);
    job.drain();
    job.rewrite(&get_fixed_topology());

    job.kafka().delete_before("in", 1);
    let ended = job.spawn("faults replay", &["--all", "--limit", "3"], "").wait().expect(1);
    assert_has(&ended.stdout, &["Replayed 3 faults", "refused: 1 fault", "is gone"]);
    job.drain();
    assert!(job.read("out").iter().map(|it| &it.value).eq(records[1..4].iter().map(|it| &it.value)));

    let [.., last] = job.read_exactly::<4>("in");
    let other = Record { timestamp: last.timestamp, ..huge(4) };
    job.kafka().delete("in");
    create("in");
    job.kafka().produce("in", &vec![other; 5]);
    let ended = job.spawn("faults replay", &["--all"], "").wait().expect(1);
    assert_has(&ended.stdout, &["Replayed 0 faults", "refused: 2 faults", "not the one that failed"]);
    assert_eq!(job.states(&[]), [2, 3, 0]);
}

#[test]
fn an_old_update_never_undoes_a_newer_one_unasked() {
    let keyed = [(bad(0), "a"), (bad(1), "b"), (good(2), "a"), (bad(3), "c"), (bad(4), "c"), (good(5), "d")];
    let mut records = keyed.map(|(value, key)| Record::of(value).with_key(key)).to_vec();
    records.extend([Record::of(bad(6)), Record::of(good(7))]);
    let job = create_drained_job(DOUBLE, &records);
    job.rewrite(&get_fixed_topology());

    assert_eq!(get_counts(&run_replay(&job, &["--dry-run"]), ["would_replay", "superseded"]), [5, 1]);
    assert_has(
        &job.spawn("faults replay", &["--all"], "").wait().expect(1).stderr,
        &["1 of the 5", "--superseded skip"],
    );
    assert_eq!(job.states(&[]), [5, 0, 0]);
    assert_eq!(get_counts(&run_replay(&job, &["--all", "--superseded", "skip"]), ["replayed", "superseded"]), [4, 1]);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(run_replay(&job, &["--all", "--superseded", "send"])["replayed"], 1);
}

#[test]
fn a_node_with_another_revision_needs_force() {
    let job = create_drained_job(DOUBLE, &[Record::of(bad(0))]);
    let node = job.start(&[]);
    wait_until("the node to report", || job.spawn("status", &[], "").wait().stdout.contains("on 1 node"));
    job.rewrite(&get_fixed_topology());
    assert_has(&job.spawn("faults replay", &["--all"], "").wait().expect(1).stderr, &["runs revision", "--force"]);
    assert_eq!(get_counts(&run_replay(&job, &["--all", "--force", "--wait"]), ["replayed", "failed"]), [1, 1]);
    node.terminate().expect(0);
    assert_eq!(run_replay(&job, &["--all"])["replayed"], 1);
}

#[test]
fn a_dry_run_calls_nothing_waits_for_nothing_and_logs_nothing() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", (0..6).map(bad));
    job.drain();
    let calls = Arc::new(AtomicU64::new(0));
    let service = Service::echo({
        let calls = Arc::clone(&calls);
        move |_| {
            calls.fetch_add(1, SeqCst);
            200
        }
    });
    let steps = "
      - {sleep: {duration: 1h}, timeout: 2h, undo: [CALL]}
      - log: {level: ERROR, message: chatter}
      - try_catch: {processors: [{fail: {message: chatter}}], log_error: true}
      - switch:
          - {check: this.id < 1, processors: [{try_catch: {processors: [CALL]}}]}
          - check: this.id < 3
            processors: [{retry: {backoff: {initial_interval: 1h, max_elapsed_time: 0s}, processors: [{fail: {message: still}}]}}]";
    job.rewrite(
        &get_fixed_topology().replace(" []", &steps.replace("CALL", &format!("{{http: {{url: '{}'}}}}", service.url))),
    );
    let ended = job.spawn("faults replay", &["--all", "--dry-run"], "").wait().expect(0);
    assert_has(&ended.stdout, &["6 faults: 3 would pass, 2 would fail, 1 could not be tested", ": still"]);
    assert!(!ended.stderr.contains("chatter"), "{}", ended.stderr);
    assert_eq!((calls.load(SeqCst), job.states(&[])), (0, [6, 0, 0]));
}

#[test]
fn a_mapping_transforms_records_and_leaves_open_those_that_it_cannot() {
    let job = create_drained_job(DOUBLE, &[0, 1, 2].map(|id| Record::of(bad(id)).with_header("t", Some(b"1"))));
    let mapping = "meta mapped = \"yes\"\nroot = match this.id { 0 => json().assign({\"n\": 4}), 1 => deleted(), _ => json().n * 2 }";
    job.write("fix.blobl", mapping);
    let dry = run_replay(&job, &["--dry-run", "--mapping", "fix.blobl"]);
    assert_eq!(get_counts(&dry, ["passed", "dropped", "refused"]), [1, 1, 1]);
    let ended = job.spawn("faults replay", &["--all", "--mapping", "fix.blobl"], "").wait().expect(1);
    assert_has(&ended.stdout, &["Replayed 1 fault.", "deleted by the mapping: 1 fault", "the mapping failed"]);
    job.drain();
    let expected =
        Record::of(r#"{"id":0,"n":4,"twice":8}"#).with_header("t", Some(b"1")).with_header("mapped", Some(b"yes"));
    assert_eq!(job.read_exactly::<1>("out").map(|output| Record { timestamp: 0, ..output }), [expected]);
    assert_eq!(job.states(&[]), [2, 1, 0]);
}

fn a_mapped_reference_that_fails_again_can_still_be_replayed(log: Log) {
    let stage = |steps: &str| {
        let settings = "fault_payload: reference\n    breaker: false\n    retry: {delays: [1ms]}";
        get_fixed_topology().replace("[]", &format!("[{steps}]\n    {settings}"))
    };
    let job = Job::new(log, &stage("{fail: {message: no, transient: true}}"));
    job.send("in", [good(1)]);
    job.drain();
    job.write("fix.blobl", "root = this.merge({\"mapped\": true})\nmeta kafka_key = \"new\"");
    assert_eq!(run_replay(&job, &["--all", "--mapping", "fix.blobl"])["replayed"], 1);
    assert_eq!(job.drain().counts("double"), [0, 0, 1]);

    job.rewrite(&stage(""));
    assert_eq!(get_counts(&run_replay(&job, &["--all"]), ["replayed", "superseded"]), [1, 0]);
    job.drain();
    assert_eq!((texts(&job.read("out")), job.states(&[])), (vec![&*good(1)], [0, 1, 0]));
}

on_both_logs!(a_mapped_reference_that_fails_again_can_still_be_replayed);

#[test]
fn a_newer_update_that_the_source_has_lost_is_not_undone() {
    let keyed = [(bad(0), "a"), (good(1), "a"), (bad(2), "b")].map(|(value, key)| Record::of(value).with_key(key));
    let job = create_drained_job(DOUBLE, &keyed);
    job.rewrite(&get_fixed_topology());
    job.kafka().delete_before("in", 3);
    let dry = job.spawn("faults replay", &["--dry-run"], "").wait().expect(0);
    assert_has(&dry.stderr, &["followed 1 of its faults", "count as superseded"]);

    let refused = job.spawn("faults replay", &["--all"], "").wait().expect(1);
    assert_has(&refused.stderr, &["1 of the 2", "no longer has the later records to check"]);
    assert_eq!(get_counts(&run_replay(&job, &["--all", "--superseded", "skip"]), ["replayed", "superseded"]), [1, 1]);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2]);
}

#[test]
fn a_mapping_may_come_through_a_pipe_and_is_taken_as_written() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", [bad(0)]);
    job.drain();
    let mapping = "root.n = 1\nroot.note = \"${HOME} ${{x}} ${! y }\"\n";
    job.spawn("faults replay", &["--all", "--mapping", "/dev/stdin"], mapping).wait().expect(0);
    job.drain();
    assert_eq!(texts(&job.read("out")), [r#"{"n":1,"note":"${HOME} ${{x}} ${! y }","twice":2}"#]);
}
