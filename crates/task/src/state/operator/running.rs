//! An aggregate with no window. An entry's key is its group.

use crate::state_failure::StateFailure;
use catchment_processors::Arena;
use catchment_processors::stateful::Partial;

use super::aggregate::RowKind;
use super::trailer::Trailer;
use super::{OperatorRun, Verdict};
use crate::sink::OutcomeSink;
use crate::state::timers::{CLOCK_QUEUE, COMMIT_QUEUE, round_up};

impl<S: OutcomeSink> OperatorRun<'_, '_, S> {
    pub(super) fn add_to_group(&mut self, ttl_ms: Option<i64>, partial: &Partial<'_>) -> Result<Verdict, StateFailure> {
        let expires_ms = ttl_ms.map_or(i64::MAX, |ttl_ms| self.now_ms + ttl_ms);
        self.set_entry_key(0, partial.group);
        let edit =
            |previous: Option<Trailer>| Trailer { end_ms: expires_ms, is_dirty: true, ..previous.unwrap_or_default() };
        Ok(self.merge_into_entry(partial.state, edit)?.map(|previous| {
            if previous.is_none_or(|trailer| !trailer.is_dirty) {
                self.store.schedule_timer(COMMIT_QUEUE, 0, &self.key);
            }
            if let Some(ttl_ms) = ttl_ms.filter(|_| previous.is_none_or(|trailer| trailer.end_ms == i64::MAX)) {
                self.store.schedule_timer(CLOCK_QUEUE, round_up(expires_ms, ttl_ms), &self.key);
            }
        }))
    }

    pub(super) fn fire_group_timer(&mut self, queue: u8, key: &[u8], arena: &Arena) -> Result<(), S::Error> {
        let Some((state, trailer)) = self.read_entry(key, arena)? else { return Ok(()) };
        let is_expired = queue == CLOCK_QUEUE && trailer.end_ms <= self.now_ms;
        if trailer.is_dirty && (queue == COMMIT_QUEUE || is_expired) {
            let written = Trailer { revision: trailer.revision.wrapping_add(1), is_dirty: false, ..trailer };
            self.write_trailer(key, written)?;
            self.write_aggregate_row(key, state, written, RowKind::Ordinary, arena)?;
        }
        if is_expired {
            self.store.delete(key);
        } else if queue == CLOCK_QUEUE && trailer.end_ms != i64::MAX {
            self.store.schedule_timer(CLOCK_QUEUE, round_up(trailer.end_ms, trailer.end_ms - self.now_ms), key);
        }
        Ok(())
    }
}
