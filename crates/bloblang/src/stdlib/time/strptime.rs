//! Reads timestamps in `strptime` formats.

use jiff::Span;
use jiff::civil::{Date, ISOWeekDate, Weekday};

use super::strftime::expansion;
use super::text::{MISMATCH, MONTHS, Parts, Scanner, WEEKDAYS};
use super::zone::Zone;
use crate::Time;

struct Reader<'a> {
    text: Scanner<'a>,
    parts: Parts<'a>,
    century: Option<i64>,
    /// The directive that gave a week, and its number.
    week: Option<(u8, i64)>,
    /// Days since Sunday.
    weekday: Option<i64>,
    has_week_year: bool,
    has_unix_time: bool,
}

pub(super) fn parse<'a>(text: &'a [u8], format: &[u8], default_zone: Option<&Zone>) -> Result<Time<'a>, &'static str> {
    let parts = Parts { year: 1900, ..Parts::default() };
    let mut reader = Reader {
        text: Scanner(text),
        parts,
        century: None,
        week: None,
        weekday: None,
        has_week_year: false,
        has_unix_time: false,
    };
    reader.format(format).filter(|()| reader.text.0.is_empty()).ok_or(MISMATCH)?;
    let parts = &mut reader.parts;
    if parts.is_afternoon == Some(true) {
        parts.hour += 12;
    }
    if let Some(century) = reader.century {
        parts.year = century * 100 + parts.year % 100;
    }
    reader.parts.on(reader.date().filter(|_| reader.parts.hour < 24), default_zone.filter(|_| !reader.has_unix_time))
}

impl Reader<'_> {
    fn format(&mut self, format: &[u8]) -> Option<()> {
        let mut format = Scanner(format);
        while let Some(byte) = format.0.split_off_first() {
            if *byte != b'%' {
                self.text.expect(*byte)?;
                continue;
            }
            match (format.take_while(|byte| *byte == b':').len(), *format.0.split_off_first()?) {
                (colons @ ..=2, b'z') => self.offset(colons)?,
                (0, letter) => self.directive(letter)?,
                _ => return None,
            }
        }
        Some(())
    }

    fn directive(&mut self, letter: u8) -> Option<()> {
        let (text, parts) = (&mut self.text, &mut self.parts);
        _ = matches!(letter, b'e' | b'k' | b'l') && text.eat(b' ');
        // The first week number says on which day a week starts, even where another follows it.
        self.weekday = self.weekday.or(matches!(letter, b'U' | b'V' | b'W').then_some(i64::from(letter != b'U')));
        self.has_week_year |= matches!(letter, b'G' | b'g');
        self.has_unix_time |= letter == b's';
        match letter {
            b'Y' | b'G' => parts.year = text.number(1, 4, 0..=9999)?,
            b'y' => parts.set_short_year(text.number(1, 2, 0..=99)?),
            b'g' => parts.year = 2000 + text.number(1, 2, 0..=99)?,
            b'C' => self.century = Some(text.number(1, 2, 0..=99)?),
            b'm' => parts.month = Some(text.number(1, 2, 1..=12)?),
            b'B' | b'b' | b'h' => parts.month = Some(text.name(&MONTHS, letter == b'B')? + 1),
            b'A' | b'a' => self.weekday = Some(text.name(&WEEKDAYS, letter == b'A')?),
            b'w' => self.weekday = Some(text.number(1, 1, 0..=6)?),
            b'u' => self.weekday = Some(text.number(1, 1, 1..=7)? % 7),
            b'V' | b'U' | b'W' => self.week = Some((letter, text.number(1, 2, i64::from(letter == b'V')..=53)?)),
            b'd' | b'e' => parts.day = Some(text.number(1, 2, 1..=31)?),
            b'j' => parts.day_of_year = Some(text.number(1, 3, 1..=366)?),
            b'H' | b'k' => parts.hour = text.number(1, 2, 0..=23)?,
            b'I' | b'l' => parts.hour = text.number(1, 2, 1..=12)? % 12,
            b'p' | b'P' => parts.is_afternoon = Some(text.name(&["AM", "PM"], true)? == 1),
            b'M' => parts.minute = text.number(1, 2, 0..=59)?,
            b'S' => parts.second = text.number(1, 2, 0..=60)?,
            b'f' => parts.nanos = text.nanos(1, 6)?,
            b's' => {
                let (year, at) =
                    Time { seconds: text.number(1, 10, 0..=i64::MAX)?, nanos: 0, offset: 0, zone: "" }.civil();
                (parts.year, parts.month, parts.day) = (year, Some(at.month().into()), Some(at.day().into()));
                (parts.hour, parts.minute, parts.second) = (at.hour().into(), at.minute().into(), at.second().into());
            }
            b'Z' => {
                let mut letters = Scanner(text.take_while(u8::is_ascii_uppercase));
                parts.zone = letters.zone_name().filter(|_| letters.0.is_empty())?;
            }
            b't' | b'n' => _ = text.take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r')).first()?,
            b'%' => text.expect(b'%')?,
            _ => self.format(expansion(letter)?)?,
        }
        Some(())
    }

    /// With no colons in the directive, the minutes and seconds may be left out, and colons are allowed.
    fn offset(&mut self, colons: usize) -> Option<()> {
        let text = &mut self.text;
        if text.eat(b'Z') {
            (self.parts.offset, self.parts.zone) = (Some(0), "UTC");
            return Some(());
        }
        let (sign, hours) = (text.sign()?, text.number(2, 2, 0..=23)?);
        let mut optional = |prefix: &[u8]| {
            let mut rest = Scanner(text.0.strip_prefix(prefix)?);
            let number = rest.number(2, 2, 0..=59)?;
            text.0 = rest.0;
            Some(number)
        };
        let (minutes, seconds) = match (colons, optional(b":")) {
            (0, None) => (optional(b"").unwrap_or(0), 0),
            (0, Some(minutes)) => (minutes, optional(b":").unwrap_or(0)),
            (1, minutes) => (minutes?, 0),
            (_, minutes) => (minutes?, optional(b":")?),
        };
        self.parts.offset = Some(sign * (hours * 3600 + minutes * 60 + seconds));
        Some(())
    }

    fn date(&self) -> Option<Date> {
        let (parts, year) = (&self.parts, self.parts.year as i16);
        match (parts.day, parts.day_of_year, self.week) {
            (Some(_), ..) | (None, None, None) => parts.calendar_date(),
            (None, Some(day), _) => parts.ordinal_date(day).filter(|_| !self.has_week_year),
            (None, None, Some((letter, _))) if self.has_week_year != (letter == b'V') => None,
            (None, None, Some((b'V', week))) => {
                let weekday = Weekday::from_sunday_zero_offset(self.weekday.unwrap_or(1) as i8).ok()?;
                Some(ISOWeekDate::new(year, week as i8, weekday).ok()?.date())
            }
            (None, None, Some((letter, week))) => {
                let (first_weekday, new_year) = (i64::from(letter == b'W'), Date::new(year, 1, 1).ok()?);
                let to_week_one = (first_weekday - i64::from(new_year.weekday().to_sunday_zero_offset())).rem_euclid(7);
                let into_week = self.weekday.map_or(0, |weekday| (weekday - first_weekday).rem_euclid(7));
                new_year.checked_add(Span::new().days(to_week_one + (week - 1) * 7 + into_week)).ok()
            }
        }
    }
}
