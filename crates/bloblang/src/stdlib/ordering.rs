//! Sorting, and removing repeats.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::iteration::holds;
use super::{Call, Library, Outcome, Param};
use crate::{Number, Value};
use catchment_value::{Decimal, Fallible};

pub(super) fn declare(library: &mut Library) {
    library.section("Arrays and objects");
    library
        .method("sort", "An array of numbers, of strings, or of timestamps and dates, in rising order. Equal elements keep their order.")
        .param(Param::query("compare", "Whether `left` goes before `right`, for any other order.").optional())
        .example("root = this.sort()", "[3,1,2]", "[1,2,3]")
        .example("root = this.sort(pair -> pair.left > pair.right)", "[3,1,2]", "[3,2,1]")
        .run(|call| {
            if !call.has_query(0) {
                return sort_by_keys(call, |_, item| Ok(item));
            }
            let mut items = call.target_array()?.to_vec(call.arena);
            merge_sort(&mut items, &mut |&left, &right| {
                holds(call, Value::object(call.arena, [("left", left), ("right", right)]))
            })?;
            Ok(items.into())
        });
    library
        .method(
            "sort_by",
            "An array in the rising order of a number, string, timestamp or date that is computed from each element.",
        )
        .param(Param::query("query", "What to sort an element by."))
        .example("root = this.sort_by(city -> city.length())", r#"["Houston","Erie"]"#, r#"["Erie","Houston"]"#)
        .run(|call| sort_by_keys(call, |call, item| call.query(0, item)));
    library
        .method("unique", "An array of numbers and strings without its repeats. The first of each stays.")
        .param(Param::query("emit", "The number or string by which to compare an element.").optional())
        .example("root = this.unique()", r#"[1,"1",1.0,2]"#, r#"[1,"1",2]"#)
        .example("root = this.unique(code -> code.lowercase())", r#"["UA","ua"]"#, r#"["UA"]"#)
        .run(unique);
}

#[derive(Clone, Copy)]
enum SortKey<'a> {
    Number(Value<'a>),
    Text(&'a [u8]),
    Instant(i64, u32),
}

fn sort_by_keys<'a>(
    call: &mut Call<'_, 'a>,
    key_of: impl Fn(&mut Call<'_, 'a>, Value<'a>) -> Outcome<'a>,
) -> Outcome<'a> {
    let array = call.target_array()?;
    if array.len() < 2 {
        return Ok(call.target);
    }
    call.arena.charge_steps(array.len())?;
    let mut keyed = Vec::with_capacity(array.len());
    for (index, item) in array.iter().enumerate() {
        let key = key_of(call, item)?;
        // Benthos looks at the type of every key but the first.
        if index > 0 && matches!(key, Value::Narrow(_)) {
            return Err(call.fail("cannot sort by a narrow cast; use int64() or float64()"));
        }
        let sort_key = match key {
            Value::String(text) | Value::Bytes(text) => SortKey::Text(text),
            _ if key.is_decimal() || key.as_f64().is_some() => SortKey::Number(key),
            _ if let Some(time) = key.as_time() => SortKey::Instant(time.seconds, time.nanos),
            _ => return Err(call.wrong_type("a number or a string to sort by", key)),
        };
        keyed.push((sort_key, index));
    }
    merge_sort(&mut keyed, &mut |left, right| match (left.0, right.0) {
        (SortKey::Number(left), SortKey::Number(right)) => {
            Ok(left.compare_numbers(right) == Some(Some(Ordering::Less)))
        }
        (SortKey::Text(left), SortKey::Text(right)) => {
            call.arena.charge_steps(left.len().min(right.len()) / 256)?;
            Ok(left < right)
        }
        (SortKey::Instant(seconds, nanos), SortKey::Instant(right_seconds, right_nanos)) => {
            Ok((seconds, nanos) < (right_seconds, right_nanos))
        }
        (SortKey::Instant(..), _) | (_, SortKey::Instant(..)) => {
            Err(call.fail("cannot sort timestamps with other types"))
        }
        _ => Err(call.fail("cannot sort numbers and strings together")),
    })?;
    Ok(Value::array(call.arena, keyed.iter().map(|(_, index)| array.get(*index).unwrap_or_default())))
}

/// A stable sort. The standard one may panic where a comparison is inconsistent, and cannot stop at an error.
fn merge_sort<'a, T: Copy>(
    items: &mut [T],
    is_less: &mut impl FnMut(&T, &T) -> Fallible<'a, bool>,
) -> Fallible<'a, ()> {
    // Go also sorts up to twelve by insertion, so short arrays agree with Benthos even under `<=`.
    if items.len() <= 12 {
        for sorted in 1..items.len() {
            let mut at = sorted;
            while at > 0 && is_less(&items[at], &items[at - 1])? {
                items.swap(at, at - 1);
                at -= 1;
            }
        }
        return Ok(());
    }
    let middle = items.len() / 2;
    merge_sort(&mut items[..middle], is_less)?;
    merge_sort(&mut items[middle..], is_less)?;
    let (mut next, mut right) = (0, middle);
    let left_half = items[..middle].to_vec();
    for left in left_half {
        while right < items.len() && is_less(&items[right], &left)? {
            items[next] = items[right];
            (next, right) = (next + 1, right + 1);
        }
        items[next] = left;
        next += 1;
    }
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Whole(i128),
    /// A number that neither a 64-bit integer nor a float holds.
    Digits(&'a str),
    FloatBits(u64),
    Text(&'a [u8]),
}

/// The identity that an equal integer or float has.
fn identify_decimal(decimal: Decimal<'_>) -> Identity<'_> {
    match (decimal.to_i128().filter(|whole| Number::from_i128(*whole).is_some()), decimal.to_f64()) {
        (Some(whole), _) => Identity::Whole(whole),
        (_, Some(float)) if decimal.scale() > 0 && decimal.is_float_lossless() => Identity::FloatBits(float.to_bits()),
        _ => Identity::Digits(decimal.as_str()),
    }
}

fn unique<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    let array = call.target_array()?;
    call.arena.charge_steps(array.len())?;
    let mut seen = HashSet::with_capacity_and_hasher(array.len(), foldhash::fast::RandomState::default());
    let mut kept = bumpalo::collections::Vec::with_capacity_in(array.len(), call.arena.bump());
    for item in array.iter() {
        let key = if call.has_query(0) { call.query(0, item)? } else { item };
        let identity = match (key.as_number(), key.as_text(call.arena)) {
            (Some(number), _) => number.whole().map_or(Identity::FloatBits(number.to_f64().to_bits()), Identity::Whole),
            _ if let Some(digits) = key.as_big_integer() => Identity::Digits(digits),
            _ if let Value::Decimal(decimal) = key => identify_decimal(decimal.normalize()),
            (_, Some(text)) => call.arena.charge_steps(text.len() / 256).map(|()| Identity::Text(text))?,
            _ => return Err(call.wrong_type("a number or a string to compare by", key)),
        };
        kept.extend(seen.insert(identity).then_some(item));
    }
    Ok(kept.into())
}
