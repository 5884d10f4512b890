//! A record's content and metadata, as evaluation sees them.

use std::cell::Cell;

use crate::Fallible;
use crate::{Arena, ErrorKind, Object, RuntimeError, Value};

/// The metadata that a message arrived with. It is consulted only when metadata is read.
pub trait BaseMeta<'a> {
    /// The value of `key`.
    fn get(&self, key: &str) -> Option<Value<'a>>;

    /// Visits every key in order. Where one repeats, the last value counts.
    fn for_each(&self, visit: &mut dyn FnMut(&'a str, Value<'a>));
}

impl<'a> BaseMeta<'a> for Object<'a> {
    fn get(&self, key: &str) -> Option<Value<'a>> {
        Object::get(*self, key)
    }

    fn for_each(&self, visit: &mut dyn FnMut(&'a str, Value<'a>)) {
        self.iter().for_each(|(key, value)| visit(key, value));
    }
}

/// How a message's metadata differs from its [`BaseMeta`].
#[derive(Clone, Copy, Debug, Default)]
pub struct MetaEdits<'a> {
    /// Whether all of the base is hidden.
    pub cleared: bool,
    /// The keys that were assigned and still stand, in the order of their first assignment.
    pub set: Object<'a>,
    /// The keys that were deleted and not assigned since. The values mean nothing. Clearing empties it.
    pub deleted: Object<'a>,
    /// The keys of `set` that came with a replacement of all metadata, and were never assigned by name.
    pub copied: Object<'a>,
}

/// Content in either form. The other is worked out when it is first needed, and all copies of a message share it.
struct Content<'a> {
    bytes: Cell<Option<&'a [u8]>>,
    value: Cell<Option<Fallible<'a, Value<'a>>>>,
    untouched: bool,
}

/// Content and metadata. Changing either gives a new message, so a copy is a snapshot.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    content: &'a Content<'a>,
    base: Option<&'a dyn BaseMeta<'a>>,
    edits: Option<&'a MetaEdits<'a>>,
}

impl<'a> Message<'a> {
    /// A message as it was read.
    #[inline]
    pub fn new(arena: &'a Arena, bytes: &'a [u8], base: Option<&'a dyn BaseMeta<'a>>) -> Self {
        let content = Content { bytes: Cell::new(Some(bytes)), value: Cell::new(None), untouched: true };
        Self { content: arena.bump().alloc(content), base, edits: None }
    }

    /// A message as it was read from a stream whose format has decoded it to `value`.
    #[inline]
    pub fn from_decoded(arena: &'a Arena, value: Value<'a>, base: Option<&'a dyn BaseMeta<'a>>) -> Self {
        let content = Content { bytes: Cell::new(None), value: Cell::new(Some(Ok(value))), untouched: true };
        Self { content: arena.bump().alloc(content), base, edits: None }
    }

    /// A message as it was read, whose `bytes` stand for `value`.
    pub fn from_parsed(
        arena: &'a Arena,
        bytes: &'a [u8],
        value: Value<'a>,
        base: Option<&'a dyn BaseMeta<'a>>,
    ) -> Self {
        let message = Self::from_decoded(arena, value, base);
        message.content.bytes.set(Some(bytes));
        message
    }

    /// The same metadata with raw content.
    #[inline]
    pub fn with_bytes(self, arena: &'a Arena, bytes: &'a [u8]) -> Self {
        let content = Content { bytes: Cell::new(Some(bytes)), value: Cell::new(None), untouched: false };
        Self { content: arena.bump().alloc(content), ..self }
    }

    /// The same metadata with structured content. A string is thus written with its quotes.
    #[inline]
    pub fn with_value(self, arena: &'a Arena, value: Value<'a>) -> Self {
        let content = Content { bytes: Cell::new(None), value: Cell::new(Some(Ok(value))), untouched: false };
        Self { content: arena.bump().alloc(content), ..self }
    }

    /// The same metadata with the content of `other`.
    #[inline]
    pub fn with_content_of(self, other: Self) -> Self {
        Self { content: other.content, ..self }
    }

    /// Whether the two have the very same content, which neither has replaced since one was copied from the other.
    #[inline]
    pub fn shares_content(&self, other: &Self) -> bool {
        std::ptr::eq(self.content, other.content)
    }

    /// Whether the content is still what the message was read with.
    #[inline]
    pub fn is_untouched(&self) -> bool {
        self.content.untouched
    }

