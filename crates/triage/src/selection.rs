//! The open faults of one stage that match a filter, up to the offsets at which the command started.

use std::ops::ControlFlow;

use catchment_broker::Broker;
use catchment_control::{ControlTable, ControlTopic};
use catchment_plan::{Role, Stage};
use catchment_record::{FetchedRecord, Topic};

use crate::context::Triage;
use crate::error::Result;
use crate::filter::{FaultFilter, FaultState};
use crate::observer::{Phase, ProgressObserver, ProgressReporter};
use crate::report::Report;
use crate::scanner::{OffsetRanges, ResumableScanner, count_offsets};
use crate::status::FaultStatusIndex;
use crate::summary::{FaultParser, FaultSummary};

const TABLE_FAULT: &str =
    "a replay would not change the table; write the row to its stream again, and discard the fault";

pub(crate) struct Selection<'a> {
    pub broker: &'a dyn Broker,
    pub control: &'a ControlTopic<'a>,
    pub stage: &'a Stage,
    pub filter: &'a FaultFilter,
    pub topic: Topic,
    pub ranges: OffsetRanges,
}

impl Triage<'_> {
    /// Lists the offsets of each fault topic. A topic that is empty or missing gets no selection.
    pub(crate) fn select_faults<'a>(&'a self, filter: &'a FaultFilter) -> Result<Vec<Selection<'a>>> {
        let (broker, mut selections) = (self.broker(), Vec::new());
        for stage in filter.select_stages(self.topology)? {
            let Some(topic) = broker.describe_topic(&stage.fault_topic)? else { continue };
            let ranges = broker.list_offsets(&topic)?;
            selections.push(Selection { broker, control: &self.control, stage, filter, topic, ranges });
        }
        selections.retain(|selection| count_offsets(&selection.ranges) > 0);
        Ok(selections)
    }
}

/// Removes the selections of tables, and counts their open faults as refused.
pub(crate) fn refuse_table_faults(
    selections: &mut Vec<Selection<'_>>,
    table: &ControlTable,
    report: &mut Report,
    observer: &mut dyn ProgressObserver,
) -> Result<()> {
    for selection in selections.extract_if(.., |selection| selection.stage.role == Role::Table) {
        let (name, status) = (&selection.stage.name, selection.read_status(table)?);
        let progress = &mut ProgressReporter::new(observer, Phase::Reading, name);
        selection.open_scanner(&status, selection.ranges.clone()).scan(progress, |fetched, fault| {
            if selection.contains(fetched, fault) {
                report.refused.add(name, TABLE_FAULT, || String::from_utf8_lossy(&fault.id).into_owned());
            }
            ControlFlow::Continue(())
        })?;
    }
    Ok(())
}

impl Selection<'_> {
    pub fn read_status(&self, table: &ControlTable) -> Result<FaultStatusIndex> {
        FaultStatusIndex::read(self.control, table, self.stage, &self.topic)
    }

    #[inline]
    pub fn contains(&self, fetched: &FetchedRecord<'_>, fault: &FaultSummary<'_>) -> bool {
        self.ranges[fetched.source.partition.index()].contains(&fetched.offset)
            && self.filter.matches(&self.topic, fetched, fault)
    }

    /// Returns a scanner of all open faults in `ranges`, whether or not the selection contains them.
    pub fn open_scanner<'s>(&'s self, status: &'s FaultStatusIndex, ranges: OffsetRanges) -> OpenFaultScanner<'s> {
        let scanner = ResumableScanner::for_faults(self.broker, self.stage, &self.topic, ranges);
        OpenFaultScanner { scanner, parser: FaultParser::new(&self.stage.id), status }
    }
}

pub(crate) struct OpenFaultScanner<'s> {
    scanner: ResumableScanner<'s>,
    parser: FaultParser<'s>,
    status: &'s FaultStatusIndex,
}

impl OpenFaultScanner<'_> {
    /// Calls `visit` until it breaks. Returns `false` at the end of the ranges.
    #[inline]
    pub fn scan(
        &mut self,
        progress: &mut ProgressReporter<'_>,
        mut visit: impl FnMut(&FetchedRecord<'_>, &FaultSummary<'_>) -> ControlFlow<()>,
    ) -> Result<bool> {
        self.scanner.scan(progress, |fetched| {
            if self.status.get_row_state((&fetched).into()) == FaultState::Open
                && let Some(fault) = self.parser.parse(fetched.record.value)
                && self.status.rereads.find_pass(&fault.source, fault.get_origin()).is_none()
            {
                return visit(&fetched, &fault);
            }
            ControlFlow::Continue(())
        })
    }
}
