//! One interface to the schemas, decoders and encoders of all formats.

use std::sync::Arc;

use catchment_avro as avro;
use catchment_bloblang::json_schema;
use catchment_protobuf as protobuf;
use catchment_registry::SchemaType;
use catchment_schema::types::TypeTree;
use catchment_schema::{DecodeError, SchemaError, SchemaSource, UnknownFields};
use catchment_value::{Arena, Value};

use crate::error::FormatError;
use crate::json_references::bundle_references;
use crate::recorder::Recorder;

/// A parsed schema.
#[derive(Clone)]
pub enum Schema {
    Avro(Arc<avro::Schema>),
    Protobuf(Arc<protobuf::Schema>),
    /// With its document.
    Json(Arc<json_schema::Schema>, Arc<serde_json::Value>),
}

impl Schema {
    pub fn parse(schema_type: SchemaType, source: &SchemaSource) -> Result<Self, SchemaError> {
        Ok(match schema_type {
            SchemaType::Avro => Self::Avro(avro::Schema::parse(source)?),
            SchemaType::Protobuf => Self::Protobuf(protobuf::Schema::parse(source)?),
            SchemaType::Json => {
                let bundle = bundle_references(source)?;
                let compiled = json_schema::Schema::compile(bundle.to_string().as_bytes()).map_err(SchemaError)?;
                Self::Json(Arc::new(compiled), Arc::new(bundle))
            }
        })
    }

    pub fn get_type(&self) -> SchemaType {
        match self {
            Self::Avro(_) => SchemaType::Avro,
            Self::Protobuf(_) => SchemaType::Protobuf,
            Self::Json(..) => SchemaType::Json,
        }
    }

    /// The name that the `record` strategies put in a subject.
    pub(crate) fn find_record_name(&self, message: Option<&str>) -> Option<String> {
        match self {
            Self::Avro(schema) => schema.get_full_name().map(str::to_owned),
            Self::Protobuf(schema) => Some(schema.find_message(message).ok()?.get_full_name().to_owned()),
            Self::Json(_, document) => document["title"].as_str().map(str::to_owned),
        }
    }
}

/// A schema, with the name of its Protobuf message where it has several.
#[derive(Clone)]
pub struct SelectedSchema {
    pub schema: Schema,
    pub message: Option<String>,
}

impl SelectedSchema {
    pub fn to_type_tree(&self) -> Result<TypeTree, SchemaError> {
        Ok(match &self.schema {
            Schema::Avro(schema) => schema.to_type_tree(),
            Schema::Protobuf(schema) => schema.find_message(self.message.as_deref())?.to_type_tree(),
            Schema::Json(_, json) => TypeTree::from_json_schema(json),
        })
    }
}

/// Decodes what one writer's schema has encoded.
pub enum Decoder {
    Avro(avro::Decoder),
    /// The registry's framings write a schema of `"bytes"` with no length.
    RawBytes(avro::Decoder),
    /// The records name their message, unless it is given here.
    Protobuf(protobuf::Decoder, Option<protobuf::MessageId>),
    /// With the reader's schema. Producers need not validate, so the writer's schema is not enforced.
    Json(Option<Arc<json_schema::Schema>>),
}

impl Decoder {
    /// For records that name `writer` in a framing. `reader` is of the same type, and `message` selects one in it.
    pub fn new(writer: &Schema, reader: Option<&Schema>, message: Option<&str>) -> Result<Self, SchemaError> {
        Ok(match (writer, reader) {
            (Schema::Avro(writer), _) => {
                let reader = if let Some(Schema::Avro(reader)) = reader { Some(reader) } else { None };
                let decoder = avro::Decoder::new(writer, reader)?;
                if writer.is_bytes() { Self::RawBytes(decoder) } else { Self::Avro(decoder) }
            }
            (Schema::Protobuf(writer), Some(Schema::Protobuf(reader))) => {
                // Without `message`, a schema of several messages does not say which one a record should become.
                let reader = reader.find_message(message).ok();
                Self::Protobuf(protobuf::Decoder::new(writer, reader.as_ref())?, None)
            }
            (Schema::Protobuf(writer), _) => Self::Protobuf(protobuf::Decoder::new(writer, None)?, None),
            (Schema::Json(..), Some(Schema::Json(reader, _))) => Self::Json(Some(Arc::clone(reader))),
            (Schema::Json(..), _) => Self::Json(None),
        })
    }

    /// For records that all have `schema`, and no framing.
    pub fn unframed(schema: &Schema, message: Option<&str>) -> Result<Self, SchemaError> {
        Ok(match schema {
            Schema::Avro(schema) => Self::Avro(avro::Decoder::new(schema, None)?),
            Schema::Protobuf(schema) => {
                Self::Protobuf(protobuf::Decoder::new(schema, None)?, Some(schema.find_message(message)?.get_id()))
            }
            Schema::Json(schema, _) => Self::Json(Some(Arc::clone(schema))),
        })
    }

    /// Reads the Protobuf message indexes at the start of `bytes`, if the records have any. Returns their length too.
    #[inline]
    pub(crate) fn read_indexes(&self, bytes: &[u8]) -> Result<(Option<protobuf::MessageId>, usize), Box<DecodeError>> {
        match self {
            Self::Protobuf(decoder, None) => decoder.read_indexes(bytes).map(|(id, length)| (Some(id), length)),
            _ => Ok((None, 0)),
        }
    }

