//! Searching, cutting and joining strings. Each method that is given bytes gives bytes.

use bumpalo::collections::Vec;
use memchr::memmem;

use super::{Args, Call, Library, Outcome, Param};
use crate::{Arena, Value};
use catchment_value::Fallible;

pub(super) fn declare(library: &mut Library) {
    library.section("Strings");
    super::case::declare(library);
    declare_searches(library);
    declare_cuts(library);
    declare_rewrites(library);
}

fn declare_searches(library: &mut Library) {
    library
        .method("has_prefix", "Whether the string starts with another.")
        .param(Param::string("value", "The start."))
        .example(r#"root = this.tail.has_prefix("N1")"#, r#"{"tail":"N14228"}"#, "true")
        .run(|call| Ok(call.target_bytes()?.starts_with(call.bytes(0)).into()));
    library
        .method("has_suffix", "Whether the string ends with another.")
        .param(Param::string("value", "The end."))
        .example(r#"root = this.file.has_suffix(".csv")"#, r#"{"file":"a.json"}"#, "false")
        .run(|call| Ok(call.target_bytes()?.ends_with(call.bytes(0)).into()));
    library
        .method("index_of", "The position in bytes at which another string first occurs, or -1.")
        .param(Param::string("value", "What to look for."))
        .example(r#"root = this.route.index_of("-")"#, r#"{"route":"EWR-IAH"}"#, "3")
        .run(|call| Ok(find(call.arena, call.target_bytes()?, call.bytes(0))?.map_or(Value::Int(-1), Value::from)));
}

fn declare_cuts(library: &mut Library) {
    library
        .method("split", "The parts between each occurrence of a delimiter.")
        .param(Param::string("delimiter", "What separates the parts. Empty splits into characters."))
        .example(r#"root = this.route.split("-")"#, r#"{"route":"EWR-IAH"}"#, r#"["EWR","IAH"]"#)
        .run(split);
    library
        .method("trim", "The string without white space, or other characters, at either end.")
        .param(Param::string("cutset", "The characters to remove in place of white space.").optional())
        .example("root = this.name.trim()", r#"{"name":"  Amy\n"}"#, "Amy")
        .example(r#"root = this.path.trim("/.")"#, r#"{"path":"./a/b/"}"#, "a/b")
        .run(|call| {
            let cutset = call.has(0).then(|| call.str(0)).transpose()?;
            let is_cut =
                |character: char| cutset.map_or(character.is_whitespace(), |cutset| cutset.contains(character));
            let text = call.target_bytes()?;
            call.arena.charge_steps(text.len() / 64 * (1 + cutset.map_or(0, str::len) / 64))?;
            let head = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let text = &text[head.len() - head.trim_start_matches(is_cut).len()..];
            let tail =
                text.utf8_chunks().last().filter(|chunk| chunk.invalid().is_empty()).map_or("", |chunk| chunk.valid());
            Ok(call.like_target(&text[..text.len() - (tail.len() - tail.trim_end_matches(is_cut).len())]))
        });
    library
        .method("trim_prefix", "The string without a given start, if it has it.")
        .param(Param::string("prefix", "The start."))
        .example(r#"root = this.sku.trim_prefix("sku-")"#, r#"{"sku":"sku-17"}"#, "17")
        .run(|call| call.target_bytes().map(|text| call.like_target(text.strip_prefix(call.bytes(0)).unwrap_or(text))));
    library
        .method("trim_suffix", "The string without a given end, if it has it.")
        .param(Param::string("suffix", "The end."))
        .example(r#"root = this.file.trim_suffix(".csv")"#, r#"{"file":"may.csv"}"#, "may")
        .run(|call| call.target_bytes().map(|text| call.like_target(text.strip_suffix(call.bytes(0)).unwrap_or(text))));
}

fn declare_rewrites(library: &mut Library) {
    library
        .method("replace_all", "The string with every occurrence of one text replaced by another.")
        .param(Param::string("old", "What to replace."))
        .param(Param::string("new", "What to put in its place."))
        .example(r#"root = this.day.replace_all("/", "-")"#, r#"{"day":"2013/01/02"}"#, "2013-01-02")
        .run(|call| Ok(call.like_target(replace(call.arena, call.target_bytes()?, call.bytes(0), call.bytes(1))?)));
    library
        .method("replace_all_many", "Makes several replacements, one after another.")
        .param(Param::array("values", "Each text to replace, followed by its replacement."))
        .example(r#"root = this.name.replace_all_many(["ä", "ae", "ß", "ss"])"#, r#"{"name":"Gefäß"}"#, "Gefaess")
        .run_prepared(check_pairs, |call, ()| {
            let (mut text, mut values) =
                (call.target_bytes()?, call.array(0).iter().filter_map(|it| it.as_text(call.arena)));
            while let (Some(old), Some(new)) = (values.next(), values.next()) {
                text = replace(call.arena, text, old, new)?;
            }
            Ok(call.like_target(text))
        });
    library.old_method_name("replace", "replace_all");
    library.old_method_name("replace_many", "replace_all_many");
    library
        .method("repeat", "The string several times over.")
        .param(Param::int("count", "How many times."))
        .example(r#"root = "*".repeat(this.stars)"#, r#"{"stars":3}"#, "***")
        .run_prepared(
            |args| usize::try_from(args.int(0)).map_err(|_| args.fail("`count` cannot be negative")),
            |call, &count| {
                let text = call.target_bytes()?;
                call.arena.check_byte_length(text.len().saturating_mul(count))?;
                Ok(call.like_target(call.arena.bump().alloc_slice_copy(&text.repeat(count))))
            },
        );
    library
        .method("reverse", "The characters of a string, or the bytes of a byte array, from last to first.")
        .example("root = this.word.reverse()", r#"{"word":"café"}"#, "éfac")
        .run(|call| {
            let text = call.target_bytes()?;
            call.arena.check_byte_length(text.len())?;
            let reversed = call.arena.bump().alloc_slice_copy(text);
            if let Value::String(_) = call.target {
                // Each character's bytes are turned twice, and so end up in their order.
                characters(text).fold(0, |start, character| {
                    reversed[start..start + character.len()].reverse();
                    start + character.len()
                });
            }
            reversed.reverse();
            Ok(call.like_target(reversed))
        });
    library
        .method("join", "The strings of an array as one string.")
        .param(Param::string("delimiter", "What goes between them.").default(""))
        .example(r#"root = this.join(", ")"#, r#"["EWR","JFK"]"#, "EWR, JFK")
        .run(|call| {
            let (array, delimiter) = (call.target_array()?, call.bytes(0));
            call.arena.charge_steps(array.len())?;
            let joined = call.arena.build_bytes(|out| {
                for (index, item) in array.iter().enumerate() {
                    out.extend_from_slice(if index == 0 { b"" } else { delimiter });
                    out.extend_from_slice(item.as_bytes().ok_or_else(|| call.wrong_type("only strings", item))?);
                    call.arena.check_byte_length(out.len())?;
                }
                Ok(())
            });
            joined.map(Value::String)
        });
}

/// The position of `needle` in `text`.
pub(super) fn find<'a>(arena: &'a Arena, text: &[u8], needle: &[u8]) -> Fallible<'a, Option<usize>> {
    let found = if let [byte] = needle { memchr::memchr(*byte, text) } else { memmem::find(text, needle) };
    arena.charge_steps(found.unwrap_or(text.len()) / 256)?;
    Ok(found)
}

/// The bytes of each character. A byte that is not UTF-8 counts as one.
pub(super) fn characters(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.utf8_chunks()
        .flat_map(|chunk| chunk.valid().split_inclusive(|_| true).map(str::as_bytes).chain(chunk.invalid().chunks(1)))
}

fn split<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    let (mut text, delimiter) = (call.target_bytes()?, call.bytes(0));
    let mut parts = Vec::with_capacity_in(4, call.arena.bump());
    let mut add = |part| call.arena.check_element_count(parts.len() + 1).map(|()| parts.push(call.like_target(part)));
    if delimiter.is_empty() {
        characters(text).try_for_each(add)?;
    } else {
        while let Some(at) = find(call.arena, text, delimiter)? {
            add(&text[..at])?;
            text = &text[at + delimiter.len()..];
        }
        add(text)?;
    }
    Ok(parts.into())
}

fn replace<'a>(arena: &'a Arena, mut text: &'a [u8], old: &[u8], new: &[u8]) -> Fallible<'a, &'a [u8]> {
    if find(arena, text, old)?.is_none() {
        return Ok(text);
    }
    arena.charge_steps(text.len() / 16)?;
    arena.build_bytes(|out| {
        let mut add = |kept: &[u8]| {
            out.extend_from_slice(kept);
            out.extend_from_slice(new);
            arena.check_byte_length(out.len())
        };
        if old.is_empty() {
            add(b"")?;
            return characters(text).try_for_each(add);
        }
        while let Some(at) = find(arena, text, old)? {
            add(&text[..at])?;
            text = &text[at + old.len()..];
        }
        out.extend_from_slice(text);
        Ok(())
    })
}

fn check_pairs<'a>(args: &Args<'a>) -> Fallible<'a, ()> {
    let values = args.array(0);
    args.arena.charge_steps(values.len())?;
    if !values.len().is_multiple_of(2) {
        return Err(args.fail("`values` must hold a replacement after each text, but its length is odd"));
    }
    let other = values.iter().find(|value| value.as_text(args.arena).is_none());
    other.map_or(Ok(()), |other| Err(args.wrong_type("only strings in `values`", other)))
}
