//! A set of field indices.

use catchment_value::Arena;

pub(super) struct FieldSet<'a>(&'a mut [u64]);

impl<'a> FieldSet<'a> {
    #[inline(always)]
    pub fn new(field_count: usize, arena: &'a Arena) -> Self {
        // A length that is constant needs no call to `memset`.
        Self(match field_count {
            ..=128 => arena.bump().alloc([0; 2]),
            _ => arena.bump().alloc_slice_fill_copy(field_count.div_ceil(64), 0),
        })
    }

    #[inline(always)]
    pub fn insert(&mut self, index: u32) {
        self.0[index as usize / 64] |= 1 << (index % 64);
    }

    #[inline(always)]
    pub fn contains(&self, index: u32) -> bool {
        self.0[index as usize / 64] & 1 << (index % 64) != 0
    }
}
