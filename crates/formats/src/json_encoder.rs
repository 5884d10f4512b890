//! Encodes the JSON of input files and tests, in which bytes are base64.

use std::sync::Arc;

use catchment_record::Record;
use catchment_schema::{FieldSummary, FieldType};
use catchment_value::{Arena, Value};

use crate::codec::{Encoder, Schema};
use crate::error::{FormatError, LookupError};
use crate::stream::{Serde, StreamFormat};

pub struct JsonEncoder {
    format: Arc<StreamFormat>,
    value_fields: Vec<FieldSummary>,
    key_fields: Vec<FieldSummary>,
}

impl JsonEncoder {
    /// Binds the stream's serializers that are not bound, which may register a schema, and blocks meanwhile.
    ///
    /// Without `has_keys`, the schema of the keys is not needed.
    pub fn bind(format: &Arc<StreamFormat>, has_keys: bool) -> Result<Self, LookupError> {
        let bind = |serde: Option<&Serde>| {
            let fields = serde.map_or(Ok(Vec::new()), bind_and_list_fields);
            fields.map_err(|error| error.prefixed(&format!("cannot write stream {:?}", format.stream)))
        };
        let (value_fields, key_fields) =
            (bind(format.value.as_ref())?, bind(format.key.as_ref().filter(|_| has_keys))?);
        Ok(Self { format: Arc::clone(format), value_fields, key_fields })
    }

    /// The fields of the values, where their schema is a record.
    pub fn get_value_fields(&self) -> &[FieldSummary] {
        &self.value_fields
    }

    /// Replaces the JSON value of `record` with its encoding. A schema that is a string or bytes also takes plain text.
    pub fn encode_value<'a>(&'a self, record: &mut Record<'a>, arena: &'a Arena) -> Result<(), FormatError> {
        let (Some(serde), Some(text)) = (&self.format.value, record.value) else {
            return Ok(());
        };
        match Value::parse_json(arena, text) {
            Ok(value) if !serde.is_text() || matches!(value, Value::String(_) | Value::Null) => {
                serde.encode(value, record, arena)
            }
            Err(error) if !serde.is_text() => Err(FormatError::Malformed(format!("the value is {}", error.text()))),
            _ => serde.encode_bytes(text, record, arena),
        }
    }

    /// Sets the key of `record` to the encoding of `json`, unless keys stay bytes. Call it before [`Self::encode_value`].
    ///
    /// If the key's schema is a record and `json` is no object, then `json` is that record's only field, or else the
    /// key is made of the value's fields that have the same names.
    pub fn encode_key<'a>(
        &'a self,
        json: &'a [u8],
        record: &mut Record<'a>,
        arena: &'a Arena,
    ) -> Result<(), FormatError> {
        let Some(serde) = &self.format.key else { return Ok(()) };
        let parse = |json| Value::parse_json(arena, json).ok();
        let given = parse(json).ok_or_else(|| FormatError::Malformed("the key is not valid JSON".to_owned()))?;
        let text = given.to_text(arena).unwrap_or(json);
        if serde.is_text() {
            return serde.encode_bytes(text, record, arena);
        }
        let convert_key = |field: &FieldSummary| match field.field_type {
            FieldType::Text => Value::String(text),
            FieldType::Number | FieldType::Boolean => parse(text).unwrap_or(given),
            FieldType::Container | FieldType::Other => given,
        };
        let key = match (parse(text).filter(|it| it.as_object().is_some()), self.key_fields.as_slice()) {
            (_, []) => given,
            (Some(object), _) => object,
            (None, [field]) => Value::object(arena, [(&*field.name, convert_key(field))]),
            (None, fields) => {
                let value = record.value.and_then(parse).and_then(Value::as_object).unwrap_or_default();
                Value::object(arena, fields.iter().filter_map(|field| Some((&*field.name, value.get(&field.name)?))))
            }
        };
        let result = serde.encode(key, record, arena);
        result.or_else(|error| serde.encode_bytes(text, record, arena).or(Err(error)))
    }
}

fn bind_and_list_fields(serde: &Serde) -> Result<Vec<FieldSummary>, LookupError> {
    let serializer = serde.get_serializer()?;
    serializer.bind()?;
    let (encoder, fetched_schema) = serializer.get_encoder().expect("the serializer is bound");
    Ok(match (encoder, serde.schema.as_ref().or(fetched_schema)) {
        (Encoder::Avro(_, schema), _) => schema.list_fields(),
        (Encoder::Protobuf(_, message), _) => message.list_fields(),
        (_, Some(Schema::Json(_, document))) => list_properties(document),
        _ => Vec::new(),
    })
}

/// The top-level `properties` of a JSON Schema.
fn list_properties(document: &serde_json::Value) -> Vec<FieldSummary> {
    let summaries = document["properties"].as_object().into_iter().flatten().map(|(name, property)| {
        let types = property["type"].as_array().map_or(std::slice::from_ref(&property["type"]), Vec::as_slice);
        let names: Vec<_> = types.iter().filter(|it| *it != "null").map(serde_json::Value::as_str).collect();
        let field_type = match names.as_slice() {
            [Some("string")] => FieldType::Text,
            [Some("number" | "integer")] => FieldType::Number,
            [Some("boolean")] => FieldType::Boolean,
            [Some("array" | "object")] => FieldType::Container,
            _ => FieldType::Other,
        };
        FieldSummary { name: name.clone(), field_type, is_nullable: names.len() < types.len() }
    });
    summaries.collect()
}
