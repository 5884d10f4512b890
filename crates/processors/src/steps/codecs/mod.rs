//! The processors that decode and encode Avro and Protobuf within a stage.

mod avro;
mod content;
mod lookup;
mod protobuf;
mod registry_decode;
mod registry_encode;
mod registry_keys;

pub(super) use avro::Avro;
pub(super) use protobuf::Protobuf;
pub(super) use registry_decode::RegistryDecode;
pub(super) use registry_encode::RegistryEncode;
pub(super) use registry_keys::WithRegistry;
