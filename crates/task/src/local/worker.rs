//! Plays the part of a worker that has every task of a stage with a dataflow.

use std::collections::BTreeMap;
use std::rc::Rc;

use bumpalo::Bump;
use catchment_plan::Stage;
use catchment_processors::{Arena, Outcome};
use catchment_record::{FetchedRecord, Input, Offset, Partition, Topic, TopicPartition};
use catchment_state::StateStore;

use super::LocalError;
use super::sink::{LocalObserver, LocalSink};
use crate::context::Drain;
use crate::context::TaskContext;
use crate::execution::{Completion, Execution};
use crate::executor::Executor;
use crate::manager::TaskManager;
use crate::outcome::OwnedOutcome;
use crate::redelivery::{RedeliveryTopic, RetryMetadata};
use crate::sink::RecordRole;
use crate::state_failure::StateFailure;
use crate::task::TaskPosition;
use crate::validator::OutputValidator;

pub(super) struct LocalWorker<'v> {
    context: Rc<TaskContext<'v>>,
    manager: TaskManager<'v>,
    executor: Executor<'v>,
    /// The end of each partition that has had a record.
    end_offsets: BTreeMap<TopicPartition, Offset>,
    arena: Arena,
}

impl<'v> LocalWorker<'v> {
    /// A topic that `partition_counts` lacks has one partition, and so has the replay topic.
    pub fn new(
        stage: &Stage,
        partition_counts: &BTreeMap<String, usize>,
        validator: &Rc<OutputValidator<'v>>,
        is_dry_run: bool,
    ) -> Result<Self, StateFailure> {
        let describe_topic = |name: &String| Topic::new(name, partition_counts.get(name).map_or(1, |it| *it), |_| None);
        let names: Vec<_> = stage.inputs.iter().map(|input| input.topic.clone()).collect();
        let topics: Vec<_> = names.iter().map(describe_topic).collect();
        let replay_topic =
            RedeliveryTopic { topic: describe_topic(&stage.replay_topic()), partition_count: 1, retry_index: None };
        let context = TaskContext::new(stage, &names, Rc::clone(validator), usize::MAX)
            .with_input_topics(&topics)
            .with_redelivery_topics(vec![replay_topic]);
        let context = Rc::new(TaskContext { is_dry_run, ..context });

        let mut manager = TaskManager::new(&context);
        for (topic_index, topic) in topics.iter().enumerate() {
            for partition in (0..).map(Partition).take(topic.partitions) {
                let start = TaskPosition { redeliveries: vec![Offset(0)], ..TaskPosition::default() };
                let stores = context.list_store_steps(topic_index).iter().map(|_| StateStore::in_memory()).collect();
                manager.assign_with_state(TopicPartition::new(topic_index, partition), start, true, stores)?;
            }
        }
        // The manager ignores a replayed record until it has planned to fetch its partition.
        manager.plan_fetch(validator.get_time());
        let executor = Executor::new(&context.pipeline, validator);
        Ok(Self { context, manager, executor, end_offsets: BTreeMap::new(), arena: Arena::new() })
    }

    fn find_task(&mut self, input: &Input<'_>) -> Option<TopicPartition> {
        let task = TopicPartition::new(self.context.find_topic(input.topic)?, input.partition);
        (input.partition.0 >= 0 && self.manager.get_task(task).is_some()).then_some(task)
    }

    pub async fn process(&mut self, input: &Input<'_>, observer: &mut LocalObserver<'_>) -> Result<(), LocalError> {
        let mut sink = LocalSink::new(&self.context, observer);
        self.deliver_input(input, &mut sink).await?;
        Ok(self.run_to_completion(false, &mut sink).await?)
    }

    pub async fn process_uncommitted(
        &mut self,
        input: &Input<'_>,
        observer: &mut LocalObserver<'_>,
    ) -> Result<(), LocalError> {
        let mut sink = LocalSink::new(&self.context, observer);
        self.deliver_input(input, &mut sink).await?;
        loop {
            if !self.manager.run_state(&mut self.arena, &mut sink)? {
                return Ok(self.run_to_completion(false, &mut sink).await?);
            }
            if sink.repartitioned.is_empty() {
                return Ok(());
            }
            self.deliver_repartitioned(&mut sink).await?;
        }
    }

    pub fn get_state_bytes(&self) -> u64 {
        self.manager.list_state_statuses(self.context.validator.get_time()).iter().map(|it| it.size_bytes).sum()
    }

