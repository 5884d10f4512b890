//! Timestamps and durations.

mod arithmetic;
mod duration;
mod layout;
mod strftime;
mod strptime;
mod text;
mod zone;

use std::ops::Range;
use std::time::SystemTime;

use duration::SECOND;
pub(super) use layout::Layout;
pub use layout::write_offset;
use layout::{RFC_3339, RFC_3339_LAYOUT};
pub use text::{MONTHS, Scanner, WEEKDAYS, spelled, write_padded};
use zone::{LOCAL, Zone};

use super::coercion::convert_or_default;
use super::{Args, Call, Library, Outcome, Param};
use crate::limits::MAX_PATTERN_BYTES;
use crate::{Number, Time, Value};
use catchment_value::{Decimal, Fallible, Rounding};

/// The Unix times that a timestamp may have. It leaves room to add any offset.
const SECONDS: Range<i64> = -(1 << 62)..1 << 62;

pub(super) fn declare(library: &mut Library) {
    library.section("Time");
    declare_clock(library);
    declare_parsers(library);
    declare_formatters(library);
    arithmetic::declare(library);
}

fn declare_clock(library: &mut Library) {
    library
        .function("now", "The current time in the machine's zone, as RFC 3339 text.")
        .example(r#"root = now().ts_sub("2020-01-01T00:00:00Z") > 0"#, "{}", "true")
        .run(|call| as_rfc_3339(call, now()));
    macro_rules! unit {
        ($suffix:literal, $unit:literal, $per_second:literal, $example:literal) => {
            library
                .function(concat!("timestamp_unix", $suffix), concat!("The current Unix time in ", $unit, "."))
                .example(concat!("root = timestamp_unix", $suffix, "() > ", $example), "{}", "true")
                .run(|call| unix(call, &now(), $per_second));
            library
                .method(concat!("ts_unix", $suffix), concat!("A timestamp as the whole ", $unit, " since 1970 began."))
                .example(
                    concat!("root = this.at.ts_unix", $suffix, "()"),
                    r#"{"at":"2013-01-01T05:15:00.25Z"}"#,
                    $example,
                )
                .folded()
                .run(|call| unix(call, &to_time(call, call.target)?, $per_second));
            library.old_method_name(concat!("format_timestamp_unix", $suffix), concat!("ts_unix", $suffix));
        };
    }
    unit!("", "seconds", 1, "1357017300");
    unit!("_milli", "milliseconds", 1_000, "1357017300250");
    unit!("_micro", "microseconds", 1_000_000, "1357017300250000");
    unit!("_nano", "nanoseconds", 1_000_000_000, "1357017300250000000");
}

fn declare_parsers(library: &mut Library) {
    library
        .method("timestamp", "Reads a Unix time in seconds, or RFC 3339 text. The `ts_` methods do this by themselves.")
        .param(Param::any("default", "The result if that fails.").optional())
        .example("root = this.at.timestamp().type()", r#"{"at":1357017300}"#, "timestamp")
        .evaluates_target()
        .run_prepared(
            |args| args.has(0).then(|| to_time(args, args.value(0)).map(drop)).transpose(),
            |call, _| {
                let value = convert_or_default(call, |call, value| Ok(in_arena(call, to_time(call, value)?)))?;
                Ok(in_arena(call, to_time(call, value)?))
            },
        );
    library
        .method(
            "date",
            "Reads `YYYY-MM-DD` as a [date](bloblang.md#dates), or takes the date of a timestamp in its own zone.",
        )
        .example(
            "root = this.map_each(at -> at.date())",
            r#"["2013-01-05","2013-01-05T23:00:00-05:00"]"#,
            r#"["2013-01-05","2013-01-05"]"#,
        )
        .folded()
        .run(|call| {
            let time = match call.target.as_bytes() {
                Some(text) => Time::parse_iso8601(text).ok_or_else(|| {
                    call.fail("the string is neither YYYY-MM-DD nor an RFC 3339 timestamp; use ts_parse() first")
                })?,
                None => to_time(call, call.target)?,
            };
            time.to_date().map(Value::Date).ok_or_else(|| out_of_range(call))
        });
    let layout = Param::string("format", "A Go layout: how `Mon Jan 2 15:04:05 MST 2006` would be written.");
    let zone = Param::string("tz", "The zone of text that has none. The result is in UTC. A repeated local time is its first occurrence, and a skipped one moves forward by the length of the gap.").optional();
    library
        .method("ts_parse", "Reads a timestamp from text in a Go layout. Text with no zone is UTC, or in `tz`.")
        .param(layout.clone())
        .param(zone.clone())
        .example(
            r#"root.at = this.at.ts_parse("2/1/2006 15:04")"#,
            r#"{"at":"1/12/2010 8:26"}"#,
            r#"{"at":"2010-12-01T08:26:00Z"}"#,
        )
        .example(
            r#"root.at = this.at.ts_parse("02/01/2006 15:04", "Europe/Lisbon")"#,
            r#"{"at":"15/07/2025 09:30"}"#,
            r#"{"at":"2025-07-15T08:30:00Z"}"#,
        )
        .folded()
        .run_prepared(
            |args| Ok((layout_argument(args)?, optional_zone(args)?)),
            |call, (layout, zone)| Ok(in_arena(call, parse(call, |text| layout.parse_in_zone(text, zone.as_ref()))?)),
        );
    library
        .method("parse_timestamp", "What `ts_parse` gives, as RFC 3339 text.")
        .param(layout)
        .example(r#"root = this.day.parse_timestamp("Jan 2 2006")"#, r#"{"day":"May 4 2013"}"#, "2013-05-04T00:00:00Z")
        .deprecated_for("ts_parse")
        .folded()
        .run_prepared(layout_argument, |call, layout| as_rfc_3339(call, parse(call, |text| layout.parse(text))?));
    let format = Param::string("format", "Directives such as `%Y-%m-%d`. `%f` is microseconds.");
    library
        .method(
            "ts_strptime",
            "Reads a timestamp from text in a `strptime` format. Text with no zone is UTC, or in `tz`.",
        )
        .param(format.clone())
        .param(zone)
        .example(
            r#"root.at = this.at.ts_strptime("%d.%m.%Y %R %z")"#,
            r#"{"at":"04.05.2013 17:30 +0200"}"#,
            r#"{"at":"2013-05-04T17:30:00+02:00"}"#,
        )
        .folded()
        .run_prepared(optional_zone, |call, zone| {
            Ok(in_arena(call, parse(call, |text| strptime::parse(text, call.bytes(0), zone.as_ref()))?))
        });
    library
        .method("parse_timestamp_strptime", "What `ts_strptime` gives, as RFC 3339 text.")
        .param(format)
        .example(
            r#"root = this.day.parse_timestamp_strptime("%Y%m%d")"#,
            r#"{"day":"20130504"}"#,
            "2013-05-04T00:00:00Z",
        )
        .deprecated_for("ts_strptime")
        .folded()
        .run(|call| as_rfc_3339(call, parse(call, |text| strptime::parse(text, call.bytes(0), None))?));
}

fn declare_formatters(library: &mut Library) {
    let zone = Param::string("tz", "The zone to show it in, in place of its own.").optional();
    library
        .method("ts_format", "A timestamp as text in a Go layout.")
        .param(Param::string("format", "How `Mon Jan 2 15:04:05 MST 2006` would be written.").default(RFC_3339))
        .param(zone.clone())
        .example(
            r#"root = this.at.ts_format("Mon 3:04PM MST", "America/New_York")"#,
            r#"{"at":1357035300}"#,
            "Tue 5:15AM EST",
        )
        .folded()
        .run_prepared(
            |args| Ok((layout_argument(args)?, optional_zone(args)?)),
            |call, (layout, zone)| {
                format(call, zone.as_ref(), |time, out| {
                    layout.write(time, out);
                    Ok(())
                })
            },
        );
    library
        .method("ts_strftime", "A timestamp as text in a `strftime` format.")
        .param(Param::string("format", "Directives such as `%Y-%m-%d`. `%f` is microseconds."))
        .param(zone)
        .example(r#"root = this.at.ts_strftime("%-d %B, %H:%M", "UTC")"#, r#"{"at":1357035300}"#, "1 January, 10:15")
        .folded()
        .run_prepared(optional_zone, |call, zone| {
            format(call, zone.as_ref(), |time, out| strftime::write(time, call.bytes(0), call.arena, out))
        });
    library.old_method_name("format_timestamp", "ts_format");
    library.old_method_name("format_timestamp_strftime", "ts_strftime");
}

/// A timestamp, a date, a Unix time in seconds, or RFC 3339 text, as a timestamp.
#[inline]
pub(super) fn to_time<'a>(args: &Args<'a>, value: Value<'a>) -> Fallible<'a, Time<'a>> {
    match value {
        Value::Time(time) => Ok(*time),
        Value::Date(days) => Ok(Time::from_date(days)),
        Value::Decimal(seconds) => from_unix_decimal(seconds).ok_or_else(|| out_of_range(args)),
        Value::String(text) | Value::Bytes(text) => RFC_3339_LAYOUT
            .parse(text)
            .map_err(|_| args.fail("the string is not an RFC 3339 timestamp; use ts_parse() first")),
        _ => {
            let number =
                value.as_number().ok_or_else(|| args.wrong_type("a timestamp, a number or a string", value))?;
            from_unix(number).ok_or_else(|| out_of_range(args))
        }
    }
}

fn from_unix(number: Number) -> Option<Time<'static>> {
    let whole = i64::try_from(number.truncated()?).ok().filter(|whole| SECONDS.contains(whole))?;
    let nanos = match number {
        // The float nearest to `.123` is a little less, so the digits come from its shortest decimal form.
        Number::Float(float) if float.fract() != 0.0 => {
            text::Scanner(float.to_string().split_once('.')?.1.as_bytes()).nanos(0, 9)?
        }
        _ => 0,
    };
    Some(if nanos > 0 && number.to_f64() < 0.0 {
        LOCAL.at(whole - 1, SECOND as u32 - nanos)
    } else {
        LOCAL.at(whole, nanos)
    })
}

fn from_unix_decimal(seconds: Decimal<'_>) -> Option<Time<'static>> {
    let nanos = seconds.to_unscaled_i128(9, Rounding::Floor)?;
    let whole = i64::try_from(nanos.div_euclid(SECOND)).ok().filter(|whole| SECONDS.contains(whole))?;
    Some(LOCAL.at(whole, nanos.rem_euclid(SECOND) as u32))
}

pub(super) fn now() -> Time<'static> {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    LOCAL.at(elapsed.as_secs() as i64, elapsed.subsec_nanos())
}

fn out_of_range<'a>(args: &Args<'a>) -> crate::RuntimeError<'a> {
    args.fail("the timestamp is out of range")
}

