//! The format in which one record is edited.

use catchment_record::Record;
use catchment_value::Arena;

use crate::error::LookupError;
use crate::stream::{Serde, StreamFormat};

impl StreamFormat {
    /// A format that reads and writes the schemas that `record` names. A part that does not decode stays bytes.
    ///
    /// It blocks while it fetches those schemas.
    pub fn pin_to_record(&self, record: &Record<'_>, arena: &Arena) -> Result<Self, LookupError> {
        let pin = |serde: &Option<Serde>| serde.as_ref().map_or(Ok(None), |serde| serde.pin_to_record(record, arena));
        let (value, key) = (pin(&self.value)?, pin(&self.key)?);
        Ok(Self { stream: self.stream.clone(), value, key, revision_inputs: Vec::new() })
    }
}

impl Serde {
    fn pin_to_record(&self, record: &Record<'_>, arena: &Arena) -> Result<Option<Self>, LookupError> {
        let deserializer = self.deserializer.without_reader().clone();
        deserializer.fetch_schema_of(record)?;
        let serializer = match deserializer.decode(record, arena) {
            Err(_) => None,
            Ok(_) if deserializer.is_framed() => deserializer.create_serializer_for(record),
            Ok(_) => self.serializer.clone().ok(),
        };
        Ok(serializer.map(|serializer| Self {
            deserializer,
            serializer: Ok(serializer),
            schema: None,
            message: None,
            has_own_schema: false,
            framing: None,
            ..*self
        }))
    }
}
