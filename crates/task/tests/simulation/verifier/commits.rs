//! Checks each transaction as it commits.

use catchment_envelope::Kind;

use super::{Status, Verifier};
use crate::broker::{Broker, Effect, Transaction};
use crate::events::{get_time_ms, log_event};
use crate::scenario::{Branch, RecordId};
use crate::service::Response;
use crate::violation::{Violation, ensure};

impl Verifier {
    /// `broker` has applied `transaction`.
    pub fn check_commit(&mut self, transaction: &Transaction, broker: &Broker) -> Result<(), Violation> {
        let dropped_count = self.apply_drops(broker);
        for &(id, effect) in &transaction.effects {
            let (status, attempt) = (self.records[id].status, self.records[id].attempt);
            let is_current = match effect {
                Effect::Written => true,
                Effect::Retried { attempt: failed }
                | Effect::Deferred { attempt: failed }
                | Effect::Faulted { attempt: failed, .. } => failed == attempt,
            };
            ensure!(
                status == Status::Pending && is_current,
                NoDuplicate,
                "record {id} is {status:?} at attempt {attempt}, and then {effect:?}"
            );
            match effect {
                Effect::Written => self.check_output(id)?,
                Effect::Faulted { kind: Kind::Superseded, .. } => self.check_superseded(id)?,
                Effect::Deferred { .. } => self.check_deferral(id)?,
                _ => self.check_failure(id, effect)?,
            }
            self.apply_effect(id, effect);
        }
        for (id, record) in self.scenario.records.iter().enumerate() {
            let committed = broker.committed.get(&record.task).map(|position| position.input).unwrap_or_default();
            let (offset, is_pending) = (record.offset, self.is_first_attempt_pending(id));
            ensure!(!is_pending || offset >= committed, NoLoss, "offset {committed} is committed past record {id}");
            ensure!(
                is_pending || offset < committed,
                NoDuplicate,
                "record {id} settled at or after offset {committed}"
            );
        }
        let actual_count = transaction.dropped_count;
        ensure!(actual_count >= dropped_count, NoLoss, "{actual_count} records were dropped, not {dropped_count}");
        ensure!(actual_count <= dropped_count, NoDuplicate, "{actual_count} records were dropped, not {dropped_count}");
        Ok(())
    }

    /// A dropped record leaves only its offset and a count. Returns how many the committed offsets have newly passed.
    fn apply_drops(&mut self, broker: &Broker) -> u64 {
        let is_committed = |id: &RecordId| {
            let record = &self.scenario.records[*id];
            let get_source = |index| self.scenario.config.get_redelivery_partition(record.task, index);
            broker.committed.get(&record.task).is_some_and(|position| {
                let unsettled = (0..).map(get_source).zip(position.redeliveries.iter().copied());
                record.offset < position.input && !broker.has_record(*id, unsettled)
            })
        };
        let dropped: Vec<_> =
            self.list_pending().filter(|id| self.is_dropped_by_stage(*id)).filter(is_committed).collect();
        for id in &dropped {
            (self.records[*id].status, self.last_progress_ms) = (Status::Dropped, get_time_ms());
        }
        dropped.len() as u64
    }

    fn apply_effect(&mut self, id: RecordId, effect: Effect) {
        let history = &mut self.records[id];
        self.last_progress_ms = get_time_ms();
        match effect {
            Effect::Written => {
                log_event!(Written, "record {id}");
                history.status = Status::Written;
            }
            Effect::Retried { attempt } => {
                log_event!(Retried, "record {id}, attempt {attempt}");
                (history.attempt, history.is_retrying, history.has_been_retried) = (attempt + 1, true, true);
            }
            Effect::Deferred { attempt } => {
                log_event!(Deferred, "record {id}, attempt {attempt}");
                (history.is_retrying, history.has_been_retried) = (true, true);
            }
            Effect::Faulted { attempt, kind } => {
                log_event!(Faulted, "record {id}, attempt {attempt}, {kind:?}");
                history.status = Status::OpenFault;
            }
        }
    }

    fn check_output(&self, id: RecordId) -> Result<(), Violation> {
        let (record, history) = (&self.scenario.records[id], &self.records[id]);
        let has_passed = self
            .list_calls(id)
            .any(|call| call.response == Response::Success && call.delivery.attempt == history.attempt);
        ensure!(
            has_passed || record.branch != Branch::Call,
            CorrectOutcome,
            "record {id} was written with no successful call"
        );
        let older = self.find_retrying_predecessor(id);
        ensure!(older.is_none(), RetryOrder, "record {id} was written while record {older:?} of its key was retried");
        if history.attempt == 1 && !history.has_been_retried {
            let is_late = |newer: &RecordId| {
                self.scenario.records[*newer].task == record.task && self.records[*newer].status == Status::Written
            };
            let newer = (id + 1..self.records.len()).find(is_late);
            ensure!(newer.is_none(), OutputOrder, "record {id} was written after record {newer:?} of its partition");
        }
        if history.is_replayed {
            log_event!(ReplayWritten, "record {id}");
            let is_overwritten = |newer: &RecordId| self.records[*newer].status == Status::Written;
            let newer = self.scenario.list_same_key(id).filter(|other| *other > id).find(is_overwritten);
            ensure!(newer.is_none(), ReplayOrder, "replayed record {id} was written after record {newer:?} of its key");
        }
        Ok(())
    }

    /// A record whose failure was evicted is deferred in place of its second run.
    fn check_deferral(&self, id: RecordId) -> Result<(), Violation> {
        let has_failed = |other: RecordId| self.list_calls(other).any(|call| call.response != Response::Success);
        ensure!(
            has_failed(id) || self.scenario.list_same_key(id).any(|other| other < id && has_failed(other)),
            CorrectOutcome,
            "record {id} was deferred, but no earlier record of its key has failed"
        );
        Ok(())
    }

    /// A later record that went straight to the fault topic supersedes nothing.
    fn check_superseded(&self, id: RecordId) -> Result<(), Violation> {
        log_event!(Superseded, "record {id}");
        let supersedes = |other: RecordId| {
            let history = &self.records[other];
            other > id && (matches!(history.status, Status::Written | Status::Dropped) || history.has_been_retried)
        };
        ensure!(
            self.records[id].is_replayed && self.scenario.list_same_key(id).any(supersedes),
            CorrectOutcome,
            "record {id} was faulted as superseded, but no later record of its key has been processed"
        );
        Ok(())
    }

    fn check_failure(&self, id: RecordId, effect: Effect) -> Result<(), Violation> {
        let attempt = self.records[id].attempt;
        let has_failed =
            self.list_calls(id).any(|it| it.response != Response::Success && it.delivery.attempt == attempt);
        ensure!(has_failed, CorrectOutcome, "record {id} is {effect:?} with no failed call");
        ensure!(
            attempt > 1 || !self.is_protected_by_breaker(id),
            CorrectOutcome,
            "record {id} is {effect:?}, although it failed only in an outage"
        );
        Ok(())
    }
}
