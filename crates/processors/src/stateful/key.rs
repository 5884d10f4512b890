//! The key by which a step finds its state.

use catchment_bloblang::{Arena, Message, TemplatePart, Value};
use catchment_value::stored::encode_key;

use super::MAX_KEY_BYTES;
use crate::{Context, Kind, Mapping, Problem, Template, metadata};

pub(crate) enum KeySource {
    RecordKey,
    Template(Template),
    Query(Mapping),
}

/// The canonical bytes of `value`, or `None` if it is null.
#[inline]
pub(crate) fn to_key<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Option<&'a [u8]>, Problem<'a>> {
    encode_key(value, arena).map_err(|error| Problem::new(Kind::Limit, error.0))?.map(check_length).transpose()
}

#[inline]
fn check_length(key: &[u8]) -> Result<&[u8], Problem<'static>> {
    match key.len() <= MAX_KEY_BYTES {
        true => Ok(key),
        false => Err(Problem::new(Kind::Limit, "the key is over the limit of 16 KiB; use a hash of it")),
    }
}

impl KeySource {
    /// Returns `None` if the key, or any part of its template, is null.
    #[inline]
    pub fn find_key<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<Option<&'a [u8]>, Problem<'a>> {
        let arena = cx.arena();
        match self {
            Self::RecordKey if message.meta_edits().is_none() && !cx.has_decoded_key() => {
                cx.input().record.key.map(check_length).transpose()
            }
            Self::RecordKey => to_key(message.meta(metadata::KEY).unwrap_or_default(), arena),
            Self::Query(query) => to_key(query.query(message, cx)?, arena),
            Self::Template(template) => {
                let mut key: &[u8] = &[];
                for part in template.parts() {
                    let piece = match part {
                        TemplatePart::Literal(literal) => Some(literal.as_bytes()),
                        TemplatePart::Expression(it) => to_key(template.evaluate_part(it, message, cx)?, arena)?,
                    };
                    let Some(piece) = piece else { return Ok(None) };
                    key = if key.is_empty() { piece } else { arena.concat(key, piece)? };
                }
                check_length(key).map(Some)
            }
        }
    }

    #[inline]
    pub fn require_key<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<&'a [u8], Problem<'a>> {
        self.find_key(message, cx)?.ok_or_else(|| self.describe_null_key())
    }

    pub fn describe_null_key(&self) -> Problem<'static> {
        let what = match self {
            Self::RecordKey => "the record has no key; give the step a `key`",
            _ => "the step's `key` is null or missing",
        };
        Problem::new(Kind::NullKey, what)
    }
}

/// Removes the white space outside quotes, so that reformatting a query keeps its state.
pub(crate) fn normalize_source(source: &str) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_significant = |character: &char| {
        is_quoted ^= *character == '"' && !is_escaped;
        is_escaped = *character == '\\' && !is_escaped;
        is_quoted || !character.is_whitespace()
    };
    source.chars().filter(is_significant).collect()
}
