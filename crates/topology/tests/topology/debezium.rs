//! The `debezium` processor.

use catchment_record::Record;
use expect_test::expect;

use crate::harness::{check, check_records, input, load, refused, settle, value};

const PLACEHOLDER: &str = "__debezium_unavailable_value";
const MONEY: &str = r#""type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}"#;

/// An update in the wrapper, from and to `row`, whose schema has `fields`.
fn wrap_update(fields: &str, row: &str) -> String {
    let [before, after] =
        ["before", "after"].map(|side| format!(r#"{{"field":"{side}","type":"struct","fields":[{fields}]}}"#));
    let schema = format!(r#"{{"type":"struct","fields":[{before},{after}]}}"#);
    format!(r#"{{"schema":{schema},"payload":{{"op":"u","before":{row},"after":{row}}}}}"#)
}

fn create_update(row: &str) -> String {
    format!(r#"{{"op":"u","after":{row},"source":{{"table":"orders"}}}}"#)
}

fn create_stage(keys: &str, steps: &str) -> String {
    format!("name: t\nstages:\n  s: {{from: in, to: out, {keys} processors: [{steps}]}}")
}

#[test]
fn decimals_are_exact_at_any_width() {
    let rows = ["+DE=", "CfY=", "/////////////////////////w==", "gAAAAAAAAAAAAAAAAAAAAAAAAAA="];
    let rows = rows.map(|total| format!(r#"{{"total":"{total}"}}"#));
    let wrapped = rows.each_ref().map(|row| wrap_update(&format!(r#"{{"field":"total",{MONEY}}}"#), row));
    let plain = rows.each_ref().map(|row| create_update(row));
    for (steps, events) in [("- debezium: {}", wrapped), ("- debezium: {types: {total: 'decimal(60, 2)'}}", plain)] {
        check(
            steps,
            &events.each_ref().map(String::as_str),
            expect![[r#"
            out <- {"total":-19.99}
            out <- {"total":25.50}
            out <- {"total":-0.01}
            out <- {"total":-7307508186654514591018424163581415098279662714.88}
        "#]],
        );
    }
}

#[test]
fn the_wrapper_converts_types_at_any_depth_in_both_rows() {
    let fields = format!(
        r#"{{"field":"day","type":"int32","name":"io.debezium.time.Date"}},
        {{"field":"opens","type":"int64","name":"io.debezium.time.MicroTime"}},
        {{"field":"at","type":"int64","name":"io.debezium.time.NanoTimestamp"}},
        {{"field":"until","type":"string","name":"io.debezium.time.ZonedTimestamp"}},
        {{"field":"rate","type":"struct","name":"io.debezium.data.VariableScaleDecimal"}},
        {{"field":"blob","type":"bytes"}},
        {{"field":"lines","type":"array","items":{{"type":"struct","fields":[{{"field":"price",{MONEY}}}]}}}},
        {{"field":"fees","type":"map","keys":{{"type":"string"}},"values":{{{MONEY}}}}},
        {{"field":"tiers","type":"map","keys":{{{MONEY}}},"values":{{"type":"int32"}}}}"#
    );
    let row = r#"{"day":-1,"opens":34200500000,"at":1357035300000000001,"until":"2013-01-01T05:00:00.50Z",
        "rate":{"scale":3,"value":"+DE="},"blob":"aGk=","lines":[{"price":"CfY="},null,{"price":7.5},{"price":null}],
        "fees":{"post":"AQ=="},"tiers":[["ZA==",1]]}"#;
    check(
        r#"
        - debezium: {}
        - mutation: |
            root.types = [this.day, this.at, this.until, this.blob].map_each(it -> it.type())
            root.is_before_equal = this.without("types") == @debezium_before
        "#,
        &[&wrap_update(&fields, row)],
        expect![[r#"
            out <- {"day":"1969-12-31","opens":"09:30:00.5","at":"2013-01-01T10:15:00.000000001Z","until":"2013-01-01T05:00:00.5Z","rate":-1.999,"blob":"aGk=","lines":[{"price":25.50},null,{"price":7.50},{"price":null}],"fees":{"post":0.01},"tiers":[[1.00,1]],"types":["date","timestamp","timestamp","bytes"],"is_before_equal":true}
        "#]],
    );
}

#[test]
fn an_avro_event_has_its_types_already() {
    let topology = r#"
        name: t
        streams:
          in:
            format: avro
            framing: none
            schema:
              type: record
              name: Envelope
              fields:
                - name: before
                  type:
                    - "null"
                    - type: record
                      name: Value
                      fields:
                        - { name: total, type: { type: bytes, logicalType: decimal, precision: 10, scale: 2 } }
                        - { name: day, type: { type: int, connect.name: io.debezium.time.Date } }
                        - { name: blob, type: bytes }
                - { name: after, type: ["null", Value] }
                - { name: op, type: string }
        stages:
          s:
            from: in
            to: out
            processors:
              - debezium: { unavailable_values: omit }
              - mutation: root.change = this.total - @debezium_before.total
    "#;
    let (old_row, new_row) = (b"\x02\x04\x09\xf6\x02\x00", b"\x02\x04\xf8\x31\x04\x38");
    let update = [&old_row[..], new_row, PLACEHOLDER.as_bytes(), b"\x02u"].concat();
    let delete = [&old_row[..], b"\x00\x02d"].concat();
    let records = [&update, &delete].map(|event| Record { value: Some(event), ..value("") });
    check_records(
        topology,
        &records,
        expect![[r#"
        out <- {"total":-19.99,"day":"1970-01-03","change":-45.49}
        out <- <null>
    "#]],
    );
}

#[test]
fn a_value_that_does_not_fit_its_type_is_a_fault() {
    let money = format!(r#"{{"field":"total",{MONEY}}}"#);
    check(
        "- debezium: {types: {day: date, rate: decimal}}",
        &[
            &wrap_update(&money, r#"{"total":"25.50"}"#),
            &wrap_update(&money, r#"{"total":1.005}"#),
            &wrap_update(&money, &format!(r#"{{"total":"{}"}}"#, "AQEB".repeat(200))),
            &wrap_update(&money.replace("scale", "size"), r#"{"total":"CfY="}"#),
            &create_update(r#"{"day":[1,true]}"#),
            &create_update(r#"{"rate":{"scale":2}}"#),
            &create_update(r#"{"rate":"CfY="}"#),
        ],
        expect![[r#"
            fault schema -3 at stages.s.processors.0 (debezium): field `before.total`: expected a decimal with a scale of 2 in base64, but found other text
            fault schema -3 at stages.s.processors.0 (debezium): field `before.total`: expected a decimal with a scale of 2, but the number has more digits after the point than a scale of 2 allows; round it first
            fault schema -3 at stages.s.processors.0 (debezium): field `before.total`: the decimal overflows the limit of 1,000 digits
            fault schema -3 at stages.s.processors.0 (debezium): field `before.total`: the schema of this decimal has no valid `scale` parameter
            fault schema -3 at stages.s.processors.0 (debezium): field `after.day[]`: expected a date, but found a bool
            fault schema -3 at stages.s.processors.0 (debezium): field `after.rate`: expected a decimal, but found an object without a valid `scale` and `value`
            fault schema -3 at stages.s.processors.0 (debezium): field `after.rate`: expected a decimal, but found a string that is not a decimal number
        "#]],
    );
}

#[test]
fn a_named_type_applies_to_its_table_and_to_array_elements() {
    check(
        "- debezium: {types: {at: timestamp_millis, orders.at: timestamp_micros, users.id: date, rates: decimal}}",
        &[
            &create_update(r#"{"id":1,"at":1000001,"rates":["1.10",null,{"scale":1,"value":"AQ=="}]}"#),
            r#"{"op":"r","after":{"id":1,"at":1000001},"source":{"table":"users"}}"#,
        ],
        expect![[r#"
            out <- {"id":1,"at":"1970-01-01T00:00:01.000001Z","rates":[1.10,null,0.1]}
            out <- {"id":"1970-01-02","at":"1970-01-01T00:16:40.001Z"}
        "#]],
    );
}

#[test]
fn values_that_are_converted_already_are_unchanged() {
    check(
        r#"
        - mutation: |
            root.after.total = this.after.total.decimal()
            root.after.day = this.after.day.date()
        - debezium: {types: {total: 'decimal(9, 4)', day: timestamp_millis}}
        "#,
        &[&create_update(r#"{"total":"25.50","day":"2013-01-05"}"#)],
        expect![[r#"
            out <- {"total":25.50,"day":"2013-01-05"}
        "#]],
    );
}

#[test]
fn metadata_describes_the_change_and_is_no_header() {
    let event = r#"{"op":"u","before":{"email":"old"},"after":{"email":"new"},
        "source":{"db":"shop","table":"users","ts_ms":1000,"ts_us":1000001},"ts_ms":5}"#;
    check(
        r#"
        - debezium: {}
        - mapping: |
            root = [@debezium_op, @debezium_table, @debezium_time, @debezium_before, @debezium_source.db]
            meta = @.without("kafka_key")
            meta op = @debezium_op
        "#,
        &[event, r#"{"op":"c","after":"{\"_id\":1}","source":{"collection":"carts"}}"#],
        expect![[r#"
            out <- ["u","users","1970-01-01T00:00:01.000001Z",{"email":"old"},"shop"] [op=u]
            out <- ["c","carts",null,null,null] [op=c]
        "#]],
    );
}

#[test]
fn a_row_its_delete_and_the_following_tombstone_get_the_same_key() {
    let key = format!(
        r#"{{"schema":{{"type":"struct","fields":[{{"field":"a",{MONEY}}}]}},"payload":{{"z":1,"a":"CfY="}}}}"#
    );
    let keyed = |record| Record { key: Some(key.as_bytes()), ..record };
    let records = [
        keyed(value(r#"{"op":"c","after":{"n":1}}"#)),
        keyed(value(r#"{"op":"d","before":{"n":null}}"#)),
        keyed(Record { value: None, ..value("") }),
        keyed(value(r#"{"schema":null,"payload":null}"#)),
        Record { key: Some(br#"{"schema":"a", "payload":1}"#), ..value(r#"{"op":"d","before":{"n":2}}"#) },
    ];
    let steps = "{debezium: {}}, {mutation: root.n = this.n + 1}";
    check_records(
        &create_stage("", steps),
        &records,
        expect![[r#"
        out <- {"n":2} key={"a":25.50,"z":1}
        out <- <null> key={"a":25.50,"z":1}
        out <- <null> key={"a":25.50,"z":1}
        out <- <null> key={"a":25.50,"z":1}
        out <- <null> key={"schema":"a", "payload":1}
    "#]],
    );
    check_records(
        &create_stage("tombstones: drop,", steps),
        &records[1..3],
        expect![[r#"
        out <- <null> key={"a":25.50,"z":1}
        dropped
    "#]],
    );
    check_records(
        &create_stage("", "{debezium: {deletes: row}}"),
        &records[1..3],
        expect![[r#"
        out <- {"n":null} key={"a":25.50,"z":1}
        dropped
    "#]],
    );
    check_records(
        &create_stage("", "{debezium: {deletes: drop}}"),
        &records[1..3],
        expect![[r#"
        dropped
        dropped
    "#]],
    );
}

#[test]
fn later_steps_see_a_delete_if_they_may_decide_its_key_or_stream() {
    let delete = [r#"{"op":"d","before":{"id":7},"source":{"table":"users"}}"#];
    let assign_key = "{debezium: {}}, {mutation: meta kafka_key = this.id}";
    check(&create_stage("tombstones: drop,", assign_key), &delete, expect!["out <- <null> key=7\n"]);
    let assign_header = "{debezium: {}}, {mutation: meta table = @debezium_table}";
    check(&create_stage("tombstones: process,", assign_header), &delete, expect!["out <- <null> [table=users]\n"]);
    let routed = create_stage("tombstones: drop,", assign_header)
        .replace("out", "[{check: '@table == \"users\"', stream: users}]");
    check(&routed, &delete, expect!["users <- <null> [table=users]\n"]);
}

#[test]
fn a_delete_is_dropped_only_by_its_operation_or_table() {
    let delete = r#"{"op":"d","before":{"id":7},"source":{"table":"users"}}"#;
    let settle_delete = |keys: &str, steps: &str| {
        let plan = load(&create_stage(keys, &format!("{{debezium: {{}}}}, {steps}")));
        settle(&plan.stages[0], &input("in", value(delete)))
    };
    let assign_key = "{mutation: meta kafka_key = this.id}";
    for filter in [
        "{mapping: 'root = if this.active != true { deleted() }'}",
        "{switch: [{check: this.active != true, processors: [{mapping: root = deleted()}]}]}",
        "{mapping: root = this.amount * 2}, {catch: [{mapping: root = deleted()}]}",
    ] {
        assert_eq!(settle_delete("", filter), "out <- <null>\n");
        let outcome = settle_delete("tombstones: drop,", &format!("{assign_key}, {filter}"));
        assert!(outcome.contains("the step dropped a delete, whose row may have only"), "{filter}: {outcome}");
        assert!(settle_delete("tombstones: process,", filter).starts_with("dropped\n"), "{filter}");
    }
    for filter in [
        r#"{mapping: 'root = if @debezium_op == "d" { deleted() }'}"#,
        r#"{mapping: 'root = if @debezium_table != "orders" { deleted() }'}"#,
        r#"{switch: [{check: '@debezium_source.table == "users"', processors: [{mapping: root = deleted()}]}]}"#,
    ] {
        assert_eq!(settle_delete("", filter), "dropped\n", "{filter}");
    }
    let no_filter = r#"{mutation: "root.op = @debezium_op\nroot.email = deleted()\nroot.total = this.amount * 2"}"#;
    assert_eq!(settle_delete("", no_filter), "out <- <null>\n");
}

#[test]
fn events_without_a_row_are_never_written() {
    let events = [
        r#"{"op":"t","before":null,"after":null,"source":{"table":"users"}}"#,
        r#"{"op":"m","message":{"prefix":"audit","content":"aGk="}}"#,
        r#"{"schema":{"type":"struct"},"payload":{"ts_ms":1}}"#,
        r#"{"source":{},"databaseName":"shop","ddl":"DROP TABLE users","tableChanges":[]}"#,
        r#"{"status":"BEGIN","id":"571:53195829","event_count":null,"data_collections":null,"ts_ms":1}"#,
    ];
    check(
        "- debezium: {}",
        &events,
        expect![[r#"
        fault schema -3 at stages.s.processors.0 (debezium): the table was truncated, which no row can express; remove its rows downstream, or set `truncates: drop` to ignore this
        dropped
        dropped
        dropped
        dropped
    "#]],
    );
    check(
        "- debezium: {truncates: drop, other_events: fault}",
        &events,
        expect![[r#"
        dropped
        fault schema -3 at stages.s.processors.0 (debezium): the event is a logical message, not a row
        fault schema -3 at stages.s.processors.0 (debezium): the event is a heartbeat, not a row
        fault schema -3 at stages.s.processors.0 (debezium): the event is a schema change, not a row
        fault schema -3 at stages.s.processors.0 (debezium): the event is a transaction marker, not a row
    "#]],
    );
    let invalid =
        [r#"{"id":1,"ts_ms":1}"#, "[]", r#"{"op":"x"}"#, r#"{"op":"u","after":null}"#, r#"{"op":"c","after":1}"#];
    check(
        "- debezium: {}",
        &invalid,
        expect![[r#"
        fault schema -3 at stages.s.processors.0 (debezium): the record is not a Debezium change event: expected an object with `op` (c, r, u, d, t or m), `before` and `after`
        fault schema -3 at stages.s.processors.0 (debezium): the record is not a Debezium change event: expected an object with `op` (c, r, u, d, t or m), `before` and `after`
        fault schema -3 at stages.s.processors.0 (debezium): the record is not a Debezium change event: expected an object with `op` (c, r, u, d, t or m), `before` and `after`
        fault schema -3 at stages.s.processors.0 (debezium): the change event has no row in `after`
        fault schema -3 at stages.s.processors.0 (debezium): the change event's `after` is not an object
    "#]],
    );
}

#[test]
fn the_placeholder_is_recognized_in_every_column_type() {
    let list_bytes =
        |format: fn(u8) -> String| format!("[{}]", PLACEHOLDER.bytes().map(format).collect::<Vec<_>>().join(","));
    let base64 = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    let columns = [
        format!(r#""{PLACEHOLDER}""#),
        format!(r#""{base64}""#),
        format!(r#"["{PLACEHOLDER}"]"#),
        format!(r#"["{base64}"]"#),
        r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#.to_owned(),
        format!(r#"{{"{PLACEHOLDER}":"{PLACEHOLDER}"}}"#),
        format!(r#""{{\"{PLACEHOLDER}\":\"{PLACEHOLDER}\"}}""#),
        list_bytes(|byte| byte.to_string()),
        list_bytes(|byte| format!("{byte}.0")),
        list_bytes(|byte| format!(r#""1970-01-01T00:00:00.{byte:06}Z""#)),
    ];
    for column in columns {
        let event = create_update(&format!(r#"{{"id":1,"large":{column},"note":"{PLACEHOLDER}s"}}"#));
        check(
            "- debezium: {unavailable_values: omit}",
            &[&event],
            expect![[r#"
            out <- {"id":1,"note":"__debezium_unavailable_values"}
        "#]],
        );
    }
}

#[test]
fn an_unavailable_value_is_a_fault_and_is_left_out_of_the_row_before() {
    let decimals = wrap_update(
        &format!(r#"{{"field":"sums","type":"array","items":{{{MONEY}}}}}"#),
        r#"{"sums":["AGQ=","AMg="]}"#,
    );
    check(
        "- debezium: {unavailable_placeholder: 'hex:0102'}\n- mapping: root = @debezium_before",
        &[&create_update(r#"{"blob":"AQI="}"#), &decimals, r#"{"op":"u","before":{"id":1,"blob":"0102"},"after":{}}"#],
        expect![[r#"
            fault schema -3 at stages.s.processors.0 (debezium): a column holds Debezium's placeholder for an unavailable value: `blob`; set REPLICA IDENTITY FULL on the table, or `unavailable_values: omit`
            fault schema -3 at stages.s.processors.0 (debezium): a column holds Debezium's placeholder for an unavailable value: `sums`; set REPLICA IDENTITY FULL on the table, or `unavailable_values: omit`
            out <- {"id":1}
        "#]],
    );
}

#[test]
fn invalid_options_are_refused() {
    refused(
        "- debezium: {types: {at: timestamp}}",
        expect![[r#"
        error: unknown type
         --> t.yaml:8:32
          |
        8 |       - debezium: {types: {at: timestamp}}
          |                                ^^^^^^^^^
        help: use one of: decimal(p, s), decimal, date, time_millis, time_micros, time_nanos, timestamp_millis, timestamp_micros, timestamp_nanos, zoned_timestamp, bytes
    "#]],
    );
    refused(
        "- debezium: {types: {total: decimal(10)}}",
        expect![[r#"
        error: expected decimal(precision, scale), with a precision from 1 to 1000
         --> t.yaml:8:35
          |
        8 |       - debezium: {types: {total: decimal(10)}}
          |                                   ^^^^^^^^^^^
        help: inside { }, put the type in quotes because of its comma
    "#]],
    );
    refused(
        "- debezium: {types: {public.users.born: date}}",
        expect![[r#"
        error: expected `column` or `table.column`
         --> t.yaml:8:28
          |
        8 |       - debezium: {types: {public.users.born: date}}
          |                            ^^^^^^^^^^^^^^^^^
        help: leave out the database and schema
    "#]],
    );
    refused(
        "- debezium: {unavailable_placeholder: 'hex:1'}",
        expect![[r#"
        error: expected text that is not empty, or `hex:` and pairs of hexadecimal digits
         --> t.yaml:8:45
          |
        8 |       - debezium: {unavailable_placeholder: 'hex:1'}
          |                                             ^^^^^^^
    "#]],
    );
}

#[test]
fn a_named_decimal_checks_its_precision_and_never_guesses_between_text_and_base64() {
    let events =
        ["20000000", "25.5", "1234", "", "f/////8="].map(|text| create_update(&format!(r#"{{"n":"{text}"}}"#)));
    check(
        "- debezium: {types: {n: 'decimal(10, 2)'}}",
        &events.each_ref().map(String::as_str),
        expect![[r#"
        out <- {"n":20000000.00}
        out <- {"n":25.50}
        fault schema -3 at stages.s.processors.0 (debezium): field `after.n`: the text is a decimal(10, 2) both as a number and as base64; if the connector writes numbers as text, name the type `decimal`, and otherwise apply `decode("base64")` to the column before this step
        fault schema -3 at stages.s.processors.0 (debezium): field `after.n`: expected a decimal(10, 2), but found no bytes
        fault schema -3 at stages.s.processors.0 (debezium): field `after.n`: expected a decimal(10, 2), but the number overflows a decimal(10, 2)
    "#]],
    );
    check(
        "- mutation: root.after.n = this.after.n.decode(\"base64\")\n- debezium: {types: {n: 'decimal(10, 2)'}}",
        &[&events[2]],
        expect![[r#"
            out <- {"n":-26588.24}
        "#]],
    );
}

#[test]
fn a_time_of_day_is_converted_once() {
    let steps = "- debezium: {types: {at: time_millis, orders.at: time_micros}}";
    check(
        steps,
        &[&create_update(r#"{"at":1000001}"#)],
        expect![[r#"
        out <- {"at":"00:00:01.000001"}
    "#]],
    );
}

#[test]
fn a_deleted_row_reports_its_unavailable_values() {
    let delete = format!(r#"{{"op":"d","before":{{"id":1,"notes":"{PLACEHOLDER}"}}}}"#);
    check(
        "- debezium: {deletes: row}",
        &[&delete],
        expect![[r#"
        fault schema -3 at stages.s.processors.0 (debezium): a column holds Debezium's placeholder for an unavailable value: `notes`; set REPLICA IDENTITY FULL on the table, or `unavailable_values: omit`
    "#]],
    );
    check(
        "- debezium: {deletes: row, unavailable_values: omit}\n- mutation: root.omitted = @debezium_unavailable",
        &[&delete],
        expect![[r#"
            out <- {"id":1,"omitted":["notes"]}
        "#]],
    );
}

#[test]
fn the_cdc_example_faults_only_on_unavailable_columns_that_it_keeps() {
    let example = include_str!("../../../../topology/cdc.yaml").replace(r#"env("MASK_KEY")"#, r#""key""#);
    let unwrap_stage = &example[..example.find("collectors:").unwrap()];
    let events = ["address", "country", "email"].map(|column| {
        create_update(&format!(
            r#"{{"id":1,"customer_id":2,"total":"CfY=","ordered_on":0,"{column}":"{PLACEHOLDER}"}}"#
        ))
    });
    check(
        unwrap_stage,
        &events.each_ref().map(String::as_str),
        expect![[r#"
        shop.orders <- {"id":1,"customer_id":2,"total":25.50,"ordered_on":"1970-01-01"} key=1
        fault mapping -2 at stages.unwrap.processors.1 (mapping, mask): failed assignment (line 4): a kept column has no value; set REPLICA IDENTITY FULL on the table
        fault mapping -2 at stages.unwrap.processors.1 (mapping, mask): failed assignment (line 4): a kept column has no value; set REPLICA IDENTITY FULL on the table
    "#]],
    );
}
