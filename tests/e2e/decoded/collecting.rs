//! Collectors, and stages that read fault streams.

use super::*;

const COLLECTING: &str = "
streams:
  T.in:
    format: avro
    schema: {type: record, name: Upload, fields: [
      {name: id, type: long},
      {name: digest, type: bytes},
      {name: price, type: {type: bytes, logicalType: decimal, precision: 38, scale: 2}}]}
    key_format: avro
    key_schema: key.avsc
  T.errors:
    format: avro
    schema: {type: record, name: Error, fields: [
      {name: id, type: long},
      {name: digest, type: bytes},
      {name: price, type: {type: bytes, logicalType: decimal, precision: 38, scale: 2}},
      {name: errMsg, type: string}]}
    unknown_fields: drop
    key_format: avro
    key_schema: key.avsc
stages:
  reject: {from: T.in, processors: [{fail: {message: invalid}}], to: T.out}
  report:
    from: '!T.in'
    processors: [{mapping: 'root = {\"price\": this.price, \"reason\": this._error.what}'}]
    to: T.reasons
collectors:
  errors: {from: '!reject', to: T.errors, message: errMsg}
";

const UPLOAD: &str = r#"{"id":7,"digest":"AP8=","price":123456789012345678901234567890.10}"#;

fn a_collector_writes_the_decoded_fields_as_avro(log: Log) {
    let job = create_job(log, COLLECTING);
    run_command(&job, "send", &["T.in", "--key", "id"], UPLOAD, 0);
    assert_eq!(job.drain().counts("errors"), [1, 0, 0]);
    let row = &run_command(&job, "read", &["T.errors", "--json"], "", 0).lines()[0];
    assert_eq!(row["value"], UPLOAD.replace('}', r#","errMsg":"invalid"}"#));
    assert_eq!(row["key"], r#"{"id":7}"#);
    assert_eq!(read_lines(&job, &["T.reasons"]), [r#"{"price":123456789012345678901234567890.10,"reason":"invalid"}"#]);
}

on_both_logs!(a_collector_writes_the_decoded_fields_as_avro);
