//! Functions of values of any type.

use std::cmp::Ordering;

use catchment_value::{Arena, Value};

use super::operators::{Comparison, order};
use super::{Answer, Builtin, MANY, lenient, strict};

pub(super) static FUNCTIONS: &[Builtin] = &[
    lenient(&["NULLIF"], 2..=2, |args, arena| {
        Ok(if Comparison::Equal.apply(args[0], args[1], arena)? == Some(true) { Value::Null } else { args[0] })
    }),
    lenient(&["GREATEST"], 1..=MANY, |args, arena| find_extreme(Ordering::Greater, args.iter().copied(), arena)),
    lenient(&["LEAST"], 1..=MANY, |args, arena| find_extreme(Ordering::Less, args.iter().copied(), arena)),
    strict(&["AS_VALUE"], 1..=1, |args, _| Ok(args[0])),
];

/// The greatest or the least of `values`, without the nulls.
pub(super) fn find_extreme<'a>(
    direction: Ordering,
    values: impl Iterator<Item = Value<'a>>,
    arena: &'a Arena,
) -> Answer<'a> {
    values.filter(|value| !value.is_absent()).try_fold(Value::Null, |best, value| {
        Ok(if best.is_absent() || order(value, best, arena)? == direction { value } else { best })
    })
}
