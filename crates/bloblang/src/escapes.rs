//! The backslash escapes of Go's string literals.

/// The letters that follow a backslash for a control character, and those characters.
pub(crate) const CONTROL_ESCAPES: [(u8, u8); 7] =
    [(b'a', 7), (b'b', 8), (b'f', 12), (b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'v', 11)];

/// Reads what follows a backslash in a Go literal between two of `mark`, and gives its length.
pub(crate) fn read_escape(rest: &[u8], mark: u8, out: &mut Vec<u8>) -> Option<usize> {
    let number = |digits: std::ops::Range<usize>, radix| {
        let add = |number: u32, digit: &u8| Some(number * radix + char::from(*digit).to_digit(radix)?);
        Some((rest.get(digits.clone())?.iter().try_fold(0, add)?, digits.end))
    };
    let letter = *rest.first()?;
    let (code, length) = match letter {
        b'x' => number(1..3, 16)?,
        b'0'..=b'7' => number(0..3, 8)?,
        b'u' => number(1..5, 16)?,
        b'U' => number(1..9, 16)?,
        _ if letter == b'\\' || letter == mark => (letter.into(), 1),
        _ => (CONTROL_ESCAPES.iter().find(|(known, _)| *known == letter)?.1.into(), 1),
    };
    match letter {
        b'u' | b'U' => out.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes()),
        _ => out.push(code.try_into().ok()?),
    }
    Some(length)
}
