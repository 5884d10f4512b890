//! What the tasks of one worker share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use bumpalo::Bump;
use catchment_envelope::{Kind, Origin};
use catchment_plan::{Order, Semantics, Stage, StageInput};
use catchment_processors::stateful::Dataflow;
use catchment_processors::{Failure, Pipeline};
use catchment_record::{Offset, Topic, TopicPartition};
use catchment_secrets::{Scope, mask};

use crate::binding::Binding;
use crate::breaker::CircuitBreaker;
use crate::exchange::Exchange;
use crate::memory::MemoryBudget;
use crate::order::BYTES_PER_RETRY;
use crate::pass::PassHistory;
use crate::redelivery::RedeliveryTopic;
use crate::sink::TaskRecord;
use crate::validator::OutputValidator;

/// Asks for everything that can be written without further input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drain {
    /// Whether all windows close, as they would after a long idleness.
    pub closes_windows: bool,
}

/// What a worker's inputs hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// The stage's input topics, or its `http` or `generate` source.
    Original,
    /// The retry and replay topics of a stage that has a source, and so no input partitions to tie them to.
    Redelivery,
}

/// However small the budget, a worker indexes this many records in its retry topics.
const MIN_INDEXED_RETRIES: usize = 1 << 16;

/// The key whose records stay behind each other in the retry topics and, under `order: strict`, the fault topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OrderKeySource {
    RecordKey,
    /// The key by which the record was repartitioned.
    StateKey,
}

/// A stage with a source retries in another worker, and an operator takes its records in any order.
fn find_order_key_source(stage: &Stage, topic: &str) -> Option<OrderKeySource> {
    if stage.retry_delays.is_empty() && stage.order != Order::Strict {
        return None;
    }
    let is_ordered = |input: &StageInput| input.semantics == Semantics::Updates;
    match stage.get_keyed_steps().iter().find(|step| step.repartition_topic.as_deref() == Some(topic)) {
        None => stage.find_input(topic).is_some_and(is_ordered).then_some(OrderKeySource::RecordKey),
        Some(step) => {
            (step.operator.is_none() && stage.iter_streams().any(is_ordered)).then_some(OrderKeySource::StateKey)
        }
    }
}

pub struct TaskContext<'v> {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) validator: Rc<OutputValidator<'v>>,
    pub(crate) breaker: Arc<CircuitBreaker>,
    pub(crate) is_breaker_enabled: bool,
    pub(crate) is_dry_run: bool,
    pub(crate) retry_delay_count: usize,
    pub(crate) is_order_strict: bool,
    /// The fault topic's `retention.ms`, after which a fault no longer holds its key.
    pub fault_retention_ms: Option<i64>,
    /// For each input. `None` where no record waits for a failed one.
    pub(crate) order_key_sources: Vec<Option<OrderKeySource>>,
    /// How many records in retry topics the tasks have indexed by key.
    pub(crate) indexed_retry_count: Rc<Cell<usize>>,
    /// From this count on, the tasks that have such records pause their inputs.
    pub max_indexed_retries: usize,
    /// Whether an outage blocks some task.
    pub(crate) has_outage: Cell<bool>,
    pub(crate) input_kind: InputKind,
    /// Whether a task whose input is a retry or replay topic writes checkpoints there.
    pub writes_input_checkpoints: bool,
    /// By topic index: the inputs, and then `redelivery_topics`.
    pub(crate) topics: Vec<Rc<str>>,
    /// For each input, whether the records of a key must keep their order.
    pub(crate) is_key_ordered: Vec<bool>,
    /// For each input, its [`Origin::topic_id`].
    pub origin_topic_ids: Vec<Option<String>>,
    /// For each input: a partition is read up to its first record with this timestamp or a later one.
    pub end_times_ms: Vec<Option<i64>>,
    /// By task. One that is missing has had no seek.
    pub passes: RefCell<BTreeMap<TopicPartition, PassHistory>>,
    pub(crate) redelivery_topics: Vec<RedeliveryTopic>,
    pub(crate) memory: Rc<MemoryBudget>,
    pub(crate) memory_bytes: usize,
    /// How many records a task buffers before its partition is paused.
    pub max_buffered_records: usize,
    /// Records that are faulted where they would stop the stage or be held, as `resume --skip` has asked.
    pub(crate) skipped: RefCell<Vec<(TopicPartition, Offset)>>,
    /// Records whose outputs the broker has rejected, with its reason. Each is faulted when it is read again.
    pub(crate) rejected: RefCell<Vec<(TopicPartition, Offset, String)>>,
    /// Records whose fault or retry the broker has rejected. Those must then fit their topics uncompressed.
    pub(crate) incompressible: RefCell<HashSet<(TopicPartition, Offset)>>,
    /// For each input. This and the following are used only in a stage with keyed steps.
    pub(crate) partition_counts: Vec<usize>,
    pub(crate) exchange: RefCell<Exchange>,
    pub(crate) drain: Cell<Option<Drain>>,
    /// Whether some task has batches to process, or may have timers that are due.
    pub(crate) has_state_work: Cell<bool>,
    /// Whether a store has as many uncommitted writes as one transaction should.
    pub(crate) is_state_full: Cell<bool>,
}

