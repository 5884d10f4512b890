//! Compiles a [`PlanDefinition`], which a front end builds, to a [`LogicalPlan`], which the runtime executes.
//!
//! This crate must not know the syntax of a front end (YAML or SQL), brokers or actors, so compiling works offline.

mod breaker;
mod compile;
mod dead_letters;
mod definition;
mod explain;
mod graph;
mod input_pattern;
mod mapping;
mod model;
mod names;
mod pattern;
mod settings;
mod source;
mod table;
mod time;
mod topic_matching;

pub use breaker::{Breaker, FaultRatio, Window};
pub use compile::{LoadOptions, compile};
pub use dead_letters::DeadLetterTopic;
pub use definition::{
    BreakerDefinition, DeadLetterDefinition, GeneratorDefinition, KafkaDefinition, ListenerDefinition, PlanDefinition,
    Resources, RouteDefinition, SourceDefinition, StageBody, StageDefinition, StreamDefinition, TableDefinition,
    TableOrigin, TemplateDefinition,
};
pub use explain::Explanation;
pub use graph::Format;
pub use input_pattern::{InputPattern, PatternStream, StageInput};
pub use mapping::{MappingMode, StandaloneMapping, compile_condition};
pub use model::{Kafka, LogicalPlan, Resolved, Stage, StageOutput, Stream};
pub use pattern::{Pattern, TopicTemplate};
pub use settings::{FaultPayload, OnError, Order, Role, Semantics, Start};
pub use source::{Generator, Listener, Origin, Source};
pub use table::{TablePlan, TableSource};
pub use time::Time;
