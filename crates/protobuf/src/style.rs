//! Converts decoded values to the spellings that Protobuf's JSON mapping offers.

use catchment_value::limits::MAX_VALUE_DEPTH;
use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Fallible, Object, RuntimeError, Value};

use crate::decode::runs::MessageView;
use crate::schema::model::{Enum, Kind, Types};

/// How messages are shown. The default is what a [`Decoder`](crate::Decoder) gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ValueStyle {
    /// Names fields in lowerCamelCase.
    pub uses_json_names: bool,
    pub uses_enum_numbers: bool,
    /// Omits fields without presence that are zero or empty.
    pub omits_zeros: bool,
    /// Omits fields with presence that are unset.
    pub omits_nulls: bool,
}

impl ValueStyle {
    /// Any style but the default decodes all of `decoded`, and loses its unknown fields.
    pub fn apply<'a>(self, decoded: Value<'a>, arena: &'a Arena) -> Fallible<'a, Value<'a>> {
        if self == Self::default() {
            return Ok(decoded);
        }
        arena.begin_evaluation();
        Converter { style: self, arena }.convert_value(decoded, None, 0)
    }
}

#[derive(Clone, Copy)]
struct Converter<'a> {
    style: ValueStyle,
    arena: &'a Arena,
}

impl<'a> Converter<'a> {
    /// `symbols` is the enum whose names in `value` become numbers.
    fn convert_value(self, value: Value<'a>, symbols: Option<&Enum>, depth: usize) -> Fallible<'a, Value<'a>> {
        if depth > MAX_VALUE_DEPTH {
            return Err(RuntimeError::TOO_DEEP);
        }
        let convert_child = |child| with_stack_at(depth, || self.convert_value(child, symbols, depth + 1));
        Ok(match value {
            Value::String(name) if let Some(number) = symbols.and_then(|symbols| symbols.find_number(name)) => {
                Value::Int(number.into())
            }
            Value::Array(array) => {
                let mut elements = array.to_vec(self.arena);
                for element in &mut elements {
                    *element = convert_child(*element)?;
                }
                elements.into()
            }
            Value::Object(object) => match object.get_encoded().and_then(MessageView::from_record) {
                Some((source, view)) => {
                    with_stack_at(depth, || self.convert_message(object, &source.schema.types, view, depth))?
                }
                None => {
                    let mut converted = Object::with_capacity(self.arena, object.len());
                    for (key, member) in object.iter() {
                        converted = converted.set(self.arena, key, convert_child(member)?);
                    }
                    converted.into()
                }
            },
            _ => value,
        })
    }

    fn convert_message(
        self,
        object: Object<'a>,
        types: &'a Types,
        view: MessageView<'a>,
        depth: usize,
    ) -> Fallible<'a, Value<'a>> {
        self.arena.charge_steps(object.len())?;
        let (style, mut converted) = (self.style, Object::with_capacity(self.arena, object.len()));
        for (index, (name, value)) in object.iter().enumerate() {
            // The type URL of an `Any` follows the fields.
            let Some(field) = view.message.fields.get(index) else {
                converted = converted.set(self.arena, name, value);
                continue;
            };
            let omits_if_unset = if field.has_presence() { style.omits_nulls } else { style.omits_zeros };
            if omits_if_unset && view.find_runs(index).is_empty() {
                continue;
            }
            let entry = Some(field).filter(|field| field.kind.is_message()).map(|field| types.get_message_of(field));
            let element = entry.filter(|entry| entry.is_map_entry).map_or(field, |entry| &entry.fields[1]);
            let symbols = (style.uses_enum_numbers && element.kind == Kind::Enum).then(|| types.get_enum_of(element));
            let name = if style.uses_json_names { &field.json_name } else { name };
            converted = converted.set(self.arena, name, self.convert_value(value, symbols, depth + 1)?);
        }
        Ok(converted.into())
    }
}
