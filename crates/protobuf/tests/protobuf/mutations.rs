//! Decoded records that are edited, or written as another message type.

use catchment_schema::UnknownFields;
use catchment_value::Arena;

use crate::support::{Codec, format_json, parse_hex};

fn decode_with_reader(writer: &str, reader: &str, hex: &str) -> String {
    let codec = Codec::from_proto3(writer).with_reader(&Codec::from_proto3(reader));
    let (arena, bytes) = (Arena::new(), parse_hex(hex));
    codec.decode_value(&bytes, &arena).map_or_else(|error| error, |value| format_json(value, &arena))
}

#[test]
fn untouched_fields_keep_their_bytes() {
    let codec = Codec::from_proto3("int32 a = 1; int32 b = 2; repeated int32 c = 3; int32 d = 4;");
    // Neither the padded varint nor the unpacked values are what the encoder would write.
    assert_eq!(
        codec.mutate("08 8100 18 01 18 02 20 04", r#"{"d":"delete","b":2}"#, &codec),
        "08 81 00 10 02 18 01 18 02"
    );
}

#[test]
fn assignment_removes_every_occurrence() {
    let codec = Codec::from_proto3("string secret = 1; int32 b = 2;");
    assert_eq!(codec.mutate("0a 01 61 10 01 0a 01 62", r#"{"secret":"*"}"#, &codec), "0a 01 2a 10 01");
}

#[test]
fn unknown_fields_survive_only_in_the_same_message_type() {
    let (source, same) = (Codec::from_proto3("int32 a = 1; M m = 2;"), Codec::from_proto3("int32 a = 1; M m = 2;"));
    let other = Codec::new("syntax = 'proto3'; package other; message M { int32 a = 1; M m = 2; }");
    let hex = "48 09 08 01 12 02 48 08";
    assert_eq!(source.mutate(hex, r#"{"a":2}"#, &same), "08 02 12 02 48 08 48 09");
    assert_eq!(source.mutate(hex, r#"{"a":2}"#, &other), "08 02 12 00");
}

#[test]
fn unknown_field_that_the_output_knows_is_validated_and_yields_to_an_assignment() {
    let (source, target) = (Codec::from_proto3("int32 a = 1;"), Codec::from_proto3("int32 a = 1; string b = 2;"));
    assert_eq!(source.mutate("12 01 61", "{}", &target), "12 01 61");
    assert_eq!(source.mutate("12 01 61", r#"{"b":"b"}"#, &target), "12 01 62");
    assert_eq!(
        source.mutate("10 01", "{}", &target),
        "field `b`: the input has another type under this field's number: expected a string, but found a varint"
    );
}

#[test]
fn fields_are_written_by_name_where_numbers_or_types_differ() {
    let source = Codec::from_proto3("enum E { A = 0; B = 1; } int32 a = 1; int32 b = 2; E e = 3; int32 z = 4;");
    let target =
        Codec::from_proto3("enum E { B = 0; A = 1; } int32 b = 1; sint64 a = 2; E e = 3; optional int32 z = 4;");
    assert_eq!(source.mutate("08 01 10 07", "{}", &target), "08 07 10 02 18 01 20 00");
}

#[test]
fn nested_field_that_the_output_lacks_is_never_copied() {
    let source = Codec::from_proto3("message N { int32 a = 1; string secret = 2; } N n = 1;");
    let mut target = Codec::from_proto3("message N { int32 a = 1; } N n = 1;");
    let hex = "0a 05 0801 120161";
    assert!(source.mutate(hex, "{}", &target).starts_with("field `n.secret`: the message M.N has no such field"));
    target.unknown_fields = UnknownFields::Drop;
    assert_eq!(source.mutate(hex, "{}", &target), "0a 02 08 01");
}

#[test]
fn deleted_field_need_not_be_in_the_output() {
    let (source, target) = (Codec::from_proto3("int32 a = 1; int32 b = 2;"), Codec::from_proto3("int32 a = 1;"));
    assert_eq!(source.mutate("08 01 10 02", r#"{"b":"delete"}"#, &target), "08 01");
    assert!(source.mutate("08 01", r#"{"b":3}"#, &target).starts_with("field `b`: the message M has no such field"));
}

#[test]
fn assignment_is_checked_against_copied_fields() {
    let codec = Codec::from_proto3("oneof o { int32 a = 1; int32 b = 2; } int32 unit_price = 3;");
    assert!(codec.mutate("08 01", r#"{"b":2}"#, &codec).starts_with("field `b`: the oneof `o` also has `a`"));
    assert_eq!(codec.mutate("08 01", r#"{"b":2,"a":null}"#, &codec), "10 02");
    assert!(codec.mutate("", r#"{"unitPrice":2}"#, &codec).starts_with("field `unit_price`: the object has it"));
    assert_eq!(codec.mutate("18 01", r#"{"unitPrice":2,"unit_price":"delete"}"#, &codec), "18 02");
}

#[test]
fn reader_decides_names_and_types() {
    assert_eq!(
        decode_with_reader("int32 old = 1; int32 removed = 2;", "int64 new = 1; string added = 3;", "08 01 10 02"),
        r#"{"new":1,"added":""}"#
    );
}

#[test]
fn reader_that_would_misread_is_an_error() {
    assert_eq!(
        decode_with_reader("sint32 a = 1;", "int32 a = 1;", "08 01"),
        "the value: field number 1 is an sint32 in the writer's M.a, but an int32 in the reader's M.a at byte 0"
    );
    assert_eq!(
        decode_with_reader("int64 a = 1;", "int32 a = 1;", "08 ffffffff0f"),
        "field `a`: the value is out of range for an int32 at byte 1"
    );
}

#[test]
fn reader_rejects_another_message_of_the_schema() {
    let text = "syntax = 'proto3'; message M { int32 a = 1; } message Refund { int32 b = 1; }";
    let codec = Codec::new(text).with_reader(&Codec::new(text));
    let refund = codec.schema.find_message(Some("Refund")).unwrap().get_id();
    let error = codec.decoder.decode(refund, &[], &Arena::new()).unwrap_err();
    assert_eq!(error.reason, "expected the message M, but found Refund");
}

#[test]
fn field_that_the_reader_excludes_is_not_written_as_a_field_of_the_output() {
    let target = Codec::from_proto3("int32 id = 1; string ssn = 2;");
    let source = Codec::from_proto3("int32 id = 1; string ssn = 2;").with_reader(&Codec::from_proto3("int32 id = 1;"));
    assert_eq!(source.mutate("08 01 12 03 535331 18 07", r#"{"ssn":"delete"}"#, &target), "08 01 18 07");
}

#[test]
fn unknown_fields_are_dropped_at_any_depth_if_the_output_drops_them() {
    let mut codec = Codec::from_proto3("int32 a = 1; M m = 2; map<int32, M> n = 3;");
    let hex = "08 01 12 02 48 08 1a 06 08 01 12 02 48 07 48 09";
    assert_eq!(codec.mutate(hex, "{}", &codec), hex);
    codec.unknown_fields = UnknownFields::Drop;
    assert_eq!(codec.mutate(hex, "{}", &codec), "08 01 12 00 1a 04 08 01 12 00");
}
