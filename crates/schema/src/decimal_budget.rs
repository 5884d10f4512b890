//! Limits the text that the decimals of one record expand to.

use std::cell::Cell;

use catchment_value::limits::MAX_DECIMAL_DIGITS;

use crate::DecodeError;

/// A scale up to this is common, and costs about as much memory as any other value.
const FREE_DIGITS: u64 = 40;
const BASE_DIGIT_LIMIT: usize = 1 << 18;
const DIGITS_PER_BYTE: usize = 16;

/// A decimal is stored as plain text, so a scale or an exponent of a few bytes may stand for a thousand zeros.
#[derive(Debug)]
pub struct DecimalBudget {
    remaining_digits: Cell<usize>,
}

impl DecimalBudget {
    /// The budget of a record of `byte_count` bytes.
    #[inline]
    pub fn new(byte_count: usize) -> Self {
        Self { remaining_digits: Cell::new(BASE_DIGIT_LIMIT + DIGITS_PER_BYTE * byte_count) }
    }

    /// Counts the decimal at `offset`, whose scale or exponent is `scale`.
    #[inline]
    pub fn charge(&self, scale: i64, offset: usize) -> Result<(), Box<DecodeError>> {
        let digit_count = scale.unsigned_abs().min(MAX_DECIMAL_DIGITS as u64).saturating_sub(FREE_DIGITS);
        let remaining_digits = self.remaining_digits.get().checked_sub(digit_count as usize);
        let reason = "the scales of the record's decimals add too many digits for its size";
        self.remaining_digits.set(remaining_digits.ok_or_else(|| DecodeError::new(offset, reason))?);
        Ok(())
    }
}
