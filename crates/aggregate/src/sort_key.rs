//! Bytes that sort as values do in `min` and `max`. No key is a prefix of another, so keys can be concatenated, and
//! inverting one reverses its order.

use std::cmp::Ordering;

use catchment_value::stored::{StoredValueError, encode_key};
use catchment_value::{Arena, Value};

use crate::error::DAMAGED;
use crate::extremum::{NUMBER, STRING, TIME, get_key_tag, round_to_float, to_exact_number, to_number_key, write_time};

/// A float holds every integer up to this magnitude.
const MAX_EXACT_INTEGER: u64 = 1 << 53;
/// A number whose text is this short and has no exponent equals the shortest digits of its float.
const MAX_EXACT_TEXT_BYTES: usize = 15;

/// Appends the key of a `value` that is not absent. Its first byte is neither 0 nor 255, even if inverted.
#[inline]
pub(crate) fn write_sort_key<'a>(
    value: Value<'a>,
    arena: &'a Arena,
    output: &mut Vec<u8>,
) -> Result<(), StoredValueError> {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => write_terminated(STRING, bytes, output),
        _ if value.is_number() => return write_number(value, arena, output),
        _ if let Some(time) = value.as_time() => {
            output.push(TIME);
            write_time(&time, output);
        }
        _ => write_terminated(get_key_tag(value), encode_key(value, arena)?.unwrap_or_default(), output),
    }
    Ok(())
}

pub(crate) fn invert_bytes(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// A zero byte becomes `0, 1`, so that the terminator `0, 0` sorts before any continuation.
fn write_terminated(tag: u8, bytes: &[u8], output: &mut Vec<u8>) {
    output.push(tag);
    for chunk in bytes.split_inclusive(|byte| *byte == 0) {
        output.extend_from_slice(chunk);
        output.extend(chunk.ends_with(&[0]).then_some(1));
    }
    output.extend([0, 0]);
}

/// Writes the nearest float, how `number` compares to that, and its digits if they differ.
#[inline]
fn write_number<'a>(number: Value<'a>, arena: &'a Arena, output: &mut Vec<u8>) -> Result<(), StoredValueError> {
    let float = round_to_float(number, arena)?;
    output.push(NUMBER);
    output.extend(to_number_key(float));
    let is_short = |text: &str| text.len() <= MAX_EXACT_TEXT_BYTES && !text.contains(['e', 'E']);
    let is_exact = match number {
        Value::Int(integer) => integer.unsigned_abs() <= MAX_EXACT_INTEGER,
        Value::Float(_) | Value::Narrow(_) => true,
        Value::NumberText(text) => is_short(text),
        Value::Decimal(decimal) => is_short(decimal.as_str()),
        _ => false,
    };
    if is_exact {
        write_ordering(Ordering::Equal, output);
        return Ok(());
    }
    write_rounding_error(number, float, arena, output)
}

fn write_ordering(ordering: Ordering, output: &mut Vec<u8>) {
    output.push((ordering as i8 + 1) as u8);
}

/// The numbers on one side of `float` that round to it all have the same sign.
#[inline(never)]
fn write_rounding_error<'a>(
    number: Value<'a>,
    float: f64,
    arena: &'a Arena,
    output: &mut Vec<u8>,
) -> Result<(), StoredValueError> {
    let exact = to_exact_number(number, arena)?;
    let ordering = exact.compare_numbers(to_exact_number(float.into(), arena)?).flatten().ok_or(DAMAGED)?;
    write_ordering(ordering, output);
    if ordering.is_ne() {
        let (text, start) = (encode_key(exact, arena)?.unwrap_or_default(), output.len());
        let magnitude = text.strip_prefix(b"-").unwrap_or(text);
        let integer_digit_count = magnitude.iter().take_while(|byte| byte.is_ascii_digit()).count();
        output.extend((integer_digit_count as u16).to_be_bytes());
        output.extend_from_slice(magnitude);
        output.push(0);
        if magnitude.len() < text.len() {
            invert_bytes(&mut output[start..]);
        }
    }
    Ok(())
}
