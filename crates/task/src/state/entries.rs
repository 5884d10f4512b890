//! The stores of one task, and the expiring entries that `dedupe`, `with_state` and `cache` keep in them.

use std::cell::RefCell;

use catchment_processors::Arena;
use catchment_processors::stateful::{Effect, Effects, StateReader, StoredEntry};
use catchment_state::StateStore;
use foldhash::HashMap;

use super::ENTRY_PREFIX;
use super::timers::{CLOCK_QUEUE, EXPIRY_QUEUE, round_up};
use crate::scheduler::Sequence;
use crate::state_failure::StateFailure;

type Result<T> = std::result::Result<T, StateFailure>;

/// How long a fault postpones the expiry of its key.
const RETENTION_MS: i64 = 7 * 24 * 3_600_000;
/// The header of a retained entry has 8 more.
const HEADER_BYTES: usize = 17;

/// Precedes an entry's value.
#[derive(Clone, Copy)]
pub struct EntryHeader {
    /// The watermark at the fault because of which its timer is on the clock.
    retained_from_ms: Option<i64>,
    /// The time of the one timer that counts. Renewing the entry schedules none.
    timer_ms: i64,
    pub expires_ms: i64,
}

impl EntryHeader {
    const NO_TIMER: i64 = i64::MAX;

    pub fn split_from(entry: &[u8]) -> Option<(Self, &[u8])> {
        let (flag, mut rest) = entry.split_first()?;
        let mut take_time = || Some(i64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?));
        let (timer_ms, expires_ms) = (take_time()?, take_time()?);
        let retained_from_ms = if *flag == 0 { None } else { Some(take_time()?) };
        Some((Self { retained_from_ms, timer_ms, expires_ms }, rest))
    }

    /// Replaces the header of `entry`, which may be empty.
    #[inline]
    fn write_to(self, entry: &mut Vec<u8>) {
        let mut bytes = [u8::from(self.retained_from_ms.is_some()); HEADER_BYTES + 8];
        bytes[1..9].copy_from_slice(&self.timer_ms.to_le_bytes());
        bytes[9..HEADER_BYTES].copy_from_slice(&self.expires_ms.to_le_bytes());
        bytes[HEADER_BYTES..].copy_from_slice(&self.retained_from_ms.unwrap_or(0).to_le_bytes());
        let new_bytes = if self.retained_from_ms.is_some() { &bytes[..] } else { &bytes[..HEADER_BYTES] };
        match Self::split_from(entry).map(|(_, value)| entry.len() - value.len()) {
            Some(length) => drop(entry.splice(..length, new_bytes.iter().copied())),
            None => entry.extend_from_slice(new_bytes),
        }
    }
}

/// A write of a record that has completed and not yet settled: the value and its expiry, or `None` for a deletion.
type PendingWrite = (Sequence, Option<(Vec<u8>, i64)>);

#[derive(Default)]
pub struct TaskStores {
    /// Each with the index of its keyed step.
    pub stores: Vec<(usize, StateStore)>,
    pending_writes: HashMap<(usize, Vec<u8>), PendingWrite>,
    /// The failure of a read. Whatever was computed since must not settle.
    pub error: Option<StateFailure>,
    /// The highest watermark by which entries have expired since the last abort.
    expired_through_ms: Option<i64>,
    key: Vec<u8>,
}

/// Shared with the task's executions.
pub struct SharedStores(pub RefCell<TaskStores>);

impl StateReader for SharedStores {
    #[inline]
    fn read_entry<'a>(&self, step_index: usize, key: &[u8], arena: &'a Arena) -> Option<StoredEntry<'a>> {
        let stores = &mut *self.0.borrow_mut();
        stores.read_entry(step_index, key, arena).unwrap_or_else(|error| {
            stores.error = Some(error);
            None
        })
    }

    #[inline]
    fn get_expired_time(&self) -> i64 {
        self.0.borrow().expired_through_ms.unwrap_or(i64::MIN)
    }
}

impl TaskStores {
    pub fn new(stores: Vec<(usize, StateStore)>) -> Self {
        Self { stores, ..Self::default() }
    }

    /// The store of a step, and the key of an entry in it.
    #[inline]
    fn locate(&mut self, step_index: usize, key: &[u8]) -> (&mut StateStore, &[u8]) {
        self.key.clear();
        self.key.push(ENTRY_PREFIX);
        self.key.extend_from_slice(key);
        let store = self.stores.iter_mut().find(|(index, _)| *index == step_index);
        (&mut store.expect("a task has the stores of its segment").1, &self.key)
    }

