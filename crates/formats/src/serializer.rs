//! Encodes the values or keys of one stream, with a schema that is registered or looked up once.

mod offline;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use catchment_record::Record;
use catchment_registry::{
    Reference, RegistryError, SchemaDocument, SchemaId, SchemaType, SubjectVersion, Version, get_context,
};
use catchment_schema::types::TypeTree;
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_value::{Arena, Value};

use crate::cache::SchemaCache;
use crate::codec::{Encoder, Schema, SelectedSchema};
use crate::derivation::{DERIVED_NAMESPACE, Derivation};
use crate::error::{FormatError, LookupError};
use crate::framing::{Part, write_id};
use crate::settings::Framing;

/// Where the schema to write comes from.
#[derive(Clone)]
pub enum SchemaOrigin {
    /// The topology has it. It is registered, or else must be registered already.
    Local { source: Arc<SchemaSource>, schema: Schema, is_registered_at_start: bool },
    /// A version of the subject, which must be of this type if one is given.
    Subject(Version, Option<SchemaType>),
    /// The queries that write the stream imply it, unless the subject has a schema from anywhere else.
    Derived(Arc<Derivation>, SchemaType),
}

/// What a framed serializer needs to find its schema id.
#[derive(Clone)]
struct Registration {
    cache: Arc<SchemaCache>,
    subject: String,
    origin: SchemaOrigin,
    message: Option<String>,
    unknown_fields: UnknownFields,
}

#[derive(Clone)]
struct Binding {
    encoder: Encoder,
    id: Option<u32>,
    /// The schema id and the message indexes.
    locator: Vec<u8>,
    /// Present if the registry has given it.
    schema: Option<Schema>,
}

impl Binding {
    fn new(encoder: Encoder, locator: Vec<u8>) -> Self {
        Self { encoder, id: None, locator, schema: None }
    }
}

#[derive(Clone)]
pub struct Serializer {
    part: Part,
    framing: Framing,
    registration: Option<Registration>,
    binding: OnceLock<Binding>,
}

impl Serializer {
    pub fn unframed(part: Part, encoder: Encoder) -> Self {
        Self::bound((part, Framing::None), encoder, Vec::new())
    }

    /// `locator` is the schema id and the message indexes.
    pub(crate) fn bound((part, framing): (Part, Framing), encoder: Encoder, locator: Vec<u8>) -> Self {
        Self { part, framing, registration: None, binding: Binding::new(encoder, locator).into() }
    }

    /// The encoder of a bound serializer, and its schema if the registry has given that.
    pub(crate) fn get_encoder(&self) -> Option<(&Encoder, Option<&Schema>)> {
        self.binding.get().map(|binding| (&binding.encoder, binding.schema.as_ref()))
    }

    /// It encodes only after [`Self::bind`]. `message` selects a Protobuf message.
    pub fn framed(
        (part, framing): (Part, Framing),
        cache: &Arc<SchemaCache>,
        (subject, origin): (String, SchemaOrigin),
        message: Option<String>,
        unknown_fields: UnknownFields,
    ) -> Self {
        let registration = Registration { cache: Arc::clone(cache), subject, origin, message, unknown_fields };
        Self { part, framing, registration: Some(registration), binding: OnceLock::new() }
    }

    pub fn get_subject(&self) -> Option<&str> {
        self.registration.as_ref().map(|registration| registration.subject.as_str())
    }

    /// The id that [`Self::bind`] has found, unless the topology has the schema itself.
    pub fn get_looked_up_id(&self) -> Option<u32> {
        let is_looked_up = !matches!(self.registration.as_ref()?.origin, SchemaOrigin::Local { .. });
        self.binding.get()?.id.filter(|_| is_looked_up)
    }

    /// Registers or looks up the schema, unless that has been done. It blocks meanwhile.
    pub fn bind(&self) -> Result<(), LookupError> {
        let Some(registration) = self.registration.as_ref().filter(|_| self.binding.get().is_none()) else {
            return Ok(());
        };
        let (schema, version) = registration.resolve_schema(&registration.origin, self.part)?;
        let encoder = registration.create_encoder(&schema)?;
        let guid = version.guid.filter(|_| self.framing == Framing::Header);
        let mut locator = Vec::new();
        write_id(guid.map_or(SchemaId::Number(version.id), SchemaId::Guid), &mut locator);
        encoder.write_indexes(&mut locator);
        self.binding.get_or_init(|| Binding {
            id: Some(version.id),
            schema: Some(schema),
            ..Binding::new(encoder, locator)
        });
        Ok(())
    }

