//! Reads a schema that a topology gives inline or as a file, with the files that it refers to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use catchment_config::{Diagnostic, MAX_FILE_BYTES, Node, Shape};
use catchment_registry::SchemaType;
use catchment_schema::{SchemaError, SchemaSource};
use serde_json::Value as Json;

use crate::json_references::list_referenced_files;

const MAX_REFERENCE_DEPTH: usize = 64;
const AVRO_PRIMITIVES: [&str; 7] = ["boolean", "int", "long", "float", "double", "bytes", "string"];

/// Returns the text of the schema that `node` gives, and its file unless it is inline. `directory` is the topology's.
pub fn read_schema_text(
    node: &Node,
    schema_type: SchemaType,
    directory: &Path,
) -> Result<(String, Option<PathBuf>), Diagnostic> {
    node.register_secrets();
    let scalar = match (node.shape(), schema_type) {
        (Shape::Scalar(_), _) => node.text()?,
        (Shape::Map(_), SchemaType::Json) => return Ok((node.parse::<Json>()?.to_string(), None)),
        (Shape::Map(_) | Shape::List(_), SchemaType::Avro) => {
            let mut json = node.parse()?;
            quote_null_types(&mut json);
            return Ok((json.to_string(), None));
        }
        (_, SchemaType::Json) => return Err(node.mismatch("a JSON Schema, or the name of a file that holds one")),
        _ => return Err(node.mismatch("a schema, or the name of a file that holds one")),
    };
    let text = scalar.as_str();
    let is_inline = match schema_type {
        SchemaType::Avro if AVRO_PRIMITIVES.contains(&text) => return Ok((format!("\"{text}\""), None)),
        SchemaType::Avro => text.trim_start().starts_with(['{', '[', '"']),
        SchemaType::Protobuf => text.contains(['{', ';']),
        SchemaType::Json => text.trim_start().starts_with('{'),
    };
    if is_inline {
        return Ok((text.to_owned(), None));
    }
    let name = text.strip_prefix("file://").unwrap_or(text);
    if name.contains("://") {
        return Err(scalar.error("a schema is never fetched").help("save it beside the topology, and name that file"));
    }
    let path = directory.join(name);
    match catchment_text::read_file(&path, MAX_FILE_BYTES) {
        Ok(text) => Ok((text, Some(path))),
        Err(error) => Err(scalar.error(format!("cannot read {scalar}: {error}"))),
    }
}

/// In YAML, the unquoted `null` of `type: [null, string]` is not the name of Avro's type.
fn quote_null_types(avro_type: &mut Json) {
    match avro_type {
        Json::Null => *avro_type = "null".into(),
        Json::Array(items) => items.iter_mut().for_each(quote_null_types),
        Json::Object(members) => {
            let nested =
                members.iter_mut().filter(|(key, _)| ["type", "items", "values", "fields"].contains(&key.as_str()));
            nested.for_each(|(_, value)| quote_null_types(value));
        }
        _ => {}
    }
}

/// Like [`read_schema_text`], and also reads the schema's imports, named types or `$ref`s.
pub fn load_schema(node: &Node, schema_type: SchemaType, directory: &Path) -> Result<Arc<SchemaSource>, Diagnostic> {
    let (text, path) = read_schema_text(node, schema_type, directory)?;
    let root_directory = path.as_deref().and_then(Path::parent).unwrap_or(directory).to_owned();
    let mut loader = Loader {
        schema_type,
        topology_directory: directory,
        root_directory: &root_directory,
        loaded: HashMap::new(),
        stack: path.into_iter().collect(),
    };
    loader.load_source(text, &root_directory).map_err(|error| node.error(error.0))
}

struct Loader<'p> {
    schema_type: SchemaType,
    topology_directory: &'p Path,
    root_directory: &'p Path,
    loaded: HashMap<PathBuf, Arc<SchemaSource>>,
    /// The files whose references are being loaded.
    stack: Vec<PathBuf>,
}

