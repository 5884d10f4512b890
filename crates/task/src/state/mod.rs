//! A task's share of a stage that has keyed steps: its stores, its event time and its operator.
//!
//! ```text
//! input ─► steps ─► exchange ─► repartition topic ─► operator ─► steps ─► outputs
//!            ▲                    (records and frontiers)  ▲
//!          stores                                        store
//! ```

mod entries;
mod inspection;
mod operator;
mod progress;
mod row_versions;
mod session;
mod source_clock;
mod task_state;
mod timers;

pub use inspection::describe_state_entry;
pub(crate) use row_versions::replaces_row;
pub(crate) use session::SessionFactory;
pub use task_state::StateStatus;
pub(crate) use task_state::TaskState;

/// The first byte of a key in a store says what it holds.
const PROGRESS_KEY: &[u8] = &[0];
const ENTRY_PREFIX: u8 = 1;
const SESSION_INDEX_PREFIX: u8 = 2;
const REPLACED_ROWS_PREFIX: u8 = 3;
const FAILED_ROW_PREFIX: u8 = 4;

const _: () = assert!(
    catchment_processors::stateful::MAX_KEY_BYTES <= catchment_state::MAX_KEY_BYTES
        && catchment_processors::stateful::MAX_VALUE_BYTES <= catchment_state::MAX_VALUE_BYTES
);
