//! Encodes a value as a logical type, or as any type but an array, a map, a union and a record.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use catchment_schema::{EncodeError, LogicalType};
use catchment_value::float_text::widen_float;
use catchment_value::{Arena, FieldNames, Narrow, Value};
use uuid::Uuid;

use crate::schema::{DURATION_FIELDS, Kind, Logical, Node, Primitive};
use crate::wire;

/// Up to this many symbols, a scan is quicker than hashing.
const MAX_SCANNED_SYMBOLS: usize = 16;

pub(crate) type Written = Result<(), Box<EncodeError>>;

/// How a value's type relates to a schema's type. The value itself may still be out of range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    None,
    Converted,
    Native,
}

#[inline]
pub(crate) fn get_fit(value: Value<'_>, node: &Node) -> Fit {
    use Primitive::{Boolean, Bytes, Double, Float, Int, Long, String};
    if let Some(logical) = node.logical {
        return get_logical_fit(value, logical);
    }
    match (&node.kind, value) {
        (Kind::Null, Value::Null)
        | (Kind::Primitive(Boolean), Value::Bool(_))
        | (Kind::Primitive(String) | Kind::Enum { .. }, Value::String(_))
        | (Kind::Primitive(Bytes) | Kind::Fixed(_), Value::Bytes(_))
        | (Kind::Array(_), Value::Array(_))
        | (Kind::Map(_) | Kind::Record(_), Value::Object(_)) => Fit::Native,
        (Kind::Primitive(String), Value::Bytes(_) | Value::Time(_) | Value::Date(_))
        | (Kind::Primitive(Bytes) | Kind::Fixed(_), Value::String(_))
        | (Kind::Primitive(Int | Long | Float | Double), Value::Decimal(_)) => Fit::Converted,
        (Kind::Primitive(Int | Long | Float | Double), _) if value.is_number() => Fit::Native,
        (Kind::Primitive(Float | Double), Value::String(text)) if wire::parse_non_finite(text).is_some() => {
            Fit::Converted
        }
        _ => Fit::None,
    }
}

fn get_logical_fit(value: Value<'_>, logical: Logical) -> Fit {
    use LogicalType::{Date, Decimal, TimeOfDay, Timestamp, VariableScaleDecimal, ZonedTimestamp};
    match (logical, value) {
        (Logical::Uuid | Logical::Shared(TimeOfDay(_) | ZonedTimestamp), Value::String(_))
        | (Logical::Duration, Value::Object(_))
        | (Logical::Shared(Date), Value::Date(_))
        | (Logical::Shared(Timestamp(_) | ZonedTimestamp), Value::Time(_)) => Fit::Native,
        (Logical::BigDecimal | Logical::Shared(Decimal { .. } | VariableScaleDecimal), _) if value.is_number() => {
            Fit::Native
        }
        (Logical::BigDecimal | Logical::Shared(_), Value::String(_))
        | (Logical::Shared(Date | Timestamp(_) | ZonedTimestamp), Value::Time(_) | Value::Date(_)) => Fit::Converted,
        (Logical::Shared(Date | Timestamp(_) | TimeOfDay(_)), _) if value.is_number() => Fit::Converted,
        _ => Fit::None,
    }
}

/// Writes the commonest combinations of value and type, which need no conversion, and returns whether it did.
#[inline(always)]
pub(crate) fn write_plain(value: &Value<'_>, primitive: Primitive, out: &mut Vec<u8>) -> bool {
    match (*value, primitive) {
        (Value::String(text), Primitive::String) if wire::is_utf8(text) => wire::write_bytes(text, out),
        (Value::Int(integer), Primitive::Long) => wire::write_long(integer, out),
        (Value::Int(integer), Primitive::Int) if i32::try_from(integer).is_ok() => wire::write_long(integer, out),
        (Value::Bool(flag), Primitive::Boolean) => out.push(flag.into()),
        (Value::Float(float), Primitive::Double) => out.extend(float.to_le_bytes()),
        (Value::Narrow(Narrow::Float(float)), Primitive::Float) => out.extend(float.to_le_bytes()),
        (Value::Bytes(bytes), Primitive::Bytes) => wire::write_bytes(bytes, out),
        _ => return false,
    }
    true
}

