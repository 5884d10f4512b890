//! The stored encodings of values and keys, and event times.

use catchment_value::stored::{StoredValueError, decode_value, encode_key, encode_value, to_epoch_millis, varint};
use catchment_value::{Arena, Decimal, Narrow, Time, Value};
use proptest::prelude::*;

fn parse_json<'a>(arena: &'a Arena, json: &'a str) -> Value<'a> {
    Value::parse_json(arena, json.as_bytes()).unwrap()
}

fn parse_decimal<'a>(arena: &'a Arena, text: &str) -> Value<'a> {
    Value::Decimal(Decimal::parse(arena, text).unwrap())
}

fn edit_object<'a>(arena: &'a Arena, json: &'a str, edits: &[(&'a str, Value<'a>)]) -> Value<'a> {
    let object = parse_json(arena, json).as_object().unwrap();
    edits.iter().fold(object, |object, (name, value)| object.set(arena, name, *value)).into()
}

/// Encodes `value`, and checks that it decodes to the same types and contents.
fn check_round_trip<'a>(value: Value<'a>, arena: &'a Arena) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_value(value, arena, &mut bytes).unwrap();
    let (followed, decoding_arena) = ([&bytes[..], b"next"].concat(), Arena::new());
    let mut input = &followed[..];
    assert_eq!(format!("{:?}", decode_value(&mut input, &decoding_arena).unwrap()), format!("{value:?}"));
    assert_eq!(input, b"next");
    bytes
}

