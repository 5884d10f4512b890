//! Reading, narrowing and merging objects.

use bumpalo::collections::Vec;

use super::arrays::extend;
use super::{Call, Library, Outcome, Param};
use crate::limits::MAX_VALUE_DEPTH;
use crate::path;
use crate::{Arena, Array, Object, RuntimeError, Value};
use catchment_value::Fallible;
use catchment_value::stack::with_stack_at;

pub(super) fn declare(library: &mut Library) {
    library.section("Arrays and objects");
    declare_reads(library);
    declare_reshapes(library);
    declare_merges(library);
}

fn dot_path(name: &'static str) -> Param {
    Param::string(name, "Keys and indexes with dots between them. In a key, `~1` is a dot and `~0` a tilde.")
}

fn declare_reads(library: &mut Library) {
    library
        .method("get", "The value at a path that is worked out at run time, or null.")
        .param(dot_path("path"))
        .example(
            r#"root = this.get("names." + this.language)"#,
            r#"{"language":"sv","names":{"sv":"Göteborg"}}"#,
            "Göteborg",
        )
        .run(|call| Ok(path::get(call.arena, call.target, call.path(0)?)?.unwrap_or_default()));
    library
        .method("exists", "Whether there is a value at a path, even null.")
        .param(dot_path("path"))
        .example(r#"root = [this.exists("a.b"), this.exists("a.c")]"#, r#"{"a":{"b":null}}"#, "[true,false]")
        .run(|call| Ok(path::get(call.arena, call.target, call.path(0)?)?.is_some().into()));
    library
        .method("keys", "An object's keys, sorted.")
        .example("root = this.keys()", r#"{"b":1,"a":2}"#, r#"["a","b"]"#)
        .run(|call| list_members(call, |key, _| key.into()));
    library
        .method("values", "An object's values, in the order of its sorted keys.")
        .example("root = this.values()", r#"{"b":1,"a":2}"#, "[2,1]")
        .run(|call| list_members(call, |_, value| value));
    library
        .method("key_values", "Each member of an object as an object with its `key` and `value`, sorted by key.")
        .example("root = this.key_values()", r#"{"a":2}"#, r#"[{"key":"a","value":2}]"#)
        .run(|call| list_members(call, |key, value| entry(call.arena, key, value)));
}

fn declare_reshapes(library: &mut Library) {
    library
        .method("with", "An object with only the given paths.")
        .variadic(dot_path("paths"))
        .example(
            r#"root = this.with("id", "to.city")"#,
            r#"{"id":7,"card":1,"to":{"city":"Erie","zip":2}}"#,
            r#"{"id":7,"to":{"city":"Erie"}}"#,
        )
        .run(|call| {
            let paths =
                (0..call.values.len()).map(|index| call.path(index)).collect::<Result<std::vec::Vec<_>, _>>()?;
            Ok(with(call.arena, call.target_object()?, &paths)?.into())
        });
    library
        .method("without", "An object without the given paths.")
        .variadic(dot_path("paths"))
        .example(
            r#"root = this.without("card", "to.zip")"#,
            r#"{"id":7,"card":1,"to":{"city":"Erie","zip":2}}"#,
            r#"{"id":7,"to":{"city":"Erie"}}"#,
        )
        .run(|call| {
            let mut object = call.target_object()?;
            for index in 0..call.values.len() {
                object = without(call.arena, object, call.path(index)?);
            }
            Ok(object.into())
        });
    library
        .method("explode", "A copy of the object for each element of the array, or value of the object, at a path.")
        .param(dot_path("path"))
        .example(
            r#"root = this.explode("leg")"#,
            r#"{"id":7,"leg":["a","b"]}"#,
            r#"[{"id":7,"leg":"a"},{"id":7,"leg":"b"}]"#,
        )
        .run(explode);
    library
        .method("collapse", "One flat object whose keys are the dot paths of all values. Fails if two are the same.")
        .param(Param::bool("include_empty", "Whether empty arrays and objects are kept.").default(false))
        .example(
            "root = this.collapse()",
            r#"{"to":{"legs":["a","b"]},"tags":[]}"#,
            r#"{"to.legs.0":"a","to.legs.1":"b"}"#,
        )
        .run(|call| match call.target {
            Value::Array(_) | Value::Object(_) => Ok(collapse(call, Object::EMPTY, "", call.target, 0)?.into()),
            other => Err(call.wrong_type("an array or an object", other)),
        });
}

fn declare_merges(library: &mut Library) {
    let other = || Param::any("with", "The other object. An array is given its elements, or the value itself.");
    library
        .method("assign", "Merges another object in, at every depth. Where both have a key, the other's value wins.")
        .param(other())
        .example(
            r#"root = {"size": 1, "ui": {"dark": false}}.assign(this)"#,
            r#"{"ui":{"dark":true}}"#,
            r#"{"size":1,"ui":{"dark":true}}"#,
        )
        .run(|call| merge_into_target(call, |_, _, new| Ok(new)));
    library
        .method("merge", "Merges another object in, at every depth. Where both have a key, its values form an array.")
        .param(other())
        .example(
            r#"root = this.merge({"tag": "late", "gate": 4})"#,
            r#"{"tag":"new"}"#,
            r#"{"tag":["new","late"],"gate":4}"#,
        )
        .run(|call| merge_into_target(call, collect));
    library
        .method("squash", "Merges an array of objects into one, as `merge` does.")
        .example("root = this.squash()", r#"[{"a":1},{"a":2,"b":3}]"#, r#"{"a":[1,2],"b":3}"#)
        .run(|call| {
            let array = call.target_array()?;
            call.arena.charge_steps(array.len())?;
            let mut objects = array.iter().filter_map(Value::as_object);
            Ok(objects.try_fold(Object::EMPTY, |all, next| merge(call.arena, all, next, collect, 0))?.into())
        });
}

/// A member as lambdas see it.
pub(super) fn entry<'a>(arena: &'a Arena, key: &'a str, value: Value<'a>) -> Value<'a> {
    Value::object(arena, [("key", key.into()), ("value", value)])
}

/// `object` with one more member. Fails where that would replace one.
pub(super) fn add_new<'a>(
    call: &Call<'_, 'a>,
    object: Object<'a>,
    key: &'a str,
    value: Value<'a>,
) -> Fallible<'a, Object<'a>> {
    call.arena.check_element_count(object.len() + 1)?;
    if object.get(key).is_some() {
        return Err(call.fail("two keys would be the same, and one value would be lost"));
    }
    Ok(object.set(call.arena, key, value))
}

fn list_members<'a>(call: &Call<'_, 'a>, item: impl Fn(&'a str, Value<'a>) -> Value<'a>) -> Outcome<'a> {
    let members = call.target_object()?.sorted();
    let mut items = Vec::with_capacity_in(members.len(), call.arena.bump());
    for (key, value) in members {
        call.arena.charge_steps(1)?;
        items.push(item(key, value));
    }
    Ok(items.into())
}

