//! Functions of strings. They count characters, from 1.

use std::iter::successors;

use bumpalo::collections::Vec as ArenaVec;
use catchment_bloblang::stdlib::shared::capitalize;
use catchment_value::limits::{MAX_BYTES, MAX_ELEMENTS};
use catchment_value::{Arena, RuntimeError, Value, cpu_time};

use super::numbers::whole;
use super::{Answer, Builtin, Failed, MANY, expected, lenient, strict};

pub(super) static FUNCTIONS: &[Builtin] = &[
    strict(&["||"], 2..=MANY, |args, arena| join(b"", args, arena)),
    lenient(&["CONCAT"], 1..=MANY, |args, arena| join(b"", args, arena)),
    lenient(&["CONCAT_WS"], 2..=MANY, |args, arena| match args[0] {
        Value::Null => Ok(Value::Null),
        separator => join(string(separator, arena)?.as_bytes(), &args[1..], arena),
    }),
    strict(&["LOWER", "LCASE"], 1..=1, |args, arena| {
        recase(args[0], <[u8]>::make_ascii_lowercase, str::to_lowercase, arena)
    }),
    strict(&["UPPER", "UCASE"], 1..=1, |args, arena| {
        recase(args[0], <[u8]>::make_ascii_uppercase, str::to_uppercase, arena)
    }),
    strict(&["LENGTH", "LEN", "CHAR_LENGTH", "CHARACTER_LENGTH"], 1..=1, |args, arena| {
        Ok(string(args[0], arena)?.chars().count().into())
    }),
    strict(&["TRIM", "BTRIM"], 1..=2, |args, arena| {
        Ok(string(args[0], arena)?.trim_matches(build_trim_predicate(args, arena)?).into())
    }),
    strict(&["LTRIM"], 1..=2, |args, arena| {
        Ok(string(args[0], arena)?.trim_start_matches(build_trim_predicate(args, arena)?).into())
    }),
    strict(&["RTRIM"], 1..=2, |args, arena| {
        Ok(string(args[0], arena)?.trim_end_matches(build_trim_predicate(args, arena)?).into())
    }),
    strict(&["SUBSTRING", "SUBSTR"], 2..=3, |args, arena| {
        let text = string(args[0], arena)?;
        let skipped = match whole(args[1], arena)? {
            start @ ..0 => text.chars().count().saturating_sub(start.unsigned_abs() as usize),
            start => (start as usize).saturating_sub(1),
        };
        let rest = split(text, skipped).1;
        Ok(args.get(2).map_or(Ok(rest), |length| count(*length, arena).map(|length| split(rest, length).0))?.into())
    }),
    strict(&["LEFT"], 2..=2, |args, arena| Ok(split(string(args[0], arena)?, count(args[1], arena)?).0.into())),
    strict(&["RIGHT"], 2..=2, |args, arena| {
        let text = string(args[0], arena)?;
        Ok(split(text, text.chars().count().saturating_sub(count(args[1], arena)?)).1.into())
    }),
    strict(&["STRPOS"], 2..=2, |args, arena| {
        let text = string(args[0], arena)?;
        Ok(text.find(string(args[1], arena)?).map_or(0, |at| text[..at].chars().count() + 1).into())
    }),
    strict(&["CONTAINS"], 2..=2, |args, arena| Ok(string(args[0], arena)?.contains(string(args[1], arena)?).into())),
    strict(&["STARTS_WITH"], 2..=2, |args, arena| {
        Ok(string(args[0], arena)?.starts_with(string(args[1], arena)?).into())
    }),
    strict(&["ENDS_WITH"], 2..=2, |args, arena| Ok(string(args[0], arena)?.ends_with(string(args[1], arena)?).into())),
    strict(&["REPLACE"], 3..=3, |args, arena| {
        let (text, old, new) = (string(args[0], arena)?, string(args[1], arena)?, string(args[2], arena)?);
        if old.is_empty() {
            return Ok(args[0]);
        }
        allow(text.matches(old).count().saturating_mul(new.len()))?;
        Ok(Value::string_in(arena, &text.replace(old, new)))
    }),
    strict(&["REVERSE"], 1..=1, |args, arena| {
        Ok(Value::string_in(arena, &string(args[0], arena)?.chars().rev().collect::<String>()))
    }),
    strict(&["REPEAT"], 2..=2, |args, arena| {
        let (text, times) = (string(args[0], arena)?, count(args[1], arena)?);
        allow(text.len().saturating_mul(times))?;
        Ok(Value::string_in(arena, &text.repeat(times)))
    }),
    strict(&["LPAD"], 2..=3, |args, arena| pad(args, arena).map(|(text, fill)| arena.join(&[&fill, text]).into())),
    strict(&["RPAD"], 2..=3, |args, arena| pad(args, arena).map(|(text, fill)| arena.join(&[text, &fill]).into())),
    strict(&["SPLIT"], 2..=2, |args, arena| match pieces(args, arena)? {
        pieces if pieces.clone().nth(MAX_ELEMENTS).is_some() => Err("the result would have too many elements"),
        pieces => Ok(Value::array(arena, pieces.map(Value::from))),
    }),
    strict(&["SPLIT_PART"], 3..=3, |args, arena| {
        let index = count(args[2], arena)?.checked_sub(1).ok_or("the first part is at 1")?;
        Ok(pieces(args, arena)?.nth(index).unwrap_or_default().into())
    }),
    strict(&["SPLIT_INDEX"], 3..=3, |args, arena| {
        let Ok(index) = usize::try_from(whole(args[2], arena)?) else { return Ok(Value::Null) };
        Ok(match (args[0], args[1]) {
            (Value::String([]), _) => Value::Null,
            (Value::String(text), Value::String([separator])) => {
                text.split(|byte| byte == separator).nth(index).map_or(Value::Null, Value::String)
            }
            _ => pieces(args, arena)?.nth(index).map_or(Value::Null, Value::from),
        })
    }),
    strict(&["INSTR"], 2..=4, |args, arena| {
        let start = args.get(2).map_or(Ok(1), |start| whole(*start, arena))?;
        let occurrence = args.get(3).map_or(Ok(1), |occurrence| count(*occurrence, arena))?;
        find_occurrence(string(args[0], arena)?, string(args[1], arena)?, start, occurrence)
    }),
    strict(&["LOCATE"], 2..=3, |args, arena| {
        let start = args.get(2).map_or(Ok(1), |start| whole(*start, arena))?;
        find_occurrence(string(args[1], arena)?, string(args[0], arena)?, start.max(1), 1)
    }),
    strict(&["OVERLAY"], 3..=4, |args, arena| {
        let (before, rest) = split(string(args[0], arena)?, read_start_index(args[2], arena)?);
        let replacement = string(args[1], arena)?;
        let length = args.get(3).map_or(Ok(replacement.chars().count()), |length| count(*length, arena))?;
        join(b"", &[before, replacement, split(rest, length).1].map(Value::from), arena)
    }),
    strict(&["INITCAP"], 1..=1, |args, arena| {
        capitalize(arena, string(args[0], arena)?.as_bytes()).map(Value::String).map_err(RuntimeError::text)
    }),
    strict(&["CHR"], 1..=1, |args, arena| {
        let character = u32::try_from(whole(args[0], arena)?).ok().and_then(char::from_u32);
        Ok(character.map_or(Value::Null, |character| Value::string_in(arena, character.encode_utf8(&mut [0; 4]))))
    }),
    strict(&["ASCII"], 1..=1, |args, arena| {
        Ok(Value::Int(string(args[0], arena)?.chars().next().map_or(0, u32::from).into()))
    }),
    lenient(&["ELT"], 2..=MANY, |args, arena| {
        if args[0].is_absent() {
            return Ok(Value::Null);
        }
        let selected =
            usize::try_from(whole(args[0], arena)?).ok().filter(|index| *index > 0).and_then(|index| args.get(index));
        selected
            .filter(|value| !value.is_absent())
            .map_or(Ok(Value::Null), |value| string(*value, arena).map(Value::from))
    }),
];

