//! The `unsafe` operations on values: owning their memory, and copying them word by word.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::{self, MaybeUninit};
use std::{fmt, ptr};

use bumpalo::Bump;

use crate::{RuntimeError, Value};

/// A deep copy of a [`Value`] that needs no arena, and can be shared between threads.
pub struct OwnedValue {
    /// Points into the chunks of `_memory`, which stay where they are when it moves.
    value: Value<'static>,
    size_bytes: usize,
    _memory: Bump,
}

// SAFETY: `value` points only into `_memory`, which moves with it.
unsafe impl Send for OwnedValue {}
// SAFETY: `_memory` is not touched between `new` and drop. The cells in `value` are only read: an array or object is
// written in place only where it has spare capacity, and `Value::deep_copy` leaves none.
unsafe impl Sync for OwnedValue {}

impl OwnedValue {
    /// Copies `value`. Fails if it is too deep or too large.
    pub fn new(value: Value<'_>) -> Result<Self, RuntimeError<'static>> {
        let memory = Bump::new();
        let copy = value.deep_copy(&memory, 0)?;
        // SAFETY: The copy borrows only from `memory`, which is kept beside it, and `get` shortens the lifetime again.
        let value = unsafe { mem::transmute::<Value<'_>, Value<'static>>(copy) };
        Ok(Self { value, size_bytes: memory.allocated_bytes() - memory.chunk_capacity(), _memory: memory })
    }

    /// The bytes that the copy occupies.
    pub fn get_size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The value, at no cost.
    #[inline(always)]
    pub fn get(&self) -> Value<'_> {
        // SAFETY: `Value` is invariant only because of its cells. These are never written (see `Sync` above), so
        // nothing with the shorter lifetime can be stored in them.
        unsafe { mem::transmute::<Value<'static>, Value<'_>>(self.value.copy_by_words()) }
    }
}

impl fmt::Debug for OwnedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl Value<'_> {
    /// A copy that is read one word at a time.
    ///
    /// A value is written by words, but the compiler copies one with 16-byte loads. The processor cannot serve those
    /// from recent narrower stores, and stalls for longer than most expressions take.
    #[inline(always)]
    pub fn copy_by_words(&self) -> Self {
        let words = ptr::from_ref(self).cast::<MaybeUninit<u64>>();
        if const { size_of::<Self>() != 24 || align_of::<Self>() != 8 } {
            return *self;
        }
        // SAFETY: The value is three aligned words and is `Copy`. `MaybeUninit` keeps padding and pointers as they are.
        unsafe {
            let copy = [words.read_volatile(), words.add(1).read_volatile(), words.add(2).read_volatile()];
            mem::transmute_copy(&copy)
        }
    }

    /// Like [`Value::copy_by_words`], from a cell.
    #[inline(always)]
    pub fn copy_from_cell(cell: &Cell<Self>) -> Self {
        // SAFETY: A cell belongs to one thread, or is never written, and the reference ends before other code runs.
        unsafe { &*cell.as_ptr() }.copy_by_words()
    }
}
