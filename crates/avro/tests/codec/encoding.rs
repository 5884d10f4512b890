use catchment_avro::{Decoder, Encoder};
use catchment_schema::UnknownFields;
use catchment_value::{Arena, Decimal, Value};
use expect_test::expect;

use crate::support::{
    build_array, build_logical, build_record, decode, encode, encode_value, encode_with, parse_schema, transcode,
};

const INT: &str = r#""int""#;
const INT_OR_LONG: &str = r#"["int","long"]"#;

#[test]
fn an_assigned_value_takes_the_first_branch_that_holds_it_exactly() {
    let symbol = r#"{"type":"enum","name":"E","symbols":["X"]}"#;
    let date = build_logical("int", "date");
    let cases = [
        (INT_OR_LONG, "1", 0),
        (INT_OR_LONG, "2147483648", 1),
        (r#"["int","double"]"#, "1.5", 1),
        (r#"["double","long"]"#, "9007199254740993", 1),
        (r#"["float","int"]"#, "73881216", 1),
        (r#"["float","double"]"#, "0.5", 0),
        (r#"["float","double"]"#, "0.1", 1),
        (r#"["float","double"]"#, "0.12345678901234567890123", 1),
        (r#"["long","float"]"#, "0.1", 1),
        (r#"[{"type":"fixed","name":"D","size":12,"logicalType":"duration"},{"type":"map","values":"int"}]"#, "{}", 1),
        (r#"["bytes","string"]"#, r#""a""#, 1),
        (&format!(r#"[{symbol},"string"]"#), r#""X""#, 0),
        (&format!(r#"[{symbol},"string"]"#), r#""Y""#, 1),
        (&format!(r#"[{date},"string"]"#), r#""2024-01-02""#, 1),
        (&format!(r#"["long",{date}]"#), r#""2024-01-02""#, 1),
    ];
    for (schema, json, branch) in cases {
        assert_eq!(encode(schema, json)[..2], format!("{:02x}", branch * 2), "{json} as {schema}");
    }
    let int_or_timestamp = format!(r#"["int",{}]"#, build_logical("long", "timestamp-millis"));
    assert!(encode(&int_or_timestamp, "2147483648").ends_with("a number that no branch holds"));
    assert!(encode_value(r#"["float","double"]"#, Value::Float(73_881_216.0), &Arena::new()).starts_with("02"));
    let bytes_or_zoned = r#"["bytes",{"type":"string","connect.name":"io.debezium.time.ZonedTimestamp"}]"#;
    assert!(encode(bytes_or_zoned, r#""infinity""#).starts_with("02"));
}

#[test]
fn an_object_takes_the_record_that_needs_no_default_and_drops_no_field() {
    let (a, b) = (("a", INT), ("b", r#""int","default":0"#));
    let records = [build_record("B", &[a, b]), build_record("A", &[a]), build_record("C", &[a, b, ("c", INT)])];
    let encoder = Encoder::new(&parse_schema(&format!("[{}]", records.join(","))), UnknownFields::Drop);
    let arena = Arena::new();
    let encode_json =
        |json: &'static str| encode_with(&encoder, Value::parse_json(&arena, json.as_bytes()).unwrap(), &arena);
    assert_eq!(
        [r#"{"a":1}"#, r#"{"a":1,"c":2}"#, r#"{"a":1,"d":2}"#].map(encode_json),
        ["02 02", "04 02 00 04", "00 02 00"]
    );
}

#[test]
fn an_untouched_value_keeps_its_branch_in_another_version() {
    let build_version = |union: &str| {
        let map = format!(r#"{{"type":"map","values":{union}}}"#);
        let nested = build_record("Nested", &[("a", union), ("b", INT)]);
        build_record("R", &[("plain", union), ("array", &build_array(union)), ("map", &map), ("nested", &nested)])
    };
    let (source, target) = (build_version(INT_OR_LONG), build_version(r#"["null","int","long"]"#));
    let bytes = "02 02  04 02 02 02 02 00  04 02 61 02 02 02 62 02 02 00  02 02 00";
    assert_eq!(
        transcode(&source, bytes, &[], &target),
        "04 02 04 04 02 04 02 00 04 02 61 04 02 02 62 04 02 00 04 02 00"
    );
    assert_eq!(
        transcode(&source, bytes, &[("plain", "1"), ("array.1", "3"), ("map.a", "3"), ("nested.b", "3")], &target),
        "02 02 04 04 02 02 06 00 04 02 61 02 06 02 62 04 02 00 04 02 06"
    );
}

#[test]
fn an_edited_record_keeps_its_branch_among_records_with_the_same_fields() {
    let union = format!("[{},{}]", build_record("Created", &[("id", INT)]), build_record("Deleted", &[("id", INT)]));
    let schema = build_record("R", &[("event", &union)]);
    assert_eq!(transcode(&schema, "02 02", &[("event.id", "2")], &schema), "02 04");
}

#[test]
fn edits_add_remove_and_replace_fields_in_any_order() {
    let source = build_record("A", &[("a", INT), ("b", INT), ("c", INT), ("d", INT)]);
    let renamed = ("renamed", r#""long","aliases":["d"]"#);
    let target =
        build_record("B", &[renamed, ("e", r#""int","default":9"#), ("a", INT), ("b", r#""int","default":8"#)]);
    let run = |edits: &[(&str, &str)]| transcode(&source, "02 04 06 08", edits, &target);
    assert_eq!(run(&[("c", "")]), "08 12 02 04");
    assert_eq!(run(&[("b", ""), ("e", "5"), ("c", "")]), "08 0a 02 10");
    assert_eq!(run(&[("a", ""), ("a", "7"), ("c", ""), ("f", "1"), ("f", "")]), "08 12 0e 04");
    assert_eq!(run(&[("renamed", "6"), ("d", ""), ("c", "")]), "0c 12 02 04");
    let errors = [run(&[]), run(&[("c", ""), ("f", "1")]), run(&[("c", ""), ("c", "1")]), run(&[("c", ""), ("a", "")])];
    expect![[r#"
        field `c`: the record `B` has no such field; delete it, add it to the schema, or set `unknown_fields: drop`
        field `f`: the record `B` has no such field; delete it, add it to the schema, or set `unknown_fields: drop`
        field `c`: the record `B` has no such field; delete it, add it to the schema, or set `unknown_fields: drop`
        field `a`: expected an int, but the field is missing and it has no default"#]]
    .assert_eq(&errors.join("\n"));
}

#[test]
fn one_encoder_drops_unknown_fields_of_many_source_schemas() {
    let encoder = Encoder::new(&parse_schema(&build_record("R", &[("a", INT)])), UnknownFields::Drop);
    for index in 0..100 {
        let mut fields = [("a", INT), ("b", INT), ("c", INT)];
        fields.rotate_right(index % 3);
        let (decoder, arena) = (Decoder::new(&parse_schema(&build_record("R", &fields)), None).unwrap(), Arena::new());
        assert_eq!(
            encode_with(&encoder, decoder.decode(&[0, 2, 4], &arena).unwrap(), &arena),
            format!("0{}", index % 3 * 2)
        );
    }
}

#[test]
fn an_untouched_logical_value_keeps_its_meaning() {
    let run = |source: &str, hex, target: &str| {
        transcode(&build_record("R", &[("a", source)]), hex, &[], &build_record("R", &[("a", target)]))
    };
    let build_decimal = |scale| format!(r#"{{"type":"bytes","logicalType":"decimal","precision":9,"scale":{scale}}}"#);
    let millis = build_logical("long", "timestamp-millis");
    assert_eq!(run(&millis, "02", &build_logical("long", "timestamp-micros")), "d0 0f");
    assert_eq!(run(&millis, "02", r#"["null","long"]"#), "02 02");
    assert_eq!(run(&build_decimal(1), "02 01", &build_decimal(2)), "02 0a");
    expect!["field `a`: expected a decimal(9, 1), but the number has more digits after the point than a scale of 1 allows; round it first"].assert_eq(&run(&build_decimal(2), "02 01", &build_decimal(1)));
}

#[test]
fn floats_and_times_are_rounded_to_their_type() {
    assert_eq!(decode(r#""float""#, &encode(r#""float""#, "0.333333333333333333")), "0.33333334");
    assert_eq!(decode(r#""float""#, &encode(r#""float""#, "100000000000")), "100000000000");
    assert_eq!(encode(r#""double""#, r#""-Infinity""#), "00 00 00 00 00 00 f0 ff");
    assert_eq!(encode(&build_logical("long", "timestamp-millis"), r#""1969-12-31T23:59:59.999999999Z""#), "01");
}

#[test]
fn integers_and_decimals_are_never_rounded() {
    assert_eq!(decode(r#""long""#, &encode(r#""long""#, "9007199254740993.0")), "9007199254740993");
    let arena = Arena::new();
    let encode_decimal =
        |text| encode_value(r#""double""#, Value::Decimal(Decimal::parse(&arena, text).unwrap()), &arena);
    assert_eq!(encode_decimal("0.10"), encode(r#""double""#, "0.1"));
    let errors = [
        encode_decimal("0.12345678901234567890"),
        encode(r#""float""#, "16777217"),
        encode(r#""float""#, "1e39"),
        encode(r#""double""#, "9007199254740993"),
        encode(r#""long""#, "1.0000000000000000001"),
        encode(r#""long""#, "9223372036854775808"),
        encode(INT, "2147483648"),
    ];
    expect![[r#"
        the value: expected a double, but found a number that it would round; convert it with `float64()` to allow that
        the value: expected a float, but found a number that it would round; convert it with `float64()` to allow that
        the value: expected a float, but found a number beyond its range
        the value: expected a double, but found a number that it would round; convert it with `float64()` to allow that
        the value: expected a long, but found a number with a fraction; round it first
        the value: expected a long, but found a number beyond 64 bits
        the value: expected an int, but found a number beyond 32 bits"#]]
    .assert_eq(&errors.join("\n"));
}

#[test]
fn an_assigned_string_for_bytes_is_base64() {
    let [text, bytes] = [r#""string""#, r#"["null","bytes"]"#].map(|kind| build_record("R", &[("a", kind)]));
    assert_eq!(encode(&bytes, r#"{"a":"aGk="}"#), "02 04 68 69");
    assert!(encode(&bytes, r#"{"a":"h"}"#).ends_with("not base64; use `.bytes()` for text"));
    assert_eq!(transcode(&text, "08 61 47 6b 3d", &[], &bytes), "02 08 61 47 6b 3d");
    assert_eq!(encode(r#""bytes""#, r#""aGk=""#), "04 68 69");
}

#[test]
fn a_mismatch_names_the_path_and_both_types() {
    let records = format!("[{},{}]", build_record("A", &[("a", INT)]), build_record("B", &[("b", INT), ("c", INT)]));
    let cases = [
        (INT, r#""1""#),
        (INT, "null"),
        (r#""string""#, "1"),
        (r#"["null","string"]"#, "true"),
        (INT_OR_LONG, "1.5"),
        (r#"{"type":"enum","name":"E","symbols":["X"]}"#, r#""Y""#),
        (r#"{"type":"fixed","name":"F","size":2}"#, r#""YQ==""#),
        (r#"{"type":"string","logicalType":"uuid"}"#, r#""a""#),
        (&records, r#"{"b":1,"c":"2"}"#),
    ];
    let errors = cases.map(|(kind, json)| {
        let items = build_array(&build_record("Item", &[("value", kind)]));
        encode(&build_record("Order", &[("items", &items)]), &format!(r#"{{"items":[{{"value":{json}}}]}}"#))
    });
    expect![[r#"
        field `items[].value`: expected an int, but found a string
        field `items[].value`: expected an int, but found null
        field `items[].value`: expected a string, but found a number
        field `items[].value`: expected null or a string, but found a bool
        field `items[].value`: expected an int or a long, but found a number that no branch holds
        field `items[].value`: expected the enum `E`, but found a string that is none of its symbols
        field `items[].value`: expected the fixed `F` of 2 bytes, but found another number of bytes
        field `items[].value`: expected a UUID, but found a string that is not one
        field `items[].value.c`: expected an int, but found a string"#]]
    .assert_eq(&errors.join("\n"));
}

#[test]
fn a_float_decodes_to_its_shortest_digits_and_encodes_to_the_same_bits() {
    let decoder = Decoder::new(&parse_schema(r#""float""#), None).unwrap();
    // The shortest digits of this float round to its neighbor by way of an f64.
    let double_rounded = f32::from_bits(0x15ae_43fd);
    for (float, expected) in [(0.1, 0.1), (double_rounded, double_rounded.into()), (f32::MAX, 3.402_823_5e38_f64)] {
        let (bytes, arena) = (f32::to_le_bytes(float), Arena::new());
        let value = decoder.decode(&bytes, &arena).unwrap();
        assert!(matches!(value, Value::Float(wide) if wide == expected), "{value:?}");
        let encoded = encode_value(r#"["float","double"]"#, value, &arena);
        assert_eq!(encoded.replace(' ', ""), format!("00{}", hex::encode(bytes)));
    }
}
