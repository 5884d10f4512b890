//! `state`, `reset` and `seek` on stages with keyed steps, and what `status` and the metrics show of them.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

const DEDUPE: &str = "{dedupe: {key: '${! this.id }', within: 1d}}";
const COUNT: &str = "{aggregate: {by: {user: this.user}, window: {tumbling: 1h}, values: {n: count}}}";
const SUM: &str = "{aggregate: {by: {user: this.user}, window: {tumbling: 1h}, values: {n: {sum: this.id}}}}";
const HOUR_MS: i64 = 3_600_000;
/// 2026-01-01T00:00:00Z.
const START_MS: i64 = 1_767_225_600_000;

/// `settings` are further keys of the stage `s`.
fn configure_stage(job: &Job, steps: &[&str], settings: &str) {
    job.rewrite(&format!(
        "streams: {{T.in: {{partitions: 1, time: this.at, max_delay: 0s, idle: 1h}}}}\n\
         stages:\n  s: {{from: T.in, processors: [{}], to: T.out, tombstones: drop, breaker: false, {settings}}}",
        steps.join(", ")
    ));
}

/// Its time is `id` seconds after [`START_MS`].
fn make_event(id: i64, user: &str) -> String {
    json!({ "id": id, "user": user, "at": START_MS + id * 1000 }).to_string()
}

/// Returns a job that has settled two events of "ann" and one of "bob".
fn create_job(log: Log, steps: &[&str]) -> Job {
    let job = Job::new(log, "");
    configure_stage(&job, steps, "");
    job.send("in", [make_event(1, "ann"), make_event(2, "ann"), make_event(3, "bob")]);
    job.drain();
    job
}

fn run_command(job: &Job, verb: &str, arguments: &[&str]) -> Ended {
    job.spawn(verb, &[&["s"], arguments].concat(), "").wait()
}

#[track_caller]
fn read_state(job: &Job, arguments: &[&str]) -> Vec<Value> {
    run_command(job, "state", arguments).expect(0).lines()
}

