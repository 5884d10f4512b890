//! Reports a worker's lag, delay and outages to its stage's status.

use std::time::{Duration, Instant};

use catchment_control::HeldRecord;
use catchment_record::now_ms;
use catchment_task::{InputKind, Outage, TransactionProgress};

use super::state::Worker;
use crate::status::WorkerActivity;

const OUTAGE_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// A heartbeat names no more held records than this for each worker.
const MAX_REPORTED_HELD: usize = 100;

impl Worker {
    /// `committed` is the transaction that has just committed, or `None` where there was nothing to commit.
    pub(super) fn report_progress(&mut self, committed: Option<&TransactionProgress>) {
        // Until a partition's first fetch has been answered, it must not look caught up.
        let get_lag = |(task, committed): (_, catchment_record::Offset)| {
            let end = self.tasks.find_end_offset(task).or(self.high_watermarks.get(&task).copied());
            (task, end.map_or(1, |end| committed.distance_to(end)))
        };
        let lags: Vec<_> = self.tasks.list_committed().map(get_lag).collect();
        let restoring_count = self.state.restores.iter_remaining().count() as u64;
        let lag = lags.iter().map(|(_, lag)| lag).sum::<u64>() + restoring_count;
        let busy_duration = self.started_at.elapsed().saturating_sub(self.idle_duration);
        let activity = WorkerActivity { busy_duration, task_count: lags.len() };
        self.partition_lag.update(lags, &self.task_context);
        let oldest = committed
            .and_then(|progress| progress.oldest_timestamp)
            .into_iter()
            .chain(self.tasks.get_oldest_timestamp());
        let delay =
            oldest.min().map(|timestamp| Duration::from_millis(now_ms().saturating_sub(timestamp).max(0) as u64));
        let has_settled = committed.is_some_and(|progress| progress.record_count > 0);
        let status = &self.config.context.status;
        status.set_activity(self.config.index, activity);
        status.set_lag(self.config.index, lag, delay);
        // Finding nothing proves no recovery while there is a backlog that has yet to be fetched.
        if self.has_joined
            && !self.has_outage
            && (has_settled || lag == 0 || self.config.input_kind == InputKind::Redelivery)
        {
            status.set_running(self.config.index, has_settled);
        }
    }

    pub(super) fn check_outages(&mut self) {
        let schema_outage = self.find_schema_outage();
        let is_relevant = self.has_outage || self.tasks.has_active_tasks() || schema_outage.is_some();
        if !is_relevant || self.last_outage_check_at.elapsed() < OUTAGE_CHECK_INTERVAL {
            return;
        }
        self.last_outage_check_at = Instant::now();
        let outages = self.tasks.update_outages(now_ms()).iter().take(MAX_REPORTED_HELD).cloned().collect::<Vec<_>>();
        let to_held = |it: Outage| HeldRecord { position: self.name_position(it.position), cause: it.description };
        let held: Vec<_> = schema_outage.into_iter().chain(outages.into_iter().map(to_held)).collect();
        let (status, had_outage) =
            (&self.config.context.status, std::mem::replace(&mut self.has_outage, !held.is_empty()));
        match held.first() {
            Some(HeldRecord { position, cause }) => {
                let cause = format!(
                    "no record gets past {cause}. The first that waits is {position}; if that record is bad, \
                     `catchment resume --skip` faults it"
                );
                status.set_waiting(self.config.index, cause, held);
            }
            None if had_outage => status.set_running(self.config.index, true),
            None => {}
        }
    }
}
