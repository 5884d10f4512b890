//! How far each task has settled a stage's retry and replay topics.
//!
//! A task commits its positions as the metadata of its input offset, or, in a stage with a source, as plain offsets.
//! Where that is missing or outdated, the furthest of its checkpoints and its rows in the control topic counts.

use std::collections::HashMap;
use std::ops::Range;

use catchment_broker::{Broker, CommittedOffset, Error, Result, scan_topic};
use catchment_plan::Stage;
use catchment_record::{Offset, Partition, Topic};
use catchment_task::{Checkpoint, RetryMetadata};

use crate::committed_task::{CommittedTask, PositionWord, RedeliveryPosition};
use crate::inputs::list_input_topics;
use crate::position_rows::{PositionRows, get_settled};
use crate::redelivery::RedeliveryLayout;
use crate::table::LazyTable;

/// By partition, topic and input partition: the position in each task's last checkpoint.
pub(crate) type Checkpoints = HashMap<(Partition, String, Partition), Offset>;

pub(crate) fn scan_checkpoints(broker: &dyn Broker, topic: &Topic, ranges: &[Range<Offset>]) -> Result<Checkpoints> {
    let mut checkpoints = Checkpoints::new();
    scan_topic(broker, topic, ranges, |fetched| {
        if let Some((Checkpoint { task: (input, partition), next }, topic_id)) = Checkpoint::parse(&fetched.record)
            && !topic_id.conflicts_with(topic.id)
        {
            let latest = checkpoints.entry((fetched.source.partition, input.to_owned(), partition)).or_default();
            *latest = next.max(*latest);
        }
        Ok::<_, Error>(())
    })?;
    Ok(checkpoints)
}

impl RedeliveryLayout {
    fn get_short_name(&self, index: usize) -> &str {
        &self.topics[index].topic.name[self.prefix_length..]
    }

    /// The words of the offset metadata for a task's position in each topic:
    /// `retry.1=NEXT@EPOCH:TOPIC_ID:WAITING:LEADER_EPOCH`.
    pub fn encode_positions(&self, positions: impl Iterator<Item = RedeliveryPosition>) -> Vec<String> {
        let encode = |(index, RedeliveryPosition { next, waiting_count, leader_epoch })| {
            let (name, epoch, id) =
                (self.get_short_name(index), self.layouts[index].epoch, self.topics[index].topic.id);
            let leader_epoch = leader_epoch.map(|epoch| epoch.0.to_string()).unwrap_or_default();
            format!("{name}={next}@{epoch}:{id}:{waiting_count}:{leader_epoch}")
        };
        positions.enumerate().map(encode).collect()
    }

    pub(crate) fn decode_position(&self, index: usize, task: &CommittedTask) -> Option<RedeliveryPosition> {
        if self.has_source {
            let &CommittedOffset { offset, leader_epoch, .. } = task.committed.as_ref()?;
            return Some(RedeliveryPosition { next: offset, waiting_count: 0, leader_epoch });
        }
        let PositionWord { position, epoch, topic_id } = task.find_word(self.get_short_name(index))?;
        (epoch == self.layouts[index].epoch && !topic_id.conflicts_with(self.topics[index].topic.id))
            .then_some(position)
    }

    /// The tasks that read any of these topics.
    pub fn list_tasks(&self, broker: &dyn Broker, stage: &Stage) -> Result<Vec<CommittedTask>> {
        let mut tasks = Vec::new();
        for redelivery in self.topics.iter().filter(|_| self.has_source) {
            tasks.extend(CommittedTask::fetch(broker, &stage.returns_group(), &redelivery.topic)?);
        }
        for name in &list_input_topics(broker, stage)? {
            match broker.describe_topic(name)? {
                Some(topic) => tasks.extend(CommittedTask::fetch(broker, &stage.group, &topic)?),
                // Its step has not run yet, or it has been deleted since it was listed.
                None if stage.is_repartition_topic(name) || stage.reads_by_pattern(name) => {}
                None => return Err(Error::topic_deleted(name)),
            }
        }
        Ok(tasks)
    }

    pub(crate) fn is_reader(&self, index: usize, task: &CommittedTask) -> bool {
        !self.has_source || task.topic == self.topics[index].topic.name
    }

    /// The partition of the `index`th topic that `task` reads.
    pub(crate) fn get_partition(&self, index: usize, task: &CommittedTask) -> Partition {
        if self.has_source { task.partition } else { self.topics[index].get_partition(task.partition) }
    }

    pub(crate) fn get_rows(&self, index: usize, task: &CommittedTask) -> PositionRows {
        let Topic { name, id, .. } = &self.topics[index].topic;
        PositionRows::new(name, *id, task.get_id())
    }

