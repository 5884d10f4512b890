//! Waits until a stage has settled the replayed records, and counts their outcomes.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use bumpalo::Bump;
use catchment_broker::Broker;
use catchment_control::{CommittedTask, ControlTable, RedeliveryConfig};
use catchment_envelope::{Fault, Kind, Source};
use catchment_plan::Stage;
use catchment_record::{FetchedRecord, Input, Offset, Partition, Topic};
use catchment_task::RetryMetadata;
use foldhash::{HashMap, HashSet};

use crate::batch::ReplayRecord;
use crate::context::Triage;
use crate::error::{Error, Result};
use crate::forwarded::find_forwarded;
use crate::nodes::list_nodes;
use crate::observer::{Phase, ProgressObserver, ProgressReporter, sleep_unless_cancelled};
use crate::position::{PositionSet, RecordPosition};
use crate::report::Report;
use crate::scanner::{OffsetRanges, ResumableScanner, count_offsets};
use crate::selection::Selection;
use crate::status::FaultStatusIndex;
use crate::summary::{Cause, FaultParser, FaultSummary};

/// The wait fails once no node has run the stage for this long. A rolling restart takes less.
const NOT_RUNNING_TIMEOUT: Duration = Duration::from_secs(30);
const NOT_RUNNING_LOG_INTERVAL: Duration = Duration::from_secs(5);
const OFFSET_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How often the new rows of the control topic are read, for the heartbeats and the layout of the topics.
const TABLE_UPDATE_INTERVAL: Duration = Duration::from_secs(1);

/// The records that were replayed to one stage.
pub(crate) struct OutcomeTracker<'a> {
    stage: &'a Stage,
    fault_topic: Topic,
    /// The offsets of the fault topic before the first record was sent.
    initial_ranges: OffsetRanges,
    /// The result of [`count_dropped`] at that time.
    initial_dropped_count: u64,
    sent_count: u64,
    sent_faults: PositionSet,
    /// Each source topic's name and [`Origin::topic_id`](catchment_envelope::Origin::topic_id).
    sent_sources: Vec<(String, Option<String>, PositionSet)>,
    /// In a stage that repartitions: the records that were sent, by the topic from which they were first read.
    first_sources: HashMap<String, PositionSet>,
    /// Whether a record that was sent has a repartition topic ahead of it.
    may_be_forwarded: bool,
}

fn list_repartition_topics(stage: &Stage) -> Vec<&String> {
    stage.pipeline.get_dataflow().into_iter().flat_map(|dataflow| dataflow.iter_repartition_topics()).collect()
}

fn get_position(input: &Input<'_>) -> RecordPosition {
    RecordPosition { partition: input.partition.0, offset: input.offset.0 }
}

/// How many records of any replay the stage has dropped. A drop leaves no record that could be counted.
fn count_dropped(broker: &dyn Broker, table: &ControlTable, stage: &Stage) -> Result<u64> {
    let tasks = RedeliveryConfig::read(table, stage)?.resolve(broker, stage)?.list_tasks(broker, stage)?;
    Ok(tasks.iter().map(CommittedTask::get_dropped_count).sum())
}

impl<'a> OutcomeTracker<'a> {
    pub fn new(selection: &Selection<'a>) -> Result<Self> {
        let (stage, fault_topic) = (selection.stage, selection.topic.clone());
        let initial_ranges = selection.broker.list_offsets(&fault_topic)?;
        let initial_dropped_count = count_dropped(selection.broker, &selection.control.read_table()?, stage)?;
        Ok(Self {
            stage,
            fault_topic,
            initial_ranges,
            initial_dropped_count,
            sent_count: 0,
            sent_faults: PositionSet::default(),
            sent_sources: Vec::new(),
            first_sources: HashMap::default(),
            may_be_forwarded: false,
        })
    }

