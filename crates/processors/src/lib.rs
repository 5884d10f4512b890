//! Runs a stage's processors: a record goes in, an outcome comes out.
//!
//! No broker, actor or offset commit is known here.
//!
//! To add a processor, implement [`Processor`] for a type that serde can read, and put it in a [`Registry`]. One that
//! holds mappings or other steps is made by a [`Config`]. One that awaits is a [`WaitingProcessor`], and one that runs
//! other steps or needs a whole batch is a [`Block`].
//!
//! The modules form layers, lowest first: data (`outcome`, `batch`, `credentials`, `stage_info`, `metadata`), execution
//! (`state_access`, `context`, `processor`, `step`, `expression`, `stateful`), compilation (`builder`), the
//! built-in `steps`, and `pipeline` with `compiler`.

mod batch;
mod batcher;
mod boxed;
mod builder;
mod call_metrics;
mod compiler;
mod context;
mod credentials;
mod deletes;
mod duration;
mod expression;
mod fault_fields;
mod field_path;
mod fit;
mod formats;
mod length;
mod metadata;
mod missing;
mod monitor;
mod observe;
mod options;
mod order;
mod outcome;
mod outline;
mod pipeline;
mod processor;
mod reference;
mod shared;
mod stage_info;
mod state_access;
pub mod stateful;
mod step;
mod step_list;
mod steps;
mod suspension;
mod together;
mod topic_selector;
mod transcoding;
pub mod wire;

pub use batch::{Batch, Flow, Item};
pub use builder::{Builder, Config, KEYED_STEP_NAMES, Registry, Setting, Uses};
pub use catchment_bloblang::{Arena, Message, Value};
pub use catchment_envelope::Kind;
pub use compiler::{Compiler, Route, StageDefinition};
pub use context::{Context, MAX_RECORD_MEMORY, take_caught};
pub use expression::{ForeignQuery, Mapping, MappingText, Template, TemplateText};
pub use field_path::FieldPath;
pub use formats::StageFormats;
pub use monitor::{Attempt, CacheEntry, CacheKey, ExecutionMonitor, SharedFailure, StepId};
pub use observe::{Observed, Observer};
pub use order::Order;
pub use outcome::{Destination, Failure, Halt, HttpError, Outcome, Output, Problem};
pub use outline::{Retention, StepOutline};
pub use pipeline::{Allowed, Pipeline, SourceFilter, Tombstones};
pub use processor::{Block, Processor, WaitingProcessor};
pub use shared::{CacheResource, RateLimitResource, Shared, Table};
pub use stage_info::DEFAULT_CPU_LIMIT;
pub use step::{Action, Steps};
pub use step_list::StepList;
pub use steps::MockFailure;
pub use topic_selector::{TopicSelector, matches_glob};