/// If `is_exact`, the value must decode to the same type and value, with no conversion and no rounding.
pub(crate) fn write_scalar<'a>(
    value: Value<'a>,
    node: &Node,
    is_exact: bool,
    arena: &'a Arena,
    out: &mut Vec<u8>,
) -> Written {
    let fit = get_fit(value, node);
    if fit == Fit::None || fit == Fit::Converted && is_exact {
        return Err(EncodeError::mismatch(node, value.described()));
    }
    let base = match node.logical {
        Some(logical) => convert_to_base(value, node, logical, is_exact, arena)?,
        None => value,
    };
    write_base(base, node, is_exact, arena, out).map_err(|found| EncodeError::mismatch(node, found))
}

/// The error describes what was found.
fn write_base<'a>(
    value: Value<'a>,
    node: &Node,
    is_exact: bool,
    arena: &'a Arena,
    out: &mut Vec<u8>,
) -> Result<(), &'static str> {
    // A string is base64, which is how JSON shows bytes.
    let read_binary = || match value {
        Value::String(text) => arena
            .build_unmetered(|bytes| STANDARD_PAD_INDIFFERENT.decode_vec(text, bytes))
            .map_err(|_| "a string that is not base64; use `.bytes()` for text"),
        _ => value.as_bytes().ok_or(value.described()),
    };
    match &node.kind {
        Kind::Primitive(primitive) if write_plain(&value, *primitive, out) => {}
        Kind::Primitive(Primitive::Int) => {
            let integer = i32::try_from(convert_to_integer(value, arena)?).map_err(|_| "a number beyond 32 bits")?;
            wire::write_long(integer.into(), out);
        }
        Kind::Primitive(Primitive::Long) => wire::write_long(convert_to_integer(value, arena)?, out),
        Kind::Primitive(Primitive::Float) => {
            out.extend((convert_to_float(value, true, is_exact, arena)? as f32).to_le_bytes())
        }
        Kind::Primitive(Primitive::Double) => {
            out.extend(convert_to_float(value, false, is_exact, arena)?.to_le_bytes())
        }
        Kind::Primitive(Primitive::Bytes) => wire::write_bytes(read_binary()?, out),
        Kind::Primitive(Primitive::String) => {
            let text = value.to_text(arena).ok().filter(|text| wire::is_utf8(text));
            wire::write_bytes(text.ok_or("bytes that are not UTF-8")?, out);
        }
        Kind::Fixed(size) => {
            let bytes = read_binary()?;
            match (node.logical, size.checked_sub(bytes.len())) {
                (_, Some(0)) => {}
                (Some(Logical::Shared(_)), Some(padding)) => {
                    let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
                    out.resize(out.len() + padding, if is_negative { 0xff } else { 0 });
                }
                (Some(_), _) => return Err("a number that needs more bytes than its fixed has"),
                (None, _) => return Err("another number of bytes"),
            }
            out.extend_from_slice(bytes);
        }
        Kind::Enum { symbols, .. } => {
            wire::write_size(find_symbol(symbols, value).ok_or("a string that is none of its symbols")?, out);
        }
        // `convert_to_base` has encoded the fields of a decimal's record.
        Kind::Record(_) => out.extend_from_slice(read_binary()?),
        _ => {}
    }
    Ok(())
}

fn find_symbol(symbols: &FieldNames, value: Value<'_>) -> Option<usize> {
    if symbols.as_slice().len() > MAX_SCANNED_SYMBOLS {
        return symbols.find_name(value.as_str()?);
    }
    let text = value.as_bytes()?;
    symbols.as_slice().iter().position(|symbol| symbol.as_bytes() == text)
}

fn convert_to_integer<'a>(value: Value<'a>, arena: &'a Arena) -> Result<i64, &'static str> {
    // A float would round `9007199254740993.0`.
    let exact =
        if let Value::NumberText(_) = value { value.to_decimal(arena).map(Value::Decimal) } else { Some(value) };
    exact.and_then(Value::as_i64).ok_or_else(|| match value.as_f64() {
        Some(float) if float.abs() < i64::MAX as f64 => "a number with a fraction; round it first",
        _ => "a number beyond 64 bits",
    })
}

