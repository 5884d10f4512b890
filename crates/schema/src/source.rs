//! The inputs from which a codec is compiled.

use std::sync::Arc;

/// The text of a schema, with those of the schemas that it refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchemaSource {
    pub text: String,
    /// Its direct references, each by an Avro full name, a Protobuf import path or a JSON `$ref`. The graph has no
    /// cycle, but several paths may lead to one schema, so a traversal must visit each name only once.
    pub references: Vec<(String, Arc<SchemaSource>)>,
}

impl SchemaSource {
    /// A schema with no references.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), references: Vec::new() }
    }
}

/// What an encoder does with a field that its schema lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnknownFields {
    #[default]
    Fault,
    Drop,
}
