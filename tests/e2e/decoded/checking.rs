//! `check`, `graph` and `topics`.

use super::*;

const OUTPUTS: &str = "
streams:
  T.in: {}
  T.new: {format: avro, schema: order.avsc}
  T.changed: {format: avro, schema: order.avsc}
  T.missing: {format: avro}
stages:
  route:
    from: T.in
    tombstones: drop
    to: [{check: this.id == 1, stream: T.new}, {check: this.id == 2, stream: T.changed}, {stream: T.missing}]
";

#[test]
fn the_cluster_check_reports_each_output_and_registers_nothing() {
    let (job, registry) = (create_job(Log::Kafka, OUTPUTS), Registry::get_shared());
    registry.register_schema(&job.expand("T.changed-value"), "AVRO", &ORDER_SCHEMA.replace("long", "string"));
    let stderr = run_command(&job, "check", &["--cluster"], "", 1).stderr;
    assert_has(&stderr, &[&job.expand("T.changed"), &job.expand("T.missing-value")]);
    assert!(!stderr.contains(&job.expand("T.new")), "{stderr}");
    assert_eq!(registry.send_request("GET", &job.expand("/subjects/T.new-value/versions"), &Value::Null).0, 404);

    let outage = run_command(&job, "check", &["--cluster", "--registry", UNREACHABLE_REGISTRY], "", 1);
    assert_has(&outage.stderr, &[UNREACHABLE_REGISTRY]);

    registry.register_schema(&job.expand("T.missing-value"), "AVRO", ORDER_SCHEMA);
    job.write("order.avsc", ORDER_SCHEMA.replace("long", "string"));
    run_command(&job, "check", &["--cluster"], "", 0);
}

#[test]
fn offline_commands_need_no_registry_and_check_warns_of_none_on_kafka() {
    let job = create_job(Log::Embedded, "");
    let kafka = "kafka: {brokers: '127.0.0.1:1'}";
    for (settings, expected_count) in
        [(String::new(), 0), (kafka.to_owned(), 1), (format!("{kafka}\nschema_registry: {{url: '${{UNSET}}'}}"), 0)]
    {
        job.rewrite(&format!("{settings}{OUTPUTS}"));
        let stdout = run_command(&job, "check", &[], "", 0).stdout;
        assert_eq!(stdout.matches("needs a schema registry").count(), expected_count, "{stdout}");
    }
    for verb in ["graph", "topics"] {
        assert_has(&run_command(&job, verb, &[], "", 0).stdout, &[&job.expand("T.changed")]);
    }
}
