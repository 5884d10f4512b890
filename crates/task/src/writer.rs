//! Turns each record's outcome into the outputs, fault or retry that settle it.

use std::collections::BTreeMap;
use std::rc::Rc;

use bumpalo::Bump;
use catchment_envelope::{Cause, ERROR_KEY, FaultWriter, Kind, WriteOptions};
use catchment_formats::{Serde, to_lenient_json};
use catchment_plan::{FaultPayload, OnError, Stage};
use catchment_processors::{Arena, Failure, Outcome, Output, Value};
use catchment_record::{Input, MAX_DECOMPRESSED_BYTES, Offset, Partition, Partitioning, Record, Topic, TopicPartition};

use crate::context::{InputKind, TaskContext};
use crate::counts::OutcomeCounts;
use crate::fault_ratio::FaultRatioGuard;
use crate::outcome::is_retriable;
use crate::redelivery::{Checkpoint, RedeliveryTopic, RetryMetadata};
use crate::sink::{
    Destination, InternalTopic, OutcomeSink, RecordRole, RecordSink, RequestOutcome, RetryPlacement, Settlement,
    TaskRecord,
};

pub struct WriterConfig<'c> {
    pub stage: &'c Stage,
    pub topology_name: &'c str,
    pub node_id: &'c str,
    pub fault_topic: Topic,
    pub redelivery_topics: Vec<RedeliveryTopic>,
}

/// Why a worker ends once the open transaction has committed.
#[derive(Debug)]
pub enum StopReason {
    /// A record's failure stops the stage. All before it is settled.
    Record { position: (TopicPartition, Offset), reason: String },
    /// The stage pauses. Every record so far has settled.
    Paused(String),
}

/// What one transaction has settled.
#[derive(Default)]
pub struct TransactionProgress {
    pub counts: OutcomeCounts,
    pub record_count: usize,
    /// The records written to repartition and changelog topics.
    pub internal_count: usize,
    pub last_position: Option<(TopicPartition, Offset)>,
    pub oldest_timestamp: Option<i64>,
    /// By task and redelivery topic index: the records written there, less those settled.
    pub redelivery_changes: BTreeMap<(TopicPartition, usize), i64>,
    /// By task: how many replayed records its steps dropped.
    pub dropped_replays: BTreeMap<TopicPartition, u64>,
}

impl TransactionProgress {
    pub fn is_empty(&self) -> bool {
        self.record_count == 0 && self.internal_count == 0
    }
}

/// The changelog topic of each of the stage's keyed steps, and then their repartition topics.
pub fn list_internal_topics(stage: &Stage) -> impl Iterator<Item = &String> {
    let dataflow = stage.pipeline.get_dataflow().into_iter();
    dataflow.flat_map(|flow| flow.steps.iter().map(|step| &step.changelog_topic).chain(flow.iter_repartition_topics()))
}

/// The sink's topics are the stage's outputs, its fault topic, its redelivery topics, and [`list_internal_topics`].
pub struct OutcomeWriter<'v, S> {
    pub sink: S,
    pub progress: TransactionProgress,
    /// The most records that a transaction may settle.
    pub max_records: usize,
    /// Once this is set, nothing more is settled.
    pub stop_reason: Option<StopReason>,
    context: Rc<TaskContext<'v>>,
    stage: Stage,
    fault_topic: Topic,
    redelivery_topics: Vec<RedeliveryTopic>,
    faults: FaultWriter,
    /// Holds the decoded fields of one fault.
    decoding_arena: Arena,
    ratio_guard: Option<FaultRatioGuard>,
    has_requests: bool,
    /// Present while a record that keeps its key's order settles.
    placement: Option<RetryPlacement>,
    destination: Option<Destination>,
}

