//! What the decoder makes of valid and invalid bytes.

use catchment_value::{Arena, Value};

use crate::support::{Codec, parse_hex};

#[test]
fn unset_fields_are_zeros_or_null_where_they_have_presence() {
    let codec = Codec::from_proto3(
        "enum E { NONE = 0; } int64 a = 1; string b = 2; bytes c = 3; bool d = 4; E e = 5; double f = 6;
         repeated int32 g = 7; map<string, int32> h = 8; optional int32 i = 9; M j = 10; oneof o { int32 k = 11; }",
    );
    let expected = r#"{"a":0,"b":"","c":"","d":false,"e":"NONE","f":0,"g":[],"h":{},"i":null,"j":null,"k":null}"#;
    assert_eq!(codec.decode(""), expected);
}

#[test]
fn integers_of_64_bits_are_numbers() {
    let codec = Codec::from_proto3("int64 a = 1; uint64 b = 2; sint64 c = 3;");
    assert_eq!(
        codec.decode("08 ffffffffffffffff7f 10 ffffffffffffffffff01 18 ffffffffffffffffff01"),
        r#"{"a":9223372036854775807,"b":18446744073709551615,"c":-9223372036854775808}"#
    );
}

#[test]
fn fields_come_in_any_order_and_the_last_scalar_wins() {
    let codec = Codec::from_proto3("int32 a = 1; string b = 2; int32 c = 500000;");
    assert_eq!(codec.decode("8092f401 09 12 01 78 08 01 12 01 79 08 02 08 03"), r#"{"a":3,"b":"y","c":9}"#);
}

#[test]
fn occurrences_of_a_message_merge() {
    let codec =
        Codec::from_proto3("message N { int32 a = 1; int32 b = 2; repeated int32 c = 3; } N n = 1; bool z = 2;");
    assert_eq!(codec.decode("0a 06 0801 1002 1805 10 01 0a 04 1003 1806"), r#"{"n":{"a":1,"b":3,"c":[5,6]},"z":true}"#);
}

#[test]
fn packed_and_unpacked_values_are_concatenated() {
    for codec in [Codec::from_proto3("repeated sint32 a = 1;"), Codec::from_proto2("repeated sint32 a = 1;")] {
        assert_eq!(codec.decode("08 01 0a 02 02 03 0a 00 08 04"), r#"{"a":[-1,1,-2,2]}"#);
    }
    assert_eq!(
        Codec::from_proto3("repeated fixed32 a = 1;").decode("0a 05 01000000 02"),
        "field `a[]`: a value of 4 bytes is truncated to 1 at byte 6"
    );
}

#[test]
fn later_member_of_a_oneof_clears_the_earlier() {
    let codec = Codec::from_proto3("message N { int32 x = 1; int32 y = 2; } oneof o { N n = 1; int32 i = 2; }");
    assert_eq!(codec.decode("0a 02 0801 10 00"), r#"{"n":null,"i":0}"#);
    assert_eq!(codec.decode("0a 02 0801 10 05 0a 02 1002"), r#"{"n":{"x":0,"y":2},"i":null}"#);
    assert_eq!(codec.decode("10 05 0a 02 0801 0a 02 1002"), r#"{"n":{"x":1,"y":2},"i":null}"#);
}

#[test]
fn negative_int32_has_ten_bytes_or_five() {
    let codec = Codec::from_proto3("int32 a = 1;");
    assert_eq!(codec.decode("08 feffffffffffffffff01"), r#"{"a":-2}"#);
    assert_eq!(codec.decode("08 feffffff0f"), r#"{"a":-2}"#);
    assert_eq!(codec.encode(r#"{"a":-2}"#), "08 fe ff ff ff ff ff ff ff ff 01");
}

#[test]
fn varint_beyond_its_field_is_not_truncated() {
    let codec = Codec::from_proto3("int32 a = 1; uint32 b = 2;");
    assert_eq!(codec.decode("08 8080808010"), "field `a`: the value is out of range for an int32 at byte 1");
    assert_eq!(codec.decode("10 8080808010"), "field `b`: the value is out of range for a uint32 at byte 1");
    assert_eq!(codec.decode("08 ffffffffffffffffff02"), "field `a`: a varint exceeds 64 bits at byte 1");
}

#[test]
fn enums_are_names_and_unknown_values_are_numbers() {
    let codec =
        Codec::from_proto3("enum E { option allow_alias = true; A = 0; B = 7; C = 7; D = -1; } repeated E e = 1;");
    assert_eq!(codec.decode("0a 0d 00 07 03 ffffffffffffffffff01"), r#"{"e":["A","B",3,"D"]}"#);
    assert_eq!(codec.encode(r#"{"e":["C",3]}"#), "0a 02 07 03");
}

#[test]
fn map_keys_are_text_and_the_last_entry_wins() {
    let codec = Codec::from_proto3("message N { int32 x = 1; } map<sint32, string> a = 1; map<bool, N> b = 2;");
    assert_eq!(
        codec.decode("0a 05 0801 120178 0a 00 0a 05 120179 0801 12 02 0801"),
        r#"{"a":{"-1":"y","0":""},"b":{"true":{"x":0}}}"#
    );
}

#[test]
fn unknown_groups_are_skipped_and_declared_ones_are_objects() {
    assert_eq!(Codec::from_proto3("int32 a = 1;").decode("13 08 09 1b 1c 14 08 01"), r#"{"a":1}"#);
    let codec = Codec::from_proto2("repeated group Item = 1 { optional int32 x = 2; }");
    assert_eq!(codec.decode("0b 10 05 0c 0b 0c"), r#"{"item":[{"x":5},{"x":null}]}"#);
    assert_eq!(codec.decode("0b 10 05"), "field `item[]`: the group with field number 1 has no end tag at byte 1");
    assert_eq!(codec.decode("0b 14"), "field `item[]`: unexpected wire type 4 for field number 2 at byte 1");
}

#[test]
fn only_strings_of_proto3_must_be_utf8() {
    assert_eq!(
        Codec::from_proto3("message N { string s = 1; } repeated N n = 1;").decode("0a 04 0a 02 61 ff"),
        "field `n[].s`: the string is not UTF-8 at byte 5"
    );
    let (codec, arena, bytes) = (Codec::from_proto2("optional string s = 1;"), Arena::new(), parse_hex("0a 01 ff"));
    let value = codec.decode_value(&bytes, &arena).unwrap();
    assert!(matches!(value.as_object().unwrap().get("s"), Some(Value::String([0xff]))));
    assert_eq!(codec.encode_value(value.deep_copy(arena.bump(), 0).unwrap(), &arena).unwrap(), bytes);
}

#[test]
fn unset_field_of_proto2_has_its_declared_default() {
    let codec = Codec::from_proto2(
        "enum E { A = 1; B = 2; } optional sint32 a = 1 [default = -3]; optional string b = 2 [default = 'x'];
         optional E c = 3 [default = B]; optional float d = 4 [default = 0.1]; optional int32 e = 5;",
    );
    assert_eq!(codec.decode(""), r#"{"a":-3,"b":"x","c":"B","d":0.1,"e":null}"#);
}

#[test]
fn required_field_may_be_in_any_occurrence() {
    let codec = Codec::from_proto2("message N { required int32 a = 1; required int32 b = 2; } optional N n = 1;");
    assert_eq!(codec.decode("0a 02 0801 0a 02 1002"), r#"{"n":{"a":1,"b":2}}"#);
    assert_eq!(
        codec.decode("0a 02 0801"),
        "field `n.b`: the field is required, but missing from the message that ends at byte 4"
    );
}

#[test]
fn invalid_bytes_give_the_offset_and_the_path() {
    let codec = Codec::from_proto3("int32 a = 1; string b = 2; M m = 3;");
    for (hex, expected) in [
        ("08", "field `a`: a varint is truncated at byte 1"),
        ("12 05 61", "field `b`: a value of 5 bytes is truncated to 1 at byte 2"),
        ("1a 02 12 05 6161616161", "field `m.b`: a value of 5 bytes is truncated to 0 at byte 4"),
        ("08 01 0a 00", "field `a`: expected an int32, but found a length-delimited value at byte 2"),
        ("00 00", "the value: a field number is not between 1 and 536870911 at byte 0"),
        ("08 01 27", "the value: unexpected wire type 7 for field number 4 at byte 2"),
        ("12 ffffffffffffffffff01", "field `b`: a value of 18446744073709551615 bytes is truncated to 0 at byte 11"),
    ] {
        assert_eq!(codec.decode(hex), expected);
    }
}
