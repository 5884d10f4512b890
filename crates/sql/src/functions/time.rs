//! Functions of timestamps. A timestamp is in UTC until `AT TIME ZONE` says otherwise, whatever the machine's zone.

use catchment_value::{Arena, Time, Value};
use jiff::civil::{self, DateTime};
use jiff::tz::Offset;
use jiff::{SignedDuration, Span, Timestamp, Unit, ZonedDateTime};

use super::numbers::{float, whole};
use super::parameter::Parameter;
use super::zones::{compile_zone, get_zone};
use super::{
    Answer, Builtin, Failed, InvalidArgument, Literals, Preparation, expected, preparing, strict, wrap_closure,
};

pub(super) const OUT_OF_RANGE: &str = "the timestamp is out of range";
const EPOCH: DateTime = civil::date(1970, 1, 1).at(0, 0, 0, 0);
/// The years 0 to 9999, in seconds since [`EPOCH`].
const SECONDS_RANGE: std::ops::Range<i64> = -62_167_219_200..253_402_300_800;

pub(super) static FUNCTIONS: &[Builtin] = &[
    strict(&["NOW", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "CURRENT_ROW_TIMESTAMP", "PROCTIME"], 0..=0, |_, arena| {
        Ok(get_current_time(arena))
    }),
    strict(&["CURRENT_DATE"], 0..=0, |_, arena| date(get_current_time(arena), arena)),
    preparing(&["DATE_PART"], 2..=2, |literals| {
        let part = Parameter::new(literals, 0, |name, _| Part::parse(name))?;
        wrap_closure(move |args, arena| part.get(args, arena)?.extract(args[1], arena))
    }),
    strict(&["YEAR"], 1..=1, |args, arena| Part::Unit(Unit::Year).extract(args[0], arena)),
    strict(&["QUARTER"], 1..=1, |args, arena| Part::Quarter.extract(args[0], arena)),
    strict(&["MONTH"], 1..=1, |args, arena| Part::Unit(Unit::Month).extract(args[0], arena)),
    strict(&["WEEK"], 1..=1, |args, arena| Part::Unit(Unit::Week).extract(args[0], arena)),
    strict(&["DAY", "DAYOFMONTH"], 1..=1, |args, arena| Part::Unit(Unit::Day).extract(args[0], arena)),
    strict(&["DAYOFYEAR"], 1..=1, |args, arena| Part::DayOfYear.extract(args[0], arena)),
    strict(&["DAYOFWEEK"], 1..=1, |args, arena| {
        Ok(Value::Int(read(args[0], arena)?.civil().1.weekday().to_sunday_one_offset().into()))
    }),
    strict(&["HOUR"], 1..=1, |args, arena| Part::Unit(Unit::Hour).extract(args[0], arena)),
    strict(&["MINUTE"], 1..=1, |args, arena| Part::Unit(Unit::Minute).extract(args[0], arena)),
    strict(&["SECOND"], 1..=1, |args, arena| Part::Unit(Unit::Second).extract(args[0], arena)),
    preparing(&["DATE_TRUNC"], 2..=2, |literals| {
        let period = Parameter::new(literals, 0, Period::parse)?;
        wrap_closure(move |args, arena| {
            Ok(value_of(&period.get(args, arena)?.truncate(&zoned(args[1], arena)?)?, arena))
        })
    }),
    preparing(&["CEIL TO"], 2..=2, |literals| {
        let period = Parameter::new(literals, 0, Period::parse)?;
        wrap_closure(move |args, arena| {
            let (period, time) = (period.get(args, arena)?, zoned(args[1], arena)?);
            let start = period.truncate(&time)?;
            shift(value_of(&start, arena), &period.multiply((start != time).into())?, arena)
        })
    }),
    preparing(&["TIMESTAMPADD"], 3..=3, |literals| prepare_addition(literals, 1, shift)),
    preparing(&["TIMESTAMPSUB"], 3..=3, |literals| prepare_addition(literals, -1, shift)),
    preparing(&["DATEADD"], 3..=3, |literals| prepare_addition(literals, 1, shift_date)),
    preparing(&["DATESUB"], 3..=3, |literals| prepare_addition(literals, -1, shift_date)),
    preparing(&["TIMESTAMPDIFF"], 3..=3, |literals| {
        let period = Parameter::new(literals, 0, Period::parse)?;
        wrap_closure(move |args, arena| {
            let (Period { unit, unit_count }, from) = (*period.get(args, arena)?, zoned(args[1], arena)?);
            let to = zoned(args[2], arena)?.with_time_zone(from.time_zone().clone());
            let span = from.until((unit, &to)).map_err(|_| OUT_OF_RANGE)?;
            let elapsed_units: i64 = match unit {
                Unit::Year => span.get_years().into(),
                Unit::Month => span.get_months().into(),
                Unit::Week => span.get_weeks().into(),
                Unit::Day => span.get_days().into(),
                Unit::Hour => span.get_hours().into(),
                Unit::Minute => span.get_minutes(),
                Unit::Second => span.get_seconds(),
                _ => span.get_milliseconds(),
            };
            Ok(Value::Int(elapsed_units / unit_count))
        })
    }),
    preparing(&["TIMEZONE"], 2..=2, |literals| {
        let zone = Parameter::new(literals, 0, compile_zone)?;
        wrap_closure(move |args, arena| {
            Ok(value_of(&zoned(args[1], arena)?.with_time_zone(zone.get(args, arena)?.into_owned()), arena))
        })
    }),
];

