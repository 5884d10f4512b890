//! Keeps the later records of a key behind one that is in a retry topic or, under `order: strict`, is an open fault.

use bumpalo::Bump;
use catchment_envelope::Kind;
use catchment_processors::stateful::ForwardedRecord;
use catchment_processors::{Failure, Outcome};
use catchment_record::{Offset, TopicPartition};

use super::StreamTask;
use super::redeliveries::is_obsolete;
use crate::context::{OrderKeySource, TaskContext};
use crate::order::{KeyOrder, OpenFaults, Rank, RecordId, RetryEntry};
use crate::outcome::is_retriable;
use crate::sink::{Destination, OutcomeSink, RetryPlacement, TaskRecord};
use crate::state_failure::StateFailure;
use crate::superseded::hash_key;

/// A record that keeps its order among those with `key`.
#[derive(Clone, Copy)]
pub(super) struct OrderedRecord<'a> {
    key: &'a [u8],
    id: RecordId,
}

/// A record that is about to settle. It does not borrow the buffer.
pub(super) struct SettlingRecord<'a> {
    ordered: OrderedRecord<'a>,
    watermark_ms: Option<i64>,
    is_redelivered: bool,
    failure_kind: Option<Kind>,
}

impl<'a> OrderedRecord<'a> {
    fn from_record(
        context: &TaskContext<'_>,
        task: TopicPartition,
        record: &TaskRecord<'a>,
        arena: &'a Bump,
    ) -> Option<Self> {
        let key = match context.order_key_sources[task.topic_index]? {
            OrderKeySource::RecordKey => record.input.record.key?,
            OrderKeySource::StateKey => Some(ForwardedRecord::from_record(&record.input.record, arena)?.state_key)
                .filter(|it| !it.is_empty())?,
        };
        let rank = Rank { pass: context.get_origin(record).pass, offset: record.input.offset };
        Some(Self { key, id: (hash_key(key), rank) })
    }
}

impl KeyOrder {
    /// Adds a record that `task` has yet to settle in the retry topic with the index `topic_index`.
    pub(crate) fn restore_retry(
        &mut self,
        context: &TaskContext<'_>,
        task: TopicPartition,
        (record, topic_index): (&TaskRecord<'_>, usize),
    ) {
        if let Some(OrderedRecord { id, .. }) = OrderedRecord::from_record(context, task, record, &Bump::new())
            && !is_obsolete(context, task, record)
        {
            let watermark_ms = record.retry.as_ref().and_then(|retry| retry.watermark_ms);
            self.retries.restore_entry(id, Some(RetryEntry { topic_index, watermark_ms }));
        }
    }
}

impl StreamTask<'_> {
    fn find_ordered<'a>(&self, record: &TaskRecord<'a>, arena: &'a Bump) -> Option<OrderedRecord<'a>> {
        OrderedRecord::from_record(&self.context, self.id, record, arena)
    }

