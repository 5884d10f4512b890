//! One input's access to the state of its task.

mod effects;
mod forwarded;

use std::cell::{Cell, RefCell};

use catchment_bloblang::{Arena, Message};

pub use self::effects::{Effect, Effects, Partial};
pub use self::forwarded::{Content, ForwardedRecord, Position};
pub(crate) use self::forwarded::{encode, encode_metadata};
use crate::{Kind, Problem};

/// A changelog record holds one key and its value, and must fit Kafka's default `max.message.bytes`.
pub const MAX_VALUE_BYTES: usize = 900_000;

/// The indices of the keyed steps that decide where a segment runs.
#[derive(Clone, Copy)]
pub(crate) struct SegmentPlacement {
    pub partition_step: Option<usize>,
    pub local_operator: Option<usize>,
}

/// What a key of `dedupe`, `with_state` or `cache` holds.
#[derive(Clone, Copy, Debug)]
pub struct StoredEntry<'a> {
    pub value: &'a [u8],
    pub expires_ms: i64,
    /// If a fault has postponed its expiry: the watermark at that fault, up to which parts of it may have expired.
    pub retained_from_ms: Option<i64>,
}

/// The stores of one task.
pub trait StateReader {
    /// A store that fails returns `None`, and its task then discards the input's outcome.
    fn read_entry<'a>(&self, step_index: usize, key: &[u8], arena: &'a Arena) -> Option<StoredEntry<'a>>;

    /// The watermark up to which the stores have deleted entries by now. It moves while a step waits.
    fn get_expired_time(&self) -> i64 {
        i64::MIN
    }
}

pub struct StateAccess<'a> {
    pub(crate) placement: SegmentPlacement,
    pub reader: &'a dyn StateReader,
    pub effects: &'a RefCell<Effects>,
    /// Present where the input comes from a repartition, or is an operator's row.
    pub forwarded: Option<&'a ForwardedRecord<'a>>,
    pub now_ms: i64,
    /// The watermark of the input's own source partition, before the input.
    pub watermark_ms: i64,
    /// The task may have deleted state that expires up to this time, as of the start of the session.
    pub expired_through_ms: i64,
    /// Whether the input has been retried or replayed, here or before a repartition.
    pub is_redelivered: bool,
    pub(crate) time_ms: Cell<i64>,
    /// The last record that a step has dropped.
    pub(crate) dropped: Cell<Option<Message<'a>>>,
}

impl<'a> StateAccess<'a> {
    #[inline]
    pub(crate) fn new(
        placement: SegmentPlacement,
        reader: &'a dyn StateReader,
        effects: &'a RefCell<Effects>,
        now_ms: i64,
    ) -> Self {
        Self {
            placement,
            reader,
            effects,
            forwarded: None,
            now_ms,
            watermark_ms: i64::MIN,
            expired_through_ms: i64::MIN,
            is_redelivered: false,
            time_ms: Cell::new(i64::MIN),
            dropped: Cell::new(None),
        }
    }

    /// Continues the session that ended with `forwarded`.
    #[inline]
    pub fn resume(&mut self, forwarded: &'a ForwardedRecord<'a>) {
        (self.forwarded, self.watermark_ms) = (Some(forwarded), forwarded.watermark_ms);
        self.is_redelivered |= forwarded.is_redelivered;
        self.time_ms.set(forwarded.time_ms);
    }

    /// Fails if a step or `replay --mapping` has changed the key that chose the record's partition.
    #[inline]
    pub(crate) fn check_partition_key(&self, step_index: usize, key: &[u8]) -> Result<(), Problem<'a>> {
        if self.placement.partition_step == Some(step_index)
            && self.forwarded.is_some_and(|forwarded| forwarded.state_key != key)
        {
            let what = "the key differs from the one by which the record was repartitioned, so its state may be in \
                another partition; keep that key unchanged, or discard the fault and send the changed record to the input";
            return Err(Problem::new(Kind::Mapping, what));
        }
        Ok(())
    }

    /// The entry of `key`, with the input's own earlier writes.
    #[inline]
    pub(crate) fn read_entry(&self, step_index: usize, key: &[u8], arena: &'a Arena) -> Option<StoredEntry<'a>> {
        let effects = self.effects.borrow();
        let is_write = |(effect, index, other, _): &(Effect, usize, &[u8], &[u8])| {
            *index == step_index && *other == key && matches!(effect, Effect::Put { .. } | Effect::Delete)
        };
        match effects.iter().rfind(is_write) {
            None => self.reader.read_entry(step_index, key, arena),
            Some((Effect::Put { expires_ms, .. }, .., value)) => {
                Some(StoredEntry { value: arena.bump().alloc_slice_copy(value), expires_ms, retained_from_ms: None })
            }
            Some(_) => None,
        }
    }

    /// The value of `key`, unless its time to live has ended. That depends only on the partition's order.
    pub(crate) fn read_live_value(&self, step_index: usize, key: &[u8], arena: &'a Arena) -> Option<&'a [u8]> {
        let entry = self.read_entry(step_index, key, arena)?;
        (entry.expires_ms > self.get_current_time()).then_some(entry.value)
    }

    /// Stores `value` for `ttl_ms` of event time, or with `None` for ever.
    pub(crate) fn write_value(
        &self,
        step_index: usize,
        key: &[u8],
        value: &[u8],
        ttl_ms: Option<i64>,
    ) -> Result<(), Problem<'static>> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(Problem::new(Kind::Limit, "the value to store is over the limit of 900,000 bytes"));
        }
        let expires_ms = ttl_ms.map_or(i64::MAX, |ttl_ms| self.get_current_time().saturating_add(ttl_ms));
        let effect = Effect::Put { expires_ms, is_retained_on_fault: false };
        self.effects.borrow_mut().push(effect, step_index, key, |output| output.extend_from_slice(value));
        Ok(())
    }

    pub(crate) fn delete_value(&self, step_index: usize, key: &[u8]) {
        self.effects.borrow_mut().push(Effect::Delete, step_index, key, |_| {});
    }

    /// The input's time, or the watermark if the input is older.
    fn get_current_time(&self) -> i64 {
        self.time_ms.get().max(self.watermark_ms).max(self.get_expired_time())
    }

    /// The task may have deleted state that expires up to this time.
    #[inline]
    pub(crate) fn get_expired_time(&self) -> i64 {
        self.expired_through_ms.max(self.reader.get_expired_time())
    }
}