    pub fn add(&mut self, record: &ReplayRecord<'_>) {
        let (topic, topic_id) = (record.input.topic, record.origin.topic_id);
        let (.., positions) = match self.find_source(topic, topic_id) {
            Some(index) => &mut self.sent_sources[index],
            None => self.sent_sources.push_mut((topic.to_owned(), topic_id.map(str::to_owned), PositionSet::default())),
        };
        positions.insert(record.get_source());
        self.sent_faults.insert(record.position);
        self.sent_count += 1;
        if let Some(last_topic) = list_repartition_topics(self.stage).last() {
            let arena = Bump::new();
            let first = find_forwarded(self.stage, &record.input, &arena).map_or(record.input, |it| it.input);
            self.first_sources.entry(first.topic.to_owned()).or_default().insert(get_position(&first));
            self.may_be_forwarded |= topic != *last_topic;
        }
    }

    /// The first source of the record of `fault`, if that was sent and has since passed a repartition topic.
    fn find_first_source(
        &self,
        fetched: &FetchedRecord<'_>,
        fault: &FaultSummary<'_>,
    ) -> Option<(&str, RecordPosition)> {
        let (arena, Source { topic, partition, offset, .. }) = (Bump::new(), &fault.source);
        let input = Input { topic, partition: Partition(*partition), offset: Offset(*offset), record: fetched.record };
        let first = find_forwarded(self.stage, &input, &arena).filter(|it| it.is_redelivered)?.input;
        let (topic, positions) = self.first_sources.get_key_value(first.topic)?;
        positions.contains(get_position(&first)).then(|| (topic.as_str(), get_position(&first)))
    }

    fn find_source(&self, topic: &str, topic_id: Option<&str>) -> Option<usize> {
        self.sent_sources.iter().position(|(name, id, _)| name == topic && id.as_deref() == topic_id)
    }

    /// Whether `fault` is of a record that was sent. After a seek that may be a first attempt, which replaces the replay.
    fn was_sent(&self, fault: &FaultSummary<'_>) -> bool {
        let Source { ref topic, partition, offset, .. } = fault.source;
        let index = self.find_source(topic, fault.topic_id.as_deref()).filter(|_| fault.attempt > 1 || fault.pass != 0);
        index.is_some_and(|index| self.sent_sources[index].2.contains(RecordPosition { partition, offset }))
    }

    pub fn wait_for_outcomes(
        self,
        triage: &Triage<'_>,
        report: &mut Report,
        observer: &mut dyn ProgressObserver,
    ) -> Result<()> {
        if self.sent_count == 0 {
            return Ok(());
        }
        let (broker, stage, mut table) = (triage.broker(), self.stage, triage.control.read_table()?);
        // Each topic is awaited in turn, up to its end at that time.
        self.wait_for_topic(triage, &mut table, &stage.replay_topic(), observer)?;
        self.wait_for_retries(triage, &mut table, observer)?;
        for name in list_repartition_topics(stage) {
            self.wait_for_repartition(triage, &mut table, name, observer)?;
            self.wait_for_retries(triage, &mut table, observer)?;
        }

        let lost_count = self.count_lost(triage, &mut table)?;
        if lost_count > 0 {
            return Err(Error::ReplaysLost { stage: stage.name.clone(), count: lost_count });
        }

        let get_appended = |(initial, current): (&Range<Offset>, Range<Offset>)| initial.end..current.end;
        let ranges =
            self.initial_ranges.iter().zip(broker.list_offsets(&self.fault_topic)?).map(get_appended).collect();
        let (mut parser, mut causes, mut fault_count) = (FaultParser::new(&stage.id), HashMap::default(), 0);
        let progress = &mut ProgressReporter::new(observer, Phase::Reading, &stage.name);
        // One record may have become several, each with a fault of its own.
        let mut failed_sources = HashSet::default();
        ResumableScanner::new(broker, &self.fault_topic, ranges).scan(progress, |fetched| {
            let value = fetched.record.value;
            if let Some(fault) = parser.parse(value)
                && (self.was_sent(&fault)
                    || self.find_first_source(&fetched, &fault).is_some_and(|source| failed_sources.insert(source)))
            {
                let parse_cause = || Fault::parse(value?).ok().map(|fault| Cause::from(&fault.envelope));
                let cause = causes.entry(fault.group).or_insert_with(|| parse_cause().unwrap_or_default());
                if cause.kind == Kind::Superseded.as_str() {
                    report.superseded += 1;
                } else {
                    report.failed.add(&cause.path, &cause.shape, || String::from_utf8_lossy(&fault.id).into_owned());
                }
                fault_count += 1;
            }
            ControlFlow::Continue(())
        })?;
        let passed_count = self.sent_count.saturating_sub(fault_count);
        report.passed += passed_count;
        report.filtered +=
            count_dropped(broker, &table, stage)?.saturating_sub(self.initial_dropped_count).min(passed_count);
        report.is_filtered_partial |= self.may_be_forwarded;
        if passed_count > 0 && stage.get_keyed_steps().iter().any(|step| step.operator.is_some()) {
            report.warnings.push(format!(
                "a record that reaches an aggregate or a join of \"{}\" has passed once it is in that step's state; \
                 its row may be written later",
                stage.name
            ));
        }
        Ok(())
    }

