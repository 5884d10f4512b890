//! Schemas change while a node runs: Confluent's Python client writes other versions, and the output gets a new one.

use serde_json::{Value, json};

use crate::harness::confluent::Interop;
use crate::harness::registry::Registry;
use crate::harness::*;

/// `schemas` are three versions of `User`: with `id`, then also with `name`, and then also with `age`. The stage reads
/// with the second. It writes the latest of its subject, which is first the second and then the third.
///
/// `expected` is what the Python client reads for the inputs of version 2, 3 and 1, and then for one after the reload.
fn check_evolution(format: &'static str, schema_type: &str, schemas: [String; 3], expected: [Value; 4]) {
    let topology = format!(
        "streams:
  T.in: {{format: {format}, schema: v2}}
  T.out: {{format: {format}}}
stages:
  convert: {{from: T.in, processors: [mapping: 'root = {{\"id\": this.id, \"name\": this.name.or(\"null\") + \"!\"}}'], to: T.out}}
  view: {{from: T.in, processors: [mapping: root = this.keys().sort()], to: T.view}}"
    );
    let interop = Interop::new(format, &topology, &[("v1", &schemas[0]), ("v2", &schemas[1]), ("v3", &schemas[2])]);
    let (job, registry) = (&interop.job, Registry::get_shared());
    for subject in ["T.in-value", "T.out-value"] {
        let path = job.expand(&format!("/config/{subject}"));
        assert_eq!(registry.send_request("PUT", &path, &json!({"compatibility": "NONE"})).0, 200);
    }
    let create_batch = |file: &str, value: Value| json!({"value_schema": {"file": file, "message": "User"}, "records": [{"value": value}]});
    let first_id = registry.register_schema(&job.expand("T.out-value"), schema_type, &schemas[1]);
    let node = job.start(&[]);
    interop.produce(json!([create_batch("v2", json!({"id": 2, "name": "b"}))]));
    node.await_settled("convert", 1);

    let second_id = registry.register_schema(&job.expand("T.out-value"), schema_type, &schemas[2]);
    let newer = create_batch("v3", json!({"id": 3, "name": "c", "age": 30}));
    interop.produce(json!([newer, create_batch("v1", json!({"id": 1}))]));
    ["convert", "view"].iter().for_each(|stage| node.await_settled(stage, 3));

    let (status, body) = node.post_json("/api/reload", "{}");
    assert!(status == 200 && body.contains(r#""reloaded":true"#), "{status} {body}");
    job.kafka().produce("in", &job.read("in")[..1]);
    wait_until("the record after the reload", || job.read("out").len() == 4);
    node.terminate().expect(0);

    let get_id = |record: &Record| u32::from_be_bytes(record.value.as_ref().unwrap()[1..5].try_into().unwrap());
    assert_eq!(job.read("out").iter().map(get_id).collect::<Vec<_>>(), [first_id, first_id, first_id, second_id]);
    assert_eq!(interop.consume(), expected.map(|value| json!({"key": null, "value": value})));
    // JSON Schema validates and does not resolve, so only the other formats give every record the reader's fields.
    let expected_keys = match format {
        "json_schema" => [r#"["id","name"]"#, r#"["age","id","name"]"#, r#"["id"]"#],
        _ => [r#"["id","name"]"#; 3],
    };
    assert_eq!(texts(&job.read("view"))[..3], expected_keys);
}

/// Each version has one more of `fields`, in the place of `FIELDS` in `template`.
fn build_versions(template: &str, fields: [&str; 3], separator: &str) -> [String; 3] {
    [1, 2, 3].map(|count| template.replace("FIELDS", &fields[..count].join(separator)))
}

#[test]
fn avro_evolves_both_ways() {
    let fields = [
        r#"{"name": "id", "type": "long"}"#,
        r#"{"name": "name", "type": "string", "default": "unknown"}"#,
        r#"{"name": "age", "type": "int", "default": -1}"#,
    ];
    let mut schemas = build_versions(r#"{"type": "record", "name": "User", "fields": [FIELDS]}"#, fields, ",");
    schemas[0] = schemas[0].replace("long", "int");
    let expected = [
        json!({"id": 2, "name": "b!"}),
        json!({"id": 3, "name": "c!"}),
        json!({"id": 1, "name": "unknown!"}),
        json!({"id": 2, "name": "b!", "age": -1}),
    ];
    check_evolution("avro", "AVRO", schemas, expected);
}

#[test]
fn protobuf_evolves_both_ways() {
    let fields = ["int32 id = 1;", "string name = 2;", "int32 age = 3;"];
    let schemas = build_versions(r#"syntax = "proto3"; message User { FIELDS }"#, fields, " ");
    let expected = [(2, "b!"), (3, "c!"), (1, "!"), (2, "b!")];
    check_evolution(
        "protobuf",
        "PROTOBUF",
        schemas,
        expected.map(|(id, name)| json!({"$message": "User", "id": id, "name": name})),
    );
}

#[test]
fn json_schema_evolves_both_ways() {
    let fields = [r#""id": {"type": "integer"}"#, r#""name": {"type": "string"}"#, r#""age": {"type": "integer"}"#];
    let schemas = build_versions(r#"{"title": "User", "type": "object", "properties": {FIELDS}}"#, fields, ",");
    let expected = [(2, "b!"), (3, "c!"), (1, "null!"), (2, "b!")];
    check_evolution("json_schema", "JSON", schemas, expected.map(|(id, name)| json!({"id": id, "name": name})));
}
