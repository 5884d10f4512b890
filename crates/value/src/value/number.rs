//! Numbers as arithmetic sees them.

use std::cmp::Ordering;

use super::Value;
use super::arithmetic::Operation;
use crate::Arena;
use crate::float_text::{insert_decimal_point, shortest_digits};

/// A float holds every integer up to this magnitude.
pub(super) const MAX_EXACT_INTEGER: u128 = 1 << 53;

/// The result of a cast to fewer than 64 bits.
#[derive(Clone, Copy, Debug)]
pub enum Narrow {
    /// From `int8`, `int16` or `int32`.
    Int(i32),
    /// From `uint8`, `uint16` or `uint32`.
    Uint(u32),
    /// From `float32`.
    Float(f32),
}

/// Any number, in one of the three forms that arithmetic has.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// A signed integer.
    Int(i64),
    /// An unsigned integer.
    Uint(u64),
    /// A floating-point number.
    Float(f64),
}

impl Number {
    /// Reads decimal text as the first of the three forms that holds it.
    ///
    /// An integer beyond 64 bits gives `None`, so that no computation rounds it. So does a number beyond a float's range.
    pub fn parse(text: &str) -> Option<Self> {
        let integer = text.parse().map(Self::Int).or_else(|_| text.parse().map(Self::Uint));
        let parse_float = || text.parse().ok().filter(|float: &f64| float.is_finite() && !is_big_integer(text));
        integer.ok().or_else(|| parse_float().map(Self::Float))
    }

    /// The integer form that holds `integer`, signed if it can be.
    #[inline]
    pub fn from_i128(integer: i128) -> Option<Self> {
        integer.try_into().map(Self::Int).or_else(|_| integer.try_into().map(Self::Uint)).ok()
    }

    /// The nearest float.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Uint(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value of either integer form.
    #[inline]
    pub fn integer(self) -> Option<i128> {
        match self {
            Self::Int(value) => Some(value.into()),
            Self::Uint(value) => Some(value.into()),
            Self::Float(_) => None,
        }
    }

    /// The value without its fraction, if that fits a signed or an unsigned 64-bit integer.
    #[inline]
    pub fn truncated(self) -> Option<i128> {
        let Self::Float(value) = self else { return self.integer() };
        (i64::MIN as f64..u64::MAX as f64).contains(&value).then_some(value as i128)
    }

    /// Like [`Number::truncated`], for a number that has no fraction.
    #[inline]
    pub fn whole(self) -> Option<i128> {
        self.truncated().filter(|_| !matches!(self, Self::Float(value) if value.fract() != 0.0))
    }

    /// A float, except for an integer that a float would round.
    #[inline]
    pub fn float_unless_inexact(self) -> Self {
        if self.is_wide_integer() { self } else { Self::Float(self.to_f64()) }
    }

    /// Whether it is an integer that a float may round.
    #[inline]
    pub(super) fn is_wide_integer(self) -> bool {
        self.integer().is_some_and(|integer| integer.unsigned_abs() > MAX_EXACT_INTEGER)
    }

    /// Whether the nearest float prints as other digits than this integer has.
    pub(super) fn loses_digits_as_float(self) -> bool {
        self.integer().is_some_and(|integer| !has_digits(self.to_f64(), &integer.to_string()))
    }

    /// Compares exactly, also an integer with a float.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self.integer(), other.integer()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            (None, None) => self.to_f64().partial_cmp(&other.to_f64()),
            _ => {
                // Rounding preserves order, so only a tie needs the integer's own digits.
                let widen = |number: Self| number.integer().unwrap_or_else(|| number.to_f64() as i128);
                Some(self.to_f64().partial_cmp(&other.to_f64())?.then_with(|| widen(self).cmp(&widen(other))))
            }
        }
    }
}

/// Whether `text` is a decimal integer that fits neither `i64` nor `u64`.
fn is_big_integer(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    digits.len() >= 19
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<i64>().is_err()
        && text.parse::<u64>().is_err()
}

/// Whether the finite `float` prints as the digits of `integer`, ignoring the sign.
fn has_digits(float: f64, integer: &str) -> bool {
    let (digits, exponent) = shortest_digits(float);
    insert_decimal_point(digits, exponent + 1) == integer.trim_start_matches('-')
}

