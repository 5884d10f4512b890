//! The lowest layer of a store: its tree, the filter of its keys, and the record that holds its checkpoint.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::budget::Reservation;
use crate::changelog::{self, ChangelogKey, ChunkId, VALUE_PREFIX};
use crate::filter::{KEYS_PER_MISS, KeyFilter};
use crate::lease::StoreLease;
use crate::summaries::TableSummaries;
use crate::table::{HashedKey, Table};
use crate::tree::Tree;
use crate::{Checkpoint, Result, StateError, files};

/// Sorts before every changelog key.
const PROGRESS_KEY: &[u8] = &[0];
/// How many keys a flush prefetches, or adds to the filter, at once.
const BATCH_LENGTH: usize = 64;
const FLUSH_INTERVAL: Duration = Duration::from_secs(5);
/// A flush syncs several files, so a node with many stores flushes each less often.
const FLUSH_INTERVAL_PER_STORE: Duration = Duration::from_millis(50);
/// How many times longer the interval is when little has changed.
const IDLE_INTERVAL_FACTOR: u32 = 12;
/// This much of the changelog is quick to read again after a crash.
const MAX_IDLE_BYTES: u64 = 2 << 20;

/// What each flush writes along with the data.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Progress {
    pub checkpoint: Option<Checkpoint>,
    pub next_chunk_sequence: u64,
}

impl Progress {
    /// With no checkpoint the result is empty, and the store will be emptied when it is opened: a restore from the
    /// changelog's start may miss tombstones for the keys that an interrupted restore has written.
    fn encode(self, identity: &str) -> Vec<u8> {
        let Some(Checkpoint { offset, at_ms }) = self.checkpoint else { return Vec::new() };
        let numbers = [offset.to_be_bytes(), at_ms.to_be_bytes(), self.next_chunk_sequence.to_be_bytes()];
        [identity.as_bytes(), numbers.as_flattened()].concat()
    }

    fn decode(bytes: &[u8], identity: &str) -> Option<Self> {
        let (&[offset, at_ms, sequence], []) = bytes.strip_prefix(identity.as_bytes())?.as_chunks() else {
            return None;
        };
        let checkpoint = Checkpoint { offset: i64::from_be_bytes(offset), at_ms: i64::from_be_bytes(at_ms) };
        Some(Self { checkpoint: Some(checkpoint), next_chunk_sequence: u64::from_be_bytes(sequence) })
    }
}

pub(crate) struct Disk {
    /// `None` until the first flush.
    tree: Option<Arc<Tree>>,
    /// `None` if there is no tree, if the budget is too small for its keys, or if few reads have missed since it opened.
    filter: Option<KeyFilter>,
    /// The reads of the tree that have found nothing since the last attempt to build the filter.
    miss_count: usize,
    summaries: TableSummaries,
    identity: String,
    flushed_checkpoint: Option<Checkpoint>,
    flushed_at: Instant,
    key_buffer: Vec<u8>,
    pub reservation: Reservation,
    /// Last, so that it is released after the tree.
    lease: StoreLease,
}

impl Disk {
    pub fn open(lease: StoreLease, reservation: Reservation, identity: String) -> Result<(Self, Progress)> {
        lease.renew_lock()?;
        let mut disk = Self {
            tree: None,
            filter: None,
            miss_count: 0,
            summaries: TableSummaries::default(),
            identity,
            flushed_checkpoint: None,
            flushed_at: Instant::now(),
            key_buffer: Vec::new(),
            reservation,
            lease,
        };
        match disk.recover() {
            Ok(Some(progress)) => Ok((disk, progress)),
            Err(error) if !error.is_damage() => Err(error),
            _ => disk.clear().map(|()| (disk, Progress::default())),
        }
    }

    fn recover(&mut self) -> Result<Option<Progress>> {
        let tree = self.tree.insert(Arc::new(Tree::recover(&self.lease.path, self.lease.get_caches())?));
        let Some(progress) =
            tree.get(PROGRESS_KEY, &mut self.summaries)?.and_then(|bytes| Progress::decode(&bytes, &self.identity))
        else {
            return Ok(None);
        };
        self.flushed_checkpoint = progress.checkpoint;
        Ok(Some(progress))
    }

    pub fn clear(&mut self) -> Result<()> {
        self.lease.renew_lock()?;
        self.tree.take().inspect(|tree| tree.close());
        (self.filter, self.summaries, self.flushed_checkpoint) = Default::default();
        files::remove_store(&self.lease.path).map_err(|error| StateError::from_access(&self.lease.path, &error))
    }

    pub fn is_empty(&self) -> bool {
        self.tree.is_none()
    }

    pub fn may_contain(&self, key: HashedKey) -> bool {
        self.filter.as_ref().map_or(self.tree.is_some(), |filter| filter.may_contain(key.hash))
    }

    pub fn get(&mut self, key: HashedKey) -> Result<Option<impl AsRef<[u8]> + use<>>> {
        match &self.tree {
            Some(tree) if self.may_contain(key) => {
                let value =
                    tree.get(changelog::encode_value_key(key.bytes, &mut self.key_buffer), &mut self.summaries)?;
                self.miss_count += usize::from(value.is_none());
                Ok(value)
            }
            _ => Ok(None),
        }
    }

