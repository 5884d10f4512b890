//! Encodes values, and copies the bytes of decoded fields that no step has assigned.

mod field;
mod field_set;
mod message;
mod output;
mod scalar;
mod well_known;

use catchment_schema::{EncodeError, UnknownFields};
use catchment_value::{Arena, Value};

use crate::schema::MessageType;
use field::Writer;
use output::Output;

/// Encodes values as one message type.
#[derive(Clone, Debug)]
pub struct Encoder {
    message: MessageType,
    unknown_fields: UnknownFields,
}

impl Encoder {
    pub fn new(message: &MessageType, unknown_fields: UnknownFields) -> Self {
        Self { message: message.clone(), unknown_fields }
    }

    /// Appends `value` to `out`, or nothing if it fails.
    pub fn encode<'a>(&self, value: Value<'a>, arena: &'a Arena, out: &mut Vec<u8>) -> Result<(), Box<EncodeError>> {
        let (start, types) = (out.len(), &self.message.schema.types);
        let mut writer =
            Writer { types, unknown_fields: self.unknown_fields, arena, output: Output::new(out, arena), depth: 0 };
        let result = writer.write_child(self.message.get_compiled(), None, value);
        match result {
            Ok(()) => writer.output.finish(),
            Err(_) => writer.output.bytes.truncate(start),
        }
        result
    }
}
