//! The text of a number, split into its parts. Parsing, comparing and writing take linear time at any length.

use std::cmp::Ordering;
use std::iter;

use super::{Decimal, DecimalError};
use crate::limits::MAX_DECIMAL_DIGITS;
use crate::{Arena, Narrow, Value};

/// The number `integer.fraction × 10^exponent`.
#[derive(Clone, Copy)]
pub(super) struct Numeral<'t> {
    pub(super) is_negative: bool,
    /// It has no leading zeros, so it may be empty.
    pub(super) integer: &'t str,
    pub(super) fraction: &'t str,
    pub(super) exponent: i64,
}

/// Calls `consume` with the exact text of a finite number, or the shortest digits of a float.
pub(super) fn with_number_text<T>(number: Value<'_>, consume: impl FnOnce(&str) -> T) -> Option<T> {
    fn format_float(buffer: &mut zmij::Buffer, float: impl zmij::Float) -> &str {
        let text = buffer.format_finite(float);
        text.strip_suffix(".0").unwrap_or(text)
    }
    let (mut integer_buffer, mut float_buffer) = (itoa::Buffer::new(), zmij::Buffer::new());
    Some(consume(match number {
        Value::Decimal(Decimal(text)) | Value::NumberText(text) => text,
        Value::Float(float) if float.is_finite() => format_float(&mut float_buffer, float),
        Value::Narrow(Narrow::Float(float)) if float.is_finite() => format_float(&mut float_buffer, float),
        _ => integer_buffer.format(number.as_number()?.integer()?),
    }))
}

/// Splits off a leading sign, and returns whether it is `-`.
fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

impl<'t> Numeral<'t> {
    pub(super) fn parse(text: &'t str) -> Option<Self> {
        let (is_negative, text) = split_sign(text);
        let (integer, text) = split_digits(text);
        let (fraction, text) = text.strip_prefix('.').map_or(("", text), split_digits);
        let exponent = match text {
            "" => 0,
            _ => {
                let (is_negative, text) = split_sign(text.strip_prefix(['e', 'E'])?);
                let (digits, "") = split_digits(text) else { return None };
                // A saturated exponent is still far beyond the limit of a decimal.
                let magnitude = i64::from((!digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX))?);
                if is_negative { -magnitude } else { magnitude }
            }
        };
        let has_digits = !integer.is_empty() || !fraction.is_empty();
        has_digits.then(|| Self { is_negative, integer: integer.trim_start_matches('0'), fraction, exponent })
    }

    /// The number `text × 10^-scale`, where `text` is an integer.
    pub(super) fn from_unscaled(text: &'t str, scale: i64) -> Self {
        let (is_negative, digits) = split_sign(text);
        Self { is_negative, integer: digits.trim_start_matches('0'), fraction: "", exponent: -scale }
    }

    pub(super) fn is_zero(self) -> bool {
        self.integer.is_empty() && self.fraction.bytes().all(|digit| digit == b'0')
    }

    /// The digits from the first that is not zero, with the position of the point among them: -1 for `0.05`.
    fn split_significant_digits(self) -> (impl Iterator<Item = u8> + Clone, i64) {
        let fraction = if self.integer.is_empty() { self.fraction.trim_start_matches('0') } else { self.fraction };
        let point = self.integer.len() as i64 - (self.fraction.len() - fraction.len()) as i64 + self.exponent;
        (self.integer.bytes().chain(fraction.bytes()), point)
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        let get_sign = |numeral: Self| if numeral.is_zero() { 0 } else { 1 - 2 * i8::from(numeral.is_negative) };
        let sign = get_sign(self);
        if sign == 0 || sign != get_sign(other) {
            return sign.cmp(&get_sign(other));
        }
        let (left, left_point) = self.split_significant_digits();
        let (right, right_point) = other.split_significant_digits();
        let order = left_point.cmp(&right_point).then_with(|| {
            let length = left.clone().count().max(right.clone().count());
            left.chain(iter::repeat(b'0')).take(length).cmp(right.chain(iter::repeat(b'0')).take(length))
        });
        if self.is_negative { order.reverse() } else { order }
    }

    /// The number of digits before and after the point in the plain text.
    pub(super) fn count_plain_digits(self) -> Result<(usize, usize), DecimalError> {
        let integer_length = if self.is_zero() { 0 } else { self.split_significant_digits().1.max(0) };
        let scale = (self.fraction.len() as i64 - self.exponent).max(0);
        if integer_length + scale > MAX_DECIMAL_DIGITS as i64 {
            return Err(DecimalError::Overflow);
        }
        Ok((integer_length as usize, scale as usize))
    }

    pub(super) fn to_decimal(self, arena: &Arena) -> Result<Decimal<'_>, DecimalError> {
        let (integer_length, scale) = self.count_plain_digits()?;
        let sign_length = usize::from(self.is_negative && !self.is_zero());
        let point_index = sign_length + integer_length.max(1);
        let text = arena.bump().alloc_slice_fill_copy(point_index + usize::from(scale > 0) + scale, b'0');
        text[..sign_length].fill(b'-');
        let (mut digits, point) = self.split_significant_digits();
        let (before_point, after_point) = text.split_at_mut(point_index);
        iter::zip(&mut before_point[point_index - integer_length..], &mut digits).for_each(|(to, digit)| *to = digit);
        if let Some((point_byte, fraction)) = after_point.split_first_mut() {
            *point_byte = b'.';
            let zero_count = (-point).max(0) as usize;
            iter::zip(fraction.iter_mut().skip(zero_count), digits).for_each(|(to, digit)| *to = digit);
        }
        Ok(Decimal(str::from_utf8(text).expect("digits are ASCII")))
    }
}
