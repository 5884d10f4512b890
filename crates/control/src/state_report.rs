//! A stage's event time and state, as one node reports them and as they add up across the cluster.

use std::collections::BTreeMap;

use catchment_broker::{Broker, CommittedOffset, Result};
use catchment_plan::Stage;
use serde::{Deserialize, Serialize};

/// The word of the offset metadata that holds a partition's highest event time.
const TIME_PREFIX: &str = "time=";
/// A heartbeat must stay small whatever the number of partitions.
const MAX_LISTED_PARTITIONS: usize = 20;

pub fn encode_event_time(time_ms: i64) -> String {
    format!("{TIME_PREFIX}{time_ms}")
}

pub fn decode_event_time(committed: &CommittedOffset) -> Option<i64> {
    committed.metadata.split(' ').find_map(|word| word.strip_prefix(TIME_PREFIX)?.parse().ok())
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourcePartition {
    pub topic: String,
    pub partition: i32,
}

impl std::fmt::Display for SourcePartition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "partition {} of \"{}\"", self.partition, self.topic)
    }
}

/// It is stored in heartbeats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateReport {
    /// That of `held_back_by`, which has none before its first record. If all partitions are idle, their highest.
    pub watermark_ms: Option<i64>,
    /// The partition with the lowest watermark among those that are not idle.
    pub held_back_by: Option<SourcePartition>,
    pub idle_partition_count: u64,
    /// The first few of them.
    pub idle_partitions: Vec<SourcePartition>,
    pub restoring_partition_count: u64,
    /// The changelog offsets that those partitions have yet to read.
    pub restore_remaining: u64,
    /// `None` unless a task has its stores open.
    pub state_bytes: Option<u64>,
    pub open_windows: Option<u64>,
    /// By name, the memory that each table takes on one node.
    pub table_bytes: BTreeMap<String, u64>,
}

impl StateReport {
    /// Whether `stage` has anything to report.
    pub fn applies_to(stage: &Stage) -> bool {
        !stage.get_keyed_steps().is_empty() || !stage.tables.is_empty()
    }

    pub fn for_partition(partition: SourcePartition, watermark_ms: Option<i64>, is_idle: bool) -> Self {
        match is_idle {
            true => Self { watermark_ms, idle_partition_count: 1, idle_partitions: vec![partition], ..Self::default() },
            false => Self { watermark_ms, held_back_by: Some(partition), ..Self::default() },
        }
    }

    /// Adds the report of other partitions.
    pub fn merge(&mut self, other: Self) {
        let is_other_decisive = match (&self.held_back_by, &other.held_back_by) {
            (Some(own), Some(others)) => (other.watermark_ms, others) < (self.watermark_ms, own),
            (None, None) => other.watermark_ms > self.watermark_ms,
            (own, _) => own.is_none(),
        };
        if is_other_decisive {
            (self.watermark_ms, self.held_back_by) = (other.watermark_ms, other.held_back_by);
        }
        self.idle_partition_count += other.idle_partition_count;
        self.idle_partitions.extend(other.idle_partitions);
        self.idle_partitions.sort();
        self.idle_partitions.truncate(MAX_LISTED_PARTITIONS);
        self.restoring_partition_count += other.restoring_partition_count;
        self.restore_remaining += other.restore_remaining;
        self.state_bytes = self.state_bytes.into_iter().chain(other.state_bytes).reduce(u64::saturating_add);
        self.open_windows = self.open_windows.into_iter().chain(other.open_windows).reduce(u64::saturating_add);
        for (name, size_bytes) in other.table_bytes {
            let largest = self.table_bytes.entry(name).or_default();
            *largest = size_bytes.max(*largest);
        }
    }

    /// The watermark according to the committed offsets, for a stage that no node runs.
    ///
    /// Only a task can tell that a partition is idle. Here a partition counts unless it has no time and no lag.
    pub(crate) fn fetch_committed(broker: &dyn Broker, stage: &Stage) -> Result<Self> {
        let mut report = Self::default();
        for source in stage.pipeline.get_dataflow().iter().flat_map(|dataflow| &dataflow.sources) {
            let Some(policy) = &source.time_policy else { continue };
            let topic = broker.require_topic(&source.topic)?;
            let positions = broker.fetch_committed(&stage.group, &topic)?.into_iter().zip(broker.list_offsets(&topic)?);
            for (partition, (committed, range)) in (0..).zip(positions) {
                let time_ms = committed.as_ref().and_then(decode_event_time);
                if time_ms.is_some() || committed.map_or(range.start, |it| it.offset) < range.end {
                    let watermark_ms = time_ms.map(|time_ms| time_ms.saturating_sub(policy.max_delay_ms));
                    let partition = SourcePartition { topic: topic.name.clone(), partition };
                    report.merge(Self::for_partition(partition, watermark_ms, false));
                }
            }
        }
        Ok(report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Merges partitions 0, 1, … in both orders, and returns the watermark and the partition that holds it back.
    fn merge_partitions(partitions: &[(Option<i64>, bool)]) -> (Option<i64>, Option<i32>) {
        let describe = |(index, &(watermark_ms, is_idle)): (usize, _)| {
            let partition = SourcePartition { topic: "in".to_owned(), partition: index as i32 };
            StateReport::for_partition(partition, watermark_ms, is_idle)
        };
        let (mut forward, mut backward) = (StateReport::default(), StateReport::default());
        partitions.iter().enumerate().map(describe).for_each(|report| forward.merge(report));
        partitions.iter().enumerate().rev().map(describe).for_each(|report| backward.merge(report));
        assert_eq!(forward, backward);
        (forward.watermark_ms, forward.held_back_by.map(|it| it.partition))
    }

    #[test]
    fn the_lowest_partition_that_is_not_idle_holds_the_watermark_back() {
        assert_eq!(merge_partitions(&[(Some(9), false), (Some(1), true), (Some(5), false)]), (Some(5), Some(2)));
        assert_eq!(merge_partitions(&[(Some(9), false), (None, false)]), (None, Some(1)));
        assert_eq!(merge_partitions(&[(Some(5), false), (Some(5), false)]), (Some(5), Some(0)));
    }

    #[test]
    fn idle_partitions_give_their_highest_watermark() {
        assert_eq!(merge_partitions(&[(Some(3), true), (Some(7), true), (None, true)]), (Some(7), None));
    }
}
