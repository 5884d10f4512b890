//! Summarizes the fields of a message.

use catchment_schema::{FieldSummary, FieldType, LogicalType};

use crate::schema::MessageType;
use crate::schema::model::{Cardinality, Field, Kind, Types, WellKnown};

impl MessageType {
    /// In the order of their numbers.
    pub fn list_fields(&self) -> Vec<FieldSummary> {
        let summaries = self.get_compiled().fields.iter().map(|field| FieldSummary {
            name: field.name.to_string(),
            field_type: get_field_type(field, &self.schema.types),
            is_nullable: field.cardinality == Cardinality::Optional,
        });
        summaries.collect()
    }
}

fn get_field_type(field: &Field, types: &Types) -> FieldType {
    match (field.logical_type, field.kind) {
        _ if !field.cardinality.is_singular() => FieldType::Container,
        (Some(LogicalType::Decimal { .. }), _) => FieldType::Number,
        (Some(_), _) | (_, Kind::Enum) => FieldType::Other,
        (_, Kind::String | Kind::UncheckedString | Kind::Bytes) => FieldType::Text,
        (_, Kind::Bool) => FieldType::Boolean,
        (_, Kind::Message | Kind::Group) => match types.get_message_of(field).well_known {
            None | Some(WellKnown::Any) => FieldType::Container,
            Some(WellKnown::Wrapper) => get_field_type(&types.get_message_of(field).fields[0], types),
            Some(WellKnown::TextDecimal | WellKnown::BinaryDecimal { .. }) => FieldType::Number,
            Some(_) => FieldType::Other,
        },
        _ => FieldType::Number,
    }
}
