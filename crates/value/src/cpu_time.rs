//! Limits the CPU time of work on the current thread.
//!
//! Reading a thread's CPU clock is a system call. So a timer thread increments a global epoch, and [`is_expired`] reads
//! the clock only when the epoch has changed. Otherwise a check is one comparison, and a limit is enforced however long
//! the work between two checks takes.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The interval between two epochs, and so the resolution of a limit.
const EPOCH_INTERVAL: Duration = Duration::from_millis(10);

/// Never equals [`EPOCH`], so that the next check reads the clock.
const STALE_EPOCH: u64 = 0;

static EPOCH: AtomicU64 = AtomicU64::new(STALE_EPOCH + 1);

/// Increments [`EPOCH`] once after each `unpark`, so an idle process has no wakeups.
static TIMER_THREAD: LazyLock<Thread> = LazyLock::new(|| {
    let run_timer = || {
        loop {
            thread::park();
            thread::sleep(EPOCH_INTERVAL);
            EPOCH.fetch_add(1, Ordering::Relaxed);
        }
    };
    let handle = thread::Builder::new().name("cpu-limit-timer".to_owned()).spawn(run_timer);
    handle.expect("cannot spawn the timer thread of the CPU time limit").thread().clone()
});

thread_local! {
    static OBSERVED_EPOCH: Cell<u64> = const { Cell::new(STALE_EPOCH) };
    /// The latest reading of the thread's CPU clock.
    static LAST_SAMPLE: Cell<u64> = const { Cell::new(0) };
    static SCOPE: Cell<Scope> = const { Cell::new(Scope { start: None, limit: u64::MAX, outer_deadline: u64::MAX }) };
}

/// The innermost call of [`CpuBudget::charge`]. Times are nanoseconds of the thread's CPU clock.
#[derive(Clone, Copy)]
struct Scope {
    /// The first sample taken in the scope.
    start: Option<u64>,
    /// The smallest remaining budget of this scope and of the enclosing scopes that have no `start` yet.
    limit: u64,
    /// The earliest deadline of the enclosing scopes that have a `start`.
    outer_deadline: u64,
}

impl Scope {
    #[inline]
    fn deadline(self) -> u64 {
        self.start.map_or(self.outer_deadline, |start| start.saturating_add(self.limit).min(self.outer_deadline))
    }
}

/// An amount of CPU time, which one or more calls of [`Self::charge`] consume.
pub struct CpuBudget {
    remaining_nanos: Cell<u64>,
}

impl CpuBudget {
    #[inline]
    pub fn new(limit: Duration) -> Self {
        Self { remaining_nanos: Cell::new(limit.as_nanos().try_into().unwrap_or(u64::MAX)) }
    }

    /// Replaces what remains with `limit`.
    pub fn reset(&self, limit: Duration) {
        self.remaining_nanos.swap(&Self::new(limit).remaining_nanos);
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.remaining_nanos.get() == 0
    }

    /// Runs `work`, in which [`is_expired`] is true once this budget or that of an enclosing call is exhausted.
    ///
    /// It charges the time between the first and the last sample within `work`, which is never more than `work` took.
    /// Call [`sample_clock`] at the start and end of `work` for an exact charge.
    #[inline(always)]
    pub fn charge<T>(&self, work: impl FnOnce() -> T) -> T {
        let (outer, remaining) = (SCOPE.get(), self.remaining_nanos.get());
        let limit = if outer.start.is_some() { remaining } else { remaining.min(outer.limit) };
        SCOPE.set(Scope { start: None, limit, outer_deadline: outer.deadline() });
        let _guard = ScopeGuard { budget: self, outer };
        work()
    }
}

/// Charges `budget` and restores the `outer` scope, also when a panic unwinds.
struct ScopeGuard<'b> {
    budget: &'b CpuBudget,
    outer: Scope,
}

impl Drop for ScopeGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        let start = SCOPE.get().start;
        SCOPE.set(Scope { start: self.outer.start.or(start), ..self.outer });
        if let Some(start) = start {
            self.budget.remaining_nanos.update(|remaining| remaining.saturating_sub(LAST_SAMPLE.get() - start));
        }
    }
}

/// Whether the current work has exhausted a [`CpuBudget`]. Once true, it stays true until that `charge` returns.
#[inline(always)]
pub fn is_expired() -> bool {
    OBSERVED_EPOCH.get() != EPOCH.load(Ordering::Relaxed) && observe_epoch()
}

#[cold]
fn observe_epoch() -> bool {
    OBSERVED_EPOCH.set(EPOCH.load(Ordering::Relaxed));
    TIMER_THREAD.unpark();
    sample_clock();
    OBSERVED_EPOCH.get() == STALE_EPOCH
}

/// Reads the thread's CPU clock now, which costs a system call.
pub fn sample_clock() {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    let now = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
    let mut scope = SCOPE.get();
    scope.start.get_or_insert(now);
    SCOPE.set(scope);
    LAST_SAMPLE.set(now);
    if now >= scope.deadline() {
        OBSERVED_EPOCH.set(STALE_EPOCH);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_millis(5);
    const LONG: Duration = Duration::from_secs(3600);

    fn spin_until_expired() {
        while !is_expired() {}
    }

    #[test]
    fn an_inner_budget_expires_without_the_outer_one() {
        let (outer, inner) = (CpuBudget::new(LONG), CpuBudget::new(SHORT));
        outer.charge(|| {
            inner.charge(spin_until_expired);
            assert!(!is_expired());
        });
        assert!(inner.is_exhausted() && !outer.is_exhausted());
    }

    #[test]
    fn an_outer_budget_expires_in_an_inner_scope_and_stays_expired() {
        let (outer, inner) = (CpuBudget::new(SHORT), CpuBudget::new(LONG));
        outer.charge(|| {
            inner.charge(spin_until_expired);
            assert!(is_expired());
        });
        assert!(outer.is_exhausted() && !inner.is_exhausted());
        assert!(!is_expired());
    }

    #[test]
    fn time_outside_a_scope_is_not_charged() {
        let budget = CpuBudget::new(SHORT);
        budget.charge(sample_clock);
        CpuBudget::new(SHORT * 4).charge(spin_until_expired);
        budget.charge(sample_clock);
        assert!(!budget.is_exhausted());
    }
}
