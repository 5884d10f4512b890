//! What Go's layouts, `strftime` formats and SQL's Java patterns share: names, numbers and offsets in text.

use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime};

use super::zone::{LOCAL, Zone, wall_seconds};
use crate::Time;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub(super) const MISMATCH: &str = "the text does not match the format";
pub(super) const NO_SUCH_DATE: &str = "there is no such date";

/// A name, or its first three letters.
pub fn spelled(name: &str, is_long: bool) -> &[u8] {
    if is_long { name.as_bytes() } else { &name.as_bytes()[..3] }
}

/// Writes `number` in at least `width` digits.
pub fn write_padded(out: &mut Vec<u8>, number: i64, width: usize, padding: u8) {
    if width == 2 && padding == b'0' && (0..100).contains(&number) {
        return out.extend_from_slice(&[b'0' + number as u8 / 10, b'0' + number as u8 % 10]);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number.unsigned_abs());
    out.extend((number < 0).then_some(b'-'));
    out.resize(out.len() + width.saturating_sub(digits.len()), padding);
    out.extend_from_slice(digits.as_bytes());
}

/// The text that is still to be read.
pub struct Scanner<'a>(pub &'a [u8]);

impl<'a> Scanner<'a> {
    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.0.first() == Some(&byte);
        if is_next {
            self.0 = &self.0[1..];
        }
        is_next
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8) -> Option<()> {
        self.eat(byte).then_some(())
    }

    pub fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        taken
    }

    /// Reads a number in `range` that has `least` to `most` digits.
    #[inline(always)]
    pub fn number(&mut self, least: usize, most: usize, range: RangeInclusive<i64>) -> Option<i64> {
        let (mut number, mut length) = (0, 0);
        while length < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(length)
        {
            (number, length) = (number * 10 + i64::from(digit - b'0'), length + 1);
        }
        self.0 = &self.0[length..];
        (length >= least && range.contains(&number)).then_some(number)
    }

    /// Reads `least` to `most` digits of a fraction, as nanoseconds.
    pub fn nanos(&mut self, least: usize, most: usize) -> Option<u32> {
        let length = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let nanos =
            Scanner(self.0).number(0, length.min(9), 0..=i64::MAX)? as u32 * 10_u32.pow(9 - length.min(9) as u32);
        self.0 = &self.0[length..];
        (length >= least).then_some(nanos)
    }

    /// Reads one of `names` in any case, and gives its place.
    pub fn name(&mut self, names: &[&str], is_long: bool) -> Option<i64> {
        names.iter().zip(0..).find_map(|(name, place)| {
            let name = spelled(name, is_long);
            self.0 = self.0.split_at_checked(name.len()).filter(|(head, _)| head.eq_ignore_ascii_case(name))?.1;
            Some(place)
        })
    }

    pub fn sign(&mut self) -> Option<i64> {
        if self.eat(b'-') { Some(-1) } else { self.eat(b'+').then_some(1) }
    }

    /// Reads the abbreviation of a zone: `CET`, `CEST`, `GMT+2`, `-03`.
    pub(super) fn zone_name(&mut self) -> Option<&'a str> {
        let hours = |text| {
            let mut rest = Scanner(text);
            rest.sign().and_then(|_| rest.number(1, 18, 0..=23)).map_or(0, |_| text.len() - rest.0.len())
        };
        let length = match (self.0, self.0.iter().take_while(|byte| byte.is_ascii_uppercase()).count()) {
            ([b'C', b'h', b'S', b'T', ..] | [b'M', b'e', b'S', b'T', ..] | [b'W', b'I', b'T', b'A', ..], ..=4) => 4,
            ([b'G', b'M', b'T', rest @ ..], _) => 3 + hours(rest),
            ([b'U', b'T', b'C', ..], _) | (_, 3) => 3,
            (text, letters @ (4 | 5)) if text[letters - 1] == b'T' => letters,
            (text @ [_, _, _, ..], _) => hours(text),
            _ => 0,
        };
        let name;
        (name, self.0) = self.0.split_at(length);
        str::from_utf8(name).ok().filter(|name| !name.is_empty())
    }
}

/// The parts of a timestamp that parsing has found.
#[derive(Default)]
pub(super) struct Parts<'a> {
    pub(super) year: i64,
    pub(super) month: Option<i64>,
    pub(super) day: Option<i64>,
    pub(super) day_of_year: Option<i64>,
    pub(super) hour: i64,
    pub(super) minute: i64,
    pub(super) second: i64,
    pub(super) nanos: u32,
    pub(super) is_afternoon: Option<bool>,
    pub(super) offset: Option<i64>,
    pub(super) zone: &'a str,
}

impl<'a> Parts<'a> {
    pub(super) fn set_short_year(&mut self, year: i64) {
        self.year = year + if year < 69 { 2000 } else { 1900 };
    }

    #[inline(always)]
    pub(super) fn calendar_date(&self) -> Option<Date> {
        Date::new(self.year as i16, self.month.unwrap_or(1) as i8, self.day.unwrap_or(1) as i8).ok()
    }

    pub(super) fn ordinal_date(&self, day: i64) -> Option<Date> {
        Date::new(self.year as i16, 1, 1).ok()?.with().day_of_year(day as i16).build().ok()
    }

    /// The time of day that was read, on `date`. It is local to `default_zone` if the text had no zone.
    #[inline(always)]
    pub(super) fn on(&self, date: Option<Date>, default_zone: Option<&Zone>) -> Result<Time<'a>, &'static str> {
        let midnight = wall_seconds(DateTime::from(date.ok_or(NO_SUCH_DATE)?));
        let mut wall = midnight + self.hour * 3600 + self.minute * 60 + self.second;
        if let (None, "", Some(zone)) = (self.offset, self.zone, default_zone) {
            wall = zone.resolve_local_time(wall);
        }
        let (offset, zone) = match (self.offset, self.zone) {
            (Some(offset), zone) => (offset, zone),
            (None, "" | "UTC") => (0, "UTC"),
            (None, "GMT") => (0, "GMT"),
            (None, _) => return Err("a zone name other than UTC or GMT is ambiguous without a numeric offset"),
        };
        Ok(Time { seconds: wall - offset, nanos: self.nanos, offset: offset as i32, zone })
    }
}

/// `time` in the machine's zone if it has that zone's offset and names no other, as Go's parser gives it.
pub(super) fn local_if_alike(time: Time<'_>) -> Time<'_> {
    let local = time.zone.is_empty().then(|| LOCAL.at(time.seconds, time.nanos));
    local.filter(|local| local.offset == time.offset).unwrap_or(time)
}
