//! Knows which keys a task has processed since the `replay` command's own check for later records ended.

use std::hash::BuildHasher;
use std::ops::Range;

use catchment_record::{Offset, TopicPartition};
use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::redelivery::KeyCheck;

/// An index that no replayed record has used for this long is dropped.
const IDLE_TIMEOUT_MS: i64 = 60_000;
/// What the hash table needs for each key, just after it has grown.
pub const BYTES_PER_KEY: usize = 40;

/// Where two keys collide, their records wait for each other, or a replay stays open. Neither gives a wrong result.
#[inline]
pub fn hash_key(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

/// Asks the worker for the keys in a range of a task's input, without the records that were faulted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyScanRequest {
    pub task: TopicPartition,
    pub range: Range<Offset>,
    /// No fault of that range is older.
    pub since_ms: i64,
}

pub struct SupersededKeyIndex {
    /// The latest source offset of each key that was processed and not faulted.
    latest: HashMap<u64, Offset>,
    /// The index has every such record from this offset on.
    start: Offset,
    /// Whether the records before `start` are unknown for good: retention removed them, or they did not fit.
    is_truncated: bool,
    max_keys: usize,
    last_used_ms: i64,
}

impl SupersededKeyIndex {
    pub fn new(start: Offset, max_keys: usize, now_ms: i64) -> Self {
        Self { latest: HashMap::default(), start, is_truncated: false, max_keys, last_used_ms: now_ms }
    }

    /// `read_position` is past every input record that has been inserted.
    pub fn insert(&mut self, key: u64, offset: Offset, read_position: Offset) {
        if self.latest.len() >= self.max_keys {
            self.latest.clear();
            (self.start, self.is_truncated) = (read_position, true);
        }
        let latest = self.latest.entry(key).or_insert(offset);
        *latest = offset.max(*latest);
    }

    /// The offsets that must be scanned before a record with `check` can be judged.
    pub fn find_unscanned(&mut self, check: KeyCheck, now_ms: i64) -> Option<Range<Offset>> {
        self.last_used_ms = now_ms;
        (check.end < self.start && !self.is_truncated).then_some(check.end..self.start)
    }

    /// Notes that the keys of `scanned` have been inserted, and whether earlier ones are lost.
    ///
    /// A scan that an earlier index requested may end before this one starts, and would leave a gap.
    pub fn extend_back(&mut self, scanned: Range<Offset>, is_truncated: bool) {
        if !self.is_truncated && scanned.end >= self.start {
            (self.start, self.is_truncated) = (scanned.start.min(self.start), is_truncated);
        }
    }

    /// A record whose successors are unknown counts as superseded.
    pub fn is_superseded(&self, key: u64, offset: Offset, check: KeyCheck) -> bool {
        check.end < self.start || self.latest.get(&key).is_some_and(|latest| *latest > offset)
    }

    pub fn is_idle(&self, now_ms: i64) -> bool {
        now_ms - self.last_used_ms > IDLE_TIMEOUT_MS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHECK: KeyCheck = KeyCheck { end: Offset(10), started_ms: 0 };

    #[test]
    fn a_scan_that_leaves_a_gap_is_ignored() {
        let mut index = SupersededKeyIndex::new(Offset(30), 100, 0);
        index.extend_back(Offset(10)..Offset(20), false);
        assert_eq!(index.find_unscanned(CHECK, 0), Some(Offset(10)..Offset(30)));
        index.extend_back(Offset(10)..Offset(30), false);
        assert_eq!(index.find_unscanned(CHECK, 0), None);
        assert!(!index.is_superseded(1, Offset(5), CHECK));
    }

    #[test]
    fn a_record_is_superseded_once_the_index_has_overflowed() {
        let mut index = SupersededKeyIndex::new(Offset(10), 2, 0);
        for key in 10..13 {
            assert!(!index.is_superseded(1, Offset(5), CHECK));
            index.insert(key, Offset(key as i64), Offset(key as i64 + 1));
        }
        assert!(index.is_superseded(1, Offset(5), CHECK));
    }

    #[test]
    fn a_record_is_superseded_where_retention_has_removed_its_successors() {
        let mut index = SupersededKeyIndex::new(Offset(30), 100, 0);
        index.extend_back(Offset(20)..Offset(30), true);
        assert_eq!(index.find_unscanned(CHECK, 0), None);
        assert!(index.is_superseded(1, Offset(5), CHECK));
    }
}
