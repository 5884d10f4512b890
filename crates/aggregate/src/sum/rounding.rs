//! Rounds an exact sum or mean to a float.

use num_bigint::{BigInt, BigUint, Sign};

use super::term::Term;

/// The exponent of the least subnormal float.
const MIN_EXPONENT: i64 = -1_074;

/// The float nearest to `(decimal + binary) / divisor`, with ties to even. `divisor` must not be zero.
pub(super) fn round_quotient(decimal: &Term<10>, binary: &Term<2>, divisor: u64) -> f64 {
    let (decimal_exponent, binary_exponent) = (decimal.exponent.min(0), binary.exponent.min(0));
    let (decimal_scale, binary_scale) = (decimal_exponent.unsigned_abs(), binary_exponent.unsigned_abs());
    // IEEE 754 division rounds correctly, and floats hold every integer up to 2^53.
    if binary.to_integer() == Some(0)
        && let Some(numerator) = decimal.rescale_small(decimal_exponent)
        && let Some(denominator) = 10_u64.checked_pow(decimal_scale).and_then(|power| power.checked_mul(divisor))
        && numerator.unsigned_abs().max(denominator.into()) <= 1 << 53
    {
        return numerator as i64 as f64 / denominator as f64;
    }
    let power_of_ten = BigInt::from(10).pow(decimal_scale);
    let numerator =
        (decimal.rescale_big(decimal_exponent) << binary_scale) + binary.rescale_big(binary_exponent) * &power_of_ten;
    let denominator = (power_of_ten << binary_scale) * divisor;
    match numerator.sign() {
        Sign::NoSign => 0.0,
        Sign::Plus => round_ratio(numerator.magnitude(), denominator.magnitude()),
        Sign::Minus => -round_ratio(numerator.magnitude(), denominator.magnitude()),
    }
}

/// Both operands must be positive.
fn round_ratio(numerator: &BigUint, denominator: &BigUint) -> f64 {
    // The quotient gets 56 or 57 bits, or fewer for a subnormal. At least two of them are below the float's last bit.
    let exponent = (numerator.bits() as i64 - denominator.bits() as i64 - 56).max(MIN_EXPONENT - 2);
    let (numerator, denominator) = (numerator << (-exponent).max(0), denominator << exponent.max(0));
    let quotient = &numerator / &denominator;
    let is_inexact = &quotient * &denominator != numerator;
    let quotient = quotient.iter_u64_digits().next().unwrap_or(0) | u64::from(is_inexact);
    let dropped_bits = (64 - quotient.leading_zeros()).max(55) - 53;
    let mantissa = (quotient + (1 << (dropped_bits - 1)) - 1 + (quotient >> dropped_bits & 1)) >> dropped_bits;
    // The leading bit of `mantissa`, and any carry from rounding, add to the exponent field.
    let exponent_field = (exponent + i64::from(dropped_bits) - MIN_EXPONENT).min(0x7ff) as u64;
    f64::from_bits(((exponent_field << 52) + mantissa).min(f64::INFINITY.to_bits()))
}
