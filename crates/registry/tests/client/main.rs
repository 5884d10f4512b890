//! The HTTP client, against stub servers on loopback. `tests/contract` runs it against a real registry.

mod authentication;
mod references;
mod requests;
mod responses;
mod stub;

use std::path::Path;
use std::sync::Arc;

use catchment_config::Diagnostic;
use catchment_registry::{RegistryError, RegistryKeys, SchemaDocument, SchemaId, SchemaRegistry, SchemaType};

const SCHEMA_RESPONSE: &str = r#"{"schema": "\"int\""}"#;

fn parse_keys(yaml: &str) -> RegistryKeys {
    catchment_config::parse("registry.yaml", yaml, &|_| None).unwrap().parse().unwrap()
}

fn try_connect(yaml: &str) -> Result<Arc<dyn SchemaRegistry>, Diagnostic> {
    parse_keys(yaml).connect(None, Path::new(""))
}

/// `other_keys` are YAML lines.
fn connect(url: &str, other_keys: &str) -> Arc<dyn SchemaRegistry> {
    try_connect(&format!("url: {url}\n{other_keys}")).unwrap()
}

fn fetch_first_schema(registry: &Arc<dyn SchemaRegistry>) -> Result<SchemaDocument, RegistryError> {
    registry.fetch_schema(SchemaId::Number(1), "")
}

fn create_document() -> SchemaDocument {
    SchemaDocument { schema_type: SchemaType::Avro, text: r#""int""#.into(), references: Vec::new() }
}

/// Returns the reason.
#[track_caller]
fn assert_unavailable<T: std::fmt::Debug>(result: Result<T, RegistryError>, expected: &str) -> String {
    match result {
        Err(RegistryError::Unavailable { reason, .. }) if reason.contains(expected) => reason,
        other => panic!("expected Unavailable with {expected:?}, got {other:?}"),
    }
}
