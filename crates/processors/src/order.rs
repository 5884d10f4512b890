//! Restores the order of a batch whose records have taken different branches.

use crate::{Batch, Context};

/// Remembers a batch's order while its records go separate ways.
#[must_use]
pub struct Order<'a> {
    outer_ranks: &'a [usize],
}

impl<'a> Order<'a> {
    pub fn note(batch: &mut Batch<'a>, cx: &Context<'a>) -> Self {
        let ranks = batch.iter_mut().enumerate().map(|(index, item)| std::mem::replace(&mut item.rank, index));
        Self { outer_ranks: cx.arena().bump().alloc_slice_fill_iter(ranks) }
    }

    /// Puts each record where the one that it comes from stood.
    pub fn sort(&self, batch: &mut Batch<'a>) {
        batch.sort_by_key(|item| item.rank);
    }

    /// Sorts for the last time.
    pub fn restore(self, batch: &mut Batch<'a>) {
        self.sort(batch);
        batch.iter_mut().for_each(|item| item.rank = self.outer_ranks[item.rank]);
    }
}
