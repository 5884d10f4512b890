//! Turns JSON Lines, JSON and CSV files into records, in constant memory.
//!
//! This crate must not know brokers or topologies. A [`Source`] is read more than once, so that a file with an error
//! on any line yields no record.

mod document;
mod error;
mod format;
mod head;
mod key;
mod lines;
mod options;
mod reader;
mod source;
mod table;

pub use error::ImportError;
pub use options::{DecimalMark, Delimiter, Format, Options, TableOptions};
pub use source::{FileRecord, Source, Summary};
