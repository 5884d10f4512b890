//! Groups a topology's faults by cause, and replays or discards them.
//!
//! This crate must not know about command-line flags, terminals or sockets. Every method of [`Triage`], and
//! [`FaultIndex::refresh`], blocks on the broker. The other methods of [`FaultIndex`] read only memory.

mod batch;
mod context;
mod dead_letters;
mod details;
mod discard;
mod dry_run;
mod error;
mod excerpt;
mod fetch;
mod filter;
mod forwarded;
mod index;
mod keys;
mod mapping;
mod nodes;
mod observer;
mod offset_codec;
mod options;
mod outcomes;
mod position;
mod preview;
mod reader;
mod replay;
mod replay_offsets;
mod report;
mod reread;
mod scanner;
mod search;
mod selection;
mod state_loss;
mod status;
mod summary;
mod superseded;
mod superseded_faults;
mod tables;
pub mod text;
mod text_pattern;
mod topic_target;
mod transaction;
mod visit;

pub use context::Triage;
pub use dead_letters::{REPLAY_NOTICE, open_state_topic};
pub use details::FaultDetails;
pub use error::{Error, Result};
pub use excerpt::{render_excerpt, render_excerpt_from};
pub use filter::{FaultFilter, FaultState};
pub use index::{FaultGroup, FaultIndex, FaultPage, MAX_GROUPS, StageSummary};
pub use mapping::ReplayMapping;
pub use observer::{Phase, Progress, ProgressObserver};
pub use options::{ReplayOptions, SupersededPolicy};
pub use position::{FaultSet, RecordPosition};
pub use report::{Reason, ReasonCounts, Report};
pub use search::FaultSearch;
pub use summary::{Cause, GroupId};
pub use tables::load_table;
