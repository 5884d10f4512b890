//! Arithmetic on decimals of up to 18 digits, which needs no heap. Each operation gives `None` where it does not apply.

use bigdecimal::num_bigint::Sign;

use super::numeral::Numeral;
use super::{Decimal, DecimalError, Rounding};
use crate::{Arena, Operation};

/// The product of two such numbers fits an `i128`, and so does either at any scale of up to as many digits.
const MAX_DIGITS: usize = 18;

/// The number `unscaled × 10^-scale`.
#[derive(Clone, Copy)]
pub(super) struct SmallDecimal {
    unscaled: i128,
    scale: u32,
}

impl SmallDecimal {
    pub(super) fn from_decimal(decimal: Decimal<'_>) -> Option<Self> {
        let Numeral { is_negative, integer, fraction, .. } = decimal.to_numeral();
        if integer.len() + fraction.len() > MAX_DIGITS {
            return None;
        }
        let append_digit = |number: i64, digit: u8| number * 10 + i64::from(digit - b'0');
        let magnitude = fraction.bytes().fold(integer.bytes().fold(0, append_digit), append_digit);
        Some(Self { unscaled: if is_negative { -magnitude } else { magnitude }.into(), scale: fraction.len() as u32 })
    }

    pub(super) fn to_decimal(self, arena: &Arena) -> Result<Decimal<'_>, DecimalError> {
        let mut buffer = itoa::Buffer::new();
        let text = match i64::try_from(self.unscaled) {
            Ok(narrow) => buffer.format(narrow),
            Err(_) => buffer.format(self.unscaled),
        };
        Numeral::from_unscaled(text, self.scale.into()).to_decimal(arena)
    }

    /// `scale` must be from its own to [`MAX_DIGITS`].
    fn get_unscaled_at(self, scale: u32) -> i128 {
        self.unscaled * i128::from(10_i64.pow(scale - self.scale))
    }

    pub(super) fn apply(self, operation: Operation, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let (left, right) = (self.get_unscaled_at(scale), other.get_unscaled_at(scale));
        match operation {
            Operation::Add => Some(Self { unscaled: left + right, scale }),
            Operation::Subtract => Some(Self { unscaled: left - right, scale }),
            Operation::Multiply => {
                Some(Self { unscaled: self.unscaled * other.unscaled, scale: self.scale + other.scale })
            }
            Operation::Divide | Operation::Remainder => None,
        }
    }

    pub(super) fn round(self, scale: i64, rounding: Rounding) -> Option<Self> {
        let scale = u32::try_from(scale).ok().filter(|scale| *scale as usize <= MAX_DIGITS)?;
        if scale >= self.scale {
            return Some(Self { unscaled: self.get_unscaled_at(scale), scale });
        }
        let (magnitude, divisor) = (self.unscaled.unsigned_abs() as u64, 10_u64.pow(self.scale - scale - 1));
        // These end with the last digit that is kept and the first that is dropped.
        let (digits, is_rest_zero) = (magnitude / divisor, magnitude.is_multiple_of(divisor));
        let sign = if self.unscaled < 0 { Sign::Minus } else { Sign::Plus };
        let last_digit = rounding.round_pair(sign, ((digits / 10 % 10) as u8, (digits % 10) as u8), is_rest_zero);
        Some(Self { unscaled: self.unscaled.signum() * i128::from(digits / 100 * 10 + u64::from(last_digit)), scale })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NUMBERS: [&str; 16] = [
        "0",
        "0.00",
        "1",
        "-1.0",
        "0.5",
        "-0.05",
        "2.5",
        "-3.5",
        "99.995",
        "-9.9951",
        "1.005",
        "0.000000000000000001",
        "-0.999999999999999999",
        "999999999999999999",
        "-999999999.999999999",
        "123456.654321",
    ];

    #[test]
    fn results_equal_those_of_the_library() {
        use Rounding::{Ceiling, Down, Floor, HalfDown, HalfEven, HalfUp, Up};
        let arena = &Arena::new();
        let parse_both = |text| {
            let decimal = Decimal::parse(arena, text).unwrap();
            (SmallDecimal::from_decimal(decimal).unwrap(), decimal.to_big_decimal())
        };
        let assert_equal = |small: Option<SmallDecimal>, expected| {
            let expected = Decimal::from_big_decimal(arena, &expected).unwrap();
            assert_eq!(small.unwrap().to_decimal(arena).unwrap().as_str(), expected.as_str());
        };
        for (left, big_left) in NUMBERS.map(parse_both) {
            for rounding in [Ceiling, Down, Floor, HalfDown, HalfEven, HalfUp, Up] {
                for scale in 0..=18 {
                    assert_equal(left.round(scale, rounding), big_left.with_scale_round(scale, rounding));
                }
            }
            for (right, big_right) in NUMBERS.map(parse_both) {
                let (scale, product_scale) = (left.scale.max(right.scale).into(), (left.scale + right.scale).into());
                assert_equal(left.apply(Operation::Add, right), (&big_left + &big_right).with_scale(scale));
                assert_equal(left.apply(Operation::Subtract, right), (&big_left - &big_right).with_scale(scale));
                assert_equal(
                    left.apply(Operation::Multiply, right),
                    (&big_left * &big_right).with_scale(product_scale),
                );
            }
        }
    }

    #[test]
    fn a_number_of_19_digits_is_left_to_the_library() {
        let arena = Arena::new();
        assert!(SmallDecimal::from_decimal(Decimal::parse(&arena, "9999999999.999999999").unwrap()).is_none());
    }
}
