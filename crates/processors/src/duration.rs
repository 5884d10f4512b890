//! Durations as state and event time count them.

use std::time::Duration;

/// No sum of a few durations and a time can overflow.
const MAX_DURATION_MS: u128 = 1 << 52;

pub(crate) fn to_millis(duration: Duration) -> i64 {
    duration.as_millis().min(MAX_DURATION_MS) as i64
}
