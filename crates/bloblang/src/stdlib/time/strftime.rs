//! Writes timestamps in `strftime` formats, with the flags and widths of GNU's.

use jiff::civil::DateTime;

use super::layout::write_offset;
use super::text::{MONTHS, Scanner, WEEKDAYS, spelled, write_padded};
use super::zone::abbreviation;
use crate::{Arena, Time};
use catchment_value::Fallible;

/// The format that a directive such as `%F` is short for.
pub(super) fn expansion(letter: u8) -> Option<&'static [u8]> {
    Some(match letter {
        b'c' => b"%a %b %e %H:%M:%S %Y",
        b'+' => b"%a %b %e %H:%M:%S %Z %Y",
        b'F' => b"%Y-%m-%d",
        b'D' | b'x' => b"%m/%d/%y",
        b'v' => b"%e-%b-%Y",
        b'T' | b'X' => b"%H:%M:%S",
        b'r' => b"%I:%M:%S %p",
        b'R' => b"%H:%M",
        _ => return None,
    })
}

/// What stands between `%` and a directive's letter.
#[derive(Clone, Copy, Default)]
struct Flags {
    /// `-`, `_` or `0`.
    padding: Option<u8>,
    width: usize,
    is_upper: bool,
    swaps_case: bool,
    colons: usize,
}

impl Flags {
    fn read(mut self, format: &mut Scanner<'_>) -> Self {
        while let Some(&flag) = format.0.first() {
            match flag {
                b'-' | b'_' | b'0' => self.padding = Some(flag),
                b'^' => self.is_upper = true,
                b'#' => self.swaps_case = true,
                b'1'..=b'9' => {
                    let digits = format.take_while(u8::is_ascii_digit).iter();
                    self.width = digits.fold(0, |width, digit| (width * 10 + usize::from(digit - b'0')).min(1024));
                    self.padding = self.padding.map(|flag| if flag == b'-' { b'_' } else { flag });
                    continue;
                }
                _ => break,
            }
            format.eat(flag);
        }
        self.colons = format.take_while(|byte| *byte == b':').len();
        self
    }

    fn filler(self, usual: u8) -> Option<u8> {
        match self.padding {
            Some(b'-') => None,
            Some(b'_') => Some(b' '),
            flag => Some(flag.unwrap_or(usual)),
        }
    }

    fn number(self, out: &mut Vec<u8>, number: i64, width: usize, usual: u8) {
        let width = self.filler(usual).map_or(0, |_| width.saturating_sub(usize::from(number < 0)));
        write_padded(out, number, width, self.filler(usual).unwrap_or(usual));
    }

    fn pad(self, out: &mut Vec<u8>, text: &[u8]) {
        if let Some(filler) = self.filler(b' ') {
            out.resize(out.len() + self.width.saturating_sub(text.len()), filler);
        }
        out.extend_from_slice(text);
    }

    fn word(self, out: &mut Vec<u8>, word: &[u8]) {
        self.pad(out, word);
        let start = out.len() - word.len();
        if self.swaps_case && !word.iter().any(u8::is_ascii_lowercase) {
            out[start..].make_ascii_lowercase();
        } else if self.swaps_case || self.is_upper {
            out[start..].make_ascii_uppercase();
        }
    }

    fn offset(self, out: &mut Vec<u8>, offset: i32) {
        let parts = match self.colons {
            3 if offset % 3600 == 0 => 1,
            3 if offset % 60 == 0 => 2,
            0 | 1 => 2,
            _ => 3,
        };
        let mut text = Vec::new();
        write_offset(&mut text, offset, parts, self.colons > 0);
        let width = self.width.max(text.len());
        if self.filler(b'0') != Some(b'0') && text[1] == b'0' {
            text.remove(1);
        }
        let zeros = if self.filler(b'0') == Some(b'0') { width - text.len() } else { 0 };
        text.splice(1..1, std::iter::repeat_n(b'0', zeros));
        Self { width, ..self }.pad(out, &text);
    }
}

