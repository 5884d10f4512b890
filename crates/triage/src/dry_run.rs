//! Processes faults with the stage as the file defines it, and writes nothing.

use bumpalo::Bump;
use catchment_config::Diagnostic;
use catchment_control::{Provisioner, TopicCreator, describe_inputs};
use catchment_plan::Stage;
use catchment_processors::{Arena, Outcome};
use catchment_record::{Topic, now_ms};
use catchment_task::{LocalDriver, OutputValidator, RetryMetadata, SettledRecord, TopicLookupError};

use crate::batch::ReplayRecord;
use crate::context::Triage;
use crate::error::Result;
use crate::filter::FaultFilter;
use crate::mapping::MappedRecord;
use crate::nodes::find_revision_mismatches;
use crate::observer::{Phase, ProgressObserver, ProgressReporter, check_cancelled};
use crate::options::{ReplayOptions, SupersededPolicy};
use crate::reader::ReplayReader;
use crate::replay::TOO_LARGE;
use crate::report::Report;
use crate::selection::refuse_table_faults;
use crate::superseded::SupersededKeyScan;
use crate::tables::load_table;

impl Triage<'_> {
    /// Reports what [`Self::replay`] would send, and the outcomes. No step calls an external service.
    ///
    /// It only reads the schema registry. Afterwards the topology's outputs must not be written, since they may have
    /// schema ids that no registry knows. It also replaces the rows of the topology's tables.
    pub fn dry_run(
        &self,
        filter: &FaultFilter,
        options: &ReplayOptions<'_>,
        observer: &mut dyn ProgressObserver,
    ) -> Result<Report> {
        if let Some(dead_letters) = self.topology.get_dead_letters() {
            return self.preview_replay(dead_letters, filter, options, observer);
        }
        let (mut selections, table) = (self.select_faults(filter)?, self.control.read_table()?);
        let mut report = Report::default();
        refuse_table_faults(&mut selections, &table, &mut report, observer)?;
        self.check_state_losses(&selections, &table, options)?;
        for table in &self.topology.tables {
            if selections.iter().any(|selection| selection.stage.tables.contains(&table.rows.name)) {
                load_table(table, self.broker())?;
            }
        }
        for selection in &selections {
            report.warnings.extend(find_revision_mismatches(&table, selection.stage)?.into_iter().map(|it| it.message));
        }
        for selection in &selections {
            let (stage, status) = (selection.stage, selection.read_status(&table)?);
            stage.pipeline.get_formats().bind_outputs_locally()?;
            let run_scan = || SupersededKeyScan::run(selection, status.clone(), true, observer);
            let key_scan = options.checks_keys().then(run_scan).transpose()?;
            report.warnings.extend(key_scan.as_ref().and_then(|scan| scan.get_warning(stage)));
            // An output topic that does not exist yet has no limits to validate against.
            let topics =
                stage.outputs.iter().map_while(|output| self.broker().describe_topic(&output.topic).transpose());
            let (creator, inputs) = (TopicCreator::default(), describe_inputs(self.broker(), stage)?);
            let lookup = move |name: &str| {
                let predicted = creator.predict_topic(self.broker(), stage, &inputs, name);
                predicted.map_err(|error| TopicLookupError(error.to_string()))
            };
            let validator =
                OutputValidator::new(stage, topics.collect::<catchment_broker::Result<_>>()?, now_ms(), lookup);
            let replay_topic = Provisioner::new(self.broker(), self.topology).predict_topic(&stage.replay_topic())?;
            let (mut driver, initial_count) = (LocalDriver::for_dry_run(stage, validator), report.fault_count);
            let mut reader = ReplayReader::new(selection, &status, key_scan.as_ref());
            let (mut batch_arena, mut record_arena) = (Bump::new(), Arena::new());
            while reader.has_more() && options.get_batch_limit(&report) > 0 {
                batch_arena.reset();
                let progress = &mut ProgressReporter::new(observer, Phase::Testing, &stage.name);
                for record in reader.read_batch(options.get_batch_limit(&report), &batch_arena, progress)? {
                    check_cancelled(observer)?;
                    if key_scan.as_ref().is_some_and(|scan| scan.is_superseded(&record)) {
                        report.superseded += 1;
                        if options.superseded == Some(SupersededPolicy::Skip) {
                            continue;
                        }
                    }
                    record_arena.reset();
                    process_record(stage, &replay_topic, &mut driver, &record, options, &record_arena, &mut report)?;
                }
            }
            report.warnings.extend(describe_limits(stage).filter(|_| report.fault_count > initial_count));
        }
        Ok(report)
    }
}

fn process_record(
    stage: &Stage,
    replay_topic: &Topic,
    driver: &mut LocalDriver<'_, '_>,
    record: &ReplayRecord<'_>,
    options: &ReplayOptions<'_>,
    arena: &Arena,
    report: &mut Report,
) -> Result<()> {
    let get_id = || record.get_id();
    let is_accepted = |input| {
        let wrapped = RetryMetadata::default().wrap(&input, now_ms(), arena.bump());
        replay_topic.check_compressed_record(&wrapped, wrapped.timestamp).is_ok()
    };
    let input = match record.apply_mapping(stage, options.mapping, arena)? {
        MappedRecord::Send(input) if is_accepted(input) => input,
        unsent => {
            match unsent {
                MappedRecord::Send(_) => report.refused.add(&stage.name, TOO_LARGE, get_id),
                MappedRecord::Refused(reason) => report.refused.add(&stage.name, reason, get_id),
                MappedRecord::Dropped => report.dropped += 1,
            }
            return Ok(());
        }
    };
    stage.pipeline.get_formats().fetch_schemas_of(&input, arena.bump())?;
    report.fault_count += 1;

    let (mut has_failed, mut is_dropped, mut is_written) = (false, false, false);
    let mut count_outcome = |settled: &SettledRecord<'_>| match settled.outcome {
        Outcome::Faulted(_) if std::mem::replace(&mut has_failed, true) => {}
        Outcome::Faulted(failure) if failure.is_untested() => {
            report.untested.add(failure.path, "a dry run calls no outside service", get_id)
        }
        Outcome::Faulted(failure) => report.failed.add(failure.path, failure.shape, get_id),
        Outcome::Dropped => is_dropped |= !settled.is_row,
        Outcome::Written(outputs) => is_written |= !outputs.is_empty(),
        Outcome::Skipped => {}
    };
    driver.clear_state();
    // The lookup of a computed topic blocks in `futures_executor`, which panics if it is entered twice.
    pollster::block_on(driver.replay(&input, &mut count_outcome))
        .map_err(|error| Diagnostic::new(error.to_string()))?;
    report.passed += u64::from(!has_failed);
    report.filtered += u64::from(!has_failed && is_dropped && !is_written);
    Ok(())
}

/// Says how the dry run of `stage` differs from a replay, if it has state or tables.
fn describe_limits(stage: &Stage) -> Option<String> {
    let (name, tables) = (&stage.name, "with its tables as they are now");
    let state = "ran each fault with empty state, so a replay may differ: \
                 it may find a duplicate, a match, or a window that can no longer be corrected";
    match (stage.get_keyed_steps().is_empty(), stage.tables.is_empty()) {
        (true, true) => None,
        (true, false) => Some(format!("the dry run of \"{name}\" ran {tables}")),
        (false, true) => Some(format!("the dry run of \"{name}\" {state}")),
        (false, false) => Some(format!("the dry run of \"{name}\", {tables}, {state}")),
    }
}
