//! What all kinds of window share: merging into an entry, and writing its row.

use crate::state_failure::StateFailure;
use catchment_aggregate::{AggregateError, Aggregator};
use catchment_envelope::Kind;
use catchment_formats::to_lenient_json;
use catchment_processors::stateful::{ForwardedRecord, Operator, Partial, Window};
use catchment_processors::wire::WireReader;
use catchment_processors::{Arena, Value};
use catchment_record::{Input, Offset, Record};
use jiff::Timestamp;

use super::trailer::{EarlyRow, Trailer};
use super::{OperatorRun, Refusal, Verdict, add_correction_header};
use crate::sink::OutcomeSink;
use crate::state::row_versions::RowVersion;
use crate::state::timers::{CLOCK_QUEUE, CLOSE_QUEUE, COMMIT_QUEUE, FLUSH_QUEUE, round_up};

/// The corrections of one window are collected for up to this long, so that a backlog of them writes few rows.
const CORRECTION_DELAY_MS: i64 = 1000;

/// The parts of [`Operator::Aggregate`].
#[derive(Clone, Copy)]
pub(super) struct AggregateConfig<'c> {
    pub aggregator: &'c Aggregator,
    pub window: &'c Window,
    field_names: &'c [String],
    group_field_count: usize,
    pub corrections_ms: i64,
    emits_changes: bool,
}

/// What a row says of its window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowKind {
    /// It has no correction header.
    Ordinary,
    Correction(u32),
    /// A tombstone for a session that a correction has replaced.
    Retraction(u32),
    /// A tombstone for an early row of a session.
    EarlyRetraction,
}

impl AggregateConfig<'_> {
    pub fn describe_error(&self, error: &AggregateError) -> Refusal {
        let field = error.function_index.map(|index| format!("`{}`: ", self.field_names[index])).unwrap_or_default();
        Refusal { kind: if error.is_limit { Kind::Limit } else { Kind::Mapping }, what: field + &error.reason }
    }
}

pub(super) fn refuse_expired() -> Refusal {
    let what = "the record's window can no longer be corrected; the step's `corrections` says for how long it can";
    Refusal { kind: Kind::Late, what: what.to_owned() }
}

fn format_time(time_ms: i64, arena: &Arena) -> Value<'_> {
    let time =
        Timestamp::from_millisecond(time_ms).unwrap_or(if time_ms < 0 { Timestamp::MIN } else { Timestamp::MAX });
    Value::string(bumpalo::format!(in arena.bump(), "{}", time).into_bump_str())
}

