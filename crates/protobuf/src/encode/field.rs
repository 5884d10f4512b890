//! Writes the value of one field.

use catchment_schema::{EncodeError, UnknownFields};
use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Value};

use super::output::Output;
use super::scalar::{self, EncodeResult};
use crate::schema::model::{Cardinality, Field, Kind, Message, Types, WellKnown};
use crate::wire;

/// The state of encoding one record.
pub(super) struct Writer<'a, 's> {
    pub types: &'s Types,
    pub unknown_fields: UnknownFields,
    pub arena: &'a Arena,
    pub output: Output<'s>,
    pub depth: usize,
}

impl<'a: 's, 's> Writer<'a, 's> {
    /// Returns whether the field is set. Null leaves it unset.
    #[inline(never)]
    pub fn write_field(&mut self, field: &Field, value: Value<'a>) -> EncodeResult<bool> {
        if value.is_absent() && !(matches!(value, Value::Null) && self.stores_null(field)) {
            return Ok(false);
        }
        self.write_unnamed_field(field, value).map(|()| true).map_err(|error| error.in_field(&field.name))
    }

    /// Like [`Self::write_field`] for a value that is present, with no name in the path of an error.
    #[inline]
    pub fn write_unnamed_field(&mut self, field: &Field, value: Value<'a>) -> EncodeResult<()> {
        match field.cardinality {
            Cardinality::Implicit => self.write_unless_zero(field, value),
            Cardinality::Optional | Cardinality::Required => self.write_occurrence(field, value),
            Cardinality::Repeated { is_packed } => self.write_array(field, is_packed, value),
            Cardinality::Map => self.write_map(field, value),
        }
    }

    /// In a oneof, null must mean unset, since that is how the other members are read.
    fn stores_null(&self, field: &Field) -> bool {
        field.kind == Kind::Message
            && field.cardinality.is_singular()
            && field.oneof.is_none()
            && self.types.get_message_of(field).well_known == Some(WellKnown::JsonValue)
    }

    #[inline]
    fn write_unless_zero(&mut self, field: &Field, value: Value<'a>) -> EncodeResult<()> {
        let start = self.output.bytes.len();
        wire::write_tag(field.number, field.kind.get_wire_type(), self.output.bytes);
        let tag_end = self.output.bytes.len();
        self.write_scalar(field, value)?;
        if self.output.bytes[tag_end..].iter().all(|byte| *byte == 0) {
            self.output.bytes.truncate(start);
        }
        Ok(())
    }

    /// Writes a tag and one value, even if that is zero.
    pub fn write_occurrence(&mut self, field: &Field, value: Value<'a>) -> EncodeResult<()> {
        wire::write_tag(field.number, field.kind.get_wire_type(), self.output.bytes);
        match field.kind {
            Kind::Message => {
                let prefix = self.output.begin_length_delimited();
                self.write_child(self.types.get_message_of(field), Some(field), value)?;
                self.output.end_length_delimited(prefix);
            }
            Kind::Group => {
                self.write_child(self.types.get_message_of(field), Some(field), value)?;
                wire::write_tag(field.number, wire::END_GROUP, self.output.bytes);
            }
            _ => self.write_scalar(field, value)?,
        }
        Ok(())
    }

    /// Writes the payload of `message`, which is the type of `field` unless it is the record or packed in an `Any`.
    #[inline]
    pub fn write_child(&mut self, message: &Message, field: Option<&Field>, value: Value<'a>) -> EncodeResult<()> {
        self.enter_message()?;
        with_stack_at(self.depth, || match (message.well_known, value) {
            (None, Value::Object(object)) => self.write_object(message, object),
            (None, _) => Err(create_message_mismatch(message, value)),
            (Some(kind), _) => self.write_well_known(kind, message, field.and_then(|field| field.logical_type), value),
        })?;
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    fn enter_message(&mut self) -> EncodeResult<()> {
        self.depth += 1;
        if self.depth > wire::MAX_DEPTH { Err(EncodeError::new(wire::describe_depth_limit())) } else { Ok(()) }
    }

    #[inline(never)]
    fn write_array(&mut self, field: &Field, is_packed: bool, value: Value<'a>) -> EncodeResult<()> {
        let array = value.as_array().ok_or_else(|| EncodeError::mismatch("an array", value.described()))?;
        let result = if is_packed && !array.is_empty() {
            wire::write_tag(field.number, wire::LENGTH_DELIMITED, self.output.bytes);
            let prefix = self.output.begin_length_delimited();
            let result = array.iter().try_for_each(|element| self.write_scalar(field, element));
            self.output.end_length_delimited(prefix);
            result
        } else {
            array.iter().try_for_each(|element| self.write_occurrence(field, element))
        };
        result.map_err(EncodeError::in_element)
    }

    #[inline(never)]
    fn write_map(&mut self, field: &Field, value: Value<'a>) -> EncodeResult<()> {
        let object = value.as_object().ok_or_else(|| EncodeError::mismatch("a map", value.described()))?;
        let entry_fields = &self.types.get_message_of(field).fields;
        for (key, value) in object.iter() {
            let key = match (entry_fields[0].kind, key) {
                (Kind::Bool, "true" | "false") => Value::Bool(key == "true"),
                _ => Value::string(key),
            };
            wire::write_tag(field.number, wire::LENGTH_DELIMITED, self.output.bytes);
            let prefix = self.output.begin_length_delimited();
            self.enter_message()?;
            self.write_occurrence(&entry_fields[0], key).map_err(|error| error.in_field("key").in_element())?;
            with_stack_at(self.depth, || self.write_occurrence(&entry_fields[1], value))
                .map_err(EncodeError::in_element)?;
            self.depth -= 1;
            self.output.end_length_delimited(prefix);
        }
        Ok(())
    }

    /// Writes the payload, with its length if it has one.
    #[inline]
    fn write_scalar(&mut self, field: &Field, value: Value<'a>) -> EncodeResult<()> {
        let (kind, arena) = (field.kind, self.arena);
        let value = field.logical_type.map_or(Ok(value), |logical_type| logical_type.to_base(value, arena))?;
        let bits = match kind {
            Kind::String | Kind::UncheckedString => {
                return scalar::convert_string(kind, value, arena).map(|text| self.output.write_length_delimited(text));
            }
            Kind::Bytes => {
                return scalar::convert_bytes(value, arena).map(|bytes| self.output.write_length_delimited(bytes));
            }
            Kind::Bool => value.as_bool().ok_or_else(|| EncodeError::mismatch("a bool", value.described()))?.into(),
            Kind::Double => scalar::convert_float(kind, value, arena)?.to_bits(),
            Kind::Float => (scalar::convert_float(kind, value, arena)? as f32).to_bits().into(),
            Kind::Enum => scalar::convert_enum(field, self.types.get_enum_of(field), value, arena)?,
            _ => scalar::convert_integer(field, value, arena)?,
        };
        kind.write_number(bits, self.output.bytes);
        Ok(())
    }
}

#[cold]
pub(super) fn create_message_mismatch(message: &Message, value: Value<'_>) -> Box<EncodeError> {
    EncodeError::mismatch(format_args!("the message {}", message.full_name), value.described())
}
