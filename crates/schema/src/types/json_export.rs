//! Writes a type tree as a JSON Schema. Each type is that of the value's JSON form.

use std::collections::HashMap;

use catchment_value::stack::with_stack;
use serde_json::{Map, Value as Json, json};

use super::model::{DataType, Definition, Field, Language, TypeTree};
use crate::LogicalType;

pub(super) fn format_schema(tree: &TypeTree, title: &str) -> String {
    let mut use_counts = HashMap::new();
    for data_type in tree.list_reachable(&tree.root) {
        if let DataType::Named(name) = data_type {
            *use_counts.entry(name.as_str()).or_default() += 1;
        }
    }
    let mut printer = Printer { tree, use_counts, definitions: Map::new() };
    let mut schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": title});
    let mut root = printer.print_type(&tree.root);
    // In draft 7, `$ref` hides the keywords beside it.
    if root.get("$ref").is_some() {
        root = json!({"allOf": [root]});
    }
    for (keyword, value) in root.as_object().into_iter().flatten() {
        schema[keyword] = value.clone();
    }
    if !printer.definitions.is_empty() {
        schema["definitions"] = printer.definitions.into();
    }
    format!("{schema:#}\n")
}

struct Printer<'t> {
    tree: &'t TypeTree,
    /// A definition that is used once is written in place.
    use_counts: HashMap<&'t str, usize>,
    definitions: Map<String, Json>,
}

impl Printer<'_> {
    fn print_type(&mut self, data_type: &DataType) -> Json {
        let mut print_inner = |inner| with_stack(|| self.print_type(inner));
        let format_string = |format: &str| json!({"type": "string", "format": format});
        match data_type {
            DataType::Null => json!({"type": "null"}),
            DataType::Bool => json!({"type": "boolean"}),
            DataType::Int32 | DataType::Int64 | DataType::Uint64 => json!({"type": "integer"}),
            DataType::Float32
            | DataType::Float64
            | DataType::Logical(LogicalType::Decimal { .. } | LogicalType::VariableScaleDecimal) => {
                json!({"type": "number"})
            }
            // The format `time` requires an offset, which a time of day lacks.
            DataType::String | DataType::Logical(LogicalType::TimeOfDay(_)) => json!({"type": "string"}),
            DataType::Bytes => json!({"type": "string", "contentEncoding": "base64"}),
            DataType::Uuid => format_string("uuid"),
            DataType::Logical(LogicalType::Date) => format_string("date"),
            DataType::Logical(LogicalType::Timestamp(_) | LogicalType::ZonedTimestamp) => format_string("date-time"),
            DataType::Array(item) => json!({"type": "array", "items": print_inner(item)}),
            DataType::Map(item) => json!({"type": "object", "additionalProperties": print_inner(item)}),
            DataType::Union(branches) => {
                let printed: Vec<_> = branches.iter().map(print_inner).collect();
                let get_bare_type =
                    |json: &Json| json.get("type").filter(|name| *json == json!({"type": name})).cloned();
                match printed.iter().map(get_bare_type).collect::<Option<Vec<_>>>() {
                    Some(names) if names.iter().enumerate().all(|(index, name)| !names[..index].contains(name)) => {
                        json!({"type": names})
                    }
                    _ => json!({"anyOf": printed}),
                }
            }
            DataType::Named(name) if self.use_counts[name.as_str()] == 1 => self.print_definition(name),
            DataType::Named(name) => {
                if !self.definitions.contains_key(name) {
                    self.definitions.insert(name.clone(), Json::Null);
                    self.definitions[name] = self.print_definition(name);
                }
                json!({"$ref": format!("#/definitions/{name}")})
            }
            DataType::Any => json!({}),
            DataType::Verbatim { language: Language::JsonSchema, text, .. }
                if let Ok(json) = serde_json::from_str(text) =>
            {
                json
            }
            DataType::Verbatim { neutral, .. } => self.print_type(neutral),
        }
    }

    fn print_definition(&mut self, name: &str) -> Json {
        match &self.tree.definitions[name] {
            Definition::Enum(symbols) => {
                let symbols: Vec<_> = symbols.iter().map(|symbol| &symbol.name).collect();
                json!({"type": "string", "enum": symbols})
            }
            Definition::Fixed { neutral, .. } => self.print_type(neutral),
            Definition::Record(fields) => {
                let print_field =
                    |field: &Field| (field.name.clone(), with_stack(|| self.print_type(&field.data_type)));
                let properties: Map<_, _> = fields.iter().map(print_field).collect();
                let required: Vec<_> =
                    fields.iter().filter(|field| !field.is_optional).map(|field| &field.name).collect();
                json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
            }
        }
    }
}
