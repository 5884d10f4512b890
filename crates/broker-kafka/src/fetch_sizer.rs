//! Chooses `fetch.max.bytes` so that decompressed responses fit a memory budget.
//!
//! librdkafka decompresses a whole response before any queue limit applies, and 4 KiB of zstd can hold 30 MB. So a
//! fetcher starts small, measures what its queue holds, and grows only under a backlog.

const INITIAL_FETCH_BYTES: usize = 4 << 10;
/// librdkafka's minimum. A broker returns at least one batch whatever the limit.
pub const MIN_FETCH_BYTES: usize = 1000;
/// What librdkafka allocates for each fetched record besides its contents.
pub const RECORD_OVERHEAD_BYTES: usize = 400;
/// A new client costs several round trips, so it must save at least this many fetches.
const MIN_BACKLOG_FETCHES: u64 = 16;
/// A full response ends a paced fetch early. With no backlog to measure a full one by, fetches grow only to this.
const MAX_PACED_FETCH_BYTES: usize = 32 << 10;

/// The records that were queued at one moment. Their size is known once they have all been read.
#[derive(Clone, Copy, Default)]
struct QueueSample {
    record_count: usize,
    unread_count: usize,
    bytes: usize,
}

pub struct FetchSizer {
    pub fetch_bytes: usize,
    buffer_bytes: usize,
    max_fetch_bytes: usize,
    sample: QueueSample,
}

impl FetchSizer {
    pub fn new(buffer_bytes: usize, max_fetch_bytes: usize) -> Self {
        Self { fetch_bytes: INITIAL_FETCH_BYTES, buffer_bytes, max_fetch_bytes, sample: QueueSample::default() }
    }

    /// Notes that `record_count` records of `bytes` in all were read, which left `queue_length` queued. Returns `true`
    /// if that changed `fetch_bytes`.
    pub fn observe(
        &mut self,
        record_count: usize,
        bytes: usize,
        queue_length: usize,
        is_paced: bool,
        get_lag: impl FnOnce() -> u64,
    ) -> bool {
        if self.sample.unread_count == 0 {
            let queued = record_count + queue_length;
            self.sample = QueueSample { record_count: queued, unread_count: queued, bytes: 0 };
        }
        self.sample.bytes += bytes + record_count * RECORD_OVERHEAD_BYTES;
        self.sample.unread_count = self.sample.unread_count.saturating_sub(record_count).min(queue_length);
        if self.sample.unread_count > 0 || self.sample.bytes == 0 {
            return false;
        }
        let QueueSample { record_count, bytes, .. } = self.sample;
        let target_bytes = match self.fetch_bytes.saturating_mul(self.buffer_bytes / 2) / bytes {
            size if size > self.max_fetch_bytes / 2 => self.max_fetch_bytes.min(2 * size),
            size => size.max(MIN_FETCH_BYTES),
        };
        let must_shrink = bytes > self.buffer_bytes && target_bytes < self.fetch_bytes;
        // A response that was not full tells nothing about the size of one that is.
        let can_grow_to = |size: usize| size >= 2 * self.fetch_bytes && bytes >= self.fetch_bytes / 2;
        let should_grow = || can_grow_to(target_bytes) && get_lag() >= MIN_BACKLOG_FETCHES * record_count as u64;
        let paced_bytes = target_bytes.min(MAX_PACED_FETCH_BYTES);
        self.fetch_bytes = if must_shrink || should_grow() {
            target_bytes
        } else if is_paced && can_grow_to(paced_bytes) {
            paced_bytes
        } else {
            return false;
        };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUFFER_BYTES: usize = 32 << 20;
    const MAX_FETCH_BYTES: usize = 1 << 20;

    /// Reads one response, in which each record takes `wire_bytes` and decompresses to `record_bytes`.
    fn read_response(sizer: &mut FetchSizer, wire_bytes: usize, record_bytes: usize, lag: u64) -> usize {
        let record_count = (sizer.fetch_bytes / wire_bytes).max(1);
        (0..record_count)
            .rev()
            .for_each(|queue_length| _ = sizer.observe(1, record_bytes, queue_length, false, || lag));
        record_count * record_bytes
    }

    #[test]
    fn a_backlog_of_uncompressed_records_grows_the_fetch_to_its_maximum() {
        let mut sizer = FetchSizer::new(BUFFER_BYTES, MAX_FETCH_BYTES);
        read_response(&mut sizer, 300, 300, 1_000_000);
        assert_eq!(sizer.fetch_bytes, MAX_FETCH_BYTES);
    }

    #[test]
    fn a_distant_broker_gets_fetches_that_fill_the_buffer() {
        let mut sizer = FetchSizer::new(BUFFER_BYTES, 100 << 20);
        read_response(&mut sizer, 300, 300, 1_000_000);
        let response_bytes = read_response(&mut sizer, 300, 300, 1_000_000);
        assert!((4 << 20..BUFFER_BYTES / 2).contains(&response_bytes), "{response_bytes}");
    }

    #[test]
    fn light_traffic_keeps_the_fetch_small() {
        let mut sizer = FetchSizer::new(BUFFER_BYTES, MAX_FETCH_BYTES);
        read_response(&mut sizer, 300, 300, 20);
        assert_eq!(sizer.fetch_bytes, INITIAL_FETCH_BYTES);
    }

    #[test]
    fn paced_light_traffic_grows_the_fetch_only_a_little() {
        let mut sizer = FetchSizer::new(BUFFER_BYTES, MAX_FETCH_BYTES);
        let changes = [(); 3].map(|()| sizer.observe(30, 40 << 10, 0, true, || 0));
        assert_eq!((changes, sizer.fetch_bytes), ([true, false, false], MAX_PACED_FETCH_BYTES));
    }

    #[test]
    fn highly_compressed_records_stay_within_the_buffer() {
        let mut sizer = FetchSizer::new(BUFFER_BYTES, MAX_FETCH_BYTES);
        (0..20).for_each(|_| assert!(read_response(&mut sizer, 131, 900_000, 1_000_000) <= BUFFER_BYTES));
    }

    #[test]
    fn a_rise_in_the_compression_ratio_overshoots_once() {
        let mut sizer = FetchSizer::new(BUFFER_BYTES, MAX_FETCH_BYTES);
        read_response(&mut sizer, 300, 300, 1_000_000);
        assert!(read_response(&mut sizer, 131, 900_000, 1_000_000) > BUFFER_BYTES);
        assert!(read_response(&mut sizer, 131, 900_000, 1_000_000) <= BUFFER_BYTES);
    }
}
