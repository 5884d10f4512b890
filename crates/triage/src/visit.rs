//! Reads the details of the faults at given positions, or of those that match a filter.

use std::ops::ControlFlow;

use bumpalo::Bump;
use catchment_plan::Stage;
use catchment_record::FetchedRecord;

use crate::context::Triage;
use crate::details::{DetailsBatch, FaultDetails};
use crate::error::Result;
use crate::fetch::fetch_records;
use crate::filter::{FaultFilter, FaultState};
use crate::index::FaultIndex;
use crate::observer::{Phase, ProgressObserver, ProgressReporter};
use crate::position::RecordPosition;
use crate::scanner::{ResumableScanner, break_if};
use crate::summary::{FaultParser, FaultSummary};

impl Triage<'_> {
    /// Returns the faults at `positions` of the stage's fault topic, in that order, with their states from `index`.
    /// Expired faults are omitted.
    pub fn fetch_details<'a>(
        &self,
        index: &'a FaultIndex,
        stage: &'a Stage,
        positions: &[RecordPosition],
        arena: &'a Bump,
    ) -> Result<Vec<FaultDetails<'a>>> {
        let Some((topic, status)) = index.get_status(stage) else { return Ok(Vec::new()) };
        let (mut batch, mut parser) = (DetailsBatch::new(arena), FaultParser::new(&stage.id));
        fetch_records(self.broker(), Some(stage), topic, positions.iter().copied(), |_, fetched| {
            parser.parse(fetched.record.value).inspect(|fault| batch.add(fetched, fault));
        })?;
        let mut details = batch.into_details(self.broker(), stage, status)?;
        details.sort_by_cached_key(|fault| positions.iter().position(|position| *position == fault.position));
        Ok(details)
    }

    /// Calls `visit` with each fault that matches `filter` and is in one of `states`, until it breaks.
    ///
    /// A record that failed again is visited only at its last attempt, unless `filter` has the id of an earlier one.
    pub fn visit_faults(
        &self,
        filter: &FaultFilter,
        states: &[FaultState],
        observer: &mut dyn ProgressObserver,
        mut visit: impl FnMut(FaultDetails<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let (selections, mut index) = (self.select_faults(filter)?, FaultIndex::new(filter.clone()));
        if states.contains(&FaultState::Replayed) {
            index.refresh(self, observer)?;
        }
        let table = self.control.read_table()?;
        for selection in &selections {
            let (stage, status) = (selection.stage, selection.read_status(&table)?);
            let is_selected = |fetched: &FetchedRecord<'_>, fault: &FaultSummary<'_>| {
                let has_exact_id = || str::from_utf8(&fault.id).is_ok_and(|id| filter.ids.contains(id));
                selection.contains(fetched, fault)
                    && states.contains(&status.get_state(fetched.into(), &fault.source, fault.get_origin()))
                    && (!index.has_failed_again(stage, fetched.into()) || has_exact_id())
            };
            let mut ranges = selection.ranges.clone();
            filter.included.iter().for_each(|faults| faults.narrow_ranges(&selection.topic, &mut ranges));
            let mut scanner = ResumableScanner::for_faults(self.broker(), stage, &selection.topic, ranges);
            let (mut parser, mut arena, mut has_more) = (FaultParser::new(&stage.id), Bump::new(), true);
            while has_more {
                arena.reset();
                let mut batch = DetailsBatch::new(&arena);
                has_more =
                    scanner.scan(&mut ProgressReporter::new(observer, Phase::Reading, &stage.name), |fetched| {
                        if let Some(fault) = parser.parse(fetched.record.value).filter(|it| is_selected(&fetched, it)) {
                            batch.add(&fetched, &fault);
                        }
                        break_if(batch.is_full())
                    })?;
                if batch.into_details(self.broker(), stage, &status)?.into_iter().try_for_each(&mut visit).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
