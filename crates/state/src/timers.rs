//! One queue of timers, as chunks in the same four layers as values.
//!
//! Chunks are consumed in order, so the queue keeps lower bounds below which everything is consumed. A search starts at
//! the bound, and so passes neither the tombstones in memory nor those in the LSM tree again.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::mem;

use crate::Result;
use crate::changelog::{self, ChunkId};
use crate::disk::Disk;

const MAX_CHUNK_BYTES: usize = 64 << 10;
const READ_AHEAD_BYTES: usize = 16 << 10;
/// An estimate of a chunk's share of a B-tree node and of the allocator's padding.
const CHUNK_OVERHEAD_BYTES: usize = 96;

/// One or more timers of one time.
struct Chunk {
    bytes: Vec<u8>,
    consumed_bytes: usize,
}

impl Chunk {
    fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, consumed_bytes: 0 }
    }

    fn get_remainder(&self) -> &[u8] {
        &self.bytes[self.consumed_bytes..]
    }

    /// Copies the first timer to `key`, and returns whether it was the last.
    fn pop_timer(&mut self, key: &mut Vec<u8>) -> bool {
        let (first, rest) = changelog::split_timer(self.get_remainder()).expect("a chunk has only whole timers");
        key.clear();
        key.extend_from_slice(first);
        self.consumed_bytes = self.bytes.len() - rest.len();
        self.consumed_bytes == self.bytes.len()
    }
}

/// A chunk's id, and its timers or a tombstone.
type ChunkRecord<'a> = (ChunkId, Option<&'a [u8]>);

struct Change {
    /// `None` is a tombstone.
    bytes: Option<Box<[u8]>>,
    /// Whether no lower layer has the chunk, so that deleting it needs no tombstone.
    is_new: bool,
}

#[derive(Default)]
struct Layer {
    changes: BTreeMap<ChunkId, Change>,
    memory_bytes: usize,
}

impl Layer {
    fn apply(&mut self, id: ChunkId, mut change: Change) {
        let measure = |change: &Change| CHUNK_OVERHEAD_BYTES + change.bytes.as_deref().map_or(0, <[u8]>::len);
        let entry = self.changes.entry(id);
        if let Entry::Occupied(previous) = &entry {
            self.memory_bytes -= measure(previous.get());
            change.is_new = previous.get().is_new;
        }
        if change.bytes.is_some() || !change.is_new {
            self.memory_bytes += measure(&change);
            entry.insert_entry(change);
        } else if let Entry::Occupied(previous) = entry {
            previous.remove();
        }
    }

    fn find_first(&self, start: ChunkId) -> Option<ChunkRecord<'_>> {
        self.changes.range(start..).next().map(|(id, change)| (*id, change.bytes.as_deref()))
    }
}

#[derive(Default)]
struct DiskCursor {
    /// Every chunk on disk below this is consumed, or is replaced in a higher layer.
    start: ChunkId,
    /// The chunks on disk from `start` on.
    read_ahead: VecDeque<(ChunkId, Vec<u8>)>,
    /// Whether `read_ahead` reaches the end of the queue.
    is_complete: bool,
}

impl DiskCursor {
    fn find_first(&mut self, disk: &Disk, queue: u8, start: ChunkId) -> Result<Option<ChunkRecord<'_>>> {
        self.start = self.start.max(start);
        while self.read_ahead.pop_front_if(|(id, _)| *id < start).is_some() {}
        if self.read_ahead.is_empty() && !self.is_complete {
            let mut read_bytes = 0;
            self.is_complete = disk.scan_chunks(queue, self.start, |id, bytes| {
                self.read_ahead.push_back((id, bytes.to_vec()));
                read_bytes += CHUNK_OVERHEAD_BYTES + bytes.len();
                read_bytes < READ_AHEAD_BYTES
            })?;
        }
        Ok(self.read_ahead.front().map(|(id, bytes)| (*id, Some(bytes.as_slice()))))
    }
}

/// The first chunk below the open layer.
#[derive(Default)]
enum Head {
    #[default]
    Unknown,
    Absent,
    Present(ChunkId, Chunk),
}

#[derive(Default)]
pub(crate) struct TimerQueue {
    queue: u8,
    /// The chunks that the open transaction has created.
    open: BTreeMap<ChunkId, Chunk>,
    /// The chunks of lower layers that the open transaction has consumed.
    consumed_ids: Vec<ChunkId>,
    open_bytes: usize,
    prepared: Layer,
    committed: Layer,
    /// Every chunk below the open layer with a lower id is consumed.
    start: ChunkId,
    head: Head,
    cursor: DiskCursor,
    /// The result of `get_next_time`, if it is known.
    next_time: Option<Option<i64>>,
}

impl TimerQueue {
    pub fn new(queue: u8) -> Self {
        Self { queue, ..Self::default() }
    }

    pub fn schedule(&mut self, time: i64, key: &[u8], next_sequence: &mut u64) {
        if let Some(next_time) = &mut self.next_time {
            *next_time = Some(next_time.map_or(time, |next_time| next_time.min(time)));
        }
        // Times mostly ascend, and the last entry needs no search.
        let last_chunk = match self.open.iter_mut().next_back() {
            Some((id, _)) if id.get_time() > time => self.open.range_mut(..=ChunkId::new(time, u64::MAX)).next_back(),
            last_chunk => last_chunk,
        };
        let chunk = match last_chunk {
            Some((id, chunk)) if id.get_time() == time && chunk.bytes.len() + key.len() + 2 <= MAX_CHUNK_BYTES => chunk,
            _ => {
                *next_sequence += 1;
                self.open_bytes += CHUNK_OVERHEAD_BYTES;
                self.open.entry(ChunkId::new(time, *next_sequence - 1)).or_insert(Chunk::new(Vec::new()))
            }
        };
        self.open_bytes -= chunk.bytes.capacity();
        changelog::append_timer(&mut chunk.bytes, key);
        self.open_bytes += chunk.bytes.capacity();
    }

