//! An exact number in one base, which allocates only if its mantissa exceeds 128 bits.

use catchment_value::float_text::insert_decimal_point;
use catchment_value::stored::StoredValueError;
use catchment_value::stored::varint::{read_bytes, read_signed_as, write_bytes, write_signed};
use num_bigint::{BigInt, Sign};

use crate::error::DAMAGED;

/// Bounds the work that damaged bytes can cause. No float or decimal has an exponent of a greater magnitude.
const MAX_EXPONENT: u32 = 1_074;

enum Mantissa {
    Small(i128),
    Big(BigInt),
}

/// The number `mantissa × BASE^exponent`.
pub(super) struct Term<const BASE: u8> {
    mantissa: Mantissa,
    pub(super) exponent: i32,
}

impl<const BASE: u8> Term<BASE> {
    pub(super) const ZERO: Self = Self::new(0, 0);

    pub(super) const fn new(mantissa: i128, exponent: i32) -> Self {
        Self { mantissa: Mantissa::Small(mantissa), exponent }
    }

    fn from_big(mantissa: BigInt, exponent: i32) -> Self {
        Self { mantissa: i128::try_from(&mantissa).map_or(Mantissa::Big(mantissa), Mantissa::Small), exponent }
    }

    /// The mantissa for `exponent`, which must not exceed the term's own, if it fits.
    pub(super) fn rescale_small(&self, exponent: i32) -> Option<i128> {
        match self.mantissa {
            Mantissa::Small(mantissa) if mantissa == 0 || exponent == self.exponent => Some(mantissa),
            Mantissa::Small(mantissa) => {
                mantissa.checked_mul(i128::from(BASE).checked_pow(self.exponent.abs_diff(exponent))?)
            }
            Mantissa::Big(_) => None,
        }
    }

    /// The mantissa for `exponent`, which must not exceed the term's own.
    pub(super) fn rescale_big(&self, exponent: i32) -> BigInt {
        let factor = BigInt::from(BASE).pow(self.exponent.abs_diff(exponent));
        match &self.mantissa {
            Mantissa::Small(mantissa) => factor * mantissa,
            Mantissa::Big(mantissa) => factor * mantissa,
        }
    }

    pub(super) fn to_integer(&self) -> Option<i128> {
        self.rescale_small(self.exponent).filter(|_| self.exponent == 0)
    }

    /// The sum has the lesser exponent, so a decimal keeps the larger scale.
    pub(super) fn add_term(&self, other: &Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        let small_mantissas = self.rescale_small(exponent).zip(other.rescale_small(exponent));
        match small_mantissas.and_then(|(left, right)| left.checked_add(right)) {
            Some(mantissa) => Self::new(mantissa, exponent),
            None => Self::from_big(self.rescale_big(exponent) + other.rescale_big(exponent), exponent),
        }
    }

    /// Appends the exponent, then the mantissa in little-endian two's complement.
    pub(super) fn write(&self, output: &mut Vec<u8>) {
        write_signed(self.exponent.into(), output);
        match &self.mantissa {
            Mantissa::Small(0) => output.push(0),
            Mantissa::Small(mantissa) => {
                let bit_count = 129 - (mantissa ^ mantissa >> 127).leading_zeros() as usize;
                write_bytes(&mantissa.to_le_bytes()[..bit_count.div_ceil(8)], output);
            }
            Mantissa::Big(mantissa) => write_bytes(&mantissa.to_signed_bytes_le(), output),
        }
    }

    pub(super) fn read(input: &mut &[u8]) -> Result<Self, StoredValueError> {
        let (exponent, bytes): (i32, _) = (read_signed_as(input)?, read_bytes(input)?);
        if exponent.unsigned_abs() > MAX_EXPONENT || bytes.len() > super::MAX_SLOT_BYTES {
            return Err(DAMAGED);
        }
        if bytes.len() > 16 {
            return Ok(Self::from_big(BigInt::from_signed_bytes_le(bytes), exponent));
        }
        let sign_extension = bytes.last().map_or(0, |last| i128::from(*last as i8 >> 7));
        Ok(Self::new(bytes.iter().rfold(sign_extension, |high, byte| high << 8 | i128::from(*byte)), exponent))
    }
}

impl Term<2> {
    /// `float` must be finite.
    pub(super) fn from_float(float: f64) -> Self {
        let (fraction, biased_exponent) = (float.to_bits() & ((1 << 52) - 1), (float.to_bits() >> 52 & 0x7ff) as i32);
        let mantissa = fraction | u64::from(biased_exponent > 0) << 52;
        if mantissa == 0 {
            return Self::ZERO;
        }
        let zero_count = mantissa.trailing_zeros();
        let magnitude = i128::from(mantissa >> zero_count);
        Self::new(if float < 0.0 { -magnitude } else { magnitude }, biased_exponent.max(1) - 1_075 + zero_count as i32)
    }
}

impl Term<10> {
    /// Parses a number that has no exponent.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let magnitude = text.strip_prefix('-').unwrap_or(text);
        let is_negative = magnitude.len() < text.len();
        let scale = magnitude.bytes().rev().position(|byte| byte == b'.').unwrap_or(0) as i32;
        let mut digits = magnitude.bytes().filter(|byte| *byte != b'.').map(|byte| byte.wrapping_sub(b'0'));
        if magnitude.len() <= 18 {
            let mantissa = digits.try_fold(0, |high, digit| (digit < 10).then(|| high * 10 + i64::from(digit)))?;
            return Some(Self::new(if is_negative { -mantissa } else { mantissa }.into(), -scale));
        }
        let sign = if is_negative { Sign::Minus } else { Sign::Plus };
        Some(Self::from_big(BigInt::from_radix_be(sign, &digits.collect::<Vec<_>>(), 10)?, -scale))
    }

    /// The text with no exponent, which keeps the scale.
    pub(super) fn format_plain(&self) -> String {
        let mantissa = self.rescale_big(self.exponent);
        let digits = mantissa.magnitude().to_string();
        let integer_length = digits.len() as i32 + self.exponent;
        let sign = if mantissa.sign() == Sign::Minus { "-" } else { "" };
        format!("{sign}{}", insert_decimal_point(digits, integer_length))
    }
}
