//! Reading and writing below a value.

use crate::limits::MAX_VALUE_DEPTH;
use crate::{Arena, Key, Object, RuntimeError, Value};
use catchment_value::Fallible;
use catchment_value::stack::with_stack_at;

/// One step of a path: a [`Key`], or text that was worked out at run time.
pub(crate) trait Segment {
    fn name(&self) -> &str;
    fn read<'a>(&self, object: Object<'a>) -> Option<Value<'a>>;
    fn write<'a>(&'a self, arena: &'a Arena, object: Object<'a>, value: Value<'a>) -> Object<'a>;
}

impl Segment for Key {
    fn name(&self) -> &str {
        &self.name
    }

    #[inline(always)]
    fn read<'a>(&self, object: Object<'a>) -> Option<Value<'a>> {
        object.get_key(self)
    }

    fn write<'a>(&'a self, arena: &'a Arena, object: Object<'a>, value: Value<'a>) -> Object<'a> {
        object.set_key(arena, self, value)
    }
}

impl Segment for &str {
    fn name(&self) -> &str {
        self
    }

    fn read<'a>(&self, object: Object<'a>) -> Option<Value<'a>> {
        object.get(self)
    }

    fn write<'a>(&'a self, arena: &'a Arena, object: Object<'a>, value: Value<'a>) -> Object<'a> {
        object.set(arena, self, value)
    }
}

/// Splits a dot path, in which `~1` stands for a dot and `~0` for a tilde.
pub(crate) fn split<'a>(arena: &'a Arena, path: &'a str) -> Fallible<'a, &'a [&'a str]> {
    if !path.bytes().any(|byte| matches!(byte, b'.' | b'~')) {
        return Ok(arena.bump().alloc([path]));
    }
    if path.split('.').count() > MAX_VALUE_DEPTH {
        return Err(RuntimeError::TOO_DEEP);
    }
    let unescape = |segment: &'a str| match segment.contains('~') {
        true => &*arena.bump().alloc_str(&segment.replace("~1", ".").replace("~0", "~")),
        false => segment,
    };
    Ok(bumpalo::collections::Vec::from_iter_in(path.split('.').map(unescape), arena.bump()).into_bump_slice())
}

fn array_index(segment: &impl Segment) -> Option<usize> {
    segment.name().parse::<i64>().ok()?.try_into().ok()
}

/// The value at `path`, if there is one. A `*` fans out over an array.
pub(crate) fn get<'a>(arena: &'a Arena, value: Value<'a>, path: &[impl Segment]) -> Fallible<'a, Option<Value<'a>>> {
    get_at(arena, value, path, 0)
}

fn get_at<'a>(
    arena: &'a Arena,
    mut value: Value<'a>,
    mut path: &[impl Segment],
    depth: usize,
) -> Fallible<'a, Option<Value<'a>>> {
    while let [segment, rest @ ..] = path {
        let child = match value {
            Value::Object(object) => segment.read(object),
            Value::Array(array) if segment.name() == "*" => {
                if depth > MAX_VALUE_DEPTH {
                    return Err(RuntimeError::TOO_DEEP);
                }
                arena.charge_steps(array.len())?;
                let mut found = bumpalo::collections::Vec::with_capacity_in(array.len(), arena.bump());
                for item in array.iter() {
                    found.extend(with_stack_at(depth, || get_at(arena, item, rest, depth + 1))?);
                }
                return Ok((!found.is_empty()).then(|| found.into()));
            }
            Value::Array(array) => array_index(segment).and_then(|index| array.get(index)),
            _ => None,
        };
        let Some(child) = child else { return Ok(None) };
        (value, path) = (child, rest);
    }
    Ok(Some(value))
}

/// Why a write below a value is impossible.
pub(crate) enum PathError<'a> {
    /// The path leads through this scalar.
    Scalar(Value<'a>),
    /// The path leads into an array, by a segment that names no element.
    NoSuchElement,
}

/// `target` with `value` at `path`. Missing parents are made, and `-` appends to an array.
///
/// The caller keeps `path` within the depth limit.
pub(crate) fn set<'a>(
    arena: &'a Arena,
    target: Value<'a>,
    path: &'a [impl Segment],
    value: Value<'a>,
) -> Result<Value<'a>, PathError<'a>> {
    let [segment, rest @ ..] = path else { return Ok(value) };
    let set_below = |child| with_stack_at(rest.len(), || set(arena, child, rest, value));
    match target {
        Value::Object(object) => {
            let child = segment.read(object).filter(|child| !matches!(child, Value::Null));
            Ok(segment.write(arena, object, set_below(child.unwrap_or(Object::EMPTY.into()))?).into())
        }
        Value::Array(array) if segment.name() == "-" => Ok(array.push(arena, set_below(Object::EMPTY.into())?).into()),
        Value::Array(array) => {
            let index = array_index(segment).filter(|&index| index < array.len()).ok_or(PathError::NoSuchElement)?;
            let mut items = array.to_vec(arena);
            items[index] = set_below(items[index])?;
            Ok(items.into())
        }
        scalar => Err(PathError::Scalar(scalar)),
    }
}

/// `target` without what is at `path`, or `None` if nothing is there.
///
/// The caller keeps `path` within the depth limit.
pub(crate) fn delete<'a>(arena: &'a Arena, target: Value<'a>, path: &'a [impl Segment]) -> Option<Value<'a>> {
    let [segment, rest @ ..] = path else { return Some(Value::Delete) };
    let delete_below = |child| with_stack_at(rest.len(), || delete(arena, child, rest));
    match target {
        Value::Object(object) => Some(segment.write(arena, object, delete_below(segment.read(object)?)?).into()),
        Value::Array(array) => {
            let index = array_index(segment)?;
            let child = delete_below(array.get(index)?)?;
            let mut items = array.to_vec(arena);
            match child {
                Value::Delete => _ = items.remove(index),
                child => items[index] = child,
            }
            Some(items.into())
        }
        _ => None,
    }
}