    pub fn get_next_time(&mut self, disk: Option<&Disk>) -> Result<Option<i64>> {
        if let Some(next_time) = self.next_time {
            return Ok(next_time);
        }
        if let Head::Unknown = self.head {
            self.head = self.find_head(disk)?;
        }
        let head_id = if let Head::Present(id, _) = &self.head { Some(id) } else { None };
        let first_id = head_id.into_iter().chain(self.open.keys().next()).min();
        Ok(*self.next_time.insert(first_id.map(|id| id.get_time())))
    }

    pub fn pop(&mut self, disk: Option<&Disk>, through: i64, key: &mut Vec<u8>) -> Result<Option<i64>> {
        let Some(time) = self.get_next_time(disk)?.filter(|time| *time <= through) else { return Ok(None) };
        if let Head::Present(id, chunk) = &mut self.head
            && id.get_time() == time
        {
            if chunk.pop_timer(key) {
                self.consumed_ids.push(*id);
                self.open_bytes += CHUNK_OVERHEAD_BYTES;
                self.start = id.get_successor();
                (self.head, self.next_time) = (Head::Unknown, None);
            }
        } else if let Some(mut entry) = self.open.first_entry()
            && entry.get_mut().pop_timer(key)
        {
            self.open_bytes -= CHUNK_OVERHEAD_BYTES + entry.remove().bytes.capacity();
            self.next_time = None;
        }
        Ok(Some(time))
    }

    fn find_head(&mut self, disk: Option<&Disk>) -> Result<Head> {
        loop {
            let on_disk = disk.map(|disk| self.cursor.find_first(disk, self.queue, self.start)).transpose()?.flatten();
            let candidates = [self.prepared.find_first(self.start), self.committed.find_first(self.start), on_disk];
            // Of equal ids `min_by_key` takes the first, which is the highest layer's.
            match candidates.into_iter().flatten().min_by_key(|(id, _)| *id) {
                None => return Ok(Head::Absent),
                Some((id, None)) => self.start = id.get_successor(),
                Some((id, Some(bytes))) => return Ok(Head::Present(id, Chunk::new(bytes.to_vec()))),
            }
        }
    }

    pub fn has_changes(&self) -> bool {
        self.iter_open_changes().next().is_some()
    }

    pub fn iter_open_changes(&self) -> impl Iterator<Item = ChunkRecord<'_>> {
        let partial_head = match &self.head {
            Head::Present(id, chunk) if chunk.consumed_bytes > 0 => Some((id, chunk)),
            _ => None,
        };
        let written = partial_head.into_iter().chain(&self.open).map(|(id, chunk)| (*id, Some(chunk.get_remainder())));
        self.consumed_ids.iter().map(|id| (*id, None)).chain(written)
    }

    pub fn prepare(&mut self) {
        if !self.has_changes() {
            return;
        }
        for id in mem::take(&mut self.consumed_ids) {
            self.prepared.apply(id, Change { bytes: None, is_new: false });
        }
        if let Head::Present(id, chunk) = mem::take(&mut self.head)
            && chunk.consumed_bytes > 0
        {
            self.prepared.apply(id, Change { bytes: Some(chunk.get_remainder().into()), is_new: false });
        }
        for (id, chunk) in mem::take(&mut self.open) {
            self.start = self.start.min(id);
            self.prepared.apply(id, Change { bytes: Some(chunk.get_remainder().into()), is_new: true });
        }
        (self.open_bytes, self.next_time) = (0, None);
    }

    pub fn confirm(&mut self) {
        mem::take(&mut self.prepared).changes.into_iter().for_each(|(id, change)| self.committed.apply(id, change));
    }

    pub fn abort(&mut self) {
        *self = Self { committed: mem::take(&mut self.committed), ..Self::new(self.queue) };
    }

    pub fn restore(&mut self, id: ChunkId, bytes: Option<&[u8]>, is_disk_empty: bool) {
        self.committed.apply(id, Change { bytes: bytes.map(Box::from), is_new: is_disk_empty });
        (self.start, self.head, self.next_time) = (self.start.min(id), Head::Unknown, None);
    }

    pub fn iter_committed_changes(&self) -> impl Iterator<Item = (u8, ChunkId, Option<&[u8]>)> {
        self.committed.changes.iter().map(|(id, change)| (self.queue, *id, change.bytes.as_deref()))
    }

    /// Drops the committed layer, which is now on disk.
    pub fn finish_flush(&mut self) {
        let changes = mem::take(&mut self.committed).changes;
        if !changes.is_empty() {
            let first_written = changes.iter().find(|(_, change)| change.bytes.is_some());
            let start = first_written.map_or(self.cursor.start, |(id, _)| self.cursor.start.min(*id));
            self.cursor = DiskCursor { start, ..DiskCursor::default() };
        }
    }

    pub fn get_open_bytes(&self) -> usize {
        self.open_bytes
    }

    pub fn get_prepared_bytes(&self) -> usize {
        self.prepared.memory_bytes
    }

    pub fn get_committed_bytes(&self) -> usize {
        self.committed.memory_bytes
    }
}
