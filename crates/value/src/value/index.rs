//! A hash index over keys that are stored elsewhere.

use std::cell::Cell;
use std::hash::BuildHasher;

use bumpalo::Bump;
use foldhash::fast::RandomState;

/// Maps keys to positions. It never grows, so it is made for the most keys that it will hold.
pub(crate) struct KeyIndex<'a> {
    slots: &'a [Cell<u32>],
    hasher: RandomState,
}

impl<'a> KeyIndex<'a> {
    /// What a slot holds while its key is absent.
    pub(crate) const VACANT: u32 = u32::MAX;

    /// Up to this many keys, a scan is quicker than an index.
    pub(crate) const MAX_SCANNED_KEYS: usize = 16;

    pub(crate) fn new(bump: &'a Bump, capacity: usize) -> &'a Self {
        let slots = bump.alloc_slice_fill_copy((capacity * 2).next_power_of_two(), Self::VACANT);
        bump.alloc(Self { slots: Cell::from_mut(slots).as_slice_of_cells(), hasher: RandomState::default() })
    }

    /// The slot that holds the position of `key`, or the vacant one where it belongs.
    #[inline]
    pub(crate) fn slot<'k>(&self, key: &str, key_at: impl Fn(usize) -> &'k str) -> &Cell<u32> {
        let mut probe = self.hasher.hash_one(key) as usize;
        loop {
            let slot = &self.slots[probe & (self.slots.len() - 1)];
            if slot.get() == Self::VACANT || key_at(slot.get() as usize) == key {
                return slot;
            }
            probe = probe.wrapping_add(1);
        }
    }
}
