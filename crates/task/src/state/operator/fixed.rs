//! Tumbling and hopping windows. An entry's key is the window's end and the group.

use crate::state_failure::StateFailure;
use catchment_aggregate::FixedWindows;
use catchment_processors::Arena;
use catchment_processors::stateful::Partial;
use catchment_processors::wire::WireWriter;

use super::aggregate::refuse_expired;
use super::trailer::Trailer;
use super::{OperatorRun, Verdict};
use crate::sink::OutcomeSink;
use crate::state::ENTRY_PREFIX;
use crate::state::timers::{CLOCK_QUEUE, EXPIRY_QUEUE};

/// Below this size, no merge reaches the limit of a value.
const SAFE_STATE_BYTES: usize = 400_000;

impl<S: OutcomeSink> OperatorRun<'_, '_, S> {
    /// Sets `self.key` to that of the entry with `id` in `group`.
    #[inline]
    pub(super) fn set_entry_key(&mut self, id: i64, group: &[u8]) {
        self.key.clear();
        self.key.push(ENTRY_PREFIX);
        self.key.put_int(id);
        self.key.extend_from_slice(group);
    }

    pub(super) fn add_to_windows(
        &mut self,
        windows: &FixedWindows,
        partial: &Partial<'_>,
    ) -> Result<Verdict, StateFailure> {
        let mut bounds = std::mem::take(&mut self.window_bounds);
        bounds.clear();
        windows.visit_windows(partial.time_ms, |start_ms, end_ms| {
            bounds.extend((end_ms >= partial.first_end_ms).then_some((start_ms, end_ms)));
        });
        let verdict = self.add_to_all(&bounds, partial);
        self.window_bounds = bounds;
        verdict
    }

    fn add_to_all(&mut self, bounds: &[(i64, i64)], partial: &Partial<'_>) -> Result<Verdict, StateFailure> {
        let (config, is_correction) = (self.get_aggregate(), partial.first_end_ms == i64::MIN);
        if let Some((_, end_ms)) = bounds.first()
            && (*end_ms <= self.progress.deleted_through_ms || (is_correction && self.is_uncorrectable(*end_ms)))
        {
            return Ok(Err(refuse_expired()));
        }
        // A record counts in all of its windows or in none.
        for (_, end_ms) in bounds.iter().filter(|_| bounds.len() > 1 && !config.aggregator.is_bounded()) {
            self.set_entry_key(*end_ms, partial.group);
            if let Some((state, _)) = self.store.get(&self.key)?.and_then(Trailer::split_from)
                && state.len() + partial.state.len() > SAFE_STATE_BYTES
                && let Err(error) = config.aggregator.merge(&mut state.to_vec(), partial.state)
            {
                return Ok(Err(config.describe_error(&error)));
            }
        }
        for &(start_ms, end_ms) in bounds {
            self.set_entry_key(end_ms, partial.group);
            let new = Trailer {
                start_ms,
                end_ms,
                has_closed: end_ms <= self.progress.get_closed_time(),
                ..Trailer::default()
            };
            let early_row = self.choose_early_row(end_ms);
            let edit = |previous: Option<Trailer>| Trailer { is_dirty: true, early_row, ..previous.unwrap_or(new) };
            let previous = match self.merge_into_entry(partial.state, edit)? {
                Ok(previous) => previous,
                Err(refusal) => return Ok(Err(refusal)),
            };
            self.schedule_early_row(early_row, previous);
            if previous.is_none_or(|trailer| !trailer.is_dirty) {
                let key = std::mem::take(&mut self.key);
                self.schedule_row(&key, end_ms);
                (self.key, self.progress.open_window_count) = (key, self.progress.open_window_count + 1);
            }
        }
        Ok(Ok(()))
    }

    pub(super) fn fire_window_timer(&mut self, queue: u8, key: &[u8], arena: &Arena) -> Result<(), S::Error> {
        let Some((state, trailer)) = self.read_entry(key, arena)? else { return Ok(()) };
        if trailer.is_dirty {
            self.close_window(key, state, trailer, arena)?;
        }
        if !matches!(queue, CLOCK_QUEUE | EXPIRY_QUEUE) {
            if trailer.is_dirty && trailer.revision == 0 {
                self.schedule_end_of_corrections(key);
            }
            return Ok(());
        }
        let progress = &mut *self.progress;
        progress.uncorrectable_through_ms = progress.uncorrectable_through_ms.max(trailer.end_ms);
        // Where idleness has closed the window, a record that is not late may still come.
        if trailer.end_ms > progress.strict_ms {
            self.store.schedule_timer(EXPIRY_QUEUE, trailer.end_ms, key);
        } else {
            progress.deleted_through_ms = progress.deleted_through_ms.max(trailer.end_ms);
            self.store.delete(key);
        }
        Ok(())
    }
}
