//! How the fields of a decoded record map to those of an output's record, cached for each pair of record types.

use catchment_schema::AppendOnlyList;

use crate::equivalence::Equivalence;
use crate::schema::{NodeId, Record, Schema};

const BUCKET_COUNT: usize = 32;
/// Up to this many added fields, a scan is quicker than hashing.
const MAX_SCANNED_FIELDS: usize = 16;

/// The plans of one encoder, by the id of the source schema.
#[derive(Debug, Default)]
pub(super) struct PlanCache(Box<[AppendOnlyList<u64, SourcePlans>; BUCKET_COUNT]>);

impl PlanCache {
    #[inline]
    pub fn get_source_plans(&self, source: &Schema, target: &Schema) -> &SourcePlans {
        self.0[source.id as usize % BUCKET_COUNT].get_or_insert_with(source.id, || SourcePlans {
            equivalence: Equivalence::new(source, target),
            records: source.records.iter().map(|_| AppendOnlyList::default()).collect(),
        })
    }
}

#[derive(Debug)]
pub(super) struct SourcePlans {
    pub equivalence: Equivalence,
    /// By the source's record id, and then by the target's.
    records: Box<[AppendOnlyList<u64, RecordPlan>]>,
}

impl SourcePlans {
    #[inline]
    pub fn get_plan(&self, source: (&Schema, &Record), target: (&Schema, &Record)) -> &RecordPlan {
        let is_equivalent = |own, other| self.equivalence.is_equivalent((source.0, own), (target.0, other));
        self.records[source.1.id.0]
            .get_or_insert_with(target.1.id.0 as u64, || RecordPlan::new(source.1, target.1, is_equivalent))
    }
}

#[derive(Debug)]
pub(super) struct RecordPlan {
    /// By target index.
    pub sources: Box<[FieldSource]>,
    /// The target index by source index.
    pub targets: Box<[Option<usize>]>,
    /// The number of source fields that the target lacks.
    pub unknown_count: usize,
    /// The indices of the target fields that the source lacks.
    absent_indices: Box<[usize]>,
}

/// Where a target field comes from, unless it has been edited.
#[derive(Clone, Copy, Debug)]
pub(super) enum FieldSource {
    /// It starts `run_length` fields that have the same order and bytes in both records.
    Copy {
        source_index: usize,
        run_length: usize,
    },
    Convert {
        source_index: usize,
    },
    Absent,
}

impl RecordPlan {
    fn new(source: &Record, target: &Record, is_equivalent: impl Fn(NodeId, NodeId) -> bool) -> Self {
        let mut sources: Box<[_]> = vec![FieldSource::Absent; target.fields.len()].into();
        let mut targets: Box<[_]> = vec![None; source.fields.len()].into();
        for (index, field) in target.fields.iter().enumerate().rev() {
            // If two fields have the same alias, only one of them can receive the source field's edits.
            let source_index = target.find_source_field(index, source).filter(|found| targets[*found].is_none());
            let Some(source_index) = source_index else { continue };
            targets[source_index] = Some(index);
            sources[index] = match sources.get(index + 1) {
                _ if !is_equivalent(source.fields[source_index].node, field.node) => {
                    FieldSource::Convert { source_index }
                }
                Some(&FieldSource::Copy { source_index: next, run_length }) if next == source_index + 1 => {
                    FieldSource::Copy { source_index, run_length: run_length + 1 }
                }
                _ => FieldSource::Copy { source_index, run_length: 1 },
            };
        }
        let unknown_count = targets.iter().filter(|target| target.is_none()).count();
        let absent_indices =
            (0..sources.len()).filter(|index| matches!(sources[*index], FieldSource::Absent)).collect();
        Self { sources, targets, unknown_count, absent_indices }
    }

    /// The index in `target` of a field that a step has added.
    #[inline]
    pub fn find_added_field(&self, target: &Record, name: &str) -> Option<usize> {
        let mut scanned = self.absent_indices.iter().copied().take(MAX_SCANNED_FIELDS);
        scanned.find(|index| target.get_field_name(*index) == name).or_else(|| target.names.find_name(name))
    }
}
