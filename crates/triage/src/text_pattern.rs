//! Finds text in record bytes, in any letter case and in any spelling that JSON allows for it.

use std::collections::BTreeSet;
use std::fmt::Write;

use catchment_config::Diagnostic;
use regex::bytes::{Regex, RegexBuilder};

/// The maximum total length of the texts of one search, in bytes.
const MAX_TEXT_BYTES: usize = 4096;

/// Compiles a pattern that finds any of `texts`.
pub(crate) fn compile_text_pattern(texts: &[String]) -> Result<Regex, Diagnostic> {
    if texts.iter().any(String::is_empty) {
        return Err(Diagnostic::new("the text to search for is empty, and would match every fault"));
    }
    let too_long = || Diagnostic::new(format!("the text to search for is over {MAX_TEXT_BYTES} bytes"));
    if texts.iter().map(String::len).sum::<usize>() > MAX_TEXT_BYTES {
        return Err(too_long());
    }
    let alternatives: Vec<String> = texts.iter().map(|text| text.chars().map(list_spellings).collect()).collect();
    RegexBuilder::new(&alternatives.join("|")).case_insensitive(true).build().map_err(|_| too_long())
}

/// A pattern for `character` itself and for its JSON escapes. No encoder escapes an ASCII letter or digit.
fn list_spellings(character: char) -> String {
    let mut pattern = regex::escape(character.encode_utf8(&mut [0; 4]));
    if character.is_ascii_alphanumeric() {
        return pattern;
    }
    let cases = [character.to_lowercase().to_string(), character.to_uppercase().to_string(), character.to_string()];
    for case in BTreeSet::from(cases) {
        pattern.push('|');
        case.encode_utf16().for_each(|unit| _ = write!(pattern, r"\\u{unit:04x}"));
    }
    match character {
        '"' | '\\' | '/' => _ = write!(pattern, r"|\\\{character}"),
        '\n' | '\r' | '\t' => _ = write!(pattern, r"|\{}", character.escape_default()),
        _ => {}
    }
    format!("(?:{pattern})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_in_each_json_spelling() {
        for (text, json, is_expected) in [
            ("josé", r#""JOSÉ""#, true),
            ("josé", r#""Jos\u00e9""#, true),
            ("josé", r#""JOS\u00C9""#, true),
            ("josé", r#""jose""#, false),
            ("a/b<c", r#""a\/b\u003cc""#, true),
            ("say \"hi\"\\\n", r#""say \"hi\"\\\n""#, true),
            ("😀", r#""\ud83d\ude00""#, true),
            ("a.c", r#""abc""#, false),
            ("straße", r#""stra\u0053e""#, false),
            ("(a|b)*", r#""(a|b)*""#, true),
        ] {
            let pattern = compile_text_pattern(&[text.to_owned()]).unwrap();
            assert_eq!(pattern.is_match(json.as_bytes()), is_expected, "{text} in {json}");
        }
    }

    #[test]
    fn the_longest_text_compiles() {
        assert!(compile_text_pattern(&["é".repeat(MAX_TEXT_BYTES / 2)]).is_ok());
        assert!(compile_text_pattern(&["é".repeat(MAX_TEXT_BYTES / 2 + 1)]).is_err());
    }
}
