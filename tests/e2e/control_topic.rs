//! What the nodes share through the control topic: directives, heartbeats, start offsets and known partitions.

use serde_json::{Value, json};

use crate::harness::*;

fn read_rows(job: &Job, key_prefix: &str) -> Vec<Record> {
    let has_prefix = |record: &Record| record.key.as_ref().is_some_and(|key| key.starts_with(key_prefix.as_bytes()));
    job.kafka().read("control").into_iter().filter(has_prefix).collect()
}

#[test]
fn status_pause_and_resume_do_not_wait_for_an_open_transaction() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.send("in", [good(0)]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    job.wait_for_heartbeat();
    let abort = job.kafka().open_transaction("control", &[Record::of("{}").with_key("triage/double/0")]);
    assert_eq!(job.get_status()["nodes"].as_array().unwrap().len(), 1);
    assert_has(&job.spawn("pause", &["double"], "").wait().expect(0).stdout, &["Paused double."]);
    assert_eq!((&job.get_status()["stages"][0]["state"], job.kafka().members("double")), (&json!("paused"), 0));
    job.spawn("resume", &["double"], "").wait().expect(0);
    node.await_state("double", "running");
    abort();
}

#[test]
fn crashed_runs_of_one_node_id_are_listed_once_and_live_ones_are_all_listed() {
    let job = Job::new(Log::Embedded, &format!("streams: {{T.in: {{}}}}{DOUBLE}"));
    let start = |id| {
        let (started_at, node) = (std::time::Instant::now(), job.start(&["--node-id", id]));
        node.await_state("double", "running");
        let is_new = |it: &Value| it["up_seconds"].as_u64() <= Some(started_at.elapsed().as_secs());
        job.wait_for_status("a heartbeat", |status| status["nodes"].as_array().unwrap().iter().any(is_new));
        node
    };
    (0..3).for_each(|_| start("a").kill());
    let _node = start("a");
    let status = job.get_status();
    assert_eq!((status["nodes"].as_array().unwrap().len(), &status["stages"][0]["workers"]), (1, &json!(1)));
    assert_has(&job.spawn("pause", &["double"], "").wait().expect(0).stdout, &["Paused double."]);
    let _duplicate = job.start(&["--node-id", "a"]);
    wait_until("both live runs", || job.get_status()["nodes"].as_array().unwrap().len() == 2);
}

#[test]
fn a_running_node_restores_a_deleted_or_recreated_control_topic() {
    for creates_topics in [true, false] {
        let job = Job::new(Log::Kafka, DOUBLE);
        job.send("in", [bad(0)]);
        job.drain();
        job.rewrite(&format!("kafka: {{create_topics: {creates_topics}}}{DOUBLE}"));
        let node = job.start(&[]);
        job.wait_for_heartbeat();
        job.faults("discard", &["--all"]);
        job.spawn("pause", &["double"], "").wait().expect(0);
        job.kafka().open_transaction("control", &[Record::of("{}").with_key("aborted/row")])();
        if creates_topics {
            job.kafka().start_deletion("control");
        } else {
            job.kafka().delete("control");
            wait_until("the warning", || node.get("/healthz").1.contains("Keep this node running"));
            job.kafka().create("control", 1, &[("cleanup.policy", "compact")]);
        }
        wait_until("the rows to be restored", || node.log().contains("this node has restored"));
        assert_eq!((job.states(&[]), read_rows(&job, "aborted/")), ([0, 0, 1], vec![]));
        assert_eq!(job.get_status()["stages"][0]["state"], "paused");
        assert_eq!(read_rows(&job, "directive/").len(), 1);
        // After a seek, a worker reads the control topic itself.
        job.spawn("seek", &["double", "--to", "earliest"], "").wait().expect(0);
        job.spawn("resume", &["double"], "").wait().expect(0);
        node.await_settled("double", 1);
        wait_until("the stage to run with no warning", || node.get("/healthz").1 == "double running\n");
    }
}

#[test]
fn after_the_loss_of_the_control_topic_a_waiting_replay_settles_once_and_is_not_repeated() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.send("in", [bad(0)]);
    job.drain();
    job.rewrite("stages: {double: {from: T.in, to: T.out}}");
    job.faults("replay", &["--all"]);
    job.kafka().delete("control");
    assert_eq!(job.drain().counts("double"), [1, 0, 0]);
    for arguments in [&["--all"][..], &["--all", "--dry-run"]] {
        assert_has(&job.spawn("faults replay", arguments, "").wait().expect(1).stderr, &["written twice", "--force"]);
    }
    assert_eq!(job.drain().counts("double"), [0, 0, 0]);
    assert_eq!(job.faults("replay", &["--all", "--force"])[0]["replayed"], 1);
}