    /// Returns the default unless the order is strict. If the store fails, so does the next settlement.
    fn access_open_faults<T: Default>(
        &self,
        key: &[u8],
        access: impl FnOnce(&mut OpenFaults<'_>) -> Result<T, StateFailure>,
    ) -> T {
        self.try_access_open_faults(key, access).unwrap_or_else(|error| {
            self.state.iter().for_each(|state| state.stores.0.borrow_mut().error = Some(error.clone()));
            T::default()
        })
    }

    fn try_access_open_faults<T: Default>(
        &self,
        key: &[u8],
        access: impl FnOnce(&mut OpenFaults<'_>) -> Result<T, StateFailure>,
    ) -> Result<T, StateFailure> {
        let Some(state) = self.state.as_ref().filter(|_| self.context.is_order_strict) else { return Ok(T::default()) };
        let stores = &mut *state.stores.0.borrow_mut();
        let (_, store) = stores.stores.last_mut().expect("the last store has the open faults");
        let result = access(&mut OpenFaults::new(store, key));
        if store.is_transaction_full() {
            self.context.is_state_full.set(true);
        }
        result
    }

    fn find_earlier_fault(&self, OrderedRecord { key, id: (_, rank) }: OrderedRecord<'_>) -> Option<Rank> {
        let now_ms = self.context.validator.get_time();
        let expired_ms = self.context.fault_retention_ms.map_or(i64::MIN, |retention_ms| now_ms - retention_ms);
        self.access_open_faults(key, |faults| faults.find_predecessor(rank, expired_ms))
    }

    /// Whether `record` is the replay of a fault that has held its key, so that no later record can have been processed.
    pub(super) fn has_held_key(&self, record: &TaskRecord<'_>) -> bool {
        self.context.is_order_strict
            && self.find_ordered(record, &Bump::new()).is_some_and(|OrderedRecord { key, id: (_, rank) }| {
                self.access_open_faults(key, |faults| faults.contains(rank))
            })
    }

    /// Whether `record` must run no step, because an earlier record of its key is not finished.
    #[inline]
    pub(super) fn has_predecessor(&self, record: &TaskRecord<'_>, arena: &Bump) -> bool {
        let Some(order) = self.order.as_ref().filter(|order| self.context.is_order_strict || !order.is_empty()) else {
            return false;
        };
        self.find_ordered(record, arena).is_some_and(|ordered| {
            order.has_predecessor(ordered.id) || self.find_earlier_fault(ordered) > order.find_last_leaving(ordered.id)
        })
    }

    /// Whether a buffered record has run although its predecessor became a fault, which a refused output can cause.
    pub(super) fn has_overtaken_fault(&self, record: &TaskRecord<'_>, outcome: &Outcome<'_>, arena: &Bump) -> bool {
        self.context.is_order_strict
            && matches!(outcome, Outcome::Written(_) | Outcome::Dropped)
            && self.find_ordered(record, arena).is_some_and(|ordered| self.find_earlier_fault(ordered).is_some())
    }

    /// The failure of a record that has a predecessor. It becomes a fault only if it goes to no retry topic.
    pub(super) fn make_held_failure<'a>(&self, arena: &'a Bump) -> Failure<'a> {
        let what = match self.context.is_order_strict {
            true => "the record was not processed, because an earlier record with its key has failed",
            false => "an earlier record with its key is in a retry topic, and this one does not fit there",
        };
        self.context.validator.make_failure(Kind::Held, what, arena)
    }

    /// Lets the next record of the key see the outcome of a buffered record, which settles later.
    pub(super) fn add_completed(&mut self, record: &TaskRecord<'_>, outcome: &Outcome<'_>, arena: &Bump) {
        let retry_count = record.retry.as_ref().map_or(0, |retry| retry.retry_count);
        let is_entering = match outcome {
            // It was not checked for a predecessor.
            Outcome::Skipped | Outcome::Faulted(Failure { kind: Kind::Superseded, .. }) => return,
            Outcome::Faulted(failure) => {
                self.context.is_order_strict
                    || failure.kind == Kind::Held
                    || (is_retriable(failure) && retry_count < self.context.retry_delay_count)
            }
            Outcome::Written(_) | Outcome::Dropped => false,
        };
        if (is_entering || record.retry.is_some())
            && let Some(OrderedRecord { id, .. }) = self.find_ordered(record, arena)
            && let Some(order) = &mut self.order
        {
            if is_entering { &mut order.entering } else { &mut order.leaving }.insert(id);
        }
    }

