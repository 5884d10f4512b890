//! Passes a task's records to the producer, or stages them while the previous transaction commits.

use std::time::Duration;

use bumpalo::Bump;
use catchment_broker::{GroupOffsets, TransactionalProducer, add_or_replace_topic};
use catchment_record::{FetchedRecord, Offset, Partition, Partitioning, Record, RecordBatch, Topic, TopicPartition};
use catchment_task::{RecordSink, RequestOutcome};

use super::config::{Result, WorkerExit};
use crate::request_queue::PendingReplies;

/// Under a backlog a transaction runs this long, so that its fixed cost is spread over many records.
pub const MAX_TRANSACTION_DURATION: Duration = Duration::from_millis(250);

pub struct OutputBuffer {
    producer: Box<dyn TransactionalProducer>,
    /// Whether records go straight to the producer.
    is_open: bool,
    staged: RecordBatch,
    staged_partitionings: Vec<Partitioning>,
    /// The worker's share of memory for `staged`, and the part of it that the commit in flight may use.
    staging_bytes: usize,
    max_staged_bytes: usize,
    topics: Vec<Topic>,
    /// The indices of the topics that the producer has yet to add.
    new_topics: Vec<usize>,
    /// It is compared for each record, so it is on a clock that is cheap to read.
    deadline: Option<coarsetime::Instant>,
    replies: Option<PendingReplies>,
}

impl OutputBuffer {
    /// `topics` are those that `producer` was opened with.
    pub fn new(
        producer: Box<dyn TransactionalProducer>,
        topics: Vec<Topic>,
        staging_bytes: usize,
        replies: Option<PendingReplies>,
    ) -> Self {
        let (staged, staged_partitionings, new_topics) = Default::default();
        Self {
            max_staged_bytes: staging_bytes.min(producer.get_commit_window_bytes()),
            producer,
            is_open: false,
            staged,
            staged_partitionings,
            staging_bytes,
            topics,
            new_topics,
            deadline: None,
            replies,
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Starts the transaction's timer, unless it is running or a quota delays the transaction.
    pub fn start_timer(&mut self) {
        if self.deadline.is_none() && !self.producer.is_full() {
            let duration = MAX_TRANSACTION_DURATION + self.producer.get_transaction_extension();
            self.deadline = Some(coarsetime::Instant::now() + duration.into());
        }
    }

    /// Sends the staged records, and all later ones, to the producer. No commit may be in flight.
    pub fn open(&mut self) -> Result<()> {
        // The time spent staging was that of the previous commit, and must not shorten this transaction.
        self.deadline = self.deadline.filter(|_| self.is_open);
        self.is_open = true;
        self.register_new_topics()?;
        let mut arena = Bump::new();
        for (index, partitioning) in self.staged_partitionings.drain(..).enumerate() {
            arena.reset();
            let FetchedRecord { source, record, .. } = self.staged.get(index, &arena);
            self.producer.send(source.topic_index, partitioning, &record)?;
        }
        self.staged.clear();
        Ok(())
    }

    #[cold]
    fn register_new_topics(&mut self) -> Result<()> {
        while let Some(&index) = self.new_topics.first() {
            let producer_index = self.producer.add_topic(&self.topics[index])?;
            assert_eq!(producer_index, index, "the producer has the same list of topics");
            self.new_topics.remove(0);
        }
        Ok(())
    }

    /// Ends the open transaction. Later records are staged.
    pub fn start_commit(&mut self, offsets: Option<GroupOffsets>) -> Result<()> {
        (self.is_open, self.deadline) = (false, None);
        self.max_staged_bytes = self.staging_bytes.min(self.producer.get_commit_window_bytes());
        Ok(self.producer.start_commit(offsets)?)
    }

    pub fn get_committed_end(&self, topic_index: usize, partition: Partition) -> Option<Offset> {
        self.producer.get_committed_end(topic_index, partition)
    }

    pub fn get_producer(&mut self) -> &mut dyn TransactionalProducer {
        &mut *self.producer
    }

    /// Aborts the transaction, and discards the records that were staged for the next.
    pub fn abort(&mut self) -> Result<()> {
        (self.is_open, self.deadline) = (false, None);
        self.staged.clear();
        self.staged_partitionings.clear();
        Ok(self.producer.abort()?)
    }
}

impl RecordSink for OutputBuffer {
    type Error = WorkerExit;

    #[inline]
    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()> {
        if !self.is_open {
            let source = TopicPartition::new(topic_index, Partition(0));
            self.staged.push(&FetchedRecord { source, offset: Offset(0), record: *record });
            self.staged_partitionings.push(partitioning);
            return Ok(());
        }
        if !self.new_topics.is_empty() {
            self.register_new_topics()?;
        }
        Ok(self.producer.send(topic_index, partitioning, record)?)
    }

    fn add_topic(&mut self, topic: &Topic) -> usize {
        let index = add_or_replace_topic(&mut self.topics, topic);
        self.new_topics.push(index);
        index
    }

    fn report_request(&mut self, offset: Offset, outcome: RequestOutcome<'_>) {
        self.replies.iter().for_each(|replies| replies.insert(offset, outcome));
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.deadline.is_some_and(|deadline| coarsetime::Instant::now() >= deadline)
            || self.producer.is_full()
            || (!self.is_open && self.staged.size_bytes() >= self.max_staged_bytes)
    }
}