    pub async fn replay(&mut self, input: &Input<'_>, observer: &mut LocalObserver<'_>) -> Result<(), StateFailure> {
        let (context, arena) = (Rc::clone(&self.context), Bump::new());
        let first_task = || {
            let topic_index = context.find_topic(input.topic).filter(|index| *index < context.input_count());
            TopicPartition::new(topic_index.unwrap_or(0), Partition(0))
        };
        let task = self.find_task(input).unwrap_or_else(first_task);
        let metadata = RetryMetadata {
            attempt: 2,
            task: Some((context.get_topic_name(task.topic_index), task.partition)),
            ..RetryMetadata::default()
        };
        let record = metadata.wrap(input, context.validator.get_time(), &arena);
        let (source, mut sink) = (context.get_redelivery_partition(task, 0), LocalSink::new(&context, observer));
        self.deliver_record(FetchedRecord { source, offset: Offset(0), record }, &mut sink).await?;
        self.run_to_completion(false, &mut sink).await
    }

    /// Writes all that is due at the present time.
    pub async fn drain(&mut self, closes_windows: bool, observer: &mut LocalObserver<'_>) -> Result<(), StateFailure> {
        let mut sink = LocalSink::new(&self.context, observer);
        self.run_to_completion(closes_windows, &mut sink).await
    }

    async fn deliver_input(&mut self, input: &Input<'_>, sink: &mut LocalSink<'v, '_, '_>) -> Result<(), LocalError> {
        let source = self.find_task(input).ok_or(LocalError::PartitionOutOfRange)?;
        Ok(self.deliver_record(FetchedRecord { source, offset: input.offset, record: input.record }, sink).await?)
    }

    async fn deliver_repartitioned(&mut self, sink: &mut LocalSink<'v, '_, '_>) -> Result<(), StateFailure> {
        while let Some(batch) = sink.repartitioned.pop_front() {
            self.deliver_record(batch.get(0, &Bump::new()), sink).await?;
        }
        Ok(())
    }

    /// Appends `fetched` to its partition, at its offset or else at the end, and settles it.
    async fn deliver_record(
        &mut self,
        mut fetched: FetchedRecord<'_>,
        sink: &mut LocalSink<'v, '_, '_>,
    ) -> Result<(), StateFailure> {
        let (now_ms, end) = (self.context.validator.get_time(), self.end_offsets.entry(fetched.source).or_default());
        // The limit leaves space for the offsets of later records.
        fetched.offset = fetched.offset.min(Offset(i64::MAX / 2)).max(*end);
        *end = fetched.offset.next();
        self.arena.reset();
        self.manager.receive(&fetched, now_ms, &self.arena, sink)?;
        while let Some(execution) = self.manager.start_execution(now_ms) {
            let completion = if self.context.is_dry_run {
                self.execute_dry_run(execution, sink)
            } else {
                self.executor.start(execution);
                self.executor.next_completion().await
            };
            self.manager.complete(completion, now_ms);
        }
        self.manager.settle(&mut self.arena, sink)
    }

    fn execute_dry_run(&self, execution: Execution, sink: &mut LocalSink<'v, '_, '_>) -> Completion {
        let outcome = {
            let (context, arena) = (&*self.context, &self.arena);
            let record = execution.get_record(arena.bump());
            let (factory, effects) = execution.state.as_deref().expect("the stage has a dataflow");
            let outcome = match factory.open_session(context.get_dataflow(), &record, effects, arena) {
                Ok(session) => {
                    context.pipeline.dry_run_with_state(&record.input, arena, &*context.validator, Some(session))
                }
                Err(failure) => Outcome::Faulted(failure),
            };
            match outcome {
                // `is_untested` compares an address, which an `OwnedOutcome` would not keep.
                Outcome::Faulted(failure) if failure.is_untested() => {
                    sink.report_outcome(RecordRole::Input, &record.input, &outcome);
                    OwnedOutcome::Skipped
                }
                _ => OwnedOutcome::from_outcome(&outcome),
            }
        };
        Completion { execution, outcome }
    }

    /// Commits until the repartition topics are empty. A drain sends each frontier and each correction without delay.
    async fn run_to_completion(
        &mut self,
        closes_windows: bool,
        sink: &mut LocalSink<'v, '_, '_>,
    ) -> Result<(), StateFailure> {
        loop {
            self.deliver_repartitioned(sink).await?;
            self.manager.set_drain(Some(Drain { closes_windows }));
            let is_complete = self.manager.run_state(&mut self.arena, sink)?;
            self.commit_transaction(sink)?;
            if is_complete && sink.repartitioned.is_empty() {
                return Ok(());
            }
        }
    }

    fn commit_transaction(&mut self, sink: &mut LocalSink<'v, '_, '_>) -> Result<(), StateFailure> {
        let get_end = |task| Some(self.end_offsets.get(&task).copied().unwrap_or_default());
        self.manager.prepare_state(get_end, &mut self.arena, sink)?;
        let Ok(positions) = self.manager.prepare_commit(self.context.validator.get_time(), |_, _, _| Ok::<_, !>(()));
        self.manager.confirm_commit(positions);
        self.manager.confirm_state(|_, _| None)
    }
}
