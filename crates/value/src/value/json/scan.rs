//! Finds the ends of strings and numbers eight bytes at a time, and decodes escapes.

const ONES: u64 = u64::MAX / 255;
const HIGH_BITS: u64 = ONES * 0x80;

/// The eight bytes from `at`, with zeros for those past the end.
#[inline(always)]
pub(super) fn word_at(bytes: &[u8], at: usize) -> u64 {
    let rest = &bytes[at..];
    rest.first_chunk().map_or_else(|| last_word(rest), |word| u64::from_le_bytes(*word))
}

#[inline(always)]
fn last_word(rest: &[u8]) -> u64 {
    // The pieces overlap, but where they do they are the same.
    match (rest.first_chunk(), rest.last_chunk(), rest) {
        (Some(low), Some(high), _) => {
            u64::from(u32::from_le_bytes(*low)) | u64::from(u32::from_le_bytes(*high)) << (8 * (rest.len() - 4))
        }
        (_, _, []) => 0,
        _ => [0, rest.len() / 2, rest.len() - 1].iter().fold(0, |word, &at| word | u64::from(rest[at]) << (8 * at)),
    }
}

/// Sets the high bit of the first quote, backslash or control character. Later bytes may be marked wrongly.
#[inline(always)]
fn special_bytes(word: u64) -> u64 {
    let (quotes, backslashes) = (word ^ (ONES * u64::from(b'"')), word ^ (ONES * u64::from(b'\\')));
    (quotes.wrapping_sub(ONES) | backslashes.wrapping_sub(ONES) | word.wrapping_sub(ONES * 0x20)) & !word & HIGH_BITS
}

/// The position of the first quote, backslash or control character from `at`, or the end.
#[inline(always)]
pub(super) fn plain_text_end(bytes: &[u8], mut at: usize) -> usize {
    while let Some(block) = bytes[at..].first_chunk() {
        let special = crate::bytes::special_bytes(block);
        if special != 0 {
            return at + special.trailing_zeros() as usize;
        }
        at += block.len();
    }
    loop {
        let special = special_bytes(word_at(bytes, at));
        if special != 0 {
            return at + special.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
}

/// The position of the first byte from `at` that is not ASCII or that JSON must escape, or the end.
#[inline(always)]
pub(super) fn plain_ascii_end(bytes: &[u8], mut at: usize) -> usize {
    loop {
        let word = word_at(bytes, at);
        let special = special_bytes(word) | word & HIGH_BITS;
        if special != 0 {
            return at + special.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
}

/// Whether `bytes` is ASCII that JSON need not escape.
#[inline(always)]
pub(super) fn is_plain_ascii(bytes: &[u8]) -> bool {
    let marks = |word: u64| special_bytes(word) | word & HIGH_BITS;
    match bytes.first_chunk().zip(bytes.last_chunk()) {
        None => marks(last_word(bytes)).trailing_zeros() as usize / 8 == bytes.len(),
        Some((first, last)) if bytes.len() <= 16 => {
            marks(u64::from_le_bytes(*first)) | marks(u64::from_le_bytes(*last)) == 0
        }
        Some(_) => plain_ascii_end(bytes, 0) == bytes.len(),
    }
}

/// The position of the first byte from `at` that is not a digit, or the end.
#[inline(always)]
pub(super) fn digits_end(bytes: &[u8], mut at: usize) -> usize {
    loop {
        let values = word_at(bytes, at) ^ (ONES * u64::from(b'0'));
        let others = (values.wrapping_add(ONES * 0x76) | values) & HIGH_BITS;
        if others != 0 {
            return at + others.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
}

/// The value of the first `count` bytes of `word`, which are one to eight digits.
#[inline(always)]
pub(super) fn value_of_digits(word: u64, count: usize) -> u64 {
    let digits = (word & (ONES * 0x0f)) << (64 - 8 * count);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The eight decimal digits of `value`, which is below 100,000,000, and how many of them are leading zeros.
#[inline(always)]
pub(super) fn eight_digits(value: u64) -> (u64, usize) {
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let pairs = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | (pairs - tens * 10) << 8;
    (digits | (ONES * u64::from(b'0')), (digits | 1 << 56).trailing_zeros() as usize / 8)
}

/// The character that the escape at the start of `bytes` stands for, and the escape's length.
#[inline]
pub(super) fn escape(bytes: &[u8]) -> Option<(char, usize)> {
    let simple = match bytes.get(1)? {
        b'"' => '"',
        b'\\' => '\\',
        b'/' => '/',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return unicode_escape(bytes),
    };
    Some((simple, 2))
}

fn unicode_escape(bytes: &[u8]) -> Option<(char, usize)> {
    let first = code_unit(bytes)?;
    match char::from_u32(first.into()) {
        Some(character) => Some((character, 6)),
        None => Some((char::decode_utf16([first, code_unit(&bytes[6..])?]).next()?.ok()?, 12)),
    }
}

/// The value of a `\uXXXX` at the start of `bytes`.
pub(super) fn code_unit(bytes: &[u8]) -> Option<u16> {
    let digits = bytes.strip_prefix(b"\\u")?.get(..4)?;
    hex::FromHex::from_hex(digits).ok().map(u16::from_be_bytes)
}

/// Decodes the inside of a string that the reader has accepted.
pub(super) fn unescape<'a>(bump: &'a bumpalo::Bump, mut rest: &str) -> &'a str {
    let mut text = bumpalo::collections::String::with_capacity_in(rest.len(), bump);
    loop {
        let (plain, escaped) = rest.split_at(plain_text_end(rest.as_bytes(), 0));
        text.push_str(plain);
        let Some((character, length)) = escape(escaped.as_bytes()) else { return text.into_bump_str() };
        text.push(character);
        rest = &escaped[length..];
    }
}
