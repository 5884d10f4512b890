use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use catchment_config::{Diagnostic, MAX_FILE_BYTES, Text};
use catchment_formats::{Schema, UnknownFieldPolicy};
use catchment_protobuf::ValueStyle;
use catchment_schema::SchemaSource;
use schemars::JsonSchema;
use serde::Deserialize;

use super::content::{Conversion, Operator};
use crate::{Action, Builder, Config};

/// Converts the record's content from or to a Protobuf message that has no schema id. For a whole stream, prefer
/// [`format: protobuf` with `framing: none`](schemas.md). A tombstone passes unchanged.
///
/// Decoded fields have lowerCamelCase names, as in Redpanda Connect, and encoding takes either spelling. Unlike there,
/// 64-bit integers are numbers, and a field that is zero is not omitted, so that `this.count + 1` always works.
///
/// ```yaml
/// - protobuf: { operator: to_json, message: shop.Order, import_paths: [protos] }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Protobuf {
    /// `to_json` decodes, and `from_json` encodes.
    operator: Operator,
    /// The message's full name.
    message: Text,
    /// The directories to search for `.proto` files, at any depth. Imports are relative to them. The default is the
    /// topology's directory. An `Any` is unpacked if the message's file declares or imports its type.
    #[serde(default)]
    import_paths: Vec<Text>,
    /// What `from_json` does with a field that the schema lacks.
    #[schemars(extend("default" = "fault"))]
    unknown_fields: Option<UnknownFieldPolicy>,
    /// The same as `unknown_fields: drop`.
    #[serde(default)]
    discard_unknown: bool,
    /// `to_json` gives fields the schema's names.
    #[serde(default)]
    use_proto_names: bool,
    /// `to_json` gives enums as numbers.
    #[serde(default)]
    use_enum_numbers: bool,
}

impl Config for Protobuf {
    const REFUSED_KEYS: &[(&str, &str)] =
        &[("bsr", "save the module's files with `buf export`, and list their directory in `import_paths`")];

    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (base_directory, mut files) = (Path::new(".").join(builder.setting().directory), BTreeMap::new());
        let mut directories: Vec<_> = self.import_paths.iter().map(|path| (path.as_str(), path)).collect();
        if directories.is_empty() {
            directories.push((".", &self.message));
        }
        for (directory, key) in directories {
            read_proto_files(&base_directory.join(directory), "", &mut files)
                .map_err(|error| key.error(format!("cannot read the .proto files in {directory:?}: {error}")))?;
        }
        files.values().for_each(|file| builder.depends_on(&file.text));
        let style = ValueStyle {
            uses_json_names: !self.use_proto_names,
            uses_enum_numbers: self.use_enum_numbers,
            omits_zeros: false,
            omits_nulls: true,
        };
        let policy = if self.discard_unknown { Some(UnknownFieldPolicy::Drop) } else { self.unknown_fields };
        let unknown_fields = policy.map(Into::into).unwrap_or_default();
        let schema = self.find_schema(&files)?;
        let conversion = Conversion::new(self.operator, (&schema, Some(self.message.as_str())), style, unknown_fields);
        Ok(Action::new(conversion.map_err(|error| self.message.error(error.0))?))
    }
}

/// Files by import path.
type Files = BTreeMap<String, Arc<SchemaSource>>;

impl Protobuf {
    /// Parses the file that declares the message. Mistakes in files that it does not import are ignored.
    fn find_schema(&self, files: &Files) -> Result<Schema, Diagnostic> {
        let name = self.message.as_str();
        let short_name = name.rsplit('.').next().unwrap_or(name);
        let mut first_error = None;
        for (path, file) in files.iter().filter(|(_, file)| file.text.contains(short_name)) {
            let source = SchemaSource { text: file.text.clone(), references: files.clone().into_iter().collect() };
            match catchment_protobuf::Schema::parse(&source) {
                Ok(schema) if schema.find_message(Some(name)).is_ok() => return Ok(Schema::Protobuf(schema)),
                Ok(_) => {}
                Err(error) => _ = first_error.get_or_insert(format!("in {path}: {error}")),
            }
        }
        Err(match first_error {
            Some(error) => self.message.error(error),
            None => self
                .message
                .error(format!("none of the {} .proto files declares {}", files.len(), self.message))
                .help("give the message's full name, and list the directory of its file in `import_paths`"),
        })
    }
}

/// Adds the files below `directory`, whose import path is `prefix`. It skips hidden entries and links to directories.
fn read_proto_files(directory: &Path, prefix: &str, files: &mut Files) -> io::Result<()> {
    for entry in directory.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let import_path = format!("{prefix}{name}");
        if name.starts_with('.') || files.contains_key(&import_path) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            read_proto_files(&entry.path(), &format!("{import_path}/"), files)?;
        } else if name.ends_with(".proto") {
            let text = catchment_text::read_file(&entry.path(), MAX_FILE_BYTES);
            let text = text.map_err(|error| io::Error::other(format!("{import_path}: {error}")))?;
            files.insert(import_path, Arc::new(SchemaSource::new(text)));
        }
    }
    Ok(())
}
