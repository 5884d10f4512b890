//! Avro schemas, and a decoder and an encoder that are compiled once for each.
//!
//! This crate performs no I/O, and must not know the registry or its framing.
//!
//! ```
//! use catchment_avro::{Decoder, Encoder, Schema};
//! use catchment_schema::{SchemaSource, UnknownFields};
//! use catchment_value::{Arena, Value};
//!
//! let text = r#"{"type": "record", "name": "Order", "fields": [{"name": "id", "type": ["null", "long"]}]}"#;
//! let schema = Schema::parse(&SchemaSource::new(text)).unwrap();
//! let (decoder, arena) = (Decoder::new(&schema, None).unwrap(), Arena::new());
//! let order = decoder.decode(&[2, 14], &arena).unwrap();
//! assert_eq!(order.to_json(&arena).unwrap(), br#"{"id":7}"#);
//!
//! let edited = Value::Object(order.as_object().unwrap().set(&arena, "id", Value::Null));
//! let mut bytes = Vec::new();
//! Encoder::new(&schema, UnknownFields::Fault).encode(edited, &arena, &mut bytes).unwrap();
//! assert_eq!(bytes, [0]);
//! ```

mod cursor;
mod decoder;
mod encode;
mod equivalence;
mod parse;
mod resolve;
mod scalar;
mod schema;
mod summary;
mod textual;
mod type_tree;
mod validate;
mod wire;

pub use decoder::Decoder;
pub use encode::Encoder;
pub use parse::{list_defined_names, list_undefined_names};
pub use schema::Schema;
