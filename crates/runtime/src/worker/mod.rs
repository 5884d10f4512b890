//! The actor that owns one group member, one fetcher and one producer, and moves batches between them and its tasks.

mod actor;
mod assignment;
mod commit;
mod config;
mod connect;
mod first_commit;
mod iteration;
mod key_scan;
mod output;
mod partition_lag;
mod passes;
mod redeliveries;
mod reporting;
mod restore;
mod schemas;
mod state;
mod stateful;

pub(crate) use actor::WorkerActor;
pub(crate) use config::{WorkerConfig, WorkerExit};
