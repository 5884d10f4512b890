//! `catchment infer` prints a schema that accepts the output of its samples.

use serde_json::{Value, json};

use crate::harness::registry::Registry;
use crate::harness::*;

const ORDER: &str = r#"{"type":"record","name":"shop.Order","fields":[
  {"name":"id","type":"int"},
  {"name":"note","type":["null","string"],"default":null},
  {"name":"status","type":{"type":"enum","name":"Status","symbols":["NEW","PAID"]},"default":"NEW"},
  {"name":"at","type":{"type":"long","logicalType":"local-timestamp-millis"}},
  {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
  {"name":"labels","type":{"type":"map","values":"string"}},
  {"name":"lines","type":{"type":"array","items":{"type":"record","name":"Line","fields":[{"name":"weight","type":"float"}]}}}
]}"#;
const ORDERS: &str = r#"{"id":1,"at":"2027-01-04T09:30:00Z","price":19.99,"labels":{"a":"b"},"lines":[{"weight":0.5}]}
{"id":2,"at":"2027-01-04T09:31:00Z","price":5,"labels":{},"lines":[]}"#;
const PRICING: &str = r#"{mutation: '
    root.created = this.at ; root.at = deleted() ; root.tax = this.price * 0.075 ; root.labels.source = "web" ;
    root.lines = this.lines.map_each(line -> line.merge({"is_heavy": line.weight > 1})) ;
    root.rush = if this.id == 1 { true }'}"#;

/// The stage `convert` from `T.in` to `T.out`, and another that copies `T.out` to `T.json`.
fn create_job(input_keys: &str, output_keys: &str, steps: &str) -> Job {
    let job = Job::new(
        Log::Embedded,
        &format!(
            "streams:
  T.in: {{{input_keys}}}
  T.out: {{{output_keys}}}
stages:
  load: {{from: T.samples, to: T.in}}
  convert: {{from: T.in, processors: [{}], to: T.out}}
  show: {{from: T.out, to: T.json}}",
            steps.replace('\n', "").replace(" ; ", "\n\n    ")
        ),
    );
    job.write("order.avsc", ORDER);
    job
}

fn infer(job: &Job, arguments: &[&str], samples: &str) -> Ended {
    job.spawn("infer", &[&["T.out"], arguments].concat(), samples).wait()
}

/// Makes the inferred schema the output's, and returns what the samples then give.
fn run_with_inferred_schema(job: &Job, samples: &str) -> Vec<Value> {
    job.write("out.schema", infer(job, &[], samples).expect(0).stdout);
    job.send("samples", samples.lines());
    let count = samples.lines().count() as u64;
    assert_eq!(job.drain().counts("convert"), [count, 0, 0], "{:?}", texts(&job.read("!convert")));
    texts(&job.read("json")).iter().map(|text| serde_json::from_str(text).unwrap()).collect()
}

fn find_field<'s>(schema: &'s Value, name: &str) -> &'s Value {
    schema["fields"].as_array().unwrap().iter().find(|field| field["name"] == name).unwrap()
}

#[test]
fn fields_that_pass_through_keep_their_types() {
    let job = create_job("format: avro, schema: order.avsc", "format: avro", PRICING);
    let (schema, input): (Value, Value) = (
        serde_json::from_str(&infer(&job, &[], ORDERS).expect(0).stdout).unwrap(),
        serde_json::from_str(ORDER).unwrap(),
    );
    for name in ["id", "note", "price", "labels"] {
        assert_eq!(find_field(&schema, name), find_field(&input, name));
    }
    let get_type = |name| &find_field(&schema, name)["type"];
    assert_eq!(get_type("created"), &find_field(&input, "at")["type"]);
    assert_eq!(
        (&get_type("status")["name"], &find_field(&schema, "status")["default"]),
        (&json!("shop.Status"), &json!("NEW"))
    );
    assert_eq!(*get_type("tax"), json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 5}));
    assert_eq!(*get_type("rush"), json!(["null", "boolean"]));
    assert_eq!(
        get_type("lines")["items"]["fields"],
        json!([{"name": "weight", "type": "float"}, {"name": "is_heavy", "type": "boolean"}])
    );
    assert!(!job.directory.path().join(".catchment").exists());
}

