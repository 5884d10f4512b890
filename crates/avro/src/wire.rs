//! Avro's variable-length integers and length-prefixed bytes.

/// Reads a zigzag varint at `position`, and returns it with the position after it.
#[inline(always)]
pub(crate) fn read_long(bytes: &[u8], position: usize) -> Option<(i64, usize)> {
    let (encoded, end) = match *bytes.get(position)? {
        first @ ..0x80 => (u64::from(first), position + 1),
        first => match *bytes.get(position + 1)? {
            second @ ..0x80 => (u64::from(first & 0x7f) | u64::from(second) << 7, position + 2),
            _ => read_wide_varint(bytes, position)?,
        },
    };
    Some(((encoded >> 1) as i64 ^ -((encoded & 1) as i64), end))
}

#[inline]
fn read_wide_varint(bytes: &[u8], position: usize) -> Option<(u64, usize)> {
    let mut encoded = 0;
    for index in 0..10 {
        let byte = *bytes.get(position + index)?;
        encoded |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            // The tenth byte holds only bit 63.
            return (index < 9 || byte <= 1).then_some((encoded, position + index + 1));
        }
    }
    None
}

/// Reads a length and that many bytes at `position`, and returns them with the position after them.
#[inline(always)]
pub(crate) fn read_bytes(bytes: &[u8], position: usize) -> Option<(&[u8], usize)> {
    let (length, start) = read_long(bytes, position)?;
    let content = bytes.get(start..)?.get(..usize::try_from(length).ok()?)?;
    Some((content, start + content.len()))
}

/// Splits the content of a `big-decimal` into the bytes of its unscaled integer and its scale.
pub(crate) fn split_big_decimal(content: &[u8]) -> Option<(&[u8], i32)> {
    let (unscaled, position) = read_bytes(content, 0)?;
    let (scale, end) = read_long(content, position)?;
    (end == content.len()).then_some((unscaled, scale.try_into().ok()?))
}

#[inline(always)]
pub(crate) fn is_utf8(bytes: &[u8]) -> bool {
    bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok()
}

#[inline(always)]
pub(crate) fn write_long(value: i64, out: &mut Vec<u8>) {
    let mut encoded = (value << 1 ^ value >> 63) as u64;
    while encoded >= 0x80 {
        out.push(encoded as u8 | 0x80);
        encoded >>= 7;
    }
    out.push(encoded as u8);
}

/// Writes a length, a count or an index.
#[inline(always)]
pub(crate) fn write_size(size: usize, out: &mut Vec<u8>) {
    write_long(size as i64, out);
}

#[inline(always)]
pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_size(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// The float that `text` names, among those that JSON has no number for.
pub(crate) fn parse_non_finite(text: &[u8]) -> Option<f64> {
    match text {
        b"NaN" => Some(f64::NAN),
        b"Infinity" => Some(f64::INFINITY),
        b"-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}
