//! Reading, cutting and joining arrays.

use bumpalo::collections::Vec;

use super::{Args, Call, Library, Outcome, Param, strings};
use crate::{Arena, Array, Value};
use catchment_value::Fallible;

pub(super) fn declare(library: &mut Library) {
    library.section("Arrays and objects");
    declare_reads(library);
    declare_joins(library);
}

fn declare_reads(library: &mut Library) {
    library
        .method("length", "The number of an array's elements, an object's keys or a string's bytes.")
        .example("root = [this.legs.length(), this.city.length()]", r#"{"legs":[1,2],"city":"Malmö"}"#, "[2,6]")
        .run(|call| match call.target {
            Value::String(bytes) | Value::Bytes(bytes) => Ok(bytes.len().into()),
            Value::Array(array) => Ok(array.len().into()),
            Value::Object(object) => Ok(object.len().into()),
            other => Err(call.wrong_type("a string, an array or an object", other)),
        });
    library
        .method("index", "An element of an array, or a byte of a byte array. Fails if there is none.")
        .param(Param::int("index", "Its index, from 0. A negative one counts from the end."))
        .example("root = this.index(-1)", r#"["EWR","ORD","SFO"]"#, "SFO")
        .run(|call| {
            let place = |length: usize| usize::try_from(from_start(call.int(0), length)).unwrap_or(usize::MAX);
            let found = match call.target {
                Value::Array(array) => array.get(place(array.len())),
                Value::Bytes(bytes) => bytes.get(place(bytes.len())).map(|byte| Value::Int((*byte).into())),
                other => return Err(call.wrong_type("an array", other)),
            };
            found.ok_or_else(|| call.fail("the index is out of bounds"))
        });
    library
        .method("slice", "Part of an array, or of a string by its bytes. A negative bound counts from the end.")
        .param(Param::int("low", "The first index."))
        .param(Param::int("high", "The index after the last. Left out, it is the end.").optional())
        .example("root = this.day.slice(0, 7)", r#"{"day":"2013-01-02"}"#, "2013-01")
        .example("root = this.slice(-2)", "[1,2,3]", "[2,3]")
        .run_prepared(check_bounds, |call, ()| slice(call));
    library
        .method("contains", "Whether a string has some text in it, or an array or object has some value.")
        .param(Param::any("value", "What to look for."))
        .example(
            r#"root = [this.tags.contains("new"), this.note.contains("late")]"#,
            r#"{"tags":["new"],"note":"ok"}"#,
            "[true,false]",
        )
        .run(|call| match call.target {
            Value::String(text) | Value::Bytes(text) => {
                Ok(strings::find(call.arena, text, call.value(0).to_text(call.arena)?)?.is_some().into())
            }
            Value::Array(array) => Ok(position(call, array.iter())?.is_some().into()),
            Value::Object(object) => Ok(position(call, object.iter().map(|(_, value)| value))?.is_some().into()),
            other => Err(call.wrong_type("a string, an array or an object", other)),
        });
    library
        .method("find", "The index of the first element that equals a value, or -1.")
        .param(Param::any("value", "What to look for."))
        .example(r#"root = this.find("JFK")"#, r#"["EWR","JFK"]"#, "1")
        .run(|call| Ok(position(call, call.target_array()?.iter())?.map_or(Value::Int(-1), Value::from)));
    library
        .method("find_all", "The indices of all elements that equal a value.")
        .param(Param::any("value", "What to look for."))
        .example("root = this.find_all(0)", "[0,5,0]", "[0,2]")
        .run(|call| {
            let (mut items, mut places, mut next) = (call.target_array()?.iter(), Vec::new_in(call.arena.bump()), 0);
            while let Some(skipped) = position(call, &mut items)? {
                places.push(Value::from(next + skipped));
                next += skipped + 1;
            }
            Ok(places.into())
        });
    library
        .method("enumerated", "Each element as an object with its `index` and its `value`.")
        .example("root = this.enumerated()", r#"["a"]"#, r#"[{"index":0,"value":"a"}]"#)
        .run(|call| {
            let array = call.target_array()?;
            let mut entries = Vec::with_capacity_in(array.len(), call.arena.bump());
            for (index, value) in array.iter().enumerate() {
                call.arena.charge_steps(1)?;
                let value = if let Value::Delete = value { Value::Null } else { value };
                entries.push(Value::object(call.arena, [("index", index.into()), ("value", value)]));
            }
            Ok(entries.into())
        });
}

fn declare_joins(library: &mut Library) {
    library
        .method("append", "The array with more elements at its end.")
        .variadic(Param::any("values", "The new elements."))
        .example("root = this.append(3, [4])", "[1,2]", "[1,2,3,[4]]")
        .run(|call| Ok(extend(call.arena, call.target_array()?, call.values.iter().copied())?.into()));
    library
        .method("concat", "The array, followed by the elements of other arrays.")
        .variadic(Param::array("arrays", "The other arrays."))
        .example("root = this.concat([3], [4, 5])", "[1,2]", "[1,2,3,4,5]")
        .run(|call| {
            let mut others = (0..call.values.len()).map(|index| call.array(index));
            Ok(others.try_fold(call.target_array()?, |array, other| extend(call.arena, array, other.iter()))?.into())
        });
    library
        .method("flatten", "The array with each array in it replaced by its elements. It goes one level deep.")
        .example("root = this.flatten()", "[1,[2,[3]]]", "[1,2,[3]]")
        .run(|call| {
            let array = call.target_array()?;
            let length = array.iter().map(|item| item.as_array().map_or(1, Array::len)).sum();
            call.arena.check_element_count(length)?;
            call.arena.charge_steps(length + array.len())?;
            let mut flat = Vec::with_capacity_in(length, call.arena.bump());
            for item in array.iter() {
                match item {
                    Value::Array(inner) => flat.extend(inner.iter()),
                    _ => flat.push(item),
                }
            }
            Ok(flat.into())
        });
    library
        .method("zip", "An array of the first elements of each array, then one of the second, and so on.")
        .variadic(Param::array("arrays", "One or more other arrays, all as long as this one."))
        .example(
            "root = this.days.zip(this.counts)",
            r#"{"days":["mo","tu"],"counts":[4,7]}"#,
            r#"[["mo",4],["tu",7]]"#,
        )
        .run_prepared(common_length, |call, &length| {
            let array = call.target_array()?;
            if length != Some(array.len()) {
                return Err(call.fail("it needs one or more other arrays, all as long as the first"));
            }
            let mut rows = Vec::with_capacity_in(array.len(), call.arena.bump());
            for (place, first) in array.iter().enumerate() {
                call.arena.charge_steps(call.values.len())?;
                let others = (0..call.values.len()).filter_map(|index| call.array(index).get(place));
                rows.push(Value::array(call.arena, [first].into_iter().chain(others)));
            }
            Ok(rows.into())
        });
}

/// `array` with `items` at its end.
pub(super) fn extend<'a>(
    arena: &'a Arena,
    array: Array<'a>,
    items: impl ExactSizeIterator<Item = Value<'a>>,
) -> Fallible<'a, Array<'a>> {
    arena.check_element_count(array.len() + items.len())?;
    arena.charge_steps(items.len())?;
    Ok(items.fold(array, |array, item| array.push(arena, item)))
}

/// The index of the first of `items` that the call's argument equals.
fn position<'a>(call: &Call<'_, 'a>, items: impl Iterator<Item = Value<'a>>) -> Fallible<'a, Option<usize>> {
    for (place, item) in items.enumerate() {
        call.arena.charge_steps(1)?;
        if call.value(0).equals(item, call.arena)? {
            return Ok(Some(place));
        }
    }
    Ok(None)
}

fn from_start(place: i64, length: usize) -> i64 {
    if place < 0 { place + length as i64 } else { place }
}

fn check_bounds<'a>(args: &Args<'a>) -> Fallible<'a, ()> {
    let is_reversed = args.has(1) && args.int(1) > 0 && args.int(0) >= args.int(1);
    if is_reversed { Err(args.fail("`low` must be below `high`")) } else { Ok(()) }
}

fn slice<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let range = |length: usize| {
        let low = from_start(call.int(0), length).max(0) as usize;
        let high = if call.has(1) { from_start(call.int(1), length).clamp(0, length as i64) as usize } else { length };
        if low <= high { Ok(low..high) } else { Err(call.fail("`low` is past `high`, or past the end")) }
    };
    match call.target {
        Value::String(bytes) | Value::Bytes(bytes) => Ok(call.like_target(&bytes[range(bytes.len())?])),
        Value::Array(array) => {
            call.arena.check_element_count(array.len())?;
            Ok(array.slice(call.arena, range(array.len())?).into())
        }
        other => Err(call.wrong_type("a string or an array", other)),
    }
}

fn common_length<'a>(args: &Args<'a>) -> Fallible<'a, Option<usize>> {
    let mut lengths = (0..args.values.len()).map(|index| args.array(index).len());
    let first = lengths.next();
    if lengths.all(|length| Some(length) == first) { Ok(first) } else { Err(args.fail("the arrays differ in length")) }
}