impl From<Number> for Value<'_> {
    #[inline]
    fn from(number: Number) -> Self {
        match number {
            Number::Int(value) => Self::Int(value),
            Number::Uint(value) => Self::Uint(value),
            Number::Float(value) => Self::Float(value),
        }
    }
}

impl<'a> Value<'a> {
    /// The number that `text` is, if that is an integer beyond 64 bits. It keeps no `+` and no leading zeros.
    pub fn parse_big_integer(arena: &'a Arena, text: &'a str) -> Option<Self> {
        is_big_integer(text).then(|| {
            let digits = text.trim_start_matches(['+', '-', '0']);
            Self::NumberText(if text.starts_with('-') { arena.join(&["-", digits]) } else { digits })
        })
    }

    /// Like [`Value::as_number`], but an integer beyond 64 bits is a float if that prints as the same digits.
    ///
    /// JSON writers print a whole float below 1e21 without a point or an exponent.
    #[inline]
    pub fn as_number_or_whole_float(self) -> Option<Number> {
        self.as_number().or_else(|| {
            let digits = self.as_big_integer()?;
            self.as_f64().filter(|float| has_digits(*float, digits)).map(Number::Float)
        })
    }

    /// The operands of arithmetic. One beyond 64 bits is accepted only where the result of `operation` is a float.
    #[inline]
    pub fn as_operands(self, operation: Operation, other: Self) -> Option<(Number, Number)> {
        match (self.as_number(), other.as_number()) {
            (Some(left), Some(right)) => Some((left, right)),
            _ if operation == Operation::Remainder => None,
            (left, right) if operation == Operation::Divide || matches!(left.or(right), Some(Number::Float(_))) => {
                self.as_number_or_whole_float().zip(other.as_number_or_whole_float())
            }
            _ => None,
        }
    }

    /// The digits and sign of an integer beyond 64 bits, which can be copied and compared but not computed with.
    #[inline]
    pub fn as_big_integer(self) -> Option<&'a str> {
        match self {
            Self::NumberText(text) if is_big_integer(text) => Some(text),
            _ => None,
        }
    }

    /// Compares two numbers of any size. Gives `None` for other types, and `Some(None)` for NaN.
    #[inline]
    pub fn compare_numbers(self, other: Self) -> Option<Option<Ordering>> {
        match (self.as_number(), other.as_number()) {
            (Some(left), Some(right)) => Some(left.compare(right)),
            _ if let Self::Decimal(left) = self => left.compare(other),
            _ if let Self::Decimal(right) = other => Some(right.compare(self)?.map(Ordering::reverse)),
            (None, _) => self.compare_big_integer(other),
            (_, None) => Some(other.compare_big_integer(self)?.map(Ordering::reverse)),
        }
    }

    fn compare_big_integer(self, other: Self) -> Option<Option<Ordering>> {
        let left = self.as_big_integer()?;
        let magnitude_order = match (other.as_big_integer(), other.as_number()) {
            (Some(right), _) if left.starts_with('-') == right.starts_with('-') => {
                (left.len(), left).cmp(&(right.len(), right))
            }
            (_, Some(Number::Float(right))) => return Some(left.parse::<f64>().ok()?.partial_cmp(&right)),
            (None, None) => return None,
            // The sign of `left` decides.
            _ => Ordering::Greater,
        };
        Some(Some(if left.starts_with('-') { magnitude_order.reverse() } else { magnitude_order }))
    }

    /// The number, unless it is a decimal, an integer beyond 64 bits, or beyond the range of a float.
    #[inline]
    pub fn as_number(self) -> Option<Number> {
        match self {
            Self::Int(value) => Some(Number::Int(value)),
            Self::Uint(value) => Some(Number::Uint(value)),
            Self::Float(value) => Some(Number::Float(value)),
            Self::NumberText(text) => Number::parse(text),
            Self::Narrow(Narrow::Int(value)) => Some(Number::Int(value.into())),
            Self::Narrow(Narrow::Uint(value)) => Some(Number::Uint(value.into())),
            Self::Narrow(Narrow::Float(value)) => Some(Number::Float(value.into())),
            _ => None,
        }
    }

    /// The value as an operation on floats takes it. Only there does `-0` from the input keep its sign.
    #[inline]
    pub fn with_signed_zero(self) -> Self {
        if let Self::NumberText("-0") = self { Self::Float(-0.0) } else { self }
    }
}
