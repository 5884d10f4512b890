//! Gives a script's JSON result back the types that JSON lacks, wherever the script has left a value unchanged.

use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Value};

/// `edited` with each decimal, date, timestamp and byte array of `original` that it has unchanged at the same path.
///
/// Returns `None` if there is none.
pub(crate) fn restore_types<'a>(
    original: Value<'a>,
    edited: Value<'a>,
    arena: &'a Arena,
    depth: usize,
) -> Option<Value<'a>> {
    let restore_child = |original, edited| with_stack_at(depth, || restore_types(original, edited, arena, depth + 1));
    match (original, edited) {
        (Value::Object(original), Value::Object(edited)) => {
            let restored = edited.iter().filter_map(|(key, it)| Some((key, restore_child(original.get(key)?, it)?)));
            restored
                .fold(None, |object, (key, value)| Some(object.unwrap_or(edited).set(arena, key, value)))
                .map(Value::Object)
        }
        (Value::Array(original), Value::Array(edited)) => {
            let mut items = None;
            for (index, (original, item)) in original.iter().zip(edited.iter()).enumerate() {
                if let Some(restored) = restore_child(original, item) {
                    items.get_or_insert_with(|| edited.to_vec(arena))[index] = restored;
                }
            }
            items.map(Value::from)
        }
        (Value::Decimal(_), _) => original.compare_numbers(edited)??.is_eq().then_some(original),
        (Value::Date(_) | Value::Time(_) | Value::Bytes(_), Value::String(_)) => {
            (original.to_json(arena).ok()? == edited.to_json(arena).ok()?).then_some(original)
        }
        _ => None,
    }
}
