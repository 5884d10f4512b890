//! The canonical bytes of a key. Two values are the same key exactly if these bytes are equal.

use super::StoredValueError;
use crate::limits::{MAX_BYTES, MAX_VALUE_DEPTH};
use crate::stack::with_stack_at;
use crate::{Arena, Decimal, DecimalError, RuntimeError, Time, Value};

/// The canonical bytes of a key, or `None` for null or an absent value.
///
/// Text and bytes are themselves. A number is its shortest decimal text with no exponent, so `17`, `17.0` and `"17"`
/// are equal. A timestamp is RFC 3339 in UTC, and a date is `YYYY-MM-DD`. An array or object is compact JSON with
/// sorted names, in which the same rules hold: `["17"]` gives `[17]`.
#[inline]
pub fn encode_key<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Option<&'a [u8]>, StoredValueError> {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => Ok(Some(bytes)),
        Value::Int(integer) => Ok(Some(arena.join(&[itoa::Buffer::new().format(integer)]).as_bytes())),
        _ => encode_other_key(value, arena),
    }
}

fn encode_other_key<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Option<&'a [u8]>, StoredValueError> {
    let write_text = |value: Value<'_>| arena.build_unmetered(|output| value.write_text(output));
    Ok(Some(match value {
        Value::Null | Value::Delete | Value::Nothing => return Ok(None),
        Value::Uint(integer) => arena.join(&[itoa::Buffer::new().format(integer)]).as_bytes(),
        Value::Bool(_) | Value::Date(_) => write_text(value)?,
        Value::Time(time) => write_text(Value::Time(&Time { offset: 0, ..*time }))?,
        Value::Array(_) | Value::Object(_) => arena.build_unmetered(|output| write_json(value, arena, 0, output))?,
        _ => match Decimal::from_number(arena, value) {
            Ok(decimal) => decimal.normalize().as_str().as_bytes(),
            Err(DecimalError::NotANumber) => write_text(Value::Float(value.as_f64().unwrap_or(f64::NAN)))?,
            _ => return Err(StoredValueError("a number in a key may have at most 1,000 digits")),
        },
    }))
}

fn write_json<'a>(
    value: Value<'a>,
    arena: &'a Arena,
    depth: usize,
    output: &mut Vec<u8>,
) -> Result<(), StoredValueError> {
    let write_child = |child, output: &mut Vec<u8>| {
        if depth >= MAX_VALUE_DEPTH {
            return Err(RuntimeError::TOO_DEEP.into());
        }
        with_stack_at(depth, || write_json(child, arena, depth + 1, output))
    };
    match value {
        Value::Array(array) => {
            output.push(b'[');
            for (index, item) in array.iter().enumerate() {
                output.extend((index > 0).then_some(b','));
                write_child(item, output)?;
            }
            output.push(b']');
        }
        Value::Object(object) => {
            output.push(b'{');
            for (index, (name, member)) in object.sorted().into_iter().enumerate() {
                output.extend((index > 0).then_some(b','));
                write_quoted(name.as_bytes(), output);
                output.push(b':');
                write_child(member, output)?;
            }
            output.push(b'}');
        }
        Value::Int(integer) => output.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes()),
        _ => match encode_key(value, arena)? {
            None => output.extend_from_slice(b"null"),
            Some(key) if key == b"true" || key == b"false" || is_canonical_number(key) => output.extend_from_slice(key),
            Some(key) => write_quoted(key, output),
        },
    }
    if output.len() > MAX_BYTES { Err(RuntimeError::TOO_MANY_BYTES.into()) } else { Ok(()) }
}

/// Whether `key` is the key of a finite number.
fn is_canonical_number(key: &[u8]) -> bool {
    let magnitude = key.strip_prefix(b"-").unwrap_or(key);
    let (integer, rest) = magnitude.split_at(magnitude.iter().take_while(|byte| byte.is_ascii_digit()).count());
    matches!(integer, [b'0'] | [b'1'..=b'9', ..])
        && match rest {
            [] => key != b"-0",
            [b'.', fraction @ .., b'1'..=b'9'] => fraction.iter().all(u8::is_ascii_digit),
            _ => false,
        }
}

/// Unlike the JSON writer, it accepts invalid UTF-8, and its escapes are fixed by the stored format.
fn write_quoted(bytes: &[u8], output: &mut Vec<u8>) {
    output.push(b'"');
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => output.extend([b'\\', byte]),
            ..b' ' => output.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
            _ => output.push(byte),
        }
    }
    output.push(b'"');
}
