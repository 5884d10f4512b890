//! Passes over an input partition, which decide what becomes of a record's faults, retries and replays after a seek.
//!
//! Each seek starts a pass. A fault, retry or replay names the pass that read its record from the input, and is obsolete
//! once a later pass has settled that record again.

use std::collections::BTreeSet;
use std::ops::Range;

use catchment_record::Offset;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pass {
    /// 0 before the first seek.
    pub id: i64,
    pub offsets: Range<Offset>,
    /// Sorted. The records that earlier passes read at these offsets have been removed by compaction or truncation.
    pub removed: Vec<Range<Offset>>,
}

impl Pass {
    /// The first of `passes` after `origin_pass` that reads the same record at `offset`. They must be sorted by id.
    pub fn find_reread<'p>(
        passes: impl Iterator<Item = &'p Self>,
        origin_pass: i64,
        offset: Offset,
    ) -> Option<&'p Self> {
        let is_removed = |Self { removed, .. }: &Self| {
            removed.get(removed.partition_point(|range| range.end <= offset)).is_some_and(|range| range.start <= offset)
        };
        let later = passes.filter(|pass| pass.id > origin_pass);
        later.take_while(|pass| !is_removed(pass)).find(|pass| pass.offsets.contains(&offset))
    }
}

/// The passes of one task.
#[derive(Clone, Debug, Default)]
pub struct PassHistory {
    /// Its offsets end at the high watermark at which it started, since no earlier pass has read further.
    pub current: Pass,
    /// Sorted by id, each with the offsets that it is known to have settled.
    pub recorded: Vec<Pass>,
    /// In a compacted input: the offsets of the current pass at which earlier passes have left a fault or a retry.
    pub failed_offsets: BTreeSet<Offset>,
    /// Those of them that the current pass has found removed. They must be recorded before an offset past them commits.
    pub unrecorded_removals: Vec<Offset>,
}

impl PassHistory {
    /// Notes that the input has no records in `gap`. The task still settles those for which `is_buffered` holds.
    pub(crate) fn add_gap(&mut self, gap: Range<Offset>, is_buffered: impl Fn(Offset) -> bool) {
        for offset in self.failed_offsets.extract_if(gap, |offset| !is_buffered(*offset)) {
            let removed = &mut self.current.removed;
            removed.insert(removed.partition_point(|range| range.end <= offset), offset..offset.next());
            self.unrecorded_removals.push(offset);
        }
    }
}
