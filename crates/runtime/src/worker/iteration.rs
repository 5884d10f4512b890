//! One iteration of a worker's loop: fetch, hand records to the tasks, run their executions, and commit when it is due.
//!
//! Nothing here waits for a commit. While one is in flight, fetching and processing continue, and their outputs are
//! staged or stay in their tasks. If it fails, they are discarded with it.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use catchment_broker::Error;
use catchment_record::{Offset, Partition, TopicPartition, now_ms};
use catchment_task::{OutcomeSink, StopReason};
use futures_util::FutureExt;

use super::config::{Result, WorkerExit};
use super::output::MAX_TRANSACTION_DURATION;
use super::state::Worker;
use crate::status::TransactionResult;

const MAX_FETCH_RECORDS: usize = 256;
/// The arena is reset once it holds this much, so that it stays in the CPU cache.
const MAX_ARENA_BYTES: usize = 32 << 10;
/// Executions are started and polled for this long before the worker attends to its clients.
const EXECUTION_SLICE: Duration = Duration::from_millis(20);
/// The least that a transaction waits for the next fetch when the log is known to hold more.
const MIN_FETCH_WAIT: Duration = Duration::from_millis(25);
/// The lag from which there is a backlog. Transaction markers alone make a small lag.
const BACKLOG_RECORDS: u64 = 200;
/// How often a stage whose steps wait commits under a backlog.
const WAITING_COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// How often a worker checks its clients in case it has missed a notification, with and without records in flight.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(200);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A worker that has not polled its group for this long may have lost its partitions, and starts no calls.
const GROUP_LEASE: Duration = Duration::from_secs(2);

/// Why the worker stopped passing records to its tasks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InputState {
    MayHaveMore,
    Exhausted,
    /// The transaction, the staging buffer or the memory budget is full, or the next record's schema is missing.
    Blocked,
}

