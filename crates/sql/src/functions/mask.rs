//! ksqlDB's functions that mask the characters of a string.

use std::ops::Range;

use catchment_value::{Arena, Value};

use super::text::{count, string};
use super::{Answer, Builtin, build_string, lenient};

/// For uppercase letters, lowercase letters, digits and other characters.
const DEFAULT_MASKS: [char; 4] = ['X', 'x', 'n', '-'];

pub(super) static FUNCTIONS: &[Builtin] = &[
    lenient(&["MASK"], 1..=5, |args, arena| mask_range(args[0], &args[1..], |length| 0..length, arena)),
    lenient(&["MASK_LEFT"], 2..=6, |args, arena| mask_part(args, |count, _| 0..count, arena)),
    lenient(&["MASK_RIGHT"], 2..=6, |args, arena| mask_part(args, |count, length| length - count..length, arena)),
    lenient(&["MASK_KEEP_LEFT"], 2..=6, |args, arena| mask_part(args, |count, length| count..length, arena)),
    lenient(&["MASK_KEEP_RIGHT"], 2..=6, |args, arena| mask_part(args, |count, length| 0..length - count, arena)),
];

/// `select_range` takes the second argument, capped at the string's length, and that length.
fn mask_part<'a>(args: &[Value<'a>], select_range: fn(usize, usize) -> Range<usize>, arena: &'a Arena) -> Answer<'a> {
    if args[1].is_absent() {
        return Ok(Value::Null);
    }
    let character_count = count(args[1], arena)?;
    mask_range(args[0], &args[2..], |length| select_range(character_count.min(length), length), arena)
}

/// A null in `mask_arguments` leaves its class of characters unmasked.
fn mask_range<'a>(
    text: Value<'a>,
    mask_arguments: &[Value<'a>],
    select_range: impl FnOnce(usize) -> Range<usize>,
    arena: &'a Arena,
) -> Answer<'a> {
    if text.is_absent() {
        return Ok(Value::Null);
    }
    let (text, mut masks) = (string(text, arena)?, DEFAULT_MASKS.map(Some));
    for (mask, argument) in masks.iter_mut().zip(mask_arguments) {
        *mask = match argument {
            Value::Null => None,
            _ => Some(string(*argument, arena)?.parse().map_err(|_| "a mask must be one character, or null")?),
        };
    }
    let range = select_range(text.chars().count());
    build_string(arena, |output| {
        for (index, character) in text.chars().enumerate() {
            let class = [char::is_uppercase, char::is_lowercase, char::is_numeric]
                .iter()
                .position(|is_member| is_member(character));
            let mask = masks[class.unwrap_or(3)].filter(|_| range.contains(&index));
            output.extend(mask.unwrap_or(character).encode_utf8(&mut [0; 4]).bytes());
        }
    })
}
