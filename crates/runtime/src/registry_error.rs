//! What a failed schema lookup means for a stage or a table.

use catchment_broker::Error;
use catchment_formats::LookupError;

/// The error with which a stage waits for the registry, or stops because its topology must change.
pub(crate) fn to_broker_error(error: LookupError) -> Error {
    match error {
        LookupError::Unavailable { reason, .. } => Error::Unavailable(reason),
        LookupError::MissingSubject(reason) | LookupError::Invalid(reason) => Error::Fatal(reason),
    }
}
