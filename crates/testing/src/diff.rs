//! How two values differ.

use std::fmt;

use catchment_value::stack::with_stack;
use catchment_value::{Arena, Value};
use serde::Serialize;
use serde_json::value::RawValue;

/// One place where two values differ. A side that lacks it has `None`.
#[derive(Serialize)]
pub(crate) struct Change {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Box<RawValue>>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.before.iter().try_for_each(|value| writeln!(f, "- {}: {value}", self.path))?;
        self.after.iter().try_for_each(|value| writeln!(f, "+ {}: {value}", self.path))
    }
}

/// Bytes as one line of JSON, if a mapping would read them as JSON.
pub(crate) fn compact_json(bytes: &[u8]) -> Option<String> {
    let arena = Arena::new();
    format_json(Value::parse_json(&arena, bytes).ok()?, &arena)
}

fn format_json<'a>(value: Value<'a>, arena: &'a Arena) -> Option<String> {
    String::from_utf8(value.to_json(arena).ok()?.to_vec()).ok()
}

/// Bytes as text, with escapes where they are not UTF-8.
pub(crate) fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
}

/// The differences between two JSON documents at `path`. The order of keys is none, and neither is `2.0` against `2`.
pub(crate) fn compare_json(path: &str, before: &str, after: &str) -> Vec<Change> {
    let (arena, mut changes) = (Arena::new(), Vec::new());
    let [before, after] = [before, after].map(|json| Value::parse_json(&arena, json.as_bytes()).unwrap_or(json.into()));
    collect_changes(path, Some(before), Some(after), &arena, &mut changes);
    changes
}

fn collect_changes<'a>(
    path: &str,
    before: Option<Value<'a>>,
    after: Option<Value<'a>>,
    arena: &'a Arena,
    changes: &mut Vec<Change>,
) {
    let mut compare_child =
        |path: String, before, after| with_stack(|| collect_changes(&path, before, after, arena, changes));
    match (before, after) {
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for (key, _) in before.iter().chain(after.iter().filter(|(key, _)| before.get(key).is_none())) {
                compare_child(below(path, key), before.get(key), after.get(key));
            }
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            for index in 0..before.len().max(after.len()) {
                compare_child(format!("{path}.{index}"), before.get(index), after.get(index));
            }
        }
        (Some(before), Some(after)) if are_scalars_equal(before, after, arena) => {}
        _ => {
            let [before, after] = [before, after].map(|value| RawValue::from_string(format_json(value?, arena)?).ok());
            changes.push(Change { path: path.to_owned(), before, after });
        }
    }
}

/// Numbers compare by their digits, so that a float's rounding hides no difference between decimals.
fn are_scalars_equal<'a>(before: Value<'a>, after: Value<'a>, arena: &'a Arena) -> bool {
    let before = before.to_decimal(arena).map_or(before, Value::Decimal);
    before.type_name() == after.type_name() && before.equals(after, arena) == Ok(true)
}

/// The path of a key, as Bloblang writes it.
fn below(path: &str, key: &str) -> String {
    let dot = if path == "@" { "" } else { "." };
    let is_plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { format!("{path}{dot}{key}") } else { format!("{path}{dot}{}", serde_json::Value::from(key)) }
}

/// The lines from the first that differs to the last, quoted so that white space shows.
pub(crate) fn lines(before: &str, after: &str) -> String {
    let (before, after): (Vec<_>, Vec<_>) =
        (before.split_inclusive('\n').collect(), after.split_inclusive('\n').collect());
    let head = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
    let tail = before[head..].iter().rev().zip(after[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    let side = |sign: char, all: &[&str]| {
        let numbered = (head + 1..).zip(&all[head..all.len() - tail]);
        numbered.map(|(number, line)| format!("{sign} line {number}: {line:?}\n")).collect::<String>()
    };
    side('-', &before) + &side('+', &after)
}
