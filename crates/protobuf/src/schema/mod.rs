//! Parsed schemas and their message types.

mod builtin;
pub(crate) mod compare;
mod compile;
pub(crate) mod copy_plan;
mod files;
mod indexes;
pub(crate) mod model;
mod type_tree;
pub(crate) mod well_known;

use std::fmt;
use std::panic::catch_unwind;
use std::sync::Arc;

use catchment_schema::{SchemaError, SchemaSource};
use catchment_value::stack::with_stack;

pub use files::list_imports;
use indexes::MessageTree;
use model::{Message, Types};

use crate::wire::DecodeResult;

/// One `.proto` file, compiled with all that it imports.
pub struct Schema {
    pub(crate) types: Types,
    tree: MessageTree,
}

/// Identifies a message within one [`Schema`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MessageId(pub(crate) u32);

/// A message of a [`Schema`].
#[derive(Clone)]
pub struct MessageType {
    pub(crate) schema: Arc<Schema>,
    id: MessageId,
}

impl Schema {
    /// Parses `.proto` text, or a `FileDescriptorProto` in base64. Built-in imports need no reference.
    pub fn parse(source: &SchemaSource) -> Result<Arc<Self>, SchemaError> {
        let compile_schema = || {
            let files::Descriptors { pool, implicit_entries } = files::load_descriptors(source)?;
            let types = compile::compile_types(&pool);
            let file = pool.get_file_by_name(files::ROOT_FILE).expect("the root file was added");
            Ok(Arc::new(Self { tree: MessageTree::new(&types, &file, &implicit_entries), types }))
        };
        // The descriptor library panics on some descriptors that no compiler generates, such as malformed options.
        let result = with_stack(|| catch_unwind(compile_schema));
        result.unwrap_or_else(|_| Err(SchemaError("the schema's descriptor is malformed; check it with protoc".into())))
    }

    /// Finds a message of the schema's own file by its full name, or by an unambiguous suffix of that, such as `Order`
    /// for `shop.Order`. `None` selects the only top-level message.
    pub fn find_message(self: &Arc<Self>, name: Option<&str>) -> Result<MessageType, SchemaError> {
        let Some(name) = name else {
            return match self.tree.get_top_level_messages() {
                [] => Err(SchemaError("the schema declares no message".into())),
                [index] => Ok(self.get_message(MessageId(*index))),
                indices => Err(SchemaError(format!(
                    "the schema has several messages; set `message` to one of {}",
                    self.join_names(indices)
                ))),
            };
        };
        self.select_message(name, &self.tree.list_messages())
    }

    fn select_message(self: &Arc<Self>, name: &str, indices: &[u32]) -> Result<MessageType, SchemaError> {
        let name = name.trim_start_matches('.');
        let filter_by_prefix = |is_prefix: fn(&str) -> bool| -> Vec<u32> {
            let is_match = |index: &u32| self.get_name(*index).strip_suffix(name).is_some_and(is_prefix);
            indices.iter().copied().filter(is_match).collect()
        };
        match (&*filter_by_prefix(str::is_empty), &*filter_by_prefix(|prefix| prefix.ends_with('.'))) {
            ([index], _) | (_, [index]) => Ok(self.get_message(MessageId(*index))),
            (_, []) => Err(SchemaError(format!(
                "the schema has no message `{name}`; its messages are {}",
                self.join_names(indices)
            ))),
            (_, matches) => Err(SchemaError(format!("`{name}` is ambiguous; use one of {}", self.join_names(matches)))),
        }
    }

    /// The full names of the messages at the top level of the schema's own file.
    pub fn list_top_level_names(&self) -> impl Iterator<Item = &str> {
        self.tree.get_top_level_messages().iter().map(|index| self.get_name(*index))
    }

    /// `id` must come from this schema.
    pub fn get_message(self: &Arc<Self>, id: MessageId) -> MessageType {
        MessageType { schema: Arc::clone(self), id }
    }

    #[inline]
    pub(crate) fn read_indexes(&self, bytes: &[u8]) -> DecodeResult<(MessageId, usize)> {
        self.tree.read_indexes(bytes).map(|(index, length)| (MessageId(index), length))
    }

    fn get_name(&self, index: u32) -> &str {
        &self.types.messages[index as usize].full_name
    }

    fn join_names(&self, indices: &[u32]) -> String {
        const MAX_SHOWN_NAMES: usize = 20;
        let mut names: Vec<_> = indices.iter().take(MAX_SHOWN_NAMES).map(|index| self.get_name(*index)).collect();
        names.extend((indices.len() > MAX_SHOWN_NAMES).then_some("…"));
        if names.is_empty() { "none".to_owned() } else { names.join(", ") }
    }
}

impl MessageType {
    pub fn get_id(&self) -> MessageId {
        self.id
    }

    pub fn get_full_name(&self) -> &str {
        self.schema.get_name(self.id.0)
    }

    /// Appends the registry's message indexes.
    #[inline]
    pub fn write_indexes(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.schema.tree.get_encoded_indexes(self.id.0));
    }

    #[inline]
    pub(crate) fn get_compiled(&self) -> &Message {
        &self.schema.types.messages[self.id.0 as usize]
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schema({})", self.join_names(self.tree.get_top_level_messages()))
    }
}

impl fmt::Debug for MessageType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_full_name())
    }
}
