//! The `faults` commands and the console.

use super::*;
use crate::harness::registry::add_prefix;

const PRICING: &str = "
streams:
  T.in: {format: avro, schema: order.avsc, key_format: avro, key_schema: key.avsc, partitions: 1}
  T.out: {format: avro, schema: order.avsc}
stages:
  price:
    from: T.in
    processors: [{mutation: 'root.price = if this.price > 100 { throw(\"too high\") } else { this.price * 2 }'}]
    to: T.out
";

/// Has one fault, of the order 2.
fn create_faulted_job(log: Log, topology: &str) -> Job {
    let job = create_job(log, topology);
    let orders = [format_order(1, "1.25"), format_order(2, "100.10")].join("\n");
    run_command(&job, "send", &["T.in", "--key", "id"], &orders, 0);
    assert_eq!(job.drain().counts("price"), [1, 0, 1]);
    job
}

fn count_outcomes(job: &Job, arguments: &[&str]) -> [u64; 3] {
    let report = &job.faults("replay", &[&["--dry-run"], arguments].concat())[0];
    ["passed", "failed", "refused"].map(|name| report[name].as_u64().unwrap())
}

#[test]
fn each_payload_is_shown_decoded_and_found_by_its_decoded_key() {
    for payload in ["", "    fault_payload: reference\n"] {
        let job = create_faulted_job(Log::Embedded, &format!("{PRICING}{payload}"));
        let [fault] = job.faults("show", &["--key", r#"{ "id": 2 }"#]).try_into().unwrap();
        assert_eq!((&fault["key"], &fault["value"]), (&json!(r#"{"id":2}"#), &json!(format_order(2, "100.10"))));
        let exact = &job.faults("show", &["--raw", "--registry", UNREACHABLE_REGISTRY])[0];
        assert_eq!((&exact["key"], &exact["value"]), (&fault["raw_key"], &fault["raw_value"]));
        assert_eq!(job.states(&["--key", exact["key"].as_str().unwrap()]), [1, 0, 0]);
        assert_eq!(job.states(&["--key", r#"{"id":1}"#]), [0, 0, 0]);
        assert_eq!(job.states(&["--contains", "100.10", "--where", "this.id == 2"]), [1, 0, 0]);
        assert_eq!(job.states(&["--contains", "1.25"]), [0, 0, 0]);
        for arguments in [&[][..], &["--csv"]] {
            assert_has(&run_command(&job, "faults show", arguments, "", 0).stdout, &["100.10"]);
        }
        assert_eq!(run_command(&job, "read", &["!price", "--json"], "", 0).lines()[0]["key"], fault["key"]);
        assert_eq!(count_outcomes(&job, &[]), [0, 1, 0]);
    }
}

#[test]
fn an_outage_of_the_registry_is_an_error_and_no_verdict() {
    let job = create_faulted_job(Log::Embedded, PRICING);
    job.write("fix.blobl", "root = this");
    let calls: [(_, &[&str]); 4] = [
        ("faults show", &[]),
        ("faults list", &["--key", "2"]),
        ("faults replay", &["--dry-run"]),
        ("faults replay", &["--all", "--superseded", "send", "--mapping", "fix.blobl"]),
    ];
    for (verb, arguments) in calls {
        let ended = run_command(&job, verb, &[arguments, &["--registry", UNREACHABLE_REGISTRY]].concat(), "", 1);
        assert_has(&ended.stderr, &[UNREACHABLE_REGISTRY]);
    }
    assert_eq!(job.states(&[]), [1, 0, 0]);
}

#[test]
fn a_dry_run_encodes_with_a_new_schema_and_does_not_register_it() {
    let job = create_faulted_job(Log::Kafka, PRICING);
    let fixed = PRICING
        .replace("> 100", "> 1000")
        .replace("out: {format: avro, schema: order", "out: {format: avro, schema: next");
    job.write("next.avsc", ORDER_SCHEMA.replace("null}]}", r#"null}, {"name": "tax", "type": "int", "default": 0}]}"#));
    rewrite_topology(&job, &fixed);
    assert_eq!(count_outcomes(&job, &[]), [1, 0, 0]);
    rewrite_topology(&job, &fixed.replace("this.price * 2", "this.price / 1000"));
    assert_eq!(count_outcomes(&job, &[]), [0, 1, 0]);
    assert_eq!(Registry::get_shared().fetch_latest(&job.expand("T.out-value"))["version"], 1);
}

fn a_replay_keeps_the_bytes_and_the_schema_id_header(log: Log) {
    let topology = PRICING.replace("partitions: 1", "partitions: 1, framing: header");
    let job = create_faulted_job(log, &topology);
    assert_eq!(job.faults("replay", &["--all"])[0]["replayed"], 1);
    assert_eq!(job.drain().counts("price"), [0, 0, 1]);
    let original = read_raw(&job, "T.in").remove(1);
    for fault in read_raw(&job, "!price") {
        assert_eq!(
            (Some(fault.original()), &fault.key, &fault.headers),
            (original.value.clone(), &original.key, &original.headers)
        );
    }
    assert_eq!(original.headers.len(), 2);
}

on_both_logs!(a_replay_keeps_the_bytes_and_the_schema_id_header);

#[test]
fn a_mapping_is_encoded_with_the_schema_that_the_record_names() {
    let job = create_faulted_job(Log::Embedded, PRICING);
    // The stream's schema now lacks `note`, which the record must keep.
    job.write("order.avsc", ORDER_SCHEMA.replace(r#""name": "note""#, r#""name": "remark""#));
    job.write("fix.blobl", "root = this.assign({\"price\": \"free\"})");
    let report = &job.faults("replay", &["--dry-run", "--mapping", "fix.blobl"])[0];
    assert_has(report["reasons"]["refused"][0]["why"].as_str().unwrap(), &["field `price`"]);

    job.write("fix.blobl", "root = this\nroot.price = this.price + 0.2\nmeta kafka_key = {\"id\": @kafka_key.id + 1}");
    job.faults("replay", &["--all", "--mapping", "fix.blobl"]);
    job.drain();
    let fault = read_raw(&job, "!price").into_iter().find(|fault| fault.fault().envelope.attempt == 2).unwrap();
    assert_eq!(
        (fault.original(), fault.key),
        (add_prefix(1, b"\x04\x0a02134\x04\x27\x2e\x00"), Some(add_prefix(2, &[6])))
    );
}

#[test]
fn a_protobuf_record_is_mapped_in_its_own_framing() {
    let streams = "streams: {T.in: {format: protobuf, schema: order.proto, framing: header}}";
    let stage = "{from: T.in, processors: [{mutation: 'root.id = 10 / this.id'}], to: T.out}";
    let job = create_job(Log::Embedded, &format!("{streams}\nstages: {{divide: {stage}}}"));
    job.send("in", [r#"{"digest":"AP8="}"#]);
    job.drain();
    job.write("fix.blobl", "root = this\nroot.id = 5");
    assert_eq!(count_outcomes(&job, &["--mapping", "fix.blobl"]), [1, 0, 0]);
    job.faults("replay", &["--all", "--mapping", "fix.blobl"]);
    job.drain();
    assert_eq!(read_lines(&job, &["T.out"]), [r#"{"id":2,"zip":"","digest":"AP8="}"#]);
}

#[test]
fn a_later_key_with_another_schema_id_supersedes_a_fault() {
    let job = create_faulted_job(Log::Embedded, PRICING);
    job.write("key.avsc", KEY_SCHEMA.replace(r#""fields""#, r#""doc": "The second version.", "fields""#));
    run_command(&job, "send", &["T.in", "--key", "id"], &format_order(2, "3"), 0);
    let records = read_raw(&job, "T.in");
    assert_ne!(records[1].key, records[2].key);
    assert_has(&run_command(&job, "faults replay", &["--all"], "", 1).stderr, &["a later record with the same key"]);
}

#[test]
fn the_console_shows_and_maps_the_decoded_original() {
    let job = create_faulted_job(Log::Embedded, PRICING);
    let group = job.faults("list", &[])[0]["group"].take();
    let fetch_fault = |node: &Process| {
        wait_for("the fault", || {
            let page = node.get(&format!("/api/faults/price/{}/open/0", group.as_str().unwrap())).1;
            serde_json::from_str::<Value>(&page).ok()?["faults"].get(0).cloned()
        })
    };
    let node = job.start(&[]);
    let fault = fetch_fault(&node);
    assert_eq!(fault["record"]["value"]["text"], format_order(2, "100.10"));
    assert_eq!((&fault["record"]["key"], &fault["record"]["encoded_bytes"]), (&json!(r#"{"id":2}"#), &json!(16)));

    let request = json!({"stage": "price", "position": fault["position"], "processor": "mapping", "mapping": "root.total = this.price * 3"});
    let result = crate::console::Console::connect(&node).post("playground", request, 200);
    assert_eq!(result["record"]["value"]["text"], r#"{"total":300.30}"#);
    assert_eq!(result["record"]["key"], fault["record"]["key"]);
    node.terminate();

    let record = fetch_fault(&job.start(&["--registry", UNREACHABLE_REGISTRY]))["record"].take();
    assert_has(record["decode_error"].as_str().unwrap(), &[UNREACHABLE_REGISTRY]);
    assert!(record["value"]["bytes"] == 16 && record["encoded_bytes"].is_null());
}
