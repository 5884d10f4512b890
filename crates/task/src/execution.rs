//! One run of a stage's steps on one record, as its task and its executor both see it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use bumpalo::Bump;
use catchment_envelope::Kind;
use catchment_processors::stateful::Effects;
use catchment_processors::{Attempt, CacheEntry, CacheKey, ExecutionMonitor, SharedFailure, StepId};
use catchment_record::{FetchedRecord, Input, RecordBatch, TopicPartition};

use crate::breaker::{CircuitBreaker, StepFailure, Tick};
use crate::memory::{MemoryBudget, Reservation};
use crate::outcome::{OwnedFailure, OwnedOutcome};
use crate::pinned::PinnedEntries;
use crate::redelivery::RetryMetadata;
use crate::scheduler::{KeyHash, Sequence};
use crate::sink::TaskRecord;
use crate::state::SessionFactory;

/// The bookkeeping of a buffered record.
const RECORD_OVERHEAD_BYTES: usize = 512;
/// An execution's future, and its share of a connection's buffers.
const EXECUTION_OVERHEAD_BYTES: usize = 8 << 10;

/// A copy of a fetched record, with the memory that is accounted to it.
pub struct BufferedRecord {
    copy: RecordBatch,
    topic: Rc<str>,
    pub is_redelivered: bool,
    pub key: KeyHash,
    pub reservation: Reservation,
}

impl BufferedRecord {
    pub fn new(
        fetched: &FetchedRecord<'_>,
        topic: &Rc<str>,
        is_redelivered: bool,
        key: KeyHash,
        budget: &Rc<MemoryBudget>,
    ) -> Self {
        let copy = RecordBatch::from_record(fetched);
        let reservation = Reservation::new(budget, RECORD_OVERHEAD_BYTES + copy.size_bytes());
        Self { copy, topic: Rc::clone(topic), is_redelivered, key, reservation }
    }

    pub fn view<'a>(&'a self, arena: &'a Bump) -> TaskRecord<'a> {
        view_record(&self.copy.get(0, arena), &self.topic, self.is_redelivered)
    }

    pub fn get_position(&self) -> (TopicPartition, catchment_record::Offset) {
        self.copy.get_position(0)
    }

    /// The size of its reservation when it also holds `bytes` of arena or outcome.
    pub fn get_size_with(&self, bytes: usize) -> usize {
        RECORD_OVERHEAD_BYTES + self.copy.size_bytes() + bytes
    }
}

#[inline]
pub fn view_record<'a>(fetched: &FetchedRecord<'a>, topic: &'a str, is_redelivered: bool) -> TaskRecord<'a> {
    let FetchedRecord { source, offset, record } = *fetched;
    let input = Input { topic, partition: source.partition, offset, record };
    if !is_redelivered {
        return TaskRecord { source, offset, input, retry: None };
    }
    let (retry, input) = RetryMetadata::unwrap_or_original(input);
    TaskRecord { source, offset, input, retry: Some(retry) }
}

/// Why a task has started an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    First,
    /// The record is held at this step.
    Retry {
        step: StepId,
        has_evidence: bool,
    },
    /// The record was served from a cache, and now calls only this step. Its outcome is discarded.
    CacheProbe(StepId),
}

/// Records what the steps of one execution do, and reports it to the circuit breaker.
pub struct CallMonitor {
    breaker: Arc<CircuitBreaker>,
    pub(crate) record: Rc<BufferedRecord>,
    pub(crate) purpose: Purpose,
    started: Tick,
    /// Each step that has called an outside service, with the start of its latest call.
    calls: RefCell<Vec<(StepId, Tick)>>,
    /// The first attempt that failed transiently at a step that has not passed since.
    failed_attempt: RefCell<Option<StepFailure>>,
    shared_failure: Cell<Option<(StepId, SharedFailure)>>,
    pub(crate) has_hit_cache: Cell<bool>,
    pub(crate) is_held_on_failure: Cell<bool>,
    /// Whether a later record of the same key was buffered when the execution started.
    pub(crate) has_successor: Cell<bool>,
    /// The entries that have served this execution.
    pub(crate) cache_entries: RefCell<Vec<(CacheKey, CacheEntry)>>,
    /// Set if the record is being read again after an eviction.
    pub(crate) pinned_entries: OnceCell<Rc<PinnedEntries>>,
}

/// A task's request to run the steps on a record.
pub struct Execution {
    pub task: TopicPartition,
    pub(crate) sequence: Sequence,
    pub monitor: Rc<CallMonitor>,
    /// Present in a stage with keyed steps.
    pub(crate) state: Option<Box<(SessionFactory, RefCell<Effects>)>>,
}

pub struct Completion {
    pub execution: Execution,
    pub outcome: OwnedOutcome,
}

impl Execution {
    pub fn get_record<'a>(&'a self, arena: &'a Bump) -> TaskRecord<'a> {
        self.monitor.record.view(arena)
    }
}

impl CallMonitor {
    pub(crate) fn start(breaker: &Arc<CircuitBreaker>, record: &Rc<BufferedRecord>, purpose: Purpose) -> Rc<Self> {
        let (calls, failed_attempt, has_hit_cache, cache_entries, pinned_entries) = Default::default();
        let (breaker, record, started) = (Arc::clone(breaker), Rc::clone(record), breaker.next_tick());
        let monitor = Rc::new(Self {
            breaker,
            record,
            purpose,
            started,
            calls,
            failed_attempt,
            shared_failure: Cell::new(None),
            has_hit_cache,
            is_held_on_failure: Cell::new(false),
            has_successor: Cell::new(false),
            cache_entries,
            pinned_entries,
        });
        monitor.account_arena(0);
        monitor
    }

