//! Reads and checks the columns of a record.

use std::sync::Arc;

use catchment_processors::{Kind, Problem};
use catchment_value::{Arena, Key, Object, Value};

use super::RECORD_KEY;
use super::node::{Node, Outcome, Row};
use crate::nested_types::{DeclaredType, Members, Mismatch};
use crate::types::Type;

pub(crate) struct Column {
    pub key: Key,
    pub declared: DeclaredType,
    pub is_required: bool,
    pub origin: Origin,
    /// What messages call the rows that have it.
    pub stream: Arc<str>,
}

pub(crate) enum Origin {
    /// A field that an earlier step has written, or that nothing declares.
    Field,
    /// A declared field. Another that differs from it only in case is a fault.
    Declared,
    /// A field of the stream's schema in the registry, with the same rule.
    Registered,
    /// A declared field, for which the record's key stands in.
    Key {
        is_composite: bool,
    },
    Computed(Node),
}

/// The declared columns of a stream.
#[derive(Default)]
pub(crate) struct Schema {
    pub columns: Vec<Arc<Column>>,
}

impl Column {
    pub fn is_computed(&self) -> bool {
        matches!(self.origin, Origin::Computed(_))
    }

    /// Gives the value, with no check of its members.
    #[inline(always)]
    pub(super) fn read<'a>(&'a self, row: &Row<'_, 'a>) -> Outcome<'a> {
        let value = match &self.origin {
            Origin::Computed(node) => row.eval(node)?,
            _ => row.record.get_key(&self.key).map_or_else(|| self.read_absent(row), Ok)?,
        };
        self.fit(value, row.arena)
    }

    #[inline(never)]
    fn read_absent<'a>(&'a self, row: &Row<'_, 'a>) -> Outcome<'a> {
        match self.origin {
            Origin::Key { is_composite } => Ok(self.read_key(is_composite, row)),
            Origin::Registered => self.check_spelling(row.record, |_| false, row.arena).map(|()| Value::Null),
            _ => Ok(Value::Null),
        }
    }

    /// A key with no `key_format` is text, which is JSON unless it is the only column and that is a string.
    fn read_key<'a>(&self, is_composite: bool, row: &Row<'_, 'a>) -> Value<'a> {
        let key = match row.message.meta(RECORD_KEY).unwrap_or_default() {
            Value::String(text) if is_composite || !matches!(self.declared.kind, Type::String | Type::Any) => {
                Value::parse_json(row.arena, text).unwrap_or(Value::String(text))
            }
            key => key,
        };
        let member = key.as_object().and_then(|object| object.get_key(&self.key));
        member.unwrap_or(if is_composite && key.as_object().is_some() { Value::Null } else { key })
    }

    #[inline(always)]
    fn fit<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Outcome<'a> {
        if self.takes_unchanged(&value) { Ok(value.copy_by_words()) } else { self.convert(value, arena) }
    }

    /// Whether `value` needs no conversion and no further check.
    #[inline(always)]
    fn takes_unchanged(&self, value: &Value<'_>) -> bool {
        self.declared.kind.takes_unchanged(value) && !(self.is_required && matches!(value, Value::Null))
    }

    #[inline(never)]
    fn convert<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Outcome<'a> {
        match self.declared.kind.fit(value, arena) {
            Some(Value::Null) if self.is_required => Err(self.describe_null(arena)),
            Some(fitted) => Ok(fitted),
            None => Err(self.describe(&Mismatch::from_type(self.declared.kind, value, arena), arena)),
        }
    }

    /// Gives `value` as the column's type, and checks its members too.
    #[inline(always)]
    pub(super) fn check<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Outcome<'a> {
        let fitted = self.fit(value, arena)?;
        if !matches!(self.declared.members, Members::Any) {
            self.declared.check_members(fitted, arena).map_err(|mismatch| self.describe(&mismatch, arena))?;
        }
        Ok(fitted)
    }

    fn check_spelling<'a>(
        &self,
        record: Object<'a>,
        is_declared: impl Fn(&str) -> bool,
        arena: &'a Arena,
    ) -> Outcome<'a, ()> {
        Mismatch::from_spelling(record, &self.key.name, is_declared).map_or(Ok(()), |it| Err(self.describe(&it, arena)))
    }

    #[cold]
    fn describe_null<'a>(&self, arena: &'a Arena) -> &'a Problem<'a> {
        self.describe(&Mismatch { path: String::new(), predicate: "is NOT NULL, but is null or absent".into() }, arena)
    }

    #[cold]
    fn describe<'a>(&self, Mismatch { path, predicate }: &Mismatch, arena: &'a Arena) -> &'a Problem<'a> {
        let what = arena.join(&["`", &self.key.name, path, "` of ", &self.stream, " ", predicate]);
        arena.bump().alloc(Problem::new(Kind::Schema, what))
    }
}

impl Schema {
    /// Checks each column, and returns the values. `add_absent` gets those that are no fields of the record.
    #[inline(always)]
    pub(super) fn read_columns<'a>(
        &'a self,
        row: &Row<'_, 'a>,
        mut add_absent: impl FnMut(&'a Key, Value<'a>),
    ) -> Outcome<'a, &'a [Value<'a>]> {
        let values = row.arena.bump().alloc_slice_fill_copy(self.columns.len(), Value::Null);
        for (column, slot) in self.columns.iter().zip(&mut *values) {
            match row.record.get_key(&column.key).filter(|_| !column.is_computed()) {
                Some(found) if column.takes_unchanged(&found) && matches!(column.declared.members, Members::Any) => {
                    *slot = found.copy_by_words();
                }
                Some(found) => *slot = column.check(found, row.arena)?,
                None => {
                    *slot = self.read_absent(column, row)?;
                    add_absent(&column.key, *slot);
                }
            }
        }
        Ok(values)
    }

    #[inline(never)]
    fn read_absent<'a>(&self, column: &'a Column, row: &Row<'_, 'a>) -> Outcome<'a> {
        let value = match &column.origin {
            Origin::Computed(node) => row.eval(node)?,
            _ => column.read_absent(row)?,
        };
        if value.is_absent() && matches!(column.origin, Origin::Declared | Origin::Key { .. }) {
            let is_declared = |name: &str| self.columns.iter().any(|other| *other.key.name == *name);
            column.check_spelling(row.record, is_declared, row.arena)?;
        }
        column.check(value, row.arena)
    }
}
