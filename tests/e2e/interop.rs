//! Confluent's Python client reads what Catchment writes, and Catchment reads what that client writes.
//!
//! The stage `view` shows each input as JSON. The stage `convert` writes a changed copy of it with Catchment's own
//! schemas, and `send` then writes the same from JSON, so that no byte of the input can be copied.

use serde_json::{Value, json};

use crate::harness::confluent::Interop;
use crate::harness::*;

/// `output_keys` are those of `T.out` other than its formats.
fn build_topology(format: &str, output_keys: &str, mutation: &str) -> String {
    format!(
        "streams:
  T.in: {{format: {format}, key_format: {format}}}
  T.out: {{format: {format}, key_format: {format}, {output_keys}}}
stages:
  view:
    from: T.in
    tombstones: drop
    processors: [mapping: 'root = [@kafka_key, this]']
    to: T.view
  convert:
    from: T.in
    tombstones: pass
    processors: [mutation: '{mutation}']
    to: T.out"
    )
}

/// The topic `T.in` must have one record and then its tombstone. `expected_view` is the record's value as JSON, which is
/// sent again with `added_member`. Both times the Python client must read `expected_output`.
#[track_caller]
fn check_both_directions(interop: &Interop, expected_view: [&str; 2], added_member: &str, expected_output: [Value; 2]) {
    let (job, [key, value]) = (&interop.job, expected_view);
    let summary = job.drain();
    assert_eq!(
        [summary.counts("view"), summary.counts("convert")],
        [[1, 1, 0], [2, 0, 0]],
        "{:?}",
        job.faults("list", &[])
    );
    assert_eq!(texts(&job.read("view")), [format!("[{key},{value}]")]);
    job.send("out", [value.replacen('{', &format!("{{{added_member},"), 1)]);
    let [key, value] = expected_output;
    assert_eq!(
        interop.consume(),
        [json!({"key": key, "value": value}), json!({"key": key, "value": null}), json!({"key": null, "value": value})]
    );
}

const AVRO_MONEY: &str = r#"{"type": "record", "name": "T.Money", "fields": [
    {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2}},
    {"name": "currency", "type": {"type": "enum", "name": "Currency", "symbols": ["EUR", "USD"]}}]}"#;
const AVRO_ORDER: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"},
    {"name": "price", "type": "T.Money"},
    {"name": "refund", "type": {"type": "fixed", "name": "Refund", "size": 8, "logicalType": "decimal", "precision": 18, "scale": 3}},
    {"name": "placed_at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "due_on", "type": {"type": "int", "logicalType": "date"}},
    {"name": "opens_at", "type": {"type": "int", "logicalType": "time-millis"}},
    {"name": "session", "type": {"type": "string", "logicalType": "uuid"}},
    {"name": "digest", "type": "bytes"},
    {"name": "note", "type": ["null", "string"]},
    {"name": "weights", "type": {"type": "array", "items": ["null", "double"]}},
    {"name": "stock", "type": {"type": "map", "values": "int"}}]}"#;

