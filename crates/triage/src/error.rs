//! The errors of triage operations.

use catchment_config::Diagnostic;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Broker(#[from] catchment_broker::Error),
    #[error(transparent)]
    Registry(#[from] catchment_formats::LookupError),
    /// For example, a filter names a stage that the topology does not have.
    #[error(transparent)]
    InvalidArgument(#[from] Diagnostic),
    /// Nothing was sent. [`ReplayOptions::force`](crate::ReplayOptions::force) overrides it.
    #[error("{0}")]
    RevisionMismatch(String),
    /// [`ReplayOptions::superseded`](crate::ReplayOptions::superseded) overrides it.
    #[error(
        "for {superseded_count} of the {fault_count} faults, the source has a later record with the same key{}",
        if *.has_unverifiable { ", or no longer has the later records to check" } else { "" }
    )]
    Superseded { superseded_count: u64, fault_count: u64, has_unverifiable: bool },
    #[error(
        "another replay or discard of stage \"{0}\" has taken over, or this one timed out; no fault is closed twice"
    )]
    Fenced(String),
    #[error("no node is running stage \"{0}\", or it is paused or stopped; its replayed records wait for it")]
    NotRunning(String),
    #[error("{count} replayed records were deleted before \"{stage}\" had read them, so their faults are open again")]
    ReplaysLost { stage: String, count: u64 },
    #[error("cancelled")]
    Cancelled,
}
