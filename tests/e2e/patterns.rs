//! Inputs by pattern, and computed routes that create their topics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::harness::registry::{Registry, add_prefix};
use crate::harness::*;

const ROW_SCHEMA: &str = r#"{"type":"record","name":"Row","fields":[{"name":"id","type":"long"}]}"#;

/// One stage, `merge`, that faults a record whose `n` is no number.
fn format_topology(settings: &str) -> String {
    format!(
        "
stages:
  merge:
    from: {{pattern: 'T.pg.*'}}
    processors: [{{mutation: 'root.topic = @kafka_topic'}}, {{mutation: root.time = @kafka_timestamp_ms}}, {{mutation: root.twice = this.n * 2}}]
    to: T.out
    {settings}
"
    )
}

fn run_command(job: &Job, verb: &str, arguments: &[&str]) -> Ended {
    job.spawn(verb, arguments, "").wait().expect(0)
}

fn a_new_topic_is_read_from_its_first_record_despite_start_latest(log: Log) {
    let job = Job::new(log, &format_topology("start: latest\n    workers: 2"));
    job.send("pg.old", [good(0)]);
    let node = job.start(&[]);
    node.await_state("merge", "running");
    job.send("pg.old", [good(1)]);
    job.send("pg.new", [good(2), good(3)]);
    node.await_settled("merge", 3);
    assert_has(&node.terminate().expect(0).stderr, &[&job.expand("topic \"T.pg.new\" matches a pattern")]);

    // The same holds for a topic that appears while no node runs.
    job.send("pg.later", [good(4), good(5)]);
    assert!(job.get_status()["stages"][0]["lag"].as_u64().unwrap() >= 2);
    assert_eq!(job.drain().counts("merge"), [2, 0, 0]);
    assert_eq!(job.get_status()["stages"][0]["lag"], 0);
    let output = job.read("out");
    assert_eq!(numbers(&output, "id"), [1, 2, 3, 4, 5]);
    assert_eq!(output.iter().filter(|record| record.json()["topic"] == job.expand("T.pg.new")).count(), 2);
}

