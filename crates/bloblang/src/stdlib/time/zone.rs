//! Time zones, and the way from a wall clock to an instant.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use crate::Time;

const SECONDS_IN_400_YEARS: i64 = 146_097 * 86_400;

/// Starts the [`Time::zone`] of a zone that has rules. Any other name is an abbreviation that stood in parsed text.
const HAS_RULES: char = ':';

pub(super) static LOCAL: LazyLock<Zone> =
    LazyLock::new(|| Zone::new("Local", TimeZone::try_system().unwrap_or(TimeZone::UTC)));

/// A zone whose offset may change through the year.
#[derive(Clone)]
pub(super) struct Zone {
    name: String,
    rules: TimeZone,
}

impl Zone {
    fn new(name: &str, rules: TimeZone) -> Self {
        Self { name: format!("{HAS_RULES}{name}"), rules }
    }

    /// Looks `name` up in the system's database, and then in the bundled one.
    pub(super) fn named(name: &str) -> Option<Self> {
        let rules = match name {
            "" | "UTC" => TimeZone::UTC,
            "Local" => return Some(LOCAL.clone()),
            _ => {
                let rules = TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name));
                rules.ok().filter(|rules| rules.iana_name() == Some(name))?
            }
        };
        Some(Self::new(name, rules))
    }

    /// The zone of `time`, unless only its offset is known.
    pub(super) fn of(time: &Time<'_>) -> Option<Self> {
        Self::named(time.zone.strip_prefix(HAS_RULES)?)
    }

    pub(super) fn at(&self, seconds: i64, nanos: u32) -> Time<'_> {
        Time { seconds, nanos, offset: self.rules.to_offset(with_same_rules(seconds)).seconds(), zone: &self.name }
    }

    /// The instant at which the zone's clocks show `wall`. In a gap or an overlap it is the one that Go picks.
    pub(super) fn instant_of(&self, wall: i64) -> i64 {
        let offset_at = |seconds| i64::from(self.at(seconds, 0).offset);
        wall - offset_at(wall - offset_at(wall))
    }

    /// The instant of the local time `wall`: the earlier one in an overlap, and by the offset before a gap.
    pub(super) fn resolve_local_time(&self, wall: i64) -> i64 {
        let local = Offset::UTC.to_datetime(with_same_rules(wall));
        let (AmbiguousOffset::Unambiguous { offset, .. }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) = self.rules.to_ambiguous_timestamp(local).offset();
        wall - i64::from(offset.seconds())
    }

    pub(super) fn abbreviation(&self, seconds: i64) -> String {
        self.rules.to_offset_info(with_same_rules(seconds)).abbreviation().to_owned()
    }
}

/// The instant itself, or for one that jiff cannot hold, one at which every zone has the same offset.
fn with_same_rules(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_else(|_| {
        let folded = Timestamp::from_second(seconds % SECONDS_IN_400_YEARS + 2 * SECONDS_IN_400_YEARS);
        folded.ok().filter(|_| seconds > 0).unwrap_or(Timestamp::MIN)
    })
}

/// The short name of the zone of `time`, such as `EST`, or an empty string if it has none.
pub(in crate::stdlib) fn abbreviation(time: &Time<'_>) -> String {
    Zone::of(time).map_or_else(|| time.zone.to_owned(), |zone| zone.abbreviation(time.seconds))
}

/// The seconds from 1970 to `wall`, on one clock.
#[inline]
pub(super) fn wall_seconds(wall: DateTime) -> i64 {
    wall.duration_since(Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH)).as_secs()
}

/// The wall clock of `time` some months and days on. A day past the end of its month runs into the next.
pub(super) fn shifted_wall_seconds(time: &Time<'_>, months: i128, days: i128) -> Option<i64> {
    let (year, wall) = time.civil();
    let months = i128::from(year) * 12 + i128::from(wall.month() - 1) + months;
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12) as i8 + 1);
    let first =
        DateTime::new(year.rem_euclid(400) as i16, month, 1, wall.hour(), wall.minute(), wall.second(), 0).ok()?;
    let later = year.div_euclid(400) * i128::from(SECONDS_IN_400_YEARS) + (i128::from(wall.day() - 1) + days) * 86_400;
    i64::try_from(i128::from(wall_seconds(first)) + later).ok().filter(|seconds| super::SECONDS.contains(seconds))
}