fn list_golden_values(arena: &Arena) -> Vec<(Value<'_>, &'static [u8])> {
    vec![
        (Value::Null, b"\x00"),
        (false.into(), b"\x01"),
        (true.into(), b"\x02"),
        (Value::Int(-65), b"\x03\x81\x01"),
        (Value::Int(i64::MIN), b"\x03\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
        (Value::Uint(300), b"\x04\xac\x02"),
        (Value::Float(-0.0), b"\x05\0\0\0\0\0\0\0\x80"),
        (Value::Float(f64::from_bits(0x7ff8 << 48)), b"\x05\0\0\0\0\0\0\xf8\x7f"),
        (Value::NumberText("1.50e3"), b"\x06\x061.50e3"),
        (Value::Narrow(Narrow::Int(-1)), b"\x07\x01"),
        (Value::Narrow(Narrow::Uint(1)), b"\x08\x01"),
        (Value::Narrow(Narrow::Float(1.0)), b"\x09\0\0\x80\x3f"),
        (parse_decimal(arena, "-2.50"), b"\x0a\x05-2.50"),
        (Value::String(b"a\xff"), b"\x0b\x02a\xff"),
        (Value::Bytes(b""), b"\x0c\x00"),
        (Value::Time(&Time { seconds: -1, nanos: 5, offset: 60, zone: "CET" }), b"\x0d\x01\x05\x78\x03CET"),
        (Value::Date(2), b"\x0e\x04"),
        (Value::array(arena, [Value::Int(1), Value::Null]), b"\x0f\x02\x03\x02\x00"),
        (Value::object(arena, [("z", true.into()), ("a", Value::Null)]), b"\x10\x02\x01z\x02\x01a\x00"),
        (parse_json(arena, r#"{"z":1.50,"a":[]}"#), b"\x11\x11{\"z\":1.50,\"a\":[]}"),
        (parse_json(arena, "[ 1, 2 ]"), b"\x11\x05[1,2]"),
        (edit_object(arena, r#"{"z":1}"#, &[("a", Value::Date(2))]), b"\x12\x07{\"z\":1}\x01\x01a\x0e\x04"),
        (Value::Delete, b"\x13"),
        (Value::Nothing, b"\x14"),
    ]
}

#[test]
fn every_type_has_its_golden_bytes() {
    let arena = Arena::new();
    for (value, expected) in list_golden_values(&arena) {
        assert_eq!(check_round_trip(value, &arena), expected, "{value:?}");
    }
}

#[test]
fn truncated_bytes_are_damaged_and_altered_bytes_never_panic() {
    let arena = Arena::new();
    for (_, bytes) in list_golden_values(&arena) {
        for index in 0..bytes.len() {
            assert_eq!(decode_value(&mut &bytes[..index], &arena).unwrap_err(), StoredValueError::DAMAGED);
            for byte in 0..=u8::MAX {
                let altered = arena.bump().alloc_slice_copy(bytes);
                altered[index] = byte;
                let Ok(value) = decode_value(&mut &*altered, &arena) else { continue };
                check_round_trip(value, &arena);
                if let Ok(json) = value.to_json(&arena) {
                    assert!(Value::parse_json(&arena, json).is_ok(), "{value:?}");
                }
            }
        }
    }
}

#[test]
fn replaced_and_removed_members_are_not_stored() {
    let arena = Arena::new();
    for replacement in [Value::Delete, "masked".into()] {
        let value = edit_object(&arena, r#"{"password":"secret","id":1}"#, &[("password", replacement)]);
        assert!(!String::from_utf8_lossy(&check_round_trip(value, &arena)).contains("secret"));
    }
}

#[test]
fn excessive_depth_is_an_error() {
    let arena = Arena::new();
    let nest_arrays = |depth| (0..depth).fold(Value::Null, |inner, _| Value::array(&arena, [inner]));
    let mut output = vec![7];
    assert!(encode_value(nest_arrays(1_001), &arena, &mut output).is_err());
    assert_eq!(output, [7]);
    assert!(encode_key(nest_arrays(1_001), &arena).is_err());
    encode_value(nest_arrays(1_000), &arena, &mut output).unwrap();
    assert!(decode_value(&mut &arena.bump().alloc_slice_copy(&output)[1..], &arena).is_ok());
    assert!(decode_value(&mut &*arena.bump().alloc_slice_copy(&b"\x0f\x01".repeat(100_000)), &arena).is_err());
}

#[test]
fn delimited_bytes_have_the_shortest_prefix() {
    for length in [0, 127, 128, 16_383, 16_384] {
        let payload: Vec<u8> = (0..length).map(|index| index as u8).collect();
        let (mut actual, mut expected) = (vec![9], vec![9]);
        varint::write_delimited(&mut actual, |output| output.extend(&payload));
        varint::write_bytes(&payload, &mut expected);
        assert_eq!(actual, expected);
    }
}

#[test]
fn equal_keys_have_the_same_golden_bytes() {
    let arena = &Arena::new();
    let check_keys = |expected: &str, values: &[Value<'_>]| {
        for value in values {
            let key_arena = Arena::new();
            let key = encode_key(value.deep_copy(key_arena.bump(), 0).unwrap(), &key_arena);
            assert_eq!(key, Ok(Some(expected.as_bytes())), "{value:?}");
        }
    };
    check_keys("17", &[Value::Int(17), Value::Uint(17), 17.0.into(), "17".into(), Value::Bytes(b"17")]);
    check_keys("17", &[parse_decimal(arena, "17.00"), Value::NumberText("1.70e1"), Value::Narrow(Narrow::Int(17))]);
    check_keys("100", &[100.0.into(), Value::NumberText("1E2"), parse_decimal(arena, "100.0")]);
    check_keys("0", &[(-0.0).into(), Value::NumberText("-0"), Value::NumberText("0e5"), parse_decimal(arena, "0.00")]);
    check_keys("0.1", &[0.1.into(), Value::Narrow(Narrow::Float(0.1)), Value::NumberText("0.10")]);
    check_keys("-0.0000001", &[(-1e-7).into()]);
    check_keys("1000000000000000000000", &[1e21.into(), Value::NumberText("1000000000000000000000")]);
    check_keys("9007199254740993", &[Value::Int(9_007_199_254_740_993), Value::NumberText("9007199254740993.0")]);
    check_keys("NaN", &[f64::NAN.into(), Value::Narrow(Narrow::Float(f32::NAN))]);
    check_keys("-Inf", &[f64::NEG_INFINITY.into()]);
    check_keys("true", &[true.into(), "true".into()]);
    check_keys("1970-01-03", &[Value::Date(2)]);
    let time = Time { seconds: 1, nanos: 500_000_000, offset: 3_600, zone: "CET" };
    check_keys("1970-01-01T00:00:01.5Z", &[Value::Time(&time)]);
    check_keys(
        r#"{"a":[17,null,"017","1.50","null",true],"b":"\"\\\u000a<é"}"#,
        &[
            parse_json(arena, r#"{"b":"\"\\\n<\u00e9", "a":[17.0,null,"017","1.50","null",true]}"#),
            parse_json(arena, r#"{"a":["17",null,"017","1.50","null","true"],"b":"\"\\\n<é"}"#),
        ],
    );
    for absent in [Value::Null, Value::Delete, Value::Nothing] {
        assert_eq!(encode_key(absent, arena), Ok(None));
    }
    assert!(encode_key(Value::NumberText("1e5000"), arena).unwrap_err().0.contains("1,000 digits"));
}

#[test]
fn event_times_are_epoch_milliseconds() {
    for (value, expected) in [
        (Value::Int(-1), -1),
        (Value::Float(1.7e12), 1_700_000_000_000),
        (Value::Date(1), 86_400_000),
        (Value::Time(&Time { seconds: -1, nanos: 999_999_999, offset: 60, zone: "" }), -1),
        ("1970-01-01 00:00:01.5z".into(), 1_500),
        ("1970-01-01t00:00:00.25-00:01".into(), 60_250),
        ("1969-12-31T23:59:59.9999999999Z".into(), -1),
        ("2016-12-31T23:59:60Z".into(), 1_483_228_799_000),
        ("0001-01-01T00:00:00Z".into(), -62_135_596_800_000),
        ("9999-12-31T23:59:59.999Z".into(), 253_402_300_799_999),
    ] {
        assert_eq!(to_epoch_millis(value), Ok(expected), "{value:?}");
    }
}

#[test]
fn invalid_event_times_name_the_cause() {
    for (value, cause) in [
        (Value::Null, "null or absent"),
        (true.into(), "a bool"),
        (1.5.into(), "not a 64-bit integer"),
        (Value::Int(i64::MAX), "outside the years"),
        (Value::Time(&Time { seconds: i64::MAX, nanos: 0, offset: 0, zone: "" }), "outside the years"),
        ("0000-12-31T23:59:59Z".into(), "outside the years"),
        ("2024-01-01T00:00:00".into(), "no offset"),
        ("2024-01-01".into(), "no time of day"),
        ("1700000000000".into(), "is a number"),
        ("2023-02-29T00:00:00Z".into(), "does not exist"),
        ("2024-01-01T24:00:00Z".into(), "does not exist"),
        ("2024-01-01T00:00:00+0200".into(), "offset in the text"),
        ("2024-01-01T00:00:00.Z".into(), "not in the form"),
        ("".into(), "not in the form"),
    ] {
        let message = to_epoch_millis(value).unwrap_err().to_string();
        assert!(message.starts_with("expected a timestamp") && message.contains(cause), "{value:?}: {message}");
    }
}

proptest! {
    #![proptest_config(crate::create_seeded_config(500))]

    #[test]
    fn event_time_text_agrees_with_jiff(millis in -62_000_000_000_000..253_000_000_000_000_i64, minutes in -1_439..1_440) {
        let offset = jiff::tz::Offset::from_seconds(minutes * 60).unwrap();
        let text = jiff::Timestamp::from_millisecond(millis).unwrap().display_with_offset(offset).to_string();
        prop_assert_eq!(to_epoch_millis(Value::string(&text)), Ok(millis));
    }

    #[test]
    fn edited_objects_keep_their_order(edits in prop::collection::vec((0..5_usize, any::<Option<i64>>()), 0..12)) {
        let arena = Arena::new();
        let create_edit = |(index, value): (usize, Option<i64>)| {
            (["a", "b", "c", "d", "e"][index], value.map_or(Value::Delete, Value::Int))
        };
        let edits: Vec<_> = edits.into_iter().map(create_edit).collect();
        check_round_trip(edit_object(&arena, r#"{"z": [1, {}], "a": "\n"}"#, &edits), &arena);
    }
}
