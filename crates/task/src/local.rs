//! Runs a whole stage with no broker, for `test`, `trace`, `infer`, `query` and dry runs.

mod sink;
mod worker;

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use catchment_plan::Stage;
use catchment_processors::Arena;
use catchment_record::{FetchedRecord, Input, TopicPartition};

use self::sink::LocalSink;
pub use self::sink::{LocalObserver, SettledRecord};
use self::worker::LocalWorker;
use crate::context::TaskContext;
use crate::executor::Executor;
use crate::state_failure::StateFailure;
use crate::task::{StreamTask, TaskPosition};
use crate::validator::OutputValidator;

/// Each partition of an input is a task, whether or not it has records.
const MAX_PARTITION_COUNT: usize = 1024;

#[derive(Debug)]
pub enum LocalError {
    /// The record is not from one of these topics, which are the stage's inputs.
    UnknownTopic(Vec<String>),
    PartitionOutOfRange,
    State(StateFailure),
}

impl From<StateFailure> for LocalError {
    fn from(failure: StateFailure) -> Self {
        Self::State(failure)
    }
}

impl fmt::Display for LocalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownTopic(topics) => {
                write!(f, "the stage keeps state, so `kafka_topic` must be one of its inputs: {}", topics.join(", "))
            }
            Self::PartitionOutOfRange => {
                write!(f, "the stage keeps state, so `kafka_partition` must be from 0 to {}", MAX_PARTITION_COUNT - 1)
            }
            Self::State(failure) => failure.fmt(f),
        }
    }
}

/// The tasks of one stage, with stores and repartition topics in memory, and a clock that only the caller moves.
///
/// Each call but [`Self::process_uncommitted`] returns once all that it has caused has settled. A transient failure is not held or retried.
pub struct LocalDriver<'s, 'v> {
    stage: &'s Stage,
    validator: Rc<OutputValidator<'v>>,
    is_dry_run: bool,
    /// By topic. An input that is missing has one partition.
    partition_counts: BTreeMap<String, usize>,
    /// In a stage that has a dataflow, from its first record on.
    worker: Option<LocalWorker<'v>>,
    /// In any other stage: the context for the topic of the last record.
    stateless_context: Option<Rc<TaskContext<'v>>>,
    arena: Arena,
}

impl<'s, 'v> LocalDriver<'s, 'v> {
    /// Runs every step, and takes any output. The clock starts at `now_ms`.
    pub fn new(stage: &'s Stage, now_ms: i64) -> Self {
        let validator = OutputValidator::accept_all(stage);
        validator.set_time(now_ms);
        Self { is_dry_run: false, ..Self::for_dry_run(stage, validator) }
    }

    /// Calls no outside service, and needs no async runtime. An output that `validator` refuses is a failure.
    pub fn for_dry_run(stage: &'s Stage, validator: OutputValidator<'v>) -> Self {
        Self {
            stage,
            validator: Rc::new(validator),
            is_dry_run: true,
            partition_counts: BTreeMap::new(),
            worker: None,
            stateless_context: None,
            arena: Arena::new(),
        }
    }

    pub fn get_time(&self) -> i64 {
        self.validator.get_time()
    }

    /// Has the topic of `input` include its partition. It has no effect after the first record.
    pub fn declare_partition(&mut self, input: &Input<'_>) -> Result<(), LocalError> {
        if self.stage.pipeline.get_dataflow().is_none() {
            return Ok(());
        }
        if self.stage.iter_streams().all(|stream| stream.topic != input.topic) {
            return Err(LocalError::UnknownTopic(self.stage.iter_streams().map(|it| it.topic.clone()).collect()));
        }
        let index = usize::try_from(input.partition.0).ok().filter(|index| *index < MAX_PARTITION_COUNT);
        let count = self.partition_counts.entry(input.topic.to_owned()).or_insert(1);
        *count = (*count).max(index.ok_or(LocalError::PartitionOutOfRange)? + 1);
        Ok(())
    }

    /// Sets the partition count of an input topic. It has no effect after the first record.
    pub fn set_partition_count(&mut self, topic: &str, partition_count: usize) {
        self.partition_counts.insert(topic.to_owned(), partition_count);
    }

