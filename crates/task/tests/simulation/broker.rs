//! An in-memory transactional log, as a `read_committed` consumer sees it.

use std::collections::BTreeMap;

use bumpalo::Bump;
use catchment_envelope::Kind;
use catchment_record::{FetchedRecord, Offset, Record, RecordBatch, TopicPartition};
use catchment_task::{Checkpoint, TaskPosition};

use crate::events::log_event;
use crate::group::{Group, WORKER_COUNT};
use crate::injection::{FailureRates, draw_bool};
use crate::scenario::{RecordId, parse_record_id};

#[derive(Default)]
pub struct PartitionLog {
    records: RecordBatch,
    offsets: Vec<Offset>,
    /// The high watermark.
    pub end: Offset,
}

impl PartitionLog {
    pub fn append(&mut self, fetched: &FetchedRecord<'_>) {
        self.records.push(fetched);
        self.offsets.push(fetched.offset);
        self.end = fetched.offset.next();
    }

    pub fn read_from<'a>(&'a self, start: Offset, arena: &'a Bump) -> impl Iterator<Item = FetchedRecord<'a>> {
        let first = self.offsets.partition_point(|offset| *offset < start);
        (first..self.offsets.len()).map(|index| self.records.get(index, arena))
    }
}

/// What a record in a transaction does to an input record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Written,
    /// `attempt` is the one that failed.
    Retried {
        attempt: u32,
    },
    /// It has not run, and is written behind an earlier record of its key.
    Deferred {
        attempt: u32,
    },
    Faulted {
        attempt: u32,
        kind: Kind,
    },
}

#[derive(Default)]
pub struct Transaction {
    pub effects: Vec<(RecordId, Effect)>,
    /// Retries and checkpoints, each with its partition as its `source`.
    pub redeliveries: RecordBatch,
    pub dropped_count: u64,
    pub positions: Vec<(TopicPartition, TaskPosition)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitResult {
    Committed,
    Aborted,
    /// The acknowledgement was lost, so the worker cannot tell which of the two happened.
    Unknown,
}

pub struct Broker {
    pub group: Group,
    /// The inputs and the redelivery topics.
    pub logs: BTreeMap<TopicPartition, PartitionLog>,
    pub committed: BTreeMap<TopicPartition, TaskPosition>,
    /// The fault topic.
    pub faults: Vec<RecordId>,
    /// For each worker. A commit that is in flight outlives a crash of its worker.
    in_flight: [Option<Transaction>; WORKER_COUNT],
    results: [Option<CommitResult>; WORKER_COUNT],
}

impl Broker {
    pub fn new(tasks: &[TopicPartition]) -> Self {
        let (logs, committed, faults, in_flight, results) = Default::default();
        Self { group: Group::new(tasks), logs, committed, faults, in_flight, results }
    }

    pub fn get_log(&mut self, source: TopicPartition) -> &mut PartitionLog {
        self.logs.entry(source).or_default()
    }

    pub fn append(&mut self, source: TopicPartition, record: Record<'_>) {
        let log = self.get_log(source);
        log.append(&FetchedRecord { source, offset: log.end, record });
    }

    pub fn start_commit(&mut self, worker: usize, transaction: Transaction) {
        assert!(self.in_flight[worker].replace(transaction).is_none(), "worker {worker} has two commits in flight");
        self.results[worker] = None;
    }

    pub fn take_result(&mut self, worker: usize) -> Option<CommitResult> {
        self.results[worker].take()
    }

    pub fn is_committing(&self, worker: usize) -> bool {
        self.in_flight[worker].is_some()
    }

    /// The tasks whose offsets are in a commit that is in flight.
    pub fn list_unstable_tasks(&self) -> Vec<TopicPartition> {
        self.in_flight.iter().flatten().flat_map(|it| &it.positions).map(|(task, _)| *task).collect()
    }

    /// Ends the commit that `worker` has in flight, and returns the transaction if it has committed.
    pub fn finish_commit(&mut self, worker: usize, rates: &FailureRates) -> Option<Transaction> {
        let transaction = self.in_flight[worker].take()?;
        let result = if draw_bool(rates.abort) { CommitResult::Aborted } else { CommitResult::Committed };
        self.results[worker] = Some(result);
        if draw_bool(rates.lost_acknowledgement) {
            log_event!(AcknowledgementLost, "worker {worker}");
            self.results[worker] = Some(CommitResult::Unknown);
        }
        let arena = Bump::new();
        for index in 0..transaction.redeliveries.len() {
            let FetchedRecord { source, record, .. } = transaction.redeliveries.get(index, &arena);
            if result == CommitResult::Committed {
                self.append(source, record);
            }
            // A transaction marker or an aborted record.
            self.get_log(source).end.0 += 1;
        }
        if result == CommitResult::Aborted {
            log_event!(CommitAborted, "worker {worker}");
            return None;
        }
        log_event!(Committed, "worker {worker}, {:?}", transaction.positions);
        self.committed.extend(transaction.positions.iter().cloned());
        let faults = transaction.effects.iter().filter(|(_, effect)| matches!(effect, Effect::Faulted { .. }));
        self.faults.extend(faults.map(|(id, _)| *id));
        Some(transaction)
    }

    /// Whether the record `id` lies in one of `sources`, from its offset on.
    pub fn has_record(&self, id: RecordId, sources: impl IntoIterator<Item = (TopicPartition, Offset)>) -> bool {
        let arena = Bump::new();
        sources.into_iter().any(|(source, start)| {
            let mut records = self.logs.get(&source).into_iter().flat_map(|log| log.read_from(start, &arena));
            records.any(|fetched| parse_record_id(fetched.record.value) == Some(id))
        })
    }

    /// The position that the last checkpoint of `task` in `source` gives.
    pub fn find_checkpoint(&mut self, source: TopicPartition, task: (&str, catchment_record::Partition)) -> Offset {
        let arena = Bump::new();
        let checkpoints =
            self.get_log(source).read_from(Offset(0), &arena).filter_map(|it| Some(Checkpoint::parse(&it.record)?.0));
        checkpoints.filter(|checkpoint| checkpoint.task == task).last().map_or(Offset(0), |checkpoint| checkpoint.next)
    }
}
