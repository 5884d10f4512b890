//! The state of one group: its layout, its size limit, and how two states merge.
//!
//! A state is the length-prefixed slots of the functions that keep one. If any function uses the log, it is instead
//! the log, the log's sizes, the slots, and the length of those last two in 4 bytes. The slots follow the log so that
//! a change in their length does not move it.

use std::cell::RefCell;
use std::mem;

use catchment_value::stored::StoredValueError;
use catchment_value::stored::varint::{read_bytes, write_delimited, write_unsigned};
use catchment_value::{Arena, Value};

use crate::entry_log::{EntryLog, LogSizes};
use crate::error::DAMAGED;
use crate::integer_slot::{self, Update};
use crate::top::RESULT_TOO_LARGE;
use crate::{AggregateError, Function, RowOrder};

/// The most bytes for a log's sizes and the final length.
const MAX_HEADER_BYTES: usize = 24;

/// Up to this many bytes of pending entries do not count as the doubling that causes a compaction.
const MIN_PENDING_BYTES: usize = 256;

/// A merge that changes more slots than this rewrites them all.
const MAX_UPDATE_COUNT: usize = 12;

thread_local! {
    /// Holds the new end of a state until the merge can no longer fail.
    static MERGE_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Computes a list of functions over the rows of a group. It holds no state itself.
#[derive(Clone, Debug)]
pub struct Aggregator {
    functions: Vec<Function>,
    /// The function of each slot, and its index in `functions`.
    slot_functions: Vec<(Function, usize)>,
    has_log: bool,
    /// The slots of a state with no rows.
    empty_slots: Vec<u8>,
    max_state_bytes: usize,
    /// The limit for each slot that holds an input value.
    max_value_bytes: usize,
    /// The limit for the entries of all collections, without repeats.
    max_collection_bytes: usize,
    /// The limit for the slot of each [`Function::Top`].
    max_top_bytes: usize,
}

impl Aggregator {
    /// Divides `max_state_bytes` into fixed shares, so that whether a set of rows fits does not depend on their order.
    ///
    /// It reserves 1,200 bytes for each sum or mean, and 128 KiB for each percentile. The functions that select a value
    /// share the rest equally, or a quarter of it if there is a collection or a [`Function::Top`]. Each `Top` gets as
    /// much of the remainder as all collections together. A state stays within `max_state_bytes` if the reserve is at
    /// most half of that.
    pub fn new(functions: Vec<Function>, max_state_bytes: usize) -> Self {
        let mut slot_functions = Vec::new();
        for (index, function) in functions.iter().enumerate() {
            slot_functions.extend(function.list_slot_functions().into_iter().map(|part| (part, index)));
        }
        let has_log = functions.iter().any(|function| function.uses_log());
        let mut reserved_bytes: usize = functions.iter().map(|function| function.get_reserved_bytes()).sum();
        if has_log {
            // The index and the pending entries that `needs_compaction` tolerates each take up to 1/64.
            reserved_bytes += MAX_HEADER_BYTES + max_state_bytes / 32;
        }
        let available_bytes = max_state_bytes - reserved_bytes.min(max_state_bytes / 2);
        let value_count = functions.iter().filter(|function| function.selects_value()).count();
        let has_collection = functions.iter().any(|function| function.is_collection());
        let top_count = functions.iter().filter(|function| matches!(function, Function::Top(_))).count();
        let share_count = top_count + usize::from(has_collection);
        let max_value_bytes = available_bytes / if share_count > 0 { 4 } else { 1 } / value_count.max(1);
        let share_bytes = (available_bytes - max_value_bytes * value_count) / share_count.max(1);
        Self {
            empty_slots: vec![0; slot_functions.len()],
            functions,
            slot_functions,
            has_log,
            max_state_bytes,
            max_value_bytes,
            max_collection_bytes: share_bytes,
            max_top_bytes: share_bytes,
        }
    }

    /// Whether merging can never fail or grow without bound, so that rows may be pre-aggregated.
    pub fn is_bounded(&self) -> bool {
        !self.functions.iter().any(|function| function.is_collection())
    }

    /// Replaces `partial` with the partial aggregate of one row, and finds every failure that the row alone can cause.
    ///
    /// # Panics
    ///
    /// If `values` does not have one item for each function.
    pub fn encode_row<'a>(
        &self,
        values: &[Value<'a>],
        order: RowOrder,
        arena: &'a Arena,
        partial: &mut Vec<u8>,
    ) -> Result<(), AggregateError> {
        assert_eq!(values.len(), self.functions.len(), "`values` must have one item for each function");
        partial.clear();
        let log_length = if self.has_log { Some(self.encode_log(values, &order, arena, partial)?) } else { None };
        for &(function, index) in &self.slot_functions {
            match function.get_slot_integer(&values[index]) {
                Some(integer) => integer_slot::write_with_length(integer, partial),
                None => self.encode_slot(function, index, &values[index], &order, arena, partial)?,
            }
        }
        if let Some(log_length) = log_length {
            write_trailer(log_length, partial);
        }
        Ok(())
    }

    #[inline(never)]
    fn encode_slot<'a>(
        &self,
        function: Function,
        function_index: usize,
        value: &Value<'a>,
        order: &RowOrder,
        arena: &'a Arena,
        partial: &mut Vec<u8>,
    ) -> Result<(), AggregateError> {
        let start = partial.len();
        write_delimited(partial, |slot| function.encode_value(value, order, arena, slot))
            .map_err(|error| AggregateError::from_function(function_index, error))?;
        let max_bytes = match function {
            Function::Top(ranking) => ranking.get_max_row_bytes(self.max_top_bytes),
            _ if function.selects_value() => self.max_value_bytes,
            _ => usize::MAX,
        };
        if partial.len() - start > max_bytes {
            return Err(self.create_value_limit_error(function_index, partial.len() - start, max_bytes));
        }
        Ok(())
    }

    /// Writes the log of one row and its sizes. Returns the length of the log alone.
    #[inline(never)]
    fn encode_log<'a>(
        &self,
        values: &[Value<'a>],
        order: &RowOrder,
        arena: &'a Arena,
        partial: &mut Vec<u8>,
    ) -> Result<usize, AggregateError> {
        let mut sizes = LogSizes::default();
        for (index, (function, value)) in self.functions.iter().zip(values).enumerate() {
            if !function.uses_log() || value.is_absent() {
                continue;
            }
            let start = partial.len();
            write_unsigned(index as u64, partial);
            write_delimited(partial, |payload| function.encode_value(value, order, arena, payload))
                .map_err(|error| AggregateError::from_function(index, error))?;
            sizes.pending_collection_bytes += if function.is_collection() { partial.len() - start } else { 0 };
            if sizes.pending_collection_bytes > self.max_collection_bytes {
                return Err(self.create_collection_limit_error(Some(index)));
            }
        }
        let log_length = partial.len();
        sizes.write(partial);
        Ok(log_length)
    }

    /// Merges `partial` into `state`. Any state is also a partial, and an empty one has no rows.
    ///
    /// After an error, `state` is unchanged. Damage inside a stored value may be found only by [`Self::finish`].
    pub fn merge(&self, state: &mut Vec<u8>, partial: &[u8]) -> Result<(), AggregateError> {
        if !self.has_log && self.merge_in_place(state, partial).is_some() {
            return Ok(());
        }
        self.merge_through_buffer(state, partial)
    }

    /// Merges if only integers change, and their slots keep their lengths. Otherwise `state` is unchanged.
    #[inline(always)]
    fn merge_in_place(&self, state: &mut [u8], mut partial: &[u8]) -> Option<()> {
        let (mut updates, mut update_count, mut slots) = ([Update::default(); MAX_UPDATE_COUNT], 0, &*state);
        for &(function, _) in &self.slot_functions {
            let (slot, partial_slot) = (read_bytes(&mut slots).ok()?, read_bytes(&mut partial).ok()?);
            if let Some(integer) = function.merge_integers(slot, partial_slot) {
                *updates.get_mut(update_count)? = Update::new(slot, state.len() - slots.len(), integer)?;
                update_count += 1;
            } else if !function.keeps_slot(slot, partial_slot) {
                return None;
            }
        }
        let is_complete = slots.is_empty() && partial.is_empty();
        is_complete.then(|| updates[..update_count].iter().for_each(|update| update.apply_to(state)))
    }

    #[inline(never)]
    fn merge_through_buffer(&self, state: &mut Vec<u8>, partial: &[u8]) -> Result<(), AggregateError> {
        MERGE_BUFFER.with_borrow_mut(|buffer| {
            buffer.clear();
            if self.has_log {
                return self.merge_with_log(state, partial, buffer);
            }
            self.merge_slots(self.get_slots(state), self.get_slots(partial), buffer)?;
            state.clear();
            state.extend_from_slice(buffer);
            Ok(())
        })
    }

    #[inline]
    fn get_slots<'s>(&'s self, slots: &'s [u8]) -> &'s [u8] {
        if slots.is_empty() { &self.empty_slots } else { slots }
    }

    #[inline(always)]
    fn merge_slots(&self, mut left: &[u8], mut right: &[u8], output: &mut Vec<u8>) -> Result<(), StoredValueError> {
        for (function, _) in &self.slot_functions {
            let (left_slot, right_slot) = (read_bytes(&mut left)?, read_bytes(&mut right)?);
            write_delimited(output, |slot| function.merge_slots(left_slot, right_slot, self.max_top_bytes, slot))?;
        }
        if left.is_empty() && right.is_empty() { Ok(()) } else { Err(DAMAGED) }
    }

    #[inline(never)]
    fn merge_with_log(&self, state: &mut Vec<u8>, partial: &[u8], buffer: &mut Vec<u8>) -> Result<(), AggregateError> {
        let ((log, slots), (partial_log, partial_slots)) = (self.split_state(state)?, self.split_state(partial)?);
        let (mut sizes, mut kept_length) = (log.sizes, log.get_length());
        // The bytes that compaction cannot remove. With them, a full state refuses a row without being compacted.
        let mut min_collection_bytes = sizes.sorted_collection_bytes;
        let (mut greatest_new_entry, mut last_collection_index) = (None, None);
        partial_log.visit_entries(&self.functions, |entry| {
            let function = self.functions[entry.function_index];
            if function.is_distinct() && log.has_sorted_entry(entry)? {
                return Ok(());
            }
            let entry_bytes = entry.write(buffer);
            if function.is_collection() {
                sizes.pending_collection_bytes += entry_bytes;
                last_collection_index = Some(entry.function_index);
                if function == Function::Collect || Some(entry) > greatest_new_entry {
                    min_collection_bytes += entry_bytes;
                }
                greatest_new_entry = greatest_new_entry.max(Some(entry));
            }
            Ok(())
        })?;
        if last_collection_index.is_some() && min_collection_bytes > self.max_collection_bytes {
            return Err(self.create_collection_limit_error(last_collection_index));
        }
        let pending_bytes = log.pending.len() + buffer.len();
        let max_length = kept_length + buffer.len() + MAX_HEADER_BYTES + slots.len() + partial_slots.len();
        if self.needs_compaction(sizes, log.sorted.len(), pending_bytes, max_length) {
            buffer.clear();
            (sizes, kept_length) = (log.compact_with(&partial_log, &self.functions, buffer)?, 0);
            if last_collection_index.is_some() && sizes.sorted_collection_bytes > self.max_collection_bytes {
                return Err(self.create_collection_limit_error(last_collection_index));
            }
        }
        let header_start = buffer.len();
        sizes.write(buffer);
        self.merge_slots(slots, partial_slots, buffer)?;
        write_trailer(header_start, buffer);
        state.truncate(kept_length);
        state.extend_from_slice(buffer);
        Ok(())
    }

    /// Collections may fill only half of their remaining share before a compaction. So there are few compactions on the
    /// way to the limit, and none at it.
    fn needs_compaction(&self, sizes: LogSizes, sorted_bytes: usize, pending_bytes: usize, state_bytes: usize) -> bool {
        let remaining_bytes = self.max_collection_bytes.saturating_sub(sizes.sorted_collection_bytes);
        pending_bytes > sorted_bytes.max(MIN_PENDING_BYTES)
            || sizes.pending_collection_bytes > remaining_bytes / 2
            || state_bytes > self.max_state_bytes && pending_bytes > sorted_bytes / 64
    }

    /// Splits the state of an aggregator that has a log into that and the slots.
    fn split_state<'s>(&'s self, state: &'s [u8]) -> Result<(EntryLog<'s>, &'s [u8]), StoredValueError> {
        if state.is_empty() { Ok((EntryLog::default(), &self.empty_slots)) } else { parse_log(state) }
    }

    /// The result of each function. An empty `state` has no rows.
    pub fn finish<'a>(&self, state: &'a [u8], arena: &'a Arena) -> Result<&'a [Value<'a>], AggregateError> {
        let mut slots = (!state.is_empty()).then_some(state);
        let mut payloads = vec![Vec::new(); if self.has_log { self.functions.len() } else { 0 }];
        if self.has_log && !state.is_empty() {
            let (log, slots_after_log) = parse_log(state)?;
            log.collect_payloads(&self.functions, &mut payloads)?;
            slots = Some(slots_after_log);
        }
        let results = arena.bump().alloc_slice_fill_copy(self.functions.len(), Value::Null);
        for (index, function) in self.functions.iter().enumerate() {
            let result = if function.uses_log() {
                function.finish_entries(mem::take(&mut payloads[index]), arena)
            } else {
                function.finish_slots(&mut slots, arena)
            };
            results[index] = result.map_err(|error| AggregateError {
                is_limit: error == RESULT_TOO_LARGE,
                ..AggregateError::from_function(index, error)
            })?;
        }
        if slots.is_none_or(<[u8]>::is_empty) { Ok(results) } else { Err(DAMAGED.into()) }
    }

    #[cold]
    fn create_value_limit_error(&self, function_index: usize, value_bytes: usize, max_bytes: usize) -> AggregateError {
        let reason = format!(
            "the value takes {value_bytes} bytes, but may take at most {max_bytes} of the {} bytes of one group's state",
            self.max_state_bytes
        );
        AggregateError { function_index: Some(function_index), reason, is_limit: true }
    }

    #[cold]
    fn create_collection_limit_error(&self, function_index: Option<usize>) -> AggregateError {
        let reason = format!(
            "the collected and the distinct values may take at most {} of the {} bytes of one group's state",
            self.max_collection_bytes, self.max_state_bytes
        );
        AggregateError { function_index, reason, is_limit: true }
    }
}

fn write_trailer(header_start: usize, output: &mut Vec<u8>) {
    let length = (output.len() - header_start) as u32;
    output.extend(length.to_le_bytes());
}

/// Splits a state that is not empty into its log and its slots.
fn parse_log(state: &[u8]) -> Result<(EntryLog<'_>, &[u8]), StoredValueError> {
    let (rest, trailer) = state.split_last_chunk().ok_or(DAMAGED)?;
    let (log, mut header) =
        rest.split_at(rest.len().checked_sub(u32::from_le_bytes(*trailer) as usize).ok_or(DAMAGED)?);
    Ok((EntryLog::parse(log, &mut header)?, header))
}
