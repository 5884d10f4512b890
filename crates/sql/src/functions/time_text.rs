//! Functions that format and parse timestamps, with Java's patterns or `strftime` formats.

use catchment_value::{Arena, Time, Value};
use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};

use super::epoch::{convert_epoch_number, convert_seconds, to_unix_millis};
use super::java_pattern::{JavaPattern, MISMATCH};
use super::numbers::whole;
use super::parameter::{Parameter, get_string_literal};
use super::text::{read_bytes, string};
use super::time::{OUT_OF_RANGE, date, elapsed, instant, read, since_epoch, to_timestamp, utc, zoned};
use super::zones::{compile_zone, resolve_offset};
use super::{
    Answer, Builtin, Failed, InvalidArgument, Literals, Preparation, expected, hints, preparing, wrap_closure,
};

const INVALID_FORMAT: &str = "the format is not valid";
/// The form in which Flink holds a timestamp as a string.
const FLINK_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

type Convert = for<'a> fn(Value<'a>, &'a Arena) -> Answer<'a>;

pub(super) static FUNCTIONS: &[Builtin] = &[
    preparing(&["DATE_FORMAT", "FORMAT_DATE"], 2..=2, |literals| prepare_formatter(literals, read)),
    preparing(&["FORMAT_TIMESTAMP"], 2..=3, |literals| {
        if !has_strftime_format(literals)? {
            return prepare_formatter(literals, read);
        }
        wrap_closure(|args, arena| {
            let text = strtime::format(string(args[0], arena)?, &zoned(args[1], arena)?);
            Ok(Value::string_in(arena, &text.map_err(|_| INVALID_FORMAT)?))
        })
    }),
    preparing(&["TIMESTAMPTOSTRING"], 2..=3, |literals| {
        prepare_formatter(literals, |time, arena| read(convert_epoch_number(time, 3, arena)?, arena))
    }),
    preparing(&["PARSE_TIMESTAMP"], 2..=3, |literals| {
        if has_strftime_format(literals)? {
            wrap_closure(parse_strftime)
        } else {
            prepare_parser(literals, |time, _| Ok(time))
        }
    }),
    preparing(&["STRINGTOTIMESTAMP"], 2..=3, |literals| prepare_parser(literals, to_unix_millis)),
    preparing(&["TO_TIMESTAMP"], 1..=2, |literals| match literals {
        [_] => wrap_closure(|args, arena| convert_seconds(args[0], arena)),
        _ => prepare_parser(literals, |time, _| Ok(time)),
    }),
    preparing(&["TO_TIMESTAMP_LTZ"], 1..=3, |literals| {
        const INVALID_PRECISION: &str = "the precision must be 0 for seconds, 3 for milliseconds or 6 for microseconds";
        match literals {
            _ if literals.len() == 3 || get_string_literal(literals, 1).is_some() => {
                prepare_parser(literals, |time, _| Ok(time))
            }
            [_, Some(precision)] if !matches!(precision.as_i64(), Some(0 | 3 | 6)) => {
                Err(InvalidArgument::new(INVALID_PRECISION).with_index(1))
            }
            _ => wrap_closure(|args, arena| match args.get(1).map_or(Ok(3), |precision| whole(*precision, arena))? {
                precision @ (0 | 3 | 6) => convert_epoch_number(args[0], precision as u32, arena),
                _ => Err(INVALID_PRECISION),
            }),
        }
    }),
    preparing(&["TO_DATE", "PARSE_DATE"], 1..=2, |literals| {
        if let [_] = literals {
            return wrap_closure(|args, arena| date(args[0], arena));
        }
        let pattern = Parameter::new(literals, 1, JavaPattern::compile_for_parsing)?;
        wrap_closure(move |args, arena| {
            if args[0].as_time().is_some() {
                return date(args[0], arena);
            }
            let (local, _) = pattern.get(args, arena)?.parse(read_bytes(args[0], arena)?, &TimeZone::UTC)?;
            date(utc(elapsed(local, None), arena), arena)
        })
    }),
    // ksqlDB takes only a timestamp and gives milliseconds. Flink takes only a string and gives seconds.
    preparing(&["UNIX_TIMESTAMP"], 0..=2, |literals| match literals {
        [] => Err(hints::refuse_unix_timestamp()),
        [_] => wrap_closure(|args, arena| match args[0] {
            Value::String(text) if has_flink_form(text) => Ok(read(args[0], arena)?.seconds.into()),
            Value::String(_) => Err("the unit is ambiguous for a string not of the form yyyy-MM-dd HH:mm:ss; \
                 use UNIX_MILLIS or UNIX_SECONDS"),
            time => to_unix_millis(time, arena),
        }),
        _ => prepare_parser(literals, |time, arena| Ok(read(time, arena)?.seconds.into())),
    }),
    preparing(&["CONVERT_TZ"], 3..=3, prepare_zone_conversion),
];

