//! The enumerated settings of a stream's format.

use std::fmt;

use catchment_registry::SchemaType;
use catchment_schema::UnknownFields;
use schemars::JsonSchema;
use serde::Deserialize;

/// How values or keys are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// JSON text, with no schema registry.
    Json,
    /// Avro's binary encoding.
    Avro,
    /// Protocol Buffers.
    Protobuf,
    /// JSON text in the schema registry's framing.
    JsonSchema,
}

impl Format {
    pub fn get_schema_type(self) -> SchemaType {
        match self {
            Self::Avro => SchemaType::Avro,
            Self::Protobuf => SchemaType::Protobuf,
            Self::Json | Self::JsonSchema => SchemaType::Json,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Json => "json",
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
            Self::JsonSchema => "json_schema",
        })
    }
}

/// Where a record names its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Framing {
    /// In the first bytes of the value or key.
    Prefix,
    /// In the header `__value_schema_id` or `__key_schema_id`.
    Header,
    /// Nowhere: every record has the stream's `schema`.
    None,
}

/// How the subject of a stream is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SubjectStrategy {
    /// `TOPIC-value` or `TOPIC-key`.
    Topic,
    /// The full name of the record or message.
    Record,
    /// `TOPIC-` and that name.
    TopicRecord,
}

/// What becomes of a field that the output's schema lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnknownFieldPolicy {
    /// The record is a fault.
    Fault,
    /// The field is not written.
    Drop,
}

impl From<UnknownFieldPolicy> for UnknownFields {
    fn from(policy: UnknownFieldPolicy) -> Self {
        match policy {
            UnknownFieldPolicy::Fault => Self::Fault,
            UnknownFieldPolicy::Drop => Self::Drop,
        }
    }
}
