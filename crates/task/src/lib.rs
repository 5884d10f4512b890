//! Partition tasks: they take record batches and a time, and give outputs, faults and offsets.
//!
//! This crate performs no I/O, and must not know brokers, actors, sockets or the system clock. A waiting step does its
//! own I/O inside a future of the [`Executor`]. A task only decides when that future starts, so a simulation can
//! supply its result.

mod binding;
mod breaker;
mod buffer;
mod computed;
mod context;
mod counts;
mod exchange;
mod execution;
mod executor;
mod fault_ratio;
mod local;
mod manager;
mod memory;
mod order;
mod outcome;
mod pass;
mod pinned;
mod redelivery;
mod scheduler;
mod schemas;
mod sink;
mod state;
mod state_failure;
mod superseded;
mod task;
mod validator;
mod writer;

pub use breaker::{CircuitBreaker, get_backoff_ms};
pub use computed::TopicLookupError;
pub use context::{Drain, InputKind, TaskContext};
pub use counts::{CauseCount, OutcomeCounts};
pub use exchange::batch::has_only_frontiers;
pub use execution::{CallMonitor, Completion, Execution};
pub use executor::Executor;
pub use local::{LocalDriver, LocalError, LocalObserver, SettledRecord};
pub use manager::{FetchChanges, TaskManager};
pub use outcome::OwnedOutcome;
pub use pass::{Pass, PassHistory};
pub use redelivery::{Checkpoint, KeyCheck, RedeliveryTopic, RetryMetadata};
pub use schemas::MissingSchemas;
pub use sink::{
    Destination, InternalTopic, OutcomeSink, RecordRole, RecordSink, RequestOutcome, RetryPlacement, Settlement,
    TaskRecord,
};
pub use state::{StateStatus, describe_state_entry};
pub use state_failure::StateFailure;
pub use superseded::{KeyScanRequest, hash_key};
pub use task::{Outage, StreamTask, TaskPosition};
pub use validator::OutputValidator;
pub use writer::{OutcomeWriter, StopReason, TransactionProgress, WriterConfig, list_internal_topics};
