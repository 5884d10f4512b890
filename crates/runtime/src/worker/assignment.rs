//! Creates and drops tasks as the group assigns and revokes partitions.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use catchment_broker::{CommittedOffset, Error, GroupEvent};
use catchment_control::LazyTable;
use catchment_record::{Offset, Topic, TopicPartition};
use catchment_state::StateStore;
use catchment_task::{InputKind, TaskPosition};

use super::config::Result;
use super::passes::PassLookups;
use super::state::Worker;
use super::stateful::decode_event_time;

/// A worker that was frozen for this long may have been evicted without knowing it yet.
const SUSPICIOUS_POLL_GAP: Duration = Duration::from_secs(3);
/// Enough for a few heartbeats of the group protocol.
const EVICTION_NOTICE_DELAY: Duration = Duration::from_millis(1500);

impl Worker {
    /// No transaction may be open, and no commit in flight.
    pub(super) async fn poll_group(&mut self) -> Result<()> {
        loop {
            // The next poll gives these partitions up, also where their last commit has failed.
            let revoked = std::mem::take(&mut self.revoking);
            self.drop_tasks(&revoked);
            let event = self.member.poll()?;
            let now = Instant::now();
            if now - std::mem::replace(&mut self.last_group_poll_at, now) > SUSPICIOUS_POLL_GAP
                && self.has_waiting_steps()
            {
                self.calls_allowed_at = now + EVICTION_NOTICE_DELAY;
            }
            match event {
                None => {
                    self.activate_restored_tasks()?;
                    return self.record_begun_partitions().await;
                }
                Some(GroupEvent::Assigned(partitions)) => self.create_tasks(partitions)?,
                Some(GroupEvent::Revoked(partitions)) => {
                    self.revoking.clone_from(&partitions);
                    self.commit_completed(&partitions).await?;
                }
                Some(GroupEvent::Lost) => {
                    self.discard_uncommitted()?;
                    self.revoking = self.tasks.list_tasks();
                    self.revoking.extend(self.state.restores.iter_remaining().map(|(task, _)| task));
                }
            }
        }
    }

    /// Whether this worker's first partition decides who maintains the stage's retry and replay topics.
    pub(super) fn set_maintainer(&self, tasks: &[TopicPartition], is_maintainer: bool) {
        let reads_redeliveries =
            self.config.context.stage().source.is_none() || self.config.input_kind == InputKind::Redelivery;
        if reads_redeliveries && tasks.contains(&TopicPartition::default()) {
            self.config.context.is_maintainer.store(is_maintainer, Ordering::Relaxed);
        }
    }

    fn drop_tasks(&mut self, tasks: &[TopicPartition]) {
        if !tasks.is_empty() {
            self.discard_batch();
            self.executor.cancel(|task| tasks.contains(&task));
            self.tasks.revoke(tasks);
            self.state.restores.cancel(tasks);
            self.high_watermarks.retain(|task, _| !tasks.contains(task));
            self.set_maintainer(tasks, false);
        }
    }

