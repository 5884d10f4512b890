//! The model of Kafka: logs, compacted changelogs, transactions and one consumer group.

use std::collections::{BTreeMap, BTreeSet};

use bumpalo::Bump;
use catchment_plan::Stage;
use catchment_record::{FetchedRecord, Offset, Partition, Record, RecordBatch, Topic, TopicPartition};
use catchment_task::{RedeliveryTopic, TaskPosition, has_only_frontiers};

use crate::events::log_event;
use crate::scenario::Config;

/// A defect that a test plants in the harness, to show that the verifier detects its consequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlantedBug {
    DiscardEventTime,
    SkipRestore,
    CommitWithoutGeneration,
    DiscardChangelogTombstones,
    CloseWindowsEarly,
    ReportTableAsIdle,
}

#[derive(Clone, Copy, Debug)]
pub enum Destination {
    Output,
    Fault,
    /// A partition of a repartition topic, or of the replay topic.
    Log(TopicPartition),
    /// With the index of the keyed step.
    Changelog(usize, Partition),
}

pub struct StoredRecord(RecordBatch);

impl StoredRecord {
    pub fn new(record: &Record<'_>) -> Self {
        let (source, offset) = Default::default();
        Self(RecordBatch::from_record(&FetchedRecord { source, offset, record: *record }))
    }

    pub fn view<'a>(&'a self, arena: &'a Bump) -> Record<'a> {
        self.0.get(0, arena).record
    }
}

#[derive(Default)]
pub struct Transaction {
    pub records: Vec<(Destination, StoredRecord)>,
    pub positions: Vec<(TopicPartition, TaskPosition)>,
    /// How many inputs it counts as written or dropped.
    pub success_count: u64,
}

#[derive(Default)]
pub enum CommitState {
    #[default]
    Absent,
    InFlight(Transaction),
    Committed,
    Aborted,
}

#[derive(Default)]
pub struct Member {
    pub owned: BTreeSet<TopicPartition>,
    /// Whether it has lost its partitions without knowing it yet.
    pub is_evicted: bool,
    pub commit: CommitState,
}

pub type Changelog = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct Broker {
    /// The stage's streams, and then its repartition topics. The replay topic has the next index.
    pub input_topics: Vec<Topic>,
    pub replay_topic: RedeliveryTopic,
    /// `None` is a transaction marker.
    logs: BTreeMap<TopicPartition, Vec<Option<StoredRecord>>>,
    pub changelogs: BTreeMap<(usize, Partition), Changelog>,
    pub offsets: BTreeMap<TopicPartition, TaskPosition>,
    pub members: Vec<Member>,
    /// The index of the member that should own each task.
    pub target_assignment: BTreeMap<TopicPartition, usize>,
    /// The committed outputs and faults that the verifier has yet to take.
    pub results: Vec<(Destination, StoredRecord)>,
    pub success_count: u64,
    /// Counts the committed records, except for those that only carry time.
    pub change_count: usize,
    pub planted_bug: Option<PlantedBug>,
}

/// Whether `key`, of a changelog, is that of the one entry which a repartition's task never deletes.
pub fn is_progress_key(key: &[u8]) -> bool {
    key == [1, 0, 0]
}

impl Broker {
    pub fn new(config: &Config, stage: &Stage, planted_bug: Option<PlantedBug>) -> Self {
        let describe = |name: &str| {
            let index = ["orders", "payments"].iter().position(|stream| *stream == name).unwrap_or(2);
            Topic::new(name, config.partition_counts[index], |_| None)
        };
        let input_topics: Vec<_> = stage.inputs.iter().map(|input| describe(&input.topic)).collect();
        let list_tasks = |(index, topic): (usize, &Topic)| {
            (0..topic.partitions as i32).map(move |partition| TopicPartition::new(index, Partition(partition)))
        };
        let tasks = input_topics.iter().enumerate().flat_map(list_tasks);
        let target_assignment = tasks.map(|task| (task, fastrand::usize(..config.worker_count))).collect();
        let topic = describe(&stage.replay_topic());
        Self {
            input_topics,
            replay_topic: RedeliveryTopic { partition_count: topic.partitions, topic, retry_index: None },
            logs: BTreeMap::new(),
            changelogs: BTreeMap::new(),
            offsets: BTreeMap::new(),
            members: (0..config.worker_count).map(|_| Member::default()).collect(),
            target_assignment,
            results: Vec::new(),
            success_count: 0,
            change_count: 0,
            planted_bug,
        }
    }

