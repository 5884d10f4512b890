//! Compiles descriptors into the tables that the decoder and the encoder use.

use std::sync::atomic::{AtomicU64, Ordering};

use catchment_schema::LogicalType;
use catchment_value::FieldNames;
use foldhash::HashMap;
use prost_reflect::{
    DescriptorPool, EnumDescriptor, FieldDescriptor, Kind as DescriptorKind, MapKey, MessageDescriptor, Syntax, Value,
};

use super::model::{Cardinality, Enum, Field, Kind, Message, Oneof, Slot, Types, WellKnown};

pub(super) fn compile_types(pool: &DescriptorPool) -> Types {
    let compiler = Compiler {
        message_indices: pool.all_messages().map(|message| message.full_name().into()).zip(0..).collect(),
        enum_indices: pool.all_enums().map(|descriptor| descriptor.full_name().into()).zip(0..).collect(),
    };
    let mut messages: Box<[Message]> = pool.all_messages().map(|message| compiler.compile_message(&message)).collect();
    propagate_required_fields(&mut messages);
    Types { messages, enums: pool.all_enums().map(compile_enum).collect(), message_indices: compiler.message_indices }
}

struct Compiler {
    message_indices: HashMap<Box<str>, u32>,
    enum_indices: HashMap<Box<str>, u32>,
}

impl Compiler {
    fn compile_message(&self, message: &MessageDescriptor) -> Message {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let fields: Box<[Field]> = message.fields().map(|field| self.compile_field(&field)).collect();
        let mut oneof_members = vec![Vec::new(); message.oneofs().len()];
        let mut required_fields = Vec::new();
        for (index, field) in (0..).zip(&fields) {
            if let Some(oneof) = field.oneof {
                oneof_members[oneof as usize].push(index);
            }
            required_fields.extend((field.cardinality == Cardinality::Required).then_some(index));
        }
        // The oneofs that stand for `optional` come last, and have no members here.
        while oneof_members.pop_if(|members| members.is_empty()).is_some() {}
        let oneofs = message.oneofs().zip(oneof_members);
        let last_slot = fields.last().map_or(0, |field| field.number).min(fields.len() as u32 * 8 + 64);
        // Unlike an enum's, a message's range excludes its end.
        let reserved_ranges = message.descriptor_proto().reserved_range.iter();
        Message {
            reserved_numbers: reserved_ranges.map(|range| range.start()..=range.end().saturating_sub(1)).collect(),
            reserved_names: message.descriptor_proto().reserved_name.as_slice().into(),
            index: self.message_indices[message.full_name()],
            unique_id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            full_name: message.full_name().into(),
            names: FieldNames::new(fields.iter().map(|field| &*field.name)),
            json_names: fields.iter().map(|field| field.json_name.clone()).zip(0..).collect(),
            slots: (0..=last_slot).map(|number| Slot::search(&fields, number)).collect(),
            oneofs: oneofs
                .map(|(it, members)| Oneof { name: it.name().into(), field_indices: members.into() })
                .collect(),
            required_fields: required_fields.into(),
            contains_required_field: false,
            is_map_entry: is_map_entry(message),
            well_known: recognize_message(message, &fields),
            copy_plans: Default::default(),
            fields,
        }
    }

