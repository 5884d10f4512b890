//! A self-delimiting encoding that keeps the type of every value: a tag byte, then the fields of that type.

use super::StoredValueError;
use super::varint::{
    read_array, read_bytes, read_signed, read_signed_as, read_unsigned, read_unsigned_as, write_bytes, write_delimited,
    write_signed, write_unsigned,
};
use crate::limits::{MAX_BYTES, MAX_VALUE_DEPTH};
use crate::stack::with_stack_at;
use crate::{Arena, Decimal, Narrow, Object, RuntimeError, Time, Value};

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const UINT: u8 = 4;
const FLOAT: u8 = 5;
const NUMBER_TEXT: u8 = 6;
const NARROW_INT: u8 = 7;
const NARROW_UINT: u8 = 8;
const NARROW_FLOAT: u8 = 9;
const DECIMAL: u8 = 10;
const STRING: u8 = 11;
const BYTES: u8 = 12;
const TIME: u8 = 13;
const DATE: u8 = 14;
const ARRAY: u8 = 15;
const OBJECT: u8 = 16;
/// The text of an array or object.
const JSON: u8 = 17;
/// The text of an object, then the members that were added to it.
const EXTENDED_JSON: u8 = 18;
const DELETE: u8 = 19;
const NOTHING: u8 = 20;

/// Appends a self-delimiting encoding of `value` that keeps its types, key order and number text.
///
/// An unedited view of JSON input is copied as text. After an error, `output` is unchanged.
pub fn encode_value<'a>(value: Value<'a>, _arena: &'a Arena, output: &mut Vec<u8>) -> Result<(), StoredValueError> {
    let start = output.len();
    write_value(value, 0, start + MAX_BYTES, output).inspect_err(|_| output.truncate(start))
}

/// Values share their parts, so a small one can have a vast encoding. `max_length` bounds `output`.
fn write_value(
    value: Value<'_>,
    depth: usize,
    max_length: usize,
    output: &mut Vec<u8>,
) -> Result<(), StoredValueError> {
    fn write_tag(tag: u8, output: &mut Vec<u8>) -> &mut Vec<u8> {
        output.push(tag);
        output
    }
    match value {
        Value::Null => output.push(NULL),
        Value::Bool(is_true) => output.push(if is_true { TRUE } else { FALSE }),
        Value::Int(integer) => write_signed(integer, write_tag(INT, output)),
        Value::Uint(integer) => write_unsigned(integer, write_tag(UINT, output)),
        Value::Float(float) => write_tag(FLOAT, output).extend(float.to_le_bytes()),
        Value::NumberText(text) => write_bytes(text.as_bytes(), write_tag(NUMBER_TEXT, output)),
        Value::Narrow(Narrow::Int(integer)) => write_signed(integer.into(), write_tag(NARROW_INT, output)),
        Value::Narrow(Narrow::Uint(integer)) => write_unsigned(integer.into(), write_tag(NARROW_UINT, output)),
        Value::Narrow(Narrow::Float(float)) => write_tag(NARROW_FLOAT, output).extend(float.to_le_bytes()),
        Value::Decimal(decimal) => write_bytes(decimal.as_str().as_bytes(), write_tag(DECIMAL, output)),
        Value::String(text) => write_bytes(text, write_tag(STRING, output)),
        Value::Bytes(bytes) => write_bytes(bytes, write_tag(BYTES, output)),
        Value::Time(time) => {
            write_signed(time.seconds, write_tag(TIME, output));
            write_unsigned(time.nanos.into(), output);
            write_signed(time.offset.into(), output);
            write_bytes(time.zone.as_bytes(), output);
        }
        Value::Date(days) => write_signed(days.into(), write_tag(DATE, output)),
        Value::Array(_) | Value::Object(_) if depth >= MAX_VALUE_DEPTH => return Err(RuntimeError::TOO_DEEP.into()),
        Value::Array(array) if array.container().is_some() => write_json(JSON, value, output)?,
        Value::Array(array) => {
            write_unsigned(array.len() as u64, write_tag(ARRAY, output));
            let write_item = |item| write_value(item, depth + 1, max_length, output);
            with_stack_at(depth, || array.iter().try_for_each(write_item))?;
        }
        Value::Object(object) => with_stack_at(depth, || write_object(object, depth, max_length, output))?,
        Value::Delete => output.push(DELETE),
        Value::Nothing => output.push(NOTHING),
    }
    if output.len() > max_length { Err(RuntimeError::TOO_MANY_BYTES.into()) } else { Ok(()) }
}

fn write_json(tag: u8, value: Value<'_>, output: &mut Vec<u8>) -> Result<(), StoredValueError> {
    output.push(tag);
    Ok(write_delimited(output, |output| value.write_json(output))?)
}

