//! Reads values from bytes that have been validated. A record becomes a view, whose fields are decoded when read.

use std::any::Any;
use std::ops::Range;

use catchment_schema::LogicalType;
use catchment_value::float_text::widen_float;
use catchment_value::{Arena, Decimal, EncodedRecord, FieldNames, Object, RecordLayout, Value};
use uuid::Uuid;

use crate::schema::{DURATION_FIELDS, Kind, Logical, Node, NodeId, Primitive, Record, Schema};
use crate::wire;

const VALIDATED: &str = "the bytes have been validated";

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub schema: &'a Schema,
    pub bytes: &'a [u8],
    pub position: usize,
    /// The tape, from the slots of the next record at or after `position`.
    pub tape: &'a [u32],
}

/// One value of a record type.
#[derive(Clone, Copy)]
pub(crate) struct RecordView<'a> {
    pub schema: &'a Schema,
    pub record: &'a Record,
    bytes: &'a [u8],
    slots: &'a [u32],
}

impl<'a> RecordView<'a> {
    /// The record that `object` is a view of, if this crate decoded it.
    #[inline]
    pub fn from_object(object: Object<'a>) -> Option<Self> {
        let encoded = object.get_encoded()?;
        Self::from_encoded((encoded.layout as &dyn Any).downcast_ref()?, encoded)
    }

    #[inline]
    fn from_encoded(record: &'a Record, encoded: &EncodedRecord<'a>) -> Option<Self> {
        Some(Self { schema: encoded.schema.downcast_ref()?, record, bytes: encoded.bytes, slots: encoded.offsets })
    }

    /// The bytes of the fields with the given indices.
    #[inline(always)]
    pub fn get_bytes(&self, fields: Range<usize>) -> &'a [u8] {
        &self.bytes[self.slots[fields.start] as usize..self.slots[fields.end] as usize]
    }

    /// A cursor at the field with `index`, and that field's type.
    #[inline]
    pub fn seek_field(&self, index: usize) -> (Cursor<'a>, NodeId) {
        let field = &self.record.fields[index];
        let tape = field.link_slot.map_or(&[][..], |slot| &self.slots[self.slots[slot] as usize..]);
        (Cursor { schema: self.schema, bytes: self.bytes, position: self.slots[index] as usize, tape }, field.node)
    }
}

impl RecordLayout for Record {
    #[inline]
    fn get_names(&self) -> &FieldNames {
        &self.names
    }

    fn decode_field<'a>(&'a self, encoded: &EncodedRecord<'a>, index: usize, arena: &'a Arena) -> Value<'a> {
        let shortcut = self.shortcuts[index];
        let (start, end) = (encoded.offsets[index] as usize, encoded.offsets[index + 1] as usize);
        if let Some(primitive) = shortcut.primitive.filter(|_| !shortcut.is_logical) {
            match (shortcut.null_tag, &encoded.bytes[start..end]) {
                (None, bytes) | (Some(0), [2, bytes @ ..]) | (Some(2), [0, bytes @ ..]) => {
                    return read_primitive(primitive, bytes, 0).0;
                }
                (_, [_]) => return Value::Null,
                // The branch index is not in its shortest form.
                _ => {}
            }
        }
        decode_field_by_node(self, encoded, index, arena)
    }
}

#[inline(never)]
fn decode_field_by_node<'a>(
    record: &'a Record,
    encoded: &EncodedRecord<'a>,
    index: usize,
    arena: &'a Arena,
) -> Value<'a> {
    let view = RecordView::from_encoded(record, encoded).expect("`read_object` has set the schema");
    let (mut cursor, node) = view.seek_field(index);
    cursor.read_value(node, arena)
}

