//! Tumbling and hopping windows.

mod zoned;

use jiff::tz::TimeZone;
use zoned::ZonedGrid;

const MAX_WINDOWS_PER_RECORD: i64 = 10_000;

/// 10,000 years, which is the range of event times.
const MAX_SIZE_MS: i64 = 3_652_425 * 86_400_000;

/// A zone applies to times of a lesser magnitude, for which no sum with a size or an offset overflows.
const MAX_ZONED_TIME_MS: u64 = 1 << 60;

/// Windows of one size that start at regular intervals. A window includes its start and excludes its end.
///
/// In a zone they start whenever the local time since 1970 is a multiple of the interval, so a day has 23 or 25 hours
/// at a DST change. A repeated hour has starts of its own if the interval is at most that long. A window whose size is
/// N intervals ends at the Nth start after its own.
#[derive(Clone, Debug)]
pub struct FixedWindows {
    size_ms: i64,
    every_ms: i64,
    /// The number of whole intervals in `size_ms`.
    interval_count: i64,
    /// What remains of `size_ms` after them.
    remainder_ms: i64,
    zone: Option<TimeZone>,
}

impl FixedWindows {
    /// Windows that are `size_ms` long and start every `every_ms`. They are tumbling if the two are equal.
    pub fn new(size_ms: i64, every_ms: i64, zone: Option<TimeZone>) -> Result<Self, String> {
        if size_ms <= 0 || every_ms <= 0 {
            return Err("the size of a window and `every` must be greater than zero".to_owned());
        }
        if size_ms > MAX_SIZE_MS {
            return Err("the size of a window may be at most 10,000 years".to_owned());
        }
        if every_ms > size_ms {
            return Err(format!(
                "`every` ({every_ms} ms) exceeds the size of the window ({size_ms} ms), so windows would leave gaps"
            ));
        }
        let (interval_count, remainder_ms) = (size_ms / every_ms, size_ms % every_ms);
        let window_count = interval_count + i64::from(remainder_ms > 0);
        if window_count > MAX_WINDOWS_PER_RECORD {
            return Err(format!(
                "a record would be in {window_count} windows, but the limit is 10,000; increase `every`"
            ));
        }
        Ok(Self { size_ms, every_ms, interval_count, remainder_ms, zone })
    }

    pub fn get_size_ms(&self) -> i64 {
        self.size_ms
    }

    pub fn get_every_ms(&self) -> i64 {
        self.every_ms
    }

    pub fn get_zone_name(&self) -> Option<&str> {
        self.zone.as_ref()?.iana_name()
    }

    /// Calls `visit(start_ms, end_ms)` for each window that contains `time_ms`, by ascending end.
    ///
    /// Starts are distinct, and so are ends. Bounds beyond the range of `i64` saturate.
    #[inline]
    pub fn visit_windows(&self, time_ms: i64, mut visit: impl FnMut(i64, i64)) {
        if let Some(grid) = self.create_zoned_grid(time_ms) {
            return self.visit_zoned_windows(grid, time_ms, &mut visit);
        }
        let phase_ms = time_ms.rem_euclid(self.every_ms);
        for index in (0..self.interval_count + i64::from(phase_ms < self.remainder_ms)).rev() {
            let elapsed_ms = phase_ms + index * self.every_ms;
            visit(time_ms.saturating_sub(elapsed_ms), time_ms.saturating_add(self.size_ms - elapsed_ms));
        }
    }

    /// The greatest window end that is at most `time_ms`. It changes exactly when a watermark crosses a boundary.
    #[inline]
    pub fn get_last_end(&self, time_ms: i64) -> i64 {
        let Some(mut grid) = self.create_zoned_grid(time_ms) else {
            let elapsed_ms = time_ms.rem_euclid(self.every_ms) - self.remainder_ms;
            return time_ms.saturating_sub(if elapsed_ms < 0 { elapsed_ms + self.every_ms } else { elapsed_ms });
        };
        let last_start = grid.find_at_or_before(time_ms);
        match self.find_zoned_end(&mut grid, last_start) {
            end if end <= time_ms => end,
            _ => {
                let previous_start = grid.find_at_or_before(last_start - 1);
                self.find_zoned_end(&mut grid, previous_start)
            }
        }
    }

    #[inline]
    fn create_zoned_grid(&self, time_ms: i64) -> Option<ZonedGrid<'_>> {
        let zone = self.zone.as_ref().filter(|_| time_ms.unsigned_abs() < MAX_ZONED_TIME_MS)?;
        Some(ZonedGrid::new(zone, self.every_ms, time_ms))
    }

    fn visit_zoned_windows(&self, mut grid: ZonedGrid<'_>, time_ms: i64, visit: &mut dyn FnMut(i64, i64)) {
        // `later_start` is always `interval_count` starts after `start`. Each has a grid, to keep its cached period.
        let mut later_start = grid.find_at_or_before(time_ms);
        let mut later_grid = grid.clone();
        let mut start = (0..self.interval_count).fold(later_start, |start, _| grid.find_at_or_before(start - 1));
        while start <= time_ms {
            let end = self.find_zoned_end(&mut later_grid, later_start);
            if end > time_ms {
                visit(start, end);
            }
            (start, later_start) = (grid.find_after(start, 0), later_grid.find_after(later_start, 0));
        }
    }

    /// The end of the window that starts `interval_count` starts before `later_start`.
    fn find_zoned_end(&self, grid: &mut ZonedGrid<'_>, later_start: i64) -> i64 {
        match self.remainder_ms {
            0 => later_start,
            // Ending no later than the next start keeps ends distinct, even where a transition skips some.
            remainder_ms => grid.find_after(later_start, remainder_ms).min(grid.find_after(later_start, 0)),
        }
    }
}
