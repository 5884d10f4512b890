//! Transactions on the embedded log. Records are buffered in memory, so that the file's write lock is held briefly.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

use catchment_broker::{Error, GroupOffsets, ProducerConfig, Result, TransactionalProducer, add_or_replace_topic};
use catchment_record::{Offset, Partition, Partitioning, Record, Topic, TopicPartition, get_partition_for_key, now_ms};

use crate::block::{BLOCK_BYTES, Block};
use crate::connections::WriteTransaction;
use crate::directory::DataDirectory;
use crate::member::Membership;

pub struct EmbeddedProducer {
    /// Present once the open transaction has written to the file.
    transaction: Option<WriteTransaction>,
    directory: Arc<DataDirectory>,
    topics: Vec<Topic>,
    /// The blocks of each partition of each topic that are not yet in the file.
    blocks: Vec<Vec<Vec<Block>>>,
    /// The indices of the topics that the open transaction has written to the file.
    written_topics: BTreeSet<usize>,
    tracked_topics: Vec<usize>,
    /// The end offsets that the open transaction has written to the file, for `tracked_topics`.
    pending_ends: BTreeMap<TopicPartition, Offset>,
    committed_ends: BTreeMap<TopicPartition, Offset>,
    buffered_bytes: usize,
    /// Past this the transaction continues in the file, and blocks other producers.
    max_buffered_bytes: usize,
    transaction_bytes: usize,
    now_ms: i64,
    _lock: File,
}

impl EmbeddedProducer {
    /// Blocks while another producer has the same transactional id.
    pub fn open(directory: &Arc<DataDirectory>, config: &ProducerConfig) -> Result<Self> {
        let lock = directory.open_lock_file(&config.transactional_id)?;
        // A group's own lock reports that another process runs the stage, where this one would block in silence.
        if !config.is_fenced_by_group {
            lock.lock().map_err(|error| directory.describe_lock_error(error))?;
        }
        let mut producer = Self {
            transaction: None,
            directory: Arc::clone(directory),
            topics: Vec::new(),
            blocks: Vec::new(),
            written_topics: BTreeSet::new(),
            tracked_topics: config.tracked_topics.clone(),
            pending_ends: BTreeMap::new(),
            committed_ends: BTreeMap::new(),
            buffered_bytes: 0,
            max_buffered_bytes: config.buffer_bytes,
            transaction_bytes: 0,
            now_ms: 0,
            _lock: lock,
        };
        config.topics.iter().try_for_each(|topic| producer.add_topic(topic).map(drop))?;
        Ok(producer)
    }

    /// Moves the buffered blocks into the file's open transaction.
    fn flush_blocks(&mut self) -> Result<()> {
        for (index, (topic, partitions)) in self.topics.iter().zip(&mut self.blocks).enumerate() {
            if partitions.iter().all(Vec::is_empty) {
                continue;
            }
            let store = get_or_begin(&mut self.transaction, &self.directory)?;
            for (partition, blocks) in (0..).map(Partition).zip(partitions) {
                let is_tracked = !blocks.is_empty() && self.tracked_topics.contains(&index);
                blocks.drain(..).try_for_each(|block| store.append_block(topic, partition, &block))?;
                if is_tracked {
                    let end = store.get_offset_range(&topic.name, partition)?.end;
                    self.pending_ends.insert(TopicPartition::new(index, partition), end);
                }
            }
            store.apply_retention(topic)?;
            self.written_topics.insert(index);
        }
        self.buffered_bytes = 0;
        Ok(())
    }
}

fn get_or_begin<'a>(
    transaction: &'a mut Option<WriteTransaction>,
    directory: &DataDirectory,
) -> Result<&'a WriteTransaction> {
    match transaction {
        Some(open) => Ok(open),
        None => Ok(transaction.insert(directory.connections.begin()?)),
    }
}

#[inline]
pub fn choose_partition(topic: &Topic, partitioning: Partitioning, record: &Record<'_>) -> usize {
    match (partitioning, record.key) {
        (Partitioning::ByKey { .. }, Some(key)) => get_partition_for_key(key, topic.partitions).index(),
        (Partitioning::ByKey { fallback }, None) => fallback as usize % topic.partitions,
        (Partitioning::Fixed(partition), _) => partition.index(),
    }
}

impl TransactionalProducer for EmbeddedProducer {
    #[inline]
    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()> {
        if self.buffered_bytes == 0 {
            self.now_ms = now_ms();
        }
        let topic = &self.topics[topic_index];
        if let Err(refusal) = topic.check_compressed_record(record, self.now_ms) {
            return Err(Error::RecordRejected(format!("topic \"{}\" refused the record: {refusal}", topic.name)));
        }
        let blocks = &mut self.blocks[topic_index][choose_partition(topic, partitioning, record)];
        match blocks.last_mut() {
            Some(block) if block.bytes().len() < BLOCK_BYTES => block.push(record),
            _ => blocks.push_mut(Block::default()).push(record),
        }
        self.buffered_bytes += record.size();
        self.transaction_bytes += record.size();
        if self.buffered_bytes >= self.max_buffered_bytes { self.flush_blocks() } else { Ok(()) }
    }

    fn add_topic(&mut self, topic: &Topic) -> Result<usize> {
        let index = add_or_replace_topic(&mut self.topics, topic);
        self.blocks.resize_with(self.topics.len(), Vec::new);
        self.blocks[index].resize_with(topic.partitions, Vec::new);
        Ok(index)
    }

    /// The commit is local, so it completes before this returns.
    fn start_commit(&mut self, offsets: Option<GroupOffsets>) -> Result<()> {
        if let Some(GroupOffsets { generation, offsets }) = offsets {
            let store = get_or_begin(&mut self.transaction, &self.directory)?;
            let membership = generation.downcast_ref::<Membership>().expect("the member is of the same broker");
            membership.write_offsets(store, offsets)?;
        }
        self.flush_blocks()?;
        self.transaction.take().map_or(Ok(()), |transaction| transaction.commit())?;
        self.transaction_bytes = 0;
        self.committed_ends.append(&mut self.pending_ends);
        for index in std::mem::take(&mut self.written_topics) {
            self.directory.watcher.notify_topic(&self.topics[index].name);
        }
        Ok(())
    }

    fn poll_commit(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn finish_commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn abort(&mut self) -> Result<()> {
        self.blocks.iter_mut().flatten().for_each(Vec::clear);
        self.written_topics.clear();
        self.pending_ends.clear();
        (self.buffered_bytes, self.transaction_bytes) = (0, 0);
        self.transaction = None;
        Ok(())
    }

    fn get_committed_end(&self, topic_index: usize, partition: Partition) -> Option<Offset> {
        self.committed_ends.get(&TopicPartition::new(topic_index, partition)).copied()
    }

    fn is_full(&self) -> bool {
        self.transaction_bytes >= self.max_buffered_bytes / 2
    }
}
