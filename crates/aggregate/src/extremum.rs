//! The slots of `min`, `max` and group fields, in a total order over all types.
//!
//! A slot is a tag, then an integer, the raw bytes of text, or a length-prefixed sort key and the encoded value.

use std::cell::RefCell;
use std::cmp::Ordering;

use catchment_value::float_text::widen_float;
use catchment_value::stored::varint::{read_bytes, write_bytes, write_delimited};
use catchment_value::stored::{StoredValueError, decode_value, encode_key, encode_value};
use catchment_value::{Arena, Decimal, Narrow, Time, Value};

use crate::error::{DAMAGED, TOO_MANY_DIGITS};
use crate::integer_slot::{self, TAG as INTEGER};
use crate::percentile::to_sortable_bits;

// Tags ascend by the rank of their types, but `INTEGER` has the rank of `NUMBER`, and `BYTES` that of `STRING`.
const BOOL: u8 = 1;
pub(crate) const NUMBER: u8 = 2;
pub(crate) const TIME: u8 = 3;
pub(crate) const STRING: u8 = 4;
const BYTES: u8 = 5;
const ARRAY: u8 = 6;
const OBJECT: u8 = 7;

/// Appends the slot for a `value` that is not absent.
#[inline(always)]
pub(crate) fn encode_slot<'a>(
    value: &Value<'a>,
    arena: &'a Arena,
    output: &mut Vec<u8>,
) -> Result<(), StoredValueError> {
    match *value {
        Value::Int(integer) => integer_slot::write(integer, output),
        Value::String(bytes) | Value::Bytes(bytes) => {
            output.push(if matches!(value, Value::String(_)) { STRING } else { BYTES });
            output.extend_from_slice(bytes);
        }
        _ => return encode_with_sort_key(*value, arena, output),
    }
    Ok(())
}

fn encode_with_sort_key<'a>(value: Value<'a>, arena: &'a Arena, output: &mut Vec<u8>) -> Result<(), StoredValueError> {
    if let Some(time) = value.as_time() {
        output.push(TIME);
        write_delimited(output, |output| write_time(&time, output));
    } else if value.is_number() {
        output.push(NUMBER);
        write_bytes(&to_number_key(round_to_float(value, arena)?), output);
    } else {
        output.push(get_key_tag(value));
        write_bytes(encode_key(value, arena)?.unwrap_or_default(), output);
    }
    encode_value(value, arena, output)
}

pub(crate) fn write_time(time: &Time<'_>, output: &mut Vec<u8>) {
    output.extend((time.seconds ^ i64::MIN).to_be_bytes());
    output.extend(time.nanos.to_be_bytes());
}

/// The tag of a bool, an array or an object, which sort as their keys do.
pub(crate) fn get_key_tag(value: Value<'_>) -> u8 {
    match value {
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
        _ => BOOL,
    }
}

pub(crate) fn to_number_key(float: f64) -> [u8; 8] {
    to_sortable_bits(float).to_be_bytes()
}

/// Fails for a number that [`to_exact_number`] would refuse, so that a merge cannot fail.
pub(crate) fn round_to_float<'a>(number: Value<'a>, arena: &'a Arena) -> Result<f64, StoredValueError> {
    let float = match number {
        Value::Narrow(Narrow::Float(float)) => Some(widen_float(float)),
        Value::Decimal(decimal) => decimal.as_str().parse().ok(),
        Value::NumberText(text) => {
            let float = text.parse().ok();
            if text.len() > 100 || !float.is_some_and(f64::is_normal) {
                to_exact_number(number, arena)?;
            }
            float
        }
        _ => number.as_f64(),
    };
    float.filter(|float| !float.is_nan()).ok_or(StoredValueError("NaN cannot be compared"))
}

/// A decimal or an infinity. Comparisons between these are transitive, unlike those between numbers of all types.
pub(crate) fn to_exact_number<'a>(number: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, StoredValueError> {
    let decimal = match number {
        Value::Narrow(Narrow::Float(float)) => return to_exact_number(Value::Float(widen_float(float)), arena),
        Value::Float(float) if float.is_infinite() => return Ok(number),
        // The shortest digits of a large float can be on the other side of an integer.
        Value::Float(float) if float.fract() == 0.0 => Decimal::parse(arena, &format!("{float:.0}")),
        _ => Decimal::from_number(arena, number),
    };
    decimal.map(Value::Decimal).map_err(|_| TOO_MANY_DIGITS)
}

pub(crate) fn decode_slot<'a>(slot: &'a [u8], arena: &'a Arena) -> Result<Value<'a>, StoredValueError> {
    let (&tag, mut rest) = slot.split_first().ok_or(DAMAGED)?;
    match tag {
        INTEGER => integer_slot::read(slot).map(Value::Int).ok_or(DAMAGED),
        STRING => Ok(Value::String(rest)),
        BYTES => Ok(Value::Bytes(rest)),
        _ => read_bytes(&mut rest).and_then(|_| decode_value(&mut rest, arena)),
    }
}

/// The slot whose value compares to the other as `direction`. Of two equal values it is the one with the lesser bytes.
#[inline(always)]
pub(crate) fn select_slot<'s>(
    left: &'s [u8],
    right: &'s [u8],
    direction: Ordering,
) -> Result<&'s [u8], StoredValueError> {
    let is_left = left == right
        || match compare_slots(left, right)? {
            Ordering::Equal => left < right,
            order => order == direction,
        };
    Ok(if is_left { left } else { right })
}

fn compare_slots(left: &[u8], right: &[u8]) -> Result<Ordering, StoredValueError> {
    thread_local! {
        static ARENA: RefCell<Arena> = RefCell::default();
    }
    let (mut left_buffer, mut right_buffer) = ([0; 8], [0; 8]);
    let (left_key, right_key) = (get_sort_key(left, &mut left_buffer)?, get_sort_key(right, &mut right_buffer)?);
    if left_key.0 != NUMBER || left_key != right_key {
        return Ok(left_key.cmp(&right_key));
    }
    // Rounding preserves order, so only numbers that round to the same float need their digits.
    ARENA.with_borrow_mut(|arena| {
        arena.reset();
        let arena = &*arena;
        let decode_number = |slot| to_exact_number(decode_slot(slot, arena)?, arena);
        decode_number(left)?.compare_numbers(decode_number(right)?).flatten().ok_or(DAMAGED)
    })
}

/// The rank of the type, and bytes that sort as the value does.
fn get_sort_key<'s>(slot: &'s [u8], buffer: &'s mut [u8; 8]) -> Result<(u8, &'s [u8]), StoredValueError> {
    let (&tag, mut rest) = slot.split_first().ok_or(DAMAGED)?;
    match tag {
        INTEGER => {
            *buffer = to_number_key(integer_slot::read(slot).ok_or(DAMAGED)? as f64);
            Ok((NUMBER, buffer))
        }
        STRING | BYTES => Ok((STRING, rest)),
        _ => Ok((tag, read_bytes(&mut rest)?)),
    }
}
