//! A time of day as `HH:MM:SS[.fraction]`. MySQL's `TIME` may also be negative, or have more than 24 hours.

use catchment_value::Arena;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Formats `nanos` since midnight, with as many digits of the fraction as it needs.
pub fn format(nanos: i128, arena: &Arena) -> &str {
    let (seconds, fraction) = (nanos.unsigned_abs() / NANOS_PER_SECOND, nanos.unsigned_abs() % NANOS_PER_SECOND);
    let sign = if nanos < 0 { "-" } else { "" };
    let text = format!("{sign}{:02}:{:02}:{:02}.{fraction:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    arena.bump().alloc_str(text.trim_end_matches('0').trim_end_matches('.'))
}

/// The nanoseconds since midnight.
pub(crate) fn parse(text: &[u8]) -> Option<i128> {
    let parse_digits = |text: &str| text.parse::<u64>().ok().filter(|_| !text.starts_with('+')).map(u128::from);
    let parse_sexagesimal = |text: &str| parse_digits(text).filter(|number| text.len() == 2 && *number < 60);
    let text = str::from_utf8(text).ok()?;
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |magnitude| (-1, magnitude));
    let (text, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let (hours, text) = text.split_once(':')?;
    let (minutes, seconds) = text.split_once(':')?;
    let seconds = parse_digits(hours)? * 3600 + parse_sexagesimal(minutes)? * 60 + parse_sexagesimal(seconds)?;
    let nanos = parse_digits(fraction)? * 10u128.pow(9usize.checked_sub(fraction.len())? as u32);
    Some(sign * (seconds * NANOS_PER_SECOND + nanos) as i128)
}
