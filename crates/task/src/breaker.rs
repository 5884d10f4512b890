//! The circuit breaker, which tells a bad record from an outage.
//!
//! A record that fails transiently is held. It is bad only if it fails again although there is evidence that the step
//! works: another record has passed the step in a call that *started* after the failure. A call that was already in
//! flight is no such evidence, since an outage may have begun just after it was answered.
//!
//! The failure of a batch is not the failure of each of its records, so only the later ones count against a record.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use catchment_processors::{SharedFailure, StepId};
use foldhash::HashMap;

const INITIAL_BACKOFF_MS: i64 = 100;
const MAX_BACKOFF_MS: i64 = 3000;
/// The breaker opens after this many executions in a row have failed at one step.
const FAILURES_TO_OPEN: u32 = 8;
/// How many new records an open breaker lets fail in each round.
const PROBES_PER_ROUND: u32 = 32;
/// While other records recover, the service may only be overloaded, so a record must fail this often against evidence.
const CONFIRMATIONS_DURING_RECOVERY: u32 = 3;
/// When the input ends, no call starts after a failure. After this long without one, the calls that started after the
/// record's own count as evidence, provided that the last of them passed.
const IDLE_EVIDENCE_DELAY_MS: i64 = 5000;

/// Orders the starts and ends of calls across the workers of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(u64);

/// The wait before a stage's `round`th probe.
pub fn get_backoff_ms(round: u32) -> i64 {
    (INITIAL_BACKOFF_MS << round.min(8)).min(MAX_BACKOFF_MS)
}

/// Whether a timer that was set with [`get_backoff_ms`] has expired, also after the clock was set back.
pub fn is_due(due_ms: i64, now_ms: i64) -> bool {
    !(1..=MAX_BACKOFF_MS).contains(&(due_ms - now_ms))
}

#[derive(Default)]
struct StepHealth {
    /// The latest start of a call that passed.
    latest_passed_start: Tick,
    /// The latest start of a record's first call that failed.
    latest_failed_start: Tick,
    last_pass: Tick,
    /// When a held record last passed.
    last_recovery: Tick,
    consecutive_failures: u32,
    /// Whether the last failure here was handled by a catch, so that failed attempts do not hold up the stage.
    is_handled: bool,
}

#[derive(Default)]
struct BreakerState {
    steps: HashMap<StepId, StepHealth>,
    /// No record can run a `fail` step and pass it, so any record that gets through the stage counts as passing these.
    fail_steps: Vec<StepId>,
    /// The latest start of such a record.
    latest_success_start: Tick,
    round: u32,
    next_round_ms: i64,
    probes_left: u32,
}

/// Shared by the workers of one stage on one node.
#[derive(Default)]
pub struct CircuitBreaker {
    clock: AtomicU64,
    held_count: AtomicUsize,
    state: Mutex<BreakerState>,
}

/// A failed attempt at a step.
#[derive(Clone, Debug)]
pub struct StepFailure {
    pub step: StepId,
    pub call_start: Tick,
    pub failed: Tick,
    /// `PATH: CAUSE`, without anything that came from the record.
    pub description: String,
    pub is_timeout: bool,
    /// Whether the request never reached the service, and so cannot have been rejected for its contents.
    pub is_unreachable: bool,
    /// Whether the record cannot be the cause, so that it is never found to be bad.
    pub is_outage: bool,
    pub is_fail_step: bool,
    /// How long the service has asked its client to wait.
    pub retry_after_ms: u64,
}

/// What is known of a held record.
pub struct Suspicion {
    breaker: Arc<CircuitBreaker>,
    /// The ticks are those of its own first failure, or until then of its batch's. The rest is from the last.
    pub failure: StepFailure,
    /// Present if it is held because its batch has failed.
    shared_failure: Option<SharedFailure>,
    pub held_since_ms: i64,
    pub failure_count: u32,
    /// How often it has failed in an execution that started with evidence.
    confirmation_count: u32,
    last_failure_ms: i64,
}