    #[inline]
    fn read_entry<'a>(&mut self, step_index: usize, key: &[u8], arena: &'a Arena) -> Result<Option<StoredEntry<'a>>> {
        let (store, store_key) = self.locate(step_index, key);
        let stored = store
            .get(store_key)?
            .map(|entry| EntryHeader::split_from(entry).ok_or(StateFailure::Malformed("an entry")));
        let stored = stored.transpose()?.map(|(EntryHeader { retained_from_ms, expires_ms, .. }, value)| StoredEntry {
            value: arena.bump().alloc_slice_copy(value),
            expires_ms,
            retained_from_ms,
        });
        let pending = (!self.pending_writes.is_empty()).then(|| self.pending_writes.get(&(step_index, key.to_vec())));
        let Some((_, write)) = pending.flatten() else { return Ok(stored) };
        Ok(write.as_ref().map(|(value, expires_ms)| StoredEntry {
            value: arena.bump().alloc_slice_copy(value),
            expires_ms: *expires_ms,
            retained_from_ms: stored.and_then(|entry| entry.retained_from_ms),
        }))
    }

    /// Lets the next record of each key read the writes of one that has completed.
    pub fn add_pending_writes(&mut self, sequence: Sequence, effects: &Effects) {
        for (effect, step_index, key, value) in effects.iter() {
            let write = match effect {
                Effect::Put { expires_ms, .. } => Some((value.to_vec(), expires_ms)),
                Effect::Delete => None,
                _ => continue,
            };
            self.pending_writes.insert((step_index, key.to_vec()), (sequence, write));
        }
    }

    pub fn remove_pending_writes(&mut self, sequence: Sequence, effects: &Effects) {
        for (_, step_index, key, _) in effects.iter() {
            let key = (step_index, key.to_vec());
            if self.pending_writes.get(&key).is_some_and(|(writer, _)| *writer == sequence) {
                self.pending_writes.remove(&key);
            }
        }
    }

    pub fn abort(&mut self) {
        self.pending_writes.clear();
        self.expired_through_ms = None;
        self.stores.iter_mut().for_each(|(_, store)| store.abort());
    }

    #[inline]
    pub fn is_transaction_full(&self) -> bool {
        self.stores.iter().any(|(_, store)| store.is_transaction_full())
    }

    /// Applies the writes of an input that has been written or dropped.
    #[inline]
    pub fn apply_writes(&mut self, effects: &Effects, strict_ms: i64) -> Result<()> {
        for (effect, step_index, key, value) in effects.iter() {
            match effect {
                Effect::Put { expires_ms, .. } => {
                    let (store, key) = self.locate(step_index, key);
                    let timer_ms = round_up(expires_ms, expires_ms.saturating_sub(strict_ms));
                    let Ok(needs_timer) = store.update(key, |entry| {
                        let known = EntryHeader::split_from(entry).map(|(header, _)| header);
                        let kept =
                            known.filter(|it| it.retained_from_ms.is_some() || it.timer_ms != EntryHeader::NO_TIMER);
                        let timer_ms = if expires_ms == i64::MAX { EntryHeader::NO_TIMER } else { timer_ms };
                        let header = kept.unwrap_or(EntryHeader { retained_from_ms: None, timer_ms, expires_ms });
                        entry.clear();
                        EntryHeader { expires_ms, ..header }.write_to(entry);
                        entry.extend_from_slice(value);
                        Ok::<_, !>(kept.is_none() && expires_ms != i64::MAX)
                    })?;
                    if needs_timer {
                        store.schedule_timer(EXPIRY_QUEUE, timer_ms, key);
                    }
                }
                Effect::Delete => {
                    let (store, key) = self.locate(step_index, key);
                    store.delete(key);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Postpones the expiry of the keys that a failed input had passed `dedupe` with. Their values do not change.
    #[cold]
    pub fn retain_keys(&mut self, effects: &Effects, strict_ms: i64, now_ms: i64) -> Result<()> {
        let timer_ms = round_up(now_ms + RETENTION_MS, RETENTION_MS);
        let expired_ms = self.expired_through_ms.max(Some(strict_ms));
        for (effect, step_index, key, _) in effects.iter() {
            if let Effect::Put { expires_ms, is_retained_on_fault: true } = effect {
                let (store, key) = self.locate(step_index, key);
                let Ok(()) = store.update(key, |entry| {
                    let known = EntryHeader::split_from(entry).map(|(header, _)| header);
                    let expires_ms = known.map_or(expires_ms, |header| header.expires_ms);
                    let retained_from_ms = known.and_then(|header| header.retained_from_ms).or(expired_ms);
                    EntryHeader { retained_from_ms, timer_ms, expires_ms }.write_to(entry);
                    Ok::<_, !>(())
                })?;
                store.schedule_timer(CLOCK_QUEUE, timer_ms, key);
            }
        }
        Ok(())
    }

    /// Handles one timer that is due, and returns whether there was one.
    pub fn expire_next_entry(&mut self, strict_ms: i64, now_ms: i64) -> Result<bool> {
        self.expired_through_ms = self.expired_through_ms.max(Some(strict_ms));
        let key = &mut self.key;
        for (_, store) in &mut self.stores {
            for (queue, through_ms) in [(EXPIRY_QUEUE, strict_ms), (CLOCK_QUEUE, now_ms)] {
                let Some(fired_ms) = store.pop_timer(queue, through_ms, key)? else { continue };
                let header = store.get(key)?.and_then(EntryHeader::split_from).map(|(header, _)| header);
                let is_current = |it: &EntryHeader| {
                    it.timer_ms == fired_ms && it.retained_from_ms.is_some() == (queue == CLOCK_QUEUE)
                };
                match header.filter(is_current) {
                    None => {}
                    Some(header) if header.expires_ms <= strict_ms => store.delete(key),
                    Some(EntryHeader { expires_ms, .. }) => {
                        let rounded_ms = round_up(expires_ms, expires_ms.saturating_sub(strict_ms));
                        let timer_ms = if expires_ms == i64::MAX { EntryHeader::NO_TIMER } else { rounded_ms };
                        let header = EntryHeader { retained_from_ms: None, timer_ms, expires_ms };
                        let Ok(()) = store.update(key, |entry| {
                            header.write_to(entry);
                            Ok::<_, !>(())
                        })?;
                        if expires_ms != i64::MAX {
                            store.schedule_timer(EXPIRY_QUEUE, timer_ms, key);
                        }
                    }
                }
                return Ok(true);
            }
        }
        Ok(false)
    }
}
