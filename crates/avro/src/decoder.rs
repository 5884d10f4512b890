//! The decoder of one writer's schema.

use std::sync::Arc;

use catchment_schema::{DecodeError, SchemaError};
use catchment_value::{Arena, Value};

use crate::cursor::Cursor;
use crate::resolve::Resolution;
use crate::schema::{Kind, Node, Schema};
use crate::validate::validate;
use crate::wire;

/// Decodes the values of one writer's schema.
#[derive(Debug)]
pub struct Decoder {
    writer: Arc<Schema>,
    /// Absent if there is no reader's schema.
    reader: Option<Arc<Schema>>,
    /// Absent if the writer's bytes need no conversion.
    resolution: Option<Resolution>,
}

impl Decoder {
    /// With a `reader`, values have that schema's shape. Fails if no value of `writer` could be resolved to it; a
    /// union branch or an enum symbol that `reader` lacks fails only the values that have it.
    pub fn new(writer: &Arc<Schema>, reader: Option<&Arc<Schema>>) -> Result<Self, SchemaError> {
        let resolution = reader.map(|reader| Resolution::compile(writer, reader)).transpose()?.flatten();
        Ok(Self { writer: writer.clone(), reader: reader.cloned(), resolution })
    }

    /// Decodes `content` for a schema of `bytes`, where the length that should precede it has been left out.
    pub fn decode_without_length<'a>(
        &'a self,
        content: &[u8],
        arena: &'a Arena,
    ) -> Result<Value<'a>, Box<DecodeError>> {
        let mut bytes = Vec::new();
        wire::write_bytes(content, &mut bytes);
        self.decode(arena.bump().alloc_slice_copy(&bytes), arena)
    }

    /// Validates all of `bytes`, which must be exactly one value. A record's fields are decoded when they are read.
    pub fn decode<'a>(&'a self, bytes: &'a [u8], arena: &'a Arena) -> Result<Value<'a>, Box<DecodeError>> {
        let schema = self.reader.as_ref().unwrap_or(&self.writer);
        let bytes = match &self.resolution {
            Some(resolution) => resolution.apply(open_cursor(&self.writer, bytes, arena)?, schema, arena)?,
            None => bytes,
        };
        let mut cursor = open_cursor(schema, bytes, arena)?;
        Ok(match &schema[schema.root] {
            Node { kind: Kind::Record(id), logical: None, .. } => cursor.read_object(&schema[*id], arena),
            _ => cursor.read_value(schema.root, arena),
        })
    }
}

#[inline(always)]
fn open_cursor<'a>(schema: &'a Schema, bytes: &'a [u8], arena: &'a Arena) -> Result<Cursor<'a>, Box<DecodeError>> {
    Ok(Cursor { schema, bytes, position: 0, tape: validate(schema, bytes, arena)? })
}
