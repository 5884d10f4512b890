//! Functions of arrays. Positions count from 1.

use std::cmp::Ordering;
use std::collections::HashSet;

use bumpalo::collections::Vec as ArenaVec;
use catchment_value::stored::encode_key;
use catchment_value::{Arena, Array, RuntimeError, Value};

use super::general::find_extreme;
use super::numbers::whole;
use super::operators::{Comparison, order};
use super::text::{join, read_bytes};
use super::{
    Answer, Builtin, Failed, InvalidArgument, MANY, check_element_count, expected, lenient, preparing, strict,
    wrap_closure,
};

pub(super) static FUNCTIONS: &[Builtin] = &[
    lenient(&["JSON_ARRAY"], 0..=MANY, |args, arena| Ok(Value::array(arena, args.iter().copied()))),
    strict(&["CARDINALITY", "ARRAY_LENGTH"], 1..=1, |args, arena| match args[0] {
        Value::Object(object) => Ok(object.len().into()),
        array => Ok(read_array(array, arena)?.len().into()),
    }),
    strict(&["ARRAY_CONTAINS"], 2..=2, |args, arena| {
        Ok(find_position(read_array(args[0], arena)?, args[1], arena).is_some().into())
    }),
    strict(&["ARRAY_POSITION"], 2..=2, |args, arena| {
        Ok(find_position(read_array(args[0], arena)?, args[1], arena).map_or(0, |index| index + 1).into())
    }),
    strict(&["ARRAY_MAX"], 1..=1, |args, arena| {
        find_extreme(Ordering::Greater, read_array(args[0], arena)?.iter(), arena)
    }),
    strict(&["ARRAY_MIN"], 1..=1, |args, arena| {
        find_extreme(Ordering::Less, read_array(args[0], arena)?.iter(), arena)
    }),
    strict(&["ELEMENT"], 1..=1, |args, arena| match read_array(args[0], arena)? {
        array if array.len() > 1 => Err("the array has more than one element"),
        array => Ok(array.get(0).unwrap_or_default()),
    }),
    strict(&["ARRAY_JOIN"], 1..=3, |args, arena| {
        let separator = args.get(1).map_or(Ok(&b","[..]), |separator| read_bytes(*separator, arena))?;
        let mut elements = read_array(args[0], arena)?.to_vec(arena);
        if let Some(null_replacement) = args.get(2) {
            elements.iter_mut().filter(|element| element.is_absent()).for_each(|element| *element = *null_replacement);
        }
        join(separator, &elements, arena)
    }),
    strict(&["ARRAY_CONCAT"], 1..=MANY, |args, arena| Ok(concatenate_arrays(args, arena)?.into())),
    lenient(&["ARRAY_APPEND"], 2..=2, |args, arena| match args[0] {
        Value::Null => Ok(Value::Null),
        array => Ok(concatenate_arrays(&[array, Value::array(arena, [args[1]])], arena)?.into()),
    }),
    lenient(&["ARRAY_PREPEND"], 2..=2, |args, arena| match args[0] {
        Value::Null => Ok(Value::Null),
        array => Ok(concatenate_arrays(&[Value::array(arena, [args[1]]), array], arena)?.into()),
    }),
    lenient(&["ARRAY_REMOVE"], 2..=2, |args, arena| match args[0] {
        Value::Null => Ok(Value::Null),
        array => Ok(Value::array(
            arena,
            read_array(array, arena)?.iter().filter(|element| !is_same(*element, args[1], arena)),
        )),
    }),
    strict(&["ARRAY_REVERSE"], 1..=1, |args, arena| Ok(Value::array(arena, read_array(args[0], arena)?.iter().rev()))),
    strict(&["ARRAY_DISTINCT"], 1..=1, |args, arena| select_distinct(args, |_| true, arena)),
    strict(&["ARRAY_UNION"], 2..=2, |args, arena| select_distinct(args, |_| true, arena)),
    strict(&["ARRAY_INTERSECT"], 2..=2, |args, arena| {
        let others = collect_identities(args[1], arena)?;
        select_distinct(&args[..1], |identity| others.contains(identity), arena)
    }),
    strict(&["ARRAY_EXCEPT"], 2..=2, |args, arena| {
        let others = collect_identities(args[1], arena)?;
        select_distinct(&args[..1], |identity| !others.contains(identity), arena)
    }),
    preparing(&["ARRAY_SORT"], 1..=3, |literals| {
        let direction = literals.get(1).copied().flatten();
        direction.map(read_direction).transpose().map_err(|reason| InvalidArgument::new(reason).with_index(1))?;
        wrap_closure(sort_array)
    }),
    strict(&["SLICE", "ARRAY_SLICE"], 2..=3, |args, arena| {
        let array = read_array(args[0], arena)?;
        let length = array.len() as i64;
        let read_position = |position| {
            whole(position, arena).map(|position| if position < 0 { position + length + 1 } else { position.max(1) })
        };
        let end = args.get(2).map_or(Ok(length), |end| read_position(*end))?.clamp(0, length);
        let start = (read_position(args[1])? - 1).clamp(0, end);
        Ok(array.slice(arena, start as usize..end as usize).into())
    }),
    strict(&["GENERATE_SERIES"], 2..=3, |args, arena| {
        let (start, end) = (i128::from(whole(args[0], arena)?), i128::from(whole(args[1], arena)?));
        let step = i128::from(args.get(2).map_or(Ok(1), |step| whole(*step, arena))?);
        let length = (end - start + step).checked_div(step).ok_or("the step cannot be 0")?.max(0);
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        check_element_count(length, arena)?;
        Ok(Value::array(arena, (0..length).map(|index| Value::Int((start + index as i128 * step) as i64))))
    }),
];

