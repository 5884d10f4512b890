//! Lets the caller follow one input's calls to outside services, and bound its memory.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;
use std::time::Duration;

use catchment_envelope::Kind;

/// Identifies a step of a compiled pipeline. Paths cannot, since all uses of a resource share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StepId(usize);

impl StepId {
    /// `path` is the step's own string, whose address is unique to it.
    pub(crate) fn from_path(path: &str) -> Self {
        Self(path.as_ptr().addr())
    }
}

/// A call that has failed transiently. The step may repeat it before it fails the record.
pub struct Attempt<'a> {
    pub step: StepId,
    pub path: &'a str,
    /// The cause, without anything that came from the record.
    pub shape: &'a str,
    pub kind: Kind,
    /// Whether no connection was made, so that the service never saw the record.
    pub is_unreachable: bool,
    /// Whether the record cannot be the cause, even if other records pass the step.
    pub is_outage: bool,
    /// How long the service has asked its client to wait.
    pub retry_after: Duration,
}

/// The transient failure of a request that carried several records, any of which may have caused it.
#[derive(Clone, Debug)]
pub struct SharedFailure {
    /// How many of those records have not passed since.
    suspect_count: Arc<AtomicUsize>,
}

impl SharedFailure {
    pub(crate) fn new(record_count: usize) -> Self {
        Self { suspect_count: Arc::new(AtomicUsize::new(record_count)) }
    }

    /// Each record calls it at most once.
    pub fn record_pass(&self) {
        self.suspect_count.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn has_one_suspect(&self) -> bool {
        self.suspect_count.load(Ordering::Relaxed) == 1
    }
}

/// What one `cached` step has looked up.
#[derive(PartialEq, Eq, Hash)]
pub struct CacheKey(pub(crate) StepId, pub(crate) Box<[u8]>);

/// A reference to the result that a cache has served. It stays valid after the cache has dropped that result.
#[derive(Clone)]
pub struct CacheEntry(pub(crate) Arc<dyn Any + Send + Sync>);

impl PartialEq for CacheEntry {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Is given to [`Pipeline::execute`](crate::Pipeline::execute) for one input.
pub trait ExecutionMonitor {
    /// A step is about to call an outside service, perhaps not for the first time.
    fn start_call(&self, step: StepId);

    fn fail_attempt(&self, attempt: &Attempt<'_>);

    /// The step is about to fail the input because its batch has failed.
    fn share_failure(&self, step: StepId, failure: SharedFailure);

    /// A step has succeeded.
    fn pass_step(&self, step: StepId);

    /// A `cached` step has skipped its steps.
    fn hit_cache(&self, key: CacheKey, entry: CacheEntry);

    /// The entry that a `cached` step must use for `key`, because an earlier execution of this input may have used it.
    fn find_pinned_entry(&self, key: &CacheKey) -> Option<CacheEntry>;

    /// Makes the execution a dry run of every step but this one.
    fn get_probed_step(&self) -> Option<StepId>;

    /// Whether the execution may occupy `bytes` in all. If not, `waker` is woken when that may have changed.
    fn try_reserve_memory(&self, bytes: usize, waker: &Waker) -> bool;

    /// Whether other executions may be suspended for lack of memory.
    fn is_memory_exhausted(&self) -> bool;

    /// Whether the circuit breaker holds the input, and runs it again, after its first transient failure at a step.
    fn is_held_on_failure(&self) -> bool;

    /// Whether the circuit breaker runs the input again because it has failed at `step`.
    fn is_held_at(&self, step: StepId) -> bool;

    /// Whether other inputs wait for this one to finish, for its key or for memory.
    fn is_blocking_others(&self) -> bool;
}

/// How an input is run.
#[derive(Clone, Copy)]
pub(crate) enum RunMode<'a> {
    Plain,
    DryRun,
    Monitored(&'a dyn ExecutionMonitor),
}
