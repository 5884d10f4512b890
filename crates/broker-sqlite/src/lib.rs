//! The embedded log: topics and offsets in one SQLite file, which several processes may open at once.
//! Its schemas are in a second file.
//!
//! This crate must not know Kafka's client, topologies or actors.

mod block;
mod compaction;
mod connections;
mod cursor;
mod directory;
mod fetcher;
mod identity;
mod log;
mod maintenance;
mod member;
mod producer;
mod registry;
mod store;
mod watcher;

pub use log::Embedded;
pub use registry::EmbeddedRegistry;
