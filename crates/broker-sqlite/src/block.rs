//! Records of one partition, as one row holds them: each in bincode, back to back.
//!
//! A producer writes consecutive offsets. Compaction writes a sparse block, which starts with [`SPARSE_MARKER`] and has a
//! [`SparsePrefix`] before each record. In both, the row's offset range is from the first record to one past the last.

use std::ops::Range;

use bincode::config::{self, Config};
use catchment_record::{Offset, Record};

/// The size at which a block is closed. A fetcher loads a block whole.
pub const BLOCK_BYTES: usize = 256 << 10;

/// No integer starts with this byte in bincode, so a reader of format 1 rejects the block.
pub const SPARSE_MARKER: u8 = 0xff;

/// Timestamp, key, value and headers.
pub type StoredRecord<'a> = (i64, Option<&'a [u8]>, Option<&'a [u8]>, Vec<(&'a [u8], Option<&'a [u8]>)>);

/// How many offsets are missing before the record, and its [`BlockEntry::cleaned_at`].
pub type SparsePrefix = (i64, Option<i64>);

/// The limit keeps a forged length from exhausting memory. It is SQLite's own limit on a row.
pub fn get_encoding() -> impl Config {
    config::standard().with_limit::<1_000_000_000>()
}

/// A record as it was read from a block.
pub struct BlockEntry<'a> {
    pub offset: Offset,
    /// For a tombstone, when compaction removed the earlier records of its key.
    pub cleaned_at: Option<i64>,
    pub record: StoredRecord<'a>,
    pub encoded_record: &'a [u8],
}

/// A block that is being filled.
pub struct Block {
    bytes: Vec<u8>,
    pub record_count: i64,
    pub latest_timestamp: i64,
}

impl Default for Block {
    fn default() -> Self {
        Self { bytes: Vec::new(), record_count: 0, latest_timestamp: i64::MIN }
    }
}

impl Block {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn push(&mut self, record: &Record<'_>) {
        let headers = record.headers.iter().map(|header| (header.name, header.value)).collect();
        let stored: StoredRecord<'_> = (record.timestamp, record.key, record.value, headers);
        bincode::encode_into_std_write(stored, &mut self.bytes, get_encoding()).expect("writing to memory cannot fail");
        self.record_count += 1;
        self.latest_timestamp = self.latest_timestamp.max(record.timestamp);
    }
}

/// A sparse block that is being filled. Its other fields are valid once `bytes` is not empty.
#[derive(Default)]
pub struct SparseBlock {
    pub bytes: Vec<u8>,
    pub offsets: Range<Offset>,
    pub latest_timestamp: i64,
    /// The latest time at which one of its records was appended.
    pub appended_at: i64,
}

impl SparseBlock {
    pub fn push(&mut self, entry: &BlockEntry<'_>, appended_at: i64) {
        if self.bytes.is_empty() {
            self.bytes.push(SPARSE_MARKER);
            (self.offsets, self.latest_timestamp) = (entry.offset..entry.offset, i64::MIN);
        }
        let prefix: SparsePrefix = (entry.offset.0 - self.offsets.end.0, entry.cleaned_at);
        bincode::encode_into_std_write(prefix, &mut self.bytes, get_encoding()).expect("writing to memory cannot fail");
        self.bytes.extend_from_slice(entry.encoded_record);
        self.offsets.end = entry.offset.next();
        self.latest_timestamp = self.latest_timestamp.max(entry.record.0);
        self.appended_at = self.appended_at.max(appended_at);
    }
}
