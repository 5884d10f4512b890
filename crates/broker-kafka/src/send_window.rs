//! Bounds a producer's unsent records by the rate at which its last transaction was written.
//!
//! The queue is sized from the round trip, which says nothing of bandwidth. On a slow link a full one would outlast the
//! transaction's timeout.

use std::time::Duration;

use catchment_broker::ProducerConfig;

#[derive(Default)]
pub struct SendWindow {
    /// What the last transaction's rate would write in a whole timeout. The link carries at least that.
    bytes_per_timeout: usize,
}

impl SendWindow {
    /// Notes a transaction of `byte_count` that took `duration` from its beginning to the end of its commit.
    pub fn observe(&mut self, byte_count: usize, duration: Duration, timeout: Duration) {
        self.bytes_per_timeout = (byte_count as f64 * timeout.div_duration_f64(duration)) as usize;
    }

    pub fn get_max_queued_bytes(&self) -> usize {
        (self.bytes_per_timeout / 4).max(ProducerConfig::DEFAULT_BUFFER_BYTES)
    }

    pub fn get_max_staged_bytes(&self) -> usize {
        (self.bytes_per_timeout / 8).max(ProducerConfig::MIN_COMMIT_WINDOW_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_grows_only_on_a_link_that_has_shown_its_rate() {
        let mut window = SendWindow::default();
        let get_mebibytes =
            |window: &SendWindow| [window.get_max_queued_bytes() >> 20, window.get_max_staged_bytes() >> 20];
        assert_eq!(get_mebibytes(&window), [8, 2]);
        window.observe(100 << 20, Duration::from_secs(1), Duration::from_secs(8));
        assert_eq!(get_mebibytes(&window), [200, 100]);
        window.observe(10 << 20, Duration::from_secs(5), Duration::from_secs(8));
        assert_eq!(get_mebibytes(&window), [8, 2]);
    }
}
