//! Reads a fault record back into its envelope and its original.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem::FinderRev;
use serde::Deserializer;
use serde::de::{Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::json::{self, ERROR_KEY, Member};
use crate::{Envelope, Payload};

/// A fault record's value, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault<'a> {
    pub envelope: Envelope<'a>,
    pub original: Original,
}

/// The value that the stage read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Original {
    /// Its exact bytes.
    Bytes(Vec<u8>),
    /// It was a tombstone.
    Null,
    /// It is not in the fault record: fetch the envelope's `source`, and verify it.
    Reference(Reference),
}

/// What identifies a value that a fault record does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub length: u64,
    /// In lower-case hexadecimal.
    pub sha256: String,
}

impl Reference {
    pub fn to(value: &[u8]) -> Self {
        Self { length: value.len() as u64, sha256: sha256_hex(value) }
    }

    /// Whether `bytes` are the value that failed.
    #[must_use]
    pub fn verify(&self, bytes: &[u8]) -> bool {
        bytes.len() as u64 == self.length && sha256_hex(bytes) == self.sha256
    }
}

/// Why a value is not a fault record. The text never quotes the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    #[error("not a fault record: the value is not a JSON object")]
    NotAnObject,
    #[error("not a fault record: the value is not valid JSON ({0})")]
    Syntax(String),
    #[error("not a fault record: the value has no `_error` field")]
    NoEnvelope,
    #[error("not a fault record that this version reads: `_error` has {0}")]
    Envelope(String),
    #[error(
        "the fault record was rewritten, so the original's bytes are lost: `_error` must be its last field, as written"
    )]
    Rewritten,
}

impl<'a> Fault<'a> {
    /// Reads the value of a record from a fault topic.
    pub fn parse(value: &'a [u8]) -> Result<Self, ParseError> {
        let scanned = Scanned::new(value, |_| {})?;
        Ok(Self { original: scanned.original()?, envelope: scanned.envelope })
    }
}

/// A fault's `source.topic`, found without parsing the rest, or `None` where the value has none.
///
/// Use it to filter: `Some` does not prove that the value is a fault record.
pub fn source_topic(value: &[u8]) -> Option<Cow<'_, str>> {
    // The envelope comes last and quotes within its strings are escaped, so the last match is the envelope's own.
    static OPENING: LazyLock<FinderRev<'static>> = LazyLock::new(|| FinderRev::new(r#""source":{"topic":""#));
    let quick = OPENING.rfind(value).and_then(|at| {
        let rest = &value[at + OPENING.needle().len()..];
        let end = memchr::memchr2(b'"', b'\\', rest).filter(|&end| rest[end] == b'"')?;
        str::from_utf8(&rest[..end]).ok()
    });
    quick.map(Cow::Borrowed).or_else(|| Some(Scanned::new(value, |_| {}).ok()?.envelope.source.topic))
}

/// Whether a fault record, as [`FaultWriter`](crate::FaultWriter) wrote it, has fields beside its envelope.
pub fn has_fields(value: &[u8]) -> bool {
    !value.starts_with(br#"{"_error":"#)
}

fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A validated fault, whose original has not been copied out.
pub(crate) struct Scanned<'a> {
    text: &'a str,
    /// Where the envelope's key begins, if it is the last member.
    last_at: Option<usize>,
    pub envelope: Envelope<'a>,
}

impl<'a> Scanned<'a> {
    /// Parses `value` once, and passes every member but the envelope to `each`.
    pub fn new(value: &'a [u8], each: impl FnMut(Member<'a>)) -> Result<Self, ParseError> {
        let text = str::from_utf8(value).ok().filter(|text| text.trim_ascii_start().starts_with('{'));
        let text = text.ok_or(ParseError::NotAnObject)?;
        let mut parser = serde_json::Deserializer::from_str(text);
        let scanned = parser.deserialize_map(Scan { text, each }).and_then(|scanned| parser.end().map(|()| scanned));
        scanned.map_err(|error| explain(&error))?.ok_or(ParseError::NoEnvelope)
    }

    pub fn original(&self) -> Result<Original, ParseError> {
        let lacks = |field: &str| ParseError::Envelope(format!("no valid `{field}`, which its `payload` needs"));
        let envelope = &self.envelope;
        Ok(match envelope.payload {
            Payload::Inline => Original::Bytes(self.without_envelope().ok_or(ParseError::Rewritten)?),
            Payload::Base64 => {
                let decoded = envelope.raw.as_deref().and_then(|raw| BASE64_STANDARD.decode(raw).ok());
                Original::Bytes(decoded.ok_or_else(|| lacks("raw"))?)
            }
            Payload::Null => Original::Null,
            Payload::Reference => Original::Reference(Reference {
                length: envelope.length.ok_or_else(|| lacks("length"))?,
                sha256: envelope.sha256.as_deref().ok_or_else(|| lacks("sha256"))?.to_ascii_lowercase(),
            }),
        })
    }

    fn without_envelope(&self) -> Option<Vec<u8>> {
        let (before, rest) = self.text.split_at(self.last_at?);
        let (member, after) = rest.split_at(rest.rfind('}')?);
        let before = before.strip_suffix(',').or((before.trim_ascii() == "{").then_some(before))?;
        (member.starts_with(r#""_error":{"#) && member.ends_with('}')).then(|| [before, after].concat().into_bytes())
    }
}

/// serde's own text for a wrong type quotes the value, which must not reach a log.
fn explain(error: &serde_json::Error) -> ParseError {
    let text = error.to_string();
    if !error.is_data() {
        ParseError::Syntax(text)
    } else if text.starts_with("missing field") || text.starts_with("duplicate field") {
        ParseError::Envelope(format!("a {text}"))
    } else {
        let (line, column) = (error.line(), error.column());
        ParseError::Envelope(format!("a wrong type or an unknown `payload` at line {line} column {column}"))
    }
}

struct Scan<'a, F> {
    text: &'a str,
    each: F,
}

impl<'a, F: FnMut(Member<'a>)> Visitor<'a> for Scan<'a, F> {
    type Value = Option<Scanned<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut envelope, mut last_at) = (None, None);
        while let Some(key) = map.next_key::<&RawValue>()?.map(RawValue::get) {
            if json::unquote(key) != ERROR_KEY {
                last_at = None;
                (self.each)(Member { key, value: map.next_value::<&RawValue>()?.get() });
            } else if envelope.is_some() {
                return Err(A::Error::duplicate_field(ERROR_KEY));
            } else {
                envelope = Some(map.next_value()?);
                last_at = Some(key.as_ptr().addr() - self.text.as_ptr().addr());
            }
        }
        Ok(envelope.map(|envelope| Scanned { text: self.text, last_at, envelope }))
    }
}
