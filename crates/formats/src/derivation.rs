//! The schema that the SQL queries which write a stream imply.

use std::sync::OnceLock;

use catchment_registry::SchemaType;
use catchment_schema::types::{Language, TypeTree, to_type_name};
use catchment_schema::{SchemaError, SchemaSource};

use crate::codec::SelectedSchema;
use crate::error::LookupError;

/// The namespace of every derived schema, by which a subject that has one is told from one that a user maintains.
pub(crate) const DERIVED_NAMESPACE: &str = "catchment.sql";

/// Finds the schema of a stream, if it has one. It may block on the registry.
type SchemaLookup = Box<dyn Fn() -> Result<Option<SelectedSchema>, LookupError> + Send + Sync>;

/// Takes the types of each source stream.
type Derive = Box<dyn Fn(&[Option<TypeTree>], Language) -> Result<TypeTree, SchemaError> + Send + Sync>;

/// Computes the types of a stream from those of the streams that its queries read.
pub struct Derivation {
    pub stream: String,
    source_streams: Vec<String>,
    /// Whether every query copies records whole from a stream of the same format, so that they keep their schema ids.
    pub(crate) is_copy: bool,
    /// What a user can do about a column whose type is not known.
    advice: String,
    derive: Derive,
    lookups: OnceLock<Vec<SchemaLookup>>,
}

pub fn get_language(schema_type: SchemaType) -> Language {
    match schema_type {
        SchemaType::Avro => Language::Avro,
        SchemaType::Protobuf => Language::Protobuf,
        SchemaType::Json => Language::JsonSchema,
    }
}

impl Derivation {
    pub fn new(stream: &str, source_streams: Vec<String>, is_copy: bool, advice: String, derive: Derive) -> Self {
        Self { stream: stream.to_owned(), source_streams, is_copy, advice, derive, lookups: OnceLock::new() }
    }

    /// Must be called once the formats of all streams have been compiled. `create_lookup` takes a stream's name.
    pub fn connect(&self, create_lookup: impl Fn(&str) -> SchemaLookup) {
        self.lookups.get_or_init(|| self.source_streams.iter().map(|name| create_lookup(name)).collect());
    }

    /// It blocks while it fetches the schemas of the source streams.
    pub fn derive_types(&self, language: Language) -> Result<TypeTree, LookupError> {
        let lookups = self.lookups.get().expect("compiling a plan connects its derivations");
        let describe_failure = |error| self.describe_failure(error);
        let find_types =
            |lookup: &SchemaLookup| lookup()?.map(|it| it.to_type_tree().map_err(describe_failure)).transpose();
        let sources: Vec<_> = lookups.iter().map(find_types).collect::<Result<_, _>>()?;
        (self.derive)(&sources, language).map_err(describe_failure)
    }

    /// `previous` has the types of the subject's latest version, whose Protobuf numbers are kept.
    pub(crate) fn derive_source(
        &self,
        schema_type: SchemaType,
        message: Option<&str>,
        previous: Option<&TypeTree>,
    ) -> Result<SchemaSource, LookupError> {
        let language = get_language(schema_type);
        let name = message.map_or_else(|| format!("{DERIVED_NAMESPACE}.{}", to_type_name(&self.stream)), str::to_owned);
        let text = self.derive_types(language)?.format_next_version(language, &name, previous);
        text.map(SchemaSource::new).map_err(|error| self.describe_failure(error))
    }

    fn describe_failure(&self, error: SchemaError) -> LookupError {
        LookupError::Invalid(format!("cannot derive a schema from the query: {error}; {}", self.advice))
    }
}
