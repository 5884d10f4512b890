//! The settings of a topology's own topics, at start, in `check --cluster`, and while a node runs.

use serde_json::Value;

use crate::harness::*;

const RETRYING: &str =
    "stages: {double: {from: T.in, processors: [mutation: root.twice = this.n * 2], to: T.out, retry: {delays: [1s]}}}";

fn list_topics(job: &Job, arguments: &[&str]) -> Value {
    job.call(&[&["topics", "job.yaml", "--json"], arguments].concat(), "").expect(0).lines().remove(0)
}

#[track_caller]
fn wait_for_health(node: &Process, text: &str) {
    wait_until(&format!("{text:?} in /healthz"), || node.get("/healthz").1.contains(text));
}

#[test]
fn unsafe_settings_are_refused_with_the_command_that_fixes_them() {
    let cases = [
        ("double.replay", ("retention.ms", "3600000"), "retention.ms=-1"),
        ("double.replay", ("cleanup.policy", "compact"), "cleanup.policy=delete"),
        ("double.replay", ("max.message.bytes", "100000"), "max.message.bytes="),
        ("double.retry.1", ("retention.ms", "60000"), "retention.ms=-1"),
        ("double.retry.1", ("retention.bytes", "1000000000"), "retention.bytes=-1"),
        ("double.faults", ("retention.bytes", "1000"), "retention.bytes=-1"),
        ("control", ("cleanup.policy", "compact,delete"), "cleanup.policy=compact"),
    ];
    for (topic, setting, fix) in cases {
        let job = Job::new(Log::Kafka, RETRYING);
        job.kafka().create("in", 1, &[]);
        job.kafka().create(topic, 1, &[setting]);
        let command = job.expand(&format!("--alter --topic T.{topic} --add-config {fix}"));
        for process in [job.spawn("check", &["--cluster"], ""), job.start(&["--drain"])] {
            assert_has(&process.wait().expect(1).stderr, &["kafka-configs.sh", &command]);
        }
    }
}

#[test]
fn a_retry_topic_must_outlast_its_delay_and_any_other_limit_is_a_warning() {
    let job = Job::new(Log::Kafka, RETRYING);
    job.kafka().create("in", 1, &[("max.message.bytes", "5000000")]);
    job.kafka().create("double.retry.1", 1, &[]);
    let report = job.spawn("check", &["--cluster"], "").wait().expect(0).stdout;
    assert_has(&report, &["has a limit", "retention.ms=-1,max.message.bytes="]);
    job.rewrite(&RETRYING.replace("1s", "168h"));
    assert_has(&job.spawn("check", &["--cluster"], "").wait().expect(1).stderr, &["expire before they are read"]);
}

#[test]
fn a_setting_that_becomes_unsafe_makes_the_stage_wait_until_it_is_fixed() {
    let job = Job::new(Log::Kafka, RETRYING);
    job.send("in", [bad(0)]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    job.kafka().reconfigure("double.faults", ("retention.ms", "1800000"));
    wait_for_health(&node, &job.expand("double waiting: topic \"T.double.faults\" would lose faults"));
    job.send("in", [bad(1)]);
    assert_eq!((job.kafka().members("double"), job.read("!double").len()), (0, 1));
    job.kafka().reconfigure("double.faults", ("retention.ms", "-1"));
    node.await_settled("double", 2);
    assert_eq!(node.get("/healthz").1, "double running\n");
}

#[test]
fn an_unsafe_replay_or_control_topic_is_a_warning_and_no_replay_is_sent() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.send("in", [bad(0)]);
    let node = job.start(&[]);
    node.await_settled("double", 1);
    job.kafka().create("double.replay", 1, &[("retention.ms", "1000")]);
    assert_has(&job.spawn("faults replay", &["--all"], "").wait().expect(1).stderr, &["retention.ms=-1"]);
    assert_eq!(job.states(&[]), [1, 0, 0]);
    job.kafka().reconfigure("control", ("cleanup.policy", "delete"));
    let warnings = ["double: topic \"T.double.replay\" would lose records", "topic \"T.control\" would forget"];
    for warning in warnings.map(|warning| job.expand(warning)) {
        wait_for_health(&node, &format!("warning: {warning}"));
        wait_until("the warning in `status`", || job.spawn("status", &[], "").wait().stdout.contains(&warning));
    }
    assert_eq!(node.metric("catchment_warnings", &[("kind", "topics")]), Some(2.0));
    assert_has(&node.get("/healthz").1, &["double running"]);
}

