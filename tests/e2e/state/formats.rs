//! Keyed steps keep the types of Avro and Protobuf records.

use super::*;

const AVRO: &str = r#"{"type": "record", "name": "Sale", "fields": [{"name": "k", "type": "string"},
    {"name": "t", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "v", "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}}]}"#;
const PROTOBUF: &str = "syntax = \"proto3\"; message Sale { string k = 1; int64 t = 2; uint64 v = 3; }";

/// Sends `sales` to both streams, and gives the rows of `steps`.
fn run_in_format((format, file, schema): (&str, &str, &str), steps: &str, sales: &[&str]) -> Vec<String> {
    let topology = format_topology("partitions: 2", steps, "tombstones: drop");
    let topology = topology.replace("time: this.t", &format!("time: this.t, format: {format}, schema: {file}"));
    let job = Job::new(Log::Embedded, &format!("{topology}tables: {{sales: {{from: T.other, key: this.k}}}}"));
    job.write(file, schema);
    ["in", "other"].into_iter().for_each(|stream| job.send(stream, sales));
    assert_eq!(close_windows(&job).counts("s")[2], 0, "{:?}", texts(&job.read("!s")));
    list_sorted_values(&job, "out")
}

#[test]
fn avro_decimals_and_timestamps_keep_their_types() {
    let sales = [
        r#"{"k":"a","t":"2013-01-01T00:00:01Z","v":10000000000000000000.10}"#,
        r#"{"k":"b","t":"2013-01-01T00:00:02Z","v":0.20}"#,
    ];
    let run = |steps: &str| run_in_format(("avro", "Sale.avsc", AVRO), steps, &sales);
    let sum = "{aggregate: {window: {tumbling: 1h}, values: {sum: {sum: this.v}, all: {collect: this.v}}}}, {mapping: 'root = [this.sum, this.all]'}";
    let dedupe = "{dedupe: {key: '${! this.k }', within: 1h}}";
    let expected = ["[10000000000000000000.30,[10000000000000000000.10,0.20]]"];
    assert_eq!(run(&format!("{dedupe}, {sum}")), expected);
    assert_eq!(run(&format!("{{mutation: root.edited = true}}, {dedupe}, {sum}")), expected);

    let add = "{mapping: 'root = [this.v + this.o.v, this.o.t.type()]'}";
    let expected = [r#"[0.40,"timestamp"]"#, r#"[20000000000000000000.20,"timestamp"]"#];
    assert_eq!(
        run(&format!("{{join: {{with: T.other, within: 1s, into: o, on: {{left: this.k, right: this.k}}}}}}, {add}")),
        expected
    );
    assert_eq!(run(&format!("{{lookup: {{table: sales, key: this.k, into: o}}}}, {add}")), expected);
}

#[test]
fn protobuf_integers_are_summed_exactly() {
    let sales = [r#"{"k":"a","t":1000,"v":18446744073709551615}"#, r#"{"k":"b","t":2000,"v":2}"#];
    let steps = "{dedupe: {key: '${! this.k }', within: 1h}}, {aggregate: {ttl: 1h, values: {sum: {sum: this.v}}}}";
    let rows = run_in_format(("protobuf", "sale.proto", PROTOBUF), steps, &sales);
    assert!(rows.contains(&r#"{"sum":18446744073709551617}"#.to_owned()), "{rows:?}");
}