/// The bytes of a string. Unlike [`string`], it does not validate them as UTF-8.
#[inline]
pub(super) fn read_bytes<'a>(value: Value<'a>, arena: &'a Arena) -> Result<&'a [u8], Failed<'a>> {
    if let Value::String(bytes) = value { Ok(bytes) } else { string(value, arena).map(str::as_bytes) }
}

/// Converts a position, which counts from 1, to an index.
fn read_start_index<'a>(position: Value<'a>, arena: &'a Arena) -> Result<usize, Failed<'a>> {
    usize::try_from(whole(position, arena)?)
        .ok()
        .and_then(|start| start.checked_sub(1))
        .ok_or("the first character is at 1")
}

/// The position of an occurrence of `needle`, or 0. A negative `start` searches backwards from that character.
/// Occurrences may overlap, which makes the search quadratic, so it stops once the CPU time limit is exceeded.
fn find_occurrence<'a>(text: &str, needle: &str, start: i64, occurrence: usize) -> Answer<'a> {
    if start == 0 || occurrence == 0 {
        return Err("the start position and the occurrence count from 1");
    }
    let skipped = start.unsigned_abs() as usize - 1;
    let found = if start > 0 {
        let find_from = |from: usize| Some(from + text.get(from..)?.find(needle)?);
        let first = find_from(text.len() - split(text, skipped).1.len());
        let find_next = |index: &usize| find_from(index + text[*index..].chars().next()?.len_utf8());
        successors(first, find_next).take_while(|_| !cpu_time::is_expired()).nth(occurrence - 1)
    } else {
        let first = split(text, text.chars().count().saturating_sub(skipped)).0.rfind(needle);
        let find_next =
            |index: &usize| text[..text.floor_char_boundary((index + needle.len()).checked_sub(1)?)].rfind(needle);
        successors(first, find_next).take_while(|_| !cpu_time::is_expired()).nth(occurrence - 1)
    };
    Ok(found.map_or(0, |index| text[..index].chars().count() + 1).into())
}

