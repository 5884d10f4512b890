//! Reads and rewrites a record in the schema that it names, whatever schema its stream has.

use catchment_record::Record;
use catchment_schema::UnknownFields;

use super::{Deserializer, Source};
use crate::codec::{Encoder, Schema};
use crate::serializer::Serializer;
use crate::settings::Framing;

impl Deserializer {
    /// One that resolves records to no reader's schema.
    pub(crate) fn without_reader(&self) -> &Self {
        match &self.source {
            Source::Registry(source) if source.reader.is_some() => source.without_reader.get_or_init(|| {
                Self::framed(self.part, &source.cache, source.schema_type, None, source.subject.clone())
            }),
            _ => self,
        }
    }

    /// A serializer with the schema, the message and the framing of `record`, whose schema has been fetched.
    pub(crate) fn create_serializer_for(&self, record: &Record<'_>) -> Option<Serializer> {
        let Source::Registry(source) = &self.source else { return None };
        let frame = self.read_frame(record, self.part.get_bytes(record)?).ok()?;
        let subject = source.subject.as_deref().unwrap_or_default();
        let schema = source.cache.fetch_schema(self.find_schema_id(record)?, subject).ok()??.ok()?;
        let encoder = match (&schema, frame.message) {
            (Schema::Protobuf(schema), Some(id)) => {
                let message = schema.get_message(id);
                Encoder::Protobuf(catchment_protobuf::Encoder::new(&message, UnknownFields::Fault), message)
            }
            _ => Encoder::new(&schema, None, UnknownFields::Fault).ok()?,
        };
        let framing = if frame.is_in_header { Framing::Header } else { Framing::Prefix };
        Some(Serializer::bound((self.part, framing), encoder, frame.locator.to_vec()))
    }
}
