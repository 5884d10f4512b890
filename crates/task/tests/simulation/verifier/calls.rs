//! Checks each call as the service receives it.
//!
//! Order is checked within a task epoch, since a crash, an abort or a rebalance repeats the uncommitted records, and a
//! zombie's calls may still arrive. Those are exempt: a zombie may read the retries that its successor has written.

use super::Verifier;
use crate::scenario::StageKind;
use crate::service::{Call, Delivery, Response};
use crate::violation::{Violation, ensure};

impl Verifier {
    pub fn check_call(&mut self, call: Call, is_zombie: bool) -> Result<(), Violation> {
        let Call { id, start_ms, delivery: Delivery { due_ms, .. }, .. } = call;
        ensure!(start_ms >= due_ms, CorrectOutcome, "record {id} was retried at {start_ms} ms, before {due_ms} ms");
        // Steps that do not wait call no outside service, so a task may repeat them.
        if self.scenario.config.stage_kind != StageKind::Synchronous && !is_zombie {
            self.check_call_order(&call)?;
        }
        self.records[id].call_indices.push(self.calls.len());
        self.calls.push(call);
        Ok(())
    }

    fn check_call_order(&self, call: &Call) -> Result<(), Violation> {
        let Call { id, delivery, .. } = *call;
        let is_same_epoch = |earlier: &&Call| earlier.delivery.epoch == delivery.epoch;
        for earlier in self.list_calls(id).filter(is_same_epoch) {
            ensure!(earlier.response != Response::Success, CallOrder, "record {id} was sent again after it succeeded");
            ensure!(earlier.end_ms <= call.start_ms, CallOrder, "record {id} has two calls in flight");
        }
        for other in self.scenario.list_same_key(id) {
            for earlier in self.list_calls(other).filter(is_same_epoch) {
                ensure!(
                    earlier.end_ms <= call.start_ms,
                    CallOrder,
                    "records {other} and {id} of one key are both in flight"
                );
                if other < id {
                    continue;
                }
                let is_replayed = delivery.attempt as usize > delivery.retry_count + 1;
                ensure!(is_replayed, CallOrder, "record {id} was sent after the newer record {other} of its key");
                ensure!(
                    earlier.response != Response::Success,
                    ReplayOrder,
                    "replayed record {id} was sent after the newer record {other} of its key succeeded"
                );
            }
        }
        Ok(())
    }
}
