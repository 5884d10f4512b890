//! Writes values as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::container::{Container, Kind, Member};
use super::scan;
use crate::bytes::append;
use crate::float_text::write_finite_float;
use crate::limits::{MAX_BYTES, MAX_VALUE_DEPTH};
use crate::stack::with_stack_at;
use crate::value::edits::Edit;
use crate::{Arena, Array, Narrow, Object, RuntimeError, Value};

/// How to lay JSON out when its text must not depend on how the input was written.
///
/// Keys are sorted and strings are escaped anew, as Go does it.
#[derive(Clone, Copy, Debug)]
pub struct JsonStyle<'s> {
    /// Whether `<`, `>` and `&` are written as `\u003c` and so on.
    pub escape_html: bool,
    /// With this, each member is on its own line, after one copy for each level.
    pub indent: Option<&'s [u8]>,
}

impl JsonStyle<'_> {
    /// Compact, with sorted keys and HTML characters escaped.
    pub const CANONICAL: Self = Self { escape_html: true, indent: None };
}

type Written = Result<(), RuntimeError<'static>>;

impl<'a> Value<'a> {
    /// One line of JSON, in which keys keep their order and untouched input keeps its text.
    #[inline]
    pub fn to_json(self, arena: &'a Arena) -> Result<&'a [u8], RuntimeError<'a>> {
        // Writing is no part of an evaluation, so what the arena holds already does not count against it.
        arena.build_unmetered(|out| self.write_json(out))
    }

    /// Appends what [`Value::to_json`] gives. After an error, `out` may hold part of it.
    #[inline]
    pub fn write_json(self, out: &mut Vec<u8>) -> Result<(), RuntimeError<'static>> {
        Writer::new(out, None).write_document(&self)
    }

    /// Appends JSON in the given style.
    pub fn write_json_styled(self, out: &mut Vec<u8>, style: JsonStyle<'_>) -> Result<(), RuntimeError<'static>> {
        Writer::new(out, Some(style)).write_document(&self)
    }
}

/// Every member is followed by a comma, and closing a container takes the last one back.
struct Writer<'w> {
    out: &'w mut Vec<u8>,
    style: Option<JsonStyle<'w>>,
    /// The length that `out` may reach. Values share their parts, so a small one can stand for a vast text.
    max_length: usize,
    depth: usize,
}

impl<'w> Writer<'w> {
    #[inline]
    fn new(out: &'w mut Vec<u8>, style: Option<JsonStyle<'w>>) -> Self {
        Self { max_length: out.len() + MAX_BYTES, out, style, depth: 0 }
    }

    #[inline]
    fn write_document(&mut self, value: &Value<'_>) -> Written {
        self.write_value(value)?;
        self.check_size()
    }

    #[inline(always)]
    fn check_size(&self) -> Written {
        if self.out.len() > self.max_length { Err(RuntimeError::TOO_MANY_BYTES) } else { Ok(()) }
    }

    #[inline(always)]
    fn write_raw(&mut self, bytes: &[u8]) {
        append(self.out, b"", bytes, b"");
    }

    /// Writes the first `length` of `bytes`, with no branch on the length.
    #[inline(always)]
    fn write_prefix(&mut self, bytes: [u8; 8], length: usize) {
        let end = self.out.len() + length;
        self.out.extend_from_slice(&bytes);
        self.out.truncate(end);
    }

    #[inline(always)]
    fn write_value(&mut self, value: &Value<'_>) -> Written {
        self.check_size()?;
        match *value {
            Value::String(text) => return self.write_string(text),
            Value::Int(integer @ 0..100_000_000) => {
                let (digits, zeros) = scan::eight_digits(integer as u64);
                self.write_prefix((digits >> (8 * zeros)).to_le_bytes(), 8 - zeros);
            }
            Value::Bool(value) => {
                self.write_prefix([*b"false   ", *b"true    "][usize::from(value)], 5 - usize::from(value))
            }
            _ => return self.write_other_value(value),
        }
        Ok(())
    }

