//! A topology that is loaded without its variables has the same topics and revisions as with them, or else is rejected.

use std::fs;

use catchment_config::Diagnostics;
use catchment_loader::{Requirements, read_partial_definition};
use catchment_plan::{LoadOptions, LogicalPlan};
use catchment_processors::Registry;
use tempfile::TempDir;

const VARIABLES: &[(&str, &str)] = &[
    ("URL", "http://127.0.0.1:1"),
    ("DSN", "postgres://user@127.0.0.1:1/shop"),
    ("KEY", "0123456789abcdef"),
    ("COUNT", "3"),
    ("DURATION", "20m"),
    ("RETENTION", "7d"),
    ("FLAG", "true"),
    ("NAME", "name"),
    ("ADDRESS", "127.0.0.1:0"),
    ("START", "2027-01-01"),
    ("TABLE", "rows.csv"),
    ("STATEMENT", "meta kafka_key = this.id"),
    ("ZONE", "Europe/Paris"),
];

const AGGREGATE: &str = "{aggregate: {by: {id: this.id}, window: {tumbling: 1m}, values: {total: count}}}";

/// The files that only a node has.
const NODE_FILES: [(&str, &str); 2] = [("secret.txt", "0123456789abcdef"), ("rows.csv", "id,name\n1,Ada\n")];

fn load(file_name: &str, text: &str, requirements: Option<Requirements>) -> Result<LogicalPlan, Diagnostics> {
    let directory = TempDir::new().unwrap();
    let (path, is_complete) = (directory.path().join(file_name), requirements.is_none());
    fs::write(&path, text).unwrap();
    fs::write(directory.path().join("maps.blobl"), "map double { root = this * 2 }").unwrap();
    fs::write(directory.path().join("init.sql"), "SELECT 1;").unwrap();
    for (name, content) in NODE_FILES.iter().filter(|_| is_complete) {
        fs::write(directory.path().join(name), content).unwrap();
    }
    let environment = &|name: &str| Some(VARIABLES.iter().find(|it| is_complete && it.0 == name)?.1.to_owned());
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment, registry, metrics, brokers_overridden: false };
    match requirements {
        None => catchment_loader::load(&path, &options),
        Some(it) => catchment_plan::compile(read_partial_definition(&path, environment, it)?, &path, &options),
    }
}

fn describe_layout(plan: &LogicalPlan) -> Vec<String> {
    let stages = plan.stages.iter().map(|stage| {
        let steps = stage.get_keyed_steps().iter().map(|step| (&step.changelog_topic, &step.repartition_topic));
        let topics: Vec<_> = stage.inputs.iter().map(|input| &input.topic).collect();
        let (steps, retry_count) = (steps.collect::<Vec<_>>(), stage.retry_delays.len());
        format!("{} {} {topics:?} {:?} {steps:?} {retry_count}", stage.group, stage.revision, stage.outputs)
    });
    stages.collect()
}

#[track_caller]
fn assert_same_layout(file_name: &str, text: &str) {
    let [complete, partial] = [None, Some(Requirements::default())]
        .map(|requirements| load(file_name, text, requirements).unwrap_or_else(|errors| panic!("{text}\n{errors}")));
    assert_eq!(describe_layout(&partial), describe_layout(&complete), "{text}");
}

#[track_caller]
fn assert_required(file_name: &str, text: &str, requirements: Requirements, variable: &str) {
    let errors = load(file_name, text, Some(requirements)).map(drop).expect_err(text);
    let expected = format!("the environment variable {variable} is not set");
    assert!(errors.iter().all(|error| error.message == expected), "{text}\n{errors}");
}

fn build_topology(steps: &str) -> String {
    format!("name: t\nstages: {{s: {{from: in, to: out, tombstones: drop, processors: [{steps}]}}}}\n")
}