    pub fn has_bug(&self, bug: PlantedBug) -> bool {
        self.planted_bug == Some(bug)
    }

    pub fn find_topic(&self, name: &str) -> usize {
        self.input_topics.iter().position(|topic| topic.name == name).expect("the stage reads the topic")
    }

    pub fn get_log(&self, source: TopicPartition) -> &[Option<StoredRecord>] {
        self.logs.get(&source).map_or(&[], Vec::as_slice)
    }

    pub fn get_end(&self, source: TopicPartition) -> Offset {
        Offset(self.get_log(source).len() as i64)
    }

    pub fn append_record(&mut self, target: TopicPartition, record: &Record<'_>) {
        self.logs.entry(target).or_default().push(Some(StoredRecord::new(record)));
    }

    /// Ends the member's commit, if one is in flight.
    pub fn resolve_commit(&mut self, member_index: usize, succeeds: bool) {
        let state = &mut self.members[member_index].commit;
        match std::mem::take(state) {
            CommitState::InFlight(transaction) if succeeds => {
                *state = CommitState::Committed;
                log_event!(Committed, "worker {member_index}, {:?}", transaction.positions);
                self.apply_transaction(transaction);
            }
            CommitState::InFlight(_) => {
                *state = CommitState::Aborted;
                log_event!(CommitAborted, "worker {member_index}");
            }
            other => *state = other,
        }
    }

    fn apply_transaction(&mut self, transaction: Transaction) {
        let (arena, mut written_logs) = (Bump::new(), BTreeSet::new());
        for (destination, stored) in transaction.records {
            let record = stored.view(&arena);
            match destination {
                Destination::Output | Destination::Fault => {
                    self.change_count += 1;
                    self.results.push((destination, stored));
                }
                Destination::Log(target) => {
                    self.change_count += usize::from(!has_only_frontiers(&record));
                    self.logs.entry(target).or_default().push(Some(stored));
                    written_logs.insert(target);
                }
                Destination::Changelog(step_index, partition) => {
                    let (key, deletes) = (record.key.unwrap(), !self.has_bug(PlantedBug::DiscardChangelogTombstones));
                    self.change_count += usize::from(!is_progress_key(key));
                    let changelog = self.changelogs.entry((step_index, partition)).or_default();
                    match record.value {
                        Some(value) => _ = changelog.insert(key.to_vec(), value.to_vec()),
                        None if deletes => _ = changelog.remove(key),
                        None => {}
                    }
                }
            }
        }
        written_logs.into_iter().for_each(|target| self.logs.entry(target).or_default().push(None));
        self.offsets.extend(transaction.positions);
        self.success_count += transaction.success_count;
        self.change_count += transaction.success_count as usize;
    }

    /// Frees the member's partitions. Kafka gives their offsets to no other member until its commit has ended.
    pub fn evict_member(&mut self, member_index: usize) {
        self.resolve_commit(member_index, fastrand::bool());
        self.members[member_index].owned.clear();
        self.members[member_index].is_evicted = true;
    }

    pub fn rebalance(&mut self) {
        let member_count = self.members.len();
        let moved = self.target_assignment.values_mut().filter(|_| fastrand::bool());
        moved.for_each(|member_index| *member_index = fastrand::usize(..member_count));
    }
}
