//! Listing, showing, searching and decoding dead letters.

use serde_json::json;

use super::*;
use crate::harness::registry::{Registry, add_prefix};

/// Registers a schema whose records are `{"id": long}`, and returns its id.
pub fn register_order_schema(job: &Job) -> u32 {
    let schema = json!({"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]});
    Registry::get_shared().register_schema(&job.expand("T.in-value"), "AVRO", &schema.to_string())
}

#[test]
fn list_and_show_write_nothing_and_search_finds_dead_letters() {
    let job = create_job(1);
    fail_records(&job, &[0, 1, 2].map(|id| Record::of(good(id)).with_header("trace-id", Some(b"t"))));
    let table = spawn_faults(&job, "list", &[]).wait().expect(0).stdout;
    assert_has(&table, &["shop.Sink.put(Sink.java:7)", "shop.BadOrder: order … is invalid"]);
    let text = spawn_faults(&job, "show", &["--id", "T.dlq/0/1"]).wait().expect(0).stdout;
    assert_has(&text, &["in sink (kafka-connect)", "trace-id=t", &good(1), "    at shop.Sink.put(Sink.java:7)"]);
    assert!(!text.contains("__connect") && !text.contains("catchment-"), "{text}");
    for (filter, count) in
        [(["--contains", "order 2 is"], 1), (["--contains", "Sink.java"], 3), (["--where", "this.id > 0"], 2)]
    {
        assert_eq!(run_faults(&job, "show", &filter).len(), count, "{filter:?}");
    }
    assert_eq!((job.kafka().partitions("dlq.triage"), job.kafka().ends("dlq")), (0, vec![3]));
}

#[test]
fn values_and_keys_are_decoded_through_the_registry_and_a_mapping_keeps_their_schema() {
    let job = create_job(1);
    let (schema_id, url) = (register_order_schema(&job), Registry::get_shared().url.clone());
    let encode = |id: u8| add_prefix(schema_id, &[id * 2]);
    let long_key = 5_i64.to_be_bytes();
    fail_records(&job, &[Record::of(encode(7)).with_key(encode(1)), Record::of(good(8)).with_key(long_key)]);
    let faults = run_faults(&job, "show", &["--registry", &url]);
    let parts = faults.iter().map(|fault| json!([fault["key"], fault["value"], fault["decode_error"]]));
    assert_eq!(
        Value::from_iter(parts),
        json!([[r#"{"id":1}"#, r#"{"id":7}"#, null], ["hex:0000000000000005", good(8), null]])
    );
    for filter in [["--where", "this.id == 7"], ["--key", r#"{"id":1}"#], ["--contains", r#""id":7"#]] {
        assert_eq!(run_faults(&job, "show", &[&["--registry", &url], &filter[..]].concat()), faults[..1], "{filter:?}");
    }

    job.write("fix.blobl", "root.id = this.id + 1");
    run_faults(&job, "replay", &["--all", "--mapping", "fix.blobl", "--registry", &url]);
    let replayed = job.kafka().read("in").split_off(2);
    assert_eq!((&replayed[0].key, &replayed[0].value), (&Some(encode(1)), &Some(encode(8))));
    assert_eq!(replayed[1].text(), r#"{"id":9}"#);
}

#[test]
fn the_convention_in_the_manual_reads_its_headers() {
    let job = create_job(1);
    job.write("convention.blobl", &blocks(PAGE, "coffee")[0]);
    let original = Record::of(good(0)).with_key("k").with_header("trace-id", Some(b"t"));
    job.kafka().produce("in", std::slice::from_ref(&original));
    let letter = original
        .with_header("x-original-topic", Some(job.expand("T.in").as_bytes()))
        .with_header("x-original-partition", Some(&[0; 4]))
        .with_header("x-original-offset", Some(&[0; 8]))
        .with_header("x-exception-fqcn", Some(b"shop.BadOrder"))
        .with_header("x-exception-message", Some(b"order 0 is invalid"));
    job.kafka().produce("dlq", &[letter]);
    let groups = run_faults(&job, "list", &["--convention", "convention.blobl"]);
    assert_eq!(groups[0]["shape"], "shop.BadOrder: order … is invalid");
    assert_eq!(run_faults(&job, "replay", &["--all", "--convention", "convention.blobl"])[0]["replayed"], 1);
    assert_eq!(list_header_names(&job.kafka().read("in")[1]), ["trace-id", "catchment-replayed"]);
}

#[test]
fn the_commands_in_the_readme_and_the_manual_run() {
    let job = create_job(1);
    fail_records(&job, &[0, 1, 2].map(|id| Record::of(good(id)).with_key(format!("order-{id}"))));
    let script = [blocks("README.md", "sh").concat(), blocks(PAGE, "sh").remove(0)].concat();
    let lines = script.lines().filter(|line| line.starts_with("catchment faults") && line.contains("--topic"));
    let run_line = |line: &str| {
        let line = line.replace("orders.dlq", "T.dlq").replace("localhost:9092", &bootstrap());
        job.call(&line.split_whitespace().skip(1).collect::<Vec<_>>(), "").expect(0).stdout
    };
    let outputs: Vec<_> = lines.map(run_line).collect();
    assert_has(&outputs[0], &["shop.BadOrder: order … is invalid"]);
    assert_has(&outputs.concat(), &["Discarded 1 fault.", "Replayed 2 faults."]);
}

#[test]
fn invalid_arguments_are_explained() {
    let job = create_job(1);
    job.write("broken.blobl", "root.topic = (");
    job.write("config.yaml", "kafak: {}");
    for (verb, arguments, message) in [
        ("list", &["job.yaml"][..], "cannot be used with"),
        ("list", &["--convention", "broken.blobl"], "broken.blobl:1:"),
        ("list", &["--config", "config.yaml"], "did you mean \"kafka\""),
        ("list", &["--state-topic", "T.dlq"], "cannot hold the states"),
        ("replay", &["--all", "--wait"], "cannot be used with"),
    ] {
        assert_has(&spawn_faults(&job, verb, arguments).wait().expect(2).stderr, &[message]);
    }
    for (arguments, message) in [
        (&["faults", "list", "--topic", "T.dlq"][..], "--topic needs a cluster"),
        (&["faults", "replay", "job.yaml", "--all", "--to", "T.in"], "--to"),
        (&["console"], "--topic <TOPIC>"),
    ] {
        assert_has(&job.call(arguments, "").expect(2).stderr, &[message]);
    }
    let missing = job.call(&["faults", "list", "--topic", "T.missing", "--brokers", &bootstrap()], "");
    assert_has(&missing.expect(1).stderr, &[&job.expand("has no topic \"T.missing\"")]);
}
