use expect_test::expect;

use crate::support::{build_array, build_logical, build_record, decode, encode, transcode};

const PRICE: &str = r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}"#;

/// Checks both directions.
#[track_caller]
fn check_round_trip(schema: &str, hex: &str, json: &str) {
    assert_eq!(decode(schema, hex), json);
    assert_eq!(encode(schema, json), hex);
}

#[test]
fn a_record_from_confluents_client_has_unwrapped_unions_and_an_exact_decimal() {
    let schema = build_record("Order", &[("id", r#""long""#), ("note", r#"["null","string"]"#), ("price", PRICE)]);
    assert_eq!(decode(&schema, "02 02 02 61 04 ff 80"), r#"{"id":1,"note":"a","price":-1.28}"#);
    assert_eq!(transcode(&schema, "02 02 02 61 04 ff 80", &[("id", "2")], &schema), "04 02 02 61 04 ff 80");
}

#[test]
fn numbers_keep_their_digits() {
    check_round_trip(r#""long""#, "ff ff ff ff ff ff ff ff ff 01", "-9223372036854775808");
    check_round_trip(r#""int""#, "fe ff ff ff 0f", "2147483647");
    check_round_trip(r#""float""#, "cd cc cc 3d", "0.1");
    check_round_trip(PRICE, "04 09 f6", "25.50");
    let fixed = r#"{"type":"fixed","name":"D","size":4,"logicalType":"decimal","precision":9,"scale":2}"#;
    check_round_trip(fixed, "ff ff ff 80", "-1.28");
    check_round_trip(fixed, "00 00 00 80", "1.28");
    check_round_trip(&build_logical("bytes", "big-decimal"), "08 04 09 f6 06", "2.550");
}

#[test]
fn times_round_down_before_1970() {
    for (logical, fraction) in [("millis", "999"), ("micros", "999999"), ("nanos", "999999999")] {
        for prefix in ["", "local-"] {
            let schema = build_logical("long", &format!("{prefix}timestamp-{logical}"));
            check_round_trip(&schema, "01", &format!(r#""1969-12-31T23:59:59.{fraction}Z""#));
        }
    }
    check_round_trip(&build_logical("int", "date"), "01", r#""1969-12-31""#);
    check_round_trip(&build_logical("int", "time-millis"), "d0 0f", r#""00:00:01""#);
    check_round_trip(&build_logical("long", "time-micros"), "02", r#""00:00:00.000001""#);
}

#[test]
fn uuids_are_text_and_durations_are_objects() {
    let (uuid, fixed) = (r#""00010203-0405-0607-0809-0a0b0c0d0e0f""#, r#"{"type":"fixed","name":"F","logicalType""#);
    check_round_trip(
        &format!(r#"{fixed}:"uuid","size":16}}"#),
        "00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f",
        uuid,
    );
    check_round_trip(&build_logical("string", "uuid"), &encode(r#""string""#, uuid), uuid);
    check_round_trip(
        &format!(r#"{fixed}:"duration","size":12}}"#),
        "01 00 00 00 02 00 00 00 ff ff ff ff",
        r#"{"months":1,"days":2,"milliseconds":4294967295}"#,
    );
}

#[test]
fn connect_names_are_logical_types() {
    let build_connect =
        |base: &str, name: &str| format!(r#"{{"type":"{base}","connect.name":"io.debezium.time.{name}"}}"#);
    check_round_trip(&build_connect("int", "Date"), "02", r#""1970-01-02""#);
    check_round_trip(&build_connect("long", "MicroTimestamp"), "02", r#""1970-01-01T00:00:00.000001Z""#);
    check_round_trip(&build_connect("long", "NanoTime"), "02", r#""00:00:00.000000001""#);
    let zoned = r#""2024-01-02T03:04:05+01:00""#;
    check_round_trip(&build_connect("string", "ZonedTimestamp"), &encode(r#""string""#, zoned), zoned);
    let decimal =
        r#"{"type":"bytes","connect.name":"org.apache.kafka.connect.data.Decimal","connect.parameters":{"scale":"2"}}"#;
    check_round_trip(decimal, "04 09 f6", "25.50");
    let variable = r#"{"type":"record","name":"V","connect.name":"io.debezium.data.VariableScaleDecimal",
        "fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}"#;
    let row = build_record(
        "Row",
        &[("a", variable), ("b", r#"["null","V"]"#), ("c", &build_record("C", &[("d", r#""V""#)]))],
    );
    check_round_trip(&row, "06 04 09 f6 02 00 02 07 02 02 01", r#"{"a":2.550,"b":7,"c":{"d":0.1}}"#);
}

#[test]
fn an_unknown_or_invalid_logical_type_leaves_the_base_type() {
    assert_eq!(decode(&build_logical("int", "color"), "02"), "1");
    assert_eq!(decode(&build_logical("int", "timestamp-millis"), "02"), "1");
    assert_eq!(decode(r#"{"type":"bytes","logicalType":"decimal","precision":1,"scale":2}"#, "02 01"), r#""AQ==""#);
    assert_eq!(
        decode(r#"{"type":"fixed","name":"F","size":1,"logicalType":"decimal","precision":3}"#, "01"),
        r#""AQ==""#
    );
}

#[test]
fn a_block_may_have_a_negative_count_and_a_size() {
    assert_eq!(decode(&build_array(r#""int""#), "03 04 02 04 02 06 00"), "[1,2,3]");
    assert_eq!(decode(r#"{"type":"map","values":"int"}"#, "01 06 02 61 02 02 02 62 04 00"), r#"{"a":1,"b":2}"#);
}

#[test]
fn a_varint_need_not_be_in_its_shortest_form() {
    let schema = build_record("A", &[("a", r#"["null","int"]"#), ("b", r#"["null","int"]"#)]);
    assert_eq!(decode(&schema, "82 00 84 80 00 80 00"), r#"{"a":2,"b":null}"#);
}

#[test]
fn bad_bytes_give_the_offset_and_the_path() {
    let cases = [
        (r#""string""#, "02 ff"),
        (r#""string""#, "01"),
        (r#""bytes""#, "fe ff ff ff ff ff ff ff 7f"),
        (r#""int""#, "80 80 80 80 10"),
        (r#""long""#, "80 80 80 80 80 80 80 80 80 02"),
        (r#""long""#, "80"),
        (r#""long""#, ""),
        (r#""double""#, "00 00"),
        (r#""boolean""#, "02"),
        (r#"["null","int"]"#, "04"),
        (r#"{"type":"enum","name":"E","symbols":["X"]}"#, "01"),
        (r#"{"type":"string","logicalType":"uuid"}"#, "02 61"),
        (r#"{"type":"array","items":"int"}"#, "01 04 02 00"),
        (r#""int""#, "02 00 ff ff"),
    ];
    let errors = cases.map(|(kind, hex)| {
        let items = build_array(&build_record("Item", &[("value", kind)]));
        decode(&build_record("Order", &[("id", r#""int""#), ("items", &items)]), &format!("02 02 {hex}")) + "\n"
    });
    expect![[r#"
        field `items[].value`: the string is not UTF-8 at byte 2
        field `items[].value`: the length of a string is negative at byte 2
        field `items[].value`: the length of bytes exceeds the remaining input at byte 2
        field `items[].value`: an int has more than 32 bits at byte 2
        field `items[].value`: a variable-length integer has more than 64 bits at byte 2
        field `items[].value`: the input ends within a long at byte 2
        field `items[].value`: expected a long, but the input ends at byte 2
        field `items[].value`: the input ends within a double at byte 2
        field `items[].value`: a boolean is neither 0 nor 1 at byte 2
        field `items[].value`: the union branch index is not one of the schema's 2 at byte 2
        field `items[].value`: the enum symbol index is not one of the schema's 1 at byte 2
        field `items[].value`: the string is not a UUID at byte 2
        field `items[].value`: the block's size is not that of its items at byte 2
        the value: 2 bytes follow the end of the schema's value at byte 4
    "#]]
    .assert_eq(&errors.concat());
}
