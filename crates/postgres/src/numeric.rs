//! The binary format of `numeric`.

use std::fmt::Write;

/// Returns the exact text, with the value's own scale, or `None` if `bytes` is malformed.
///
/// The format is four 16-bit fields, which are the digit count, the weight of the first digit, the sign and the scale,
/// and then digits in base 10,000.
pub(crate) fn format_numeric(bytes: &[u8]) -> Option<String> {
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
    let (&[_, weight, sign, scale], digits) = words.split_first_chunk()?;
    let mut text = String::from(match sign {
        0x0000 => "",
        0x4000 => "-",
        0xC000 => return Some("NaN".to_owned()),
        0xD000 => return Some("Infinity".to_owned()),
        0xF000 => return Some("-Infinity".to_owned()),
        _ => return None,
    });
    let weight = i32::from(weight.cast_signed());
    let get_digit = |power: i32| usize::try_from(weight - power).ok().and_then(|index| digits.get(index).copied());
    write!(text, "{}", get_digit(weight.max(0)).unwrap_or(0)).ok()?;
    for power in (0..weight).rev() {
        write!(text, "{:04}", get_digit(power).unwrap_or(0)).ok()?;
    }
    if scale > 0 {
        text.push('.');
        let length = text.len() + usize::from(scale);
        for position in 1..=i32::from(scale.div_ceil(4)) {
            write!(text, "{:04}", get_digit(-position).unwrap_or(0)).ok()?;
        }
        text.truncate(length);
    }
    Some(text)
}
