//! The format keys of streams, and the files that their schemas refer to.

use std::fs;

use catchment_processors::Registry;
use catchment_topology::{LoadOptions, load_text};
use expect_test::expect;

use crate::harness::{check, input, settle, value};

/// Loads one stage from `in` to `out`, which has `stream_keys`, beside `files`. Returns the outcome of `record`.
fn convert(stream_keys: &str, files: &[(&str, &str)], record: &str) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let text = format!("name: t\nstreams: {{out: {{{stream_keys}}}}}\nstages: {{s: {{from: in, to: out}}}}");
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: false };
    let plan = load_text(&directory.path().join("t.yaml"), &text, &options).map_err(|errors| errors.to_string())?;
    Ok(settle(&plan.stages[0], &input("in", value(record))))
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

#[test]
fn a_setting_that_cannot_work_is_an_error() {
    let two_messages = "format: protobuf, schema: 'syntax = \"proto3\"; message A {} message B {}'";
    for (stream_keys, expected) in [
        ("subject: s", "no effect without a schema registry"),
        ("framing: header", "uses no schema registry"),
        ("key_schema: long", "set `key_format`"),
        ("format: json_schema, unknown_fields: drop", "additionalProperties"),
        ("format: avro, message: M", "without protobuf"),
        ("format: avro, schema: long, version: 2", "beside `schema`"),
        ("format: avro, version: 0", "expected `latest`"),
        ("format: avro, framing: none", "give the stream a `schema`"),
        ("format: avro, subject_strategy: record", "needs the name of the value's type"),
        ("format: avro, schema: absent.avsc", "cannot read"),
        ("format: avro, schema: {type: record, name: R, fields: [{name: n, type: int, default: x}]}", "default"),
        ("format: avro, schema: {type: array, items: Absent}", "define it in Absent.avsc"),
        ("format: protobuf, schema: 'import \"absent.proto\";'", "absent.proto"),
        (two_messages, "message"),
        (&format!("{two_messages}, message: C"), "C"),
    ] {
        assert_contains(&convert(stream_keys, &[], "{}").unwrap_err(), expected);
    }
}

#[test]
fn an_avro_type_is_found_in_any_file_beside_the_schema() {
    let files = [
        (
            "avro/main.avsc",
            "\u{feff}{\"type\": \"record\", \"name\": \"a.Main\", \"fields\": [{\"name\": \"c\", \"type\": \"Color\"}]}",
        ),
        ("avro/shared.avsc", r#"{"type": "enum", "name": "a.Color", "symbols": ["RED"]}"#),
    ];
    let outcome = convert("format: avro, schema: avro/main.avsc, framing: none", &files, r#"{"c":"PINK"}"#);
    assert_contains(&outcome.unwrap(), "field `c`");
}

#[test]
fn an_unquoted_null_in_yaml_is_avros_null_type() {
    let keys = "format: avro, framing: none, schema: {type: record, name: R, fields: [{name: a, type: [null, int], default: null}]}";
    assert_contains(&convert(keys, &[], "{}").unwrap(), "out <- ");
}

#[test]
fn a_protobuf_import_is_relative_to_a_directory_above_the_schema() {
    let files = [
        ("proto/shop/order.proto", "syntax = \"proto3\"; import \"common/id.proto\"; message Order { Id id = 1; }"),
        ("proto/common/id.proto", "syntax = \"proto3\"; message Id { int64 number = 1; }"),
    ];
    let outcome =
        convert("format: protobuf, schema: proto/shop/order.proto, framing: none", &files, r#"{"id":{"number":true}}"#);
    assert_contains(&outcome.unwrap(), "field `id.number`");
}

#[test]
fn a_json_reference_keeps_its_own_definitions() {
    let files = [
        (
            "main.json",
            r##"{"properties": {"a": {"$ref": "part.json"}, "b": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "string"}}}"##,
        ),
        ("part.json", r##"{"$id": "urn:part", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}"##),
    ];
    let keys = "format: json_schema, schema: main.json, framing: none";
    assert_contains(&convert(keys, &files, r#"{"a":[1],"b":"x"}"#).unwrap(), "out <- ");
    assert_contains(&convert(keys, &files, r#"{"a":["x"]}"#).unwrap(), "does not match the schema");
}

#[test]
fn a_cycle_of_files_is_an_error() {
    let files = [("a.json", r#"{"$ref": "b.json"}"#), ("b.json", r#"{"$ref": "a.json"}"#)];
    assert_contains(&convert("format: json_schema, schema: a.json", &files, "{}").unwrap_err(), "cycle");
}

#[test]
fn values_that_a_script_leaves_unchanged_keep_their_types() {
    check(
        r#"
        - mapping: 'root = {"prices": ["1.10".decimal(), "2.20".decimal()], "blob": "a".bytes()}'
        - javascript:
            code: |
              const order = benthos.v0_msg_as_structured();
              order.prices[1] = 5;
              benthos.v0_msg_set_structured(order);
        - mapping: root = [this.prices.0 * 3, this.prices.1, this.blob.type()]
        "#,
        &["{}"],
        expect![[r#"
            out <- [3.30,5,"bytes"]
        "#]],
    );
}
