//! Begins, commits and aborts a worker's transactions.

use std::time::{Duration, Instant};

use catchment_broker::{CommittedOffset, Error, GroupOffsets, OffsetOutOfRange};
use catchment_control::EndTime;
use catchment_record::{TopicPartition, now_ms};
use catchment_task::{TaskPosition, TransactionProgress};

use super::config::Result;
use super::connect::describe_output_topics;
use super::state::{PendingCommit, Worker};
use super::stateful::encode_event_time;
use crate::status::TransactionResult;

/// How long running executions may take before a stop, a revocation or an abort cancels them.
const EXECUTION_GRACE_PERIOD: Duration = Duration::from_secs(5);

impl Worker {
    /// Applies rebalances, which may happen only between transactions, and then sends the staged records.
    pub(super) async fn open_transaction(&mut self) -> Result<()> {
        self.poll_group().await?;
        self.writer.sink.open()
    }

    /// Commits what has been settled since [`Self::open_transaction`]. Returns whether there was anything.
    pub(super) fn start_commit(&mut self) -> Result<bool> {
        // Fetched records that the tasks have not received lie before the fetcher's positions.
        let is_batch_received = self.batch_index == self.batch.len() && self.writer.stop_reason.is_none();
        for position in self.fetcher.get_positions()? {
            self.high_watermarks.extend(position.end.map(|end| (position.source, end)));
            if is_batch_received {
                self.tasks.advance(position.source, position.next);
            }
        }
        self.record_removals()?;
        let drain_number = self.prepare_state()?;
        let writer = &mut self.writer;
        let positions = self.tasks.prepare_commit(now_ms(), |index, partition, checkpoint| {
            writer.write_checkpoint(index, partition, checkpoint)
        })?;
        let encode = |(task, position): &(_, _)| (*task, self.encode_position(*task, position));
        let generation = self.member.get_generation();
        let offsets = (!positions.is_empty())
            .then(|| GroupOffsets { generation, offsets: positions.iter().map(encode).collect() });
        let (progress, started_at) = (self.writer.take_progress(), Instant::now());
        let is_needed = offsets.is_some() || !progress.is_empty();
        self.last_commit_at = started_at;
        self.pending_commit = is_needed.then_some(PendingCommit { positions, progress, started_at, drain_number });
        self.writer.sink.start_commit(offsets)?;
        if !is_needed {
            self.confirm_state(drain_number)?;
            self.report_progress(None);
        }
        self.poll_commit().map(|()| is_needed)
    }

    pub(super) fn encode_position(&self, task: TopicPartition, position: &TaskPosition) -> CommittedOffset {
        let mut words = self.encode_redeliveries(task, &position.redeliveries);
        words.extend(self.encode_pass(task));
        words.extend(encode_event_time(position));
        if self.tasks.find_end_offset(task) == Some(position.input) {
            words.extend(self.config.inputs.registration.end.as_ref().map(EndTime::encode));
        }
        CommittedOffset {
            offset: position.input,
            metadata: words.join(" "),
            leader_epoch: self.fetcher.get_leader_epoch(task, position.input),
        }
    }

    pub(super) fn poll_commit(&mut self) -> Result<()> {
        if self.pending_commit.is_some() && self.writer.sink.get_producer().poll_commit()? {
            self.confirm_commit()?;
        }
        Ok(())
    }

    pub(super) fn finish_commit(&mut self) -> Result<()> {
        self.writer.sink.get_producer().finish_commit()?;
        self.confirm_commit()
    }

    fn confirm_commit(&mut self) -> Result<()> {
        let Some(PendingCommit { positions, progress, started_at, drain_number }) = self.pending_commit.take() else {
            return Ok(());
        };
        self.last_commit_duration = started_at.elapsed();
        self.confirm_redeliveries(&positions, &progress);
        self.tasks.confirm_commit(positions);
        self.writer.max_records = self.writer.max_records.saturating_mul(2);
        self.config.context.status.count_commit(&progress.counts, self.last_commit_duration);
        self.report_progress(Some(&progress));
        self.record_passes(false);
        self.confirm_state(drain_number)
    }

    /// Lets the running executions of `tasks` end, runs the records that block completed ones, and commits.
    ///
    /// It uses the generation of the last poll of the group, so the broker rejects it if that is over.
    pub(super) async fn commit_completed(&mut self, tasks: &[TopicPartition]) -> Result<()> {
        let deadline = Instant::now() + EXECUTION_GRACE_PERIOD;
        let start_deadline = if self.may_start_calls() { deadline } else { Instant::now() };
        loop {
            self.finish_commit()?;
            self.writer.sink.open()?;
            self.settle_tasks()?;
            self.start_commit()?;
            self.finish_commit()?;
            if self.writer.stop_reason.is_some() {
                return Ok(());
            }
            self.start_blocking_executions(tasks, start_deadline);
            // An execution that waits for memory gets it only once earlier records have settled.
            let is_running = self.executor.is_running_any(|task| tasks.contains(&task)) && Instant::now() < deadline;
            match (self.tasks.can_settle(), is_running) {
                (false, false) => return Ok(()),
                (false, true) => {
                    let commit_at = deadline.min(Instant::now() + Duration::from_millis(100));
                    self.wait_for_executions(tasks, commit_at, commit_at.min(start_deadline)).await;
                }
                // A quota delays the next transaction. What cannot settle in time is read again.
                (true, _) if self.writer.sink.get_producer().is_full() => {
                    let ready_at = self.writer.sink.get_producer().get_ready_time();
                    let Some(ready_at) = ready_at.filter(|at| *at < deadline) else { return Ok(()) };
                    tokio::time::sleep_until(ready_at.into()).await;
                }
                (true, _) => {}
            }
        }
    }

