//! The positions of records in a topic.

use std::collections::BTreeMap;
use std::ops::Range;

use catchment_record::{FetchedRecord, Offset, Topic, TopicId};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RecordPosition {
    pub partition: i32,
    pub offset: i64,
}

impl From<&FetchedRecord<'_>> for RecordPosition {
    #[inline]
    fn from(fetched: &FetchedRecord<'_>) -> Self {
        Self { partition: fetched.source.partition.0, offset: fetched.offset.0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PositionSet(BTreeMap<i32, RoaringTreemap>);

impl PositionSet {
    /// Returns whether `position` is new.
    #[inline]
    pub fn insert(&mut self, position: RecordPosition) -> bool {
        self.0.entry(position.partition).or_default().insert(position.offset as u64)
    }

    #[inline]
    pub fn contains(&self, position: RecordPosition) -> bool {
        self.0.get(&position.partition).is_some_and(|offsets| offsets.contains(position.offset as u64))
    }

    pub fn iter(&self) -> impl Iterator<Item = RecordPosition> {
        self.0
            .iter()
            .flat_map(|(&partition, set)| set.iter().map(move |it| RecordPosition { partition, offset: it as i64 }))
    }

    pub fn insert_all(&mut self, partition: i32, offsets: &RoaringTreemap) {
        *self.0.entry(partition).or_default() |= offsets;
    }

    pub fn len(&self) -> u64 {
        self.0.values().map(RoaringTreemap::len).sum()
    }
}

/// Some faults of a topology, by their positions in its fault topics. A topic that was recreated since has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FaultSet(BTreeMap<String, (TopicId, PositionSet)>);

impl FaultSet {
    pub(crate) fn insert(&mut self, topic: &Topic, positions: PositionSet) {
        self.0.insert(topic.name.clone(), (topic.id, positions));
    }

    pub fn contains(&self, fault_topic: &str, position: RecordPosition) -> bool {
        self.0.get(fault_topic).is_some_and(|(_, positions)| positions.contains(position))
    }

    #[inline]
    pub(crate) fn get_positions(&self, topic: &Topic) -> Option<&PositionSet> {
        self.0.get(&topic.name).filter(|(id, _)| !id.conflicts_with(topic.id)).map(|(_, positions)| positions)
    }

    /// Shrinks each of `ranges` to the span of this set's faults in that partition of `topic`.
    pub(crate) fn narrow_ranges(&self, topic: &Topic, ranges: &mut [Range<Offset>]) {
        for (partition, range) in (0..).zip(ranges) {
            let offsets = self.get_positions(topic).and_then(|positions| positions.0.get(&partition));
            let (first, last) =
                offsets.and_then(|it| it.min().zip(it.max())).map_or((0, -1), |it| (it.0 as i64, it.1 as i64));
            *range = Offset(first).clamp(range.start, range.end)..Offset(last + 1).clamp(range.start, range.end);
        }
    }
}