pub(super) fn get_current_time(arena: &Arena) -> Value<'_> {
    utc(Timestamp::now().as_duration(), arena)
}

pub(super) fn elapsed(civil: DateTime, offset: Option<Offset>) -> SignedDuration {
    civil.duration_since(EPOCH) - SignedDuration::from_secs(offset.map_or(0, Offset::seconds).into())
}

fn in_utc(since_epoch: SignedDuration) -> Time<'static> {
    let nanos = since_epoch.subsec_nanos();
    let (seconds, nanos) =
        (since_epoch.as_secs().saturating_sub((nanos < 0).into()), nanos.rem_euclid(1_000_000_000) as u32);
    Time { seconds, nanos, offset: 0, zone: "" }
}

pub(super) fn utc(since_epoch: SignedDuration, arena: &Arena) -> Value<'_> {
    Value::Time(arena.bump().alloc(in_utc(since_epoch)))
}

pub(super) fn since_epoch(length: SignedDuration, arena: &Arena) -> Answer<'_> {
    check_range(in_utc(length), arena)
}

#[inline]
pub(super) fn check_range<'a>(time: Time<'a>, arena: &'a Arena) -> Answer<'a> {
    if SECONDS_RANGE.contains(&time.seconds) { Ok(Value::Time(arena.bump().alloc(time))) } else { Err(OUT_OF_RANGE) }
}

/// A timestamp, a date, or either in ISO 8601. With no offset it is in UTC, and with no time it is midnight.
pub(crate) fn read<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Time<'a>, Failed<'a>> {
    match value {
        Value::String(text) => {
            Ok(Time { offset: 0, ..Time::parse_iso8601(text).ok_or("the string is not a timestamp")? })
        }
        _ => value.as_time().ok_or_else(|| expected("a timestamp", value, arena)),
    }
}

pub(crate) fn instant<'a>(value: Value<'a>, arena: &'a Arena) -> Answer<'a> {
    Ok(Value::Time(arena.bump().alloc(read(value, arena)?)))
}

/// The date of a timestamp in its own zone.
pub(crate) fn date<'a>(value: Value<'a>, arena: &'a Arena) -> Answer<'a> {
    read(value, arena)?.to_date().map(Value::Date).ok_or(OUT_OF_RANGE)
}

/// A date as the string `YYYY-MM-DD`, and any other value as it is.
pub(crate) fn format_date<'a>(value: Value<'a>, arena: &'a Arena) -> Value<'a> {
    if let Value::Date(_) = value { value.as_text(arena).map_or(value, Value::String) } else { value }
}

pub(super) fn zoned<'a>(value: Value<'a>, arena: &'a Arena) -> Result<ZonedDateTime, Failed<'a>> {
    let time = read(value, arena)?;
    Ok(to_timestamp(&time)?.to_zoned_datetime(get_zone(&time)))
}

pub(super) fn to_timestamp(time: &Time<'_>) -> Result<Timestamp, Failed<'static>> {
    Timestamp::new(time.seconds, time.nanos as i32).map_err(|_| OUT_OF_RANGE)
}

fn value_of<'a>(zoned: &ZonedDateTime, arena: &'a Arena) -> Value<'a> {
    let zone = arena.bump().alloc_str(zoned.time_zone().iana_name().unwrap_or_default());
    let time = Time { offset: zoned.offset().seconds(), zone, ..in_utc(zoned.timestamp().as_duration()) };
    Value::Time(arena.bump().alloc(time))
}

pub(crate) fn shift<'a>(value: Value<'a>, by: &Span, arena: &'a Arena) -> Answer<'a> {
    Ok(value_of(&zoned(value, arena)?.checked_add(by).map_err(|_| OUT_OF_RANGE)?, arena))
}

fn shift_date<'a>(value: Value<'a>, by: &Span, arena: &'a Arena) -> Answer<'a> {
    match value {
        Value::String(text) if text.len() == "2013-01-01".len() => date(shift(value, by, arena)?, arena),
        Value::Date(_) => date(shift(value, by, arena)?, arena),
        _ => Err("expected a date; TIMESTAMPADD and TIMESTAMPSUB take timestamps"),
    }
}

