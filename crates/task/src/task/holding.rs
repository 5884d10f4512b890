//! A task's side of the circuit breaker: it holds records, retries them, and probes the step at which they failed.

use std::ops::Bound;
use std::rc::Rc;

use catchment_record::{Offset, TopicPartition};

use super::StreamTask;
use crate::breaker::{Suspicion, get_backoff_ms, is_due};
use crate::buffer::{PendingRecord, RecordState};
use crate::execution::{CallMonitor, Execution, Purpose};
use crate::memory::Overdraft;
use crate::outcome::{OwnedFailure, OwnedOutcome};
use crate::scheduler::Sequence;

/// A longer series of bad records counts as an outage.
const MAX_HELD_RECORDS: usize = 4096;
/// The first probes are not reported, since a brief failure is as likely as an outage.
const HELD_REPORT_DELAY_MS: i64 = 300;

/// Why a task makes no progress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// `PATH: CAUSE` of the step that no record passes.
    pub description: String,
    /// The first record that waits for it.
    pub position: (TopicPartition, Offset),
    /// Whether that is only an attempt that was rejected, and that the step is about to repeat.
    pub is_provisional: bool,
}

impl StreamTask<'_> {
    fn get_suspicion(&self, sequence: Sequence) -> &Suspicion {
        self.buffer.records[&sequence].suspicion.as_ref().expect("a held record has a suspicion")
    }

    /// The first held record for which it is not known whether the step works.
    pub(super) fn find_unexplained(&self, now_ms: i64) -> Option<Sequence> {
        self.buffer.held.iter().copied().find(|sequence| !self.get_suspicion(*sequence).has_evidence(now_ms))
    }

    /// Returns `false` if the record is now known to be bad.
    pub(super) fn hold_record(
        &mut self,
        sequence: Sequence,
        monitor: &CallMonitor,
        failure: &OwnedFailure,
        now_ms: i64,
    ) -> bool {
        let failure = monitor.describe_final_failure(failure);
        if self.buffer.held.is_empty() {
            (self.probe_round, self.next_probe_ms) = (1, now_ms + get_backoff_ms(0));
        }
        let pending = self.buffer.records.get_mut(&sequence).expect("a running record is buffered");
        match (&mut pending.suspicion, monitor.purpose) {
            (Some(suspicion), Purpose::Retry { step, has_evidence }) if step == failure.step => {
                if suspicion.record_failure(failure, has_evidence, now_ms) {
                    return false;
                }
            }
            (suspicion, _) => {
                let shared_failure = monitor.take_shared_failure(failure.step);
                *suspicion = Some(Box::new(Suspicion::new(&self.context.breaker, failure, shared_failure, now_ms)));
            }
        }
        pending.state = RecordState::Waiting;
        pending.record.reservation.resize(pending.record.get_size_with(0));
        pending.record.reservation.finish_probe();
        pending.record.reservation.repay_all();
        self.buffer.held.insert(sequence);
        self.buffer.scheduler.stop(pending.record.key, None);
        true
    }

    fn can_restart(&self, sequence: Sequence, now_ms: i64) -> bool {
        let PendingRecord { state, record, .. } = &self.buffer.records[&sequence];
        matches!(state, RecordState::Waiting)
            && self.buffer.scheduler.can_restart(sequence, record.key)
            && (self.get_suspicion(sequence).is_retry_allowed(now_ms) || self.context.is_skipped(record.get_position()))
    }

    /// Restarts a held record against which there is evidence, or else starts a probe if one is due.
    pub(super) fn restart_held_record(&mut self, now_ms: i64) -> Option<Execution> {
        let first_held = *self.buffer.held.first()?;
        let is_due_for_verdict = |sequence: &Sequence| {
            let (suspicion, record) = (self.get_suspicion(*sequence), &self.buffer.records[sequence].record);
            (self.context.memory.can_start() || *sequence == first_held)
                && self.can_restart(*sequence, now_ms)
                && (self.context.is_skipped(record.get_position())
                    || (suspicion.is_confirmation_due(now_ms) && suspicion.has_evidence(now_ms)))
        };
        if let Some(sequence) = self.buffer.held.iter().copied().find(is_due_for_verdict) {
            let step = self.get_suspicion(sequence).failure.step;
            return Some(self.start_record(sequence, Purpose::Retry { step, has_evidence: true }));
        }
        if !is_due(self.next_probe_ms, now_ms) || self.is_cache_probe_running {
            return None;
        }
        self.next_probe_ms = now_ms + get_backoff_ms(self.probe_round);
        self.probe_round += 1;
        // The two kinds of probe alternate, so that neither starves the other.
        let cache_probe = if self.probe_round.is_multiple_of(2) { self.start_cache_probe(now_ms) } else { None };
        cache_probe.or_else(|| self.start_retry_probe(first_held, now_ms))
    }

    /// Retries the held records in rotation, one at a time.
    fn start_retry_probe(&mut self, first_held: Sequence, now_ms: i64) -> Option<Execution> {
        // The last probe may be suspended until the first record has settled, so it must not delay that one.
        let sequence = match self.last_probed.is_some_and(|last| self.buffer.running.contains(&last)) {
            true => Some(first_held).filter(|first| self.can_restart(*first, now_ms))?,
            false => *self.last_probed.insert(self.choose_retry_probe(first_held, now_ms)?),
        };
        let step = self.get_suspicion(sequence).failure.step;
        Some(self.start_record(sequence, Purpose::Retry { step, has_evidence: false }))
    }

    /// Without memory, a record other than `first_held` could finish only with the overdraft, which it then takes.
    fn choose_retry_probe(&self, first_held: Sequence, now_ms: i64) -> Option<Sequence> {
        let try_reserve = |sequence: &Sequence| {
            *sequence == first_held || self.context.memory.can_start() || {
                let reservation = &self.buffer.records[sequence].record.reservation;
                reservation.entitle(Overdraft::Probe);
                reservation.try_overdraw()
            }
        };
        let after = self.last_probed.map_or(Bound::Included(first_held), Bound::Excluded);
        let in_rotation = self.buffer.held.range((after, Bound::Unbounded)).chain(&self.buffer.held).copied();
        in_rotation.filter(|sequence| self.can_restart(*sequence, now_ms)).find(try_reserve)
    }

    /// Where a cache serves all other records, none of them reaches the step. So one that was never sent there is.
    fn start_cache_probe(&mut self, now_ms: i64) -> Option<Execution> {
        let sequence = self.find_unexplained(now_ms)?;
        let step = self.get_suspicion(sequence).failure.step;
        let is_usable =
            |hit: &Rc<CallMonitor>| !hit.has_called(step) && self.buffer.scheduler.is_key_idle(hit.record.key);
        let hit = self.cache_hits.remove(self.cache_hits.iter().position(is_usable)?)?;
        hit.record.reservation.entitle(Overdraft::CacheProbe);
        self.buffer.scheduler.occupy(hit.record.key);
        self.is_cache_probe_running = true;
        let monitor = CallMonitor::start(&self.context.breaker, &hit.record, Purpose::CacheProbe(step));
        let state =
            self.state.as_ref().map(|state| Box::new((state.create_session_factory(now_ms), Default::default())));
        Some(Execution { task: self.id, sequence, monitor, state })
    }

    pub(super) fn finish_cache_probe(&mut self, monitor: Rc<CallMonitor>, outcome: &OwnedOutcome) {
        self.is_cache_probe_running = false;
        self.buffer.scheduler.stop(monitor.record.key, None);
        let reservation = &monitor.record.reservation;
        reservation.repay_all();
        // The service has not accepted the record, so it may be sent again.
        if outcome.get_transient_failure().is_some() {
            let unsent = CallMonitor::start(&self.context.breaker, &monitor.record, Purpose::First);
            unsent.has_hit_cache.set(true);
            self.remember_cache_hit(unsent);
        }
        reservation.resize(monitor.record.get_size_with(0));
    }

    /// Whether nothing in the buffer can progress but by the retry of a held record.
    pub(super) fn is_blocked(&self, now_ms: i64) -> bool {
        !self.buffer.held.is_empty()
            && !self.can_settle()
            && self.buffer.running.is_subset(&self.buffer.held)
            && self.find_startable(now_ms).is_none()
    }

    /// Whether only a record that has not been read yet can show that the step works.
    pub(super) fn needs_later_records(&self, now_ms: i64) -> bool {
        self.is_blocked(now_ms)
            && self.get_first_runnable().is_none()
            && self.find_unexplained(now_ms).is_some_and(|sequence| self.get_suspicion(sequence).failure_count > 1)
    }

    pub(super) fn has_max_held_records(&self) -> bool {
        self.buffer.held.len() >= MAX_HELD_RECORDS
    }

    /// Whether it could free no memory without more records.
    pub fn is_waiting_for_input(&self, now_ms: i64) -> bool {
        self.buffer.get_head(self.read_position).is_none() || self.is_blocked(now_ms)
    }

    pub fn find_outage(&self, now_ms: i64) -> Option<Outage> {
        let describe = |sequence: Sequence, description, is_provisional| Outage {
            description,
            position: self.buffer.records[&sequence].record.get_position(),
            is_provisional,
        };
        // A redelivered record is held only for as long as an input record is.
        let is_cause = |it: &&Sequence| it.is_input() && !self.get_suspicion(**it).has_evidence(now_ms);
        if let Some(&sequence) = self.buffer.held.iter().find(is_cause)
            && let suspicion = self.get_suspicion(sequence)
            && (suspicion.failure.is_timeout || now_ms - suspicion.held_since_ms >= HELD_REPORT_DELAY_MS)
        {
            return Some(describe(sequence, suspicion.failure.description.clone(), false));
        }
        // A step may repeat its attempts for minutes before the record fails.
        self.buffer.running.iter().filter(|_| self.context.is_breaker_enabled).find_map(|sequence| {
            let RecordState::Running(monitor) = &self.buffer.records[sequence].state else { return None };
            let attempt = monitor
                .get_failed_attempt()
                .filter(|it| !monitor.record.is_redelivered && self.context.breaker.is_stalled_since(it))?;
            Some(describe(*sequence, attempt.description, !attempt.is_timeout))
        })
    }
}