pub(super) fn write(time: &Time<'_>, format: &[u8], arena: &Arena, out: &mut Vec<u8>) -> Fallible<'static, ()> {
    let (year, at) = time.civil();
    Writer { time, year, at, arena }.format(format, Flags::default(), out)
}

struct Writer<'w> {
    time: &'w Time<'w>,
    year: i64,
    at: DateTime,
    arena: &'w Arena,
}

impl Writer<'_> {
    fn format(&self, format: &[u8], inherited: Flags, out: &mut Vec<u8>) -> Fallible<'static, ()> {
        let mut format = Scanner(format);
        loop {
            out.extend_from_slice(format.take_while(|byte| *byte != b'%'));
            let start = format.0;
            if !format.eat(b'%') {
                return Ok(());
            }
            let flags = inherited.read(&mut format);
            let letter = format.0.first().copied().filter(|letter| flags.colons == 0 || *letter == b'z');
            letter.map(|letter| format.eat(letter));
            if let Some(longer) = letter.and_then(expansion) {
                self.format(longer, Flags { is_upper: flags.is_upper, ..Flags::default() }, out)?;
            } else if letter
                .filter(|_| flags.colons <= 3)
                .and_then(|letter| self.directive(letter, flags, out))
                .is_none()
            {
                flags.pad(out, &start[..start.len() - format.0.len()]);
            }
            self.arena.check_byte_length(out.len())?;
        }
    }

    fn directive(&self, letter: u8, flags: Flags, out: &mut Vec<u8>) -> Option<()> {
        let (at, weekday) = (self.at, || self.at.weekday().to_sunday_zero_offset());
        let meridiem = if at.hour() < 12 { b"AM" } else { b"PM" };
        match letter {
            b'B' | b'b' | b'h' => flags.word(out, spelled(MONTHS[at.month() as usize - 1], letter == b'B')),
            b'A' | b'a' => flags.word(out, spelled(WEEKDAYS[weekday() as usize], letter == b'A')),
            b'p' => flags.word(out, meridiem),
            b'P' => Flags { swaps_case: !flags.is_upper && !flags.swaps_case, ..flags }.word(out, meridiem),
            b'Z' if !self.time.zone.is_empty() => flags.word(out, abbreviation(self.time).as_bytes()),
            b'Z' | b'z' => flags.offset(out, self.time.offset),
            b't' => flags.pad(out, b"\t"),
            b'n' => flags.pad(out, b"\n"),
            b'%' => flags.pad(out, b"%"),
            _ => {
                let (number, usual_width) = self.number(letter)?;
                let width = if flags.width > 0 && usual_width > 3 { flags.width } else { flags.width.max(usual_width) };
                flags.number(out, number, width, if b"ekls".contains(&letter) { b' ' } else { b'0' });
            }
        }
        Some(())
    }

    /// The value of a numeric directive, and its usual width.
    fn number(&self, letter: u8) -> Option<(i64, usize)> {
        let (at, year) = (self.at, self.year);
        let week_year = || year + i64::from(at.date().iso_week_date().year() - at.year());
        let week = |days_into_week: i8| (i64::from(at.day_of_year()) + 6 - i64::from(days_into_week)) / 7;
        Some(match letter {
            b'Y' => (year, 4),
            b'y' => (year % 100, 2),
            b'C' => (year / 100, 2),
            b'G' => (week_year(), 4),
            b'g' => (week_year() % 100, 2),
            b'm' => (at.month().into(), 2),
            b'd' | b'e' => (at.day().into(), 2),
            b'j' => (at.day_of_year().into(), 3),
            b'w' => (at.weekday().to_sunday_zero_offset().into(), 0),
            b'u' => (at.weekday().to_monday_one_offset().into(), 0),
            b'V' => (at.date().iso_week_date().week().into(), 2),
            b'U' => (week(at.weekday().to_sunday_zero_offset()), 2),
            b'W' => (week(at.weekday().to_monday_zero_offset()), 2),
            b'H' | b'k' => (at.hour().into(), 2),
            b'I' | b'l' => (((at.hour() + 11) % 12 + 1).into(), 2),
            b'M' => (at.minute().into(), 2),
            b'S' => (at.second().into(), 2),
            b's' => (self.time.seconds, 0),
            b'f' => ((self.time.nanos / 1000).into(), 6),
            _ => return None,
        })
    }
}
