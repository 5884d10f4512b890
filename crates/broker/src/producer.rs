//! Producing records and group offsets in transactions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_record::{Offset, Partition, Partitioning, Record, Topic, TopicPartition};
use tokio::sync::Notify;

use crate::{CommittedOffset, GroupGeneration, Result};

#[derive(Clone, Debug)]
pub struct ProducerConfig {
    /// Unique among live producers. Reusing it after a restart aborts the earlier producer's transaction at once.
    pub transactional_id: String,
    pub topics: Vec<Topic>,
    /// For a transaction that needs longer than a worker's.
    pub transaction_timeout: Option<Duration>,
    /// The memory that unsent records may occupy. One record of any size that its topic accepts always fits.
    pub buffer_bytes: usize,
    /// Whether every transaction carries group offsets, so that the group's generation fences it.
    pub is_fenced_by_group: bool,
    /// Whether [`TransactionalProducer::flush`] returns offsets.
    pub reports_offsets: bool,
    /// The indices in `topics` for which [`TransactionalProducer::get_committed_end`] returns offsets.
    pub tracked_topics: Vec<usize>,
    /// Notified when a commit has completed.
    pub wakeup: Arc<Notify>,
}

impl ProducerConfig {
    /// The largest buffer that improves throughput, with few partitions and a broker that is near.
    pub const DEFAULT_BUFFER_BYTES: usize = 8 << 20;
    /// The least that [`TransactionalProducer::get_commit_window_bytes`] gives.
    pub const MIN_COMMIT_WINDOW_BYTES: usize = 2 << 20;

    pub fn new(transactional_id: impl Into<String>, topics: impl Into<Vec<Topic>>) -> Self {
        Self {
            transactional_id: transactional_id.into(),
            topics: topics.into(),
            transaction_timeout: None,
            buffer_bytes: Self::DEFAULT_BUFFER_BYTES,
            is_fenced_by_group: false,
            reports_offsets: false,
            tracked_topics: Vec::new(),
            wakeup: Arc::default(),
        }
    }

    #[must_use]
    pub fn with_timeout(self, transaction_timeout: Duration) -> Self {
        Self { transaction_timeout: Some(transaction_timeout), ..self }
    }
}

/// Offsets to commit atomically with a transaction's records.
#[derive(Clone)]
pub struct GroupOffsets {
    pub generation: GroupGeneration,
    /// Topic indices are those of the group member.
    pub offsets: Vec<(TopicPartition, CommittedOffset)>,
}

/// The first [`Self::send`] begins a transaction. While a commit is in flight, only [`Self::poll_commit`],
/// [`Self::finish_commit`] and the methods that take `&self` may be called.
pub trait TransactionalProducer {
    /// Adds a record to the transaction. It blocks while the buffer is full.
    ///
    /// A record that fits its topic only when compressed may need a new client. The error is then
    /// [`Error::TransactionAbortable`](crate::Error::TransactionAbortable), and any later producer can send it.
    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()>;

    /// Returns a topic's index for [`Self::send`], and adds the topic if it is new. The index survives aborts.
    ///
    /// After [`Error::TransactionAbortable`](crate::Error::TransactionAbortable), abort and call it again: the topic's
    /// limits needed a new client.
    fn add_topic(&mut self, topic: &Topic) -> Result<usize>;

    /// Waits until the open transaction's records are written, and returns where they lie, in no order. The embedded
    /// log returns nothing, since a replay topic there cannot lose records.
    fn flush(&mut self) -> Result<Vec<(Partition, Offset)>> {
        Ok(Vec::new())
    }

    /// Starts to commit the transaction, which may be empty, without waiting for the broker.
    fn start_commit(&mut self, offsets: Option<GroupOffsets>) -> Result<()>;

    /// Returns `false` while a commit is in flight, and then `true` or that commit's error.
    fn poll_commit(&mut self) -> Result<bool>;

    /// Blocks until no commit is in flight.
    fn finish_commit(&mut self) -> Result<()>;

    /// Commits a transaction that has no group offsets, and waits for the result.
    fn commit(&mut self) -> Result<()> {
        self.start_commit(None)?;
        self.finish_commit()
    }

    fn abort(&mut self) -> Result<()>;

    /// One past the last record that this producer has committed to a partition of one of
    /// [`ProducerConfig::tracked_topics`]. A commit counts once [`Self::poll_commit`] or [`Self::finish_commit`] has
    /// reported its success. On Kafka the transaction's marker lies at or after this offset.
    fn get_committed_end(&self, _topic_index: usize, _partition: Partition) -> Option<Offset> {
        None
    }

    /// Whether the open transaction is as large as suits this log. With none open, whether a quota delays the next.
    fn is_full(&self) -> bool {
        false
    }

    /// How much longer than usual a transaction should last under a backlog, for its commit to be a small part of it.
    fn get_transaction_extension(&self) -> Duration {
        Duration::ZERO
    }

    /// How many bytes of output are worth preparing while a commit is in flight. More would only lengthen the next.
    fn get_commit_window_bytes(&self) -> usize {
        ProducerConfig::MIN_COMMIT_WINDOW_BYTES
    }

    /// The time until which a new transaction should wait, for the broker to complete the last one, or for a quota.
    fn get_ready_time(&self) -> Option<Instant> {
        None
    }
}

/// Puts `topic` in `topics`, replacing any of the same name, and returns its index.
pub fn add_or_replace_topic(topics: &mut Vec<Topic>, topic: &Topic) -> usize {
    let index = topics.iter().position(|other| other.name == topic.name).unwrap_or(topics.len());
    topics.splice(index..topics.len().min(index + 1), [topic.clone()]);
    index
}
