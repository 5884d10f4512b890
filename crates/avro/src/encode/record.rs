//! Encodes an object as a record.

use std::ops::Range;

use bumpalo::collections::Vec;
use catchment_schema::EncodeError;
use catchment_value::{FieldEdit, Object, Value};

use super::plan::{FieldSource, RecordPlan, SourcePlans};
use super::writer::{Leniency, Writer};
use crate::cursor::RecordView;
use crate::scalar::{Written, write_plain};
use crate::schema::Record;

/// An edit of a decoded record that concerns a field of the target.
#[derive(Clone, Copy)]
struct TargetEdit<'a> {
    target_index: usize,
    source_index: Option<usize>,
    value: Value<'a>,
}

impl<'a> Writer<'_, 'a> {
    #[inline]
    pub fn write_record(&mut self, object: Object<'a>, record: &Record) -> Written {
        match RecordView::from_object(object) {
            Some(view) => self.write_view(view, object, record),
            None => self.write_members(object, record),
        }
    }

    /// Writes an object that no Avro decoder has produced.
    fn write_members(&mut self, object: Object<'a>, record: &Record) -> Written {
        let names = record.names.as_slice();
        let values = self.arena.bump().alloc_slice_fill_copy(names.len(), Value::Nothing);
        self.visit_count += names.len() + object.len();
        let mut predicted_index = 0;
        object.iter().try_for_each(|(name, value)| {
            let is_predicted = names.get(predicted_index).is_some_and(|predicted| **predicted == *name);
            match if is_predicted { Some(predicted_index) } else { record.names.find_name(name) } {
                Some(index) => (values[index], predicted_index) = (value, index + 1),
                None => self.drop_unknown_field(record, name)?,
            }
            Written::Ok(())
        })?;
        values.iter().enumerate().try_for_each(|(index, value)| self.write_field(value, record, index))
    }

    /// Writes the decoded record `view`, with the edits of `object` over it.
    pub fn write_view(&mut self, view: RecordView<'a>, object: Object<'a>, record: &Record) -> Written {
        let source_plans = self.plans.get_source_plans(view.schema, self.schema);
        let plan = source_plans.get_plan((view.schema, view.record), (self.schema, record));
        let mut edits = Vec::new_in(self.arena.bump());
        let mut unknown_count = plan.unknown_count;
        for FieldEdit { name, index: source_index, value } in object.iter_edits() {
            let is_removal = value.is_marker();
            let target_index = match source_index {
                Some(index) => plan.targets[index],
                None if is_removal => continue,
                None => plan.find_added_field(record, name),
            };
            match target_index {
                Some(target_index) => {
                    if edits.capacity() == 0 {
                        edits.reserve_exact(8);
                    }
                    edits.push(TargetEdit { target_index, source_index, value });
                }
                None if is_removal => unknown_count -= 1,
                None => self.drop_unknown_field(record, name)?,
            }
        }
        if unknown_count > 0 && self.leniency < Leniency::DropUnknownFields {
            let names = view.record.names.as_slice().iter().zip(&plan.targets);
            let mut unknown = names.filter(|(name, target)| {
                target.is_none() && (unknown_count == plan.unknown_count || object.get(name).is_some())
            });
            unknown.try_for_each(|(name, _)| self.drop_unknown_field(record, name))?;
        }

        // A field that was removed and added again has two edits, of which the addition comes first here.
        edits.sort_unstable_by_key(|edit| edit.target_index * 2 + usize::from(edit.source_index.is_some()));
        self.visit_count += edits.len();
        let mut next_index = 0;
        for edit in edits.iter() {
            let index = edit.target_index;
            if index < next_index {
                continue;
            }
            self.write_untouched_fields(view, source_plans, plan, record, next_index..index)?;
            next_index = index + 1;
            match edit.source_index {
                Some(source_index)
                    if view.schema[view.record.fields[source_index].node].has_union_items
                        && !edit.value.is_marker() =>
                {
                    let (original, source) = view.seek_field(source_index);
                    self.write_edited(edit.value, original, source, record.fields[index].node, source_plans)
                        .map_err(|error| error.in_field(record.get_field_name(index)))?;
                }
                _ => self.write_field(&edit.value, record, index)?,
            }
        }
        self.write_untouched_fields(view, source_plans, plan, record, next_index..record.fields.len())
    }

    #[inline(always)]
    fn write_untouched_fields(
        &mut self,
        view: RecordView<'a>,
        source_plans: &SourcePlans,
        plan: &RecordPlan,
        record: &Record,
        mut indices: Range<usize>,
    ) -> Written {
        while !indices.is_empty() {
            let index = indices.start;
            indices.start += match plan.sources[index] {
                FieldSource::Copy { source_index, run_length } => {
                    let count = run_length.min(indices.len());
                    self.out.extend_from_slice(view.get_bytes(source_index..source_index + count));
                    count
                }
                FieldSource::Convert { source_index } => {
                    let (mut cursor, source) = view.seek_field(source_index);
                    self.write_untouched(&mut cursor, source, record.fields[index].node, source_plans)
                        .map_err(|error| error.in_field(record.get_field_name(index)))?;
                    1
                }
                FieldSource::Absent => self.write_default(record, index).map(|()| 1)?,
            };
        }
        Ok(())
    }

    /// A marker as `value` means that the field is missing.
    #[inline(always)]
    fn write_field(&mut self, value: &Value<'a>, record: &Record, index: usize) -> Written {
        let shortcut = record.shortcuts[index];
        if let Some(primitive) = shortcut.primitive.filter(|_| !shortcut.is_logical) {
            let start = self.out.len();
            if let Some(null_tag) = shortcut.null_tag {
                if let Value::Null = value {
                    self.out.push(null_tag);
                    return Ok(());
                }
                self.out.push(null_tag ^ 2);
            }
            if write_plain(value, primitive, self.out) {
                return Ok(());
            }
            self.out.truncate(start);
        }
        if value.is_marker() {
            return self.write_default(record, index);
        }
        self.write_value(*value, record.fields[index].node)
            .map_err(|error| error.in_field(record.get_field_name(index)))
    }

    fn write_default(&mut self, record: &Record, index: usize) -> Written {
        let field = &record.fields[index];
        let reason = match &field.default {
            Ok(bytes) if self.leniency >= Leniency::FillDefaults => {
                self.out.extend_from_slice(bytes);
                return Ok(());
            }
            Ok(_) => "a union's branch must have it",
            Err(reason) => reason,
        };
        let reason = format!("expected {}, but the field is missing and {reason}", self.schema.describe(field.node));
        Err(EncodeError::new(reason).in_field(record.get_field_name(index)))
    }

    /// Fails unless fields that `record` lacks may be dropped.
    fn drop_unknown_field(&self, record: &Record, name: &str) -> Written {
        if self.leniency == Leniency::DropUnknownFields {
            return Ok(());
        }
        let reason = format!(
            "{} has no such field; delete it, add it to the schema, or set `unknown_fields: drop`",
            self.schema[record.node]
        );
        Err(EncodeError::new(reason).in_field(name))
    }
}
