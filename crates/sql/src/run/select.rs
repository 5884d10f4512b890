//! Checks a record's columns, filters it, and computes its new columns and key.

use std::sync::Arc;

use catchment_processors::stateful::CORRECTION_HEADER;
use catchment_processors::{Context, Flow, ForeignQuery, Message, Problem, Processor};
use catchment_value::{Key, Object, Value};

use super::node::{Labelled, Node, Outcome, Row};
use super::{RECORD_KEY, Schema, fields, read_record};
use crate::types::Type;

const TOMBSTONE: &str = "kafka_tombstone";

#[derive(Default)]
pub(crate) struct Select {
    /// Its columns are read and checked first, and expressions find them by their index.
    pub source: Arc<Schema>,
    pub filter: Option<Labelled>,
    pub on_miss: FilterMiss,
    /// Whether an earlier filter may have made the row a tombstone.
    pub takes_deleted_rows: bool,
    pub base: Base,
    /// Each key with its value, or with none to remove it.
    pub assignments: Vec<(Key, Option<Node>)>,
    pub merges: Vec<Merge>,
    pub target: Option<Arc<Schema>>,
    /// The parts of the new record key. One with no expression is that column of the output.
    pub key: Vec<(Key, Option<Node>)>,
    /// Whether a key of one part is an object too.
    pub has_object_key: bool,
    /// Whether a record that has a key keeps it.
    pub is_key_default: bool,
}

/// What the output is before the assignments.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Base {
    #[default]
    Record,
    /// The record, with a field for each column of the source that it lacks.
    CompletedRecord,
    Empty,
}

/// What becomes of a row that the filter does not pass.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum FilterMiss {
    #[default]
    Drop,
    /// It is written as a tombstone, since an earlier row with its key may have passed.
    Delete,
    /// The same, if it is a correction.
    DeleteIfCorrection,
}

/// Copies the fields of a joined record whose columns are not known.
pub(crate) struct Merge {
    pub field: Key,
    pub except: Vec<String>,
    /// Put before a name that the output has already.
    pub prefix: String,
}

impl Select {
    pub fn changes_key(&self) -> bool {
        !self.key.is_empty() && !self.is_key_default
    }

