//! `trace`, `infer` and `faults` on stages that have keyed steps or tables.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::harness::registry::Registry;
use crate::harness::*;

const LOOKUP: &str = "
tables: {prices: {from: T.prices, key: this.id}}
stages: {enrich: {from: T.in, processors: [{lookup: {table: prices, key: this.id, into: row}}], to: T.out}}
";

const DEDUPE: &str = "
stages:
  double:
    from: T.in
    tombstones: drop
    processors:
      - mutation: meta total = this.id * 1
      - dedupe: {key: '${! this.id }', within: 1h}
      - mutation: root.n = this.n.number() * 2
    to: T.out
";

const WINDOW: &str = "
streams: {T.in: {time: this.at, max_delay: 0s, partitions: 1}}
stages:
  count:
    from: T.in
    processors:
      - aggregate: {window: {tumbling: 1m}, values: {n: count, total: {sum: this.id}}}
      - mutation: root.half = this.total / 2
    to: T.out
";

#[track_caller]
fn run_command(job: &Job, verb: &str, arguments: &[&str], input: &str, expected_status: i32) -> Ended {
    job.spawn(verb, arguments, input).wait().expect(expected_status)
}

/// Replays every open fault while a node runs, and returns the report.
#[track_caller]
fn replay_and_wait(job: &Job, arguments: &[&str]) -> Value {
    let node = job.start(&[]);
    let report = job.faults("replay", &[&["--all", "--wait", "--force"], arguments].concat()).remove(0);
    node.terminate();
    report
}

fn get_counts(report: &Value) -> [u64; 2] {
    ["passed", "failed"].map(|name| report[name].as_u64().unwrap())
}

