//! Go's time layouts, which spell out the instant `Mon Jan 2 15:04:05 MST 2006`.

use std::sync::LazyLock;

use super::text::{MISMATCH, MONTHS, Parts, Scanner, WEEKDAYS, local_if_alike, spelled, write_padded};
use super::zone::Zone;
use super::zone::abbreviation;
use crate::Time;

pub(super) const RFC_3339: &str = "2006-01-02T15:04:05.999999999Z07:00";
pub(super) static RFC_3339_LAYOUT: LazyLock<Layout> = LazyLock::new(|| Layout::new(RFC_3339.as_bytes()));

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    None,
    Zeros,
    Spaces,
}

#[derive(Clone, Copy)]
enum Item {
    Byte(u8),
    /// A run of spaces, which matches a run of any length.
    Spaces(u32),
    Year,
    ShortYear,
    Month(Padding),
    MonthName {
        is_long: bool,
    },
    Weekday {
        is_long: bool,
    },
    Day(Padding),
    DayOfYear(Padding),
    Hour,
    Hour12(Padding),
    Minute(Padding),
    /// Unless a later item reads the fraction, this one takes any that it finds.
    Second {
        padding: Padding,
        takes_fraction: bool,
    },
    Fraction {
        separator: u8,
        digits: u16,
        is_trimmed: bool,
    },
    Meridiem([&'static str; 2]),
    Offset {
        allows_z: bool,
        parts: u8,
        has_colons: bool,
    },
    ZoneName,
}

/// Where one spelling starts another, the longer comes first.
const SPELLINGS: [(&str, Item); 23] = [
    ("2006", Item::Year),
    ("01", Item::Month(Padding::Zeros)),
    ("02", Item::Day(Padding::Zeros)),
    ("15", Item::Hour),
    ("03", Item::Hour12(Padding::Zeros)),
    ("04", Item::Minute(Padding::Zeros)),
    ("05", Item::Second { padding: Padding::Zeros, takes_fraction: true }),
    ("06", Item::ShortYear),
    ("002", Item::DayOfYear(Padding::Zeros)),
    ("1", Item::Month(Padding::None)),
    ("2", Item::Day(Padding::None)),
    ("3", Item::Hour12(Padding::None)),
    ("4", Item::Minute(Padding::None)),
    ("5", Item::Second { padding: Padding::None, takes_fraction: true }),
    ("_2", Item::Day(Padding::Spaces)),
    ("__2", Item::DayOfYear(Padding::Spaces)),
    ("January", Item::MonthName { is_long: true }),
    ("Jan", Item::MonthName { is_long: false }),
    ("Monday", Item::Weekday { is_long: true }),
    ("Mon", Item::Weekday { is_long: false }),
    ("MST", Item::ZoneName),
    ("PM", Item::Meridiem(["AM", "PM"])),
    ("pm", Item::Meridiem(["am", "pm"])),
];

const OFFSETS: [(&str, u8); 5] = [("070000", 3), ("07:00:00", 3), ("0700", 2), ("07:00", 2), ("07", 1)];

/// The item that starts `layout`, if it is not plain text, and its length.
fn field(layout: &[u8]) -> Option<(Item, usize)> {
    match *layout {
        [b' ', ..] => {
            let length = Scanner(layout).take_while(|byte| *byte == b' ').len();
            Some((Item::Spaces(length as u32), length))
        }
        [separator @ (b'.' | b','), digit @ (b'0' | b'9'), ..] => {
            let length = 1 + Scanner(&layout[1..]).take_while(|byte| *byte == digit).len();
            let item = Item::Fraction { separator, digits: (length - 1).min(4095) as u16, is_trimmed: digit == b'9' };
            (!layout.get(length).is_some_and(u8::is_ascii_digit)).then_some((item, length))
        }
        [first @ (b'-' | b'Z'), ref rest @ ..] => {
            let &(spelling, parts) = OFFSETS.iter().find(|(spelling, _)| rest.starts_with(spelling.as_bytes()))?;
            Some((
                Item::Offset { allows_z: first == b'Z', parts, has_colons: spelling.contains(':') },
                1 + spelling.len(),
            ))
        }
        [b'_', b'2', b'0', b'0', b'6', ..] => None,
        _ => {
            let &(spelling, item) = SPELLINGS.iter().find(|(spelling, _)| layout.starts_with(spelling.as_bytes()))?;
            let is_other_word = matches!(spelling, "Jan" | "Mon") && layout.get(3).is_some_and(u8::is_ascii_lowercase);
            (!is_other_word).then_some((item, spelling.len()))
        }
    }
}

/// A compiled layout.
pub(in crate::stdlib) struct Layout(Vec<Item>);

impl Layout {
    pub(in crate::stdlib) fn new(mut layout: &[u8]) -> Self {
        let mut items = Vec::new();
        while let Some(&first) = layout.first() {
            let (item, length) = field(layout).unwrap_or((Item::Byte(first), 1));
            if let Item::Fraction { .. } = item
                && let Some(Item::Second { takes_fraction, .. }) =
                    items.iter_mut().rfind(|item| !matches!(item, Item::Byte(_) | Item::Spaces(_)))
            {
                *takes_fraction = false;
            }
            items.push(item);
            layout = &layout[length..];
        }
        Self(items)
    }

    pub(in crate::stdlib) fn parse<'a>(&self, text: &'a [u8]) -> Result<Time<'a>, &'static str> {
        self.parse_in_zone(text, None)
    }

    pub(super) fn parse_in_zone<'a>(
        &self,
        text: &'a [u8],
        default_zone: Option<&Zone>,
    ) -> Result<Time<'a>, &'static str> {
        let (mut text, mut parts) = (Scanner(text), Parts::default());
        for item in &self.0 {
            item.read(&mut text, &mut parts).ok_or(MISMATCH)?;
        }
        if !text.0.is_empty() {
            return Err(MISMATCH);
        }
        match parts.is_afternoon {
            Some(true) if parts.hour < 12 => parts.hour += 12,
            Some(false) if parts.hour == 12 => parts.hour = 0,
            _ => {}
        }
        let date = match parts.day_of_year {
            None => parts.calendar_date(),
            Some(day) => parts.ordinal_date(day).filter(|date| {
                parts.month.is_none_or(|month| month == i64::from(date.month()))
                    && parts.day.is_none_or(|day| day == i64::from(date.day()))
            }),
        };
        parts.on(date, default_zone).map(local_if_alike)
    }

