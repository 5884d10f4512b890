//! Starts the executions of a task's buffered records, and takes their outcomes.

use std::rc::Rc;

use bumpalo::Bump;
use catchment_processors::{Arena, Outcome};

use super::{StreamTask, redeliveries};
use crate::buffer::{PendingRecord, RecordState};
use crate::execution::{CallMonitor, Completion, Execution, Purpose};
use crate::memory::Overdraft;
use crate::outcome::OwnedOutcome;
use crate::scheduler::Sequence;

/// How many executions are kept as candidates for a cache probe.
const MAX_CACHE_HITS: usize = 4;
/// A larger record is not worth its memory as such a candidate.
const MAX_CACHE_HIT_BYTES: usize = 64 << 10;

impl StreamTask<'_> {
    /// Returns the next execution that may start now.
    pub fn start_execution(&mut self, now_ms: i64) -> Option<Execution> {
        self.entitle_head();
        if let Some(execution) = self.restart_held_record(now_ms) {
            return Some(execution);
        }
        loop {
            let sequence = self.find_startable(now_ms)?;
            let (record, arena) = (Rc::clone(&self.buffer.records[&sequence].record), Bump::new());
            if let Some(outcome) = self.find_known_outcome(&record.view(&arena), &arena) {
                self.buffer.scheduler.start(sequence, record.key);
                self.finish_record(sequence, OwnedOutcome::from_outcome(&outcome));
                continue;
            }
            if !self.context.breaker.try_admit(now_ms) {
                return None;
            }
            if !self.context.memory.can_start() {
                record.reservation.entitle(self.get_overdraft(sequence, now_ms)?);
                record.reservation.try_overdraw();
            }
            return Some(self.start_record(sequence, Purpose::First));
        }
    }

    /// Lets the first record exceed the memory budget, also where it started before it was the first.
    ///
    /// Where that record waits for running ones, as evidence or for its key, it frees no memory for them. So they may
    /// exceed the budget too.
    pub fn entitle_head(&self) {
        let Some((head_sequence, head)) = self.buffer.get_head(self.read_position) else { return };
        head.record.reservation.entitle(Overdraft::Head);
        let may_wait_for_key =
            matches!(head.state, RecordState::Waiting) && head_sequence.offset < self.furthest_position;
        if head.suspicion.is_none() && !may_wait_for_key {
            return;
        }
        for sequence in self.buffer.running.iter().filter(|sequence| **sequence != head_sequence) {
            let record = &self.buffer.records[sequence].record;
            if record.key.is_some() && record.key == head.record.key {
                record.reservation.entitle(Overdraft::HeadKey);
            } else if head.suspicion.is_some() {
                record.reservation.entitle(Overdraft::Probe);
            }
        }
    }

    /// The first record that may start its first execution, as far as order and memory are concerned.
    pub(super) fn find_startable(&self, now_ms: i64) -> Option<Sequence> {
        let sequence = self.get_first_runnable()?;
        let reservation = &self.buffer.records[&sequence].record.reservation;
        let can_overdraw = || self.get_overdraft(sequence, now_ms).is_some_and(|it| reservation.can_overdraw(it));
        (self.context.memory.can_start() || can_overdraw()).then_some(sequence)
    }

    /// After a rewind, an earlier record of the same key may be among those that have not been read again.
    pub(super) fn get_first_runnable(&self) -> Option<Sequence> {
        self.buffer.scheduler.get_first_runnable().filter(|sequence| sequence.offset < self.read_position)
    }

    /// Whether a record that could start precedes one that has already run.
    pub fn has_runnable_before_started(&self) -> bool {
        let is_started = |pending: &PendingRecord| !matches!(pending.state, RecordState::Waiting);
        self.get_first_runnable()
            .is_some_and(|first| self.buffer.records.range(first..).any(|(_, pending)| is_started(pending)))
    }

    fn get_overdraft(&self, sequence: Sequence, now_ms: i64) -> Option<Overdraft> {
        match self.buffer.get_head(self.read_position) {
            Some((head, _)) if head == sequence => Some(Overdraft::Head),
            _ => self.find_unexplained(now_ms).map(|_| Overdraft::Probe),
        }
    }

    pub(super) fn start_record(&mut self, sequence: Sequence, purpose: Purpose) -> Execution {
        let pending = self.buffer.records.get_mut(&sequence).expect("a scheduled record is buffered");
        let (monitor, key) = (CallMonitor::start(&self.context.breaker, &pending.record, purpose), pending.record.key);
        if sequence.is_input() && sequence.offset < self.furthest_position {
            monitor.pinned_entries.get_or_init(|| Rc::clone(&self.buffer.pinned_entries));
        }
        monitor.is_held_on_failure.set(
            self.context.is_breaker_enabled
                && !pending.record.is_redelivered
                && !self.context.is_skipped(pending.record.get_position()),
        );
        monitor.has_successor.set(self.buffer.scheduler.has_several_records(key));
        pending.state = RecordState::Running(Rc::clone(&monitor));
        let state = pending.stateful.as_ref().map(|it| Box::new((it.factory.clone(), Default::default())));
        self.buffer.scheduler.start(sequence, key);
        self.buffer.running.insert(sequence);
        self.cache_hits.retain(|hit| key.is_none() || hit.record.key != key);
        Execution { task: self.id, sequence, monitor, state }
    }

    /// Holds a record whose synchronous execution has failed transiently.
    pub(super) fn adopt_failure(&mut self, sequence: Sequence, outcome: OwnedOutcome, now_ms: i64) {
        let execution = self.start_record(sequence, Purpose::First);
        self.complete(Completion { execution, outcome }, now_ms);
    }

    pub fn complete(&mut self, Completion { execution, mut outcome }: Completion, now_ms: i64) {
        let Execution { sequence, monitor, state, .. } = execution;
        if let Purpose::CacheProbe(_) = monitor.purpose {
            return self.finish_cache_probe(monitor, &outcome);
        }
        self.buffer.running.remove(&sequence);
        let pending = self.buffer.records.get_mut(&sequence).expect("a running record is buffered");
        pending.has_side_effects |= monitor.has_side_effects();
        pending.cache_entries = monitor.cache_entries.take();
        if let Some((stateful, state)) = pending.stateful.as_mut().zip(state) {
            stateful.effects = state.1.into_inner();
            // Later records of the key read pending writes, so a refusal cannot wait until the record settles.
            if matches!(outcome, OwnedOutcome::Dropped) {
                let (arena, exchange) = (Arena::default(), &mut self.context.exchange.borrow_mut());
                if let Some(refusal) =
                    exchange.find_refusal(self.context.get_dataflow(), &stateful.effects, now_ms, &arena)
                {
                    outcome = OwnedOutcome::from_outcome(&Outcome::Faulted(refusal));
                }
            }
            if matches!(outcome, OwnedOutcome::Written(_) | OwnedOutcome::Dropped) {
                stateful.factory.stores.0.borrow_mut().add_pending_writes(sequence, &stateful.effects);
            }
        }
        if matches!(outcome, OwnedOutcome::Written(_) | OwnedOutcome::Dropped) {
            pending.suspicion.iter().for_each(|suspicion| suspicion.record_pass());
        }
        // A retry that runs during an outage must not use up its attempts.
        let is_probing = self.order.is_some() && self.context.has_outage.get();
        match outcome.get_transient_failure() {
            Some(_) if self.context.is_skipped(monitor.record.get_position()) => outcome.make_permanent(),
            Some(failure) if self.context.is_breaker_enabled && (!monitor.record.is_redelivered || is_probing) => {
                if self.hold_record(sequence, &monitor, failure, now_ms) {
                    return;
                }
                // The credentials work for other records, so a retry topic would not help.
                if failure.is_access_denied() {
                    outcome.make_permanent();
                }
            }
            Some(_) => {}
            None => self.context.breaker.refund_probe(),
        }
        if matches!(outcome, OwnedOutcome::Written(_) | OwnedOutcome::Dropped) {
            monitor.record_success();
            // A record that is read again may have been a probe, or may precede a record of its key that was sent.
            if sequence.offset >= self.furthest_position {
                self.remember_cache_hit(monitor);
            }
        }
        self.finish_record(sequence, outcome);
    }

    pub(super) fn remember_cache_hit(&mut self, monitor: Rc<CallMonitor>) {
        if self.context.is_breaker_enabled
            && monitor.has_hit_cache.get()
            && monitor.record.get_size_with(0) <= MAX_CACHE_HIT_BYTES
        {
            self.cache_hits.push_front(monitor);
            self.cache_hits.truncate(MAX_CACHE_HITS);
        }
    }

    fn finish_record(&mut self, sequence: Sequence, outcome: OwnedOutcome) {
        if self.order.is_some() && (!sequence.is_input() || matches!(outcome, OwnedOutcome::Faulted(_))) {
            let (record, arena) = (Rc::clone(&self.buffer.records[&sequence].record), Bump::new());
            self.add_completed(&record.view(&arena), &outcome.to_outcome(&arena), &arena);
        }
        let pending = self.buffer.records.get_mut(&sequence).expect("a running record is buffered");
        if let Some(index) = &mut self.key_index {
            let arena = Bump::new();
            let (record, outcome): (_, Outcome<'_>) = (pending.record.view(&arena), outcome.to_outcome(&arena));
            redeliveries::index_outcome(index, &self.context, self.id, &record, &outcome, self.read_position);
        }
        let effect_bytes = pending.stateful.as_ref().map_or(0, |stateful| 2 * stateful.effects.size_bytes());
        pending.record.reservation.resize(pending.record.get_size_with(outcome.size_bytes() + effect_bytes));
        // Evicting a record that was held would make it fail, and be held, all over again.
        pending.has_side_effects |= pending.suspicion.take().is_some();
        pending.state = RecordState::Completed(outcome);
        self.buffer.held.remove(&sequence);
        self.buffer.scheduler.stop(pending.record.key, Some(sequence));
        pending.record.reservation.repay(Overdraft::HeadKey);
        if pending.record.reservation.has_overdraft(Overdraft::Probe) {
            pending.record.reservation.finish_probe();
            // A probe that never reached a service must not use up the allowance.
            if self.buffer.held.first().is_some_and(|held| *held < sequence) {
                self.buffer.evict_completed(sequence, self.read_position);
            }
        }
    }
}
