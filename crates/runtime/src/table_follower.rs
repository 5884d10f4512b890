//! Reads a table's topic to its end, and follows it from then on. Every node has one follower for each table.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use catchment_broker::{Broker, Error, FetcherConfig, IsolationLevel, Result};
use catchment_plan::TablePlan;
use catchment_processors::Arena;
use catchment_processors::stateful::TimePolicy;
use catchment_record::{Input, Offset, Partition, RecordBatch, Topic, TopicPartition};
use tokio::sync::watch;

use crate::registry_error::to_broker_error;

const FETCH_BYTES: usize = 8 << 20;
const MAX_FETCH_RECORDS: usize = 1024;
const FETCH_TIMEOUT: Duration = Duration::from_millis(100);
const LOADING_FETCH_TIMEOUT: Duration = Duration::from_millis(10);
const DESCRIBE_INTERVAL: Duration = Duration::from_secs(5);
const ERROR_BACKOFF: Duration = Duration::from_secs(1);
const PRUNING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TableState {
    Loading,
    Ready,
    Failed(String),
}

/// What the stages see of a follower, which ends once they have all dropped this.
pub(crate) struct TableHandle {
    pub state: watch::Sender<TableState>,
    /// A worker that sees it change must not commit, since it may have read rows that were missing or stale.
    pub failure_count: AtomicU64,
    /// Whether the table counts as idle once it has been read to its present end.
    pub is_drained: AtomicBool,
}

#[derive(Clone)]
struct PartitionProgress {
    next: Option<Offset>,
    highest_time_ms: i64,
    last_record_at: Instant,
}

pub(crate) struct TableFollower {
    broker: Arc<dyn Broker>,
    table: TablePlan,
    topic_name: String,
    time_policy: Arc<TimePolicy>,
    handle: Weak<TableHandle>,
    /// The topic that the rows are from.
    topic: Option<Topic>,
    partitions: Vec<PartitionProgress>,
    pruned_at: Instant,
}

impl TableFollower {
    pub fn spawn(
        broker: &Arc<dyn Broker>,
        table: &TablePlan,
        topic_name: &str,
        time_policy: &Arc<TimePolicy>,
    ) -> Arc<TableHandle> {
        let handle = Arc::new(TableHandle {
            state: watch::Sender::new(TableState::Loading),
            failure_count: AtomicU64::new(0),
            is_drained: AtomicBool::new(false),
        });
        let follower = Self {
            broker: Arc::clone(broker),
            table: table.clone(),
            topic_name: topic_name.to_owned(),
            time_policy: Arc::clone(time_policy),
            handle: Arc::downgrade(&handle),
            topic: None,
            partitions: Vec::new(),
            pruned_at: Instant::now(),
        };
        std::thread::spawn(move || follower.run());
        handle
    }

