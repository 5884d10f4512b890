//! Converts the fields of a validated message to values.

use std::iter::{empty, once};
use std::ops::Range;

use bumpalo::collections::Vec;
use catchment_value::float_text::widen_float;
use catchment_value::stack::with_stack;
use catchment_value::{Arena, EncodedRecord, FieldNames, Object, RecordLayout, Value};

use super::runs::{DecodingSchema, MessageView, Run, VALIDATED};
use super::scan::index_message;
use crate::schema::model::{Cardinality, Field, Kind, Message, Types};
use crate::wire::{self, Cursor};

impl RecordLayout for Message {
    #[inline]
    fn get_names(&self) -> &FieldNames {
        &self.names
    }

    fn decode_field<'a>(&'a self, record: &EncodedRecord<'a>, index: usize, arena: &'a Arena) -> Value<'a> {
        let decoding = record.schema.downcast_ref().expect("`create_object` sets the schema");
        Reader::new(decoding, arena).read_field(MessageView::from_layout(self, record), index)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    decoding: &'a DecodingSchema,
    pub types: &'a Types,
    pub arena: &'a Arena,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(decoding: &'a DecodingSchema, arena: &'a Arena) -> Self {
        Self { decoding, types: &decoding.schema.types, arena }
    }

    #[inline]
    pub fn read_message(self, view: MessageView<'a>) -> Value<'a> {
        // `Struct`, `Value` and `ListValue` are converted recursively.
        let converted = view.message.well_known.and_then(|kind| with_stack(|| self.read_well_known(kind, view)));
        converted.unwrap_or_else(|| Value::Object(self.create_object(view)))
    }

    #[inline]
    pub fn create_object(self, view: MessageView<'a>) -> Object<'a> {
        let record = EncodedRecord::new(view.message, view.bytes, view.runs.as_flattened()).with_schema(self.decoding);
        Object::from_encoded(self.arena, record)
    }

    #[inline]
    pub fn read_field(self, view: MessageView<'a>, index: usize) -> Value<'a> {
        let (field, runs) = (&view.message.fields[index], view.find_runs(index));
        let payloads = view.iter_occurrences(runs).map(|occurrence| occurrence.payload);
        match field.cardinality {
            Cardinality::Repeated { .. } => self.read_array(field, view, runs),
            Cardinality::Map => self.read_map(self.types.get_message_of(field), view, runs),
            _ if runs.is_empty() => field.default.as_ref().map_or(Value::Null, |it| self.read_scalar(field, it)),
            _ if field.kind.is_message() => self.read_child(field, view.bytes, payloads),
            _ => self.read_scalar(field, &view.bytes[payloads.last().expect("a run is not empty")]),
        }
    }

    #[inline(never)]
    fn read_child(self, field: &Field, bytes: &'a [u8], payloads: impl Iterator<Item = Range<usize>>) -> Value<'a> {
        let view = index_message(self.types.get_message_of(field), bytes, payloads, self.arena);
        self.apply_logical_type(field, self.read_message(view))
    }

    #[inline(never)]
    fn read_array(self, field: &Field, view: MessageView<'a>, runs: &'a [Run]) -> Value<'a> {
        let mut elements = Vec::new_in(self.arena.bump());
        // Empty messages take two bytes each, so they share one value.
        let mut empty_message = None;
        for occurrence in view.iter_occurrences(runs) {
            if field.kind.is_message() {
                let is_empty = occurrence.payload.is_empty();
                let read_element = || self.read_child(field, view.bytes, once(occurrence.payload));
                elements.push(if is_empty { *empty_message.get_or_insert_with(read_element) } else { read_element() });
            } else if occurrence.wire_type == field.kind.get_wire_type() {
                elements.push(self.read_scalar(field, &view.bytes[occurrence.payload]));
            } else {
                let packed = &view.bytes[occurrence.payload.clone()];
                elements.reserve(match field.kind.get_wire_type() {
                    wire::FIXED_32 => packed.len() / 4,
                    wire::FIXED_64 => packed.len() / 8,
                    _ => packed.iter().filter(|byte| **byte < 0x80).count(),
                });
                let mut cursor = Cursor::new(view.bytes, occurrence.payload);
                while !cursor.is_at_end() {
                    let payload = cursor.read_payload(field.number, field.kind.get_wire_type(), 0).expect(VALIDATED);
                    elements.push(self.read_scalar(field, &view.bytes[payload]));
                }
            }
        }
        elements.into()
    }

    #[inline(never)]
    fn read_map(self, entry_type: &'a Message, view: MessageView<'a>, runs: &'a [Run]) -> Value<'a> {
        let value_field = &entry_type.fields[1];
        let members = view.iter_occurrences(runs).map(|occurrence| {
            let entry = index_message(entry_type, view.bytes, once(occurrence.payload), self.arena);
            let key = self.read_field(entry, 0).to_text(self.arena).ok().and_then(|key| str::from_utf8(key).ok());
            let value = if value_field.kind.is_message() && entry.find_runs(1).is_empty() {
                self.read_child(value_field, view.bytes, empty())
            } else {
                self.read_field(entry, 1)
            };
            (key.expect(VALIDATED), value)
        });
        Value::object(self.arena, members)
    }

    #[inline]
    fn read_scalar(self, field: &Field, payload: &'a [u8]) -> Value<'a> {
        let read_varint = || payload.iter().rfold(0, |bits, byte| bits << 7 | u64::from(byte & 0x7f));
        let read_32_bits = || u32::from_le_bytes(payload.try_into().expect(VALIDATED));
        let read_64_bits = || u64::from_le_bytes(payload.try_into().expect(VALIDATED));
        let from_unsigned = |bits: u64| bits.try_into().map_or(Value::Uint(bits), Value::Int);
        let base = match field.kind {
            Kind::String | Kind::UncheckedString => Value::String(payload),
            Kind::Bytes => Value::Bytes(payload),
            Kind::Bool => Value::from_bool(read_varint() != 0),
            Kind::Int32 => Value::Int((read_varint() as i32).into()),
            Kind::Int64 => Value::Int(read_varint() as i64),
            Kind::Uint32 | Kind::Uint64 => from_unsigned(read_varint()),
            Kind::Sint32 | Kind::Sint64 => Value::Int(wire::decode_zigzag(read_varint())),
            Kind::Fixed32 => Value::Int(read_32_bits().into()),
            Kind::Fixed64 => from_unsigned(read_64_bits()),
            Kind::Sfixed32 => Value::Int((read_32_bits() as i32).into()),
            Kind::Sfixed64 => Value::Int(read_64_bits() as i64),
            Kind::Float => Value::Float(widen_float(f32::from_bits(read_32_bits()))),
            Kind::Double => Value::Float(f64::from_bits(read_64_bits())),
            Kind::Enum => {
                let number = read_varint() as i32;
                self.types.get_enum_of(field).find_name(number).map_or(Value::Int(number.into()), Value::string)
            }
            Kind::Message | Kind::Group => unreachable!("a message is not a scalar"),
        };
        self.apply_logical_type(field, base)
    }

    #[inline(always)]
    fn apply_logical_type(self, field: &Field, base: Value<'a>) -> Value<'a> {
        field.logical_type.map_or(base, |logical_type| logical_type.to_value(base, self.arena))
    }
}
