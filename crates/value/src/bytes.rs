//! Copying and scanning short runs of bytes, where a call of `memcpy` or `memchr` costs more than the work.
#![allow(unsafe_code)]

use std::ptr;

/// Copies `source` to `target`.
///
/// # Safety
///
/// `target` must have room for `source`, and not overlap it.
#[inline(always)]
pub(crate) unsafe fn copy(source: &[u8], target: *mut u8) {
    let (length, from) = (source.len(), source.as_ptr());
    // SAFETY: Each arm copies the first and the last bytes of a run that is at least as long as either piece, so all
    // reads are within `source` and all writes within the room that the caller promises.
    unsafe {
        let both_ends = |size: usize| {
            ptr::copy_nonoverlapping(from, target, size);
            ptr::copy_nonoverlapping(from.add(length - size), target.add(length - size), size);
        };
        if length > 16 {
            ptr::copy_nonoverlapping(from, target, length);
        } else if length >= 8 {
            both_ends(8);
        } else if length >= 4 {
            both_ends(4);
        } else if length > 0 {
            both_ends(1);
            *target.add(length / 2) = *from.add(length / 2);
        }
    }
}

/// Appends `before`, `bytes` and `after` to `out`.
#[inline(always)]
pub(crate) fn append<const B: usize, const A: usize>(
    out: &mut Vec<u8>,
    before: &[u8; B],
    bytes: &[u8],
    after: &[u8; A],
) {
    let (old, added) = (out.len(), B + bytes.len() + A);
    out.reserve(added);
    // SAFETY: There is room for `added` more bytes, which are all written before the length covers them. The sources
    // cannot overlap a vector that is borrowed exclusively.
    unsafe {
        let end = out.as_mut_ptr().add(old);
        ptr::copy_nonoverlapping(before.as_ptr(), end, B);
        copy(bytes, end.add(B));
        ptr::copy_nonoverlapping(after.as_ptr(), end.add(B + bytes.len()), A);
        out.set_len(old + added);
    }
}

/// Bytes that are looked at together.
pub(crate) type Block = [u8; 16];

pub(crate) use blocks::{differences, non_digits, special_bytes};

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod blocks {
    use std::arch::x86_64::*;

    use super::Block;

    #[inline(always)]
    fn load(block: &Block) -> __m128i {
        // SAFETY: The target has SSE2, and the load reads just the block.
        unsafe { _mm_loadu_si128(block.as_ptr().cast()) }
    }

    /// One bit for each quote, backslash and control character in `block`.
    #[inline(always)]
    pub(crate) fn special_bytes(block: &Block) -> u32 {
        // SAFETY: The target has SSE2.
        unsafe {
            // This swaps the quote with the space, so that one comparison finds it and the control characters.
            let swapped = _mm_xor_si128(load(block), _mm_set1_epi8(2));
            let low = _mm_cmpeq_epi8(_mm_min_epu8(swapped, _mm_set1_epi8(0x20)), swapped);
            _mm_movemask_epi8(_mm_or_si128(low, _mm_cmpeq_epi8(load(block), _mm_set1_epi8(b'\\' as i8)))) as u32
        }
    }

    /// One bit for each byte of `block` that is not a digit.
    #[inline(always)]
    pub(crate) fn non_digits(block: &Block) -> u32 {
        // SAFETY: The target has SSE2.
        unsafe {
            // This moves the digits to the ten least signed values.
            let moved = _mm_add_epi8(load(block), _mm_set1_epi8(0x50));
            _mm_movemask_epi8(_mm_cmpgt_epi8(moved, _mm_set1_epi8(i8::MIN + 9))) as u32
        }
    }

    /// One bit for each byte in which the blocks differ.
    #[inline(always)]
    pub(crate) fn differences(left: &Block, right: &Block) -> u32 {
        // SAFETY: The target has SSE2.
        unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(load(left), load(right))) as u32 ^ 0xffff }
    }
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
use portable as blocks;

/// The same for other processors, eight bytes at a time.
#[cfg(any(test, not(all(target_arch = "x86_64", target_feature = "sse2"))))]
mod portable {
    use super::Block;

    const ONES: u64 = u64::MAX / 255;

    /// One bit for each byte of `block` that `change` leaves below `bound`.
    #[inline(always)]
    fn below(block: &Block, bound: u8, change: impl Fn(usize, u64) -> u64) -> u32 {
        block.as_chunks().0.iter().enumerate().fold(0, |bits, (index, word)| {
            let word = change(index, u64::from_le_bytes(*word));
            let high_bits = !(((word & (ONES * 0x7f)) + ONES * u64::from(0x80 - bound)) | word) & (ONES * 0x80);
            bits | ((high_bits.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u32) << (8 * index)
        })
    }

    #[inline(always)]
    pub(crate) fn special_bytes(block: &Block) -> u32 {
        below(block, 0x21, |_, word| word ^ (ONES * 2)) | below(block, 1, |_, word| word ^ (ONES * u64::from(b'\\')))
    }

    #[inline(always)]
    pub(crate) fn differences(left: &Block, right: &Block) -> u32 {
        below(left, 1, |index, word| word ^ u64::from_le_bytes(right.as_chunks().0[index])) ^ 0xffff
    }

    #[inline(always)]
    pub(crate) fn non_digits(block: &Block) -> u32 {
        below(block, 10, |_, word| word ^ (ONES * u64::from(b'0'))) ^ 0xffff
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_classified_at_every_position_on_any_processor() {
        for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..16).map(move |at| (byte, at))) {
            let mut block = [b'7'; 16];
            block[at] = byte;
            let special = u32::from(matches!(byte, 0..0x20 | b'"' | b'\\')) << at;
            assert_eq!([special_bytes(&block), portable::special_bytes(&block)], [special; 2]);
            let other = u32::from(!byte.is_ascii_digit()) << at;
            assert_eq!([non_digits(&block), portable::non_digits(&block)], [other; 2]);
            let different = u32::from(byte != b'7') << at;
            assert_eq!([differences(&block, &[b'7'; 16]), portable::differences(&block, &[b'7'; 16])], [different; 2]);
        }
    }
}