impl<'v> TaskContext<'v> {
    /// For tasks that read `inputs` of `stage`, and may hold `memory_bytes` of records in flight between them.
    pub fn new(stage: &Stage, inputs: &[String], validator: Rc<OutputValidator<'v>>, memory_bytes: usize) -> Self {
        let has_events = |topic: &String| stage.find_input(topic).is_some_and(|it| it.semantics == Semantics::Events);
        Self {
            pipeline: Arc::clone(&stage.pipeline),
            validator,
            breaker: Arc::default(),
            is_breaker_enabled: false,
            is_dry_run: false,
            retry_delay_count: stage.retry_delays.len(),
            is_order_strict: stage.order == Order::Strict,
            fault_retention_ms: None,
            order_key_sources: inputs.iter().map(|topic| find_order_key_source(stage, topic)).collect(),
            indexed_retry_count: Rc::default(),
            max_indexed_retries: (memory_bytes / 4 / BYTES_PER_RETRY).max(MIN_INDEXED_RETRIES),
            has_outage: Cell::new(false),
            input_kind: InputKind::Original,
            writes_input_checkpoints: false,
            topics: inputs.iter().map(|topic| topic.as_str().into()).collect(),
            is_key_ordered: inputs.iter().map(|topic| !has_events(topic)).collect(),
            origin_topic_ids: vec![None; inputs.len()],
            end_times_ms: vec![None; inputs.len()],
            passes: RefCell::default(),
            redelivery_topics: Vec::new(),
            memory: MemoryBudget::new(memory_bytes),
            memory_bytes,
            max_buffered_records: 8192,
            skipped: RefCell::default(),
            rejected: RefCell::default(),
            incompressible: RefCell::default(),
            partition_counts: Vec::new(),
            exchange: RefCell::default(),
            drain: Cell::new(None),
            has_state_work: Cell::new(false),
            is_state_full: Cell::new(false),
        }
    }

    /// Holds records that fail transiently, instead of retrying or faulting them at once.
    #[must_use]
    pub fn with_breaker(self, breaker: &Arc<CircuitBreaker>) -> Self {
        Self { breaker: Arc::clone(breaker), is_breaker_enabled: true, ..self }
    }

    #[must_use]
    pub fn with_input_kind(self, input_kind: InputKind) -> Self {
        Self { input_kind, ..self }
    }

    /// Has each task also read its partition of these topics.
    #[must_use]
    pub fn with_redelivery_topics(mut self, redelivery_topics: Vec<RedeliveryTopic>) -> Self {
        self.topics.extend(redelivery_topics.iter().map(|it| it.topic.name.as_str().into()));
        Self { redelivery_topics, ..self }
    }

    /// Describes the inputs, which a stage with keyed steps needs. They include its repartition topics.
    #[must_use]
    pub fn with_input_topics(self, topics: &[Topic]) -> Self {
        let exchange = self.pipeline.get_dataflow().map(|dataflow| Exchange::new(dataflow, topics)).unwrap_or_default();
        let partition_counts = topics.iter().map(|topic| topic.partitions).collect();
        Self { partition_counts, exchange: RefCell::new(exchange), ..self }
    }

