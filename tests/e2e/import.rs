//! Imported Redpanda Connect configs treat records as the configs say.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::harness::*;

/// Imports a config that reads `T.in`, with `rest` as its other keys, and makes the result the job's topology.
fn import_config(log: Log, rest: &str, expected_status: i32) -> Job {
    let job = Job::new(log, "");
    let config = format!("input: {{kafka_franz: {{seed_brokers: [b], topics: [T.in]}}}}{rest}");
    job.write("connect.yaml", job.expand(&config));
    let topology = job.call(&["import", "connect.yaml", "--name", &job.name], "").expect(expected_status).stdout;
    // On the embedded log, the topology must not name a cluster.
    job.write("job.yaml", if log == Log::Kafka { topology } else { topology.replace("kafka:\n  brokers: b\n", "") });
    job.call(&["check", "job.yaml"], "").expect(0);
    job
}

/// A service that responds with 400 to a body that contains `refused`, and the bodies that it has accepted.
fn start_recording_service(refused: &'static str) -> (Service, Arc<Mutex<Vec<String>>>) {
    let bodies = Arc::new(Mutex::new(Vec::new()));
    let accepted = Arc::clone(&bodies);
    let service = Service::echo(move |body| {
        if body.contains(refused) {
            return 400;
        }
        accepted.lock().unwrap().push(body.to_owned());
        200
    });
    (service, bodies)
}