    /// Decodes `body`, which starts at `offset` in the record's value or key. `message` is what its indexes name.
    #[inline]
    pub fn decode<'a>(
        &'a self,
        message: Option<protobuf::MessageId>,
        body: &'a [u8],
        offset: usize,
        arena: &'a Arena,
    ) -> Result<Value<'a>, FormatError> {
        match self {
            Self::Avro(decoder) => decoder.decode(body, arena).map_err(|error| describe_error("Avro", *error, offset)),
            Self::RawBytes(decoder) => {
                decoder.decode_without_length(body, arena).map_err(|error| describe_error("Avro", *error, offset))
            }
            Self::Protobuf(decoder, fixed_message) => {
                let message = message.or(*fixed_message).expect("the record or the stream names the message");
                decoder.decode(message, body, arena).map_err(|error| describe_error("Protobuf", *error, offset))
            }
            Self::Json(reader) => {
                let value =
                    Value::parse_json(arena, body).map_err(|error| describe_json_error(error.text(), offset))?;
                reader.as_deref().map_or(Ok(()), |schema| validate_json(schema, value, arena)).map(|()| value)
            }
        }
    }
}

#[cold]
pub(crate) fn describe_error(format: &str, mut error: DecodeError, offset: usize) -> FormatError {
    error.offset += offset;
    FormatError::Malformed(format!("not valid {format}: {error}"))
}

#[cold]
fn describe_json_error(text: &str, offset: usize) -> FormatError {
    let located = text.rsplit_once(" at byte ").and_then(|(reason, at)| Some((reason, at.parse::<usize>().ok()?)));
    FormatError::Malformed(
        located.map_or_else(|| text.to_owned(), |(reason, at)| format!("{reason} at byte {}", at + offset)),
    )
}

fn validate_json<'a>(schema: &json_schema::Schema, value: Value<'a>, arena: &'a Arena) -> Result<(), FormatError> {
    arena.begin_evaluation();
    schema.check(arena, value).map_err(|error| FormatError::Mismatch(error.text().to_owned()))
}

/// Encodes values with one schema.
#[derive(Clone)]
pub enum Encoder {
    Avro(avro::Encoder, Arc<avro::Schema>),
    Protobuf(protobuf::Encoder, protobuf::MessageType),
    Json(Option<Arc<json_schema::Schema>>),
    /// It writes no bytes.
    Recorder(Recorder),
}

impl Encoder {
    /// `message` selects a Protobuf message, and is needed where `schema` has several.
    pub fn new(schema: &Schema, message: Option<&str>, unknown_fields: UnknownFields) -> Result<Self, SchemaError> {
        Ok(match schema {
            Schema::Avro(schema) => Self::Avro(avro::Encoder::new(schema, unknown_fields), Arc::clone(schema)),
            Schema::Protobuf(schema) => {
                let message = schema.find_message(message)?;
                Self::Protobuf(protobuf::Encoder::new(&message, unknown_fields), message)
            }
            Schema::Json(schema, _) => Self::Json(Some(Arc::clone(schema))),
        })
    }

    /// Whether the whole schema is a string or bytes, or may be.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Avro(_, schema) if schema.is_text()) || matches!(self, Self::Recorder(_))
    }

    /// `bytes` as the text that a schema which [is text](Self::is_text) takes.
    pub fn wrap_text<'a>(&self, bytes: &'a [u8]) -> Value<'a> {
        let is_binary = matches!(self, Self::Avro(_, schema) if schema.is_bytes()) || str::from_utf8(bytes).is_err();
        if is_binary { Value::Bytes(bytes) } else { Value::String(bytes) }
    }

    /// Appends what follows the schema id in a framing.
    pub(crate) fn write_indexes(&self, out: &mut Vec<u8>) {
        if let Self::Protobuf(_, message) = self {
            message.write_indexes(out);
        }
    }

    /// Appends the encoding of `value`. If `is_framed`, a schema of `"bytes"` has no length.
    #[inline]
    pub fn encode<'a>(
        &self,
        value: Value<'a>,
        is_framed: bool,
        arena: &'a Arena,
        out: &mut Vec<u8>,
    ) -> Result<(), FormatError> {
        let (start, describe) = (out.len(), |error: &dyn ToString| FormatError::Mismatch(error.to_string()));
        match self {
            Self::Avro(encoder, schema) => {
                encoder.encode(value, arena, out).map_err(|error| describe(&error))?;
                if is_framed && schema.is_bytes() {
                    let continuation_count = out[start..].iter().take_while(|byte| **byte >= 0x80).count();
                    out.drain(start..=start + continuation_count);
                }
                Ok(())
            }
            Self::Protobuf(encoder, _) => encoder.encode(value, arena, out).map_err(|error| describe(&error)),
            Self::Recorder(recorder) => recorder.record_value(value),
            Self::Json(schema) => {
                schema.as_deref().map_or(Ok(()), |schema| validate_json(schema, value, arena))?;
                value.write_json(out).map_err(|error| describe(&error))
            }
        }
    }
}
