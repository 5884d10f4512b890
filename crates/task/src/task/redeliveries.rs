//! A task's retried and replayed records, and the check that no replay lands after a later record of its key.

use std::collections::VecDeque;

use bumpalo::Bump;
use catchment_processors::{Arena, Outcome};
use catchment_record::{FetchedRecord, Offset, TopicPartition};

use super::StreamTask;
use crate::buffer::RecordState;
use crate::context::TaskContext;
use crate::outcome::is_retriable;
use crate::pass::{Pass, PassHistory};
use crate::redelivery::KeyCheck;
use crate::scheduler::Sequence;
use crate::sink::{OutcomeSink, TaskRecord};
use crate::superseded::{BYTES_PER_KEY, KeyScanRequest, SupersededKeyIndex, hash_key};

/// How long a redelivery partition is paused when its task cannot take a record.
const BUSY_DELAY_MS: i64 = 250;
/// However small the budget, the index has space for this many keys.
const MIN_INDEXED_KEYS: usize = 1 << 16;

/// A task's position in one redelivery partition.
pub struct RedeliveryCursor {
    /// Its own records before this offset have been received.
    read_position: Offset,
    /// Those of them that are buffered.
    unsettled: VecDeque<Offset>,
    /// Whether a record has settled since the last checkpoint.
    needs_checkpoint: bool,
}

impl RedeliveryCursor {
    pub fn new(start: Offset) -> Self {
        Self { read_position: start, unsettled: VecDeque::new(), needs_checkpoint: false }
    }

    pub fn get_position(&self) -> Offset {
        self.unsettled.front().copied().unwrap_or(self.read_position)
    }

    pub fn settle_first(&mut self) {
        self.unsettled.pop_front();
        self.needs_checkpoint = true;
    }
}

/// Whether a task has taken a redelivered record. If not, it must be offered again before any later one.
pub enum Admission {
    Accepted,
    DeferredUntil(i64),
    NeedsKeyScan(KeyScanRequest),
}

/// Notes the key of a record that has been processed, unless it became a fault, which supersedes nothing.
pub fn index_outcome(
    index: &mut SupersededKeyIndex,
    context: &TaskContext<'_>,
    task: TopicPartition,
    record: &TaskRecord<'_>,
    outcome: &Outcome<'_>,
    read_position: Offset,
) {
    let is_fault =
        matches!(outcome, Outcome::Faulted(failure) if !(is_retriable(failure) && context.retry_delay_count > 0));
    let is_processed = !is_fault && !matches!(outcome, Outcome::Skipped);
    if let Some(key) = record.input.record.key.filter(|_| is_processed && is_from_input(context, task, record)) {
        index.insert(hash_key(key), record.input.offset, read_position.max(record.input.offset.next()));
    }
}

/// Whether `record` was read from the input partition of `task`, or from that of a deleted topic with the same name.
fn has_input_name(context: &TaskContext<'_>, task: TopicPartition, record: &TaskRecord<'_>) -> bool {
    (record.input.topic, record.input.partition) == (context.get_topic_name(task.topic_index), task.partition)
}

fn is_from_input(context: &TaskContext<'_>, task: TopicPartition, record: &TaskRecord<'_>) -> bool {
    has_input_name(context, task, record)
        && context.get_origin(record).topic_id == context.origin_topic_ids[task.topic_index].as_deref()
}

/// Whether a pass after the one that read `record` from the input of `task` has read it again, or is going to.
/// That pass's outcome then replaces the redelivery's.
pub(super) fn is_obsolete(context: &TaskContext<'_>, task: TopicPartition, record: &TaskRecord<'_>) -> bool {
    context.passes.borrow().get(&task).is_some_and(|PassHistory { current, recorded, .. }| {
        let (passes, origin) = (recorded.iter().chain([current]), context.get_origin(record));
        is_from_input(context, task, record) && Pass::find_reread(passes, origin.pass, record.input.offset).is_some()
    })
}

