//! Moves and measures timestamps.

use super::duration::{Period, SECOND, parse_go};
use super::zone::{Zone, shifted_wall_seconds};
use super::{SECONDS, in_arena, integer, out_of_range, to_time, zone_argument};
use crate::stdlib::{Args, Call, Library, Outcome, Param};
use crate::{Time, Value};
use catchment_value::Fallible;

/// Go rounds to multiples of a duration since the year 1 began, so that weeks start on Monday.
const YEAR_ONE: i128 = -62_135_596_800 * SECOND;

const NOT_A_PERIOD: &str = "the duration is not in ISO 8601 form, such as `P1DT12H`";

pub(super) fn declare(library: &mut Library) {
    library
        .method("ts_tz", "The same instant in another zone.")
        .param(Param::string("tz", "`UTC`, `Local`, or a name from the IANA database."))
        .example(
            r#"root.at = this.at.ts_tz("Asia/Tokyo")"#,
            r#"{"at":1357035300}"#,
            r#"{"at":"2013-01-01T19:15:00+09:00"}"#,
        )
        .folded()
        .run_prepared(
            |args| zone_argument(args, 0),
            |call, zone| {
                let time = to_time(call, call.target)?;
                Ok(in_arena(call, zone.at(time.seconds, time.nanos).copy_into(call.arena.bump())))
            },
        );
    library
        .method("ts_round", "A timestamp at the nearest multiple of a duration. Halfway rounds up.")
        .param(Param::int("duration", "In nanoseconds."))
        .example(
            r#"root.at = this.at.ts_round("1h".parse_duration())"#,
            r#"{"at":"2013-01-01T05:30:00Z"}"#,
            r#"{"at":"2013-01-01T06:00:00Z"}"#,
        )
        .folded()
        .run(|call| {
            let (time, step) = (to_time(call, call.target)?, i128::from(call.int(0).max(1)));
            let past = (nanos(&time) - YEAR_ONE).rem_euclid(step);
            moved(call, time, nanos(&time) - past + if past * 2 < step { 0 } else { step })
        });
    library
        .method("ts_sub", "The nanoseconds from another timestamp to this one.")
        .param(Param::any("t2", "The other timestamp."))
        .example("root = this.landed.ts_sub(this.left) / 1000000000", r#"{"left":100,"landed":160}"#, "60")
        .folded()
        .run_prepared(
            |args| Ok(nanos(&to_time(args, args.value(0))?)),
            |call, earlier| integer(call, nanos(&to_time(call, call.target)?) - earlier),
        );
    let period =
        Param::string("duration", "Such as `P1M` or `PT1.5H`. Whole years, months and days follow the calendar.");
    library
        .method("ts_add_iso8601", "A timestamp later by an ISO 8601 duration.")
        .param(period.clone())
        .example(
            r#"root.due = this.at.ts_add_iso8601("P1MT2H")"#,
            r#"{"at":"2013-01-15T00:00:00Z"}"#,
            r#"{"due":"2013-02-15T02:00:00Z"}"#,
        )
        .folded()
        .run_prepared(period_argument, |call, period| add(call, *period));
    library
        .method("ts_sub_iso8601", "A timestamp earlier by an ISO 8601 duration.")
        .param(period)
        .example(
            r#"root.since = this.at.ts_sub_iso8601("P2W")"#,
            r#"{"at":"2013-01-15T00:00:00Z"}"#,
            r#"{"since":"2013-01-01T00:00:00Z"}"#,
        )
        .folded()
        .run_prepared(period_argument, |call, period| add(call, period.negated()));
    library
        .method(
            "parse_duration",
            "The nanoseconds in text such as `1h30m`. Units are `ns`, `us`, `ms`, `s`, `m` and `h`.",
        )
        .example("root = this.wait.parse_duration()", r#"{"wait":"1.5s"}"#, "1500000000")
        .folded()
        .run(|call| {
            let nanos = parse_go(call.target_text()?);
            let nanos = nanos.ok_or_else(|| call.fail("the text is not a duration such as `1h30m`"))?;
            nanos.try_into().map(Value::Int).map_err(|_| call.fail("the duration does not fit a 64-bit integer"))
        });
    library
        .method(
            "parse_duration_iso8601",
            "The nanoseconds in an ISO 8601 duration, with years and months of mean length.",
        )
        .example("root = this.wait.parse_duration_iso8601()", r#"{"wait":"PT2M"}"#, "120000000000")
        .folded()
        .run(|call| {
            integer(call, Period::parse(call.target_text()?).ok_or_else(|| call.fail(NOT_A_PERIOD))?.mean_nanos())
        });
}

fn nanos(time: &Time<'_>) -> i128 {
    i128::from(time.seconds) * SECOND + i128::from(time.nanos)
}

fn period_argument<'a>(args: &Args<'a>) -> Fallible<'a, Period> {
    Period::parse(args.bytes(0)).ok_or_else(|| args.fail(NOT_A_PERIOD))
}

fn add<'a>(call: &Call<'_, 'a>, period: Period) -> Outcome<'a> {
    let mut time = to_time(call, call.target)?;
    if period.months != 0 || period.days != 0 {
        let wall = shifted_wall_seconds(&time, period.months, period.days).ok_or_else(|| out_of_range(call))?;
        time.seconds = Zone::of(&time).map_or(wall - i64::from(time.offset), |zone| zone.instant_of(wall));
    }
    moved(call, time, nanos(&time) + period.nanos)
}

/// The instant `nanos` in the zone of `time`.
fn moved<'a>(args: &Args<'a>, time: Time<'a>, nanos: i128) -> Outcome<'a> {
    let seconds = i64::try_from(nanos.div_euclid(SECOND)).ok().filter(|seconds| SECONDS.contains(seconds));
    let seconds = seconds.ok_or_else(|| out_of_range(args))?;
    let offset = Zone::of(&time).map_or(time.offset, |zone| zone.at(seconds, 0).offset);
    Ok(in_arena(args, Time { seconds, nanos: nanos.rem_euclid(SECOND) as u32, offset, ..time }))
}
