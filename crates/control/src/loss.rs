//! Accounts for retries and replays that were deleted before their task had read them.
//!
//! A lost replay leaves its fault open. A lost retry has no fault, so it stops the stage.

use std::collections::BTreeMap;
use std::ops::Range;

use catchment_broker::Result;
use catchment_plan::Stage;
use catchment_record::{Offset, Partition, TopicId};

use crate::committed_task::{CommittedTask, fetch_input_tasks, fetch_stable_tasks, get_short_name};
use crate::position_rows::{PositionRows, get_settled, record_settled, truncate_settled};
use crate::redelivery::{RedeliveryConfig, RedeliveryLayout};
use crate::table::{ControlTable, ControlTopic, LazyTable};

/// The log start offset of a topic that has been deleted.
const DELETED: Offset = Offset(i64::MAX);

/// Offsets of a replay topic that were deleted unread.
pub type LostRanges = Vec<Range<i64>>;

/// The records that were replayed to one task.
#[derive(Clone, Copy)]
pub struct ReplayExtent {
    /// In the replay topic.
    pub partition: Partition,
    pub end: Offset,
}

/// By task: the offsets of the replay topic with `topic_id` that were deleted unread.
pub fn find_lost_replays<'t>(
    control: &ControlTopic<'_>,
    table: &ControlTable,
    stage: &Stage,
    topic_id: TopicId,
    extents: &BTreeMap<(&'t str, Partition), ReplayExtent>,
) -> Result<BTreeMap<(&'t str, Partition), LostRanges>> {
    let (broker, name) = (control.broker, stage.replay_topic());
    let mut layout = RedeliveryConfig::read(table, stage)?.without_retry_topics().resolve(broker, stage)?;
    layout.topics.retain(|redelivery| !redelivery.topic.id.conflicts_with(topic_id));
    let topic = layout.topics.first().map(|redelivery| &redelivery.topic);
    let retained = topic.map(|topic| broker.list_offsets(topic)).transpose()?.unwrap_or_default();
    let get_start = |task| retained.get(extents[&task].partition.index()).map_or(DELETED, |range| range.start);
    let get_recorded = |table: &ControlTable, task| -> Result<Offset> {
        let settled = get_settled(table, &name, topic_id, extents[&task].partition)?.unwrap_or_default();
        Ok(PositionRows::new(&name, topic_id, task).get_position(table)?.max(settled))
    };
    let list_lost = |table: &ControlTable| -> Result<BTreeMap<_, _>> {
        extents.keys().map(|task| Ok((*task, PositionRows::new(&name, topic_id, *task).list_lost(table)?))).collect()
    };
    let mut undecided = Vec::new();
    for (&task, extent) in extents {
        undecided.extend((get_recorded(table, task)? < extent.end.min(get_start(task))).then_some(task));
    }
    // Version 0.1 may have settled and deleted the records, which shows only once its offsets are taken over.
    if undecided.is_empty() || (topic.is_some() && stage.source.is_none() && !layout.is_taken_over()) {
        return list_lost(table);
    }

    let committed = match (&stage.source, topic) {
        (None, _) => fetch_input_tasks(broker, stage)?,
        (Some(_), Some(topic)) => fetch_stable_tasks(broker, &stage.returns_group(), std::slice::from_ref(topic))?,
        (Some(_), None) => {
            let tasks = undecided.iter().map(|&(topic, partition)| (topic.to_owned(), partition));
            tasks.map(|(topic, partition)| CommittedTask { topic, partition, committed: None }).collect()
        }
    };
    // The records of a task that no longer exists have been moved to another task, and are not followed.
    let find_committed = |id| Some((id, committed.iter().find(|task| task.get_id() == id)?));
    let (ids, tasks): (Vec<_>, Vec<_>) = undecided.into_iter().filter_map(find_committed).unzip();
    // A task writes its rows before it commits a position past them, so they are read after the offsets.
    let mut lazy_table = LazyTable::new(control);
    let positions = match topic {
        Some(_) => layout.find_positions(&mut lazy_table, 0, &retained, &tasks)?,
        None => {
            let words = tasks.iter().map(|task| task.find_word(get_short_name(stage, &name)));
            words
                .map(|word| word.filter(|it| it.topic_id == topic_id).map(|it| it.position).unwrap_or_default())
                .collect()
        }
    };
    let table = lazy_table.read()?;
    let mut lost = list_lost(table)?;
    for (task, position) in ids.into_iter().zip(positions) {
        lost.entry(task).or_default().push(position.next.max(get_recorded(table, task)?).0..get_start(task).0);
    }
    Ok(lost)
}

