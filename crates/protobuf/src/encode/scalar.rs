//! Converts values to Protobuf's scalar types, without rounding or truncating them.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use catchment_schema::EncodeError;
use catchment_value::{Arena, Decimal, Narrow, Value};

use crate::schema::model::{Enum, Field, Kind};

pub(super) type EncodeResult<T> = Result<T, Box<EncodeError>>;

#[cold]
fn create_mismatch(kind: Kind, found: &str) -> Box<EncodeError> {
    EncodeError::mismatch(kind.describe(), found)
}

/// The bits that [`Kind::write_number`] takes.
#[inline]
pub(super) fn convert_integer<'a>(field: &Field, value: Value<'a>, arena: &'a Arena) -> EncodeResult<u64> {
    let integer = match value {
        Value::Int(integer) => integer.into(),
        _ => parse_integer(field.kind, value, arena)?,
    };
    let fits = match field.kind {
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => i64::try_from(integer).is_ok(),
        Kind::Uint64 | Kind::Fixed64 => u64::try_from(integer).is_ok(),
        Kind::Uint32 | Kind::Fixed32 => u32::try_from(integer).is_ok(),
        _ => i32::try_from(integer).is_ok(),
    };
    match field.integer_bits {
        Some(bits) if !matches!(integer >> (bits - 1), 0 | -1) => {
            Err(EncodeError::mismatch(format_args!("an int{bits}"), "a number that is out of its range"))
        }
        _ if fits => Ok(integer as u64),
        _ => Err(create_mismatch(field.kind, "a number that is out of its range")),
    }
}

#[inline(never)]
fn parse_integer<'a>(kind: Kind, value: Value<'a>, arena: &'a Arena) -> EncodeResult<i128> {
    let decimal = match value {
        Value::Float(_) if let Some(integer) = value.as_number().and_then(|number| number.whole()) => {
            return Ok(integer);
        }
        Value::String(_) => value.as_str().and_then(|text| Decimal::parse(arena, text).ok()),
        _ if value.is_number() => value.to_decimal(arena),
        _ => return Err(create_mismatch(kind, value.described())),
    };
    match decimal {
        Some(decimal) if decimal.normalize().scale() > 0 => Err(create_mismatch(kind, "a number with a fraction")),
        None if matches!(value, Value::String(_)) => Err(create_mismatch(kind, "a string that is not a number")),
        _ => {
            decimal.and_then(Decimal::to_i128).ok_or_else(|| create_mismatch(kind, "a number that is out of its range"))
        }
    }
}

#[inline]
pub(super) fn convert_enum<'a>(field: &Field, symbols: &Enum, value: Value<'a>, arena: &'a Arena) -> EncodeResult<u64> {
    let create_error = |found| EncodeError::mismatch(format_args!("a value of the enum {}", symbols.full_name), found);
    match value {
        Value::String(name) => {
            let number = symbols.find_number(name).ok_or_else(|| create_error("a string that is none of its names"))?;
            Ok(i64::from(number) as u64)
        }
        _ if value.is_number() => convert_integer(field, value, arena),
        _ => Err(create_error(value.described())),
    }
}

/// The nearest value of `kind`, which is [`Kind::Float`] or [`Kind::Double`].
///
/// A float, or a JSON number with a point or an exponent, is approximate already. An integer or a decimal must equal
/// the result, or be its shortest digits.
#[inline]
pub(super) fn convert_float<'a>(kind: Kind, value: Value<'a>, arena: &'a Arena) -> EncodeResult<f64> {
    match (value, kind) {
        (Value::Float(float), Kind::Double) => Ok(float),
        (Value::Narrow(Narrow::Float(float)), _) => Ok(float.into()),
        (Value::Int(integer), _) if integer.unsigned_abs() <= 1 << f32::MANTISSA_DIGITS => Ok(integer as f64),
        (Value::String(b"NaN"), _) => Ok(f64::NAN),
        (Value::String(b"Infinity"), _) => Ok(f64::INFINITY),
        (Value::String(b"-Infinity"), _) => Ok(f64::NEG_INFINITY),
        _ if value.is_number() => round_number(kind, value.with_signed_zero(), arena),
        _ => Err(create_mismatch(kind, value.described())),
    }
}

#[inline(never)]
fn round_number<'a>(kind: Kind, value: Value<'a>, arena: &'a Arena) -> EncodeResult<f64> {
    let create_range_error = || create_mismatch(kind, "a number that is out of its range");
    let double = value.as_f64().ok_or_else(create_range_error)?;
    let rounded = if kind == Kind::Float { (double as f32).into() } else { double };
    if double.is_finite() && rounded.is_infinite() || double != 0.0 && rounded == 0.0 {
        return Err(create_range_error());
    }
    let is_accepted = match value {
        Value::Float(_) => true,
        Value::NumberText(text) if text.contains(['.', 'e', 'E']) => true,
        _ => value.to_decimal(arena).is_some_and(|decimal| {
            let result =
                if kind == Kind::Float { Value::Narrow(Narrow::Float(rounded as f32)) } else { rounded.into() };
            decimal.to_i128() == Some(rounded as i128)
                || result.to_decimal(arena).is_some_and(|it| it.normalize().as_str() == decimal.normalize().as_str())
        }),
    };
    let found = "a number that it would round; convert it with `float64()` to allow that";
    is_accepted.then_some(rounded).ok_or_else(|| create_mismatch(kind, found))
}

/// Timestamps and dates are written as their JSON text.
#[inline]
pub(super) fn convert_string<'a>(kind: Kind, value: Value<'a>, arena: &'a Arena) -> EncodeResult<&'a [u8]> {
    let text = value.as_text(arena).ok_or_else(|| create_mismatch(kind, value.described()))?;
    if kind == Kind::UncheckedString || text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok() {
        Ok(text)
    } else {
        Err(create_mismatch(kind, "bytes that are not UTF-8"))
    }
}

/// A string is base64, which is how JSON shows bytes.
#[inline]
pub(super) fn convert_bytes<'a>(value: Value<'a>, arena: &'a Arena) -> EncodeResult<&'a [u8]> {
    match value {
        Value::Bytes(bytes) => Ok(bytes),
        Value::String(text) => {
            match STANDARD_PAD_INDIFFERENT.decode(text).or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text)) {
                Ok(bytes) => Ok(arena.bump().alloc_slice_copy(&bytes)),
                Err(_) => Err(create_mismatch(Kind::Bytes, "a string that is not base64; use `.bytes()` for text")),
            }
        }
        _ => Err(create_mismatch(Kind::Bytes, value.described())),
    }
}
