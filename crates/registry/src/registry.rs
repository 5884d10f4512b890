//! The operations of a schema registry, and their errors.

use std::time::Duration;

use crate::{Reference, SchemaDocument, SchemaId, SubjectVersion, Version};

/// The text names the registry, the request and the registry's reason. It holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegistryError {
    /// The registry's own error 40403, and nothing else.
    #[error("{0}")]
    SchemaNotFound(String),
    /// Its own error 40401 or 40402.
    #[error("{0}")]
    SubjectNotFound(String),
    /// The schema is invalid or incompatible, and a retry will not change that.
    #[error("{0}")]
    Rejected(String),
    /// An outage, denied access or a wrong URL. It says nothing about the schema, so the caller waits and retries.
    #[error("{reason}")]
    Unavailable { reason: String, retry_after: Option<Duration> },
}

impl RegistryError {
    pub fn unavailable(reason: String) -> Self {
        Self::Unavailable { reason, retry_after: None }
    }
}

/// Each call blocks, and may be made from any thread, also from within a tokio runtime.
pub trait SchemaRegistry: Send + Sync {
    /// A phrase for messages, such as `the schema registry at https://host/path`.
    fn get_location(&self) -> String;

    /// `subject` selects the context in which `id` is looked up, and may be empty.
    fn fetch_schema(&self, id: SchemaId, subject: &str) -> Result<SchemaDocument, RegistryError>;

    fn fetch_version(&self, subject: &str, version: Version) -> Result<SubjectVersion, RegistryError>;

    /// Unlike [`Self::fetch_version`], this also finds a soft-deleted version, which old records may still need.
    fn fetch_reference(&self, reference: &Reference) -> Result<SchemaDocument, RegistryError> {
        Ok(self.fetch_version(&reference.subject, Version::Number(reference.version))?.document)
    }

    /// Returns [`RegistryError::SchemaNotFound`] if `subject` does not exist, or has no version with `document`.
    fn find_version(&self, subject: &str, document: &SchemaDocument) -> Result<SubjectVersion, RegistryError>;

    /// Returns the existing version if `subject` already has `document`.
    fn register_schema(&self, subject: &str, document: &SchemaDocument) -> Result<SubjectVersion, RegistryError>;

    /// Succeeds also if `subject` is new, or already has `document`.
    fn check_compatibility(&self, subject: &str, document: &SchemaDocument) -> Result<(), RegistryError>;

    /// Checks that the registry responds, and accepts the credentials.
    fn check_access(&self) -> Result<(), RegistryError>;
}
