//! Log compaction. A pass reads a prefix of one partition twice: to find the superseded records, and to remove them.
//!
//! It holds the write lock only to exchange a few blocks, oldest first. So the log is valid after every transaction, and
//! a tombstone is never removed before the records that it deletes.

mod key_index;
mod policy;
mod queries;

use catchment_broker::{Error, Result};
use catchment_record::{Offset, Partition, Topic, TopicPartition, now_ms};
use roaring::RoaringTreemap;

use self::key_index::KeyIndex;
use self::policy::CompactionPolicy;
use self::queries::{Progress, Replacement};
use crate::block::BLOCK_BYTES;
use crate::cursor::BlockCursor;
use crate::directory::DataDirectory;
use crate::store::BlockMetadata;

/// One transaction replaces about this much, which bounds how long it delays a commit.
const TRANSACTION_BYTES: usize = 2 << 20;
/// What a block counts towards [`TRANSACTION_BYTES`] beyond its records.
const ROW_BYTES: usize = 1 << 10;
/// How many keys are sorted in memory, at 24 bytes each.
const KEY_BUFFER_LENGTH: usize = 1 << 18;

/// Compacts each partition that is due. A failure in one does not stop the others.
pub fn compact_log(directory: &DataDirectory, is_cancelled: &dyn Fn() -> bool) -> Result<()> {
    // No group or transactional id contains a NUL.
    let lock = directory.open_lock_file("\0compaction")?;
    lock.lock().map_err(|error| directory.describe_lock_error(error))?;
    let topics = directory.connections.lock_reader().list_compacted_topics()?;
    let mut result = Ok(());
    for topic in &topics {
        let policy = CompactionPolicy::new(&directory.connections.lock_reader().read_settings(&topic.name)?);
        for partition in (0..topic.partitions as i32).map(Partition) {
            result = result.and(PartitionCompactor { directory, topic, partition, is_cancelled }.compact(&policy));
        }
    }
    result
}

struct PartitionCompactor<'a> {
    directory: &'a DataDirectory,
    topic: &'a Topic,
    partition: Partition,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl PartitionCompactor<'_> {
    fn compact(&self, policy: &CompactionPolicy) -> Result<()> {
        let (connections, name) = (&self.directory.connections, &self.topic.name);
        let progress = connections.lock_reader().read_progress(name, self.partition)?;
        let due_end = policy.find_due_end(connections, name, self.partition, progress.clean_end, now_ms())?;
        // Waiting for the latest tombstone, and adding no records, keeps these passes from outnumbering the others.
        let expired_end = progress.last_cleaned_at.filter(|time| self.is_expired(*time)).map(|_| progress.clean_end);
        let Some(end) = due_end.or(expired_end) else { return Ok(()) };
        let superseded = self.find_superseded(end)?;
        self.remove_records(end, &superseded)
    }

    fn is_expired(&self, cleaned_at: i64) -> bool {
        cleaned_at.saturating_add(self.topic.delete_retention_ms) <= now_ms()
    }

    /// Loads the block after the cursor's position, unless it ends after `end`. The previous block must be exhausted.
    fn load_next_block(&self, cursor: &mut BlockCursor, end: Offset) -> Result<Option<BlockMetadata>> {
        if (self.is_cancelled)() {
            return Err(Error::Unavailable("the log was closed during compaction".to_owned()));
        }
        let (store, source) = (self.directory.connections.lock_reader(), TopicPartition::new(0, self.partition));
        Ok(cursor.load_block(&store, &self.topic.name, source, cursor.next, i64::MIN)?.filter(|block| block.end <= end))
    }

    /// The offsets whose key has a later record before `end`.
    fn find_superseded(&self, end: Offset) -> Result<RoaringTreemap> {
        let path = &self.directory.path;
        let describe_error =
            |error| Error::Unavailable(format!("cannot use a temporary file in {}: {error}", path.display()));
        let (mut index, mut cursor) = (KeyIndex::new(path, KEY_BUFFER_LENGTH), BlockCursor::default());
        while self.load_next_block(&mut cursor, end)?.is_some() {
            while !cursor.is_exhausted() {
                let entry = cursor.decode_entry()?;
                if let (_, Some(key), ..) = entry.record {
                    index.insert(key, entry.offset).map_err(describe_error)?;
                }
            }
        }
        index.into_superseded().map_err(describe_error)
    }

    /// Rewrites the blocks before `end` without `superseded` and the expired tombstones, and merges small ones.
    fn remove_records(&self, end: Offset, superseded: &RoaringTreemap) -> Result<()> {
        let (mut cursor, mut progress) = (BlockCursor::default(), Progress { clean_end: end, last_cleaned_at: None });
        let (mut replacements, mut read_bytes) = (Vec::<Replacement>::new(), 0);
        while let Some(block) = self.load_next_block(&mut cursor, end)? {
            if !replacements.last().is_some_and(|last| self.can_merge(last, &block)) || read_bytes > TRANSACTION_BYTES {
                if read_bytes > TRANSACTION_BYTES - BLOCK_BYTES {
                    if !self.replace_blocks(std::mem::take(&mut replacements))? {
                        return Ok(());
                    }
                    read_bytes = 0;
                }
                replacements.push(Replacement::default());
            }
            let replacement = replacements.last_mut().expect("one was pushed if there was none");
            replacement.is_changed |= !replacement.replaced_ends.is_empty();
            replacement.replaced_ends.push(block.end);
            read_bytes += block.byte_count + ROW_BYTES;
            while !cursor.is_exhausted() {
                let mut entry = cursor.decode_entry()?;
                if superseded.contains(entry.offset.0 as u64) || entry.cleaned_at.is_some_and(|it| self.is_expired(it))
                {
                    replacement.is_changed = true;
                    continue;
                }
                if let ((_, Some(_), None, _), None) = (&entry.record, entry.cleaned_at) {
                    (entry.cleaned_at, replacement.is_changed) = (Some(now_ms()), true);
                }
                progress.last_cleaned_at = progress.last_cleaned_at.max(entry.cleaned_at);
                replacement.block.push(&entry, block.appended_at);
            }
        }
        if self.replace_blocks(replacements)? {
            let connections = &self.directory.connections;
            connections.transact(|store| store.write_progress(&self.topic.name, self.partition, &progress))?;
        }
        Ok(())
    }

    /// A merged block expires with its latest record, so it takes records of only one period of `retention.ms`.
    fn can_merge(&self, Replacement { block: merged, .. }: &Replacement, block: &BlockMetadata) -> bool {
        let get_period = |time: i64| self.topic.retention_ms.and_then(|length| time.checked_div(length));
        merged.bytes.len() + block.byte_count <= BLOCK_BYTES
            && (merged.bytes.is_empty() || get_period(merged.appended_at) == get_period(block.appended_at))
    }

    /// Returns `false`, and changes nothing, if one of the blocks has been deleted since it was read.
    fn replace_blocks(&self, mut replacements: Vec<Replacement>) -> Result<bool> {
        replacements.retain(|replacement| replacement.is_changed);
        if replacements.is_empty() {
            return Ok(true);
        }
        let transaction = self.directory.connections.begin()?;
        for replacement in &replacements {
            if !transaction.replace_blocks(&self.topic.name, self.partition, replacement)? {
                return Ok(false);
            }
        }
        transaction.commit().map(|()| true)
    }
}