    fn create_tasks(&mut self, partitions: Vec<(TopicPartition, Option<CommittedOffset>)>) -> Result<()> {
        let context = std::sync::Arc::clone(&self.config.context);
        if !partitions.is_empty() {
            self.discard_batch();
        }
        let control = context.control();
        let mut table = LazyTable::new(&control);
        let redelivery_positions = self.restore_redeliveries(&partitions, &mut table)?;
        let (mut ranges_by_topic, mut starts) = (HashMap::new(), Vec::new());
        for ((task, committed), mut redeliveries) in partitions.iter().zip(redelivery_positions) {
            let input = match committed {
                _ if self.config.input_kind == InputKind::Redelivery => redeliveries.remove(0),
                Some(committed) => committed.offset,
                None => self.find_start_offset(*task, &mut ranges_by_topic)?,
            };
            let event_time_ms = committed.as_ref().and_then(decode_event_time).filter(|_| self.has_keyed_steps());
            starts.push((*task, TaskPosition { input, redeliveries, event_time_ms }, committed.as_ref()));
        }
        if self.config.input_kind == InputKind::Original {
            let epochs = starts.iter().map(|(task, start, it)| (*task, start.input, it.and_then(|it| it.leader_epoch)));
            self.fetcher.restore_leader_epochs(&epochs.collect::<Vec<_>>())?;
        }
        let (mut lookups, mut tasks) = (PassLookups::new(table), Vec::new());
        for (task, start, committed) in starts {
            self.assign_pass(task, committed, start.input, &mut lookups)?;
            let is_recorded = committed == Some(&self.encode_position(task, &start));
            tracing::debug!(stage = context.stage().name, partition = task.partition.0, "assigned a partition");
            tasks.push((task, start, is_recorded));
        }
        self.restore_key_order(&tasks.iter().map(|(task, start, _)| (*task, start.clone())).collect())?;
        self.start_tasks(tasks)?;
        self.set_maintainer(&partitions.iter().map(|(task, _)| *task).collect::<Vec<_>>(), true);
        if !std::mem::replace(&mut self.has_joined, true) {
            context.status.set_joined(self.config.index);
        }
        Ok(())
    }

    /// `stores` are those of a task in a stage with keyed steps.
    pub(super) fn activate_task(
        &mut self,
        task: TopicPartition,
        start: TaskPosition,
        is_recorded: bool,
        stores: Vec<StateStore>,
    ) -> Result<()> {
        match self.has_keyed_steps() {
            true => self.tasks.assign_with_state(task, start, is_recorded, stores)?,
            false => self.tasks.assign(task, start, is_recorded),
        }
        let has_begun = self.desired.borrow().has_begun(&self.input_topics[task.topic_index], task.partition);
        self.unrecorded_tasks.extend((!has_begun && self.config.context.stage().source.is_none()).then_some(task));
        Ok(())
    }

    /// Where a partition starts if the group has no offset on it.
    fn find_start_offset(
        &self,
        task: TopicPartition,
        cache: &mut HashMap<usize, Vec<std::ops::Range<Offset>>>,
    ) -> Result<Offset> {
        let (context, index) = (&self.config.context, task.partition.index());
        let Topic { name: topic, id, .. } = &self.input_topics[task.topic_index];
        if cache.get(&task.topic_index).is_none_or(|ranges| ranges.len() <= index) {
            cache.insert(task.topic_index, context.broker.list_offsets(&context.broker.require_topic(topic)?)?);
        }
        let missing =
            || Error::Unavailable(format!("partition {index} of \"{topic}\" is not yet in the broker's metadata"));
        let available = cache[&task.topic_index].get(index).ok_or_else(missing)?;
        let has_begun = self.desired.borrow().has_begun(&self.input_topics[task.topic_index], task.partition);
        let known_id = self.desired.borrow().known_topic_ids.0.get(topic).copied();
        if let Some(known_id) = known_id.filter(|known_id| known_id.conflicts_with(*id) && !has_begun) {
            tracing::warn!(
                stage = context.stage().name,
                "topic \"{topic}\" was recreated: its id was {known_id}, and is {id}. Partition {index} is read from its start"
            );
            return Ok(available.start);
        }
        // Kafka expires the offsets of a group that stays empty, and starting afresh would repeat every record.
        let known_count = self.desired.borrow().known_offsets.0.get(topic).copied().unwrap_or_default();
        if (has_begun || index < known_count) && available.end.0 > 0 {
            return Err(Error::Fatal(format!(
                "its committed offsets on \"{topic}\" expired (offsets.retention.minutes), or the group was \
                 deleted. Choose where to continue with `catchment pause`, then `seek`"
            ))
            .into());
        }
        let registration = &self.config.inputs.registration;
        let is_registered = !registration.start_topic_ids.get(topic).is_some_and(|it| it.conflicts_with(*id));
        let configured = registration.inputs.get(topic).filter(|_| is_registered).and_then(|it| it.get(index));
        Ok(configured.map_or(available.start, |offset| Offset(*offset)))
    }
}
