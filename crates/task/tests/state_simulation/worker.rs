//! The model worker. It calls the tasks in the same order as the worker of `catchment-runtime`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use catchment_plan::Stage;
use catchment_processors::Arena;
use catchment_record::{FetchedRecord, Offset, Partitioning, Record, RecordBatch, Topic, TopicPartition};
use catchment_state::{Checkpoint, StateError, StateStore};
use catchment_task::{
    Drain, Executor, OutcomeSink, OutcomeWriter, OutputValidator, RecordSink, RequestOutcome, StateFailure,
    TaskContext, TaskManager, TaskPosition, TopicLookupError, WriterConfig, list_internal_topics,
};
use futures_util::FutureExt;

use crate::broker::{Broker, CommitState, Destination, PlantedBug, StoredRecord, Transaction};
use crate::events::{get_time_ms, log_event};
use crate::scenario::{choose_one, draw_bool};
use crate::stage::MAX_OUTPUT_BYTES;

pub struct TransactionAbortable;

type Result<T> = std::result::Result<T, TransactionAbortable>;

macro_rules! panic_on_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for TransactionAbortable {
            fn from(error: $error) -> Self {
                panic!("the simulation injects no such error: {error:?}")
            }
        }
    )*};
}
panic_on_errors!(TopicLookupError, StateError, StateFailure);

/// Holds the open transaction, or stages its records while the previous one commits.
struct OutputBuffer {
    /// For each of the sink's topics after the fault topic: its index in the broker, or `None` for a changelog.
    log_indices: Vec<Option<usize>>,
    is_open: bool,
    records: Vec<(Destination, StoredRecord)>,
    /// Stands for a transaction's deadline, which may pass at any check.
    remaining_check_count: Cell<usize>,
    send_error_rate: f32,
}

impl RecordSink for OutputBuffer {
    type Error = TransactionAbortable;

    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()> {
        if self.is_open && draw_bool(self.send_error_rate) {
            return Err(TransactionAbortable);
        }
        let destination = match (topic_index, partitioning) {
            (0, _) => Destination::Output,
            (1, _) => Destination::Fault,
            (_, Partitioning::Fixed(partition)) => match self.log_indices[topic_index - 2] {
                Some(index) => Destination::Log(TopicPartition::new(index, partition)),
                None => Destination::Changelog(topic_index - 3, partition),
            },
            _ => panic!("a record for internal topic {topic_index} has no fixed partition"),
        };
        self.records.push((destination, StoredRecord::new(record)));
        Ok(())
    }

    fn add_topic(&mut self, topic: &Topic) -> usize {
        panic!("the stage has no computed route, but added topic {:?}", topic.name)
    }

    fn report_request(&mut self, offset: Offset, _: RequestOutcome<'_>) {
        panic!("the stage has no `http` source, but reported request {offset}")
    }

    fn is_full(&self) -> bool {
        self.remaining_check_count.update(|count| count.saturating_sub(1));
        self.remaining_check_count.get() == 0
    }
}

pub struct Worker {
    index: usize,
    has_dataflow: bool,
    has_waiting_steps: bool,
    context: Rc<TaskContext<'static>>,
    validator: Rc<OutputValidator<'static>>,
    tasks: TaskManager<'static>,
    executor: Executor<'static>,
    writer: OutcomeWriter<'static, OutputBuffer>,
    arena: Arena,
    fetch_positions: BTreeMap<TopicPartition, Offset>,
    high_watermarks: BTreeMap<TopicPartition, Offset>,
    batch: RecordBatch,
    /// The first record of `batch` that the tasks have not received.
    batch_index: usize,
    pending_commit: Option<Vec<(TopicPartition, TaskPosition)>>,
    revoking: Vec<TopicPartition>,
    /// `None` once nothing fails, and no limit delays the worker.
    pub failure_rate: Option<f32>,
}

