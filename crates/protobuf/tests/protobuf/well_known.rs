//! Messages that are read as timestamps, dates, decimals and plain values.

use catchment_value::{Arena, Value};

use crate::support::{Codec, format_hex, parse_hex};

fn create_codec(import: &str, field: &str) -> Codec {
    let imports = format!("import '{import}.proto'; import 'confluent/meta.proto';");
    Codec::new(&format!("syntax = 'proto3'; {imports} message M {{ {field}; }} message N {{ int32 x = 1; }}"))
}

/// Asserts that each payload of the message field `a` is its JSON value, in both directions.
#[track_caller]
fn check_payloads(codec: &Codec, cases: &[(&str, &str)]) {
    for (payload, json) in cases {
        let payload = parse_hex(payload);
        let (hex, json) =
            (format_hex(&[&[0x0a, payload.len() as u8], &*payload].concat()), format!(r#"{{"a":{json}}}"#));
        assert_eq!(codec.decode(&hex), json);
        assert_eq!(codec.encode(&json), hex);
    }
}

#[test]
fn timestamp_is_a_timestamp() {
    let codec = create_codec("google/protobuf/timestamp", "google.protobuf.Timestamp a = 1");
    check_payloads(
        &codec,
        &[
            ("", r#""1970-01-01T00:00:00Z""#),
            ("08 ffffffffffffffffff01 10 01", r#""1969-12-31T23:59:59.000000001Z""#),
            ("08 ff82d1ffaf07", r#""9999-12-31T23:59:59Z""#),
            ("10 8094ebdc03", r#"{"seconds":0,"nanos":1000000000}"#),
        ],
    );
    let arena = Arena::new();
    assert!(matches!(
        codec.decode_value(&[10, 0], &arena).unwrap().as_object().unwrap().get("a"),
        Some(Value::Time(_))
    ));
    assert_eq!(codec.encode(r#"{"a":"1970-01-01T01:00:01+01:00"}"#), "0a 02 08 01");
    assert_eq!(
        codec.encode(r#"{"a":1}"#),
        "field `a`: expected the message google.protobuf.Timestamp, but found a number"
    );
}

#[test]
fn duration_is_seconds_as_text() {
    let codec = create_codec("google/protobuf/duration", "google.protobuf.Duration a = 1");
    check_payloads(
        &codec,
        &[
            ("", r#""0s""#),
            ("08 0a", r#""10s""#),
            ("08 01 10 80cab5ee01", r#""1.5s""#),
            ("10 ffffffffffffffffff01", r#""-0.000000001s""#),
            ("08 01 10 ffffffffffffffffff01", r#"{"seconds":1,"nanos":-1}"#),
        ],
    );
    assert!(codec.encode(r#"{"a":"0.0000000001s"}"#).starts_with("field `a`: expected a google.protobuf.Duration"));
}

#[test]
fn wrapper_is_its_bare_value() {
    let codec = create_codec("google/protobuf/wrappers", "google.protobuf.Int64Value a = 1");
    check_payloads(&codec, &[("", "0"), ("08 05", "5")]);
    assert_eq!(codec.decode(""), r#"{"a":null}"#);
    assert_eq!(codec.encode(r#"{"a":true}"#), "field `a`: expected an int64, but found a bool");
}

#[test]
fn struct_is_a_plain_value() {
    let codec = create_codec("google/protobuf/struct", "google.protobuf.Value a = 1");
    check_payloads(
        &codec,
        &[
            ("08 00", "null"),
            ("11 000000000000f83f", "1.5"),
            ("32 08 0a 02 2000 0a 02 1a00", r#"[false,""]"#),
            ("2a 09 0a 07 0a016b 12 02 0800", r#"{"k":null}"#),
            ("2a 00", "{}"),
        ],
    );
    assert!(codec.encode(r#"{"a":[9007199254740993]}"#).starts_with("field `a[]`: expected a double, but found"));
}

#[test]
fn field_mask_is_one_string() {
    let codec = create_codec("google/protobuf/field_mask", "google.protobuf.FieldMask a = 1");
    check_payloads(
        &codec,
        &[("", r#""""#), ("0a 03 615f62 0a 01 63", r#""a_b,c""#), ("0a 01 2c", r#"{"paths":[","]}"#)],
    );
    assert_eq!(codec.encode(r#"{"a":"aB"}"#), "0a 05 0a 03 61 5f 62");
}

#[test]
fn any_is_unpacked_where_the_schema_has_its_type() {
    let codec = create_codec("google/protobuf/any", "google.protobuf.Any a = 1");
    check_payloads(
        &codec,
        &[
            ("0a 03 742f4e 12 02 0807", r#"{"x":7,"@type":"t/N"}"#),
            ("0a 03 742f58 12 02 0807", r#"{"type_url":"t/X","value":"CAc="}"#),
            ("0a 03 742f4e 12 01 08", r#"{"type_url":"t/N","value":"CA=="}"#),
        ],
    );
    assert!(codec.encode(r#"{"a":{"@type":"t/X"}}"#).starts_with("field `a.@type`: the schema has no message"));
    let other =
        Codec::new("syntax = 'proto3'; import 'google/protobuf/any.proto'; message M { google.protobuf.Any a = 2; }");
    assert_eq!(codec.mutate("0a 09 0a 03 742f4e 12 02 0807", "{}", &other), "12 09 0a 03 74 2f 4e 12 02 08 07");
}

#[test]
fn date_is_a_date_unless_it_is_partial() {
    check_payloads(
        &create_codec("google/type/date", "google.type.Date a = 1"),
        &[("08 e80f 10 02 18 1d", r#""2024-02-29""#), ("10 02 18 1d", r#"{"year":0,"month":2,"day":29}"#)],
    );
    check_payloads(
        &create_codec("google/type/timeofday", "google.type.TimeOfDay a = 1"),
        &[("08 17 10 01 18 02", r#""23:01:02""#)],
    );
}

#[test]
fn decimals_are_exact() {
    check_payloads(
        &create_codec("google/type/decimal", "google.type.Decimal a = 1"),
        &[("0a 05 32352e3530", "25.50"), ("0a 01 78", r#"{"value":"x"}"#)],
    );
    check_payloads(
        &create_codec("confluent/type/decimal", "confluent.type.Decimal a = 1"),
        &[("0a 02 09f6 10 04 18 02", "25.50"), ("0a 09 ff0000000000000000 10 14 18 01", "-1844674407370955161.6")],
    );
}

#[test]
fn connect_decimal_is_written_at_its_declared_scale() {
    let parameters = "params: [{key: 'precision', value: '5'}, {key: 'scale', value: '2'}]";
    let field = format!("confluent.type.Decimal a = 1 [(confluent.field_meta) = {{ {parameters} }}]");
    let codec = create_codec("confluent/type/decimal", &field);
    assert_eq!(codec.encode(r#"{"a":25.5}"#), "0a 08 0a 02 09 f6 10 05 18 02");
    assert!(codec.encode(r#"{"a":25.501}"#).starts_with("field `a`: expected a decimal(5, 2), but"));
}

#[test]
fn connect_types_are_logical_types() {
    let declare = |field: &str, key: &str, value: &str| {
        let option = format!("(confluent.field_meta) = {{ params: [{{key: '{key}', value: '{value}'}}] }}");
        create_codec("google/protobuf/wrappers", &format!("{field} a = 1 [{option}]"))
    };
    let timestamp = declare("int64", "connect.name", "io.debezium.time.MicroTimestamp");
    assert_eq!(timestamp.decode("08 01"), r#"{"a":"1970-01-01T00:00:00.000001Z"}"#);
    let date = declare("google.protobuf.Int32Value", "connect.name", "io.debezium.time.Date");
    check_payloads(&date, &[("08 01", r#""1970-01-02""#)]);
    assert_eq!(
        declare("int32", "connect.type", "int8").encode(r#"{"a":128}"#),
        "field `a`: expected an int8, but found a number that is out of its range"
    );
}

#[test]
fn message_with_a_well_known_name_and_other_fields_is_an_object() {
    let codec =
        Codec::new("syntax = 'proto3'; package google.type; message M { Date a = 1; } message Date { bool b = 1; }");
    check_payloads(&codec, &[("08 01", r#"{"b":true}"#)]);
}
