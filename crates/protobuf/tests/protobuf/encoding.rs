//! What the encoder makes of values that no decoder produced.

use catchment_schema::UnknownFields;

use crate::support::Codec;

/// Asserts what each JSON value gives as the only field, `a`, of type `field_type`.
#[track_caller]
fn check_values(field_type: &str, cases: &[(&str, &str)]) {
    let codec = Codec::from_proto3(&format!("enum E {{ A = 0; }} {field_type} a = 1;"));
    for (json, expected) in cases {
        assert_eq!(codec.encode(&format!(r#"{{"a":{json}}}"#)), *expected, "for {json}");
    }
}

#[test]
fn equal_objects_have_equal_bytes_in_any_key_order() {
    let codec = Codec::from_proto3("int32 b = 2; int32 a = 1;");
    assert_eq!(codec.encode(r#"{"b":2,"a":1}"#), "08 01 10 02");
    assert_eq!(codec.encode(r#"{"a":1,"b":2}"#), "08 01 10 02");
}

#[test]
fn zeros_are_omitted_unless_the_field_has_presence() {
    let codec = Codec::from_proto3("int32 a = 1; string b = 2; optional int32 c = 3; M d = 4; repeated int32 e = 5;");
    assert_eq!(codec.encode(r#"{"a":0,"b":"","c":0,"d":{},"e":[]}"#), "18 00 22 00");
    assert_eq!(codec.encode(r#"{"a":null,"c":null,"d":null,"e":null}"#), "");
}

#[test]
fn lower_camel_case_names_are_accepted_once() {
    let codec = Codec::from_proto3("int32 unit_price = 1;");
    assert_eq!(codec.encode(r#"{"unitPrice":1}"#), "08 01");
    assert!(codec.encode(r#"{"unitPrice":1,"unit_price":2}"#).starts_with("field `unit_price`: the object has it"));
}

#[test]
fn unknown_field_is_an_error_unless_it_is_dropped() {
    let mut codec = Codec::from_proto3("repeated M items = 1;");
    assert_eq!(
        codec.encode(r#"{"items":[{"x":1}]}"#),
        "field `items[].x`: the message M has no such field; delete the field, add it to the schema, or set \
         `unknown_fields: drop`"
    );
    codec.unknown_fields = UnknownFields::Drop;
    assert_eq!(codec.encode(r#"{"items":[{"x":1}]}"#), "0a 00");
}

#[test]
fn integers_are_exact_and_may_be_text() {
    let out_of_range = "field `a`: expected an int64, but found a number that is out of its range";
    check_values(
        "int64",
        &[
            (r#""9007199254740993""#, "08 81 80 80 80 80 80 80 10"),
            ("9007199254740993.0", "08 81 80 80 80 80 80 80 10"),
            ("1e2", "08 64"),
            ("1.5", "field `a`: expected an int64, but found a number with a fraction"),
            ("9223372036854775808", out_of_range),
            ("1e999999", out_of_range),
            (r#""x""#, "field `a`: expected an int64, but found a string that is not a number"),
            ("true", "field `a`: expected an int64, but found a bool"),
        ],
    );
    check_values("uint32", &[("-1", "field `a`: expected a uint32, but found a number that is out of its range")]);
}

#[test]
fn float_takes_a_fraction_but_no_integer_that_it_would_round() {
    let rounded = "but found a number that it would round; convert it with `float64()` to allow that";
    let out_of_range = "field `a`: expected a float, but found a number that is out of its range";
    check_values(
        "float",
        &[
            ("0.1", "0d cd cc cc 3d"),
            ("-0", "0d 00 00 00 80"),
            (r#""-Infinity""#, "0d 00 00 80 ff"),
            ("16777217", &format!("field `a`: expected a float, {rounded}")),
            ("1e39", out_of_range),
            ("1e-60", out_of_range),
        ],
    );
    check_values("double", &[("9007199254740993", &format!("field `a`: expected a double, {rounded}"))]);
}

#[test]
fn text_is_base64_in_a_bytes_field() {
    let error = "field `a`: expected bytes, but found a string that is not base64; use `.bytes()` for text";
    check_values("bytes", &[(r#""+/8=""#, "0a 02 fb ff"), (r#""-_8""#, "0a 02 fb ff"), (r#""a b""#, error)]);
}

#[test]
fn mismatch_names_the_path_and_both_types() {
    check_values("string", &[("1", "field `a`: expected a string, but found a number")]);
    check_values("M", &[("[]", "field `a`: expected the message M, but found an array")]);
    check_values("repeated int32", &[("[null]", "field `a[]`: expected an int32, but found null")]);
    check_values("repeated int32", &[("1", "field `a`: expected an array, but found a number")]);
    check_values("map<bool, bool>", &[(r#"{"x":true}"#, "field `a[].key`: expected a bool, but found a string")]);
    check_values(
        "E",
        &[(r#""B""#, "field `a`: expected a value of the enum M.E, but found a string that is none of its names")],
    );
}

#[test]
fn oneof_takes_one_member() {
    let codec = Codec::from_proto3("oneof o { int32 a = 1; int32 b = 2; }");
    assert_eq!(codec.encode(r#"{"a":null,"b":0}"#), "10 00");
    assert_eq!(codec.encode(r#"{"a":1,"b":2}"#), "field `b`: the oneof `o` also has `a`; delete one of the two fields");
}

#[test]
fn missing_required_field_takes_its_default_or_is_an_error() {
    let codec = Codec::from_proto2("required int32 a = 1; required string b = 2 [default = 'x'];");
    assert_eq!(codec.encode(r#"{"a":0}"#), "08 00 12 01 78");
    assert_eq!(codec.encode("{}"), "field `a`: expected an int32, which is required, but found no value");
}
