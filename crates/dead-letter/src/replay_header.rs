//! The header that marks a replayed dead letter.

use catchment_bloblang::Arena;
use catchment_record::{Header, Record};

pub(crate) const NAME: &[u8] = b"catchment-replayed";

/// It lets a record that fails again keep its first source, and keeps a replayed record from superseding others.
///
/// Its value is `TOPIC/PARTITION/OFFSET/ATTEMPT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplayHeader<'a> {
    /// Where the record was first read.
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    /// The attempt that the replay starts, from 2.
    pub attempt: u32,
}

impl<'a> ReplayHeader<'a> {
    /// The header of `record`, which was read from `topic`. An application may have copied one from another topic.
    pub fn find(record: &Record<'a>, topic: &str) -> Option<Self> {
        let value = record.headers.iter().rfind(|header| header.name == NAME)?.value?;
        let mut parts = str::from_utf8(value).ok()?.split('/');
        Some(Self {
            topic: parts.next().filter(|name| *name == topic)?,
            partition: parts.next()?.parse().ok()?,
            offset: parts.next()?.parse().ok()?,
            attempt: parts.next()?.parse().ok()?,
        })
    }

    /// `record` with this header as its last.
    pub fn append_to<'r>(&self, record: &Record<'r>, arena: &'r Arena) -> Record<'r> {
        let Self { topic, partition, offset, attempt } = self;
        let value = arena.bump().alloc_str(&format!("{topic}/{partition}/{offset}/{attempt}")).as_bytes();
        let headers = [record.headers, &[Header { name: NAME, value: Some(value) }]].concat();
        Record { headers: arena.bump().alloc_slice_copy(&headers), ..*record }
    }
}