fn write_object(
    object: Object<'_>,
    depth: usize,
    max_length: usize,
    output: &mut Vec<u8>,
) -> Result<(), StoredValueError> {
    let write_member = |name: &str, value, output: &mut Vec<u8>| {
        write_bytes(name.as_bytes(), output);
        write_value(value, depth + 1, max_length, output)
    };
    match object.layers() {
        (Some(base), None) if base.encoded.is_none() => write_json(JSON, Value::Object(object), output),
        // The text is not copied once a member of it is replaced or removed, since that may have redacted a secret.
        (Some(base), Some(_)) if base.encoded.is_none() && object.iter_edits().all(|edit| edit.index.is_none()) => {
            write_json(EXTENDED_JSON, Value::Object(Object::parsed(base)), output)?;
            let iter_additions = || object.iter_edits().filter(|edit| !matches!(edit.value, Value::Delete));
            write_unsigned(iter_additions().count() as u64, output);
            iter_additions().try_for_each(|edit| write_member(edit.name, edit.value, output))
        }
        _ => {
            output.push(OBJECT);
            write_unsigned(object.len() as u64, output);
            object.iter().try_for_each(|(name, value)| write_member(name, value, output))
        }
    }
}

/// Consumes one value from the front of `input`, and borrows from it. JSON is validated, and decoded on access.
pub fn decode_value<'a>(input: &mut &'a [u8], arena: &'a Arena) -> Result<Value<'a>, StoredValueError> {
    read_value(input, arena, 0)
}

fn read_value<'a>(input: &mut &'a [u8], arena: &'a Arena, depth: usize) -> Result<Value<'a>, StoredValueError> {
    let [tag] = read_array(input)?;
    Ok(match tag {
        NULL => Value::Null,
        FALSE | TRUE => Value::Bool(tag == TRUE),
        INT => Value::Int(read_signed(input)?),
        UINT => Value::Uint(read_unsigned(input)?),
        FLOAT => Value::Float(f64::from_le_bytes(read_array(input)?)),
        NUMBER_TEXT => match read_text(input)? {
            text if is_number_text(text) => Value::NumberText(text),
            _ => return Err(StoredValueError::DAMAGED),
        },
        NARROW_INT => Value::Narrow(Narrow::Int(read_signed_as(input)?)),
        NARROW_UINT => Value::Narrow(Narrow::Uint(read_unsigned_as(input)?)),
        NARROW_FLOAT => Value::Narrow(Narrow::Float(f32::from_le_bytes(read_array(input)?))),
        DECIMAL => Value::Decimal(Decimal::parse(arena, read_text(input)?).map_err(|_| StoredValueError::DAMAGED)?),
        STRING => Value::String(read_bytes(input)?),
        BYTES => Value::Bytes(read_bytes(input)?),
        TIME => match (read_signed(input)?, read_unsigned_as(input)?, read_signed_as(input)?, read_text(input)?) {
            (seconds, nanos @ ..1_000_000_000, offset, zone) => {
                Value::Time(arena.bump().alloc(Time { seconds, nanos, offset, zone }))
            }
            _ => return Err(StoredValueError::DAMAGED),
        },
        DATE => Value::Date(read_signed_as(input)?),
        ARRAY | OBJECT | EXTENDED_JSON if depth < MAX_VALUE_DEPTH => {
            with_stack_at(depth, || read_container(tag, input, arena, depth + 1))?
        }
        JSON => read_json(input, arena)?,
        DELETE => Value::Delete,
        NOTHING => Value::Nothing,
        _ => return Err(StoredValueError::DAMAGED),
    })
}

fn read_container<'a>(
    tag: u8,
    input: &mut &'a [u8],
    arena: &'a Arena,
    depth: usize,
) -> Result<Value<'a>, StoredValueError> {
    let base = match tag {
        EXTENDED_JSON => Some(read_json(input, arena)?.as_object().ok_or(StoredValueError::DAMAGED)?),
        _ => None,
    };
    let length: usize = read_unsigned_as(input)?;
    // A damaged length must not cause a large allocation.
    let capacity = length.min(64);
    if tag == ARRAY {
        let mut items = bumpalo::collections::Vec::with_capacity_in(capacity, arena.bump());
        for _ in 0..length {
            items.push(read_value(input, arena, depth)?);
        }
        return Ok(items.into());
    }
    let mut object = base.unwrap_or_else(|| Object::with_capacity(arena, capacity));
    for _ in 0..length {
        object = object.set(arena, read_text(input)?, read_value(input, arena, depth)?);
    }
    Ok(Value::Object(object))
}

fn read_json<'a>(input: &mut &'a [u8], arena: &'a Arena) -> Result<Value<'a>, StoredValueError> {
    Value::parse_json(arena, read_bytes(input)?).map_err(|_| StoredValueError::DAMAGED)
}

fn read_text<'a>(input: &mut &'a [u8]) -> Result<&'a str, StoredValueError> {
    str::from_utf8(read_bytes(input)?).map_err(|_| StoredValueError::DAMAGED)
}

/// The JSON writer copies number text without checking it.
fn is_number_text(text: &str) -> bool {
    let magnitude = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let point_index = magnitude.iter().position(|byte| *byte == b'.');
    // The float parser accepts more than JSON does.
    matches!(magnitude, [b'0'] | [b'0', b'.' | b'e' | b'E', ..] | [b'1'..=b'9', ..])
        && point_index.is_none_or(|index| magnitude.get(index + 1).is_some_and(u8::is_ascii_digit))
        && text.parse::<f64>().is_ok()
}
