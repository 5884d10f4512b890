//! Arithmetic on decimals. Bloblang and SQL share it. Only a quotient is ever rounded implicitly.

pub use bigdecimal::RoundingMode as Rounding;
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Zero};

use super::small::SmallDecimal;
use super::unscaled::check_scale;
use super::{Decimal, DecimalError};
use crate::limits::MAX_DECIMAL_DIGITS;
use crate::{Arena, Operation, Value};

/// The significant digits to which an inexact quotient is rounded. `docs/bloblang.md` states the same figure.
const QUOTIENT_DIGITS: i64 = 38;

impl<'a> Decimal<'a> {
    /// Applies `operation`. A sum, difference or remainder has the larger scale, and a product the sum of the scales.
    ///
    /// A quotient is rounded half away from zero, to 38 significant digits or to the dividend's scale, whichever keeps
    /// more. It then loses its trailing zeros beyond the dividend's scale.
    pub fn apply(self, operation: Operation, other: Self, arena: &'a Arena) -> Result<Self, DecimalError> {
        if let Some(result) = SmallDecimal::from_decimal(self)
            .zip(SmallDecimal::from_decimal(other))
            .and_then(|(left, right)| left.apply(operation, right))
        {
            return result.to_decimal(arena);
        }
        let (left, right) = (self.to_big_decimal(), other.to_big_decimal());
        let (left_scale, right_scale) = (left.fractional_digit_count(), right.fractional_digit_count());
        let larger_scale = left_scale.max(right_scale);
        let (result, scale) = match operation {
            Operation::Divide | Operation::Remainder if right.is_zero() => return Err(DecimalError::DivisionByZero),
            Operation::Add => (left + right, larger_scale),
            Operation::Subtract => (left - right, larger_scale),
            Operation::Multiply => (left * right, left_scale + right_scale),
            Operation::Remainder => (left % right, larger_scale),
            Operation::Divide => {
                let quotient = divide(&left, &right).normalized();
                let scale = quotient.fractional_digit_count().max(left_scale);
                (quotient, scale)
            }
        };
        // The library drops the scale of an operand that is 0 or 1.
        Self::from_big_decimal(arena, &result.with_scale(scale))
    }

    /// Like [`Decimal::apply`], on numbers of any type.
    pub fn compute(
        left: Value<'a>,
        operation: Operation,
        right: Value<'a>,
        arena: &'a Arena,
    ) -> Result<Self, DecimalError> {
        Self::from_number(arena, left)?.apply(operation, Self::from_number(arena, right)?, arena)
    }

    /// The value with exactly `scale` digits after the point. A negative `scale` rounds to tens, hundreds and so on.
    pub fn round(self, scale: i64, rounding: Rounding, arena: &'a Arena) -> Result<Self, DecimalError> {
        check_scale(scale)?;
        if let Some(rounded) = SmallDecimal::from_decimal(self).and_then(|it| it.round(scale, rounding)) {
            return rounded.to_decimal(arena);
        }
        Self::from_big_decimal(arena, &self.to_big_decimal().with_scale_round(scale, rounding))
    }

    /// The power. With a negative `exponent` it is a quotient, and rounded as one.
    pub fn pow(self, exponent: i64, arena: &'a Arena) -> Result<Self, DecimalError> {
        let (unscaled, scale) = self.to_big_decimal().into_bigint_and_scale();
        let count = u32::try_from(exponent.unsigned_abs()).map_err(|_| DecimalError::Overflow)?;
        let power_scale = scale * i64::from(count);
        check_scale(power_scale)?;
        // A digit takes fewer than four bits.
        if unscaled.bits().saturating_sub(1) * u64::from(count) > 4 * MAX_DECIMAL_DIGITS as u64 {
            return Err(DecimalError::Overflow);
        }
        let power = Self::from_big_decimal(arena, &BigDecimal::new(unscaled.pow(count), power_scale))?;
        if exponent < 0 { Self("1").apply(Operation::Divide, power, arena) } else { Ok(power) }
    }
}

/// The library's own division rounds to 100 digits, so rounding its result would round twice.
fn divide(dividend: &BigDecimal, divisor: &BigDecimal) -> BigDecimal {
    let (numerator, dividend_scale) = dividend.as_bigint_and_scale();
    let (denominator, divisor_scale) = divisor.as_bigint_and_scale();
    // The truncated quotient has at least one digit more than is kept, and that digit decides the rounding.
    let shift = (QUOTIENT_DIGITS + divisor.digits() as i64 - dividend.digits() as i64).max(divisor_scale) + 1;
    let unscaled = &*numerator * BigInt::from(10).pow(shift as u32) / &*denominator;
    let truncated = BigDecimal::new(unscaled, dividend_scale - divisor_scale + shift);
    let integer_digits = truncated.digits() as i64 - truncated.fractional_digit_count();
    truncated.with_scale_round((QUOTIENT_DIGITS - integer_digits).max(dividend_scale), Rounding::HalfUp)
}
