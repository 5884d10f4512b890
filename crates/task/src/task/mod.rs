//! The task of one input partition.

mod end;
mod holding;
mod key_order;
mod redeliveries;
mod running;
mod stateful;

use std::collections::VecDeque;
use std::rc::Rc;

use catchment_envelope::Kind;
use catchment_processors::{Arena, Outcome};
use catchment_record::{FetchedRecord, Offset, TopicPartition};

use crate::buffer::{InFlightBuffer, RecordState};
use crate::context::{InputKind, TaskContext};
use crate::execution::{BufferedRecord, CallMonitor, view_record};
use crate::order::KeyOrder;
use crate::outcome::{OwnedOutcome, is_held_by_breaker};
use crate::redelivery::Checkpoint;
use crate::scheduler::{KeyHash, Sequence};
use crate::sink::{OutcomeSink, TaskRecord};
use crate::state::TaskState;
use crate::superseded::{SupersededKeyIndex, hash_key};
use end::InputEnd;
pub use holding::Outage;
pub use redeliveries::Admission;
use redeliveries::RedeliveryCursor;

/// How far a task has settled its input and each of its redelivery partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskPosition {
    pub input: Offset,
    pub redeliveries: Vec<Offset>,
    /// The highest event time before `input`, in a stage that reads it.
    pub event_time_ms: Option<i64>,
}

/// Owns one input partition, its share of the retry and replay topics, and its records in flight.
///
/// A stage whose steps never wait settles each record as it is received. Otherwise, and while the circuit breaker holds
/// a record, records go through the buffer: the task starts their executions, and settles their outcomes in order.
pub struct StreamTask<'v> {
    context: Rc<TaskContext<'v>>,
    pub(crate) id: TopicPartition,
    /// Present in a stage with keyed steps.
    pub(crate) state: Option<Box<TaskState>>,
    /// Present where a failed record makes the later ones of its key wait.
    pub(crate) order: Option<Box<KeyOrder>>,
    /// The next input offset to receive.
    read_position: Offset,
    /// The furthest `read_position` before a rewind.
    furthest_position: Offset,
    /// When the input's next record is due, if that was received too early: from a retry topic, or ahead of a table.
    input_due_ms: Option<i64>,
    /// Present in a stage that has an `end`.
    end: Option<InputEnd>,
    /// If the input is a retry or replay topic: the last record received that is no checkpoint.
    last_redelivered: Option<Offset>,
    buffer: InFlightBuffer,
    redelivery_cursors: Vec<RedeliveryCursor>,
    redelivery_count: u64,
    key_index: Option<SupersededKeyIndex>,
    probe_round: u32,
    next_probe_ms: i64,
    /// The held record that was last retried as a probe.
    last_probed: Option<Sequence>,
    /// Recent executions that a cache has served, and whose keys have had no record since.
    cache_hits: VecDeque<Rc<CallMonitor>>,
    is_cache_probe_running: bool,
}

impl<'v> StreamTask<'v> {
    pub fn new(context: &Rc<TaskContext<'v>>, id: TopicPartition, start: &TaskPosition) -> Self {
        Self {
            context: Rc::clone(context),
            id,
            state: None,
            order: context.order_key_sources[id.topic_index]
                .map(|_| Box::new(KeyOrder::new(&context.indexed_retry_count))),
            read_position: start.input,
            furthest_position: start.input,
            input_due_ms: None,
            end: context.end_times_ms[id.topic_index].map(InputEnd::new),
            last_redelivered: None,
            buffer: InFlightBuffer::default(),
            redelivery_cursors: start.redeliveries.iter().copied().map(RedeliveryCursor::new).collect(),
            redelivery_count: 0,
            key_index: None,
            probe_round: 0,
            next_probe_ms: 0,
            last_probed: None,
            cache_hits: VecDeque::new(),
            is_cache_probe_running: false,
        }
    }

