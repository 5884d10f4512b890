//! What a supervisor gives a worker, and what it gets back.

use std::fmt;
use std::sync::Arc;

use catchment_broker::Error;
use catchment_control::TopicPartitionOffset;
use catchment_state::StateError;
use catchment_task::{InputKind, StateFailure, TopicLookupError};
use tokio::sync::watch;

use crate::context::{StageContext, StageInputs};

pub(crate) struct WorkerConfig {
    pub context: Arc<StageContext>,
    pub input_kind: InputKind,
    pub inputs: Arc<StageInputs>,
    /// Among the stage's workers on this node.
    pub index: usize,
    pub transactional_id: String,
    pub is_after_failure: bool,
    /// Tells the worker to commit what has completed, and stop.
    pub is_stopping: watch::Receiver<bool>,
}

impl WorkerConfig {
    /// Whether scaling has added the worker.
    pub fn is_extra(&self) -> bool {
        self.index >= self.context.stage().workers && self.input_kind == InputKind::Original
    }
}

/// Why a worker ends before it is told to.
#[derive(Debug)]
pub enum WorkerExit {
    Broker(Error),
    /// A record's failure stops the stage. All before it is committed.
    Stopped {
        position: TopicPartitionOffset,
        reason: String,
    },
    /// The stage pauses. All that it has read is committed.
    Paused(String),
}

pub(super) type Result<T> = std::result::Result<T, WorkerExit>;

impl From<Error> for WorkerExit {
    fn from(error: Error) -> Self {
        Self::Broker(error)
    }
}

impl From<TopicLookupError> for WorkerExit {
    fn from(TopicLookupError(reason): TopicLookupError) -> Self {
        Self::Broker(Error::Unavailable(reason))
    }
}

/// The next worker opens the store again, and restores it if it was damaged.
impl From<StateError> for WorkerExit {
    fn from(error: StateError) -> Self {
        Self::Broker(Error::Unavailable(error.to_string()))
    }
}

impl From<StateFailure> for WorkerExit {
    fn from(failure: StateFailure) -> Self {
        match failure {
            StateFailure::Store(error) => error.into(),
            StateFailure::Malformed(_) => Self::Broker(Error::Fatal(failure.to_string())),
        }
    }
}

impl fmt::Display for WorkerExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broker(error) => error.fmt(f),
            Self::Stopped { position, reason } => write!(f, "{position} failed {reason}"),
            Self::Paused(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for WorkerExit {}
