//! Reads a dead letter with the user's mapping.

use std::time::Duration;

use catchment_bloblang::{Arena, Env, Mapping, Message, Object, Value};
use catchment_record::{Input, Record};
use catchment_value::cpu_time::CpuBudget;

use crate::letter::{DeadLetter, decode_text, parse_unsigned};

const CPU_LIMIT: Duration = Duration::from_secs(1);
const FIELD_NAMES: &str =
    "topic, partition, offset, timestamp, consumer, exception, message, stack_trace, code, key, value and tombstone";

/// Returns `None` if `mapping` deletes its root.
pub(crate) fn apply_mapping<'a>(
    mapping: &'a Mapping,
    input: &Input<'a>,
    arena: &'a Arena,
) -> Result<Option<DeadLetter<'a>>, &'a str> {
    let metadata: &'a Object<'a> = arena.bump().alloc(build_metadata(input, arena));
    let message = Message::new(arena, input.record.value.unwrap_or_default(), Some(metadata));
    let output = CpuBudget::new(CPU_LIMIT).charge(|| mapping.map(message, &Env::new(arena)));
    let Some(output) = output.map_err(|error| error.text())? else { return Ok(None) };
    let fields = output.json(arena).ok().and_then(Value::as_object).ok_or("the result must be an object")?;

    let is_kept = |name| str::from_utf8(name).ok().is_none_or(|name| output.meta(name).is_some());
    let headers: Vec<_> = input.record.headers.iter().copied().filter(|header| is_kept(header.name)).collect();
    let original = Record { headers: arena.bump().alloc_slice_copy(&headers), ..input.record };
    let mut letter = DeadLetter { original, convention: "mapping", ..DeadLetter::default() };
    let is_tombstone = fields.iter().any(|field| matches!(field, ("tombstone", Value::Bool(true))));
    for (name, value) in fields.iter() {
        let bytes = match value {
            _ if value.is_absent() => None,
            Value::Array(_) | Value::Object(_) => Some(value.to_json(arena).map_err(|error| error.text())?),
            _ => Some(value.to_text(arena).map_err(|error| error.text())?),
        };
        let text = || bytes.map_or("", decode_text);
        let number = || bytes.and_then(parse_unsigned);
        match name {
            "topic" => letter.topic = text(),
            "partition" => letter.partition = number().and_then(|number| number.try_into().ok()),
            "offset" => letter.offset = number(),
            "timestamp" => letter.original.timestamp = number().unwrap_or(input.record.timestamp),
            "consumer" => letter.consumer = text(),
            "exception" => letter.exception = text(),
            "message" => letter.message = text(),
            "stack_trace" => letter.stack_trace = text(),
            "code" => letter.code = text().parse().ok(),
            "key" => letter.original.key = bytes,
            "tombstone" | "value" if is_tombstone => letter.original.value = None,
            "tombstone" => {}
            // A misspelled field is null too, and a tombstone would delete its key from a compacted topic.
            "value" if bytes.is_none() && input.record.value.is_some() => {
                return Err("`value` is null; if the original was a tombstone, set `tombstone` to true");
            }
            "value" => letter.original.value = bytes,
            // `name` may come from the record, so the error does not quote it.
            _ => return Err(arena.join(&["the result may have only the fields ", FIELD_NAMES])),
        }
    }
    Ok(Some(letter))
}

fn build_metadata<'a>(input: &Input<'a>, arena: &'a Arena) -> Object<'a> {
    let to_value = |bytes: Option<&'a [u8]>| {
        bytes.map_or(Value::Null, |bytes| str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::string))
    };
    let headers = input.record.headers.iter();
    let headers = headers.filter_map(|header| Some((str::from_utf8(header.name).ok()?, to_value(header.value))));
    let coordinates = [
        ("kafka_key", to_value(input.record.key)),
        ("kafka_topic", Value::string(input.topic)),
        ("kafka_partition", Value::Int(input.partition.0.into())),
        ("kafka_offset", Value::Int(input.offset.0)),
        ("kafka_timestamp_ms", Value::Int(input.record.timestamp)),
    ];
    headers.chain(coordinates).fold(Object::EMPTY, |metadata, (name, value)| metadata.set(arena, name, value))
}
