//! The errors of formats, typed by what the caller does next.

use std::time::Duration;

use catchment_registry::RegistryError;

/// Why one record cannot be decoded or encoded. The text never quotes the record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    /// The bytes are not in the stream's format.
    #[error("{0}")]
    Malformed(String),
    /// The record does not fit a schema, or its schema cannot be used.
    #[error("{0}")]
    Mismatch(String),
    /// The stream has no schema to encode with, so every other record would fail too.
    #[error("{0}")]
    Unbound(String),
}

/// Why a schema could not be fetched or registered. It is never the fault of a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    /// Wait, and try again.
    #[error("{reason}")]
    Unavailable { reason: String, retry_after: Option<Duration> },
    /// The subject from which a schema should come does not exist.
    #[error("{0}")]
    MissingSubject(String),
    /// The topology must change.
    #[error("{0}")]
    Invalid(String),
}

impl LookupError {
    /// The same error with `context` before its text.
    #[must_use]
    pub fn prefixed(mut self, context: &str) -> Self {
        let (Self::Unavailable { reason, .. } | Self::MissingSubject(reason) | Self::Invalid(reason)) = &mut self;
        *reason = format!("{context}: {reason}");
        self
    }
}

impl From<RegistryError> for LookupError {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::Unavailable { reason, retry_after } => Self::Unavailable { reason, retry_after },
            other => Self::Invalid(other.to_string()),
        }
    }
}
