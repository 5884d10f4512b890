//! When the faults of a partition failed: to the second within the last hour, and to the minute before that.

/// Each offset at which the truncated time increased, with its time. Both are ascending.
#[derive(Clone, Default)]
pub struct TimeIndex(Vec<(u64, i64)>);

#[inline]
fn truncate_time(time_ms: i64, now_ms: i64) -> i64 {
    time_ms - if now_ms.saturating_sub(time_ms) < 3_600_000 { time_ms % 1000 } else { time_ms % 60_000 }
}

impl TimeIndex {
    #[inline]
    pub fn insert(&mut self, offset: u64, time_ms: i64, now_ms: i64) {
        if self.0.last().is_none_or(|&(_, last)| time_ms > last && truncate_time(time_ms, now_ms) > last) {
            self.0.push((offset, time_ms));
        }
    }

    /// Removes the entries before `start`, and keeps one entry per minute of those over an hour old.
    pub fn compact(&mut self, start: u64, now_ms: i64) {
        self.0.drain(..self.find_entry(start));
        self.0.dedup_by_key(|(_, time)| truncate_time(*time, now_ms));
    }

    fn find_entry(&self, offset: u64) -> usize {
        self.0.partition_point(|&(first, _)| first <= offset).saturating_sub(1)
    }

    pub fn find_time(&self, offset: u64) -> Option<i64> {
        self.0.get(self.find_entry(offset)).map(|&(_, time)| time)
    }

    /// The first offset that failed at `time_ms` or later.
    pub fn find_offset(&self, time_ms: i64) -> u64 {
        self.0.get(self.0.partition_point(|&(_, time)| time < time_ms)).map_or(u64::MAX, |&(offset, _)| offset)
    }
}
