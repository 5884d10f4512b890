//! The steps that make several rows of one.

use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;
use catchment_aggregate::FixedWindows;
use catchment_processors::{Context, Flow, ForeignQuery, Kind, Message, Problem, Processor};
use catchment_value::{Arena, Array, Key, Object, Value};

use super::input::to_timestamp;
use super::node::{Labelled, Row};
use super::{RECORD_KEY, Scalar, read_record, replace_message};

/// The fields in which steps pass values that are no columns.
pub(crate) mod fields {
    pub const PREFIX: &str = "sql:";
    pub const WINDOW_START: &str = "sql:window_start";
    pub const WINDOW_END: &str = "sql:window_end";
    pub const RANK: &str = "sql:rank";
    /// In an aggregate's row, the pairs of a rank and a record.
    pub const RANKED_ROWS: &str = "sql:ranked";
    /// The two records of a window join, and in its aggregate's row an array of each.
    pub const SIDES: [&str; 2] = ["sql:left", "sql:right"];
}

/// Gives `record` the bounds of the window of `row`, which an aggregate has written.
fn copy_window<'a>(row: Object<'a>, record: Object<'a>, arena: &'a Arena) -> Object<'a> {
    let get_bound = |name| row.get(name).unwrap_or_default();
    record.set(arena, fields::WINDOW_START, get_bound("window_start")).set(
        arena,
        fields::WINDOW_END,
        get_bound("window_end"),
    )
}

fn iter_elements(value: Option<Value<'_>>) -> impl Iterator<Item = Value<'_>> + Clone {
    value.and_then(Value::as_array).into_iter().flat_map(Array::iter)
}

/// Writes a row for each index of its arrays. A shorter array gives nulls.
pub(crate) struct Unnest {
    pub arrays: Vec<UnnestedArray>,
    /// The field that gets the index, from 1.
    pub ordinal: Option<Key>,
    /// Whether a record with no elements gives one row of nulls.
    pub is_outer: bool,
}

pub(crate) struct UnnestedArray {
    pub array: Arc<Scalar>,
    /// The field that gets each element.
    pub field: Key,
    /// Whether it is a map, whose elements are objects with `key` and `value`.
    pub is_map: bool,
}

impl UnnestedArray {
    fn list_elements<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<&'a [Value<'a>], Problem<'a>> {
        let arena = cx.arena();
        let to_entry = |(key, value)| Value::object(arena, [("key", Value::string(key)), ("value", value)]);
        match self.array.evaluate(message, cx)? {
            Value::Null => Ok(&[]),
            Value::Array(array) if !self.is_map => Ok(array.to_vec(arena).into_bump_slice()),
            Value::Object(map) if self.is_map => {
                Ok(ArenaVec::from_iter_in(map.iter().map(to_entry), arena.bump()).into_bump_slice())
            }
            other => {
                let expected = if self.is_map { "a map" } else { "an array" };
                let what =
                    format_args!("expected {expected}, but found {} in `{}`", other.described(), self.array.text);
                Err(Problem::display(Kind::Mapping, what, arena))
            }
        }
    }
}

impl Processor for Unnest {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (arena, mut rows) = (cx.arena(), ArenaVec::new_in(cx.arena().bump()));
        let record = read_record(message, arena)?;
        let arrays =
            arena.bump().alloc_slice_try_fill_iter(self.arrays.iter().map(|it| it.list_elements(message, cx)))?;
        let element_count = arrays.iter().map(|elements| elements.len()).max().unwrap_or(0);
        for index in 0..element_count.max(self.is_outer.into()) {
            let mut row = record;
            for (array, elements) in self.arrays.iter().zip(&*arrays) {
                row = row.set_key(arena, &array.field, elements.get(index).copied().unwrap_or_default());
            }
            if let Some(ordinal) = &self.ordinal {
                row = row.set_key(arena, ordinal, if index < element_count { (index + 1).into() } else { Value::Null });
            }
            rows.push(message.with_value(arena, row.into()));
            cx.check_limits()?;
        }
        Ok(replace_message(message, rows))
    }
}

/// Writes a row for each window of a record, with its bounds.
pub(crate) struct AssignWindows {
    pub windows: FixedWindows,
    /// In milliseconds.
    pub time: Arc<Scalar>,
}