fn read_file(path: &Path) -> Result<String, SchemaError> {
    let text = catchment_text::read_file(path, MAX_FILE_BYTES);
    text.map_err(|error| SchemaError(format!("cannot read {}: {error}", path.display())))
}

impl Loader<'_> {
    fn load_source(&mut self, text: String, directory: &Path) -> Result<Arc<SchemaSource>, SchemaError> {
        let names = match self.schema_type {
            SchemaType::Avro => catchment_avro::list_undefined_names(&text)?,
            SchemaType::Protobuf => catchment_protobuf::list_imports(&text)?,
            SchemaType::Json => list_referenced_files(&text)?,
        };
        let mut references = Vec::new();
        for name in names {
            let path = match self.schema_type {
                SchemaType::Avro => self.find_named_type(&name)?,
                SchemaType::Protobuf => self.find_import(&name)?,
                SchemaType::Json => directory.join(&name),
            };
            references.push((name, self.load_file(path)?));
        }
        Ok(Arc::new(SchemaSource { text, references }))
    }

    fn load_file(&mut self, path: PathBuf) -> Result<Arc<SchemaSource>, SchemaError> {
        if let Some(source) = self.loaded.get(&path) {
            return Ok(Arc::clone(source));
        }
        if self.stack.contains(&path) || self.stack.len() >= MAX_REFERENCE_DEPTH {
            return Err(SchemaError(format!(
                "the references form a cycle, or nest more than {MAX_REFERENCE_DEPTH} deep; define these types in one file"
            )));
        }
        let text = read_file(&path)?;
        self.stack.push(path.clone());
        let source = self.load_source(text, path.parent().unwrap_or(self.root_directory));
        let source = source.map_err(|error| SchemaError(format!("in {}: {error}", path.display())))?;
        self.stack.pop();
        self.loaded.insert(path, Arc::clone(&source));
        Ok(source)
    }

    /// An import is relative to the schema's directory, or to one between that and the topology's.
    fn find_import(&self, name: &str) -> Result<PathBuf, SchemaError> {
        let parents = self.root_directory.ancestors().take_while(|parent| parent.starts_with(self.topology_directory));
        let mut candidates = [self.root_directory].into_iter().chain(parents).map(|directory| directory.join(name));
        candidates.find(|path| path.is_file()).ok_or_else(|| {
            SchemaError(format!(
                "the import {name:?} does not exist; save it as {}",
                self.root_directory.join(name).display()
            ))
        })
    }

    /// The one `.avsc` file beside the schema that defines the type, preferring one that is named after it.
    fn find_named_type(&self, full_name: &str) -> Result<PathBuf, SchemaError> {
        let defines_type = |path: &PathBuf| {
            let names = read_file(path).and_then(|text| catchment_avro::list_defined_names(&text));
            names.is_ok_and(|names| names.iter().any(|name| name == full_name))
        };
        let short_name = full_name.rsplit('.').next().unwrap_or(full_name);
        let named_files = [full_name, short_name].map(|name| self.root_directory.join(format!("{name}.avsc")));
        if let Some(path) = named_files.into_iter().find(defines_type) {
            return Ok(path);
        }
        let entries = std::fs::read_dir(Path::new(".").join(self.root_directory)).into_iter().flatten().flatten();
        let paths = entries.map(|entry| self.root_directory.join(entry.file_name()));
        let schema_files = paths.filter(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("avsc")));
        let mut found: Vec<_> = schema_files.filter(defines_type).collect();
        let problem = if found.is_empty() { "no" } else { "more than one" };
        found.pop().filter(|_| found.is_empty()).ok_or_else(|| {
            SchemaError(format!(
                "the type {full_name:?} is defined in {problem} .avsc file beside the schema; correct its name, or \
                 define it in {short_name}.avsc"
            ))
        })
    }
}
