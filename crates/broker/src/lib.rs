//! The traits of a transactional log. `broker-kafka` and `broker-sqlite` implement them.
//!
//! This crate must not know rdkafka, SQLite, topologies or actors. Every call may block, so none belongs on a shared
//! async thread.

mod admin;
mod broker;
mod error;
mod fetcher;
mod group;
mod producer;
mod scanner;

pub use admin::{Admin, NewTopic, Operation};
pub use broker::Broker;
pub use error::{Error, OffsetOutOfRange, Result};
pub use fetcher::{FetchPosition, Fetcher, FetcherConfig, IsolationLevel};
pub use group::{CommittedOffset, GroupEvent, GroupGeneration, GroupMember, MemberConfig};
pub use producer::{GroupOffsets, ProducerConfig, TransactionalProducer, add_or_replace_topic};
pub use scanner::{TopicScanner, scan_topic};