#[inline(always)]
fn read_primitive(primitive: Primitive, bytes: &[u8], position: usize) -> (Value<'_>, usize) {
    let rest = &bytes[position..];
    match primitive {
        Primitive::Int | Primitive::Long => {
            let (value, end) = wire::read_long(bytes, position).expect(VALIDATED);
            (Value::Int(value), end)
        }
        Primitive::String | Primitive::Bytes => {
            let (content, end) = wire::read_bytes(bytes, position).expect(VALIDATED);
            (if primitive == Primitive::String { Value::String(content) } else { Value::Bytes(content) }, end)
        }
        Primitive::Boolean => (Value::from_bool(rest[0] == 1), position + 1),
        Primitive::Float => {
            (Value::Float(widen_float(f32::from_le_bytes(*rest.first_chunk().expect(VALIDATED)))), position + 4)
        }
        Primitive::Double => (Value::Float(f64::from_le_bytes(*rest.first_chunk().expect(VALIDATED))), position + 8),
    }
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn read_long(&mut self) -> i64 {
        let value;
        (value, self.position) = wire::read_long(self.bytes, self.position).expect(VALIDATED);
        value
    }

    #[inline]
    pub fn read_bytes(&mut self) -> &'a [u8] {
        let content;
        (content, self.position) = wire::read_bytes(self.bytes, self.position).expect(VALIDATED);
        content
    }

    /// The type of the branch that was written, if `node` is a union, and otherwise `node`.
    #[inline]
    pub fn read_branch(&mut self, node: NodeId) -> NodeId {
        if let Kind::Union(branches) = &self.schema[node].kind { branches[self.read_long() as usize] } else { node }
    }

    /// The number of items in the next block of an array or map, or `None` after the last block.
    #[inline]
    pub fn read_block_count(&mut self) -> Option<usize> {
        let count = self.read_long();
        if count < 0 {
            self.read_long();
        }
        (count != 0).then_some(count.unsigned_abs() as usize)
    }

    /// Calls `read_item` at each item of an array or map.
    #[inline]
    pub fn for_each_item(&mut self, mut read_item: impl FnMut(&mut Self)) {
        while let Some(count) = self.read_block_count() {
            (0..count).for_each(|_| read_item(self));
        }
    }

    /// Moves past a record in constant time.
    #[inline]
    pub fn read_record(&mut self, record: &'a Record) -> RecordView<'a> {
        let (slots, field_count) = (self.tape, record.fields.len());
        (self.position, self.tape) = (slots[field_count] as usize, &slots[slots[field_count + 1] as usize..]);
        RecordView { schema: self.schema, record, bytes: self.bytes, slots }
    }

    #[inline]
    pub fn read_object(&mut self, record: &'a Record, arena: &'a Arena) -> Value<'a> {
        let encoded = EncodedRecord::new(record, self.bytes, self.read_record(record).slots).with_schema(self.schema);
        Value::Object(Object::from_encoded(arena, encoded))
    }

    /// Moves past a value of type `node`, and returns its bytes.
    pub fn skip_value(&mut self, node: NodeId) -> &'a [u8] {
        let (schema, start) = (self.schema, self.position);
        let node = &schema[self.read_branch(node)];
        match &node.kind {
            Kind::Array(item) | Kind::Map(item) => self.for_each_item(|cursor| {
                if matches!(node.kind, Kind::Map(_)) {
                    cursor.read_bytes();
                }
                cursor.skip_value(*item);
            }),
            Kind::Record(id) if node.logical.is_none() => _ = self.read_record(&schema[*id]),
            Kind::Record(_) => _ = (self.read_long(), self.read_bytes()),
            Kind::Primitive(Primitive::Float) => self.position += 4,
            _ => _ = self.read_base(node),
        }
        &self.bytes[start..self.position]
    }

    pub fn read_value(&mut self, node: NodeId, arena: &'a Arena) -> Value<'a> {
        let schema = self.schema;
        let node = &schema[self.read_branch(node)];
        // The first block is usually the only one.
        let count_items = |mut cursor: Self| cursor.read_block_count().unwrap_or(0);
        match (&node.kind, node.logical) {
            (_, Some(logical)) => self.read_logical(node, logical, arena),
            (Kind::Record(id), _) => self.read_object(&schema[*id], arena),
            (Kind::Array(item), _) => {
                let mut items = bumpalo::collections::Vec::with_capacity_in(count_items(*self), arena.bump());
                self.for_each_item(|cursor| items.push(cursor.read_value(*item, arena)));
                items.into()
            }
            (Kind::Map(item), _) => {
                let mut object = Object::with_capacity(arena, count_items(*self));
                self.for_each_item(|cursor| {
                    let key = str::from_utf8(cursor.read_bytes()).expect(VALIDATED);
                    object = object.set(arena, key, cursor.read_value(*item, arena));
                });
                object.into()
            }
            _ => self.read_base(node),
        }
    }

    /// Reads null, a primitive, a fixed or an enum, and ignores its logical type.
    #[inline]
    pub fn read_base(&mut self, node: &'a Node) -> Value<'a> {
        let value;
        (value, self.position) = match &node.kind {
            Kind::Primitive(primitive) => read_primitive(*primitive, self.bytes, self.position),
            Kind::Fixed(size) => (Value::Bytes(&self.bytes[self.position..][..*size]), self.position + size),
            Kind::Enum { symbols, .. } => return Value::string(&symbols.as_slice()[self.read_long() as usize]),
            _ => return Value::Null,
        };
        value
    }

    fn read_logical(&mut self, node: &'a Node, logical: Logical, arena: &'a Arena) -> Value<'a> {
        let to_decimal = |(unscaled, scale)| Decimal::from_unscaled_bytes(arena, unscaled, scale).expect(VALIDATED);
        if logical == Logical::Shared(LogicalType::VariableScaleDecimal) {
            let scale = self.read_long() as i32;
            return Value::Decimal(to_decimal((self.read_bytes(), scale)));
        }
        match (logical, self.read_base(node)) {
            (Logical::Shared(logical), base) => logical.to_value(base, arena),
            (Logical::BigDecimal, Value::Bytes(content)) => {
                Value::Decimal(to_decimal(wire::split_big_decimal(content).expect(VALIDATED)))
            }
            (Logical::Uuid, Value::Bytes(bytes)) => {
                let uuid = Uuid::from_slice(bytes).expect(VALIDATED);
                Value::string_in(arena, uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
            }
            (Logical::Duration, Value::Bytes(bytes)) => {
                let counts = bytes.as_chunks().0.iter().map(|count| Value::Int(u32::from_le_bytes(*count).into()));
                Value::object(arena, DURATION_FIELDS.into_iter().zip(counts))
            }
            (_, base) => base,
        }
    }
}
