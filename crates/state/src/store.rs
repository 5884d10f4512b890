//! A store's interface, and the movement of writes down its layers.

use std::mem;

use crate::changelog::{self, ChangelogKey, Checkpoint};
use crate::disk::{Disk, Progress};
use crate::table::{HashedKey, Position, Table};
use crate::timers::TimerQueue;
use crate::{MAX_STORED_KEY_BYTES, Result, TIMER_QUEUE_COUNT};

const MAX_TRANSACTION_BYTES: usize = 16 << 20;
/// `update` keeps its buffer between calls up to this capacity.
const MAX_BUFFER_BYTES: usize = 4 << 10;

/// The state of one partition. Reads see uncommitted writes.
///
/// # Panics
///
/// A write panics if its key is more than 1 KiB over [`MAX_KEY_BYTES`](crate::MAX_KEY_BYTES), and a timer method if
/// `queue` is not below [`TIMER_QUEUE_COUNT`].
pub struct StateStore {
    open: Table,
    prepared: Table,
    committed: Table,
    /// Grows to the highest queue in use.
    timers: Vec<TimerQueue>,
    progress: Progress,
    /// The size of the keys and values committed since the last flush, with one byte more for each.
    dirty_bytes: usize,
    value_buffer: Vec<u8>,
    disk: Option<Disk>,
}

impl StateStore {
    /// Returns a store with no disk and no budget.
    pub fn in_memory() -> Self {
        Self::new(None, Progress::default())
    }

    pub(crate) fn new(disk: Option<Disk>, progress: Progress) -> Self {
        let [open, prepared, committed] = Default::default();
        let (timers, value_buffer) = Default::default();
        let mut store = Self { open, prepared, committed, timers, progress, dirty_bytes: 0, value_buffer, disk };
        store.report_memory();
        store
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let key = HashedKey::new(key);
        match self.open.find(key) {
            Some(position) => Ok(self.open.get_entry(position).value),
            None => self.get_below_open(key),
        }
    }