    /// The content, if it is at hand as bytes.
    #[inline]
    pub fn raw_bytes(&self) -> Option<&'a [u8]> {
        self.content.bytes.get()
    }

    /// The content as bytes. Structured content is written as one line of JSON, which fails for NaN, infinity, a
    /// string that is not UTF-8, and past the limits.
    #[inline]
    pub fn bytes(&self, arena: &'a Arena) -> Result<&'a [u8], RuntimeError<'a>> {
        if let Some(bytes) = self.content.bytes.get() {
            return Ok(bytes);
        }
        let bytes = self.json(arena)?.to_json(arena)?;
        self.content.bytes.set(Some(bytes));
        Ok(bytes)
    }

    /// The content as a value. Raw content that is not JSON gives an error of kind [`ErrorKind::Decode`].
    #[inline]
    pub fn json(&self, arena: &'a Arena) -> Result<Value<'a>, RuntimeError<'a>> {
        self.content.value.get().unwrap_or_else(|| {
            let parsed = Value::parse_json(arena, self.content.bytes.get().unwrap_or_default()).map_err(|error| {
                if error.kind() == ErrorKind::Decode { error.prefixed(arena, "the content is ") } else { error }
            });
            self.content.value.set(Some(parsed));
            parsed
        })
    }

    /// The content as a value, if it is at hand as one. Nothing is parsed.
    #[inline]
    pub fn parsed(&self) -> Option<Value<'a>> {
        self.content.value.get()?.ok()
    }

    /// The metadata value of `key`.
    pub fn meta(&self, key: &str) -> Option<Value<'a>> {
        if let Some(edits) = self.edits {
            if let Some(value) = edits.set.get(key) {
                return Some(value);
            }
            if edits.cleared || edits.deleted.get(key).is_some() {
                return None;
            }
        }
        self.base?.get(key)
    }

    /// All metadata as an object: the base's keys in their order, then the new ones.
    pub fn all_meta(&self, arena: &'a Arena) -> Object<'a> {
        let edits = self.meta_edits().copied().unwrap_or_default();
        let Some(base) = self.base.filter(|_| !edits.cleared) else { return edits.set };
        let mut all = Object::EMPTY;
        base.for_each(&mut |key, value| {
            if edits.deleted.get(key).is_none() {
                all = all.set(arena, key, value);
            }
        });
        edits.set.iter().fold(all, |all, (key, value)| all.set(arena, key, value))
    }

    /// Assigns a metadata key.
    pub fn set_meta(&mut self, arena: &'a Arena, key: &'a str, value: Value<'a>) {
        let edits = self.meta_edits().copied().unwrap_or_default();
        let (set, deleted) = (edits.set.set(arena, key, value), edits.deleted.remove(arena, key));
        let copied = edits.copied.remove(arena, key);
        self.edits = Some(arena.bump().alloc(MetaEdits { set, deleted, copied, ..edits }));
    }

    /// Deletes a metadata key.
    pub fn delete_meta(&mut self, arena: &'a Arena, key: &'a str) {
        let edits = self.meta_edits().copied().unwrap_or_default();
        let (set, deleted) = (edits.set.remove(arena, key), edits.deleted.set(arena, key, Value::Null));
        let copied = edits.copied.remove(arena, key);
        self.edits = Some(arena.bump().alloc(MetaEdits { set, deleted, copied, ..edits }));
    }

    /// Replaces all metadata with the members of `all`.
    pub fn replace_meta(&mut self, arena: &'a Arena, all: Object<'a>) {
        let before = self.meta_edits().copied().unwrap_or_default();
        let assigned_by_name = before.set.iter().filter(|(key, _)| before.copied.get(key).is_none());
        let copied = assigned_by_name.fold(all, |copied, (key, _)| copied.remove(arena, key));
        self.edits = Some(arena.bump().alloc(MetaEdits { cleared: true, set: all, deleted: Object::EMPTY, copied }));
    }

    /// The same content with `edits` in place of all changes to the metadata.
    pub fn with_meta_edits(self, arena: &'a Arena, edits: MetaEdits<'a>) -> Self {
        Self { edits: Some(arena.bump().alloc(edits)), ..self }
    }

    /// The changes to the metadata, or `None` if it was never written.
    #[inline]
    pub fn meta_edits(&self) -> Option<&'a MetaEdits<'a>> {
        self.edits
    }
}