impl Processor for AssignWindows {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (arena, mut rows) = (cx.arena(), ArenaVec::new_in(cx.arena().bump()));
        let record = read_record(message, arena)?;
        let time_ms = catchment_value::stored::to_epoch_millis(self.time.evaluate(message, cx)?).map_err(|error| {
            Problem::display(Kind::Mapping, format_args!("`{}` is no time: {}", self.time.text, error.0), arena)
        })?;
        let to_value = |time_ms| to_timestamp(time_ms, arena);
        self.windows.visit_windows(time_ms, |start_ms, end_ms| {
            let row = record.set(arena, fields::WINDOW_START, to_value(start_ms));
            rows.push(message.with_value(arena, row.set(arena, fields::WINDOW_END, to_value(end_ms)).into()));
        });
        Ok(replace_message(message, rows))
    }
}

/// Writes the records that an aggregate's row has ranked.
pub(crate) struct ExpandRanks {
    /// Whether the records lack the bounds of their window.
    pub copies_window: bool,
    /// Where a row may have several records: the fields of its key, to which each adds its position.
    pub key_fields: Option<Vec<String>>,
}

impl Processor for ExpandRanks {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (arena, mut rows) = (cx.arena(), ArenaVec::new_in(cx.arena().bump()));
        let row = read_record(message, arena)?;
        for (index, pair) in iter_elements(row.get(fields::RANKED_ROWS)).filter_map(Value::as_array).enumerate() {
            let record = pair.get(1).and_then(Value::as_object).unwrap_or_default();
            let record = record.set(arena, fields::RANK, pair.get(0).unwrap_or_default());
            let record = if self.copies_window { copy_window(row, record, arena) } else { record };
            let mut ranked = message.with_value(arena, record.into());
            if let Some(names) = &self.key_fields {
                let group = names.iter().map(|name| (name.as_str(), row.get(name).unwrap_or_default()));
                ranked.set_meta(
                    arena,
                    RECORD_KEY,
                    Value::object(arena, group.chain([("position", (index + 1).into())])),
                );
            }
            rows.push(ranked);
        }
        Ok(replace_message(message, rows))
    }
}

/// Pairs the records of two sides that an aggregate's row has collected.
pub(crate) struct ExpandPairs {
    /// The fields of the row that hold the join's key. A null one matches nothing.
    pub key_fields: Vec<String>,
    pub condition: Option<Labelled>,
    /// For each side, whether a record with no match is written too.
    pub is_outer: [bool; 2],
}

impl Processor for ExpandPairs {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (arena, mut rows) = (cx.arena(), ArenaVec::new_in(cx.arena().bump()));
        let row = read_record(message, arena)?;
        let [left_records, right_records] = fields::SIDES.map(|side| {
            let records = iter_elements(row.get(side)).filter_map(Value::as_object);
            ArenaVec::from_iter_in(records.map(|record| Value::from(copy_window(row, record, arena))), arena.bump())
        });
        let build_pair = |left, right| {
            Object::with_capacity(arena, 2).set(arena, fields::SIDES[0], left).set(arena, fields::SIDES[1], right)
        };
        let has_key = self.key_fields.iter().all(|name| row.get(name).is_some_and(|part| !part.is_absent()));
        let right_matches = arena.bump().alloc_slice_fill_copy(right_records.len(), false);
        for left in &left_records {
            let row_count = rows.len();
            for (right, is_matched) in right_records.iter().zip(&mut *right_matches).filter(|_| has_key) {
                let pair = Row { record: build_pair(*left, *right), columns: &[], message: *message, cx, arena };
                if self.condition.as_ref().map_or(Ok(Some(true)), |it| pair.truth(it)).map_err(|it| *it)? == Some(true)
                {
                    rows.push(message.with_value(arena, pair.record.into()));
                    *is_matched = true;
                }
                cx.check_limits()?;
            }
            if self.is_outer[0] && rows.len() == row_count {
                rows.push(message.with_value(arena, build_pair(*left, Value::Null).into()));
            }
        }
        for (right, _) in right_records.iter().zip(&*right_matches).filter(|(_, it)| self.is_outer[1] && !**it) {
            rows.push(message.with_value(arena, build_pair(Value::Null, *right).into()));
        }
        Ok(replace_message(message, rows))
    }
}