impl<'v, S: RecordSink> OutcomeWriter<'v, S> {
    pub fn new(context: &Rc<TaskContext<'v>>, config: WriterConfig<'_>, sink: S) -> Self {
        let (stage, is_original) = (config.stage, context.input_kind == InputKind::Original);
        Self {
            sink,
            progress: TransactionProgress { counts: OutcomeCounts::for_stage(stage), ..TransactionProgress::default() },
            max_records: usize::MAX,
            stop_reason: None,
            context: Rc::clone(context),
            stage: stage.clone(),
            fault_topic: config.fault_topic,
            redelivery_topics: config.redelivery_topics,
            faults: FaultWriter::new(config.topology_name, &stage.get_revision(), &stage.name, config.node_id),
            decoding_arena: Arena::new(),
            ratio_guard: stage.breaker.fault_ratio.map(FaultRatioGuard::new),
            has_requests: is_original && stage.has_requests(),
            placement: None,
            destination: None,
        }
    }

    /// Ends the count for one transaction.
    pub fn take_progress(&mut self) -> TransactionProgress {
        let next =
            TransactionProgress { counts: OutcomeCounts::for_stage(&self.stage), ..TransactionProgress::default() };
        let mut progress = std::mem::replace(&mut self.progress, next);
        // A settlement that has failed leaves it set.
        self.placement = None;
        progress.counts.caught = catchment_processors::take_caught();
        progress
    }

    /// Writes a checkpoint to a partition of the redelivery topic with that index.
    pub fn write_checkpoint(
        &mut self,
        index: usize,
        partition: Partition,
        checkpoint: Checkpoint<'_>,
    ) -> Result<(), S::Error> {
        let (arena, topic_index) = (Bump::new(), self.stage.outputs.len() + 1 + index);
        let record =
            checkpoint.to_record(self.redelivery_topics[index].topic.id, self.context.validator.get_time(), &arena);
        self.sink.send(topic_index, Partitioning::Fixed(partition), &record)
    }

    /// The index of `topic` among the sink's topics.
    pub fn get_topic_index(&self, topic: InternalTopic) -> usize {
        let steps = &self.context.get_dataflow().steps;
        let count_repartitions =
            |index: usize| steps[..index].iter().filter(|it| it.repartition_topic.is_some()).count();
        let first_index = self.stage.outputs.len() + 1 + self.redelivery_topics.len();
        match topic {
            InternalTopic::Changelog(step_index) => first_index + step_index,
            InternalTopic::Repartition(step_index) => first_index + steps.len() + count_repartitions(step_index),
        }
    }

