//! Sends faults to the replay topic of the stage at which they failed, and dead letters to their destinations.

use std::time::{Duration, Instant};

use bumpalo::Bump;
use catchment_broker::Error::{RecordRejected, TransactionAbortable};
use catchment_control::ControlTable;
use catchment_envelope::Reference;
use catchment_plan::Stage;
use catchment_processors::Arena;
use catchment_record::{Topic, now_ms};
use catchment_task::{RedeliveryTopic, RetryMetadata};

use crate::batch::ReplayRecord;
use crate::context::Triage;
use crate::dead_letters::REPLAY_NOTICE;
use crate::error::{Error, Result};
use crate::filter::{FaultFilter, FaultState};
use crate::mapping::MappedRecord;
use crate::nodes::{check_revision, find_revision_mismatches, list_nodes};
use crate::observer::{Phase, ProgressObserver, ProgressReporter, request_confirmation, sleep_unless_cancelled};
use crate::options::ReplayOptions;
use crate::outcomes::OutcomeTracker;
use crate::reader::ReplayReader;
use crate::report::Report;
use crate::selection::{Selection, refuse_table_faults};
use crate::superseded::SupersededKeyScan;
use crate::topic_target::{Delivery, RecordCheck, TopicTarget};
use crate::transaction::{StatusWriter, WrittenTopics};

/// With a rate limit.
const TRANSACTIONS_PER_SECOND: u32 = 4;
pub(crate) const TOO_LARGE: &str = "the record is over the replay topic's max.message.bytes";

impl Triage<'_> {
    /// Replays the open faults that match `filter`. After an `Err`, nothing was sent.
    pub fn replay(
        &self,
        filter: &FaultFilter,
        options: &ReplayOptions<'_>,
        observer: &mut dyn ProgressObserver,
    ) -> Result<Report> {
        let (mut selections, mut table) = (self.select_faults(filter)?, self.control.read_table()?);
        let mut report = Report::default();
        refuse_table_faults(&mut selections, &table, &mut report, observer)?;
        for (stage_id, loss) in self.check_state_losses(&selections, &table, options)? {
            self.control.set_row(stage_id, Some(&loss))?;
        }
        // Without a check or a confirmation, the fault topics are read only once.
        let dead_letters = self.topology.get_dead_letters();
        let mut needs_scan = options.checks_keys() || observer.needs_confirmation() || dead_letters.is_some();
        for selection in &selections {
            needs_scan |= !find_revision_mismatches(&table, selection.stage)?.is_empty();
        }
        let stages: Vec<_> = if needs_scan {
            let scans = SupersededKeyScan::run_all(selections, &table, options.checks_keys(), observer)?;
            // The heartbeats may have expired during the scans.
            self.control.update_table(&mut table)?;
            scans.into_iter().map(|(selection, scan)| (selection, Some(scan))).collect()
        } else {
            selections.into_iter().map(|selection| (selection, None)).collect()
        };
        let mut topic_target = None;
        if let (Some(dead_letters), [(selection, Some(scan))]) = (dead_letters, &stages[..]) {
            let target = topic_target.insert(TopicTarget::resolve(selection, dead_letters, &scan.source_topics)?);
            tracing::warn!("{REPLAY_NOTICE} {}", target.describe_destinations());
            scan.get_warning(selection.stage).inspect(|warning| tracing::warn!("{warning}"));
        }
        let sendable_count = count_sendable(stages.iter().filter_map(|(_, scan)| scan.as_ref()), options)?;
        for (selection, scan) in stages.iter().filter(|_| dead_letters.is_none()) {
            report.warnings.extend(scan.as_ref().and_then(|scan| scan.get_warning(selection.stage)));
            self.check_nodes(selection, &mut table, options, &mut report, observer)?;
        }
        request_confirmation(observer, sendable_count.min(options.limit.unwrap_or(u64::MAX)))?;

        // The outcomes of dead letters are known only to their consumer.
        let options = &ReplayOptions { wait: options.wait && dead_letters.is_none(), ..*options };
        let (trackers, next_batch_at) = (Vec::new(), Instant::now());
        let mut replay =
            Replay { triage: self, options, report, trackers, topic_target, next_batch_at, allows_oversized: true };
        let mut result = stages.into_iter().try_for_each(|(it, scan)| replay.replay_stage(&it, scan, observer));
        let Replay { mut report, trackers, .. } = replay;
        if options.wait && result.is_ok() {
            result = trackers.into_iter().try_for_each(|it| it.wait_for_outcomes(self, &mut report, observer));
            report.waited = result.is_ok();
        }
        match result {
            Err(error @ Error::Superseded { .. }) if report.fault_count == 0 => Err(error),
            _ => Ok(Report { error: result.err(), ..report }),
        }
    }

    fn check_nodes(
        &self,
        Selection { stage, .. }: &Selection<'_>,
        table: &mut ControlTable,
        options: &ReplayOptions<'_>,
        report: &mut Report,
        observer: &dyn ProgressObserver,
    ) -> Result<()> {
        match options.force {
            true => report.warnings.extend(find_revision_mismatches(table, stage)?.into_iter().map(|it| it.message)),
            false => check_revision(&self.control, table, stage, observer)?,
        }
        if !options.wait && list_nodes(table, stage)?.is_empty() {
            let name = &stage.name;
            report.warnings.push(format!("no node is running \"{name}\", so replayed records wait for its next run"));
        }
        Ok(())
    }
}