    /// Tells `sink` where the record waits, should it fail. Unless it returns `None`, [`Self::finish_settlement`] must
    /// follow. `watermark_ms` is that of the record's partition before it.
    #[inline]
    pub(super) fn begin_settlement<'a>(
        &self,
        (record, outcome): (&TaskRecord<'_>, &Outcome<'_>),
        watermark_ms: Option<i64>,
        arena: &'a Bump,
        sink: &mut impl OutcomeSink,
    ) -> Option<SettlingRecord<'a>> {
        let order = self.order.as_ref()?;
        let failure_kind = if let Outcome::Faulted(failure) = outcome { Some(failure.kind) } else { None };
        if !(failure_kind.is_some() || record.retry.is_some() || self.context.is_order_strict) {
            return None;
        }
        let ordered = self.find_ordered(record, arena)?;
        let follower_topic_index = match order.retries.find_predecessor(ordered.id) {
            _ if failure_kind != Some(Kind::Held) => None,
            Some((_, predecessor)) => Some(predecessor.topic_index),
            // Its predecessor has ended since, so it only has to return.
            None if self.context.retry_delay_count > 0 && self.find_earlier_fault(ordered).is_none() => Some(0),
            None => None,
        };
        let watermark_ms = record.retry.as_ref().and_then(|retry| retry.watermark_ms).or(watermark_ms);
        sink.set_placement(RetryPlacement { follower_topic_index, watermark_ms });
        let ordered = OrderedRecord { key: arena.alloc_slice_copy(ordered.key), id: ordered.id };
        Some(SettlingRecord { ordered, watermark_ms, is_redelivered: record.retry.is_some(), failure_kind })
    }

    /// Notes where the record of [`Self::begin_settlement`] has gone.
    pub(super) fn finish_settlement(
        &mut self,
        settling: SettlingRecord<'_>,
        is_settled: bool,
        sink: &mut impl OutcomeSink,
    ) -> Result<(), StateFailure> {
        let SettlingRecord { ordered: OrderedRecord { key, id }, watermark_ms, is_redelivered, failure_kind } =
            settling;
        let destination = sink.take_destination(failure_kind.is_some());
        let Some(order) = self.order.as_mut().filter(|_| is_settled) else { return Ok(()) };
        order.entering.remove(&id);
        order.leaving.remove(&id);
        let topic_index = if let Some(Destination::RetryTopic(index)) = destination { Some(index) } else { None };
        order.retries.set_entry(id, topic_index.map(|topic_index| RetryEntry { topic_index, watermark_ms }));
        self.update_expiry_limit();
        let is_superseded = failure_kind == Some(Kind::Superseded);
        match destination {
            Some(Destination::FaultTopic) if !is_superseded => {
                self.try_access_open_faults(key, |it| it.insert(id.1, self.context.validator.get_time()))
            }
            None if is_redelivered => self.try_access_open_faults(key, |faults| faults.remove(id.1)),
            // A replayed fault holds its key until its last retry.
            _ => Ok(()),
        }
    }

    /// Takes the notice that the fault of `record` has been discarded. Taking it twice changes nothing.
    pub(super) fn discard_fault(&self, record: &TaskRecord<'_>, arena: &Bump) -> Result<(), StateFailure> {
        let Some(OrderedRecord { key, id: (_, rank) }) = self.find_ordered(record, arena) else { return Ok(()) };
        self.try_access_open_faults(key, |faults| faults.remove(rank))
    }

    /// Keeps the state that the records in retry topics were first read with from expiring.
    pub(crate) fn update_expiry_limit(&mut self) {
        if let Some((state, order)) = self.state.as_mut().zip(self.order.as_ref()) {
            state.expiry_limit_ms = order.retries.get_lowest_watermark().unwrap_or(i64::MAX);
        }
    }

    /// Whether the input is paused until redeliveries have settled: the worker has too many, or replays come first.
    #[inline]
    pub(super) fn awaits_redeliveries(&self) -> bool {
        let Some(order) = &self.order else { return false };
        let count = self.context.indexed_retry_count.get() + order.entering.len();
        let is_full = count >= self.context.max_indexed_retries && !order.is_empty();
        let has_replays = || self.redelivery_cursors.last().is_some_and(|it| it.get_position() < order.replay_end);
        // Until then the redeliveries wait for the input.
        (is_full || has_replays()) && self.read_position >= self.furthest_position.max(order.awaited_input)
    }

    /// Has the input read up to `end` even while it [awaits redeliveries](Self::awaits_redeliveries).
    pub(super) fn await_input(&mut self, end: Offset) {
        self.order.iter_mut().for_each(|order| order.awaited_input = order.awaited_input.max(end));
    }

    /// Compaction may remove an evicted record before it is read again, so that it never settles.
    pub(super) fn forget_removed_records(&mut self) {
        if !self.has_buffered_records() && self.read_position >= self.furthest_position {
            self.order.iter_mut().for_each(|order| order.entering.clear());
        }
    }
}
