//! Which offsets a stage has read again after a seek.
//!
//! A task starts a [`Pass`] when it finds an input offset that no task has committed, so an offset reset by another tool
//! counts as a seek too. It commits the pass in that offset's metadata, which makes the offset the pass's exact progress.
//! Rows in the control topic keep that progress for the time after the next seek.

use catchment_broker::{Broker, CommittedOffset, Result};
use catchment_plan::Stage;
use catchment_record::{Offset, Partition, Topic, now_ms};
use catchment_task::Pass;
use serde::{Deserialize, Serialize};

use crate::table::{ControlTable, ControlTopic, Row};

const METADATA_PREFIX: &str = "pass=";
/// This many take under 1 MiB, whatever their offsets.
const MAX_RANGES_PER_ROW: usize = 20_000;

/// An input partition, with its [`Origin::topic_id`](catchment_envelope::Origin::topic_id).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InputPartition {
    pub topic: String,
    pub topic_id: Option<String>,
    pub partition: i32,
}

/// How far one pass has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassProgress {
    #[serde(flatten)]
    pub input: InputPartition,
    pub id: i64,
    pub start: i64,
    /// It has settled the offsets from `start` to this one, which is at most `end`.
    pub next: i64,
    /// The high watermark when it started.
    pub end: i64,
    /// See [`Pass::removed`]. A row that has any settles no offsets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<(i64, i64)>,
}

impl Row for PassProgress {
    const PREFIX: &str = "pass";
}

impl PassProgress {
    /// A pass that has no offsets to read again.
    pub fn empty(input: InputPartition, id: i64) -> Self {
        Self { input, id, start: 0, next: 0, end: 0, removed: Vec::new() }
    }

    /// The id of a pass that follows `last_id`. The clock keeps the ids ascending if the control topic is deleted.
    pub fn get_next_id(last_id: i64) -> i64 {
        now_ms().max(last_id + 1)
    }

    pub fn is_complete(&self) -> bool {
        self.next >= self.end
    }

    pub fn get_settled(&self) -> Pass {
        let removed = self.removed.iter().map(|&(start, end)| Offset(start)..Offset(end)).collect();
        Pass { id: self.id, offsets: Offset(self.start)..Offset(self.next), removed }
    }

    #[must_use]
    pub fn advance_to(&self, committed: Offset) -> Self {
        Self { next: committed.0.min(self.end).max(self.start), ..self.clone() }
    }

    /// The word of the offset metadata: `pass=ID`, and then `:START:END:TOPIC_ID` until it is recorded as complete.
    pub fn encode(&self) -> String {
        let Self { input, id, start, end, .. } = self;
        match self.is_complete() {
            true => format!("{METADATA_PREFIX}{id}"),
            false => format!("{METADATA_PREFIX}{id}:{start}:{end}:{}", input.topic_id.as_deref().unwrap_or_default()),
        }
    }

    /// The inverse of [`Self::encode`], without the progress. `None` if no task of `input` committed `metadata`.
    pub fn decode(input: InputPartition, metadata: &str) -> Option<Self> {
        let word = metadata.split(' ').find_map(|word| word.strip_prefix(METADATA_PREFIX))?;
        match word.split(':').collect::<Vec<_>>()[..] {
            [id] => Some(Self::empty(input, id.parse().ok()?)),
            [id, start, end, topic_id] if topic_id == input.topic_id.as_deref().unwrap_or_default() => {
                let start = start.parse().ok()?;
                Some(Self { start, next: start, end: end.parse().ok()?, ..Self::empty(input, id.parse().ok()?) })
            }
            _ => None,
        }
    }

    /// Workers and `seek` have rows of their own, so that a worker's late write cannot undo the final progress.
    pub fn record(&self, control: &ControlTopic<'_>, stage: &Stage, writer: &str) -> Result<()> {
        let Self { input: InputPartition { topic, partition, .. }, id, .. } = self;
        control.set_row(&format!("{}/{topic}/{partition}/{id}/{writer}", stage.id), Some(self))
    }

    /// Records that the records in the sorted `ranges` were removed before this pass could read them.
    pub fn record_removed(&self, control: &ControlTopic<'_>, stage: &Stage, ranges: &[(i64, i64)]) -> Result<()> {
        ranges.chunks(MAX_RANGES_PER_ROW).try_for_each(|ranges| {
            let row = Self { removed: ranges.to_vec(), ..Self::empty(self.input.clone(), self.id) };
            row.record(control, stage, &format!("removed.{}.{}", ranges[0].0, ranges[ranges.len() - 1].1))
        })
    }

    /// The progress that the control topic has, sorted by id. A pass may have several rows, its removals first.
    pub fn list_recorded(table: &ControlTable, stage: &Stage) -> Result<Vec<Self>> {
        let mut passes: Vec<Self> = table.list_rows(&format!("{}/", stage.id))?.into_iter().map(|(_, it)| it).collect();
        passes.sort_by_key(|pass| (pass.id, pass.removed.is_empty()));
        Ok(passes)
    }

    /// [`Self::list_recorded`], and the exact progress of each pass that is under way.
    pub fn list_all(broker: &dyn Broker, table: &ControlTable, stage: &Stage) -> Result<Vec<Self>> {
        let mut passes = Self::list_recorded(table, stage)?;
        passes.sort_by(|a, b| (&a.input, a.id, a.next).cmp(&(&b.input, b.id, b.next)));
        let mut committed = Vec::new();
        for passes in passes.chunk_by(|a, b| (&a.input.topic, &a.input.topic_id) == (&b.input.topic, &b.input.topic_id))
        {
            let mut latest = passes
                .chunk_by(|a, b| a.input == b.input)
                .filter_map(|passes| passes.iter().rfind(|pass| pass.removed.is_empty()));
            if let Some(Self { input, .. }) = latest.find(|pass| !pass.is_complete())
                && let Some(topic) = broker.describe_topic(&input.topic)?
            {
                committed.extend(Self::fetch_committed(broker, stage, &topic, input.topic_id.as_deref())?);
            }
        }
        passes.extend(committed);
        passes.sort_by_key(|pass| pass.id);
        Ok(passes)
    }

    /// The passes over `topic` that are under way, according to the group's offsets.
    pub(crate) fn fetch_committed(
        broker: &dyn Broker,
        stage: &Stage,
        topic: &Topic,
        topic_id: Option<&str>,
    ) -> Result<Vec<Self>> {
        // A transaction's faults can be visible before its offsets are. This waits for those.
        broker.fetch_stable_offsets(&stage.group, topic)?;
        let decode = |(Partition(partition), committed): (_, Option<CommittedOffset>)| {
            let input = InputPartition { topic: topic.name.clone(), topic_id: topic_id.map(str::to_owned), partition };
            let CommittedOffset { offset, metadata, .. } = committed?;
            Some(Self::decode(input, &metadata).filter(|pass| !pass.is_complete())?.advance_to(offset))
        };
        Ok((0..).map(Partition).zip(broker.fetch_committed(&stage.group, topic)?).filter_map(decode).collect())
    }
}
