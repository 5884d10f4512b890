//! What a task commits and records of its retries and replays, besides their checkpoints.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use catchment_broker::{CommittedOffset, Error, scan_topic};
use catchment_control::{CommittedTask, LazyTable, PositionRows, RedeliveryPosition};
use catchment_plan::Order;
use catchment_record::{FetchedRecord, Offset, TopicPartition};
use catchment_task::{InputKind, RedeliveryTopic, TaskPosition, TransactionProgress};

use super::config::Result;
use super::state::{ROW_BACKOFF, Worker};
use crate::warnings::WarningKind;

/// How often positions in the replay topic are recorded while records keep settling.
const RECORD_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct RedeliveryProgress {
    /// By task and redelivery topic index: the committed [`RedeliveryPosition::waiting_count`].
    waiting_counts: BTreeMap<(TopicPartition, usize), i64>,
    /// By task: the committed [`CommittedTask::get_dropped_count`].
    dropped_counts: BTreeMap<TopicPartition, u64>,
    /// The committed positions in the replay topic that the control topic lacks.
    unrecorded_replays: BTreeMap<TopicPartition, Offset>,
    recorded_at: Option<Instant>,
}

impl Worker {
    /// Where each of `partitions` resumes in each retry and replay topic that it reads.
    pub(super) fn restore_redeliveries(
        &mut self,
        partitions: &[(TopicPartition, Option<CommittedOffset>)],
        table: &mut LazyTable<'_>,
    ) -> Result<Vec<Vec<Offset>>> {
        let stage = self.config.context.stage();
        if stage.source.is_some() && self.config.input_kind == InputKind::Original {
            return Ok(vec![Vec::new(); partitions.len()]);
        }
        let describe = |(task, committed): &(TopicPartition, Option<CommittedOffset>)| CommittedTask {
            topic: self.task_context.get_topic_name(task.topic_index).to_owned(),
            partition: task.partition,
            committed: committed.clone(),
        };
        let tasks: Vec<_> = partitions.iter().map(describe).collect();
        let restored = self.layout.restore_positions(table, stage, &tasks)?;
        for (((task, _), committed), positions) in partitions.iter().zip(&tasks).zip(&restored) {
            self.redeliveries.dropped_counts.insert(*task, committed.get_dropped_count());
            let counts = positions.iter().enumerate().map(|(index, it)| ((*task, index), it.waiting_count));
            self.redeliveries.waiting_counts.extend(counts);
        }
        let mut epochs = Vec::new();
        for ((task, _), positions) in partitions.iter().zip(&restored) {
            for (index, position) in positions.iter().enumerate() {
                let source = match self.config.input_kind {
                    InputKind::Original => self.task_context.get_redelivery_partition(*task, index),
                    InputKind::Redelivery => *task,
                };
                epochs.push((source, position.next, position.leader_epoch));
            }
        }
        self.fetcher.restore_leader_epochs(&epochs)?;
        Ok(restored.iter().map(|positions| positions.iter().map(|position| position.next).collect()).collect())
    }

    /// Finds the keys that wait, from the records that the tasks of `starts` have yet to settle.
    pub(super) fn restore_key_order(&mut self, starts: &BTreeMap<TopicPartition, TaskPosition>) -> Result<()> {
        if starts.is_empty() || !self.task_context.has_key_order() {
            return Ok(());
        }
        let (broker, stage) = (&*self.config.context.broker, self.config.context.stage());
        let is_needed = |it: &RedeliveryTopic| it.retry_index.is_some() || stage.order == Order::Strict;
        for (index, redelivery) in self.layout.topics.iter().enumerate().filter(|(_, it)| is_needed(it)) {
            let mut ranges = broker.list_offsets(&redelivery.topic)?;
            let first_offsets: Vec<_> =
                ranges.iter_mut().map(|range| std::mem::replace(&mut range.start, range.end)).collect();
            for (task, start) in starts {
                let partition = redelivery.get_partition(task.partition).index();
                let missing = || format!("\"{}\" has no partition {partition} yet", redelivery.topic.name);
                let range = ranges.get_mut(partition).ok_or_else(|| Error::Unavailable(missing()))?;
                // The fetcher reports a position before the first offset, and the stage then stops.
                range.start = range.start.min(start.redeliveries[index].max(first_offsets[partition]));
                if redelivery.retry_index.is_none() {
                    self.tasks.restore_replay_end(*task, range.end);
                }
            }
            if redelivery.retry_index.is_some() {
                let topic_index = self.task_context.input_count() + index;
                scan_topic(broker, &redelivery.topic, &ranges, |fetched| {
                    let source = TopicPartition::new(topic_index, fetched.source.partition);
                    self.tasks.restore_retry(&FetchedRecord { source, ..fetched }, starts);
                    Ok::<_, Error>(())
                })
                .map_err(Error::retry_if_out_of_range)?;
            }
        }
        Ok(())
    }