    #[inline]
    pub(crate) fn get_dataflow(&self) -> &Dataflow {
        self.pipeline.get_dataflow().expect("the stage has keyed steps")
    }

    /// The indices of the keyed steps whose stores a task of the input at `topic_index` has.
    pub fn list_store_steps(&self, topic_index: usize) -> Vec<usize> {
        let find =
            |dataflow| Some(Binding::find(dataflow, self.get_topic_name(topic_index))?.list_store_steps(dataflow));
        self.pipeline.get_dataflow().and_then(find).unwrap_or_default()
    }

    /// The failure of a record whose output the broker has rejected.
    #[inline]
    pub(crate) fn find_rejection<'a>(
        &self,
        position: (TopicPartition, Offset),
        arena: &'a Bump,
    ) -> Option<Failure<'a>> {
        let rejected = self.rejected.borrow();
        let (.., reason) = rejected.iter().find(|(source, offset, _)| (*source, *offset) == position)?;
        Some(self.validator.make_failure(Kind::Refused, &mask(reason, Scope::All, &[]), arena))
    }

    pub fn input_count(&self) -> usize {
        self.is_key_ordered.len()
    }

    pub fn find_topic(&self, name: &str) -> Option<usize> {
        self.topics.iter().position(|topic| **topic == *name)
    }

    pub fn get_topic_name(&self, topic_index: usize) -> &str {
        &self.topics[topic_index]
    }

    /// The partition of the `index`th redelivery topic that `task` reads.
    pub fn get_redelivery_partition(&self, task: TopicPartition, index: usize) -> TopicPartition {
        TopicPartition::new(self.input_count() + index, self.redelivery_topics[index].get_partition(task.partition))
    }

    /// Whether the records of some input wait for failed ones of their key.
    pub fn has_key_order(&self) -> bool {
        self.order_key_sources.iter().any(Option::is_some)
    }

    /// The task that reads `record`, which is from a retry or replay topic.
    ///
    /// Checkpoints name no input. Records that no task reads where they lie are moved by the stage's maintenance.
    pub(crate) fn find_owner(&self, record: &TaskRecord<'_>) -> Option<TopicPartition> {
        let (topic, partition) = record.retry.as_ref()?.get_task(&record.input);
        let id = TopicPartition::new(self.find_topic(topic).filter(|index| *index < self.input_count())?, partition);
        let index = record.source.topic_index - self.input_count();
        (partition.0 >= 0 && self.get_redelivery_partition(id, index) == record.source).then_some(id)
    }

    /// The index of the topic of `source` among the stage's retry and replay topics.
    pub(crate) fn get_redelivery_index(&self, source: TopicPartition) -> usize {
        match self.input_kind {
            InputKind::Original => source.topic_index - self.input_count(),
            InputKind::Redelivery => source.topic_index,
        }
    }

    /// Which read of its input `record` comes from.
    pub(crate) fn get_origin<'a>(&'a self, record: &TaskRecord<'a>) -> Origin<'a> {
        match &record.retry {
            Some(retry) => retry.origin,
            None => Origin {
                topic_id: self.origin_topic_ids[record.source.topic_index].as_deref(),
                pass: self.passes.borrow().get(&record.source).map_or(0, |passes| passes.current.id),
            },
        }
    }

    pub fn set_skipped(&self, skipped: Vec<(TopicPartition, Offset)>) {
        self.skipped.replace(skipped);
    }

    pub(crate) fn is_skipped(&self, position: (TopicPartition, Offset)) -> bool {
        self.skipped.borrow().contains(&position)
    }

    /// Returns whether `position` is new.
    pub fn add_incompressible(&self, position: (TopicPartition, Offset)) -> bool {
        self.incompressible.borrow_mut().insert(position)
    }

    pub fn add_rejected(&self, (source, offset): (TopicPartition, Offset), reason: String) {
        self.rejected.borrow_mut().push((source, offset, reason));
    }
}
