//! Generates a seed's configuration and input records.

use std::ops::Range;

use catchment_record::{Offset, Partition, Record, TopicPartition};

use crate::injection::{FailureRates, choose_one, draw_bool};

/// An index into [`Scenario::records`].
pub type RecordId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageKind {
    /// No step waits, so outputs are staged while a commit is in flight.
    Synchronous,
    Waiting,
    /// A `cached` step encloses the step that waits.
    Cached,
}

/// The branch that a record takes in the stage's `switch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Call,
    CacheHit,
    Bypass,
    Drop,
}

/// How the service answers a record outside an outage. Attempts count from 1, across retries and replays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behavior {
    Healthy,
    /// Its first calls fail transiently.
    Flaky {
        failure_count: u32,
        is_timeout: bool,
    },
    /// Every call of its first attempts fails transiently.
    Poison {
        attempt_count: u32,
    },
    /// Every call of its first attempts fails permanently.
    Invalid {
        attempt_count: u32,
    },
}

#[derive(Debug)]
pub struct InputRecord {
    pub task: TopicPartition,
    pub offset: Offset,
    pub key: Option<u8>,
    pub branch: Branch,
    pub behavior: Behavior,
    pub produced_ms: i64,
    pub padding_bytes: usize,
    pub response_bytes: usize,
}

#[derive(Debug)]
pub struct Config {
    pub stage_kind: StageKind,
    /// `semantics: updates` as opposed to `events`.
    pub is_key_ordered: bool,
    pub has_breaker: bool,
    /// Whether the two workers run on one node.
    pub is_breaker_shared: bool,
    pub retry_delays_ms: Vec<i64>,
    pub input_count: usize,
    pub partition_count: usize,
    pub redelivery_partition_count: usize,
    pub memory_bytes: usize,
    pub max_buffered_records: usize,
    /// `None` for the default, which no scenario reaches.
    pub max_indexed_retries: Option<usize>,
    pub max_running_executions: usize,
    pub max_fetch_records: usize,
    pub max_tick_ms: i64,
    pub max_latency_ms: i64,
    /// No record is produced and no failure is injected from this time on.
    pub failures_end_ms: i64,
    pub failure_rates: FailureRates,
    pub outages: Vec<Range<i64>>,
}

pub struct Scenario {
    pub config: Config,
    /// In the order in which they are produced.
    pub records: Vec<InputRecord>,
}

impl Config {
    fn generate() -> Self {
        let max_tick_ms = choose_one(&[20, 60, 200]);
        let failures_end_ms = max_tick_ms * fastrand::i64(20..70);
        let generate_outage = |_| {
            let start_ms = fastrand::i64(0..failures_end_ms);
            start_ms..fastrand::i64(start_ms..=failures_end_ms)
        };
        Self {
            stage_kind: choose_one(&[
                StageKind::Synchronous,
                StageKind::Waiting,
                StageKind::Waiting,
                StageKind::Cached,
            ]),
            is_key_ordered: draw_bool(0.9),
            has_breaker: draw_bool(0.85),
            is_breaker_shared: draw_bool(0.3),
            retry_delays_ms: (0..choose_one(&[0, 0, 1, 2])).map(|_| fastrand::i64(10..1500)).collect(),
            input_count: choose_one(&[1, 1, 2]),
            partition_count: fastrand::usize(1..=3),
            redelivery_partition_count: fastrand::usize(1..=2),
            memory_bytes: choose_one(&[2 << 10, 12 << 10, 48 << 10, 64 << 20, 64 << 20]),
            max_buffered_records: choose_one(&[2, 4, 8, 8192]),
            max_indexed_retries: choose_one(&[Some(1), Some(3), None, None, None, None]),
            max_running_executions: choose_one(&[2, 8, 256]),
            max_fetch_records: choose_one(&[2, 6, 32]),
            max_tick_ms,
            max_latency_ms: max_tick_ms * choose_one(&[0, 1, 4]),
            failures_end_ms,
            failure_rates: FailureRates::generate(),
            outages: (0..choose_one(&[0, 0, 1, 1, 2])).map(generate_outage).collect(),
        }
    }

    pub fn list_tasks(&self) -> Vec<TopicPartition> {
        let get_task =
            |index| TopicPartition::new(index / self.partition_count, Partition((index % self.partition_count) as i32));
        (0..self.input_count * self.partition_count).map(get_task).collect()
    }

    /// The replay topic follows the retry topics.
    pub fn get_replay_index(&self) -> usize {
        self.retry_delays_ms.len()
    }