    /// An empty `value` is a value, not a deletion.
    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.open.put(hash_written_key(key), Some(value));
        self.report_transaction_memory();
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.open.put(hash_written_key(key), None);
        self.report_transaction_memory();
    }

    /// Edits a value in place. An absent one starts empty, and a large one is copied once for each transaction.
    ///
    /// If `edit` fails it must have left the value unchanged, and nothing is written.
    pub fn update<T, E>(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&mut Vec<u8>) -> std::result::Result<T, E>,
    ) -> Result<std::result::Result<T, E>> {
        let key = hash_written_key(key);
        let mut buffer = mem::take(&mut self.value_buffer);
        let result = match self.open.find(key) {
            Some(position) => self.open.edit(key, position, &mut buffer, edit),
            None => {
                buffer.clear();
                buffer.extend_from_slice(self.get_below_open(key)?.unwrap_or_default());
                edit(&mut buffer).inspect(|_| self.open.insert(key, Some(&buffer), true))
            }
        };
        if buffer.capacity() <= MAX_BUFFER_BYTES {
            self.value_buffer = buffer;
        }
        self.report_transaction_memory();
        Ok(result)
    }

    /// Adds a timer, which cannot be cancelled. Duplicates are kept.
    ///
    /// The timers of one transaction, `queue` and `time` share a changelog record, so round `time` where possible.
    pub fn schedule_timer(&mut self, queue: u8, time: i64, key: &[u8]) {
        assert_key_length(key);
        get_queue(&mut self.timers, queue).schedule(time, key, &mut self.progress.next_chunk_sequence);
        self.report_transaction_memory();
    }

    /// Returns the time of the earliest timer in `queue`.
    pub fn get_next_timer(&mut self, queue: u8) -> Result<Option<i64>> {
        get_queue(&mut self.timers, queue).get_next_time(self.disk.as_ref())
    }

    /// Removes the earliest timer with a time of at most `through`, copies its key to `key`, and returns its time.
    /// Timers of one time come in the order of scheduling.
    pub fn pop_timer(&mut self, queue: u8, through: i64, key: &mut Vec<u8>) -> Result<Option<i64>> {
        let time = get_queue(&mut self.timers, queue).pop(self.disk.as_ref(), through, key)?;
        if time.is_some() {
            self.report_transaction_memory();
        }
        Ok(time)
    }

    /// Whether there are writes since the last `prepare_commit`.
    pub fn has_changes(&self) -> bool {
        !self.open.is_empty() || self.timers.iter().any(TimerQueue::has_changes)
    }

    /// Whether the caller should commit, to bound the memory and the changelog of the open transaction.
    pub fn is_transaction_full(&self) -> bool {
        self.get_open_bytes() >= MAX_TRANSACTION_BYTES
            || self.disk.as_ref().is_some_and(|disk| disk.reservation.is_transaction_full())
    }

    /// Passes the open transaction's changelog records to `write`, and opens the next transaction.
    ///
    /// If `write` fails, the transaction stays open. Writes that were prepared and not yet confirmed stay prepared.
    pub fn prepare_commit<E>(
        &mut self,
        mut write: impl FnMut(&[u8], Option<&[u8]>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut key_buffer = Vec::new();
        for entry in self.open.iter() {
            let needs_record = entry.value.is_some() || {
                let key = HashedKey::new(entry.key);
                match find_in_layers([&self.prepared, &self.committed], key) {
                    Some((table, position)) => table.get_entry(position).value.is_some(),
                    // A redundant tombstone is harmless, and `confirm_commit` reports the disk's failure.
                    None => self.disk.as_mut().is_some_and(|disk| !matches!(disk.get(key), Ok(None))),
                }
            };
            if needs_record {
                write(changelog::encode_value_key(entry.key, &mut key_buffer), entry.value)?;
            }
        }
        for (queue, timers) in (0..).zip(&self.timers) {
            timers
                .iter_open_changes()
                .try_for_each(|(id, chunk)| write(&changelog::encode_timer_key(queue, id), chunk))?;
        }

        let next_open = Table::with_expected_entry_count(self.open.get_entry_count());
        let open = mem::replace(&mut self.open, next_open);
        if self.prepared.is_empty() {
            self.prepared = open;
        } else {
            open.iter().for_each(|entry| self.prepared.put(HashedKey::new(entry.key), entry.value));
        }
        self.timers.iter_mut().for_each(TimerQueue::prepare);
        self.report_memory();
        Ok(())
    }

    /// Records that the changelog has committed the prepared writes, if any, and now ends at `checkpoint`.
    pub fn confirm_commit(&mut self, checkpoint: Checkpoint) -> Result<()> {
        for entry in mem::take(&mut self.prepared).iter() {
            self.write_committed(HashedKey::new(entry.key), entry.value);
        }
        self.timers.iter_mut().for_each(TimerQueue::confirm);
        self.set_checkpoint(checkpoint)
    }

    /// Discards the prepared writes and all later ones.
    pub fn abort(&mut self) {
        (self.open, self.prepared) = Default::default();
        self.timers.iter_mut().for_each(TimerQueue::abort);
        self.report_memory();
    }

    /// Writes the committed data and its checkpoint to disk, atomically.
    ///
    /// The store also does so when it is over its budget, when it is dropped, and in `confirm_commit` and
    /// `finish_restore`: every 5 s, or every minute if little has changed, and less often beyond 100 stores.
    pub fn flush(&mut self) -> Result<()> {
        self.write_to_disk()?;
        self.maintain_summaries()
    }

    pub fn get_checkpoint(&self) -> Option<Checkpoint> {
        self.progress.checkpoint
    }

    /// Removes all data and the checkpoint, from the disk too.
    pub fn clear(&mut self) -> Result<()> {
        self.disk.as_mut().map_or(Ok(()), Disk::clear)?;
        (self.open, self.prepared, self.committed, self.timers, self.progress, self.dirty_bytes) = Default::default();
        self.report_memory();
        Ok(())
    }

    /// Applies a committed changelog record. There must be no uncommitted writes.
    pub fn restore_record(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match ChangelogKey::decode(key)? {
            ChangelogKey::Value(key) => self.write_committed(HashedKey::new(key), value),
            ChangelogKey::Timer { queue, id } => {
                value.map_or(Ok(()), changelog::validate_chunk)?;
                get_queue(&mut self.timers, queue).restore(id, value, self.disk.as_ref().is_none_or(Disk::is_empty));
                self.progress.next_chunk_sequence = self.progress.next_chunk_sequence.max(id.get_sequence() + 1);
            }
        }
        self.enforce_budget()
    }

    /// Records that the changelog is restored up to `checkpoint`, which need not be its end.
    pub fn finish_restore(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.set_checkpoint(checkpoint)
    }

    /// Returns the approximate size of the committed state.
    pub fn get_size_bytes(&self) -> u64 {
        let value_bytes = self.committed.get_data_bytes();
        let timer_bytes = self.sum_timers(TimerQueue::get_committed_bytes);
        match &self.disk {
            Some(disk) => disk.get_size_bytes() + (value_bytes.min(self.dirty_bytes) + timer_bytes) as u64,
            None => (value_bytes + timer_bytes) as u64,
        }
    }

    fn get_below_open(&mut self, key: HashedKey) -> Result<Option<&[u8]>> {
        if let Some(position) = self.prepared.find(key) {
            return Ok(self.prepared.get_entry(position).value);
        }
        let mut position = self.committed.find(key);
        if position.is_none()
            && let Some(disk) = &mut self.disk
            && let Some(value) = disk.get(key)?
        {
            self.enforce_budget()?;
            self.committed.insert(key, Some(value.as_ref()), false);
            position = self.committed.find(key);
        }
        Ok(position.and_then(|position| self.committed.get_entry(position).value))
    }

    fn write_committed(&mut self, key: HashedKey, value: Option<&[u8]>) {
        if value.is_some() || self.disk.as_ref().is_some_and(|disk| disk.may_contain(key)) {
            self.committed.put(key, value);
            self.dirty_bytes += 1 + key.bytes.len() + value.map_or(0, <[u8]>::len);
        } else {
            self.committed.remove(key);
        }
    }

    fn set_checkpoint(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.progress.checkpoint = Some(checkpoint);
        self.enforce_budget()?;
        match &self.disk {
            Some(disk) if disk.is_flush_due(self.get_dirty_bytes()) => self.flush(),
            Some(disk) => disk.check_failure().and_then(|()| self.maintain_summaries()),
            None => Ok(()),
        }
    }

    fn maintain_summaries(&mut self) -> Result<()> {
        let result = self.disk.as_mut().map_or(Ok(()), Disk::maintain_summaries);
        self.report_memory();
        result
    }

    fn get_dirty_bytes(&self) -> usize {
        self.dirty_bytes + self.sum_timers(TimerQueue::get_committed_bytes)
    }

    fn write_to_disk(&mut self) -> Result<()> {
        let has_dirty_data = self.get_dirty_bytes() > 0;
        let Some(disk) = &mut self.disk else { return Ok(()) };
        disk.check_failure()?;
        if has_dirty_data || !disk.has_checkpoint(self.progress.checkpoint) {
            let chunks = self.timers.iter().flat_map(TimerQueue::iter_committed_changes);
            disk.flush(&mut self.committed, chunks, self.progress)?;
            self.timers.iter_mut().for_each(TimerQueue::finish_flush);
            self.dirty_bytes = 0;
        }
        Ok(())
    }

    /// Evicts the whole cache if need be. That needs no bookkeeping on reads, and costs each hot key one disk read.
    fn enforce_budget(&mut self) -> Result<()> {
        self.committed.compact();
        self.report_memory();
        if self.disk.as_ref().is_some_and(|disk| disk.reservation.must_evict(self.get_cache_bytes())) {
            self.flush()?;
            self.committed = Table::default();
            self.report_memory();
        }
        Ok(())
    }

    fn sum_timers(&self, get_bytes: impl Fn(&TimerQueue) -> usize) -> usize {
        self.timers.iter().map(get_bytes).sum()
    }

    fn get_open_bytes(&self) -> usize {
        self.open.get_memory_bytes() + self.sum_timers(TimerQueue::get_open_bytes)
    }

    fn get_cache_bytes(&self) -> usize {
        self.committed.get_memory_bytes() + self.sum_timers(TimerQueue::get_committed_bytes)
    }

    fn report_transaction_memory(&mut self) {
        let open_bytes = self.get_open_bytes();
        if let Some(disk) = &mut self.disk {
            disk.reservation.set_transaction_bytes(open_bytes);
        }
    }

    fn report_memory(&mut self) {
        self.report_transaction_memory();
        let prepared_bytes = self.prepared.get_memory_bytes() + self.sum_timers(TimerQueue::get_prepared_bytes);
        let layer_bytes = self.get_open_bytes() + prepared_bytes + self.get_cache_bytes();
        if let Some(disk) = &mut self.disk {
            disk.reservation.set_total_bytes(layer_bytes + disk.get_memory_bytes());
        }
    }
}

impl Drop for StateStore {
    fn drop(&mut self) {
        // A panic may have interrupted `confirm_commit`. If the write fails, the changelog still has the data.
        if !std::thread::panicking() {
            let _ = self.write_to_disk();
        }
    }
}

fn get_queue(timers: &mut Vec<TimerQueue>, queue: u8) -> &mut TimerQueue {
    while timers.len() <= usize::from(queue) {
        assert!(timers.len() < TIMER_QUEUE_COUNT, "timer queue {queue} is not below {TIMER_QUEUE_COUNT}");
        timers.push(TimerQueue::new(timers.len() as u8));
    }
    &mut timers[usize::from(queue)]
}

fn find_in_layers<'a>(layers: [&'a Table; 2], key: HashedKey) -> Option<(&'a Table, Position)> {
    layers.into_iter().find_map(|table| Some((table, table.find(key)?)))
}

fn assert_key_length(key: &[u8]) {
    assert!(key.len() <= MAX_STORED_KEY_BYTES, "a state key has {} bytes, over {MAX_STORED_KEY_BYTES}", key.len());
}

fn hash_written_key(key: &[u8]) -> HashedKey<'_> {
    assert_key_length(key);
    HashedKey::new(key)
}