impl RedeliveryLayout {
    /// If `task` has a position in a replay topic that is gone, records it before the task's next commit drops it.
    pub(crate) fn record_deleted_replays(
        &self,
        control: &ControlTopic<'_>,
        stage: &Stage,
        task: &CommittedTask,
    ) -> Result<()> {
        let name = stage.replay_topic();
        let Some(word) = task.find_word(get_short_name(stage, &name)) else { return Ok(()) };
        // This layout may be older than the task's last commit.
        if !word.topic_id.is_known()
            || self.topics.iter().any(|redelivery| redelivery.topic.id == word.topic_id)
            || control.broker.describe_topic(&name)?.is_some_and(|topic| topic.id == word.topic_id)
        {
            return Ok(());
        }
        PositionRows::new(&name, word.topic_id, task.get_id()).record_lost(control, word.position.next..DELETED)
    }

    /// Moves each task that reads `partition` of the `index`th topic to an offset that exists. The stage is paused.
    pub(crate) fn accept_gap(
        &self,
        control: &ControlTopic<'_>,
        stage: &Stage,
        (index, partition): (usize, Partition),
        truncated_at: Option<Offset>,
    ) -> Result<()> {
        let (topic, tasks) = (&self.topics[index].topic, self.list_tasks(control.broker, stage)?);
        let tasks: Vec<_> = tasks.iter().filter(|task| self.is_reader(index, task)).collect();
        let (retained, mut table) = (control.broker.list_offsets(topic)?, LazyTable::new(control));
        for (task, position) in tasks.iter().zip(self.find_positions(&mut table, index, &retained, &tasks)?) {
            let (rows, start) = (self.get_rows(index, task), retained[partition.index()].start);
            match self.get_partition(index, task) == partition {
                true if position.next < start => rows.record_lost(control, position.next..start)?,
                true => rows.record_position(control, position.next.min(truncated_at.unwrap_or(position.next)))?,
                false => rows.record_position(control, position.next)?,
            }
        }
        if let Some(truncated_at) = truncated_at {
            truncate_settled(control, table.read()?, topic, partition, truncated_at)?;
        }
        self.bump_epoch(control, index)
    }

    /// Deletes the records of the `index`th topic before `offsets`, which every task has settled.
    pub(crate) fn delete_before(&self, control: &ControlTopic<'_>, index: usize, offsets: &[Offset]) -> Result<()> {
        let topic = &self.topics[index].topic;
        let retained = control.broker.list_offsets(topic)?;
        if offsets.iter().zip(&retained).all(|(offset, range)| *offset <= range.start) {
            return Ok(());
        }
        let (table, mut settled) = (control.read_uncommitted_table()?, Vec::new());
        for ((offset, range), partition) in offsets.iter().zip(retained).zip((0..).map(Partition)) {
            // At the log start offset, a task may be further back, at records that retention has deleted.
            let previous = get_settled(&table, &topic.name, topic.id, partition)?;
            settled.push(previous.filter(|_| *offset <= range.start).unwrap_or(*offset));
        }
        record_settled(control, topic, settled.into_iter())?;
        control.broker.delete_records(topic, offsets)
    }
}
