//! The patterns of Java's `DateTimeFormatter`, such as `yyyy-MM-dd'T'HH:mm:ss.SSSXXX`, with English names.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

use catchment_bloblang::limits::MAX_PATTERN_BYTES;
use catchment_bloblang::stdlib::shared::{MONTHS, Scanner, WEEKDAYS, spelled, write_offset, write_padded};
use catchment_value::{Arena, Time};
use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};

use super::time::to_timestamp;
use super::zones::{find_zone, get_zone, read_offset, resolve_offset};
use super::{Failed, InvalidArgument};

pub(super) const MISMATCH: &str = "the string does not match the format";
const NO_SUCH_DATE: &str = "there is no such date";
const MAX_OPTIONAL_DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Year,
    TwoDigitYear,
    Quarter,
    Month,
    Day,
    DayOfYear,
    Hour,
    HourFromOne,
    HalfDayHour,
    HalfDayHourFromOne,
    Minute,
    Second,
}

impl Field {
    fn get_value(self, year: i64, local: DateTime) -> i64 {
        match self {
            Self::Year => year,
            Self::TwoDigitYear => year.rem_euclid(100),
            Self::Quarter => ((local.month() + 2) / 3).into(),
            Self::Month => local.month().into(),
            Self::Day => local.day().into(),
            Self::DayOfYear => local.day_of_year().into(),
            Self::Hour => local.hour().into(),
            Self::HourFromOne => ((local.hour() + 23) % 24 + 1).into(),
            Self::HalfDayHour => (local.hour() % 12).into(),
            Self::HalfDayHourFromOne => ((local.hour() + 11) % 12 + 1).into(),
            Self::Minute => local.minute().into(),
            Self::Second => local.second().into(),
        }
    }

    fn get_range(self) -> RangeInclusive<i64> {
        match self {
            Self::Year => 0..=9999,
            Self::TwoDigitYear => 0..=99,
            Self::Quarter => 1..=4,
            Self::Month | Self::HalfDayHourFromOne => 1..=12,
            Self::Day => 1..=31,
            Self::DayOfYear => 1..=366,
            Self::Hour => 0..=23,
            Self::HourFromOne => 1..=24,
            Self::HalfDayHour => 0..=11,
            Self::Minute | Self::Second => 0..=59,
        }
    }
}

#[derive(Clone)]
enum Item {
    Byte(u8),
    Number {
        field: Field,
        width: usize,
    },
    MonthName {
        is_long: bool,
    },
    WeekdayName {
        is_long: bool,
    },
    Meridiem,
    Fraction {
        width: usize,
    },
    /// `width` is 1 for `+02`, 2 for `+0200` and 3 for `+02:00`.
    Offset {
        width: usize,
        writes_z: bool,
    },
    ZoneAbbreviation,
    ZoneId,
    Optional(Vec<Self>),
}

