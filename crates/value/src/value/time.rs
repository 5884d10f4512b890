//! The timestamp value.

use std::cmp::Ordering;
use std::io::Write;

use bumpalo::Bump;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

const SECONDS_PER_DAY: i64 = 86_400;

/// The Gregorian calendar repeats after 400 years, weekdays included.
const SECONDS_IN_400_YEARS: i64 = 146_097 * SECONDS_PER_DAY;

/// An instant, and the zone in which it is shown.
///
/// It counts its own seconds because jiff's timestamps end just short of `9999-12-31T23:59:59Z`, which databases
/// use for "never".
#[derive(Clone, Copy, Debug)]
pub struct Time<'a> {
    /// Whole seconds since 1970 began in UTC, rounded down.
    pub seconds: i64,
    /// Nanoseconds past `seconds`, below one billion.
    pub nanos: u32,
    /// Seconds east of UTC at this instant.
    pub offset: i32,
    /// The name of the zone, or an empty string where only the offset is known.
    pub zone: &'a str,
}

impl Time<'static> {
    /// Midnight in UTC, `days` after 1970-01-01.
    pub fn from_date(days: i32) -> Self {
        Self { seconds: i64::from(days) * SECONDS_PER_DAY, nanos: 0, offset: 0, zone: "UTC" }
    }

    /// The instant `millis` after 1970 began in UTC.
    #[inline]
    pub fn from_millis(millis: i64) -> Self {
        Self {
            seconds: millis.div_euclid(1000),
            nanos: millis.rem_euclid(1000) as u32 * 1_000_000,
            offset: 0,
            zone: "",
        }
    }

    /// Parses ISO 8601, which includes RFC 3339. With no offset it is in UTC, and with no time it is midnight.
    pub fn parse_iso8601(text: &[u8]) -> Option<Self> {
        let has_known_offset =
            |pieces: &Pieces<'_>| pieces.offset().is_some() || pieces.time_zone_annotation().is_none();
        let pieces = Pieces::parse(text).ok().filter(has_known_offset)?;
        let time_of_day = pieces.time().unwrap_or_default();
        let offset = pieces.to_numeric_offset().map_or(0, Offset::seconds);
        let local_seconds = pieces.date().duration_since(jiff::civil::date(1970, 1, 1)).as_secs()
            + time_of_day.duration_since(jiff::civil::Time::midnight()).as_secs();
        let nanos = time_of_day.subsec_nanosecond() as u32;
        Some(Self { seconds: local_seconds - i64::from(offset), nanos, offset, zone: "" })
    }
}

impl Time<'_> {
    /// Compares the instants, whatever their zones.
    #[inline]
    pub fn compare(&self, other: &Time<'_>) -> Ordering {
        (self.seconds, self.nanos).cmp(&(other.seconds, other.nanos))
    }

    /// The date on the wall clock, in days since 1970-01-01.
    pub fn to_date(&self) -> Option<i32> {
        self.seconds.checked_add(self.offset.into())?.div_euclid(SECONDS_PER_DAY).try_into().ok()
    }

    /// The year on the wall clock, and the date and time in a year that has the same calendar.
    pub fn civil(&self) -> (i64, jiff::civil::DateTime) {
        let local = self.seconds.saturating_add(self.offset.into());
        let within_cycle = jiff::Timestamp::new(local.rem_euclid(SECONDS_IN_400_YEARS), self.nanos as i32);
        let civil = Offset::UTC.to_datetime(within_cycle.expect("400 years from 1970 are in range"));
        (i64::from(civil.year()) + local.div_euclid(SECONDS_IN_400_YEARS) * 400, civil)
    }

    /// Writes the date on the wall clock as `YYYY-MM-DD`.
    pub fn write_date(&self, out: &mut Vec<u8>) {
        let (year, at) = self.civil();
        write_civil_date(year, at, out);
    }

    /// Writes RFC 3339, with as many digits of the fraction as it needs.
    pub fn write_rfc3339(&self, out: &mut Vec<u8>) {
        let (year, at) = self.civil();
        write_civil_date(year, at, out);
        for (separator, number) in [(b'T', at.hour()), (b':', at.minute()), (b':', at.second())] {
            write_two_digits(separator, number, out);
        }
        if self.nanos != 0 {
            // The leading 1 keeps the zeros that follow it.
            out.push(b'.');
            out.extend_from_slice(&itoa::Buffer::new().format(1_000_000_000 + self.nanos).as_bytes()[1..]);
            while out.pop_if(|digit| *digit == b'0').is_some() {}
        }
        if self.offset == 0 {
            out.push(b'Z');
        } else {
            let (sign, minutes) = (if self.offset <= -60 { '-' } else { '+' }, self.offset.unsigned_abs() / 60);
            // Writing to a vector cannot fail.
            let _ = write!(out, "{sign}{:02}:{:02}", minutes / 60, minutes % 60);
        }
    }

    /// A copy whose zone name is allocated in `bump`.
    pub fn copy_into<'b>(&self, bump: &'b Bump) -> Time<'b> {
        Time { seconds: self.seconds, nanos: self.nanos, offset: self.offset, zone: bump.alloc_str(self.zone) }
    }
}

/// `number` is from 0 to 99.
#[inline]
fn write_two_digits(separator: u8, number: i8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[separator, b'0' + number as u8 / 10, b'0' + number as u8 % 10]);
}

fn write_civil_date(year: i64, at: jiff::civil::DateTime, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(year.unsigned_abs());
    out.extend((year < 0).then_some(b'-'));
    out.extend(std::iter::repeat_n(b'0', 4_usize.saturating_sub(digits.len())));
    out.extend_from_slice(digits.as_bytes());
    write_two_digits(b'-', at.month(), out);
    write_two_digits(b'-', at.day(), out);
}
