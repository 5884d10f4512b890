//! Records, batches of them, and the topic settings that decide which records are accepted.
//!
//! This crate performs no I/O, and must not know how a record is stored, parsed or sent.

mod batch;
mod compression;
mod position;
mod record;
mod topic;
mod topic_id;

pub use batch::{FetchedRecord, RecordBatch};
pub use compression::{MAX_DECOMPRESSED_BYTES, ZSTD_LEVEL};
pub use position::{LeaderEpoch, Offset, Partition, Partitioning, TopicPartition, get_partition_for_key};
pub use record::{Header, Input, Record, now_ms};
pub use topic::{Refusal, Topic};
pub use topic_id::TopicId;
