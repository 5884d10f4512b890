//! Decodes the records of one loaded block.

use bincode::error::DecodeError;
use catchment_broker::{Error, Result};
use catchment_record::{FetchedRecord, Header, Offset, Partition, Record, RecordBatch, TopicPartition};

use crate::block::{BlockEntry, SPARSE_MARKER, SparsePrefix, get_encoding};
use crate::store::{BlockMetadata, Store};

#[derive(Default)]
pub struct BlockCursor {
    bytes: Vec<u8>,
    byte_index: usize,
    is_sparse: bool,
    pub source: TopicPartition,
    /// One past the offset of the record before `byte_index`, or else the block's first offset.
    pub next: Offset,
}

#[cold]
fn describe_damage(error: DecodeError) -> Error {
    Error::Fatal(format!("the embedded log is damaged: {error}"))
}

impl BlockCursor {
    pub fn is_exhausted(&self) -> bool {
        self.byte_index == self.bytes.len()
    }

    pub fn discard(&mut self) {
        self.byte_index = self.bytes.len();
    }

    /// Moves to the first record at or after `offset`. Returns `false` if compaction has left none.
    pub fn seek(&mut self, store: &Store, topic: &str, source: TopicPartition, offset: Offset) -> Result<bool> {
        let is_found = self.load_block(store, topic, source, offset, i64::MIN)?.is_some();
        let available = store.get_offset_range(topic, source.partition)?;
        if offset < available.start {
            self.discard();
            return Err(Error::out_of_range(topic, source.partition, offset, available));
        }
        while is_found && self.next < offset {
            let previous = (self.byte_index, self.next);
            if self.decode_entry()?.offset >= offset {
                (self.byte_index, self.next) = previous;
                break;
            }
        }
        Ok(is_found)
    }

    /// The partition's first offset from `start` whose timestamp is `since` or later.
    pub fn find_offset(
        &mut self,
        store: &Store,
        topic: &str,
        partition: Partition,
        mut start: Offset,
        since: i64,
    ) -> Result<Option<Offset>> {
        while let Some(block) = self.load_block(store, topic, TopicPartition::new(0, partition), start, since)? {
            while !self.is_exhausted() {
                let entry = self.decode_entry()?;
                if entry.offset >= start && entry.record.0 >= since {
                    return Ok(Some(entry.offset));
                }
            }
            start = block.end;
        }
        Ok(None)
    }

    /// See [`Store::load_block`].
    pub fn load_block(
        &mut self,
        store: &Store,
        topic: &str,
        source: TopicPartition,
        offset: Offset,
        since: i64,
    ) -> Result<Option<BlockMetadata>> {
        let block = store.load_block(topic, source.partition, offset, since, &mut self.bytes)?;
        self.is_sparse = self.bytes.first() == Some(&SPARSE_MARKER);
        self.byte_index = usize::from(self.is_sparse);
        (self.source, self.next) = (source, block.map_or(offset, |block| block.start));
        Ok(block)
    }

    #[inline]
    pub fn decode_entry(&mut self) -> Result<BlockEntry<'_>> {
        let ((gap, cleaned_at), prefix_length): (SparsePrefix, _) = match self.is_sparse {
            true => {
                bincode::decode_from_slice(&self.bytes[self.byte_index..], get_encoding()).map_err(describe_damage)?
            }
            false => ((0, None), 0),
        };
        let rest = &self.bytes[self.byte_index + prefix_length..];
        let (record, length) = bincode::borrow_decode_from_slice(rest, get_encoding()).map_err(describe_damage)?;
        let offset = Offset(self.next.0 + gap);
        self.byte_index += prefix_length + length;
        self.next = offset.next();
        Ok(BlockEntry { offset, cleaned_at, record, encoded_record: &rest[..length] })
    }

    /// Moves records into `batch` until it is full or the block is exhausted.
    pub fn fill_batch(&mut self, batch: &mut RecordBatch, max_records: usize) -> Result<()> {
        while !self.is_exhausted() && !batch.is_full(max_records) {
            let source = self.source;
            let BlockEntry { offset, record: (timestamp, key, value, headers), .. } = self.decode_entry()?;
            let fetched = FetchedRecord { source, offset, record: Record { key, value, headers: &[], timestamp } };
            batch.push_with_headers(&fetched, headers.into_iter().map(|(name, value)| Header { name, value }));
        }
        Ok(())
    }
}
