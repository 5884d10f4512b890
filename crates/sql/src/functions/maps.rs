//! Functions of maps. A map is an object, so its keys are strings.

use catchment_value::{Arena, Object, Value};

use super::arrays::read_array;
use super::parameter::Parameter;
use super::regexp::{compile_pattern, split_at_matches};
use super::text::{pieces, string};
use super::{Answer, Builtin, Failed, MANY, check_element_count, expected, lenient, preparing, strict, wrap_closure};

pub(super) static FUNCTIONS: &[Builtin] = &[
    lenient(&["JSON_OBJECT"], 0..=MANY, |args, arena| {
        let (pairs, []) = args.as_chunks() else { return Err("each key needs a value") };
        let mut object = Object::with_capacity(arena, pairs.len());
        for [key, value] in pairs {
            object = object.set(arena, string(*key, arena)?, *value);
        }
        Ok(object.into())
    }),
    strict(&["MAP_KEYS"], 1..=1, |args, arena| Ok(list_keys(read_map(args[0], arena)?, arena))),
    strict(&["MAP_VALUES"], 1..=1, |args, arena| {
        Ok(Value::array(arena, read_map(args[0], arena)?.iter().map(|(_, value)| value)))
    }),
    lenient(&["MAP_UNION"], 1..=MANY, |args, arena| {
        let mut union = None;
        for map in args.iter().filter(|map| !map.is_absent()) {
            let mut entries = read_map(*map, arena)?.iter();
            union = Some(entries.try_fold(union.unwrap_or(Object::EMPTY), |union, (key, value)| {
                insert_entry(union, key, value, arena)
            })?);
        }
        Ok(union.map_or(Value::Null, Value::Object))
    }),
    strict(&["AS_MAP", "MAP_FROM_ARRAYS"], 2..=2, |args, arena| {
        let (keys, values) = (read_array(args[0], arena)?, read_array(args[1], arena)?);
        if keys.len() != values.len() {
            return Err("the arrays of keys and values differ in length");
        }
        let mut entries = keys.iter().zip(values.iter());
        entries
            .try_fold(Object::EMPTY, |map, (key, value)| insert_entry(map, string(key, arena)?, value, arena))
            .map(Value::Object)
    }),
    strict(&["ENTRIES"], 1..=2, |args, arena| {
        let map = read_map(args[0], arena)?;
        match args.get(1) {
            Some(Value::Bool(true)) => list_entries(map.sorted(), ["K", "V"], arena),
            Some(Value::Bool(false)) | None => list_entries(map.iter(), ["K", "V"], arena),
            Some(other) => Err(expected("true or false", *other, arena)),
        }
    }),
    strict(&["MAP_ENTRIES"], 1..=1, |args, arena| {
        list_entries(read_map(args[0], arena)?.iter(), ["key", "value"], arena)
    }),
    strict(&["SPLIT_TO_MAP"], 3..=3, |args, arena| {
        let separator =
            Some(string(args[2], arena)?).filter(|separator| !separator.is_empty()).ok_or("the separator is empty")?;
        let mut entries = pieces(args, arena)?.filter_map(|entry| entry.split_once(separator));
        entries
            .try_fold(Object::EMPTY, |map, (key, value)| insert_entry(map, key, value.into(), arena))
            .map(Value::Object)
    }),
    preparing(&["STR_TO_MAP"], 1..=3, |literals| {
        let entry_separator = Parameter::with_default(literals, 1, ",", compile_pattern)?;
        let key_separator = Parameter::with_default(literals, 2, "=", compile_pattern)?;
        wrap_closure(move |args, arena| {
            let (key_separator, mut map) = (key_separator.get(args, arena)?, Object::EMPTY);
            let entries = split_at_matches(&*entry_separator.get(args, arena)?, args[0], usize::MAX, arena)?;
            for entry in entries.into_iter().filter(|entry| !matches!(entry, Value::String([]))) {
                let parts = split_at_matches(&key_separator, entry, 2, arena)?;
                map = insert_entry(map, string(parts[0], arena)?, parts.get(1).copied().unwrap_or_default(), arena)?;
            }
            Ok(map.into())
        })
    }),
];

fn read_map<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Object<'a>, Failed<'a>> {
    value.as_object().ok_or_else(|| expected("an object", value, arena))
}

fn insert_entry<'a>(
    map: Object<'a>,
    key: &'a str,
    value: Value<'a>,
    arena: &'a Arena,
) -> Result<Object<'a>, Failed<'a>> {
    let map = map.set(arena, key, value);
    check_element_count(map.len(), arena).map(|()| map)
}

pub(super) fn list_keys<'a>(map: Object<'a>, arena: &'a Arena) -> Value<'a> {
    Value::array(arena, map.iter().map(|(key, _)| key.into()))
}

/// An array of objects, each with a key and a value under the two `field_names`.
fn list_entries<'a>(
    entries: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    field_names: [&'static str; 2],
    arena: &'a Arena,
) -> Answer<'a> {
    let mut objects = bumpalo::collections::Vec::new_in(arena.bump());
    for (key, value) in entries {
        objects.push(Value::object(arena, [(field_names[0], key.into()), (field_names[1], value)]));
        check_element_count(objects.len(), arena)?;
    }
    Ok(objects.into())
}