impl Worker {
    /// After an error the worker is of no more use.
    pub async fn run_iteration(&mut self) -> Result<ControlFlow<()>> {
        match self.advance().await {
            Err(WorkerExit::Broker(Error::TransactionAbortable(reason))) => {
                tracing::debug!(
                    stage = self.config.context.stage().name,
                    "reading a transaction's records again: {reason}"
                );
                self.abort().await?;
            }
            Err(WorkerExit::Broker(Error::RecordRejected(reason))) => self.isolate_rejected_record(reason).await?,
            Err(WorkerExit::Broker(Error::OffsetOutOfRange(gap))) => return Err(self.classify_gap(gap)?.into()),
            Err(WorkerExit::Broker(error)) => {
                if self.pending_commit.is_some() || !self.writer.progress.is_empty() {
                    self.config.context.status.count_transaction(TransactionResult::Failed);
                }
                return Err(error.into());
            }
            result => return result,
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn advance(&mut self) -> Result<ControlFlow<()>> {
        self.poll_commit()?;
        let must_restart = self.apply_desired_state();
        if must_restart || *self.config.is_stopping.borrow() || self.writer.stop_reason.is_some() {
            return self.shut_down().await.map(ControlFlow::Break);
        }
        // A transaction of a stage whose steps wait is open only while it is written, since those steps may take long.
        let is_synchronous = !self.has_waiting_steps();
        if is_synchronous
            && self.pending_commit.is_none()
            && (!self.writer.sink.is_open() || self.writer.progress.is_empty())
        {
            self.open_transaction().await?;
        }
        let input = self.receive_input()?;
        let has_more_executions = self.run_executions();
        self.check_outages();
        if is_synchronous && self.writer.sink.is_open() {
            self.settle_tasks()?;
        }
        let commit_at = self.get_commit_time(input)?;
        if commit_at.is_some_and(|at| at <= Instant::now()) {
            if !is_synchronous {
                self.open_transaction().await?;
                self.settle_tasks()?;
            }
            let (is_committing, has_scanned) = (self.start_commit()?, self.run_key_scan()?);
            if is_committing || has_scanned || self.tasks.has_fetch_changes() {
                return Ok(ControlFlow::Continue(()));
            }
        }
        if input == InputState::MayHaveMore || has_more_executions {
            if self.executor.running_count() > 0 {
                // The executions' connections are driven by other tasks on this thread.
                tokio::task::yield_now().await;
            }
        } else {
            let ready_at = self.writer.sink.get_producer().get_ready_time().filter(|_| input == InputState::Blocked);
            self.wait_for_event(commit_at.into_iter().chain(ready_at).filter(|at| *at > Instant::now()).min()).await;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Returns whether the worker must restart, because the stage's retry or replay topics have changed.
    fn apply_desired_state(&mut self) -> bool {
        if !self.desired.has_changed().unwrap_or(false) {
            return false;
        }
        let desired = self.desired.borrow_and_update().clone();
        let skipped = desired.directive.skip.iter().filter_map(|position| {
            let topic_index = self.task_context.find_topic(&position.topic)?;
            Some((TopicPartition::new(topic_index, Partition(position.partition)), Offset(position.offset)))
        });
        self.task_context.set_skipped(skipped.collect());
        if let Some((number, drain)) = desired.drain.filter(|(number, _)| self.state.drain_number != Some(*number)) {
            self.state.drain_number = Some(number);
            self.tasks.set_drain(Some(drain));
        }
        let must_restart = desired.redelivery.invalidates(&self.redelivery_config, &self.layout);
        if must_restart {
            // The final commit may abort, and this is then asked again.
            self.desired.mark_changed();
        }
        must_restart
    }

    async fn shut_down(&mut self) -> Result<()> {
        self.commit_completed(&self.tasks.list_tasks()).await?;
        self.record_passes(true);
        self.record_replay_positions();
        match self.writer.stop_reason.take() {
            None => Ok(()),
            Some(StopReason::Paused(reason)) => Err(WorkerExit::Paused(reason)),
            Some(StopReason::Record { position, reason }) => {
                Err(WorkerExit::Stopped { position: self.name_position(position), reason })
            }
        }
    }

    fn receive_input(&mut self) -> Result<InputState> {
        loop {
            let now = now_ms();
            if self.batch_index == self.batch.len() {
                if self.has_keyed_steps() && !self.run_state(now)? {
                    return Ok(InputState::Blocked);
                }
                let changes = self.tasks.plan_fetch(now);
                self.fetcher.unassign(&changes.unassign)?;
                self.fetcher.assign(&changes.assign)?;
                if self.writer.is_full() || !self.tasks.can_fetch(now) {
                    return Ok(InputState::Blocked);
                }
                self.batch_index = 0;
                self.fetcher.fetch(&mut self.batch, MAX_FETCH_RECORDS, Duration::ZERO)?;
                if self.batch.is_empty() {
                    return Ok(InputState::Exhausted);
                }
                self.last_fetch_at = Instant::now();
            }
            self.validator.set_time(now);
            if !self.has_waiting_steps() {
                self.writer.sink.start_timer();
            }
            let decodable_end = self.resolve_schemas();
            while self.batch_index < self.batch.len() {
                // Before any return, since each search for missing schemas allocates too.
                if self.arena.used_bytes() > MAX_ARENA_BYTES {
                    self.arena.reset();
                }
                if self.batch_index == decodable_end || self.writer.is_full() {
                    return Ok(InputState::Blocked);
                }
                let fetched = self.batch.get(self.batch_index, self.arena.bump());
                self.batch_index += 1;
                self.tasks.receive(&fetched, now, &self.arena, &mut self.writer)?;
            }
            if self.pending_commit.is_some() || self.tasks.has_active_tasks() || self.writer.progress.is_empty() {
                return Ok(InputState::MayHaveMore);
            }
        }
    }

    /// Returns `false` if timers and batches have filled the transaction.
    fn run_state(&mut self, now_ms: i64) -> Result<bool> {
        self.validator.set_time(now_ms);
        if !self.has_waiting_steps() {
            self.writer.sink.start_timer();
        }
        self.tasks.run_state(&mut self.arena, &mut self.writer)
    }

    /// Whether the worker is sure enough that it still owns its partitions.
    pub(super) fn may_start_calls(&self) -> bool {
        Instant::now() >= self.calls_allowed_at && self.last_group_poll_at.elapsed() < GROUP_LEASE
    }

    /// Starts and polls executions without waiting. Returns whether it stopped only because its time was up.
    fn run_executions(&mut self) -> bool {
        if !self.tasks.has_active_tasks() {
            return false;
        }
        let started_at = Instant::now();
        let may_start = self.may_start_calls();
        while started_at.elapsed() < EXECUTION_SLICE {
            let now = now_ms();
            self.validator.set_time(now);
            // Each execution is polled before the next starts, so that the memory budget knows what it has allocated.
            if let Some(completion) = self.executor.next_completion().now_or_never() {
                self.tasks.complete(completion, now_ms());
            } else if may_start
                && self.executor.has_capacity()
                && let Some(execution) = self.tasks.start_execution(now)
            {
                self.executor.start(execution);
            } else {
                return false;
            }
        }
        true
    }

    pub(super) fn settle_tasks(&mut self) -> Result<()> {
        if self.tasks.can_settle() {
            self.validator.set_time(now_ms());
            self.writer.sink.start_timer();
        }
        self.tasks.settle(&mut self.arena, &mut self.writer)
    }

    /// When the next commit is due. `None` while one is in flight, or while records keep coming.
    fn get_commit_time(&mut self, input: InputState) -> Result<Option<Instant>> {
        let now = Instant::now();
        if self.pending_commit.is_some() {
            return Ok(None);
        }
        if self.has_waiting_steps() {
            let buffered_count = self.tasks.get_buffered_count() as u64;
            let interval = match self.tasks.can_settle() {
                true if buffered_count < BACKLOG_RECORDS || self.tasks.is_memory_scarce() => Duration::ZERO,
                true => WAITING_COMMIT_INTERVAL,
                false if self.writer.is_full() => Duration::ZERO,
                false if buffered_count == 0 || self.tasks.has_key_scans() => return Ok(Some(now)),
                false => BUSY_POLL_INTERVAL,
            };
            let ready_at = self.writer.sink.get_producer().get_ready_time().unwrap_or(now);
            return Ok(Some(ready_at.max(self.last_commit_at + interval)));
        }
        let is_empty = self.writer.progress.is_empty();
        Ok(match input {
            _ if self.writer.is_full() || self.tasks.has_key_scans() => Some(now),
            InputState::MayHaveMore if !is_empty => None,
            // In light traffic a transaction takes only what has arrived. A distant broker is slow to answer a fetch,
            // but a commit costs several round trips.
            InputState::Exhausted if !is_empty && self.count_unfetched()? >= BACKLOG_RECORDS => {
                Some(self.last_fetch_at + self.last_commit_duration.clamp(MIN_FETCH_WAIT, MAX_TRANSACTION_DURATION))
            }
            _ => Some(now),
        })
    }

    fn count_unfetched(&mut self) -> Result<u64> {
        Ok(self.fetcher.get_positions()?.iter().map(|it| it.end.map_or(1, |end| it.next.distance_to(end))).sum())
    }

    async fn wait_for_event(&mut self, commit_at: Option<Instant>) {
        let (now, has_records) = (now_ms(), self.tasks.has_active_tasks() || self.pending_commit.is_some());
        let task_timer = self
            .tasks
            .get_next_timer_ms(now)
            // A timer of a paused partition takes effect only after the batch, and must not make the worker spin.
            .filter(|at_ms| *at_ms > now || !self.is_waiting_for_schema())
            .map(|at_ms| Duration::from_millis(at_ms.saturating_sub(now).max(0) as u64));
        let commit_timer = commit_at.map(|at| at.saturating_duration_since(Instant::now()));
        // Timers and idleness follow the clock.
        let poll_interval = if has_records || self.has_keyed_steps() { BUSY_POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
        let timeout = task_timer.into_iter().chain(commit_timer).fold(poll_interval, Duration::min);
        let (mut is_stopping, mut desired) = (self.config.is_stopping.clone(), self.desired.clone());
        let idle_since = Instant::now();
        tokio::select! {
            () = self.wakeup.notified() => {}
            completion = self.executor.next_completion() => self.tasks.complete(completion, now_ms()),
            () = tokio::time::sleep(timeout) => {}
            Ok(_) = is_stopping.wait_for(|is_stopping| *is_stopping) => {}
            Ok(()) = desired.changed() => {}
        }
        self.idle_duration += idle_since.elapsed();
    }
}
