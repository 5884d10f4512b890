//! What `catchment explain` shows of a stage's steps and stores.

use catchment_config::Text;

#[derive(Clone, Debug)]
pub struct StepOutline {
    /// The name of its processor.
    pub step_type: &'static str,
    pub label: String,
    pub description: Option<String>,
}

/// When the entries that a step stores are deleted.
#[derive(Clone, Copy, Debug)]
pub enum Retention {
    Within {
        within_ms: i64,
    },
    /// `None` is `forever`.
    TimeToLive {
        ttl_ms: Option<i64>,
    },
    ComputedTimeToLive,
    /// When the faults of their keys have been replayed or discarded.
    OpenFaults,
}

/// Part of a step's description: its `key` as the file has it, with no variable substituted.
pub(crate) fn describe_key(key: Option<&Text>) -> String {
    format!("by {}", key.map_or("the record key", Text::written))
}