    fn write_other_value(&mut self, value: &Value<'_>) -> Written {
        match *value {
            Value::Object(object) => self.write_nested(b'{', b'}', |writer| writer.write_members(object))?,
            Value::Array(array) => self.write_nested(b'[', b']', |writer| writer.write_elements(array))?,
            Value::Null | Value::Delete | Value::Nothing => self.write_raw(b"null"),
            Value::NumberText(text) => self.write_raw(text.as_bytes()),
            Value::Decimal(decimal) => self.write_raw(decimal.as_str().as_bytes()),
            Value::Uint(integer) => self.write_raw(itoa::Buffer::new().format(integer).as_bytes()),
            Value::Narrow(Narrow::Int(integer)) => self.write_value(&Value::Int(integer.into()))?,
            Value::Narrow(Narrow::Uint(integer)) => self.write_value(&Value::Int(integer.into()))?,
            Value::Float(float) if float.is_finite() => write_finite_float(float, self.out),
            Value::Narrow(Narrow::Float(float)) if float.is_finite() => write_finite_float(float, self.out),
            Value::Float(_) | Value::Narrow(Narrow::Float(_)) => return Err(RuntimeError::NOT_FINITE),
            Value::Bytes(bytes) => self.write_string(STANDARD.encode(bytes).as_bytes())?,
            Value::Time(_) | Value::Date(_) => self.write_time(value)?,
            Value::Int(integer) => self.write_raw(itoa::Buffer::new().format(integer).as_bytes()),
            Value::String(_) | Value::Bool(_) => self.write_value(value)?,
        }
        Ok(())
    }

    fn write_time(&mut self, value: &Value<'_>) -> Written {
        if !value.as_time().is_some_and(|time| (0..=9999).contains(&time.civil().0)) {
            return Err(RuntimeError::YEAR_OUT_OF_RANGE);
        }
        self.out.push(b'"');
        value.write_text(self.out)?;
        self.out.push(b'"');
        Ok(())
    }

    #[inline(always)]
    fn write_nested(&mut self, opener: u8, closer: u8, inside: impl FnOnce(&mut Self) -> Written) -> Written {
        if self.depth >= MAX_VALUE_DEPTH {
            return Err(RuntimeError::TOO_DEEP);
        }
        self.out.push(opener);
        self.depth += 1;
        with_stack_at(self.depth, || inside(self))?;
        self.depth -= 1;
        if self.out.pop_if(|last| *last == b',').is_some() {
            self.write_new_line()?;
        }
        self.out.push(closer);
        Ok(())
    }

    #[inline(always)]
    fn write_new_line(&mut self) -> Written {
        if let Some(JsonStyle { indent: Some(indent), .. }) = self.style {
            self.out.push(b'\n');
            for _ in 0..self.depth {
                self.write_raw(indent);
                self.check_size()?;
            }
        }
        Ok(())
    }

    fn write_elements(&mut self, array: Array<'_>) -> Written {
        if let (Some(container), None) = (array.container(), self.style) {
            return self.copy_members(container, container.members, false);
        }
        for item in array.iter() {
            self.write_new_line()?;
            self.write_value(&item)?;
            self.out.push(b',');
        }
        Ok(())
    }