    /// The partition of the `index`th redelivery topic that `task` reads.
    pub fn get_redelivery_partition(&self, task: TopicPartition, index: usize) -> TopicPartition {
        let partition = task.partition.index() % self.redelivery_partition_count;
        TopicPartition::new(self.input_count + index, Partition(partition as i32))
    }
}

fn generate_behavior(failure_rate: f32) -> Behavior {
    let attempt_count = choose_one(&[1, 1, 2, 3, u32::MAX]);
    match draw_bool(failure_rate).then(|| fastrand::u8(..4)) {
        None => Behavior::Healthy,
        Some(0) => Behavior::Flaky { failure_count: fastrand::u32(1..=3), is_timeout: draw_bool(0.3) },
        Some(1) => Behavior::Poison { attempt_count },
        Some(_) => Behavior::Invalid { attempt_count },
    }
}

impl Scenario {
    pub fn generate() -> Self {
        let config = Config::generate();
        let (tasks, key_count) = (config.list_tasks(), choose_one(&[1, 2, 4, 12]));
        let (failure_rate, call_rate) = (choose_one(&[0.05, 0.2, 0.5]), choose_one(&[0.25, 0.7, 1.0]));
        let (keyless_rate, large_rate) = (choose_one(&[0.0, 0.2]), choose_one(&[0.0, 0.15]));
        let draw_size = || if draw_bool(large_rate) { fastrand::usize(..20_000) } else { 0 };
        let backlog_rate = choose_one(&[0.0, 0.3, 0.9]);
        let draw_time = |_| if draw_bool(backlog_rate) { 0 } else { fastrand::i64(0..config.failures_end_ms) };
        let mut times_ms: Vec<_> = (0..fastrand::usize(5..50)).map(draw_time).collect();
        times_ms.sort_unstable();
        let mut next_offsets = vec![0; tasks.len()];
        let generate_record = |produced_ms| {
            let task_index = fastrand::usize(..tasks.len());
            // The gaps stand for transaction markers and aborted records.
            let offset = next_offsets[task_index] + choose_one(&[0, 0, 0, 1, 3]);
            next_offsets[task_index] = offset + 1;
            let branch = match config.stage_kind {
                _ if draw_bool(call_rate) => Branch::Call,
                StageKind::Cached if draw_bool(0.8) => Branch::CacheHit,
                _ => choose_one(&[Branch::Bypass, Branch::Bypass, Branch::Drop]),
            };
            InputRecord {
                task: tasks[task_index],
                offset: Offset(offset),
                key: (!draw_bool(keyless_rate)).then(|| fastrand::u8(..key_count)),
                branch,
                behavior: if branch == Branch::Call { generate_behavior(failure_rate) } else { Behavior::Healthy },
                produced_ms,
                padding_bytes: draw_size(),
                response_bytes: draw_size(),
            }
        };
        Self { records: times_ms.into_iter().map(generate_record).collect(), config }
    }

    pub fn find_record(&self, task: TopicPartition, offset: Offset) -> Option<RecordId> {
        self.records.iter().position(|record| record.offset == offset && record.task == task)
    }

    /// The other records that must keep their order with record `id`. A greater id is a newer record.
    pub fn list_same_key(&self, id: RecordId) -> impl Iterator<Item = RecordId> {
        let InputRecord { task, key, .. } = self.records[id];
        let is_ordered = self.config.is_key_ordered && key.is_some();
        let is_same_key = move |other: &RecordId| self.records[*other].key == key && self.records[*other].task == task;
        (0..self.records.len()).filter(move |other| is_ordered && *other != id).filter(is_same_key)
    }

    /// `BRANCH ID PADDING`.
    pub fn encode_value(&self, id: RecordId) -> Vec<u8> {
        let InputRecord { branch, padding_bytes, .. } = self.records[id];
        format!("{branch:?} {id} {}", "x".repeat(padding_bytes)).into_bytes()
    }
}

/// The inverse of [`Scenario::encode_value`].
pub fn parse_record_id(value: Option<&[u8]>) -> Option<RecordId> {
    str::from_utf8(value?.split(|byte| *byte == b' ').nth(1)?).ok()?.parse().ok()
}

pub fn build_record<'a>(key: &'a Option<[u8; 1]>, value: &'a [u8]) -> Record<'a> {
    Record { key: key.as_ref().map(|key| &key[..]), value: Some(value), ..Record::default() }
}