    /// Tests whether [`Self::bind`] would succeed, and changes nothing in the registry. It blocks meanwhile.
    pub fn check_binding(&self) -> Result<(), LookupError> {
        let Some(registration) = &self.registration else { return Ok(()) };
        match registration.resolve_origin()? {
            SchemaOrigin::Local { source, schema, is_registered_at_start: true } => {
                registration.check_compatibility(&source, schema.get_type())
            }
            _ => self.bind(),
        }
    }

    /// The schema that [`Self::bind`] would find, or `None` if its subject is missing. It changes nothing in the registry.
    pub(crate) fn find_schema(&self) -> Result<Option<Schema>, LookupError> {
        let Some(registration) = &self.registration else { return Ok(None) };
        match registration.resolve_origin()? {
            SchemaOrigin::Local { schema, .. } => Ok(Some(schema)),
            origin => match registration.resolve_schema(&origin, self.part) {
                Err(LookupError::MissingSubject(_)) => Ok(None),
                result => result.map(|(schema, _)| Some(schema)),
            },
        }
    }

    /// Whether the whole schema is a string or bytes.
    pub fn is_text(&self) -> bool {
        self.binding.get().is_some_and(|binding| binding.encoder.is_text())
    }

    /// Sets this part of `record` to the encoding of `value`, and replaces its schema id headers.
    #[inline]
    pub fn encode<'a>(
        &'a self,
        value: Value<'a>,
        record: &mut Record<'a>,
        arena: &'a Arena,
    ) -> Result<(), FormatError> {
        let Binding { encoder, locator, .. } = self.binding.get().ok_or_else(|| self.describe_unbound())?;
        let encoded = arena.build_unmetered(|out| {
            if self.framing == Framing::Prefix {
                out.extend_from_slice(locator);
            }
            encoder.encode(value, self.framing != Framing::None, arena, out)
        });
        let bytes =
            encoded.map_err(|error| FormatError::Mismatch(format!("cannot encode the {}: {error}", self.part)))?;
        self.part.write(record, Some(bytes), (self.framing == Framing::Header).then_some(locator), arena.bump());
        Ok(())
    }

    #[cold]
    fn describe_unbound(&self) -> FormatError {
        FormatError::Unbound(describe_missing_subject(self.part, self.get_subject().unwrap_or_default()))
    }
}

fn describe_missing_subject(part: Part, subject: &str) -> String {
    format!(
        "the subject {subject:?} has no such schema; register one, or give the stream a `{}schema`, which \
         `catchment infer` can write",
        part.get_key_prefix()
    )
}

/// The versions of the references that have been visited, by name.
type Versions = HashMap<String, Option<u32>>;

impl Registration {
    fn create_encoder(&self, schema: &Schema) -> Result<Encoder, LookupError> {
        Encoder::new(schema, self.message.as_deref(), self.unknown_fields)
            .map_err(|error| LookupError::Invalid(format!("subject {:?}: {error}", self.subject)))
    }

    /// The origin, which is not [`SchemaOrigin::Derived`].
    fn resolve_origin(&self) -> Result<SchemaOrigin, LookupError> {
        let SchemaOrigin::Derived(derivation, schema_type) = &self.origin else { return Ok(self.origin.clone()) };
        let previous = match self.cache.get_registry()?.fetch_version(&self.subject, Version::Latest) {
            Ok(latest) if !latest.document.text.contains(DERIVED_NAMESPACE) => {
                return Ok(SchemaOrigin::Subject(Version::Number(latest.version), Some(*schema_type)));
            }
            Ok(latest) if [*schema_type, latest.document.schema_type] == [SchemaType::Protobuf; 2] => {
                Some(self.parse_types(&latest)?)
            }
            Ok(_) | Err(RegistryError::SubjectNotFound(_)) => None,
            Err(error) => return Err(error.into()),
        };
        let source = Arc::new(derivation.derive_source(*schema_type, self.message.as_deref(), previous.as_ref())?);
        let describe = |error| LookupError::Invalid(format!("the schema that the query implies is invalid: {error}"));
        let schema = Schema::parse(*schema_type, &source).map_err(describe)?;
        Ok(SchemaOrigin::Local { source, schema, is_registered_at_start: true })
    }

