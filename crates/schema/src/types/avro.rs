//! Writes a type tree as an Avro schema.

use std::collections::BTreeSet;

use catchment_value::stack::with_stack;
use serde_json::{Value as Json, json};

use super::model::{DEFAULT_DECIMAL_PRECISION, DataType, Definition, Field, Language, TypeTree};
use super::names::{is_identifier, split_name};
use crate::{LogicalType, SchemaError, TimeUnit};

const VARIABLE_DECIMAL_NAME: &str = "io.debezium.data.VariableScaleDecimal";

pub(super) fn format_schema(tree: &TypeTree) -> Result<String, SchemaError> {
    let json = Printer { tree, defined_names: BTreeSet::new() }.print_type(&tree.root, "")?;
    Ok(format!("{json:#}\n"))
}

struct Printer<'t> {
    tree: &'t TypeTree,
    defined_names: BTreeSet<String>,
}

fn parse_json(text: &str) -> Result<Json, SchemaError> {
    serde_json::from_str(text).map_err(|error| SchemaError(format!("cannot copy part of the input's schema: {error}")))
}

/// The name that no two branches of a union may share.
fn get_branch_name(json: &Json) -> &str {
    json.get("name").or(json.get("type")).unwrap_or(json).as_str().unwrap_or_default()
}

impl Printer<'_> {
    /// `namespace` is that of the enclosing record.
    fn print_type(&mut self, data_type: &DataType, namespace: &str) -> Result<Json, SchemaError> {
        let mut print_inner = |inner| with_stack(|| self.print_type(inner, namespace));
        Ok(match data_type {
            DataType::Null => json!("null"),
            DataType::Bool => json!("boolean"),
            DataType::Int32 => json!("int"),
            DataType::Int64 => json!("long"),
            DataType::Uint64 => self.print_logical(LogicalType::Decimal { precision: Some(20), scale: 0 }),
            DataType::Float32 => json!("float"),
            DataType::Float64 => json!("double"),
            DataType::String => json!("string"),
            DataType::Bytes => json!("bytes"),
            DataType::Uuid => json!({"type": "string", "logicalType": "uuid"}),
            DataType::Logical(logical) => self.print_logical(*logical),
            DataType::Array(item) => json!({"type": "array", "items": print_inner(item)?}),
            DataType::Map(item) => json!({"type": "map", "values": print_inner(item)?}),
            DataType::Union(branches) => self.print_union(branches, namespace)?,
            DataType::Named(name) => with_stack(|| self.print_definition(name, namespace))?,
            DataType::Any => return Err(SchemaError("Avro has no type that holds any value".to_owned())),
            DataType::Verbatim { language: Language::Avro, text, .. } => parse_json(text)?,
            DataType::Verbatim { neutral, .. } => self.print_type(neutral, namespace)?,
        })
    }

    fn print_logical(&mut self, logical: LogicalType) -> Json {
        let annotate = |base: &str, name: &str| json!({"type": base, "logicalType": name});
        match logical {
            LogicalType::Decimal { precision, scale } => {
                let scale = scale.max(0).unsigned_abs();
                let precision = precision.unwrap_or(DEFAULT_DECIMAL_PRECISION).max(scale);
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            LogicalType::VariableScaleDecimal if self.defined_names.insert(VARIABLE_DECIMAL_NAME.to_owned()) => json!({
                "type": "record",
                "name": VARIABLE_DECIMAL_NAME,
                "connect.name": VARIABLE_DECIMAL_NAME,
                "fields": [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}],
            }),
            LogicalType::VariableScaleDecimal => json!(VARIABLE_DECIMAL_NAME),
            LogicalType::Date => annotate("int", "date"),
            LogicalType::TimeOfDay(TimeUnit::Millis) => annotate("int", "time-millis"),
            LogicalType::TimeOfDay(TimeUnit::Micros) => annotate("long", "time-micros"),
            LogicalType::TimeOfDay(TimeUnit::Nanos) => {
                json!({"type": "long", "connect.name": "io.debezium.time.NanoTime"})
            }
            LogicalType::Timestamp(TimeUnit::Millis) => annotate("long", "timestamp-millis"),
            LogicalType::Timestamp(TimeUnit::Micros) => annotate("long", "timestamp-micros"),
            LogicalType::Timestamp(TimeUnit::Nanos) => annotate("long", "timestamp-nanos"),
            LogicalType::ZonedTimestamp => json!({"type": "string", "connect.name": "io.debezium.time.ZonedTimestamp"}),
        }
    }

    /// A logical type whose base another branch has already becomes one with another base.
    fn print_union(&mut self, branches: &[DataType], namespace: &str) -> Result<Json, SchemaError> {
        let printed: Vec<_> =
            branches.iter().map(|branch| self.print_type(branch, namespace)).collect::<Result<_, _>>()?;
        let mut distinct: Vec<Json> = Vec::new();
        for (branch, json) in branches.iter().zip(&printed) {
            let has_shared_base =
                printed.iter().filter(|other| get_branch_name(other) == get_branch_name(json)).count() > 1;
            let json = match self.tree.get_neutral(branch) {
                DataType::Logical(LogicalType::Decimal { .. }) | DataType::Uint64 if has_shared_base => {
                    self.print_logical(LogicalType::VariableScaleDecimal)
                }
                DataType::Logical(_) | DataType::Uuid if has_shared_base => json!("string"),
                _ => json.clone(),
            };
            if distinct.iter().all(|other| get_branch_name(other) != get_branch_name(&json)) {
                distinct.push(json);
            }
        }
        Ok(distinct.into())
    }

    fn print_definition(&mut self, name: &str, enclosing_namespace: &str) -> Result<Json, SchemaError> {
        if !self.defined_names.insert(name.to_owned()) {
            return Ok(json!(name));
        }
        let namespace = split_name(name).0;
        let mut json = match &self.tree.definitions[name] {
            Definition::Enum(symbols) => {
                let symbols: Vec<_> = symbols.iter().map(|symbol| &symbol.name).collect();
                json!({"type": "enum", "name": name, "symbols": symbols})
            }
            Definition::Fixed { attributes, .. } => parse_json(attributes)?,
            Definition::Record(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|field| self.print_field(field, namespace)).collect::<Result<_, _>>()?;
                json!({"type": "record", "name": name, "fields": fields})
            }
        };
        json["name"] = json!(name);
        if namespace.is_empty() && !enclosing_namespace.is_empty() {
            json["namespace"] = json!("");
        }
        Ok(json)
    }

    fn print_field(&mut self, field: &Field, namespace: &str) -> Result<Json, SchemaError> {
        let Field { name, data_type, is_optional, avro_default, .. } = field;
        if !is_identifier(name) {
            return Err(SchemaError(format!(
                "`{name}` is not a valid field name in Avro; use letters, digits and `_`"
            )));
        }
        let (data_type, default) = match avro_default {
            Some(text) => (data_type.clone(), Some(parse_json(text)?)),
            // Older Avro libraries require a default to have the type of the union's first branch.
            None if *is_optional || data_type.is_nullable() => {
                (DataType::from_branches([DataType::Null, data_type.clone()]), Some(Json::Null))
            }
            None => (data_type.clone(), None),
        };
        let in_field = |error| SchemaError(format!("field `{name}`: {error}"));
        let mut json = json!({"name": name, "type": self.print_type(&data_type, namespace).map_err(in_field)?});
        if let Some(default) = default {
            json["default"] = default;
        }
        Ok(json)
    }
}
