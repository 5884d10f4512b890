//! Session windows.
//!
//! A session's entry has its id and its group as key. Each group has an index of its sessions, in order of time. A
//! session that has changed since its last row also has a copy of the rows that it replaces.

use crate::state_failure::StateFailure;
use catchment_envelope::Kind;
use catchment_processors::Arena;
use catchment_processors::stateful::{MAX_VALUE_BYTES, Partial};
use catchment_processors::wire::{WireReader, WireWriter};

use super::aggregate::{RowKind, refuse_expired};
use super::trailer::{EarlyRow, Trailer};
use super::{OperatorRun, Refusal, Verdict};
use crate::sink::OutcomeSink;
use crate::state::timers::{CLOCK_QUEUE, EXPIRY_QUEUE};
use crate::state::{REPLACED_ROWS_PREFIX, SESSION_INDEX_PREFIX};

const ITEM_BYTES: usize = 24;
const MAX_SESSIONS: usize = MAX_VALUE_BYTES / ITEM_BYTES;

/// One session in its group's index.
#[derive(Clone, Copy)]
struct IndexItem {
    start_ms: i64,
    end_ms: i64,
    id: i64,
}

impl IndexItem {
    fn decode(bytes: &[u8; ITEM_BYTES]) -> Self {
        let [start_ms, end_ms, id] = [0, 1, 2].map(|index| i64::from_le_bytes(bytes.as_chunks().0[index]));
        Self { start_ms, end_ms, id }
    }

    fn encode(self) -> impl Iterator<Item = u8> {
        [self.start_ms, self.end_ms, self.id].into_iter().flat_map(i64::to_le_bytes)
    }
}

fn build_index_key(group: &[u8]) -> Vec<u8> {
    [&[SESSION_INDEX_PREFIX], group].concat()
}

fn build_replaced_rows_key(entry_key: &[u8]) -> Vec<u8> {
    [&[REPLACED_ROWS_PREFIX], &entry_key[1..]].concat()
}

fn refuse_for_limit(what: &str) -> Refusal {
    Refusal { kind: Kind::Limit, what: what.to_owned() }
}

impl<S: OutcomeSink> OperatorRun<'_, '_, S> {
    pub(super) fn add_to_session(&mut self, gap_ms: i64, partial: &Partial<'_>) -> Result<Verdict, StateFailure> {
        let (time_ms, is_correction) = (partial.time_ms, partial.first_end_ms == i64::MIN);
        if time_ms <= self.progress.deleted_through_ms || (is_correction && self.is_uncorrectable(time_ms + gap_ms)) {
            return Ok(Err(refuse_expired()));
        }
        let index_key = build_index_key(partial.group);
        let items = self.store.get(&index_key)?.unwrap_or_default().as_chunks::<ITEM_BYTES>().0;
        let position = items.partition_point(|item| IndexItem::decode(item).end_ms < time_ms);
        let candidates = items[position..].iter().map(IndexItem::decode);
        let touched: Vec<_> = candidates.take_while(|item| item.start_ms <= time_ms + gap_ms).collect();
        if touched.is_empty() && items.len() >= MAX_SESSIONS {
            return Ok(Err(refuse_for_limit(
                "the group has 37,500 sessions that can be corrected; lower `corrections`",
            )));
        }
        let merged = IndexItem {
            start_ms: touched.first().map_or(time_ms, |item| item.start_ms.min(time_ms)),
            end_ms: touched.last().map_or(i64::MIN, |item| item.end_ms).max(time_ms + gap_ms),
            id: touched.first().map_or_else(|| self.progress.take_sequence(), |item| item.id),
        };
        let verdict = self.merge_sessions(&touched, merged, partial)?;
        if verdict.is_ok() {
            let replaced = position * ITEM_BYTES..(position + touched.len()) * ITEM_BYTES;
            let Ok(()) = self.store.update(&index_key, |index| {
                let _: () = drop(index.splice(replaced, merged.encode()));
                Ok::<_, !>(())
            })?;
        }
        Ok(verdict)
    }

