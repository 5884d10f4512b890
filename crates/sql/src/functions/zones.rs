//! Time zones. Their rules are built in, so that every node of a cluster gives the same result.

use catchment_bloblang::stdlib::shared::Scanner;
use catchment_value::{Arena, Time};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use super::InvalidArgument;

pub(super) fn compile_zone(name: &str, _: &Arena) -> Result<TimeZone, InvalidArgument> {
    find_zone(name).ok_or_else(|| {
        InvalidArgument::new("unknown time zone")
            .help("write a region such as 'America/Los_Angeles', or an offset such as '-08:00'")
    })
}

/// `name` is from the IANA database, or an offset such as `+02:00` or `GMT-8`.
pub(super) fn find_zone(name: &str) -> Option<TimeZone> {
    let mut scanner = Scanner(name.strip_prefix("GMT").or(name.strip_prefix("UTC")).unwrap_or(name).as_bytes());
    match read_offset(&mut scanner).filter(|_| scanner.0.is_empty()) {
        Some(offset) => Some(TimeZone::fixed(offset)),
        None => TimeZoneDatabase::bundled().get(name).ok(),
    }
}

/// Reads `Z`, `+2`, `+02`, `+0230` or `+02:30`.
pub(super) fn read_offset(scanner: &mut Scanner<'_>) -> Option<Offset> {
    if scanner.eat(b'Z') {
        return Some(Offset::UTC);
    }
    let (sign, hours) = (scanner.sign()?, scanner.number(1, 2, 0..=18)?);
    let has_minutes = scanner.eat(b':') || scanner.0.first().is_some_and(u8::is_ascii_digit);
    let minutes = if has_minutes { scanner.number(2, 2, 0..=59)? } else { 0 };
    Offset::from_seconds((sign * (hours * 3600 + minutes * 60)) as i32).ok()
}

/// The zone that `time` names, or else its fixed offset.
pub(super) fn get_zone(time: &Time<'_>) -> TimeZone {
    let named =
        Some(time.zone).filter(|name| !name.is_empty()).and_then(|name| TimeZoneDatabase::bundled().get(name).ok());
    named.unwrap_or_else(|| TimeZone::fixed(Offset::from_seconds(time.offset).unwrap_or(Offset::UTC)))
}

/// The offset of a local time. In a gap or an overlap it is the one before the transition, as in Java.
pub(super) fn resolve_offset(zone: &TimeZone, local: DateTime) -> Offset {
    let (AmbiguousOffset::Unambiguous { offset, .. }
    | AmbiguousOffset::Gap { before: offset, .. }
    | AmbiguousOffset::Fold { before: offset, .. }) = zone.to_ambiguous_timestamp(local).offset();
    offset
}