#[test]
fn trace_and_infer_read_a_table_from_the_log_or_say_that_it_is_empty() {
    let job = Job::new(Log::Embedded, LOOKUP);
    let traced = run_command(&job, "trace", &["enrich"], r#"{"id":1}"#, 1);
    assert_has(&traced.stderr, &["table \"prices\" is empty", "there is no embedded log"]);
    assert_has(&run_command(&job, "infer", &["T.out"], r#"{"id":1}"#, 1).stderr, &["table \"prices\" is empty"]);

    job.send("prices", [r#"{"id":1,"cents":250}"#]);
    let traced = run_command(&job, "trace", &["enrich"], r#"{"id":1}"#, 0);
    assert_has(&traced.stdout, &["written to", r#""cents":250"#]);
    let schema = run_command(&job, "infer", &["T.out"], r#"{"id":1}"#, 0).stdout;
    let schema: Value = serde_json::from_str(&schema).unwrap();
    assert_has(&schema.to_string(), &[r#""cents":{"type":"integer""#]);
}

#[test]
fn trace_and_infer_take_the_other_stream_of_a_join() {
    let join = "{join: {with: T.other, within: 1h, into: other, on: {left: this.id, right: this.id}}}";
    let job = Job::new(Log::Embedded, &format!("stages: {{pair: {{from: T.in, processors: [{join}], to: T.out}}}}"));
    job.write("other.jsonl", r#"{"id":1,"is_paid":true}"#);
    let traces =
        run_command(&job, "trace", &["pair", "--json", "--input", "T.other=other.jsonl"], r#"{"id":1}"#, 0).lines();
    assert_eq!((&traces[0]["stream"], &traces[0]["outcome"]), (&json!(job.expand("T.other")), &json!("stored")));
    assert_has(traces[1]["rows"][0]["outputs"][0]["value"].as_str().unwrap(), &[r#""is_paid":true"#]);

    assert_has(&run_command(&job, "infer", &["T.out"], r#"{"id":1}"#, 2).stderr, &["add --input"]);
    let schema = run_command(&job, "infer", &["T.out", "--input", "T.other=other.jsonl"], r#"{"id":1}"#, 0).stdout;
    assert_has(&schema, &["is_paid", "boolean"]);
}

#[test]
fn infer_does_not_give_a_count_the_type_of_an_equal_field() {
    let schema = "{type: record, name: In, fields: [{name: id, type: int}]}";
    let aggregate = "{aggregate: {window: {tumbling: 1h}, values: {id: count}}}";
    for aggregate in [aggregate.to_owned(), aggregate.replace("window: {tumbling: 1h}", "ttl: 1h")] {
        let topology = format!(
            "streams: {{T.in: {{format: avro, schema: {schema}}}}}
stages: {{count: {{from: T.in, processors: [{aggregate}], to: T.out}}}}"
        );
        let job = Job::new(Log::Embedded, &topology);
        let schema = run_command(&job, "infer", &["T.out", "--format", "protobuf"], r#"{"id":1}"#, 0).stdout;
        assert_has(&schema, &["int64 id"]);
    }
}

fn a_dry_run_reads_tables_and_a_fault_of_a_table_is_refused(log: Log) {
    let job = Job::new(log, LOOKUP);
    job.send("prices", [r#"{"cents":1}"#]);
    job.send("in", [r#"{"id":1}"#, r#"{"id":2}"#]);
    job.drain();
    job.send("prices", [r#"{"id":1,"cents":250}"#]);
    let dry_run = run_command(&job, "faults replay", &["--dry-run"], "", 0);
    assert_has(&dry_run.stdout, &["1 would pass, 1 would fail", "refused: 1 fault"]);
    assert_has(&dry_run.stderr, &["with its tables as they are now"]);

    let replay = run_command(&job, "faults replay", &["--all"], "", 1);
    assert_has(&replay.stdout, &["Replayed 2 faults.", "write the row to its stream again, and discard the fault"]);
    assert_eq!(job.states(&["--stage", "prices"]), [1, 0, 0]);
}

fn a_fault_after_a_repartition_is_shown_and_replayed_with_any_mapping(log: Log) {
    let fields = "[{name: id, type: long}, {name: n, type: string}]";
    let stream = format!(
        "streams: {{T.in: {{format: avro, partitions: 1, schema: {{type: record, name: In, fields: {fields}}}}}}}"
    );
    let registry = if log == Log::Kafka {
        format!("schema_registry: {{url: '{}'}}\n", Registry::get_shared().url)
    } else {
        String::new()
    };
    let job = Job::new(log, &format!("{registry}{stream}{DEDUPE}"));
    job.send("in", [r#"{"id":1,"n":"one"}"#]);
    job.drain();
    let fault = job.faults("show", &[]).remove(0);
    assert_eq!(fault["value"], r#"{"id":1,"n":"one"}"#);
    assert_eq!(fault["first_source"], json!({"topic": job.expand("T.in"), "partition": 0, "offset": 0}));
    let header = job.expand("first read at offset 0 of partition 0 of T.in");
    assert_has(&run_command(&job, "faults show", &[], "", 0).stdout, &[&format!("catchment-repartition={header}")]);
    assert_has(&run_command(&job, "faults show", &["--raw"], "", 0).stdout, &["catchment-repartition=hex:01"]);

    let node = job.start(&[]);
    let path = format!("/api/faults/double/{}/open/0", fault["group"].as_str().unwrap());
    let shown =
        wait_for("the fault", || serde_json::from_str::<Value>(&node.get(&path).1).ok()?["faults"].get(0).cloned());
    assert_eq!(
        (&shown["record"]["headers"][0]["value"], &shown["record"]["value"]["text"]),
        (&json!(header), &fault["value"])
    );
    let request =
        json!({"stage": "double", "position": shown["position"], "processor": "mapping", "mapping": "root = this.n"});
    assert_eq!(
        crate::console::Console::connect(&node).post("playground", request, 200)["record"]["value"]["text"],
        "one"
    );
    node.terminate();

    job.write("fix.blobl", "root = this\nroot.n = \"21\"\nmeta = deleted()");
    assert_eq!(get_counts(&job.faults("replay", &["--dry-run"])[0]), [0, 1]);
    assert_eq!(get_counts(&job.faults("replay", &["--dry-run", "--mapping", "fix.blobl"])[0]), [1, 0]);
    assert_eq!(get_counts(&replay_and_wait(&job, &["--mapping", "fix.blobl"])), [1, 0]);
    let [output] = job.read_exactly("out");
    assert_eq!(output.json()["n"].as_f64(), Some(42.0));
}

fn a_replay_mapping_cannot_change_the_key_of_a_repartition(log: Log) {
    let job = Job::new(log, DEDUPE);
    job.send("in", [r#"{"id":1,"n":"one"}"#]);
    job.drain();
    job.write("fix.blobl", r#"root = {"id": 2, "n": "21"}"#);
    assert_eq!(get_counts(&replay_and_wait(&job, &["--mapping", "fix.blobl"])), [0, 1]);
    assert_has(&run_command(&job, "faults show", &[], "", 0).stdout, &["the key differs from the one by which"]);
    let [] = job.read_exactly("out");
}

fn wait_follows_a_record_through_a_repartition(log: Log) {
    let job = Job::new(log, DEDUPE);
    job.send("in", [r#"{"id":"a","n":1}"#, r#"{"id":"b","n":"two"}"#]);
    job.drain();
    job.rewrite(&DEDUPE.replace("this.id * 1", "1"));
    assert_eq!(get_counts(&job.faults("replay", &["--dry-run"])[0]), [1, 1]);
    let report = replay_and_wait(&job, &[]);
    assert_eq!((get_counts(&report), &report["written"]), ([1, 1], &Value::Null));
    assert_eq!(report["reasons"]["failed"][0]["at"], "stages.double.processors.2");
    assert_eq!(job.read("out").len(), 1);
}

fn a_late_record_and_a_failed_row_are_tested_and_replayed(log: Log) {
    let job = Job::new(log, &WINDOW.replace("this.total / 2", "this.sum / 2"));
    job.send("in", [r#"{"id":2,"at":0}"#, r#"{"id":4,"at":60000}"#, r#"{"id":6,"at":1}"#]);
    job.drain();
    assert_has(&run_command(&job, "faults show", &[], "", 0).stdout, &["catchment-repartition=a row of an aggregate"]);
    let dry_run = run_command(&job, "faults replay", &["--dry-run"], "", 0);
    assert_has(&dry_run.stdout, &["1 would pass, 1 would fail"]);
    assert_has(&dry_run.stderr, &["with empty state"]);

    job.rewrite(WINDOW);
    assert_eq!(get_counts(&job.faults("replay", &["--dry-run"])[0]), [2, 0]);
    assert_eq!(get_counts(&replay_and_wait(&job, &[])), [2, 0]);
    job.drain();
    assert_eq!(job.read("out").last().unwrap().json()["half"].as_f64(), Some(4.0));
}

#[test]
fn a_dry_run_calls_no_service_after_a_repartition() {
    let steps = "{dedupe: {key: '${! this.id }', within: 1h}}, {fail: {message: wrong}}";
    let topology = format!("stages: {{call: {{from: T.in, tombstones: drop, processors: [{steps}], to: T.out}}}}");
    let job = Job::new(Log::Embedded, &topology);
    job.send("in", [r#"{"id":1}"#]);
    job.drain();
    static IS_CALLED: AtomicBool = AtomicBool::new(false);
    let service = Service::echo(|_| {
        IS_CALLED.store(true, Ordering::SeqCst);
        200
    });
    job.rewrite(&topology.replace("fail: {message: wrong}", &format!("http: {{url: '{}'}}", service.url)));
    let report = job.faults("replay", &["--dry-run"]).remove(0);
    assert_eq!((get_counts(&report), &report["untested"]), ([0, 0], &json!(1)));
    assert!(!IS_CALLED.load(Ordering::SeqCst));
}

on_both_logs!(
    a_dry_run_reads_tables_and_a_fault_of_a_table_is_refused,
    a_fault_after_a_repartition_is_shown_and_replayed_with_any_mapping,
    a_replay_mapping_cannot_change_the_key_of_a_repartition,
    wait_follows_a_record_through_a_repartition,
    a_late_record_and_a_failed_row_are_tested_and_replayed,
);
