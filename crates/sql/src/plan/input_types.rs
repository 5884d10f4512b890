//! The static types of columns, and of the other nodes that the planner adds to expressions.

use catchment_schema::types::{DataType, Definition, Field};

use super::expression_types::{Typer, add_null_if, convert_declared_type, find_aggregate_type, find_field_type};
use crate::nested_types::{DeclaredType, Members};
use crate::run::{Column, Input, Origin};
use crate::types::Type;

impl Typer<'_> {
    /// A declared type, of which `known` may say more.
    fn convert_type(&mut self, declared: &DeclaredType, known: &DataType) -> DataType {
        match (&declared.members, declared.kind) {
            (Members::Fields(fields), _) if *known == DataType::Any => {
                let to_field = |(name, declared): &(String, DeclaredType)| Field {
                    is_optional: true,
                    ..Field::new(name, self.convert_type(declared, known).with_null())
                };
                let fields = fields.iter().map(to_field).collect();
                self.tree.add_definition("Struct", Definition::Record(fields))
            }
            (Members::Elements(element), kind) if *known == DataType::Any => {
                let element = self.convert_type(element, known).with_null().into();
                if kind == Type::Array { DataType::Array(element) } else { DataType::Map(element) }
            }
            (_, kind) => convert_declared_type(kind, Some(known)),
        }
    }

    pub fn find_declared_type(&mut self, column: &Column) -> DataType {
        let known = match &column.origin {
            Origin::Computed(node) => self.find_type(node),
            _ => self
                .source_fields
                .iter()
                .find(|it| *it.name == *column.key.name)
                .map_or(DataType::Any, |it| it.data_type.clone()),
        };
        let data_type = self.convert_type(&column.declared, &known);
        if column.is_required { data_type.without_null() } else { data_type.with_null() }
    }

    pub fn find_input_type(&mut self, input: &Input) -> DataType {
        match input {
            Input::Column(column) => match (&column.origin, find_field_type(self.source_fields, &column.key.name)) {
                (Origin::Field | Origin::Registered, known) if column.declared.kind == Type::Any => known,
                _ => self.find_declared_type(column),
            },
            Input::Joined(field, node) => {
                let joined = find_field_type(self.source_fields, &field.name);
                let fields = self.tree.get_fields(&joined.without_null()).unwrap_or_default().to_vec();
                let mut typer = Typer { attributes: &[], source_fields: &fields, reads_faults: false, tree: self.tree };
                add_null_if(joined.is_nullable(), typer.find_type(node))
            }
            Input::Fit(kind, node) => convert_declared_type(*kind, Some(&self.find_type(node))).with_null(),
            Input::EpochMillis(_) => DataType::Int64.with_null(),
            Input::Timestamp(_) => convert_declared_type(Type::Timestamp, None).with_null(),
            Input::Payloads(node) => self.find_type(node),
            Input::Fold(function, _, node) => match self.find_type(node).without_null() {
                DataType::Array(element) => find_aggregate_type(*function, &element, self.tree),
                _ => DataType::Any,
            },
            Input::Shared(scalar) => self.find_type(&scalar.node),
            // These are only keys and values of keyed steps.
            Input::Record | Input::Array(_) | Input::CompleteArray(_) => DataType::Any,
        }
    }
}
