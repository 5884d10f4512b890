//! One secret, in each encoding in which a message may quote it.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A shorter value would match by chance in most messages, and is not masked.
const MIN_SECRET_BYTES: usize = 4;
/// A shorter value matches only as a whole word, so that `prod` leaves `producer` intact.
const MIN_SUBSTRING_BYTES: usize = 6;
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A value, and the placeholder that replaces it.
pub struct Secret {
    encodings: Vec<String>,
    placeholder: String,
}

impl Secret {
    /// Returns `None` for a boolean, and for a `value` of fewer than 4 bytes.
    pub fn new(value: &str, placeholder: &str) -> Option<Self> {
        let value = value.trim();
        if value.len() < MIN_SECRET_BYTES || value.parse::<bool>().is_ok() {
            return None;
        }
        let strip_quotes = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let json = strip_quotes(serde_json::Value::from(value).to_string());
        let url_component = utf8_percent_encode(value, URL_ESCAPED).to_string();
        let json_pointer = value.replace('~', "~0").replace('/', "~1");
        let mut encodings = vec![
            value.to_owned(),
            strip_quotes(format!("{value:?}")),
            json.replace('/', "\\/"),
            json,
            url_component.replace("%20", "+"),
            url_component,
            json_pointer,
        ];
        encodings.sort();
        encodings.dedup();
        Some(Self { encodings, placeholder: placeholder.to_owned() })
    }

    /// Whether `text` contains the value in any encoding.
    pub fn occurs_in(&self, text: &str) -> bool {
        let mut matches = Vec::new();
        self.find_matches(text, &mut matches);
        !matches.is_empty()
    }

    /// Adds each occurrence in `text` to `matches`, with its placeholder.
    pub(crate) fn find_matches<'s>(&'s self, text: &str, matches: &mut Vec<(Range<usize>, &'s str)>) {
        let count_before = matches.len();
        let is_word = |range: &Range<usize>| {
            !text[..range.start].ends_with(char::is_alphanumeric)
                && !text[range.end..].starts_with(char::is_alphanumeric)
        };
        for encoding in self.encodings.iter().filter(|encoding| text.contains(*encoding)) {
            let ranges =
                find_ranges(text, encoding).filter(|range| range.len() >= MIN_SUBSTRING_BYTES || is_word(range));
            matches.extend(ranges.map(|range| (range, self.placeholder.as_str())));
        }
        // A message may be masked twice, and the placeholder may contain the value.
        if matches.len() > count_before {
            matches.extend(find_ranges(text, &self.placeholder).map(|range| (range, self.placeholder.as_str())));
        }
    }
}

fn find_ranges(text: &str, pattern: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(pattern).map(|(start, found)| start..start + found.len())
}
