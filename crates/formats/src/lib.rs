//! The formats of streams: Avro, Protobuf and JSON Schema in the schema registry's framings.
//!
//! Decoding and encoding never wait. The caller first fetches the schemas that records name, with
//! [`Deserializer::fetch_schemas`], and resolves the schema to write, with [`Serializer::bind`].
//!
//! This crate must not know stages, steps or brokers.

mod append_map;
mod cache;
mod codec;
mod compile;
mod definition;
mod derivation;
mod deserializer;
mod detection;
mod display;
mod error;
mod files;
mod framing;
mod json_encoder;
mod json_references;
mod recorder;
mod rewriting;
mod serializer;
mod settings;
mod stream;
mod subject;

pub use cache::SchemaCache;
pub use catchment_registry::{SchemaId, SchemaType};
pub use codec::{Decoder, Encoder, Schema, SelectedSchema};
pub use compile::StreamContext;
pub use definition::{FormatDefinition, PartDefinition, Substitute};
pub use derivation::{Derivation, get_language};
pub use deserializer::Deserializer;
pub use detection::FormatDetector;
pub use display::{DecodedPart, DecodedRecord, to_lenient_json};
pub use error::{FormatError, LookupError};
pub use files::{load_schema, read_schema_text};
pub use framing::{Part, create_id_header, is_framed};
pub use json_encoder::JsonEncoder;
pub use recorder::Recorder;
pub use serializer::{SchemaOrigin, Serializer};
pub use settings::{Format, Framing, SubjectStrategy, UnknownFieldPolicy};
pub use stream::{Serde, StreamFormat};
pub use subject::SubjectEncoder;