    /// Writes all of an input's outputs, or returns why none is written.
    #[inline]
    fn write_outputs<'a>(
        &mut self,
        input: &Input<'_>,
        outputs: &[Output<'a>],
        arena: &'a Bump,
    ) -> Result<Option<Failure<'a>>, S::Error> {
        let validator = &*self.context.validator;
        // A stage with no `to` writes no stream.
        let outputs = if self.progress.counts.outputs.is_empty() { &[] } else { outputs };
        let mut computed_topics = Vec::new();
        for output in outputs {
            if output.computed.is_some() {
                match validator.check_computed(input, output, arena)? {
                    Ok(topic) => computed_topics.push(topic),
                    Err(failure) => return Ok(Some(failure)),
                }
                continue;
            }
            let topic = &validator.topics[output.route];
            if let Err(refusal) = validator.check_output(topic, input, &output.record) {
                return Ok(Some(validator.describe_refusal(&topic.name, refusal, arena)));
            }
        }
        let mut computed_topics = computed_topics.iter();
        for output in outputs {
            let topic_index = output.computed.and_then(|_| computed_topics.next()).map_or(output.route, |computed| {
                let index = computed.sink_index.get().unwrap_or_else(|| self.sink.add_topic(&computed.topic));
                computed.sink_index.set(Some(index));
                index
            });
            self.progress.counts.outputs[output.route] += 1;
            self.sink.send(topic_index, Partitioning::ByKey { fallback: input.partition.0 as u32 }, &output.record)?;
        }
        Ok(None)
    }

    #[inline]
    fn finish_record(&mut self, record: &TaskRecord<'_>, outcome: RequestOutcome<'_>) {
        if self.has_requests {
            self.sink.report_request(record.offset, outcome);
        }
        // A held record has run no step, so it says nothing of how many records fail.
        let is_held = matches!(outcome, RequestOutcome::Failed(Failure { kind: Kind::Held, .. }, _));
        if let Some(guard) = self.ratio_guard.as_mut().filter(|_| record.retry.is_none() && !is_held) {
            let is_fault = matches!(outcome, RequestOutcome::Failed(..));
            let reason = guard.count_record(is_fault, self.context.validator.get_time());
            self.stop_reason = self.stop_reason.take().or(reason.map(StopReason::Paused));
        }
    }

    fn get_error_policy(&self, record: &TaskRecord<'_>, failure: &Failure<'_>) -> OnError {
        let source_policy = || self.stage.source.as_ref().map_or(OnError::Stream, |source| source.on_error);
        let input = self.stage.find_input(record.input.topic);
        let policy =
            if failure.unrecoverable { OnError::Stop } else { input.map_or_else(source_policy, |it| it.on_error) };
        // A replayed record's fault is closed, so only a new fault keeps it open. A held record has not failed itself.
        let must_stay_open = matches!(failure.kind, Kind::Superseded | Kind::Held)
            || (policy == OnError::Log && record.retry.as_ref().is_some_and(RetryMetadata::is_replayed));
        match must_stay_open || self.context.is_skipped((record.source, record.offset)) {
            true => OnError::Stream,
            false => policy,
        }
    }

    fn write_failure<'a>(
        &mut self,
        role: RecordRole,
        record: &TaskRecord<'a>,
        failure: &Failure<'_>,
        arena: &'a Bump,
    ) -> Result<Settlement, S::Error> {
        if self.write_retry(record, failure, arena)? {
            if self.has_requests {
                self.sink.report_request(record.offset, RequestOutcome::Retried);
            }
            return Ok(Settlement::Failed);
        }
        // Only the fault record gets `what`, which may quote the record. Logs and health get its shape.
        let (Failure { path, code, shape, .. }, Input { topic, partition, offset, .. }) = (*failure, record.input);
        let policy = self.get_error_policy(record, failure);
        let fault_id = match policy {
            // The operator has taken the record or closed the window, so there is no offset to stop at.
            OnError::Stop if matches!(role, RecordRole::BatchEntry | RecordRole::Row) => {
                self.stop_reason = Some(StopReason::Paused(format!("a row failed at {path}, and is a fault: {shape}")));
                self.write_fault(record, failure, arena)?
            }
            OnError::Stop => {
                let (position, reason) = ((record.source, record.offset), format!("at {path}: {shape}"));
                self.stop_reason = Some(StopReason::Record { position, reason });
                return Ok(Settlement::Stopped);
            }
            OnError::Log => {
                let (stage, kind) = (&self.stage.name, failure.kind.as_str());
                tracing::warn!(stage, path, kind, code, topic, %partition, %offset, "dropped a failed record: {shape}");
                None
            }
            OnError::Stream => self.write_fault(record, failure, arena)?,
        };
        self.progress.counts.count_failure(failure, policy == OnError::Log);
        self.finish_record(record, RequestOutcome::Failed(failure, fault_id.as_deref()));
        Ok(Settlement::Failed)
    }

    /// Returns the fault's id, where the record has no offset to derive one from.
    fn write_fault<'a>(
        &mut self,
        record: &TaskRecord<'a>,
        failure: &Failure<'_>,
        arena: &'a Bump,
    ) -> Result<Option<String>, S::Error> {
        let id = self.stage.source.as_ref().map(|_| uuid::Uuid::new_v4().to_string());
        let attempt = record.retry.as_ref().map_or(1, |retry| retry.attempt);
        let cause = Cause { attempt, origin: self.context.get_origin(record), ..failure.cause() };
        let (limit, now_ms) = (self.fault_topic.max_record_bytes, self.context.validator.get_time());
        let reference_only = self.stage.fault_payload == FaultPayload::Reference;
        let (mut known_json_object, mut decoded_fields) = (failure.input_is_plain_object, None);
        if let Some(serde) =
            self.context.pipeline.get_formats().find_value_serde(&record.input).filter(|_| !reference_only)
        {
            self.decoding_arena.reset();
            // The fields must never cost the fault its exact bytes.
            let free_bytes = limit.saturating_sub(FaultWriter::limit_for(record.input.record.size()));
            let fields = decode_fields(serde, &record.input.record, &self.decoding_arena);
            (known_json_object, decoded_fields) = (Some(false), fields.filter(|json| json.len() <= free_bytes));
        }
        let mut build_fault = |limit| {
            id.iter().for_each(|id| self.faults.name_next(id));
            if let Some(original) = record.retry.as_ref().and_then(|retry| retry.original.clone()) {
                self.faults.refer_next(original);
            }
            let options = WriteOptions { limit, reference_only, known_json_object, decoded_fields };
            self.faults.write(&record.input, &cause, now_ms, options, arena)
        };
        let mut fault = build_fault(limit.max(MAX_DECOMPRESSED_BYTES));
        if fault.size() > limit && !is_accepted(&self.context, &self.fault_topic, record, &fault) {
            fault = build_fault(limit);
        }
        let partitioning = Partitioning::ByKey { fallback: record.input.partition.0 as u32 };
        self.destination = Some(Destination::FaultTopic);
        self.sink.send(self.stage.outputs.len(), partitioning, &fault).map(|()| id)
    }

    fn find_task(&self, record: &TaskRecord<'_>) -> TopicPartition {
        match record.retry.as_ref().filter(|_| self.stage.source.is_none()) {
            Some(retry) => {
                let (topic, partition) = retry.get_task(&record.input);
                TopicPartition::new(self.context.find_topic(topic).expect("a task has the record"), partition)
            }
            None => record.source,
        }
    }

    #[cold]
    fn count_settled_redelivery(&mut self, record: &TaskRecord<'_>, outcome: &Outcome<'_>) {
        let (task, index) = (self.find_task(record), self.context.get_redelivery_index(record.source));
        *self.progress.redelivery_changes.entry((task, index)).or_default() -= 1;
        if matches!(outcome, Outcome::Dropped) && record.retry.as_ref().is_some_and(RetryMetadata::is_replayed) {
            *self.progress.dropped_replays.entry(task).or_default() += 1;
        }
    }

    /// Sends the record to its next retry topic, if it has one and fits there. A follower keeps its counts, and has no
    /// delay of its own: its partition is not read past its predecessor before that is due.
    #[cold]
    fn write_retry<'a>(
        &mut self,
        record: &TaskRecord<'a>,
        failure: &Failure<'_>,
        arena: &'a Bump,
    ) -> Result<bool, S::Error> {
        let previous = record.retry.clone().unwrap_or(RetryMetadata { attempt: 1, ..RetryMetadata::default() });
        let mut metadata = RetryMetadata { origin: self.context.get_origin(record), is_forced: false, ..previous };
        let now_ms = self.context.validator.get_time();
        if let Some(RetryPlacement { watermark_ms, .. }) = self.placement {
            // From now on the later records of its key wait, and so cannot supersede it.
            (metadata.key_check, metadata.watermark_ms) = (None, watermark_ms);
        }
        let follower_topic_index = self.placement.and_then(|placement| placement.follower_topic_index);
        let index = match (follower_topic_index, self.stage.retry_delays.get(metadata.retry_count)) {
            (Some(index), _) => index,
            (None, Some(delay)) if is_retriable(failure) => {
                let index = self.redelivery_topics.iter().position(|it| it.retry_index == Some(metadata.retry_count));
                (metadata.attempt, metadata.retry_count) =
                    (metadata.attempt.saturating_add(1), metadata.retry_count + 1);
                metadata.due_ms = now_ms.saturating_add(delay.as_millis().try_into().unwrap_or(i64::MAX / 2));
                index.expect("each retry delay has a topic")
            }
            (None, _) => return Ok(false),
        };
        let target = &self.redelivery_topics[index];
        let wrapped = metadata.wrap(&record.input, now_ms, arena);
        if !is_accepted(&self.context, &target.topic, record, &wrapped) {
            return Ok(false);
        }
        let partitioning = match self.stage.source {
            Some(_) => Partitioning::ByKey { fallback: record.input.offset.0 as u32 },
            None => Partitioning::Fixed(target.get_partition(metadata.get_task(&record.input).1)),
        };
        self.progress.counts.retried += u64::from(follower_topic_index.is_none());
        self.destination = Some(Destination::RetryTopic(index));
        *self.progress.redelivery_changes.entry((self.find_task(record), index)).or_default() += 1;
        self.sink.send(self.stage.outputs.len() + 1 + index, partitioning, &wrapped).map(|()| true)
    }
}

