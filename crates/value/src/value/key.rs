//! Object keys that are known before any record is read.

use std::sync::atomic::{AtomicU64, Ordering};

use super::edits::KeyTraits;

/// An object key whose position in each shape is cached.
#[derive(Debug)]
pub struct Key {
    pub name: Box<str>,
    /// Unique in the process, so that a worker can cache where objects of each shape have this key.
    pub(crate) id: u64,
    pub(super) traits: KeyTraits,
    /// The id of the last [`FieldNames`](super::FieldNames) searched, and in the low 32 bits this key's index there.
    pub(super) field_index: AtomicU64,
}

impl Key {
    /// A key for `Object::get_key` and `Object::set_key`. Make it once, and use it for many records.
    pub fn new(name: &str) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { name: name.into(), id, traits: KeyTraits::analyze(name), field_index: AtomicU64::new(0) }
    }
}
