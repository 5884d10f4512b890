//! Parses a schema and its imports into descriptors.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use catchment_schema::{SchemaError, SchemaSource};
use catchment_value::stack::with_stack;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto, UninterpretedOption};
use prost_reflect::{DescriptorPool, DynamicMessage, ReflectMessage, Value};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::builtin::find_builtin_text;

/// The file name of the schema itself, which errors show.
pub(super) const ROOT_FILE: &str = "<schema>";
const MAX_IMPORT_DEPTH: usize = 100;
/// The descriptor library recurses without a limit into an option's value.
const MAX_OPTION_DEPTH: usize = 64;

pub(super) struct Descriptors {
    pub pool: DescriptorPool,
    /// The full names of the root file's map entry types that its text does not declare.
    pub implicit_entries: HashSet<String>,
}

/// The paths that `text` imports, other than those of built-in files.
pub fn list_imports(text: &str) -> Result<Vec<String>, SchemaError> {
    let mut imports = ParsedFile::parse(ROOT_FILE, text)?.descriptor.dependency;
    imports.retain(|path| find_google_file(path).is_none() && find_builtin_text(path).is_none());
    Ok(imports)
}

pub(super) fn load_descriptors(source: &SchemaSource) -> Result<Descriptors, SchemaError> {
    let mut references = HashMap::new();
    let mut pending_sources = vec![source];
    while let Some(source) = pending_sources.pop() {
        for (path, reference) in &source.references {
            references.entry(path.as_str()).or_insert_with(|| {
                pending_sources.push(reference);
                reference.text.as_str()
            });
        }
    }
    let root = ParsedFile::parse(ROOT_FILE, &source.text)?;
    let mut implicit_entries = HashSet::new();
    if root.is_text {
        collect_entries(root.descriptor.package(), &root.descriptor.message_type, &mut implicit_entries);
    }
    let mut loader = Loader { references, pool: DescriptorPool::new(), import_chain: Vec::new() };
    loader.add_file(ROOT_FILE, root)?;
    Ok(Descriptors { pool: loader.pool, implicit_entries })
}

/// A declared `option map_entry = true` is still uninterpreted here, so only generated entry types have the flag.
fn collect_entries(scope: &str, messages: &[DescriptorProto], entries: &mut HashSet<String>) {
    for message in messages {
        let name = if scope.is_empty() { message.name().to_owned() } else { format!("{scope}.{}", message.name()) };
        collect_entries(&name, &message.nested_type, entries);
        if message.options.as_ref().is_some_and(|options| options.map_entry()) {
            entries.insert(name);
        }
    }
}

fn find_google_file(path: &str) -> Option<FileDescriptorProto> {
    GoogleFileResolver::new().open_file(path).ok().map(Into::into)
}

struct ParsedFile {
    descriptor: FileDescriptorProto,
    /// Unlike `descriptor`, it keeps extensions of options.
    encoded: Vec<u8>,
    is_text: bool,
}

impl ParsedFile {
    fn parse(path: &str, text: &str) -> Result<Self, SchemaError> {
        let create_editions_error = || {
            SchemaError(format!(
                "{path}: Protobuf Editions are not supported; declare `syntax = \"proto3\";` or \"proto2\" instead"
            ))
        };
        // The text of a .proto file has punctuation that base64 lacks.
        if let Some(encoded) = STANDARD.decode(text.trim()).ok().filter(|encoded| !encoded.is_empty()) {
            let descriptor = FileDescriptorProto::decode(&*encoded).map_err(|error| {
                SchemaError(format!("{path}: neither .proto text nor a FileDescriptorProto in base64: {error}"))
            })?;
            if descriptor.syntax() == "editions" {
                return Err(create_editions_error());
            }
            return Ok(Self { descriptor, encoded, is_text: false });
        }
        let declares_edition =
            |line: &str| line.trim_start().strip_prefix("edition").is_some_and(|rest| rest.trim().starts_with('='));
        match with_stack(|| File::from_source(path, text)) {
            Ok(file) => Ok(Self::from_descriptor(file.into())),
            Err(_) if text.lines().any(declares_edition) => Err(create_editions_error()),
            // Only the debug form has the line and the column.
            Err(error) => Err(SchemaError(format!("{error:?}"))),
        }
    }

    fn from_descriptor(descriptor: FileDescriptorProto) -> Self {
        Self { encoded: descriptor.encode_to_vec(), descriptor, is_text: true }
    }
}

struct Loader<'s> {
    references: HashMap<&'s str, &'s str>,
    pool: DescriptorPool,
    import_chain: Vec<String>,
}

impl Loader<'_> {
    fn add_file(&mut self, path: &str, file: ParsedFile) -> Result<(), SchemaError> {
        self.import_chain.push(path.to_owned());
        for import in &file.descriptor.dependency {
            if self.import_chain.contains(import) {
                return Err(SchemaError(format!(
                    "imports form a cycle: {} -> {import}",
                    self.import_chain.join(" -> ")
                )));
            }
            if self.import_chain.len() > MAX_IMPORT_DEPTH {
                return Err(SchemaError(format!("{path}: imports nest more than {MAX_IMPORT_DEPTH} levels deep")));
            }
            if self.pool.get_file_by_name(import).is_none() {
                let imported_file = self.parse_import(path, import)?;
                with_stack(|| self.add_file(import, imported_file))?;
            }
        }
        self.import_chain.pop();

        let mut dynamic_file = DynamicMessage::decode(file.descriptor.descriptor(), &*file.encoded)
            .map_err(|error| SchemaError(format!("{path}: {error}")))?;
        // A descriptor has the name of its author's file, which may differ from the reference's.
        dynamic_file.set_field_by_name("name", Value::String(path.to_owned()));
        remove_unused_options(&mut dynamic_file);
        let result = self.pool.decode_file_descriptor_proto(&*dynamic_file.encode_to_vec());
        result.map_err(|error| SchemaError(format!("{error:?}")))
    }

    fn parse_import(&self, importer: &str, path: &str) -> Result<ParsedFile, SchemaError> {
        if let Some(descriptor) = find_google_file(path) {
            return Ok(ParsedFile::from_descriptor(descriptor));
        }
        let text = self.references.get(path).map(|text| (*text).to_owned()).or_else(|| find_builtin_text(path));
        let text = text.ok_or_else(|| {
            SchemaError(format!("{importer}: the import \"{path}\" is neither built in nor a reference of the schema"))
        })?;
        ParsedFile::parse(path, &text)
    }
}

/// Removes the custom options that do not affect decoding, so that none of them can make a schema unusable.
fn remove_unused_options(message: &mut DynamicMessage) {
    let is_used = |option: UninterpretedOption| {
        let first_part = option.name.first();
        option.name.len() + option.aggregate_value().matches(['{', '<']).count() <= MAX_OPTION_DEPTH
            && first_part.is_some_and(|part| !part.is_extension || part.name_part.ends_with("confluent.field_meta"))
    };
    for (field, value) in message.fields_mut() {
        match value {
            Value::List(options) if field.name() == "uninterpreted_option" => {
                options.retain(|option| option.as_message().is_some_and(|it| it.transcode_to().is_ok_and(is_used)));
            }
            Value::List(items) => items.iter_mut().filter_map(Value::as_message_mut).for_each(remove_unused_options),
            Value::Message(child) => remove_unused_options(child),
            _ => {}
        }
    }
}