impl Item {
    /// The item that `count` repetitions of `letter` stand for.
    fn from_letters(letter: char, count: usize) -> Option<Self> {
        let create_number = |field| Self::Number { field, width: count };
        Some(match (letter, count) {
            ('y' | 'u', 2) => create_number(Field::TwoDigitYear),
            ('y' | 'u', ..=4) => create_number(Field::Year),
            ('Q', ..=2) => create_number(Field::Quarter),
            ('M' | 'L', ..=2) => create_number(Field::Month),
            ('M' | 'L', ..=4) => Self::MonthName { is_long: count == 4 },
            ('d', ..=2) => create_number(Field::Day),
            ('D', ..=3) => create_number(Field::DayOfYear),
            ('E', ..=4) => Self::WeekdayName { is_long: count == 4 },
            ('a', ..=2) => Self::Meridiem,
            ('H', ..=2) => create_number(Field::Hour),
            ('k', ..=2) => create_number(Field::HourFromOne),
            ('K', ..=2) => create_number(Field::HalfDayHour),
            ('h', ..=2) => create_number(Field::HalfDayHourFromOne),
            ('m', ..=2) => create_number(Field::Minute),
            ('s', ..=2) => create_number(Field::Second),
            ('S', ..=9) => Self::Fraction { width: count },
            ('X' | 'x', ..=3) => Self::Offset { width: count, writes_z: letter == 'X' },
            ('Z', ..=3) => Self::Offset { width: 2, writes_z: false },
            ('Z', 5) => Self::Offset { width: 3, writes_z: true },
            ('z', ..=3) => Self::ZoneAbbreviation,
            ('V', 2) => Self::ZoneId,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub(super) struct JavaPattern(Vec<Item>);

impl JavaPattern {
    pub fn compile(source: &str, _: &Arena) -> Result<Self, InvalidArgument> {
        if source.len() > MAX_PATTERN_BYTES {
            return Err(InvalidArgument::new(&format!("the pattern is longer than {} KiB", MAX_PATTERN_BYTES >> 10)));
        }
        let items = compile_items(&mut source.chars().peekable(), 0)?;
        if !contains_item(&items, |item| !matches!(item, Item::Byte(_))) {
            return Err(InvalidArgument::new("the pattern names no part of a timestamp")
                .help("write a Java pattern, such as 'yyyy-MM-dd HH:mm:ss'"));
        }
        Ok(Self(items))
    }

    /// Also refuses a pattern that cannot determine the hour.
    pub fn compile_for_parsing(source: &str, arena: &Arena) -> Result<Self, InvalidArgument> {
        let pattern = Self::compile(source, arena)?;
        if contains_item(&pattern.0, |item| {
            matches!(item, Item::Number { field: Field::HalfDayHour | Field::HalfDayHourFromOne, .. })
        }) && !contains_item(&pattern.0, |item| matches!(item, Item::Meridiem))
        {
            return Err(InvalidArgument::new("the pattern has a 12-hour clock without AM or PM")
                .help("write HH for the hours 0 to 23, or add the letter a"));
        }
        Ok(pattern)
    }

    /// Writes `time` in `zone`, or else in its own zone.
    pub fn format<'a>(
        &self,
        mut time: Time<'_>,
        zone: Option<&TimeZone>,
        arena: &'a Arena,
    ) -> Result<&'a [u8], Failed<'a>> {
        if let Some(zone) = zone {
            time.offset = zone.to_offset(to_timestamp(&time)?).seconds();
        }
        // `MAX_PATTERN_BYTES` bounds the length of the result.
        arena.build_unmetered(|output| write_items(&self.0, &time, zone, output))
    }

    /// The local time in `text`, and its offset: the one in `text`, or else that of `default_zone`.
    pub fn parse(&self, text: &[u8], default_zone: &TimeZone) -> Result<(DateTime, Offset), Failed<'static>> {
        let (mut scanner, mut parsed) = (Scanner(text), ParsedFields::default());
        parsed.read_items(&self.0, &mut scanner).filter(|()| scanner.0.is_empty()).ok_or(MISMATCH)?;
        let local = parsed.resolve_local_time().ok_or(NO_SUCH_DATE)?;
        let offset = match (parsed.offset, parsed.zone_name) {
            (Some(offset), _) => offset,
            (None, None) => resolve_offset(default_zone, local),
            (None, Some(name)) => {
                let is_abbreviation =
                    name.bytes().all(|byte| byte.is_ascii_alphabetic()) && !matches!(name, "UTC" | "GMT" | "Z");
                let zone = find_zone(name).filter(|_| !is_abbreviation);
                resolve_offset(&zone.ok_or("the string has an unknown time zone, or an ambiguous abbreviation")?, local)
            }
        };
        Ok((local, offset))
    }
}

fn contains_item(items: &[Item], predicate: fn(&Item) -> bool) -> bool {
    items
        .iter()
        .any(|item| if let Item::Optional(inner) = item { contains_item(inner, predicate) } else { predicate(item) })
}

/// Compiles up to the `]` that closes an optional section, or to the end.
fn compile_items(source: &mut Peekable<Chars<'_>>, depth: usize) -> Result<Vec<Item>, InvalidArgument> {
    let (mut items, mut is_quoted) = (Vec::new(), false);
    let push_literal = |items: &mut Vec<Item>, character: char| {
        items.extend(character.encode_utf8(&mut [0; 4]).bytes().map(Item::Byte))
    };
    while let Some(character) = source.next() {
        match character {
            '\'' if source.next_if_eq(&'\'').is_none() => is_quoted = !is_quoted,
            _ if is_quoted => push_literal(&mut items, character),
            '[' if depth < MAX_OPTIONAL_DEPTH => items.push(Item::Optional(compile_items(source, depth + 1)?)),
            ']' if depth > 0 => break,
            '[' | ']' => {
                return Err(InvalidArgument::new("the pattern's brackets are unbalanced, or nested too deeply"));
            }
            '%' if source.peek().is_some_and(char::is_ascii_alphabetic) => {
                return Err(InvalidArgument::new("expected a Java pattern, but found a strftime format").help(
                    "write a pattern such as 'yyyy-MM-dd'; FORMAT_TIMESTAMP and PARSE_TIMESTAMP take a strftime \
                     format as their first argument",
                ));
            }
            'a'..='z' | 'A'..='Z' => {
                let count = 1 + std::iter::from_fn(|| source.next_if_eq(&character)).count();
                items.push(Item::from_letters(character, count).ok_or_else(|| refuse_letters(character, count))?);
            }
            _ => push_literal(&mut items, character),
        }
    }
    if is_quoted { Err(InvalidArgument::new("the pattern has an unclosed quote")) } else { Ok(items) }
}

fn refuse_letters(letter: char, count: usize) -> InvalidArgument {
    let help = match letter {
        'Y' => "Y is the week-based year, which differs from the year around 1 January; write yyyy",
        'T' => "put literal letters in quotes, which SQL doubles: 'yyyy-MM-dd''T''HH:mm:ss'",
        _ => "the letters are y u Q M L d D E a H k K h m s S X x Z z and VV; put literal letters in quotes",
    };
    InvalidArgument::new("the pattern has unsupported letters")
        .with_excerpt(&letter.to_string().repeat(count.min(10)))
        .help(help)
}

fn write_items(
    items: &[Item],
    time: &Time<'_>,
    zone: Option<&TimeZone>,
    output: &mut Vec<u8>,
) -> Result<(), Failed<'static>> {
    let (year, local) = time.civil();
    let resolve_zone = || zone.cloned().unwrap_or_else(|| get_zone(time));
    for item in items {
        match *item {
            Item::Byte(byte) => output.push(byte),
            Item::Number { field, width } => write_padded(output, field.get_value(year, local), width, b'0'),
            Item::MonthName { is_long } => output.extend(spelled(MONTHS[local.month() as usize - 1], is_long)),
            Item::WeekdayName { is_long } => {
                output.extend(spelled(WEEKDAYS[local.weekday().to_sunday_zero_offset() as usize], is_long))
            }
            Item::Meridiem => output.extend(if local.hour() < 12 { b"AM" } else { b"PM" }),
            Item::Fraction { width } => {
                write_padded(output, (time.nanos / 10_u32.pow(9 - width as u32)).into(), width, b'0')
            }
            Item::Offset { writes_z: true, .. } if time.offset == 0 => output.push(b'Z'),
            Item::Offset { width: 1, .. } if time.offset % 3600 == 0 => write_offset(output, time.offset, 1, false),
            Item::Offset { width, .. } => write_offset(output, time.offset, 2, width == 3),
            Item::ZoneAbbreviation => {
                output.extend(resolve_zone().to_offset_info(to_timestamp(time)?).abbreviation().as_bytes())
            }
            Item::ZoneId => match resolve_zone().iana_name() {
                Some(name) => output.extend(name.as_bytes()),
                None => write_offset(output, time.offset, 2, true),
            },
            Item::Optional(ref inner) => write_items(inner, time, zone, output)?,
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct ParsedFields<'t> {
    /// Indexed by [`Field`], whose last variant is `Second`.
    numbers: [Option<i64>; Field::Second as usize + 1],
    weekday: Option<i64>,
    is_afternoon: Option<bool>,
    nanos: u32,
    offset: Option<Offset>,
    zone_name: Option<&'t str>,
}

impl<'t> ParsedFields<'t> {
    fn read_items(&mut self, items: &[Item], scanner: &mut Scanner<'t>) -> Option<()> {
        for item in items {
            match *item {
                Item::Byte(byte) => scanner.expect(byte)?,
                Item::Number { field, width } => {
                    let range = field.get_range();
                    let max_width = width.max(range.end().ilog10() as usize + 1);
                    self.set_number(field, scanner.number(width, max_width, range)?)?;
                }
                Item::MonthName { is_long } => self.set_number(Field::Month, scanner.name(&MONTHS, is_long)? + 1)?,
                Item::WeekdayName { is_long } => self.weekday = Some(scanner.name(&WEEKDAYS, is_long)?),
                Item::Meridiem => self.is_afternoon = Some(scanner.name(&["AM", "PM"], true)? == 1),
                Item::Fraction { width } => self.nanos = scanner.nanos(width, width)?,
                Item::Offset { .. } => self.offset = Some(read_offset(scanner)?),
                Item::ZoneAbbreviation | Item::ZoneId => {
                    let name = scanner.take_while(|byte| byte.is_ascii_alphanumeric() || b"/_+-:".contains(byte));
                    self.zone_name = Some(str::from_utf8(name).ok().filter(|name| !name.is_empty())?);
                }
                Item::Optional(ref inner) => {
                    let checkpoint = (*self, scanner.0);
                    if self.read_items(inner, scanner).is_none() {
                        (*self, scanner.0) = checkpoint;
                    }
                }
            }
        }
        Some(())
    }

    /// Fails if the field has another value already, as the minute has under the mistaken pattern `yyyy-mm-dd HH:mm`.
    fn set_number(&mut self, field: Field, value: i64) -> Option<()> {
        (*self.numbers[field as usize].get_or_insert(value) == value).then_some(())
    }

    /// Absent fields are those of 1970-01-01T00:00:00. Fails if fields contradict each other.
    fn resolve_local_time(&self) -> Option<DateTime> {
        use Field::*;
        let get = |field: Field| self.numbers[field as usize];
        let year = get(Year).or(get(TwoDigitYear).map(|year| 2000 + year)).unwrap_or(1970);
        let month = get(Month).or(get(Quarter).map(|quarter| quarter * 3 - 2)).unwrap_or(1);
        let date = match get(DayOfYear) {
            Some(day) => Date::new(year as i16, 1, 1).ok()?.with().day_of_year(day as i16).build().ok()?,
            None => Date::new(year as i16, month as i8, get(Day).unwrap_or(1) as i8).ok()?,
        };
        let half_day_hour = get(HalfDayHour).or(get(HalfDayHourFromOne)).unwrap_or(0) % 12;
        let hour =
            get(Hour).or(get(HourFromOne)).unwrap_or(half_day_hour + 12 * i64::from(self.is_afternoon == Some(true)))
                % 24;
        let local =
            date.at(hour as i8, get(Minute).unwrap_or(0) as i8, get(Second).unwrap_or(0) as i8, self.nanos as i32);
        let is_consistent = [Quarter, Month, Day]
            .into_iter()
            .all(|field| get(field).is_none_or(|value| value == field.get_value(year, local)))
            && self.weekday.is_none_or(|weekday| weekday == i64::from(date.weekday().to_sunday_zero_offset()))
            && self.is_afternoon.is_none_or(|is_afternoon| is_afternoon == (hour >= 12));
        is_consistent.then_some(local)
    }
}
