//! The log of an object's edits.
//!
//! A log only grows, and an object sees a length of it, so a write leaves every earlier object as it was. A write to
//! the latest version appends in place. One to an older version, or to a full log, starts a new log from the edits
//! that still count.

use std::cell::{Cell, OnceCell};

use bumpalo::Bump;

use super::{KeyIndex, Value};

const NONE: u32 = KeyIndex::VACANT;

/// Properties of a key, which a [`Key`](super::Key) computes only once.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyTraits {
    /// One of 64, for telling quickly that the key was never edited.
    bit: u64,
    is_plain: bool,
}

impl KeyTraits {
    #[inline]
    pub(super) fn of(key: &str) -> Self {
        let ends = key.bytes().next().zip(key.bytes().next_back());
        let hash = ends.map_or(0, |(first, last)| usize::from(first) * 5 + usize::from(last) * 3 + key.len() * 11);
        Self { bit: 1 << (hash % 64), is_plain: false }
    }

    /// Like [`KeyTraits::of`], and finds out whether the key is plain.
    pub(super) fn analyze(key: &str) -> Self {
        Self {
            is_plain: key.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')),
            ..Self::of(key)
        }
    }
}

struct Log<'a> {
    edits: &'a [OnceCell<Edit<'a>>],
    /// Leads to the latest edit of each key.
    index: Option<&'a KeyIndex<'a>>,
}

/// A log up to some edit.
pub(crate) struct Version<'a> {
    log: &'a Log<'a>,
    /// The bit of every key that was edited.
    key_bits: u64,
    edit_count: u32,
    object_length: u32,
}

pub(crate) struct Edit<'a> {
    pub(crate) key: &'a str,
    /// Whether the key is known to need no escapes in JSON.
    pub(crate) key_is_plain: bool,
    /// [`Value::Delete`] removes the key.
    pub(crate) value: Value<'a>,
    /// The log up to and with this edit.
    version: Version<'a>,
    position: u32,
    /// The edit of the same key before this one.
    previous: u32,
    /// The edit that replaces this one at the same position. A key that is removed and set again takes a new position.
    next: Cell<u32>,
    /// Whether this is the first edit in its position.
    is_first: bool,
}

impl Edit<'_> {
    /// The member of the parsed JSON that this stands in for. `None` is a key that comes after them all.
    #[inline(always)]
    pub(crate) fn position(&self) -> Option<usize> {
        (self.position != NONE).then_some(self.position as usize)
    }

    #[inline(always)]
    pub(crate) fn is_removal(&self) -> bool {
        matches!(self.value, Value::Delete)
    }
}

impl<'a> Log<'a> {
    #[inline(always)]
    fn edit(&self, at: u32) -> &'a Edit<'a> {
        self.edits[at as usize].get().expect("a version covers only edits that were made")
    }

    #[inline(never)]
    fn slot(&self, index: &'a KeyIndex<'a>, key: &str) -> &'a Cell<u32> {
        index.slot(key, |at| self.edit(at as u32).key)
    }
}

impl<'a> Version<'a> {
    /// An empty log for an object that has `object_length` members without it.
    #[inline]
    pub(super) fn first(bump: &'a Bump, object_length: usize, capacity: usize) -> &'a Self {
        let index = (capacity > KeyIndex::MAX_SCANNED_KEYS).then(|| KeyIndex::new(bump, capacity));
        let log = bump.alloc(Log { edits: bump.alloc_slice_fill_with(capacity, |_| OnceCell::new()), index });
        bump.alloc(Self { log, key_bits: 0, edit_count: 0, object_length: object_length as u32 })
    }

    #[inline(always)]
    pub(super) fn object_length(&self) -> usize {
        self.object_length as usize
    }

    /// Whether an edit can be appended in place.
    #[inline(always)]
    pub(super) fn has_capacity(&self) -> bool {
        self.log.edits.get(self.edit_count as usize).is_some_and(|next| next.get().is_none())
    }

    /// False only if a key with these traits was never edited.
    #[inline(always)]
    pub(super) fn may_have(&self, traits: KeyTraits) -> bool {
        self.key_bits & traits.bit != 0
    }

    /// The last edit of `key`.
    #[inline(always)]
    pub(super) fn find(&self, key: &str, traits: KeyTraits) -> Option<&'a Edit<'a>> {
        if self.may_have(traits) { self.search(key) } else { None }
    }

    #[inline(never)]
    fn search(&self, key: &str) -> Option<&'a Edit<'a>> {
        let Some(index) = self.log.index else {
            let mut edits = (0..self.edit_count).rev().map(|at| self.log.edit(at));
            return edits.find(|edit| edit.key.as_bytes().first() == key.as_bytes().first() && edit.key == key);
        };
        let mut at = self.log.slot(index, key).get();
        while at != NONE && at >= self.edit_count {
            at = self.log.edit(at).previous;
        }
        (at != NONE).then(|| self.log.edit(at))
    }

    /// The edits that count, one for each position, in the order of the positions' first edits.
    #[inline(always)]
    pub(crate) fn current(&self) -> impl Iterator<Item = &'a Edit<'a>> + Clone + use<'a> {
        let (log, count) = (self.log, self.edit_count);
        let edits = log.edits[..count as usize].iter().filter_map(OnceCell::get);
        edits.filter(|edit| edit.is_first).map(move |mut edit| {
            while edit.next.get() < count {
                edit = log.edit(edit.next.get());
            }
            edit
        })
    }

    /// Adds an edit, for which there must be room. `in_base` finds the key in the parsed JSON.
    #[inline(always)]
    pub(super) fn append(
        &'a self,
        key: &'a str,
        traits: KeyTraits,
        value: Value<'a>,
        in_base: impl FnOnce() -> Option<usize>,
    ) -> &'a Self {
        let previous = self.find(key, traits);
        let (position, existed, is_first) = match previous {
            Some(edit) if edit.is_removal() => (NONE, false, true),
            Some(edit) => {
                edit.next.set(self.edit_count);
                (edit.position, true, false)
            }
            None => in_base().map_or((NONE, false, true), |position| (position as u32, true, true)),
        };
        let exists = !matches!(value, Value::Delete);
        if !exists && !existed {
            return self;
        }
        let version = Self {
            log: self.log,
            key_bits: self.key_bits | traits.bit,
            edit_count: self.edit_count + 1,
            object_length: self.object_length + u32::from(exists) - u32::from(existed),
        };
        let previous = previous.map_or(NONE, |edit| edit.version.edit_count - 1);
        let cell = &self.log.edits[self.edit_count as usize];
        let value = value.copy_by_words();
        // The cell is empty, since there is room.
        let _ = cell.set(Edit {
            key,
            key_is_plain: traits.is_plain,
            value,
            version,
            position,
            previous,
            next: Cell::new(NONE),
            is_first,
        });
        if let Some(index) = self.log.index {
            self.log.slot(index, key).set(self.edit_count);
        }
        &self.log.edit(self.edit_count).version
    }

    /// A new log with the same meaning, and room for more.
    #[inline(never)]
    pub(super) fn fork(&self, bump: &'a Bump, base_length: usize) -> &'a Self {
        let kept = self.current().filter(|edit| edit.position().is_some() || !edit.is_removal());
        let first = Self::first(bump, base_length, (kept.clone().count() * 2).max(8));
        kept.fold(first, |version, edit| {
            version.append(edit.key, KeyTraits::of(edit.key), edit.value, || edit.position())
        })
    }
}
