//! Numbers as spreadsheets write them. They are copied digit by digit, and never pass through a float.

use crate::options::DecimalMark;

/// The parts of a numeric cell.
pub(super) struct Number<'a> {
    negative: bool,
    integer: &'a str,
    fraction: Option<&'a str>,
    exponent: &'a str,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A leading zero or plus sign marks an identifier, such as a postcode or a telephone number, which must stay text.
fn is_integer(text: &str) -> bool {
    is_digits(text) && (text.len() == 1 || !text.starts_with('0'))
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str, mark: DecimalMark) -> Option<Self> {
        let (negative, unsigned) = text.strip_prefix(['-', '\u{2212}']).map_or((false, text), |rest| (true, rest));
        if is_integer(unsigned) {
            return Some(Self { negative, integer: unsigned, fraction: None, exponent: "" });
        }
        let (decimal, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (integer, fraction) =
            digits.split_once(decimal).map_or((digits, None), |(integer, rest)| (integer, Some(rest)));
        let has_valid_groups = || {
            let mut groups = integer.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']);
            groups.next().is_some_and(|first| first.len() <= 3 && first != "0" && is_integer(first))
                && groups.all(|group| group.len() == 3 && is_digits(group))
        };
        let valid = (is_integer(integer) || (integer.is_empty() && fraction.is_some()) || has_valid_groups())
            && fraction.is_none_or(is_digits)
            && exponent.get(1..).is_none_or(|power| is_digits(power.strip_prefix(['+', '-']).unwrap_or(power)));
        valid.then_some(Self { negative, integer, fraction, exponent })
    }

    pub fn has_fraction(&self) -> bool {
        self.fraction.is_some()
    }

    pub fn has_grouping(&self) -> bool {
        !self.integer.bytes().all(|byte| byte.is_ascii_digit())
    }

    /// Whether it is digits, `e` and digits, as a hexadecimal identifier can be by chance.
    pub fn may_be_identifier(&self) -> bool {
        self.fraction.is_none() && self.exponent.get(1..).is_some_and(is_digits)
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        out.extend(self.negative.then_some(b'-'));
        out.extend(self.integer.bytes().filter(u8::is_ascii_digit).chain(self.integer.is_empty().then_some(b'0')));
        if let Some(fraction) = self.fraction {
            out.push(b'.');
            out.extend_from_slice(fraction.as_bytes());
        }
        out.extend_from_slice(self.exponent.as_bytes());
    }
}
