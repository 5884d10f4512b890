//! Each retry and replay settles once or is accounted for, when its records, its topic or the group's offsets are deleted.

use crate::harness::*;

const FAIL_ALL: &str = "fail: {message: rejected}";
const PASS_ALL: &str = "noop: {}";
const TOPIC: &str = "T.in";
const GENERATOR: &str = "{generate: {mapping: root.id = @kafka_offset, count: 6, interval: 1ms}}";

fn configure_stage(job: &Job, source: &str, step: &str, settings: &str) {
    job.rewrite(&format!(
        "streams: {{T.in: {{partitions: 1}}}}\n\
         stages:\n  s: {{from: {source}, processors: [{step}], to: T.out, breaker: false, {settings}}}"
    ));
}

/// Returns a job in which the records 0 to 5 have faulted, and whose stage now passes them.
fn create_job(log: Log, source: &str) -> Job {
    let job = Job::new(log, "");
    configure_stage(&job, source, FAIL_ALL, "");
    job.send("in", (0..6).map(good));
    job.drain();
    configure_stage(&job, source, PASS_ALL, "");
    job
}

/// Replays all faults in one transaction, and runs the stage until it stops at record 2.
fn replay_partly(job: &Job, source: &str) {
    job.faults("replay", &["--all"]);
    configure_stage(
        job,
        source,
        &format!("switch: [{{check: this.id == 2, processors: [{FAIL_ALL}]}}]"),
        "on_error: stop",
    );
    assert_has(&job.try_drain(&[]).stderr, &["stopped"]);
    configure_stage(job, source, PASS_ALL, "");
}

#[track_caller]
fn run_command(job: &Job, verb: &str, arguments: &[&str]) {
    job.spawn(verb, &[&["s"], arguments].concat(), "").wait().expect(0);
}

#[track_caller]
fn seek_to_end(job: &Job) {
    for (verb, arguments) in [("pause", &[][..]), ("seek", &["--to", "latest"]), ("resume", &[])] {
        run_command(job, verb, arguments);
    }
}

#[track_caller]
fn drain_output(job: &Job) -> Vec<u64> {
    job.drain();
    numbers(&job.read("out"), "id")
}

#[track_caller]
fn assert_replay_completes_output(job: &Job, open_count: u64) {
    assert_eq!(job.faults("replay", &["--all"])[0]["replayed"], open_count);
    assert_eq!((drain_output(job), job.states(&[])), ((0..6).collect(), [0, 6, 0]));
}

fn recreate_topic(job: &Job, topic: &str) {
    job.kafka().delete(topic);
    job.kafka().create(topic, 1, &[("retention.ms", "-1")]);
}

#[test]
fn a_fault_is_open_again_if_its_replay_expires_unread() {
    for source in [TOPIC, GENERATOR] {
        let job = create_job(Log::Kafka, source);
        replay_partly(&job, source);
        job.kafka().delete_before("s.replay", 4);
        assert_eq!(job.states(&[]), [2, 4, 0]);
        assert_eq!(drain_output(&job), [0, 1, 4, 5]);
        assert_replay_completes_output(&job, 2);
    }
}

#[test]
fn a_fault_is_open_again_if_no_task_ever_read_the_expired_replay_topic() {
    let job = create_job(Log::Kafka, TOPIC);
    job.faults("replay", &["--all"]);
    job.kafka().delete_before("s.replay", job.kafka().ends("s.replay")[0]);
    assert_replay_completes_output(&job, 6);
}

#[test]
fn a_fault_is_open_again_if_the_replay_topic_is_deleted() {
    for source in [TOPIC, GENERATOR] {
        let job = create_job(Log::Kafka, source);
        replay_partly(&job, source);
        job.kafka().delete("s.replay");
        assert_eq!(job.states(&[]), [4, 2, 0]);
        assert_replay_completes_output(&job, 4);
    }
}

#[test]
fn a_running_node_reads_a_recreated_replay_topic_from_its_start() {
    let job = create_job(Log::Kafka, TOPIC);
    let _node = job.start(&[]);
    assert_eq!(job.faults("replay", &["--all", "--limit", "3", "--wait"])[0]["passed"], 3);
    recreate_topic(&job, "s.replay");
    let report = job.faults("replay", &["--all", "--wait"]).remove(0);
    assert_eq!((&report["replayed"], &report["passed"]), (&3.into(), &3.into()));
    assert_eq!((numbers(&job.read("out"), "id"), job.states(&[])), ((0..6).collect(), [0, 6, 0]));
}

#[test]
fn a_recreated_fault_topic_has_no_closed_faults() {
    let job = create_job(Log::Kafka, TOPIC);
    job.faults("discard", &["--all"]);
    let faults = job.read("!s");
    let last_offset = job.kafka().ends("s.faults")[0] - 2;
    job.kafka().delete("s.faults");
    job.kafka().create("s.faults", 1, &[]);
    // The last fault is at its old offset with its old timestamp, so only the topic's id differs.
    job.kafka().produce("s.faults", &vec![faults[5].clone(); last_offset as usize + 1]);
    assert_eq!(job.states(&[]), [last_offset as u64 + 1, 0, 0]);
}