fn has_flink_form(text: &[u8]) -> bool {
    text.get("yyyy-MM-dd".len()) == Some(&b' ')
}

/// Whether the first argument is a `strftime` format. Otherwise the second is a Java pattern.
fn has_strftime_format(literals: &Literals<'_>) -> Result<bool, InvalidArgument> {
    let is_pattern = |text: &str| !text.starts_with(|first: char| first.is_ascii_digit());
    match (get_string_literal(literals, 0), get_string_literal(literals, 1)) {
        _ if literals.len() == 3 => Ok(false),
        (Some(format), _) if format.contains('%') => {
            let trial = strtime::format(format, &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC));
            trial.map(|_| true).map_err(|_| InvalidArgument::new(INVALID_FORMAT).with_index(0))
        }
        (_, Some(second)) if is_pattern(second) => Ok(false),
        (Some(_), _) => Err(InvalidArgument::new("the first argument is not a strftime format")
            .help("a Java pattern ('yyyy-MM-dd') comes second, and a strftime format ('%Y-%m-%d') first")
            .with_index(0)),
        (None, _) => Ok(true),
    }
}

/// The arguments are a time, a Java pattern and an optional zone.
fn prepare_formatter(
    literals: &Literals<'_>,
    read_time: for<'a> fn(Value<'a>, &'a Arena) -> Result<Time<'a>, Failed<'a>>,
) -> Preparation {
    let pattern = Parameter::new(literals, 1, JavaPattern::compile)?;
    let zone = (literals.len() > 2).then(|| Parameter::new(literals, 2, compile_zone)).transpose()?;
    wrap_closure(move |args, arena| {
        let zone = zone.as_ref().map(|zone| zone.get(args, arena)).transpose()?;
        pattern.get(args, arena)?.format(read_time(args[0], arena)?, zone.as_deref(), arena).map(Value::String)
    })
}

/// The arguments are a string, a Java pattern and an optional zone. `convert` takes the timestamp.
fn prepare_parser(literals: &Literals<'_>, convert: Convert) -> Preparation {
    let pattern = Parameter::new(literals, 1, JavaPattern::compile_for_parsing)?;
    let zone = Parameter::with_default(literals, 2, "UTC", compile_zone)?;
    wrap_closure(move |args, arena| {
        // Flink's queries parse the result of `FROM_UNIXTIME`, which is already a timestamp here.
        if args[0].as_time().is_some() && args.len() == 2 {
            return convert(instant(args[0], arena)?, arena);
        }
        let (local, offset) = pattern.get(args, arena)?.parse(read_bytes(args[0], arena)?, &*zone.get(args, arena)?)?;
        convert(since_epoch(elapsed(local, Some(offset)), arena)?, arena)
    })
}

fn parse_strftime<'a>(args: &[Value<'a>], arena: &'a Arena) -> Answer<'a> {
    let parsed = strtime::parse(string(args[0], arena)?, string(args[1], arena)?).map_err(|_| MISMATCH)?;
    match parsed.to_zoned_datetime().map(|zoned| zoned.timestamp()).or_else(|_| parsed.to_timestamp()) {
        Ok(timestamp) => Ok(utc(timestamp.as_duration(), arena)),
        Err(_) if parsed.iana_time_zone().is_some() => Err(MISMATCH),
        Err(_) => Ok(utc(elapsed(parsed.to_datetime().map_err(|_| MISMATCH)?, parsed.offset()), arena)),
    }
}

/// Reads the first argument's clock time in one zone, and gives the clock time in another. A string stays a string.
fn prepare_zone_conversion(literals: &Literals<'_>) -> Preparation {
    let (source, target) = (Parameter::new(literals, 1, compile_zone)?, Parameter::new(literals, 2, compile_zone)?);
    let flink_pattern = JavaPattern::compile(FLINK_PATTERN, &Arena::new())?;
    wrap_closure(move |args, arena| {
        if let Value::Date(_) = args[0] {
            return Err(expected("a timestamp", args[0], arena));
        }
        let time = read(args[0], arena)?;
        let local = Offset::from_seconds(time.offset).map_err(|_| OUT_OF_RANGE)?.to_datetime(to_timestamp(&time)?);
        let source_offset = resolve_offset(&*source.get(args, arena)?, local);
        let timestamp = source_offset.to_timestamp(local).map_err(|_| OUT_OF_RANGE)?;
        let converted = since_epoch(elapsed(target.get(args, arena)?.to_datetime(timestamp), None), arena)?;
        match args[0] {
            Value::String(text) if has_flink_form(text) => {
                flink_pattern.format(read(converted, arena)?, None, arena).map(Value::String)
            }
            Value::String(_) => string(converted, arena).map(Value::from),
            _ => Ok(converted),
        }
    })
}
