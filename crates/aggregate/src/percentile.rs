//! A histogram of floats with a bounded number of buckets.
//!
//! Its precision is the highest at which the values fit. That depends only on the set of values, never on their order.
//! A payload is the number of dropped bits, then for each bucket the distance from the one before, and its count.

use catchment_value::Value;
use catchment_value::stored::StoredValueError;
use catchment_value::stored::varint::{read_array, read_unsigned, write_unsigned};

use crate::error::{DAMAGED, create_number_error};

const MAX_BUCKET_COUNT: usize = 8_192;

/// The distances add up to less than 2^64, so they average under 9 bytes. That leaves 7 for each count.
pub(crate) const MAX_ENTRY_BYTES: usize = MAX_BUCKET_COUNT * 16;

/// With no mantissa bits left there are at most 4,096 buckets.
const MANTISSA_BITS: u8 = 52;

const SIGN_BIT: u64 = 1 << 63;

/// An integer that sorts as `float` does. Both zeros give the same one.
pub(crate) fn to_sortable_bits(float: f64) -> u64 {
    let bits = (float + 0.0).to_bits();
    if bits & SIGN_BIT == 0 { bits | SIGN_BIT } else { !bits }
}

/// Appends the payload for one number.
pub(crate) fn encode_number(number: Value<'_>, output: &mut Vec<u8>) -> Result<(), StoredValueError> {
    let float = number.as_f64().filter(|float| float.is_finite()).ok_or_else(|| create_number_error(number))?;
    write_payload(0, &[(to_sortable_bits(float), 1)], output);
    Ok(())
}

fn write_payload(dropped_bits: u8, buckets: &[(u64, u64)], output: &mut Vec<u8>) {
    output.push(dropped_bits);
    let mut previous_key = 0;
    for &(key, count) in buckets {
        write_unsigned((key >> dropped_bits) - previous_key, output);
        write_unsigned(count, output);
        previous_key = key >> dropped_bits;
    }
}

#[derive(Default)]
pub(crate) struct Histogram {
    dropped_bits: u8,
    /// The sortable bits and the count of each bucket, ascending. The low `dropped_bits` of a key mean nothing.
    buckets: Vec<(u64, u64)>,
    total_count: u64,
}

impl Histogram {
    pub(crate) fn merge_payloads<'p>(payloads: impl IntoIterator<Item = &'p [u8]>) -> Result<Self, StoredValueError> {
        let mut histogram = Self::default();
        for mut payload in payloads {
            let [dropped_bits @ ..=MANTISSA_BITS] = read_array(&mut payload)? else { return Err(DAMAGED) };
            histogram.dropped_bits = histogram.dropped_bits.max(dropped_bits);
            let mut key = 0_u64;
            while !payload.is_empty() {
                key = key.checked_add(read_unsigned(&mut payload)?).ok_or(DAMAGED)?;
                let count = read_unsigned(&mut payload)?;
                histogram.total_count = histogram.total_count.checked_add(count).ok_or(DAMAGED)?;
                histogram.buckets.push((key << dropped_bits, count));
            }
        }
        // The stable sort takes advantage of the sorted runs.
        histogram.buckets.sort_by_key(|(key, _)| *key);
        histogram.reduce_precision();
        Ok(histogram)
    }

    fn reduce_precision(&mut self) {
        loop {
            self.buckets.dedup_by(|(key, count), (kept_key, kept_count)| {
                let is_same_bucket = (*key ^ *kept_key) >> self.dropped_bits == 0;
                *kept_count += if is_same_bucket { *count } else { 0 };
                is_same_bucket
            });
            if self.buckets.len() <= MAX_BUCKET_COUNT {
                return;
            }
            self.dropped_bits += 1;
        }
    }

    pub(crate) fn write_payload(&self, output: &mut Vec<u8>) {
        write_payload(self.dropped_bits, &self.buckets, output);
    }

    /// Interpolates between the two values around the rank `fraction × (count − 1)`.
    pub(crate) fn get_quantile(&self, fraction: f64) -> Option<f64> {
        let last_rank = self.total_count.checked_sub(1)?;
        let rank = last_rank as f64 * fraction.clamp(0.0, 1.0);
        let [low, high] = [rank.floor(), rank.ceil()].map(|rank| self.get_value(last_rank.min(rank as u64)));
        let (low, high, weight) = (low?, high?, rank.fract());
        // Rounding must not move the result outside its neighbours, which may be equal.
        Some((low * (1.0 - weight) + high * weight).max(low).min(high))
    }

    fn get_value(&self, rank: u64) -> Option<f64> {
        let mut cumulative_count = 0;
        let (key, _) = self.buckets.iter().find(|(_, count)| {
            cumulative_count += count;
            cumulative_count > rank
        })?;
        let bits = if key & SIGN_BIT == 0 { !key } else { key ^ SIGN_BIT };
        Some(f64::from_bits(bits >> self.dropped_bits << self.dropped_bits) + 0.0)
    }
}
