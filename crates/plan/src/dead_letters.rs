//! Another tool's dead-letter topic, as the fault topic of a stage that never runs.

use std::sync::Arc;

use catchment_dead_letter::{Convention, is_valid_topic};
use catchment_formats::{FormatDetector, StreamFormat};
use catchment_record::Record;

#[derive(Debug)]
pub struct DeadLetterTopic {
    pub topic: String,
    /// It takes the place of the control topic. Its name is also the transactional id of replays and discards.
    pub state_topic: String,
    /// With `None`, each dead letter is replayed to its original topic.
    pub replay_topic: Option<String>,
    pub convention: Convention,
    /// Present if there is a schema registry.
    pub format_detector: Option<FormatDetector>,
}

impl DeadLetterTopic {
    pub fn find_format(&self, record: &Record<'_>) -> Option<&Arc<StreamFormat>> {
        self.format_detector.as_ref()?.find_format(record)
    }

    /// Whether a replay may write to the topic `name`.
    pub fn is_valid_destination(&self, name: &str) -> bool {
        is_valid_topic(name) && !name.starts_with("__") && name != self.topic && name != self.state_topic
    }
}