    /// Passes the chunks of `queue` from `start` on to `accept_chunk`, until it returns false. Returns whether it got all.
    pub fn scan_chunks(
        &self,
        queue: u8,
        start: ChunkId,
        mut accept_chunk: impl FnMut(ChunkId, &[u8]) -> bool,
    ) -> Result<bool> {
        let Some(tree) = &self.tree else { return Ok(true) };
        let [start, end] = [start, ChunkId::MAX].map(|id| changelog::encode_timer_key(queue, id).to_vec());
        for item in tree.scan(start..=end)? {
            let (key, chunk) = item?;
            if let ChangelogKey::Timer { id, .. } = ChangelogKey::decode(&key)?
                && !accept_chunk(id, &chunk)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reports an earlier failure, and has the next read check that no file was replaced. Each commit calls this.
    pub fn check_failure(&self) -> Result<()> {
        self.tree.as_ref().inspect(|tree| tree.request_verification()).map_or(Ok(()), |tree| tree.check_failure())
    }

    pub fn has_checkpoint(&self, checkpoint: Option<Checkpoint>) -> bool {
        self.flushed_checkpoint == checkpoint
    }

    /// A few runs start a compaction however small they are, so a large store with few writes flushes less often.
    pub fn is_flush_due(&self, dirty_bytes: usize) -> bool {
        let interval = FLUSH_INTERVAL.max(FLUSH_INTERVAL_PER_STORE * self.reservation.get_store_count() as u32);
        let elapsed = self.flushed_at.elapsed();
        elapsed >= interval * IDLE_INTERVAL_FACTOR
            || elapsed >= interval && dirty_bytes as u64 > MAX_IDLE_BYTES.min(self.get_size_bytes() / 64)
    }

    /// Writes the dirty entries of `values`, `chunks` and `progress` atomically, and marks those entries clean.
    pub fn flush<'a>(
        &mut self,
        values: &mut Table,
        chunks: impl Iterator<Item = (u8, ChunkId, Option<&'a [u8]>)>,
        progress: Progress,
    ) -> Result<()> {
        let items = values.sort_dirty_entries();
        let tree = match &self.tree {
            Some(tree) => tree,
            None => {
                // A failed creation or removal may have left files.
                self.clear()?;
                let tree = Tree::open(&self.lease.path, self.lease.get_caches())?;
                self.filter = KeyFilter::new(items.len(), self.reservation.get_max_filter_bytes());
                self.tree.insert(Arc::new(tree))
            }
        };
        let mut hashes = Vec::with_capacity(BATCH_LENGTH);
        tree.ingest(|run| {
            run.write(PROGRESS_KEY, Some(&progress.encode(&self.identity)))?;
            for positions in items.chunks(BATCH_LENGTH).map(|batch| batch.iter().map(|item| item.position)) {
                values.prefetch_entries(positions.clone());
                let entries = positions.map(|position| values.get_entry(position));
                if let Some(filter) = &mut self.filter {
                    let written_entries = entries.clone().filter(|entry| entry.value.is_some());
                    hashes.extend(written_entries.map(|entry| HashedKey::new(entry.key).hash));
                    filter.insert_batch(hashes.drain(..));
                }
                for entry in entries {
                    run.write(changelog::encode_value_key(entry.key, &mut self.key_buffer), entry.value)?;
                }
            }
            { chunks }.try_for_each(|(queue, id, chunk)| run.write(&changelog::encode_timer_key(queue, id), chunk))
        })?;
        values.mark_all_clean();
        tree.request_verification();
        self.lease.request_compaction(tree);
        (self.flushed_checkpoint, self.flushed_at) = (progress.checkpoint, Instant::now());
        Ok(())
    }

    /// Builds the filters and indexes that are due. Each commit calls this.
    pub fn maintain_summaries(&mut self) -> Result<()> {
        if let Some(tree) = &self.tree {
            let max_bytes = self.reservation.get_max_summary_bytes();
            // An index bypasses the block cache, which is faster while it holds most of the tree.
            let is_cached = tree.get_size_bytes() <= 2 * self.reservation.get_block_cache_share() as u64;
            let filter_bytes = self.filter.as_ref().map_or(0, KeyFilter::get_memory_bytes);
            let spare_bytes = self.reservation.get_max_filter_bytes().saturating_sub(filter_bytes);
            tree.update_summaries(&mut self.summaries, max_bytes + spare_bytes, if is_cached { 0 } else { max_bytes })?;
        }
        self.maintain_filter()
    }

    /// Rebuilds a filter that is saturated (deleted keys stay in it), or far over a share that has shrunk.
    ///
    /// That reads every key, so a missing one is built only once the misses have cost as much. A store whose reads find
    /// their keys never needs one.
    fn maintain_filter(&mut self) -> Result<()> {
        let max_bytes = 2 * self.reservation.get_max_filter_bytes();
        match &self.filter {
            Some(filter) if !filter.is_saturated() && filter.get_memory_bytes() <= max_bytes => Ok(()),
            None if self.tree.as_ref().is_none_or(|it| self.miss_count * KEYS_PER_MISS < it.estimate_key_count()) => {
                Ok(())
            }
            _ => self.rebuild_filter(),
        }
    }

    fn rebuild_filter(&mut self) -> Result<()> {
        (self.filter, self.miss_count) = (None, 0);
        if let Some(tree) = &self.tree
            && let Some(mut filter) = KeyFilter::new(tree.estimate_key_count(), self.reservation.get_max_filter_bytes())
        {
            filter.insert_all(|insert| {
                tree.visit_keys(|key| {
                    key.strip_prefix(&VALUE_PREFIX).into_iter().for_each(|key| insert(HashedKey::new(key).hash))
                })
            })?;
            self.filter = Some(filter);
        }
        Ok(())
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.filter.as_ref().map_or(0, KeyFilter::get_memory_bytes) + self.summaries.get_memory_bytes()
    }

    pub fn get_size_bytes(&self) -> u64 {
        self.tree.as_ref().map_or(0, |tree| tree.get_size_bytes())
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if self.tree.as_ref().inspect(|tree| tree.close()).is_some_and(|tree| tree.is_damaged()) {
            // If this fails, opening the store verifies its files anyway.
            let _ = self.clear();
        }
    }
}