impl CircuitBreaker {
    fn lock(&self) -> MutexGuard<'_, BreakerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn next_tick(&self) -> Tick {
        Tick(self.clock.fetch_add(1, Ordering::Relaxed) + 1)
    }

    #[inline]
    pub(crate) fn has_held_records(&self) -> bool {
        self.held_count.load(Ordering::Relaxed) > 0
    }

    pub(crate) fn record_first_failure(&self, step: StepId, start: Tick) {
        let mut state = self.lock();
        let health = state.steps.entry(step).or_default();
        health.latest_failed_start = health.latest_failed_start.max(start);
    }

    pub(crate) fn record_pass(&self, step: StepId, start: Tick, is_recovery: bool) {
        let (now, mut state) = (self.next_tick(), self.lock());
        let health = state.steps.entry(step).or_default();
        health.latest_passed_start = health.latest_passed_start.max(start);
        (health.last_pass, health.consecutive_failures) = (now, 0);
        if is_recovery {
            health.last_recovery = now;
        }
    }

    pub(crate) fn record_success(&self, start: Tick) {
        let fail_steps = {
            let mut state = self.lock();
            state.latest_success_start = state.latest_success_start.max(start);
            state.fail_steps.clone()
        };
        fail_steps.into_iter().for_each(|step| self.record_pass(step, start, false));
    }

    pub(crate) fn record_handled_failure(&self, step: StepId) {
        self.lock().steps.entry(step).or_default().is_handled = true;
    }

    /// Whether no record has passed the step since a call that is being retried failed, or began if it timed out.
    pub(crate) fn is_stalled_since(&self, failure: &StepFailure) -> bool {
        let since = if failure.is_timeout { failure.call_start } else { failure.failed };
        self.lock().steps.get(&failure.step).is_none_or(|health| !health.is_handled && health.last_pass < since)
    }

    /// Whether a record may start its first execution. While the breaker is open, that takes one of the round's probes.
    pub(crate) fn try_admit(&self, now_ms: i64) -> bool {
        if !self.has_held_records() {
            return true;
        }
        let state = &mut *self.lock();
        if state.steps.values().all(|health| health.consecutive_failures < FAILURES_TO_OPEN) {
            state.round = 0;
            return true;
        }
        if is_due(state.next_round_ms, now_ms) {
            (state.next_round_ms, state.probes_left) = (now_ms + get_backoff_ms(state.round), PROBES_PER_ROUND);
            state.round += 1;
        }
        state.probes_left.checked_sub(1).map(|left| state.probes_left = left).is_some()
    }

    /// Returns the probe of a record that was not held, since it did not burden the failing service.
    pub(crate) fn refund_probe(&self) {
        if self.has_held_records() {
            let mut state = self.lock();
            state.probes_left = PROBES_PER_ROUND.min(state.probes_left + 1);
        }
    }

    fn record_failure(&self, failure: &StepFailure) {
        let state = &mut *self.lock();
        let health = state.steps.entry(failure.step).or_default();
        if failure.is_fail_step && !state.fail_steps.contains(&failure.step) {
            state.fail_steps.push(failure.step);
            health.latest_passed_start = state.latest_success_start;
        }
        (health.consecutive_failures, health.is_handled) = (health.consecutive_failures.saturating_add(1), false);
    }
}

impl Suspicion {
    pub fn new(
        breaker: &Arc<CircuitBreaker>,
        failure: StepFailure,
        shared_failure: Option<SharedFailure>,
        now_ms: i64,
    ) -> Self {
        breaker.held_count.fetch_add(1, Ordering::Relaxed);
        breaker.record_failure(&failure);
        let breaker = Arc::clone(breaker);
        Self {
            breaker,
            failure,
            shared_failure,
            held_since_ms: now_ms,
            failure_count: 1,
            confirmation_count: 0,
            last_failure_ms: now_ms,
        }
    }

    /// Whether the step is known to work for other records.
    pub fn has_evidence(&self, now_ms: i64) -> bool {
        let state = self.breaker.lock();
        let Some(health) = state.steps.get(&self.failure.step) else { return false };
        let has_idle_evidence = now_ms - self.held_since_ms >= IDLE_EVIDENCE_DELAY_MS
            && !self.failure.is_unreachable
            && health.latest_passed_start > self.failure.call_start
            && health.latest_passed_start >= health.latest_failed_start;
        let is_last_suspect =
            !self.failure.is_outage && self.shared_failure.as_ref().is_some_and(SharedFailure::has_one_suspect);
        health.latest_passed_start > self.failure.failed || has_idle_evidence || is_last_suspect
    }

    /// Notes that the record has got through all steps, and so has not caused the failure of its batch.
    pub fn record_pass(&self) {
        self.shared_failure.iter().for_each(SharedFailure::record_pass);
    }

    /// Whether the service's `Retry-After` has elapsed, also after the clock was set back.
    pub fn is_retry_allowed(&self, now_ms: i64) -> bool {
        now_ms.abs_diff(self.last_failure_ms) >= self.failure.retry_after_ms
    }

    /// Whether the wait between two confirmations is over.
    pub fn is_confirmation_due(&self, now_ms: i64) -> bool {
        self.confirmation_count == 0
            || is_due(self.last_failure_ms + get_backoff_ms(self.confirmation_count - 1), now_ms)
    }

    /// Notes another failure at the same step, and returns whether the record is now known to be bad.
    pub fn record_failure(&mut self, latest: StepFailure, had_evidence: bool, now_ms: i64) -> bool {
        let is_first_own_failure = self.shared_failure.is_some() && self.failure_count == 1;
        // In these cases, records that passed before `latest` are no evidence.
        let StepFailure { call_start, failed, .. } =
            *if latest.is_outage || is_first_own_failure { &latest } else { &self.failure };
        self.failure = StepFailure { call_start, failed, ..latest };
        (self.failure_count, self.last_failure_ms) = (self.failure_count + 1, now_ms);
        if !had_evidence || is_first_own_failure {
            return false;
        }
        self.confirmation_count += 1;
        // The rest of its batch may have recovered just before its own first failure.
        let is_recovering = self.shared_failure.is_some()
            || self.breaker.lock().steps[&self.failure.step].last_recovery > self.failure.failed;
        !self.failure.is_outage
            && self.confirmation_count >= if is_recovering { CONFIRMATIONS_DURING_RECOVERY } else { 1 }
    }
}

impl Drop for Suspicion {
    fn drop(&mut self) {
        if self.breaker.held_count.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.breaker.lock().steps.values_mut().for_each(|health| health.consecutive_failures = 0);
        }
    }
}
