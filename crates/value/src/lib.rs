//! Immutable values in an arena, their JSON reader and writer, and the resource limits of evaluation.
//!
//! This crate performs no I/O, and must not depend on any expression language.
//!
//! ```
//! use catchment_value::{Arena, Value};
//!
//! let arena = Arena::new();
//! let order = Value::parse_json(&arena, br#"{"price":1.50}"#).unwrap().as_object().unwrap();
//! let paid = Value::Object(order.set(&arena, "paid", true.into()));
//! assert_eq!(paid.to_json(&arena).unwrap(), br#"{"price":1.50,"paid":true}"#);
//! ```

mod arena;
mod bytes;
pub mod cpu_time;
pub mod float_text;
pub mod limits;
mod message;
mod shapes;
pub mod stack;
pub mod stored;
mod value;

pub use arena::{Arena, ErrorKind, Fallible, RuntimeError};
pub use message::{BaseMeta, Message, MetaEdits};
pub use value::{
    Array, Decimal, DecimalError, EncodedRecord, FieldEdit, FieldNames, JsonStyle, Key, Narrow, Number, Object,
    Operand, Operation, OwnedValue, RecordLayout, Rounding, Time, Value,
};