    /// How many of the records were deleted from the replay topic unread.
    fn count_lost(&self, triage: &Triage<'_>, table: &mut ControlTable) -> Result<u64> {
        triage.control.update_table(table)?;
        let status = FaultStatusIndex::read(&triage.control, table, self.stage, &self.fault_topic)?;
        Ok(self.sent_faults.iter().filter(|position| status.is_replay_lost(*position)).count() as u64)
    }

    /// A record that has waited behind another of its key starts again at the first retry topic, hence the loop.
    fn wait_for_retries(
        &self,
        triage: &Triage<'_>,
        table: &mut ControlTable,
        observer: &mut dyn ProgressObserver,
    ) -> Result<()> {
        let names: Vec<_> = (1..=self.stage.retry_delays.len()).map(|number| self.stage.retry_topic(number)).collect();
        loop {
            names.iter().try_for_each(|name| self.wait_for_topic(triage, table, name, observer))?;
            if names.is_empty() || !self.has_waiting_retry(triage.broker(), table, observer)? {
                return Ok(());
            }
        }
    }

    /// Whether a record that was sent is unsettled in a retry topic.
    fn has_waiting_retry(
        &self,
        broker: &dyn Broker,
        table: &ControlTable,
        observer: &mut dyn ProgressObserver,
    ) -> Result<bool> {
        let layout = RedeliveryConfig::read(table, self.stage)?.resolve(broker, self.stage)?;
        let is_sent = |(metadata, input): (RetryMetadata<'_>, Input<'_>)| {
            let index = self.find_source(input.topic, metadata.origin.topic_id).filter(|_| metadata.is_replayed());
            index.is_some_and(|index| self.sent_sources[index].2.contains(get_position(&input)))
        };
        let progress = &mut ProgressReporter::new(observer, Phase::Waiting, &self.stage.name);
        for (redelivery, ranges) in layout.topics.iter().zip(layout.list_unsettled(broker, self.stage)?) {
            let visit = |fetched: FetchedRecord<'_>| match RetryMetadata::unwrap(&fetched.record).is_some_and(is_sent) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            };
            if redelivery.retry_index.is_some()
                && ResumableScanner::new(broker, &redelivery.topic, ranges).scan(progress, visit)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits until the stage has settled the records that the retry or replay topic `name` has now.
    fn wait_for_topic(
        &self,
        triage: &Triage<'_>,
        table: &mut ControlTable,
        name: &str,
        observer: &mut dyn ProgressObserver,
    ) -> Result<()> {
        let (broker, stage) = (triage.broker(), self.stage);
        let mut layout = RedeliveryConfig::read(table, stage)?.resolve(broker, stage)?;
        let Some(index) = layout.find_topic(name) else { return Ok(()) };
        let (mut remaining, mut total) = (broker.list_offsets(&layout.topics[index].topic)?, None);
        let topic_id = layout.topics[index].topic.id;
        let mut monitor = NodeMonitor::new(stage);
        loop {
            let is_deleted =
                layout.find_topic(name).is_none_or(|index| layout.topics[index].topic.id.conflicts_with(topic_id));
            let Some(unsettled) = layout.find_unsettled(broker, stage, name)?.filter(|_| !is_deleted) else {
                return Ok(());
            };
            for (range, unsettled) in remaining.iter_mut().zip(unsettled) {
                range.start = range.start.max(unsettled.start);
            }
            let remaining_count = count_offsets(&remaining);
            let total = *total.get_or_insert(remaining_count);
            ProgressReporter::new(observer, Phase::Waiting, &stage.name).report(total - remaining_count, total)?;
            if remaining_count == 0 {
                return Ok(());
            }
            sleep_unless_cancelled(observer, OFFSET_POLL_INTERVAL)?;
            if monitor.check_nodes(triage, table)? {
                layout = RedeliveryConfig::read(table, stage)?.resolve(broker, stage)?;
            }
        }
    }

    /// Waits until the stage has settled the records that its repartition topic `name` has now.
    fn wait_for_repartition(
        &self,
        triage: &Triage<'_>,
        table: &mut ControlTable,
        name: &str,
        observer: &mut dyn ProgressObserver,
    ) -> Result<()> {
        let (broker, stage) = (triage.broker(), self.stage);
        let Some(topic) = broker.describe_topic(name)? else { return Ok(()) };
        let (mut remaining, mut monitor) = (broker.list_offsets(&topic)?, NodeMonitor::new(stage));
        let total = count_offsets(&remaining);
        loop {
            for (range, committed) in remaining.iter_mut().zip(broker.fetch_committed_offsets(&stage.group, &topic)?) {
                range.start = range.start.max(committed.unwrap_or_default()).min(range.end);
            }
            let remaining_count = count_offsets(&remaining);
            ProgressReporter::new(observer, Phase::Waiting, &stage.name).report(total - remaining_count, total)?;
            if remaining_count == 0 {
                return Ok(());
            }
            sleep_unless_cancelled(observer, OFFSET_POLL_INTERVAL)?;
            monitor.check_nodes(triage, table)?;
        }
    }
}

/// Ends a wait for a stage that no node runs.
struct NodeMonitor<'s> {
    stage: &'s Stage,
    updated_at: Instant,
    running_at: Instant,
    logged_at: Instant,
}

impl<'s> NodeMonitor<'s> {
    fn new(stage: &'s Stage) -> Self {
        let now = Instant::now();
        Self { stage, updated_at: now, running_at: now, logged_at: now }
    }

    /// Returns whether it has updated `table`.
    fn check_nodes(&mut self, triage: &Triage<'_>, table: &mut ControlTable) -> Result<bool> {
        if self.updated_at.elapsed() < TABLE_UPDATE_INTERVAL {
            return Ok(false);
        }
        triage.control.update_table(table)?;
        self.updated_at = Instant::now();
        if list_nodes(table, self.stage)?.iter().any(|(.., it)| !matches!(it.state.as_str(), "paused" | "stopped")) {
            (self.running_at, self.logged_at) = (self.updated_at, self.updated_at);
        } else if self.running_at.elapsed() > NOT_RUNNING_TIMEOUT {
            return Err(Error::NotRunning(self.stage.name.clone()));
        } else if self.logged_at.elapsed() > NOT_RUNNING_LOG_INTERVAL {
            tracing::info!("waiting for a node to run \"{}\"", self.stage.name);
            self.logged_at = self.updated_at;
        }
        Ok(true)
    }
}
