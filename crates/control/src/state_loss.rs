//! Detects that the control topic was recreated with no node to restore it, so that replayed faults look open again.

use catchment_broker::Result;
use catchment_plan::Stage;
use catchment_record::{Topic, now_ms};
use serde::{Deserialize, Serialize};

use crate::rows::Replayed;
use crate::table::{ControlTable, ControlTopic, Row};

/// It is named by the stage.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StateLoss {
    /// When it was detected. A fault from before then may have been replayed.
    pub at_ms: i64,
}

impl Row for StateLoss {
    const PREFIX: &str = "state-loss";
}

impl StateLoss {
    /// Returns the recorded loss, or detects one: a replay writes [`Replayed`] before any record of `replay_topic`.
    pub fn find(
        control: &ControlTopic<'_>,
        table: &ControlTable,
        stage: &Stage,
        replay_topic: &Topic,
    ) -> Result<Option<Self>> {
        let (recorded, is_replayed) = (table.get(&stage.id)?, table.get::<Replayed>(&stage.id)?.is_some());
        if recorded.is_some()
            || is_replayed
            || control.broker.list_offsets(replay_topic)?.iter().all(|it| it.end.0 == 0)
        {
            return Ok(recorded);
        }
        // The first replay may have begun since `table` was read.
        let current = control.read_uncommitted_table()?;
        let is_replayed = current.get::<Replayed>(&stage.id)?.is_some();
        Ok(current.get(&stage.id)?.or_else(|| (!is_replayed).then(|| Self { at_ms: now_ms() })))
    }
}
