//! What the Avro and Protobuf codecs share: schema sources, logical types, errors, and types in no language.
//!
//! This crate performs no I/O, and must not know any wire format or the registry.

mod append_list;
mod decimal_budget;
mod error;
mod field;
mod logical;
mod source;
mod time_of_day;
pub mod types;

pub use append_list::AppendOnlyList;
pub use decimal_budget::DecimalBudget;
pub use error::{DecodeError, EncodeError, FieldPath, SchemaError};
pub use field::{FieldSummary, FieldType};
pub use logical::{LogicalType, TimeUnit};
pub use source::{SchemaSource, UnknownFields};
pub use time_of_day::format as format_time_of_day;
