//! Types in no schema language. They are inferred from values or taken from a schema, and written in any language.

mod avro;
mod infer;
mod json_export;
mod json_import;
mod model;
mod names;
mod numbering;
mod protobuf;
mod sources;

pub use infer::{Inference, Sample, infer_types};
pub use model::{DEFAULT_DECIMAL_PRECISION, DataType, Definition, Field, Language, Symbol, TypeTree};
pub use names::to_type_name;

use crate::SchemaError;

impl TypeTree {
    /// The text of a schema whose root has the full name `name`.
    pub fn format_schema(&self, language: Language, name: &str) -> Result<String, SchemaError> {
        self.format_next_version(language, name, None)
    }

    /// [`Self::format_schema`] for the version after `previous`, whose Protobuf numbers and type names it keeps.
    pub fn format_next_version(
        &self,
        language: Language,
        name: &str,
        previous: Option<&Self>,
    ) -> Result<String, SchemaError> {
        let tree = self.rename_root(name);
        match language {
            Language::Avro => avro::format_schema(&tree),
            Language::Protobuf => protobuf::format_schema(&tree, previous.unwrap_or(&Self::default())),
            Language::JsonSchema => Ok(json_export::format_schema(&tree, name)),
        }
    }
}
