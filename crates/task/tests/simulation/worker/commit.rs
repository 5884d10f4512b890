//! Begins, commits and aborts transactions.

use futures_util::FutureExt;

use super::output::WorkerError;
use super::{Cluster, Phase, Result, Worker};
use crate::broker::{CommitResult, Transaction};
use crate::events::{get_time_ms, log_event};
use crate::injection::PlantedBug;

/// How long running executions may take before a revocation or an abort cancels them.
const EXECUTION_GRACE_PERIOD_MS: i64 = 5000;

impl Worker {
    /// Returns `false` if a revocation has begun instead.
    pub(super) fn open_transaction(&mut self, cluster: &mut Cluster) -> Result<bool> {
        self.poll_group(cluster)?;
        if !matches!(self.phase, Phase::Running) {
            return Ok(false);
        }
        self.open_sink();
        Ok(true)
    }

    fn open_sink(&mut self) {
        let sink = &mut self.writer.sink;
        if !std::mem::replace(&mut sink.is_open, true) && !sink.transaction.effects.is_empty() {
            log_event!(OutputsStaged, "worker {}, {:?}", self.index, sink.transaction.effects);
        }
    }

    /// Returns whether there was anything to commit.
    pub(super) fn start_commit(&mut self, cluster: &mut Cluster) -> Result<bool> {
        if self.batch_index == self.batch.len() || cluster.has_bug(PlantedBug::AdvancePastUnreceivedRecords) {
            self.fetcher.positions.iter().for_each(|(source, next)| self.tasks.advance(*source, *next));
        }
        let writer = &mut self.writer;
        let positions = self.tasks.prepare_commit(get_time_ms(), |index, partition, checkpoint| {
            writer.write_checkpoint(index, partition, checkpoint)
        })?;
        let (progress, transaction) = (self.writer.take_progress(), self.writer.sink.take_transaction());
        if positions.is_empty() && progress.record_count == 0 {
            return Ok(false);
        }
        cluster.inject_crash()?;
        // Only the offsets of a transaction are fenced by the generation.
        let is_fenced = !positions.is_empty() && !cluster.has_bug(PlantedBug::CommitWithoutGeneration);
        if is_fenced && !cluster.broker.group.check_generation(self.index) {
            return Err(WorkerError::TransactionAbortable);
        }
        self.pending_commit = Some(positions.clone());
        let transaction = Transaction { positions, dropped_count: progress.counts.dropped, ..transaction };
        cluster.broker.start_commit(self.index, transaction);
        Ok(true)
    }

    pub(super) fn poll_commit(&mut self, cluster: &mut Cluster) -> Result<()> {
        if self.pending_commit.is_none() {
            return Ok(());
        }
        cluster.inject_crash()?;
        match cluster.broker.take_result(self.index) {
            None => {}
            Some(CommitResult::Committed) => self.tasks.confirm_commit(self.pending_commit.take().unwrap()),
            Some(CommitResult::Aborted) => return Err(WorkerError::TransactionAbortable),
            Some(CommitResult::Unknown) => return Err(WorkerError::Fatal),
        }
        Ok(())
    }

    fn collect_completions(&mut self) {
        while let Some(completion) = self.executor.next_completion().now_or_never() {
            self.tasks.complete(completion, get_time_ms());
        }
    }

    fn commit_completed(&mut self, cluster: &mut Cluster) -> Result<()> {
        self.open_sink();
        self.settle_tasks()?;
        self.start_commit(cluster).map(drop)
    }

    pub(super) fn start_revocation(&mut self, cluster: &mut Cluster) -> Result<()> {
        self.phase = Phase::Revoking { deadline_ms: get_time_ms() + EXECUTION_GRACE_PERIOD_MS };
        self.commit_completed(cluster)
    }

    pub(super) fn continue_revocation(&mut self, deadline_ms: i64, cluster: &mut Cluster) -> Result<()> {
        self.poll_commit(cluster)?;
        if self.pending_commit.is_some() {
            return Ok(());
        }
        let is_running = self.executor.is_running_any(|task| self.revoking.contains(&task));
        if self.tasks.can_settle() || (is_running && get_time_ms() < deadline_ms) {
            self.collect_completions();
            return self.commit_completed(cluster);
        }
        self.phase = Phase::Running;
        self.poll_group(cluster)
    }

    pub(super) fn discard_uncommitted(&mut self, cluster: &Cluster) {
        self.writer.take_progress();
        self.pending_commit = None;
        self.discard_batch();
        if self.writer.sink.is_open || !cluster.has_bug(PlantedBug::KeepStagedOutputsOnAbort) {
            self.writer.sink.take_transaction();
        }
    }

    pub(super) fn start_abort(&mut self, cluster: &Cluster) {
        self.discard_uncommitted(cluster);
        self.phase = Phase::Aborting { deadline_ms: get_time_ms() + EXECUTION_GRACE_PERIOD_MS };
    }

    pub(super) fn continue_abort(&mut self, deadline_ms: i64, cluster: &mut Cluster) -> Result<()> {
        self.collect_completions();
        if self.executor.running_count() > 0 && get_time_ms() < deadline_ms {
            return Ok(());
        }
        log_event!(Rewound, "worker {}", self.index);
        self.executor.cancel(|_| true);
        self.tasks.rewind();
        self.tasks.list_tasks().into_iter().for_each(|task| self.start_epoch(task, cluster));
        self.phase = Phase::Running;
        self.poll_group(cluster)
    }
}
