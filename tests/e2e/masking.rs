//! Secrets and computed topic names in faults, logs, metrics and health.

use crate::harness::*;

const SECRET: &str = "pa55\"word/1";

#[test]
fn a_variable_is_masked_in_faults_logs_and_metrics() {
    let mut job = Job::new(
        Log::Kafka,
        r#"
stages:
  check:
    from: T.in
    to: T.out
    processors:
      - log: {message: 'a ${LOGIN} in ${REGION}', fields_mapping: 'root.b = env("OTHER")'}
      - metric: {type: counter, name: calls_total, labels: {login: '${LOGIN}', region: '${REGION}'}}
      - switch:
          - {check: this.id == 0, processors: [fail: {message: 'c ${LOGIN}'}]}
          - {check: this.id == 1, processors: [mapping: 'root = throw("d " + env("OTHER"))']}
          - processors: [json_schema: {schema: {required: ['${LOGIN}']}}]
"#,
    );
    let variables = [("LOGIN", SECRET), ("OTHER", "pa55-other"), ("REGION", "eu-west"), ("CATCHMENT_UNMASK", "REGION")];
    job.environment = variables.map(|(name, value)| (name, value.to_owned())).into();
    let mut shown = String::new();
    for format in ["text", "json"] {
        job.send("in", (0..3).map(good));
        let node = job.start(&["--log-format", format, "--log-level", "debug"]);
        node.await_settled("check", 3);
        let metrics = node.get("/metrics").1;
        assert_has(&metrics, &[r#"login="${LOGIN}""#, r#"region="eu-west""#]);
        let log = node.terminate().expect(0).stderr;
        assert_has(&log, &["a ${LOGIN} in eu-west", "${OTHER}"]);
        assert!(format == "text" || log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
        shown += &(metrics + &log);
    }
    let faults = texts(&job.read("!check")).concat();
    assert_has(&faults, &["c ${LOGIN}", "d ${OTHER}", r#"\"${LOGIN}\" is missing"#]);
    shown += &format!("{faults}{:?}", job.faults("list", &[]));
    assert!(!shown.contains("pa55"), "{shown}");
}

#[test]
fn a_computed_topic_name_is_masked_in_logs_and_health() {
    let job = Job::new(
        Log::Kafka,
        "stages:\n  split: {from: T.in, tombstones: drop, to: [{stream: 'T.to.${! this.name }', allow: 'T.to.*'}]}",
    );
    job.kafka().create("to.private-name", 1, &[]);
    job.send("in", [r#"{"name":"private-name"}"#]);
    let node = job.start(&["--log-level", "debug"]);
    node.await_settled("split", 1);
    job.kafka().delete("to.private-name");
    job.send("in", [r#"{"name":"private-name"}"#]);
    let mut health = String::new();
    wait_until("the failed write to be reported", || {
        health += &node.get("/healthz").1;
        (health.clone() + &node.log()).contains(&job.expand("T.to.*"))
    });
    let shown = health + &node.log();
    node.kill();
    assert!(!shown.contains("private-name"), "{shown}");
}

#[test]
fn ordinary_variables_leave_log_fields_intact_and_a_masked_header_is_reported_once() {
    let mut job = Job::new(
        Log::Kafka,
        r#"
stages:
  orders:
    from: T.in
    to: T.out
    processors:
      - log: {message: 'into ${TABLE} up to ${LIMIT}', fields_mapping: 'root.a = file("${TOKEN_FILE}").string()'}
      - mutation: 'meta debug = env("API_TOKEN")'
"#,
    );
    let token_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token_file, "pa55-from-file\n").unwrap();
    let path = token_file.path().to_str().unwrap();
    let variables = [("TABLE", "orders"), ("LIMIT", "1000"), ("API_TOKEN", SECRET), ("TOKEN_FILE", path)];
    job.environment = variables.map(|(name, value)| (name, value.to_owned())).into();
    for (format, stage_field) in [("text", r#"stage="orders""#), ("json", r#""stage":"orders""#)] {
        job.send("in", (0..3).map(good));
        let node = job.start(&["--log-format", format]);
        node.await_settled("orders", 3);
        let log = node.terminate().expect(0).stderr;
        assert_has(&log, &["into ${TABLE} up to 1000", stage_field, "${file:"]);
        assert_eq!(log.matches("--unmask").count(), 1, "{log}");
        assert!(!log.contains("pa55"), "{log}");
    }
}
