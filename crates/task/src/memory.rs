//! One worker's budget for records in flight: their inputs, arenas, HTTP responses and unsettled outcomes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;

/// However small the budget, probes that have ended may occupy this much.
const MIN_PROBE_ALLOWANCE_BYTES: usize = 4 << 20;

/// Why one record may exceed the budget. Only one record at a time does so for each reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overdraft {
    /// It is the first of its task, so no memory is freed until it has settled.
    Head,
    /// It may show the circuit breaker that a step works.
    Probe,
    /// The same, for a record that has completed. Its outcome is discarded, so it leaves nothing in memory.
    CacheProbe,
    /// It was running at a rewind, and occupies the key of the first record, which has since been read again.
    HeadKey,
}

pub struct MemoryBudget {
    limit_bytes: usize,
    used_bytes: Cell<usize>,
    is_overdrawn: [Cell<bool>; 4],
    /// The part of `used_bytes` that belongs to records whose execution ended with [`Overdraft::Probe`].
    probe_bytes: Cell<usize>,
    /// The executions that are suspended until memory is freed.
    waiters: RefCell<Vec<Waker>>,
}

impl MemoryBudget {
    pub fn new(limit_bytes: usize) -> Rc<Self> {
        Rc::new(Self {
            limit_bytes,
            used_bytes: Cell::new(0),
            is_overdrawn: Default::default(),
            probe_bytes: Cell::new(0),
            waiters: RefCell::default(),
        })
    }

    /// Whether more records may be fetched. The rest of the budget is for what their steps allocate.
    pub fn can_fetch(&self) -> bool {
        self.used_bytes.get() < self.limit_bytes / 2
    }

    /// Whether another execution may start. The rest of the budget is for those that have started.
    pub fn can_start(&self) -> bool {
        self.used_bytes.get() < self.limit_bytes / 4 * 3
    }

    /// A probe that has failed, or that has called a service, stays in memory behind the held record. Without a limit
    /// on those, an outage would buffer the whole backlog.
    fn is_available(&self, overdraft: Overdraft) -> bool {
        let allowance_bytes = (self.limit_bytes / 4).max(MIN_PROBE_ALLOWANCE_BYTES);
        !self.is_overdrawn[overdraft as usize].get()
            && (overdraft != Overdraft::Probe || self.probe_bytes.get() < allowance_bytes)
    }

    pub fn wake_waiters(&self) {
        self.waiters.take().into_iter().for_each(Waker::wake);
    }
}

/// The memory of one record. Dropping it frees that.
pub struct Reservation {
    budget: Rc<MemoryBudget>,
    bytes: Cell<usize>,
    /// The overdraft that the record is entitled to, and the one that it holds.
    entitlement: Cell<Option<Overdraft>>,
    overdraft: Cell<Option<Overdraft>>,
    /// Its share of the budget's `probe_bytes`.
    probe_bytes: Cell<usize>,
}

impl Reservation {
    pub fn new(budget: &Rc<MemoryBudget>, bytes: usize) -> Self {
        let reservation = Self {
            budget: Rc::clone(budget),
            bytes: Cell::new(0),
            entitlement: Cell::new(None),
            overdraft: Cell::new(None),
            probe_bytes: Cell::new(0),
        };
        reservation.resize(bytes);
        reservation
    }

    pub fn get_bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Accounts for memory that is already allocated, whatever the budget.
    pub fn resize(&self, bytes: usize) {
        let previous = self.bytes.replace(bytes);
        self.budget.used_bytes.update(|used| used - previous + bytes);
        if bytes < previous {
            self.budget.wake_waiters();
        }
    }

    /// Grows to `bytes` if the budget or an overdraft allows it. Otherwise `waker` is woken when that may have changed.
    pub fn try_grow(&self, bytes: usize, waker: &Waker) -> bool {
        let growth = bytes.saturating_sub(self.bytes.get());
        let is_granted = self.budget.used_bytes.get() + growth <= self.budget.limit_bytes || self.try_overdraw();
        match is_granted {
            true => self.resize(self.bytes.get() + growth),
            false => self.budget.waiters.borrow_mut().push(waker.clone()),
        }
        is_granted
    }

