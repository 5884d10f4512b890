//! Decides whether a stage is right to wait for `resume --skip`.

use std::collections::BTreeMap;

use catchment_record::TopicPartition;

use super::Verifier;
use crate::scenario::{Behavior, Branch, RecordId};
use crate::service::{Response, TaskEpoch};

/// A record that has failed this often may have been judged bad, and then only waits to settle.
const CALLS_FOR_VERDICT: usize = 2;

impl Verifier {
    fn is_pending_poison(&self, id: RecordId) -> bool {
        matches!(self.scenario.records[id].behavior, Behavior::Poison { .. }) && self.is_first_attempt_pending(id)
    }

    /// Whether nothing could tell the poison record `held` from an outage, on the worker whose tasks have `epochs`.
    pub fn is_indistinguishable_from_outage(
        &self,
        held: RecordId,
        epochs: &BTreeMap<TopicPartition, TaskEpoch>,
    ) -> bool {
        let list_current_indices = |id: RecordId| {
            let epoch = epochs.get(&self.scenario.records[id].task).copied();
            self.records[id]
                .call_indices
                .iter()
                .copied()
                .filter(move |it| Some(self.calls[*it].delivery.epoch) == epoch)
        };
        // The task has certainly seen the first failure by the time that it starts the second call.
        let Some(second_index) = list_current_indices(held).nth(1) else { return false };
        let worker = self.calls[second_index].delivery.worker;
        let has_evidence = self.calls[second_index..]
            .iter()
            .any(|it| it.delivery.worker == worker && it.response == Response::Success);
        let config = &self.scenario.config;
        let is_input_paused = config.max_indexed_retries.is_some() && !config.retry_delays_ms.is_empty();
        let could_give_evidence = |id: RecordId| {
            let record = &self.scenario.records[id];
            epochs.contains_key(&record.task)
                && record.branch == Branch::Call
                && matches!(record.behavior, Behavior::Healthy | Behavior::Flaky { .. })
                && self.is_first_attempt_pending(id)
                && (self.is_protected_by_breaker(id) || list_current_indices(id).count() < CALLS_FOR_VERDICT)
                && !list_current_indices(id).any(|index| self.calls[index].response == Response::Success)
                && !self.scenario.list_same_key(id).any(|other| other < id && self.is_pending_poison(other))
                && self.find_retrying_predecessor(id).is_none()
                && !is_input_paused
        };
        self.is_pending_poison(held) && !has_evidence && !(0..self.records.len()).any(could_give_evidence)
    }
}
