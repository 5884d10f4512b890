//! Chooses the branch of a union for an assigned value.

use std::mem;

use catchment_schema::EncodeError;
use catchment_value::Value;

use super::writer::{Leniency, Writer};
use crate::cursor::RecordView;
use crate::scalar::{Fit, Written, get_fit};
use crate::schema::{Kind, NodeId, Primitive};
use crate::wire;

/// An attempt that failed, with the number of bytes that it had written.
type Failure = (usize, Box<EncodeError>);

impl<'a> Writer<'_, 'a> {
    /// Takes the first branch that holds `value` exactly, and failing that the first at each further [`Leniency`].
    /// A decoded record prefers the branch with its own name.
    pub fn write_union(&mut self, value: Value<'a>, union: NodeId, branches: &[NodeId]) -> Written {
        let schema = self.schema;
        let fits = branches.iter().map(|branch| get_fit(value, &schema[*branch])).enumerate();
        let candidates = fits.filter(|(_, fit)| *fit != Fit::None);
        let mut first_candidates = candidates.clone();
        match (first_candidates.next(), first_candidates.next()) {
            (None, _) => return Err(EncodeError::mismatch(schema.describe(union), value.described())),
            (Some((index, _)), None) => return self.write_branch(value, branches, index),
            _ => {}
        }

        let view = value.as_object().and_then(RecordView::from_object);
        let own_index = view.and_then(|view| schema.find_same_branch(branches, &view.schema[view.record.node]));
        let mut closest = None;
        if let Some(index) = own_index {
            let Some((_, error)) = self.attempt_branch(value, branches, index, self.leniency)? else { return Ok(()) };
            closest = Some((usize::MAX, error));
        }

        let is_primitive =
            |branch: &NodeId, expected| matches!(schema[*branch].kind, Kind::Primitive(own) if own == expected);
        let is_container = matches!(value, Value::Array(_) | Value::Object(_));
        let max_leniency = if is_container { self.leniency } else { self.leniency.min(Leniency::ConvertScalars) };
        let levels = [Leniency::Exact, Leniency::ConvertScalars, Leniency::FillDefaults, Leniency::DropUnknownFields];
        for leniency in levels.into_iter().filter(|leniency| *leniency <= max_leniency) {
            for (index, fit) in candidates.clone() {
                let is_skipped = match leniency {
                    Leniency::Exact => fit == Fit::Converted,
                    // A number that fits no numeric branch must not silently become a date or a time.
                    _ if value.is_number()
                        && schema[branches[index]].is_integer()
                        && schema[branches[index]].logical.is_some() =>
                    {
                        true
                    }
                    // A number that has to be rounded loses less as a double.
                    _ => {
                        is_primitive(&branches[index], Primitive::Float)
                            && branches.iter().any(|branch| is_primitive(branch, Primitive::Double))
                    }
                };
                if is_skipped || Some(index) == own_index {
                    continue;
                }
                let Some(failure) = self.attempt_branch(value, branches, index, leniency)? else { return Ok(()) };
                if leniency == max_leniency && closest.as_ref().is_none_or(|(length, _)| failure.0 > *length) {
                    closest = Some(failure);
                }
            }
        }
        Err(match closest {
            Some((_, error)) if is_container => error,
            _ => EncodeError::mismatch(
                schema.describe(union),
                format_args!("{} that no branch holds", value.described()),
            ),
        })
    }

    #[inline]
    fn write_branch(&mut self, value: Value<'a>, branches: &[NodeId], index: usize) -> Written {
        wire::write_size(index, self.out);
        self.write_value(value, branches[index])
    }

    /// Returns `None` if the branch was written, and an error if no other branch may be attempted.
    fn attempt_branch(
        &mut self,
        value: Value<'a>,
        branches: &[NodeId],
        index: usize,
        leniency: Leniency,
    ) -> Result<Option<Failure>, Box<EncodeError>> {
        let (start, outer_leniency) = (self.out.len(), mem::replace(&mut self.leniency, leniency));
        let result = self.write_branch(value, branches, index);
        self.leniency = outer_leniency;
        let Err(error) = result else { return Ok(None) };
        let end = self.out.len();
        self.peak_length = self.peak_length.max(end);
        self.out.truncate(start);
        self.check_visit_count()?;
        Ok(Some((end - start, error)))
    }
}