    pub fn is_budget_exhausted(&self) -> bool {
        !self.budget.can_start()
    }

    pub fn entitle(&self, overdraft: Overdraft) {
        if self.entitlement.replace(Some(overdraft)) != Some(overdraft) {
            self.budget.wake_waiters();
        }
    }

    /// Whether [`Self::try_overdraw`] would succeed for a record that is entitled to `overdraft`.
    pub fn can_overdraw(&self, overdraft: Overdraft) -> bool {
        self.overdraft.get().is_some() || self.budget.is_available(overdraft)
    }

    /// Takes the overdraft that the record is entitled to, unless another record holds it.
    pub fn try_overdraw(&self) -> bool {
        if let (None, Some(entitlement)) = (self.overdraft.get(), self.entitlement.get())
            && self.budget.is_available(entitlement)
        {
            self.budget.is_overdrawn[entitlement as usize].set(true);
            self.overdraft.set(Some(entitlement));
        }
        self.overdraft.get().is_some()
    }

    pub fn has_overdraft(&self, overdraft: Overdraft) -> bool {
        self.overdraft.get() == Some(overdraft)
    }

    /// Lets the next probe start, and charges what this one still occupies to the allowance for probes.
    pub fn finish_probe(&self) {
        if self.has_overdraft(Overdraft::Probe) {
            self.set_probe_bytes(self.bytes.get());
            self.repay(Overdraft::Probe);
        }
    }

    fn set_probe_bytes(&self, bytes: usize) {
        let previous = self.probe_bytes.replace(bytes);
        self.budget.probe_bytes.update(|total| total - previous + bytes);
        if bytes < previous {
            self.budget.wake_waiters();
        }
    }

    /// Shrinks to `bytes`, and returns any overdraft and any share of the allowance for probes.
    pub fn release_to(&self, bytes: usize) {
        self.repay_all();
        self.set_probe_bytes(0);
        self.resize(bytes);
    }

    pub fn repay_all(&self) {
        self.overdraft.get().into_iter().for_each(|overdraft| self.repay(overdraft));
    }

    /// Returns `overdraft`, if the record holds it.
    pub fn repay(&self, overdraft: Overdraft) {
        if self.has_overdraft(overdraft) {
            self.overdraft.set(None);
            self.budget.is_overdrawn[overdraft as usize].set(false);
            self.budget.wake_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn start_probe(budget: &Rc<MemoryBudget>, bytes: usize) -> Option<Reservation> {
        let probe = Reservation::new(budget, 0);
        probe.entitle(Overdraft::Probe);
        probe.try_grow(bytes, Waker::noop()).then_some(probe)
    }

    #[test]
    fn one_record_at_a_time_exceeds_the_budget() {
        let budget = MemoryBudget::new(MIB);
        let [first, second] = [(); 2].map(|()| Reservation::new(&budget, 0));
        assert!(!first.try_grow(2 * MIB, Waker::noop()));
        first.entitle(Overdraft::Head);
        second.entitle(Overdraft::Head);
        assert!(first.try_grow(2 * MIB, Waker::noop()));
        assert!(!second.try_grow(2 * MIB, Waker::noop()));
        drop(first);
        assert!(second.try_grow(2 * MIB, Waker::noop()));
    }

    #[test]
    fn finished_probes_occupy_a_quarter_of_the_budget_at_most() {
        let budget = MemoryBudget::new(64 * MIB);
        let _backlog = Reservation::new(&budget, 64 * MIB);
        let finish_probe = |_| start_probe(&budget, 4 * MIB).inspect(Reservation::finish_probe);
        let mut finished: Vec<_> = (0..100).map_while(finish_probe).collect();
        assert_eq!(finished.len(), 4);
        finished.pop();
        assert!(start_probe(&budget, 4 * MIB).is_some());
    }
}
