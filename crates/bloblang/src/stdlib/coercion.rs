//! Types, and conversions between them.

use super::{Call, Library, Outcome, Param};
use crate::{Narrow, Number, Value};
use catchment_value::Fallible;

pub(super) fn declare(library: &mut Library) {
    library.section("Types");
    library
        .method("type", "`string`, `bytes`, `number`, `bool`, `timestamp`, `date`, `array`, `object` or `null`.")
        .example("root = this.map_each(item -> item.type())", r#"[1,"a",null]"#, r#"["number","string","null"]"#)
        .run(|call| Ok(call.target.type_name().into()));
    library
        .method("string", "The value as text. An array or object becomes JSON with sorted keys.")
        .example("root.id = this.id.string()", r#"{"id":42}"#, r#"{"id":"42"}"#)
        .example("root = this.string()", r#"{"b":1, "a":2}"#, r#"{"a":2,"b":1}"#)
        .run(|call| call.target.to_text(call.arena).map(Value::String));
    library
        .method("bytes", "What `string` gives, as bytes.")
        .example("root = this.name.bytes().index(0)", r#"{"name":"A"}"#, "65")
        .run(|call| call.target.to_text(call.arena).map(Value::Bytes));
    library
        .method("array", "An array as it is, and anything else in an array of one.")
        .example("root = this.tag.array()", r#"{"tag":"new"}"#, r#"["new"]"#)
        .run(|call| {
            Ok(if let Value::Array(_) = call.target { call.target } else { Value::array(call.arena, [call.target]) })
        });
    library
        .method("bool", "Reads `true`, `t`, `1` and their opposites from text. A number is true unless it is zero.")
        .param(Param::bool("default", "The result if that fails.").optional())
        .example("root = this.map_each(flag -> flag.bool(false))", r#"["TRUE",1,"maybe"]"#, "[true,true,false]")
        .evaluates_target()
        .run(|call| convert_or_default(call, to_bool));
    library
        .method(
            "number",
            "Reads a number from text. Gives a float, except for a decimal, or an integer that a float would round.",
        )
        .param(Param::float("default", "The result if that fails.").optional())
        .example("root = this.price.number() * 2", r#"{"price":"1.25"}"#, "2.5")
        .example("root = this.price.number(0)", r#"{"price":"n/a"}"#, "0")
        .evaluates_target()
        .run(|call| {
            convert_or_default(call, |call, value| {
                if value.is_decimal() {
                    return Ok(value);
                }
                parse_big_integer(call, value)
                    .map_or_else(|| Ok(to_number(call, value)?.float_unless_inexact().into()), Ok)
            })
        });
    library
        .method("not_null", "The value, unless it is null, which fails.")
        .example(
            "root = this.id.not_null()",
            "{}",
            "error: failed assignment (line 1): this.id.not_null(): the value is null",
        )
        .run(|call| if let Value::Null = call.target { Err(call.fail("the value is null")) } else { Ok(call.target) });
    library
        .method("not_empty", "A string, array or object, unless it is empty, which fails.")
        .example(r#"root = this.name.not_empty().catch("anonymous")"#, r#"{"name":""}"#, "anonymous")
        .run(|call| {
            let is_empty = match call.target {
                Value::String(text) => text.is_empty(),
                Value::Array(array) => array.is_empty(),
                Value::Object(object) => object.is_empty(),
                other => return Err(call.wrong_type("a string, an array or an object", other)),
            };
            if is_empty {
                Err(call.fail_with(&["the ", call.target.type_name(), " is empty"]))
            } else {
                Ok(call.target)
            }
        });
    declare_casts(library);
}

/// Converts the target. If that or the target itself fails, gives the first argument where there is one.
pub(super) fn convert_or_default<'a>(
    call: &mut Call<'_, 'a>,
    convert: impl FnOnce(&Call<'_, 'a>, Value<'a>) -> Outcome<'a>,
) -> Outcome<'a> {
    let converted = call.try_target()?.and_then(|value| convert(call, value));
    if converted.is_err() && call.has(0) { Ok(call.value(0)) } else { converted }
}

fn to_bool<'a>(call: &Call<'_, 'a>, value: Value<'a>) -> Outcome<'a> {
    match value.as_bytes() {
        Some(b"1" | b"t" | b"T" | b"true" | b"True" | b"TRUE") => Ok(true.into()),
        Some(b"0" | b"f" | b"F" | b"false" | b"False" | b"FALSE") => Ok(false.into()),
        Some(_) => Err(call.fail("the string is neither true nor false")),
        None => value
            .coerce_to_bool()
            .map(Value::Bool)
            .ok_or_else(|| call.wrong_type("a bool, a number or a string", value)),
    }
}

fn parse_big_integer<'a>(call: &Call<'_, 'a>, value: Value<'a>) -> Option<Value<'a>> {
    Value::parse_big_integer(call.arena, value.as_big_integer().or_else(|| str::from_utf8(value.as_bytes()?).ok())?)
}

/// The float that is nearest to the target, which may be an integer of any size.
fn round_target<'a>(call: &Call<'_, 'a>) -> Fallible<'a, f64> {
    parse_big_integer(call, call.target)
        .or(Some(call.target).filter(|target| target.is_decimal()))
        .and_then(Value::as_f64)
        .map_or_else(|| Ok(to_number(call, call.target)?.to_f64()), Ok)
}

fn to_number<'a>(call: &Call<'_, 'a>, value: Value<'a>) -> Fallible<'a, Number> {
    let text = match value {
        Value::NumberText(text) => Some(text),
        Value::Decimal(decimal) => Some(decimal.as_str()),
        Value::String(bytes) | Value::Bytes(bytes) => str::from_utf8(bytes).ok(),
        _ => return value.as_number().ok_or_else(|| call.wrong_type("a number or a string", value)),
    };
    text.and_then(parse_number).ok_or_else(|| call.fail("the text is not a number, or is too large for a float"))
}

/// Reads what Go's `ParseFloat` does.
fn parse_number(text: &str) -> Option<Number> {
    let (is_negative, size) = split_sign(text);
    let size = match Number::parse(text) {
        Some(Number::Int(0)) => 0.0,
        Some(number) => return Some(number),
        None if size.eq_ignore_ascii_case("inf") || size.eq_ignore_ascii_case("infinity") => f64::INFINITY,
        None if text.eq_ignore_ascii_case("nan") => f64::NAN,
        None if text.contains('_') => {
            let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_hexdigit);
            let are_between_digits =
                text.match_indices('_').all(|(at, _)| is_digit(at.wrapping_sub(1)) && is_digit(at + 1));
            return are_between_digits.then(|| parse_number(&text.replace('_', "")))?;
        }
        None => {
            let (digits, exponent) = size.strip_prefix("0x").or(size.strip_prefix("0X"))?.split_once(['p', 'P'])?;
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let mantissa = unsigned(&[whole, fraction].concat(), 16)?;
            let exponent = exponent.parse::<i32>().ok()?.checked_sub(4 * fraction.len() as i32)?;
            Some(mantissa as f64 * f64::from(exponent).exp2()).filter(|size| size.is_finite())?
        }
    };
    Some(Number::Float(if is_negative { -size } else { size }))
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

/// Reads digits, with single underscores between them.
fn unsigned(digits: &str, radix: u32) -> Option<i128> {
    if digits.is_empty() || digits.ends_with('_') || digits.contains("__") {
        return None;
    }
    let mut digits = digits.chars().filter(|digit| *digit != '_');
    digits.try_fold(0_i128, |size, digit| size.checked_mul(radix.into())?.checked_add(digit.to_digit(radix)?.into()))
}

/// Reads an integer as Go source spells one: `0x` is hexadecimal, `0b` binary, and `0o` or just `0` octal.
pub(super) fn parse_integer(text: &str) -> Option<i128> {
    let (is_negative, size) = split_sign(text);
    let size = match size.as_bytes() {
        [b'0', b'x' | b'X', ..] => unsigned(&size[2..], 16),
        [b'0', b'o' | b'O', ..] => unsigned(&size[2..], 8),
        [b'0', b'b' | b'B', ..] => unsigned(&size[2..], 2),
        [b'0', ..] => unsigned(size, 8),
        [b'_', ..] => None,
        _ => unsigned(size, 10),
    }?;
    Some(if is_negative { -size } else { size })
}

fn declare_casts(library: &mut Library) {
    macro_rules! integer_cast {
        ($name:literal, $ty:ty, $what:literal, $make:expr) => {
            library
                .method(
                    $name,
                    concat!("A whole number, or text such as `0x1f`, as ", $what, ". Fails if it does not fit."),
                )
                .example(concat!("root = this.map_each(n -> n.", $name, "())"), r#"[12,"0x1f"]"#, "[12,31]")
                .run(|call| {
                    let integer = <$ty>::try_from(to_integer(call, <$ty>::MIN != 0)?);
                    Ok($make(integer.map_err(|_| call.fail(concat!("the number does not fit ", $what)))?))
                });
        };
    }
    integer_cast!("int8", i8, "a signed 8-bit integer", narrow_signed);
    integer_cast!("int16", i16, "a signed 16-bit integer", narrow_signed);
    integer_cast!("int32", i32, "a signed 32-bit integer", narrow_signed);
    integer_cast!("int64", i64, "a signed 64-bit integer", Value::Int);
    integer_cast!("uint8", u8, "an unsigned 8-bit integer", narrow_unsigned);
    integer_cast!("uint16", u16, "an unsigned 16-bit integer", narrow_unsigned);
    integer_cast!("uint32", u32, "an unsigned 32-bit integer", narrow_unsigned);
    integer_cast!("uint64", u64, "an unsigned 64-bit integer", Value::Uint);
    library
        .method("float32", "A number, or its text, as the nearest 32-bit float.")
        .example("root = this.float32()", "3.14159265358979", "3.1415927")
        .run(|call| {
            // As in Benthos.
            if let Value::Narrow(Narrow::Float(_)) = call.target {
                return Err(call.fail("the number is a 32-bit float already"));
            }
            let wide = round_target(call)?;
            if wide.is_finite() && (wide as f32).is_infinite() {
                return Err(call.fail("the number does not fit a 32-bit float"));
            }
            Ok(Value::Narrow(Narrow::Float(wide as f32)))
        });
    library
        .method("float64", "A number, or its text, as the nearest 64-bit float.")
        .example("root = this.mass.float64()", r#"{"mass":"6.5e3"}"#, "6500")
        .run(|call| Ok(round_target(call)?.into()));
}

fn narrow_signed<'a>(integer: impl Into<i32>) -> Value<'a> {
    Value::Narrow(Narrow::Int(integer.into()))
}

fn narrow_unsigned<'a>(integer: impl Into<u32>) -> Value<'a> {
    Value::Narrow(Narrow::Uint(integer.into()))
}

fn to_integer<'a>(call: &Call<'_, 'a>, allow_sign: bool) -> Fallible<'a, i128> {
    if let Some(bytes) = call.target.as_bytes() {
        let text = str::from_utf8(bytes).ok().filter(|text| allow_sign || !text.starts_with(['-', '+']));
        return text.and_then(parse_integer).ok_or_else(|| call.fail("the text is not an integer of this type"));
    }
    // As in Benthos, `2.0` from the input is refused, while a computed `2.0` passes.
    let integer = match call.target {
        Value::NumberText(_) => call.target_number()?.integer(),
        Value::Decimal(decimal) => decimal.to_i128(),
        _ => call.target_number()?.whole(),
    };
    integer.ok_or_else(|| call.fail("the number has a fraction or is too large; use round() first for a fraction"))
}