    fn run(mut self) {
        while self.handle.strong_count() > 0 {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.follow_topic()));
            let Err(error) = result.unwrap_or_else(|_| Err(Error::Unavailable("its follower panicked".to_owned())))
            else {
                continue;
            };
            self.report_failure(format!("cannot read table \"{}\": {error}", self.table.rows.name));
            if let Error::OffsetOutOfRange(_) = error {
                self.topic = None;
            }
            std::thread::sleep(ERROR_BACKOFF);
        }
    }

    fn report_failure(&self, cause: String) {
        if let Some(handle) = self.handle.upgrade() {
            handle.state.send_replace(TableState::Failed(cause));
            handle.failure_count.fetch_add(1, Ordering::SeqCst);
        }
    }

    /// Returns without an error when the topic has changed, or the stages have ended.
    fn follow_topic(&mut self) -> Result<()> {
        let topic = self.broker.require_topic(&self.topic_name)?;
        if self.topic.as_ref().is_none_or(|known| known.id.conflicts_with(topic.id)) {
            if !self.partitions.is_empty() {
                self.report_failure(format!("table \"{}\" is being read again", self.table.rows.name));
            }
            self.table.rows.clear();
            self.partitions.clear();
        }
        self.table.check_size().map_err(Error::Fatal)?;
        let unread = PartitionProgress { next: None, highest_time_ms: i64::MIN, last_record_at: Instant::now() };
        self.partitions.resize(topic.partitions, unread);
        self.topic = Some(topic.clone());

        let mut fetcher = self.broker.open_fetcher(&FetcherConfig {
            topics: vec![topic.clone()],
            buffer_bytes: FETCH_BYTES,
            is_cpu_bound: true,
            isolation_level: IsolationLevel::ReadCommitted,
            wakeup: Arc::default(),
        })?;
        let starts = self
            .partitions
            .iter()
            .zip(self.broker.list_offsets(&topic)?)
            .map(|(it, range)| it.next.unwrap_or(range.start));
        fetcher.assign(&(0..).map(|index| TopicPartition::new(0, Partition(index))).zip(starts).collect::<Vec<_>>())?;
        let (mut ends, mut is_drain_known) = (self.broker.list_stable_offsets(&topic)?, false);
        let (mut batch, mut arena, mut described_at) = (RecordBatch::default(), Arena::new(), Instant::now());
        while let Some(handle) = self.handle.upgrade() {
            if !is_drain_known && handle.is_drained.load(Ordering::Relaxed) {
                (ends, is_drain_known) = (self.broker.list_stable_offsets(&topic)?, true);
            }
            let positions = fetcher.get_positions()?;
            let has_reached_ends =
                positions.iter().all(|it| ends.get(it.source.partition.index()).is_none_or(|end| it.next >= *end));
            let get_watermark = |position: &catchment_broker::FetchPosition| {
                let partition = &self.partitions[position.source.partition.index()];
                let is_idle = position.end.is_some_and(|end| position.next >= end)
                    && partition.last_record_at.elapsed().as_millis() as i64 >= self.time_policy.idle_ms;
                (!is_idle).then(|| partition.highest_time_ms.saturating_sub(self.time_policy.max_delay_ms))
            };
            let watermark_ms =
                positions.iter().filter_map(get_watermark).min().filter(|_| !(is_drain_known && has_reached_ends));
            self.table.rows.set_watermark(watermark_ms.unwrap_or(i64::MAX));
            if has_reached_ends {
                handle.state.send_if_modified(|state| std::mem::replace(state, TableState::Ready) != TableState::Ready);
            }
            drop(handle);

            fetcher.fetch(
                &mut batch,
                MAX_FETCH_RECORDS,
                if has_reached_ends { FETCH_TIMEOUT } else { LOADING_FETCH_TIMEOUT },
            )?;
            self.apply_batch(&batch, &mut arena)?;
            if described_at.elapsed() >= DESCRIBE_INTERVAL {
                let current = self.broker.require_topic(&self.topic_name)?;
                if current.partitions != topic.partitions || current.id.conflicts_with(topic.id) {
                    break;
                }
                described_at = Instant::now();
            }
        }
        Ok(())
    }

    fn apply_batch(&mut self, batch: &RecordBatch, arena: &mut Arena) -> Result<()> {
        let now = Instant::now();
        for index in 0..batch.len() {
            arena.reset();
            let fetched = batch.get(index, arena.bump());
            let input = Input {
                topic: &self.topic_name,
                partition: fetched.source.partition,
                offset: fetched.offset,
                record: fetched.record,
            };
            self.table.pipeline.get_formats().fetch_schemas_of(&input, arena.bump()).map_err(to_broker_error)?;
            // The table's stage writes the fault of a record that fails.
            let time_ms = self.table.apply_record(&input, arena).unwrap_or(i64::MIN);
            let partition = &mut self.partitions[fetched.source.partition.index()];
            (partition.next, partition.last_record_at) = (Some(fetched.offset.next()), now);
            partition.highest_time_ms = partition.highest_time_ms.max(time_ms);
        }
        if self.table.rows.has_history() && self.pruned_at.elapsed() >= PRUNING_INTERVAL {
            self.table
                .rows
                .prune_history(self.partitions.iter().map(|it| it.highest_time_ms).max().unwrap_or(i64::MIN));
            self.pruned_at = now;
        }
        self.table.check_size().map_err(Error::Fatal)
    }
}
