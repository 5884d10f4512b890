//! Decodes the entries of a store for people to read.

use catchment_processors::stateful::{ForwardedRecord, KeyedStep, Operator, Window};
use catchment_processors::wire::WireReader;
use catchment_processors::{Arena, Value};
use catchment_value::stored::decode_value;

use super::ENTRY_PREFIX;
use super::entries::EntryHeader;
use super::operator::{StoredRecord, Trailer, parse_page_key};

fn to_text(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::string)
}

fn to_time(time_ms: i64, arena: &Arena) -> Value<'_> {
    jiff::Timestamp::from_millisecond(time_ms).map_or(Value::Null, |time| Value::string_in(arena, &time.to_string()))
}

/// The entry of `step` as an object that starts with `key`, or `None` for one that only the task itself uses.
///
/// An aggregate's `key` is an object of its `by` fields.
pub fn describe_state_entry<'a>(
    step: &'a KeyedStep,
    key: &'a [u8],
    value: &'a [u8],
    arena: &'a Arena,
) -> Option<Value<'a>> {
    let mut own_key = key.strip_prefix(&[ENTRY_PREFIX])?;
    let fields = match &step.operator {
        None => {
            let (header, mut stored) = EntryHeader::split_from(value)?;
            let content = match step.get_type() {
                "dedupe" => {
                    let times = stored.as_chunks().0.iter().map(|bytes| to_time(i64::from_le_bytes(*bytes), arena));
                    ("passed_at", Value::array(arena, times))
                }
                "with_state" => ("value", decode_value(&mut stored, arena).ok()?),
                _ => ("value", to_text(stored)),
            };
            vec![("key", to_text(own_key)), content, ("expires_at", to_time(header.expires_ms, arena))]
        }
        Some(Operator::Aggregate { aggregator, window, field_names, group_field_count, .. }) => {
            own_key.take_int()?;
            let (state, trailer) = Trailer::split_from(value)?;
            let values = aggregator.finish(state, arena).ok()?;
            let named = || field_names.iter().map(String::as_str).zip(values.iter().copied());
            let mut fields = vec![
                ("key", Value::object(arena, named().take(*group_field_count))),
                ("value", Value::object(arena, named().skip(*group_field_count))),
            ];
            match window {
                Window::Running { .. } => fields.push(("expires_at", to_time(trailer.end_ms, arena))),
                _ => fields.extend([
                    ("window_start", to_time(trailer.start_ms, arena)),
                    ("window_end", to_time(trailer.end_ms, arena)),
                    ("closed", trailer.has_closed.into()),
                    ("corrections", i64::from(trailer.revision).into()),
                ]),
            }
            fields
        }
        Some(Operator::Join { .. }) => {
            let records = StoredRecord::iter_page(value).map(|stored| {
                let content =
                    ForwardedRecord::read_from(stored.bytes, arena.bump()).and_then(|it| it.parse_content(arena));
                let side = Value::string(if stored.is_right() { "right" } else { "left" });
                Value::object(
                    arena,
                    [("side", side), ("time", to_time(stored.time_ms, arena)), ("value", content.unwrap_or_default())],
                )
            });
            vec![("key", to_text(parse_page_key(key)?.1.get(1..)?)), ("records", Value::array(arena, records))]
        }
    };
    Some(Value::object(arena, fields))
}
