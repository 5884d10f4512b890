//! Escapes for HTML, URLs and Go's string literals, and file paths.

use std::io::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use unicode_general_category::{GeneralCategory, get_general_category};

use super::{Call, Library, Outcome};
use crate::escapes::{CONTROL_ESCAPES, read_escape};
use crate::{Arena, Value};

const RESERVED_IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
pub(super) const RESERVED_IN_SEGMENT: &AsciiSet =
    &RESERVED_IN_QUERY.remove(b'$').remove(b'&').remove(b'+').remove(b'=').remove(b':').remove(b'@');
pub(super) const BAD_PERCENT: &str = "a `%` is not followed by two hexadecimal digits";

pub(super) fn declare(library: &mut Library) {
    library.section("Escapes and paths");
    library
        .method("escape_html", "The string with `<`, `>`, `&` and both quotes as HTML entities.")
        .example("root = this.text.escape_html()", r#"{"text":"<b>R&D"}"#, "&lt;b&gt;R&amp;D")
        .run(|call| rewrite(call, escape_html));
    library
        .method("unescape_html", "The string with each HTML entity as its character.")
        .example("root = this.text.unescape_html()", r#"{"text":"caf&eacute; &#38; bar"}"#, "café & bar")
        .run(|call| rewrite(call, unescape_html));
    library
        .method("escape_url_query", "The string made safe as a key or value in a URL's query.")
        .example("root = this.search.escape_url_query()", r#"{"search":"fish & chips"}"#, "fish+%26+chips")
        .run(|call| rewrite(call, escape_url_query));
    library
        .method("unescape_url_query", "Undoes `escape_url_query`.")
        .example("root = this.search.unescape_url_query()", r#"{"search":"fish+%26+chips"}"#, "fish & chips")
        .run(|call| unescape_target(call, true));
    library
        .method("escape_url_path", "The string made safe as one segment of a URL's path.")
        .example("root = this.name.escape_url_path()", r#"{"name":"AC/DC live"}"#, "AC%2FDC%20live")
        .run(|call| {
            rewrite(call, |text, out| {
                percent_encode(text, RESERVED_IN_SEGMENT).for_each(|piece| out.extend(piece.as_bytes()))
            })
        });
    library
        .method("unescape_url_path", "Undoes `escape_url_path`. A `+` stays as it is.")
        .example("root = this.name.unescape_url_path()", r#"{"name":"C++%20notes"}"#, "C++ notes")
        .run(|call| unescape_target(call, false));
    library
        .method("quote", "The string in double quotes, with Go's escapes for what cannot be printed.")
        .example("root = this.text.quote()", r#"{"text":"a\tb\u0000"}"#, r#""a\tb\x00""#)
        .run(|call| rewrite(call, |text, out| quote(text, '"', false, out)));
    library
        .method("unquote", "The text of a Go literal in double quotes, single quotes or backticks.")
        .example("root = content().unquote()", r#""\x41\u00e9""#, "Aé")
        .run(|call| {
            let (text, invalid) = (call.target_text()?, || call.fail("the text is not a valid quoted string"));
            call.arena.build_bytes(|out| unquote(text, out).ok_or_else(invalid)).map(Value::String)
        });
    library
        .method("filepath_join", "An array of strings as one path, without needless `/`, `.` and `..`.")
        .example("root = this.filepath_join()", r#"["/data/","in/../out","a.csv"]"#, "/data/out/a.csv")
        .run(join_path);
    library
        .method("filepath_split", "A path's directory, with its last `/`, and its file name.")
        .example("root = this.path.filepath_split()", r#"{"path":"/data/a.csv"}"#, r#"["/data/","a.csv"]"#)
        .run(|call| {
            let path = call.target_text()?;
            let (directory, name) = path.split_at(memchr::memrchr(b'/', path).map_or(0, |at| at + 1));
            Ok(Value::array(call.arena, [directory, name].map(Value::String)))
        });
}

fn rewrite<'a>(call: &Call<'_, 'a>, write: impl FnOnce(&[u8], &mut Vec<u8>)) -> Outcome<'a> {
    let text = call.target_text()?;
    call.arena.write_bytes(|out| write(text, out)).map(Value::String)
}

fn escape_html(text: &[u8], out: &mut Vec<u8>) {
    for byte in text {
        match byte {
            b'<' => out.extend(b"&lt;"),
            b'>' => out.extend(b"&gt;"),
            b'&' => out.extend(b"&amp;"),
            b'\'' => out.extend(b"&#39;"),
            b'"' => out.extend(b"&#34;"),
            _ => out.push(*byte),
        }
    }
}

fn unescape_html(text: &[u8], out: &mut Vec<u8>) {
    let unescaped = |part| htmlize::unescape_bytes_in(part, htmlize::Context::General);
    let mut done = 0;
    for at in memchr::memmem::find_iter(text, b"&#") {
        // Go keeps a reference of one digit that has no semicolon, and takes one of none that has.
        let (written, length) = match text[at + 2..] {
            [b'0'..=b'9', b'0'..=b'9' | b';', ..] => continue,
            [b'0'..=b'9', ..] => (&text[at..at + 3], 3),
            [b'x' | b'X', b';', ..] => ("\u{fffd}".as_bytes(), 4),
            _ => continue,
        };
        out.extend(unescaped(&text[done..at]).iter().chain(written));
        done = at + length;
    }
    out.extend(&*unescaped(&text[done..]));
}

fn unescape_target<'a>(call: &Call<'_, 'a>, is_query: bool) -> Outcome<'a> {
    call.arena.charge_steps(call.target_text()?.len() / 16)?;
    unescape_url(call.arena, call.target_text()?, is_query).map(Value::String).ok_or_else(|| call.fail(BAD_PERCENT))
}

/// Writes `text` as a key or value of a URL's query.
pub fn escape_url_query(text: &[u8], out: &mut Vec<u8>) {
    percent_encode(text, RESERVED_IN_QUERY)
        .for_each(|piece| out.extend(if piece == "%20" { "+" } else { piece }.as_bytes()));
}

/// Decodes each `%xx`, and in a query each `+`.
pub fn unescape_url<'a>(arena: &'a Arena, text: &'a [u8], is_query: bool) -> Option<&'a [u8]> {
    let is_escape = |at: usize| text.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    if memchr::memchr2(b'%', b'+', text).is_none() {
        return Some(text);
    }
    if !memchr::memchr_iter(b'%', text).all(is_escape) {
        return None;
    }
    let mut decoded = bumpalo::collections::Vec::with_capacity_in(text.len(), arena.bump());
    for part in text.split(|byte| is_query && *byte == b'+') {
        decoded.extend(percent_decode(part).chain(*b" "));
    }
    decoded.pop();
    Some(decoded.into_bump_slice())
}

pub(super) fn is_printable(character: char) -> bool {
    use GeneralCategory::*;
    matches!(character, ' '..='~')
        || !matches!(
            get_general_category(character),
            Control
                | Format
                | Surrogate
                | PrivateUse
                | Unassigned
                | SpaceSeparator
                | LineSeparator
                | ParagraphSeparator
        )
}

/// Writes `text` as a Go literal between two of `mark`.
pub(super) fn quote(text: &[u8], mark: char, is_ascii_only: bool, out: &mut Vec<u8>) {
    out.push(mark as u8);
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            let code = u32::from(character);
            // Writing to a vector cannot fail.
            let _ = if character == mark || character == '\\' {
                out.write_all(&[b'\\', character as u8])
            } else if is_printable(character) && (character.is_ascii() || !is_ascii_only) {
                out.write_all(character.encode_utf8(&mut [0; 4]).as_bytes())
            } else {
                match (CONTROL_ESCAPES.iter().find(|(_, control)| u32::from(*control) == code), code) {
                    (Some((letter, _)), _) => out.write_all(&[b'\\', *letter]),
                    (_, ..0x80) => write!(out, "\\x{code:02x}"),
                    (_, ..0x1_0000) => write!(out, "\\u{code:04x}"),
                    _ => write!(out, "\\U{code:08x}"),
                }
            };
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(out, "\\x{byte:02x}"));
    }
    out.push(mark as u8);
}

pub(super) fn unquote(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let [mark @ (b'"' | b'\'' | b'`'), ref inside @ .., last] = *text else { return None };
    let (mut rest, mut escapes) = (inside, 0);
    while let Some(&byte) = rest.split_off_first() {
        match (byte, mark) {
            _ if byte == mark => return None,
            (b'\r', b'`') => {}
            (b'\n', b'"' | b'\'') => return None,
            (b'\\', b'"' | b'\'') => (rest, escapes) = (&rest[read_escape(rest, mark, out)?..], escapes + 1),
            _ => out.push(byte),
        }
    }
    let is_one_character = || escapes <= 1 && String::from_utf8_lossy(out).chars().count() <= 1;
    (last == mark && (mark != b'\'' || is_one_character())).then_some(())
}

fn join_path<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    let (mut is_absolute, mut segments) = (None, Vec::<&[u8]>::new());
    for item in call.target_array()?.iter() {
        let part = item.as_text(call.arena).ok_or_else(|| call.wrong_type("only strings", item))?;
        is_absolute = is_absolute.or(part.first().map(|first| *first == b'/'));
        call.arena.charge_steps(1 + part.len())?;
        for segment in part.split(|byte| *byte == b'/') {
            match segment {
                b"" | b"." => {}
                b".." if segments.pop_if(|last| *last != b"..").is_some() || is_absolute == Some(true) => {}
                _ => segments.push(segment),
            }
            call.arena.check_element_count(segments.len())?;
        }
    }
    let path = call.arena.write_bytes(|out| {
        segments.iter().for_each(|segment| out.extend([b"/", *segment].into_iter().flatten()));
    })?;
    Ok(Value::String(match (is_absolute, path) {
        (Some(true), []) => b"/",
        (Some(false), []) => b".",
        (Some(false), [_, relative @ ..]) => relative,
        _ => path,
    }))
}
