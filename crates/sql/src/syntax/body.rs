//! Finds the brace that closes a function's body. Each function takes text that starts at the opening one.

/// Words after which a slash starts a regular expression, where after any other it divides.
const BEFORE_VALUE: &[&str] =
    &["case", "delete", "do", "else", "in", "instanceof", "new", "of", "return", "throw", "typeof", "void", "yield"];

/// Where the code starts. A comment straight after the brace is still SQL's, unless it could be `--x`.
pub(super) fn start(text: &str) -> usize {
    let has_comment = text[1..].trim_start_matches([' ', '\t']).starts_with("-- ");
    if has_comment { text.find('\n').unwrap_or(text.len()) } else { 1 }
}

pub(super) fn bloblang(text: &str) -> Option<usize> {
    let (bytes, mut at, mut depth) = (text.as_bytes(), start(text), 1_usize);
    loop {
        let rest = bytes.get(at..)?;
        at += match rest {
            [b'"', b'"', b'"', inside @ ..] => 6 + find(inside, "\"\"\"")?,
            [b'"', ..] => quoted(rest, b"\"\n")?,
            [b'#', ..] => find(rest, "\n")?,
            [b'}', ..] if depth == 1 => return Some(at + 1),
            [byte, ..] => {
                depth = depth + usize::from(*byte == b'{') - usize::from(*byte == b'}');
                1
            }
            [] => return None,
        };
    }
}

pub(super) fn javascript(text: &str) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), start(text));
    // For each open brace, whether a template's text resumes after it. For each open parenthesis, whether a statement does.
    let (mut braces, mut parentheses) = (vec![false], Vec::new());
    let (mut expects_value, mut previous) = (true, &bytes[..0]);
    loop {
        let rest = bytes.get(at..)?;
        let (length, then_value) = match rest {
            [] => return None,
            [b'/', b'/', ..] => (find(rest, "\n")?, None),
            [b'/', b'*', inside @ ..] => (4 + find(inside, "*/")?, None),
            [byte, ..] if byte.is_ascii_whitespace() => (1, None),
            [b'/', ..] if expects_value => (regular_expression(rest)?, Some(false)),
            [quote @ (b'"' | b'\''), ..] => (quoted(rest, &[*quote, b'\n'])?, Some(false)),
            [b'`', ..] => template(rest, &mut braces)?,
            [b'{', ..] => {
                braces.push(false);
                (1, Some(true))
            }
            [b'}', ..] if braces.pop()? => template(rest, &mut braces)?,
            [b'}', ..] if braces.is_empty() => return Some(at + 1),
            [b'(', ..] => {
                parentheses.push(matches!(previous, b"if" | b"for" | b"while"));
                (1, Some(true))
            }
            [b')', ..] => (1, Some(parentheses.pop().unwrap_or(false))),
            [b']', ..] => (1, Some(false)),
            [b'+', b'+', ..] | [b'-', b'-', ..] => (2, Some(false)),
            [byte, ..] if is_in_word(*byte) => {
                let word = rest.split(|byte| !is_in_word(*byte)).next()?;
                (word.len(), Some(previous != b"." && BEFORE_VALUE.iter().any(|keyword| keyword.as_bytes() == word)))
            }
            _ => (1, Some(true)),
        };
        if let Some(then_value) = then_value {
            (expects_value, previous) = (then_value, &rest[..length]);
        }
        at += length;
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn find(bytes: &[u8], end: &str) -> Option<usize> {
    memchr::memmem::find(bytes, end.as_bytes())
}

/// The length up to the first byte, after the opening one, for which `ends` holds and which no backslash escapes.
fn through(bytes: &[u8], mut ends: impl FnMut(&[u8]) -> bool) -> Option<usize> {
    let mut at = 1;
    loop {
        match bytes.get(at)? {
            b'\\' => at += 2,
            _ if ends(&bytes[at..]) => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// Callers let a line break end a string, so that the language's own compiler reports one that is left open.
fn quoted(bytes: &[u8], ends: &[u8]) -> Option<usize> {
    through(bytes, |rest| ends.contains(&rest[0]))
}

fn regular_expression(bytes: &[u8]) -> Option<usize> {
    let mut in_class = false;
    through(bytes, |rest| {
        in_class = rest[0] == b'[' || (in_class && rest[0] != b']');
        rest[0] == b'\n' || (rest[0] == b'/' && !in_class)
    })
}

/// Skips a template's text, up to its end or into its next `${`.
fn template(bytes: &[u8], braces: &mut Vec<bool>) -> Option<(usize, Option<bool>)> {
    let length = through(bytes, |rest| rest[0] == b'`' || rest.starts_with(b"${"))?;
    let opens = bytes[length - 1] == b'$';
    braces.extend(opens.then_some(true));
    Some((length + usize::from(opens), Some(opens)))
}
