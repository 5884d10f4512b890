//! One module for each command.

pub mod check;
pub mod completions;
pub mod console;
pub mod eval;
pub mod explain;
pub mod faults;
pub mod graph;
pub mod import;
pub mod infer;
pub mod init;
pub mod query;
pub mod read;
pub mod run;
pub mod schema;
pub mod send;
pub mod stage_control;
pub mod state;
pub mod status;
pub mod test;
pub mod topics;
pub mod trace;
