//! Logical types convert their bases to values and back.

use catchment_schema::LogicalType::{self, Date, TimeOfDay, Timestamp, VariableScaleDecimal, ZonedTimestamp};
use catchment_schema::TimeUnit::{Micros, Millis, Nanos};
use catchment_value::{Arena, Value};

const MONEY: LogicalType = LogicalType::Decimal { precision: Some(4), scale: 2 };

fn format_json<'a>(value: Value<'a>, arena: &'a Arena) -> &'a str {
    str::from_utf8(value.to_json(arena).unwrap()).unwrap()
}

/// The JSON of the base that stores `json`, or the error.
fn encode(logical_type: LogicalType, json: &str) -> String {
    let arena = Arena::new();
    let base = logical_type.to_base(Value::parse_json(&arena, json.as_bytes()).unwrap(), &arena);
    base.map_or_else(|error| error.reason, |base| format_json(base, &arena).to_owned())
}

#[test]
fn a_value_and_its_json_text_both_encode_to_the_base() {
    let arena = Arena::new();
    let variable = Value::object(&arena, [("scale", Value::Int(3)), ("value", Value::Bytes(&[0xf8, 0x31]))]);
    for (logical_type, base, expected) in [
        (MONEY, Value::Bytes(&[0x09, 0xf6]), "25.50"),
        (VariableScaleDecimal, variable, "-1.999"),
        (Date, Value::Int(-1), r#""1969-12-31""#),
        (Date, Value::Int(2_932_896), r#""9999-12-31""#),
        (TimeOfDay(Millis), Value::Int(0), r#""00:00:00""#),
        (TimeOfDay(Micros), Value::Int(-3_020_399_500_000), r#""-838:59:59.5""#),
        (TimeOfDay(Nanos), Value::Int(36_000_000_000_001), r#""10:00:00.000000001""#),
        (Timestamp(Millis), Value::Int(-1), r#""1969-12-31T23:59:59.999Z""#),
        (Timestamp(Micros), Value::Int(253_402_300_799_999_999), r#""9999-12-31T23:59:59.999999Z""#),
        (Timestamp(Nanos), Value::Int(i64::MIN), r#""1677-09-21T00:12:43.145224192Z""#),
        (ZonedTimestamp, Value::string("2013-01-01T05:00:00.25-05:00"), r#""2013-01-01T05:00:00.25-05:00""#),
        (ZonedTimestamp, Value::string("infinity"), r#""infinity""#),
    ] {
        let value = logical_type.to_value(base, &arena);
        assert_eq!(format_json(value, &arena), expected);
        assert_eq!(format_json(logical_type.to_base(value, &arena).unwrap(), &arena), format_json(base, &arena));
        assert_eq!(encode(logical_type, expected), format_json(base, &arena));
    }
}

#[test]
fn a_time_is_rounded_down_to_its_unit() {
    assert_eq!(encode(Timestamp(Millis), r#""1969-12-31T23:59:59.9999Z""#), "-1");
    assert_eq!(encode(TimeOfDay(Millis), r#""00:00:01.0009""#), "1000");
}

#[test]
fn a_value_that_does_not_fit_is_an_error() {
    for (logical_type, json, expected) in [
        (MONEY, "1.005", "expected a decimal(4, 2), but the number has more digits after the point than a scale of 2"),
        (MONEY, "100", "the number overflows a decimal(4, 2)"),
        (MONEY, "true", "expected a decimal(4, 2), but found a bool"),
        (Date, r#""2013-01-01T10:00:00Z""#, "found a timestamp with a time of day"),
        (Date, r#""2013-02-31""#, "found a string that is neither RFC 3339 nor YYYY-MM-DD"),
        (Date, "2147483648", "out of range for a date"),
        (TimeOfDay(Millis), r#""10:60:00""#, "found a string that is not HH:MM:SS"),
        (Timestamp(Nanos), r#""9999-01-01T00:00:00Z""#, "out of range for a timestamp"),
    ] {
        let error = encode(logical_type, json);
        assert!(error.contains(expected), "{json}: {error}");
    }
}
