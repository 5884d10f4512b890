use std::time::{Duration, Instant};

use bumpalo::Bump;
use catchment_broker::{Error, GroupOffsets, Result, TransactionalProducer};
use catchment_record::{FetchedRecord, Offset, Partition, Partitioning, Record, RecordBatch, Topic, TopicPartition};

use crate::faults::{delegate, is_enabled, trigger_once};

pub struct FaultyProducer {
    inner: Box<dyn TransactionalProducer>,
    is_for_source: bool,
    /// The number of records in the open transaction.
    sent_count: usize,
    /// The records that `commit-early` sends after the offsets.
    deferred: RecordBatch,
    deferred_partitionings: Vec<Partitioning>,
}

impl FaultyProducer {
    pub fn new(inner: Box<dyn TransactionalProducer>, is_for_source: bool) -> Self {
        Self {
            inner,
            is_for_source,
            sent_count: 0,
            deferred: RecordBatch::default(),
            deferred_partitionings: Vec::new(),
        }
    }
}

impl TransactionalProducer for FaultyProducer {
    delegate! { &self:
        fn is_full() -> bool;
        fn get_transaction_extension() -> std::time::Duration;
        fn get_commit_window_bytes() -> usize;
        fn get_ready_time() -> Option<Instant>;
        fn get_committed_end(topic_index: usize, partition: Partition) -> Option<Offset>;
    }
    delegate! { &mut self:
        fn add_topic(topic: &Topic) -> Result<usize>;
        fn flush() -> Result<Vec<(Partition, Offset)>>;
        fn poll_commit() -> Result<bool>;
        fn finish_commit() -> Result<()>;
    }

    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()> {
        self.sent_count += 1;
        if is_enabled("panic-always") || (self.sent_count == 3 && trigger_once("panic-once")) {
            panic!("injected fault at {}", String::from_utf8_lossy(record.value.unwrap_or_default()));
        }
        if !is_enabled("commit-early") {
            return self.inner.send(topic_index, partitioning, record);
        }
        let source = TopicPartition::new(topic_index, Partition(0));
        self.deferred.push(&FetchedRecord { source, offset: Offset(0), record: *record });
        self.deferred_partitionings.push(partitioning);
        Ok(())
    }

    fn start_commit(&mut self, mut offsets: Option<GroupOffsets>) -> Result<()> {
        let has_outputs = std::mem::take(&mut self.sent_count) > 0;
        if has_outputs && is_enabled("commit-early") {
            self.inner.start_commit(offsets.take())?;
            self.inner.finish_commit()?;
            let (deferred, arena) = (std::mem::take(&mut self.deferred), Bump::new());
            for (index, partitioning) in self.deferred_partitionings.drain(..).enumerate() {
                let FetchedRecord { source, record, .. } = deferred.get(index, &arena);
                self.inner.send(source.topic_index, partitioning, &record)?;
            }
        }
        if has_outputs && is_enabled("slow-commit") {
            std::thread::sleep(Duration::from_millis(400));
        }
        if has_outputs && self.is_for_source && trigger_once("abort-once") {
            return Err(Error::TransactionAbortable("injected fault".to_owned()));
        }
        self.inner.start_commit(offsets)?;
        if has_outputs && self.is_for_source && trigger_once("unconfirmed-once") {
            self.inner.finish_commit()?;
            return Err(Error::Unavailable("injected fault".to_owned()));
        }
        Ok(())
    }

    fn abort(&mut self) -> Result<()> {
        self.sent_count = 0;
        self.deferred.clear();
        self.deferred_partitionings.clear();
        self.inner.abort()
    }
}
