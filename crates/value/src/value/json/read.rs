//! Validates a JSON document and notes where its members are.

use bumpalo::collections::Vec;

use super::container::{Container, Kind, Member};
use super::predicted::{Run, WINDOW};
use super::scan;
use crate::limits::{MAX_BYTES, MAX_ELEMENTS, MAX_MEMORY, MAX_VALUE_DEPTH};
use crate::shapes::{MAX_KEYS_IN_SHAPE, Shape, Shapes};
use crate::stack::with_stack_at;

use crate::value::KeyIndex;
use crate::{Arena, ErrorKind, RuntimeError, Value};

impl<'a> Value<'a> {
    /// Reads one whole JSON document, which may start with a BOM. The value borrows from `bytes`.
    ///
    /// A syntax error has the kind [`ErrorKind::Decode`], and a text that starts with `not valid JSON: `.
    pub fn parse_json(arena: &'a Arena, bytes: &'a [u8]) -> Result<Self, RuntimeError<'a>> {
        if bytes.len() > MAX_BYTES {
            return Err(RuntimeError::TOO_MANY_BYTES);
        }
        let Ok(text) = simdutf8::basic::from_utf8(bytes) else {
            let valid = str::from_utf8(bytes).map_or_else(|error| error.valid_up_to(), str::len);
            return Err(syntax_error(arena, "invalid UTF-8", valid));
        };
        let mut tail = [0; 2 * WINDOW];
        match bytes.last_chunk::<WINDOW>() {
            Some(last) => tail[..WINDOW].copy_from_slice(last),
            None => tail[WINDOW - bytes.len()..WINDOW].copy_from_slice(bytes),
        }
        let mut reader = Reader {
            arena,
            text,
            tail: &tail,
            shapes: &mut arena.shape_cache.shapes.borrow_mut(),

            non_compact_count: 0,
            memory_limit: arena.used_bytes() + MAX_MEMORY,
        };
        reader.read_document().map(|top| top.value(text, arena))
    }
}

#[cold]
fn syntax_error<'a>(arena: &'a Arena, problem: &str, at: usize) -> RuntimeError<'a> {
    RuntimeError::new(
        arena,
        ErrorKind::Decode,
        &["not valid JSON: ", problem, " at byte ", itoa::Buffer::new().format(at)],
    )
}

struct Reader<'a, 's> {
    arena: &'a Arena,
    text: &'a str,
    /// The last bytes of the text and then zeros, so that there is a whole window at every position.
    tail: &'s [u8; 2 * WINDOW],
    shapes: &'s mut Shapes,

    /// Counts the white space and repeated keys so far. A container during which it stays the same is compact.
    non_compact_count: usize,
    memory_limit: usize,
}

type Read<'a, T> = Result<T, RuntimeError<'a>>;

impl<'a, 's> Reader<'a, 's> {
    /// The text from `at`, with zeros after it if it is shorter than a window.
    #[inline(always)]
    fn padded<'w>(&self, at: usize) -> &'w [u8]
    where
        's: 'w,
        'a: 'w,
    {
        let rest = &self.text.as_bytes()[at..];
        if rest.len() >= WINDOW { rest } else { &self.tail[WINDOW - rest.len()..] }
    }

    #[inline(always)]
    fn read_document(&mut self) -> Read<'a, Member<'a>> {
        let bytes = self.text.as_bytes();
        let start = bytes.len() - catchment_text::strip_bom(bytes).len();
        if bytes.len() == start {
            return Err(RuntimeError::new(self.arena, ErrorKind::Decode, &["not valid JSON: it is empty"]));
        }
        let top = self.read_value(bytes, start, Shape::TOP, 0)?;
        match self.skip_space(top.end as usize) {
            end if end == bytes.len() => Ok(top),
            end => Err(self.error("more follows the document", end)),
        }
    }

