//! Encodes values with the latest schema of a subject that is known only at run time.

use catchment_registry::{RegistryError, SchemaId, Version};
use catchment_schema::UnknownFields;
use catchment_value::{Arena, Value};

use crate::cache::SchemaCache;
use crate::codec::{Encoder, Schema};
use crate::error::{FormatError, LookupError};
use crate::framing::write_id;

/// Unlike a [`Serializer`](crate::Serializer), it is borrowed by no record, so a later version can replace it.
pub struct SubjectEncoder {
    id: u32,
    /// At least one. There are several for a Protobuf schema of several messages, of which none was named.
    candidates: Vec<Encoder>,
}

impl SubjectEncoder {
    /// Blocks while it fetches. `message` selects a Protobuf message.
    pub fn fetch(
        cache: &SchemaCache,
        subject: &str,
        message: Option<&str>,
        unknown_fields: UnknownFields,
    ) -> Result<Self, LookupError> {
        let latest = cache.get_registry()?.fetch_version(subject, Version::Latest).map_err(|error| match error {
            RegistryError::SubjectNotFound(reason) => LookupError::MissingSubject(reason),
            other => other.into(),
        })?;
        let describe = |error| LookupError::Invalid(format!("the schema with id {} is unusable: {error}", latest.id));
        let schema = cache.parse_document(&latest.document)?.map_err(describe)?;
        let mut messages = match &schema {
            Schema::Protobuf(schema) if message.is_none() => schema.list_top_level_names().map(Some).collect(),
            _ => Vec::new(),
        };
        if messages.is_empty() {
            messages.push(message);
        }
        let candidates = messages.into_iter().map(|message| Encoder::new(&schema, message, unknown_fields));
        Ok(Self { id: latest.id, candidates: candidates.collect::<Result<_, _>>().map_err(describe)? })
    }

    /// Whether the whole schema is a string or bytes.
    pub fn is_text(&self) -> bool {
        self.candidates[0].is_text()
    }

    /// The schema id, and `value` as the first message that holds it. The error is that of the first message.
    pub fn encode<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Result<&'a [u8], FormatError> {
        let encode_with = |encoder: &Encoder| {
            arena.build_unmetered(|out| {
                write_id(SchemaId::Number(self.id), out);
                encoder.write_indexes(out);
                encoder.encode(value, true, arena, out)
            })
        };
        encode_with(&self.candidates[0])
            .or_else(|error| self.candidates[1..].iter().find_map(|encoder| encode_with(encoder).ok()).ok_or(error))
    }
}
