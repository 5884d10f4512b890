//! Reads and writes JSON.
//!
//! Reading validates the whole document once and notes where each member is. Nothing is decoded until it is
//! accessed, and writing copies the text of what is unchanged.

mod container;
mod predicted;
mod read;
mod scan;
mod write;

pub(crate) use container::Container;
pub use write::JsonStyle;