    fn write_members(&mut self, object: Object<'_>) -> Written {
        if let Some(style) = self.style {
            return self.write_each_member(object.sorted(), style.indent.is_some());
        }
        if object.get_encoded().is_some() {
            return self.write_each_member(object.iter(), false);
        }
        let (base, edits) = object.layers();
        let Some(edits) = edits else { return base.map_or(Ok(()), |base| self.copy_members(base, base.members, true)) };
        if let Some(base) = base {
            self.write_base_members(base, edits.current())?;
        }
        for edit in edits.current() {
            if edit.position().is_none() && !edit.is_removal() {
                if edit.key_is_plain {
                    append(self.out, b"\"", edit.key.as_bytes(), b"\":");
                } else {
                    self.write_string(edit.key.as_bytes())?;
                    self.out.push(b':');
                }
                self.write_value(&edit.value)?;
                self.out.push(b',');
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn write_each_member<'a>(
        &mut self,
        members: impl IntoIterator<Item = (&'a str, Value<'a>)>,
        is_indented: bool,
    ) -> Written {
        for (key, value) in members {
            self.write_new_line()?;
            self.write_string(key.as_bytes())?;
            self.write_raw(if is_indented { b": " } else { b":" });
            self.write_value(&value)?;
            self.out.push(b',');
        }
        Ok(())
    }

    /// Writes the members that came from the input: those that were edited, and the runs between them.
    #[inline(always)]
    fn write_base_members<'a>(&mut self, base: &Container<'a>, edits: impl Iterator<Item = &'a Edit<'a>>) -> Written {
        let mut replaced = smallvec::SmallVec::<[(usize, &Value<'a>); 8]>::new();
        for edit in edits {
            if let Some(position) = edit.position() {
                replaced.push((position, &edit.value));
            }
        }
        if !replaced.is_sorted_by_key(|(position, _)| *position) {
            replaced.sort_unstable_by_key(|(position, _)| *position);
        }
        let mut next = 0;
        for &(position, value) in &replaced {
            self.copy_members(base, &base.members[next..position], true)?;
            if !matches!(value, Value::Delete) {
                self.copy_key(base, &base.members[position]);
                self.write_value(value)?;
                self.out.push(b',');
            }
            next = position + 1;
        }
        self.copy_members(base, &base.members[next..], true)
    }

    #[inline]
    fn copy_key<'a>(&mut self, container: &Container<'a>, member: &Member<'a>) {
        append(self.out, b"", member.quoted_key(container.text).as_bytes(), b":");
    }

    /// Copies a run of members from the input, whole if it can.
    #[inline(always)]
    fn copy_members<'a>(&mut self, container: &Container<'a>, run: &[Member<'a>], keyed: bool) -> Written {
        let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
        if !container.is_compact {
            return self.copy_members_compacted(container, run, keyed);
        }
        let start = if keyed { first.key } else { first.start };
        append(self.out, b"", &container.text.as_bytes()[start as usize..last.end as usize], b",");
        Ok(())
    }

    fn copy_members_compacted<'a>(&mut self, container: &Container<'a>, run: &[Member<'a>], keyed: bool) -> Written {
        for member in run {
            if keyed {
                self.copy_key(container, member);
            }
            match member.kind {
                Kind::Array | Kind::Object => self.write_other_value(&member.value(container.text, container.arena))?,
                _ => self.write_raw(&container.text.as_bytes()[member.start as usize..member.end as usize]),
            }
            self.out.push(b',');
        }
        Ok(())
    }

    #[inline(always)]
    fn write_string(&mut self, text: &[u8]) -> Written {
        let escape_html = self.style.is_some_and(|style| style.escape_html);
        if !scan::is_plain_ascii(text) || escape_html && memchr::memchr3(b'<', b'>', b'&', text).is_some() {
            return self.write_escaped(text, escape_html);
        }
        append(self.out, b"\"", text, b"\"");
        Ok(())
    }

    #[inline(never)]
    fn write_escaped(&mut self, bytes: &[u8], escape_html: bool) -> Written {
        let text = simdutf8::basic::from_utf8(bytes).map_err(|_| RuntimeError::NOT_UTF8)?;
        let mut written = 0;
        self.out.push(b'"');
        let skip_plain = |from| if escape_html { from } else { scan::plain_ascii_end(bytes, from) };
        let mut next = skip_plain(0);
        while let Some(character) = text[next..].chars().next() {
            let at = next;
            next = skip_plain(at + character.len_utf8());
            let short = match character {
                '"' | '\\' => Some(character as u8),
                '\u{8}' => Some(b'b'),
                '\u{c}' => Some(b'f'),
                '\n' => Some(b'n'),
                '\r' => Some(b'r'),
                '\t' => Some(b't'),
                '\0'..' ' | '\u{2028}' | '\u{2029}' => None,
                '<' | '>' | '&' if escape_html => None,
                _ => continue,
            };
            self.write_raw(&bytes[written..at]);
            written = at + character.len_utf8();
            match short {
                Some(letter) => self.write_raw(&[b'\\', letter]),
                None => {
                    let mut escape = *br"\u0000";
                    hex::encode_to_slice((character as u16).to_be_bytes(), &mut escape[2..])
                        .expect("two bytes take four digits");
                    self.write_raw(&escape);
                }
            }
            self.check_size()?;
        }
        append(self.out, b"", &bytes[written..], b"\"");
        Ok(())
    }
}
