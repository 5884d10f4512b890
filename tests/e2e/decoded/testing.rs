//! `test` and `trace`.

use super::*;

const DOUBLING: &str = "
streams:
  T.in: {format: avro, schema: order.avsc, key_format: avro, key_schema: key.avsc}
  T.out: {format: avro, schema: order.avsc, register: false}
stages:
  double:
    from: T.in
    processors: [{mutation: 'root.price = this.price * 2 / @kafka_key.id.or(1)'}]
    to: T.out
";

/// A topology with one test of `input`, whose output must meet `conditions`.
fn add_test(topology: &str, input: &str, conditions: &str) -> String {
    format!("{topology}tests: [{{name: t, input_batch: [{{{input}}}], output_batches: [[{{{conditions}}}]]}}]")
}

#[test]
fn a_test_encodes_and_decodes_with_the_schema_files() {
    let job = create_job(Log::Embedded, "");
    let large = "json_content: {id: 1, zip: a, price: 12345678901234567890.01}";
    let keyed = "json_content: {id: 1, zip: a, price: 1}, metadata: {kafka_key: {id: 16}}";
    for (input, conditions, expected_status) in [
        (large, "json_equals: {id: 1, zip: a, price: 24691357802469135780.02, note: null}", 0),
        (large, "json_contains: {price: 24691357802469135780.03}", 1),
        (
            keyed,
            "fault: {what_contains: 'field `price`'}, json_contains: {price: 1}, metadata_equals: {kafka_key: {id: 16}}",
            0,
        ),
        ("content: junk", "fault: {kind: decode}, content_equals: junk", 0),
        ("json_content: {id: 1}", "route: T.out", 2),
    ] {
        rewrite_topology(&job, &add_test(DOUBLING, input, conditions));
        run_command(&job, "test", &[], "", expected_status);
    }
    assert!(!job.directory.path().join(".catchment").exists());
}

#[test]
fn a_stream_with_no_schema_is_json_unless_the_registry_has_one() {
    let topology = "streams: {T.in: {format: avro, key_format: avro}, T.out: {format: avro, schema: order.avsc}}
stages: {copy: {from: T.in, processors: [{mutation: 'root.zip = this.exists(\"note\").string()'}], to: T.out}}\n";
    let input = "json_content: {id: 1, zip: a, price: 1.5}, metadata: {kafka_key: k}";
    let create_test = |zip| add_test(topology, input, &format!("json_contains: {{zip: '{zip}'}}"));
    let (mut job, registry) = (create_job(Log::Kafka, &create_test("false")), Registry::get_shared());
    run_command(&job, "test", &[], "", 0);

    registry.register_schema(&job.expand("T.in-value"), "AVRO", ORDER_SCHEMA);
    run_command(&job, "test", &[], "", 1);
    rewrite_topology(&job, &create_test("true"));
    run_command(&job, "test", &[], "", 0);
    assert_eq!(registry.send_request("GET", &job.expand("/subjects/T.out-value/versions"), &Value::Null).0, 404);

    rewrite_topology(&job, &create_test("false"));
    assert_has(
        &run_command(&job, "test", &["--registry", UNREACHABLE_REGISTRY], "", 2).stderr,
        &[UNREACHABLE_REGISTRY],
    );
    job.environment = vec![("REGISTRY_URL", UNREACHABLE_REGISTRY.to_owned())];
    assert_has(&run_command(&job, "test", &[], "", 0).stderr, &["treated as JSON", UNREACHABLE_REGISTRY]);
}

#[test]
fn a_trace_decodes_json_exact_bytes_and_faults() {
    let topology = DOUBLING.replace(", register: false", "");
    let job = create_job(Log::Embedded, &topology.replace("this.price * 2", "this.price * this.zip"));
    let order = format_order(1, "0.10");
    job.send("in", [&order]);
    assert_eq!(job.drain().counts("double"), [0, 0, 1]);
    rewrite_topology(&job, &topology);
    for line in
        [order.clone(), read_lines(&job, &["T.in", "--raw"]).remove(0), read_lines(&job, &["!double"]).remove(0)]
    {
        let trace = &run_command(&job, "trace", &["double", "--json"], &line, 0).lines()[0];
        assert_eq!((&trace["input"], &trace["outputs"][0]["value"]), (&json!(order), &json!(format_order(1, "0.20"))));
    }
}

#[test]
fn the_documented_test_of_decimals_passes() {
    let job = Job::new(Log::Embedded, "");
    job.write(job.file, &blocks("docs/testing.md", "yaml")[1]);
    assert_has(&run_command(&job, "test", &[], "", 0).stdout, &["2 tests, 0 failed."]);
}
