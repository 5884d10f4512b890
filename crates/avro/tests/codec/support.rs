//! Schemas from short text, and bytes as hexadecimal.

use std::sync::Arc;

use catchment_avro::{Decoder, Encoder, Schema};
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_value::{Arena, Value};

pub fn parse_schema(text: &str) -> Arc<Schema> {
    Schema::parse(&SchemaSource::new(text)).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// The JSON of a record type. Each field's type may be followed by further attributes.
pub fn build_record(name: &str, fields: &[(&str, &str)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(name, rest)| format!(r#"{{"name":"{name}","type":{rest}}}"#)).collect();
    format!(r#"{{"type":"record","name":"{name}","fields":[{}]}}"#, fields.join(","))
}

pub fn build_logical(base: &str, logical: &str) -> String {
    format!(r#"{{"type":"{base}","logicalType":"{logical}"}}"#)
}

pub fn build_array(item: &str) -> String {
    format!(r#"{{"type":"array","items":{item}}}"#)
}

pub fn parse_hex(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

fn format_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

/// The value as JSON, or the error.
pub fn resolve(writer: &str, reader: Option<&str>, hex: &str) -> String {
    let decoder = match Decoder::new(&parse_schema(writer), reader.map(parse_schema).as_ref()) {
        Ok(decoder) => decoder,
        Err(error) => return error.to_string(),
    };
    let (bytes, arena) = (parse_hex(hex), Arena::new());
    match decoder.decode(&bytes, &arena) {
        Ok(value) => String::from_utf8(value.to_json(&arena).unwrap().to_vec()).unwrap(),
        Err(error) => error.to_string(),
    }
}

pub fn decode(schema: &str, hex: &str) -> String {
    resolve(schema, None, hex)
}

/// The bytes, or the error.
pub fn encode_with<'a>(encoder: &Encoder, value: Value<'a>, arena: &'a Arena) -> String {
    let mut out = b"prefix".to_vec();
    match encoder.encode(value, arena, &mut out) {
        Ok(()) => format_hex(out.strip_prefix(b"prefix").unwrap()),
        Err(error) => {
            assert_eq!(out, b"prefix");
            error.to_string()
        }
    }
}

pub fn encode_value<'a>(schema: &str, value: Value<'a>, arena: &'a Arena) -> String {
    encode_with(&Encoder::new(&parse_schema(schema), UnknownFields::Fault), value, arena)
}

pub fn encode(schema: &str, json: &str) -> String {
    let arena = Arena::new();
    encode_value(schema, Value::parse_json(&arena, json.as_bytes()).unwrap(), &arena)
}

/// Decodes `hex`, assigns JSON to each dotted path of `edits`, and encodes the result. Empty JSON deletes the path.
pub fn transcode(source: &str, hex: &str, edits: &[(&str, &str)], target: &str) -> String {
    let (decoder, bytes, arena) = (Decoder::new(&parse_schema(source), None).unwrap(), parse_hex(hex), Arena::new());
    let value = edits.iter().fold(decoder.decode(&bytes, &arena).unwrap(), |value, (path, json)| {
        let assigned =
            if json.is_empty() { Value::Delete } else { Value::parse_json(&arena, json.as_bytes()).unwrap() };
        assign_path(value, path, assigned, &arena)
    });
    encode_value(target, value, &arena)
}

fn assign_path<'a>(parent: Value<'a>, path: &'a str, assigned: Value<'a>, arena: &'a Arena) -> Value<'a> {
    if path.is_empty() {
        return assigned;
    }
    let (key, rest) = path.split_once('.').unwrap_or((path, ""));
    if let Value::Array(array) = parent {
        let (mut items, index) = (array.to_vec(arena), key.parse::<usize>().unwrap());
        items[index] = assign_path(items[index], rest, assigned, arena);
        return items.into();
    }
    let object = parent.as_object().unwrap();
    object.set(arena, key, assign_path(object.get(key).unwrap_or_default(), rest, assigned, arena)).into()
}
