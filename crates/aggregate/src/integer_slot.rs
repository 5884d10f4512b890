//! The slot of a count, and of a sum, minimum or maximum that is a 64-bit integer.
//!
//! It is [`TAG`], then 4 or 8 bytes in little-endian order. A merge seldom changes such a length, so it can overwrite
//! the slot in place.

pub(crate) const TAG: u8 = 0;

/// The integer in `slot`, unless that holds something else.
#[inline(always)]
pub(crate) fn read(slot: &[u8]) -> Option<i64> {
    match slot {
        [TAG, bytes @ ..] if let Ok(bytes) = bytes.try_into() => Some(i32::from_le_bytes(bytes).into()),
        [TAG, bytes @ ..] => bytes.try_into().ok().map(i64::from_le_bytes),
        _ => None,
    }
}

#[inline(always)]
pub(crate) fn write(integer: i64, output: &mut Vec<u8>) {
    output.push(TAG);
    match i32::try_from(integer) {
        Ok(narrow) => output.extend_from_slice(&narrow.to_le_bytes()),
        Err(_) => output.extend_from_slice(&integer.to_le_bytes()),
    }
}

/// Appends the slot with its length prefix.
#[inline(always)]
pub(crate) fn write_with_length(integer: i64, output: &mut Vec<u8>) {
    let mut bytes = [9, TAG, 0, 0, 0, 0, 0, 0, 0, 0];
    bytes[2..].copy_from_slice(&integer.to_le_bytes());
    if i32::try_from(integer).is_ok() {
        bytes[0] = 5;
        output.extend_from_slice(&bytes[..6]);
    } else {
        output.extend_from_slice(&bytes);
    }
}

/// A new value for an integer slot, which is written once the whole merge is known to succeed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Update {
    integer: i64,
    /// The offset of the slot's end.
    end: u32,
    is_wide: bool,
}

impl Update {
    /// `None` if `integer` does not fit `slot`, which is an integer slot that ends at the offset `end`.
    #[inline(always)]
    pub(crate) fn new(slot: &[u8], end: usize, integer: i64) -> Option<Self> {
        let is_wide = slot.len() == 9;
        (is_wide || i32::try_from(integer).is_ok()).then_some(Self { integer, end: end.try_into().ok()?, is_wide })
    }

    #[inline(always)]
    pub(crate) fn apply_to(self, slots: &mut [u8]) {
        let (bytes, end) = (self.integer.to_le_bytes(), self.end as usize);
        if self.is_wide {
            slots[end - 8..end].copy_from_slice(&bytes);
        } else {
            slots[end - 4..end].copy_from_slice(&bytes[..4]);
        }
    }
}
