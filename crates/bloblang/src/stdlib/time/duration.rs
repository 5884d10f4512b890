//! Durations as Go and ISO 8601 spell them.

use super::text::Scanner;

pub(super) const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// The mean Gregorian year, of 365.2425 days.
const YEAR: i128 = 31_556_952 * SECOND;

/// A number of no more than 19 digits on either side of its point.
#[derive(Clone, Copy, Default)]
struct Decimal {
    whole: i128,
    fraction: i128,
    scale: u32,
}

impl Decimal {
    fn read(text: &mut Scanner<'_>, points: &[u8]) -> Option<Self> {
        let value = |digits: &[u8]| {
            digits.iter().try_fold(0_u64, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))
        };
        let whole = text.take_while(u8::is_ascii_digit);
        let fraction =
            if points.iter().any(|point| text.eat(*point)) { text.take_while(u8::is_ascii_digit) } else { b"" };
        let fraction = &fraction[..fraction.len().min(19)];
        let decimal =
            Self { whole: value(whole)?.into(), fraction: value(fraction)?.into(), scale: fraction.len() as u32 };
        (whole.len() + fraction.len() > 0).then_some(decimal)
    }

    fn times(self, unit: i128) -> i128 {
        self.whole * unit + if self.fraction == 0 { 0 } else { self.fraction * unit / 10_i128.pow(self.scale) }
    }
}

/// The nanoseconds in text such as `1h30m` or `-1.5ms`.
pub(super) fn parse_go(text: &[u8]) -> Option<i128> {
    let mut text = Scanner(text);
    let (sign, mut total) = (text.sign().unwrap_or(1), 0_i128);
    if text.0 == b"0" {
        return Some(0);
    }
    loop {
        let number = Decimal::read(&mut text, b".")?;
        let unit = match str::from_utf8(text.take_while(|byte| !matches!(byte, b'.' | b'0'..=b'9'))).ok()? {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        total = total.checked_add(number.times(unit))?;
        if text.0.is_empty() {
            return Some(total * i128::from(sign));
        }
    }
}

/// An ISO 8601 duration.
#[derive(Clone, Copy, Default)]
pub(super) struct Period {
    pub(super) months: i128,
    pub(super) days: i128,
    /// The hours, minutes and seconds. A period with a fraction of a day or more is all here, by mean lengths.
    pub(super) nanos: i128,
}

impl Period {
    /// Reads text such as `P1Y2M` or `-PT1.5S`.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let mut text = Scanner(text);
        let sign = i128::from(text.sign().unwrap_or(1));
        text.expect(b'P')?;
        let (mut period, mut is_time, mut had_fraction, mut seen) = (Self::default(), false, false, 0_u8);
        let mut is_calendar_exact = true;
        while !text.0.is_empty() {
            if !is_time && text.eat(b'T') {
                is_time = true;
                continue;
            }
            let sign = if text.eat(b'-') { -sign } else { sign };
            let number = Decimal::read(&mut text, b".,")?;
            let (place, months, days, nanos) = match (is_time, text.0.split_off_first()?) {
                (false, b'Y') => (0, 12, 0, YEAR),
                (false, b'M') => (1, 1, 0, YEAR / 12),
                (false, b'W') => (2, 0, 7, 7 * DAY),
                (false, b'D') => (3, 0, 1, DAY),
                (true, b'H') => (4, 0, 0, 3600 * SECOND),
                (true, b'M') => (5, 0, 0, 60 * SECOND),
                (true, b'S') => (6, 0, 0, SECOND),
                _ => return None,
            };
            if seen & 1 << place != 0 || had_fraction && number.whole + number.fraction != 0 {
                return None;
            }
            (seen, had_fraction) = (seen | 1 << place, had_fraction || number.scale > 0);
            is_calendar_exact &= is_time || number.scale == 0;
            period.months += sign * number.whole * months;
            period.days += sign * number.whole * days;
            period.nanos += sign * if is_time { number } else { Decimal { whole: 0, ..number } }.times(nanos);
        }
        (seen != 0)
            .then(|| if is_calendar_exact { period } else { Self { nanos: period.mean_nanos(), ..Self::default() } })
    }

    pub(super) fn mean_nanos(self) -> i128 {
        self.months * (YEAR / 12) + self.days * DAY + self.nanos
    }

    pub(super) fn negated(self) -> Self {
        Self { months: -self.months, days: -self.days, nanos: -self.nanos }
    }
}
