//! The memory, budget and caches of one worker.

mod error;
mod memory;

use std::cell::Cell;

use bumpalo::Bump;
pub use error::{ErrorKind, Fallible, RuntimeError};
use memory::Memory;

use crate::cpu_time;
use crate::limits::{MAX_BYTES, MAX_ELEMENTS, MAX_MEMORY, MAX_STEPS};
use crate::shapes::ShapeCache;

/// More than this is given back to the system on reset, so that one huge record does not pin its memory.
const MAX_RETAINED_BYTES: usize = 4 << 20;

/// Holds everything that evaluation makes. Each worker owns one, and resets it between records or batches.
///
/// It also caches the keys of recent JSON objects, which survive a reset and only ever make reading faster.
pub struct Arena {
    memory: Memory,
    scratch: Cell<Vec<u8>>,
    steps_left: Cell<u64>,
    memory_limit: Cell<usize>,
    pub(crate) shape_cache: ShapeCache,
}

impl Default for Arena {
    fn default() -> Self {
        Self::new()
    }
}

impl Arena {
    /// An empty arena.
    pub fn new() -> Self {
        Self {
            memory: Memory::default(),
            scratch: Cell::default(),
            steps_left: Cell::new(MAX_STEPS),
            memory_limit: Cell::new(MAX_MEMORY),
            shape_cache: ShapeCache::default(),
        }
    }

    /// The allocator. What is allocated in it is never dropped.
    #[inline]
    pub fn bump(&self) -> &Bump {
        self.memory.bump()
    }

    /// The bytes taken since the last reset.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.bump().allocated_bytes().saturating_sub(self.bump().chunk_capacity())
    }

    #[inline(always)]
    pub(crate) fn has_used_more_than(&self, bytes: usize) -> bool {
        // The first figure is never below the second, and is quicker to get.
        self.bump().allocated_bytes() > bytes && self.used_bytes() > bytes
    }

    /// Forgets every value, and frees memory beyond a few MiB.
    #[inline]
    pub fn reset(&mut self) {
        self.memory.reset(MAX_RETAINED_BYTES);
        if self.scratch.get_mut().capacity() > MAX_RETAINED_BYTES {
            self.scratch.take();
        }
        self.shape_cache.evict_if_full();
        self.begin_evaluation();
    }

    /// Copies into the arena what `write` puts in an empty buffer.
    #[inline]
    pub fn build_bytes<'a>(&'a self, write: impl FnOnce(&mut Vec<u8>) -> Fallible<'a, ()>) -> Fallible<'a, &'a [u8]> {
        self.build_unmetered(|buffer| write(buffer).and_then(|()| self.check_byte_length(buffer.len())))
    }

    /// Like [`Arena::build_bytes`], for a writer that cannot fail.
    #[inline]
    pub fn write_bytes(&self, write: impl FnOnce(&mut Vec<u8>)) -> Fallible<'_, &[u8]> {
        self.build_bytes(|out| {
            write(out);
            Ok(())
        })
    }

    /// Like [`Arena::build_bytes`], for a writer that keeps to the limits by itself.
    #[inline]
    pub fn build_unmetered<E>(&self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<&[u8], E> {
        let mut buffer = self.scratch.take();
        buffer.clear();
        let result = write(&mut buffer).map(|()| &*self.bump().alloc_slice_copy(&buffer));
        self.scratch.set(buffer);
        result
    }

    /// Joins `parts` into one string.
    #[inline]
    pub fn join(&self, parts: &[&str]) -> &str {
        self.memory.join(parts)
    }

    /// Joins two byte strings. Adding to the result again and again takes time in proportion to what is added.
    #[inline]
    pub fn concat<'a>(&'a self, left: &'a [u8], right: &[u8]) -> Fallible<'a, &'a [u8]> {
        self.check_byte_length(left.len() + right.len())?;
        Ok(self.memory.concat(left, right))
    }

    /// Gives the next evaluation its own allowance of steps and memory.
    #[inline]
    pub fn begin_evaluation(&self) {
        self.steps_left.set(MAX_STEPS);
        self.memory_limit.set(self.used_bytes() + MAX_MEMORY);
    }

    /// Counts `steps` of work, and fails once the evaluation has taken too many, or too much memory or CPU time.
    #[inline]
    pub fn charge_steps(&self, steps: usize) -> Fallible<'static, ()> {
        let left = self.steps_left.get().saturating_sub(steps as u64);
        self.steps_left.set(left);
        if left == 0 {
            return Err(RuntimeError::OUT_OF_STEPS);
        }
        self.check_cpu_time()?;
        self.check_memory()
    }

    /// Fails if [`cpu_time::is_expired`].
    #[inline]
    pub fn check_cpu_time(&self) -> Fallible<'static, ()> {
        if cpu_time::is_expired() { Err(RuntimeError::OUT_OF_CPU_TIME) } else { Ok(()) }
    }

    /// Fails if a string or byte array of this length may not be made.
    #[inline]
    pub fn check_byte_length(&self, length: usize) -> Fallible<'static, ()> {
        if length > MAX_BYTES { Err(RuntimeError::TOO_MANY_BYTES) } else { self.check_memory() }
    }

    /// Fails if an array or object of this length may not be made.
    #[inline]
    pub fn check_element_count(&self, length: usize) -> Fallible<'static, ()> {
        if length > MAX_ELEMENTS { Err(RuntimeError::TOO_MANY_ELEMENTS) } else { self.check_memory() }
    }

    #[inline]
    fn check_memory(&self) -> Fallible<'static, ()> {
        if self.has_used_more_than(self.memory_limit.get()) { Err(RuntimeError::OUT_OF_MEMORY) } else { Ok(()) }
    }
}
