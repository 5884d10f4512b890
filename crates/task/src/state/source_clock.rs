//! The watermark and the idleness of one source partition.

use std::collections::VecDeque;

use catchment_processors::stateful::TimePolicy;

use crate::exchange::frontier::Frontier;

/// A partition that has been idle for this long stops holding state back, since an unused one would keep it for ever.
/// Should it then get a record whose state is gone, that is a `late` fault.
const ABANDONMENT_MS: i64 = 7 * 24 * 3_600_000;
/// A partition is paused once it has read this many records past the watermark of one that has a backlog.
const MAX_RECORDS_AHEAD: u64 = 100_000;
/// A smaller lag is live traffic.
const MIN_BACKLOG: u64 = 1000;

pub struct SourceClock {
    max_delay_ms: i64,
    idle_ms: i64,
    /// The highest time among the records that have been received, and among those that have settled.
    received_time_ms: i64,
    settled_time_ms: i64,
    /// The highest time among replayed and retried records. It moves no watermark, and is not stored.
    redelivered_time_ms: Option<i64>,
    last_record_ms: i64,
    /// How many offsets are yet to settle, open transactions included. `None` until the fetcher has said.
    lag: Option<u64>,
    /// The watermark at each commit, with the number of records before it, while that is ahead of another partition.
    samples: VecDeque<(i64, u64)>,
    unsampled_count: u64,
    pub is_ahead: bool,
}

impl SourceClock {
    pub fn new(policy: &TimePolicy, time_ms: Option<i64>, now_ms: i64) -> Self {
        let time_ms = time_ms.unwrap_or(i64::MIN);
        Self {
            max_delay_ms: policy.max_delay_ms,
            idle_ms: policy.idle_ms,
            received_time_ms: time_ms,
            settled_time_ms: time_ms,
            redelivered_time_ms: None,
            last_record_ms: now_ms,
            lag: None,
            samples: VecDeque::new(),
            unsampled_count: 0,
            is_ahead: false,
        }
    }

    /// Returns to a commit at which the highest time was `time_ms`.
    pub fn rewind(&mut self, time_ms: Option<i64>) {
        self.settled_time_ms = time_ms.unwrap_or(i64::MIN);
        (self.received_time_ms, self.lag, self.is_ahead) = (self.settled_time_ms, None, false);
        self.samples.clear();
    }

    /// The watermark before the next record.
    #[inline]
    pub fn get_received_watermark(&self) -> i64 {
        self.received_time_ms.saturating_sub(self.max_delay_ms)
    }

    #[inline]
    pub fn get_settled_watermark(&self) -> i64 {
        self.settled_time_ms.saturating_sub(self.max_delay_ms)
    }

    pub fn get_settled_time(&self) -> Option<i64> {
        Some(self.settled_time_ms).filter(|time_ms| *time_ms != i64::MIN)
    }

    #[inline]
    pub fn receive_record(&mut self, time_ms: Option<i64>, now_ms: i64) {
        self.received_time_ms = self.received_time_ms.max(time_ms.unwrap_or(i64::MIN));
        (self.last_record_ms, self.unsampled_count) = (now_ms, self.unsampled_count + 1);
    }

    #[inline]
    pub fn settle_record(&mut self, time_ms: Option<i64>) {
        self.settled_time_ms = self.settled_time_ms.max(time_ms.unwrap_or(i64::MIN));
    }

    /// Has idleness continue from `time_ms` if that is the highest. Otherwise the windows of replayed records whose
    /// time could not be read at first would stay open until the partition shows a later one.
    pub fn add_redelivered_time(&mut self, time_ms: Option<i64>, now_ms: i64) {
        if time_ms > self.get_highest_time() {
            (self.redelivered_time_ms, self.last_record_ms) = (time_ms, now_ms);
        }
    }

    fn get_highest_time(&self) -> Option<i64> {
        self.get_settled_time().max(self.redelivered_time_ms)
    }

    pub fn set_lag(&mut self, lag: Option<u64>) {
        self.lag = lag;
    }

    pub fn get_active_frontier(&self) -> Frontier {
        let watermark_ms = self.get_settled_watermark();
        Frontier { strict_ms: watermark_ms, closing_ms: watermark_ms, is_idle: false }
    }

    pub fn get_frontier(&self, now_ms: i64) -> Frontier {
        let (active, idle_for_ms) = (self.get_active_frontier(), now_ms - self.last_record_ms - self.idle_ms);
        if self.lag != Some(0) || idle_for_ms < 0 {
            return active;
        }
        Frontier {
            strict_ms: if idle_for_ms > ABANDONMENT_MS { Frontier::ABANDONED } else { active.strict_ms },
            closing_ms: self.get_highest_time().map_or(i64::MIN, |time_ms| time_ms + idle_for_ms),
            is_idle: true,
        }
    }

    /// The watermark, if the partition has a backlog that other partitions should wait for.
    pub fn get_backlog_watermark(&self) -> Option<i64> {
        (self.lag >= Some(MIN_BACKLOG)).then(|| self.get_received_watermark())
    }

    /// Updates `is_ahead` for the lowest [`Self::get_backlog_watermark`] of the worker.
    pub fn align_with(&mut self, lowest_ms: i64) {
        if self.unsampled_count > 0 {
            self.samples.push_back((self.get_received_watermark(), std::mem::take(&mut self.unsampled_count)));
        }
        while self.samples.pop_front_if(|(watermark_ms, _)| *watermark_ms <= lowest_ms).is_some() {}
        // Some of the first sample's records may lie before `lowest_ms`.
        self.is_ahead = self.samples.iter().skip(1).map(|(_, count)| count).sum::<u64>() > MAX_RECORDS_AHEAD;
    }
}
