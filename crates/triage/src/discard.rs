//! Closes faults without replaying them.
//!
//! Under `order: strict` it also tells their tasks, and replays the faults that they were holding.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use catchment_control::{Provisioner, Replayed, Stamp};
use catchment_envelope::Kind;
use catchment_plan::{Order, Stage};
use catchment_task::{RedeliveryTopic, hash_key};
use foldhash::HashSet;

use crate::context::Triage;
use crate::error::Result;
use crate::filter::{FaultFilter, FaultState};
use crate::observer::{
    Phase, Progress, ProgressObserver, ProgressReporter, request_confirmation, sleep_unless_cancelled,
};
use crate::options::ReplayOptions;
use crate::report::Report;
use crate::scanner::break_if;
use crate::selection::Selection;
use crate::superseded::SupersededKeyScan;
use crate::transaction::{MAX_FAULTS_PER_TRANSACTION, StatusWriter, WrittenTopics};

impl Triage<'_> {
    /// Closes the open faults that match `filter`. After an `Err`, none was closed.
    pub fn discard(&self, filter: &FaultFilter, observer: &mut dyn ProgressObserver) -> Result<Report> {
        let (mut selections, mut report) = (self.select_faults(filter)?, Report::default());
        if observer.needs_confirmation() {
            let scans = SupersededKeyScan::run_all(selections, &self.control.read_table()?, false, observer)?;
            request_confirmation(observer, scans.iter().map(|(_, scan)| scan.fault_count).sum())?;
            selections = scans.into_iter().map(|(it, scan)| Selection { ranges: scan.ranges, ..it }).collect();
        }
        let result = selections.iter().try_for_each(|selection| self.discard_stage(selection, &mut report, observer));
        Ok(Report { error: result.err(), ..report })
    }

    fn discard_stage(
        &self,
        selection: &Selection<'_>,
        report: &mut Report,
        observer: &mut dyn ProgressObserver,
    ) -> Result<()> {
        let stage = selection.stage;
        let target = (stage.order == Order::Strict).then(|| self.prepare_replay_topic(stage)).transpose()?;
        let written_topics = target.as_ref().map_or(WrittenTopics::Plain(&[]), WrittenTopics::Replay);
        let (mut writer, status) =
            StatusWriter::open(self, stage, FaultState::Discarded, &selection.topic, written_topics)?;
        let (mut scanner, mut has_more) = (selection.open_scanner(&status, selection.ranges.clone()), true);
        let mut key_hashes = HashSet::default();
        while has_more {
            sleep_unless_cancelled(observer, writer.get_delay())?;
            let progress = &mut ProgressReporter::new(observer, Phase::Discarding, &stage.name);
            let (mut count, mut sent) = (0, Ok(()));
            has_more = scanner.scan(progress, |fetched, fault| {
                if selection.contains(fetched, fault) {
                    writer.close_fault(fetched.into(), fetched.record.timestamp);
                    count += 1;
                    if let Some(key) = fetched.record.key.filter(|_| target.is_some()) {
                        key_hashes.insert(hash_key(key));
                        sent = writer.send_discard_notice(fault, key);
                        return break_if(sent.is_err() || writer.is_full() || count == MAX_FAULTS_PER_TRANSACTION);
                    }
                }
                break_if(count == MAX_FAULTS_PER_TRANSACTION)
            })?;
            sent?;
            writer.commit()?;
            report.fault_count += count as u64;
        }
        drop(writer);
        if !key_hashes.is_empty() {
            let (name, code) = (&stage.name, Kind::Held.code());
            let retry_help = format!("send them with `catchment faults replay --stage {name} --code={code}`");
            match self.release_held_faults(stage, key_hashes, observer) {
                Ok(Report { fault_count, error: None, refused, .. }) if refused.total == 0 => {
                    let message = format!("held faults of \"{name}\" that are released and replayed: {fault_count}");
                    report.warnings.extend((fault_count > 0).then_some(message));
                }
                Ok(Report { error: Some(error), .. }) | Err(error) => {
                    report.warnings.push(format!("held faults of \"{name}\" are still open: {error}; {retry_help}"));
                }
                Ok(_) => report.warnings.push(format!("some held faults of \"{name}\" are still open; {retry_help}")),
            }
        }
        Ok(())
    }

    pub(crate) fn prepare_replay_topic(&self, stage: &Stage) -> Result<RedeliveryTopic> {
        let (mut provisioner, table) = (Provisioner::new(self.broker(), self.topology), self.control.read_table()?);
        let target = provisioner.ensure_redelivery_topic(&table, stage, &stage.replay_topic())?;
        self.control.set_row(&stage.id, Some(&Replayed(Stamp::now(self.by))))?;
        Ok(target)
    }

    /// Replays the `held` faults of each key in `key_hashes` that has no open fault of another kind.
    fn release_held_faults(
        &self,
        stage: &Stage,
        mut key_hashes: HashSet<u64>,
        observer: &mut dyn ProgressObserver,
    ) -> Result<Report> {
        let filter = FaultFilter { stages: vec![stage.name.clone()], ..FaultFilter::default() };
        let mut held_keys = BTreeSet::new();
        for selection in self.select_faults(&filter)? {
            let status = selection.read_status(&self.control.read_table()?)?;
            let progress = &mut ProgressReporter::new(observer, Phase::Reading, &stage.name);
            selection.open_scanner(&status, selection.ranges.clone()).scan(progress, |fetched, fault| {
                match fetched.record.key.filter(|key| key_hashes.contains(&hash_key(key))) {
                    Some(key) if fault.code == Kind::Held.code() => _ = held_keys.insert(key.to_vec()),
                    // A superseded fault holds nothing.
                    Some(key) if fault.code != Kind::Superseded.code() => _ = key_hashes.remove(&hash_key(key)),
                    _ => {}
                }
                ControlFlow::Continue(())
            })?;
        }
        let keys: BTreeSet<_> = held_keys.into_iter().filter(|key| key_hashes.contains(&hash_key(key))).collect();
        if keys.is_empty() {
            return Ok(Report::default());
        }
        let filter = FaultFilter { codes: vec![Kind::Held.code()], keys, ..filter };
        self.replay(&filter, &ReplayOptions::default(), &mut ConfirmedObserver(observer))
    }
}

/// Passes on everything but the confirmation, which has been given.
struct ConfirmedObserver<'o>(&'o mut dyn ProgressObserver);

impl ProgressObserver for ConfirmedObserver<'_> {
    fn on_progress(&mut self, progress: Progress<'_>) {
        self.0.on_progress(progress);
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}
