//! Divides the node's memory budget among its workers.
//!
//! The shares are fixed, so that a stage which an outage has filled takes nothing from the others.

/// A stage whose steps never wait has records in flight only while the circuit breaker holds one.
const MAX_SYNCHRONOUS_IN_FLIGHT_BYTES: usize = 8 << 20;
/// Larger buffers make a worker no faster. It fills them only with a distant broker, or with many partitions.
const MAX_FETCH_BYTES: usize = 64 << 20;
const MAX_STAGING_BYTES: usize = 16 << 20;
const MAX_SEND_BYTES: usize = 32 << 20;

/// One worker's share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WorkerMemory {
    /// Fetched and decompressed records.
    pub fetch_bytes: usize,
    /// Buffered records, their arenas and HTTP responses, and their outcomes.
    pub in_flight_bytes: usize,
    /// Outputs that wait for the previous commit.
    pub staging_bytes: usize,
    /// Outputs in the producer's queue.
    pub send_bytes: usize,
}

impl WorkerMemory {
    /// The share of a worker that is added under a backlog. It comes from what the fixed shares leave of the budget.
    pub const EXTRA: Self =
        Self { fetch_bytes: 16 << 20, in_flight_bytes: 2 << 20, staging_bytes: 2 << 20, send_bytes: 4 << 20 };

    fn get_total_bytes(self) -> usize {
        self.fetch_bytes + self.in_flight_bytes + self.staging_bytes + self.send_bytes
    }
}

pub(crate) struct MemoryPlan {
    pub budget_bytes: usize,
    pub worker_count: usize,
    /// How many of the workers run steps that wait.
    pub waiting_worker_count: usize,
}

impl MemoryPlan {
    /// Half of the budget is for records in flight, and a quarter for fetching.
    pub fn get_share(&self, has_waiting_steps: bool) -> WorkerMemory {
        let share = self.budget_bytes / self.worker_count.max(1);
        let synchronous_bytes = (share / 2).min(MAX_SYNCHRONOUS_IN_FLIGHT_BYTES);
        let waiting_total = self.budget_bytes / 2 - synchronous_bytes * (self.worker_count - self.waiting_worker_count);
        WorkerMemory {
            fetch_bytes: (share / 4).min(MAX_FETCH_BYTES),
            in_flight_bytes: if has_waiting_steps {
                waiting_total / self.waiting_worker_count
            } else {
                synchronous_bytes
            },
            staging_bytes: (share / 16).min(MAX_STAGING_BYTES),
            send_bytes: (share / 8).min(MAX_SEND_BYTES),
        }
    }

    /// How many workers with [`WorkerMemory::EXTRA`] fit beside the fixed shares.
    pub fn count_extra_workers(&self) -> usize {
        let shares = (0..self.worker_count).map(|index| self.get_share(index < self.waiting_worker_count));
        let assigned_bytes: usize = shares.map(WorkerMemory::get_total_bytes).sum();
        self.budget_bytes.saturating_sub(assigned_bytes) / WorkerMemory::EXTRA.get_total_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_of_all_workers_fit_the_budget() {
        for (worker_count, waiting_worker_count) in [(1, 0), (1, 1), (2, 1), (50, 0), (50, 7), (500, 500)] {
            let plan = MemoryPlan { budget_bytes: 256 << 20, worker_count, waiting_worker_count };
            let shares = (0..worker_count).map(|index| plan.get_share(index < waiting_worker_count));
            let extra_shares = std::iter::repeat_n(WorkerMemory::EXTRA, plan.count_extra_workers());
            let list_parts = |WorkerMemory { fetch_bytes, in_flight_bytes, staging_bytes, send_bytes }| {
                [fetch_bytes, in_flight_bytes, staging_bytes, send_bytes]
            };
            let total: usize = shares.chain(extra_shares).flat_map(list_parts).sum();
            assert!((232 << 20..=256 << 20).contains(&total), "{total} bytes for {worker_count} workers");
        }
    }
}