fn with<'a>(arena: &'a Arena, object: Object<'a>, paths: &[&[&str]]) -> Fallible<'a, Object<'a>> {
    arena.charge_steps(object.len())?;
    let mut kept = Object::with_capacity(arena, paths.len());
    for (key, mut value) in object.iter() {
        let mut below = paths.iter().filter(|path| path[0] == key).map(|path| &path[1..]).peekable();
        if below.peek().is_none() {
            continue;
        }
        let below: std::vec::Vec<_> = below.filter(|rest| !rest.is_empty()).collect();
        if let (Value::Object(inner), Some(longest)) = (value, below.iter().map(|rest| rest.len()).max()) {
            value = with_stack_at(longest, || with(arena, inner, &below))?.into();
        }
        kept = kept.set(arena, key, value);
    }
    Ok(kept)
}

fn without<'a>(arena: &'a Arena, object: Object<'a>, path: &[&'a str]) -> Object<'a> {
    match *path {
        [] => object,
        [key] => object.remove(arena, key),
        [key, ref rest @ ..] => match object.get(key) {
            Some(Value::Object(inner)) => {
                object.set(arena, key, with_stack_at(rest.len(), || without(arena, inner, rest)).into())
            }
            _ => object,
        },
    }
}

fn explode<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    let (arena, path) = (call.arena, call.path(0)?);
    call.target_object()?;
    let copy_with = |item| {
        arena.charge_steps(1)?;
        Fallible::Ok(path::set(arena, call.target, path, item).unwrap_or(call.target))
    };
    match path::get(arena, call.target, path)?.unwrap_or_default() {
        Value::Array(array) => {
            let mut copies = Vec::with_capacity_in(array.len(), arena.bump());
            for item in array.iter() {
                copies.push(copy_with(item)?);
            }
            Ok(copies.into())
        }
        Value::Object(object) => {
            let mut copies = Object::with_capacity(arena, object.len());
            for (key, item) in object.iter() {
                copies = copies.set(arena, key, copy_with(item)?);
            }
            Ok(copies.into())
        }
        other => Err(call.wrong_type("an array or an object at the path", other)),
    }
}