pub(crate) fn string<'a>(value: Value<'a>, arena: &'a Arena) -> Result<&'a str, Failed<'a>> {
    match value {
        Value::String(_) | Value::Time(_) | Value::Date(_) => {
            str::from_utf8(render(value, arena)?).map_err(|_| "the string is not UTF-8")
        }
        _ => Err(expected("a string", value, arena)),
    }
}

/// A string's own text, and the JSON of anything else, without quotes.
#[inline]
pub(crate) fn render<'a>(value: Value<'a>, arena: &'a Arena) -> Result<&'a [u8], Failed<'a>> {
    match value {
        Value::String(text) => Ok(text),
        Value::Time(_) | Value::Date(_) | Value::Bytes(_) => value.to_json(arena).map(|json| &json[1..json.len() - 1]),
        _ => value.to_json(arena),
    }
    .map_err(|error| error.text())
}

fn allow(length: usize) -> Result<(), Failed<'static>> {
    if length > MAX_BYTES { Err("the result would be longer than 128 MiB") } else { Ok(()) }
}

pub(super) fn count<'a>(value: Value<'a>, arena: &'a Arena) -> Result<usize, Failed<'a>> {
    usize::try_from(whole(value, arena)?).map_err(|_| "a count cannot be negative")
}

/// Splits after so many characters.
fn split(text: &str, characters: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at))
}

/// Skips nulls.
#[inline(always)]
pub(super) fn join<'a>(separator: &[u8], parts: &[Value<'a>], arena: &'a Arena) -> Answer<'a> {
    let known = parts.iter().filter_map(|part| part.as_bytes()).map(<[u8]>::len).sum();
    allow(known)?;
    let mut joined = ArenaVec::with_capacity_in(known, arena.bump());
    for (index, part) in parts.iter().filter(|part| !matches!(part, Value::Null)).enumerate() {
        if index > 0 && !separator.is_empty() {
            joined.extend_from_slice_copy(separator);
        }
        joined.extend_from_slice_copy(render(*part, arena)?);
        allow(joined.len())?;
    }
    Ok(Value::String(joined.into_bump_slice()))
}

#[inline(always)]
fn recase<'a>(value: Value<'a>, ascii: fn(&mut [u8]), unicode: fn(&str) -> String, arena: &'a Arena) -> Answer<'a> {
    match value {
        Value::String(text) if text.is_ascii() => {
            let copy = arena.bump().alloc_slice_copy(text);
            ascii(copy);
            Ok(Value::String(copy))
        }
        _ => Ok(Value::string_in(arena, &unicode(string(value, arena)?))),
    }
}

/// Matches the characters to trim: those of the second argument, or else white space. Trimming takes time in proportion
/// to both lengths multiplied, so it stops once the CPU time limit is exceeded.
fn build_trim_predicate<'a>(
    args: &[Value<'a>],
    arena: &'a Arena,
) -> Result<impl Fn(char) -> bool + use<'a>, Failed<'a>> {
    let listed = args.get(1).map(|listed| string(*listed, arena)).transpose()?;
    Ok(move |character: char| {
        listed.map_or(character.is_whitespace(), |listed| listed.contains(character) && !cpu_time::is_expired())
    })
}

/// The text, cut to the length, and what fills the rest.
fn pad<'a>(args: &[Value<'a>], arena: &'a Arena) -> Result<(&'a str, String), Failed<'a>> {
    let (length, fill) = (count(args[1], arena)?, args.get(2).map_or(Ok(" "), |fill| string(*fill, arena))?);
    allow(length)?;
    let text = split(string(args[0], arena)?, length).0;
    Ok((text, fill.chars().cycle().take(length - text.chars().count()).collect()))
}

pub(super) fn pieces<'a>(args: &[Value<'a>], arena: &'a Arena) -> Result<std::str::Split<'a, &'a str>, Failed<'a>> {
    match string(args[1], arena)? {
        "" => Err("the separator is empty"),
        separator => Ok(string(args[0], arena)?.split(separator)),
    }
}
