//! An array or object that was read from JSON: where its members are in the text.

use super::scan;
use crate::Key;
use crate::shapes::Shape;
use crate::value::KeyIndex;
use crate::{Arena, Array, EncodedRecord, Object, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    False,
    True,
    /// A number with no fraction or exponent.
    Integer,
    Number,
    String,
    EscapedString,
    Array,
    Object,
}

/// One value in the text, with its key if it is in an object.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    /// The position of the key's opening quote.
    pub(super) key: u32,
    pub(super) start: u32,
    pub(super) end: u32,
    pub(super) kind: Kind,
    pub(super) key_is_escaped: bool,
    pub(super) container: Option<&'a Container<'a>>,
}

impl<'a> Member<'a> {
    /// The key as it was written, with its quotes.
    #[inline]
    pub(super) fn quoted_key(&self, text: &'a str) -> &'a str {
        // Only a colon and white space stand between the key and the value.
        let mut end = self.start as usize - 1;
        while text.as_bytes()[end - 1] != b'"' {
            end -= 1;
        }
        &text[self.key as usize..end]
    }

    #[inline]
    pub(super) fn key(&self, text: &'a str, arena: &'a Arena) -> &'a str {
        let quoted = self.quoted_key(text);
        let inside = &quoted[1..quoted.len() - 1];
        if self.key_is_escaped { scan::unescape(arena.bump(), inside) } else { inside }
    }

    #[inline(always)]
    pub(super) fn value(&self, text: &'a str, arena: &'a Arena) -> Value<'a> {
        let (start, end) = (self.start as usize, self.end as usize);
        match (self.kind, self.container) {
            (Kind::String, _) => Value::String(&text.as_bytes()[start + 1..end - 1]),
            (Kind::Integer, _) => match short_integer(text.as_bytes(), start, end) {
                Some(integer) => Value::Int(integer),
                None => Value::NumberText(&text[start..end]),
            },
            (Kind::Object, Some(container)) => Value::Object(Object::parsed(container)),
            (Kind::Array, Some(container)) => Value::Array(Array::parsed(container)),
            (Kind::Number, _) => Value::NumberText(&text[start..end]),
            (Kind::EscapedString, _) => Value::string(scan::unescape(arena.bump(), &text[start + 1..end - 1])),
            (Kind::True, _) => Value::Bool(true),
            (Kind::False, _) => Value::Bool(false),
            (Kind::Null | Kind::Array | Kind::Object, _) => Value::Null,
        }
    }
}

/// The value of an integer that cannot overflow and would be written back as the same text, which `-0` would not.
#[inline(always)]
fn short_integer(text: &[u8], start: usize, end: usize) -> Option<i64> {
    let is_negative = text[start] == b'-';
    let start = start + usize::from(is_negative);
    let size = match end - start {
        count @ 1..=8 => scan::value_of_digits(scan::word_at(text, start), count) as i64,
        9..=18 => text[start..end].iter().fold(0, |size, digit| size * 10 + i64::from(digit - b'0')),
        _ => return None,
    };
    ((size != 0) | !is_negative).then_some(std::hint::select_unpredictable(is_negative, -size, size))
}

/// An array or object in a document. An object's keys are distinct: the reader has kept the last of any repeats.
pub(crate) struct Container<'a> {
    pub(crate) members: &'a [Member<'a>],
    /// The whole document.
    pub(super) text: &'a str,
    pub(super) arena: &'a Arena,
    /// The object's list of keys, if the arena knows it.
    pub(super) shape: Shape,
    /// Present for a large object with no shape.
    pub(super) index: Option<&'a KeyIndex<'a>>,
    /// Whether the text can be copied to the output: it has no white space and no repeated key, at any depth.
    pub(super) is_compact: bool,
    /// Replaces `members`, which is then empty. So the paths for JSON reach it only through their bounds checks.
    pub(crate) encoded: Option<&'a EncodedRecord<'a>>,
}

impl<'a> Container<'a> {
    #[inline]
    pub(crate) fn from_encoded(arena: &'a Arena, record: &'a EncodedRecord<'a>) -> Self {
        let (shape, encoded) = (Shape::UNKNOWN, Some(record));
        Self { members: &[], text: "", arena, shape, index: None, is_compact: false, encoded }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.encoded.map_or(self.members.len(), |record| record.names.as_slice().len())
    }

    #[inline]
    fn get_encoded(&self) -> &'a EncodedRecord<'a> {
        self.encoded.expect("the position is within the container")
    }

    #[inline]
    pub(crate) fn key(&self, position: usize) -> &'a str {
        match self.members.get(position) {
            Some(member) => member.key(self.text, self.arena),
            None => &self.get_encoded().names.as_slice()[position],
        }
    }

    #[inline(always)]
    pub(crate) fn value(&self, position: usize) -> Value<'a> {
        match self.members.get(position) {
            Some(member) => member.value(self.text, self.arena),
            None => self.get_encoded().get_field(position, self.arena),
        }
    }

    /// The position of the member called `key`.
    pub(crate) fn position(&self, key: &str) -> Option<usize> {
        if let Some(record) = self.encoded {
            return record.names.find_name(key);
        }
        if let Some(index) = self.index {
            let position = index.slot(key, |position| self.key(position)).get();
            return (position != KeyIndex::VACANT).then_some(position as usize);
        }
        let first = key.bytes().next().unwrap_or(b'"');
        self.members.iter().position(|member| {
            (member.key_is_escaped || self.text.as_bytes()[member.key as usize + 1] == first)
                && member.key(self.text, self.arena) == key
        })
    }

    /// Like [`Container::position`], with the answer cached for all objects of this shape.
    #[inline(always)]
    pub(crate) fn position_of_key(&self, key: &Key) -> Option<usize> {
        match self.arena.shape_cache.get_position(self.shape, key.id) {
            Some(position) => (position < self.members.len()).then_some(position),
            None => self.find_and_cache_position(key),
        }
    }

    #[inline(never)]
    fn find_and_cache_position(&self, key: &Key) -> Option<usize> {
        if let Some(record) = self.encoded {
            return record.names.find_key(key);
        }
        let position = self.position(&key.name);
        self.arena.shape_cache.cache_position(self.shape, key.id, position.unwrap_or(usize::MAX));
        position
    }

    /// The value at `path` in this object, if every step is cached and the value needs no decoding.
    #[inline(always)]
    pub(crate) fn get_cached(&self, path: &[Key]) -> Option<Value<'a>> {
        let (last, parents) = path.split_last()?;
        let (mut object, shape_cache) = (self, &self.arena.shape_cache);
        for key in parents {
            // An array has no shape, so no position in one is ever cached.
            object = object.members.get(shape_cache.get_position(object.shape, key.id)?)?.container?;
        }
        let Some(member) = object.members.get(shape_cache.get_position(object.shape, last.id)?) else {
            return Some(Value::Null);
        };
        let (start, length) = (member.start as usize, (member.end - member.start) as usize);
        let text = object.text.as_bytes();
        if member.kind == Kind::String {
            return text.get(start + 1..start + length - 1).map(Value::String);
        }
        if member.kind != Kind::Integer || length > 8 {
            return None;
        }
        let word = u64::from_le_bytes(text.get(start..start + 8)?.try_into().ok()?);
        let is_negative = word as u8 == b'-';
        let size = scan::value_of_digits(word - u64::from(is_negative) * u64::from(b'-'), length) as i64;
        ((size != 0) | !is_negative).then_some(Value::Int(std::hint::select_unpredictable(is_negative, -size, size)))
    }
}
