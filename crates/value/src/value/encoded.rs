//! Objects that are views of a record in a binary format, whose fields are decoded when they are read.

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::sync::atomic::{AtomicU32, Ordering};

use foldhash::HashMap;

use crate::{Arena, Key, Value};

/// The distinct field names of one record type, in order.
#[derive(Debug)]
pub struct FieldNames {
    /// Unique in the process and never 0, so that a [`Key`] can cache its index among these names.
    id: u32,
    names: Box<[Box<str>]>,
    indices: HashMap<Box<str>, u32>,
}

impl FieldNames {
    /// `names` must be distinct.
    pub fn new<'n>(names: impl IntoIterator<Item = &'n str>) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let names: Box<[Box<str>]> = names.into_iter().map(Into::into).collect();
        let indices = names.iter().cloned().zip(0..).collect();
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), names, indices }
    }

    #[inline]
    pub fn as_slice(&self) -> &[Box<str>] {
        &self.names
    }

    pub fn find_name(&self, name: &str) -> Option<usize> {
        self.indices.get(name).map(|index| *index as usize)
    }

    /// Like [`Self::find_name`], with the result for the most recent record type cached in `key`.
    #[inline]
    pub fn find_key(&self, key: &Key) -> Option<usize> {
        let mut cached = key.field_index.load(Ordering::Relaxed);
        if cached >> 32 != u64::from(self.id) {
            let index = self.indices.get(&key.name).copied().unwrap_or(u32::MAX);
            cached = u64::from(self.id) << 32 | u64::from(index);
            key.field_index.store(cached, Ordering::Relaxed);
        }
        (cached as u32 != u32::MAX).then_some(cached as u32 as usize)
    }
}

/// A compiled record type. An encoder downcasts it, to copy the bytes of fields that no step has assigned.
pub trait RecordLayout: Any + Send + Sync {
    fn get_names(&self) -> &FieldNames;

    /// Decodes the field at `index` of [`Self::get_names`]. It cannot fail, since `record` has been validated.
    fn decode_field<'a>(&'a self, record: &EncodedRecord<'a>, index: usize, arena: &'a Arena) -> Value<'a>;
}

/// The validated bytes of one record.
pub struct EncodedRecord<'a> {
    pub layout: &'a dyn RecordLayout,
    pub bytes: &'a [u8],
    /// Where the fields are in `bytes`, in a form that `layout` defines.
    pub offsets: &'a [u32],
    /// What owns `layout`, for a codec that finds the layouts of nested records there. See [`Self::with_schema`].
    pub schema: &'a dyn Any,
    pub(super) names: &'a FieldNames,
    /// By field index: the arrays and objects that have been decoded, so that reading one again takes constant time.
    nested_values: OnceCell<&'a [Cell<Option<Value<'a>>>]>,
}

impl<'a> EncodedRecord<'a> {
    #[inline]
    pub fn new(layout: &'a impl RecordLayout, bytes: &'a [u8], offsets: &'a [u32]) -> Self {
        Self { layout, bytes, offsets, schema: &(), names: layout.get_names(), nested_values: OnceCell::new() }
    }

    /// Sets [`Self::schema`]. The layouts of a recursive type cannot own each other.
    #[inline]
    #[must_use]
    pub fn with_schema(self, schema: &'a dyn Any) -> Self {
        Self { schema, ..self }
    }

    /// The value of the field at `index`, as it was read.
    #[inline(never)]
    pub fn get_field(&self, index: usize, arena: &'a Arena) -> Value<'a> {
        if let Some(value) = self.nested_values.get().and_then(|values| values[index].get()) {
            return value;
        }
        let value = self.layout.decode_field(self, index, arena);
        if matches!(value, Value::Array(_) | Value::Object(_)) {
            let allocate = || &*arena.bump().alloc_slice_fill_default(self.names.names.len());
            self.nested_values.get_or_init(allocate)[index].set(Some(value));
        }
        value
    }
}

/// An assignment to, or the removal of, one field of an object.
#[derive(Clone, Copy, Debug)]
pub struct FieldEdit<'a> {
    pub name: &'a str,
    /// The field's index in the [`EncodedRecord`]. `None` if it has no such field, or if that was removed earlier.
    pub index: Option<usize>,
    /// [`Value::Delete`] removes the field.
    pub value: Value<'a>,
}
