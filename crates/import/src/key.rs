//! Takes each record's key from one of its fields.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::ReadError;

const MAX_NAMES: usize = 1000;
const MAX_DEPTH: usize = 8;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Calls `visit` for every field, and returns whether `json` is a valid object.
fn visit_fields<'a>(json: &'a str, visit: impl FnMut(&str, &'a str)) -> bool {
    struct Fields<F>(F);

    impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Fields<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
                self.0(&name, value.get());
            }
            Ok(())
        }
    }

    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Fields(visit)).and_then(|()| parser.end()).is_ok()
}

/// The JSON at a dotted path. A field whose own name holds the dots comes first, as a table's column may.
fn find_field<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    let (mut exact, mut nested) = (None, None);
    let valid = visit_fields(json, |name, value| match path.strip_prefix(name) {
        Some("") => exact = Some(value),
        Some(rest) if rest.starts_with('.') => nested = Some((value, &rest[1..])),
        _ => {}
    });
    exact.or_else(|| nested.and_then(|(value, rest)| find_field(value, rest))).filter(|_| valid)
}

/// The JSON of the key's field. Null, a missing field and a malformed record give no key.
pub(crate) fn find_key_json<'a>(value: &'a [u8], path: &str) -> Option<&'a str> {
    find_field(str::from_utf8(value).ok()?, path).filter(|&json| json != "null")
}

/// A string's text, or any other value as it is written.
pub(crate) fn to_key_text(json: &str) -> Option<Cow<'_, str>> {
    if json.starts_with('"') { serde_json::from_str(json).ok().map(|Text(text)| text) } else { Some(json.into()) }
}

/// Looks through the records for one that has the key's field.
pub(crate) struct FieldSearch<'a> {
    path: &'a str,
    found: bool,
    any_valid: bool,
    names: BTreeSet<String>,
}

impl<'a> FieldSearch<'a> {
    pub fn new(path: &'a str) -> Self {
        Self { path, found: false, any_valid: false, names: BTreeSet::new() }
    }

    pub fn add_record(&mut self, value: &[u8]) {
        if !self.found
            && let Ok(json) = str::from_utf8(value)
            && serde_json::from_str::<&RawValue>(json).is_ok()
        {
            self.any_valid = true;
            self.found = find_field(json, self.path).is_some();
            self.collect_names(json, "", 0);
        }
    }

    fn collect_names(&mut self, json: &str, prefix: &str, depth: usize) {
        visit_fields(json, |name, value| {
            if self.names.len() < MAX_NAMES {
                let path = format!("{prefix}{name}");
                if depth < MAX_DEPTH && value.starts_with('{') {
                    self.collect_names(value, &format!("{path}."), depth + 1);
                }
                self.names.insert(path);
            }
        });
    }

    pub fn finish(self) -> Result<(), ReadError> {
        if self.found || !self.any_valid {
            return Ok(());
        }
        let expected = self.path.to_lowercase();
        let compute_similarity = |name: &str| {
            let name = name.to_lowercase();
            let last = name.rsplit('.').next().unwrap_or(&name);
            let compare = |text| strsim::normalized_damerau_levenshtein(text, &expected);
            compare(&name).max(0.9 * compare(last))
        };
        let nearest = self.names.iter().map(|name| (compute_similarity(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
        let help = match nearest {
            Some((similarity, name)) if similarity >= 0.5 => format!("did you mean --key {name:?}?"),
            _ => "give --key the name of a field, or a dotted path to a nested one".into(),
        };
        Err(ReadError::new(format!("no record has the key's field, {:?}", self.path), help))
    }
}
