//! Reads assigned partitions of the embedded log, one block of each in turn.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use catchment_broker::{Error, FetchPosition, Fetcher, FetcherConfig, Result};
use catchment_record::{Offset, RecordBatch, TopicPartition};

use crate::cursor::BlockCursor;
use crate::directory::DataDirectory;
use crate::watcher::Subscriber;

pub struct EmbeddedFetcher {
    directory: Arc<DataDirectory>,
    topics: Vec<String>,
    /// The next offset and the end offset of each assigned partition.
    positions: BTreeMap<TopicPartition, (Offset, Offset)>,
    cursor: BlockCursor,
    subscriber: Arc<Subscriber>,
}

impl EmbeddedFetcher {
    pub fn open(directory: &Arc<DataDirectory>, config: &FetcherConfig) -> Self {
        let topics: Vec<_> = config.topics.iter().map(|topic| topic.name.clone()).collect();
        Self {
            directory: Arc::clone(directory),
            positions: BTreeMap::new(),
            cursor: BlockCursor::default(),
            subscriber: directory.watcher.subscribe(&topics, &config.wakeup),
            topics,
        }
    }

    fn refresh_ends(&mut self) -> Result<()> {
        if self.subscriber.is_stale.swap(false, Ordering::SeqCst) {
            let store = self.directory.connections.lock_reader();
            for (source, (next, end)) in &mut self.positions {
                let topic = &self.topics[source.topic_index];
                let available = store.get_offset_range(topic, source.partition)?;
                if !(available.start..=available.end).contains(next) {
                    return Err(Error::out_of_range(topic, source.partition, *next, available));
                }
                *end = available.end;
            }
        }
        Ok(())
    }

    /// The first partition with unread records after the one that was read last.
    fn find_next_partition(&self) -> Option<(TopicPartition, Offset)> {
        let after = self.positions.range((Bound::Excluded(self.cursor.source), Bound::Unbounded));
        let mut in_rotation = after.chain(self.positions.range(..=self.cursor.source));
        in_rotation.find(|(_, (next, end))| next < end).map(|(source, (next, _))| (*source, *next))
    }

    fn fill_batch(&mut self, batch: &mut RecordBatch, max_records: usize) -> Result<()> {
        while !batch.is_full(max_records) {
            if self.cursor.is_exhausted() {
                self.refresh_ends()?;
                let Some((source, offset)) = self.find_next_partition() else { break };
                let store = self.directory.connections.lock_reader();
                if !self.cursor.seek(&store, &self.topics[source.topic_index], source, offset)? {
                    // This end was read before the seek, so no record that was committed since is skipped.
                    self.cursor.next = self.positions[&source].1;
                }
            }
            self.cursor.fill_batch(batch, max_records)?;
            let next = self.cursor.next;
            self.positions.entry(self.cursor.source).and_modify(|position| *position = (next, position.1.max(next)));
        }
        Ok(())
    }
}

impl Fetcher for EmbeddedFetcher {
    fn assign(&mut self, positions: &[(TopicPartition, Offset)]) -> Result<()> {
        if positions.iter().any(|(source, _)| *source == self.cursor.source) {
            self.cursor.discard();
        }
        self.positions.extend(positions.iter().map(|&(source, offset)| (source, (offset, offset))));
        self.subscriber.is_stale.fetch_or(!positions.is_empty(), Ordering::SeqCst);
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        if partitions.contains(&self.cursor.source) {
            self.cursor.discard();
        }
        partitions.iter().for_each(|source| _ = self.positions.remove(source));
        Ok(())
    }

    fn fetch(&mut self, batch: &mut RecordBatch, max_records: usize, timeout: Duration) -> Result<()> {
        batch.clear();
        self.fill_batch(batch, max_records)?;
        if batch.is_empty() && !timeout.is_zero() {
            std::thread::park_timeout(timeout);
            self.fill_batch(batch, max_records)?;
        }
        Ok(())
    }

    fn get_positions(&mut self) -> Result<Vec<FetchPosition>> {
        self.refresh_ends()?;
        let positions = self.positions.iter();
        Ok(positions.map(|(&source, &(next, end))| FetchPosition { source, next, end: Some(end) }).collect())
    }
}