/// Counts the faults that are not superseded. Fails if some are, and `options` has no policy for them.
fn count_sendable<'s>(
    scans: impl IntoIterator<Item = &'s SupersededKeyScan>,
    options: &ReplayOptions<'_>,
) -> Result<u64> {
    let (mut fault_count, mut superseded_count, mut has_unverifiable) = (0, 0, false);
    for scan in scans {
        fault_count += scan.fault_count;
        superseded_count += scan.count_superseded();
        has_unverifiable |= scan.unverifiable_count > 0;
    }
    if superseded_count > 0 && options.superseded.is_none() {
        return Err(Error::Superseded { superseded_count, fault_count, has_unverifiable });
    }
    Ok(fault_count - superseded_count)
}

/// The state of a replay across its stages.
struct Replay<'a> {
    triage: &'a Triage<'a>,
    options: &'a ReplayOptions<'a>,
    report: Report,
    /// With `options.wait`, one for each stage that has started. The last is the current stage's.
    trackers: Vec<OutcomeTracker<'a>>,
    /// Present for dead letters.
    topic_target: Option<TopicTarget<'a>>,
    /// When the rate limit allows the next batch.
    next_batch_at: Instant,
    /// Whether records are sent that fit the replay topic only when compressed.
    allows_oversized: bool,
}

/// A quota may be too low for one record ever to commit.
const MAX_CONSECUTIVE_ABORTS: u32 = 10;

impl<'a> Replay<'a> {
    fn replay_stage(
        &mut self,
        selection: &Selection<'a>,
        mut key_scan: Option<SupersededKeyScan>,
        observer: &mut dyn ProgressObserver,
    ) -> Result<()> {
        if self.options.get_batch_limit(&self.report) == 0 {
            return Ok(());
        }
        if self.options.wait {
            self.trackers.push(OutcomeTracker::new(selection)?);
        }
        self.allows_oversized = true;
        let unsent_counts = (self.report.superseded, self.report.dropped, self.report.refused.clone());
        let mut abort_count = 0;
        loop {
            let previous_count = self.report.fault_count;
            let result = self.send_open_faults(selection, &mut key_scan, observer);
            abort_count = if self.report.fault_count > previous_count { 1 } else { abort_count + 1 };
            match result {
                // A quota or an oversized record needs another producer.
                Err(Error::Broker(TransactionAbortable(_))) if abort_count < MAX_CONSECUTIVE_ABORTS => {}
                // The topic's own codec may compress worse than predicted.
                Err(Error::Broker(RecordRejected(_))) if self.allows_oversized => self.allows_oversized = false,
                result => return result,
            }
            // The faults that stayed open are read again.
            (self.report.superseded, self.report.dropped, self.report.refused) = unsent_counts.clone();
        }
    }