    /// The words of the offset metadata that commit `offsets` with the open transaction.
    pub(super) fn encode_redeliveries(&self, task: TopicPartition, offsets: &[Offset]) -> Vec<String> {
        let counts = [&self.redeliveries.waiting_counts, &self.writer.progress.redelivery_changes];
        let mut words = self.layout.encode_positions(offsets.iter().enumerate().map(|(index, &next)| {
            let waiting_count = counts.iter().filter_map(|counts| counts.get(&(task, index))).sum::<i64>().max(0);
            let source = self.task_context.get_redelivery_partition(task, index);
            RedeliveryPosition { next, waiting_count, leader_epoch: self.fetcher.get_leader_epoch(source, next) }
        }));
        let counts = [&self.redeliveries.dropped_counts, &self.writer.progress.dropped_replays];
        words.extend(CommittedTask::encode_dropped_count(counts.iter().filter_map(|counts| counts.get(&task)).sum()));
        words
    }

    /// Takes the changes of a transaction that has committed `positions`.
    pub(super) fn confirm_redeliveries(
        &mut self,
        positions: &[(TopicPartition, TaskPosition)],
        progress: &TransactionProgress,
    ) {
        for (task, count) in &progress.dropped_replays {
            *self.redeliveries.dropped_counts.entry(*task).or_default() += count;
        }
        for (&(task, index), change) in &progress.redelivery_changes {
            let count = self.redeliveries.waiting_counts.entry((task, index)).or_default();
            *count = (*count + change).max(0);
            if self.layout.topics[index].retry_index.is_none()
                && let Some((_, position)) = positions.iter().find(|(id, _)| *id == task)
            {
                let next = position.redeliveries.get(index).unwrap_or(&position.input);
                self.redeliveries.unrecorded_replays.insert(task, *next);
            }
        }
        // The commit that follows a task's last replay only moves past its checkpoint.
        let is_due = self.redeliveries.recorded_at.is_none_or(|at| at.elapsed() >= RECORD_INTERVAL);
        if (is_due || progress.record_count == 0) && Instant::now() >= self.rows_allowed_at {
            self.record_replay_positions();
        }
    }

    /// The positions then outlast the deletion of both the replay topic and the group's offsets.
    pub(super) fn record_replay_positions(&mut self) {
        let Some(replay) = self.layout.topics.iter().find(|it| it.retry_index.is_none()) else { return };
        while let Some((&task, &next)) = self.redeliveries.unrecorded_replays.first_key_value() {
            let (context, input) = (&self.config.context, self.task_context.get_topic_name(task.topic_index));
            let rows = PositionRows::new(&replay.topic.name, replay.topic.id, (input, task.partition));
            self.redeliveries.recorded_at = Some(Instant::now());
            if let Err(error) = rows.record_position(&context.control(), next) {
                self.rows_allowed_at = Instant::now() + ROW_BACKOFF;
                let message = format!("cannot record the settled replays: {error}");
                return context.set_warning(WarningKind::Replays, Some(message));
            }
            context.set_warning(WarningKind::Replays, None);
            self.redeliveries.unrecorded_replays.remove(&task);
        }
    }
}