#[test]
fn steps_need_no_variables_or_secret_files() {
    for step in [
        "{http: {url: '${URL}/a', headers: {X-Key: '${KEY}'}, retries: '${COUNT}', parallel: '${FLAG}'}}",
        "{http: {url: 'http://127.0.0.1:1', basic_auth: {enabled: true, username: a, password: '${file:secret.txt}'}}}",
        "{branch: {request_map: 'root.n = ${COUNT}', processors: [{http: {url: '${URL}'}, timeout: '${DURATION}'}]}}",
        "{retry: {max_retries: '${COUNT}', processors: [{sleep: {duration: '${DURATION}'}}]}}",
        "{switch: [{check: 'this.n > ${COUNT}', processors: [{log: {message: '${NAME}'}}]}]}",
        r#"{mapping: "import \"maps.blobl\"\nroot = ${COUNT}.apply(\"double\")"}"#,
        r#"{mapping: 'root = content().hash("hmac_sha256", file_rel("secret.txt"))'}"#,
        r#"{mapping: 'root = now().ts_tz("${ZONE}")'}"#,
        "{enabled: '${FLAG}', http: {url: '${URL}'}}",
        r#"{sql_raw: {driver: postgres, dsn: '${DSN}', init_files: [init.sql], query: 'SELECT $1',
            args_mapping: "import \"maps.blobl\"\nroot = [this.n.apply(\"double\")]"}}"#,
        "{dedupe: {within: '${DURATION}'}}",
        "{with_state: {ttl: '${DURATION}', processors: [{http: {url: '${URL}'}}]}}",
    ] {
        assert_same_layout("t.yaml", &build_topology(step));
    }
}

#[test]
fn a_certificate_is_not_read() {
    let text = build_topology("{http: {url: 'https://127.0.0.1:1', tls: {enabled: true, root_cas_file: missing.pem}}}");
    assert!(load("t.yaml", &text, None).is_err());
    assert!(load("t.yaml", &text, Some(Requirements::default())).is_ok());
}

#[test]
fn steps_with_variables_keep_their_repartition_topics() {
    for steps in [
        format!("{AGGREGATE}, {{http: {{url: '${{URL}}'}}}}"),
        "{http: {url: '${URL}'}}, {dedupe: {within: 1h}}".to_owned(),
        r#"{mutation: 'meta kafka_key = "${NAME}" + this.id'}, {dedupe: {within: 1h}}"#.to_owned(),
        "{mutation: 'root.n = ${COUNT}'}, {dedupe: {within: 1h}}".to_owned(),
        "{dedupe: {within: 1h}}, {mutation: '${STATEMENT}'}".to_owned(),
    ] {
        assert_same_layout("t.yaml", &build_topology(&steps));
    }
}

#[test]
fn settings_outside_steps_need_no_variables() {
    let text = "
name: t
fault_retention: ${RETENTION}
streams:
  in: {partitions: '${COUNT}', config: {retention.ms: '${COUNT}'}, max_delay: '${DURATION}'}
tables:
  people: {file: '${TABLE}', key: this.id}
rate_limit_resources: [{label: limit, local: {count: '${COUNT}', interval: '${DURATION}'}}]
cache_resources: [{label: names, memory: {default_ttl: '${DURATION}'}}]
processor_resources: [{label: call, http: {url: '${URL}', rate_limit: limit}}]
stages:
  read:
    from: in
    start: ${START}
    end: ${DURATION}
    workers: ${COUNT}
    retry: {delays: [1s, '${DURATION}']}
    tombstones: drop
    processors: [{resource: call}, {lookup: {table: people, into: person}}]
    to: [{check: 'this.n > ${COUNT}', stream: large}, {stream: small}]
  sink:
    from: large
    processors: [{http: {url: '${URL}'}}]
  listen:
    from: {http: {listen: '${ADDRESS}', path: '/${KEY}'}}
";
    assert_same_layout("t.yaml", text);
}

