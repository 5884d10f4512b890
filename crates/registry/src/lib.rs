//! The schema registry's trait, and a client for Confluent's REST API.
//!
//! Every call blocks and makes one attempt: callers cache, wait and retry. This crate must not parse a schema, or know
//! any framing.

mod authentication;
mod client;
mod document;
mod keys;
mod references;
mod registry;
mod response;
mod transport;

pub use document::{Reference, SchemaDocument, SchemaId, SchemaType, SubjectVersion, Version, get_context};
pub use keys::RegistryKeys;
pub use references::fetch_source;
pub use registry::{RegistryError, SchemaRegistry};