#[test]
fn a_failed_maintenance_job_is_a_warning_until_it_succeeds() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.spawn("pause", &["double"], "").wait().expect(0);
    let node = job.start(&[]);
    node.await_state("double", "paused");
    job.kafka().delete("in");
    wait_for_health(&node, "warning: double: measuring the lag failed");
    job.kafka().create("in", 1, &[]);
    wait_until("the warning to end", || node.metric("catchment_warnings", &[("kind", "lag")]) == Some(0.0));
}

#[test]
fn a_deleted_replay_topic_is_created_again_at_start_and_under_a_running_node() {
    let job = Job::new(
        Log::Kafka,
        "stages: {api: {from: {http: {listen: '127.0.0.1:0'}}, processors: [mutation: root.twice = this.n * 2]}}",
    );
    let node = job.start(&[]);
    Client::of(&node).post("/", &bad(0)).expect(500, "faulted");
    job.faults("replay", &["--all", "--wait"]);
    job.kafka().start_deletion("api.replay");
    wait_until("the topic to be created again", || node.log().contains("was created again"));
    job.faults("replay", &["--all", "--wait"]);
    node.await_settled("api", 3);
    node.terminate().expect(0);

    job.kafka().delete("api.replay");
    job.drain();
    assert_eq!(job.kafka().setting("api.replay", "retention.ms"), "-1");
}

#[test]
fn topics_lists_the_retired_retry_topics_and_their_acls() {
    let job = Job::new(Log::Kafka, &format!("streams: {{T.in: {{}}}}\n{}", RETRYING.replace("1s", "1s, 2s")));
    job.drain();
    job.rewrite(&format!("kafka: {{brokers: '{}'}}{DOUBLE}", bootstrap()));
    let find = |listing: &Value, list: &str, name: &str| {
        listing[list].as_array().unwrap().iter().find(|it| it["name"] == job.expand(name)).cloned().unwrap_or_default()
    };
    let offline = list_topics(&job, &[]);
    let acl = find(&offline, "acls", "T.double.retry.");
    assert!(acl["prefixed"] == true && acl["operations"].to_string().contains("Delete"), "{offline}");
    assert_eq!(find(&offline, "acls", "T.double.returns")["resource"], "Group");
    for arguments in [&["--cluster"][..], &["--brokers", &bootstrap()]] {
        let listing = list_topics(&job, arguments);
        assert_eq!(find(&listing, "topics", "T.double.retry.2")["purpose"], "retired");
        assert_eq!(find(&listing, "acls", "T.double.retry.2")["operations"], acl["operations"]);
    }
}

#[test]
fn a_declared_target_of_a_computed_route_is_sized_by_the_input() {
    let stages = "stages: {split: {from: T.in, tombstones: drop, to: [{stream: 'T.to.${! \"a\" }', allow: 'T.to.*'}]}}";
    let job =
        Job::new(Log::Kafka, &format!("streams: {{T.to.a: {{}}, T.to.b: {{partitions: 3}}, T.other: {{}}}}\n{stages}"));
    job.kafka().create("in", 2, &[("max.message.bytes", "2000000")]);
    job.drain();
    assert_eq!(["to.a", "to.b", "other"].map(|topic| job.kafka().partitions(topic)), [2, 3, 1]);
    assert_eq!(job.kafka().setting("to.a", "max.message.bytes"), "2000000");
}

#[test]
fn a_deleted_or_replaced_data_directory_stops_the_stage_and_confirms_no_request() {
    for file in ["", "log.sqlite-wal"] {
        let job = Job::new(Log::Embedded, "stages: {api: {from: {http: {listen: '127.0.0.1:0'}}, to: T.out}}");
        let node = job.start(&["--data", "data"]);
        let (client, path) = (Client::of(&node), job.directory.path().join("data").join(file));
        assert_eq!(client.post("/", "1").status, 200);
        if path.is_dir() {
            std::fs::remove_dir_all(path).unwrap();
            job.spawn("send", &["T.out", "--data", "data"], "2").wait().expect(0);
        } else {
            std::fs::remove_file(path).unwrap();
        }
        assert_eq!(client.post("/", "3").status, 503);
        node.await_state("api", "stopped");
        assert_has(&node.get("/healthz").1, &["api stopped: the embedded log's file", "was deleted"]);
    }
}
