//! The value that a message of prost-reflect stands for. The fuzz target uses it too.

use catchment_value::float_text::widen_float;
use catchment_value::{Arena, Value};
use prost_reflect::{DynamicMessage, Kind, MapKey, ReflectMessage, Value as Dynamic};

/// It knows no well-known messages.
pub fn convert_message<'a>(message: &DynamicMessage, arena: &'a Arena) -> Value<'a> {
    let descriptor = message.descriptor();
    let members = descriptor.fields().map(|field| {
        let has_default = field.field_descriptor_proto().default_value.is_some() && field.containing_oneof().is_none();
        let is_null = field.supports_presence() && !message.has_field(&field) && !has_default;
        let value = if is_null { Value::Null } else { convert_value(&message.get_field(&field), &field.kind(), arena) };
        (&*arena.bump().alloc_str(field.name()), value)
    });
    Value::object(arena, members)
}

fn convert_value<'a>(value: &Dynamic, kind: &Kind, arena: &'a Arena) -> Value<'a> {
    match value {
        Dynamic::Bool(value) => Value::Bool(*value),
        Dynamic::I32(value) => Value::Int((*value).into()),
        Dynamic::I64(value) => Value::Int(*value),
        Dynamic::U32(value) => Value::Int((*value).into()),
        Dynamic::U64(value) => (*value).try_into().map_or(Value::Uint(*value), Value::Int),
        Dynamic::F32(value) => Value::Float(widen_float(*value)),
        Dynamic::F64(value) => Value::Float(*value),
        Dynamic::String(text) => Value::string_in(arena, text),
        Dynamic::Bytes(bytes) => Value::Bytes(arena.bump().alloc_slice_copy(bytes)),
        Dynamic::EnumNumber(number) => match kind.as_enum().unwrap().get_value(*number) {
            Some(value) => Value::string_in(arena, value.name()),
            None => Value::Int((*number).into()),
        },
        Dynamic::Message(message) => convert_message(message, arena),
        Dynamic::List(elements) => Value::array(arena, elements.iter().map(|it| convert_value(it, kind, arena))),
        Dynamic::Map(entries) => {
            let value_kind = kind.as_message().unwrap().map_entry_value_field().kind();
            let members = entries.iter().map(|(key, value)| {
                (&*arena.bump().alloc_str(&format_key(key)), convert_value(value, &value_kind, arena))
            });
            Value::object(arena, members)
        }
    }
}

fn format_key(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}

/// Text that is equal only for values of the same types and contents, in any order of keys. Unlike JSON it has NaN.
pub fn describe_value(value: Value<'_>) -> String {
    match value {
        Value::Array(array) => format!("[{}]", array.iter().map(describe_value).collect::<Vec<_>>().join(", ")),
        Value::Object(object) => {
            let members = object.sorted().into_iter().map(|(key, value)| format!("{key:?}: {}", describe_value(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        _ => format!("{value:?}"),
    }
}