    fn send_open_faults(
        &mut self,
        selection: &Selection<'a>,
        key_scan: &mut Option<SupersededKeyScan>,
        observer: &mut dyn ProgressObserver,
    ) -> Result<()> {
        let (triage, options, stage) = (self.triage, self.options, selection.stage);
        let replay_topic = self.topic_target.is_none().then(|| triage.prepare_replay_topic(stage)).transpose()?;
        let destinations = self.topic_target.as_ref().map_or(&[][..], |target| &target.topics);
        let written_topics = replay_topic.as_ref().map_or(WrittenTopics::Plain(destinations), WrittenTopics::Replay);
        let (mut writer, status) =
            StatusWriter::open(triage, stage, FaultState::Replayed, &selection.topic, written_topics)?;
        self.topic_target.iter_mut().try_for_each(|target| target.read_fingerprints(selection, &status, observer))?;
        // Until the fencing, another command could close a later fault of a key, which then supersedes the earlier ones.
        if options.checks_keys() && key_scan.take_if(|scan| !scan.status.has_same_states(&status)).is_some() {
            let scan = key_scan.insert(SupersededKeyScan::run(selection, status.clone(), true, observer)?);
            count_sendable([&*scan], options)?;
        }

        let (mut reader, mut arena) = (ReplayReader::new(selection, &status, key_scan.as_ref()), Bump::new());
        let rate_limit = options.rate.map_or(usize::MAX, |rate| rate.get().div_ceil(TRANSACTIONS_PER_SECOND) as usize);
        while reader.has_more() && options.get_batch_limit(&self.report) > 0 {
            arena.reset();
            let progress = &mut ProgressReporter::new(observer, Phase::Replaying, &stage.name);
            let records = reader.read_batch(rate_limit.min(options.get_batch_limit(&self.report)), &arena, progress)?;
            if !records.is_empty() {
                sleep_unless_cancelled(observer, self.next_batch_at.saturating_duration_since(Instant::now()))?;
            }
            let (started_at, initial_count, mut unsent) = (Instant::now(), self.report.fault_count, records.iter());
            loop {
                if writer.is_full() {
                    sleep_unless_cancelled(observer, writer.get_delay())?;
                }
                let (sent, duplicate_count) =
                    self.send_batch(&mut unsent, stage, replay_topic.as_ref(), key_scan.as_ref(), &mut writer)?;
                writer.commit()?;
                self.report.duplicates += duplicate_count;
                self.report.fault_count += sent.len() as u64;
                self.trackers.last_mut().into_iter().for_each(|tracker| sent.iter().for_each(|it| tracker.add(it)));
                if unsent.as_slice().is_empty() {
                    break;
                }
            }
            let count = self.report.fault_count - initial_count;
            if let Some(rate) = options.rate.filter(|_| count > 0) {
                self.next_batch_at = started_at + Duration::from_secs(count) / rate.get();
            }
        }
        Ok(())
    }

    /// Takes from `records` until the transaction is full, and returns those that were sent, and the number of
    /// duplicates that were closed. `replay_topic` is present unless `self.topic_target` is.
    fn send_batch<'r, 'b>(
        &mut self,
        records: &mut impl Iterator<Item = &'r ReplayRecord<'b>>,
        stage: &Stage,
        replay_topic: Option<&RedeliveryTopic>,
        key_scan: Option<&SupersededKeyScan>,
        writer: &mut StatusWriter<'_>,
    ) -> Result<(Vec<&'r ReplayRecord<'b>>, u64)> {
        let (mapping, now, mut arena, mut sent) = (self.options.mapping, now_ms(), Arena::new(), Vec::new());
        let mut duplicate_count = 0;
        let check_record: RecordCheck =
            if self.allows_oversized { Topic::check_compressed_record } else { Topic::check_record };
        while !writer.is_full()
            && let Some(record) = records.next()
        {
            if key_scan.is_some_and(|scan| scan.is_superseded(record)) {
                self.report.superseded += 1;
                continue;
            }
            arena.reset();
            let metadata = RetryMetadata {
                attempt: record.attempt.saturating_add(1),
                original: mapping.and(record.input.record.value).map(Reference::to),
                key_check: key_scan.and_then(|scan| scan.get_key_check(record)),
                origin: record.origin,
                is_forced: !self.options.checks_keys(),
                ..RetryMetadata::default()
            };
            let reason = match record.apply_mapping(stage, mapping, &arena)? {
                MappedRecord::Send(input) if let Some(target) = &mut self.topic_target => {
                    match target.prepare_delivery(record, &input.record, (check_record, now), &arena) {
                        Delivery::Refused(reason) => reason,
                        Delivery::Duplicate => {
                            writer.close_fault(record.position, record.failed_ms);
                            duplicate_count += 1;
                            continue;
                        }
                        Delivery::Send { topic_index, partitioning, record: outgoing } => {
                            writer.send_record(topic_index, partitioning, &outgoing)?;
                            writer.close_fault(record.position, record.failed_ms);
                            sent.push(record);
                            continue;
                        }
                    }
                }
                MappedRecord::Send(input) => {
                    let wrapped = metadata.wrap(&input, now, arena.bump());
                    if replay_topic.is_some_and(|target| check_record(&target.topic, &wrapped, now).is_ok()) {
                        writer.send_replay(record, &wrapped)?;
                        sent.push(record);
                        continue;
                    }
                    TOO_LARGE
                }
                MappedRecord::Dropped => {
                    self.report.dropped += 1;
                    continue;
                }
                MappedRecord::Refused(reason) => reason,
            };
            self.report.refused.add(&stage.name, reason, || record.get_id());
        }
        Ok((sent, duplicate_count))
    }
}
