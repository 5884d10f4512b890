//! Reads the committed records in an offset range of each partition of one topic.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bumpalo::Bump;
use catchment_record::{FetchedRecord, Offset, Partition, RecordBatch, Topic, TopicPartition};

use crate::{Broker, Error, Fetcher, FetcherConfig, IsolationLevel, Result};

const MAX_BATCH_RECORDS: usize = 4096;
const BUFFER_BYTES: usize = 16 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_millis(10);
/// A scan that makes no progress for this long logs why.
const STALL_LOG_DELAY: Duration = Duration::from_secs(5);

pub struct TopicScanner {
    fetcher: Box<dyn Fetcher>,
    topic_name: String,
    ends: Vec<Offset>,
}

impl TopicScanner {
    /// `ranges` has one item for each partition.
    pub fn open(broker: &dyn Broker, topic: &Topic, ranges: &[Range<Offset>]) -> Result<Self> {
        Self::open_with_isolation(broker, topic, ranges, IsolationLevel::ReadCommitted)
    }

    pub fn open_with_isolation(
        broker: &dyn Broker,
        topic: &Topic,
        ranges: &[Range<Offset>],
        isolation_level: IsolationLevel,
    ) -> Result<Self> {
        let topics = vec![topic.clone()];
        let config = FetcherConfig {
            topics,
            buffer_bytes: BUFFER_BYTES,
            is_cpu_bound: true,
            isolation_level,
            wakeup: Arc::default(),
        };
        let mut fetcher = broker.open_fetcher(&config)?;
        let non_empty = (0..).map(Partition).zip(ranges).filter(|(_, range)| !range.is_empty());
        let starts: Vec<_> =
            non_empty.map(|(partition, range)| (TopicPartition::new(0, partition), range.start)).collect();
        fetcher.assign(&starts)?;
        Ok(Self { fetcher, topic_name: topic.name.clone(), ends: ranges.iter().map(|range| range.end).collect() })
    }

    /// Replaces the contents of `batch` with the next records. Returns `false` once there are no more.
    pub fn read_batch(&mut self, batch: &mut RecordBatch) -> Result<bool> {
        let mut log_at = Some(Instant::now() + STALL_LOG_DELAY);
        batch.clear();
        while batch.is_empty() {
            let positions = self.fetcher.get_positions()?;
            let finished = positions.iter().filter(|it| it.next >= self.ends[it.source.partition.index()]);
            let finished: Vec<_> = finished.map(|position| position.source).collect();
            if finished.len() == positions.len() {
                return Ok(false);
            }
            self.fetcher.unassign(&finished)?;
            if log_at.take_if(|at| *at < Instant::now()).is_some() {
                tracing::info!(topic = self.topic_name, "waiting for an open transaction to end");
            }
            self.poll_batch(batch, FETCH_TIMEOUT)?;
        }
        Ok(true)
    }

    /// For a range that ends in the future: replaces the contents of `batch` with what arrives within `timeout`.
    pub fn poll_batch(&mut self, batch: &mut RecordBatch, timeout: Duration) -> Result<()> {
        self.fetcher.fetch(batch, MAX_BATCH_RECORDS, timeout)?;
        batch.retain(|source, offset| offset < self.ends[source.partition.index()]);
        Ok(())
    }
}

/// Visits the records in a range of each partition, until one visit fails.
pub fn scan_topic<E: From<Error>>(
    broker: &dyn Broker,
    topic: &Topic,
    ranges: &[Range<Offset>],
    mut visit: impl FnMut(FetchedRecord<'_>) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    if ranges.iter().all(Range::is_empty) {
        return Ok(());
    }
    let mut scanner = TopicScanner::open(broker, topic, ranges)?;
    let (mut batch, mut arena) = (RecordBatch::default(), Bump::new());
    while scanner.read_batch(&mut batch)? {
        (0..batch.len()).try_for_each(|index| visit(batch.get(index, &arena)))?;
        arena.reset();
    }
    Ok(())
}
