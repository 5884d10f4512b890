//! Restores the stores of newly assigned tasks on other threads, while the worker's other tasks run.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bumpalo::Bump;
use catchment_broker::{Error, FetcherConfig, IsolationLevel};
use catchment_record::{Offset, RecordBatch, Topic, TopicPartition, now_ms};
use catchment_state::{Checkpoint, StateStore};
use catchment_task::TaskPosition;
use tokio::sync::Notify;

use super::config::Result;
use crate::context::StageContext;

const FETCH_BYTES: usize = 16 << 20;
const MAX_FETCH_RECORDS: usize = 4096;
const FETCH_TIMEOUT: Duration = Duration::from_millis(10);
/// The partition's former owner may be a worker of this node, which closes the store as it notices.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a long restore saves its progress.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

/// How many offsets of its changelogs a task has yet to read. Its restore ends when the worker drops this.
type Remaining = Arc<AtomicU64>;

pub(super) struct RestoringTask {
    pub start: TaskPosition,
    pub is_recorded: bool,
    remaining: Remaining,
}

type RestoreResult = Result<(TopicPartition, Weak<AtomicU64>, Vec<StateStore>)>;

pub(super) struct Restores {
    tasks: BTreeMap<TopicPartition, RestoringTask>,
    sender: Sender<RestoreResult>,
    receiver: Receiver<RestoreResult>,
}

impl Default for Restores {
    fn default() -> Self {
        let (sender, receiver) = channel();
        Self { tasks: BTreeMap::new(), sender, receiver }
    }
}

impl Restores {
    /// Starts to restore `tasks`, which are partitions of one input, from these changelogs.
    pub fn start(
        &mut self,
        (context, wakeup): (&Arc<StageContext>, &Arc<Notify>),
        generation: &str,
        changelogs: Vec<Topic>,
        tasks: Vec<(TopicPartition, TaskPosition, bool)>,
    ) {
        let mut restore = Restore {
            context: Arc::clone(context),
            generation: generation.to_owned(),
            tasks: BTreeMap::new(),
            sender: self.sender.clone(),
            wakeup: Arc::clone(wakeup),
        };
        for (id, start, is_recorded) in tasks {
            let remaining = Remaining::default();
            restore.tasks.insert(id.partition.index(), (id, Arc::downgrade(&remaining), Vec::new()));
            self.tasks.insert(id, RestoringTask { start, is_recorded, remaining });
        }
        std::thread::spawn(move || {
            let run = std::panic::AssertUnwindSafe(|| restore.run(&changelogs));
            let result = std::panic::catch_unwind(run)
                .unwrap_or_else(|_| Err(Error::Unavailable("a restore panicked".to_owned()).into()));
            restore.tasks.clear();
            result.unwrap_or_else(|error| restore.report(Err(error)));
        });
    }

    pub fn cancel(&mut self, ids: &[TopicPartition]) {
        self.tasks.retain(|id, _| !ids.contains(id));
    }

    /// Each task that is being restored, with the number of offsets that it has yet to read.
    pub fn iter_remaining(&self) -> impl Iterator<Item = (TopicPartition, u64)> {
        self.tasks.iter().map(|(id, task)| (*id, task.remaining.load(Ordering::Relaxed)))
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn take_finished(&mut self) -> Result<Option<(TopicPartition, RestoringTask, Vec<StateStore>)>> {
        for result in self.receiver.try_iter() {
            let (id, remaining, stores) = result?;
            // A task that was revoked meanwhile may have missed another owner's writes.
            if remaining.strong_count() > 0 {
                return Ok(self.tasks.remove(&id).map(|task| (id, task, stores)));
            }
        }
        Ok(None)
    }
}

/// The work of one thread.
struct Restore {
    context: Arc<StageContext>,
    generation: String,
    /// By partition, each with the stores that have been opened.
    tasks: BTreeMap<usize, (TopicPartition, Weak<AtomicU64>, Vec<StateStore>)>,
    sender: Sender<RestoreResult>,
    wakeup: Arc<Notify>,
}

impl Restore {
    fn report(&self, result: RestoreResult) {
        // The worker may have ended.
        _ = self.sender.send(result);
        self.wakeup.notify_one();
    }

    fn run(&mut self, changelogs: &[Topic]) -> Result<()> {
        // Until a store is open, all of its changelog counts as remaining.
        let later_ranges: Vec<_> = changelogs
            .iter()
            .skip(1)
            .map(|it| self.context.broker.list_offsets(it))
            .collect::<std::result::Result<_, _>>()?;
        changelogs.iter().enumerate().try_for_each(|(index, topic)| self.read_changelog(topic, &later_ranges[index..]))
    }

