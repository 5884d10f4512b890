//! Reads the types that a JSON Schema states. What it states in any other way becomes [`DataType::Any`].

use std::collections::HashMap;

use catchment_value::stack::with_stack;
use serde_json::Value as Json;

use super::model::{DataType, Definition, Field, Language, TypeTree};
use super::names::to_type_name;

/// A schema within this many references and branches of a record counts as any value, which ends a cycle of them.
const MAX_UNNAMED_DEPTH: usize = 16;
const MAX_VISITS: usize = 1_000_000;

impl TypeTree {
    /// `schema` has no references but those that are JSON pointers within it.
    pub fn from_json_schema(schema: &Json) -> Self {
        let mut importer =
            Importer { document: schema, tree: Self::default(), records: HashMap::new(), visit_count: 0 };
        let root = importer.import_schema(schema, "root", 0);
        Self { root, ..importer.tree }
    }
}

struct Importer<'j> {
    document: &'j Json,
    tree: TypeTree,
    /// By the address of the record's schema.
    records: HashMap<*const Json, DataType>,
    visit_count: usize,
}

impl<'j> Importer<'j> {
    /// `name` is that of the enclosing field.
    fn import_schema(&mut self, schema: &'j Json, name: &str, depth: usize) -> DataType {
        self.visit_count += 1;
        if depth > MAX_UNNAMED_DEPTH || self.visit_count > MAX_VISITS {
            return DataType::Any;
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.document.pointer(pointer));
            return target.map_or(DataType::Any, |target| self.import_schema(target, name, depth + 1));
        }
        let branches: Vec<_> = match (&schema["type"], schema["anyOf"].as_array().or(schema["oneOf"].as_array())) {
            (Json::Array(types), _) => types.iter().map(|it| self.import_type(schema, it, name, depth)).collect(),
            (single @ Json::String(_), _) => vec![self.import_type(schema, single, name, depth)],
            (_, Some(branches)) => branches.iter().map(|branch| self.import_schema(branch, name, depth + 1)).collect(),
            _ => vec![DataType::Any],
        };
        DataType::from_branches(branches)
    }

    fn import_type(&mut self, schema: &'j Json, type_name: &Json, name: &str, depth: usize) -> DataType {
        let neutral = match type_name.as_str().unwrap_or_default() {
            "null" => return DataType::Null,
            "boolean" => DataType::Bool,
            "integer" => DataType::Int64,
            "number" => DataType::Float64,
            "string" => DataType::String,
            "array" => return DataType::Array(self.import_schema(&schema["items"], name, depth + 1).into()),
            "object" if schema["properties"].is_object() => return self.import_record(schema, name),
            "object" => {
                return DataType::Map(self.import_schema(&schema["additionalProperties"], name, depth + 1).into());
            }
            _ => return DataType::Any,
        };
        let mut keywords = schema.as_object().cloned().unwrap_or_default();
        keywords.retain(|keyword, value| !keyword.starts_with('$') && !value.to_string().contains("\"$ref\""));
        keywords["type"] = type_name.clone();
        match keywords.len() {
            1 => neutral,
            _ => DataType::Verbatim {
                language: Language::JsonSchema,
                text: Json::from(keywords).to_string(),
                neutral: neutral.into(),
            },
        }
    }

    fn import_record(&mut self, schema: &'j Json, name: &str) -> DataType {
        if let Some(record) = self.records.get(&std::ptr::from_ref(schema)) {
            return record.clone();
        }
        let name = to_type_name(schema["title"].as_str().unwrap_or(name));
        let record = self.tree.add_definition(&name, Definition::Record(Vec::new()));
        self.records.insert(schema, record.clone());
        let import_field = |(name, property): (&'j String, &'j Json)| Field {
            is_optional: !schema["required"].as_array().is_some_and(|required| required.iter().any(|it| it == name)),
            ..Field::new(name, with_stack(|| self.import_schema(property, name, 0)))
        };
        let fields = schema["properties"].as_object().into_iter().flatten().map(import_field).collect();
        if let DataType::Named(name) = &record {
            self.tree.definitions.insert(name.clone(), Definition::Record(fields));
        }
        record
    }
}
