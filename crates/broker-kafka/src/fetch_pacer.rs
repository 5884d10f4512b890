//! Decides when a broker should gather records for a moment before it answers a fetch.
//!
//! By default it answers at the first byte. In steady light traffic each few records then cost a fetch and a
//! transaction, which loads the broker enough to raise the tail latency. But a paced fetch also returns when it is
//! empty, so an idle fetcher must not be paced.

use std::time::{Duration, Instant};

/// How long a broker holds a paced fetch, unless it has [`PACED_MIN_BYTES`].
pub const PACED_WAIT: Duration = Duration::from_millis(14);
pub const PACED_MIN_BYTES: usize = 256 << 10;
/// Pacing starts above the first rate and ends below the second, in responses with records per second.
const START_RATE: f64 = 100.0;
const END_RATE: f64 = 20.0;
/// Each change needs a new client, so the rate is measured over this long.
const START_WINDOW: Duration = Duration::from_secs(2);
const END_WINDOW: Duration = Duration::from_secs(5);

pub struct FetchPacer {
    pub is_paced: bool,
    window_start: Instant,
    response_count: usize,
    byte_count: usize,
}

impl FetchPacer {
    pub fn new(now: Instant) -> Self {
        Self { is_paced: false, window_start: now, response_count: 0, byte_count: 0 }
    }

    /// Notes a read of `bytes`, which left `queue_length` records queued. Returns `true` if that changed `is_paced`.
    pub fn observe(&mut self, now: Instant, bytes: usize, queue_length: usize) -> bool {
        self.response_count += usize::from(bytes > 0 && queue_length == 0);
        self.byte_count += bytes;
        let elapsed = now.saturating_duration_since(self.window_start);
        if elapsed < if self.is_paced { END_WINDOW } else { START_WINDOW } {
            return false;
        }
        let rate = self.response_count as f64 / elapsed.as_secs_f64();
        // A broker answers at once under a backlog, so either setting suits one.
        let has_small_responses = self.byte_count <= self.response_count * PACED_MIN_BYTES / 2;
        let is_changed = has_small_responses && if self.is_paced { rate < END_RATE } else { rate > START_RATE };
        *self = Self { is_paced: self.is_paced != is_changed, ..Self::new(now) };
        is_changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_steady_light_traffic_is_paced() {
        let mut now = Instant::now();
        let mut pacer = FetchPacer::new(now);
        // The interval between reads in milliseconds, their bytes, and the expected state after 12 s of them.
        for (interval_ms, bytes, is_paced) in [
            (1000, 0, false),
            (20, 300, false),
            (2, 1 << 20, false),
            (2, 600, true),
            (14, 9000, true),
            (200, 1 << 20, true),
            (1000, 0, false),
            (2, 600, true),
            (100, 300, false),
        ] {
            let was_paced = pacer.is_paced;
            let read = |_: &u64| {
                now += Duration::from_millis(interval_ms);
                pacer.observe(now, bytes, 0)
            };
            let change_count = (0..12_000 / interval_ms).filter(read).count();
            let expected = (is_paced, usize::from(is_paced != was_paced));
            assert_eq!((pacer.is_paced, change_count), expected, "{bytes} bytes every {interval_ms} ms");
        }
    }
}
