//! `send`, `run --input` and `read`.

use super::*;
use crate::harness::registry::add_prefix;

const ORDERS: &str = "
streams:
  T.in: {format: avro, schema: order.avsc, key_format: avro, key_schema: key.avsc, partitions: 1}
stages:
  copy: {from: T.in, to: T.out}
";

fn values_and_keys_are_encoded_and_decoded(log: Log) {
    let job = create_job(log, ORDERS);
    let orders = [format_order(1, "25.50"), format_order(2, "123456789012345678901234567890123456.78")];
    job.write("orders.jsonl", orders.join("\n"));
    job.try_drain(&["--input", "T.in=orders.jsonl", "--key", "id"]).expect(0);
    assert_eq!(read_lines(&job, &["T.in"]), orders);
    assert_eq!(read_lines(&job, &["T.out"]), orders);
    let listed = &run_command(&job, "read", &["T.in", "--json"], "", 0).lines()[0];
    assert_eq!((&listed["key"], &listed["value"]), (&json!(r#"{"id":1}"#), &json!(orders[0])));

    let (records, first_id) = match log {
        Log::Embedded => (read_raw(&job, "T.in"), None),
        Log::Kafka => {
            (job.read("in"), Some(Registry::get_shared().fetch_latest(&job.expand("T.in-value"))["id"].take()))
        }
    };
    let id = first_id.map_or(1, |id| id.as_u64().unwrap() as u32);
    assert_eq!(records[0].value, Some(add_prefix(id, b"\x02\x0a02134\x04\x09\xf6\x00")));
    assert_eq!(records[0].key.as_ref().unwrap()[5..], [2]);
}

fn a_record_that_does_not_fit_sends_nothing(log: Log) {
    let job = create_job(log, ORDERS);
    for (line, expected) in [
        (format_order(2, "1.005"), "field `price`"),
        (r#"{"id":2,"price":1}"#.to_owned(), "field `zip`"),
        ("{".to_owned(), "not valid JSON"),
    ] {
        job.write("orders.jsonl", format!("{}\n\n{line}\n", format_order(1, "1")));
        assert_has(
            &run_command(&job, "send", &["T.in", "orders.jsonl"], "", 1).stderr,
            &["orders.jsonl:3: ", expected],
        );
    }
    assert!(read_lines(&job, &["T.in"]).is_empty());
}

on_both_logs!(values_and_keys_are_encoded_and_decoded, a_record_that_does_not_fit_sends_nothing);

#[test]
fn csv_cells_take_the_types_of_the_schema() {
    let job = create_job(Log::Embedded, ORDERS);
    job.write("orders.csv", "id,zip,price,note\n007,10001,\"1,234.5\",12\n8,,2,\n");
    run_command(&job, "send", &["T.in", "orders.csv"], "", 0);
    assert_eq!(
        read_lines(&job, &["T.in"]),
        [r#"{"id":7,"zip":"10001","price":1234.50,"note":"12"}"#, r#"{"id":8,"zip":"","price":2.00,"note":null}"#]
    );
    job.write("orders.csv", "id,zip,price\n1,a,1\n2,b,2\nthree,c,3\n");
    assert_has(&run_command(&job, "send", &["T.in", "orders.csv"], "", 1).stderr, &["orders.csv:4: ", "field `id`"]);
}

#[test]
fn what_read_prints_can_be_sent_again_in_each_format() {
    let avro = "{type: record, name: A, fields: [{name: digest, type: bytes}, {name: ratio, type: double},
        {name: at, type: {type: long, logicalType: timestamp-millis}}]}";
    let order = format_order(1, "0.10");
    let streams = [
        (format!("format: avro, schema: {avro}"), r#"{"digest":"AP8=","ratio":"NaN","at":"2027-01-02T14:00:00.5Z"}"#),
        ("format: avro, schema: order.avsc, framing: none".to_owned(), &order),
        ("format: protobuf, schema: order.proto, framing: header".to_owned(), r#"{"id":1,"zip":"","digest":"AP8="}"#),
        ("format: json_schema, schema: {type: object}".to_owned(), r#"{"price":25.50}"#),
    ];
    for (format, line) in streams {
        let job = create_job(Log::Embedded, &ORDERS.replace("format: avro, schema: order.avsc", &format));
        job.send("in", [line]);
        assert_eq!(read_lines(&job, &["T.in"]), [line]);
        assert_ne!(read_raw(&job, "T.in")[0].value.as_deref(), Some(line.as_bytes()));
    }
}

#[test]
fn a_key_takes_the_shape_of_its_schema() {
    let composite = "{type: record, name: K, fields: [{name: zip, type: string}, {name: id, type: long}]}";
    for (schema, expected) in [("{type: string}", "7"), ("{type: long}", "7"), (composite, r#"{"zip":"02134","id":7}"#)]
    {
        let job = create_job(Log::Embedded, &ORDERS.replace("key.avsc", schema));
        run_command(&job, "send", &["T.in", "--key", "id"], &format_order(7, "1"), 0);
        assert_eq!(run_command(&job, "read", &["T.in", "--json"], "", 0).lines()[0]["key"], expected);
    }
}

#[test]
fn exact_bytes_are_sent_and_read_and_an_undecodable_record_is_shown() {
    let job = create_job(Log::Embedded, ORDERS);
    job.send("in", [format_order(1, "1.00")]);
    let [exact] = read_lines(&job, &["T.in", "--raw"]).try_into().unwrap();
    run_command(&job, "send", &["T.in", "--raw"], &format!("{exact}\nhex:000000000102\n"), 0);

    let read = run_command(&job, "read", &["T.in"], "", 0);
    let lines: Vec<Value> = read.lines();
    assert_eq!((&lines[1], &lines[2]["_error"]["raw"]), (&lines[0], &json!("AAAAAAEC")));
    assert_has(lines[2]["_error"]["what"].as_str().unwrap(), &["not valid Avro", "field `zip`"]);
    assert_has(&read.stderr, &["1 record did not decode"]);
    assert_eq!(
        run_command(&job, "read", &["T.in", "--json"], "", 0).lines()[2]["value_error"],
        lines[2]["_error"]["what"]
    );

    let outage = run_command(&job, "read", &["T.in", "--registry", UNREACHABLE_REGISTRY], "", 1);
    assert_has(&outage.stderr, &[UNREACHABLE_REGISTRY, "--raw"]);
    assert_eq!(read_lines(&job, &["T.in", "--raw", "--registry", UNREACHABLE_REGISTRY]).len(), 3);
}
