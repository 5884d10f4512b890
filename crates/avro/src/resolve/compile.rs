//! Compiles the steps for a pair of schemas, each pair of types once.

use std::ops::Range;

use catchment_schema::{EncodeError, SchemaError};
use foldhash::HashMap;

use super::{Action, FieldAction, Resolution, Step};
use crate::equivalence::Equivalence;
use crate::schema::{Kind, Node, NodeId, Primitive, RecordId, Schema};

/// Types match by their unqualified names, so the number of pairs can be quadratic.
const MAX_COMPARISONS: usize = 4_000_000;

impl Resolution {
    /// Returns `None` if the writer's bytes are already those of the reader's schema.
    pub fn compile(writer: &Schema, reader: &Schema) -> Result<Option<Self>, SchemaError> {
        let equivalence = Equivalence::new(writer, reader);
        let (pairs, indices) = Default::default();
        let mut compiler = Compiler { writer, reader, equivalence, pairs, indices, comparison_count: 0 };
        compiler.request_step(writer.root, reader.root);
        let mut steps = Vec::new();
        while let Some(&(writer, reader)) = compiler.pairs.get(steps.len()) {
            steps.push(Step { writer, reader, action: compiler.compile_action(writer, reader) });
            if compiler.comparison_count > MAX_COMPARISONS {
                return Err(SchemaError(format!(
                    "resolving the schemas takes more than {MAX_COMPARISONS} comparisons of types"
                )));
            }
        }
        let resolution = Self { steps };
        resolution
            .check_required_steps(writer, reader)
            .map_err(|error| SchemaError(format!("the reader's schema cannot read the writer's: {error}")))?;
        Ok((!matches!(resolution.steps[0].action, Action::Copy)).then_some(resolution))
    }

    /// Fails for a step that always fails, unless it is within a branch of a writer's union, which may never occur.
    fn check_required_steps(&self, writer: &Schema, reader: &Schema) -> Result<(), Box<EncodeError>> {
        // For each step that was reached: its parent, and the reader's field that it converts, if any.
        let mut parents: Vec<Option<(usize, Option<&str>)>> = vec![None; self.steps.len()];
        let mut pending = vec![0];
        while let Some(index) = pending.pop() {
            let step = &self.steps[index];
            let mut visit = |child: usize, field_name| {
                if child != 0 && parents[child].is_none() {
                    parents[child] = Some((index, field_name));
                    pending.push(child);
                }
            };
            let mut error = None;
            match &step.action {
                Action::Items(child) | Action::WriteBranch { step: child, .. } => visit(*child, None),
                Action::Record { reader: id, fields, .. } => {
                    let record = &reader[*id];
                    for field in fields {
                        match *field {
                            FieldAction::Convert { reader_index, step, .. } => {
                                visit(step, Some(record.get_field_name(reader_index)));
                            }
                            FieldAction::Default { reader_index }
                                if let Err(reason) = record.fields[reader_index].default
                                    && error.is_none() =>
                            {
                                let missing = EncodeError::new(explain_missing_field(reason));
                                error = Some(missing.in_field(record.get_field_name(reader_index)));
                            }
                            _ => {}
                        }
                    }
                }
                Action::ReadBranch(children)
                    if !children.iter().all(|child| matches!(self.steps[*child].action, Action::Mismatch)) => {}
                Action::Mismatch | Action::ReadBranch(_) => {
                    error = Some(EncodeError::new(step.explain_mismatch(writer, reader)))
                }
                _ => {}
            }
            let Some(mut error) = error else { continue };
            let mut child = index;
            while let Some((parent, field_name)) = parents[child] {
                error = match (field_name, &self.steps[parent].action) {
                    (Some(name), _) => error.in_field(name),
                    (None, Action::Items(_)) => error.in_element(),
                    (None, _) => error,
                };
                child = parent;
            }
            return Err(error);
        }
        Ok(())
    }
}

/// `reason` says why the field has no usable default.
pub(super) fn explain_missing_field(reason: &str) -> String {
    format!("the writer's schema lacks it, and in the reader's schema {reason}")
}

impl Step {
    pub(super) fn explain_mismatch(&self, writer: &Schema, reader: &Schema) -> String {
        let (written, expected) = (&writer[self.writer], &reader[self.reader]);
        let has_other_name = written.has_kind_of(expected)
            && expected.name.as_ref().zip(written.name.as_ref()).is_some_and(|(own, other)| !own.accepts(other));
        format!(
            "the writer's schema has {}, but the reader's has {}{}",
            writer.describe(self.writer),
            reader.describe(self.reader),
            if has_other_name { ", which needs the writer's name among its \"aliases\"" } else { "" }
        )
    }
}

struct Compiler<'s> {
    writer: &'s Schema,
    reader: &'s Schema,
    equivalence: Equivalence,
    /// By step index. Those that are not compiled yet are the work list, so nothing recurses.
    pairs: Vec<(NodeId, NodeId)>,
    indices: HashMap<(NodeId, NodeId), usize>,
    comparison_count: usize,
}

