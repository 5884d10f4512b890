//! The format of records that belong to no declared stream, and may have any schema or none.

use std::sync::Arc;

use catchment_config::Diagnostic;
use catchment_record::Record;
use catchment_registry::SchemaId;

use crate::cache::SchemaCache;
use crate::deserializer::Deserializer;
use crate::framing::{Part, find_id};
use crate::settings::Format;
use crate::stream::{Serde, StreamFormat};

/// Chooses for each record a format that decodes those of its parts which are in the registry's framing.
#[derive(Debug)]
pub struct FormatDetector {
    value_only: Arc<StreamFormat>,
    key_only: Arc<StreamFormat>,
    both: Arc<StreamFormat>,
}

impl FormatDetector {
    /// `stream` names the records in errors.
    pub fn new(stream: &str, cache: &Arc<SchemaCache>) -> Self {
        let [value, key] = [Part::Value, Part::Key].map(|part| Serde {
            part,
            // It only decides how bytes with no format are encoded, and the serializer comes from each record.
            format: Format::Avro,
            deserializer: Deserializer::framed(part, cache, None, None, None),
            serializer: Err(Diagnostic::new("a detected format has no schema to write")),
            schema: None,
            message: None,
            has_own_schema: false,
            framing: None,
        });
        let create_format = |value: Option<&Serde>, key: Option<&Serde>| {
            let (stream, value, key) = (stream.to_owned(), value.cloned(), key.cloned());
            Arc::new(StreamFormat { stream, value, key, revision_inputs: Vec::new() })
        };
        Self {
            value_only: create_format(Some(&value), None),
            key_only: create_format(None, Some(&key)),
            both: create_format(Some(&value), Some(&key)),
        }
    }

    pub fn find_format(&self, record: &Record<'_>) -> Option<&Arc<StreamFormat>> {
        // A small binary integer, such as a key of Kafka's `LongSerializer`, looks like the id 0, which no schema has.
        let is_framed = |part| find_id(part, record).is_some_and(|id| id != SchemaId::Number(0));
        match (is_framed(Part::Value), is_framed(Part::Key)) {
            (true, true) => Some(&self.both),
            (true, false) => Some(&self.value_only),
            (false, true) => Some(&self.key_only),
            (false, false) => None,
        }
    }
}
