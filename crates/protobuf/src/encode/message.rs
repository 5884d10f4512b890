//! Writes an object as a message, in the order of field numbers, so that equal keys have equal bytes.

use bumpalo::collections::Vec;
use catchment_schema::{EncodeError, UnknownFields};
use catchment_value::{EncodedRecord, Object, Value};

use super::field::Writer;
use super::field_set::FieldSet;
use super::scalar::EncodeResult;
use crate::decode::runs::{DecodingSchema, MessageView, Run};
use crate::decode::scan::Validator;
use crate::schema::compare::SchemaPair;
use crate::schema::copy_plan::{CopyPlan, Transfer};
use crate::schema::model::Message;
use crate::wire;

const USUAL_EDIT_COUNT: usize = 4;

/// A field's index in the message that is written, and its value.
type Assignment<'a> = (u32, Value<'a>);

impl<'a: 's, 's> Writer<'a, 's> {
    #[inline]
    pub(super) fn write_object(&mut self, message: &Message, object: Object<'a>) -> EncodeResult<()> {
        let mut set_fields = FieldSet::new(message.fields.len(), self.arena);
        match object.get_encoded().and_then(|record| Some((record, MessageView::from_record(record)?))) {
            Some((record, (source, view))) => {
                self.write_view(message, object, record, source, view, &mut set_fields)?
            }
            None => {
                let mut assignments = Vec::with_capacity_in(object.len(), self.arena.bump());
                let mut predicted_index = 0;
                for (name, value) in object.iter() {
                    assignments.extend(self.find_field(message, name, &mut predicted_index)?.map(|it| (it, value)));
                }
                sort_assignments(message, &mut assignments)?;
                self.write_assignments(message, &assignments, &mut set_fields)?;
            }
        }
        if !message.has_constraints() {
            return Ok(());
        }
        check_oneofs(message, &set_fields)?;
        self.write_required_defaults(message, &set_fields)
    }

    /// Copies the runs of `view` that `object` has not edited, and encodes the rest.
    #[inline(always)]
    fn write_view(
        &mut self,
        message: &Message,
        object: Object<'a>,
        record: &EncodedRecord<'a>,
        source: &'a DecodingSchema,
        view: MessageView<'a>,
        set_fields: &mut FieldSet,
    ) -> EncodeResult<()> {
        let schemas = SchemaPair { source: &source.schema.types, target: self.types };
        let create_plan = || schemas.create_copy_plan(view.message, message, self.unknown_fields);
        let plan = view.message.copy_plans.get_or_insert_with((message.unique_id, self.unknown_fields), create_plan);
        let mut edited_fields = FieldSet::new(view.message.fields.len(), self.arena);
        let assignments = self.collect_assignments(message, object, record, view, plan, &mut edited_fields)?;

        let find_copy_target = |run: &Run| match plan.transfers.get(run[0] as usize) {
            Some(&Transfer::Copy(index)) if !edited_fields.contains(run[0]) => Some(index),
            _ => None,
        };
        let (mut unwritten, mut runs) = (&assignments[..], view.runs);
        while let Some(first_run @ &[_, start, mut end]) = runs.split_off_first() {
            let Some(index) = find_copy_target(first_run) else { continue };
            let preceding;
            (preceding, unwritten) = unwritten.split_at(unwritten.iter().take_while(|it| it.0 < index).count());
            self.write_assignments(message, preceding, set_fields)?;
            let next_assigned = unwritten.first().map_or(u32::MAX, |(index, _)| *index);
            while let [run, rest @ ..] = runs
                && run[1] == end
                && find_copy_target(run).is_some_and(|index| index < next_assigned)
            {
                (end, runs) = (run[2], rest);
            }
            self.output.bytes.extend_from_slice(&view.bytes[start as usize..end as usize]);
        }
        if message.has_constraints() {
            view.runs.iter().filter_map(find_copy_target).for_each(|index| set_fields.insert(index));
        }
        self.write_assignments(message, unwritten, set_fields)?;

        if plan.keeps_unknown_fields && view.runs.last().is_some_and(|run| run[0] as usize == plan.transfers.len()) {
            self.copy_unknown_fields(message, source, view, &assignments, set_fields)?;
        }
        Ok(())
    }

    /// The values that cannot be copied, sorted. Adds the source's fields that `object` edits to `edited_fields`.
    #[inline(always)]
    fn collect_assignments(
        &self,
        message: &Message,
        object: Object<'a>,
        record: &EncodedRecord<'a>,
        view: MessageView<'a>,
        plan: &CopyPlan,
        edited_fields: &mut FieldSet,
    ) -> EncodeResult<Vec<'a, Assignment<'a>>> {
        let mut assignments = Vec::with_capacity_in(USUAL_EDIT_COUNT + plan.converted_fields.len(), self.arena.bump());
        let mut predicted_index = plan.first_added_field;
        for edit in object.iter_edits() {
            if let Some(source_index) = edit.index {
                edited_fields.insert(source_index as u32);
            }
            let index = match edit.index.map(|source_index| plan.transfers[source_index]) {
                _ if matches!(edit.value, Value::Delete) => None,
                Some(Transfer::Copy(index) | Transfer::Convert(index)) => Some(index),
                Some(Transfer::Missing) | None => self.find_field(message, edit.name, &mut predicted_index)?,
            };
            if let Some(index) = index {
                assignments.push((index, edit.value));
            }
        }
        if self.unknown_fields == UnknownFields::Fault
            && let Some(index) = plan.missing_fields.iter().find(|index| !edited_fields.contains(**index))
        {
            return Err(create_unknown_field_error(message, &view.message.fields[*index as usize].name));
        }
        for (source_index, index) in plan.converted_fields.iter().filter(|it| !edited_fields.contains(it.0)) {
            assignments.push((*index, record.get_field(*source_index as usize, self.arena)));
        }
        let is_copied = |index: u32| plan.copy_sources[index as usize].is_some_and(|it| !edited_fields.contains(it));
        if let Some((index, _)) = assignments.iter().find(|(index, _)| is_copied(*index)) {
            return Err(create_duplicate_error(message, *index));
        }
        sort_assignments(message, &mut assignments)?;
        Ok(assignments)
    }

    /// `None` if the field is to be dropped. Keys tend to come in the schema's order, which needs no hashing.
    #[inline]
    fn find_field(&self, message: &Message, name: &str, predicted_index: &mut usize) -> EncodeResult<Option<u32>> {
        let is_predicted = message.fields.get(*predicted_index).is_some_and(|field| &*field.name == name);
        match if is_predicted { Some(*predicted_index as u32) } else { message.find_field_index(name) } {
            Some(index) => {
                *predicted_index = index as usize + 1;
                Ok(Some(index))
            }
            None if self.unknown_fields == UnknownFields::Drop => Ok(None),
            None => Err(create_unknown_field_error(message, name)),
        }
    }

    #[inline(always)]
    fn write_assignments(
        &mut self,
        message: &Message,
        assignments: &[Assignment<'a>],
        set_fields: &mut FieldSet,
    ) -> EncodeResult<()> {
        for &(index, value) in assignments {
            if self.write_field(&message.fields[index as usize], value)? {
                set_fields.insert(index);
            }
        }
        Ok(())
    }

    /// `message` may be a version that knows some of these fields. They are then validated, and yield to assignments.
    /// They are dropped if a reader's schema hid them, since no step could have masked or deleted them.
    #[inline(never)]
    fn copy_unknown_fields(
        &mut self,
        message: &Message,
        source: &DecodingSchema,
        view: MessageView<'a>,
        assignments: &[Assignment<'a>],
        set_fields: &mut FieldSet,
    ) -> EncodeResult<()> {
        let validator = Validator::new(self.types, view.bytes);
        for occurrence in view.iter_occurrences(view.find_runs(view.message.fields.len())) {
            let index = message.find_slot(occurrence.number).field_index;
            if let Some(field) = message.fields.get(index as usize) {
                // The source's field of that name has another number, and may have been removed.
                let is_renumbered = view.message.names.find_name(&field.name).is_some();
                if !source.is_writer_schema
                    || is_renumbered
                    || assignments.binary_search_by_key(&index, |it| it.0).is_ok()
                {
                    continue;
                }
                validator.validate_fields(message, occurrence.extent.clone(), self.depth).map_err(|error| {
                    let reason = format!("the input has another type under this field's number: {}", error.reason);
                    EncodeError::new(reason).in_field(&field.name)
                })?;
                set_fields.insert(index);
            }
            self.output.bytes.extend_from_slice(&view.bytes[occurrence.extent]);
        }
        Ok(())
    }

    fn write_required_defaults(&mut self, message: &Message, set_fields: &FieldSet) -> EncodeResult<()> {
        for index in message.required_fields.iter().filter(|index| !set_fields.contains(**index)) {
            let field = &message.fields[*index as usize];
            let Some(payload) = &field.default else {
                let expected = format_args!("{}, which is required", field.kind.describe());
                return Err(EncodeError::mismatch(expected, "no value").in_field(&field.name));
            };
            wire::write_tag(field.number, field.kind.get_wire_type(), self.output.bytes);
            match field.kind.get_wire_type() {
                wire::LENGTH_DELIMITED => self.output.write_length_delimited(payload),
                _ => self.output.bytes.extend_from_slice(payload),
            }
        }
        Ok(())
    }
}

#[inline]
fn sort_assignments(message: &Message, assignments: &mut [Assignment<'_>]) -> EncodeResult<()> {
    if assignments.is_sorted_by(|left, right| left.0 < right.0) {
        return Ok(());
    }
    assignments.sort_unstable_by_key(|(index, _)| *index);
    let duplicates = assignments.windows(2).find(|pair| pair[0].0 == pair[1].0);
    duplicates.map_or(Ok(()), |pair| Err(create_duplicate_error(message, pair[0].0)))
}

fn check_oneofs(message: &Message, set_fields: &FieldSet) -> EncodeResult<()> {
    for oneof in &message.oneofs {
        let set_members = oneof.field_indices.iter().filter(|index| set_fields.contains(**index));
        let mut names = set_members.map(|index| &message.fields[*index as usize].name);
        if let (Some(first), Some(second)) = (names.next(), names.next()) {
            let reason = format!("the oneof `{}` also has `{first}`; delete one of the two fields", oneof.name);
            return Err(EncodeError::new(reason).in_field(second));
        }
    }
    Ok(())
}

#[cold]
fn create_unknown_field_error(message: &Message, name: &str) -> Box<EncodeError> {
    let reason = "has no such field; delete the field, add it to the schema, or set `unknown_fields: drop`";
    EncodeError::new(format!("the message {} {reason}", message.full_name)).in_field(name)
}

#[cold]
fn create_duplicate_error(message: &Message, index: u32) -> Box<EncodeError> {
    let reason = "the object has it under both this name and its lowerCamelCase name; delete one of the two";
    EncodeError::new(reason).in_field(&message.fields[index as usize].name)
}
