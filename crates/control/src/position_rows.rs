//! What the control topic keeps of the positions in a retry or replay topic, for when its checkpoints are deleted.
//!
//! These rows are named by the topic's name and id, and so never apply to a later topic of that name.

use std::ops::Range;

use catchment_broker::Result;
use catchment_record::{Offset, Partition, Topic, TopicId};
use serde::{Deserialize, Serialize};

use crate::table::{ControlTable, ControlTopic, Row};

/// For each partition, an offset that every task has reached. It is written before records are deleted.
#[derive(Serialize, Deserialize)]
struct SettledOffsets(Vec<i64>);

impl Row for SettledOffsets {
    const PREFIX: &str = "settled";
}

/// An offset that one task has reached.
#[derive(Serialize, Deserialize)]
struct TaskOffset(i64);

impl Row for TaskOffset {
    const PREFIX: &str = "position";
}

/// Offsets that were deleted before one task had read them.
#[derive(Serialize, Deserialize)]
struct LostOffsets(Range<i64>);

impl Row for LostOffsets {
    const PREFIX: &str = "lost";
}

fn get_topic_key(name: &str, id: TopicId) -> String {
    format!("{name}/{id}")
}

pub(crate) fn record_settled(
    control: &ControlTopic<'_>,
    topic: &Topic,
    offsets: impl Iterator<Item = Offset>,
) -> Result<()> {
    control.set_row(&get_topic_key(&topic.name, topic.id), Some(&SettledOffsets(offsets.map(|it| it.0).collect())))
}

/// After a truncation, other records take the offsets from `truncated_at` on.
pub(crate) fn truncate_settled(
    control: &ControlTopic<'_>,
    table: &ControlTable,
    topic: &Topic,
    partition: Partition,
    truncated_at: Offset,
) -> Result<()> {
    let Some(SettledOffsets(mut offsets)) = table.get(&get_topic_key(&topic.name, topic.id))? else { return Ok(()) };
    offsets.get_mut(partition.index()).into_iter().for_each(|offset| *offset = truncated_at.0.min(*offset));
    record_settled(control, topic, offsets.into_iter().map(Offset))
}

/// `None` where nothing is known of the records that the partition no longer has.
pub(crate) fn get_settled(
    table: &ControlTable,
    name: &str,
    id: TopicId,
    partition: Partition,
) -> Result<Option<Offset>> {
    let settled = table.get::<SettledOffsets>(&get_topic_key(name, id))?;
    Ok(settled.map(|offsets| Offset(offsets.0.get(partition.index()).copied().unwrap_or(0))))
}

/// The rows of one task in one topic.
pub struct PositionRows {
    key: String,
}

impl PositionRows {
    /// `task` is an input's name and partition.
    pub fn new(topic_name: &str, topic_id: TopicId, (input, partition): (&str, Partition)) -> Self {
        Self { key: format!("{}/{input}/{partition}", get_topic_key(topic_name, topic_id)) }
    }

    pub(crate) fn get_position(&self, table: &ControlTable) -> Result<Offset> {
        Ok(Offset(table.get::<TaskOffset>(&self.key)?.map_or(0, |offset| offset.0)))
    }

    pub fn record_position(&self, control: &ControlTopic<'_>, next: Offset) -> Result<()> {
        control.set_row(&self.key, Some(&TaskOffset(next.0)))
    }

    pub(crate) fn list_lost(&self, table: &ControlTable) -> Result<Vec<Range<i64>>> {
        Ok(table.list_rows::<LostOffsets>(&format!("{}/", self.key))?.into_iter().map(|(_, lost)| lost.0).collect())
    }

    /// Records that the task continues after `offsets`, which it has not read.
    pub(crate) fn record_lost(&self, control: &ControlTopic<'_>, offsets: Range<Offset>) -> Result<()> {
        let Range { start, end } = offsets;
        control.set_row(&format!("{}/{start}", self.key), Some(&LostOffsets(start.0..end.0)))?;
        self.record_position(control, end)
    }
}
