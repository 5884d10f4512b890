//! Where replayed faults lie in the replay topic, so that those which are deleted there unread are open again.

use std::collections::BTreeMap;

use catchment_control::{ControlTable, ControlTopic, LostRanges, ReplayExtent, find_lost_replays};
use catchment_plan::Stage;
use catchment_record::{Offset, Partition, TopicId};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::offset_codec::{decode_pairs, encode_pairs};

/// The faults of one status row that were sent to one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReplayOffsets {
    /// The task's input and partition.
    task: (String, i32),
    /// The replay topic's id, the partition there, and the offset after the last of these records.
    topic_id: TopicId,
    partition: i32,
    end: i64,
    /// Each fault's offset, with that of its replay.
    pub pairs: String,
}

impl ReplayOffsets {
    /// `pairs` must be in the order in which they were sent.
    pub fn new(task: (&str, Partition), topic_id: TopicId, partition: Partition, pairs: &[(i64, i64)]) -> Self {
        let (task, end) = ((task.0.to_owned(), task.1.0), pairs.last().map_or(0, |(_, offset)| offset + 1));
        Self { task, topic_id, partition: partition.0, end, pairs: encode_pairs(pairs) }
    }

    fn get_task(&self) -> (&str, Partition) {
        (&self.task.0, Partition(self.task.1))
    }
}

/// By replay topic and task: the offsets that were deleted unread.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct LostReplays(BTreeMap<(TopicId, (String, i32)), LostRanges>);

impl LostReplays {
    pub fn find<'r>(
        control: &ControlTopic<'_>,
        table: &ControlTable,
        stage: &Stage,
        replays: impl Iterator<Item = &'r ReplayOffsets>,
    ) -> Result<Self> {
        let (mut topics, mut lost) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeMap::new());
        for replay in replays {
            let new = ReplayExtent { partition: Partition(replay.partition), end: Offset(replay.end) };
            let extent = topics.entry(replay.topic_id).or_default().entry(replay.get_task()).or_insert(new);
            extent.end = extent.end.max(new.end);
        }
        for (topic_id, extents) in topics {
            let tasks = find_lost_replays(control, table, stage, topic_id, &extents)?.into_iter();
            lost.extend(
                tasks.map(|((topic, partition), ranges)| ((topic_id, (topic.to_owned(), partition.0)), ranges)),
            );
        }
        Ok(Self(lost))
    }

    /// The offsets of the faults whose `replays` are lost. `None` if those are malformed.
    pub fn select_faults(&self, replays: &[ReplayOffsets]) -> Option<RoaringTreemap> {
        let mut faults = RoaringTreemap::new();
        for replay in replays {
            let ranges = self.0.get(&(replay.topic_id, replay.task.clone())).map_or(&[][..], Vec::as_slice);
            if ranges.iter().any(|range| range.start < replay.end.min(range.end)) {
                let pairs = decode_pairs(&replay.pairs)?.into_iter();
                let lost = pairs.filter(|(_, offset)| ranges.iter().any(|range| range.contains(offset)));
                faults.extend(lost.map(|(fault, _)| fault as u64));
            }
        }
        Some(faults)
    }
}
