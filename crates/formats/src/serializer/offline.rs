//! Binds a serializer whose records are never written, as in a test or a dry run. The registry is not changed.

use catchment_registry::SchemaType;
use catchment_schema::SchemaSource;

use super::{Binding, Registration, SchemaOrigin, Serializer};
use crate::codec::{Encoder, Schema};
use crate::error::LookupError;
use crate::framing::write_id;

impl Serializer {
    /// [`Self::bind`], but a schema that the topology has or implies gets an id that only this process knows.
    pub fn bind_locally(&self) -> Result<(), LookupError> {
        let Some(registration) = &self.registration else { return Ok(()) };
        match registration.resolve_origin() {
            Ok(SchemaOrigin::Local { schema, .. }) => {
                self.bind_to_local_id(registration, &schema, registration.create_encoder(&schema)?);
                Ok(())
            }
            Ok(_) => self.bind(),
            // No schema can be derived while that of the query's source is missing.
            Err(LookupError::Invalid(reason)) => Err(LookupError::MissingSubject(reason)),
            Err(error) => Err(error),
        }
    }

    /// Encodes any value as JSON, in place of a schema that is not available.
    pub fn bind_to_json(&self) {
        if let Some(registration) = &self.registration {
            let schema = Schema::parse(SchemaType::Json, &SchemaSource::new("{}")).expect("{} is a JSON Schema");
            self.bind_to_local_id(registration, &schema, Encoder::Json(None));
        }
    }

    fn bind_to_local_id(&self, registration: &Registration, schema: &Schema, encoder: Encoder) {
        self.binding.get_or_init(|| {
            let mut locator = Vec::new();
            write_id(registration.cache.add_local_schema(schema.clone()), &mut locator);
            encoder.write_indexes(&mut locator);
            Binding::new(encoder, locator)
        });
    }
}
