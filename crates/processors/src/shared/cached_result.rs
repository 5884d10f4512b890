//! The entries that the `cached` step stores, which outlive the arena.

use catchment_bloblang::{Arena, Message, Object, Value};
use catchment_value::OwnedValue;
use catchment_value::stack::with_stack_at;

use super::cache::Weighed;
use crate::Problem;

/// What the steps made of one record.
pub(crate) struct CachedResult(pub Vec<CachedMessage>);

impl Weighed for CachedResult {
    fn bytes(&self) -> usize {
        let edits = |message: &CachedMessage| {
            message.edits.iter().map(|(key, edit)| 64 + key.len() + edit.bytes()).sum::<usize>()
        };
        self.0
            .iter()
            .map(|message| {
                size_of::<CachedMessage>() + message.content.as_ref().map_or(0, StoredValue::bytes) + edits(message)
            })
            .sum()
    }
}

pub(crate) struct CachedMessage {
    /// `None` where the steps left the content alone, so that a record never gets that of another.
    content: Option<StoredValue>,
    cleared: bool,
    edits: Vec<(String, StoredValue)>,
}

enum StoredValue {
    Deleted,
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    Json(Vec<u8>),
    /// A value that JSON would change, with an estimate of its size.
    Typed(Box<OwnedValue>, usize),
}

/// How many bytes a value takes as a tree, for each byte of its JSON.
const TREE_SIZE_FACTOR: usize = 8;

pub(crate) fn has_non_json_type(value: Value<'_>, depth: usize) -> bool {
    let check_child = |child| with_stack_at(depth, || has_non_json_type(child, depth + 1));
    match value {
        Value::Array(array) => array.iter().any(check_child),
        // Below its edits it is empty, or parsed JSON.
        Value::Object(object) if object.get_encoded().is_none() => {
            object.iter_edits().map(|edit| edit.value).any(check_child)
        }
        Value::Object(object) => object.iter().map(|(_, child)| child).any(check_child),
        other => matches!(other, Value::Decimal(_) | Value::Date(_) | Value::Time(_) | Value::Bytes(_)),
    }
}

impl StoredValue {
    fn bytes(&self) -> usize {
        match self {
            Self::Deleted => 0,
            Self::Text(bytes) | Self::Bytes(bytes) | Self::Json(bytes) => bytes.len(),
            Self::Typed(_, size) => *size,
        }
    }

    /// `json` is that of `value`. Having been written, it also bounds the value's depth and size.
    fn keep_types<'a>(value: Option<Value<'a>>, json: &[u8]) -> Result<Option<Self>, Problem<'a>> {
        let Some(value) = value.filter(|value| has_non_json_type(*value, 0)) else { return Ok(None) };
        Ok(Some(Self::Typed(Box::new(OwnedValue::new(value)?), json.len() * TREE_SIZE_FACTOR)))
    }

    fn to_value<'a>(&self, arena: &'a Arena) -> Result<Value<'a>, Problem<'a>> {
        let copy = |bytes: &[u8]| &*arena.bump().alloc_slice_copy(bytes);
        Ok(match self {
            Self::Deleted => Value::Delete,
            Self::Text(text) => Value::String(copy(text)),
            Self::Bytes(bytes) => Value::Bytes(copy(bytes)),
            Self::Json(json) => Value::parse_json(arena, copy(json)).expect("what was written as JSON reads back"),
            Self::Typed(value, _) => value.get().deep_copy(arena.bump(), 0)?,
        })
    }
}

impl CachedMessage {
    pub fn capture<'a>(result: &Message<'a>, entered: &Message<'a>, arena: &'a Arena) -> Result<Self, Problem<'a>> {
        let mut content = None;
        if !result.shares_content(entered) {
            let bytes = result.bytes(arena)?;
            content =
                StoredValue::keep_types(result.parsed(), bytes)?.or_else(|| Some(StoredValue::Bytes(bytes.to_vec())));
        }
        let changes = result.meta_edits().copied().unwrap_or_default();
        let mut edits: Vec<_> = changes.deleted.iter().map(|(key, _)| (key.to_owned(), StoredValue::Deleted)).collect();
        for (key, value) in changes.set.iter() {
            let edit = match value {
                Value::String(text) => StoredValue::Text(text.to_vec()),
                Value::Bytes(bytes) => StoredValue::Bytes(bytes.to_vec()),
                other => {
                    let json = other.to_json(arena)?;
                    StoredValue::keep_types(Some(other), json)?.unwrap_or_else(|| StoredValue::Json(json.to_vec()))
                }
            };
            edits.push((key.to_owned(), edit));
        }
        Ok(Self { content, cleared: changes.cleared, edits })
    }

    pub fn restore<'a>(&self, blank: Message<'a>, arena: &'a Arena) -> Result<Message<'a>, Problem<'a>> {
        let mut message = match self.content.as_ref().map(|content| content.to_value(arena)).transpose()? {
            None => blank,
            Some(Value::Bytes(bytes)) => blank.with_bytes(arena, bytes),
            Some(value) => blank.with_value(arena, value),
        };
        if self.cleared {
            message.replace_meta(arena, Object::EMPTY);
        }
        for (key, edit) in &self.edits {
            let key = arena.bump().alloc_str(key);
            match edit {
                StoredValue::Deleted => message.delete_meta(arena, key),
                stored => message.set_meta(arena, key, stored.to_value(arena)?),
            }
        }
        Ok(message)
    }
}
