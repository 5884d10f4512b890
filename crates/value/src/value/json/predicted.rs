//! Reads a run of members whose keys are as predicted and whose values are short strings or integers.
//!
//! This is where nearly all of a typical record goes. It accepts only what the general reader would, and stops at
//! anything else, so it reports no errors.

use bumpalo::collections::Vec;

use super::container::{Kind, Member};
use crate::shapes::{Shape, Shapes};

use crate::bytes::{non_digits, special_bytes};

/// Room for a predicted key, a short value and what follows that. Within it no index needs a check.
pub(super) const WINDOW: usize = 72;

/// Where a run is.
pub(super) struct Run {
    pub(super) shape: Shape,
    /// The position in the document of the `{`, or of what follows a member.
    pub(super) at: usize,
}

impl Run {
    /// Adds members to `members`. `rest` is the document from `self.at`.
    ///
    /// It may stop at a predicted key whose value is not short. It then gives the position of that value, and
    /// `self.at` is the separator before the key. Otherwise the last member may have been cut short, as `1.5` to `1`:
    /// the caller looks at what follows it.
    #[inline(never)]
    pub(super) fn read(
        &mut self,
        mut rest: &[u8],
        shapes: &Shapes,
        members: &mut Vec<'_, Member<'_>>,
    ) -> Option<usize> {
        let (mut shape, mut at, shapes) = (self.shape, self.at as u32, shapes.view());
        let value = loop {
            let Some(window) = rest.first_chunk::<WINDOW>() else { break None };
            let blocks = window.as_chunks().0.first_chunk().expect("a window has two blocks");
            let Some((next, start)) = shapes.predict(shape, blocks) else { break None };
            shape = next;
            // With no room for the member, the general reader grows the list, and this loop needs no call.
            let (Some((kind, end)), true) = (short_scalar(window, start), members.len() != members.capacity()) else {
                break Some(at as usize + start);
            };
            let (key, start) = (at + 1, at + start as u32);
            (rest, at) = (&rest[end..], at + end as u32);
            members.push(Member { key, start, end: at, kind, key_is_escaped: false, container: None });
        };
        (self.shape, self.at) = (shape, at as usize);
        value
    }
}

/// The kind and end of a short string at `start`, or of the first digits of a number.
#[inline(always)]
fn short_scalar(window: &[u8; WINDOW], start: usize) -> Option<(Kind, usize)> {
    let (first, rest) = (window[start], &window[start + 1..]);
    let blocks = rest.as_chunks().0;
    if first == b'"' {
        let inside = (special_bytes(&blocks[0]) | special_bytes(&blocks[1]) << 16).trailing_zeros() as usize;
        return (rest[inside] == b'"').then_some((Kind::String, start + inside + 2));
    }
    if !matches!(window[start + usize::from(first == b'-')], b'1'..=b'9') {
        std::hint::cold_path();
        return (first == b'0').then_some((Kind::Integer, start + 1));
    }
    Some((Kind::Integer, start + 1 + (non_digits(&blocks[0]) | 1 << 16).trailing_zeros() as usize))
}
