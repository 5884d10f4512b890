//! The result of a dry run, a replay or a discard.

use serde::Serialize;

use crate::error::Error;

/// Further reasons are counted only in the total.
const MAX_REASONS: usize = 100;

#[derive(Debug, Default)]
pub struct Report {
    /// How many faults were replayed or discarded. In a dry run: how many would be replayed.
    pub fault_count: u64,
    /// Of those, how many settled without a fault. Known only after a dry run or a wait.
    pub passed: u64,
    /// Of those that passed, how many the stage dropped. It wrote the others.
    pub filtered: u64,
    /// Whether `filtered` lacks the records that were dropped after a repartition, which leave no trace.
    pub is_filtered_partial: bool,
    /// Of those, which failed again. Known only after a dry run or a wait.
    pub failed: ReasonCounts,
    /// Of those, which reached a step that a dry run cannot execute.
    pub untested: ReasonCounts,
    /// How many have a later record with the same key, and are still open. After a wait it includes the replayed
    /// records that the task rejected as superseded, which `fault_count` includes too.
    pub superseded: u64,
    /// How many the mapping dropped. They stay open.
    pub dropped: u64,
    /// How many dead letters repeat one that has been sent. They are closed as replayed, and not sent.
    pub duplicates: u64,
    /// Those that cannot be sent. They stay open.
    pub refused: ReasonCounts,
    /// Whether a wait completed.
    pub waited: bool,
    pub warnings: Vec<String>,
    /// Why the operation ended early. The counts then cover the transactions that are known to be committed.
    pub error: Option<Error>,
}

/// Fault counts by reason. A reason never contains a record's values.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ReasonCounts {
    pub total: u64,
    pub reasons: Vec<Reason>,
}

/// The serialized names are those of `faults replay --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Reason {
    pub count: u64,
    /// The step's path in the topology, or else the stage's name.
    #[serde(rename = "at")]
    pub location: String,
    #[serde(rename = "why")]
    pub message: String,
    /// The id of the first such fault.
    pub example: String,
}

impl ReasonCounts {
    pub(crate) fn add(&mut self, location: &str, message: &str, get_id: impl FnOnce() -> String) {
        self.total += 1;
        match self.reasons.iter().position(|reason| reason.location == location && reason.message == message) {
            Some(index) => self.reasons[index].count += 1,
            None if self.reasons.len() == MAX_REASONS => {}
            None => {
                let (location, message) = (location.to_owned(), message.to_owned());
                self.reasons.push(Reason { count: 1, location, message, example: get_id() });
            }
        }
    }
}
