//! The topics of a stage, as its keyed steps are told of them.

use catchment_config::Span;

use super::TimeDefinition;

/// One input of a stage.
pub struct InputDefinition {
    pub stream: String,
    pub topic: String,
    pub time: TimeDefinition,
    /// Equal keys may then have different bytes, and so different partitions.
    pub has_key_format: bool,
}

/// What a stage's keyed steps must know of its topics. A stage with a source has no inputs.
#[derive(Default)]
pub struct StageWiring {
    /// What the names of its internal topics begin with.
    pub topic_prefix: String,
    pub inputs: Vec<InputDefinition>,
    /// The span of `order: strict`, whose task keeps each key's open faults in a store of their own.
    pub strict_order: Option<Span>,
}