    fn compile_field(&self, field: &FieldDescriptor) -> Field {
        let is_in_map = is_map_entry(field.parent_message());
        let (kind, type_index) = match field.kind() {
            DescriptorKind::Message(message) => {
                (if field.is_group() { Kind::Group } else { Kind::Message }, self.message_indices[message.full_name()])
            }
            DescriptorKind::Enum(descriptor) => (Kind::Enum, self.enum_indices[descriptor.full_name()]),
            // An object's key must be UTF-8.
            DescriptorKind::String if is_in_map && field.number() == 1 => (Kind::String, 0),
            DescriptorKind::String if field.parent_file().syntax() == Syntax::Proto2 => (Kind::UncheckedString, 0),
            DescriptorKind::String => (Kind::String, 0),
            DescriptorKind::Double => (Kind::Double, 0),
            DescriptorKind::Float => (Kind::Float, 0),
            DescriptorKind::Int32 => (Kind::Int32, 0),
            DescriptorKind::Int64 => (Kind::Int64, 0),
            DescriptorKind::Uint32 => (Kind::Uint32, 0),
            DescriptorKind::Uint64 => (Kind::Uint64, 0),
            DescriptorKind::Sint32 => (Kind::Sint32, 0),
            DescriptorKind::Sint64 => (Kind::Sint64, 0),
            DescriptorKind::Fixed32 => (Kind::Fixed32, 0),
            DescriptorKind::Fixed64 => (Kind::Fixed64, 0),
            DescriptorKind::Sfixed32 => (Kind::Sfixed32, 0),
            DescriptorKind::Sfixed64 => (Kind::Sfixed64, 0),
            DescriptorKind::Bool => (Kind::Bool, 0),
            DescriptorKind::Bytes => (Kind::Bytes, 0),
        };
        let cardinality = match field.cardinality() {
            prost_reflect::Cardinality::Required => Cardinality::Required,
            prost_reflect::Cardinality::Optional if field.supports_presence() => Cardinality::Optional,
            prost_reflect::Cardinality::Optional => Cardinality::Implicit,
            _ if kind == Kind::Message && field.kind().as_message().is_some_and(is_map_entry) => Cardinality::Map,
            _ => Cardinality::Repeated { is_packed: field.is_packed() },
        };
        let declaration = field.field_descriptor_proto();
        let is_in_oneof = field.containing_oneof().is_some() && !declaration.proto3_optional();
        let has_default = cardinality == Cardinality::Implicit
            || is_in_map
            || declaration.default_value.is_some() && cardinality.is_singular() && !is_in_oneof;
        let parameters = read_parameters(field);
        Field {
            name: field.name().into(),
            json_name: field.json_name().into(),
            number: field.number(),
            kind,
            type_index,
            cardinality,
            oneof: is_in_oneof.then(|| declaration.oneof_index() as u32),
            default: has_default.then(|| encode_default(kind, &field.default_value())).flatten(),
            logical_type: find_logical_type(field, &parameters),
            integer_bits: match parameters.get("connect.type").map(String::as_str) {
                Some("int8") => Some(8),
                Some("int16") => Some(16),
                _ => None,
            },
        }
    }
}

/// A schema can set `map_entry` on any message, so the fields are checked too.
fn is_map_entry(message: &MessageDescriptor) -> bool {
    use DescriptorKind::{Bytes, Double, Enum, Float, Message};
    let get_singular_field =
        |number| message.get_field(number).filter(|field| field.cardinality() == prost_reflect::Cardinality::Optional);
    message.is_map_entry()
        && message.fields().len() == 2
        && get_singular_field(1).is_some_and(|key| !matches!(key.kind(), Bytes | Double | Enum(_) | Float | Message(_)))
        && get_singular_field(2).is_some()
}

fn encode_default(kind: Kind, value: &Value) -> Option<Box<[u8]>> {
    let bits = match *value {
        Value::String(ref text) => return Some(text.as_bytes().into()),
        Value::Bytes(ref bytes) => return Some(bytes[..].into()),
        Value::Message(_) | Value::List(_) | Value::Map(_) => return None,
        Value::Bool(value) => value.into(),
        Value::I32(value) | Value::EnumNumber(value) => i64::from(value) as u64,
        Value::I64(value) => value as u64,
        Value::U32(value) => value.into(),
        Value::U64(value) => value,
        Value::F32(value) => value.to_bits().into(),
        Value::F64(value) => value.to_bits(),
    };
    let mut payload = Vec::new();
    kind.write_number(bits, &mut payload);
    Some(payload.into())
}

/// The `params` of the option `confluent.field_meta`.
fn read_parameters(field: &FieldDescriptor) -> HashMap<String, String> {
    let read_map = || -> Option<_> {
        field.field_descriptor_proto().options.as_ref()?;
        let options = field.options();
        let (_, meta) = options.extensions().find(|(extension, _)| extension.full_name() == "confluent.field_meta")?;
        let parameters = meta.as_message()?.get_field_by_name("params")?;
        let to_strings = |(key, value): (&MapKey, &Value)| Some((key.as_str()?.into(), value.as_str()?.into()));
        parameters.as_map()?.iter().map(to_strings).collect()
    };
    read_map().unwrap_or_default()
}

