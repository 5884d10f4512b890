//! How a task of a stage with keyed steps receives, buffers and settles records.

use std::cell::RefCell;
use std::rc::Rc;

use bumpalo::Bump;
use catchment_processors::stateful::{Effects, ForwardedRecord};
use catchment_processors::{Arena, Outcome};
use catchment_record::{FetchedRecord, Offset};

use super::{StreamTask, redeliveries};
use crate::binding::Binding;
use crate::buffer::StatefulRecord;
use crate::exchange::batch::find_batch;
use crate::execution::view_record;
use crate::outcome::{OwnedOutcome, is_held_by_breaker};
use crate::scheduler::{KeyHash, Sequence};
use crate::sink::{OutcomeSink, TaskRecord};
use crate::state::{SessionFactory, TaskState, replaces_row};
use crate::superseded::hash_key;

/// How long a partition is paused before a table that a record waits for is checked again.
pub(super) const TABLE_WAIT_MS: i64 = 100;

impl StreamTask<'_> {
    fn get_state(&self) -> &TaskState {
        self.state.as_ref().expect("the stage has keyed steps")
    }

    /// The offset of the first input record that is buffered.
    fn get_first_unsettled(&self) -> Offset {
        self.buffer.records.first_key_value().map_or(Offset(i64::MAX), |(sequence, _)| sequence.get_commit_limit())
    }

    /// Returns whether `fetched` must be processed now. A batch is queued instead, and a record may wait for a table.
    #[inline]
    pub(super) fn admit_with_state(&mut self, fetched: &FetchedRecord<'_>, now_ms: i64, arena: &Arena) -> bool {
        let state = self.state.as_mut().expect("the stage has keyed steps");
        if let Binding::Repartition(_) = state.binding
            && let Some(entries) = find_batch(&fetched.record)
        {
            state.add_batch(fetched.offset, entries);
            self.context.has_state_work.set(true);
            self.read_position = fetched.offset.next();
            return false;
        }
        if self.waits_for_table(fetched, false, now_ms, arena) {
            self.input_due_ms = Some(now_ms + TABLE_WAIT_MS);
        }
        self.input_due_ms.is_none()
    }

    /// Whether a table that the record's steps read as of its time has yet to pass that time.
    #[inline]
    pub(super) fn waits_for_table(
        &self,
        fetched: &FetchedRecord<'_>,
        is_redelivered: bool,
        now_ms: i64,
        arena: &Arena,
    ) -> bool {
        let Some(state) = &self.state else { return false };
        let tables = &state.binding.get_segment(self.context.get_dataflow()).temporal_tables;
        let watermark_ms = tables.iter().map(|table| table.get_watermark()).min().unwrap_or(i64::MAX);
        watermark_ms != i64::MAX && {
            let record = view_record(fetched, self.context.get_topic_name(fetched.source.topic_index), is_redelivered);
            self.read_time(&record, now_ms, arena).is_some_and(|time_ms| time_ms >= watermark_ms)
        }
    }

    /// A record from a retry topic resumes with the watermark that it was first read with.
    #[inline]
    fn create_session_factory(&self, record: &TaskRecord<'_>, now_ms: i64) -> SessionFactory {
        let factory = self.get_state().create_session_factory(now_ms);
        let first_watermark_ms = record.retry.as_ref().and_then(|retry| retry.watermark_ms);
        SessionFactory { watermark_ms: first_watermark_ms.unwrap_or(factory.watermark_ms), ..factory }
    }

    /// The watermark up to which state may expire while a record that has failed with `factory` is in a retry topic.
    #[inline]
    fn find_retry_watermark(
        &self,
        (record, outcome): (&TaskRecord<'_>, &Outcome<'_>),
        factory: &SessionFactory,
        arena: &Arena,
    ) -> Option<i64> {
        if self.order.is_none() || !matches!(outcome, Outcome::Faulted(_)) {
            return None;
        }
        let forwarded = match factory.binding {
            Binding::Source(_) => None,
            Binding::Repartition(_) => ForwardedRecord::from_record(&record.input.record, arena.bump()),
        };
        let expired_through_ms = self.get_state().create_session_factory(factory.now_ms).expired_through_ms;
        let watermark_ms = forwarded.map_or(factory.watermark_ms, |it| it.watermark_ms).max(expired_through_ms);
        self.context.get_dataflow().uses_event_time().then_some(watermark_ms)
    }

    /// The record's event time, without running its steps.
    fn read_time(&self, record: &TaskRecord<'_>, now_ms: i64, arena: &Arena) -> Option<i64> {
        let (state, effects) = (self.get_state(), RefCell::default());
        let (factory, record) = (state.create_session_factory(now_ms), arena.bump().alloc(record.clone()));
        let session = factory.open_session(self.context.get_dataflow(), record, &effects, arena).ok()?;
        match session.forwarded {
            Some(forwarded) => Some(forwarded.time_ms),
            None => session.time_policy.and_then(|_| self.context.pipeline.read_time(&record.input, arena, session)),
        }
    }

    /// The outcome of a retried or replayed row that a newer one has replaced, or may have.
    #[cold]
    pub(super) fn check_redelivered_row<'a>(&self, record: &TaskRecord<'_>, arena: &'a Bump) -> Option<Outcome<'a>> {
        let state = self.state.as_ref()?;
        let versions = state.read_row_versions(self.context.get_dataflow(), record, arena);
        if versions.is_empty() {
            return None;
        }
        // The store learns of a buffered row only when that settles.
        let mut buffered = self.buffer.records.values().filter_map(|pending| pending.stateful.as_ref());
        if buffered.any(|other| replaces_row(&other.row_versions, versions)) {
            return Some(Outcome::Dropped);
        }
        state.check_redelivered_row(&self.context, (record, versions), arena)
    }

    /// [`Self::process`] in a stage that has keyed steps.
    #[inline(never)]
    pub(super) fn process_with_state<S: OutcomeSink>(
        &mut self,
        sequence: Sequence,
        fetched: &FetchedRecord<'_>,
        now_ms: i64,
        arena: &Arena,
        sink: &mut S,
    ) -> Result<bool, S::Error> {
        let (context, is_redelivered) = (Rc::clone(&self.context), !sequence.is_input());
        let record = &view_record(fetched, context.get_topic_name(fetched.source.topic_index), is_redelivered);
        let (dataflow, unsettled) = (context.get_dataflow(), self.get_first_unsettled());
        let state = self.state.as_mut().expect("the stage has keyed steps");
        if state.get_operator(dataflow).is_some() {
            return state.run_operator(&context, sink, |run| run.process_single(record, arena)).map(|()| true);
        }
        state.apply_frontiers(unsettled)?;
        if context.pipeline.waits() || context.breaker.has_held_records() || self.has_buffered_records() {
            self.buffer_with_state(sequence, fetched, now_ms, arena);
            return Ok(true);
        }

        let (factory, effects) = (self.create_session_factory(record, now_ms), Rc::clone(&self.get_state().effects));
        effects.borrow_mut().clear();
        let outcome = match self.find_known_outcome(record, arena.bump()) {
            Some(outcome) => {
                effects.borrow_mut().time_ms = self.read_time(record, now_ms, arena);
                outcome
            }
            None => match factory.open_session(dataflow, record, &effects, arena) {
                Ok(session) if context.is_dry_run => {
                    context.pipeline.dry_run_with_state(&record.input, arena, &*context.validator, Some(session))
                }
                Ok(session) => context.pipeline.process_with_state(&record.input, arena, &*context.validator, session),
                Err(failure) => Outcome::Faulted(failure),
            },
        };
        let refusal = match outcome {
            Outcome::Dropped => context.exchange.borrow_mut().find_refusal(dataflow, &effects.borrow(), now_ms, arena),
            _ => None,
        };
        let outcome = refusal.map_or(outcome, Outcome::Faulted);
        if matches!(&outcome, Outcome::Faulted(failure) if is_held_by_breaker(failure))
            && context.is_breaker_enabled
            && !is_redelivered
        {
            self.buffer_with_state(sequence, fetched, now_ms, arena);
            self.adopt_failure(sequence, OwnedOutcome::from_outcome(&outcome), now_ms);
            return Ok(true);
        }
        let watermark_ms = self.find_retry_watermark((record, &outcome), &factory, arena);
        let settling = self.begin_settlement((record, &outcome), watermark_ms, arena.bump(), sink);
        let (state, effects) = (self.state.as_mut().expect("the stage has keyed steps"), effects.borrow());
        let is_settled = state.settle_record(&context, (record, &outcome, &effects), arena, sink)?;
        if let Some(clock) = state.clock.as_mut().filter(|_| is_settled && !is_redelivered) {
            clock.receive_record(effects.time_ms, now_ms);
            clock.settle_record(effects.time_ms);
        }
        if let Some(index) = &mut self.key_index {
            redeliveries::index_outcome(index, &context, self.id, record, &outcome, self.read_position);
        }
        if let Some(settling) = settling {
            self.finish_settlement(settling, is_settled, sink)?;
        }
        Ok(is_settled)
    }

    /// The records that may use the same state must run one at a time.
    fn get_scheduling_key(&self, record: &TaskRecord<'_>, arena: &Arena) -> KeyHash {
        let binding = self.get_state().binding;
        let segment = binding.get_segment(self.context.get_dataflow());
        match binding {
            _ if segment.has_unknown_keys => Some(0),
            Binding::Repartition(_) => {
                ForwardedRecord::from_record(&record.input.record, arena.bump()).map(|it| hash_key(it.state_key))
            }
            Binding::Source(_)
                if segment.store_steps.is_empty() && !self.context.is_key_ordered[self.id.topic_index] =>
            {
                None
            }
            Binding::Source(_) => record.input.record.key.map(hash_key),
        }
    }

    /// The watermark before the record is fixed here, since executions complete in any order.
    fn buffer_with_state(&mut self, sequence: Sequence, fetched: &FetchedRecord<'_>, now_ms: i64, arena: &Arena) {
        let is_redelivered = !sequence.is_input();
        let record = view_record(fetched, self.context.get_topic_name(fetched.source.topic_index), is_redelivered);
        let (key, time_ms) = (self.get_scheduling_key(&record, arena), self.read_time(&record, now_ms, arena));
        let (factory, time_ms) = (self.create_session_factory(&record, now_ms), time_ms.filter(|_| !is_redelivered));
        let state = self.state.as_mut().expect("the stage has keyed steps");
        if let Some(clock) = state.clock.as_mut().filter(|_| !is_redelivered) {
            clock.receive_record(time_ms, now_ms);
        }
        let row_versions = state.read_row_versions(self.context.get_dataflow(), &record, arena.bump()).into();
        self.insert_record(sequence, fetched, is_redelivered, key);
        let pending = self.buffer.records.get_mut(&sequence).expect("it was just inserted");
        pending.stateful =
            Some(Box::new(StatefulRecord { factory, time_ms, effects: Effects::default(), row_versions }));
    }

    /// Settles the first buffered record, which has completed.
    pub(super) fn settle_head_with_state<S: OutcomeSink>(
        &mut self,
        sequence: Sequence,
        arena: &Arena,
        sink: &mut S,
    ) -> Result<bool, S::Error> {
        self.state.as_mut().expect("the stage has keyed steps").apply_frontiers(sequence.get_commit_limit())?;
        let pending = &self.buffer.records[&sequence];
        let (Some(outcome), Some(stateful)) = (pending.get_outcome(), &pending.stateful) else {
            unreachable!("the record has completed in a stage that has keyed steps")
        };
        let (record, mut outcome) = (pending.record.view(arena.bump()), outcome.to_outcome(arena.bump()));
        if self.has_overtaken_fault(&record, &outcome, arena.bump()) {
            outcome = Outcome::Faulted(self.make_held_failure(arena.bump()));
        }
        let watermark_ms = self.find_retry_watermark((&record, &outcome), &stateful.factory, arena);
        let settling = self.begin_settlement((&record, &outcome), watermark_ms, arena.bump(), sink);
        let state = self.state.as_mut().expect("the stage has keyed steps");
        let is_settled = state.settle_record(&self.context, (&record, &outcome, &stateful.effects), arena, sink)?;
        if is_settled {
            state.stores.0.borrow_mut().remove_pending_writes(sequence, &stateful.effects);
            state.clock.iter_mut().for_each(|clock| clock.settle_record(stateful.time_ms));
        }
        if let Some(settling) = settling {
            self.finish_settlement(settling, is_settled, sink)?;
        }
        Ok(is_settled)
    }

    /// Fires due timers and processes queued batches. Returns `false` if the transaction filled up first.
    pub(crate) fn run_state<S: OutcomeSink>(&mut self, arena: &mut Arena, sink: &mut S) -> Result<bool, S::Error> {
        let unsettled = self.get_first_unsettled();
        self.update_expiry_limit();
        self.state.as_mut().map_or(Ok(true), |state| state.run_pending(&self.context, unsettled, arena, sink))
    }
}
