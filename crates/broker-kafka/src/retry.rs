//! Timeouts, and the one retry loop for requests that librdkafka does not retry itself.

use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ExponentialBuilder};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

/// How long one request may take before the broker counts as unreachable.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a transaction can stay open: its timeout plus the broker's cleanup interval.
pub const TRANSACTION_WAIT_TIMEOUT: Duration = Duration::from_secs(30);

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(100))
    .without_max_times();

/// Whether a group's coordinator is moving or loading, as after a broker's restart. The client retries that only twice.
pub fn is_coordinator_changing(error: &KafkaError) -> bool {
    use Code::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator, WaitingForCoordinator};
    matches!(
        error.rdkafka_error_code(),
        Some(CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator | WaitingForCoordinator)
    )
}

/// Repeats `request`, which is given the time that is left, while its error `is_retriable` and `timeout` has not passed.
pub fn retry_until_deadline<T, E>(
    timeout: Duration,
    mut request: impl FnMut(Duration) -> Result<T, E>,
    mut is_retriable: impl FnMut(&E) -> bool,
) -> Result<T, E> {
    let deadline = Instant::now() + timeout;
    let attempt = || request(deadline.saturating_duration_since(Instant::now()));
    attempt.retry(BACKOFF).when(|error| Instant::now() < deadline && is_retriable(error)).call()
}
