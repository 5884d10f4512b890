//! Keeps a process's transactions under a broker's produce quota.
//!
//! A broker allows a whole window's bytes as a burst. After that it mutes the connection after each request, for as long
//! as the client's excess would take at the quota's rate. A transaction of several requests soon outlasts its timeout.
//! So once a broker has throttled, transactions are small, and are spaced to stay just under the estimated quota. The
//! estimate grows until the broker throttles again, and expires if it does not.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The period over which Kafka measures a client's rate by default: 11 samples of one second.
const WINDOW: Duration = Duration::from_secs(11);
/// A transaction holds as many bytes as the quota allows in this time.
const TRANSACTION_INTERVAL: Duration = Duration::from_millis(250);
/// A shorter throttle time puts no transaction at risk.
const MIN_THROTTLE_TIME: Duration = Duration::from_millis(100);
/// How long a throttle time is reported, and an estimate is used.
const EXPIRY: Duration = Duration::from_secs(60);
/// In bytes per second. Other clients with the same `client.id` may use up the whole quota.
const MIN_RATE: f64 = 8_000.0;

/// A quota applies to a user and a `client.id`, so all producers of a process share one limiter.
#[derive(Default)]
pub struct QuotaLimiter {
    /// Whether `state` has an estimate. It is read for each record.
    is_limiting: AtomicBool,
    state: Mutex<LimiterState>,
}

#[derive(Default)]
struct LimiterState {
    /// The end time and the delivered bytes of each transaction in the window, before compression.
    history: VecDeque<(Instant, usize)>,
    estimate: Option<Estimate>,
    last_throttle: Option<(Instant, Duration)>,
}

struct Estimate {
    bytes_per_second: f64,
    made_at: Instant,
    next_transaction_at: Instant,
}

impl Estimate {
    /// It starts under the estimate, stays near it for a window or two, and then grows quickly.
    fn get_rate(&self, now: Instant) -> f64 {
        let age_seconds = now.saturating_duration_since(self.made_at).as_secs_f64();
        0.9 * self.bytes_per_second * (1.0 + (age_seconds / 25.0).powi(3))
    }
}

impl QuotaLimiter {
    fn lock_state(&self, now: Instant) -> MutexGuard<'_, LimiterState> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        while state.history.pop_front_if(|(time, _)| *time + WINDOW <= now).is_some() {}
        state.last_throttle.take_if(|(time, _)| *time + EXPIRY <= now);
        if state.estimate.take_if(|estimate| estimate.made_at + EXPIRY <= now).is_some() {
            self.is_limiting.store(false, Ordering::Relaxed);
        }
        state
    }

    #[inline]
    pub fn is_limiting(&self) -> bool {
        self.is_limiting.load(Ordering::Relaxed)
    }

    pub fn get_throttle_time(&self, now: Instant) -> Option<Duration> {
        self.lock_state(now).last_throttle.map(|(_, throttle_time)| throttle_time)
    }

    /// When the next transaction may begin, if there is a limit.
    pub fn get_ready_time(&self, now: Instant) -> Option<Instant> {
        let state = self.lock_state(now);
        let estimate = state.estimate.as_ref()?;
        // The newest transaction that must leave the window before there is room for another.
        let mut room = estimate.get_rate(now) * (WINDOW - TRANSACTION_INTERVAL).as_secs_f64();
        let blocking = state.history.iter().rev().find(|(_, bytes)| {
            room -= *bytes as f64;
            room < 0.0
        });
        Some(
            blocking.map_or(estimate.next_transaction_at, |(time, _)| estimate.next_transaction_at.max(*time + WINDOW)),
        )
    }

    /// Reserves one interval for a transaction, and returns the bytes that it may hold, if there is a limit.
    pub fn begin_transaction(&self, now: Instant) -> Option<usize> {
        let mut state = self.lock_state(now);
        let estimate = state.estimate.as_mut()?;
        estimate.next_transaction_at = estimate.next_transaction_at.max(now) + TRANSACTION_INTERVAL;
        Some((estimate.get_rate(now) * TRANSACTION_INTERVAL.as_secs_f64()) as usize)
    }

    /// `throttle_time` is the longest that a broker imposed during the transaction.
    pub fn end_transaction(
        &self,
        now: Instant,
        has_reservation: bool,
        delivered_bytes: usize,
        throttle_time: Duration,
    ) {
        let mut state = self.lock_state(now);
        state.history.push_back((now, delivered_bytes));
        if let Some(estimate) = &mut state.estimate {
            // The reservation is replaced by the time that the bytes take.
            let duration = Duration::from_secs_f64(delivered_bytes as f64 / estimate.get_rate(now)).min(WINDOW);
            estimate.next_transaction_at += duration;
            estimate.next_transaction_at -= if has_reservation { TRANSACTION_INTERVAL } else { Duration::ZERO };
        }
        if !throttle_time.is_zero() {
            state.last_throttle = Some((now, throttle_time));
        }
        if throttle_time >= MIN_THROTTLE_TIME {
            // The broker's throttle time is what brings the window's average down to the quota.
            let window_bytes: usize = state.history.iter().map(|(_, bytes)| bytes).sum();
            let bytes_per_second = (window_bytes as f64 / (WINDOW + throttle_time).as_secs_f64()).max(MIN_RATE);
            let next_transaction_at = now + throttle_time.min(WINDOW);
            state.estimate = Some(Estimate { bytes_per_second, made_at: now, next_transaction_at });
            self.is_limiting.store(true, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttle_limits_transactions_until_it_expires() {
        let (limiter, start) = (QuotaLimiter::default(), Instant::now());
        assert_eq!(limiter.begin_transaction(start), None);
        limiter.end_transaction(start, false, 2_800_000, Duration::from_secs(3));
        assert_eq!(limiter.get_throttle_time(start), Some(Duration::from_secs(3)));
        assert_eq!(limiter.get_ready_time(start), Some(start + WINDOW), "the burst must leave the window");

        let resumed_at = start + WINDOW;
        let max_bytes = limiter.begin_transaction(resumed_at).unwrap();
        assert!((45_000..50_000).contains(&max_bytes), "{max_bytes} bytes at 200 kB/s");
        assert_eq!(limiter.get_ready_time(resumed_at), Some(resumed_at + TRANSACTION_INTERVAL));
        limiter.end_transaction(resumed_at, true, 0, Duration::ZERO);
        assert_eq!(limiter.get_ready_time(resumed_at), Some(resumed_at), "an unused reservation is returned");

        assert_eq!(limiter.get_ready_time(start + EXPIRY), None);
        assert_eq!((limiter.is_limiting(), limiter.get_throttle_time(start + EXPIRY)), (false, None));
    }
}