#[test]
fn each_case_of_a_switch_writes_its_own_key_and_headers() {
    let config = r#"
output:
  switch:
    cases:
      - check: '@kind == "plain"'
        output: {kafka_franz: {seed_brokers: [b], topic: T.plain}}
      - check: '@kind == "keyed"'
        output:
          kafka_franz:
            seed_brokers: [b]
            topic: T.keyed
            key: '${! @kind }-${! this.id }'
            metadata: {include_prefixes: [trace]}
          processors:
            - mutation: root.seconds = @kafka_timestamp_unix
            - mutation: root.time = @kafka_timestamp
      - check: '@kafka_tombstone_message'
        output:
          kafka:
            addresses: [b]
            topic: T.deletes
            key: '${! meta("kafka_key") }'
            metadata: {exclude_prefixes: [trace, kafka_]}
            static_headers: {origin: shop}
"#;
    let job = import_config(Log::Kafka, config, 0);
    let create_record = |kind: &str| {
        let record = Record { timestamp: 1_700_000_000_250, ..Record::of(r#"{"id":7}"#) };
        record.with_key("k").with_header("kind", Some(kind.as_bytes())).with_header("trace", Some(b"t"))
    };
    let tombstone = Record { value: None, ..create_record("delete") };
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[create_record("plain"), create_record("keyed"), tombstone, create_record("other")]);
    assert_eq!(job.drain().counts("main"), [3, 1, 0]);

    let assert_only_record = |topic, expected: Record| {
        let [record] = job.read_exactly(topic);
        assert_eq!(Record { timestamp: 0, ..record }, expected);
    };
    assert_only_record("plain", Record::of(r#"{"id":7}"#));
    let value = r#"{"id":7,"seconds":1700000000,"time":"2023-11-14T22:13:20.25Z"}"#;
    assert_only_record("keyed", Record::of(value).with_key("keyed-7").with_header("trace", Some(b"t")));
    let delete = Record::default().with_key("k").with_header("kind", Some(b"delete"));
    assert_only_record("deletes", delete.with_header("origin", Some(b"shop")));
}

#[test]
fn a_fan_out_delivers_to_each_output_and_its_fallback_collects_the_faults() {
    let (service, bodies) = start_recording_service(r#""id":2"#);
    let config = format!(
        "
pipeline:
  processors:
    - mutation: root.twice = this.n * 2
output:
  fallback:
    - broker:
        pattern: fan_out
        outputs:
          - http_client: {{url: '{}'}}
          - kafka_franz: {{seed_brokers: [b], topic: T.offsets}}
            processors: [mapping: 'root = [@kafka_offset, @kafka_topic.has_suffix(\".in\")]']
    - retry: {{output: {{kafka_franz: {{seed_brokers: [b], topic: T.dlq}}}}}}
",
        service.url
    );
    let job = import_config(Log::Embedded, &config, 0);
    job.send("in", [r#"{"id":0,"n":"x"}"#, r#"{"id":1,"n":1}"#, r#"{"id":2,"n":2}"#]);
    job.drain();
    assert_eq!(*bodies.lock().unwrap(), [r#"{"id":1,"n":1,"twice":2}"#]);
    assert_eq!(texts(&job.read("offsets")), ["[1,true]", "[2,true]"]);
    let mut rows: Vec<_> = job.read("dlq").iter().map(|row| json!([row.json()["id"], row.json()["stage"]])).collect();
    rows.sort_by_key(ToString::to_string);
    assert_eq!(rows, [json!([0, "main"]), json!([2, "output"])]);
}

#[test]
fn a_switch_that_continues_writes_every_match_and_drops_the_rest() {
    let config = "
output:
  switch:
    cases:
      - {check: this.id % 2 == 0, continue: true, output: {kafka_franz: {seed_brokers: [b], topic: T.even}}}
      - {check: this.id > 1, output: {kafka_franz: {seed_brokers: [b], topic: T.large}}}
";
    let job = import_config(Log::Embedded, config, 0);
    job.send("in", (0..4).map(good));
    assert_eq!(job.drain().counts("main"), [3, 1, 0]);
    assert_eq!([numbers(&job.read("even"), "id"), numbers(&job.read("large"), "id")], [[0, 2], [2, 3]]);
}

#[test]
fn the_processors_of_a_dead_letter_output_see_the_original_and_the_error() {
    let config = "
pipeline:
  processors:
    - mapping: 'root = if this.id == 1 { throw(\"odd\") }'
output:
  switch:
    cases:
      - check: '!errored()'
        output: {stdout: {}}
      - output:
          kafka_franz: {seed_brokers: [b], topic: T.dlq}
          processors: [mapping: 'root = [content().string(), error()]']
";
    let job = import_config(Log::Embedded, config, 0);
    job.spawn("send", &["T.in", "--format", "jsonl"], "{\"id\":0}\n{\"id\":1}\nnot JSON\n").wait().expect(0);
    job.drain();
    assert_eq!(texts(&job.read("stdout")), [r#"{"id":0}"#]);
    let [thrown, undecodable] = job.read_exactly("dlq");
    assert_eq!(thrown.json(), json!([r#"{"id":1}"#, "failed assignment (line 1): odd"]));
    assert_eq!(undecodable.json()[0], "not JSON");
}

#[test]
fn a_fallback_to_another_service_gets_the_processed_record() {
    let ((primary, primary_bodies), (backup, backup_bodies)) =
        (start_recording_service("2"), start_recording_service("x"));
    let config = format!(
        "\npipeline: {{processors: [mapping: root = this.id * 2]}}\n\
         output: {{fallback: [http_client: {{url: '{}'}}, http_client: {{url: '{}'}}]}}",
        primary.url, backup.url
    );
    let job = import_config(Log::Embedded, &config, 0);
    job.send("in", [good(0), good(1)]);
    job.drain();
    assert_eq!([primary_bodies, backup_bodies].map(|bodies| bodies.lock().unwrap().clone()), [["0"], ["2"]]);
}

#[test]
fn an_unsupported_step_stops_the_stage_even_inside_a_catch() {
    let config = "\npipeline: {processors: [try: [jq: {query: .id}], catch: []]}\noutput: {stdout: {}}";
    let job = import_config(Log::Embedded, config, 1);
    job.send("in", [good(0)]);
    let run = job.try_drain(&[]).expect(1);
    assert_has(&(run.stdout + &run.stderr), &["line 2 of the Redpanda Connect config is not imported"]);
    assert_eq!(job.read("stdout"), []);
}

#[test]
fn the_manual_shows_what_import_prints() {
    let (mut job, page) = (Job::new(Log::Embedded, ""), "docs/from-redpanda-connect.md");
    job.environment.push(("BROKERS", "not-read".to_owned()));
    job.write("orders.yaml", format!("\u{feff}{}", blocks(page, "yaml connect")[0].replace('\n', "\r\n")));
    let run = job.call(&["import", "orders.yaml"], "").expect(0);
    assert_eq!([&run.stdout, &run.stderr], [&blocks(page, "yaml")[0], &blocks(page, "console")[0]]);
    let report = job.call(&["import", "orders.yaml", "--json"], "").expect(0).lines().remove(0);
    assert_eq!(report["topology"], run.stdout);
    assert_eq!(report["notes"].as_array().unwrap().last().unwrap()["severity"], "ignored");
    assert_has(&job.call(&["import", "orders.yaml", "--name", "a b"], "").expect(2).stderr, &["--name may have only"]);
}
