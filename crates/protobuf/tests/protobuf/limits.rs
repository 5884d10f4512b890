//! Input that is deep, wide or large.

use catchment_protobuf::{MAX_DEPTH, Schema};
use catchment_schema::SchemaSource;
use catchment_value::{Arena, Value};
use prost_reflect::prost::encode_length_delimiter;

use crate::support::Codec;

/// `depth` levels of a message whose field 1 is the next.
fn nest_messages(depth: usize) -> Vec<u8> {
    (1..depth).fold(Vec::new(), |payload, _| {
        let mut bytes = vec![0x0a];
        encode_length_delimiter(payload.len(), &mut bytes).unwrap();
        [bytes, payload].concat()
    })
}

#[test]
fn messages_nest_to_the_limit_and_no_deeper() {
    let (codec, arena) = (Codec::from_proto3("M m = 1;"), Arena::new());
    let (bytes, deeper_bytes) = (nest_messages(MAX_DEPTH), nest_messages(MAX_DEPTH + 1));
    let value = codec.decode_value(&bytes, &arena).unwrap().deep_copy(arena.bump(), 0).unwrap();
    assert_eq!(codec.encode_value(value, &arena).unwrap(), bytes);

    let expected = "messages nest more than 300 levels deep";
    assert!(codec.decode_value(&deeper_bytes, &arena).unwrap_err().contains(expected));
    assert!(codec.encode_value(Value::object(&arena, [("m", value)]), &arena).unwrap_err().contains(expected));
    assert!(codec.decode_value(&[0x13; 100_000], &arena).unwrap_err().contains(expected));
}

#[test]
fn memory_for_small_messages_does_not_grow_with_their_schema() {
    let measure_memory = |field_count: u32| {
        let fields: String = (2..field_count).map(|number| format!("int32 f{number} = {number};")).collect();
        let codec = Codec::from_proto3(&format!("repeated M items = 1; {fields}"));
        let (arena, bytes) = (Arena::new(), [0x0a, 0, 0x0a, 2, 0x10, 1].repeat(1_000));
        let items = codec.decode_value(&bytes, &arena).unwrap().as_object().unwrap().get("items").unwrap();
        assert_eq!(items.as_array().unwrap().len(), 2_000);
        arena.used_bytes()
    };
    assert!(measure_memory(600) < measure_memory(3) * 2);
}

#[test]
fn message_with_many_fields_is_edited() {
    let fields: String = (1..=600).map(|number| format!("int32 f{number} = {number};")).collect();
    let codec = Codec::from_proto3(&fields);
    assert_eq!(codec.mutate("08 01 c025 01", r#"{"f600":2}"#, &codec), "08 01 c0 25 02");
}

#[test]
fn deep_schema_does_not_overflow_the_stack() {
    let nested_messages = "message M {".repeat(5_000) + &"}".repeat(5_000);
    assert!(Schema::parse(&SchemaSource::new(nested_messages)).unwrap_err().0.contains("recursion limit"));

    let option = "{ m ".repeat(5_000) + "{}" + &"}".repeat(5_000);
    let extension =
        "import 'google/protobuf/descriptor.proto'; extend google.protobuf.FileOptions { optional M o = 5000; }";
    let codec = Codec::new(&format!("{extension} option (o) = {option}; message M {{ optional M m = 1; }}"));
    assert_eq!(codec.decode(""), r#"{"m":null}"#);

    let chain: String = (0..1_000).map(|it| format!("message M{it} {{ optional M{} m = 1; }}", it + 1)).collect();
    let text = format!("message M {{ optional M0 m = 1; }} {chain} message M1000 {{ required int32 a = 1; }}");
    assert_eq!(Codec::new(&text).mutate("0a 00", "{}", &Codec::new(&text)), "0a 00");
}

#[test]
fn decimal_scales_cannot_multiply_the_input() {
    // The text `1e999`, and the unscaled value 1 with the scale 999.
    for (package, item) in
        [("google", &b"\x0a\x07\x0a\x051e999"[..]), ("confluent", b"\x0a\x06\x0a\x01\x01\x18\xe7\x07")]
    {
        let codec = Codec::new(&format!(
            "syntax = 'proto3'; import '{package}/type/decimal.proto'; message M {{ repeated {package}.type.Decimal a = 1; }}"
        ));
        let (arena, few_items, many_items) = (Arena::new(), item.repeat(100), item.repeat(1_000));
        assert!(codec.decode_value(&few_items, &arena).is_ok());
        assert!(codec.decode_value(&many_items, &arena).unwrap_err().contains("decimals add too many digits"));
    }
}
