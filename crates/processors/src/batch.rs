//! The records that one input has become.

use bumpalo::collections::Vec as ArenaVec;
use catchment_bloblang::Message;

use crate::Failure;

/// The records that one input has become, in order. Make one with [`Context::batch`](crate::Context::batch).
pub type Batch<'a> = ArenaVec<'a, Item<'a>>;

/// A record on its way through a stage. To make another in its place, copy it and change the message.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub message: Message<'a>,
    /// While this is set, the record skips every step but a catch.
    pub failure: Option<&'a Failure<'a>>,
    /// Which record of the innermost [`Order`](crate::Order) this one comes from.
    pub(crate) rank: usize,
    /// Which of the smaller batches that `split` has made it is in.
    pub(crate) group: usize,
}

impl<'a> Item<'a> {
    pub(crate) fn new(message: Message<'a>) -> Self {
        Self { message, failure: None, rank: 0, group: 0 }
    }
}

/// What a processor does with the record that it was given.
#[must_use]
#[derive(Clone, Copy)]
pub enum Flow<'a> {
    /// The record goes on, as the processor left it.
    Keep,
    /// Like `Keep`, for a record that will be written as a tombstone. It skips the rest of this list of steps, unless
    /// the stage has routes, assigns the key or processes tombstones.
    Tombstone,
    /// The record is dropped on purpose.
    Drop,
    /// These records go on in its place.
    Split(&'a [Message<'a>]),
}
