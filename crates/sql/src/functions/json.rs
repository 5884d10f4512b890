//! Functions of JSON in strings. As in ksqlDB and Flink, invalid JSON gives null or false.

use bumpalo::collections::Vec as ArenaVec;
use catchment_value::{Arena, ErrorKind, RuntimeError, Value};

use super::arrays::find_position;
use super::json_path::JsonPath;
use super::maps::list_keys;
use super::parameter::Parameter;
use super::text::render;
use super::{Answer, Builtin, Failed, Literals, Preparation, lenient, preparing, strict, wrap_closure};

pub(super) static FUNCTIONS: &[Builtin] = &[
    preparing(&["JSON_VALUE"], 2..=2, |literals| prepare_extraction(literals, |value| !is_container(value))),
    preparing(&["EXTRACTJSONFIELD"], 2..=2, |literals| prepare_extraction(literals, |_| true)),
    preparing(&["JSON_QUERY"], 2..=2, |literals| {
        let path = Parameter::new(literals, 1, JsonPath::compile)?;
        wrap_closure(move |args, arena| {
            let (path, Some(document)) = (path.get(args, arena)?, read_document(args[0], arena)?) else {
                return Ok(Value::Null);
            };
            if !path.has_wildcard() {
                return path
                    .select(document)
                    .filter(|value| is_container(*value))
                    .map_or(Ok(Value::Null), |value| serialize_value(value, arena));
            }
            let mut matches = ArenaVec::new_in(arena.bump());
            path.visit_matches(document, &mut |value| matches.push(value));
            serialize_value(matches.into(), arena)
        })
    }),
    preparing(&["JSON_EXISTS"], 2..=2, |literals| {
        let path = Parameter::new(literals, 1, JsonPath::compile)?;
        wrap_closure(move |args, arena| {
            let path = path.get(args, arena)?;
            Ok(read_document(args[0], arena)?.and_then(|document| path.select(document)).is_some().into())
        })
    }),
    lenient(&["IS_JSON_STRING"], 1..=1, |args, arena| Ok(read_document(args[0], arena)?.is_some().into())),
    // The second argument is the keyword after `IS JSON`.
    lenient(&["IS JSON"], 2..=2, |args, arena| {
        let has_kind = |document: Value<'_>| match args[1].as_str() {
            Some("ARRAY") => matches!(document, Value::Array(_)),
            Some("OBJECT") => matches!(document, Value::Object(_)),
            Some("SCALAR") => !is_container(document),
            _ => true,
        };
        Ok(read_document(args[0], arena)?.is_some_and(has_kind).into())
    }),
    lenient(&["JSON_ARRAY_CONTAINS"], 2..=2, |args, arena| {
        let array = read_document(args[0], arena)?.and_then(Value::as_array);
        Ok(array.and_then(|array| find_position(array, args[1], arena)).is_some().into())
    }),
    strict(&["JSON_ARRAY_LENGTH"], 1..=1, |args, arena| {
        Ok(read_document(args[0], arena)?.and_then(Value::as_array).map_or(Value::Null, |array| array.len().into()))
    }),
    strict(&["JSON_KEYS"], 1..=1, |args, arena| {
        Ok(read_document(args[0], arena)?
            .and_then(Value::as_object)
            .map_or(Value::Null, |object| list_keys(object, arena)))
    }),
    strict(&["TO_JSON_STRING", "JSON_STRING"], 1..=1, |args, arena| serialize_value(args[0], arena)),
];

fn is_container(value: Value<'_>) -> bool {
    matches!(value, Value::Array(_) | Value::Object(_))
}

/// Parses a string, and takes any other value as parsed already. `None` stands for null or invalid JSON.
fn read_document<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Option<Value<'a>>, Failed<'a>> {
    let Some(text) = value.as_bytes() else { return Ok(Some(value).filter(|value| !value.is_absent())) };
    match Value::parse_json(arena, text) {
        Ok(document) => Ok(Some(document)),
        Err(error) if error.kind() == ErrorKind::Decode => Ok(None),
        Err(error) => Err(error.text()),
    }
}

fn serialize_value<'a>(value: Value<'a>, arena: &'a Arena) -> Answer<'a> {
    value.to_json(arena).map(Value::String).map_err(RuntimeError::text)
}

/// The function gives the selected value as a string, or null unless `is_accepted`.
fn prepare_extraction(literals: &Literals<'_>, is_accepted: fn(Value<'_>) -> bool) -> Preparation {
    let path = Parameter::new(literals, 1, JsonPath::compile_singular)?;
    wrap_closure(move |args, arena| {
        let path = path.get(args, arena)?;
        match read_document(args[0], arena)?.and_then(|document| path.select(document)) {
            Some(value) if !value.is_absent() && is_accepted(value) => render(value, arena).map(Value::String),
            _ => Ok(Value::Null),
        }
    })
}
