//! One input's run through a segment.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use super::{Segment, TimePolicy};
use crate::state_access::{Effects, SegmentPlacement, StateAccess, StateReader};

pub struct StateSession<'a> {
    pub segment: &'a Segment,
    /// Present where the input comes from a stream, and the stage uses event time.
    pub time_policy: Option<&'a TimePolicy>,
    /// What the steps see.
    pub(crate) access: StateAccess<'a>,
}

impl<'a> StateSession<'a> {
    /// The session of the first record of a partition.
    #[inline]
    pub fn new(segment: &'a Segment, reader: &'a dyn StateReader, effects: &'a RefCell<Effects>, now_ms: i64) -> Self {
        let placement =
            SegmentPlacement { partition_step: segment.partition_step, local_operator: segment.local_operator };
        Self { segment, time_policy: None, access: StateAccess::new(placement, reader, effects, now_ms) }
    }
}

impl<'a> Deref for StateSession<'a> {
    type Target = StateAccess<'a>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.access
    }
}

impl DerefMut for StateSession<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.access
    }
}
