//! The part of `aggregate` that runs before its repartition. The task that has the state writes the rows.

mod config;

use std::cell::RefCell;
use std::sync::Arc;

use catchment_aggregate::{AggregateError, Aggregator, RowOrder};
use catchment_record::get_partition_for_key;

pub(crate) use self::config::Aggregate;
use crate::stateful::{CORRECTION_HEADER, Effect, Forwarding, MAX_KEY_BYTES, StateAccess, Window, to_key};
use crate::wire::WireWriter;
use crate::{Context, Flow, Kind, Mapping, Message, Problem, Processor, Value};

thread_local! {
    /// The group's key and the partial aggregate of the record.
    static BUFFERS: RefCell<(Vec<u8>, Vec<u8>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

struct Compiled {
    step_index: usize,
    aggregator: Arc<Aggregator>,
    window: Window,
    /// One for each of the aggregator's functions.
    field_names: Vec<String>,
    /// Each with the indices of the fields that take its value. They are distinct, so that each is evaluated once.
    queries: Vec<(Mapping, Vec<usize>)>,
    group_field_count: usize,
    /// Whether a value depends on the order of the records.
    is_ordered: bool,
    /// Whether a late record corrects its windows instead of being a fault.
    corrects_late_records: bool,
}

/// The windows in which a record counts.
struct Assignment {
    first_end_ms: i64,
    last_end_ms: i64,
    is_correction: bool,
}

impl Compiled {
    fn assign_windows(&self, state: &StateAccess<'_>) -> Result<Assignment, Problem<'static>> {
        let (time_ms, watermark_ms) = (state.time_ms.get(), state.watermark_ms);
        let (mut first_end_ms, mut first_open_end_ms, mut last_end_ms) = (i64::MAX, i64::MAX, i64::MAX);
        let mut add_window = |_, end_ms: i64| {
            (first_end_ms, last_end_ms) = (first_end_ms.min(end_ms), end_ms);
            if end_ms > watermark_ms {
                first_open_end_ms = first_open_end_ms.min(end_ms);
            }
        };
        match &self.window {
            Window::Fixed(windows) => windows.visit_windows(time_ms, add_window),
            Window::Session { gap_ms } => add_window(time_ms, time_ms.saturating_add(*gap_ms)),
            Window::Running { .. } => return Ok(Assignment { first_end_ms, last_end_ms, is_correction: false }),
        }
        if state.is_redelivered || (self.corrects_late_records && first_open_end_ms != first_end_ms) {
            Ok(Assignment { first_end_ms, last_end_ms, is_correction: true })
        } else if first_open_end_ms <= last_end_ms {
            Ok(Assignment { first_end_ms: first_open_end_ms, last_end_ms, is_correction: false })
        } else {
            let what = "the watermark of the record's partition had passed the end of its window; \
                        replay it to correct the window, or raise the stream's `max_delay`";
            Err(Problem::new(Kind::Late, what))
        }
    }

    #[cold]
    fn describe_error<'a>(&self, error: &AggregateError, cx: &Context<'a>) -> Problem<'a> {
        let (kind, reason) = (if error.is_limit { Kind::Limit } else { Kind::Mapping }, &error.reason);
        match error.function_index {
            Some(index) => Problem::display(kind, format_args!("`{}`: {reason}", self.field_names[index]), cx.arena()),
            None => Problem::display(kind, reason, cx.arena()),
        }
    }
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (state, arena, input) = (cx.get_state()?, cx.arena(), cx.input());
        if input.record.headers.iter().any(|header| header.name == CORRECTION_HEADER.as_bytes()) {
            let what = "the record corrects a row that this aggregate may have counted, so it would count twice";
            return Err(Problem::new(Kind::Correction, what));
        }
        let values = arena.bump().alloc_slice_fill_copy(self.field_names.len(), Value::Null);
        for (query, field_indices) in &self.queries {
            let result = query.query(message, cx)?;
            field_indices.iter().for_each(|index| values[*index] = result.copy_by_words());
        }

        BUFFERS.with_borrow_mut(|(group, partial)| {
            group.clear();
            for value in &values[..self.group_field_count] {
                group.put_optional(to_key(*value, arena)?);
            }
            if group.len() > MAX_KEY_BYTES {
                return Err(Problem::new(Kind::Limit, "the `by` fields are over the limit of 16 KiB"));
            }
            let time_ms = state.time_ms.get();
            let order = RowOrder {
                time_ms: if time_ms == i64::MIN { input.record.timestamp } else { time_ms },
                partition: input.partition.0,
                offset: input.offset.0,
                topic_hash: if self.is_ordered { hash_topic(input.topic) } else { 0 },
                index: state.get_sequence(&state.effects.borrow()) as u32,
            };
            self.aggregator.encode_row(values, order, arena, partial).map_err(|it| self.describe_error(&it, cx))?;
            let Assignment { first_end_ms, last_end_ms, is_correction } = self.assign_windows(state)?;

            // A record that the task with the state may refuse must reach it whole, so that it can be faulted there.
            let may_be_refused =
                is_correction || !self.aggregator.is_bounded() || matches!(self.window, Window::Session { .. });
            if may_be_refused && state.placement.local_operator != Some(self.step_index) {
                let forwarding = Forwarding { step_index: self.step_index, state_key: group, max_bytes: usize::MAX };
                return state.forward(forwarding, true, message, cx);
            }
            let first_end_ms = if is_correction { i64::MIN } else { first_end_ms };
            let effect = Effect::Aggregate { time_ms, first_end_ms, last_end_ms };
            state.effects.borrow_mut().push(effect, self.step_index, group, |it| it.extend_from_slice(partial));
            cx.allow_dropping_deletes();
            Ok(Flow::Drop)
        })
    }
}

/// It is the same in every process and release.
fn hash_topic(topic: &str) -> u32 {
    get_partition_for_key(topic.as_bytes(), i32::MAX as usize).0 as u32
}