impl Worker {
    pub fn new(index: usize, stage: &Stage, broker: &Broker) -> Self {
        let describe = |name: &str| Topic::new(name, 1, |_| None);
        let mut output = describe(&stage.outputs[0].topic);
        output.max_record_bytes = MAX_OUTPUT_BYTES;
        let validator = Rc::new(OutputValidator::new(stage, vec![output], 0, |_| Ok(None)));
        let inputs: Vec<_> = broker.input_topics.iter().map(|topic| topic.name.clone()).collect();
        let redelivery_topics = vec![broker.replay_topic.clone()];
        let mut context = TaskContext::new(stage, &inputs, Rc::clone(&validator), 64 << 20)
            .with_redelivery_topics(redelivery_topics.clone())
            .with_input_topics(&broker.input_topics);
        context.max_buffered_records = choose_one(&[4, 8192]);
        let context = Rc::new(context);
        let internal_indices = list_internal_topics(stage).map(|name| inputs.iter().position(|input| input == name));
        let sink = OutputBuffer {
            log_indices: [Some(inputs.len())].into_iter().chain(internal_indices).collect(),
            is_open: false,
            records: Vec::new(),
            remaining_check_count: Cell::new(usize::MAX),
            send_error_rate: 0.0,
        };
        let fault_topic = describe(&stage.fault_topic);
        let config =
            WriterConfig { stage, topology_name: "simulation", node_id: "node", fault_topic, redelivery_topics };
        Self {
            index,
            has_dataflow: stage.pipeline.get_dataflow().is_some(),
            has_waiting_steps: stage.pipeline.waits(),
            tasks: TaskManager::new(&context),
            executor: Executor::new(&stage.pipeline, &validator),
            writer: OutcomeWriter::new(&context, config, sink),
            context,
            validator,
            arena: Arena::new(),
            fetch_positions: BTreeMap::new(),
            high_watermarks: BTreeMap::new(),
            batch: RecordBatch::default(),
            batch_index: 0,
            pending_commit: None,
            revoking: Vec::new(),
            failure_rate: None,
        }
    }

    pub fn set_drain(&mut self, drain: Option<Drain>) {
        self.tasks.set_drain(drain);
    }

    pub fn has_buffered_records(&self) -> bool {
        self.tasks.get_buffered_count() > 0
    }

    pub fn count_open_windows(&self) -> u64 {
        self.tasks.list_state_statuses(get_time_ms()).iter().map(|status| status.open_window_count).sum()
    }

    pub fn run_iteration(&mut self, broker: &mut Broker) {
        self.validator.set_time(get_time_ms());
        self.writer.sink.send_error_rate = self.failure_rate.unwrap_or(0.0) / 8.0;
        let mut result = self.advance(broker);
        while result.is_err() {
            log_event!(Rewound, "worker {}", self.index);
            self.discard_uncommitted(broker);
            self.executor.cancel(|_| true);
            self.tasks.rewind();
            result = self.poll_group(broker);
        }
    }

    /// Draws one of `limits`, unless failures have ended.
    fn choose_limit(&self, limits: &[usize]) -> usize {
        if self.failure_rate.is_some() { choose_one(limits) } else { usize::MAX }
    }

    fn advance(&mut self, broker: &mut Broker) -> Result<()> {
        self.poll_commit(broker)?;
        let is_synchronous = !self.has_waiting_steps;
        if is_synchronous
            && self.pending_commit.is_none()
            && (!self.writer.sink.is_open || self.writer.progress.is_empty())
        {
            self.open_transaction(broker)?;
        }
        for _ in 0..self.choose_limit(&[1, 2]).min(2) {
            if !self.receive_input(broker)? {
                break;
            }
        }
        self.run_executions();
        if is_synchronous && self.writer.sink.is_open {
            self.tasks.settle(&mut self.arena, &mut self.writer)?;
        }
        if self.pending_commit.is_some() || (self.failure_rate.is_some() && draw_bool(0.25)) {
            return Ok(());
        }
        if !is_synchronous {
            self.open_transaction(broker)?;
            self.tasks.settle(&mut self.arena, &mut self.writer)?;
        }
        self.start_commit(broker)
    }

