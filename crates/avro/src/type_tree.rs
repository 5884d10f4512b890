//! A schema's types, in the form that every schema language can be written from.

use catchment_schema::LogicalType;
use catchment_schema::types::{DataType, Definition, Field, Language, Symbol, TypeTree};

use crate::schema::{Kind, Logical, Node, NodeId, Primitive, Record, Schema};

impl Schema {
    pub fn to_type_tree(&self) -> TypeTree {
        let define = |node: &Node| {
            let definition = match &node.kind {
                Kind::Record(id) if node.logical.is_none() => Definition::Record(self.convert_fields(&self[*id])),
                Kind::Enum { symbols, .. } => {
                    let symbols = symbols.as_slice().iter();
                    Definition::Enum(symbols.map(|it| Symbol { name: it.to_string(), protobuf_number: None }).collect())
                }
                Kind::Fixed(_) => Definition::Fixed { attributes: node.json.clone()?, neutral: convert_scalar(node) },
                _ => return None,
            };
            Some((node.get_full_name().to_owned(), definition))
        };
        let definitions = self.nodes.iter().filter_map(define).collect();
        TypeTree { root: self.convert_type(self.root), definitions, ..TypeTree::default() }
    }

    fn convert_fields(&self, record: &Record) -> Vec<Field> {
        let fields = record.fields.iter().zip(record.names.as_slice()).map(|(field, name)| Field {
            avro_default: field.default_json.clone().filter(|_| field.default.is_ok()),
            ..Field::new(name, self.convert_type(field.node))
        });
        fields.collect()
    }

    fn convert_type(&self, id: NodeId) -> DataType {
        let node = &self[id];
        match (&node.kind, &node.json) {
            (Kind::Array(item), _) => DataType::Array(self.convert_type(*item).into()),
            (Kind::Map(item), _) => DataType::Map(self.convert_type(*item).into()),
            (Kind::Union(branches), _) => {
                DataType::from_branches(branches.iter().map(|branch| self.convert_type(*branch)))
            }
            (Kind::Record(_), _) if node.logical.is_some() => convert_scalar(node),
            (Kind::Record(_) | Kind::Enum { .. } | Kind::Fixed(_), _) => {
                DataType::Named(node.get_full_name().to_owned())
            }
            (_, Some(json)) => DataType::Verbatim {
                language: Language::Avro,
                text: json.clone(),
                neutral: convert_scalar(node).into(),
            },
            (_, None) => convert_scalar(node),
        }
    }
}

fn convert_scalar(node: &Node) -> DataType {
    match (node.logical, &node.kind) {
        (Some(Logical::Shared(logical)), _) => DataType::Logical(logical),
        (Some(Logical::BigDecimal), _) => DataType::Logical(LogicalType::VariableScaleDecimal),
        (Some(Logical::Uuid), _) => DataType::Uuid,
        (Some(Logical::Duration), _) => DataType::Map(DataType::Int64.into()),
        (None, Kind::Primitive(Primitive::Boolean)) => DataType::Bool,
        (None, Kind::Primitive(Primitive::Int)) => DataType::Int32,
        (None, Kind::Primitive(Primitive::Long)) => DataType::Int64,
        (None, Kind::Primitive(Primitive::Float)) => DataType::Float32,
        (None, Kind::Primitive(Primitive::Double)) => DataType::Float64,
        (None, Kind::Primitive(Primitive::String)) => DataType::String,
        (None, Kind::Primitive(Primitive::Bytes) | Kind::Fixed(_)) => DataType::Bytes,
        (None, _) => DataType::Null,
    }
}
