//! How far a `generate` source has come. The row commits with its records, in a topic of its own.

use catchment_broker::{Broker, Result, TransactionalProducer};
use catchment_plan::Generator;
use serde::{Deserialize, Serialize};

use crate::table::{ControlTopic, Row};

const ROW_NAME: &str = "generate";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct GeneratorProgress {
    /// How many records all nodes have committed.
    #[serde(rename = "made")]
    pub record_count: i64,
    /// When the last of them was committed.
    pub at_ms: i64,
}

impl Row for GeneratorProgress {
    const PREFIX: &str = "progress";
}

impl GeneratorProgress {
    pub fn fetch(broker: &dyn Broker, generator: &Generator) -> Result<Self> {
        let Some(topic) = broker.describe_topic(&generator.progress_topic)? else { return Ok(Self::default()) };
        Ok(ControlTopic { broker, topic }.read_table()?.get(ROW_NAME)?.unwrap_or_default())
    }

    /// `producer` has the progress topic at `topic_index`.
    pub fn send(&self, producer: &mut dyn TransactionalProducer, topic_index: usize) -> Result<()> {
        ControlTopic::send_row(producer, topic_index, ROW_NAME, Some(self))
    }
}

/// How many of its `count` are not yet committed. It is zero where there is no `count`.
pub fn count_remaining_records(broker: &dyn Broker, generator: &Generator) -> Result<u64> {
    let Some(count) = generator.count else { return Ok(0) };
    Ok(count.saturating_sub(GeneratorProgress::fetch(broker, generator)?.record_count as u64))
}