    /// Where each of `tasks` is in the `index`th topic, whose partitions have the offsets `retained`. A position before
    /// those means that records were deleted unread.
    pub(crate) fn find_positions(
        &self,
        table: &mut LazyTable<'_>,
        index: usize,
        retained: &[Range<Offset>],
        tasks: &[&CommittedTask],
    ) -> Result<Vec<RedeliveryPosition>> {
        let decoded: Option<Vec<_>> = tasks.iter().map(|task| self.decode_position(index, task)).collect();
        if let Some(positions) = decoded {
            return Ok(positions);
        }
        let (broker, topic) = (table.control.broker, &self.topics[index].topic);
        let ranges = self.list_live_offsets(broker, index)?;
        let checkpoints = scan_checkpoints(broker, topic, &ranges).map_err(Error::retry_if_out_of_range)?;
        let mut positions = Vec::new();
        for task in tasks {
            let partition = self.get_partition(index, task);
            let missing = || Error::Unavailable(format!("\"{}\" has no partition {partition} yet", topic.name));
            let (retained, live) = retained.iter().zip(&ranges).nth(partition.index()).ok_or_else(missing)?;
            let checkpoint = checkpoints.get(&(partition, task.topic.clone(), task.partition)).copied();
            let mut next = checkpoint.unwrap_or_default().max(self.get_legacy_offset(index, partition));
            // Accepting a truncation changes the epoch, and leaves the position only in a row.
            if next < live.start || self.layouts[index].epoch != 0 {
                let table = table.read()?;
                let settled = get_settled(table, &topic.name, topic.id, partition)?.unwrap_or(retained.start);
                next = next.max(settled).max(self.get_rows(index, task).get_position(table)?);
            }
            let restored = RedeliveryPosition { next: next.min(live.end), ..RedeliveryPosition::default() };
            positions.push(self.decode_position(index, task).unwrap_or(restored));
        }
        if self.topics[index].retry_index.is_some() && !self.has_source {
            self.count_waiting(broker, index, &ranges, tasks, &mut positions).map_err(Error::retry_if_out_of_range)?;
        }
        Ok(positions)
    }

    fn count_waiting(
        &self,
        broker: &dyn Broker,
        index: usize,
        ranges: &[Range<Offset>],
        tasks: &[&CommittedTask],
        positions: &mut [RedeliveryPosition],
    ) -> Result<()> {
        positions.iter_mut().for_each(|position| position.waiting_count = 0);
        let task_indices: HashMap<_, _> = tasks.iter().map(|task| task.get_id()).zip(0..).collect();
        scan_topic(broker, &self.topics[index].topic, ranges, |fetched| {
            if let Some((metadata, input)) = RetryMetadata::unwrap(&fetched.record)
                && let Some(&task_index) = task_indices.get(&metadata.get_task(&input))
            {
                let position: &mut RedeliveryPosition = &mut positions[task_index];
                let is_own_partition = fetched.source.partition == self.get_partition(index, tasks[task_index]);
                position.waiting_count += i64::from(is_own_partition && fetched.offset >= position.next);
            }
            Ok(())
        })
    }

    /// Where each of `tasks` resumes in each topic that it reads. It moves past the replays that were deleted unread,
    /// and records them, so that their faults stay open.
    pub fn restore_positions(
        &self,
        table: &mut LazyTable<'_>,
        stage: &Stage,
        tasks: &[CommittedTask],
    ) -> Result<Vec<Vec<RedeliveryPosition>>> {
        let (control, mut restored) = (table.control, vec![Vec::new(); tasks.len()]);
        tasks.iter().try_for_each(|task| self.record_deleted_replays(control, stage, task))?;
        for index in (0..self.topics.len()).filter(|index| tasks.iter().any(|task| self.is_reader(*index, task))) {
            let (topic, readers) = (&self.topics[index].topic, tasks.iter().zip(&mut restored));
            let (readers, restored): (Vec<_>, Vec<_>) = readers.filter(|(task, _)| self.is_reader(index, task)).unzip();
            let retained = control.broker.list_offsets(topic)?;
            let positions = self.find_positions(table, index, &retained, &readers)?;
            for ((task, restored), mut position) in readers.into_iter().zip(restored).zip(positions) {
                let partition = self.get_partition(index, task);
                let start = retained.get(partition.index()).map_or(Offset(0), |range| range.start);
                if position.next < start && self.can_reopen_faults(&topic.name, partition, position.next) {
                    self.get_rows(index, task).record_lost(control, position.next..start)?;
                    let (name, first, last) = (&topic.name, position.next, start.0 - 1);
                    tracing::warn!(
                        stage = stage.name,
                        "offsets {first} to {last} of partition {partition} of \"{name}\" were deleted before they \
                         were read. The faults that were replayed there are open again"
                    );
                    (position.next, position.leader_epoch) = (start, None);
                }
                restored.push(position);
            }
        }
        Ok(restored)
    }
}