    /// The types of a derived `version`, which has one top-level message.
    fn parse_types(&self, version: &SubjectVersion) -> Result<TypeTree, LookupError> {
        let schema = self.cache.parse_document(&version.document)?;
        schema.and_then(|schema| SelectedSchema { schema, message: None }.to_type_tree()).map_err(|error| {
            let (number, subject) = (version.version, &self.subject);
            LookupError::Invalid(format!("cannot read the field numbers of version {number} of {subject:?}: {error}"))
        })
    }

    fn resolve_schema(&self, origin: &SchemaOrigin, part: Part) -> Result<(Schema, SubjectVersion), LookupError> {
        let (registry, subject) = (self.cache.get_registry()?, &self.subject);
        match origin {
            SchemaOrigin::Derived(..) => self.resolve_schema(&self.resolve_origin()?, part),
            SchemaOrigin::Local { source, schema, is_registered_at_start } => {
                let publish = |subject: &str, document: &SchemaDocument| match is_registered_at_start {
                    true => Ok(Some(registry.register_schema(subject, document)?)),
                    false => self.find_version(subject, document)?.map(Some).ok_or_else(|| {
                        let help = "register it, or remove `register: false`";
                        LookupError::Invalid(format!("the subject {subject:?} does not have this schema; {help}"))
                    }),
                };
                let version = self.visit_source(subject, source, schema.get_type(), &mut HashMap::new(), &publish)?;
                Ok((schema.clone(), version.expect("every schema has been published")))
            }
            SchemaOrigin::Subject(version, expected_type) => {
                let found = registry.fetch_version(subject, *version).map_err(|error| match error {
                    RegistryError::SubjectNotFound(_) => {
                        LookupError::MissingSubject(describe_missing_subject(part, subject))
                    }
                    other => other.into(),
                })?;
                let describe = |problem| LookupError::Invalid(format!("the schema of subject {subject:?} {problem}"));
                let found_type = found.document.schema_type;
                if let Some(expected) = expected_type.filter(|expected| *expected != found_type) {
                    return Err(describe(format!("is of type {found_type}, but the stream's format is {expected}")));
                }
                let schema = self.cache.parse_document(&found.document)?;
                Ok((schema.map_err(|error| describe(format!("is invalid: {error}")))?, found))
            }
        }
    }

    fn find_version(&self, subject: &str, document: &SchemaDocument) -> Result<Option<SubjectVersion>, LookupError> {
        match self.cache.get_registry()?.find_version(subject, document) {
            Err(RegistryError::SchemaNotFound(_) | RegistryError::SubjectNotFound(_)) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// The registry cannot test a schema whose references it lacks, so such a one is passed over.
    fn check_compatibility(&self, source: &SchemaSource, schema_type: SchemaType) -> Result<(), LookupError> {
        let check = |subject: &str, document: &SchemaDocument| {
            let found = self.find_version(subject, document)?;
            if found.is_none() {
                self.cache.get_registry()?.check_compatibility(subject, document)?;
            }
            Ok(found)
        };
        self.visit_source(&self.subject, source, schema_type, &mut HashMap::new(), &check).map(drop)
    }

    /// Passes the references of `source` to `visit`, each under its name as the subject, and then `source` itself.
    /// Where `visit` gives no version for a reference, the schemas that depend on it are not visited.
    fn visit_source(
        &self,
        subject: &str,
        source: &SchemaSource,
        schema_type: SchemaType,
        versions: &mut Versions,
        visit: &impl Fn(&str, &SchemaDocument) -> Result<Option<SubjectVersion>, LookupError>,
    ) -> Result<Option<SubjectVersion>, LookupError> {
        let mut references = Vec::new();
        for (name, referenced) in &source.references {
            let subject = format!("{}{name}", get_context(&self.subject));
            if !versions.contains_key(name) {
                let found = self.visit_source(&subject, referenced, schema_type, versions, visit)?;
                versions.insert(name.clone(), found.map(|found| found.version));
            }
            references.push(versions[name].map(|version| Reference { name: name.clone(), subject, version }));
        }
        let Some(references) = references.into_iter().collect() else { return Ok(None) };
        visit(subject, &SchemaDocument { schema_type, text: source.text.clone(), references })
    }
}