    pub(in crate::stdlib) fn write(&self, time: &Time<'_>, out: &mut Vec<u8>) {
        let (year, at) = time.civil();
        let padded = |out: &mut Vec<u8>, number: i64, width, padding| match padding {
            Padding::None => write_padded(out, number, 0, b'0'),
            Padding::Zeros => write_padded(out, number, width, b'0'),
            Padding::Spaces => write_padded(out, number, width, b' '),
        };
        for item in &self.0 {
            match *item {
                Item::Byte(byte) => out.push(byte),
                Item::Spaces(count) => out.resize(out.len() + count as usize, b' '),
                Item::Year => write_padded(out, year, 4, b'0'),
                Item::ShortYear => write_padded(out, year.abs() % 100, 2, b'0'),
                Item::Month(padding) => padded(out, at.month().into(), 2, padding),
                Item::MonthName { is_long } => out.extend(spelled(MONTHS[at.month() as usize - 1], is_long)),
                Item::Weekday { is_long } => {
                    out.extend(spelled(WEEKDAYS[at.weekday().to_sunday_zero_offset() as usize], is_long));
                }
                Item::Day(padding) => padded(out, at.day().into(), 2, padding),
                Item::DayOfYear(padding) => padded(out, at.day_of_year().into(), 3, padding),
                Item::Hour => write_padded(out, at.hour().into(), 2, b'0'),
                Item::Hour12(padding) => padded(out, ((at.hour() + 11) % 12 + 1).into(), 2, padding),
                Item::Minute(padding) => padded(out, at.minute().into(), 2, padding),
                Item::Second { padding, .. } => padded(out, at.second().into(), 2, padding),
                Item::Fraction { is_trimmed: true, .. } if time.nanos == 0 => {}
                Item::Fraction { separator, digits, is_trimmed } => {
                    out.push(separator);
                    write_padded(out, time.nanos.into(), 9, b'0');
                    out.truncate(out.len() - 9 + usize::from(digits.min(9)));
                    if is_trimmed {
                        while out.pop_if(|last| *last == b'0').is_some() {}
                        out.pop_if(|last| *last == separator);
                    }
                }
                Item::Meridiem(names) => out.extend(names[usize::from(at.hour() >= 12)].as_bytes()),
                Item::Offset { allows_z: true, .. } if time.offset == 0 => out.push(b'Z'),
                Item::Offset { parts, has_colons, .. } => write_offset(out, time.offset, parts, has_colons),
                Item::ZoneName => match abbreviation(time).as_bytes() {
                    b"" => write_offset(out, time.offset, 2, false),
                    name => out.extend(name),
                },
            }
        }
    }
}

