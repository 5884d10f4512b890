//! A codec for one message, with hexadecimal and JSON text as its inputs and outputs.

use std::sync::Arc;

use catchment_protobuf::{Decoder, Encoder, MessageType, Schema};
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_value::{Arena, Value};

pub fn parse_schema(text: &str) -> Arc<Schema> {
    Schema::parse(&SchemaSource::new(text)).unwrap()
}

pub fn parse_hex(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

pub fn format_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

pub fn format_json<'a>(value: Value<'a>, arena: &'a Arena) -> String {
    String::from_utf8(value.to_json(arena).unwrap().to_vec()).unwrap()
}

/// The codec of the message `M`.
pub struct Codec {
    pub schema: Arc<Schema>,
    pub message: MessageType,
    pub decoder: Decoder,
    pub unknown_fields: UnknownFields,
}

impl Codec {
    pub fn new(text: &str) -> Self {
        let schema = parse_schema(text);
        let (message, decoder) = (schema.find_message(Some("M")).unwrap(), Decoder::new(&schema, None).unwrap());
        Self { schema, message, decoder, unknown_fields: UnknownFields::Fault }
    }

    /// `body` is that of `M`.
    pub fn from_proto3(body: &str) -> Self {
        Self::new(&format!("syntax = 'proto3'; message M {{ {body} }}"))
    }

    /// `body` is that of `M`.
    pub fn from_proto2(body: &str) -> Self {
        Self::new(&format!("syntax = 'proto2'; message M {{ {body} }}"))
    }

    pub fn with_reader(self, reader: &Self) -> Self {
        Self { decoder: Decoder::new(&self.schema, Some(&reader.message)).unwrap(), ..self }
    }

    pub fn decode_value<'a>(&'a self, bytes: &'a [u8], arena: &'a Arena) -> Result<Value<'a>, String> {
        self.decoder.decode(self.message.get_id(), bytes, arena).map_err(|error| error.to_string())
    }

    pub fn encode_value<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Result<Vec<u8>, String> {
        let mut bytes = vec![0xee];
        let result = Encoder::new(&self.message, self.unknown_fields).encode(value, arena, &mut bytes);
        assert!(bytes[0] == 0xee && (result.is_ok() || bytes.len() == 1), "only a whole record is appended");
        result.map(|()| bytes[1..].to_vec()).map_err(|error| error.to_string())
    }

    /// The value as JSON, or the error. It also checks that the value encodes to the same value, both as a view and
    /// as a copy.
    pub fn decode(&self, hex: &str) -> String {
        let (arena, bytes) = (Arena::new(), parse_hex(hex));
        let value = match self.decode_value(&bytes, &arena) {
            Ok(value) => value,
            Err(error) => return error,
        };
        let json = format_json(value, &arena);
        for value in [value, value.deep_copy(arena.bump(), 0).unwrap()] {
            let encoded = self.encode_value(value, &arena).unwrap();
            assert_eq!(format_json(self.decode_value(&encoded, &arena).unwrap(), &arena), json);
        }
        json
    }

    /// The bytes in hexadecimal, or the error.
    pub fn encode(&self, json: &str) -> String {
        let arena = Arena::new();
        let result = self.encode_value(Value::parse_json(&arena, json.as_bytes()).unwrap(), &arena);
        result.map_or_else(|error| error, |bytes| format_hex(&bytes))
    }

    /// Decodes `hex`, assigns the members of `edits`, of which `"delete"` removes its field, and encodes the result
    /// with `target`. Returns the bytes in hexadecimal, or the error.
    pub fn mutate(&self, hex: &str, edits: &str, target: &Self) -> String {
        let (arena, bytes) = (Arena::new(), parse_hex(hex));
        let mut object = self.decode_value(&bytes, &arena).unwrap().as_object().unwrap();
        for (name, value) in Value::parse_json(&arena, edits.as_bytes()).unwrap().as_object().unwrap().iter() {
            object = object.set(&arena, name, if value.as_str() == Some("delete") { Value::Delete } else { value });
        }
        target.encode_value(object.into(), &arena).map_or_else(|error| error, |bytes| format_hex(&bytes))
    }
}
