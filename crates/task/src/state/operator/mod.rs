//! The task of an `aggregate` or a `join`: it takes batches and timers, and runs the following steps on its rows.

mod aggregate;
mod fixed;
mod join;
mod running;
mod sessions;
mod trailer;

use std::cell::RefCell;

use crate::state_failure::StateFailure;
use catchment_envelope::Kind;
use catchment_processors::stateful::{
    CORRECTION_HEADER, Dataflow, Effect, Effects, ForwardedRecord, Operator, Partial, Position, StateReader,
    StateSession, StoredEntry,
};
use catchment_processors::{Arena, Destination, Failure, Outcome};
use catchment_record::{Header, Input, Offset, TopicPartition};
use catchment_state::StateStore;

pub(super) use self::join::{StoredRecord, parse_page_key};
pub(super) use self::trailer::Trailer;
use super::progress::Progress;
use super::row_versions;
use super::session::parse_forwarded;
use super::timers::{CLOCK_QUEUE, CLOSE_QUEUE, COMMIT_QUEUE, EXPIRY_QUEUE, FLUSH_QUEUE};
use crate::context::TaskContext;
use crate::exchange::batch::BatchEntry;
use crate::sink::{OutcomeSink, RecordRole, Settlement, TaskRecord};

/// The arena is reset once it holds this much, so that it stays in the CPU cache.
const MAX_ARENA_BYTES: usize = 32 << 10;

/// Why an operator does not take a record. Its state is then as it was.
pub(super) struct Refusal {
    kind: Kind,
    what: String,
}

type Verdict = Result<(), Refusal>;

/// The steps that run in an operator's task keep no state of their own.
struct NoStores;

impl StateReader for NoStores {
    fn read_entry<'a>(&self, _: usize, _: &[u8], _: &'a Arena) -> Option<StoredEntry<'a>> {
        unreachable!("a keyed step after an operator has a repartition of its own")
    }
}

/// How far the time of a row may lie behind the watermark at which it is written.
pub(super) fn get_row_delay(operator: &Operator) -> i64 {
    match operator {
        Operator::Aggregate { .. } => 0,
        Operator::Join { before_ms, after_ms, .. } => join::get_max_release_delay(before_ms + after_ms),
    }
}

/// An operator with all that it works on.
pub struct OperatorRun<'r, 'v, S> {
    pub(super) context: &'r TaskContext<'v>,
    pub(super) task: TopicPartition,
    pub(super) step_index: usize,
    pub(super) operator: &'r Operator,
    pub(super) store: &'r mut StateStore,
    pub(super) progress: &'r mut Progress,
    pub(super) closing_ms: i64,
    pub(super) now_ms: i64,
    pub(super) effects: &'r RefCell<Effects>,
    pub(super) sink: &'r mut S,
    /// Buffers: the key of the entry that is being updated, and the windows of a record.
    pub(super) key: Vec<u8>,
    pub(super) window_bounds: Vec<(i64, i64)>,
}

fn reset_if_large(arena: &mut Arena) {
    if arena.used_bytes() > MAX_ARENA_BYTES {
        arena.reset();
    }
}

fn add_correction_header<'a>(headers: &[Header<'a>], number: u32, arena: &'a Arena) -> &'a [Header<'a>] {
    let value = Some(&*arena.bump().alloc_slice_copy(number.to_string().as_bytes()));
    arena.bump().alloc_slice_copy(&[headers, &[Header { name: CORRECTION_HEADER.as_bytes(), value }]].concat())
}

