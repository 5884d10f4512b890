//! Runs the records of each key one at a time, in order, and those of different keys concurrently.

use std::collections::{BTreeSet, VecDeque};

use catchment_record::Offset;
use foldhash::HashMap;

/// A record's rank in its task.
///
/// An input record has its offset and a `redelivery` of 0. A redelivered record follows the input record that was
/// read last when it arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence {
    pub offset: Offset,
    pub redelivery: u64,
}

impl Sequence {
    pub fn of_input(offset: Offset) -> Self {
        Self { offset, redelivery: 0 }
    }

    pub fn is_input(self) -> bool {
        self.redelivery == 0
    }

    /// The input offset that may be committed while this record is unsettled.
    pub fn get_commit_limit(self) -> Offset {
        if self.is_input() { self.offset } else { self.offset.next() }
    }
}

/// The hash of a record's key. `None` is ordered with no other record.
pub type KeyHash = Option<u64>;

/// The unfinished records of one key.
#[derive(Default)]
struct KeyQueue {
    /// In order, each with whether it is waiting for its first execution.
    records: VecDeque<(Sequence, bool)>,
    is_running: bool,
    /// The first record that was evicted before it ran. No later one may start until it has been read again.
    evicted: Option<Sequence>,
}

impl KeyQueue {
    fn get_next(&self) -> Option<(Sequence, bool)> {
        let is_blocked = |(sequence, _): &(Sequence, bool)| self.evicted.is_some_and(|evicted| evicted < *sequence);
        self.records.front().copied().filter(|first| !self.is_running && !is_blocked(first))
    }

    fn get_runnable(&self) -> Option<Sequence> {
        self.get_next().and_then(|(sequence, is_new)| is_new.then_some(sequence))
    }

    fn remove(&mut self, sequence: Sequence) {
        if let Ok(index) = self.records.binary_search_by_key(&sequence, |(sequence, _)| *sequence) {
            self.records.remove(index);
        }
    }
}

#[derive(Default)]
pub struct KeyScheduler {
    queues: HashMap<u64, KeyQueue>,
    /// The records that may start their first execution.
    runnable: BTreeSet<Sequence>,
    /// Whether the next record of some key is an evicted one, which could start if it were read again.
    has_runnable_evicted: bool,
}

impl KeyScheduler {
    fn update_queue(&mut self, key: u64, update: impl FnOnce(&mut KeyQueue)) {
        let queue = self.queues.entry(key).or_default();
        let before = queue.get_runnable();
        update(queue);
        let after = queue.get_runnable();
        if before != after {
            before.map(|sequence| self.runnable.remove(&sequence));
            self.runnable.extend(after);
        }
        if queue.records.is_empty() && !queue.is_running && queue.evicted.is_none() {
            self.queues.remove(&key);
        }
    }

    pub fn enqueue(&mut self, sequence: Sequence, key: KeyHash) {
        let Some(key) = key else {
            self.runnable.insert(sequence);
            return;
        };
        self.update_queue(key, |queue| {
            queue.records.insert(queue.records.partition_point(|(other, _)| *other < sequence), (sequence, true));
        });
    }

    pub fn get_first_runnable(&self) -> Option<Sequence> {
        self.runnable.first().copied()
    }

    /// Whether a record that has run before may run again now.
    pub fn can_restart(&self, sequence: Sequence, key: KeyHash) -> bool {
        key.is_none_or(|key| {
            self.queues.get(&key).and_then(KeyQueue::get_next).is_some_and(|(next, _)| next == sequence)
        })
    }

    pub fn is_key_idle(&self, key: KeyHash) -> bool {
        key.is_none_or(|key| !self.queues.contains_key(&key))
    }

    pub fn has_several_records(&self, key: KeyHash) -> bool {
        key.and_then(|key| self.queues.get(&key)).is_some_and(|queue| queue.records.len() > 1)
    }

    /// Occupies `key` until [`Self::stop`].
    pub fn start(&mut self, sequence: Sequence, key: KeyHash) {
        let Some(key) = key else {
            self.runnable.remove(&sequence);
            return;
        };
        self.update_queue(key, |queue| {
            queue.is_running = true;
            queue.records.front_mut().filter(|(first, _)| *first == sequence).into_iter().for_each(|it| it.1 = false);
        });
    }

    /// Occupies `key` until [`Self::stop`], for an execution that is no buffered record's.
    pub fn occupy(&mut self, key: KeyHash) {
        key.into_iter().for_each(|key| self.update_queue(key, |queue| queue.is_running = true));
    }

    /// Frees `key`. A record that is not `finished` keeps blocking the later ones.
    pub fn stop(&mut self, key: KeyHash, finished: Option<Sequence>) {
        let Some(key) = key else { return };
        let mut is_evicted_next = false;
        self.update_queue(key, |queue| {
            queue.is_running = false;
            finished.into_iter().for_each(|sequence| queue.remove(sequence));
            is_evicted_next = queue.evicted.is_some() && queue.get_next().is_none();
        });
        self.has_runnable_evicted |= is_evicted_next;
    }

    pub fn has_runnable_evicted(&self) -> bool {
        self.has_runnable_evicted
    }

    /// Forgets a record that has not run. Its key stays blocked until [`Self::unblock_keys`].
    pub fn evict(&mut self, sequence: Sequence, key: KeyHash) {
        let Some(key) = key else {
            self.runnable.remove(&sequence);
            return;
        };
        self.update_queue(key, |queue| {
            queue.remove(sequence);
            queue.evicted = Some(queue.evicted.map_or(sequence, |evicted| evicted.min(sequence)));
        });
    }

    pub fn unblock_keys(&mut self) {
        self.has_runnable_evicted = false;
        let blocked: Vec<_> = self.queues.iter().filter(|(_, it)| it.evicted.is_some()).map(|(key, _)| *key).collect();
        blocked.into_iter().for_each(|key| self.update_queue(key, |queue| queue.evicted = None));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_evicted_record_blocks_its_key_until_it_is_read_again() {
        let [held, evicted, later] = [0, 1, 2].map(|offset| Sequence::of_input(Offset(offset)));
        let (mut scheduler, key) = (KeyScheduler::default(), Some(7));
        scheduler.enqueue(held, key);
        scheduler.start(held, key);
        scheduler.stop(key, None);
        scheduler.enqueue(evicted, key);
        scheduler.evict(evicted, key);
        scheduler.enqueue(later, key);
        assert!(!scheduler.has_runnable_evicted());

        scheduler.start(held, key);
        scheduler.stop(key, Some(held));
        assert!(scheduler.has_runnable_evicted());
        assert_eq!(scheduler.get_first_runnable(), None);

        scheduler.unblock_keys();
        scheduler.enqueue(evicted, key);
        assert_eq!(scheduler.get_first_runnable(), Some(evicted));
    }
}
