//! The stored form of a set of offsets: the lengths of its gaps and runs as varints, deflated, in base64.
//!
//! A random set takes about 1.5 bits for each offset of its span. Version 0.1 reads and writes the same format.

use base64::prelude::{BASE64_STANDARD, Engine};
use bincode::config::standard;
use bincode::{Decode, Encode};
use miniz_oxide::{deflate, inflate};
use roaring::RoaringTreemap;

/// Far above the decompressed size of any valid row.
const MAX_DECOMPRESSED_BYTES: usize = 4 << 20;
/// For a shorter run, `insert` is faster than `insert_range`.
const MIN_RANGE_LENGTH: u64 = 16;

pub(crate) fn encode_offsets(offsets: &RoaringTreemap) -> String {
    let (mut lengths, mut end) = (Vec::new(), 0);
    for (high_bits, bitmap) in offsets.bitmaps() {
        let mut runs = bitmap.iter();
        while let Some(run) = runs.next_range() {
            let (start, length) = (u64::from(high_bits) << 32 | u64::from(*run.start()), run.count() as u64);
            lengths.extend([start - end, length]);
            end = start + length;
        }
    }
    encode_integers(&lengths)
}

fn encode_integers(integers: &[impl Encode]) -> String {
    let bytes = bincode::encode_to_vec(integers, standard()).expect("integers can be encoded");
    BASE64_STANDARD.encode(deflate::compress_to_vec(&bytes, 2))
}

fn decode_integers<T: Decode<()>>(text: &str) -> Option<Vec<T>> {
    let compressed = BASE64_STANDARD.decode(text).ok()?;
    let bytes = inflate::decompress_to_vec_with_limit(&compressed, MAX_DECOMPRESSED_BYTES).ok()?;
    let config = standard().with_limit::<{ 8 * MAX_DECOMPRESSED_BYTES }>();
    Some(bincode::decode_from_slice(&bytes, config).ok()?.0)
}

/// Stores each pair of offsets as its differences from the pair before.
pub(crate) fn encode_pairs(pairs: &[(i64, i64)]) -> String {
    let differences = pairs.iter().zip([(0, 0)].iter().chain(pairs)).map(|(it, last)| (it.0 - last.0, it.1 - last.1));
    encode_integers(&differences.collect::<Vec<_>>())
}

/// Returns `None` if `text` is malformed.
pub(crate) fn decode_pairs(text: &str) -> Option<Vec<(i64, i64)>> {
    let (mut pairs, mut last) = (decode_integers::<(i64, i64)>(text)?, (0_i64, 0_i64));
    for pair in &mut pairs {
        last = (last.0.checked_add(pair.0)?, last.1.checked_add(pair.1)?);
        *pair = last;
    }
    Some(pairs)
}

/// Returns `None` if `text` is malformed, or has an offset above `max_offset`.
pub(crate) fn decode_offsets(text: &str, max_offset: u64) -> Option<RoaringTreemap> {
    let lengths = decode_integers::<u64>(text)?;
    let (mut offsets, mut end) = (RoaringTreemap::new(), 0_u64);
    for &[gap, length] in lengths.as_chunks().0 {
        let start = end.checked_add(gap)?;
        end = start.checked_add(length).filter(|end| end.saturating_sub(1) <= max_offset)?;
        match length {
            ..MIN_RANGE_LENGTH => offsets.extend(start..end),
            _ => _ = offsets.insert_range(start..end),
        }
    }
    Some(offsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_set_takes_under_two_bits_for_each_offset() {
        // The range crosses a multiple of 2^32, where the set changes to another bitmap.
        let (start, span) = ((1 << 40) - 100_000, 200_000);
        for tenths in [1, 4, 5, 9, 10] {
            let mut random = fastrand::Rng::with_seed(tenths);
            let offsets: RoaringTreemap = (start..start + span).filter(|_| random.u64(..10) < tenths).collect();
            let text = encode_offsets(&offsets);
            assert!(text.len() as u64 * 8 < 2 * span, "{} bytes for {tenths} in 10", text.len());
            assert!(decode_offsets(&text, start + span).unwrap().iter().eq(&offsets));
        }
    }

    #[test]
    fn pairs_in_any_order_are_decoded() {
        let pairs = [(1 << 40, 0), (7, 1), (8, 1 << 33)];
        assert_eq!(decode_pairs(&encode_pairs(&pairs)).unwrap(), pairs);
    }

    #[test]
    fn format_1_is_read_and_written() {
        let (text, offsets) = ("Y2NmZmb8fY+ZEQA=", RoaringTreemap::from([3, 4, 5, 9, 1000]));
        assert_eq!(encode_offsets(&offsets), text);
        assert_eq!(decode_offsets(text, 1000), Some(offsets));
        assert_eq!(decode_offsets(text, 999), None);
        assert_eq!(decode_offsets("AAAA", 1000), None);
    }
}
