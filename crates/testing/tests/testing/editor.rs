//! The JSON Schema that editors use.

use std::fs;

use catchment_processors::Registry;
use catchment_testing::topology_schema;
use expect_test::expect_file;
use serde_json::{Value, json};

use crate::{blocks, project};

fn mistakes(yaml: &str, complete: impl FnOnce(Value) -> Value) -> Vec<String> {
    // An editor sees a variable as it is written.
    let tree = catchment_config::parse("t.yaml", yaml, &|name| Some(format!("${{{name}}}"))).unwrap();
    thread_local! {
        static VALIDATOR: jsonschema::Validator =
            jsonschema::validator_for(topology_schema(&Registry::default()).as_value()).unwrap();
    }
    let value = complete(tree.parse().unwrap());
    VALIDATOR.with(|it| it.iter_errors(&value).map(|error| format!("{}: {error}", error.instance_path())).collect())
}

#[test]
fn the_published_schema_is_up_to_date() {
    let schema = serde_json::to_string_pretty(&topology_schema(&Registry::default())).unwrap();
    expect_file![project().join("topology/topology.schema.json")].assert_eq(&(schema + "\n"));
}

#[test]
fn every_example_file_points_to_the_schema_and_fits_it() {
    let files = fs::read_dir(project().join("topology")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = files.filter(|path| path.extension() == Some("yaml".as_ref())).collect();
    assert!(!examples.is_empty());
    for path in examples {
        let text = fs::read_to_string(&path).unwrap();
        let line = "# yaml-language-server: $schema=topology.schema.json";
        assert_eq!(text.lines().next(), Some(line), "the first line of {}", path.display());
        assert_eq!(mistakes(&text, |value| value), [""; 0], "in {}", path.display());
    }
}

#[test]
fn the_examples_of_the_manual_fit() {
    for yaml in ["processors.md", "topology.md", "failure.md", "testing.md"].iter().flat_map(|it| blocks(it, "yaml")) {
        let complete = |mut value: Value| {
            if value.is_array() {
                value = json!({ "stages": { "s": { "from": "in", "to": "out", "processors": value } } });
            }
            value["name"] = "example".into();
            value
        };
        assert_eq!(mistakes(&yaml, complete), [""; 0], "in {yaml}");
    }
}

#[test]
fn mistakes_do_not_fit() {
    let stage = |keys: &str| format!("{{name: t, stages: {{s: {{from: in, to: out, {keys}}}}}}}");
    assert_eq!(mistakes(&stage("workers: '${N}', processors: [{noop: }]"), |value| value), [""; 0]);
    for yaml in [
        stage("workers: many"),
        stage("on_eror: log"),
        stage("processors: [{maping: root = this}]"),
        stage("processors: [{try: [{http: {verb: GET}}]}]"),
        stage("processors: [{noop: {}, mapping: root = this}]"),
        "{name: t, tests: [{name: a, output_batches: [[{json_equal: 1}]]}]}".to_owned(),
    ] {
        assert!(!mistakes(&yaml, |value| value).is_empty(), "{yaml}");
    }
}
