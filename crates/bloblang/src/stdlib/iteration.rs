//! Methods that evaluate a lambda for each element.

use bumpalo::collections::Vec;

use super::objects::entry;
use super::{Call, Library, Outcome, Param};
use crate::{Object, Value};
use catchment_value::Fallible;

pub(super) fn declare(library: &mut Library) {
    library.section("Arrays and objects");
    declare_transforms(library);
    declare_tests(library);
}

fn declare_transforms(library: &mut Library) {
    library
        .method("map_each", "Replaces each element of an array, or each value of an object. `deleted()` removes it.")
        .param(Param::query("query", "The replacement. From an object it is given the member's `key` and `value`."))
        .example("root = this.map_each(n -> n * 2)", "[1,2]", "[2,4]")
        .example("root = this.map_each(member -> member.value.length())", r#"{"a":"xyz"}"#, r#"{"a":3}"#)
        .run(|call| {
            rebuild(call, |result| match result {
                Value::Nothing => Fate::Kept,
                Value::Delete => Fate::Dropped,
                _ => Fate::Replaced,
            })
        });
    library
        .method("filter", "The elements of an array, or the members of an object, for which a test gives true.")
        .param(Param::query("test", "The test. From an object it is given the member's `key` and `value`."))
        .example("root = this.filter(delay -> delay > 15)", "[4,20,33]", "[20,33]")
        .example("root = this.filter(member -> member.value != null)", r#"{"a":1,"b":null}"#, r#"{"a":1}"#)
        .run(|call| rebuild(call, |result| if let Value::Bool(true) = result { Fate::Kept } else { Fate::Dropped }));
    library
        .method("map_each_key", "Replaces each key of an object. Fails if two become the same.")
        .param(Param::query("query", "The new key, from the old."))
        .example("root = this.map_each_key(key -> key.lowercase())", r#"{"ID":7}"#, r#"{"id":7}"#)
        .run(|call| {
            let object = call.target_object()?;
            let mut renamed = Object::with_capacity(call.arena, object.len());
            for (key, value) in object.iter() {
                let key = match call.query(0, key.into())? {
                    Value::Nothing => key,
                    new @ Value::String(_) => new.as_str().ok_or_else(|| call.fail("a key is not valid UTF-8"))?,
                    other => return Err(call.wrong_type("a string for the key", other)),
                };
                renamed = super::objects::add_new(call, renamed, key, value)?;
            }
            Ok(renamed.into())
        });
    library
        .method("fold", "Combines the elements of an array into one value, from first to last.")
        .param(Param::any("initial", "The tally before the first element."))
        .param(Param::query("query", "The next tally. It is given the `tally` so far and the element's `value`."))
        .example("root = this.fold(1, step -> step.tally * step.value)", "[2,3,4]", "24")
        .run(|call| {
            call.target_array()?.iter().try_fold(call.value(0), |tally, value| {
                call.query(1, Value::object(call.arena, [("tally", tally), ("value", value)]))
            })
        });
}

fn declare_tests(library: &mut Library) {
    let test = || Param::query("test", "The test, which must give a bool.");
    library
        .method("all", "Whether a test holds for every element. For an empty array it is false.")
        .param(test())
        .example("root = this.all(age -> age >= 18)", "[21,17]", "false")
        .run(|call| {
            let array = call.target_array()?;
            Ok((!array.is_empty() && first_where(call, array.iter(), false)?.is_none()).into())
        });
    library
        .method("any", "Whether a test holds for some element.")
        .param(test())
        .example("root = this.any(age -> age < 18)", "[21,17]", "true")
        .run(|call| Ok(first_where(call, call.target_array()?.iter(), true)?.is_some().into()));
    let query = || Param::query("query", "The test, which must give a bool.");
    library
        .method("find_by", "The index of the first element for which a test holds, or -1.")
        .param(query())
        .example("root = this.find_by(delay -> delay > 15)", "[4,20,33]", "1")
        .run(|call| Ok(first_where(call, call.target_array()?.iter(), true)?.map_or(Value::Int(-1), Value::from)));
    library
        .method("find_all_by", "The indices of all elements for which a test holds.")
        .param(query())
        .example("root = this.find_all_by(delay -> delay > 15)", "[4,20,33]", "[1,2]")
        .run(|call| {
            let mut places = Vec::new_in(call.arena.bump());
            for (place, item) in call.target_array()?.iter().enumerate() {
                places.extend(holds(call, item)?.then_some(Value::from(place)));
            }
            Ok(places.into())
        });
}

/// Whether the call's query, which must give a bool, holds for `value`.
pub(super) fn holds<'a>(call: &mut Call<'_, 'a>, value: Value<'a>) -> Fallible<'a, bool> {
    let result = call.query(0, value)?;
    result.as_bool().ok_or_else(|| call.wrong_type("a bool from the test", result))
}

fn first_where<'a>(
    call: &mut Call<'_, 'a>,
    items: impl Iterator<Item = Value<'a>>,
    wanted: bool,
) -> Fallible<'a, Option<usize>> {
    for (place, item) in items.enumerate() {
        if holds(call, item)? == wanted {
            return Ok(Some(place));
        }
    }
    Ok(None)
}

/// What the query's result means for a value.
enum Fate {
    Kept,
    Replaced,
    Dropped,
}

/// Builds an array or object from the target's values and the query's result for each.
#[inline]
fn rebuild<'a>(call: &mut Call<'_, 'a>, fate: impl Fn(Value<'a>) -> Fate) -> Outcome<'a> {
    let arena = call.arena;
    match call.target {
        Value::Array(array) => {
            let (mut items, mut length) = (bumpalo::vec![in arena.bump(); Value::Null; array.len()], 0);
            for old in array.iter() {
                let result = call.query(0, old)?;
                let slot = &mut items[length];
                match fate(result) {
                    Fate::Kept => *slot = old.copy_by_words(),
                    Fate::Replaced => *slot = result.copy_by_words(),
                    Fate::Dropped => continue,
                }
                length += 1;
            }
            items.truncate(length);
            Ok(items.into())
        }
        Value::Object(object) => {
            let mut members = Object::with_capacity(arena, object.len());
            for (key, old) in object.iter() {
                let result = call.query(0, entry(arena, key, old))?;
                match fate(result) {
                    Fate::Kept => members = members.set(arena, key, old),
                    Fate::Replaced => members = members.set(arena, key, result),
                    Fate::Dropped => {}
                }
            }
            Ok(members.into())
        }
        other => Err(call.wrong_type("an array or an object", other)),
    }
}
