//! Runs one SQL query in process, with in-memory state, over topics and files up to their present end.
//!
//! This crate only reads from a broker. It must not know actors, the command line, or how rows are displayed.

mod error;
mod faults;
mod inputs;
mod rows;
mod runner;

pub use error::QueryError;
pub use faults::FaultCause;
pub use runner::{QueryResult, QueryRunner};