impl Compiler<'_> {
    fn request_step(&mut self, writer: NodeId, reader: NodeId) -> usize {
        self.comparison_count += 1;
        *self.indices.entry((writer, reader)).or_insert_with(|| {
            self.pairs.push((writer, reader));
            self.pairs.len() - 1
        })
    }

    fn is_equivalent(&self, writer: NodeId, reader: NodeId) -> bool {
        self.equivalence.is_equivalent((self.writer, writer), (self.reader, reader))
    }

    fn compile_action(&mut self, writer_id: NodeId, reader_id: NodeId) -> Action {
        if self.is_equivalent(writer_id, reader_id) {
            return Action::Copy;
        }
        let (writer_schema, reader_schema) = (self.writer, self.reader);
        let (writer, reader) = (&writer_schema[writer_id], &reader_schema[reader_id]);
        let names_match = reader.name.as_ref().zip(writer.name.as_ref()).is_some_and(|(own, other)| own.accepts(other));
        match (&writer.kind, &reader.kind) {
            (Kind::Union(branches), _) => {
                Action::ReadBranch(branches.iter().map(|branch| self.request_step(*branch, reader_id)).collect())
            }
            (_, Kind::Union(branches)) => {
                self.comparison_count += branches.len();
                let is_promotable = |branch: &NodeId| promote_primitive(writer, &reader_schema[*branch]).is_some();
                match reader_schema
                    .find_same_branch(branches, writer)
                    .or_else(|| branches.iter().position(is_promotable))
                {
                    Some(branch_index) => {
                        Action::WriteBranch { branch_index, step: self.request_step(writer_id, branches[branch_index]) }
                    }
                    None => Action::Mismatch,
                }
            }
            (Kind::Array(item), Kind::Array(other)) | (Kind::Map(item), Kind::Map(other)) => {
                Action::Items(self.request_step(*item, *other))
            }
            (Kind::Enum { symbols, .. }, Kind::Enum { symbols: others, default }) if names_match => {
                self.comparison_count += symbols.as_slice().len();
                Action::MapSymbol(
                    symbols.as_slice().iter().map(|symbol| others.find_name(symbol).or(*default)).collect(),
                )
            }
            (Kind::Fixed(size), Kind::Fixed(other)) if names_match && size == other => choose_copy(writer, reader),
            (Kind::Record(record), Kind::Record(other)) if names_match => match (writer.logical, reader.logical) {
                (None, _) => self.compile_record(*record, *other),
                (Some(_), Some(_)) => Action::Copy,
                // A decimal's record has no slots on the tape, so it resolves only to a record with the same fields.
                (Some(_), None) => match self.compile_record(*record, *other) {
                    Action::Record { fields, .. }
                        if matches!(*fields, [FieldAction::Copy(Range { start: 0, end: 2 })]) =>
                    {
                        Action::Copy
                    }
                    _ => Action::Mismatch,
                },
            },
            _ => promote_primitive(writer, reader).unwrap_or(Action::Mismatch),
        }
    }

    fn compile_record(&mut self, writer_id: RecordId, reader_id: RecordId) -> Action {
        let (writer, reader) = (&self.writer[writer_id], &self.reader[reader_id]);
        let mut fields = Vec::new();
        for (reader_index, field) in reader.fields.iter().enumerate() {
            self.comparison_count += 1 + field.aliases.len();
            let Some(writer_index) = reader.find_source_field(reader_index, writer) else {
                fields.push(FieldAction::Default { reader_index });
                continue;
            };
            let writer_node = writer.fields[writer_index].node;
            if !self.is_equivalent(writer_node, field.node) {
                let step = self.request_step(writer_node, field.node);
                fields.push(FieldAction::Convert { writer_index, reader_index, step });
            } else if let Some(FieldAction::Copy(run)) = fields.last_mut()
                && run.end == writer_index
            {
                run.end += 1;
            } else {
                fields.push(FieldAction::Copy(writer_index..writer_index + 1));
            }
        }
        Action::Record { writer: writer_id, reader: reader_id, fields: fields.into() }
    }
}

fn promote_primitive(writer: &Node, reader: &Node) -> Option<Action> {
    use Primitive::{Bytes, Double, Float, Int, Long, String};
    let (Kind::Primitive(from), Kind::Primitive(to)) = (&writer.kind, &reader.kind) else { return None };
    match (from, to) {
        (Int | Long, Float) => Some(Action::PromoteToFloat),
        (Int | Long | Float, Double) => Some(Action::PromoteToDouble),
        (Int, Long) | (String, Bytes) | (Bytes, String) => Some(choose_copy(writer, reader)),
        _ => (from == to).then(|| choose_copy(writer, reader)),
    }
}

/// The action for two base types that have the same encoding.
fn choose_copy(writer: &Node, reader: &Node) -> Action {
    match writer.logical.zip(reader.logical) {
        Some((own, other)) if own != other => Action::ConvertLogical,
        _ => Action::CheckAndCopy,
    }
}
