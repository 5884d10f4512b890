//! Exact decimal numbers.

mod arithmetic;
mod numeral;
mod small;
mod unscaled;

use std::cmp::Ordering;

pub use arithmetic::Rounding;
use numeral::{Numeral, with_number_text};

use super::Value;
use crate::Arena;
use crate::limits::MAX_DECIMAL_DIGITS;

/// An exact decimal number that keeps its scale: `25.50` has two digits after the point.
///
/// It is stored as plain text with no exponent, no leading zeros and no negative zero, so writing it is a copy.
#[derive(Clone, Copy, Debug)]
pub struct Decimal<'a>(&'a str);

/// Why a decimal cannot be created or converted. The text never quotes the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecimalError {
    #[error("the value is not a finite decimal number")]
    NotANumber,
    #[error("the decimal overflows the limit of 1,000 digits")]
    Overflow,
    #[error("the divisor is zero")]
    DivisionByZero,
    #[error("the number has more digits after the point than a scale of {scale} allows; round it first")]
    ScaleExceeded { scale: i32 },
    #[error("the number overflows a decimal({precision}, {scale})")]
    PrecisionExceeded { precision: u32, scale: i32 },
}

const _: () = assert!(MAX_DECIMAL_DIGITS == 1_000, "the text of `DecimalError::Overflow` states the limit");

impl<'a> Decimal<'a> {
    /// Parses a number such as `-19.90`, `+.5` or `1.5e3`. The result keeps the scale of `text`.
    pub fn parse(arena: &'a Arena, text: &str) -> Result<Self, DecimalError> {
        Numeral::parse(text).ok_or(DecimalError::NotANumber)?.to_decimal(arena)
    }

    /// Converts a number of any type. A float counts as its shortest digits, so the float `1.19` is exactly 1.19.
    pub fn from_number(arena: &'a Arena, number: Value<'a>) -> Result<Self, DecimalError> {
        match number {
            Value::Decimal(decimal) => Ok(decimal),
            _ => with_number_text(number, |text| Self::parse(arena, text)).unwrap_or(Err(DecimalError::NotANumber)),
        }
    }

    /// The plain text, which is also a JSON number.
    #[inline]
    pub fn as_str(self) -> &'a str {
        self.0
    }

    /// The number of digits after the point.
    pub fn scale(self) -> i32 {
        self.to_numeral().fraction.len() as i32
    }

    /// The number of digits before the point, which is 0 for `0.5`.
    pub fn count_integer_digits(self) -> u32 {
        self.to_numeral().integer.len() as u32
    }

    /// Whether it is zero, at any scale.
    pub fn is_zero(self) -> bool {
        self.to_numeral().is_zero()
    }

    /// The value, if it has no fraction and fits.
    pub fn to_i128(self) -> Option<i128> {
        self.normalize().0.parse().ok()
    }

    /// Whether the nearest float prints as the same number.
    pub fn is_float_lossless(self) -> bool {
        self.to_f64().is_some_and(|float| self.compare(Value::Float(float)) == Some(Some(Ordering::Equal)))
    }

    /// The nearest float, unless the value is beyond the range of floats.
    pub fn to_f64(self) -> Option<f64> {
        self.0.parse().ok().filter(|float: &f64| float.is_finite())
    }

    /// The absolute value.
    pub fn abs(self) -> Self {
        Self(self.0.trim_start_matches('-'))
    }

    /// The value with the opposite sign.
    pub fn negate(self, arena: &'a Arena) -> Self {
        if self.0.starts_with('-') || self.is_zero() { self.abs() } else { Self(arena.join(&["-", self.0])) }
    }

    /// The same value with no trailing zeros after the point. Equal decimals then have equal text.
    pub fn normalize(self) -> Self {
        if self.0.contains('.') { Self(self.0.trim_end_matches('0').trim_end_matches('.')) } else { self }
    }

    /// Compares exactly with a number of any type. Gives `None` for other types, and `Some(None)` for NaN.
    #[inline(never)]
    pub(super) fn compare(self, other: Value<'_>) -> Option<Option<Ordering>> {
        let exact = with_number_text(other, |text| Some(self.to_numeral().compare(Numeral::parse(text)?)));
        // NaN and the infinities have no digits.
        exact.or_else(|| Some(0.0.partial_cmp(&other.as_f64()?)))
    }

    pub(super) fn copy_into(self, bump: &bumpalo::Bump) -> Decimal<'_> {
        Decimal(bump.alloc_str(self.0))
    }

    fn to_numeral(self) -> Numeral<'a> {
        let digits = self.abs().0;
        let (integer, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let integer = integer.trim_start_matches('0');
        Numeral { is_negative: digits.len() < self.0.len(), integer, fraction, exponent: 0 }
    }
}

impl<'a> Value<'a> {
    /// Any finite number as a decimal, within [`MAX_DECIMAL_DIGITS`]. See [`Decimal::from_number`].
    pub fn to_decimal(self, arena: &'a Arena) -> Option<Decimal<'a>> {
        Decimal::from_number(arena, self).ok()
    }

    /// A number without its fraction, if that fits as for [`Value::as_whole`].
    #[inline]
    pub fn as_truncated(self) -> Option<i128> {
        match self {
            Self::Decimal(Decimal(text)) => text.split('.').next()?.parse().ok(),
            _ => self.as_number()?.truncated(),
        }
    }

    /// Whether this is a decimal.
    #[inline]
    pub fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal(_))
    }
}