    /// The approximate size of the committed state.
    pub fn get_state_bytes(&self) -> u64 {
        self.worker.as_ref().map_or(0, LocalWorker::get_state_bytes)
    }

    /// Discards all state, with the watermarks.
    pub fn clear_state(&mut self) {
        self.worker = None;
    }

    fn get_worker(&mut self) -> Result<Option<&mut LocalWorker<'v>>, LocalError> {
        if self.worker.is_none() && self.stage.pipeline.get_dataflow().is_some() {
            self.worker = Some(LocalWorker::new(self.stage, &self.partition_counts, &self.validator, self.is_dry_run)?);
        }
        Ok(self.worker.as_mut())
    }

    /// Processes the next record of an input partition.
    pub async fn process(&mut self, input: &Input<'_>, observer: &mut LocalObserver<'_>) -> Result<(), LocalError> {
        self.declare_partition(input)?;
        match self.get_worker()? {
            Some(worker) => worker.process(input, observer).await,
            None => self.process_stateless(input, observer).await,
        }
    }

    /// [`Self::process`] for a backlog: it commits only when a store's transaction is full.
    ///
    /// The record's partition must have been declared. Rows may be written by any later call.
    pub async fn process_uncommitted(
        &mut self,
        input: &Input<'_>,
        observer: &mut LocalObserver<'_>,
    ) -> Result<(), LocalError> {
        match self.get_worker()? {
            Some(worker) => worker.process_uncommitted(input, observer).await,
            None => self.process_stateless(input, observer).await,
        }
    }

    /// Processes the record of a fault as its replay would. It may be from a repartition topic.
    pub async fn replay(&mut self, input: &Input<'_>, observer: &mut LocalObserver<'_>) -> Result<(), LocalError> {
        match self.get_worker()? {
            Some(worker) => Ok(worker.replay(input, observer).await?),
            None => self.process_stateless(input, observer).await,
        }
    }

    /// Moves the clock to `now_ms`, unless it is past that, with no record meanwhile.
    pub async fn advance_clock(&mut self, now_ms: i64, observer: &mut LocalObserver<'_>) -> Result<(), LocalError> {
        self.validator.set_time(now_ms.max(self.get_time()));
        let Some(worker) = &mut self.worker else { return Ok(()) };
        Ok(worker.drain(false, observer).await?)
    }

    /// Closes every window, as `run --drain --close-windows` does.
    pub async fn close_windows(&mut self, observer: &mut LocalObserver<'_>) -> Result<(), LocalError> {
        let Some(worker) = &mut self.worker else { return Ok(()) };
        worker.drain(true, observer).await?;
        // This restores the frontiers, which would otherwise close the windows of later records at once.
        Ok(worker.drain(false, observer).await?)
    }

    /// A task with no state holds nothing between records, so a new one can take any topic, partition and offset.
    async fn process_stateless(
        &mut self,
        input: &Input<'_>,
        observer: &mut LocalObserver<'_>,
    ) -> Result<(), LocalError> {
        self.stateless_context.take_if(|context| context.get_topic_name(0) != input.topic);
        let context = self.stateless_context.get_or_insert_with(|| {
            let topics = [input.topic.to_owned()];
            let context = TaskContext::new(self.stage, &topics, Rc::clone(&self.validator), usize::MAX);
            Rc::new(TaskContext { is_dry_run: self.is_dry_run, ..context })
        });
        let (source, mut sink) = (TopicPartition::new(0, input.partition), LocalSink::new(context, observer));
        let mut task =
            StreamTask::new(context, source, &TaskPosition { input: input.offset, ..TaskPosition::default() });
        self.arena.reset();
        task.receive(&FetchedRecord { source, offset: input.offset, record: input.record }, 0, &self.arena, &mut sink)?;
        if let Some(execution) = task.start_execution(0) {
            let mut executor = Executor::new(&context.pipeline, &self.validator);
            executor.start(execution);
            task.complete(executor.next_completion().await, 0);
            task.settle(&mut self.arena, &mut sink)?;
        }
        Ok(())
    }
}
