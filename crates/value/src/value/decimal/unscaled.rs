//! A decimal as an unscaled integer and a scale, which is how Avro and Kafka Connect store it.

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::numeral::Numeral;
use super::{Decimal, DecimalError};
use crate::Arena;
use crate::limits::MAX_DECIMAL_DIGITS;

/// An integer of [`MAX_DECIMAL_DIGITS`] is shorter than this, since a byte holds more than two digits.
const MAX_UNSCALED_BYTES: usize = MAX_DECIMAL_DIGITS / 2;

/// An `i128` holds every integer of this many digits.
const MAX_I128_DIGITS: usize = 38;

/// Removes the leading bytes of a two's complement integer that only repeat its sign.
fn trim_sign_extension(mut big_endian: &[u8]) -> &[u8] {
    while let [0x00, 0x00..0x80, ..] | [0xff, 0x80..=0xff, ..] = big_endian {
        big_endian = &big_endian[1..];
    }
    big_endian
}

fn with_numeral<T>(
    big_endian: &[u8],
    scale: i32,
    consume: impl FnOnce(Numeral<'_>) -> Result<T, DecimalError>,
) -> Result<T, DecimalError> {
    let bytes = trim_sign_extension(big_endian);
    match bytes.len() {
        0..=16 => {
            let sign_extension = bytes.first().map_or(0, |first| i128::from(*first as i8 >> 7));
            let unscaled = bytes.iter().fold(sign_extension, |high, byte| high << 8 | i128::from(*byte));
            consume(Numeral::from_unscaled(itoa::Buffer::new().format(unscaled), scale.into()))
        }
        17..=MAX_UNSCALED_BYTES => {
            consume(Numeral::from_unscaled(&BigInt::from_signed_bytes_be(bytes).to_string(), scale.into()))
        }
        _ => Err(DecimalError::Overflow),
    }
}

impl<'a> Decimal<'a> {
    /// The number `big_endian × 10^-scale`, where `big_endian` is a two's complement integer. No bytes mean zero.
    ///
    /// A negative `scale` gives an integer with a scale of 0.
    pub fn from_unscaled_bytes(arena: &'a Arena, big_endian: &[u8], scale: i32) -> Result<Self, DecimalError> {
        with_numeral(big_endian, scale, |numeral| numeral.to_decimal(arena))
    }

    /// Fails exactly if [`Decimal::from_unscaled_bytes`] does.
    #[inline]
    pub fn check_unscaled_bytes(big_endian: &[u8], scale: i32) -> Result<(), DecimalError> {
        // A byte holds fewer than three digits.
        if big_endian.len() * 3 + scale.unsigned_abs() as usize <= MAX_DECIMAL_DIGITS {
            return Ok(());
        }
        with_numeral(big_endian, scale, |numeral| numeral.count_plain_digits().map(drop))
    }

    /// Appends the value times `10^scale` as a big-endian two's complement integer, in the fewest bytes.
    ///
    /// It never rounds: it fails if that has a fraction, or more than `precision` digits.
    pub fn write_unscaled_bytes(
        self,
        scale: i32,
        precision: Option<u32>,
        out: &mut Vec<u8>,
    ) -> Result<(), DecimalError> {
        let rescaled = self.rescale(scale, precision)?;
        match rescaled.as_bigint_and_scale().0 {
            unscaled if let Some(small) = unscaled.to_i128() => {
                out.extend_from_slice(trim_sign_extension(&small.to_be_bytes()));
            }
            unscaled => out.extend(unscaled.to_signed_bytes_be()),
        }
        Ok(())
    }

    /// The value times `10^scale`, rounded to an integer, if that fits.
    pub fn to_unscaled_i128(self, scale: u8, rounding: RoundingMode) -> Option<i128> {
        self.to_big_decimal().with_scale_round(scale.into(), rounding).as_bigint_and_scale().0.to_i128()
    }

    fn rescale(self, scale: i32, precision: Option<u32>) -> Result<BigDecimal, DecimalError> {
        check_scale(scale.into())?;
        let number = self.to_big_decimal();
        let rescaled = number.with_scale(scale.into());
        if scale < self.scale() && rescaled != number {
            return Err(DecimalError::ScaleExceeded { scale });
        }
        match (rescaled.digits(), precision) {
            (digit_count, Some(precision)) if digit_count > precision.into() => {
                Err(DecimalError::PrecisionExceeded { precision, scale })
            }
            (digit_count, _) if digit_count > MAX_DECIMAL_DIGITS as u64 => Err(DecimalError::Overflow),
            _ => Ok(rescaled),
        }
    }

    pub(super) fn to_big_decimal(self) -> BigDecimal {
        let Numeral { is_negative, integer, fraction, .. } = self.to_numeral();
        let digits = integer.bytes().chain(fraction.bytes()).map(|digit| digit - b'0');
        let magnitude = if integer.len() + fraction.len() <= MAX_I128_DIGITS {
            BigInt::from(digits.fold(0, |high: u128, digit| high * 10 + u128::from(digit)))
        } else {
            BigInt::from_radix_be(Sign::Plus, &digits.collect::<Vec<_>>(), 10).expect("each digit is below 10")
        };
        BigDecimal::new(if is_negative { -magnitude } else { magnitude }, fraction.len() as i64)
    }

    pub(super) fn from_big_decimal(arena: &'a Arena, number: &BigDecimal) -> Result<Self, DecimalError> {
        let (unscaled, scale) = number.as_bigint_and_scale();
        match unscaled.to_i128() {
            Some(small) => Numeral::from_unscaled(itoa::Buffer::new().format(small), scale).to_decimal(arena),
            None => Numeral::from_unscaled(&unscaled.to_string(), scale).to_decimal(arena),
        }
    }
}

/// Rejects a `scale` before the power of ten that it implies is computed.
pub(super) fn check_scale(scale: i64) -> Result<(), DecimalError> {
    if scale.unsigned_abs() > MAX_DECIMAL_DIGITS as u64 { Err(DecimalError::Overflow) } else { Ok(()) }
}