#[test]
fn avro_with_references_logical_types_and_keys() {
    let total =
        r#",{"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2}}]}"#;
    let output_schema = format!("{}{total}", AVRO_ORDER.strip_suffix("]}").unwrap());
    let key_schema = r#"{"type": "record", "name": "Key", "fields": [{"name": "region", "type": "string"}]}"#;
    let interop = Interop::new(
        "avro",
        &build_topology("avro", "schema: out.avsc, key_schema: key.avsc", "root.total = this.price.amount * 3"),
        &[("Money.avsc", AVRO_MONEY), ("in.avsc", AVRO_ORDER), ("out.avsc", &output_schema), ("key.avsc", key_schema)],
    );
    let key = json!({"region": "Zürich"});
    let mut order = json!({
        "id": i64::MIN,
        "price": {"amount": {"$decimal": "12345678901234567890123456789012.10"}, "currency": "USD"},
        "refund": {"$decimal": "-1.280"},
        "placed_at": {"$timestamp": "1969-12-31T23:59:59.999999+00:00"},
        "due_on": {"$date": "2027-01-04"},
        "opens_at": {"$time": "09:30:00.250000"},
        "session": {"$uuid": "123e4567-e89b-12d3-a456-426614174000"},
        "digest": {"$hex": "00ff10"},
        "note": "東京",
        "weights": [0.1, null],
        "stock": {"a": -1},
    });
    interop.produce(json!([{
        "key_schema": {"file": "key.avsc"},
        "value_schema": {"file": "in.avsc", "references": {"T.Money": "Money.avsc"}},
        "records": [{"key": key, "value": order}, {"key": key, "value": null}],
    }]));
    let view = concat!(
        r#"{"id":-9223372036854775808,"price":{"amount":12345678901234567890123456789012.10,"currency":"USD"},"#,
        r#""refund":-1.280,"placed_at":"1969-12-31T23:59:59.999999Z","due_on":"2027-01-04","opens_at":"09:30:00.25","#,
        r#""session":"123e4567-e89b-12d3-a456-426614174000","digest":"AP8Q","note":"東京","weights":[0.1,null],"#,
        r#""stock":{"a":-1}}"#
    );
    let total = "37037036703703703670370370367036.30";
    order["total"] = json!({"$decimal": total});
    check_both_directions(&interop, [r#"{"region":"Zürich"}"#, view], &format!(r#""total":{total}"#), [key, order]);
}

const PROTOBUF_MONEY: &str = r#"syntax = "proto3";
package shop;
message Money { sint64 cents = 1; Currency currency = 2; }
enum Currency { EUR = 0; USD = 1; }"#;
/// The entry type of `labels` precedes `Order` among the nested types of `Batch`.
const PROTOBUF_ORDER: &str = r#"syntax = "proto3";
package shop;
import "T.money.proto";
import "google/protobuf/timestamp.proto";
message Key { string region = 1; }
message Batch {
  map<string, string> labels = 1;
  message Header { string source = 1; }
  message Order {
    uint64 id = 1;
    Money price = 2;
    google.protobuf.Timestamp placed_at = 3;
    bytes digest = 4;
    optional string note = 5;
    repeated double weights = 6;
    map<string, int32> stock = 7;
    oneof payment { string card = 8; bool cash = 9; }
    int32 count = 10;
  }
}"#;

#[test]
fn protobuf_with_imports_keys_and_a_nested_message_after_a_map() {
    let output_keys = "schema: out.proto, message: shop.Batch.Order, key_schema: in.proto, key_message: shop.Key";
    let output_schema = PROTOBUF_ORDER.replace("count = 10;", "count = 10; int64 total = 11;");
    let interop = Interop::new(
        "protobuf",
        &build_topology("protobuf", output_keys, "root.total = this.price.cents * 3 + this.count"),
        &[("T.money.proto", PROTOBUF_MONEY), ("in.proto", PROTOBUF_ORDER), ("out.proto", &output_schema)],
    );
    let mut key = json!({"region": "Zürich"});
    let mut order = json!({
        "id": u64::MAX.to_string(),
        "price": {"cents": "-9007199254740993", "currency": "USD"},
        "placed_at": "1969-12-31T23:59:59.999999999Z",
        "digest": "AP8Q",
        "note": "",
        "weights": [0.1, -2.5],
        "stock": {"a": -1},
        "cash": false,
    });
    interop.produce(json!([{
        "key_schema": {"file": "in.proto", "message": "shop.Key"},
        "value_schema": {"file": "in.proto", "message": "shop.Batch.Order"},
        "records": [{"key": key, "value": order}, {"key": key, "value": null}],
    }]));
    let view = concat!(
        r#"{"id":18446744073709551615,"price":{"cents":-9007199254740993,"currency":"USD"},"#,
        r#""placed_at":"1969-12-31T23:59:59.999999999Z","digest":"AP8Q","note":"","weights":[0.1,-2.5],"#,
        r#""stock":{"a":-1},"card":null,"cash":false,"count":0}"#
    );
    (key["$message"], order["$message"], order["total"]) = (json!("Key"), json!("Order"), json!("-27021597764222979"));
    check_both_directions(&interop, [r#"{"region":"Zürich"}"#, view], r#""total":-27021597764222979"#, [key, order]);
}

#[test]
fn json_schema_with_references_and_keys() {
    let money = r#"{"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}"#;
    let order = r#"{"title": "Order", "type": "object", "properties": {"price": {"$ref": "T.money.json"}}}"#;
    let output_schema = order.replace(r#""type""#, r#""required": ["total"], "type""#);
    let interop = Interop::new(
        "json_schema",
        &build_topology("json_schema", "schema: out.json, key_schema: key.json", "root.total = this.price.cents * 3"),
        &[
            ("T.money.json", money),
            ("in.json", order),
            ("out.json", &output_schema),
            // Without `$schema`, Apicurio takes this for an Avro schema.
            ("key.json", r#"{"$schema": "http://json-schema.org/draft-07/schema#", "title": "Key", "type": "string"}"#),
        ],
    );
    let (key, mut order) = (json!("eu"), json!({"price": {"cents": 9_007_199_254_740_993_i64}}));
    interop.produce(json!([{
        "key_schema": {"file": "key.json"},
        "value_schema": {"file": "in.json", "references": {"T.money.json": "T.money.json"}},
        "records": [{"key": key, "value": order}, {"key": key, "value": null}],
    }]));
    let view = order.to_string();
    order["total"] = json!(27_021_597_764_222_979_i64);
    check_both_directions(&interop, [r#""eu""#, &view], r#""total":27021597764222979"#, [key, order]);
    let rejected = interop.job.spawn("send", &["T.out"], r#"{"price":{"cents":"1"},"total":3}"#).wait().expect(1);
    assert_has(&rejected.stderr, &["cents"]);
}