impl<'r, S: OutcomeSink> OperatorRun<'r, '_, S> {
    fn get_dataflow(&self) -> &'r Dataflow {
        self.context.get_dataflow()
    }

    fn is_right_record(&self, record: &ForwardedRecord<'_>) -> bool {
        matches!(self.operator, Operator::Join { right_topic, .. } if right_topic == record.input.topic)
    }

    fn is_full(&self) -> bool {
        self.sink.is_full() || self.store.is_transaction_full()
    }

    /// Returns `false` if the transaction filled up before all due timers had fired.
    pub fn fire_timers(&mut self, is_draining: bool, arena: &mut Arena) -> Result<bool, S::Error> {
        let (flush_ms, mut key) = (if is_draining { i64::MAX } else { self.now_ms }, Vec::new());
        let queues = [
            (CLOSE_QUEUE, self.closing_ms),
            (FLUSH_QUEUE, flush_ms),
            (CLOCK_QUEUE, self.now_ms),
            (EXPIRY_QUEUE, self.progress.strict_ms),
        ];
        for (queue, through_ms) in queues {
            while self.store.get_next_timer(queue)?.is_some_and(|time_ms| time_ms <= through_ms) {
                if self.is_full() {
                    return Ok(false);
                }
                self.store.pop_timer(queue, through_ms, &mut key)?;
                reset_if_large(arena);
                match self.operator {
                    Operator::Aggregate { .. } => self.fire_aggregate_timer(queue, &key, arena)?,
                    Operator::Join { .. } => self.fire_join_timer(queue, &key, arena)?,
                }
            }
        }
        Ok(true)
    }

    /// Writes the row of each changed group of an aggregate that emits changes.
    pub fn write_changed_rows(&mut self, arena: &mut Arena) -> Result<(), S::Error> {
        let mut key = Vec::new();
        while self.store.pop_timer(COMMIT_QUEUE, i64::MAX, &mut key)?.is_some() {
            reset_if_large(arena);
            self.fire_aggregate_timer(COMMIT_QUEUE, &key, arena)?;
        }
        Ok(())
    }

    /// Continues with the batch at `offset`. Returns `false` if the transaction filled up before its end.
    pub fn process_batch(&mut self, offset: Offset, batch: &[u8], arena: &mut Arena) -> Result<bool, S::Error> {
        let malformed = || StateFailure::Malformed("a batch of a repartition topic");
        let cursor = if self.progress.batch_offset == offset.0 { self.progress.batch_cursor as usize } else { 0 };
        let mut input = batch.get(cursor..).ok_or_else(malformed)?;
        while !input.is_empty() {
            if self.is_full() {
                (self.progress.batch_offset, self.progress.batch_cursor) =
                    (offset.0, (batch.len() - input.len()) as i64);
                return Ok(false);
            }
            reset_if_large(arena);
            match BatchEntry::read_from(&mut input).ok_or_else(malformed)? {
                BatchEntry::Frontier { topic, partition_index, frontier } => {
                    self.progress.upstream.update(topic, partition_index, frontier);
                }
                BatchEntry::Replacement(versions) => row_versions::record_passed_row(self.store, versions)?,
                BatchEntry::Partial(partial) => {
                    if let Err(refusal) = self.add_partial(&partial)? {
                        self.fault_partial(&partial, &refusal, arena)?;
                    }
                }
                BatchEntry::Record(bytes) => {
                    let forwarded = ForwardedRecord::read_from(bytes, arena.bump()).ok_or_else(malformed)?;
                    let forwarded = &*arena.bump().alloc(forwarded);
                    let outcome = self.consume_record(forwarded, Some(bytes), arena)?;
                    let record = self.build_task_record(forwarded, &outcome, arena);
                    let is_row = self.get_dataflow().takes_rows(self.step_index) && !self.is_right_record(forwarded);
                    let role = if is_row { RecordRole::Row } else { RecordRole::BatchEntry };
                    self.settle_versioned(role, (&record, self.get_row_versions(forwarded)), &outcome, arena)?;
                }
            }
        }
        Ok(true)
    }

    /// Settles a record that has been retried or replayed, or that something else has written to the topic.
    pub fn process_single<'a>(&mut self, record: &TaskRecord<'a>, arena: &'a Arena) -> Result<(), S::Error>
    where
        'r: 'a,
    {
        let parsed = parse_forwarded(self.get_dataflow(), self.step_index, record, arena);
        let versioned = (record, parsed.as_ref().map_or_default(|forwarded| self.get_row_versions(forwarded)));
        let known_outcome = row_versions::check_redelivered_row(self.store, versioned, self.context, arena.bump())?;
        let outcome = match (parsed, known_outcome) {
            (Err(failure), _) => Outcome::Faulted(failure),
            (_, Some(outcome)) => outcome,
            (Ok(forwarded), None) => {
                let forwarded = &*arena.bump().alloc(ForwardedRecord { is_redelivered: true, ..*forwarded });
                if forwarded.position == Position::AfterStep {
                    let outcome = self.run_row_steps(forwarded, arena);
                    return self.settle_row(RecordRole::BatchEntry, versioned, &outcome, arena);
                }
                self.consume_record(forwarded, None, arena)?
            }
        };
        self.settle_versioned(RecordRole::BatchEntry, versioned, &outcome, arena).map(drop)
    }

    /// An aggregate refuses the corrections of an earlier operator's rows, so nothing replaces a row that it takes.
    fn get_row_versions<'a>(&self, forwarded: &ForwardedRecord<'a>) -> &'a [u8] {
        match (self.operator, forwarded.position) {
            (Operator::Aggregate { .. }, Position::AtStep) => &[],
            _ => forwarded.row_versions,
        }
    }

    fn settle_versioned<'a>(
        &mut self,
        role: RecordRole,
        (record, versions): (&TaskRecord<'a>, &[u8]),
        outcome: &Outcome<'a>,
        arena: &'a Arena,
    ) -> Result<Settlement, S::Error> {
        let settlement = self.sink.settle_as(role, record, outcome, arena.bump())?;
        row_versions::record_settled_row(self.store, versions, (outcome, settlement), self.now_ms)?;
        Ok(settlement)
    }

    fn run_segment<'a>(&self, forwarded: &'a ForwardedRecord<'a>, arena: &'a Arena) -> Outcome<'a>
    where
        'r: 'a,
    {
        let (context, segment) = (self.context, self.get_dataflow().get_segment(self.step_index, forwarded.position));
        self.effects.borrow_mut().clear();
        let session = arena.bump().alloc(StateSession::new(segment, &NoStores, self.effects, self.now_ms));
        session.resume(forwarded);
        match context.is_dry_run {
            true => context.pipeline.dry_run_with_state(&forwarded.input, arena, &*context.validator, Some(session)),
            false => context.pipeline.process_with_state(&forwarded.input, arena, &*context.validator, session),
        }
    }

    /// Adds a record to the state. `encoded` is `forwarded` as its batch has it.
    fn consume_record<'a>(
        &mut self,
        forwarded: &'a ForwardedRecord<'a>,
        encoded: Option<&[u8]>,
        arena: &'a Arena,
    ) -> Result<Outcome<'a>, S::Error>
    where
        'r: 'a,
    {
        let verdict = match self.operator {
            Operator::Join { .. } => self.join_record(forwarded, encoded, arena)?,
            Operator::Aggregate { .. } => {
                let (outcome, effects) = (self.run_segment(forwarded, arena), self.effects.borrow());
                let Some((Effect::Aggregate { time_ms, first_end_ms, .. }, _, group, state)) = effects.iter().next()
                else {
                    return Ok(outcome);
                };
                match group == forwarded.state_key {
                    true => self.add_partial(&Partial { time_ms, first_end_ms, group, state })?,
                    false => Err(Refusal {
                        kind: Kind::Mapping,
                        what: "the record's `by` fields have changed since they chose its partition".to_owned(),
                    }),
                }
            }
        };
        Ok(verdict.map_or_else(|it| Outcome::Faulted(self.describe_refusal(&it, arena)), |()| Outcome::Written(&[])))
    }

    fn describe_refusal<'a>(&self, refusal: &Refusal, arena: &'a Arena) -> Failure<'a>
    where
        'r: 'a,
    {
        self.get_dataflow().steps[self.step_index].make_failure(refusal.kind, arena.bump().alloc_str(&refusal.what))
    }

    /// A row or an entry has no offset, so a number of the task takes that place in its fault.
    fn build_task_record<'a>(
        &mut self,
        forwarded: &ForwardedRecord<'a>,
        outcome: &Outcome<'_>,
        arena: &'a Arena,
    ) -> TaskRecord<'a>
    where
        'r: 'a,
    {
        let record =
            if let Outcome::Faulted(_) = outcome { forwarded.to_record(arena) } else { forwarded.input.record };
        let (topic, offset) =
            (self.context.get_topic_name(self.task.topic_index), Offset(self.progress.take_sequence()));
        let input = Input { topic, partition: self.task.partition, offset, record };
        TaskRecord { source: self.task, offset, input, retry: None }
    }

    /// Runs the steps after the operator. Every refusal that can be predicted is a failure here.
    fn run_row_steps<'a>(&self, row: &'a ForwardedRecord<'a>, arena: &'a Arena) -> Outcome<'a>
    where
        'r: 'a,
    {
        let (context, outcome) = (self.context, self.run_segment(row, arena));
        let refusal = match outcome {
            Outcome::Written(outputs) => {
                outputs.iter().find_map(|output| context.validator.refusal(&row.input, output, arena.bump()))
            }
            Outcome::Dropped => {
                let exchange = &mut *context.exchange.borrow_mut();
                exchange.find_refusal(self.get_dataflow(), &self.effects.borrow(), self.now_ms, arena)
            }
            _ => None,
        };
        refusal.map_or(outcome, Outcome::Faulted)
    }

    fn settle_row<'a>(
        &mut self,
        role: RecordRole,
        (record, versions): (&TaskRecord<'a>, &[u8]),
        outcome: &Outcome<'a>,
        arena: &'a Arena,
    ) -> Result<(), S::Error> {
        let (dataflow, effects) = (self.get_dataflow(), self.effects.borrow());
        let is_forwarded = matches!(outcome, Outcome::Dropped) && !effects.is_empty();
        let (role, outcome) = if is_forwarded { (RecordRole::Row, &Outcome::Written(&[])) } else { (role, outcome) };
        if self.settle_versioned(role, (record, versions), outcome, arena)? == Settlement::Succeeded {
            let exchange = &mut *self.context.exchange.borrow_mut();
            exchange.send_effects(dataflow, &effects, self.now_ms, arena, self.sink)?;
            if row_versions::is_replacement(versions) {
                exchange.announce_replacement(dataflow, (&effects, versions), self.now_ms, self.sink)?;
            }
        }
        Ok(())
    }

    fn write_row<'a>(&mut self, row: ForwardedRecord<'a>, arena: &'a Arena) -> Result<(), S::Error>
    where
        'r: 'a,
    {
        let row = &*arena.bump().alloc(row);
        let rejection = self.context.find_rejection((self.task, Offset(self.progress.next_sequence)), arena.bump());
        let outcome = rejection.map_or_else(|| self.run_row_steps(row, arena), Outcome::Faulted);
        let record = self.build_task_record(row, &outcome, arena);
        self.settle_row(RecordRole::Row, (&record, row.row_versions), &outcome, arena)
    }

    /// Faults something that is no record, and so cannot resume. `row` shows what it was.
    #[cold]
    fn fault_summary<'a>(
        &mut self,
        row: &ForwardedRecord<'a>,
        refusal: &Refusal,
        arena: &'a Arena,
    ) -> Result<(), S::Error>
    where
        'r: 'a,
    {
        let outcome = Outcome::Faulted(self.describe_refusal(refusal, arena));
        let mut record = self.build_task_record(row, &outcome, arena);
        record.input.record.headers = &[];
        self.sink.settle_as(RecordRole::Row, &record, &outcome, arena.bump()).map(drop)
    }
}
