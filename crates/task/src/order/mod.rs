//! Knows which records of a task have failed and are not finished, so that later records of their keys stay behind them.
//!
//! Such a record lies in a retry topic or, under `order: strict`, is an open fault. A record that finds an earlier one
//! of its key runs no step. It is written behind that one, and is judged again when it returns.

mod open_faults;
mod retry_index;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use catchment_record::Offset;

pub use open_faults::OpenFaults;
pub use retry_index::{BYTES_PER_RETRY, RetryEntry, RetryIndex};

/// The order in which a task first read the records of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub pass: i64,
    pub offset: Offset,
}

impl Rank {
    const MIN: Self = Self { pass: i64::MIN, offset: Offset(i64::MIN) };
}

/// The hash of a record's key, and its rank.
pub type RecordId = (u64, Rank);

pub struct KeyOrder {
    /// As of the last record that has settled.
    pub retries: RetryIndex,
    /// The buffered records that have completed, and will enter a retry topic or the open faults when they settle.
    pub entering: BTreeSet<RecordId>,
    /// The buffered redeliveries that have completed, and will leave both when they settle.
    pub leaving: BTreeSet<RecordId>,
    /// The input is not read until the task has read its replay partition up to here.
    pub replay_end: Offset,
    /// A redelivery partition is paused until the input has been read up to here.
    pub awaited_input: Offset,
}

impl KeyOrder {
    /// `worker_count` is the number of entries in all of the worker's retry indexes.
    pub fn new(worker_count: &Rc<Cell<usize>>) -> Self {
        let (entering, leaving, replay_end, awaited_input) = Default::default();
        Self { retries: RetryIndex::new(worker_count), entering, leaving, replay_end, awaited_input }
    }

    pub fn is_empty(&self) -> bool {
        self.retries.is_empty() && self.entering.is_empty()
    }

    /// The last record before `id` that is leaving. It has run, so all before it have left or are leaving too.
    pub fn find_last_leaving(&self, id @ (key, _): RecordId) -> Option<Rank> {
        self.leaving.range((key, Rank::MIN)..id).next_back().map(|(_, rank)| *rank)
    }

    /// Whether an earlier record of the key is entering, or is in a retry topic and is not leaving.
    ///
    /// It also holds for a record that was entering when it was evicted, since its predecessor may have run since.
    pub fn has_predecessor(&self, id @ (key, _): RecordId) -> bool {
        self.entering.range((key, Rank::MIN)..=id).next().is_some()
            || self.retries.find_predecessor(id).map(|(rank, _)| rank) > self.find_last_leaving(id)
    }

    /// Returns to the last commit.
    pub fn abort(&mut self) {
        self.retries.abort();
        self.entering.clear();
        self.leaving.clear();
    }
}
