//! Decodes records into values whose fields are converted when they are read.

mod read;
pub(crate) mod runs;
pub(crate) mod scan;
mod short_field;
mod well_known;

use std::sync::{Arc, OnceLock};

use catchment_schema::{DecodeError, SchemaError};
use catchment_value::limits::MAX_BYTES;
use catchment_value::{Arena, Value};

use crate::schema::compare::SchemaPair;
use crate::schema::{MessageId, MessageType, Schema};
use read::Reader;
use runs::DecodingSchema;
use scan::Validator;

/// Decodes records of any message of one schema.
pub struct Decoder {
    writer: Arc<Schema>,
    reader: Option<MessageType>,
    decoding: DecodingSchema,
    /// By the writer's message: why `reader` cannot read it.
    incompatibilities: Box<[OnceLock<Option<String>>]>,
}

impl Decoder {
    /// `reader`, if given, decides the names and types of fields, which are matched by number.
    /// A record of a message that `reader` would misread fails when it is decoded, since its indexes select that.
    pub fn new(writer: &Arc<Schema>, reader: Option<&MessageType>) -> Result<Self, SchemaError> {
        let incompatibilities = writer.types.messages.iter().map(|_| OnceLock::new()).collect();
        let schema = Arc::clone(reader.map_or(writer, |reader| &reader.schema));
        let decoding = DecodingSchema { is_writer_schema: Arc::ptr_eq(&schema, writer), schema };
        Ok(Self { writer: Arc::clone(writer), reader: reader.cloned(), decoding, incompatibilities })
    }

    /// Reads the registry's message indexes. Returns the message that they select, and their length in bytes.
    #[inline]
    pub fn read_indexes(&self, bytes: &[u8]) -> Result<(MessageId, usize), Box<DecodeError>> {
        self.writer.read_indexes(bytes)
    }

    /// Validates all of `bytes` as the writer's `message`.
    pub fn decode<'a>(
        &'a self,
        message: MessageId,
        bytes: &'a [u8],
        arena: &'a Arena,
    ) -> Result<Value<'a>, Box<DecodeError>> {
        if bytes.len() > MAX_BYTES {
            return Err(DecodeError::new(MAX_BYTES, format!("the record exceeds the limit of {MAX_BYTES} bytes")));
        }
        let (types, message) = match &self.reader {
            None => (&self.writer.types, &self.writer.types.messages[message.0 as usize]),
            Some(reader) => match self.find_incompatibility(message, reader) {
                None => (&reader.schema.types, reader.get_compiled()),
                Some(reason) => return Err(DecodeError::new(0, reason)),
            },
        };
        let mut validator = Validator::new(types, bytes);
        validator.accepts_short_negatives = self.reader.is_none();
        Ok(Reader::new(&self.decoding, arena).read_message(validator.validate_record(message, arena)?))
    }

    #[inline]
    fn find_incompatibility(&self, id: MessageId, reader: &MessageType) -> Option<&str> {
        let compare_messages = || {
            let (source, target) = (&self.writer.types, &reader.schema.types);
            let (written, read) = (&source.messages[id.0 as usize], reader.get_compiled());
            // A message may have been renamed, unless one schema has both names.
            let are_distinct = written.full_name != read.full_name
                && (source.find_message(&read.full_name).is_some()
                    || target.find_message(&written.full_name).is_some());
            if are_distinct {
                return Some(format!("expected the message {}, but found {}", read.full_name, written.full_name));
            }
            SchemaPair { source, target }.find_incompatibility(written, read)
        };
        self.incompatibilities[id.0 as usize].get_or_init(compare_messages).as_deref()
    }
}
