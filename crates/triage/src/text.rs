//! Reversible encodings of record bytes as text that is safe to display.

use std::borrow::Cow;
use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

/// Whether a terminal would act on a character, or reorder the line for it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.starts_with("hex:") && !text.starts_with("base64:"))
}

/// A key or a header: plain text as it is, and anything else as `hex:` and its digits.
pub fn encode_label(bytes: &[u8]) -> Cow<'_, str> {
    let plain = as_text(bytes).filter(|text| !text.is_empty() && text.trim() == *text && !text.contains(is_unsafe));
    plain.map_or_else(|| format!("hex:{}", hex::encode(bytes)).into(), Cow::Borrowed)
}

/// A value: text as it is, with its tabs and line feeds, and anything else as `base64:` and its encoding.
pub fn encode_value(bytes: &[u8]) -> Cow<'_, str> {
    let plain = as_text(bytes).filter(|text| !text.contains(|it| is_unsafe(it) && !matches!(it, '\t' | '\n')));
    plain.map_or_else(|| encode_base64(bytes), Cow::Borrowed)
}

/// A value as one line that is not blank: text as it is, and anything else as `base64:` and its encoding.
pub fn encode_line(bytes: &[u8]) -> Cow<'_, str> {
    let plain = as_text(bytes).filter(|text| !text.trim().is_empty() && !text.contains(is_unsafe));
    plain.map_or_else(|| encode_base64(bytes), Cow::Borrowed)
}

fn encode_base64(bytes: &[u8]) -> Cow<'static, str> {
    format!("base64:{}", BASE64_STANDARD.encode(bytes)).into()
}

/// The inverse of [`encode_label`], [`encode_value`] and [`encode_line`].
pub fn decode_label(text: &str) -> Result<Vec<u8>, &'static str> {
    match text.split_once(':') {
        Some(("hex", digits)) => {
            hex::decode(digits).map_err(|_| "expected two hexadecimal digits per byte after `hex:`")
        }
        Some(("base64", encoded)) => {
            BASE64_STANDARD.decode(encoded).map_err(|_| "expected padded base64 after `base64:`")
        }
        _ => Ok(text.into()),
    }
}

/// Escapes each control character as JSON does, so that a line of JSON keeps its meaning.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' => safe.extend(character.escape_default()),
            _ if is_unsafe(character) => _ = write!(safe, "\\u{:04x}", u32::from(character)),
            _ => safe.push(character),
        }
    }
    safe.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_round_trip() {
        let samples: [&[u8]; 8] =
            [b"", b"plain", b" padded", b"hex:00", b"base64:AA==", b"\0\xff", b"\x1b[2J", "東\u{9b}".as_bytes()];
        for bytes in samples {
            assert_eq!(decode_label(&encode_label(bytes)).unwrap(), bytes);
            assert_eq!(decode_label(&encode_value(bytes)).unwrap(), bytes);
            assert_eq!(decode_label(&encode_line(bytes)).unwrap(), bytes);
            assert_eq!(escape_control_characters(&encode_label(bytes)), encode_label(bytes));
        }
        assert_eq!([encode_label(b"plain"), encode_label(b"\0\xff")], ["plain", "hex:00ff"]);
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(escape_control_characters("a\n\x1b[2J\u{9b}\u{202e}é"), r"a\n\u001b[2J\u009b\u202eé");
    }
}
