//! `status`, `pause`, `resume`, `seek`, and renaming a stage.

use serde_json::Value;

use crate::harness::*;

fn ask(job: &Job, verb: &str, arguments: &[&str]) -> Value {
    serde_json::from_str(&job.spawn(verb, &[arguments, &["--json"]].concat(), "").wait().expect(0).stdout).unwrap()
}

fn a_pause_outlasts_a_restart(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.send("in", [good(0)]);
    let node = job.start(&["--node-id", "n1"]);
    node.await_settled("double", 1);
    job.wait_for_heartbeat();
    assert_eq!(ask(&job, "pause", &["double"])["unconfirmed"], Value::Array(vec![]));
    job.send("in", [good(1)]);
    node.terminate().expect(0);

    let node = job.start(&["--node-id", "n2"]);
    node.await_state("double", "paused");
    assert_eq!(node.get("/readyz").0, 200);
    let status = job.wait_for_status("n2 alone to report the pause", |status| {
        let node_ids: Vec<_> = status["nodes"].as_array().unwrap().iter().map(|node| &node["id"]).collect();
        node_ids == ["n2"] && status["stages"][0]["state"] == "paused"
    });
    assert!(status["stages"][0]["lag"].as_u64().unwrap() >= 1);
    assert_eq!(numbers(&job.read("out"), "id"), [0]);

    ask(&job, "resume", &["double"]);
    node.await_settled("double", 1);
    assert_eq!(numbers(&job.read("out"), "id"), [0, 1]);
}

fn only_a_paused_stage_can_be_moved(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.send("in", [good(0)]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    assert_has(&job.spawn("seek", &["double", "--to", "earliest"], "").wait().expect(1).stderr, &["must be paused"]);

    job.wait_for_heartbeat();
    ask(&job, "pause", &["double"]);
    ask(&job, "seek", &["double", "--to", "earliest"]);
    ask(&job, "resume", &["double"]);
    node.await_settled("double", 2);

    job.wait_for_heartbeat();
    ask(&job, "pause", &["double"]);
    job.send("in", [good(1)]);
    job.read("in");
    ask(&job, "seek", &["double", "--to", "latest"]);
    ask(&job, "resume", &["double"]);
    job.send("in", [good(2)]);
    node.await_settled("double", 3);
    assert_eq!(numbers(&job.read("out"), "id"), [0, 0, 2]);
}

fn skip_faults_only_the_record_that_stopped_the_stage(log: Log) {
    let job = Job::new(log, &format!("{DOUBLE}    on_error: stop"));
    job.send("in", [good(0), bad(1), good(2), bad(3)]);
    let node = job.start(&[]);
    let stopped_at = |offset: &str| {
        wait_until("the stop", || node.get("/healthz").1.contains(&format!("stopped: offset {offset} ")))
    };
    stopped_at("1");
    assert_has(
        ask(&job, "resume", &["double", "--skip"])["skipped"][0].as_str().unwrap(),
        &["offset 1 of partition 0"],
    );
    stopped_at("3");
    assert_eq!((numbers(&job.read("out"), "id"), numbers(&job.read("!double"), "id")), (vec![0, 2], vec![1]));

    node.terminate().expect(1);
    assert_eq!(job.get_status()["stages"][0]["state"], "stopped");
    ask(&job, "resume", &["double", "--skip"]);
    assert_eq!(job.drain().counts("double"), [0, 0, 1]);
    assert_has(&job.spawn("resume", &["double", "--skip"], "").wait().expect(1).stderr, &["nothing to skip"]);
}

#[test]
fn skip_accepts_a_gap() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[Record::of(good(0))]);
    job.drain();
    job.kafka().produce("in", &[1, 2, 3].map(|id| Record::of(good(id))));
    job.kafka().delete_before("in", 3);
    let node = job.start(&[]);
    node.await_state("double", "stopped");
    assert_has(ask(&job, "resume", &["double", "--skip"])["skipped"][0].as_str().unwrap(), &["2 records were missed"]);
    node.await_settled("double", 1);
    assert_eq!(numbers(&job.read("out"), "id"), [0, 3]);
}

#[test]
fn status_warns_when_nodes_run_different_revisions() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.send("in", [good(0)]);
    let _old = job.start(&["--node-id", "old"]);
    assert_eq!(job.wait_for_heartbeat()["warnings"], Value::Array(vec![]));
    job.rewrite(&DOUBLE.replace("* 2", "* 3"));
    let _new = job.start(&["--node-id", "new", "--workers", "2"]);
    let status = job.wait_for_status("both nodes", |status| status["stages"][0]["workers"] == 3);
    assert_has(
        status["warnings"][0].as_str().unwrap(),
        &["nodes run different revisions of double", "old has", "new has"],
    );
}

fn a_renamed_stage_must_say_where_it_goes_on(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.send("in", [good(0), bad(1)]);
    job.drain();
    job.send("in", [good(2), bad(3)]);
    let renamed = DOUBLE.replace("double:", "twice:");
    job.rewrite(&renamed);
    for refused in [job.spawn("check", &["--cluster"], "").wait(), job.try_drain(&[])] {
        assert_has(&refused.expect(1).stderr, &["add `id: double`", "start: earliest"]);
    }

    job.rewrite(&format!("{renamed}    id: double"));
    job.spawn("check", &["--cluster"], "").wait().expect(0);
    assert_eq!(job.drain().counts("twice"), [1, 0, 1]);
    assert_eq!(job.spawn("read", &["!twice"], "").wait().expect(0).stdout.lines().count(), 2);
    job.rewrite(&format!("{renamed}    start: earliest"));
    assert_eq!(job.drain().counts("twice"), [2, 0, 2]);
}

#[test]
fn a_prefix_goes_before_every_name_of_our_own() {
    let job = Job::new(Log::Kafka, &format!("kafka: {{prefix: T.team-}}{DOUBLE}"));
    job.send("in", [good(0), bad(1)]);
    job.drain();
    let own = format!("team-{}.double", job.name);
    assert_eq!(numbers(&job.kafka().read(&format!("{own}.faults")), "id"), [1]);
    assert!(job.kafka().offsets(&own, "in")[0] >= 2);
    assert_eq!(job.kafka().partitions(&format!("team-{}.control", job.name)), 1);
}

on_both_logs!(
    a_pause_outlasts_a_restart,
    only_a_paused_stage_can_be_moved,
    skip_faults_only_the_record_that_stopped_the_stage,
    a_renamed_stage_must_say_where_it_goes_on,
);
