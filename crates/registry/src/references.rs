//! Fetches the schemas that a schema refers to.

use std::collections::HashMap;
use std::sync::Arc;

use catchment_schema::SchemaSource;

use crate::{Reference, RegistryError, SchemaDocument, SchemaRegistry};

/// The longest chain of references.
const MAX_DEPTH: usize = 100;
const MAX_SCHEMA_COUNT: usize = 10_000;
/// The limit on the text of all referenced schemas together.
const MAX_TOTAL_BYTES: usize = 64 << 20;

/// Fetches the references of `document` recursively, each version once.
///
/// A cycle, or a graph beyond the limits, is [`RegistryError::Rejected`].
pub fn fetch_source(
    registry: &dyn SchemaRegistry,
    document: &SchemaDocument,
) -> Result<Arc<SchemaSource>, RegistryError> {
    Traversal { registry, sources: HashMap::new(), total_bytes: 0 }.resolve_document(document.clone(), 0)
}

struct Traversal<'r> {
    registry: &'r dyn SchemaRegistry,
    /// By subject and version. An entry is `None` while its own references are being resolved.
    sources: HashMap<(String, u32), Option<Arc<SchemaSource>>>,
    total_bytes: usize,
}

impl Traversal<'_> {
    fn resolve_document(&mut self, document: SchemaDocument, depth: usize) -> Result<Arc<SchemaSource>, RegistryError> {
        let mut references = Vec::new();
        for reference in document.references {
            let source = self.resolve_reference(&reference, depth + 1)?;
            references.push((reference.name, source));
        }
        Ok(Arc::new(SchemaSource { text: document.text, references }))
    }

    fn resolve_reference(&mut self, reference: &Reference, depth: usize) -> Result<Arc<SchemaSource>, RegistryError> {
        let (registry, Reference { subject, version, .. }) = (self.registry, reference);
        let reject = |reason: String| {
            let location = registry.get_location();
            Err(RegistryError::Rejected(format!(
                "in {location}, the reference to version {version} of subject {subject:?} {reason}"
            )))
        };
        let key = (subject.clone(), *version);
        match self.sources.get(&key) {
            Some(Some(source)) => return Ok(Arc::clone(source)),
            Some(None) => return reject("is part of a cycle; put types that refer to each other in one schema".into()),
            None if depth > MAX_DEPTH => {
                return reject(format!("exceeds the limit of {MAX_DEPTH} levels of references"));
            }
            None if self.sources.len() >= MAX_SCHEMA_COUNT => {
                return reject(format!("exceeds the limit of {MAX_SCHEMA_COUNT} referenced schemas"));
            }
            None => self.sources.insert(key.clone(), None),
        };
        let document = registry.fetch_reference(reference)?;
        self.total_bytes += document.text.len();
        if self.total_bytes > MAX_TOTAL_BYTES {
            return reject(format!("exceeds the limit of {} MiB of referenced schemas", MAX_TOTAL_BYTES >> 20));
        }
        let source = self.resolve_document(document, depth)?;
        self.sources.insert(key, Some(Arc::clone(&source)));
        Ok(source)
    }
}