    /// Accounts for an arena that has grown to `arena_bytes`.
    pub(crate) fn account_arena(&self, arena_bytes: usize) {
        let reservation = &self.record.reservation;
        reservation
            .resize(self.record.get_size_with(EXECUTION_OVERHEAD_BYTES + arena_bytes).max(reservation.get_bytes()));
    }

    fn get_call_start(&self, step: StepId) -> Option<Tick> {
        self.calls.borrow().iter().find(|(called, _)| *called == step).map(|(_, start)| *start)
    }

    pub(crate) fn has_called(&self, step: StepId) -> bool {
        self.get_call_start(step).is_some()
    }

    pub(crate) fn has_side_effects(&self) -> bool {
        !self.calls.borrow().is_empty()
    }

    pub(crate) fn get_failed_attempt(&self) -> Option<StepFailure> {
        self.failed_attempt.borrow().clone()
    }

    fn describe_failure(&self, step: StepId, path: &str, shape: &str, kind: Kind) -> StepFailure {
        let call_start = self.get_call_start(step).unwrap_or(self.started);
        if self.purpose == Purpose::First && self.failed_attempt.borrow().is_none() {
            self.breaker.record_first_failure(step, call_start);
        }
        StepFailure {
            step,
            call_start,
            failed: self.breaker.next_tick(),
            description: format!("{path}: {shape}"),
            is_timeout: kind == Kind::Timeout,
            is_unreachable: false,
            is_outage: false,
            is_fail_step: false,
            retry_after_ms: 0,
        }
    }

    /// The failure with which the execution ended, dated from its first failed attempt at that step.
    pub(crate) fn describe_final_failure(&self, failure: &OwnedFailure) -> StepFailure {
        let last = self.describe_failure(failure.step, &failure.path, &failure.shape, failure.kind());
        let first = self.get_failed_attempt().filter(|first| first.step == failure.step);
        match first {
            Some(first) => StepFailure { description: last.description, ..first },
            None => StepFailure { is_fail_step: failure.name == "fail", ..last },
        }
    }

    /// The failure of its batch, if that is why the execution has failed at `step`.
    pub(crate) fn take_shared_failure(&self, step: StepId) -> Option<SharedFailure> {
        self.shared_failure.take().filter(|(failed_step, _)| *failed_step == step).map(|(_, failure)| failure)
    }

    /// Reports that the record got through all steps.
    pub(crate) fn record_success(&self) {
        self.breaker.record_success(self.started);
        self.failed_attempt.take().into_iter().for_each(|attempt| self.breaker.record_handled_failure(attempt.step));
    }
}

impl ExecutionMonitor for CallMonitor {
    fn start_call(&self, step: StepId) {
        let start = self.breaker.next_tick();
        let mut calls = self.calls.borrow_mut();
        match calls.iter_mut().find(|(called, _)| *called == step) {
            Some((_, latest)) => *latest = start,
            None => calls.push((step, start)),
        }
    }

    fn fail_attempt(&self, attempt: &Attempt<'_>) {
        self.failed_attempt.borrow_mut().take_if(|first| first.step != attempt.step);
        let describe = || self.describe_failure(attempt.step, attempt.path, attempt.shape, attempt.kind);
        let first = self.get_failed_attempt().unwrap_or_else(describe);
        let retry_after_ms = attempt.retry_after.as_millis().try_into().unwrap_or(u64::MAX);
        self.failed_attempt.replace(Some(StepFailure {
            is_unreachable: attempt.is_unreachable,
            is_outage: attempt.is_outage,
            retry_after_ms,
            ..first
        }));
    }

    fn share_failure(&self, step: StepId, failure: SharedFailure) {
        self.shared_failure.set(Some((step, failure)));
    }

    fn pass_step(&self, step: StepId) {
        self.failed_attempt.borrow_mut().take_if(|attempt| attempt.step == step);
        self.breaker.record_pass(step, self.get_call_start(step).unwrap_or(self.started), self.is_held_at(step));
    }

    fn hit_cache(&self, key: CacheKey, entry: CacheEntry) {
        self.has_hit_cache.set(true);
        self.cache_entries.borrow_mut().push((key, entry));
    }

    fn find_pinned_entry(&self, key: &CacheKey) -> Option<CacheEntry> {
        self.pinned_entries.get()?.find_entry(self.record.get_position().1, key)
    }

    fn get_probed_step(&self) -> Option<StepId> {
        if let Purpose::CacheProbe(step) = self.purpose { Some(step) } else { None }
    }

    fn try_reserve_memory(&self, bytes: usize, waker: &Waker) -> bool {
        self.record.reservation.try_grow(self.record.get_size_with(EXECUTION_OVERHEAD_BYTES + bytes), waker)
    }

    fn is_memory_exhausted(&self) -> bool {
        self.record.reservation.is_budget_exhausted()
    }

    fn is_held_on_failure(&self) -> bool {
        self.is_held_on_failure.get()
    }

    fn is_held_at(&self, step: StepId) -> bool {
        matches!(self.purpose, Purpose::Retry { step: held_at, .. } if held_at == step)
    }

    fn is_blocking_others(&self) -> bool {
        self.has_successor.get() || self.is_memory_exhausted()
    }
}