/// Writes the sign of `offset`, and the first `parts` of its hours, minutes and seconds.
pub fn write_offset(out: &mut Vec<u8>, offset: i32, parts: u8, has_colons: bool) {
    let size = i64::from(offset.abs());
    out.push(if offset < 0 && (size >= 60 || parts == 3) { b'-' } else { b'+' });
    for (place, number) in [size / 3600, size / 60 % 60, size % 60].into_iter().take(parts.into()).enumerate() {
        out.extend((has_colons && place > 0).then_some(b':'));
        write_padded(out, number, 2, b'0');
    }
}

impl Item {
    #[inline(always)]
    fn read<'a>(self, text: &mut Scanner<'a>, parts: &mut Parts<'a>) -> Option<()> {
        let least = |padding, width| if padding == Padding::Zeros { width } else { 1 };
        match self {
            Self::Byte(byte) => text.expect(byte)?,
            Self::Spaces(_) => (text.0.is_empty() || !text.take_while(|byte| *byte == b' ').is_empty()).then_some(())?,
            Self::Year => parts.year = text.number(4, 4, 0..=9999)?,
            Self::ShortYear => parts.set_short_year(text.number(2, 2, 0..=99)?),
            Self::Month(padding) => parts.month = Some(text.number(least(padding, 2), 2, 1..=12)?),
            Self::MonthName { is_long } => parts.month = Some(text.name(&MONTHS, is_long)? + 1),
            Self::Weekday { is_long } => _ = text.name(&WEEKDAYS, is_long)?,
            Self::Day(padding) => {
                _ = padding == Padding::Spaces && text.eat(b' ');
                parts.day = Some(text.number(least(padding, 2), 2, 0..=99)?);
            }
            Self::DayOfYear(padding) => {
                _ = padding == Padding::Spaces && text.eat(b' ') && text.eat(b' ');
                parts.day_of_year = Some(text.number(least(padding, 3), 3, 0..=999)?);
            }
            Self::Hour => parts.hour = text.number(1, 2, 0..=23)?,
            Self::Hour12(padding) => parts.hour = text.number(least(padding, 2), 2, 0..=12)?,
            Self::Minute(padding) => parts.minute = text.number(least(padding, 2), 2, 0..=59)?,
            Self::Second { padding, takes_fraction } => {
                parts.second = text.number(least(padding, 2), 2, 0..=59)?;
                if takes_fraction {
                    read_any_fraction(text, parts)?;
                }
            }
            Self::Fraction { is_trimmed: true, .. } => read_any_fraction(text, parts)?,
            Self::Fraction { digits, .. } => {
                text.expect(b'.').or_else(|| text.expect(b','))?;
                parts.nanos = text.nanos(digits.into(), digits.into())?;
            }
            Self::Meridiem(names) => {
                let place = names.iter().position(|name| text.0.starts_with(name.as_bytes()))?;
                (parts.is_afternoon, text.0) = (Some(place == 1), &text.0[2..]);
            }
            Self::Offset { allows_z: true, .. } if text.eat(b'Z') => (parts.offset, parts.zone) = (Some(0), "UTC"),
            Self::Offset { parts: count, has_colons, .. } => {
                let (sign, mut size) = (text.sign()?, text.number(2, 2, 0..=24)? * 3600);
                for unit in [60, 1].into_iter().take(usize::from(count) - 1) {
                    (!has_colons || text.eat(b':')).then_some(())?;
                    size += text.number(2, 2, 0..=60)? * unit;
                }
                parts.offset = Some(sign * size);
            }
            Self::ZoneName => parts.zone = text.zone_name()?,
        }
        Some(())
    }
}

#[inline(always)]
fn read_any_fraction(text: &mut Scanner<'_>, parts: &mut Parts<'_>) -> Option<()> {
    if let [b'.' | b',', b'0'..=b'9', ..] = text.0 {
        text.0 = &text.0[1..];
        parts.nanos = text.nanos(1, usize::MAX)?;
    }
    Some(())
}
