//! A message's types, in the form that every schema language can be written from.

use std::collections::BTreeSet;

use catchment_schema::types::{DataType, Definition, Field as TreeField, Language, Symbol, TypeTree};
use catchment_schema::{LogicalType, TimeUnit};

use super::MessageType;
use super::model::{Cardinality, Field, Kind, Message, Types, WellKnown};

impl MessageType {
    pub fn to_type_tree(&self) -> TypeTree {
        let types = &self.schema.types;
        let mut tree = TypeTree { root: convert_message(types, self.get_compiled()), ..TypeTree::default() };
        // A map's entry is a type of its own only if it is the root, or the type of a field that is no map.
        let fields = types.messages.iter().flat_map(|message| &message.fields);
        let message_fields = fields.filter(|field| field.kind.is_message() && field.cardinality != Cardinality::Map);
        let used_indices: BTreeSet<_> =
            message_fields.map(|field| field.type_index).chain([self.get_compiled().index]).collect();
        for message in &types.messages {
            if message.well_known.is_some() || message.is_map_entry && !used_indices.contains(&message.index) {
                continue;
            }
            let fields = message.fields.iter().map(|field| TreeField {
                protobuf_number: field.number.try_into().ok(),
                ..TreeField::new(&field.name, convert_field(types, field))
            });
            tree.definitions.insert(message.full_name.to_string(), Definition::Record(fields.collect()));
            tree.reserved_numbers.insert(message.full_name.to_string(), message.reserved_numbers.to_vec());
            tree.reserved_names.insert(message.full_name.to_string(), message.reserved_names.to_vec());
        }
        for enumeration in &types.enums {
            let values = enumeration.values.iter();
            let symbols =
                values.map(|(number, name)| Symbol { name: name.to_string(), protobuf_number: Some(*number) });
            tree.definitions.insert(enumeration.full_name.to_string(), Definition::Enum(symbols.collect()));
            tree.reserved_numbers.insert(enumeration.full_name.to_string(), enumeration.reserved_numbers.to_vec());
        }
        tree
    }
}

fn convert_field(types: &Types, field: &Field) -> DataType {
    match field.cardinality {
        Cardinality::Map => DataType::Map(convert_item(types, &types.get_message_of(field).fields[1]).into()),
        Cardinality::Repeated { .. } => DataType::Array(convert_item(types, field).into()),
        Cardinality::Optional if field.default.is_none() => convert_item(types, field).with_null(),
        _ => convert_item(types, field),
    }
}

fn build_verbatim(text: &str, neutral: DataType) -> DataType {
    DataType::Verbatim { language: Language::Protobuf, text: text.to_owned(), neutral: neutral.into() }
}

fn convert_item(types: &Types, field: &Field) -> DataType {
    match field.kind {
        _ if let Some(logical_type) = field.logical_type => DataType::Logical(logical_type),
        Kind::Double => DataType::Float64,
        Kind::Float => DataType::Float32,
        Kind::Int32 => DataType::Int32,
        Kind::Int64 => DataType::Int64,
        Kind::Uint32 => build_verbatim("uint32", DataType::Int64),
        Kind::Uint64 => DataType::Uint64,
        Kind::Sint32 => build_verbatim("sint32", DataType::Int32),
        Kind::Sint64 => build_verbatim("sint64", DataType::Int64),
        Kind::Fixed32 => build_verbatim("fixed32", DataType::Int64),
        Kind::Fixed64 => build_verbatim("fixed64", DataType::Uint64),
        Kind::Sfixed32 => build_verbatim("sfixed32", DataType::Int32),
        Kind::Sfixed64 => build_verbatim("sfixed64", DataType::Int64),
        Kind::Bool => DataType::Bool,
        Kind::String | Kind::UncheckedString => DataType::String,
        Kind::Bytes => DataType::Bytes,
        Kind::Enum => DataType::Named(types.get_enum_of(field).full_name.to_string()),
        Kind::Message | Kind::Group => convert_message(types, types.get_message_of(field)),
    }
}

fn convert_message(types: &Types, message: &Message) -> DataType {
    let decimal = DataType::Logical(LogicalType::VariableScaleDecimal);
    match message.well_known {
        None => DataType::Named(message.full_name.to_string()),
        Some(WellKnown::Any | WellKnown::JsonValue) => DataType::Any,
        Some(WellKnown::Date) => DataType::Logical(LogicalType::Date),
        Some(WellKnown::Duration | WellKnown::FieldMask) => build_verbatim(&message.full_name, DataType::String),
        Some(WellKnown::TimeOfDay) => DataType::Logical(LogicalType::TimeOfDay(TimeUnit::Micros)),
        Some(WellKnown::Timestamp) => DataType::Logical(LogicalType::Timestamp(TimeUnit::Micros)),
        Some(WellKnown::Wrapper) => convert_field(types, &message.fields[0]),
        Some(WellKnown::TextDecimal) => build_verbatim(&message.full_name, decimal),
        Some(WellKnown::BinaryDecimal { .. }) => decimal,
    }
}
