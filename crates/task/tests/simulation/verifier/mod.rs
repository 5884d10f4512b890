//! Checks the invariants, from what the broker has committed and what the service has received.

mod calls;
mod commits;
mod stalls;

use std::rc::Rc;

use crate::events::get_time_ms;
use crate::scenario::{Behavior, Branch, RecordId, Scenario};
use crate::service::Call;
use crate::violation::{Violation, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    /// It is in its input, a retry topic or the replay topic.
    Pending,
    Written,
    Dropped,
    OpenFault,
}

#[derive(Clone)]
struct RecordHistory {
    status: Status,
    /// The attempt that is pending, or that settled it.
    attempt: u32,
    is_replayed: bool,
    /// Whether it has been sent to a retry topic: since its last replay, and ever.
    is_retrying: bool,
    has_been_retried: bool,
    /// Indices into [`Verifier::calls`].
    call_indices: Vec<usize>,
}

pub struct Verifier {
    scenario: Rc<Scenario>,
    records: Vec<RecordHistory>,
    calls: Vec<Call>,
    /// When a record last settled or was replayed.
    pub last_progress_ms: i64,
}

impl Verifier {
    pub fn new(scenario: &Rc<Scenario>) -> Self {
        let (is_replayed, is_retrying, has_been_retried, call_indices) = Default::default();
        let history = RecordHistory {
            status: Status::Pending,
            attempt: 1,
            is_replayed,
            is_retrying,
            has_been_retried,
            call_indices,
        };
        let records = vec![history; scenario.records.len()];
        Self { scenario: Rc::clone(scenario), records, calls: Vec::new(), last_progress_ms: 0 }
    }

    pub fn is_open_fault(&self, id: RecordId) -> bool {
        self.records[id].status == Status::OpenFault
    }

    /// Notes that an open fault is replayed, and returns its next attempt.
    pub fn reopen_record(&mut self, id: RecordId) -> u32 {
        let history = &mut self.records[id];
        (history.status, history.is_replayed, history.is_retrying) = (Status::Pending, true, false);
        history.attempt += 1;
        self.last_progress_ms = get_time_ms();
        history.attempt
    }

    pub fn list_pending(&self) -> impl Iterator<Item = RecordId> {
        (0..self.records.len()).filter(|id| self.records[*id].status == Status::Pending)
    }

    /// Whether the record has yet to settle from its input partition.
    fn is_first_attempt_pending(&self, id: RecordId) -> bool {
        self.records[id].status == Status::Pending
            && self.records[id].attempt == 1
            && !self.records[id].has_been_retried
    }

    fn list_calls(&self, id: RecordId) -> impl Iterator<Item = &Call> {
        self.records[id].call_indices.iter().map(|index| &self.calls[*index])
    }

    /// An earlier record of the same key that is in a retry topic.
    fn find_retrying_predecessor(&self, id: RecordId) -> Option<RecordId> {
        let is_retrying = |history: &RecordHistory| history.status == Status::Pending && history.is_retrying;
        self.scenario.list_same_key(id).find(|other| *other < id && is_retrying(&self.records[*other]))
    }

    /// Whether the record's first attempt must not end in a failure. One that fails in an outage, and again in the next,
    /// cannot be told from a bad record.
    fn is_protected_by_breaker(&self, id: RecordId) -> bool {
        let config = &self.scenario.config;
        config.has_breaker
            && !self.records[id].has_been_retried
            && config.outages.len() <= 1
            && self.scenario.records[id].behavior == Behavior::Healthy
    }

    fn is_dropped_by_stage(&self, id: RecordId) -> bool {
        self.scenario.records[id].branch == Branch::Drop
    }

    pub fn check_progress(&self, since_ms: i64, timeout_ms: i64) -> Result<(), Violation> {
        ensure!(
            get_time_ms() - self.last_progress_ms.max(since_ms) < timeout_ms,
            Liveness,
            "nothing has settled for {timeout_ms} ms, and records {:?} are pending",
            self.list_pending().collect::<Vec<_>>()
        );
        Ok(())
    }
}