    #[cold]
    fn error(&self, problem: &str, at: usize) -> RuntimeError<'a> {
        syntax_error(
            self.arena,
            if at >= self.text.len() { "it ends too early" } else { problem },
            at.min(self.text.len()),
        )
    }

    #[inline]
    fn skip_space(&mut self, mut at: usize) -> usize {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = self.text.as_bytes().get(at) {
            at += 1;
            self.non_compact_count += 1;
        }
        at
    }

    /// Reads the value at `start`, or after the white space there. `outer` ends in the key that it belongs to.
    #[inline(always)]
    fn read_value(&mut self, bytes: &[u8], mut start: usize, outer: Shape, depth: usize) -> Read<'a, Member<'a>> {
        let mut container = None;
        let (kind, end) = loop {
            let first = bytes.get(start).copied().unwrap_or(0);
            if first == b'"' {
                break self.read_string(bytes, start)?;
            }
            if first.wrapping_sub(b'-') <= b'9' - b'-' {
                break self.read_number(bytes, start, first)?;
            }
            break match first {
                b'{' | b'[' => {
                    let (read, end) = self.read_container(start, outer, depth)?;
                    container = Some(read);
                    (if first == b'{' { Kind::Object } else { Kind::Array }, end)
                }
                b'n' if bytes[start..].starts_with(b"null") => (Kind::Null, start + 4),
                b't' if bytes[start..].starts_with(b"true") => (Kind::True, start + 4),
                b'f' if bytes[start..].starts_with(b"false") => (Kind::False, start + 5),
                b' ' | b'\n' | b'\r' | b'\t' => {
                    start = self.skip_space(start);
                    continue;
                }
                _ => return Err(self.error("expected a value", start)),
            };
        };
        Ok(Member { key: 0, start: start as u32, end: end as u32, kind, key_is_escaped: false, container })
    }

    #[inline(always)]
    fn read_string(&self, bytes: &[u8], start: usize) -> Read<'a, (Kind, usize)> {
        let end = scan::plain_text_end(bytes, start + 1);
        if bytes.get(end) == Some(&b'"') {
            return Ok((Kind::String, end + 1));
        }
        Ok((Kind::EscapedString, self.read_escaped_string(end)?))
    }

    fn read_escaped_string(&self, mut at: usize) -> Read<'a, usize> {
        let bytes = self.text.as_bytes();
        loop {
            match bytes.get(at) {
                Some(b'"') => return Ok(at + 1),
                Some(b'\\') => match scan::escape(&bytes[at..]) {
                    Some((_, length)) => at = scan::plain_text_end(bytes, at + length),
                    None if scan::code_unit(&bytes[at..]).is_some() => return Err(self.error("a lone surrogate", at)),
                    None => return Err(self.error("an invalid escape", at + 1)),
                },
                _ => return Err(self.error("a control character in a string", at)),
            }
        }
    }

    #[inline(always)]
    fn read_number(&self, bytes: &[u8], start: usize, first: u8) -> Read<'a, (Kind, usize)> {
        // The scan does not wait to learn whether there is a sign, since everything after it waits for the end.
        let end = scan::digits_end(bytes, start + 1);
        let digits = start + usize::from(first == b'-');
        let leading = bytes.get(digits).map_or(u8::MAX, |digit| digit.wrapping_sub(b'0'));
        if (leading > 9) | (leading == 0) & (end - digits > 1) {
            return Err(self.error("an invalid number", digits));
        }
        match bytes.get(end) {
            Some(b'.' | b'e' | b'E') => Ok((Kind::Number, self.read_fraction_and_exponent(end)?)),
            _ => Ok((Kind::Integer, end)),
        }
    }

    fn read_fraction_and_exponent(&self, mut at: usize) -> Read<'a, usize> {
        let bytes = self.text.as_bytes();
        let some_digits = |from| match scan::digits_end(bytes, from) {
            end if end == from => Err(self.error("an invalid number", from)),
            end => Ok(end),
        };
        if bytes[at] == b'.' {
            at = some_digits(at + 1)?;
        }
        if let Some(b'e' | b'E') = bytes.get(at) {
            at = some_digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
        }
        Ok(at)
    }

    /// Reads the array or object that opens at `start`. Returns it and its end.
    #[inline(always)]
    fn read_container(&mut self, start: usize, outer: Shape, depth: usize) -> Read<'a, (&'a Container<'a>, usize)> {
        if depth >= MAX_VALUE_DEPTH {
            return Err(RuntimeError::TOO_DEEP);
        }
        with_stack_at(depth, || match self.text.as_bytes()[start] {
            b'{' => self.read_object(start, outer, depth + 1),
            _ => self.read_array(start, outer, depth + 1),
        })
    }

    #[inline(never)]
    fn read_array(&mut self, start: usize, outer: Shape, depth: usize) -> Read<'a, (&'a Container<'a>, usize)> {
        let (bytes, non_compact_count) = (self.text.as_bytes(), self.non_compact_count);
        let mut at = self.skip_space(start + 1);
        let mut more = bytes.get(at) != Some(&b']');
        at += usize::from(!more);
        let mut members = Vec::with_capacity_in(if more { 4 } else { 0 }, self.arena.bump());
        while more {
            let member = self.read_value(bytes, at, outer, depth)?;
            self.push(&mut members, member)?;
            (more, at) = self.read_separator(bytes, member.end as usize, b']')?;
        }
        Ok((self.close(members, non_compact_count, Shape::UNKNOWN, None)?, at))
    }

    #[inline(never)]
    fn read_object(&mut self, opening: usize, outer: Shape, depth: usize) -> Read<'a, (&'a Container<'a>, usize)> {
        let (bytes, non_compact_count, empty) =
            (self.text.as_bytes(), self.non_compact_count, self.shapes.start_within(outer));
        let mut members = Vec::with_capacity_in(usize::from(*self.shapes.expected_length(empty)), self.arena.bump());
        let mut run = Run { shape: empty, at: opening };
        let end = loop {
            let before = members.len();
            let (key, key_is_escaped, start) = match run.read(self.padded(run.at), self.shapes, &mut members) {
                Some(start) => (run.at + 1, false, start),
                None if bytes.get(run.at) == Some(&b'}') => break run.at + 1,
                // The run came near the end of the text, and goes on with the padded tail.
                None if members.len() > before && bytes.get(run.at) == Some(&b',') => continue,
                None if members.len() > before => {
                    let truncated = members.pop().expect("the run added one");
                    (truncated.key as usize, false, truncated.start as usize)
                }
                None => match self.read_unexpected_key(&mut run, opening)? {
                    Some(key) => key,
                    None => break run.at,
                },
            };
            let member = Member { key: key as u32, key_is_escaped, ..self.read_value(bytes, start, run.shape, depth)? };
            self.push(&mut members, member)?;
            run.at = member.end as usize;
            if bytes.get(run.at) == Some(&b'}') {
                break run.at + 1;
            }
        };
        *self.shapes.expected_length(empty) = members.len().min(MAX_KEYS_IN_SHAPE) as u16;
        let index = if run.shape == Shape::UNKNOWN { Some(self.drop_repeated_keys(&mut members)) } else { None };
        Ok((self.close(members, non_compact_count, run.shape, index)?, end))
    }

    /// Reads from a separator to the colon after the next key. Gives the key's position, whether it has escapes and
    /// the position of its value; or `None` where the object closes, and `run.at` is then its end.
    #[inline(never)]
    fn read_unexpected_key(&mut self, run: &mut Run, opening: usize) -> Read<'a, Option<(usize, bool, usize)>> {
        let bytes = self.text.as_bytes();
        let (more, at) = if run.at == opening {
            let at = self.skip_space(opening + 1);
            if bytes.get(at) == Some(&b'}') { (false, at + 1) } else { (true, at) }
        } else {
            self.read_separator(bytes, run.at, b'}')?
        };
        if !more {
            run.at = at;
            return Ok(None);
        }
        let key = self.skip_space(at);
        let (shape, start, is_escaped) = self.read_key(run.shape, key)?;
        run.shape = shape;
        Ok(Some((key, is_escaped, start)))
    }

    /// Reads a key and its colon. Returns the new shape, the position after the colon and whether it has escapes.
    fn read_key(&mut self, shape: Shape, start: usize) -> Read<'a, (Shape, usize, bool)> {
        let bytes = self.text.as_bytes();
        // White space after the comma may have hidden the key from the first try.
        if let Some((shape, length)) = self.shapes.predict_bare_key(shape, &bytes[start..]) {
            return Ok((shape, start + length, false));
        }
        if bytes.get(start) != Some(&b'"') {
            return Err(self.error("expected a key in quotes", start));
        }
        let (kind, end) = self.read_string(bytes, start)?;
        let colon = self.skip_space(end);
        if bytes.get(colon) != Some(&b':') {
            return Err(self.error("expected a colon", colon));
        }
        Ok(match kind {
            Kind::String => (self.shapes.extend(shape, &bytes[start..end]), colon + 1, false),
            _ => (Shape::UNKNOWN, colon + 1, true),
        })
    }

    /// Reads what follows a member. Returns whether it was a comma, and the position after it.
    #[inline(always)]
    fn read_separator(&mut self, bytes: &[u8], at: usize, closer: u8) -> Read<'a, (bool, usize)> {
        if bytes.get(at) == Some(&b',') {
            return Ok((true, at + 1));
        }
        let at = self.skip_space(at);
        match bytes.get(at) {
            Some(&byte) if byte == closer || byte == b',' => Ok((byte == b',', at + 1)),
            _ => Err(self.error("expected a comma or a closing bracket", at)),
        }
    }

    #[inline(always)]
    fn push(&self, members: &mut Vec<'a, Member<'a>>, member: Member<'a>) -> Read<'a, ()> {
        if members.len() >= MAX_ELEMENTS {
            return Err(RuntimeError::TOO_MANY_ELEMENTS);
        }
        if members.len() == members.capacity() {
            self.check_memory()?;
        }
        members.push(member);
        Ok(())
    }

    #[inline(always)]
    fn check_memory(&self) -> Read<'a, ()> {
        if self.arena.has_used_more_than(self.memory_limit) { Err(RuntimeError::OUT_OF_MEMORY) } else { Ok(()) }
    }

    /// Leaves one member for each key: the last, in the position of the first.
    #[inline(never)]
    fn drop_repeated_keys(&mut self, members: &mut Vec<'a, Member<'a>>) -> &'a KeyIndex<'a> {
        let (text, arena) = (self.text, self.arena);
        let index = KeyIndex::new(arena.bump(), members.len());
        let mut kept = 0;
        for next in 0..members.len() {
            let slot = index.slot(members[next].key(text, arena), |position| members[position].key(text, arena));
            if slot.get() == KeyIndex::VACANT {
                slot.set(kept as u32);
                kept += 1;
            }
            members[slot.get() as usize] = members[next];
        }
        self.non_compact_count += members.len() - kept;
        members.truncate(kept);
        index
    }

    #[inline(always)]
    fn close(
        &mut self,
        members: Vec<'a, Member<'a>>,
        non_compact_count: usize,
        shape: Shape,
        index: Option<&'a KeyIndex<'a>>,
    ) -> Read<'a, &'a Container<'a>> {
        let (arena, text, is_compact) = (self.arena, self.text, self.non_compact_count == non_compact_count);
        self.check_memory()?;
        let members = members.into_bump_slice();
        Ok(arena.bump().alloc(Container { members, text, arena, shape, index, is_compact, encoded: None }))
    }
}
