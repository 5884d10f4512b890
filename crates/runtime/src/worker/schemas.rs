//! Keeps fetched records from their tasks until their schemas are known, which another thread fetches meanwhile.
//!
//! The worker goes on committing and polling its group. So no transaction waits for the registry, and an outage of the
//! registry faults no record.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::{Duration, Instant};

use catchment_control::HeldRecord;
use catchment_formats::LookupError;
use catchment_task::get_backoff_ms;

use super::state::Worker;

/// A longer `Retry-After` is shortened to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct SchemaLookup {
    pending: Option<Receiver<Result<(), LookupError>>>,
    /// Present since the last lookup has failed.
    failure: Option<LookupFailure>,
    /// Whether the next record of the batch is the one that waits.
    is_blocking: bool,
}

struct LookupFailure {
    error: LookupError,
    count: u32,
    retry_at: Instant,
}

impl SchemaLookup {
    fn poll_result(&mut self) {
        let result = match self.pending.as_ref().map(Receiver::try_recv) {
            None | Some(Err(TryRecvError::Empty)) => return,
            Some(Err(TryRecvError::Disconnected)) => Err(LookupError::Invalid("parsing it panicked".to_owned())),
            Some(Ok(result)) => result,
        };
        let count = self.failure.as_ref().map_or(0, |failure| failure.count);
        self.pending = None;
        self.failure = result.err().map(|error| {
            let retry_after = if let LookupError::Unavailable { retry_after, .. } = error { retry_after } else { None };
            let backoff = Duration::from_millis(get_backoff_ms(count) as u64);
            let retry_at = Instant::now() + retry_after.unwrap_or_default().clamp(backoff, MAX_RETRY_AFTER);
            LookupFailure { error, count: count.saturating_add(1), retry_at }
        });
    }
}

impl Worker {
    /// Returns the index in the batch of the first record whose schema is missing, or else the batch's length.
    pub(super) fn resolve_schemas(&mut self) -> usize {
        let lookup = &mut self.schema_lookup;
        lookup.poll_result();
        let missing = self.task_context.find_missing_schemas(
            &self.batch,
            self.batch_index,
            self.last_fetch_at,
            self.arena.bump(),
        );
        lookup.is_blocking = missing.as_ref().is_some_and(|missing| missing.first_index == self.batch_index);
        let Some(missing) = missing else {
            lookup.failure = None;
            return self.batch.len();
        };
        let first_index = missing.first_index;
        if lookup.pending.is_none() && lookup.failure.as_ref().is_none_or(|it| it.retry_at <= Instant::now()) {
            let ((sender, receiver), wakeup) = (channel(), Arc::clone(&self.wakeup));
            lookup.pending = Some(receiver);
            std::thread::spawn(move || {
                // The worker may have ended.
                _ = sender.send(missing.fetch());
                wakeup.notify_one();
            });
        }
        first_index
    }

    pub(super) fn is_waiting_for_schema(&self) -> bool {
        self.schema_lookup.is_blocking && self.batch_index < self.batch.len()
    }

    /// The record that waits for the registry, if the last lookup has failed.
    pub(super) fn find_schema_outage(&self) -> Option<HeldRecord> {
        let failure = self.schema_lookup.failure.as_ref().filter(|_| self.is_waiting_for_schema())?;
        let position = self.name_position(self.batch.get_position(self.batch_index));
        Some(HeldRecord { position, cause: format!("the schema lookup: {}", failure.error) })
    }
}