    /// Offsets commit in order, so a record that has not run would have the calls of all later ones repeated.
    fn start_blocking_executions(&mut self, tasks: &[TopicPartition], deadline: Instant) {
        for &id in tasks {
            while Instant::now() < deadline
                && self.executor.has_capacity()
                && let Some(task) = self.tasks.get_task(id).filter(|task| task.has_runnable_before_started())
                && let Some(execution) = task.start_execution(now_ms())
            {
                self.executor.start(execution);
            }
        }
    }

    async fn wait_for_executions(&mut self, tasks: &[TopicPartition], deadline: Instant, start_deadline: Instant) {
        while self.executor.is_running_any(|task| tasks.contains(&task))
            && let Ok(completion) = tokio::time::timeout_at(deadline.into(), self.executor.next_completion()).await
        {
            self.tasks.complete(completion, now_ms());
            self.start_blocking_executions(tasks, start_deadline);
        }
    }

    /// Discards all that is not committed, and returns what the failed transaction held.
    pub(super) fn discard_uncommitted(&mut self) -> Result<TransactionProgress> {
        let current = self.writer.take_progress();
        let failed = self.pending_commit.take().map_or(current, |pending| pending.progress);
        self.writer.stop_reason = None;
        self.discard_batch();
        self.writer.sink.abort().map(|()| failed)
    }

    pub(super) async fn abort(&mut self) -> Result<TransactionProgress> {
        self.config.context.status.count_transaction(TransactionResult::Aborted);
        let failed = self.discard_uncommitted()?;
        // A call that is cancelled could reach its service after the calls that repeat it.
        let now = Instant::now();
        self.wait_for_executions(&self.tasks.list_tasks(), now + EXECUTION_GRACE_PERIOD, now).await;
        self.executor.cancel(|_| true);
        self.tasks.rewind();
        tracing::debug!(stage = self.config.context.stage().name, "rewound to the committed offsets after an abort");
        self.poll_group().await?;
        Ok(failed)
    }

    /// A truncation stops the stage only if it lies below a committed offset. Otherwise a restart discards its records.
    pub(super) fn classify_gap(&mut self, mut gap: Box<OffsetOutOfRange>) -> Result<Error> {
        // The next worker reopens the faults of a gap in the replay topic.
        if gap.requested < gap.available.start
            && self.layout.can_reopen_faults(&gap.topic, gap.partition, gap.requested)
        {
            return Ok(Error::Unavailable(gap.to_string()));
        }
        let Some(truncated_at) = gap.truncated_at else { return Ok(Error::OffsetOutOfRange(gap)) };
        self.finish_commit()?;
        let source = self.task_context.find_topic(&gap.topic).map(|index| TopicPartition::new(index, gap.partition));
        if let Some((_, committed)) = self.tasks.list_committed().find(|(task, _)| Some(*task) == source) {
            if committed <= truncated_at {
                return Ok(Error::Unavailable(gap.to_string()));
            }
            gap.requested = committed;
        }
        Ok(Error::OffsetOutOfRange(gap))
    }

    /// The broker does not name the record that it rejects, so transactions shrink until one holds a single input.
    pub(super) async fn isolate_rejected_record(&mut self, reason: String) -> Result<()> {
        let TransactionProgress { counts, record_count, last_position, .. } = self.abort().await?;
        self.validator.clear_cache();
        if describe_output_topics(&self.config.context)? != self.output_topics {
            return Err(Error::Unavailable(format!("a topic's settings have changed: {reason}")).into());
        }
        match last_position {
            Some(position) if record_count == 1 && counts.outputs.iter().any(|count| *count > 0) => {
                self.task_context.add_rejected(position, reason);
            }
            // One record of a join may give several rows, which no smaller transaction separates.
            _ if record_count > 1 && self.writer.max_records > 1 => {}
            // Its fault or retry may have compressed worse than predicted.
            Some(position) if self.task_context.add_incompressible(position) => {}
            // It was the fault that was rejected, and the record has nowhere else to go.
            _ => return Err(Error::Unavailable(reason).into()),
        }
        self.writer.max_records = (record_count / 8).max(1);
        Ok(())
    }
}
