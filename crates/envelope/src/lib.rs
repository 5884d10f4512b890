//! Reads and writes Catchment's fault records, and flattens them into rows.
//!
//! A downstream consumer needs this crate alone. No broker, topology or mapping is known here.
//!
//! ```
//! use catchment_envelope::{Fault, Kind, Original};
//!
//! let value = br#"{"A":10,"B":20,"_error":{"v":1,"id":"parser/in/0/17/1","what":"invalid","code":17,
//!     "kind":"rejected","topology":"demo","revision":"9f2c41d0","stage":"parser","name":"fail","label":"",
//!     "path":"stages.parser.processors.0","source":{"topic":"in","partition":0,"offset":17,"timestamp":0},
//!     "failed_at":"2027-01-02T14:00:00.123Z","attempt":1,"node":"n1","payload":"inline"}}"#;
//!
//! let fault = Fault::parse(value)?;
//! assert_eq!(fault.envelope.known_kind(), Some(Kind::Rejected));
//! assert_eq!(fault.original, Original::Bytes(br#"{"A":10,"B":20}"#.to_vec()));
//! # Ok::<(), catchment_envelope::ParseError>(())
//! ```

mod collect;
mod columns;
mod glance;
mod json;
mod keyword;
mod kind;
mod model;
mod read;
mod schema;
mod write;

pub use collect::{CollectError, Collector};
pub use columns::{Columns, ColumnsError, Field, PayloadColumns};
pub use glance::Glance;
pub use json::ERROR_KEY;
pub use keyword::UnknownName;
pub use kind::Kind;
pub use model::{Envelope, FailedUndo, Origin, Payload, Source};
pub use read::{Fault, Original, ParseError, Reference, has_fields, source_topic};
pub use schema::{ColumnType, ValueType};
pub use write::{Cause, FaultWriter, WriteOptions};

/// The version of the envelope that this crate writes.
pub const VERSION: u32 = 1;

/// The JSON Schema of a fault record's value.
pub const JSON_SCHEMA: &str = include_str!("../fault.schema.json");