    pub(super) fn describe(&self) -> String {
        let names = self.assignments.iter().filter(|(_, node)| node.is_some()).map(|(key, _)| &*key.name);
        let has_star = self.base == Base::CompletedRecord || !self.merges.is_empty();
        let columns: Vec<_> = has_star.then_some("*").into_iter().chain(names).collect();
        let key: Vec<_> = self.key.iter().map(|(key, _)| &*key.name).collect();
        let parts = [
            (!self.source.columns.is_empty()).then(|| format!("check {} columns", self.source.columns.len())),
            self.filter.as_ref().map(|filter| format!("filter {}", filter.label)),
            (!columns.is_empty()).then(|| format!("select {}", columns.join(", "))),
            (!key.is_empty()).then(|| format!("key by {}", key.join(", "))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    #[inline(always)]
    fn apply<'a>(&'a self, record: Object<'a>, message: &mut Message<'a>, cx: &Context<'a>) -> Outcome<'a, Flow<'a>> {
        let arena = cx.arena();
        let mut output = match self.base {
            Base::Empty => Object::with_capacity(arena, self.assignments.len()),
            _ => record,
        };
        let mut is_changed = self.base == Base::Empty || !self.assignments.is_empty() || !self.merges.is_empty();
        let mut row = Row { record, columns: &[], message: *message, cx, arena };
        row.columns = self.source.read_columns(&row, |key, value| {
            if self.base == Base::CompletedRecord {
                (output, is_changed) = (output.set_key(arena, key, value), true);
            }
        })?;
        if self.takes_deleted_rows && message.meta(TOMBSTONE).and_then(Value::as_bool) == Some(true) {
            return self.delete(&row, output, message);
        }
        if let Some(filter) = &self.filter
            && row.truth(filter)? != Some(true)
        {
            return match self.on_miss {
                FilterMiss::Drop => Ok(Flow::Drop),
                FilterMiss::DeleteIfCorrection if message.meta(CORRECTION_HEADER).is_none() => Ok(Flow::Drop),
                _ => self.delete(&row, output, message),
            };
        }
        for (key, node) in &self.assignments {
            output = output.set_key(arena, key, node.as_ref().map_or(Ok(Value::Delete), |node| row.eval(node))?);
        }
        for merge in &self.merges {
            output = merge.apply(&row, output);
        }
        for column in self.target.iter().flat_map(|target| &target.columns) {
            let value = output.get_key(&column.key).unwrap_or_default();
            let fitted = column.check(value, arena)?;
            // An encoder does not round a decimal, so it would refuse one for a `double` field.
            if column.declared.kind == Type::Double && matches!(value, Value::Decimal(_)) {
                (output, is_changed) = (output.set_key(arena, &column.key, fitted), true);
            }
        }
        if !self.key.is_empty() {
            self.assign_key(&row, output, message)?;
        }
        if is_changed {
            *message = message.with_value(arena, output.into());
        }
        Ok(Flow::Keep)
    }

    /// The columns matter only for a key, so one that the filter was to guard may fail.
    #[inline(never)]
    fn delete<'a>(
        &'a self,
        row: &Row<'_, 'a>,
        mut output: Object<'a>,
        message: &mut Message<'a>,
    ) -> Outcome<'a, Flow<'a>> {
        for (key, node) in &self.assignments {
            output = output.set_key(row.arena, key, node.as_ref().and_then(|it| row.eval(it).ok()).unwrap_or_default());
        }
        if !self.key.is_empty() {
            self.assign_key(row, output, message)?;
        }
        *message = message.with_value(row.arena, output.into());
        message.set_meta(row.arena, TOMBSTONE, true.into());
        Ok(if message.meta(RECORD_KEY).is_none_or(Value::is_absent) { Flow::Drop } else { Flow::Keep })
    }

    #[inline(never)]
    fn assign_key<'a>(&'a self, row: &Row<'_, 'a>, output: Object<'a>, message: &mut Message<'a>) -> Outcome<'a, ()> {
        if self.is_key_default && message.meta(RECORD_KEY).is_some_and(|key| !key.is_absent()) {
            return Ok(());
        }
        let evaluate = |(name, node): &'a (Key, Option<Node>)| match node {
            Some(node) => row.eval(node),
            None => Ok(output.get_key(name).unwrap_or_default()),
        };
        let key = match &self.key[..] {
            [only] if !self.has_object_key => evaluate(only)?,
            parts => {
                let add_part = |key: Object<'a>, part| evaluate(part).map(|it| key.set_key(row.arena, &part.0, it));
                parts.iter().try_fold(Object::with_capacity(row.arena, parts.len()), add_part)?.into()
            }
        };
        message.set_meta(row.arena, RECORD_KEY, key);
        Ok(())
    }
}

impl Merge {
    #[inline(never)]
    fn apply<'a>(&self, row: &Row<'_, 'a>, mut output: Object<'a>) -> Object<'a> {
        let joined = row.record.get_key(&self.field).and_then(Value::as_object).unwrap_or_default();
        for (mut name, value) in joined.iter() {
            if !name.starts_with(fields::PREFIX) && self.except.iter().all(|other| other != name) {
                while output.get(name).is_some() {
                    name = row.arena.join(&[&self.prefix, name]);
                }
                output = output.set(row.arena, name, value);
            }
        }
        output
    }
}

impl Processor for Select {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        self.apply(read_record(message, cx.arena())?, message, cx).map_err(|problem| *problem)
    }
}

/// As a query, it gives the record that all of them make, or [`Value::Delete`].
pub(crate) struct SelectChain(pub Vec<Arc<Select>>);

impl ForeignQuery for SelectChain {
    fn evaluate<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<Value<'a>, Problem<'a>> {
        let mut message = *message;
        for select in &self.0 {
            if let Flow::Drop = select.process(&mut message, cx)? {
                return Ok(Value::Delete);
            }
        }
        Ok(message.json(cx.arena())?)
    }
}
