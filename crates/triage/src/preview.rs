//! The dry run of a replay of dead letters. Their consumer cannot be run, so it only counts what would be sent.

use bumpalo::Bump;
use catchment_plan::DeadLetterTopic;
use catchment_processors::Arena;
use catchment_record::{Topic, now_ms};

use crate::context::Triage;
use crate::dead_letters::REPLAY_NOTICE;
use crate::error::Result;
use crate::filter::FaultFilter;
use crate::mapping::MappedRecord;
use crate::observer::{Phase, ProgressObserver, ProgressReporter, check_cancelled};
use crate::options::{ReplayOptions, SupersededPolicy};
use crate::reader::ReplayReader;
use crate::report::Report;
use crate::superseded::SupersededKeyScan;
use crate::topic_target::{Delivery, TopicTarget};

const UNTESTED: &str = "a dry run cannot run the consumer of a dead-letter topic";

impl Triage<'_> {
    pub(crate) fn preview_replay(
        &self,
        dead_letters: &DeadLetterTopic,
        filter: &FaultFilter,
        options: &ReplayOptions<'_>,
        observer: &mut dyn ProgressObserver,
    ) -> Result<Report> {
        let (selections, table, mut report) =
            (self.select_faults(filter)?, self.control.read_table()?, Report::default());
        let scans = SupersededKeyScan::run_all(selections, &table, options.checks_keys(), observer)?;
        let Some((selection, scan)) = scans.first() else { return Ok(report) };
        let (stage, mut target) =
            (selection.stage, TopicTarget::resolve(selection, dead_letters, &scan.source_topics)?);
        target.read_fingerprints(selection, &scan.status, observer)?;
        report.warnings.push(format!("{REPLAY_NOTICE} {}", target.describe_destinations()));
        report.warnings.extend(scan.get_warning(stage));

        let (mut reader, now) = (ReplayReader::new(selection, &scan.status, Some(scan)), now_ms());
        let (mut batch_arena, mut arena) = (Bump::new(), Arena::new());
        while reader.has_more() && options.get_batch_limit(&report) > 0 {
            batch_arena.reset();
            let progress = &mut ProgressReporter::new(observer, Phase::Testing, &stage.name);
            for fault in reader.read_batch(options.get_batch_limit(&report), &batch_arena, progress)? {
                check_cancelled(observer)?;
                report.superseded += u64::from(scan.is_superseded(&fault));
                if scan.is_superseded(&fault) && options.superseded == Some(SupersededPolicy::Skip) {
                    continue;
                }
                arena.reset();
                let get_id = || fault.get_id();
                match fault.apply_mapping(stage, options.mapping, &arena)? {
                    MappedRecord::Dropped => report.dropped += 1,
                    MappedRecord::Refused(reason) => report.refused.add(&stage.name, reason, get_id),
                    MappedRecord::Send(input) => {
                        match target.prepare_delivery(
                            &fault,
                            &input.record,
                            (Topic::check_compressed_record, now),
                            &arena,
                        ) {
                            Delivery::Duplicate => report.duplicates += 1,
                            Delivery::Refused(reason) => report.refused.add(&stage.name, reason, get_id),
                            Delivery::Send { .. } => {
                                report.fault_count += 1;
                                report.untested.add(&stage.name, UNTESTED, get_id);
                            }
                        }
                    }
                }
            }
        }
        Ok(report)
    }
}