    /// Returns whether there may be more input.
    fn receive_input(&mut self, broker: &Broker) -> Result<bool> {
        let now_ms = get_time_ms();
        if self.batch_index == self.batch.len() {
            if !self.tasks.run_state(&mut self.arena, &mut self.writer)? {
                log_event!(FilledByState, "worker {}", self.index);
                return Ok(false);
            }
            let changes = self.tasks.plan_fetch(now_ms);
            self.fetch_positions.retain(|source, _| !changes.unassign.contains(source));
            self.fetch_positions.extend(changes.assign);
            if self.writer.is_full() || !self.tasks.can_fetch(now_ms) {
                return Ok(false);
            }
            self.fetch_batch(broker);
        }
        while self.batch_index < self.batch.len() {
            if self.writer.is_full() {
                return Ok(false);
            }
            self.arena.reset();
            let fetched = self.batch.get(self.batch_index, self.arena.bump());
            self.batch_index += 1;
            self.tasks.receive(&fetched, now_ms, &self.arena, &mut self.writer)?;
        }
        Ok(!self.batch.is_empty())
    }

    fn fetch_batch(&mut self, broker: &Broker) {
        self.batch.clear();
        self.batch_index = 0;
        let mut positions = std::mem::take(&mut self.fetch_positions);
        for (&source, next) in &mut positions {
            for entry in broker.get_log(source)[next.0 as usize..].iter().take(self.choose_limit(&[0, 1, 3, 100])) {
                if let Some(stored) = entry {
                    self.batch.push(&FetchedRecord { source, offset: *next, record: stored.view(self.arena.bump()) });
                }
                *next = next.next();
            }
        }
        self.fetch_positions = positions;
    }

    fn run_executions(&mut self) {
        for _ in 0..self.choose_limit(&[3, 1000, 1000]) {
            if let Some(completion) = self.executor.next_completion().now_or_never() {
                self.tasks.complete(completion, get_time_ms());
            } else if let Some(execution) = self.tasks.start_execution(get_time_ms()) {
                self.executor.start(execution);
            } else if self.failure_rate.is_some() || self.executor.running_count() == 0 {
                return;
            }
        }
    }

    fn open_transaction(&mut self, broker: &mut Broker) -> Result<()> {
        self.poll_group(broker)?;
        if !std::mem::replace(&mut self.writer.sink.is_open, true) && !self.writer.sink.records.is_empty() {
            log_event!(OutputsStaged, "worker {}", self.index);
        }
        Ok(())
    }

    fn take_records(&mut self) -> Vec<(Destination, StoredRecord)> {
        self.writer.sink.remaining_check_count.set(self.choose_limit(&[3, 6, 12, 1000, 1000]));
        self.writer.sink.is_open = false;
        std::mem::take(&mut self.writer.sink.records)
    }

    fn start_commit(&mut self, broker: &mut Broker) -> Result<()> {
        for (&source, &next) in &self.fetch_positions {
            self.high_watermarks.insert(source, broker.get_end(source));
            if self.batch_index == self.batch.len() {
                self.tasks.advance(source, next);
            }
        }
        self.tasks.prepare_state(|task| self.high_watermarks.get(&task).copied(), &mut self.arena, &mut self.writer)?;
        let writer = &mut self.writer;
        let positions = self.tasks.prepare_commit(get_time_ms(), |index, partition, checkpoint| {
            writer.write_checkpoint(index, partition, checkpoint)
        })?;
        let (progress, records) = (self.writer.take_progress(), self.take_records());
        if positions.is_empty() && progress.is_empty() {
            return Ok(self.tasks.confirm_state(|_, _| None)?);
        }
        // Only a transaction that has offsets is fenced by the group.
        let is_fenced = !positions.is_empty() && !broker.has_bug(PlantedBug::CommitWithoutGeneration);
        if is_fenced && broker.members[self.index].is_evicted {
            log_event!(ZombieFenced, "worker {}", self.index);
            return Err(TransactionAbortable);
        }
        self.pending_commit = Some(positions.clone());
        let success_count = progress.counts.written + progress.counts.dropped;
        broker.members[self.index].commit = CommitState::InFlight(Transaction { records, positions, success_count });
        Ok(())
    }