/// A float, or a JSON number with a point or an exponent, is approximate, and is rounded to the nearest value of the
/// type. An integer or a decimal is accepted only if the result has its value or prints as its digits.
fn convert_to_float<'a>(
    value: Value<'a>,
    is_single: bool,
    is_exact: bool,
    arena: &'a Arena,
) -> Result<f64, &'static str> {
    const OUT_OF_RANGE: &str = "a number beyond its range";
    let wide = value.with_signed_zero().as_f64().or_else(|| wire::parse_non_finite(value.as_bytes()?));
    let wide = wide.ok_or(OUT_OF_RANGE)?;
    let rounded = if is_single { f64::from(wide as f32) } else { wide };
    if !wide.is_finite() {
        return Ok(wide);
    }
    if rounded.is_infinite() || rounded == 0.0 && wide != 0.0 {
        return Err(OUT_OF_RANGE);
    }
    let prints_same_digits = || {
        let result = if is_single { Value::Narrow(Narrow::Float(rounded as f32)) } else { Value::Float(rounded) };
        let [result, value] = [result, value].map(|number| number.to_decimal(arena).map(Value::Decimal));
        result.zip(value).and_then(|(result, value)| result.compare_numbers(value)?).is_some_and(|order| order.is_eq())
    };
    let is_accepted = match value {
        Value::Narrow(Narrow::Float(_)) => true,
        // A `float` is decoded to its shortest digits, so those must be the value's own.
        Value::Float(_) => !is_exact || !is_single || widen_float(rounded as f32) == wide,
        Value::NumberText(text) if text.contains(['.', 'e', 'E']) => {
            !is_exact || rounded == wide && prints_same_digits()
        }
        _ if is_exact => value.as_whole() == Some(rounded as i128) && (!is_single || prints_same_digits()),
        _ => value.as_whole() == Some(rounded as i128) || prints_same_digits(),
    };
    is_accepted.then_some(rounded).ok_or("a number that it would round; convert it with `float64()` to allow that")
}

fn convert_to_base<'a>(
    value: Value<'a>,
    node: &Node,
    logical: Logical,
    is_exact: bool,
    arena: &'a Arena,
) -> Result<Value<'a>, Box<EncodeError>> {
    let mismatch = |found| EncodeError::mismatch(node, found);
    match logical {
        Logical::BigDecimal | Logical::Shared(LogicalType::VariableScaleDecimal) => {
            let base = LogicalType::VariableScaleDecimal.to_base(value, arena)?.as_object().unwrap_or_default();
            let parts = base.get("scale").and_then(Value::as_i64).zip(base.get("value").and_then(Value::as_bytes));
            let (scale, unscaled) = parts.expect("that is the base of a variable-scale decimal");
            let bytes = arena.build_unmetered(|out| {
                if logical == Logical::BigDecimal {
                    wire::write_bytes(unscaled, out);
                    wire::write_long(scale, out);
                } else {
                    wire::write_long(scale, out);
                    wire::write_bytes(unscaled, out);
                }
                Ok(())
            });
            bytes.map(Value::Bytes)
        }
        Logical::Shared(logical) => {
            let base = logical.to_base(value, arena)?;
            let may_be_rounded = is_exact && !value.is_number();
            if may_be_rounded && !logical.to_value(base, arena).equals(value, arena).unwrap_or(false) {
                return Err(mismatch("a time with a finer unit"));
            }
            Ok(base)
        }
        Logical::Uuid => {
            let uuid = value.as_bytes().and_then(|text| Uuid::try_parse_ascii(text).ok());
            let uuid = uuid.ok_or_else(|| mismatch("a string that is not one"))?;
            Ok(if node.name.is_some() { Value::Bytes(arena.bump().alloc_slice_copy(uuid.as_bytes())) } else { value })
        }
        Logical::Duration
            if is_exact && value.as_object().is_some_and(|object| object.len() < DURATION_FIELDS.len()) =>
        {
            Err(mismatch("an object that lacks one of its counts"))
        }
        Logical::Duration => {
            let counts = arena.bump().alloc([[0; 4]; 3]);
            for (key, count) in value.as_object().unwrap_or_default().iter() {
                let index = DURATION_FIELDS.iter().position(|name| *name == key);
                let index =
                    index.ok_or_else(|| mismatch("an object with keys other than months, days and milliseconds"))?;
                let count = count.as_i64().and_then(|count| u32::try_from(count).ok());
                let invalid_count = || EncodeError::new("expected an integer from 0 to 4294967295").in_field(key);
                counts[index] = count.ok_or_else(invalid_count)?.to_le_bytes();
            }
            Ok(Value::Bytes(counts.as_flattened()))
        }
    }
}
