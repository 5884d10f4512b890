//! The aggregate functions. Each keeps either slots of bounded size, or entries in the log.
//!
//! An empty slot means that the function has seen no value.

use std::cmp::Ordering;
use std::collections::HashSet;

use catchment_value::stored::varint::read_bytes;
use catchment_value::stored::{StoredValueError, decode_value, encode_key, encode_value};
use catchment_value::{Arena, Value};

use crate::error::DAMAGED;
use crate::sort_key::write_sort_key;
use crate::{Ranking, RowOrder, extremum, integer_slot, percentile, sum};

/// An aggregate function. All but [`Function::CountRows`] skip null and absent values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// The number of rows. It ignores its value.
    CountRows,
    /// The number of values.
    Count,
    /// The exact number of distinct values, compared as [`encode_key`] does.
    CountDistinct,
    /// The exact sum, rounded once to a float if any value is a float or a JSON number with a point or exponent.
    Sum,
    /// The least value. Types rank as bool, number, timestamp or date, text or bytes, array, object.
    Min,
    /// The greatest value, in the order of [`Function::Min`].
    Max,
    /// The float nearest to the exact mean.
    Avg,
    /// The value with the least [`RowOrder`].
    First,
    /// The value with the greatest [`RowOrder`].
    Last,
    /// An array of the values, by [`RowOrder`].
    Collect,
    /// An array of the distinct values in the order of [`Function::Min`], each as [`Function::GroupField`] selects it.
    CollectDistinct,
    /// The best entries, as an array of `[rank, payload]` pairs, best first. Each value is an array of 1 to 32 sort
    /// values, which compare as in [`Function::Min`], and then a payload.
    ///
    /// Its merge never fails. If the result is over its share of the state, [`crate::Aggregator::finish`] does.
    Top(Ranking),
    /// The quantile for a fraction from 0 to 1, as a linearly interpolated float. It is exact up to 8,192 distinct
    /// values. Past that, all values lose the fewest low mantissa bits that leave at most 8,192.
    Percentile(f64),
    /// One representative of values that are equal as keys: the least, so `17` and not `"17"`.
    GroupField,
}

impl Function {
    /// Whether it keeps entries in the log, and no slot.
    #[inline]
    pub(crate) fn uses_log(self) -> bool {
        self.is_collection() || matches!(self, Self::Percentile(_))
    }

    /// Whether its entries grow without bound.
    #[inline]
    pub(crate) fn is_collection(self) -> bool {
        self.is_distinct() || matches!(self, Self::Collect)
    }

    /// Whether equal entries count once.
    #[inline]
    pub(crate) fn is_distinct(self) -> bool {
        matches!(self, Self::CountDistinct | Self::CollectDistinct)
    }