    fn poll_commit(&mut self, broker: &mut Broker) -> Result<()> {
        let state = &mut broker.members[self.index].commit;
        match state {
            CommitState::Absent | CommitState::InFlight(_) => Ok(()),
            CommitState::Aborted => Err(TransactionAbortable),
            CommitState::Committed => {
                *state = CommitState::Absent;
                self.tasks.confirm_commit(self.pending_commit.take().unwrap());
                Ok(self.tasks.confirm_state(|_, _| None)?)
            }
        }
    }

    fn commit_completed(&mut self, broker: &mut Broker) -> Result<()> {
        loop {
            self.writer.sink.is_open = true;
            self.tasks.settle(&mut self.arena, &mut self.writer)?;
            self.start_commit(broker)?;
            broker.resolve_commit(self.index, !draw_bool(self.failure_rate.unwrap_or(0.0)));
            self.poll_commit(broker)?;
            if !self.tasks.can_settle() {
                return Ok(());
            }
        }
    }

    fn discard_batch(&mut self) {
        if self.batch_index < self.batch.len() {
            self.tasks.refetch();
        }
        self.batch.clear();
        self.batch_index = 0;
    }

    fn discard_uncommitted(&mut self, broker: &mut Broker) {
        (self.pending_commit, broker.members[self.index].commit) = (None, CommitState::Absent);
        self.writer.take_progress();
        self.take_records();
        self.discard_batch();
    }

    fn poll_group(&mut self, broker: &mut Broker) -> Result<()> {
        loop {
            let revoked = std::mem::take(&mut self.revoking);
            if !revoked.is_empty() {
                self.discard_batch();
                self.executor.cancel(|task| revoked.contains(&task));
                self.tasks.revoke(&revoked);
                self.high_watermarks.retain(|task, _| !revoked.contains(task));
                broker.members[self.index].owned.retain(|task| !revoked.contains(task));
            }
            if std::mem::take(&mut broker.members[self.index].is_evicted) {
                self.discard_uncommitted(broker);
                self.revoking = self.tasks.list_tasks();
                continue;
            }
            let owned = broker.members[self.index].owned.iter().copied();
            self.revoking = owned.filter(|task| broker.target_assignment[task] != self.index).collect();
            if self.revoking.is_empty() {
                break;
            }
            log_event!(Revoked, "worker {}, {:?}", self.index, self.revoking);
            self.commit_completed(broker)?;
        }
        let is_free = |task: &TopicPartition| !broker.members.iter().any(|member| member.owned.contains(task));
        let targets = broker.target_assignment.iter().filter(|(task, index)| **index == self.index && is_free(task));
        // A restore takes time, in which the worker's other tasks run.
        let restored = targets.map(|(task, _)| *task).filter(|_| self.failure_rate.is_none() || draw_bool(0.7));
        restored.collect::<Vec<_>>().into_iter().try_for_each(|task| self.create_task(task, broker))
    }

    fn create_task(&mut self, task: TopicPartition, broker: &mut Broker) -> Result<()> {
        self.discard_batch();
        broker.members[self.index].owned.insert(task);
        let (committed, is_recorded) = (broker.offsets.get(&task).cloned(), broker.offsets.contains_key(&task));
        let mut start = committed.unwrap_or(TaskPosition { redeliveries: vec![Offset(0)], ..TaskPosition::default() });
        start.event_time_ms.take_if(|_| broker.has_bug(PlantedBug::DiscardEventTime));
        log_event!(Assigned, "worker {}, {task:?} at {start:?}", self.index);
        if !self.has_dataflow {
            self.tasks.assign(task, start, is_recorded);
            return Ok(());
        }
        let mut stores = Vec::new();
        for step_index in self.context.list_store_steps(task.topic_index) {
            let (mut store, changelog) =
                (StateStore::in_memory(), broker.changelogs.get(&(step_index, task.partition)));
            if let Some(changelog) = changelog.filter(|_| !broker.has_bug(PlantedBug::SkipRestore)) {
                log_event!(Restored, "step {step_index}, {} records", changelog.len());
                changelog.iter().try_for_each(|(key, value)| store.restore_record(key, Some(value)))?;
            }
            store.finish_restore(Checkpoint { offset: 0, at_ms: get_time_ms() })?;
            stores.push(store);
        }
        Ok(self.tasks.assign_with_state(task, start, is_recorded, stores)?)
    }
}