#[test]
fn a_replay_settles_once_after_a_kill_and_the_expiry_of_the_offsets() {
    for (source, group) in [(TOPIC, "s"), (GENERATOR, "s.returns")] {
        let job = create_job(Log::Kafka, source);
        job.faults("replay", &["--all"]);
        let node = job.start(&[]);
        node.await_settled("s", 6);
        node.kill();
        job.kafka().delete_group(group);
        if source == TOPIC {
            seek_to_end(&job);
        }
        assert_eq!(drain_output(&job), [0, 1, 2, 3, 4, 5]);
    }
}

const RETRY_LATER: &str = "retry: {delays: [1h]}";
const FAIL_TRANSIENTLY: &str = "fail: {message: busy, transient: true}";

fn create_job_with_retry() -> Job {
    let job = Job::new(Log::Kafka, "");
    configure_stage(&job, TOPIC, FAIL_TRANSIENTLY, RETRY_LATER);
    job.send("in", [good(0)]);
    let node = job.start(&[]);
    wait_until("the retry", || node.metric("catchment_retries_total", &[]) == Some(1.0));
    node.terminate().expect(0);
    job
}

#[test]
fn retries_that_expire_unread_stop_the_stage_after_a_seek_too() {
    let job = create_job_with_retry();
    seek_to_end(&job);
    job.kafka().delete_before("s.retry.1", 1);
    job.send("in", [good(1)]);
    let node = job.start(&[]);
    node.await_state("s", "stopped");
    assert_has(&node.log(), &["1 records were missed", "s.retry.1"]);
    wait_until("the stop to be recorded", || job.spawn("resume", &["s", "--skip"], "").wait().status == Some(0));
    node.await_state("s", "running");
}

#[test]
fn a_retry_topic_that_is_deleted_with_retries_in_it_stops_the_stage() {
    let job = create_job_with_retry();
    job.kafka().delete("s.retry.1");
    configure_stage(&job, TOPIC, PASS_ALL, RETRY_LATER);
    job.send("in", [good(1)]);
    assert_has(&job.try_drain(&[]).stderr, &["s.retry.1\" was deleted", "are lost: 1", "resume --skip"]);
    run_command(&job, "resume", &["--skip"]);
    assert_eq!(drain_output(&job), [1]);
}

#[test]
fn a_replay_that_is_lost_from_a_retry_topic_stops_the_stage_and_can_be_exported() {
    let job = create_job(Log::Kafka, TOPIC);
    configure_stage(&job, TOPIC, FAIL_TRANSIENTLY, RETRY_LATER);
    job.faults("replay", &["--all"]);
    let node = job.start(&[]);
    wait_until("the retries", || node.metric("catchment_retries_total", &[]) == Some(6.0));
    node.terminate().expect(0);
    job.kafka().delete("s.retry.1");
    assert_has(&job.try_drain(&[]).stderr, &["are lost: 6"]);
    assert_has(&job.spawn("resume", &["s", "--skip"], "").wait().expect(0).stderr, &["faults stay closed"]);
    assert_eq!(job.faults("show", &["--state", "replayed"]).len(), 6);
}

#[test]
fn a_stage_with_a_source_stops_if_its_retry_topic_is_recreated() {
    let job = Job::new(Log::Kafka, "");
    configure_stage(&job, GENERATOR, FAIL_TRANSIENTLY, RETRY_LATER);
    let node = job.start(&[]);
    wait_until("the retries", || node.metric("catchment_retries_total", &[]) == Some(6.0));
    recreate_topic(&job, "s.retry.1");
    node.await_state("s", "stopped");
    assert_has(&node.log(), &["s.retry.1\" was deleted", "are lost"]);
}

#[test]
fn an_empty_retry_topic_can_be_recreated_under_a_running_node() {
    let job = Job::new(Log::Kafka, "");
    configure_stage(&job, TOPIC, FAIL_TRANSIENTLY, "retry: {delays: [1ms]}");
    job.send("in", (0..3).map(good));
    let node = job.start(&[]);
    node.await_settled("s", 3);
    recreate_topic(&job, "s.retry.1");
    wait_until("the worker to restart", || node.metric("catchment_actor_restarts_total", &[]) >= Some(1.0));
    job.send("in", (3..6).map(good));
    node.await_settled("s", 6);
    assert_eq!(numbers(&job.read("!s"), "id"), [0, 1, 2, 3, 4, 5]);
}

fn replays_that_fail_under_on_error_log_stay_open(log: Log) {
    let job = create_job(log, TOPIC);
    let cases = format!(
        "{{check: this.id < 3, processors: [{FAIL_ALL}]}}, {{check: this.id < 5, processors: [mapping: root = deleted()]}}"
    );
    configure_stage(&job, TOPIC, &format!("switch: [{cases}]"), "on_error: log");
    let _node = job.start(&[]);
    let reports = ["--dry-run", "--wait"].map(|flag| job.faults("replay", &["--all", flag]).remove(0));
    assert_eq!(job.states(&[]), [3, 3, 0]);
    for report in reports {
        assert_eq!(["passed", "written", "filtered", "failed"].map(|name| report[name].clone()), [3, 1, 2, 3]);
    }
}

on_both_logs!(replays_that_fail_under_on_error_log_stay_open);
