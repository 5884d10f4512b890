//! One iteration: fetch, hand records to the tasks, run their executions, and perhaps commit.

use std::ops::ControlFlow;

use catchment_processors::ExecutionMonitor;
use catchment_record::{FetchedRecord, Record};
use catchment_task::{Execution, OutcomeSink, RetryMetadata};
use futures_util::FutureExt;

use super::output::WorkerError;
use super::{Cluster, Phase, Result, Worker};
use crate::events::{get_time_ms, log_event};
use crate::injection::{PlantedBug, choose_one, draw_bool};
use crate::scenario::{StageKind, parse_record_id};
use crate::service::{self, Delivery};

impl Worker {
    /// Returns `Break` if the worker has crashed or must restart.
    pub fn run_iteration(&mut self, cluster: &mut Cluster) -> ControlFlow<()> {
        service::set_calling_worker(self.index);
        self.validator.set_time(get_time_ms());
        self.context.set_skipped(cluster.skipped.clone());
        self.writer.sink.send_error_rate = cluster.failure_rates.send_error;
        let result = match self.phase {
            Phase::Running => self.advance(cluster),
            Phase::Revoking { deadline_ms } => self.continue_revocation(deadline_ms, cluster),
            Phase::Aborting { deadline_ms } => self.continue_abort(deadline_ms, cluster),
        };
        match result {
            Ok(()) => {}
            Err(WorkerError::TransactionAbortable) => self.start_abort(cluster),
            Err(WorkerError::Fatal) => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn advance(&mut self, cluster: &mut Cluster) -> Result<()> {
        self.poll_commit(cluster)?;
        let is_synchronous = self.scenario.config.stage_kind == StageKind::Synchronous;
        if is_synchronous
            && self.pending_commit.is_none()
            && !(self.writer.sink.is_open && self.writer.progress.record_count > 0)
            && !self.open_transaction(cluster)?
        {
            return Ok(());
        }
        self.receive_input(cluster)?;
        self.run_executions();
        self.outages = self.tasks.update_outages(get_time_ms()).to_vec();
        if is_synchronous && self.writer.sink.is_open {
            self.settle_tasks()?;
        }
        // The real worker's timers allow a commit in any iteration.
        if self.pending_commit.is_some() || draw_bool(0.3) {
            return Ok(());
        }
        if !is_synchronous {
            if !self.open_transaction(cluster)? {
                return Ok(());
            }
            self.settle_tasks()?;
        }
        if !self.start_commit(cluster)? {
            self.run_key_scan(cluster);
        }
        Ok(())
    }

    fn receive_input(&mut self, cluster: &mut Cluster) -> Result<()> {
        let now_ms = get_time_ms();
        if self.batch_index == self.batch.len() {
            self.fetcher.apply_changes(self.tasks.plan_fetch(now_ms));
            if self.tasks.is_memory_scarce() {
                log_event!(MemoryExhausted, "worker {}", self.index);
                if cluster.has_bug(PlantedBug::NeverFetchOverBudget) {
                    return Ok(());
                }
            }
            if self.writer.is_full() || !self.tasks.can_fetch(now_ms) {
                return Ok(());
            }
            cluster.inject_crash()?;
            self.batch_index = 0;
            self.fetcher.fetch(&mut cluster.broker, &mut self.batch, self.scenario.config.max_fetch_records);
        }
        while self.batch_index < self.batch.len() && !self.writer.is_full() {
            self.arena.reset();
            let fetched = self.batch.get(self.batch_index, self.arena.bump());
            self.batch_index += 1;
            if self.epochs.contains_key(&fetched.source)
                && self.last_received.insert(fetched.source, fetched.offset) >= Some(fetched.offset)
            {
                log_event!(EvictedRecordsRefetched, "worker {}, from offset {}", self.index, fetched.offset);
            }
            self.register_fetched(&fetched);
            self.tasks.receive(&fetched, now_ms, &self.arena, &mut self.writer)?;
        }
        Ok(())
    }

    fn run_executions(&mut self) {
        if !self.tasks.has_active_tasks() {
            return;
        }
        // The real worker stops when its time slice ends.
        for _ in 0..choose_one(&[3, 1000, 1000]) {
            if let Some(completion) = self.executor.next_completion().now_or_never() {
                self.tasks.complete(completion, get_time_ms());
            } else if self.executor.running_count() < self.scenario.config.max_running_executions
                && let Some(execution) = self.tasks.start_execution(get_time_ms())
            {
                self.register_execution(&execution);
                self.executor.start(execution);
            } else {
                return;
            }
        }
    }

    pub(super) fn settle_tasks(&mut self) -> Result<()> {
        self.tasks.settle(&mut self.arena, &mut self.writer)
    }

    /// A synchronous stage runs its steps as it receives a record, with no execution.
    fn register_fetched(&self, fetched: &FetchedRecord<'_>) {
        if self.scenario.config.stage_kind == StageKind::Synchronous {
            let retry = RetryMetadata::unwrap(&fetched.record).map(|(retry, _)| retry);
            self.register_delivery(&fetched.record, retry.as_ref());
        }
    }

    fn register_execution(&self, execution: &Execution) {
        let record = execution.get_record(self.arena.bump());
        if execution.monitor.get_probed_step().is_some() {
            log_event!(CacheProbed, "worker {}, offset {}", self.index, record.offset);
        }
        self.register_delivery(&record.input.record, record.retry.as_ref());
    }

    /// Checkpoints, and the records of other workers' tasks, are ignored.
    fn register_delivery(&self, record: &Record<'_>, retry: Option<&RetryMetadata<'_>>) {
        let Some(id) = parse_record_id(record.value) else { return };
        let task = self.scenario.records[id].task;
        let Some(&epoch) = self.epochs.get(&task) else { return };
        let (attempt, retry_count, due_ms) = retry.map_or((1, 0, 0), |it| (it.attempt, it.retry_count, it.due_ms));
        let delivery = Delivery { worker: self.index, epoch, attempt, retry_count, due_ms };
        service::register_delivery(id, delivery);
    }
}
