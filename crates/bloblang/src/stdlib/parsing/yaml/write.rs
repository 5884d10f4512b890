//! Writes YAML in the layout and quoting of Go's library, so that hashes of the text agree with Benthos.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::scalar::resolve;
use crate::limits::MAX_VALUE_DEPTH;
use crate::{Arena, Narrow, RuntimeError, Value};
use catchment_value::Fallible;
use catchment_value::stack::with_stack_at;

const INDENT: usize = 4;
const LONGEST_SIMPLE_KEY: usize = 128;
const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// YAML 1.1 reads these as bools.
const OLD_BOOLS: [&str; 16] =
    ["y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "n", "N", "no", "No", "NO", "off", "Off", "OFF"];

pub(super) fn document<'a>(arena: &'a Arena, value: Value<'a>, out: &mut Vec<u8>) -> Fallible<'a, ()> {
    let mut writer = Writer { arena, out };
    writer.node(value, 0, false, 0)?;
    writer.start_line(0);
    Ok(())
}

struct Writer<'w, 'a> {
    arena: &'a Arena,
    out: &'w mut Vec<u8>,
}

impl<'a> Writer<'_, 'a> {
    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn start_line(&mut self, indent: usize) {
        if !self.out.ends_with(b"\n") {
            self.out.push(b'\n');
        }
        self.out.resize(self.out.len() + indent, b' ');
    }

    /// Writes a node whose lines start at `indent`. After a key, a collection starts on a new line.
    fn node(&mut self, value: Value<'a>, indent: usize, follows_key: bool, depth: usize) -> Fallible<'a, ()> {
        if depth > MAX_VALUE_DEPTH {
            return Err(RuntimeError::TOO_DEEP);
        }
        self.arena.charge_steps(1)?;
        self.arena.check_byte_length(self.out.len())?;
        with_stack_at(depth, || match value {
            Value::Array(array) if !array.is_empty() => self.sequence(array.iter(), indent, follows_key, depth),
            Value::Bytes(bytes @ [_, ..]) => {
                self.sequence(bytes.iter().map(|byte| Value::Int((*byte).into())), indent, follows_key, depth)
            }
            Value::Object(object) if !object.is_empty() => {
                let mut members: Vec<_> = object.iter().collect();
                members.sort_by(|(left, _), (right, _)| natural_order(left).cmp(natural_order(right)));
                members.into_iter().enumerate().try_for_each(|(place, (key, value))| {
                    if follows_key || place > 0 {
                        self.start_line(indent);
                    }
                    self.member(key, value, indent, depth)
                })
            }
            _ => {
                self.put(if follows_key { " " } else { "" });
                self.scalar(value, if depth == 0 { INDENT } else { indent })
            }
        })
    }

    fn sequence(
        &mut self,
        items: impl Iterator<Item = Value<'a>>,
        indent: usize,
        follows_key: bool,
        depth: usize,
    ) -> Fallible<'a, ()> {
        items.enumerate().try_for_each(|(place, item)| {
            if follows_key || place > 0 {
                self.start_line(indent);
            }
            self.put("- ");
            self.node(item, indent + 2, false, depth + 1)
        })
    }

    fn member(&mut self, key: &'a str, value: Value<'a>, indent: usize, depth: usize) -> Fallible<'a, ()> {
        let (inner, is_simple) =
            ((indent / INDENT + 1) * INDENT, key.len() <= LONGEST_SIMPLE_KEY && !key.contains(LINE_BREAKS));
        self.put(if is_simple { "" } else { "? " });
        self.string(key, inner)?;
        if !is_simple {
            self.start_line(indent);
        }
        self.put(":");
        let is_collection = value.as_array().is_some_and(|array| !array.is_empty())
            || value.as_object().is_some_and(|object| !object.is_empty());
        if !is_simple && is_collection {
            self.out.resize(self.out.len() + inner - indent - 1, b' ');
        }
        self.node(value, inner, is_simple || !is_collection, depth + 1)
    }

    fn scalar(&mut self, value: Value<'a>, indent: usize) -> Fallible<'a, ()> {
        match (value, value.as_f64()) {
            (Value::Array(_) | Value::Bytes(_), _) => self.put("[]"),
            (Value::String(bytes), _) => match str::from_utf8(bytes) {
                Ok(text) => self.string(text, indent)?,
                Err(_) => self.binary(bytes, indent)?,
            },
            (_, Some(float)) if float.is_nan() => self.put(".nan"),
            (_, Some(float)) if float.is_infinite() => self.put(if float > 0.0 { ".inf" } else { "-.inf" }),
            (Value::Narrow(Narrow::Float(float)), _) => {
                Value::Float(float.to_string().parse().unwrap_or_default()).write_text(self.out)?
            }
            _ => value.write_text(self.out)?,
        }
        Ok(())
    }

    fn binary(&mut self, bytes: &[u8], indent: usize) -> Fallible<'a, ()> {
        let text = BASE64_STANDARD.encode(bytes);
        self.put("!!binary ");
        if text.len() < 70 {
            self.put(&text);
            return Ok(());
        }
        self.block(
            &text.as_bytes().chunks(70).map(|line| String::from_utf8_lossy(line) + "\n").collect::<String>(),
            indent,
        )
    }

    fn string(&mut self, text: &'a str, indent: usize) -> Fallible<'a, ()> {
        let needs_escapes = text.contains(|next| next != '\t' && !is_printable(next)) || text.contains(" \n");
        if text.contains('\n') && !needs_escapes && !text.ends_with(' ') {
            return self.block(text, indent);
        }
        let is_ambiguous =
            !matches!(resolve(self.arena, text), Value::String(_)) || OLD_BOOLS.contains(&text) || is_base_60(text);
        if needs_escapes || is_ambiguous || text.contains(['\n', '\t']) {
            self.double_quoted(text);
        } else if looks_like_syntax(text) {
            self.put(&format!("'{}'", text.replace('\'', "''")));
        } else {
            self.put(text);
        }
        Ok(())
    }

    fn block(&mut self, text: &str, indent: usize) -> Fallible<'a, ()> {
        self.put(if text.starts_with([' ', '\n']) { "|4" } else { "|" });
        self.put(match text.strip_suffix('\n') {
            None => "-\n",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+\n",
            Some(_) => "\n",
        });
        for line in text.split_inclusive('\n') {
            self.start_line(if line.starts_with('\n') { 0 } else { indent });
            self.put(line);
            self.arena.check_byte_length(self.out.len())?;
        }
        Ok(())
    }

    fn double_quoted(&mut self, text: &str) {
        const ESCAPED: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}";
        // Go's library looks for a BOM at the start of the text each time, and so escapes all that follows one.
        let escapes_all = text.starts_with('\u{feff}');
        self.put("\"");
        for character in text.chars() {
            // Writing to a vector cannot fail.
            let _ = match (ESCAPED.chars().position(|known| known == character), u32::from(character)) {
                (Some(place), _) => self.out.write_all(&[b'\\', b"0abtnvfre\"\\NLP"[place]]),
                _ if is_printable(character) && !escapes_all => write!(self.out, "{character}"),
                (_, 0xa0) => self.out.write_all(b"\\_"),
                (_, code @ ..0x100) => write!(self.out, "\\x{code:02X}"),
                (_, code @ ..0x1_0000) => write!(self.out, "\\u{code:04X}"),
                (_, code) => write!(self.out, "\\U{code:08X}"),
            };
        }
        self.put("\"");
    }
}

