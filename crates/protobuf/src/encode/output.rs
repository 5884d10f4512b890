//! The encoder's buffer, which fills in the length of each message after its payload.

use catchment_value::Arena;

use crate::wire;

pub(super) struct Output<'o> {
    pub bytes: &'o mut Vec<u8>,
    /// The offset and the value of each length that needs more than the one byte reserved for it. They are inserted
    /// together, so that no byte moves more than once however deep its message is.
    long_lengths: bumpalo::collections::Vec<'o, (usize, usize)>,
    /// How many bytes they add.
    pending_byte_count: usize,
}

#[must_use]
pub(super) struct LengthPrefix {
    offset: usize,
    pending_byte_count: usize,
}

impl<'o> Output<'o> {
    #[inline]
    pub fn new(bytes: &'o mut Vec<u8>, arena: &'o Arena) -> Self {
        Self { bytes, long_lengths: bumpalo::collections::Vec::new_in(arena.bump()), pending_byte_count: 0 }
    }

    #[inline]
    pub fn begin_length_delimited(&mut self) -> LengthPrefix {
        self.bytes.push(0);
        LengthPrefix { offset: self.bytes.len() - 1, pending_byte_count: self.pending_byte_count }
    }

    #[inline]
    pub fn end_length_delimited(&mut self, prefix: LengthPrefix) {
        let length = self.bytes.len() - prefix.offset - 1 + self.pending_byte_count - prefix.pending_byte_count;
        if length < 0x80 {
            self.bytes[prefix.offset] = length as u8;
        } else {
            self.long_lengths.push((prefix.offset, length));
            self.pending_byte_count += count_continuation_bytes(length);
        }
    }

    #[inline]
    pub fn write_length_delimited(&mut self, payload: &[u8]) {
        wire::write_varint(payload.len() as u64, self.bytes);
        self.bytes.extend_from_slice(payload);
    }

    /// Inserts the long lengths.
    #[inline]
    pub fn finish(&mut self) {
        if self.pending_byte_count == 0 {
            return;
        }
        self.long_lengths.sort_unstable();
        let (mut end, mut shift) = (self.bytes.len(), self.pending_byte_count);
        self.bytes.resize(end + shift, 0);
        for &(offset, length) in self.long_lengths.iter().rev() {
            self.bytes.copy_within(offset + 1..end, offset + 1 + shift);
            let last_index = count_continuation_bytes(length);
            shift -= last_index;
            for index in 0..=last_index {
                self.bytes[offset + shift + index] = (length >> (7 * index)) as u8 | u8::from(index < last_index) << 7;
            }
            end = offset;
        }
    }
}

fn count_continuation_bytes(length: usize) -> usize {
    length.ilog2() as usize / 7
}
