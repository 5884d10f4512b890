//! The slot of [`crate::Function::Top`]: its entries, best first, and a trailer.
//!
//! An entry is a length-prefixed key and a length-prefixed payload. The key is the sort values and then the
//! [`RowOrder`], in bytes that sort best first. The trailer is 4 bytes: the length of the last entry if the slot is
//! full, or else 0. So an entry that loses against a full slot costs one comparison.
//!
//! A merge never fails for size. The first entry that does not fit is kept without its payload, as a cutoff, and those
//! after it are dropped. Better entries displace a cutoff like any other. It remains exactly if the result of all rows
//! does not fit, whatever the order of the merges, and then there is no result.

use catchment_value::stored::varint::{read_bytes, write_bytes, write_delimited};
use catchment_value::stored::{StoredValueError, decode_value, encode_value};
use catchment_value::{Arena, Value};

use crate::RowOrder;
use crate::error::DAMAGED;
use crate::sort_key::{invert_bytes, write_sort_key};

const MAX_SORT_VALUE_COUNT: usize = 32;
const TRAILER_BYTES: usize = 4;
/// The limit for one entry is at least this, however many are requested.
const MIN_ENTRY_LIMIT_BYTES: usize = 16 << 10;

pub(crate) const RESULT_TOO_LARGE: StoredValueError =
    StoredValueError("the top rows, with their ties, are over the limit of one group's state");
const INVALID_INPUT: StoredValueError = StoredValueError("expected an array of 1 to 32 sort values and a payload");

/// Which entries [`crate::Function::Top`] keeps. Bit `i` of a mask applies to the sort value at index `i`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ranking {
    /// The greatest rank in the result.
    pub limit: u32,
    /// The sort values of which the greatest is the best.
    pub descending_mask: u32,
    /// The sort values of which null is the best, in either direction.
    pub nulls_first_mask: u32,
    /// How entries with equal sort values rank.
    pub ties: Ties,
}

/// How peers rank, which are entries with equal sort values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ties {
    /// SQL's `ROW_NUMBER`, with the least [`RowOrder`] first.
    Earliest,
    /// SQL's `ROW_NUMBER`, with the greatest [`RowOrder`] first.
    Latest,
    /// SQL's `RANK`: peers share a rank, and leave a gap after it.
    Rank,
    /// SQL's `DENSE_RANK`: peers share a rank, and leave no gap.
    DenseRank,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry<'s> {
    key: &'s [u8],
    /// Empty for a cutoff.
    payload: &'s [u8],
}

impl<'s> Entry<'s> {
    /// Returns `None` at the end of `input`.
    #[inline]
    fn read(input: &mut &'s [u8]) -> Result<Option<Self>, StoredValueError> {
        if input.is_empty() {
            return Ok(None);
        }
        let entry = Self { key: read_bytes(input)?, payload: read_bytes(input)? };
        if entry.key.len() > RowOrder::SORTABLE_BYTES { Ok(Some(entry)) } else { Err(DAMAGED) }
    }

    fn write(self, output: &mut Vec<u8>) {
        write_bytes(self.key, output);
        write_bytes(self.payload, output);
    }

    fn get_sort_values(self) -> &'s [u8] {
        &self.key[..self.key.len() - RowOrder::SORTABLE_BYTES]
    }

    fn is_cutoff(self) -> bool {
        self.payload.is_empty()
    }
}

/// Ranks entries that it is given in order.
#[derive(Default)]
struct RankCounter<'s> {
    entry_count: u64,
    rank: u64,
    /// Those of the last entry.
    sort_values: &'s [u8],
}

impl<'s> RankCounter<'s> {
    /// The rank of a next entry that is no peer of the last.
    fn get_next_rank(&self, ties: Ties) -> u64 {
        1 + if ties == Ties::DenseRank { self.rank } else { self.entry_count }
    }

    /// Returns the rank of `entry`.
    #[inline]
    fn add_entry(&mut self, entry: Entry<'s>, ties: Ties) -> u64 {
        if !(ties.keeps_peers() && entry.get_sort_values() == self.sort_values) {
            (self.rank, self.sort_values) = (self.get_next_rank(ties), entry.get_sort_values());
        }
        self.entry_count += 1;
        self.rank
    }
}

impl Ties {
    fn keeps_peers(self) -> bool {
        matches!(self, Self::Rank | Self::DenseRank)
    }
}

/// Returns the entries, and the value of the trailer.
fn split_slot(slot: &[u8]) -> Result<(&[u8], usize), StoredValueError> {
    let (entries, trailer) = slot.split_last_chunk::<TRAILER_BYTES>().ok_or(DAMAGED)?;
    Ok((entries, u32::from_le_bytes(*trailer) as usize))
}

/// The part of `max_slot_bytes` that is reserved for a cutoff and the trailer. No row's slot is larger.
fn get_max_cutoff_bytes(max_slot_bytes: usize) -> usize {
    max_slot_bytes / 8
}

impl Ranking {
    /// The limit for the slot of one row. Unless [`MIN_ENTRY_LIMIT_BYTES`] raises it, `limit` such rows always fit.
    pub(crate) fn get_max_row_bytes(self, max_slot_bytes: usize) -> usize {
        let max_cutoff_bytes = get_max_cutoff_bytes(max_slot_bytes);
        let share_bytes = (max_slot_bytes - max_cutoff_bytes) / self.limit.max(1) as usize;
        share_bytes.max(MIN_ENTRY_LIMIT_BYTES).min(max_cutoff_bytes)
    }

