//! Objects: parsed JSON or an encoded record, a log of edits, or the one over the other.

use std::fmt;

use bumpalo::Bump;

use super::Value;
use super::edits::{KeyTraits, Version};
use super::json::Container;
use crate::{Arena, EncodedRecord, FieldEdit, Key};

/// An object, with its keys in the order in which they came. Copies never see a change made through another.
#[derive(Clone, Copy, Default)]
pub struct Object<'a> {
    base: Option<&'a Container<'a>>,
    edits: Option<&'a Version<'a>>,
}

impl<'a> Object<'a> {
    /// The object with no members.
    pub const EMPTY: Self = Self { base: None, edits: None };

    /// An empty object with room for `capacity` writes.
    #[inline]
    pub fn with_capacity(arena: &'a Arena, capacity: usize) -> Self {
        Self::with_capacity_in(arena.bump(), capacity)
    }

    #[inline]
    pub(super) fn with_capacity_in(bump: &'a Bump, capacity: usize) -> Self {
        Self { base: None, edits: (capacity > 0).then(|| Version::first(bump, 0, capacity)) }
    }

    #[inline]
    pub(crate) fn parsed(container: &'a Container<'a>) -> Self {
        Self { base: Some(container), edits: None }
    }

    /// A view of `record`.
    #[inline]
    pub fn from_encoded(arena: &'a Arena, record: EncodedRecord<'a>) -> Self {
        Self::parsed(arena.bump().alloc(Container::from_encoded(arena, arena.bump().alloc(record))))
    }

    /// The record that this object is a view of, apart from [`Object::iter_edits`].
    #[inline]
    pub fn get_encoded(self) -> Option<&'a EncodedRecord<'a>> {
        self.base?.encoded
    }

    /// The edits in effect. A field that was removed and assigned again has two: the removal comes first.
    #[inline]
    pub fn iter_edits(self) -> impl Iterator<Item = FieldEdit<'a>> {
        let edits = self.edits.into_iter().flat_map(Version::current);
        edits.map(|edit| FieldEdit { name: edit.key, index: edit.position(), value: edit.value.copy_by_words() })
    }

    pub(super) fn is_full(self) -> bool {
        self.edits.is_none_or(|edits| !edits.has_capacity())
    }

    /// The number of members.
    #[inline]
    pub fn len(self) -> usize {
        self.edits.map_or_else(|| self.base.map_or(0, Container::len), Version::object_length)
    }

    /// Whether there are no members.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The value of `key`.
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.get_by(key, KeyTraits::of(key), |base| base.position(key))
    }

    /// Like [`Object::get`], and quicker for a [`Key`] that is used repeatedly.
    #[inline(always)]
    pub fn get_key(self, key: &Key) -> Option<Value<'a>> {
        self.get_by(&key.name, key.traits, |base| base.position_of_key(key))
    }

    /// The value at `path`, if the position of each key is cached and the value needs no decoding.
    #[inline(always)]
    pub fn get_cached(self, path: &[Key]) -> Option<Value<'a>> {
        let first = path.first()?;
        if self.edits.is_some_and(|edits| edits.may_have(first.traits)) { None } else { self.base?.get_cached(path) }
    }

    #[inline(always)]
    fn get_by(
        self,
        key: &str,
        traits: KeyTraits,
        position: impl FnOnce(&Container<'a>) -> Option<usize>,
    ) -> Option<Value<'a>> {
        if let Some(edits) = self.edits
            && let Some(edit) = edits.find(key, traits)
        {
            return (!edit.is_removal()).then(|| edit.value.copy_by_words());
        }
        let base = self.base?;
        Some(base.value(position(base)?))
    }

    /// This object with `key` set to `value`, or removed if that is [`Value::Delete`]. Writing to each result in
    /// turn takes constant time on average.
    #[must_use]
    #[inline]
    pub fn set(self, arena: &'a Arena, key: &'a str, value: Value<'a>) -> Self {
        self.set_in(arena.bump(), key, value)
    }

    pub(super) fn set_in(self, bump: &'a Bump, key: &'a str, value: Value<'a>) -> Self {
        self.set_by(bump, key, KeyTraits::of(key), value, |base| base.position(key))
    }

    /// Like [`Object::set`], and quicker for a [`Key`] that is used repeatedly.
    #[inline(always)]
    pub fn set_key(self, arena: &'a Arena, key: &'a Key, value: Value<'a>) -> Self {
        self.set_by(arena.bump(), &key.name, key.traits, value, |base| base.position_of_key(key))
    }

    #[inline(always)]
    fn set_by(
        self,
        bump: &'a Bump,
        key: &'a str,
        traits: KeyTraits,
        value: Value<'a>,
        position: impl FnOnce(&Container<'a>) -> Option<usize>,
    ) -> Self {
        let edits = match self.edits {
            Some(edits) if edits.has_capacity() => edits,
            _ => self.new_log(bump),
        };
        Self { edits: Some(edits.append(key, traits, value, || position(self.base?))), ..self }
    }

    #[inline(never)]
    fn new_log(self, bump: &'a Bump) -> &'a Version<'a> {
        let base_length = self.base.map_or(0, Container::len);
        self.edits.map_or_else(|| Version::first(bump, base_length, 8), |edits| edits.fork(bump, base_length))
    }

    /// This object without `key`.
    #[must_use]
    pub fn remove(self, arena: &'a Arena, key: &'a str) -> Self {
        if self.is_empty() { self } else { self.set(arena, key, Value::Delete) }
    }

    /// The parsed JSON, and the edits over it.
    #[inline]
    pub(crate) fn layers(self) -> (Option<&'a Container<'a>>, Option<&'a Version<'a>>) {
        (self.base, self.edits)
    }

    /// The members in order.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let kept = self.base.into_iter().flat_map(move |base| {
            (0..base.len()).filter_map(move |position| {
                let key = base.key(position);
                match self.edits.and_then(|edits| edits.find(key, KeyTraits::of(key))) {
                    Some(edit) => edit.position().map(|_| (key, edit.value)),
                    None => Some((key, base.value(position))),
                }
            })
        });
        let added = self.edits.into_iter().flat_map(Version::current).filter(|edit| edit.position().is_none());
        kept.chain(added.map(|edit| (edit.key, edit.value))).filter(|(_, value)| !matches!(value, Value::Delete))
    }

    /// The members in the order of their keys' bytes.
    pub fn sorted(self) -> Vec<(&'a str, Value<'a>)> {
        let mut members = Vec::with_capacity(self.len());
        self.iter().for_each(|member| members.push(member));
        members.sort_unstable_by_key(|(key, _)| *key);
        members
    }
}

impl fmt::Debug for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
