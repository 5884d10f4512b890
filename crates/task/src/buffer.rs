//! The unsettled records of one task, in the order in which they settle.
//!
//! When a held record blocks a full buffer, the task must still read on, since only a later record can show that the
//! step works. It then evicts what it can compute again without repeating a call, and later reads that range again.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use catchment_processors::stateful::Effects;
use catchment_processors::{CacheEntry, CacheKey};
use catchment_record::Offset;

use crate::breaker::Suspicion;
use crate::execution::{BufferedRecord, CallMonitor};
use crate::outcome::OwnedOutcome;
use crate::pinned::PinnedEntries;
use crate::scheduler::{KeyScheduler, Sequence};
use crate::state::SessionFactory;

pub enum RecordState {
    /// It has not run yet, or it is held.
    Waiting,
    Running(Rc<CallMonitor>),
    Completed(OwnedOutcome),
}

/// What a buffered record has in a stage with keyed steps.
pub struct StatefulRecord {
    pub factory: SessionFactory,
    /// Its event time, if that moves the watermark.
    pub time_ms: Option<i64>,
    /// Those of the execution that completed it.
    pub effects: Effects,
    /// Those of the row that it derives from, if any.
    pub row_versions: Box<[u8]>,
}

pub struct PendingRecord {
    pub record: Rc<BufferedRecord>,
    pub state: RecordState,
    /// Present from its first transient failure until it has completed.
    pub suspicion: Option<Box<Suspicion>>,
    /// Whether it has called an outside service.
    pub has_side_effects: bool,
    /// The cache entries that served its last execution.
    pub cache_entries: Vec<(CacheKey, CacheEntry)>,
    pub stateful: Option<Box<StatefulRecord>>,
    /// Whether an eviction has kept it, so that it no longer counts towards a full buffer.
    is_retained: bool,
}

impl PendingRecord {
    pub fn get_outcome(&self) -> Option<&OwnedOutcome> {
        if let RecordState::Completed(outcome) = &self.state { Some(outcome) } else { None }
    }

    /// Whether it can be read and executed again without repeating a call, and with the same state.
    fn is_evictable(&self) -> bool {
        !(self.has_side_effects
            || self.stateful.is_some()
            || self.suspicion.is_some()
            || self.record.is_redelivered
            || matches!(self.state, RecordState::Running(_)))
    }

    fn pin_cache_entries(&mut self, offset: Offset, pinned: &PinnedEntries) {
        self.cache_entries.drain(..).for_each(|(key, entry)| pinned.pin(offset, key, entry));
    }
}

impl Drop for PendingRecord {
    /// A record that is kept for a cache probe must not keep its outcome's memory, or an overdraft.
    fn drop(&mut self) {
        self.record.reservation.release_to(self.record.get_size_with(0));
    }
}

#[derive(Default)]
pub struct InFlightBuffer {
    pub records: BTreeMap<Sequence, PendingRecord>,
    pub scheduler: KeyScheduler,
    /// The records that have a suspicion.
    pub held: BTreeSet<Sequence>,
    pub running: BTreeSet<Sequence>,
    pub pinned_entries: Rc<PinnedEntries>,
    retained_count: usize,
    /// The first evicted offset. Nothing from there on settles until it has been read again.
    pub first_evicted: Option<Offset>,
    /// The next eviction starts here.
    eviction_cursor: Option<Sequence>,
}

impl InFlightBuffer {
    pub fn get_unretained_count(&self) -> usize {
        self.records.len() - self.retained_count
    }

    pub fn insert(&mut self, sequence: Sequence, record: BufferedRecord) {
        self.scheduler.enqueue(sequence, record.key);
        let (record, state) = (Rc::new(record), RecordState::Waiting);
        self.records.insert(
            sequence,
            PendingRecord {
                record,
                state,
                suspicion: None,
                has_side_effects: false,
                cache_entries: Vec::new(),
                stateful: None,
                is_retained: false,
            },
        );
    }

    /// The first record, unless evicted or unread input records precede it.
    pub fn get_head(&self, read_position: Offset) -> Option<(Sequence, &PendingRecord)> {
        let (sequence, pending) = self.records.first_key_value()?;
        (sequence.offset < self.first_evicted.unwrap_or(read_position)).then_some((*sequence, pending))
    }

    pub fn remove_head(&mut self) {
        if let Some((sequence, pending)) = self.records.pop_first() {
            self.retained_count -= usize::from(pending.is_retained);
            self.pinned_entries.release_through(sequence.offset);
        }
    }

    /// Evicts the input records that have not run, or that completed without a call.
    pub fn evict(&mut self, read_position: Offset) {
        let start = self.eviction_cursor.unwrap_or(Sequence::of_input(Offset(i64::MIN)));
        // After a rewind, records are inserted before the last one that was retained.
        self.eviction_cursor = Some(Sequence::of_input(Offset(read_position.0 - 1)));
        let is_evicted = |sequence: &Sequence, pending: &mut PendingRecord| {
            let is_needed = !pending.is_evictable();
            self.retained_count = self.retained_count + usize::from(is_needed) - usize::from(pending.is_retained);
            pending.is_retained = is_needed;
            // A record from `read_position` on is about to be read again in any case.
            if !is_needed && sequence.offset < read_position {
                self.first_evicted =
                    Some(self.first_evicted.map_or(sequence.offset, |first| first.min(sequence.offset)));
                if matches!(pending.state, RecordState::Waiting) {
                    self.scheduler.evict(*sequence, pending.record.key);
                }
            }
            !is_needed
        };
        for (sequence, mut pending) in self.records.extract_if(start.., is_evicted) {
            pending.pin_cache_entries(sequence.offset, &self.pinned_entries);
        }
    }

    /// Evicts one completed record, if it has made no call.
    pub fn evict_completed(&mut self, sequence: Sequence, read_position: Offset) {
        if sequence.offset < read_position
            && let Some((_, mut pending)) =
                self.records.extract_if(sequence..=sequence, |_, it| it.is_evictable()).next()
        {
            pending.pin_cache_entries(sequence.offset, &self.pinned_entries);
            self.retained_count -= usize::from(pending.is_retained);
            self.first_evicted = Some(self.first_evicted.map_or(sequence.offset, |first| first.min(sequence.offset)));
        }
    }

    /// Returns the offset from which the evicted records must be read again: once all before them has settled, or
    /// else if the task `needs_evidence` and one of them could now supply it.
    pub fn take_rewind(&mut self, read_position: Offset, needs_evidence: bool) -> Option<Offset> {
        let first_evicted = self.first_evicted?;
        if self.get_head(first_evicted).is_some() && !(needs_evidence && self.scheduler.has_runnable_evicted()) {
            return None;
        }
        self.evict(read_position);
        self.scheduler.unblock_keys();
        self.eviction_cursor = None;
        self.first_evicted.take()
    }
}