    /// Appends the slot for one `input` that is not absent.
    pub(crate) fn encode_slot<'a>(
        self,
        input: Value<'a>,
        order: &RowOrder,
        arena: &'a Arena,
        output: &mut Vec<u8>,
    ) -> Result<(), StoredValueError> {
        let array = input.as_array().filter(|it| (2..=MAX_SORT_VALUE_COUNT + 1).contains(&it.len()));
        let (array, start) = (array.ok_or(INVALID_INPUT)?, output.len());
        if self.limit == 0 {
            return Ok(());
        }
        let mut items = array.iter();
        write_delimited(output, |key| {
            for (index, value) in items.by_ref().take(array.len() - 1).enumerate() {
                self.write_sort_value(index, value, arena, key)?;
            }
            let mut order_bytes = order.to_sortable_bytes();
            if self.ties == Ties::Latest {
                invert_bytes(&mut order_bytes);
            }
            key.extend_from_slice(&order_bytes);
            Ok::<_, StoredValueError>(())
        })?;
        let payload = items.next().filter(|payload| !payload.is_absent()).unwrap_or(Value::Null);
        write_delimited(output, |output| encode_value(payload, arena, output))?;
        let full_entry_bytes = if self.limit == 1 { output.len() - start } else { 0 };
        output.extend((full_entry_bytes as u32).to_le_bytes());
        Ok(())
    }

    #[inline]
    fn write_sort_value<'a>(
        self,
        index: usize,
        value: Value<'a>,
        arena: &'a Arena,
        key: &mut Vec<u8>,
    ) -> Result<(), StoredValueError> {
        if value.is_absent() {
            key.push(if self.nulls_first_mask >> index & 1 == 1 { u8::MIN } else { u8::MAX });
            return Ok(());
        }
        let start = key.len();
        write_sort_key(value, arena, key)?;
        if self.descending_mask >> index & 1 == 1 {
            invert_bytes(&mut key[start..]);
        }
        Ok(())
    }

    /// Whether `slot` is full, and every entry of `other` loses against it. It reads one entry of each.
    #[inline]
    pub(crate) fn rejects_all(self, slot: &[u8], other: &[u8]) -> bool {
        let compare_entries = || {
            let ((entries, last_bytes), (mut other_entries, _)) = (split_slot(slot).ok()?, split_slot(other).ok()?);
            let last = Entry::read(&mut &entries[entries.len().checked_sub(last_bytes)?..]).ok()??;
            let best = Entry::read(&mut other_entries).ok()??;
            Some(match self.ties.keeps_peers() && !last.is_cutoff() {
                true => best.get_sort_values() > last.get_sort_values(),
                false => best.key > last.key,
            })
        };
        compare_entries() == Some(true)
    }

    /// Appends the merge of two slots that are not empty. It takes at most `max_slot_bytes`.
    pub(crate) fn merge_slots(
        self,
        left: &[u8],
        right: &[u8],
        max_slot_bytes: usize,
        output: &mut Vec<u8>,
    ) -> Result<(), StoredValueError> {
        let max_length = output.len() + max_slot_bytes - get_max_cutoff_bytes(max_slot_bytes);
        let mut inputs = [split_slot(left)?.0, split_slot(right)?.0];
        let mut heads = [Entry::read(&mut inputs[0])?, Entry::read(&mut inputs[1])?];
        let (mut counter, mut last_start, mut has_cutoff) = (RankCounter::default(), output.len(), false);
        while !has_cutoff {
            let side = usize::from(heads[0].is_none() || heads[1].is_some() && heads[1] < heads[0]);
            let Some(entry) = heads[side] else { break };
            if counter.add_entry(entry, self.ties) > self.limit.into() {
                break;
            }
            last_start = output.len();
            entry.write(output);
            has_cutoff = entry.is_cutoff() || output.len() > max_length;
            if has_cutoff {
                output.truncate(last_start);
                Entry { payload: &[], ..entry }.write(output);
            }
            heads[side] = Entry::read(&mut inputs[side])?;
        }
        let is_full = has_cutoff || counter.get_next_rank(self.ties) > self.limit.into();
        let full_entry_bytes = if is_full { output.len() - last_start } else { 0 };
        output.extend((full_entry_bytes as u32).to_le_bytes());
        Ok(())
    }

    /// The pairs of rank and payload.
    pub(crate) fn finish_slot<'a>(self, slot: &'a [u8], arena: &'a Arena) -> Result<Value<'a>, StoredValueError> {
        let mut entries = if slot.is_empty() { slot } else { split_slot(slot)?.0 };
        let (mut counter, mut pairs) = (RankCounter::default(), Vec::new());
        while let Some(mut entry) = Entry::read(&mut entries)? {
            if entry.is_cutoff() {
                return Err(RESULT_TOO_LARGE);
            }
            let rank = Value::Int(counter.add_entry(entry, self.ties) as i64);
            pairs.push(Value::array(arena, [rank, decode_value(&mut entry.payload, arena)?]));
        }
        Ok(Value::array(arena, pairs))
    }
}
