//! A record's contents.

use crate::{Offset, Partition};

/// One header. Names may repeat and need not be UTF-8, and a null value differs from an empty one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A record's contents, borrowed from a batch or an arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
    /// Milliseconds since the Unix epoch, or -1 where the record has none.
    pub timestamp: i64,
}

impl Record<'_> {
    /// The most that Kafka's framing adds to a record that is alone in its batch: the batch's header and the record's own.
    pub const FRAMING: usize = 61 + 36;
    /// The most that Kafka's framing adds to each header: two lengths.
    pub const HEADER_FRAMING: usize = 10;

    /// The size that a topic's `max.message.bytes` must allow for this record, uncompressed.
    #[inline]
    pub fn size(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers: usize = self.headers.iter().map(|h| Self::HEADER_FRAMING + h.name.len() + length(h.value)).sum();
        Self::FRAMING + length(self.key) + length(self.value) + headers
    }

    #[inline]
    pub fn copy_to<'a>(&self, arena: &'a bumpalo::Bump) -> Record<'a> {
        let copy = |bytes: &[u8]| &*arena.alloc_slice_copy(bytes);
        let headers = self.headers.iter().map(|it| Header { name: copy(it.name), value: it.value.map(copy) });
        let (key, value) = (self.key.map(copy), self.value.map(copy));
        Record { key, value, headers: arena.alloc_slice_fill_iter(headers), timestamp: self.timestamp }
    }
}

/// A record with the topic, partition and offset that it was read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Input<'a> {
    pub topic: &'a str,
    pub partition: Partition,
    pub offset: Offset,
    pub record: Record<'a>,
}

/// The current time as a record's timestamp.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
