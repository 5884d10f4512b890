//! The registry's operations as requests to Confluent's REST API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use uuid::Uuid;

use crate::transport::Transport;
use crate::{Reference, RegistryError, SchemaDocument, SchemaId, SchemaRegistry, SubjectVersion, Version, get_context};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct HttpRegistry(pub Transport);

#[derive(Deserialize)]
struct SchemaResponse {
    subject: Option<String>,
    #[serde(flatten)]
    document: SchemaDocument,
}

impl SchemaResponse {
    /// A reference that names no context is in the context of the schema that has it.
    fn into_document(mut self, requested_subject: &str) -> SchemaDocument {
        let stated_context = self.subject.as_deref().map(get_context).filter(|context| !context.is_empty());
        let context = stated_context.unwrap_or(get_context(requested_subject));
        for reference in &mut self.document.references {
            if get_context(&reference.subject).is_empty() {
                reference.subject.insert_str(0, context);
            }
        }
        self.document
    }
}

#[derive(Deserialize)]
struct VersionResponse {
    id: u32,
    guid: Option<String>,
    version: u32,
    #[serde(flatten)]
    schema: SchemaResponse,
}

impl VersionResponse {
    fn into_version(self, subject: &str) -> SubjectVersion {
        let guid = self.guid.and_then(|guid| Uuid::try_parse(&guid).ok()).map(Uuid::into_bytes);
        SubjectVersion { id: self.id, guid, version: self.version, document: self.schema.into_document(subject) }
    }
}

#[derive(Deserialize)]
struct RegistrationResponse {
    id: u32,
}

#[derive(Deserialize)]
struct CompatibilityResponse {
    is_compatible: bool,
    messages: Option<Vec<String>>,
}

impl SchemaRegistry for HttpRegistry {
    fn get_location(&self) -> String {
        self.0.get_location()
    }

    fn fetch_schema(&self, id: SchemaId, subject: &str) -> Result<SchemaDocument, RegistryError> {
        let collection = if matches!(id, SchemaId::Number(_)) { "ids" } else { "guids" };
        let query = match id {
            SchemaId::Number(_) if !subject.is_empty() => format!("?subject={}", utf8_percent_encode(subject, ESCAPED)),
            _ => String::new(),
        };
        match self.0.send_request::<SchemaResponse>(&format!("/schemas/{collection}/{id}{query}"), None) {
            // A registry that lacks this endpoint has never assigned a GUID, and any bytes that start with 1 name one.
            Err(RegistryError::Unavailable { reason, .. })
                if matches!(id, SchemaId::Guid(_)) && reason.contains(" with 404 ") && self.check_access().is_ok() =>
            {
                Err(RegistryError::SchemaNotFound(format!("{} does not support GUIDs", self.get_location())))
            }
            result => Ok(result?.into_document(subject)),
        }
    }

    fn fetch_version(&self, subject: &str, version: Version) -> Result<SubjectVersion, RegistryError> {
        let path = format!("{}/versions/{version}", format_subject_path(subject)?);
        Ok(self.0.send_request::<VersionResponse>(&path, None)?.into_version(subject))
    }

    fn fetch_reference(&self, reference: &Reference) -> Result<SchemaDocument, RegistryError> {
        let path = format!("{}/versions/{}?deleted=true", format_subject_path(&reference.subject)?, reference.version);
        Ok(self.0.send_request::<SchemaResponse>(&path, None)?.into_document(&reference.subject))
    }

    fn find_version(&self, subject: &str, document: &SchemaDocument) -> Result<SubjectVersion, RegistryError> {
        match self.0.send_request::<VersionResponse>(&format_subject_path(subject)?, Some(document)) {
            Err(RegistryError::SubjectNotFound(reason)) => Err(RegistryError::SchemaNotFound(reason)),
            result => Ok(result?.into_version(subject)),
        }
    }

    fn register_schema(&self, subject: &str, document: &SchemaDocument) -> Result<SubjectVersion, RegistryError> {
        // With the lookup first, a client that may only read can start once its schema is registered.
        match self.find_version(subject, document) {
            Err(RegistryError::SchemaNotFound(_)) => {}
            result => return result,
        }
        let path = format!("{}/versions", format_subject_path(subject)?);
        let RegistrationResponse { id } = self.0.send_request(&path, Some(document))?;
        // Most registries respond with the id alone.
        match self.find_version(subject, document) {
            Err(RegistryError::SchemaNotFound(reason)) => Err(RegistryError::unavailable(format!(
                "the schema was registered with id {id}, but is not visible yet: {reason}"
            ))),
            result => result,
        }
    }

    fn check_compatibility(&self, subject: &str, document: &SchemaDocument) -> Result<(), RegistryError> {
        let path = format!("/compatibility{}/versions/latest?verbose=true", format_subject_path(subject)?);
        let messages = match self.0.send_request(&path, Some(document)) {
            Ok(CompatibilityResponse { is_compatible: true, .. }) | Err(RegistryError::SubjectNotFound(_)) => {
                return Ok(());
            }
            result => result?.messages.unwrap_or_default(),
        };
        // An earlier version can still be written, although it is incompatible with the latest.
        match self.find_version(subject, document) {
            Err(RegistryError::SchemaNotFound(_)) => Err(RegistryError::Rejected(format!(
                "{} finds the schema incompatible with the latest version of subject {subject:?}{}; change the \
                 schema, or the subject's compatibility level",
                self.get_location(),
                self.0.quote_message(&messages.join("; ")),
            ))),
            result => result.map(drop),
        }
    }

    fn check_access(&self) -> Result<(), RegistryError> {
        self.0.send_request::<Vec<IgnoredAny>>("/subjects?limit=1", None).map(drop)
    }
}

fn format_subject_path(subject: &str) -> Result<String, RegistryError> {
    // No encoding keeps these path segments from naming another resource.
    if matches!(subject, "" | "." | "..") {
        return Err(RegistryError::Rejected(format!("{subject:?} is not a valid subject; choose another name")));
    }
    Ok(format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED)))
}