#[track_caller]
fn get_stage_status(job: &Job) -> Value {
    let status = job.get_status();
    status["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == "s").unwrap().clone()
}

/// Pauses, resets, rewinds and resumes the stage, and returns what `reset` printed.
#[track_caller]
fn rebuild_state(job: &Job) -> Value {
    run_command(job, "pause", &[]).expect(0);
    let report = run_command(job, "reset", &["--json"]).expect(0).lines().remove(0);
    run_command(job, "seek", &["--to", "earliest"]).expect(0);
    run_command(job, "resume", &[]).expect(0);
    report
}

/// Closes the windows, and returns each row as `user=n`, sorted.
#[track_caller]
fn close_windows(job: &Job) -> Vec<String> {
    job.try_drain(&["--close-windows"]).expect(0);
    let format_row = |row: Value| format!("{}={}", row["user"].as_str().unwrap(), row["n"]);
    let mut rows: Vec<_> = job.read("out").iter().map(Record::json).map(format_row).collect();
    rows.sort();
    rows
}

fn state_prints_the_committed_entries(log: Log) {
    let job = create_job(log, &[DEDUPE, COUNT]);
    assert_eq!(read_state(&job, &[]).len(), 5);
    let keys: Vec<_> = read_state(&job, &["--step", "dedupe"]).iter().map(|entry| entry["key"].clone()).collect();
    assert_eq!(keys, ["1", "2", "3"]);
    for key in ["ann", r#""ann""#, r#"{"user":"ann"}"#] {
        let [entry] = read_state(&job, &["--key", key]).try_into().unwrap();
        assert_eq!((&entry["step"], &entry["key"]), (&json!("aggregate"), &json!({ "user": "ann" })));
        assert_eq!((&entry["value"], &entry["window_start"]), (&json!({ "n": 2 }), &json!("2026-01-01T00:00:00Z")));
    }
    let [entry] = read_state(&job, &["--key", "2.0"]).try_into().unwrap();
    assert_eq!(entry["passed_at"], json!(["2026-01-01T00:00:02Z"]));
    assert!(read_state(&job, &["--key", "nobody"]).is_empty());
    assert_has(&run_command(&job, "state", &["--step", "join"]).expect(2).stderr, &["dedupe, aggregate"]);

    configure_stage(&job, &[DEDUPE, SUM], "");
    let refusal = run_command(&job, "state", &[]).expect(1);
    assert_has(&refusal.stderr, &["\"aggregate\"", "was built for"]);
    assert_eq!((refusal.stdout.len(), read_state(&job, &["--step", "dedupe"]).len()), (0, 3));
}

fn state_gives_the_latest_values_under_any_memory_limit(log: Log) {
    let step = "{with_state: {key: '${! this.user }', ttl: forever, processors: [{mutation: \
                'meta state = if this.id == 9 { deleted() } else { this.id }'}]}}";
    let job = create_job(log, &[step]);
    job.send("in", [make_event(4, "cy"), make_event(5, "ann"), make_event(6, "di"), make_event(9, "bob")]);
    job.drain();
    let entries = read_state(&job, &[]);
    let values: Vec<_> = entries.iter().map(|entry| json!([entry["key"], entry["value"]])).collect();
    assert_eq!(json!(values), json!([["ann", 5], ["cy", 4], ["di", 6]]));
    assert_eq!(read_state(&job, &["--memory", "1B"]), entries);
    assert!(read_state(&job, &["--key", "bob"]).is_empty());
}

#[test]
fn a_key_selects_some_of_several_group_fields() {
    let step = COUNT.replace("user: this.user", "user: this.user, id: this.id");
    let job = create_job(Log::Embedded, &[&step]);
    assert_eq!(read_state(&job, &["--key", r#"{"user":"ann"}"#]).len(), 2);
    assert_eq!(read_state(&job, &["--key", r#"{"id":"2","user":"ann"}"#]).len(), 1);
    assert_has(&run_command(&job, "state", &["--key", "ann"]).expect(2).stderr, &["a JSON object", "user, id"]);
}

fn changed_steps_are_refused_until_a_reset(log: Log) {
    let job = create_job(log, &[COUNT]);
    configure_stage(&job, &[SUM], "");
    for refusal in [job.try_drain(&[]), job.spawn("check", &["--cluster"], "").wait()] {
        assert_has(&refusal.expect(1).stderr, &["\"aggregate\"", "was built for", "catchment reset"]);
    }
    assert_has(&run_command(&job, "reset", &[]).expect(1).stderr, &["must be paused"]);
    assert_eq!(rebuild_state(&job)["steps"], json!(["aggregate"]));
    assert!(read_state(&job, &[]).is_empty());
    job.spawn("check", &["--cluster"], "").wait().expect(0);
    assert_eq!(close_windows(&job), ["ann=3", "bob=3"]);
}

fn commands_work_before_the_topics_of_a_new_step_exist(log: Log) {
    let job = create_job(log, &[COUNT]);
    configure_stage(&job, &[DEDUPE, SUM], "");
    let status = job.get_status();
    assert_eq!((&status["warnings"], &status["stages"][0]["lag"]), (&json!([]), &json!(0)));
    run_command(&job, "pause", &[]).expect(0);
    run_command(&job, "seek", &["--to", "latest"]).expect(0);
    rebuild_state(&job);
    assert_eq!(close_windows(&job), ["ann=3", "bob=3"]);
}

fn a_backward_seek_needs_a_reset_since_the_last_run(log: Log) {
    let job = create_job(log, &[DEDUPE, COUNT]);
    let expect_refusal = || {
        assert_has(&run_command(&job, "seek", &["--to", "earliest"]).expect(1).stderr, &["twice", "catchment reset"]);
    };
    run_command(&job, "pause", &[]).expect(0);
    expect_refusal();
    run_command(&job, "seek", &["--to", "latest"]).expect(0);
    expect_refusal();
    rebuild_state(&job);
    // The local stores have the ids of the first run, and would drop every record.
    assert_eq!(close_windows(&job), ["ann=2", "bob=1"]);
    run_command(&job, "pause", &[]).expect(0);
    expect_refusal();
}

fn a_reset_clears_the_watermark_and_the_state_of_a_removed_step(log: Log) {
    let job = create_job(log, &[DEDUPE, COUNT]);
    job.send("in", [make_event(7200, "ann")]);
    job.drain();
    assert_eq!(get_stage_status(&job)["watermark"], "2026-01-01T02:00:00Z");
    configure_stage(&job, &[COUNT], "");
    run_command(&job, "pause", &[]).expect(0);
    assert_has(&run_command(&job, "reset", &[]).expect(0).stdout, &["aggregate, dedupe"]);
    assert_eq!(get_stage_status(&job)["watermark"], Value::Null);
    run_command(&job, "resume", &[]).expect(0);

    configure_stage(&job, &[DEDUPE, COUNT], "");
    job.send("in", [make_event(1, "cy")]);
    assert_eq!(close_windows(&job), ["ann=2", "bob=1", "cy=1"]);
}

fn a_reset_discards_the_faults_and_replays_of_a_repartition_topic(log: Log) {
    let job = create_job(log, &[DEDUPE, "{fail: {message: rejected}}"]);
    job.send("in", [json!({ "user": "cy", "at": START_MS }).to_string()]);
    job.drain();
    configure_stage(&job, &[DEDUPE], "");
    assert_eq!(job.faults("replay", &["--all", "--limit", "1"])[0]["replayed"], 1);
    let report = rebuild_state(&job);
    assert_eq!((&report["discarded_faults"], &report["discarded_redeliveries"]), (&json!(2), &json!(1)));
    // The record with no id failed before the repartition.
    assert_eq!(job.states(&[]), [1, 1, 2]);
    let summary = job.drain();
    assert_eq!((summary.counts("s"), numbers(&job.read("out"), "id")), ([3, 0, 1], vec![1, 2, 3]));
}

fn a_reset_discards_unread_repartition_records(log: Log) {
    let job = Job::new(log, "");
    configure_stage(&job, &[DEDUPE, "{fail: {message: rejected}}"], "on_error: stop");
    job.send("in", [make_event(1, "ann"), make_event(2, "ann")]);
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["stopped"]);
    configure_stage(&job, &[DEDUPE], "");
    rebuild_state(&job);
    assert_eq!(get_stage_status(&job)["state"], "idle");
    assert_eq!(job.drain().counts("s"), [2, 0, 0]);
}

fn skipping_faults_the_repartitioned_record_that_stopped_the_stage(log: Log) {
    let job = Job::new(log, "");
    let reject = "{switch: [{check: this.id == 2, processors: [{fail: {message: rejected}}]}]}";
    configure_stage(&job, &[DEDUPE, reject], "on_error: stop");
    job.send("in", (1..4).map(|id| make_event(id, "ann")));
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["stopped"]);
    let status = get_stage_status(&job);
    assert!(status["state"] == "stopped" && status["repartition_lag"].as_u64() > Some(0), "{status}");
    run_command(&job, "resume", &["--skip"]).expect(0);
    job.drain();
    assert_eq!((numbers(&job.read("out"), "id"), job.states(&[])), (vec![1, 3], [1, 0, 0]));
}

#[test]
fn skipping_accepts_a_gap_in_a_repartition_topic() {
    let job = Job::new(Log::Kafka, "");
    configure_stage(&job, &[DEDUPE, "{fail: {message: rejected}}"], "on_error: stop");
    job.send("in", [make_event(1, "ann")]);
    job.try_drain(&[]).expect(1);
    configure_stage(&job, &[DEDUPE], "");
    run_command(&job, "resume", &[]).expect(0);
    job.kafka().delete_before("s.dedupe.repartition", job.kafka().ends("s.dedupe.repartition")[0]);
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["stopped", "s.dedupe.repartition"]);
    run_command(&job, "resume", &["--skip"]).expect(0);
    job.send("in", [make_event(2, "ann")]);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [2]);
}

fn a_node_with_the_old_steps_does_not_resume_after_a_reset(log: Log) {
    let job = create_job(log, &[COUNT]);
    let node = job.start(&[]);
    job.wait_for_heartbeat();
    for steps in [&[SUM][..], &[DEDUPE, COUNT]] {
        configure_stage(&job, steps, "");
        rebuild_state(&job);
        node.await_state("s", "stopped");
        assert!(read_state(&job, &[]).is_empty());
    }
    assert_has(&node.log(), &["was built for", "has been reset with other keyed steps"]);
    configure_stage(&job, &[COUNT], "");
    rebuild_state(&job);
    node.await_settled("s", 3);
    node.terminate().expect(0);
    assert_eq!(close_windows(&job), ["ann=2", "bob=1"]);
}

#[test]
fn an_interrupted_reset_stops_the_stage_until_it_is_repeated() {
    let job = create_job(Log::Kafka, &[COUNT]);
    // Kafka deletes no records under this policy.
    job.kafka().reconfigure("s.aggregate.changelog", ("cleanup.policy", "compact"));
    run_command(&job, "pause", &[]).expect(0);
    assert_has(&run_command(&job, "reset", &[]).expect(1).stderr, &["cleanup.policy", "repeat"]);
    let mut refusals = vec![run_command(&job, "seek", &["--to", "earliest"]), run_command(&job, "state", &[])];
    run_command(&job, "resume", &[]).expect(0);
    refusals.push(job.try_drain(&[]));
    refusals.into_iter().for_each(|refusal| assert_has(&refusal.expect(1).stderr, &["has not finished"]));

    job.kafka().delete("s.aggregate.changelog");
    job.kafka().delete("s.aggregate.repartition");
    rebuild_state(&job);
    assert_eq!(close_windows(&job), ["ann=2", "bob=1"]);
}

#[test]
fn a_reset_adopts_a_changed_partition_count() {
    let job = create_job(Log::Kafka, &[COUNT]);
    job.kafka().widen("s.aggregate.repartition", 3);
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["has 3 partitions", "--partitions 3"]);
    job.kafka().widen("s.aggregate.changelog", 3);
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["now has 3", "catchment reset"]);
    rebuild_state(&job);
    assert_eq!(close_windows(&job), ["ann=2", "bob=1"]);
}

#[test]
fn a_seek_needs_a_reset_once_the_offsets_are_gone() {
    let job = create_job(Log::Kafka, &[COUNT]);
    job.kafka().delete_group("s");
    run_command(&job, "pause", &[]).expect(0);
    assert_has(&run_command(&job, "seek", &["--to", "latest"]).expect(1).stderr, &["are gone", "catchment reset"]);
    rebuild_state(&job);
    assert_eq!(close_windows(&job), ["ann=2", "bob=1"]);
}

#[test]
fn a_running_stage_waits_once_its_changelog_is_deleted() {
    let job = create_job(Log::Kafka, &[COUNT]);
    let node = job.start(&[]);
    job.wait_for_heartbeat();
    job.kafka().delete("s.aggregate.changelog");
    wait_until("the warning", || node.get("/healthz").1.contains("is incomplete, since topic"));
    rebuild_state(&job);
    node.await_settled("s", 3);
    node.terminate().expect(0);
    assert_eq!(close_windows(&job), ["ann=2", "bob=1"]);
}

fn status_and_metrics_show_the_watermark_and_the_state(log: Log) {
    let job = Job::new(
        log,
        &format!(
            "streams:\n  T.in: {{partitions: 1, time: this.at, max_delay: 1s, idle: 1h}}\n  \
             T.quiet: {{partitions: 1, time: this.at, idle: 1ms}}\n  T.fast: {{partitions: 1, time: this.at, idle: 1h}}\n\
             tables: {{users: {{file: users.jsonl, key: this.name}}}}\n\
             stages:\n  s:\n    from: [T.in, T.quiet, T.fast]\n    to: T.out\n    \
             processors: [{{lookup: {{table: users, key: this.user, into: row, missing: keep}}}}, {COUNT}]"
        ),
    );
    job.write("users.jsonl", r#"{"name":"ann"}"#);
    job.send("in", [make_event(1, "ann"), make_event(61, "bob")]);
    job.send("fast", [make_event(2 * HOUR_MS / 1000, "ann")]);
    let node = job.start(&[]);
    node.await_settled("s", 3);
    let status = wait_for("a heartbeat with all windows", || {
        Some(get_stage_status(&job)).filter(|it| it["open_windows"] == 3 && it["idle_partition_count"] == 1)
    });
    let name_partition = |topic| json!({ "topic": job.expand(topic), "partition": 0 });
    assert_eq!(
        (&status["watermark"], &status["held_back_by"]),
        (&json!("2026-01-01T00:01:00Z"), &name_partition("T.in"))
    );
    assert_eq!(status["idle_partitions"], json!([name_partition("T.quiet")]));
    assert!(status["state_bytes"].as_u64() > Some(0) && status["table_bytes"]["users"].as_u64() > Some(0), "{status}");
    let expected = job.expand("watermark 2026-01-01T00:01:00Z, held back by partition 0 of \"T.in\"");
    assert_has(&job.spawn("status", &[], "").wait().expect(0).stdout, &[&expected, "3 open windows", "table users: "]);

    let get_metric = |name: &str| node.metric(&format!("catchment_{name}"), &[("stage", "s")]);
    let expected = [Some((START_MS / 1000 + 60) as f64), Some(1.0), Some(3.0), Some(0.0)];
    assert_eq!(
        ["watermark_seconds", "idle_partitions", "open_windows", "restoring_partitions"].map(get_metric),
        expected
    );
    assert_eq!(node.metric("catchment_watermark_partition", &[("topic", &*job.expand("T.in"))]), Some(1.0));
    assert!(get_metric("state_bytes") > Some(0.0) && get_metric("table_bytes") > Some(0.0));
    Process::spawn(Command::new("promtool").args(["check", "metrics"]), node.get("/metrics").1).wait().expect(0);
    let overview: Value = serde_json::from_str(&node.get("/api/overview").1).unwrap();
    assert_eq!(overview["stages"][0]["inputs"].as_array().unwrap().len(), 3);

    run_command(&job, "pause", &[]).expect(0);
    assert_eq!(["watermark_seconds", "watermark_partition", "open_windows", "state_bytes"].map(get_metric), [None; 4]);
    let paused = get_stage_status(&job);
    assert_eq!((&paused["open_windows"], &paused["watermark"]), (&Value::Null, &status["watermark"]));
    assert_has(&node.terminate().expect(0).stdout, &["stage s read 3 records"]);
}

#[test]
fn a_stage_is_restoring_until_its_changelog_has_been_read() {
    let job = create_job(Log::Kafka, &[COUNT]);
    // A restore reads past open transactions. No step uses a stored key that starts with 0xff.
    let record = Record::of("").with_key(b"\x01\x00\xff");
    let end_transaction = job.kafka().open_transaction("s.aggregate.changelog", &[record]);
    let node = job.start(&[]);
    let status = wait_for("the restore's progress", || {
        Some(get_stage_status(&job)).filter(|status| status["restore_remaining"].as_u64() > Some(0))
    });
    assert_eq!((&status["state"], &status["restoring_partition_count"]), (&json!("restoring"), &json!(1)));
    assert_eq!(node.metric("catchment_stage_state", &[("state", "restoring")]), Some(1.0));
    assert!(node.metric("catchment_restore_remaining_records", &[]) > Some(0.0));
    end_transaction();
    node.await_state("s", "running");
    assert_eq!(node.metric("catchment_restoring_partitions", &[]), Some(0.0));
}

#[test]
fn internal_topics_are_listed_and_not_drawn() {
    let job = Job::new(Log::Embedded, "");
    configure_stage(&job, &[COUNT], "");
    let listing = job.call(&["topics", "job.yaml", "--json"], "").expect(0).lines().remove(0);
    for purpose in ["changelog", "repartition"] {
        let name = job.expand(&format!("T.s.aggregate.{purpose}"));
        let find_entry = |list: &str, key: &str, value: &str| {
            listing[list].as_array().unwrap().iter().find(|it| it["name"] == name && it[key] == value).unwrap()
        };
        assert_eq!(find_entry("topics", "purpose", purpose)["partitions"], 1);
        assert_eq!(
            find_entry("acls", "for", "run")["operations"],
            json!(["Read", "Write", "Delete", "DescribeConfigs"])
        );
    }
    let graph = job.call(&["graph", "job.yaml"], "").expect(0).stdout;
    assert!(graph.contains(&job.expand("T.in")) && !graph.contains("repartition"), "{graph}");
}

on_both_logs!(
    state_prints_the_committed_entries,
    state_gives_the_latest_values_under_any_memory_limit,
    changed_steps_are_refused_until_a_reset,
    commands_work_before_the_topics_of_a_new_step_exist,
    a_backward_seek_needs_a_reset_since_the_last_run,
    a_reset_clears_the_watermark_and_the_state_of_a_removed_step,
    a_reset_discards_the_faults_and_replays_of_a_repartition_topic,
    a_reset_discards_unread_repartition_records,
    skipping_faults_the_repartitioned_record_that_stopped_the_stage,
    a_node_with_the_old_steps_does_not_resume_after_a_reset,
    status_and_metrics_show_the_watermark_and_the_state,
);