    /// Whether its result depends on the [`RowOrder`] of the rows.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::First | Self::Last | Self::Collect | Self::Top(_))
    }

    /// Whether a cheap test shows that merging `other` leaves `slot` as it is.
    #[inline(always)]
    pub(crate) fn keeps_slot(self, slot: &[u8], other: &[u8]) -> bool {
        match self {
            _ if other.is_empty() => true,
            Self::Top(ranking) => ranking.rejects_all(slot, other),
            _ => self.selects_value() && slot == other,
        }
    }

    /// Whether its slot holds one of the input values.
    #[inline]
    pub(crate) fn selects_value(self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::First | Self::Last | Self::GroupField)
    }

    /// The most bytes that it takes in a compacted state, apart from input values.
    pub(crate) fn get_reserved_bytes(self) -> usize {
        match self {
            Self::Sum | Self::Avg => sum::MAX_SLOT_BYTES,
            Self::Percentile(_) => percentile::MAX_ENTRY_BYTES,
            _ => 11,
        }
    }

    /// The functions whose slots it keeps.
    pub(crate) fn list_slot_functions(self) -> Vec<Self> {
        match self {
            Self::Avg => vec![Self::Count, Self::Sum],
            _ if self.uses_log() => Vec::new(),
            _ => vec![self],
        }
    }

    /// The integer that is its whole slot for one `value`, if there is one.
    #[inline(always)]
    pub(crate) fn get_slot_integer(self, value: &Value<'_>) -> Option<i64> {
        match (self, value) {
            (Self::CountRows, _) => Some(1),
            (Self::Count, _) if !value.is_absent() => Some(1),
            (Self::Sum | Self::Min | Self::Max | Self::GroupField, Value::Int(integer)) => Some(*integer),
            _ => None,
        }
    }

    /// The merge of two integer slots, if that is one too.
    #[inline(always)]
    pub(crate) fn merge_integers(self, left: &[u8], right: &[u8]) -> Option<i64> {
        let (left, right) = (integer_slot::read(left)?, integer_slot::read(right)?);
        match self {
            Self::CountRows | Self::Count | Self::Sum => left.checked_add(right),
            Self::Min | Self::GroupField => Some(left.min(right)),
            Self::Max => Some(left.max(right)),
            _ => None,
        }
    }

    /// Appends the slot, or the payload of the log entry, for one `value`.
    #[inline(always)]
    pub(crate) fn encode_value<'a>(
        self,
        value: &Value<'a>,
        order: &RowOrder,
        arena: &'a Arena,
        output: &mut Vec<u8>,
    ) -> Result<(), StoredValueError> {
        match self {
            Self::CountRows => integer_slot::write(1, output),
            _ if value.is_absent() => {}
            Self::Count => integer_slot::write(1, output),
            Self::CountDistinct => output.extend_from_slice(encode_key(*value, arena)?.unwrap_or_default()),
            Self::Sum | Self::Avg => sum::encode_number(value, arena, output)?,
            Self::Min | Self::Max | Self::GroupField | Self::CollectDistinct => {
                extremum::encode_slot(value, arena, output)?
            }
            Self::Top(ranking) => ranking.encode_slot(*value, order, arena, output)?,
            Self::First | Self::Last | Self::Collect => {
                order.write(output);
                encode_value(*value, arena, output)?;
            }
            Self::Percentile(_) => percentile::encode_number(*value, output)?,
        }
        Ok(())
    }

    /// Appends the merge of two slots of one of [`Self::list_slot_functions`].
    #[inline(always)]
    pub(crate) fn merge_slots(
        self,
        left: &[u8],
        right: &[u8],
        max_top_bytes: usize,
        output: &mut Vec<u8>,
    ) -> Result<(), StoredValueError> {
        let selected = match self {
            _ if left.is_empty() => right,
            _ if right.is_empty() => left,
            _ if let Some(integer) = self.merge_integers(left, right) => {
                integer_slot::write(integer, output);
                return Ok(());
            }
            Self::CountRows | Self::Count => return Err(DAMAGED),
            Self::Top(ranking) if ranking.rejects_all(left, right) => left,
            Self::Top(ranking) => return ranking.merge_slots(left, right, max_top_bytes, output),
            Self::Sum => return sum::merge_slots(left, right, output),
            Self::Min | Self::GroupField => extremum::select_slot(left, right, Ordering::Less)?,
            Self::Max => extremum::select_slot(left, right, Ordering::Greater)?,
            _ if (RowOrder::split_row(left)? < RowOrder::split_row(right)?) == (self == Self::First) => left,
            _ => right,
        };
        output.extend_from_slice(selected);
        Ok(())
    }

    /// The result of a function that keeps slots, which it consumes from `slots`. If that is `None` there are no rows.
    pub(crate) fn finish_slots<'a>(
        self,
        slots: &mut Option<&'a [u8]>,
        arena: &'a Arena,
    ) -> Result<Value<'a>, StoredValueError> {
        let mut read_slot = || slots.as_mut().map_or(Ok(&[][..]), read_bytes);
        let slot = read_slot()?;
        let read_count = || if slot.is_empty() { Ok(0) } else { integer_slot::read(slot).ok_or(DAMAGED) };
        match self {
            Self::CountRows | Self::Count => read_count().map(Value::Int),
            Self::Avg => match read_slot()? {
                [] => Ok(Value::Null),
                sum_slot => sum::finish_mean(sum_slot, read_count()?).map(Value::Float),
            },
            Self::Top(ranking) => ranking.finish_slot(slot, arena),
            _ if slot.is_empty() => Ok(Value::Null),
            Self::Sum => sum::finish_sum(slot, arena),
            Self::Min | Self::Max | Self::GroupField => extremum::decode_slot(slot, arena),
            _ => decode_value(&mut RowOrder::split_row(slot)?.1, arena),
        }
    }

    /// The result of a function that keeps log entries, from their `payloads`.
    pub(crate) fn finish_entries<'a>(
        self,
        mut payloads: Vec<&'a [u8]>,
        arena: &'a Arena,
    ) -> Result<Value<'a>, StoredValueError> {
        match self {
            Self::Percentile(fraction) => {
                let histogram = percentile::Histogram::merge_payloads(payloads)?;
                Ok(histogram.get_quantile(fraction).map_or(Value::Null, Value::Float))
            }
            Self::CountDistinct => {
                payloads.sort();
                payloads.dedup();
                Ok(payloads.len().into())
            }
            Self::CollectDistinct => list_distinct_values(payloads, arena),
            _ => {
                let mut rows = payloads.into_iter().map(RowOrder::split_row).collect::<Result<Vec<_>, _>>()?;
                rows.sort();
                let items = rows.into_iter().map(|(_, mut encoded)| decode_value(&mut encoded, arena));
                Ok(Value::array(arena, items.collect::<Result<Vec<_>, _>>()?))
            }
        }
    }
}

/// The values of `slots` in ascending order, with only the first of those that are equal as keys.
fn list_distinct_values<'a>(slots: Vec<&'a [u8]>, arena: &'a Arena) -> Result<Value<'a>, StoredValueError> {
    let mut rows = Vec::with_capacity(slots.len());
    for slot in slots {
        let value = extremum::decode_slot(slot, arena)?;
        let sort_key = arena.build_unmetered(|output| write_sort_key(value, arena, output))?;
        rows.push(((sort_key, slot), encode_key(value, arena)?, value));
    }
    rows.sort_unstable_by_key(|(order, ..)| *order);
    let mut keys = HashSet::new();
    Ok(Value::array(arena, rows.into_iter().filter_map(|(_, key, value)| keys.insert(key).then_some(value))))
}
