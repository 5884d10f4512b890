//! A bump allocator whose latest long strings can grow in place.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::cell::Cell;
use std::{ptr, slice};

use bumpalo::Bump;

use crate::bytes;

/// Shorter strings are simply copied when they are added to.
const MIN_GROWABLE_LENGTH: usize = 256;

/// A block of the bump whose first `used` bytes are a string, and whose rest nobody has seen.
#[derive(Clone, Copy)]
struct GrowableBlock {
    start: *mut u8,
    used: usize,
    capacity: usize,
}

impl Default for GrowableBlock {
    fn default() -> Self {
        Self { start: ptr::null_mut(), used: 0, capacity: 0 }
    }
}

/// A bump allocator that can extend its latest long strings. Without that, a fold that adds to a string would keep
/// every intermediate copy, and take quadratic memory.
#[derive(Default)]
pub(crate) struct Memory {
    bump: Bump,
    /// The most recently used comes first.
    growable_blocks: Cell<[GrowableBlock; 8]>,
}

// SAFETY: The pointers in `growable_blocks` lead only into `bump`, which moves with them.
unsafe impl Send for Memory {}

impl Memory {
    #[inline]
    pub(crate) fn bump(&self) -> &Bump {
        &self.bump
    }

    #[inline]
    pub(crate) fn reset(&mut self, kept_bytes: usize) {
        if !self.growable_blocks.get_mut()[0].start.is_null() {
            self.growable_blocks.take();
        }
        if self.bump.allocated_bytes() > kept_bytes { self.bump = Bump::new() } else { self.bump.reset() }
    }

    #[inline]
    pub(crate) fn join(&self, parts: &[&str]) -> &str {
        // SAFETY: Whole strings, one after another, are valid UTF-8.
        unsafe { str::from_utf8_unchecked(self.join_bytes(parts, |part| part.as_bytes())) }
    }

    #[inline(always)]
    fn join_bytes<P>(&self, parts: &[P], bytes_of: fn(&P) -> &[u8]) -> &[u8] {
        let length = parts.iter().fold(0_usize, |length, part| length.saturating_add(bytes_of(part).len()));
        let start = self.bump.alloc_layout(Layout::array::<u8>(length).expect("the parts fit in memory")).as_ptr();
        // SAFETY: The block is new, and the parts fill it exactly.
        unsafe {
            parts.iter().map(bytes_of).fold(start, |end, part| {
                bytes::copy(part, end);
                end.add(part.len())
            });
            slice::from_raw_parts(start, length)
        }
    }

    #[inline(always)]
    pub(crate) fn concat<'a>(&'a self, left: &'a [u8], right: &[u8]) -> &'a [u8] {
        if left.len() >= MIN_GROWABLE_LENGTH {
            self.grow(left, right)
        } else {
            self.join_bytes(&[left, right], |part| part)
        }
    }

    fn grow<'a>(&'a self, left: &'a [u8], right: &[u8]) -> &'a [u8] {
        let length = left.len() + right.len();
        let mut blocks = self.growable_blocks.get();
        let found = blocks.iter().position(|block| ptr::eq(block.start, left.as_ptr()) && block.used == left.len());
        blocks[..=found.unwrap_or(7)].rotate_right(1);
        let block = &mut blocks[0];
        if found.is_none() || block.capacity < length {
            let capacity = length + length / 2;
            let layout = Layout::array::<u8>(capacity).expect("the caller has limited the length");
            *block = GrowableBlock { start: self.bump.alloc_layout(layout).as_ptr(), used: left.len(), capacity };
            // SAFETY: The block is new, and longer than `left`.
            unsafe { ptr::copy_nonoverlapping(left.as_ptr(), block.start, left.len()) };
        }
        // SAFETY: The block is in the bump, since `reset` forgets all blocks, and has room for `length` bytes. No
        // reference covers those past `used`, so writing them changes no string, and `right` cannot overlap them.
        let joined = unsafe {
            ptr::copy_nonoverlapping(right.as_ptr(), block.start.add(block.used), right.len());
            slice::from_raw_parts(block.start, length)
        };
        block.used = length;
        self.growable_blocks.set(blocks);
        joined
    }
}
