//! The registry's message indexes: the path from a file's top level to one of its messages.

use std::collections::HashSet;

use catchment_schema::DecodeError;
use prost_reflect::{FileDescriptor, MessageDescriptor};

use super::model::Types;
use crate::wire::{self, Cursor, DecodeResult};

/// The messages of a schema's own file.
pub(super) struct MessageTree {
    /// By message index, and last for the file: the messages that it declares.
    ///
    /// Clients count the entry type of a map only if the registered schema declares it, so this omits those that
    /// `map<K, V>` implies.
    declared_children: Box<[Vec<u32>]>,
    /// The same with all entry types. A client that was generated from the text counts these.
    all_children: Box<[Vec<u32>]>,
    /// By message index. They are empty for an imported message.
    encoded_indexes: Box<[Box<[u8]>]>,
}

impl MessageTree {
    pub fn new(types: &Types, file: &FileDescriptor, implicit_entries: &HashSet<String>) -> Self {
        let get_index = |message: MessageDescriptor| types.message_indices[message.full_name()];
        let children = file.parent_pool().all_messages().map(|it| it.child_messages().map(get_index).collect());
        let all_children: Box<[Vec<u32>]> = children.chain([file.messages().map(get_index).collect()]).collect();
        let mut declared_children = all_children.clone();
        for children in &mut declared_children {
            children.retain(|index| !implicit_entries.contains(&*types.messages[*index as usize].full_name));
        }
        let mut encoded_indexes = vec![Box::default(); types.messages.len()];
        let mut pending_paths = vec![(types.messages.len(), Vec::new())];
        while let Some((parent, parent_path)) = pending_paths.pop() {
            for (child, index) in declared_children[parent].iter().zip(0..) {
                let path = [&parent_path[..], &[index]].concat();
                encoded_indexes[*child as usize] = encode_path(&path);
                pending_paths.push((*child as usize, path));
            }
        }
        Self { declared_children, all_children, encoded_indexes: encoded_indexes.into() }
    }

    pub fn get_top_level_messages(&self) -> &[u32] {
        &self.declared_children[self.declared_children.len() - 1]
    }

    /// The indices of the messages that the file declares, at any level.
    pub fn list_messages(&self) -> Vec<u32> {
        (0..).zip(&self.encoded_indexes).filter(|(_, indexes)| !indexes.is_empty()).map(|(index, _)| index).collect()
    }

    #[inline]
    pub fn get_encoded_indexes(&self, message: u32) -> &[u8] {
        &self.encoded_indexes[message as usize]
    }

    /// The message that the start of `bytes` selects, and the length of its indexes.
    #[inline]
    pub fn read_indexes(&self, bytes: &[u8]) -> DecodeResult<(u32, usize)> {
        if let (Some(0), Some(first_message)) = (bytes.first(), self.get_top_level_messages().first()) {
            return Ok((*first_message, 1));
        }
        follow_path(&self.declared_children, bytes).or_else(|_| follow_path(&self.all_children, bytes))
    }
}

fn encode_path(path: &[i64]) -> Box<[u8]> {
    let path = if path == [0] { &[] } else { path };
    let mut bytes = Vec::new();
    for number in [path.len() as i64].iter().chain(path) {
        wire::write_varint(wire::encode_zigzag(*number), &mut bytes);
    }
    bytes.into()
}

fn follow_path(children: &[Vec<u32>], bytes: &[u8]) -> DecodeResult<(u32, usize)> {
    let mut cursor = Cursor::new(bytes, 0..bytes.len());
    let read_number = |cursor: &mut Cursor<'_>| {
        let offset = cursor.offset;
        let number = cursor.read_varint().ok().and_then(|number| usize::try_from(wire::decode_zigzag(number)).ok());
        number.ok_or_else(|| DecodeError::new(offset, "the Protobuf message indexes are truncated or negative"))
    };
    let count = read_number(&mut cursor)?;
    let mut message = children.len() as u32 - 1;
    for _ in 0..count.max(1) {
        let (offset, candidates) = (cursor.offset, &children[message as usize]);
        let index = if count == 0 { 0 } else { read_number(&mut cursor)? };
        message = *candidates.get(index).ok_or_else(|| {
            let count = candidates.len();
            DecodeError::new(offset, format!("message index {index} is beyond the schema's {count} at that level"))
        })?;
    }
    Ok((message, cursor.offset))
}