fn in_arena<'a>(args: &Args<'a>, time: Time<'a>) -> Value<'a> {
    Value::Time(args.arena.bump().alloc(time))
}

fn as_rfc_3339<'a>(args: &Args<'a>, time: Time<'_>) -> Outcome<'a> {
    args.arena.write_bytes(|out| RFC_3339_LAYOUT.write(&time, out)).map(Value::String)
}

#[inline]
fn unix<'a>(args: &Args<'a>, time: &Time<'_>, per_second: u32) -> Outcome<'a> {
    let fraction = time.nanos / (SECOND as u32 / per_second);
    integer(args, i128::from(time.seconds) * i128::from(per_second) + i128::from(fraction))
}

#[inline]
fn integer<'a>(args: &Args<'a>, wide: i128) -> Outcome<'a> {
    wide.try_into().map(Value::Int).map_err(|_| args.fail("the result overflows a 64-bit integer"))
}

#[inline]
fn parse<'a>(
    call: &Call<'_, 'a>,
    read: impl FnOnce(&'a [u8]) -> Result<Time<'a>, &'static str>,
) -> Fallible<'a, Time<'a>> {
    read(call.target_text()?).map_err(|reason| call.fail(reason))
}

fn format<'a>(
    call: &Call<'_, 'a>,
    zone: Option<&Zone>,
    write: impl FnOnce(&Time<'_>, &mut Vec<u8>) -> Fallible<'static, ()>,
) -> Outcome<'a> {
    let time = to_time(call, call.target)?;
    let time = zone.map_or(time, |zone| zone.at(time.seconds, time.nanos));
    call.arena.build_bytes(|out| write(&time, out)).map(Value::String)
}

fn layout_argument<'a>(args: &Args<'a>) -> Fallible<'a, Layout> {
    let layout = Some(args.bytes(0)).filter(|layout| layout.len() <= MAX_PATTERN_BYTES);
    layout
        .map(Layout::new)
        .ok_or_else(|| args.fail(&format!("`format` is longer than {} KiB", MAX_PATTERN_BYTES >> 10)))
}

fn zone_argument<'a>(args: &Args<'a>, index: usize) -> Fallible<'a, Zone> {
    Zone::named(args.str(index)?)
        .ok_or_else(|| args.fail("`tz` must be `UTC`, `Local` or a name such as `Europe/Paris`"))
}

fn optional_zone<'a>(args: &Args<'a>) -> Fallible<'a, Option<Zone>> {
    args.has(1).then(|| zone_argument(args, 1)).transpose()
}
