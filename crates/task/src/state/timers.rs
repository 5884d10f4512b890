//! The timer queues of a store, each with the time that fires it.

/// The strict watermark, which idleness never moves.
pub const EXPIRY_QUEUE: u8 = 0;
/// The clock.
pub const CLOCK_QUEUE: u8 = 1;
/// The watermark that closes windows.
pub const CLOSE_QUEUE: u8 = 2;
/// The clock, or a drain.
pub const FLUSH_QUEUE: u8 = 3;
/// The next commit.
pub const COMMIT_QUEUE: u8 = 4;
/// The clock, for the markers of failed rows.
pub const FAILED_ROW_QUEUE: u8 = 5;

/// Delays a timer by at most a sixteenth of `distance_ms` or an hour, so that many share one changelog record.
#[inline]
pub fn round_up(time_ms: i64, distance_ms: i64) -> i64 {
    let mask = (1i64 << (distance_ms / 16).clamp(1, 3_600_000).ilog2()) - 1;
    time_ms.saturating_add(mask) & !mask
}