    fn merge_sessions(
        &mut self,
        touched: &[IndexItem],
        merged: IndexItem,
        partial: &Partial<'_>,
    ) -> Result<Verdict, StateFailure> {
        let IndexItem { start_ms, end_ms, id } = merged;
        self.set_entry_key(id, partial.group);
        let first = self.store.get(&self.key)?.and_then(Trailer::split_from).map(|(_, trailer)| trailer);
        let (only_open, early_row) =
            (first.filter(|it| it.is_dirty && touched.len() == 1), self.choose_early_row(end_ms));
        if let Some(open) = only_open.filter(|trailer| trailer.early_row != EarlyRow::Written) {
            let merged = self.merge_into_entry(partial.state, |_| Trailer { start_ms, end_ms, early_row, ..open })?;
            return Ok(merged.map(|previous| self.schedule_early_row(early_row, previous)));
        }

        // Nothing is written until all of it is known to fit.
        let (config, mut state, mut replaced_rows, mut open_count) = (self.get_aggregate(), Vec::new(), Vec::new(), 0);
        let has_closed = end_ms <= self.progress.get_closed_time();
        let mut trailer = Trailer { start_ms, end_ms, is_dirty: true, has_closed, early_row, ..Trailer::default() };
        for item in touched {
            self.set_entry_key(item.id, partial.group);
            replaced_rows.extend_from_slice(self.store.get(&build_replaced_rows_key(&self.key))?.unwrap_or_default());
            let value = self.store.get(&self.key)?.unwrap_or_default();
            let (own_state, own) = Trailer::split_from(value).ok_or(StateFailure::Malformed("a session"))?;
            if let Err(error) = config.aggregator.merge(&mut state, own_state) {
                return Ok(Err(config.describe_error(&error)));
            }
            if !own.is_dirty || own.early_row == EarlyRow::Written {
                replaced_rows.put_bytes(value);
            }
            trailer.early_row_count = trailer.early_row_count.max(own.early_row_count);
            open_count += i64::from(own.is_dirty);
            (trailer.revision, trailer.has_closed) =
                (trailer.revision.max(own.revision), trailer.has_closed || own.has_closed);
        }
        if let Err(error) = config.aggregator.merge(&mut state, partial.state) {
            return Ok(Err(config.describe_error(&error)));
        }
        if replaced_rows.len() > MAX_VALUE_BYTES + 64 {
            return Ok(Err(refuse_for_limit("the sessions that the record joins are over 900,000 bytes together")));
        }

        for item in touched.iter().skip(1) {
            self.set_entry_key(item.id, partial.group);
            self.store.delete(&self.key);
            self.delete_if_present(&build_replaced_rows_key(&self.key))?;
        }
        self.set_entry_key(id, partial.group);
        let key = self.key.clone();
        trailer.push_to(&mut state);
        self.store.put(&key, &state);
        if !replaced_rows.is_empty() {
            self.store.put(&build_replaced_rows_key(&key), &replaced_rows);
        }
        self.progress.open_window_count += 1 - open_count;
        if only_open.is_none() {
            self.schedule_row(&key, end_ms);
        }
        self.schedule_early_row(early_row, first);
        Ok(Ok(()))
    }

    fn delete_if_present(&mut self, key: &[u8]) -> Result<(), StateFailure> {
        if self.store.get(key)?.is_some() {
            self.store.delete(key);
        }
        Ok(())
    }

    pub(super) fn fire_session_timer(
        &mut self,
        gap_ms: i64,
        queue: u8,
        key: &[u8],
        arena: &Arena,
    ) -> Result<(), S::Error> {
        if matches!(queue, CLOCK_QUEUE | EXPIRY_QUEUE) {
            return Ok(self.expire_session(gap_ms, key)?);
        }
        let Some((state, trailer)) = self.read_entry(key, arena)?.filter(|(_, trailer)| trailer.is_dirty) else {
            return Ok(());
        };
        if trailer.end_ms > self.closing_ms.max(self.progress.get_closed_time()) {
            self.schedule_row(key, trailer.end_ms);
            return Ok(());
        }
        self.retract_replaced_rows(key, trailer, arena)?;
        self.schedule_end_of_corrections(&[key, &trailer.end_ms.to_le_bytes()].concat());
        self.close_window(key, state, trailer, arena)
    }

    /// Writes a tombstone for each row that the session of `key` replaces under another row key.
    pub(super) fn retract_replaced_rows(
        &mut self,
        key: &[u8],
        trailer: Trailer,
        arena: &Arena,
    ) -> Result<(), S::Error> {
        if !trailer.has_closed && trailer.early_row_count == 0 {
            return Ok(());
        }
        let rows_key = build_replaced_rows_key(key);
        let mut rows = &*arena.bump().alloc_slice_copy(self.store.get(&rows_key)?.unwrap_or_default());
        while let Some((old_state, old)) = rows.take_bytes().and_then(Trailer::split_from) {
            if old.start_ms != trailer.start_ms {
                let kind = if old.is_dirty { RowKind::EarlyRetraction } else { RowKind::Retraction(old.revision + 1) };
                self.write_aggregate_row(key, old_state, old, kind, arena)?;
            }
        }
        Ok(self.delete_if_present(&rows_key)?)
    }

    /// `timer_key` is the session's key, and the end with which it closed.
    fn expire_session(&mut self, gap_ms: i64, timer_key: &[u8]) -> Result<(), StateFailure> {
        let malformed = || StateFailure::Malformed("a session's timer");
        let (key, end) = timer_key.split_last_chunk().ok_or_else(malformed)?;
        let end_ms = i64::from_le_bytes(*end);
        let trailer = self.store.get(key)?.and_then(Trailer::split_from).map(|(_, trailer)| trailer);
        // A session that has changed gets another timer with its next row.
        if trailer.is_none_or(|trailer| trailer.is_dirty || trailer.end_ms != end_ms) {
            return Ok(());
        }
        let progress = &mut *self.progress;
        progress.uncorrectable_through_ms = progress.uncorrectable_through_ms.max(end_ms);
        // A record at its end is not late until one gap later.
        if end_ms + gap_ms > progress.strict_ms {
            self.store.schedule_timer(EXPIRY_QUEUE, end_ms + gap_ms, timer_key);
            return Ok(());
        }
        progress.deleted_through_ms = progress.deleted_through_ms.max(end_ms);
        self.store.delete(key);
        let mut group = &key[1..];
        let id = group.take_int().ok_or_else(malformed)?;
        let index_key = build_index_key(group);
        let Ok(is_empty) = self.store.update(&index_key, |index| {
            if let Some(position) = index.as_chunks().0.iter().position(|item| IndexItem::decode(item).id == id) {
                index.drain(position * ITEM_BYTES..(position + 1) * ITEM_BYTES);
            }
            Ok::<_, !>(index.is_empty())
        })?;
        if is_empty {
            self.store.delete(&index_key);
        }
        Ok(())
    }
}
