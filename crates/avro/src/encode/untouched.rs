//! Writes decoded values that no step has assigned in another type, so that each union keeps its branch.

use std::mem;

use catchment_schema::EncodeError;
use catchment_value::{Object, Value};
use foldhash::HashMap;

use super::plan::SourcePlans;
use super::writer::Writer;
use crate::cursor::Cursor;
use crate::scalar::Written;
use crate::schema::{Kind, Node, NodeId, Primitive};
use crate::wire;

impl<'a> Writer<'_, 'a> {
    /// Writes the value of type `source` at `cursor` as `target`.
    pub fn write_untouched(
        &mut self,
        cursor: &mut Cursor<'a>,
        source: NodeId,
        target: NodeId,
        plans: &SourcePlans,
    ) -> Written {
        let (source_schema, schema) = (cursor.schema, self.schema);
        let source = cursor.read_branch(source);
        let from = &source_schema[source];
        let target = self.write_same_branch(from, target);
        let to = &schema[target];
        self.visit_count += 1;
        if plans.equivalence.is_equivalent((source_schema, source), (schema, target)) {
            self.out.extend_from_slice(cursor.skip_value(source));
            return Ok(());
        }
        match (&from.kind, &to.kind) {
            (Kind::Array(source_item), Kind::Array(item)) | (Kind::Map(source_item), Kind::Map(item)) => self
                .write_nested(|writer| {
                    while let Some(count) = cursor.read_block_count() {
                        wire::write_size(count, writer.out);
                        for _ in 0..count {
                            if matches!(to.kind, Kind::Map(_)) {
                                wire::write_bytes(cursor.read_bytes(), writer.out);
                            }
                            writer
                                .write_untouched(cursor, *source_item, *item, plans)
                                .map_err(EncodeError::in_element)?;
                        }
                    }
                    writer.out.push(0);
                    Ok(())
                }),
            (Kind::Record(source_record), Kind::Record(record)) if from.logical.or(to.logical).is_none() => {
                let view = cursor.read_record(&source_schema[*source_record]);
                self.write_nested(|writer| writer.write_view(view, Object::EMPTY, &schema[*record]))
            }
            // As in schema resolution, a date or a time goes into a plain integer as the integer that it was.
            _ if from.is_integer() && to.is_integer() && to.logical.is_none() => {
                self.write_value(cursor.read_base(from), target)
            }
            // Likewise a string goes into `bytes` as its own bytes, not as base64.
            (Kind::Primitive(Primitive::String), _) if from.logical.is_none() && schema.has_plain_bytes(target) => {
                self.write_value(Value::Bytes(cursor.read_bytes()), target)
            }
            _ => self.write_value(cursor.read_value(source, self.arena), target),
        }
    }

    /// If `target` is a union with a version of `source`, writes that branch's index and returns the branch.
    fn write_same_branch(&mut self, source: &Node, target: NodeId) -> NodeId {
        let Kind::Union(branches) = &self.schema[target].kind else { return target };
        let has_same_meaning = |index: &usize| {
            source.is_integer() || source.logical.is_some() == self.schema[branches[*index]].logical.is_some()
        };
        let Some(index) = self.schema.find_same_branch(branches, source).filter(has_same_meaning) else {
            return target;
        };
        wire::write_size(index, self.out);
        branches[index]
    }

    /// Writes `value`, which has replaced the one at `original`. An edit of one item replaces its whole array or map,
    /// so an item counts as untouched if the original has an equal one at its index or key.
    pub fn write_edited(
        &mut self,
        value: Value<'a>,
        mut original: Cursor<'a>,
        source: NodeId,
        target: NodeId,
        plans: &SourcePlans,
    ) -> Written {
        let source = original.read_branch(source);
        let from = &original.schema[source];
        let source_item = match (&from.kind, value) {
            (Kind::Array(item), Value::Array(_)) | (Kind::Map(item), Value::Object(_)) => *item,
            (Kind::Array(_) | Kind::Map(_), _) | (_, Value::Array(_) | Value::Object(_)) => {
                return self.write_value(value, target);
            }
            _ => {
                let previous = { original }.read_value(source, self.arena);
                let is_same = mem::discriminant(&previous) == mem::discriminant(&value)
                    && previous.to_text(self.arena).ok() == value.to_text(self.arena).ok();
                return if is_same {
                    self.write_untouched(&mut original, source, target, plans)
                } else {
                    self.write_value(value, target)
                };
            }
        };
        // An assigned record may replace a map, and is not a version of it.
        let is_record = value.as_object().is_some_and(|object| object.get_encoded().is_some());
        let target = if is_record { target } else { self.write_same_branch(from, target) };
        let write_item = |writer: &mut Self, value, original: Option<&Cursor<'a>>, item| match original {
            Some(original) => writer.write_edited(value, *original, source_item, item, plans),
            None => writer.write_value(value, item),
        };
        let take_item = |cursor: &mut Cursor<'a>| {
            let start = *cursor;
            cursor.skip_value(source_item);
            start
        };
        match (&self.schema[target].kind, value) {
            (&Kind::Array(item), Value::Array(array)) => {
                let mut originals = Vec::new();
                original.for_each_item(|cursor| originals.push(take_item(cursor)));
                self.write_array(array, |writer, index, value| write_item(writer, value, originals.get(index), item))
            }
            (&Kind::Map(item), Value::Object(object)) => {
                let mut originals = HashMap::default();
                original.for_each_item(|cursor| _ = originals.insert(cursor.read_bytes(), take_item(cursor)));
                self.write_map(object, |writer, key, value| {
                    write_item(writer, value, originals.get(key.as_bytes()), item)
                })
            }
            _ => self.write_value(value, target),
        }
    }
}
