//! What keyed steps share: event time, keys, their effects on state, and the records that cross a repartition.
//!
//! A step never writes to a store or a topic. It reads through a [`StateSession`] and lists [`Effects`], which the task
//! applies once the record has settled. So a record that faults leaves no trace.

mod dataflow;
mod forwarding;
mod key;
mod session;
mod time;
mod ttl;
mod wiring;

pub use dataflow::{Dataflow, KeyedStep, Operator, Segment, Source, Window};
pub(crate) use forwarding::Forwarding;
pub(crate) use key::{KeySource, normalize_source, to_key};
pub use session::StateSession;
pub use time::{TimeDefinition, TimePolicy};
pub(crate) use ttl::TimeToLive;
pub use wiring::{InputDefinition, StageWiring};

pub(crate) use crate::duration::to_millis;
pub use crate::state_access::{
    Content, Effect, Effects, ForwardedRecord, MAX_VALUE_BYTES, Partial, Position, StateAccess, StateReader,
    StoredEntry,
};

/// The header of a row that replaces one which was written before.
pub const CORRECTION_HEADER: &str = "catchment-correction";
pub const MAX_KEY_BYTES: usize = 16 << 10;
/// A join stores several records in one value.
pub const MAX_JOINED_RECORD_BYTES: usize = 600_000;