fn a_pattern_with_no_topic_is_ready_and_warns(log: Log) {
    let job = Job::new(log, &format_topology(""));
    assert_eq!(job.drain().counts("merge"), [0, 0, 0]);
    let warning = job.expand("no topic matches \"T.pg.*\" yet");
    assert_has(&run_command(&job, "check", &["--cluster"]).stdout, &[&warning]);
    let node = job.start(&[]);
    wait_until(
        "readiness with the warning",
        || matches!(node.get("/readyz"), (200, body) if body.contains("merge running") && body.contains(&warning)),
    );
    assert_has(&node.get("/api/overview").1, &[&job.expand(r#""stream":"T.pg.*""#)]);
    job.send("pg.a", [good(1)]);
    node.await_settled("merge", 1);
    wait_until("the warning to end", || !node.get("/healthz").1.contains(&warning));
}

fn records_of_matched_topics_are_retried_faulted_and_replayed(log: Log) {
    let is_fixed = Arc::new(AtomicBool::new(false));
    let is_accepting = Arc::clone(&is_fixed);
    let service =
        Service::echo(move |body| if body.contains('x') && !is_accepting.load(Ordering::SeqCst) { 503 } else { 200 });
    let job = Job::new(
        log,
        &format!(
            "
stages:
  call:
    from: {{pattern: 'T.pg.*'}}
    breaker: false
    retry: {{delays: [10ms]}}
    processors: [{{http: {{url: '{}', retries: 0}}}}]
    to: T.out
",
            service.url
        ),
    );
    job.send("pg.b", [good(0), bad(1)]);
    job.drain();
    // This topic sorts first, so the indices of the tasks change, and it shares a retry partition that has history.
    job.send("pg.a", [bad(2), good(3)]);
    job.drain();
    let describe = |fault: &Record| json!([fault.fault().envelope.source.topic, fault.fault().envelope.attempt]);
    let faults: Vec<_> = job.read("!call").iter().map(describe).collect();
    assert_eq!(faults, [json!([job.expand("T.pg.b"), 2]), json!([job.expand("T.pg.a"), 2])]);

    is_fixed.store(true, Ordering::SeqCst);
    job.faults("replay", &["--all"]);
    assert!(job.get_status()["stages"][0]["returning"].as_u64().unwrap() >= 2);
    assert_eq!(job.drain().counts("call"), [2, 0, 0]);
    assert_eq!((numbers(&job.read("out"), "id"), job.states(&[])), (vec![0, 1, 2, 3], [0, 2, 0]));
}

fn a_route_creates_topics_up_to_its_limit_and_a_pattern_drains_them(log: Log) {
    let job = Job::new(
        log,
        "
stages:
  merge: {from: {pattern: 'T.to.*'}, to: T.out}
  split:
    from: T.in
    tombstones: drop
    to:
      - stream: 'T.to.${! this.table }'
        allow: 'T.to.*'
        create: {partitions: 2, config: {max.message.bytes: '2000'}, max_topics: 3}
",
    );
    let format_row = |(id, table)| format!(r#"{{"id":{id},"table":"{table}"}}"#);
    let large = format!(r#"{{"id":9,"table":"b","pad":"{}"}}"#, Random(1).letters(6000));
    job.send("in", (0..).zip(["a.x", "a_x", "b", "a.x", "c", "private"]).map(format_row).chain([large]));
    let run = job.try_drain(&[]).expect(0);
    assert_eq!((Summary::of(&run).counts("split"), Summary::of(&run).counts("merge")), ([4, 0, 3], [4, 0, 0]));
    assert_eq!(numbers(&job.read("out"), "id"), [0, 2, 3, 4]);
    let errors: Vec<_> = job.read("!split").iter().map(|fault| fault.json()["_error"].to_string()).collect();
    assert_has(&errors[0], &["refused", "differs only in"]);
    assert_has(&errors[1], &["refused", "create.max_topics"]);
    assert_has(&errors[2], &["too_large", "2000"]);
    assert!(!format!("{errors:?}{run:?}").contains("private"));
    let seek = run_command(&job, "seek", &["merge", "--to", "earliest", "--dry-run", "--json"]).lines().remove(0);
    assert_eq!(
        seek["offsets"],
        json!({job.expand("T.to.a.x"): [0, 0], job.expand("T.to.b"): [0, 0], job.expand("T.to.c"): [0, 0]})
    );

    // The limit holds across restarts, and a dry run of a replay predicts a higher one without creating the topic.
    job.send("in", [format_row((10, "d"))]);
    assert_eq!(job.drain().counts("split"), [0, 0, 1]);
    let file = std::fs::read_to_string(job.directory.path().join(job.file)).unwrap();
    job.write(job.file, file.replace("max_topics: 3", "max_topics: 4"));
    assert_has(&run_command(&job, "faults replay", &["--all", "--dry-run"]).stdout, &["3 would fail"]);
    assert_has(&job.spawn("read", &["T.to.private"], "").wait().expect(1).stderr, &["has no topic"]);
}

fn send_and_read_use_the_format_of_a_pattern_stream(log: Log) {
    let registry = (log == Log::Kafka).then(Registry::get_shared);
    let section = registry.as_ref().map_or_default(|it| format!("schema_registry: {{url: '{}'}}", it.url));
    let job = Job::new(
        log,
        &format!(
            "{section}
streams:
  'T.pg.*': {{format: avro, schema: '{ROW_SCHEMA}'}}
  T.pg.plain: {{format: json}}
stages:
  merge: {{from: {{pattern: 'T.pg.*'}}, processors: [{{mapping: root.id = this.id}}], to: T.out}}"
        ),
    );
    job.send("pg.rows", [r#"{"id":1}"#]);
    job.send("pg.plain", [r#"{"id":2,"other":true}"#]);
    assert_eq!(job.drain().counts("merge"), [2, 0, 0]);
    assert_eq!(numbers(&job.read("out"), "id"), [1, 2]);
    assert_eq!(run_command(&job, "read", &["T.pg.rows"]).stdout, "{\"id\":1}\n");
    if let Some(registry) = registry {
        let id = registry.fetch_latest(&job.expand("T.pg.rows-value"))["id"].as_u64().unwrap();
        assert_eq!(job.read("pg.rows")[0].value, Some(add_prefix(id as u32, b"\x02")));
    }
}

on_both_logs!(
    a_new_topic_is_read_from_its_first_record_despite_start_latest,
    a_pattern_with_no_topic_is_ready_and_warns,
    records_of_matched_topics_are_retried_faulted_and_replayed,
    a_route_creates_topics_up_to_its_limit_and_a_pattern_drains_them,
    send_and_read_use_the_format_of_a_pattern_stream,
);

#[test]
fn two_nodes_follow_avro_topics_that_appear_and_are_deleted() {
    let registry = Registry::get_shared();
    let job = Job::new(
        Log::Kafka,
        &format!(
            "schema_registry: {{url: '{}'}}
streams: {{'T.pg.*': {{format: avro}}}}
stages:
  merge: {{from: {{pattern: 'T.pg.*'}}, processors: [{{mapping: root.id = this.id}}], to: T.out}}",
            registry.url
        ),
    );
    let create_table = |topic: &str, ids: std::ops::Range<u8>| {
        let schema_id = registry.register_schema(&job.expand(&format!("T.{topic}-value")), "AVRO", ROW_SCHEMA);
        let encode = |id: u8| Record { partition: (id % 2).into(), ..Record::of(add_prefix(schema_id, &[2 * id])) };
        job.kafka().create(topic, 2, &[]);
        job.kafka().produce(topic, &ids.map(encode).collect::<Vec<_>>());
    };
    create_table("pg.b", 0..10);
    let nodes = ["first", "second"].map(|id| job.start(&["--node-id", id]));
    nodes.iter().for_each(|node| node.await_state("merge", "running"));
    let wait_for_outputs = |count| wait_until("the outputs", || job.read("out").len() >= count);
    wait_for_outputs(10);

    job.kafka().delete("pg.b");
    create_table("pg.a", 10..20);
    job.kafka().produce("pg.a", &[Record::of("not Avro")]);
    wait_for_outputs(20);
    wait_until("the fault", || !job.read("!merge").is_empty());
    for node in nodes {
        wait_until("the warning", || node.log().contains(&job.expand("topic \"T.pg.b\" has been deleted, or")));
        assert!(!node.terminate().expect(0).stderr.contains("stopped:"));
    }
    assert_eq!(numbers(&job.read("out"), "id"), Vec::from_iter(0..20));
    assert_eq!(job.read_exactly::<1>("!merge")[0].fault().envelope.kind, "decode");
}

#[test]
fn the_faults_of_a_deleted_topic_replay_and_a_recreated_topic_is_read_in_full() {
    let job = Job::new(Log::Kafka, &format_topology("start: latest"));
    job.drain();
    for (topic, id) in [("pg.deleted", 0), ("pg.recreated", 2)] {
        job.kafka().create(topic, 1, &[]);
        job.kafka().produce(topic, &[Record::of(good(id)), Record::of(bad(id + 1))]);
    }
    assert_eq!(job.drain().counts("merge"), [2, 0, 2]);

    job.kafka().delete("pg.deleted");
    job.kafka().delete("pg.recreated");
    job.kafka().create("pg.recreated", 1, &[]);
    job.kafka().produce("pg.recreated", &[Record::of(good(4)), Record::of(bad(5))]);
    assert_eq!((job.drain().counts("merge"), job.states(&[])), ([1, 0, 1], [3, 0, 0]));
    job.rewrite(&format_topology("start: latest").replace("this.n * 2", "0"));
    job.faults("replay", &["--all"]);
    job.drain();
    assert_eq!((numbers(&job.read("out"), "id"), job.states(&[])), (Vec::from_iter(0..6), [0, 3, 0]));
}

#[test]
fn a_recreated_topic_is_read_again_and_a_deleted_one_keeps_its_faults() {
    let job = Job::new(Log::Kafka, &format_topology("start: latest"));
    let create_table = |topic| job.kafka().create(topic, 1, &[]);
    ["pg.a", "pg.b"].into_iter().for_each(create_table);
    let node = job.start(&[]);
    node.await_state("merge", "running");
    job.send("pg.a", [good(0), good(1)]);
    job.send("pg.b", [bad(2)]);
    node.await_settled("merge", 3);

    job.kafka().delete("pg.a");
    create_table("pg.a");
    job.kafka().produce("pg.a", &[3, 4, 5].map(|id| Record::of(good(id))));
    node.await_settled("merge", 6);
    assert!(!node.terminate().expect(0).stderr.contains("stopped:"));

    job.kafka().delete("pg.b");
    job.rewrite(&format_topology("start: latest").replace("this.n * 2", "0"));
    job.faults("replay", &["--all"]);
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn offline_commands_know_patterns() {
    let tests = "
tests:
  - name: a record has the topic that its item names
    input_batch: [{json_content: {n: 1}, stream: T.pg.users, time: 1970-01-02}, {json_content: {n: 2}}]
    output_batches:
      - - json_contains: {topic: T.pg.users, twice: 2, time: 86400000}
        - json_contains: {topic: 'T.pg.*', twice: 4}
";
    let job = Job::new(Log::Embedded, &(format_topology("") + tests));
    assert_has(&run_command(&job, "test", &[]).stdout, &["1 test, 0 failed."]);
    assert_has(&run_command(&job, "explain", &[]).stdout, &[&job.expand("T.pg.*")]);
    let listing = run_command(&job, "topics", &["--json"]).lines().remove(0);
    assert_eq!(listing["input_patterns"], json!([job.expand("T.pg.*")]));
    let acl = json!({"for": "run", "resource": "Topic", "name": job.expand("T.pg."), "prefixed": true, "operations": ["Read"]});
    assert!(listing["acls"].as_array().unwrap().contains(&acl), "{listing}");
    assert_has(&job.spawn("send", &["T.other"], "").wait().expect(2).stderr, &["has no stream"]);
}
