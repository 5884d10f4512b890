//! Converts the dead letters of other tools to fault records, so that triage and collectors read both alike.
//!
//! This crate performs no I/O, and must not know brokers, stages or the schema registry.

mod convention;
mod exception;
mod fault;
mod header_sets;
mod letter;
mod mapping;
mod replay_header;
mod shape;

pub use convention::Convention;
pub use fault::split_headers;
pub use letter::{DeadLetter, is_valid_topic};
pub use replay_header::ReplayHeader;
