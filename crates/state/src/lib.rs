//! The local state store: keys, values and timers, with transactions and a changelog.
//!
//! This crate must not know Kafka, topologies or actors. It hands changelog records to its caller, and takes them back.
//!
//! A store has four layers, and a read takes the first that has the key:
//!
//! | Layer | Contents | Moves down at |
//! |---|---|---|
//! | open | Writes of the current transaction | `prepare_commit` |
//! | prepared | Writes whose commit is in flight | `confirm_commit` |
//! | committed | A write-back cache | `flush` |
//! | disk | An LSM tree of committed data and its checkpoint | |

mod block_index;
mod budget;
mod changelog;
mod database;
mod disk;
mod error;
mod files;
mod filter;
mod lease;
mod store;
mod summaries;
mod table;
mod timers;
mod tree;

pub use changelog::{Checkpoint, decode_changelog_key};
pub use database::StateDatabase;
pub use error::{Result, StateError};
pub use store::StateStore;

/// The limit that callers enforce on keys. The store accepts 1 KiB more, for their prefixes.
pub const MAX_KEY_BYTES: usize = 16 << 10;
/// The limit that callers enforce on values, so that a changelog record fits in a message of 1 MB.
pub const MAX_VALUE_BYTES: usize = 900_000;
/// The number of timer queues in a store.
pub const TIMER_QUEUE_COUNT: usize = 8;

const MAX_STORED_KEY_BYTES: usize = MAX_KEY_BYTES + 1024;
