//! What an evaluation can see besides its message.

use crate::{Arena, Message};

/// The surroundings of one evaluation.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    /// Where results are made.
    pub arena: &'a Arena,
    /// The records that one input has become, for `from`, `from_all` and `batch_size`. Empty stands for a batch of
    /// the mapped message alone.
    pub batch: &'a [Message<'a>],
    /// The index of the mapped message in `batch`.
    pub index: usize,
    /// The failure that is being handled, for `error`, `errored` and `error_source_*`.
    pub failure: Option<&'a Failure<'a>>,
}

impl<'a> Env<'a> {
    /// For a message that is alone and has not failed.
    #[inline]
    pub fn new(arena: &'a Arena) -> Self {
        Self { arena, batch: &[], index: 0, failure: None }
    }
}

/// A processor's failure, as a mapping sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure<'a> {
    /// The error's text.
    pub what: &'a str,
    /// The type of the processor that failed, such as `mapping`.
    pub name: &'a str,
    /// That processor's label, or an empty string.
    pub label: &'a str,
    /// Its path in the topology.
    pub path: &'a str,
}
