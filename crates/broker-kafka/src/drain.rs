//! Waits for the producer's queue to drain, without making its broker thread spin.
//!
//! That thread spins for as long as a batch is due, by its linger or by a flush, while its partition still has one in
//! flight. With a slow or distant broker it would take a whole core. So the linger outlasts a transaction, full batches
//! are sent by their size alone, and the rest is flushed briefly, only when no request is in flight or the
//! queue has stopped shrinking.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::ffi::NativeProducer;
use crate::retry::TRANSACTION_WAIT_TIMEOUT;

/// A transaction smaller than this has no batch in flight yet, so one plain flush is both quickest and safe.
pub const BULK_BYTES: usize = 128 << 10;

/// With no request in flight for this long, the client is waiting for something that a flush does not hasten.
const MAX_IDLE_FLUSH_DURATION: Duration = Duration::from_millis(20);

/// Returns whether every record got a delivery report in time.
pub fn drain_queue(native: &NativeProducer, is_bulk: bool) -> bool {
    match is_bulk {
        true => wait_for_empty_queue(native, || false),
        false => native.producer.flush(TRANSACTION_WAIT_TIMEOUT),
    }
}

/// Returns whether every record got a delivery report in time, and before `is_cancelled`.
pub fn wait_for_empty_queue(native: &NativeProducer, is_cancelled: impl Fn() -> bool) -> bool {
    wait_for_queue_length(native, 0, Duration::ZERO, is_cancelled)
}

/// Returns whether a full queue got some space in time, and before `is_cancelled`.
pub fn wait_for_queue_space(native: &NativeProducer, is_cancelled: impl Fn() -> bool) -> bool {
    let max_length = native.producer.get_queue_length().saturating_sub(1);
    wait_for_queue_length(native, max_length, Duration::from_millis(8), is_cancelled)
}

/// Flushes when no request is in flight. Otherwise it does so once the queue has not shrunk for `flush_delay`, and less
/// often the longer the wait lasts.
fn wait_for_queue_length(
    native: &NativeProducer,
    max_length: usize,
    flush_delay: Duration,
    is_cancelled: impl Fn() -> bool,
) -> bool {
    let started = Instant::now();
    let (mut previous_length, mut shrunk_at, mut flushed_at) = (usize::MAX, started, started);
    loop {
        let (length, waited) = (native.producer.get_queue_length(), started.elapsed());
        if length <= max_length || native.has_timed_out(started, TRANSACTION_WAIT_TIMEOUT) || is_cancelled() {
            return length <= max_length;
        }
        if length < previous_length {
            (previous_length, shrunk_at) = (length, Instant::now());
        }
        let is_idle = native.get_context().in_flight_produce_count.load(Ordering::Relaxed) == 0;
        let backoff = flush_delay.max(waited / 2).clamp(Duration::from_micros(400), Duration::from_millis(100));
        if (is_idle && shrunk_at.elapsed() < MAX_IDLE_FLUSH_DURATION) || shrunk_at.max(flushed_at).elapsed() >= backoff
        {
            // On a busy machine the broker thread may sleep through a short flush.
            native.producer.flush((waited / 32).clamp(Duration::from_millis(1), Duration::from_millis(20)));
            flushed_at = Instant::now();
            continue;
        }
        std::thread::sleep((shrunk_at.elapsed() / 8).clamp(Duration::from_micros(400), Duration::from_millis(10)));
    }
}
