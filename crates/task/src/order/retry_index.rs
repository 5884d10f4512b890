//! A task's records in its retry topics, by key. It is rebuilt from those topics at each assignment.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Rank, RecordId};

/// An entry in a half-full node of the tree.
pub const BYTES_PER_RETRY: usize = 2 * size_of::<(RecordId, RetryEntry)>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryEntry {
    /// Among the stage's retry and replay topics.
    pub topic_index: usize,
    /// See [`RetryMetadata::watermark_ms`](crate::RetryMetadata::watermark_ms).
    pub watermark_ms: Option<i64>,
}

pub struct RetryIndex {
    entries: BTreeMap<RecordId, RetryEntry>,
    /// How many entries have each watermark.
    watermark_counts: BTreeMap<i64, usize>,
    /// The previous value of each entry that has changed since the last commit.
    undo_log: Vec<(RecordId, Option<RetryEntry>)>,
    /// How many of those changes are in the commit in flight.
    prepared_count: usize,
    worker_count: Rc<Cell<usize>>,
}

impl RetryIndex {
    pub fn new(worker_count: &Rc<Cell<usize>>) -> Self {
        let (entries, watermark_counts, undo_log) = Default::default();
        Self { entries, watermark_counts, undo_log, prepared_count: 0, worker_count: Rc::clone(worker_count) }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The last earlier record of the same key.
    pub fn find_predecessor(&self, id @ (key, _): RecordId) -> Option<(Rank, RetryEntry)> {
        self.entries.range((key, Rank::MIN)..id).next_back().map(|((_, rank), entry)| (*rank, *entry))
    }

    pub fn get_lowest_watermark(&self) -> Option<i64> {
        self.watermark_counts.first_key_value().map(|(watermark_ms, _)| *watermark_ms)
    }

    /// Sets or removes an entry as committed, and returns its previous value.
    pub fn restore_entry(&mut self, id: RecordId, entry: Option<RetryEntry>) -> Option<RetryEntry> {
        let previous = match entry {
            Some(entry) => self.entries.insert(id, entry),
            None => self.entries.remove(&id),
        };
        self.worker_count.update(|count| count + usize::from(entry.is_some()) - usize::from(previous.is_some()));
        if let Some(watermark_ms) = entry.and_then(|entry| entry.watermark_ms) {
            *self.watermark_counts.entry(watermark_ms).or_default() += 1;
        }
        if let Some(watermark_ms) = previous.and_then(|entry| entry.watermark_ms) {
            match self.watermark_counts.get_mut(&watermark_ms) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.watermark_counts.remove(&watermark_ms),
            }
        }
        previous
    }

    /// Sets or removes an entry in the open transaction.
    pub fn set_entry(&mut self, id: RecordId, entry: Option<RetryEntry>) {
        let previous = self.restore_entry(id, entry);
        self.undo_log.extend((previous != entry).then_some((id, previous)));
    }

    pub fn prepare_commit(&mut self) {
        self.prepared_count = self.undo_log.len();
    }

    pub fn confirm_commit(&mut self) {
        self.undo_log.drain(..std::mem::take(&mut self.prepared_count));
    }

    /// Undoes the prepared changes and all later ones.
    pub fn abort(&mut self) {
        self.prepared_count = 0;
        while let Some((id, entry)) = self.undo_log.pop() {
            self.restore_entry(id, entry);
        }
    }
}

impl Drop for RetryIndex {
    fn drop(&mut self) {
        self.worker_count.update(|count| count - self.entries.len());
    }
}

#[cfg(test)]
mod tests {
    use catchment_record::Offset;

    use super::*;

    #[test]
    fn an_abort_undoes_the_changes_that_were_staged_during_the_last_commit() {
        let [first, second, third] = [1, 2, 3].map(|offset| (7, Rank { pass: 0, offset: Offset(offset) }));
        let [early, late] = [10, 20].map(|time_ms| RetryEntry { topic_index: 0, watermark_ms: Some(time_ms) });
        let worker_count = Rc::default();
        let mut index = RetryIndex::new(&worker_count);
        index.set_entry(first, Some(early));
        index.prepare_commit();
        index.set_entry(second, Some(late));
        index.set_entry(first, None);
        index.confirm_commit();
        assert_eq!((index.find_predecessor(third), index.get_lowest_watermark()), (Some((second.1, late)), Some(20)));

        index.abort();
        assert_eq!((index.find_predecessor(third), index.get_lowest_watermark()), (Some((first.1, early)), Some(10)));
        assert_eq!(worker_count.get(), 1);
        drop(index);
        assert_eq!(worker_count.get(), 0);
    }
}
