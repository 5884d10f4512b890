//! Summarizes the fields of a schema's top-level record.

use catchment_schema::{FieldSummary, FieldType, LogicalType};

use crate::schema::{Kind, Logical, Node, Primitive, Schema};

impl Schema {
    /// Empty unless the top-level type is a record.
    pub fn list_fields(&self) -> Vec<FieldSummary> {
        let Node { kind: Kind::Record(record), logical: None, .. } = self[self.root] else { return Vec::new() };
        let record = &self[record];
        let summaries = record.fields.iter().enumerate().map(|(index, field)| {
            let branches = match &self[field.node].kind {
                Kind::Union(branches) => branches,
                _ => std::slice::from_ref(&field.node),
            };
            let nodes = branches.iter().map(|branch| &self[*branch]);
            let types: Vec<_> = nodes.filter(|node| !matches!(node.kind, Kind::Null)).map(get_field_type).collect();
            let common_type = types.first().copied().filter(|first| types.iter().all(|other| other == first));
            FieldSummary {
                name: record.get_field_name(index).to_owned(),
                field_type: common_type.unwrap_or(FieldType::Other),
                is_nullable: types.len() < branches.len(),
            }
        });
        summaries.collect()
    }
}

fn get_field_type(node: &Node) -> FieldType {
    use LogicalType::{Decimal, VariableScaleDecimal};
    match (node.logical, &node.kind) {
        (Some(Logical::BigDecimal | Logical::Shared(Decimal { .. } | VariableScaleDecimal)), _) => FieldType::Number,
        (Some(Logical::Duration), _) | (None, Kind::Array(_) | Kind::Map(_) | Kind::Record(_)) => FieldType::Container,
        (None, Kind::Primitive(Primitive::String | Primitive::Bytes) | Kind::Fixed(_)) => FieldType::Text,
        (None, Kind::Primitive(Primitive::Boolean)) => FieldType::Boolean,
        (None, Kind::Primitive(_)) => FieldType::Number,
        _ => FieldType::Other,
    }
}