impl StreamTask<'_> {
    /// Offers the task one of its records from a redelivery partition. `record` is the view of `fetched`.
    pub fn receive_redelivery<'a, S: OutcomeSink>(
        &mut self,
        (fetched, record): (&FetchedRecord<'a>, &TaskRecord<'a>),
        now_ms: i64,
        arena: &'a Arena,
        sink: &mut S,
    ) -> Result<Admission, S::Error> {
        let index = fetched.source.topic_index - self.context.input_count();
        if fetched.offset < self.redelivery_cursors[index].read_position {
            return Ok(Admission::Accepted);
        }
        let due_ms = record.retry.as_ref().map_or(0, |retry| retry.due_ms);
        if record.retry.as_ref().is_some_and(|retry| retry.is_discarded) {
            self.discard_fault(record, arena.bump())?;
            let cursor = &mut self.redelivery_cursors[index];
            (cursor.read_position, cursor.needs_checkpoint) = (fetched.offset.next(), true);
            return Ok(Admission::Accepted);
        }
        let awaits_reread = self.awaits_reread(record);
        if awaits_reread {
            self.await_input(record.input.offset.next());
        }
        // Where keys wait for their retries, those may be the only records that can show that a step works.
        let is_probe = self.order.is_some()
            && self.context.redelivery_topics[index].retry_index.is_some()
            && record.retry.as_ref().is_some_and(|retry| retry.key_check.is_none());
        // In an outage any other would only use up its retries, and it would overtake evicted records.
        let is_busy = (!is_probe && (self.context.has_outage.get() || self.buffer.first_evicted.is_some()))
            || self.read_position < self.furthest_position
            || awaits_reread
            || self.waits_for_table(fetched, true, now_ms, arena)
            || self.buffer.get_unretained_count() >= 2 * self.context.max_buffered_records;
        if due_ms > now_ms || is_busy {
            return Ok(Admission::DeferredUntil(if due_ms > now_ms { due_ms } else { now_ms + BUSY_DELAY_MS }));
        }
        if is_from_input(&self.context, self.id, record)
            && !self.is_obsolete(record)
            && let Some(request) = self.get_key_check(record).and_then(|(_, it)| self.prepare_key_index(it, now_ms))
        {
            return Ok(Admission::NeedsKeyScan(request));
        }
        self.redelivery_count += 1;
        let sequence = Sequence { offset: Offset(self.read_position.0 - 1), redelivery: self.redelivery_count };
        if !self.process(sequence, fetched, now_ms, arena, sink)? {
            return Ok(Admission::DeferredUntil(now_ms));
        }
        let cursor = &mut self.redelivery_cursors[index];
        cursor.read_position = fetched.offset.next();
        cursor.unsettled.push_back(fetched.offset);
        if !self.buffer.records.contains_key(&sequence) {
            cursor.settle_first();
        }
        Ok(Admission::Accepted)
    }

    pub(super) fn is_obsolete(&self, record: &TaskRecord<'_>) -> bool {
        is_obsolete(&self.context, self.id, record)
    }

    /// Whether `record` is obsolete only once the current pass gets to it. Until then another seek may skip it.
    fn awaits_reread(&self, record: &TaskRecord<'_>) -> bool {
        let is_ahead = |passes: &PassHistory| {
            record.input.offset >= self.read_position && passes.current.offsets.contains(&record.input.offset)
        };
        self.context.passes.borrow().get(&self.id).is_some_and(is_ahead) && self.is_obsolete(record)
    }

    /// The hash of the record's key and the command's check, if a later record would supersede it.
    fn get_key_check(&self, record: &TaskRecord<'_>) -> Option<(u64, KeyCheck)> {
        let applies =
            self.context.is_key_ordered[self.id.topic_index] && has_input_name(&self.context, self.id, record);
        let check = record.retry.as_ref()?.key_check.filter(|_| applies && !self.has_held_key(record))?;
        Some((hash_key(record.input.record.key?), check))
    }

    pub(super) fn is_superseded(&self, record: &TaskRecord<'_>) -> bool {
        // Where the input was recreated after the command's check, the later records are unknown.
        self.get_key_check(record).is_some_and(|(key, check)| {
            !is_from_input(&self.context, self.id, record)
                || self.key_index.as_ref().is_some_and(|index| index.is_superseded(key, record.input.offset, check))
        })
    }

    /// Starts to index the keys that the task processes, and returns what must be scanned of those that it has settled.
    fn prepare_key_index(&mut self, check: KeyCheck, now_ms: i64) -> Option<KeyScanRequest> {
        if self.key_index.is_none() {
            let max_keys = (self.context.memory_bytes / 4 / BYTES_PER_KEY).max(MIN_INDEXED_KEYS);
            let (mut index, arena) =
                (SupersededKeyIndex::new(self.get_position().input, max_keys, now_ms), Bump::new());
            for pending in self.buffer.records.values() {
                if let RecordState::Completed(outcome) = &pending.state {
                    let (record, outcome) = (pending.record.view(&arena), outcome.to_outcome(&arena));
                    index_outcome(&mut index, &self.context, self.id, &record, &outcome, self.read_position);
                }
            }
            self.key_index = Some(index);
        }
        let range = self.key_index.as_mut()?.find_unscanned(check, now_ms)?;
        Some(KeyScanRequest { task: self.id, range, since_ms: check.started_ms })
    }

    /// Takes one record of a [`KeyScanRequest`].
    pub fn add_scanned_key(&mut self, key: &[u8], offset: Offset) {
        self.key_index.iter_mut().for_each(|index| index.insert(hash_key(key), offset, self.read_position));
    }

    /// Ends a [`KeyScanRequest`] whose records from `start` on were still in the log.
    pub fn finish_key_scan(&mut self, request: &KeyScanRequest, start: Offset) {
        self.key_index
            .iter_mut()
            .for_each(|index| index.extend_back(start..request.range.end, start > request.range.start));
    }

    /// Frees the key index once a replay is over.
    pub fn expire_key_index(&mut self, now_ms: i64) {
        let has_redeliveries = self.redelivery_cursors.iter().any(|cursor| !cursor.unsettled.is_empty());
        self.key_index.take_if(|index| !has_redeliveries && index.is_idle(now_ms));
    }

    /// Moves past other tasks' records: all before `next` in the `index`th redelivery partition have been offered.
    pub fn advance_redelivery(&mut self, index: usize, next: Offset) {
        let cursor = &mut self.redelivery_cursors[index];
        cursor.read_position = cursor.read_position.max(next);
    }

    /// Whether the input is a retry or replay topic that has had a record from `offset` on.
    pub fn has_redelivered_since(&self, offset: Offset) -> bool {
        self.last_redelivered >= Some(offset)
    }

    /// Whether a record of the `index`th redelivery partition has settled since the last call.
    pub fn take_needs_checkpoint(&mut self, index: usize) -> bool {
        std::mem::take(&mut self.redelivery_cursors[index].needs_checkpoint)
    }
}