/// The arguments are a unit, a count and a time. `sign` multiplies the count.
fn prepare_addition(
    literals: &Literals<'_>,
    sign: i64,
    add: for<'a> fn(Value<'a>, &Span, &'a Arena) -> Answer<'a>,
) -> Preparation {
    let period = Parameter::new(literals, 0, Period::parse)?;
    wrap_closure(move |args, arena| {
        add(args[2], &period.get(args, arena)?.multiply(whole(args[1], arena)?.saturating_mul(sign))?, arena)
    })
}

/// A unit of time in SQL. A quarter is three of jiff's months.
#[derive(Clone, Copy)]
struct Period {
    unit: Unit,
    unit_count: i64,
}

impl Period {
    fn parse(name: &str, _: &Arena) -> Result<Self, InvalidArgument> {
        match Part::parse(name)? {
            Part::Unit(unit) => Ok(Self { unit, unit_count: 1 }),
            Part::Quarter => Ok(Self { unit: Unit::Month, unit_count: 3 }),
            _ => Err(refuse_unit()),
        }
    }

    fn multiply(self, factor: i64) -> Result<Span, Failed<'static>> {
        let (span, count) = (Span::new(), factor.saturating_mul(self.unit_count));
        match self.unit {
            Unit::Year => span.try_years(count),
            Unit::Month => span.try_months(count),
            Unit::Week => span.try_weeks(count),
            Unit::Day => span.try_days(count),
            Unit::Hour => span.try_hours(count),
            Unit::Minute => span.try_minutes(count),
            Unit::Second => span.try_seconds(count),
            _ => span.try_milliseconds(count),
        }
        .map_err(|_| OUT_OF_RANGE)
    }

    fn truncate(self, time: &ZonedDateTime) -> Result<ZonedDateTime, Failed<'static>> {
        let day = time.date();
        let start_of = |day: Result<civil::Date, jiff::Error>| day?.to_zoned_datetime(time.time_zone().clone());
        match self.unit {
            Unit::Year => start_of(Ok(day.first_of_year())),
            Unit::Month => {
                start_of(civil::Date::new(day.year(), day.month() - (day.month() - 1) % self.unit_count as i8, 1))
            }
            Unit::Week => start_of(day.checked_sub(Span::new().days(day.weekday().to_monday_zero_offset()))),
            Unit::Day => start_of(Ok(day)),
            unit => time.round(jiff::ZonedDateTimeRound::new().smallest(unit).mode(jiff::RoundMode::Trunc)),
        }
        .map_err(|_| OUT_OF_RANGE)
    }
}

fn refuse_unit() -> InvalidArgument {
    InvalidArgument::new("unknown unit of time")
        .help("the units are year, quarter, month, week, day, hour, minute, second and millisecond")
}

/// What `EXTRACT` can give.
#[derive(Clone, Copy)]
enum Part {
    Unit(Unit),
    Quarter,
    Epoch,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
}

impl Part {
    fn parse(name: &str) -> Result<Self, InvalidArgument> {
        Ok(match name.to_ascii_lowercase().trim_end_matches('s') {
            "year" => Self::Unit(Unit::Year),
            "quarter" => Self::Quarter,
            "month" => Self::Unit(Unit::Month),
            "week" => Self::Unit(Unit::Week),
            "day" => Self::Unit(Unit::Day),
            "hour" => Self::Unit(Unit::Hour),
            "minute" => Self::Unit(Unit::Minute),
            "second" => Self::Unit(Unit::Second),
            "millisecond" => Self::Unit(Unit::Millisecond),
            "epoch" => Self::Epoch,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            _ => return Err(refuse_unit()),
        })
    }

    #[inline]
    fn extract<'a>(self, value: Value<'a>, arena: &'a Arena) -> Answer<'a> {
        let time = read(value, arena)?;
        let (year, civil) = time.civil();
        Ok(Value::Int(match self {
            Self::Epoch => return float(time.seconds as f64 + f64::from(time.nanos) / 1e9),
            Self::Quarter => ((civil.month() + 2) / 3).into(),
            Self::DayOfWeek => civil.weekday().to_sunday_zero_offset().into(),
            Self::IsoDayOfWeek => civil.weekday().to_monday_one_offset().into(),
            Self::DayOfYear => civil.day_of_year().into(),
            Self::Unit(Unit::Year) => year,
            Self::Unit(Unit::Month) => civil.month().into(),
            Self::Unit(Unit::Week) => civil.date().iso_week_date().week().into(),
            Self::Unit(Unit::Day) => civil.day().into(),
            Self::Unit(Unit::Hour) => civil.hour().into(),
            Self::Unit(Unit::Minute) => civil.minute().into(),
            Self::Unit(Unit::Second) => civil.second().into(),
            Self::Unit(_) => civil.millisecond().into(),
        }))
    }
}
