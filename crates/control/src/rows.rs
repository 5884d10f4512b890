//! What the control topic holds of nodes and stages. A stage's rows are named by its `id`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use catchment_plan::Stage;
use catchment_processors::matches_glob;
use catchment_record::{Offset, Partition, Topic, TopicId, now_ms};
use serde::{Deserialize, Serialize};

use crate::state_report::StateReport;
use crate::table::{ControlTable, Row};

/// Who did something, and when.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub by: String,
    pub at_ms: i64,
}

impl Stamp {
    pub fn now(by: &str) -> Self {
        Self { by: by.to_owned(), at_ms: now_ms() }
    }
}

/// A record's position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPartitionOffset {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

impl TopicPartitionOffset {
    pub fn new(topic: &str, partition: Partition, offset: Offset) -> Self {
        Self { topic: topic.to_owned(), partition: partition.0, offset: offset.0 }
    }
}

impl fmt::Display for TopicPartitionOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {} of partition {} of \"{}\"", self.offset, self.partition, self.topic)
    }
}

/// What an operator last asked of a stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Directive {
    pub paused: bool,
    /// Records that are faulted where they would stop the stage or be held.
    pub skip: Vec<TopicPartitionOffset>,
    /// Each directive differs in this, so that a stage which has stopped again is tried again.
    pub stamp: Stamp,
}

impl Row for Directive {
    const PREFIX: &str = "directive";
}

/// Where and why a stage stopped. It is named by the stage, the topic and the partition, and `resume` removes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub cause: String,
    #[serde(rename = "spot")]
    pub position: TopicPartitionOffset,
    /// Whether the record at `position` is gone, rather than failing.
    pub is_gap: bool,
    /// The offset to which the partition was truncated, where that made the gap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub truncated_at: Option<i64>,
    pub stamp: Stamp,
}

impl Row for Stop {
    const PREFIX: &str = "stop";
}

/// What must be known of a stage after it has changed, or has left the file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registration {
    pub group: String,
    /// Every topic that it has read, with where it started on each partition if that was not the beginning.
    pub inputs: BTreeMap<String, Vec<i64>>,
    /// The `start` that those offsets were found for.
    pub start: String,
    /// The topics that they were found on.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub start_topic_ids: BTreeMap<String, TopicId>,
    /// The most retry topics that it has had.
    pub retry_topics: usize,
    /// Whether version 0.1 has never run it, and so has left no offsets in a group of its own.
    pub has_only_task_offsets: bool,
    /// For each input, the id of the first topic of that name that it read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub first_topic_ids: BTreeMap<String, TopicId>,
    /// The input patterns to whose topics `start` has been applied. A topic that matches one later is read in full.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<EndTime>,
}

/// A stage's `end`, as it was resolved at the first run that had it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndTime {
    /// The `end` that `time_ms` was resolved from.
    pub setting: String,
    pub time_ms: i64,
}

impl EndTime {
    /// The word of the offset metadata which says that the record at that offset is the first past the end.
    pub fn encode(&self) -> String {
        format!("end={}", self.setting)
    }
}

impl Registration {
    /// The `end` of `stage`. A relative one keeps the time that is registered for it.
    pub fn resolve_end(&self, stage: &Stage) -> Option<EndTime> {
        let resolved = stage.end.map(|end| EndTime { setting: end.to_string(), time_ms: end.resolve_ms() })?;
        self.end.clone().filter(|known| known.setting == resolved.setting).or(Some(resolved))
    }

    /// Whether one of `patterns` matches `topic`.
    pub(crate) fn has_matched(&self, topic: &str) -> bool {
        self.patterns.iter().any(|pattern| matches_glob(pattern, topic))
    }

    /// The [`Origin::topic_id`](catchment_envelope::Origin::topic_id) of the records of `topic`.
    pub fn get_origin_topic_id(&self, topic: &Topic) -> Option<String> {
        self.first_topic_ids.get(&topic.name)?.conflicts_with(topic.id).then(|| topic.id.to_string())
    }
}

impl Row for Registration {
    const PREFIX: &str = "stage";
}

/// On how many partitions of each input a stage has had offsets. It outlasts them, and so tells a stage whose offsets
/// have expired from a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownOffsets(pub BTreeMap<String, usize>);

impl Row for KnownOffsets {
    const PREFIX: &str = "begun";
}

/// Partitions of one input on which a stage has offsets. A worker records them before it processes any of their records,
/// so there is no moment at which their expiry would go unnoticed. It is named by the stage and a UUID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BegunPartitions {
    pub topic: String,
    pub topic_id: TopicId,
    pub partitions: BTreeSet<i32>,
}

impl Row for BegunPartitions {
    const PREFIX: &str = "begun-partitions";
}

/// The id that each input had when [`KnownOffsets`] counted it. Kafka deletes a topic's offsets with it, and this tells
/// that from their expiry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownTopicIds(pub BTreeMap<String, TopicId>);

impl Row for KnownTopicIds {
    const PREFIX: &str = "topic-ids";
}

/// Says that a stage has a replay topic. Nodes start to read that topic when this appears.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replayed(pub Stamp);

impl Row for Replayed {
    const PREFIX: &str = "replayed";
}

/// A node's report on itself. It is named by the node's id and its run, since two nodes may be given one id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node: String,
    pub version: String,
    /// Whether its tasks read the retry and replay topics. Version 0.1 reads them in a group of its own.
    #[serde(default)]
    pub has_tasks: bool,
    pub started_ms: i64,
    pub at_ms: i64,
    /// For how long a broker's quota last throttled it, if one has in the last minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throttle_ms: Option<u64>,
    /// By the stage's id.
    pub stages: BTreeMap<String, StageHeartbeat>,
    /// The failures of its background work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// By the stage's id. A change here is no reason to send a heartbeat early.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub state_reports: BTreeMap<String, StateReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageHeartbeat {
    pub revision: String,
    pub workers: usize,
    pub state: String,
    pub cause: Option<String>,
    /// The topics that it reads by name, and then its patterns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<HeldRecord>,
}

/// The first record of a partition that waits for a step which no record passes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldRecord {
    pub position: TopicPartitionOffset,
    pub cause: String,
}

impl Heartbeat {
    pub const INTERVAL_MS: i64 = 5_000;

    /// Those of the nodes that are running.
    pub fn list_live(table: &ControlTable) -> catchment_broker::Result<Vec<Self>> {
        Ok(table.list_rows::<Self>("")?.into_iter().map(|(_, heartbeat)| heartbeat).filter(Self::is_live).collect())
    }

    /// [`Self::list_live`] without the runs that crashed and were restarted under the same id.
    pub fn list_current(table: &ControlTable) -> catchment_broker::Result<Vec<Self>> {
        let live = Self::list_live(table)?;
        Ok(live.iter().filter(|run| !live.iter().any(|other| run.is_replaced_by(other))).cloned().collect())
    }

    /// Whether `other` has this node's id and has started since this heartbeat. A run that is alive then sends another.
    pub fn is_replaced_by(&self, other: &Self) -> bool {
        other.node == self.node && other.started_ms > self.at_ms
    }

    /// Whether it is recent. This assumes that the machines' clocks agree within some seconds.
    pub fn is_live(&self) -> bool {
        now_ms() - self.at_ms < 4 * Self::INTERVAL_MS
    }
}

impl StageHeartbeat {
    pub const RESTORING: &str = "restoring";
    /// From the best state to the worst.
    pub const STATES: [&str; 6] = ["running", "starting", Self::RESTORING, "waiting", "paused", "stopped"];
}

impl Row for Heartbeat {
    const PREFIX: &str = "node";
}
