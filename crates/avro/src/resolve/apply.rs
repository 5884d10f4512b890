//! Runs the steps on one value.

use catchment_schema::DecodeError;
use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Value};

use super::compile::explain_missing_field;
use super::{Action, FieldAction, Resolution};
use crate::cursor::{Cursor, RecordView};
use crate::scalar::write_scalar;
use crate::schema::{Kind, Primitive, Record, Schema};
use crate::{validate, wire};

/// Defaults cost no input, so the bytes and fields that resolution produces are limited by the input's length.
const BASE_OUTPUT_LIMIT: usize = 4 << 20;
const OUTPUT_PER_BYTE: usize = 64;

type Applied = Result<(), Box<DecodeError>>;

impl Resolution {
    /// The value at `cursor` in the bytes of `reader`, which is the schema that this was compiled for.
    pub fn apply<'a>(
        &self,
        mut cursor: Cursor<'a>,
        reader: &Schema,
        arena: &'a Arena,
    ) -> Result<&'a [u8], Box<DecodeError>> {
        let output_limit = BASE_OUTPUT_LIMIT + OUTPUT_PER_BYTE * cursor.bytes.len();
        arena.build_unmetered(|out| {
            Resolver { resolution: self, reader, arena, out, output_limit }.apply_step(0, &mut cursor, 0)
        })
    }
}

struct Resolver<'r, 'a> {
    resolution: &'r Resolution,
    reader: &'r Schema,
    arena: &'a Arena,
    out: &'r mut Vec<u8>,
    /// Each field that is produced lowers it by one, since a field may have no bytes.
    output_limit: usize,
}

impl<'a> Resolver<'_, 'a> {
    fn apply_step(&mut self, index: usize, cursor: &mut Cursor<'a>, depth: usize) -> Applied {
        let (step, writer, reader, start) =
            (&self.resolution.steps[index], cursor.schema, self.reader, cursor.position);
        match &step.action {
            Action::Copy => self.out.extend_from_slice(cursor.skip_value(step.writer)),
            Action::CheckAndCopy => {
                validate::skip_scalar(&reader[step.reader], cursor.bytes, start)?;
                self.out.extend_from_slice(cursor.skip_value(step.writer));
            }
            Action::ConvertLogical => {
                let value = cursor.read_value(step.writer, self.arena);
                write_scalar(value, &reader[step.reader], false, self.arena, self.out)
                    .map_err(|error| DecodeError::new(start, format!("in the reader's schema, {}", error.reason)))?;
            }
            Action::PromoteToFloat => self.out.extend((cursor.read_long() as f32).to_le_bytes()),
            Action::PromoteToDouble => {
                let number =
                    Value::as_f64(cursor.read_base(&writer[step.writer])).expect("the writer's type is a number");
                // Avro promotes a float's binary value, not its shortest digits.
                let is_single = matches!(writer[step.writer].kind, Kind::Primitive(Primitive::Float));
                self.out.extend(if is_single { f64::from(number as f32) } else { number }.to_le_bytes());
            }
            Action::MapSymbol(indices) => {
                let unknown_symbol = || {
                    let expected = &reader[step.reader];
                    DecodeError::new(
                        start,
                        format!("in the reader's schema, {expected} lacks the symbol and has no default"),
                    )
                };
                wire::write_size(indices[cursor.read_long() as usize].ok_or_else(unknown_symbol)?, self.out);
            }
            Action::Items(item_step) => {
                while let Some(count) = cursor.read_block_count() {
                    wire::write_size(count, self.out);
                    for _ in 0..count {
                        if matches!(writer[step.writer].kind, Kind::Map(_)) {
                            wire::write_bytes(cursor.read_bytes(), self.out);
                        }
                        with_stack_at(depth, || self.apply_step(*item_step, cursor, depth + 1))
                            .map_err(DecodeError::in_element)?;
                    }
                }
                self.out.push(0);
            }
            Action::ReadBranch(steps) => self.apply_step(steps[cursor.read_long() as usize], cursor, depth)?,
            Action::WriteBranch { branch_index, step } => {
                wire::write_size(*branch_index, self.out);
                self.apply_step(*step, cursor, depth)?;
            }
            Action::Record { writer: writer_id, reader: reader_id, fields } => {
                let (view, record) = (cursor.read_record(&writer[*writer_id]), &reader[*reader_id]);
                self.output_limit = self.output_limit.saturating_sub(fields.len());
                for field in fields {
                    with_stack_at(depth, || self.apply_field(field, view, record, start, depth + 1))?;
                    if self.out.len() >= self.output_limit {
                        let reason = format!("the reader's defaults add too much to {} bytes", cursor.bytes.len());
                        return Err(DecodeError::new(start, reason));
                    }
                }
            }
            Action::Mismatch => return Err(DecodeError::new(start, step.explain_mismatch(writer, reader))),
        }
        Ok(())
    }

    #[inline]
    fn apply_field(
        &mut self,
        action: &FieldAction,
        view: RecordView<'a>,
        reader: &Record,
        start: usize,
        depth: usize,
    ) -> Applied {
        let (result, reader_index) = match *action {
            FieldAction::Copy(ref fields) => {
                self.out.extend_from_slice(view.get_bytes(fields.clone()));
                return Ok(());
            }
            FieldAction::Convert { writer_index, reader_index, step } => {
                (self.apply_step(step, &mut view.seek_field(writer_index).0, depth), reader_index)
            }
            FieldAction::Default { reader_index } => {
                let default = reader.fields[reader_index].default.as_ref();
                let result = default.map(|bytes| self.out.extend_from_slice(bytes));
                (result.map_err(|reason| DecodeError::new(start, explain_missing_field(reason))), reader_index)
            }
        };
        result.map_err(|error| error.in_field(reader.get_field_name(reader_index)))
    }
}
