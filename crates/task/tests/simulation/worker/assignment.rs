//! Creates and drops tasks as the group assigns and revokes partitions.

use bumpalo::Bump;
use catchment_record::{Offset, TopicPartition};
use catchment_task::TaskPosition;

use super::{Cluster, Result, Worker};
use crate::events::log_event;
use crate::group::GroupEvent;
use crate::injection::{PlantedBug, draw_bool};
use crate::stage::INPUT_TOPICS;

/// How often a committed offset has lost its metadata, as after a reset with Kafka's own tools.
const METADATA_LOSS_RATE: f32 = 0.2;

impl Worker {
    /// No transaction may be open, and no commit in flight.
    pub(super) fn poll_group(&mut self, cluster: &mut Cluster) -> Result<()> {
        loop {
            let revoked = std::mem::take(&mut self.revoking);
            self.drop_tasks(&revoked);
            cluster.inject_crash()?;
            let unstable = cluster.broker.list_unstable_tasks();
            match cluster.broker.group.poll(self.index, |task| !unstable.contains(&task)) {
                None => return Ok(()),
                Some(GroupEvent::Assigned(tasks)) => {
                    self.discard_batch();
                    tasks.into_iter().for_each(|task| self.create_task(task, cluster));
                }
                Some(GroupEvent::Revoked(tasks)) => {
                    log_event!(Revoked, "worker {}, {tasks:?}", self.index);
                    self.revoking = tasks;
                    return self.start_revocation(cluster);
                }
                Some(GroupEvent::Lost) => {
                    self.discard_uncommitted(cluster);
                    self.revoking = self.tasks.list_tasks();
                }
            }
        }
    }

    fn drop_tasks(&mut self, tasks: &[TopicPartition]) {
        if !tasks.is_empty() {
            self.discard_batch();
            self.executor.cancel(|task| tasks.contains(&task));
            self.tasks.revoke(tasks);
            self.epochs.retain(|task, _| !tasks.contains(task));
        }
    }

    fn create_task(&mut self, task: TopicPartition, cluster: &mut Cluster) {
        let (config, broker) = (&self.scenario.config, &mut cluster.broker);
        let committed = broker.committed.get(&task).cloned();
        let start = committed.clone().filter(|_| !draw_bool(METADATA_LOSS_RATE)).unwrap_or_else(|| {
            let name = (INPUT_TOPICS[task.topic_index], task.partition);
            let find_checkpoint = |index| broker.find_checkpoint(config.get_redelivery_partition(task, index), name);
            let redeliveries: Vec<_> = (0..=config.get_replay_index()).map(find_checkpoint).collect();
            if redeliveries.iter().any(|offset| offset.0 > 0) {
                log_event!(RestoredFromCheckpoints, "{task:?}");
            }
            TaskPosition {
                event_time_ms: None,
                input: committed.as_ref().map_or(Offset(0), |it| it.input),
                redeliveries,
            }
        });
        log_event!(Assigned, "worker {}, {task:?} at {start:?}", self.index);
        let is_recorded = committed.as_ref() == Some(&start);
        if self.context.has_key_order() && cluster.planted_bug != Some(PlantedBug::SkipRetryScan) {
            let (starts, arena) = ([(task, start.clone())].into(), Bump::new());
            for source in (0..config.get_replay_index()).map(|index| config.get_redelivery_partition(task, index)) {
                let records = broker.get_log(source).read_from(Offset(0), &arena);
                records.for_each(|fetched| self.tasks.restore_retry(&fetched, &starts));
            }
        }
        self.tasks.assign(task, start, is_recorded);
        self.start_epoch(task, cluster);
    }
}