pub(super) fn read_array<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Array<'a>, Failed<'a>> {
    value.as_array().ok_or_else(|| expected("an array", value, arena))
}

/// Equality under which null equals null, and values of different types are unequal.
fn is_same<'a>(left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> bool {
    match (left, right) {
        (Value::Null, Value::Null) => true,
        (Value::Array(_), Value::Array(_))
        | (Value::Object(_), Value::Object(_))
        | (Value::Bytes(_), Value::Bytes(_)) => left.equals(right, arena).unwrap_or(false),
        _ if left.is_number() != right.is_number() => false,
        _ => Comparison::Equal.apply(left, right, arena) == Ok(Some(true)),
    }
}

/// The index of the first element that is the same as `needle`.
pub(super) fn find_position<'a>(array: Array<'a>, needle: Value<'a>, arena: &'a Arena) -> Option<usize> {
    array.iter().position(|element| is_same(element, needle, arena))
}

fn concatenate_arrays<'a>(arrays: &[Value<'a>], arena: &'a Arena) -> Result<ArenaVec<'a, Value<'a>>, Failed<'a>> {
    let length = arrays.iter().map(|array| Ok(read_array(*array, arena)?.len())).sum::<Result<usize, Failed<'a>>>()?;
    check_element_count(length, arena)?;
    let mut elements = ArenaVec::with_capacity_in(length, arena.bump());
    elements.extend(arrays.iter().filter_map(|array| array.as_array()).flat_map(Array::iter));
    Ok(elements)
}

/// A value's type and its canonical bytes.
type Identity<'a> = (&'static str, Option<&'a [u8]>);

fn compute_identity<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Identity<'a>, Failed<'a>> {
    arena.check_cpu_time().map_err(RuntimeError::text)?;
    Ok((value.described(), encode_key(value, arena).map_err(|error| arena.join(&[&error.to_string()]))?))
}

fn collect_identities<'a>(array: Value<'a>, arena: &'a Arena) -> Result<HashSet<Identity<'a>>, Failed<'a>> {
    read_array(array, arena)?.iter().map(|element| compute_identity(element, arena)).collect()
}

/// The first occurrence of each element of `arrays` for which `is_selected` holds.
fn select_distinct<'a>(
    arrays: &[Value<'a>],
    is_selected: impl Fn(&Identity<'a>) -> bool,
    arena: &'a Arena,
) -> Answer<'a> {
    let (mut seen, mut selected) = (HashSet::new(), ArenaVec::new_in(arena.bump()));
    for element in concatenate_arrays(arrays, arena)? {
        let identity = compute_identity(element, arena)?;
        if is_selected(&identity) && seen.insert(identity) {
            selected.push(element);
        }
    }
    Ok(selected.into())
}

/// Whether the order is ascending. ksqlDB gives it as a string, and Flink as a bool.
fn read_direction(direction: Value<'_>) -> Result<bool, Failed<'static>> {
    match direction {
        Value::Bool(is_ascending) => Ok(is_ascending),
        Value::String(name) if name.eq_ignore_ascii_case(b"ASC") => Ok(true),
        Value::String(name) if name.eq_ignore_ascii_case(b"DESC") => Ok(false),
        _ => Err("the order must be 'ASC', 'DESC', true or false"),
    }
}

fn sort_array<'a>(args: &[Value<'a>], arena: &'a Arena) -> Answer<'a> {
    let is_ascending = args.get(1).map_or(Ok(true), |direction| read_direction(*direction))?;
    let puts_nulls_first = match args[1..] {
        [_, flag] => flag.as_bool().ok_or_else(|| expected("true or false", flag, arena))?,
        [Value::Bool(true)] => true,
        _ => false,
    };
    let array = read_array(args[0], arena)?;
    let mut elements = ArenaVec::from_iter_in(array.iter().filter(|element| !element.is_absent()), arena.bump());
    // The sort panics unless the order is total, which strings beside timestamps would break.
    for element in &elements {
        order(*element, elements[0], arena)?;
        if matches!(element, Value::String(_)) != matches!(elements[0], Value::String(_)) {
            return Err("cannot sort strings together with timestamps");
        }
    }
    elements.sort_by(|left, right| {
        let ascending = order(*left, *right, arena).unwrap_or(Ordering::Equal);
        if is_ascending { ascending } else { ascending.reverse() }
    });
    let null_count = array.len() - elements.len();
    elements.resize(array.len(), Value::Null);
    if puts_nulls_first {
        elements.rotate_right(null_count);
    }
    Ok(elements.into())
}
