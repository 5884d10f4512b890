//! Schemas as a registry stores and identifies them.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => Uuid::from_bytes(*guid).fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaType {
    /// Registries omit the type of an Avro schema.
    #[default]
    Avro,
    Protobuf,
    Json,
}

impl fmt::Display for SchemaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    Latest,
    Number(u32),
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Reference {
    /// An Avro full name, a Protobuf import path or a JSON `$ref`.
    pub name: String,
    pub subject: String,
    pub version: u32,
}

/// It serializes as the body of a registration request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct SchemaDocument {
    #[serde(rename = "schemaType", default, deserialize_with = "deserialize_nullable")]
    pub schema_type: SchemaType,
    /// For Protobuf, either `.proto` text or a `FileDescriptorProto` in base64.
    #[serde(rename = "schema")]
    pub text: String,
    #[serde(default, deserialize_with = "deserialize_nullable")]
    pub references: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubjectVersion {
    pub id: u32,
    /// Not every registry assigns one.
    pub guid: Option<[u8; 16]>,
    pub version: u32,
    pub document: SchemaDocument,
}

/// The `:.context:` with which `subject` may start. Each context has ids of its own.
pub fn get_context(subject: &str) -> &str {
    subject.strip_prefix(":.").and_then(|rest| rest.find(':')).map_or("", |end| &subject[..end + 3])
}

fn deserialize_nullable<'de, T: Default + Deserialize<'de>, D: Deserializer<'de>>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}