#[test]
fn pause_names_the_open_transaction_that_a_starting_worker_waits_for() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.send("in", [bad(0)]);
    job.drain();
    job.faults("replay", &["--all"]);
    let abort = job.kafka().open_transaction("double.replay", &[Record::of(good(1))]);
    let node = job.start(&[]);
    wait_until("the worker to wait", || node.log().contains("waiting for an open transaction"));
    let pause = job.spawn("pause", &["double"], "");
    wait_until("the cause", || pause.log().contains(&job.expand("a transaction is open on \"T.double.replay\"")));
    abort();
    assert_has(&pause.wait().expect(0).stdout, &["Paused double."]);
}

#[test]
fn nodes_that_start_together_agree_on_the_latest_offsets() {
    let job = Job::new(Log::Kafka, &format!("{DOUBLE}    start: latest"));
    job.kafka().create("in", 1, &[]);
    let (nodes, mut sent_count) = (["a", "b", "c"].map(|id| job.start(&["--node-id", id])), 0);
    wait_until("the nodes to start", || {
        job.kafka().produce("in", &[Record::of(good(sent_count))]);
        sent_count += 1;
        nodes.iter().all(|node| node.log().contains("listening on"))
    });
    job.kafka().produce("in", &[Record::of(good(sent_count))]);
    let get_start = |row: &Record| row.json()["inputs"][job.expand("T.in")][0].as_u64().unwrap();
    let starts: Vec<_> = read_rows(&job, "stage/double").iter().map(get_start).collect();
    assert!(starts.iter().all(|start| *start == starts[0]), "{starts:?}");
    wait_until("the records to settle", || job.kafka().offsets("double", "in") == [sent_count as i64 + 1]);
    assert_eq!(numbers(&job.read("out"), "id"), Vec::from_iter(starts[0]..=sent_count));
}

#[test]
fn a_node_waits_for_an_earlier_lookup_and_skips_nothing_after_it() {
    let job = Job::new(Log::Kafka, &format!("{DOUBLE}    start: latest"));
    job.kafka().create("in", 1, &[]);
    job.kafka().create("control", 1, &[("cleanup.policy", "compact")]);
    job.kafka().produce("in", &[0, 1, 2].map(good).map(Record::of));
    let write_lookup = |registrations: Value| {
        let row = json!({ "at_ms": catchment_record::now_ms(), "registrations": registrations });
        job.kafka().produce("control", &[Record::of(row.to_string()).with_key("lookup/slow-node")]);
    };
    write_lookup(Value::Null);
    let node = job.start(&["--drain"]);
    wait_until("the node's own lookup", || read_rows(&job, "lookup/").len() >= 3);
    write_lookup(json!({ "double": { "start": "latest", "inputs": { job.expand("T.in"): [1] } } }));
    node.wait().expect(0);
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2]);
}

#[test]
fn after_a_change_of_start_the_summary_points_to_seek() {
    let job = Job::new(Log::Kafka, &format!("{DOUBLE}    start: latest"));
    job.send("in", [good(0)]);
    job.drain();
    job.rewrite(&format!("{DOUBLE}    start: earliest"));
    job.kafka().commit_offsets("double", "in", &[(0, 2)].into());
    let note = job.drain().0["notes"][0].to_string();
    assert!(note.contains("`seek --to`") && !note.contains("rename"), "{note}");
}

#[test]
fn offsets_that_expire_after_a_kill_at_the_first_commit_stop_the_stage() {
    let job = Job::new(Log::Kafka, &format!("kafka: {{properties: {{session.timeout.ms: 4000}}}}{DOUBLE}"));
    job.send("in", [good(0)]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    node.kill();
    job.kafka().delete_group("double");
    let summary = Summary::of(&job.try_drain(&[]).expect(1));
    assert_has(summary.stage("double")["stopped"].as_str().unwrap(), &["offsets.retention.minutes"]);
    assert_eq!(numbers(&job.read("out"), "id"), [0]);
}