/// The value of `record` as a JSON object that may stand beside an envelope, if it decodes to one.
fn decode_fields<'a>(serde: &'a Serde, record: &Record<'a>, arena: &'a Arena) -> Option<&'a [u8]> {
    let object = serde.deserializer.decode(record, arena).ok()??.as_object()?;
    to_lenient_json(Value::Object(object.remove(arena, ERROR_KEY)), arena).ok()
}

/// Whether `topic` should accept `copy`, which is the fault or the retry of `record`.
fn is_accepted(context: &TaskContext<'_>, topic: &Topic, record: &TaskRecord<'_>, copy: &Record<'_>) -> bool {
    let now_ms = context.validator.get_time();
    match context.incompressible.borrow().contains(&(record.source, record.offset)) {
        true => topic.check_record(copy, now_ms).is_ok(),
        false => topic.check_compressed_record(copy, now_ms).is_ok(),
    }
}

impl<S: RecordSink> OutcomeSink for OutcomeWriter<'_, S> {
    type Error = S::Error;

    #[inline]
    fn settle_as<'a>(
        &mut self,
        role: RecordRole,
        record: &TaskRecord<'a>,
        outcome: &Outcome<'a>,
        arena: &'a Bump,
    ) -> Result<Settlement, S::Error> {
        if self.stop_reason.is_some() && matches!(role, RecordRole::Input | RecordRole::Forwarded) {
            return Ok(Settlement::Stopped);
        }
        let (progress, timestamp) = (&mut self.progress, record.input.record.timestamp);
        progress.record_count += 1;
        progress.last_position = Some((record.source, record.offset));
        if timestamp >= 0 && role != RecordRole::Row {
            progress.oldest_timestamp =
                Some(progress.oldest_timestamp.map_or(timestamp, |oldest| oldest.min(timestamp)));
        }
        let is_counted = matches!(role, RecordRole::Input | RecordRole::BatchEntry);
        let settlement = match outcome {
            Outcome::Written(outputs) => match self.write_outputs(&record.input, outputs, arena)? {
                Some(failure) => self.write_failure(role, record, &failure, arena)?,
                None if !is_counted => Settlement::Succeeded,
                None => {
                    self.progress.counts.written += 1;
                    self.finish_record(record, RequestOutcome::Written(outputs));
                    Settlement::Succeeded
                }
            },
            Outcome::Dropped if is_counted => {
                self.progress.counts.dropped += 1;
                self.finish_record(record, RequestOutcome::Dropped);
                Settlement::Succeeded
            }
            Outcome::Dropped | Outcome::Skipped => Settlement::Succeeded,
            Outcome::Faulted(failure) => self.write_failure(role, record, failure, arena)?,
        };
        if settlement != Settlement::Stopped && record.retry.is_some() {
            self.count_settled_redelivery(record, outcome);
        }
        Ok(settlement)
    }

    fn set_placement(&mut self, placement: RetryPlacement) {
        (self.placement, self.destination) = (Some(placement), None);
    }

    fn take_destination(&mut self, _: bool) -> Option<Destination> {
        self.placement = None;
        self.destination.take()
    }

    #[inline]
    fn send_internal(
        &mut self,
        topic: InternalTopic,
        partition: Partition,
        record: &Record<'_>,
    ) -> Result<(), S::Error> {
        self.progress.internal_count += 1;
        self.sink.send(self.get_topic_index(topic), Partitioning::Fixed(partition), record)
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.stop_reason.is_some() || self.progress.record_count >= self.max_records || self.sink.is_full()
    }
}