/// Go writes U+2028 and U+2029 as line breaks, with indentation after them that YAML 1.2 would read as text.
fn is_printable(character: char) -> bool {
    matches!(character, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}')
        && !matches!(character, '\u{feff}' | '\u{2028}' | '\u{2029}')
}

fn looks_like_syntax(text: &str) -> bool {
    text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
}

/// YAML 1.1 reads `1:30` as ninety.
fn is_base_60(text: &str) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let Some((first, rest)) = text.strip_prefix(['+', '-']).unwrap_or(text).split_once(':') else { return false };
    let (rest, fraction) = rest.split_once('.').unwrap_or((rest, ""));
    first.starts_with(|digit: char| digit.is_ascii_digit())
        && is_digits(first)
        && is_digits(fraction)
        && rest.split(':').all(|part| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
}

/// Keys sort with runs of digits as numbers. Other signs come before those and letters after, but after a number
/// letters come first.
fn natural_order(mut key: &str) -> impl Iterator<Item = (i8, usize, &str, usize)> {
    let mut follows_number = false;
    std::iter::from_fn(move || {
        let (first, digits) = (key.chars().next()?, key.bytes().take_while(u8::is_ascii_digit).count());
        let token;
        (token, key) = key.split_at(digits.max(first.len_utf8()));
        let (number, was_number) = (token.trim_start_matches('0'), std::mem::replace(&mut follows_number, digits > 0));
        Some(match digits {
            0 if first.is_alphabetic() => (if was_number { -1 } else { 2 }, 0, token, 0),
            0 => (0, 0, token, 0),
            _ => (1, number.len(), number, digits),
        })
    })
}