impl<'r, S: OutcomeSink> OperatorRun<'r, '_, S> {
    pub(super) fn get_aggregate(&self) -> AggregateConfig<'r> {
        let Operator::Aggregate { aggregator, window, field_names, group_field_count, corrections_ms, emits_changes } =
            self.operator
        else {
            unreachable!("only an aggregate's task has windows")
        };
        AggregateConfig {
            aggregator,
            window,
            field_names,
            group_field_count: *group_field_count,
            corrections_ms: *corrections_ms,
            emits_changes: *emits_changes,
        }
    }

    /// A partial whose `first_end_ms` is `i64::MIN` is a correction.
    pub(super) fn add_partial(&mut self, partial: &Partial<'_>) -> Result<Verdict, StateFailure> {
        let Operator::Aggregate { window, .. } = self.operator else {
            return Err(StateFailure::Malformed("a join's batch"));
        };
        match window {
            Window::Fixed(windows) => self.add_to_windows(windows, partial),
            Window::Session { gap_ms } => self.add_to_session(*gap_ms, partial),
            Window::Running { ttl_ms } => self.add_to_group(*ttl_ms, partial),
        }
    }

    pub(super) fn fire_aggregate_timer(&mut self, queue: u8, key: &[u8], arena: &Arena) -> Result<(), S::Error> {
        match self.get_aggregate().window {
            Window::Running { .. } => self.fire_group_timer(queue, key, arena),
            _ if queue == COMMIT_QUEUE => self.write_early_row(key, arena),
            Window::Fixed(_) => self.fire_window_timer(queue, key, arena),
            Window::Session { gap_ms } => self.fire_session_timer(*gap_ms, queue, key, arena),
        }
    }

    /// Whether a correction of a window that ends at `end_ms` comes too late.
    pub(super) fn is_uncorrectable(&self, end_ms: i64) -> bool {
        end_ms <= self.progress.uncorrectable_through_ms
            || (self.get_aggregate().corrections_ms == 0 && end_ms <= self.progress.get_closed_time())
    }

    /// Merges `state` into the entry of `self.key`, and has `edit` make its trailer from the previous one, which is
    /// returned.
    #[inline]
    pub(super) fn merge_into_entry(
        &mut self,
        state: &[u8],
        edit: impl FnOnce(Option<Trailer>) -> Trailer,
    ) -> Result<Result<Option<Trailer>, Refusal>, StateFailure> {
        let config = self.get_aggregate();
        Ok(self.store.update(&self.key, |value| {
            let previous = Trailer::pop_from(value);
            let merged = config.aggregator.merge(value, state);
            (if merged.is_ok() { Some(edit(previous)) } else { previous }).inspect(|trailer| trailer.push_to(value));
            merged.map(|()| previous).map_err(|error| config.describe_error(&error))
        })?)
    }

    /// Schedules the row of the window of `key`: at its end, or soon if that has passed.
    pub(super) fn schedule_row(&mut self, key: &[u8], end_ms: i64) {
        match end_ms <= self.progress.get_closed_time() {
            true => self.store.schedule_timer(
                FLUSH_QUEUE,
                (self.now_ms / CORRECTION_DELAY_MS + 1) * CORRECTION_DELAY_MS,
                key,
            ),
            false => self.store.schedule_timer(CLOSE_QUEUE, end_ms, key),
        }
    }

    /// What becomes of a change to a window that ends at `end_ms`.
    #[inline]
    pub(super) fn choose_early_row(&self, end_ms: i64) -> EarlyRow {
        let is_due = self.get_aggregate().emits_changes && end_ms > self.progress.get_closed_time();
        if is_due { EarlyRow::Pending } else { EarlyRow::None }
    }

    /// Schedules the `early_row` of the entry of `self.key`, unless its `previous` trailer shows that it has a timer.
    #[inline]
    pub(super) fn schedule_early_row(&mut self, early_row: EarlyRow, previous: Option<Trailer>) {
        if early_row == EarlyRow::Pending && previous.is_none_or(|trailer| trailer.early_row != EarlyRow::Pending) {
            self.store.schedule_timer(COMMIT_QUEUE, 0, &self.key);
        }
    }

    /// Writes the row of an open window, unless that has closed or been merged into another since it changed.
    fn write_early_row(&mut self, key: &[u8], arena: &Arena) -> Result<(), S::Error> {
        let entry = self.read_entry(key, arena)?.filter(|(_, trailer)| trailer.early_row == EarlyRow::Pending);
        let Some((state, trailer)) = entry else { return Ok(()) };
        if let Window::Session { .. } = self.get_aggregate().window {
            self.retract_replaced_rows(key, trailer, arena)?;
        }
        let early_row_count = trailer.early_row_count.saturating_add(1);
        let written = Trailer { early_row: EarlyRow::Written, early_row_count, ..trailer };
        self.write_trailer(key, written)?;
        self.write_aggregate_row(key, state, written, RowKind::Ordinary, arena)
    }

    /// Schedules the end of the time in which a window that has just closed can be corrected.
    pub(super) fn schedule_end_of_corrections(&mut self, timer_key: &[u8]) {
        let corrections_ms = self.get_aggregate().corrections_ms;
        self.store.schedule_timer(CLOCK_QUEUE, round_up(self.now_ms + corrections_ms, corrections_ms), timer_key);
    }

    /// A copy of the state of `key`, with its trailer.
    pub(super) fn read_entry<'a>(
        &mut self,
        key: &[u8],
        arena: &'a Arena,
    ) -> Result<Option<(&'a [u8], Trailer)>, StateFailure> {
        let Some(value) = self.store.get(key)? else { return Ok(None) };
        let (state, trailer) = Trailer::split_from(value).ok_or(StateFailure::Malformed("an aggregate"))?;
        Ok(Some((arena.bump().alloc_slice_copy(state), trailer)))
    }

    pub(super) fn write_trailer(&mut self, key: &[u8], trailer: Trailer) -> Result<(), StateFailure> {
        let Ok(()) = self.store.update(key, |value| {
            Trailer::pop_from(value);
            trailer.push_to(value);
            Ok::<_, !>(())
        })?;
        Ok(())
    }

    /// Marks a window that has changed as closed, and writes its row unless its last early row is the same.
    pub(super) fn close_window<'a>(
        &mut self,
        key: &[u8],
        state: &'a [u8],
        trailer: Trailer,
        arena: &'a Arena,
    ) -> Result<(), S::Error>
    where
        'r: 'a,
    {
        let revision = trailer.revision + u32::from(trailer.has_closed);
        let kind = match trailer.early_row {
            _ if trailer.has_closed => Some(RowKind::Correction(revision)),
            EarlyRow::Written => None,
            EarlyRow::None | EarlyRow::Pending => Some(RowKind::Ordinary),
        };
        let replaces_early_row = kind == Some(RowKind::Ordinary) && trailer.early_row_count > 0;
        let early_row_count = trailer.early_row_count.saturating_add(replaces_early_row.into());
        let closed = Trailer {
            revision,
            is_dirty: false,
            has_closed: true,
            early_row: EarlyRow::None,
            early_row_count,
            ..trailer
        };
        self.write_trailer(key, closed)?;
        self.progress.closed_through_ms = self.progress.closed_through_ms.max(trailer.end_ms);
        self.progress.open_window_count -= 1;
        kind.map_or(Ok(()), |kind| self.write_aggregate_row(key, state, closed, kind, arena))
    }

    fn build_row<'a>(&self, values: &[Value<'a>], trailer: Trailer, arena: &'a Arena) -> ForwardedRecord<'a>
    where
        'r: 'a,
    {
        let config = self.get_aggregate();
        let has_window = !matches!(config.window, Window::Running { .. });
        let format_bound = |name, time_ms| has_window.then(|| (name, format_time(time_ms, arena)));
        let (start, end) = (format_bound("window_start", trailer.start_ms), format_bound("window_end", trailer.end_ms));
        let fields = || config.field_names.iter().map(String::as_str).zip(values.iter().copied());
        let key_fields = || fields().take(config.group_field_count).chain(start);
        let row = Value::object(arena, key_fields().chain(end).chain(fields().skip(config.group_field_count)));
        let key = to_lenient_json(Value::object(arena, key_fields()), arena).ok();
        let time_ms = if has_window { trailer.end_ms - 1 } else { self.now_ms };
        // Brokers refuse timestamps in the future, and Kafka has none before 1970.
        let record = Record { key, value: Some(&[]), headers: &[], timestamp: time_ms.min(self.now_ms).max(1) };
        let (topic, offset) = (self.context.get_topic_name(self.task.topic_index), Offset(self.progress.next_sequence));
        let input = Input { topic, partition: self.task.partition, offset, record };
        ForwardedRecord::from_row(input, arena.bump().alloc(row), time_ms)
    }

    pub(super) fn write_aggregate_row<'a>(
        &mut self,
        key: &[u8],
        state: &'a [u8],
        trailer: Trailer,
        kind: RowKind,
        arena: &'a Arena,
    ) -> Result<(), S::Error>
    where
        'r: 'a,
    {
        let config = self.get_aggregate();
        let mut row = match config.aggregator.finish(state, arena) {
            Ok(values) => self.build_row(values, trailer, arena),
            Err(error) => {
                return self.fault_summary(&self.build_row(&[], trailer, arena), &config.describe_error(&error), arena);
            }
        };
        if let RowKind::Correction(number) | RowKind::Retraction(number) = kind {
            row.input.record.headers = add_correction_header(&[], number, arena);
        }
        if let RowKind::Retraction(_) | RowKind::EarlyRetraction = kind {
            row.metadata = ForwardedRecord::encode_retraction(arena);
        }
        // A revision would not do: it starts again when a running aggregate's group expires.
        let is_replacement =
            kind != RowKind::Ordinary || trailer.early_row_count > 0 || matches!(config.window, Window::Running { .. });
        let number = if is_replacement { self.progress.next_sequence + 1 } else { 0 };
        // The start stands in for the entry's id, since a session's row is replaced by that of any with its start.
        let mut group = &key[1..];
        group.take_int().ok_or(StateFailure::Malformed("an aggregate's key"))?;
        row.row_versions = arena.bump().alloc(RowVersion::new(group, trailer.start_ms, number).encode());
        self.write_row(row, arena)
    }

    /// Only records from a partition that was new or abandoned can be refused once they have been merged.
    #[cold]
    pub(super) fn fault_partial<'a>(
        &mut self,
        partial: &Partial<'a>,
        refusal: &Refusal,
        arena: &'a Arena,
    ) -> Result<(), S::Error>
    where
        'r: 'a,
    {
        let values = self.get_aggregate().aggregator.finish(partial.state, arena).unwrap_or_default();
        let trailer = Trailer { start_ms: partial.time_ms, end_ms: partial.first_end_ms, ..Trailer::default() };
        let what = format!("{}. This row is the aggregate of such records", refusal.what);
        self.fault_summary(&self.build_row(values, trailer, arena), &Refusal { what, ..*refusal }, arena)
    }
}
