//! Why a query ends before its inputs do.

use std::io;

use bytesize::ByteSize;
use catchment_formats::LookupError;
use catchment_import::ImportError;
use catchment_task::LocalError;

/// An in-memory store addresses less than 4 GiB, including its overhead.
pub(crate) const MAX_STATE_SIZE: ByteSize = ByteSize::gib(2);
const REDUCTION_HELP: &str = "reduce the number of rows or groups with WHERE";

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error(transparent)]
    Broker(#[from] catchment_broker::Error),
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error("cannot decode a record: {0}")]
    Schema(#[from] LookupError),
    #[error("{location} has no topic \"{topic}\"\nhelp: check the stream's name, or run the topology first")]
    MissingTopic { location: String, topic: String },
    #[error(
        "the query's tables, state and result rows exceed the memory limit of {0}\n\
         help: raise --memory, or {REDUCTION_HELP}; with --json, rows that need no sorting are not held in memory"
    )]
    MemoryLimit(ByteSize),
    #[error("the query's state exceeds the limit of {MAX_STATE_SIZE}\nhelp: {REDUCTION_HELP}, or run it as a stage")]
    StateLimit,
    /// A table, a store or ORDER BY has failed, with this message.
    #[error("{0}")]
    Execution(String),
    /// The caller could not write a row.
    #[error(transparent)]
    Output(io::Error),
}

impl From<LocalError> for QueryError {
    fn from(error: LocalError) -> Self {
        Self::Execution(error.to_string())
    }
}

/// Stops the reading of inputs.
pub(crate) enum Stop {
    /// The result has as many rows as LIMIT allows.
    LimitReached,
    Failed(QueryError),
}

impl<E: Into<QueryError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
