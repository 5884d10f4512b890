//! Fetches and parses each schema id once, however many workers need it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use catchment_registry::{RegistryError, SchemaDocument, SchemaId, SchemaRegistry, fetch_source, get_context};
use catchment_schema::SchemaError;

use crate::codec::Schema;
use crate::error::LookupError;

/// A schema that the registry has, which may be invalid.
pub(crate) type FetchedSchema = Result<Schema, SchemaError>;

/// Its lock is held during the request, so that other workers wait for the result instead of repeating it.
type Slot = Arc<Mutex<Option<FetchedSchema>>>;

/// The first id that [`SchemaCache::add_local_schema`] gives. A registry's ids are below 2^31.
const FIRST_LOCAL_ID: u32 = 0xC47C_0000;

#[derive(Default)]
pub struct SchemaCache {
    registry: OnceLock<Arc<dyn SchemaRegistry>>,
    /// Why there is no registry, although one is configured.
    unavailable_reason: OnceLock<String>,
    /// By context and id.
    slots: Mutex<HashMap<(String, SchemaId), Slot>>,
    local_schemas: Mutex<Vec<Schema>>,
}

impl fmt::Debug for SchemaCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchemaCache").finish_non_exhaustive()
    }
}

impl SchemaCache {
    /// Sets the registry, unless one is set. A topology compiles without one.
    pub fn connect(&self, registry: Arc<dyn SchemaRegistry>) {
        self.registry.get_or_init(|| registry);
    }

    /// Makes `reason` the error of each lookup that needs a registry.
    pub fn set_unavailable(&self, reason: String) {
        self.unavailable_reason.get_or_init(|| reason);
    }

    /// Connects the registry of `other`, if it has one.
    pub fn share_registry_of(&self, other: &Self) {
        other.registry.get().into_iter().for_each(|registry| self.connect(Arc::clone(registry)));
    }

    pub fn get_registry(&self) -> Result<&dyn SchemaRegistry, LookupError> {
        let reason = "no schema registry is configured; set `schema_registry.url`, or pass --registry URL";
        let reason = self.unavailable_reason.get().map_or(reason, String::as_str);
        self.registry.get().map(|registry| &**registry).ok_or_else(|| LookupError::Invalid(reason.to_owned()))
    }

    /// Gives `schema` an id that only this cache knows, for records that are never written.
    pub(crate) fn add_local_schema(&self, schema: Schema) -> SchemaId {
        let mut schemas = self.local_schemas.lock().unwrap_or_else(PoisonError::into_inner);
        schemas.push(schema);
        SchemaId::Number(FIRST_LOCAL_ID + schemas.len() as u32 - 1)
    }

    pub(crate) fn find_local_schema(&self, id: SchemaId) -> Option<Schema> {
        let SchemaId::Number(number) = id else { return None };
        let index = number.checked_sub(FIRST_LOCAL_ID)? as usize;
        self.local_schemas.lock().unwrap_or_else(PoisonError::into_inner).get(index).cloned()
    }

    /// Blocks while it fetches. Returns `None` if the registry says that it has no such id.
    pub(crate) fn fetch_schema(&self, id: SchemaId, subject: &str) -> Result<Option<FetchedSchema>, LookupError> {
        if let Some(schema) = self.find_local_schema(id) {
            return Ok(Some(Ok(schema)));
        }
        let lock_slots = || self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let (registry, key) = (self.get_registry()?, (get_context(subject).to_owned(), id));
        let slot = Arc::clone(lock_slots().entry(key.clone()).or_default());
        let mut schema = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if schema.is_none() {
            match registry.fetch_schema(id, subject) {
                Ok(document) => *schema = Some(self.parse_document(&document)?),
                // Records of random bytes name any number of ids.
                Err(RegistryError::SchemaNotFound(_)) => _ = lock_slots().remove(&key),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(schema.clone())
    }

    /// Blocks while it fetches the references of `document`.
    pub(crate) fn parse_document(&self, document: &SchemaDocument) -> Result<FetchedSchema, LookupError> {
        match fetch_source(self.get_registry()?, document) {
            Ok(source) => Ok(Schema::parse(document.schema_type, &source)),
            // A cycle of references, or too many of them.
            Err(RegistryError::Rejected(reason)) => Ok(Err(SchemaError(reason))),
            Err(error) => Err(error.into()),
        }
    }
}
