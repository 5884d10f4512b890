//! The fast path of the scan, for the commonest fields.

use crate::schema::model::{Kind, Slot};

const CONTINUATION_BITS: u64 = 0x8080_8080_8080_8080;

/// The slot and the end offset of the occurrence at `start`, if it is a valid number or short ASCII string of a
/// known field. `None` leaves it to the general path. The end may be beyond that of the message, or of `bytes`.
#[inline(always)]
pub(super) fn scan_short_field(slots: &[Slot], bytes: &[u8], start: usize) -> Option<(Slot, usize)> {
    let head: &[u8; 10] = bytes.get(start..)?.first_chunk()?;
    let (tag, tag_length) = match *head {
        [tag @ 8..0x80, ..] => (usize::from(tag), 1),
        [low @ 0x80..=0xff, high @ 1..0x80, ..] => (usize::from(low & 0x7f) | usize::from(high) << 7, 2),
        _ => return None,
    };
    let slot = *slots.get(tag >> 3).filter(|slot| slot.wire_type == tag as u8 & 7)?;
    let (word, payload_start) = (u64::from_le_bytes(*head[tag_length..].first_chunk()?), start + tag_length);
    // It is 9 if the varint does not end within `word`.
    let varint_length = || (!word & CONTINUATION_BITS).trailing_zeros() as usize / 8 + 1;
    let length = match slot.kind {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => 8,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => 4,
        Kind::Int32 | Kind::Uint32 | Kind::Sint32 | Kind::Enum => {
            Some(varint_length()).filter(|length| *length <= 4)?
        }
        Kind::Int64 | Kind::Uint64 | Kind::Sint64 | Kind::Bool => {
            Some(varint_length()).filter(|length| *length <= 8)?
        }
        Kind::String | Kind::UncheckedString | Kind::Bytes => {
            let length = Some(usize::from(word as u8)).filter(|length| *length < 0x80)?;
            let high_bits = match length {
                ..8 => word & (u64::MAX >> (56 - 8 * length)),
                _ => combine_words(bytes.get(payload_start + 1..)?.get(..length)?)?,
            };
            (high_bits & CONTINUATION_BITS == 0).then_some(1 + length)?
        }
        Kind::Message | Kind::Group => return None,
    };
    Some((slot, payload_start + length))
}

/// The bitwise OR of words that cover `text`, if it has at least eight bytes.
#[inline(always)]
fn combine_words(mut text: &[u8]) -> Option<u64> {
    let mut bits = u64::from_le_bytes(*text.last_chunk()?);
    while let Some((word, rest)) = text.split_first_chunk() {
        (bits, text) = (bits | u64::from_le_bytes(*word), rest);
    }
    Some(bits)
}