    /// Opens the store of each task, and returns the offset from which it must read.
    fn open_stores(
        &mut self,
        topic: &Topic,
        ranges: &[std::ops::Range<Offset>],
    ) -> Result<Vec<(TopicPartition, Offset)>> {
        let database = self.context.state_database.as_ref().expect("a stage with stores has the database");
        let (identity, mut starts) = (format!("{}/{}", topic.id, self.generation), Vec::new());
        for (index, (id, _, stores)) in &mut self.tasks {
            let missing = || {
                Error::Unavailable(format!(
                    "partition {index} of \"{}\" is not yet in the broker's metadata",
                    topic.name
                ))
            };
            let (range, deadline) = (ranges.get(*index).ok_or_else(missing)?, Instant::now() + OPEN_TIMEOUT);
            let mut store = loop {
                match database.open_store(&topic.name, id.partition.0, &identity) {
                    Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
                    result => break result?,
                }
            };
            // Compaction may have removed tombstones that an old store has not seen, so deleted keys would return.
            let is_usable = |Checkpoint { offset, at_ms }: &Checkpoint| {
                (range.start.0..=range.end.0).contains(offset) && now_ms() - at_ms < topic.delete_retention_ms / 10 * 9
            };
            let checkpoint = store.get_checkpoint().filter(is_usable);
            if checkpoint.is_none() {
                store.clear()?;
            }
            starts.push((TopicPartition::new(0, id.partition), checkpoint.map_or(range.start, |it| Offset(it.offset))));
            stores.push(store);
        }
        Ok(starts)
    }

    /// Reads up to the high watermark, and so past any open transaction of a former owner. It ends by position, since
    /// the last offsets may be markers, or compacted away.
    ///
    /// `later_ranges` are the offsets of the changelogs that are read after this one.
    fn read_changelog(&mut self, topic: &Topic, later_ranges: &[Vec<std::ops::Range<Offset>>]) -> Result<()> {
        let (broker, started_ms) = (Arc::clone(&self.context.broker), now_ms());
        let ranges = broker.list_offsets(topic)?;
        let mut positions = self.open_stores(topic, &ranges)?;
        let (mut fetcher, mut batch, mut arena, mut saved_at) =
            (None, RecordBatch::default(), Bump::new(), Instant::now());
        loop {
            let (mut finished, is_save_due) = (Vec::new(), saved_at.elapsed() >= CHECKPOINT_INTERVAL);
            for &(source, next) in &positions {
                let index = source.partition.index();
                let (count, (_, remaining, stores)) =
                    (next.distance_to(ranges[index].end), self.tasks.get_mut(&index).expect("it is assigned"));
                let later = later_ranges.iter().filter_map(|ranges| ranges.get(index));
                let total_count = count + later.map(|range| range.start.distance_to(range.end)).sum::<u64>();
                let is_assigned = remaining.upgrade().inspect(|it| it.store(total_count, Ordering::Relaxed)).is_some();
                if count == 0 || is_save_due || !is_assigned {
                    let store = stores.last_mut().expect("it was just opened");
                    // Until the end, the tombstones that matter are those since the store was last current.
                    let known_ms = store.get_checkpoint().filter(|_| count > 0).map(|checkpoint| checkpoint.at_ms);
                    store.finish_restore(Checkpoint {
                        offset: next.0.min(ranges[index].end.0),
                        at_ms: known_ms.unwrap_or(started_ms),
                    })?;
                }
                finished.extend((count == 0 || !is_assigned).then_some(source));
                if !is_assigned || (count == 0 && later_ranges.is_empty()) {
                    let task = self.tasks.remove(&index).expect("it is assigned");
                    self.report(Ok(task));
                }
            }
            if is_save_due {
                saved_at = Instant::now();
            }
            positions.retain(|(source, _)| !finished.contains(source));
            if positions.is_empty() {
                return Ok(());
            }
            let fetcher = match &mut fetcher {
                Some(fetcher) => fetcher,
                None => {
                    let config = FetcherConfig {
                        topics: vec![topic.clone()],
                        buffer_bytes: FETCH_BYTES,
                        is_cpu_bound: true,
                        isolation_level: IsolationLevel::ReadCommitted,
                        wakeup: Arc::default(),
                    };
                    let opened = fetcher.insert(broker.open_fetcher(&config)?);
                    opened.assign(&positions)?;
                    opened
                }
            };
            fetcher.unassign(&finished)?;
            fetcher.fetch(&mut batch, MAX_FETCH_RECORDS, FETCH_TIMEOUT).map_err(Error::retry_if_out_of_range)?;
            arena.reset();
            for fetched in (0..batch.len()).map(|index| batch.get(index, &arena)) {
                let store =
                    self.tasks.get_mut(&fetched.source.partition.index()).and_then(|(.., stores)| stores.last_mut());
                store
                    .expect("it is assigned")
                    .restore_record(fetched.record.key.unwrap_or_default(), fetched.record.value)?;
            }
            positions = fetcher.get_positions()?.iter().map(|position| (position.source, position.next)).collect();
        }
    }
}
