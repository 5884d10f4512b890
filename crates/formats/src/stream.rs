//! The compiled format of a stream.

use std::sync::Arc;

use catchment_config::Diagnostic;
use catchment_record::Record;
use catchment_value::{Arena, Value};

use crate::codec::{Schema, SelectedSchema};
use crate::deserializer::Deserializer;
use crate::error::{FormatError, LookupError};
use crate::framing::{Part, find_id};
use crate::serializer::Serializer;
use crate::settings::{Format, Framing};

/// The deserializer and serializer of a stream's values, or of its keys.
#[derive(Clone)]
pub struct Serde {
    pub part: Part,
    pub format: Format,
    pub deserializer: Deserializer,
    /// The error says what the stream lacks in order to be written.
    pub serializer: Result<Serializer, Diagnostic>,
    /// The stream's own `schema`.
    pub schema: Option<Schema>,
    pub(crate) message: Option<String>,
    /// Whether the stream has a schema, subject or version of its own.
    pub(crate) has_own_schema: bool,
    /// `None` if the stream does not state one.
    pub(crate) framing: Option<Framing>,
}

impl Serde {
    /// Whether a part that `input` has read, and no step has touched, keeps its bytes and its schema id.
    #[inline]
    pub fn can_copy_from(&self, input: &Self) -> bool {
        let has_same_framing = self.deserializer.is_framed() == input.deserializer.is_framed();
        self.format == input.format && !self.has_own_schema && has_same_framing
    }

    /// Copies this part of `original`, which `input` has decoded, to `record`. Its id moves to a stated framing.
    pub fn copy_from<'a>(&self, input: &'a Self, original: &Record<'a>, record: &mut Record<'a>, arena: &'a Arena) {
        let bytes = self.part.get_bytes(original);
        let frame = bytes.and_then(|bytes| input.deserializer.read_frame(original, bytes).ok());
        let (bytes, id_header) = match (frame, self.framing) {
            (Some(frame), Some(Framing::Header)) => (Some(frame.body), Some(frame.locator)),
            (Some(frame), Some(Framing::Prefix)) if frame.is_in_header => {
                let mut joined = bumpalo::collections::Vec::new_in(arena.bump());
                joined.extend_from_slices_copy(&[frame.locator, frame.body]);
                (Some(joined.into_bump_slice()), None)
            }
            _ => (bytes, self.part.find_id_header(original)),
        };
        self.part.write(record, bytes, id_header, arena.bump());
    }

    /// The stream's own schema, or else the one that it would be written with. It may block, and registers nothing.
    pub fn find_schema(&self) -> Result<Option<SelectedSchema>, LookupError> {
        let schema = match &self.schema {
            Some(schema) => Some(schema.clone()),
            None => self.get_serializer()?.find_schema()?,
        };
        Ok(schema.map(|schema| SelectedSchema { schema, message: self.message.clone() }))
    }

    /// Encodes a key that its input has no format for. One that names a schema must not be framed a second time.
    pub fn encode_raw_key<'a>(
        &'a self,
        key: &'a [u8],
        original: &Record<'_>,
        record: &mut Record<'a>,
        arena: &'a Arena,
    ) -> Result<(), FormatError> {
        let takes_bytes = self
            .require_serializer()?
            .get_encoder()
            .is_some_and(|(it, _)| matches!(it.wrap_text(b""), Value::Bytes(_)));
        if find_id(Part::Key, original).is_some() && !takes_bytes {
            let reason = "the key appears to be in the schema registry's framing; set `key_format` on the input stream";
            return Err(FormatError::Malformed(reason.to_owned()));
        }
        self.encode_bytes(key, record, arena)
    }

    pub fn get_serializer(&self) -> Result<&Serializer, LookupError> {
        self.serializer.as_ref().map_err(|diagnostic| LookupError::Invalid(diagnostic.to_string()))
    }

    /// Whether the whole schema to write is a string or bytes.
    pub fn is_text(&self) -> bool {
        self.serializer.as_ref().is_ok_and(Serializer::is_text)
    }

    /// See [`Serializer::encode`].
    #[inline]
    pub fn encode<'a>(
        &'a self,
        value: Value<'a>,
        record: &mut Record<'a>,
        arena: &'a Arena,
    ) -> Result<(), FormatError> {
        self.require_serializer()?.encode(value, record, arena)
    }

    #[inline]
    fn require_serializer(&self) -> Result<&Serializer, FormatError> {
        self.serializer.as_ref().map_err(|error| FormatError::Unbound(error.message.clone()))
    }

    /// Encodes `bytes` that have no format, as text or as the JSON in them, whichever the schema takes.
    pub fn encode_bytes<'a>(
        &'a self,
        bytes: &'a [u8],
        record: &mut Record<'a>,
        arena: &'a Arena,
    ) -> Result<(), FormatError> {
        let encoder = self.require_serializer()?.get_encoder();
        let text = encoder.map_or(Value::Bytes(bytes), |(encoder, _)| encoder.wrap_text(bytes));
        let Ok(json) = Value::parse_json(arena, bytes) else { return self.encode(text, record, arena) };
        match self.format {
            Format::Avro | Format::Protobuf => {
                self.encode(text, record, arena).or_else(|_| self.encode(json, record, arena))
            }
            Format::Json | Format::JsonSchema => {
                self.encode(json, record, arena).or_else(|error| self.encode(text, record, arena).or(Err(error)))
            }
        }
    }
}

/// The format of a stream whose values are not plain JSON, or whose keys are not bytes.
pub struct StreamFormat {
    pub stream: String,
    pub value: Option<Serde>,
    pub key: Option<Serde>,
    /// The settings and schema texts, which count in the revision of each stage that uses the stream.
    pub revision_inputs: Vec<Arc<str>>,
}

impl std::fmt::Debug for StreamFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StreamFormat").field("stream", &self.stream).finish_non_exhaustive()
    }
}

impl StreamFormat {
    #[inline]
    pub fn get_serde(&self, part: Part) -> Option<&Serde> {
        if part == Part::Key { self.key.as_ref() } else { self.value.as_ref() }
    }

    #[inline]
    pub fn iter_serdes(&self) -> impl Iterator<Item = &Serde> {
        self.value.iter().chain(&self.key)
    }

    /// The format of a stream that has JSON values and the keys of all of `formats`, if one deserializer reads those.
    pub fn merge_keys(formats: &[&Self]) -> Option<Self> {
        let keys: Vec<_> = formats.iter().map(|format| format.key.as_ref()).collect::<Option<_>>()?;
        let mut key = Serde::clone(keys.first()?);
        if keys.len() > 1 {
            keys.iter().all(|other| other.format == key.format && other.deserializer.is_framed()).then_some(())?;
            key.deserializer = key.deserializer.without_reader().clone();
        }
        Some(Self { stream: formats[0].stream.clone(), value: None, key: Some(key), revision_inputs: Vec::new() })
    }

    /// Blocks while it fetches the schemas of one record that has just been read.
    pub fn fetch_schemas_of(&self, record: &Record<'_>) -> Result<(), LookupError> {
        self.iter_serdes().try_for_each(|serde| serde.deserializer.fetch_schema_of(record))
    }
}
