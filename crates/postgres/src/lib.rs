//! Runs prepared statements on PostgreSQL, and converts their parameters and rows.
//!
//! This crate must not know records, processors or the topology file.

mod database;
mod decode;
mod dsn;
mod encode;
mod error;
mod io_thread;
mod numeric;
mod pool;
mod sql;
mod tls;

pub use database::{Arguments, Database, Operation, Query};
pub use decode::Rows;
pub use dsn::{Dsn, DsnError};
pub use error::{Error, ErrorClass};
pub use pool::PoolSettings;
pub use sql::{InsertTemplate, has_parameter, number_placeholders};
