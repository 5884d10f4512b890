//! Regular expressions, in RE2's syntax.

mod dialect;
mod pattern;

use std::sync::Arc;

pub use pattern::{Match, Pattern, ReplacementPiece};

use super::{Args, Call, Library, Outcome, Param};
use crate::{Object, Value};
use catchment_value::Fallible;

pub(super) fn declare(library: &mut Library) {
    library.section("Regular expressions");
    let pattern = Param::string("pattern", "In RE2's syntax. Triple quotes save doubling each backslash.");
    library
        .method("re_match", "Whether a pattern matches anywhere in the string.")
        .param(pattern.clone())
        .example(r#"root = this.tail.re_match("^N[0-9]+")"#, r#"{"tail":"N14228"}"#, "true")
        .run_prepared(Pattern::from_args, |call, pattern| {
            Ok(pattern.is_match(call.arena, call.target_bytes()?)?.into())
        });
    library
        .method("re_find_all", "Every match of a pattern.")
        .param(pattern.clone())
        .example(r#"root = this.note.re_find_all("[A-Z]{3}")"#, r#"{"note":"EWR to IAH"}"#, r#"["EWR","IAH"]"#)
        .run_prepared(Pattern::from_args, |call, pattern| collect(call, pattern, false, |found| group_text(found, 0)));
    library
        .method("re_find_all_submatch", "For every match of a pattern, an array of the match and its groups.")
        .param(pattern.clone())
        .example(
            r#"root = this.seats.re_find_all_submatch("""(\d+)(\w)""")"#,
            r#"{"seats":"7A 12C"}"#,
            r#"[["7A","7","A"],["12C","12","C"]]"#,
        )
        .run_prepared(Pattern::from_args, |call, pattern| {
            collect(call, pattern, true, |found| {
                Value::array(call.arena, (0..pattern.names.len()).map(|number| group_text(found, number)))
            })
        });
    library
        .method(
            "re_find_object",
            "The groups of the first match by name or number, or an empty object. `0` is the whole match.",
        )
        .param(pattern.clone())
        .example(
            r#"root = this.seat.re_find_object("(?P<row>[0-9]+)(.)")"#,
            r#"{"seat":"7A"}"#,
            r#"{"0":"7A","row":"7","2":"A"}"#,
        )
        .run_prepared(Pattern::from_args, |call, pattern| {
            let mut first = Value::Object(Object::EMPTY);
            pattern.each_match(call.arena, call.target_bytes()?, true, |found| {
                first = groups_by_name(call, pattern, found);
                Ok(false)
            })?;
            Ok(first)
        });
    library
        .method("re_find_all_object", "What `re_find_object` gives, for every match.")
        .param(pattern.clone())
        .example(
            r#"root = this.tags.re_find_all_object("@(?P<name>[a-z]+)").map_each(tag -> tag.name)"#,
            r#"{"tags":"@amy @bo"}"#,
            r#"["amy","bo"]"#,
        )
        .run_prepared(Pattern::from_args, |call, pattern| {
            collect(call, pattern, true, |found| groups_by_name(call, pattern, found))
        });
    library
        .method("re_replace_all", "The string with every match of a pattern replaced.")
        .param(pattern)
        .param(Param::string(
            "value",
            "The replacement. `$1` or `${name}` stands for a group, and `$$` for a dollar sign.",
        ))
        .example(r#"root = this.day.re_replace_all("""(\d+)/(\d+)""", "$2.$1.")"#, r#"{"day":"12/31"}"#, "31.12.")
        .run_prepared(Replacement::from_args, |call, replacement| replacement.apply(call));
    library.old_method_name("re_replace", "re_replace_all");
}

fn group_text<'a>(found: &Match<'_, 'a>, number: usize) -> Value<'a> {
    Value::String(found.group(number).unwrap_or_default())
}

fn groups_by_name<'a>(call: &Call<'_, 'a>, pattern: &Pattern, found: &Match<'_, 'a>) -> Value<'a> {
    let names = pattern.names.iter().map(|name| &*call.arena.bump().alloc_str(name));
    Value::object(
        call.arena,
        names.enumerate().map(|(number, name)| (name, call.like_target(found.group(number).unwrap_or_default()))),
    )
}

fn collect<'a>(
    call: &Call<'_, 'a>,
    pattern: &Pattern,
    wants_groups: bool,
    make: impl Fn(&Match<'_, 'a>) -> Value<'a>,
) -> Outcome<'a> {
    let mut items = bumpalo::collections::Vec::new_in(call.arena.bump());
    pattern.each_match(call.arena, call.target_bytes()?, wants_groups, |found| {
        items.push(make(found));
        call.arena.check_element_count(items.len()).map(|()| true)
    })?;
    Ok(items.into())
}

struct Replacement {
    pattern: Arc<Pattern>,
    pieces: Vec<ReplacementPiece>,
}

impl Replacement {
    fn from_args<'a>(args: &Args<'a>) -> Fallible<'a, Self> {
        let (pattern, mut rest, mut pieces) = (Pattern::from_args(args)?, args.bytes(1), Vec::new());
        let mut text = Vec::new();
        while let Some(&byte) = rest.split_off_first() {
            match reference(rest).filter(|_| byte == b'$') {
                Some((name, length)) => {
                    args.arena.charge_steps(100 + pattern.names.len())?;
                    let is_meant =
                        |number: &usize| pattern.names[*number] == name || itoa::Buffer::new().format(*number) == name;
                    pieces.push((std::mem::take(&mut text), (0..pattern.names.len()).filter(is_meant).collect()));
                    rest = &rest[length..];
                }
                None => {
                    text.push(byte);
                    rest = rest.strip_prefix(b"$").filter(|_| byte == b'$').unwrap_or(rest);
                }
            }
        }
        pieces.push((text, Vec::new()));
        Ok(Self { pattern, pieces })
    }

    fn apply<'a>(&self, call: &Call<'_, 'a>) -> Outcome<'a> {
        self.pattern.replace_all(call.arena, call.target_bytes()?, &self.pieces).map(Value::String)
    }
}

/// The `name` or `{name}` at the start of `text`, and its length there.
fn reference(text: &[u8]) -> Option<(&str, usize)> {
    let inside = text.strip_prefix(b"{").unwrap_or(text);
    let length =
        inside.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_' || !byte.is_ascii()).count();
    let name = inside[..length]
        .utf8_chunks()
        .next()?
        .valid()
        .split(|next: char| !next.is_alphanumeric() && next != '_')
        .next()?;
    let braces = if inside.len() == text.len() { 0 } else { inside[name.len()..].starts_with(b"}").then_some(2)? };
    (!name.is_empty()).then_some((name, name.len() + braces))
}
