//! Protobuf schemas, and a decoder and an encoder that are compiled from them.
//!
//! This crate performs no I/O, and must not know the registry's API or any framing other than message indexes.
//!
//! ```
//! use catchment_protobuf::{Decoder, Encoder, Schema};
//! use catchment_schema::{SchemaSource, UnknownFields};
//! use catchment_value::{Arena, Value};
//!
//! let text = r#"syntax = "proto3"; message Order { int64 id = 1; string note = 2; }"#;
//! let schema = Schema::parse(&SchemaSource::new(text)).unwrap();
//! let order = schema.find_message(None).unwrap();
//! let (arena, mut bytes) = (Arena::new(), Vec::new());
//!
//! let value = Value::parse_json(&arena, br#"{"id":7}"#).unwrap();
//! Encoder::new(&order, UnknownFields::Fault).encode(value, &arena, &mut bytes).unwrap();
//! assert_eq!(bytes, [8, 7]);
//!
//! let decoder = Decoder::new(&schema, None).unwrap();
//! let value = decoder.decode(order.get_id(), &bytes, &arena).unwrap();
//! assert_eq!(value.to_json(&arena).unwrap(), br#"{"id":7,"note":""}"#);
//! ```

mod decode;
mod encode;
mod schema;
mod style;
mod summary;
mod wire;

pub use decode::Decoder;
pub use encode::Encoder;
pub use schema::{MessageId, MessageType, Schema, list_imports};
pub use style::ValueStyle;
pub use wire::MAX_DEPTH;
