//! Reading assigned partitions, independently of group membership.

use std::sync::Arc;
use std::time::Duration;

use catchment_record::{LeaderEpoch, Offset, RecordBatch, Topic, TopicPartition};
use tokio::sync::Notify;

use crate::Result;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IsolationLevel {
    #[default]
    ReadCommitted,
    /// Never waits for an open transaction, and may return its records, or aborted ones.
    ReadUncommitted,
}

#[derive(Clone, Debug)]
pub struct FetcherConfig {
    /// What a [`TopicPartition::topic_index`] refers to. The fetcher fails rather than read a later topic of the same name.
    pub topics: Vec<Topic>,
    /// The memory that prefetched records may occupy after decompression.
    pub buffer_bytes: usize,
    /// Whether the caller reads as fast as it can. Otherwise a full buffer is checked less often.
    pub is_cpu_bound: bool,
    pub isolation_level: IsolationLevel,
    /// Notified when records may have arrived. A notification can be missed, so wait with a timeout.
    pub wakeup: Arc<Notify>,
}

/// How far a fetcher has read one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPosition {
    pub source: TopicPartition,
    /// Every record before this offset has been returned. Transaction markers advance it too.
    pub next: Offset,
    /// The high watermark as of the last fetch, if there has been one. On Kafka it includes open transactions. It is
    /// refreshed also while no record arrives, and `next >= end` never rests on an earlier assignment's value.
    pub end: Option<Offset>,
}

/// Returns the committed records of its assigned partitions in order, each offset at most once for each assignment.
pub trait Fetcher {
    /// Starts to read each partition at an offset. For a partition that is already assigned this is a seek.
    fn assign(&mut self, positions: &[(TopicPartition, Offset)]) -> Result<()>;

    /// Stops reading these partitions and discards their prefetched records. Unassigned ones are ignored.
    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()>;

    /// Replaces the contents of `batch` with at most `max_records`, and waits up to `timeout` for the first.
    fn fetch(&mut self, batch: &mut RecordBatch, max_records: usize, timeout: Duration) -> Result<()>;

    /// The position of each assigned partition. It sends no request.
    fn get_positions(&mut self) -> Result<Vec<FetchPosition>>;

    /// Declares the epochs of committed positions, so that [`Self::assign`] detects a truncation below them. A position
    /// that has no epoch gets the current one.
    fn restore_leader_epochs(&mut self, _positions: &[(TopicPartition, Offset, Option<LeaderEpoch>)]) -> Result<()> {
        Ok(())
    }

    /// The epoch to commit with `position`, as of the last [`Self::get_positions`]. Only Kafka has epochs.
    fn get_leader_epoch(&self, _source: TopicPartition, _position: Offset) -> Option<LeaderEpoch> {
        None
    }
}
