//! The round-trip time to the cluster, and the sizes that follow from it.
//!
//! A client has one fetch in flight for each broker, and one batch for each partition. So its rate is at most their size
//! for each round trip, while on loopback small ones are faster, because they stay in the CPU cache.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use catchment_broker::ProducerConfig;

/// From this round trip on, a broker is not on the same host or rack.
const MIN_DISTANT_ROUND_TRIP: Duration = Duration::from_micros(1500);
pub const MIN_WINDOW_BYTES: usize = 1 << 20;
/// One worker is no faster with a larger fetch.
const MAX_FETCH_BYTES: usize = 8 << 20;
/// Enough for a compressed response from a broker that is not distant.
const NEAR_FETCH_BUFFER_BYTES: usize = 32 << 20;
/// A request carries one partition's batch, and costs the broker about as much as this many bytes do.
const SEND_BYTES_PER_PARTITION: usize = 32 << 10;
/// About twice what one worker can process, so that the next response arrives before it is needed.
const WINDOW_BYTES_PER_MICROSECOND: usize = 500;
/// A commit takes about six round trips, during which outputs are staged.
const ROUND_TRIPS_PER_TRANSACTION: u32 = 25;

/// The shortest time that a metadata request has taken, in microseconds, or 0 before the first.
#[derive(Default)]
pub struct RoundTrip(AtomicU64);

impl RoundTrip {
    pub fn observe(&self, latency: Duration) {
        let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX).max(1);
        self.0.update(
            Ordering::Relaxed,
            Ordering::Relaxed,
            |least| if least == 0 { micros } else { least.min(micros) },
        );
    }

    fn get(&self) -> Duration {
        Duration::from_micros(self.0.load(Ordering::Relaxed))
    }

    pub fn is_distant(&self) -> bool {
        self.get() >= MIN_DISTANT_ROUND_TRIP
    }

    /// How many bytes must be in flight for the worker not to wait, whatever memory that takes.
    pub fn get_window_bytes(&self) -> usize {
        let micros = if self.is_distant() { self.get().as_micros() as usize } else { 0 };
        MIN_WINDOW_BYTES.saturating_add(micros.saturating_mul(WINDOW_BYTES_PER_MICROSECOND))
    }

    /// The part of a fetcher's `buffer_bytes` that is of use.
    pub fn limit_fetch_buffer(&self, buffer_bytes: usize) -> usize {
        if self.is_distant() { buffer_bytes } else { buffer_bytes.min(NEAR_FETCH_BUFFER_BYTES) }
    }

    /// The largest useful fetch that fits a fetcher's `buffer_bytes`.
    pub fn get_fetch_bytes(&self, buffer_bytes: usize) -> usize {
        self.get_window_bytes().min(buffer_bytes / 4).clamp(MIN_WINDOW_BYTES, MAX_FETCH_BYTES)
    }

    /// The largest useful queue of a producer whose widest topic has `partition_count` partitions. It holds the batches
    /// that are filling, and those in flight.
    pub fn get_send_queue_bytes(&self, partition_count: usize) -> usize {
        let filling_bytes = ProducerConfig::DEFAULT_BUFFER_BYTES.max(partition_count * SEND_BYTES_PER_PARTITION);
        filling_bytes.saturating_add((self.get_window_bytes() - MIN_WINDOW_BYTES).saturating_mul(2))
    }

    /// How much longer a transaction must last than on loopback, for its commit to be a small part of it.
    pub fn get_transaction_extension(&self) -> Duration {
        self.get().saturating_mul(ROUND_TRIPS_PER_TRANSACTION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_latency_decides() {
        let round_trip = RoundTrip::default();
        assert_eq!((round_trip.is_distant(), round_trip.get_window_bytes()), (false, MIN_WINDOW_BYTES));
        [900, 20, 35].into_iter().for_each(|ms| round_trip.observe(Duration::from_millis(ms)));
        assert_eq!(round_trip.get_transaction_extension(), Duration::from_millis(500));
        assert_eq!(round_trip.get_window_bytes(), MIN_WINDOW_BYTES + 20_000 * WINDOW_BYTES_PER_MICROSECOND);
        assert_eq!([64 << 20, 16 << 20, 1].map(|bytes| round_trip.get_fetch_bytes(bytes) >> 20), [8, 4, 1]);
        assert_eq!((round_trip.get_send_queue_bytes(4) >> 20, round_trip.limit_fetch_buffer(64 << 20) >> 20), (27, 64));
        round_trip.observe(Duration::from_micros(400));
        assert_eq!((round_trip.is_distant(), round_trip.get_window_bytes()), (false, MIN_WINDOW_BYTES));
        assert_eq!([4, 1024].map(|count| round_trip.get_send_queue_bytes(count) >> 20), [8, 32]);
        assert_eq!(round_trip.limit_fetch_buffer(64 << 20), NEAR_FETCH_BUFFER_BYTES);
    }
}