    /// Takes the next record of the input.
    #[inline]
    pub fn receive<'a, S: OutcomeSink>(
        &mut self,
        fetched: &FetchedRecord<'a>,
        now_ms: i64,
        arena: &'a Arena,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        if fetched.offset < self.read_position || self.input_due_ms.is_some() {
            return Ok(());
        }
        if self.end.as_mut().is_some_and(|end| end.excludes(fetched)) {
            self.advance_input(fetched.offset);
            return Ok(());
        }
        if fetched.offset > self.read_position {
            self.add_gap(fetched.offset);
        }
        if self.context.input_kind == InputKind::Redelivery {
            if Checkpoint::parse(&fetched.record).is_some() {
                self.read_position = fetched.offset.next();
                return Ok(());
            }
            let due_ms = view_record(fetched, "", true).retry.map_or(0, |retry| retry.due_ms);
            if due_ms > now_ms {
                self.input_due_ms = Some(due_ms);
                return Ok(());
            }
            self.last_redelivered = Some(fetched.offset);
        }
        if self.state.is_some() && !self.admit_with_state(fetched, now_ms, arena) {
            return Ok(());
        }
        if self.process(Sequence::of_input(fetched.offset), fetched, now_ms, arena, sink)? {
            self.read_position = fetched.offset.next();
        }
        Ok(())
    }

    /// Settles or buffers a record. Returns `false` if the stage stops at it.
    #[inline]
    fn process<'a, S: OutcomeSink>(
        &mut self,
        sequence: Sequence,
        fetched: &FetchedRecord<'a>,
        now_ms: i64,
        arena: &'a Arena,
        sink: &mut S,
    ) -> Result<bool, S::Error> {
        if self.state.is_some() {
            return self.process_with_state(sequence, fetched, now_ms, arena, sink);
        }
        let context = &*self.context;
        let is_redelivered = !sequence.is_input() || context.input_kind == InputKind::Redelivery;
        // While any worker holds a record, executions are monitored, so that they can show that its step works.
        let is_synchronous = !context.pipeline.waits() && !context.breaker.has_held_records();
        if !(is_synchronous || context.is_dry_run) || self.has_buffered_records() {
            self.buffer_record(sequence, fetched, is_redelivered);
            return Ok(true);
        }
        let record = view_record(fetched, &context.topics[fetched.source.topic_index], is_redelivered);
        let outcome = match self.find_known_outcome(&record, arena.bump()) {
            Some(outcome) => outcome,
            None if context.is_dry_run => context.pipeline.dry_run(&record.input, arena, &*context.validator),
            None => context.pipeline.process_now_for(&record.input, arena, &*context.validator),
        };
        if matches!(&outcome, Outcome::Faulted(failure) if is_held_by_breaker(failure))
            && context.is_breaker_enabled
            && !is_redelivered
        {
            let outcome = OwnedOutcome::from_outcome(&outcome);
            self.buffer_record(sequence, fetched, false);
            self.adopt_failure(sequence, outcome, now_ms);
            return Ok(true);
        }
        let settling = self.begin_settlement((&record, &outcome), None, arena.bump(), sink);
        let is_settled = sink.settle(&record, &outcome, arena.bump())?;
        if let Some(index) = &mut self.key_index {
            redeliveries::index_outcome(index, context, self.id, &record, &outcome, self.read_position);
        }
        if let Some(settling) = settling {
            self.finish_settlement(settling, is_settled, sink)?;
        }
        Ok(is_settled)
    }

    fn buffer_record(&mut self, sequence: Sequence, fetched: &FetchedRecord<'_>, is_redelivered: bool) {
        // After a rewind, the records that were retained are received again.
        if !self.buffer.records.contains_key(&sequence) {
            let key = fetched.record.key.filter(|_| self.context.is_key_ordered[self.id.topic_index]).map(hash_key);
            self.insert_record(sequence, fetched, is_redelivered, key);
        }
    }

    fn insert_record(&mut self, sequence: Sequence, fetched: &FetchedRecord<'_>, is_redelivered: bool, key: KeyHash) {
        let (topic, memory) = (&self.context.topics[fetched.source.topic_index], &self.context.memory);
        self.buffer.insert(sequence, BufferedRecord::new(fetched, topic, is_redelivered, key, memory));
    }

    /// The outcome of a record that must not be processed.
    #[inline]
    fn find_known_outcome<'a>(&self, record: &TaskRecord<'_>, arena: &'a bumpalo::Bump) -> Option<Outcome<'a>> {
        let context = &self.context;
        let failure = match context.find_rejection((record.source, record.offset), arena) {
            Some(failure) => failure,
            None if record.retry.is_some() && self.is_obsolete(record) => return Some(Outcome::Skipped),
            None if record.retry.is_some() && self.is_superseded(record) => {
                let what = "the record was not replayed, because a later record with its key was or may have been processed first";
                context.validator.make_failure(Kind::Superseded, what, arena)
            }
            None if record.retry.is_some()
                && let Some(outcome) = self.check_redelivered_row(record, arena) =>
            {
                return Some(outcome);
            }
            None if self.has_predecessor(record, arena) => self.make_held_failure(arena),
            None => return None,
        };
        Some(Outcome::Faulted(failure))
    }

    /// Settles completed records in order, until one is unfinished or `sink` is full.
    pub fn settle<S: OutcomeSink>(&mut self, arena: &mut Arena, sink: &mut S) -> Result<(), S::Error> {
        while !sink.is_full()
            && let Some((sequence, pending)) = self.buffer.get_head(self.read_position)
            && let RecordState::Completed(outcome) = &pending.state
        {
            arena.reset();
            let ((source, _), bump) = (pending.record.get_position(), arena.bump());
            let is_settled = match self.state {
                Some(_) => self.settle_head_with_state(sequence, arena, sink)?,
                None => {
                    let (record, outcome) = (pending.record.view(bump), outcome.to_outcome(bump));
                    let settling = self.begin_settlement((&record, &outcome), None, bump, sink);
                    let is_settled = sink.settle(&record, &outcome, bump)?;
                    if let Some(settling) = settling {
                        self.finish_settlement(settling, is_settled, sink)?;
                    }
                    is_settled
                }
            };
            if !is_settled {
                break;
            }
            if !sequence.is_input() {
                self.redelivery_cursors[source.topic_index - self.context.input_count()].settle_first();
            }
            self.buffer.remove_head();
        }
        Ok(())
    }

    /// Whether [`Self::settle`] would settle a record.
    pub fn can_settle(&self) -> bool {
        self.buffer.get_head(self.read_position).is_some_and(|(_, it)| matches!(it.state, RecordState::Completed(_)))
    }

    /// Moves past transaction markers and aborted records: the fetcher has returned every record before `next`.
    pub fn advance_input(&mut self, next: Offset) {
        let next = self.get_end_offset().map_or(next, |end| end.min(next));
        if self.input_due_ms.is_none() && next > self.read_position {
            self.add_gap(next);
            self.read_position = next;
        }
    }

    /// Notes that the input has no records from `read_position` to `end`.
    #[cold]
    fn add_gap(&self, end: Offset) {
        if let Some(passes) = self.context.passes.borrow_mut().get_mut(&self.id) {
            let is_buffered = |offset| self.buffer.records.contains_key(&Sequence::of_input(offset));
            passes.add_gap(self.read_position..end, is_buffered);
        }
    }

    /// What a commit may write, given that all records passed to the sink are in the transaction.
    pub fn get_position(&self) -> TaskPosition {
        let first_buffered = self.buffer.records.first_key_value().map(|(sequence, _)| sequence.get_commit_limit());
        let first_batch = self.state.as_ref().and_then(|state| state.get_first_batch_offset());
        let unsettled = [first_buffered, self.buffer.first_evicted, first_batch].into_iter().flatten();
        TaskPosition {
            input: unsettled.fold(self.read_position, Offset::min),
            event_time_ms: self.state.as_ref().and_then(|state| state.clock.as_ref()?.get_settled_time()),
            redeliveries: self.redelivery_cursors.iter().map(RedeliveryCursor::get_position).collect(),
        }
    }

    #[inline]
    pub fn has_buffered_records(&self) -> bool {
        !self.buffer.records.is_empty() || self.buffer.first_evicted.is_some()
    }

    /// Whether it has records or timers that need attention without further input.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.has_buffered_records()
            || self.input_due_ms.is_some()
            || self.is_cache_probe_running
            || self.has_read_to_end()
            || self.order.as_ref().is_some_and(|order| !order.entering.is_empty() || self.awaits_redeliveries())
    }

    pub fn get_buffered_count(&self) -> usize {
        self.buffer.records.len()
    }

    pub fn get_input_due_ms(&self) -> Option<i64> {
        self.input_due_ms
    }

    /// The timestamp of the first unsettled record.
    pub fn get_head_timestamp(&self) -> Option<i64> {
        let arena = bumpalo::Bump::new();
        self.buffer.records.first_key_value().map(|(_, pending)| pending.record.view(&arena).input.record.timestamp)
    }

    /// Decides where the input is fetched from next, given whether it is being fetched. Every record that was fetched
    /// must have been received or discarded.
    ///
    /// Returns `None` to pause, and otherwise the offset with whether a fetcher that is running must seek to it.
    pub fn plan_fetch(&mut self, is_fetching: bool, now_ms: i64) -> Option<(Offset, bool)> {
        let mut must_seek = self.input_due_ms.take_if(|due_ms| *due_ms <= now_ms).is_some();
        if let Some(offset) = self.buffer.take_rewind(self.read_position, self.needs_later_records(now_ms)) {
            self.furthest_position = self.furthest_position.max(self.read_position);
            (self.read_position, must_seek) = (offset, true);
        }
        self.forget_removed_records();
        // Resuming discards what was prefetched, so it waits until there is much space.
        let max_count = self.context.max_buffered_records / if is_fetching { 1 } else { 2 };
        let is_full = |buffer: &InFlightBuffer| buffer.get_unretained_count() >= max_count;
        if (is_full(&self.buffer) || !self.context.memory.can_fetch()) && self.needs_later_records(now_ms) {
            self.buffer.evict(self.read_position);
        }
        // Without memory, only a task that could not progress otherwise gets more records.
        // One that has state evicts nothing, so for it more records would have no bound.
        let is_blocked = !self.context.memory.can_fetch()
            && self.is_blocked(now_ms)
            && (self.state.is_some() || !self.needs_later_records(now_ms));
        let is_ahead = self.state.as_ref().and_then(|state| state.clock.as_ref()).is_some_and(|clock| clock.is_ahead);
        let is_paused = self.input_due_ms.is_some()
            || is_ahead
            || self.has_read_to_end()
            || self.awaits_redeliveries()
            || is_full(&self.buffer)
            || is_blocked
            || self.has_max_held_records();
        (!is_paused).then_some((self.read_position, must_seek))
    }
}
