//! What one input asks of state and of repartition topics.

use std::ops::Range;

use crate::wire::{WireReader, WireWriter};

/// An aggregate of some records of one group, which count in the same windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partial<'a> {
    /// The time of one of the records.
    pub time_ms: i64,
    /// They count in the windows of `time_ms` that end at this time or later.
    pub first_end_ms: i64,
    pub group: &'a [u8],
    pub state: &'a [u8],
}

impl<'a> Partial<'a> {
    pub fn write_to(&self, output: &mut Vec<u8>) {
        output.put_int(self.time_ms);
        output.put_int(self.first_end_ms.wrapping_sub(self.time_ms));
        output.put_bytes(self.group);
        output.put_bytes(self.state);
    }

    pub fn read_from(input: &mut &'a [u8]) -> Option<Self> {
        let time_ms = input.take_int()?;
        let first_end_ms = input.take_int()?.wrapping_add(time_ms);
        Some(Self { time_ms, first_end_ms, group: input.take_bytes()?, state: input.take_bytes()? })
    }
}

/// One request of a keyed step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Stores the value until the watermark reaches `expires_ms`.
    Put {
        expires_ms: i64,
        /// Whether a fault of the input postpones the key's expiry instead, so that its replay can be checked.
        is_retained_on_fault: bool,
    },
    Delete,
    /// The key is a [`Partial::group`], and the value is its state. `last_end_ms` is the end of its last window.
    Aggregate {
        time_ms: i64,
        first_end_ms: i64,
        last_end_ms: i64,
    },
    /// Sends the value, which is a [`ForwardedRecord`](super::ForwardedRecord), to the key's partition.
    Forward,
}

struct Entry {
    effect: Effect,
    step_index: usize,
    key: Range<usize>,
    value_end: usize,
}

/// The effects of one input, in order. Its buffers are reused.
#[derive(Default)]
pub struct Effects {
    /// The input's event time, if it could be read and may move the watermark.
    pub time_ms: Option<i64>,
    entries: Vec<Entry>,
    bytes: Vec<u8>,
}

impl Effects {
    #[inline]
    pub fn clear(&mut self) {
        self.time_ms = None;
        self.entries.clear();
        self.bytes.clear();
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.entries)
    }

    /// Each effect with the index of its keyed step, its key and its value.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Effect, usize, &[u8], &[u8])> {
        self.entries.iter().map(|Entry { effect, step_index, key, value_end }| {
            (*effect, *step_index, &self.bytes[key.clone()], &self.bytes[key.end..*value_end])
        })
    }

    /// `write_value` appends the value. Returns its length.
    #[inline]
    pub(crate) fn push(
        &mut self,
        effect: Effect,
        step_index: usize,
        key: &[u8],
        write_value: impl FnOnce(&mut Vec<u8>),
    ) -> usize {
        let key_range = self.bytes.len()..self.bytes.len() + key.len();
        self.bytes.extend_from_slice(key);
        write_value(&mut self.bytes);
        let length = self.bytes.len() - key_range.end;
        self.entries.push(Entry { effect, step_index, key: key_range, value_end: self.bytes.len() });
        length
    }

    /// Keeps the first `count` effects.
    pub(crate) fn truncate(&mut self, count: usize) {
        self.entries.truncate(count);
    }
}
