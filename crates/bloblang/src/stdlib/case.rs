//! Upper and lower case. As in Go, one character always becomes one, so `ß` stays as it is in upper case.

use unicode_general_category::{GeneralCategory, get_general_category};

use super::{Call, Library, Outcome};
use catchment_value::{Arena, Fallible};

pub(super) fn declare(library: &mut Library) {
    library
        .method("lowercase", "The string in lower case.")
        .example("root = this.carrier.lowercase()", r#"{"carrier":"UA"}"#, "ua")
        .run(|call| recase(call, u8::to_ascii_lowercase, to_lower));
    library
        .method("uppercase", "The string in upper case.")
        .example("root = this.city.uppercase()", r#"{"city":"Malmö"}"#, "MALMÖ")
        .run(|call| recase(call, u8::to_ascii_uppercase, to_upper));
    library
        .method("capitalize", "The string with the first letter of each word in upper case, and the rest in lower.")
        .example("root = this.name.capitalize()", r#"{"name":"LA guardia"}"#, "La Guardia")
        .run(|call| Ok(call.like_target(capitalize(call.arena, call.target_bytes()?)?)));
}

#[inline]
fn recase<'a>(call: &Call<'_, 'a>, ascii: impl Fn(&u8) -> u8, other: fn(char) -> char) -> Outcome<'a> {
    let text = call.target_bytes()?;
    if !text.is_ascii() {
        return Ok(call.like_target(rewrite(call.arena, text, |character, _, out| push(other(character), out))?));
    }
    call.arena.check_byte_length(text.len())?;
    Ok(call.like_target(call.arena.bump().alloc_slice_fill_with(text.len(), |at| ascii(&text[at]))))
}

/// Writes each character anew, given the text after it, and keeps any bytes that are not UTF-8.
fn rewrite<'a>(
    arena: &'a Arena,
    text: &[u8],
    mut write: impl FnMut(char, &str, &mut Vec<u8>),
) -> Fallible<'a, &'a [u8]> {
    arena.build_bytes(|out| {
        for chunk in text.utf8_chunks() {
            let mut characters = chunk.valid().chars();
            while let Some(character) = characters.next() {
                write(character, characters.as_str(), out);
            }
            out.extend_from_slice(chunk.invalid());
        }
        Ok(())
    })
}

fn push(character: char, out: &mut Vec<u8>) {
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

fn to_lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn to_upper(character: char) -> char {
    let mut upper = character.to_uppercase();
    // Greek letters with an iota below have a capital of one character, which Rust's full mapping passes over.
    let step = match character {
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => 8,
        'ᾳ' | 'ῃ' | 'ῳ' => 9,
        _ if upper.len() == 1 => return upper.next().unwrap_or(character),
        _ => 0,
    };
    char::from_u32(u32::from(character) + step).unwrap_or(character)
}

/// `text` with the first letter of each word in title case, and the other letters in lower case.
pub fn capitalize<'a>(arena: &'a Arena, text: &[u8]) -> Fallible<'a, &'a [u8]> {
    let (mut in_word, mut after_joiner) = (false, false);
    rewrite(arena, text, |character, rest, out| {
        if !has_case(character) {
            push(character, out);
            in_word &= continues_word(character) || is_joiner(character) && !after_joiner;
        } else if !std::mem::replace(&mut in_word, true) {
            push_title(character, out);
        } else if character == 'Σ' && !rest.chars().find(|next| !is_passed_over(*next)).is_some_and(has_case) {
            push('ς', out);
        } else {
            character.to_lowercase().for_each(|lower| push(lower, out));
        }
        // Where the text goes on, what comes next is not UTF-8, and that ends a word.
        (in_word, after_joiner) = (in_word && !rest.is_empty(), is_joiner(character));
    })
}

/// Writes the form that starts a word, which for a few letters is not the upper case.
fn push_title(character: char, out: &mut Vec<u8>) {
    let title = match character {
        'Ǆ'..='ǆ' => 'ǅ',
        'Ǉ'..='ǉ' => 'ǈ',
        'Ǌ'..='ǌ' => 'ǋ',
        'Ǳ'..='ǳ' => 'ǲ',
        'ა'..='ჿ' => character,
        'ᾀ'..='ᾯ' | 'ᾳ' | 'ᾼ' | 'ῃ' | 'ῌ' | 'ῳ' | 'ῼ' => to_upper(character),
        'ŉ' => return out.extend_from_slice("ʼN".as_bytes()),
        _ => {
            let upper = character.to_uppercase().enumerate();
            return upper.for_each(|(place, letter)| push(if place == 0 { letter } else { to_lower(letter) }, out));
        }
    };
    push(title, out);
}

fn has_case(character: char) -> bool {
    character.is_lowercase()
        || character.is_uppercase()
        || !character.is_ascii() && get_general_category(character) == GeneralCategory::TitlecaseLetter
}

/// One of these within a word does not end it, as in "don't". Two do.
fn is_joiner(character: char) -> bool {
    matches!(character, '\'' | '.' | ':' | '·' | '‘' | '’')
}

/// Whether a sigma before this may still be the last letter of its word.
fn is_passed_over(character: char) -> bool {
    use GeneralCategory::*;
    is_joiner(character)
        || matches!(
            get_general_category(character),
            NonspacingMark | EnclosingMark | Format | ModifierLetter | ModifierSymbol
        )
}

fn continues_word(character: char) -> bool {
    use GeneralCategory::*;
    character.is_alphanumeric() && character < '\u{2e80}'
        || matches!(get_general_category(character), NonspacingMark | EnclosingMark | Format | ConnectorPunctuation)
}