#[test]
fn sql_options_and_functions_need_no_variables_or_secret_files() {
    let text = r#"
CREATE STREAM orders WITH (partitions = '${COUNT}', start = '${START}') (id long);
CREATE TABLE people WITH (file = '${TABLE}') (id long PRIMARY KEY, name string);
CREATE FUNCTION Sign[bloblang] return string { root = this.0.hash("hmac_sha256", file_rel("secret.txt")).encode("hex") };
@info(workers = '${COUNT}') INSERT INTO signed SELECT Sign(p.name) AS name FROM orders o JOIN people p ON p.id = o.id;
"#;
    assert_same_layout("t.sql", text);
}

#[test]
fn a_variable_that_decides_a_name_or_kafka_access_is_required() {
    let (none, plain) = (Requirements::default(), build_topology("{http: {url: '${URL}'}}"));
    for text in [
        plain.replace("name: t", "name: ${NAME}"),
        plain.replace("from: in", "from: '${NAME}'"),
        plain.replace("from: in", "from: in, id: '${NAME}'"),
        plain.replace("from: in", "from: {pattern: '${NAME}.*'}"),
        plain.replace("to: out", "to: [{stream: 'a.${! this.id }', allow: '${NAME}.*'}]"),
        plain.replace("to: out", "to: [{stream: '${NAME}'}]"),
        format!("{plain}streams: {{in: {{topic: '${{NAME}}'}}}}"),
        format!("{plain}kafka: {{brokers: '${{NAME}}'}}"),
        format!("{plain}kafka: {{brokers: a, prefix: '${{NAME}}'}}"),
        format!("{plain}kafka: {{brokers: a, properties: {{sasl.password: '${{NAME}}'}}}}"),
        build_topology("{label: '${NAME}', dedupe: {within: '${DURATION}'}}"),
        build_topology("{join: {with: '${NAME}', within: 1m, into: other}}"),
    ] {
        assert_required("t.yaml", &text, none, "NAME");
    }
    for text in [
        "CREATE STREAM a WITH (topic = '${NAME}') (id long); INSERT INTO b SELECT id FROM a;",
        "@info(id = '${NAME}') INSERT INTO b SELECT id FROM a;",
        "SET name = '${NAME}'; INSERT INTO b SELECT id FROM a;",
    ] {
        assert_required("t.sql", text, none, "NAME");
    }
}

#[test]
fn a_variable_that_decides_whether_a_topic_exists_is_required() {
    let resource = "processor_resources: [{label: rekey, mutation: '${STATEMENT}'}]";
    for (text, variable) in [
        (build_topology("{mutation: '${STATEMENT}'}, {dedupe: {within: 1h}}"), "STATEMENT"),
        (build_topology("{resource: rekey}, {dedupe: {within: 1h}}") + resource, "STATEMENT"),
        (build_topology("{enabled: '${FLAG}', dedupe: {within: 1h}}"), "FLAG"),
        (build_topology("{dedupe: {within: 1h, same_partition: '${FLAG}'}}"), "FLAG"),
        (build_topology(&format!("{AGGREGATE}, {{enabled: '${{FLAG}}', http: {{url: '${{URL}}'}}}}")), "FLAG"),
    ] {
        assert_required("t.yaml", &text, Requirements::default(), variable);
    }
}

#[test]
fn a_command_requires_the_settings_that_it_uses() {
    let text = build_topology("{http: {url: '${URL}'}}, {dedupe: {within: '${DURATION}'}}")
        + "streams: {in: {partitions: '${COUNT}'}}\ntables: {people: {file: '${TABLE}', key: this.id}}";
    let none = Requirements::default();
    assert_required("t.yaml", &text, Requirements { topic_settings: true, ..none }, "COUNT");
    assert_required("t.yaml", &text, Requirements { state_settings: true, ..none }, "DURATION");
    assert_required("t.yaml", &text, Requirements { table_rows: true, ..none }, "TABLE");
}

#[test]
fn an_error_that_no_variable_causes_is_reported() {
    for step in ["{mapping: 'root = ('}", "{htp: {url: '${URL}'}}", "{http: {url: 'http://127.0.0.1:1', verbb: GET}}"] {
        assert!(load("t.yaml", &build_topology(step), Some(Requirements::default())).is_err(), "{step}");
    }
}