#[test]
fn the_schema_accepts_typed_output_in_each_format() {
    for format in ["avro", "protobuf", "json_schema"] {
        let job =
            create_job("format: avro, schema: order.avsc", &format!("format: {format}, schema: out.schema"), PRICING);
        let outputs = run_with_inferred_schema(&job, ORDERS);
        let expected = json!({
            "id": 1, "note": null, "status": "NEW", "price": 19.99, "labels": {"a": "b", "source": "web"},
            "lines": [{"weight": 0.5, "is_heavy": false}], "created": "2027-01-04T09:30:00Z", "tax": 1.49925, "rush": true,
        });
        assert_eq!(outputs[0], expected, "{format}");
    }
}

#[test]
fn the_schema_accepts_irregular_json_in_each_format() {
    let samples = r#"{"n":1,"id":18446744073709551616,"mixed":"a","grid":[[1],[]],"user":{"name":"A"},"headers":{"x-id":1}}
{"n":2.5,"id":1,"mixed":7,"grid":[],"user":{"tags":["t",null],"user":{}},"headers":{"2":"b"},"never":null}"#;
    for format in ["avro", "protobuf", "json_schema"] {
        let job = create_job("", &format!("format: {format}, schema: out.schema"), "");
        assert_has(&infer(&job, &[], samples).expect(0).stderr, &["no sample has a value for root.never"]);
        let outputs = run_with_inferred_schema(&job, samples);
        assert_eq!((&outputs[0]["mixed"], &outputs[1]["n"]), (&json!("a"), &json!(2.5)), "{format}");
        assert_eq!(outputs[1]["user"]["tags"], json!(["t", null]), "{format}");
    }
}

#[test]
fn protobuf_and_json_schema_inputs_keep_their_types() {
    let job = create_job("format: protobuf, schema: in.proto", "", "{mutation: 'root.ok = true'}");
    job.write("in.proto", r#"syntax = "proto3"; message In { sint32 a = 1; optional uint64 b = 2; }"#);
    let schema = infer(&job, &["--format", "protobuf"], r#"{"a":1}"#).expect(0).stdout;
    assert_has(&schema, &["sint32 a = 1;", "optional uint64 b = 2;", "bool ok = 3;"]);

    let job = create_job(
        "schema: {type: object, properties: {a: {type: number, minimum: 0}}}",
        "",
        "{mutation: 'root.ok = true'}",
    );
    let schema: Value = serde_json::from_str(&infer(&job, &[], r#"{"a":1}"#).expect(0).stdout).unwrap();
    assert_eq!(
        (&schema["properties"]["a"], &schema["required"]),
        (&json!({"type": "number", "minimum": 0}), &json!(["ok"]))
    );
}

#[test]
fn the_input_types_may_come_from_the_subject() {
    let (job, registry) = (create_job("format: avro", "format: avro", ""), Registry::get_shared());
    registry.register_schema(&job.expand("T.in-value"), "AVRO", ORDER);
    let schema = infer(&job, &["--registry", &registry.url], ORDERS).expect(0).stdout;
    assert_has(&schema, &["local-timestamp-millis"]);
    assert_eq!(registry.send_request("GET", &job.expand("/subjects/T.out-value/versions"), &Value::Null).0, 404);
}

#[test]
fn samples_that_fail_are_reported_and_do_not_count() {
    let job = create_job("", "format: protobuf", "{mapping: 'root = this.a + 1'}");
    assert_has(&infer(&job, &[], "{}").expect(1).stderr, &["sample 1 failed: ", "none of the 1 samples gave a record"]);
    assert_has(&infer(&job, &[], r#"{"a":1}"#).expect(1).stderr, &["needs every value to be an object"]);
    assert_eq!(infer(&job, &["--format", "avro"], "{}\n{\"a\":1}").expect(0).stdout, "\"long\"\n");
    assert_has(&job.spawn("infer", &["T.samples"], "{}").wait().expect(2).stderr, &["no stage writes"]);
}
