//! The circuit breaker's limit on the share of records that fault.

use catchment_plan::{FaultRatio, Window};

/// A window of time is not judged on fewer records than this.
const MIN_RECORD_COUNT: u64 = 20;

pub struct FaultRatioGuard {
    limit: FaultRatio,
    window_start_ms: Option<i64>,
    settled_count: u64,
    fault_count: u64,
}

impl FaultRatioGuard {
    pub fn new(limit: FaultRatio) -> Self {
        Self { limit, window_start_ms: None, settled_count: 0, fault_count: 0 }
    }

    /// Counts a settled record, and returns a message if the window now has too many faults.
    #[inline]
    pub fn count_record(&mut self, is_fault: bool, now_ms: i64) -> Option<String> {
        let age_ms = now_ms - *self.window_start_ms.get_or_insert(now_ms);
        let (min_count, is_window_over) = match self.limit.window {
            Window::Records(count) => (count, self.settled_count >= count),
            Window::Time(length) => (MIN_RECORD_COUNT, is_fault && age_ms.unsigned_abs() as u128 >= length.as_millis()),
        };
        if is_window_over {
            (self.window_start_ms, self.settled_count, self.fault_count) = (Some(now_ms), 0, 0);
        }
        self.settled_count += 1;
        self.fault_count += u64::from(is_fault);
        let (settled, faulted, max_ratio) = (self.settled_count, self.fault_count, self.limit.most);
        (is_fault && faulted as f64 > max_ratio * settled.max(min_count) as f64).then(|| {
            format!("{faulted} of the last {settled} records faulted, which is over the breaker's ratio of {max_ratio}")
        })
    }
}
