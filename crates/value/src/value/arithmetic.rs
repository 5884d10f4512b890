//! Floating-point arithmetic that never rounds an integer silently. Bloblang and SQL share it.

use super::number::{MAX_EXACT_INTEGER, Number};

/// An arithmetic operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operation {
    #[inline]
    pub fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }
    }
}

impl Number {
    /// Applies `operation` as for floats, but gives the exact integer where a float would round a whole result.
    ///
    /// Returns `None` if an operand is an integer beyond 2^53, and the result would lose integer digits. An integer
    /// with the digits of a float counts as that float in a division, and with a float operand.
    #[inline]
    pub fn apply_as_float(self, operation: Operation, other: Self) -> Option<Self> {
        let (left, right) = (self.to_f64(), other.to_f64());
        let float = operation.apply(left, right);
        if [left, right, float].iter().all(|value| value.abs() < MAX_EXACT_INTEGER as f64) {
            return Some(Self::Float(float));
        }
        self.correct_rounding(operation, other, float)
    }

    #[cold]
    fn correct_rounding(self, operation: Operation, other: Self, float: f64) -> Option<Self> {
        let has_wide_integer = self.is_wide_integer() || other.is_wide_integer();
        // A larger float may be whole only because it was rounded.
        let get_whole =
            |number: Self| number.whole().filter(|whole| has_wide_integer || whole.unsigned_abs() <= MAX_EXACT_INTEGER);
        let exact = get_whole(self).zip(get_whole(other)).and_then(|(left, right)| match operation {
            Operation::Add => left.checked_add(right),
            Operation::Subtract => left.checked_sub(right),
            Operation::Multiply => left.checked_mul(right),
            Operation::Divide => (left.checked_rem(right) == Some(0)).then(|| left / right),
            Operation::Remainder => left.checked_rem(right),
        });
        // Scaling down, as from nanoseconds to seconds, keeps the relative precision of a float.
        let is_scaled_down =
            matches!(operation, Operation::Multiply | Operation::Divide) && float.abs() < MAX_EXACT_INTEGER as f64;
        let is_float_operation = || {
            (operation == Operation::Divide || self.integer().is_none() || other.integer().is_none())
                && !self.loses_digits_as_float()
                && !other.loses_digits_as_float()
        };
        let round = || (!has_wide_integer || is_scaled_down || is_float_operation()).then_some(Self::Float(float));
        exact.and_then(Self::from_i128).map(Self::float_unless_inexact).or_else(round)
    }

    /// The power, which is exact if both numbers are whole and it fits 64 bits.
    ///
    /// Returns `None` if the base is an integer and the exponent a natural number, but the power does not fit.
    pub fn checked_pow(self, exponent: Self) -> Option<Self> {
        let float = Self::Float(self.to_f64().powf(exponent.to_f64()));
        let (Some(base), Some(exponent @ 0..)) = (self.whole(), exponent.whole()) else { return Some(float) };
        if float.to_f64().abs() < MAX_EXACT_INTEGER as f64 {
            return Some(if self.integer().is_some() { Self::Int(float.to_f64() as i64) } else { float });
        }
        let exact = || Self::from_i128(base.checked_pow(exponent.try_into().ok()?)?);
        exact().or(self.integer().is_none().then_some(float))
    }
}