fn find_logical_type(field: &FieldDescriptor, parameters: &HashMap<String, String>) -> Option<LogicalType> {
    use DescriptorKind::{Bytes, Int32, Int64, Message, String};
    let base = match field.kind() {
        Message(message) if message.full_name() == "confluent.type.Decimal" => {
            let precision = parameters.get("precision").and_then(|precision| precision.parse().ok());
            return Some(LogicalType::Decimal { precision, scale: parameters.get("scale")?.parse().ok()? });
        }
        Message(message) if message.parent_file().name() == "google/protobuf/wrappers.proto" => {
            message.get_field(1)?.kind()
        }
        kind => kind,
    };
    let name = parameters.get("connect.name")?;
    LogicalType::from_connect_name(name, |key| parameters.get(key).cloned()).filter(|logical_type| match logical_type {
        LogicalType::Decimal { .. } => base == Bytes,
        LogicalType::ZonedTimestamp => base == String,
        LogicalType::VariableScaleDecimal => false,
        LogicalType::Date | LogicalType::TimeOfDay(_) | LogicalType::Timestamp(_) => matches!(base, Int32 | Int64),
    })
}

/// A schema can give any message a well-known name, so its file or its fields are checked too.
fn recognize_message(message: &MessageDescriptor, fields: &[Field]) -> Option<WellKnown> {
    use Kind::{Bytes, Int32, String, Uint32};
    let has_kinds = |kinds: &[Kind]| {
        let expected = kinds.iter().zip(1..).map(|(kind, number)| (*kind, number, Cardinality::Implicit));
        fields.iter().map(|field| (field.kind, field.number, field.cardinality)).eq(expected)
    };
    Some(match (message.parent_file().name().strip_prefix("google/protobuf/"), message.full_name()) {
        (Some("any.proto"), _) => WellKnown::Any,
        (Some("duration.proto"), _) => WellKnown::Duration,
        (Some("field_mask.proto"), _) => WellKnown::FieldMask,
        (Some("timestamp.proto"), _) => WellKnown::Timestamp,
        (Some("struct.proto"), "google.protobuf.Value") => WellKnown::JsonValue,
        (Some("struct.proto" | "wrappers.proto"), _) if fields.len() == 1 => WellKnown::Wrapper,
        (_, "google.type.Date") if has_kinds(&[Int32; 3]) => WellKnown::Date,
        (_, "google.type.TimeOfDay") if has_kinds(&[Int32; 4]) => WellKnown::TimeOfDay,
        (_, "google.type.Decimal") if has_kinds(&[String]) => WellKnown::TextDecimal,
        (_, "confluent.type.Decimal") if has_kinds(&[Bytes, Uint32, Int32]) => {
            WellKnown::BinaryDecimal { unscaled_index: 0, scale_index: 2 }
        }
        _ if message.name() == "VariableScaleDecimal" && has_kinds(&[Int32, Bytes]) => {
            WellKnown::BinaryDecimal { unscaled_index: 1, scale_index: 0 }
        }
        _ => return None,
    })
}

fn propagate_required_fields(messages: &mut [Message]) {
    let mut parents = vec![Vec::new(); messages.len()];
    let mut pending_indices = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        for field in message.fields.iter().filter(|field| field.kind.is_message()) {
            parents[field.type_index as usize].push(index);
        }
        pending_indices.extend((!message.required_fields.is_empty()).then_some(index));
    }
    while let Some(index) = pending_indices.pop() {
        messages[index].contains_required_field = true;
        pending_indices.append(&mut parents[index]);
    }
}

fn compile_enum(descriptor: EnumDescriptor) -> Enum {
    let declarations = descriptor.enum_descriptor_proto().value.iter();
    let mut values: Vec<(i32, Box<str>)> = declarations.map(|value| (value.number(), value.name().into())).collect();
    let numbers = values.iter().map(|(number, name)| (name.clone(), *number)).collect();
    values.sort_by_key(|value| value.0);
    values.dedup_by_key(|value| value.0);
    let reserved_ranges = descriptor.enum_descriptor_proto().reserved_range.iter();
    let reserved_numbers = reserved_ranges.map(|range| range.start()..=range.end()).collect();
    Enum { full_name: descriptor.full_name().into(), values: values.into(), numbers, reserved_numbers }
}
