//! The supervised actors that run a topology's tasks on a broker.
//!
//! This crate must not know what a step does, nor any file, flag or terminal.

mod blocking;
mod context;
mod discovery;
mod drain;
mod follower;
mod maintenance;
mod memory;
mod metrics;
mod node;
mod registry_error;
mod request_queue;
mod scaling;
mod server;
mod sources;
mod state_database;
mod state_status;
mod status;
mod supervisor;
mod table_follower;
mod topic_monitor;
mod warnings;
mod worker;

pub use blocking::run_blocking;
pub use node::{Node, NodeOptions};
pub use scaling::ScalingOptions;
pub use server::{Deployment, probes};
pub use state_database::StateOptions;
pub use status::{Snapshot, StageStatus, State};
pub use warnings::{WarningKind, Warnings};
