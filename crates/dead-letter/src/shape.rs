//! Reduces an exception's message to the part that is the same for every record.
//!
//! A message does not mark what came from the record, so this is a heuristic.

use catchment_record::Record;
use memchr::memmem;

const PLACEHOLDER: char = '…';
/// The rest of a longer message is ignored.
const MAX_SHAPE_BYTES: usize = 200;
/// A value is searched once for each word, so only this much of it is.
const MAX_SEARCHED_BYTES: usize = 16 << 10;

/// The first line of `message`, with a placeholder for each of: quoted or bracketed text, a word with a digit or an
/// `@`, a word after `=`, a last word after `: `, and a word that comes from `original`.
pub(crate) fn compute_shape(message: &str, original: &Record<'_>) -> String {
    let (mut rest, mut shape) = (message.trim_start().lines().next().unwrap_or_default().trim_end(), String::new());
    while let Some(first) = rest.chars().next().filter(|_| shape.len() < MAX_SHAPE_BYTES) {
        let word_length = measure_word(rest);
        let length = if word_length > 0 {
            let word = &rest[..word_length];
            let is_last = rest[word_length..].trim_start_matches('.').is_empty();
            let is_variable = word.contains(|it: char| it.is_ascii_digit() || it == '@')
                || shape.ends_with('=')
                || (is_last && shape.ends_with(": "))
                || is_from_record(word.as_bytes(), original);
            if is_variable {
                shape.push(PLACEHOLDER)
            } else {
                shape.push_str(word)
            }
            word_length
        } else if let Some((closing, length)) = measure_enclosed(rest, first) {
            shape.extend([first, PLACEHOLDER, closing]);
            length
        } else {
            shape.push(first);
            first.len_utf8()
        };
        rest = &rest[length..];
    }
    shape
}

/// Whether `word` is the key of `record`, or a whole JSON string in its value other than a field's name.
fn is_from_record(word: &[u8], record: &Record<'_>) -> bool {
    let value = record.value.map_or(&[][..], |value| &value[..value.len().min(MAX_SEARCHED_BYTES)]);
    let is_string = |start: usize| {
        let rest = value[start + word.len()..].strip_prefix(b"\"");
        value[..start].ends_with(b"\"") && rest.is_some_and(|rest| !rest.trim_ascii_start().starts_with(b":"))
    };
    record.key == Some(word) || memmem::find_iter(value, word).any(is_string)
}

/// The length of the word that starts `text`. It includes inner punctuation, as in `can't`, `-1.5` and `10:30:00`.
fn measure_word(text: &str) -> usize {
    if !text.strip_prefix(['-', '+']).unwrap_or(text).starts_with(char::is_alphanumeric) {
        return 0;
    }
    let is_in_word = |it: char| it.is_alphanumeric() || "-+_.:/@'$".contains(it);
    text[..text.find(|it| !is_in_word(it)).unwrap_or(text.len())]
        .trim_end_matches(|it: char| !it.is_alphanumeric())
        .len()
}

/// If `opening`, which starts `text`, is a quote or a bracket: its counterpart, and the length up to and including that.
fn measure_enclosed(text: &str, opening: char) -> Option<(char, usize)> {
    let closing = match opening {
        '"' | '\'' | '`' => opening,
        // As in `byte[]`.
        '[' if text.starts_with("[]") => return None,
        '[' => ']',
        '{' => '}',
        _ => return None,
    };
    let mut depth = 1;
    for (index, character) in text.char_indices().skip(1) {
        // A quote before a letter is an apostrophe, or starts a nested string.
        if character == closing && (opening != closing || !text[index + 1..].starts_with(char::is_alphanumeric)) {
            depth -= 1;
        } else if character == opening && opening != closing {
            depth += 1;
        }
        if depth == 0 {
            return Some((closing, index + 1));
        }
    }
    Some((closing, text.len()))
}
