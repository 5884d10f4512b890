//! Reads YAML or JSON into a tree that knows its places, and reports mistakes in it.
//!
//! Nothing here knows what a topology or a processor is.

mod build;
mod de;
mod diagnostic;
mod fields;
mod file;
mod limits;
mod node;
mod placeholders;
mod secrets;
mod source;
mod text;
mod variables;
mod yaml;

pub use diagnostic::{Diagnostic, Diagnostics, did_you_mean};
pub use fields::{Duration, Entries, Later, OneOrMany, Spanned, given, parse_duration};
pub use file::read_text;
pub use limits::{MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_FILE_BYTES};
pub use node::{Node, Shape};
pub use source::{Source, Span};
pub use text::Text;
pub use variables::Environment;
pub use yaml::{parse, read};