fn collapse<'a>(
    call: &Call<'_, 'a>,
    flat: Object<'a>,
    path: &'a str,
    value: Value<'a>,
    depth: usize,
) -> Fallible<'a, Object<'a>> {
    if depth > MAX_VALUE_DEPTH {
        return Err(RuntimeError::TOO_DEEP);
    }
    call.arena.charge_steps(1)?;
    let below = |flat, key: &str, child| {
        call.arena.check_byte_length(path.len() + key.len())?;
        let path = call.arena.join(&[path, if path.is_empty() { "" } else { "." }, key]);
        with_stack_at(depth, || collapse(call, flat, path, child, depth + 1))
    };
    match value {
        Value::Object(object) if !(object.is_empty() && call.bool(0)) => {
            object.iter().try_fold(flat, |flat, (key, child)| below(flat, key, child))
        }
        Value::Array(array) if !(array.is_empty() && call.bool(0)) => {
            let mut items = array.iter().enumerate();
            items.try_fold(flat, |flat, (index, child)| below(flat, itoa::Buffer::new().format(index), child))
        }
        _ => add_new(call, flat, path, value),
    }
}

/// Settles a key that two objects both have, from its old and its new value.
type Clash = for<'a> fn(&'a Arena, Value<'a>, Value<'a>) -> Outcome<'a>;

fn collect<'a>(arena: &'a Arena, old: Value<'a>, new: Value<'a>) -> Outcome<'a> {
    let array = old.as_array().unwrap_or_else(|| Array::from_vec(bumpalo::vec![in arena.bump(); old]));
    match new {
        Value::Array(items) => extend(arena, array, items.iter()),
        item => extend(arena, array, [item].into_iter()),
    }
    .map(Value::from)
}

fn merge_into_target<'a>(call: &Call<'_, 'a>, clash: Clash) -> Outcome<'a> {
    match (call.target, call.value(0)) {
        (Value::Array(_), other) => collect(call.arena, call.target, other),
        (Value::Object(object), Value::Object(other)) => Ok(merge(call.arena, object, other, clash, 0)?.into()),
        (Value::Object(_), _) => Ok(call.target),
        (other, _) => Err(call.wrong_type("an object or an array", other)),
    }
}

fn merge<'a>(
    arena: &'a Arena,
    mut merged: Object<'a>,
    other: Object<'a>,
    clash: Clash,
    depth: usize,
) -> Fallible<'a, Object<'a>> {
    if depth >= MAX_VALUE_DEPTH {
        return Err(RuntimeError::TOO_DEEP);
    }
    for (key, new) in other.iter() {
        arena.charge_steps(1)?;
        let value = match (merged.get(key), new) {
            (Some(Value::Object(old)), Value::Object(new)) => {
                with_stack_at(depth, || merge(arena, old, new, clash, depth + 1))?.into()
            }
            (Some(old), _) => clash(arena, old, new)?,
            (None, _) => arena.check_element_count(merged.len() + 1).map(|()| new)?,
        };
        merged = merged.set(arena, key, value);
    }
    Ok(merged)
}
