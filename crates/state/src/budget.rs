//! Divides one memory budget among the stores of a node.
//!
//! | Use | Fraction |
//! |---|---|
//! | The layers in memory and the filters and indexes, together | 7/16 |
//! | of which open transactions | 1/8 |
//! | of which the filters of whole stores | 1/6 |
//! | of which the filters of single tables | 1/16, and what the former leave |
//! | of which the indexes of single tables | 1/16 |
//! | The engine's block cache | 3/32 |
//!
//! The rest is for flushes, compactions and the allocator's overhead.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Keeps the pages of a layer well within what a `Position` can address.
const MAX_CACHE_BYTES: usize = 2 << 30;

pub(crate) struct MemoryBudget {
    memory_bytes: usize,
    store_count: AtomicUsize,
    total_bytes: AtomicUsize,
    transaction_bytes: AtomicUsize,
}

impl MemoryBudget {
    pub fn new(memory_bytes: usize) -> Self {
        Self { memory_bytes, store_count: 0.into(), total_bytes: 0.into(), transaction_bytes: 0.into() }
    }

    pub fn get_block_cache_bytes(&self) -> usize {
        self.memory_bytes / 32 * 3
    }
}

/// One store's part of the budget.
pub(crate) struct Reservation {
    budget: Arc<MemoryBudget>,
    total_bytes: usize,
    transaction_bytes: usize,
}

impl Reservation {
    pub fn new(budget: Arc<MemoryBudget>) -> Self {
        budget.store_count.fetch_add(1, Relaxed);
        Self { budget, total_bytes: 0, transaction_bytes: 0 }
    }

    pub fn get_store_count(&self) -> usize {
        self.budget.store_count.load(Relaxed)
    }

    pub fn get_max_filter_bytes(&self) -> usize {
        self.budget.memory_bytes / 6 / self.get_store_count()
    }

    pub fn get_block_cache_share(&self) -> usize {
        self.budget.get_block_cache_bytes() / self.get_store_count()
    }

    /// The limit for the filters of the store's tables, and again for their indexes.
    pub fn get_max_summary_bytes(&self) -> usize {
        self.budget.memory_bytes / 16 / self.get_store_count()
    }

    pub fn set_total_bytes(&mut self, bytes: usize) {
        update_counter(&self.budget.total_bytes, &mut self.total_bytes, bytes);
    }

    /// Updates the shared counters only for a change of more than an eighth, since every write calls this.
    pub fn set_transaction_bytes(&mut self, bytes: usize) {
        if bytes.abs_diff(self.transaction_bytes) > self.transaction_bytes / 8 {
            self.set_total_bytes((self.total_bytes + bytes).saturating_sub(self.transaction_bytes));
            update_counter(&self.budget.transaction_bytes, &mut self.transaction_bytes, bytes);
        }
    }

    pub fn is_transaction_full(&self) -> bool {
        let limit = self.budget.memory_bytes / 8;
        self.budget.transaction_bytes.load(Relaxed) > limit && self.transaction_bytes > limit / self.get_store_count()
    }

    /// Whether the store must evict its cache, which has `cache_bytes`.
    ///
    /// Any store may use what the others leave. Only its own thread can evict a store's cache, so while an idle store
    /// holds the memory, each of the others still gets a quarter of an equal share.
    pub fn must_evict(&self, cache_bytes: usize) -> bool {
        let limit = self.budget.memory_bytes / 16 * 7;
        cache_bytes > MAX_CACHE_BYTES
            || self.budget.total_bytes.load(Relaxed) > limit && cache_bytes > limit / 4 / self.get_store_count()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set_transaction_bytes(0);
        self.set_total_bytes(0);
        self.budget.store_count.fetch_sub(1, Relaxed);
    }
}

fn update_counter(counter: &AtomicUsize, reported_bytes: &mut usize, bytes: usize) {
    if bytes != *reported_bytes {
        counter.fetch_add(bytes.wrapping_sub(*reported_bytes), Relaxed);
        *reported_bytes = bytes;
    }
}
