//! The instants at which the local time in a zone reaches a multiple of an interval.

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// The time from one transition to the next, in which the offset is constant.
#[derive(Clone, Copy)]
struct Period {
    start_ms: i64,
    end_ms: i64,
    offset_ms: i64,
    /// The offset less the one before `start_ms`: positive if local time was skipped, negative if it repeats.
    shift_ms: i64,
}

impl Period {
    fn find(zone: &TimeZone, time_ms: i64) -> Self {
        // Transitions are at whole seconds. The first and last offsets go on beyond the range of `Timestamp`.
        let (min_second, max_second) = (Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
        let to_timestamp = |second: i64| {
            Timestamp::from_second(second.clamp(min_second, max_second)).expect("the second was clamped to the range")
        };
        let get_offset_ms = |second| i64::from(zone.to_offset(to_timestamp(second)).seconds()) * 1_000;
        let second = time_ms.div_euclid(1_000);
        let start_second = zone.preceding(to_timestamp(second + 1)).next().map(|start| start.timestamp().as_second());
        let end_second = zone.following(to_timestamp(second)).next().map(|end| end.timestamp().as_second());
        let offset_ms = get_offset_ms(second);
        Self {
            start_ms: start_second.map_or(i64::MIN, |start| start * 1_000),
            end_ms: end_second.map_or(i64::MAX, |end| end * 1_000),
            offset_ms,
            shift_ms: start_second.map_or(0, |start| offset_ms - get_offset_ms(start - 1)),
        }
    }
}

/// Finds grid points, and caches the period of the last search.
///
/// Points in skipped local time become one, at the transition. Points in repeated local time occur twice only if
/// `interval_ms` is at most the shift, so an hourly grid keeps both hours and a daily grid has one midnight.
#[derive(Clone)]
pub(super) struct ZonedGrid<'z> {
    zone: &'z TimeZone,
    interval_ms: i64,
    period: Period,
}

impl<'z> ZonedGrid<'z> {
    pub(super) fn new(zone: &'z TimeZone, interval_ms: i64, time_ms: i64) -> Self {
        Self { zone, interval_ms, period: Period::find(zone, time_ms) }
    }

    /// The greatest point that is at most `time_ms`.
    pub(super) fn find_at_or_before(&mut self, mut time_ms: i64) -> i64 {
        loop {
            self.load_period(time_ms);
            let point = time_ms - (time_ms + self.period.offset_ms).rem_euclid(self.interval_ms);
            if point >= self.get_min_point() {
                return point;
            }
            if self.has_skipped_point(0) {
                return self.period.start_ms;
            }
            time_ms = self.period.start_ms - 1;
        }
    }

    /// The least point after `time_ms`, in the grid that is `phase_ms` later in local time.
    pub(super) fn find_after(&mut self, time_ms: i64, phase_ms: i64) -> i64 {
        let mut earliest_ms = time_ms + 1;
        loop {
            self.load_period(earliest_ms);
            if earliest_ms == self.period.start_ms && self.has_skipped_point(phase_ms) {
                return earliest_ms;
            }
            let point = self.round_up(earliest_ms.max(self.get_min_point()), phase_ms);
            if point < self.period.end_ms {
                return point;
            }
            earliest_ms = self.period.end_ms;
        }
    }

    fn load_period(&mut self, time_ms: i64) {
        if !(self.period.start_ms..self.period.end_ms).contains(&time_ms) {
            self.period = Period::find(self.zone, time_ms);
        }
    }

    /// The least point from `time_ms` on, if the period's offset held at all times.
    fn round_up(&self, time_ms: i64, phase_ms: i64) -> i64 {
        time_ms + (phase_ms - time_ms - self.period.offset_ms).rem_euclid(self.interval_ms)
    }

    /// The start of the period, or the end of its repeated local time if that has no points.
    fn get_min_point(&self) -> i64 {
        let repeated_ms = (-self.period.shift_ms).max(0);
        self.period.start_ms + if self.interval_ms > repeated_ms { repeated_ms } else { 0 }
    }

    fn has_skipped_point(&self, phase_ms: i64) -> bool {
        let Period { start_ms, shift_ms, .. } = self.period;
        shift_ms > 0 && self.round_up(start_ms - shift_ms, phase_ms) < start_ms
    }
}
