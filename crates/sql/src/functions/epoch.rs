//! Functions that convert between timestamps and counts since 1970.

use catchment_value::{Arena, Rounding, Time, Value};
use jiff::SignedDuration;

use super::numbers::{integer, real, whole};
use super::time::{OUT_OF_RANGE, check_range, date, get_current_time, instant, read, since_epoch};
use super::{Answer, Builtin, strict};

pub(super) static FUNCTIONS: &[Builtin] = &[
    strict(&["TIMESTAMP_SECONDS"], 1..=1, |args, arena| convert_seconds(args[0], arena)),
    strict(&["TIMESTAMP_MILLIS"], 1..=1, |args, arena| {
        since_epoch(SignedDuration::from_millis(whole(args[0], arena)?), arena)
    }),
    strict(&["UNIX_SECONDS"], 1..=1, |args, arena| Ok(read(args[0], arena)?.seconds.into())),
    strict(&["UNIX_MILLIS"], 1..=1, |args, arena| to_unix_millis(args[0], arena)),
    strict(&["UNIX_DATE"], 0..=1, |args, arena| {
        let time = read(args.first().copied().unwrap_or_else(|| get_current_time(arena)), arena)?;
        Ok(Value::Int(time.to_date().ok_or(OUT_OF_RANGE)?.into()))
    }),
    strict(&["FROM_DAYS"], 1..=1, |args, arena| {
        date(since_epoch(SignedDuration::from_secs(whole(args[0], arena)?.saturating_mul(86_400)), arena)?, arena)
    }),
    // The call with a pattern is compiled as `DATE_FORMAT`.
    strict(&["FROM_UNIXTIME"], 1..=2, |args, arena| convert_unix_time(args[0], arena)),
];

/// ksqlDB's argument is milliseconds and Flink's is seconds. Each range holds 1973 to 2286 in one unit, and in the other
/// unit only 1970 or years past 5000.
fn convert_unix_time<'a>(value: Value<'a>, arena: &'a Arena) -> Answer<'a> {
    if value.as_time().is_some() {
        return instant(value, arena);
    }
    let count = real(value, arena)?;
    match count.abs() {
        // Flink's `millis / 1000` has no fraction.
        0.0 | 1e8..1e10 => since_epoch(SignedDuration::from_secs(count as i64), arena),
        1e11..1e14 => convert_epoch_number(value, 3, arena),
        _ => Err("the number could be seconds or milliseconds, or is neither; use TO_TIMESTAMP_LTZ(number, precision)"),
    }
}

pub(super) fn convert_seconds<'a>(value: Value<'a>, arena: &'a Arena) -> Answer<'a> {
    convert_epoch_number(value, 0, arena)
}

/// `value` counts units of 10^-`precision` seconds, where `precision` is at most 6, or else is a timestamp already.
pub(super) fn convert_epoch_number<'a>(value: Value<'a>, precision: u32, arena: &'a Arena) -> Answer<'a> {
    let nanos = match value {
        Value::Int(millis) if precision == 3 => return check_range(Time::from_millis(millis), arena),
        Value::String(_) | Value::Time(_) | Value::Date(_) => return instant(value, arena),
        Value::Decimal(count) => count.to_unscaled_i128((9 - precision) as _, Rounding::Floor).ok_or(OUT_OF_RANGE)?,
        _ if let Some(count) = value.as_i64() => i128::from(count) * 10_i128.pow(9 - precision),
        _ => i128::from((real(value, arena)? * f64::from(10_u32.pow(6 - precision))).round() as i64) * 1_000,
    };
    if nanos.unsigned_abs() > SignedDuration::MAX.as_nanos() as u128 {
        return Err(OUT_OF_RANGE);
    }
    since_epoch(SignedDuration::from_nanos_i128(nanos), arena)
}

pub(super) fn to_unix_millis<'a>(value: Value<'a>, arena: &'a Arena) -> Answer<'a> {
    let time = read(value, arena)?;
    integer(i128::from(time.seconds) * 1_000 + i128::from(time.nanos / 1_000_000))
}
