//! What a worker does for a stage with keyed steps or tables: restores, changelog offsets, drains and reports.

use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_broker::Error;
pub(super) use catchment_control::decode_event_time;
use catchment_record::{Topic, TopicPartition, now_ms};
use catchment_task::{InternalTopic, TaskPosition};

use super::config::Result;
use super::restore::Restores;
use super::state::Worker;
use crate::state_status::WorkerStateReport;
use crate::status::StageStatus;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct WorkerState {
    pub restores: Restores,
    /// By keyed step.
    pub changelog_topics: Vec<Topic>,
    /// That of the registration which the worker has checked.
    pub generation: String,
    /// The sum of the tables' failure counts when the worker started.
    pub table_failure_count: u64,
    /// The drain request that the tasks know of.
    pub drain_number: Option<u64>,
    reported_at: Option<Instant>,
    report_guard: Option<ReportGuard>,
}

impl WorkerState {
    pub fn new(changelog_topics: Vec<Topic>, generation: String, table_failure_count: u64) -> Self {
        Self { changelog_topics, generation, table_failure_count, ..Self::default() }
    }
}

/// Expires the worker's report however the worker ends.
struct ReportGuard {
    status: Arc<StageStatus>,
    worker_index: usize,
}

impl Drop for ReportGuard {
    fn drop(&mut self) {
        self.status.expire_state_report(self.worker_index);
    }
}

pub(super) fn encode_event_time(position: &TaskPosition) -> Option<String> {
    position.event_time_ms.map(catchment_control::encode_event_time)
}

impl Worker {
    pub(super) fn has_keyed_steps(&self) -> bool {
        self.config.context.stage().pipeline.get_dataflow().is_some()
    }

    /// Creates the tasks that have no store, and starts to restore the others.
    pub(super) fn start_tasks(&mut self, mut tasks: Vec<(TopicPartition, TaskPosition, bool)>) -> Result<()> {
        self.config.context.check_reset()?;
        self.validator.set_time(now_ms());
        for topic_index in 0..self.input_topics.len() {
            let steps = self.task_context.list_store_steps(topic_index);
            let restored: Vec<_> =
                tasks.extract_if(.., |(id, ..)| id.topic_index == topic_index && !steps.is_empty()).collect();
            // The next worker finds the new partition count, and stops the stage with that cause.
            if restored.iter().any(|(id, ..)| id.partition.index() >= self.input_topics[topic_index].partitions) {
                let topic = &self.input_topics[topic_index].name;
                return Err(Error::Unavailable(format!("partitions have been added to topic \"{topic}\"")).into());
            }
            if !restored.is_empty() {
                let changelogs = steps.iter().map(|index| self.state.changelog_topics[*index].clone()).collect();
                self.state.restores.start(
                    (&self.config.context, &self.wakeup),
                    &self.state.generation,
                    changelogs,
                    restored,
                );
            }
        }
        for (id, start, is_recorded) in tasks {
            self.activate_task(id, start, is_recorded, Vec::new())?;
        }
        if self.has_keyed_steps() {
            self.report_state();
        }
        Ok(())
    }

    /// Creates the tasks whose stores have been restored. No commit may be in flight.
    pub(super) fn activate_restored_tasks(&mut self) -> Result<()> {
        while let Some((id, task, stores)) = self.state.restores.take_finished()? {
            self.discard_batch();
            self.validator.set_time(now_ms());
            self.activate_task(id, task.start, task.is_recorded, stores)?;
            self.state.reported_at = None;
        }
        Ok(())
    }

    /// Writes what the tasks have kept back. Returns the drain request that this transaction completes, if any.
    pub(super) fn prepare_state(&mut self) -> Result<Option<u64>> {
        if self.config.context.count_table_failures() != self.state.table_failure_count {
            return Err(Error::Unavailable("a table may have been out of date".to_owned()).into());
        }
        if !self.has_keyed_steps() {
            return Ok(None);
        }
        // A `resume` has raced with a `reset`. The final commit of a pause is safe, since the reset waits for it.
        if self.desired.borrow().state.generation != self.state.generation && !*self.config.is_stopping.borrow() {
            return Err(Error::Unavailable("the stage's state is being reset".to_owned()).into());
        }
        self.validator.set_time(now_ms());
        let is_complete = self.has_joined && self.state.restores.is_empty() && !self.tasks.has_state_work();
        self.tasks.prepare_state(|task| self.high_watermarks.get(&task).copied(), &mut self.arena, &mut self.writer)?;
        Ok(self.state.drain_number.filter(|_| is_complete))
    }

    /// Follows each commit, and each attempt that had nothing to commit.
    pub(super) fn confirm_state(&mut self, drain_number: Option<u64>) -> Result<()> {
        if !self.has_keyed_steps() {
            return Ok(());
        }
        let writer = &self.writer;
        self.tasks.confirm_state(|step_index, partition| {
            writer.sink.get_committed_end(writer.get_topic_index(InternalTopic::Changelog(step_index)), partition)
        })?;
        if drain_number.is_some() || self.state.reported_at.is_none_or(|at| at.elapsed() >= REPORT_INTERVAL) {
            self.report_state();
        }
        drain_number.into_iter().for_each(|number| self.config.context.status.set_drained(self.config.index, number));
        Ok(())
    }

    /// A static member keeps its partitions for its session, which would delay a `seek` or another node's drain.
    pub(super) fn close(mut self) {
        if self.has_keyed_steps() {
            self.report_state();
        }
        if self.config.is_extra() {
            // It has no successor, so its partitions may move to another node.
            self.set_maintainer(&self.tasks.list_tasks(), false);
        }
        let is_halted = self.desired.borrow().directive.paused || self.state.drain_number.is_some();
        let Self { executor, writer, fetcher, member, config, .. } = self;
        drop((executor, writer, fetcher));
        if is_halted && config.context.is_static_member {
            member.leave();
        }
    }

    fn report_state(&mut self) {
        let (status, worker_index) = (&self.config.context.status, self.config.index);
        self.state.reported_at = Some(Instant::now());
        self.state.report_guard.get_or_insert_with(|| ReportGuard { status: Arc::clone(status), worker_index });
        let restores = self.state.restores.iter_remaining().map(|(_, remaining_count)| remaining_count).collect();
        let tasks = self.tasks.list_state_statuses(now_ms());
        status.set_state_report(worker_index, WorkerStateReport { tasks, restores, is_live: true });
    }
}
