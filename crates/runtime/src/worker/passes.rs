//! Starts a task's pass over its input after a seek, and records its progress in the control topic.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use catchment_broker::{CommittedOffset, Error};
use catchment_control::{InputPartition, LazyTable, PassProgress, scan_failures};
use catchment_record::{Offset, TopicPartition};
use catchment_task::{Pass, PassHistory};

use super::config::Result;
use super::state::{ROW_BACKOFF, Worker};
use crate::warnings::WarningKind;

/// The offsets hold the exact progress. The rows matter only if the offsets expire, or another tool resets them.
const RECORD_INTERVAL: Duration = Duration::from_secs(5);
const ROW_WRITER: &str = "task";

#[derive(Default)]
pub(super) struct TaskPasses {
    /// Each task's current pass, with the progress that was last recorded.
    current: BTreeMap<TopicPartition, PassProgress>,
    recorded_at: Option<Instant>,
}

/// What one assignment fetches from the broker, at most once.
pub(super) struct PassLookups<'a> {
    table: LazyTable<'a>,
    recorded: Option<Vec<PassProgress>>,
    /// By topic index.
    high_watermarks: BTreeMap<usize, Vec<Offset>>,
    /// By topic index and partition: the offset and the pass of each fault, retry and replay.
    failures: BTreeMap<usize, BTreeMap<i32, Vec<(Offset, i64)>>>,
}

impl<'a> PassLookups<'a> {
    pub fn new(table: LazyTable<'a>) -> Self {
        Self { table, recorded: None, high_watermarks: BTreeMap::new(), failures: BTreeMap::new() }
    }
}

impl Worker {
    /// Continues the pass that `committed` names, or starts one at `start`.
    pub(super) fn assign_pass(
        &mut self,
        task: TopicPartition,
        committed: Option<&CommittedOffset>,
        start: Offset,
        lookups: &mut PassLookups<'_>,
    ) -> Result<()> {
        let stage = self.config.context.stage();
        // Nothing seeks in a repartition topic.
        if stage.source.is_some() || stage.is_repartition_topic(self.task_context.get_topic_name(task.topic_index)) {
            return Ok(());
        }
        let input = InputPartition {
            topic: self.task_context.get_topic_name(task.topic_index).to_owned(),
            topic_id: self.task_context.origin_topic_ids[task.topic_index].clone(),
            partition: task.partition.0,
        };
        let known = match committed {
            Some(committed) => PassProgress::decode(input.clone(), &committed.metadata),
            None => (!self.desired.borrow().redelivery.has_passes).then(|| PassProgress::empty(input.clone(), 0)),
        };
        // The node's copy of the control topic may predate the seek.
        let needs_history = known.as_ref().is_none_or(|pass| pass.id != 0 && !self.layout.topics.is_empty());
        if needs_history && lookups.recorded.is_none() {
            lookups.recorded = Some(PassProgress::list_recorded(lookups.table.read()?, stage)?);
        }
        let recorded = lookups.recorded.iter().flatten().filter(|pass| pass.input == input);
        let recorded: Vec<_> = recorded.map(PassProgress::get_settled).collect();
        let pass = match known {
            Some(pass) => pass,
            None => self.start_pass(task, input, start, recorded.last().map(|pass| pass.id), lookups)?,
        };
        let current = Pass { id: pass.id, offsets: Offset(pass.start)..Offset(pass.end), removed: Vec::new() };
        let failed_offsets = self.find_failed_offsets(task, &pass, start, lookups)?;
        let history = PassHistory { current, recorded, failed_offsets, unrecorded_removals: Vec::new() };
        self.task_context.passes.borrow_mut().insert(task, history);
        self.passes.current.insert(task, pass);
        Ok(())
    }

    /// The [`PassHistory::failed_offsets`] from `start` on.
    fn find_failed_offsets(
        &self,
        task: TopicPartition,
        pass: &PassProgress,
        start: Offset,
        lookups: &mut PassLookups<'_>,
    ) -> Result<BTreeSet<Offset>> {
        let (context, offsets) = (&self.config.context, start..Offset(pass.end));
        if offsets.is_empty() || !self.input_topics[task.topic_index].compacted {
            return Ok(BTreeSet::new());
        }
        let failures = match lookups.failures.entry(task.topic_index) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (failures, table) = (entry.insert(BTreeMap::new()), lookups.table.read()?);
                let input = (pass.input.topic.as_str(), pass.input.topic_id.as_deref());
                scan_failures(&*context.broker, table, context.stage(), input, |partition, offset, pass_id| {
                    failures.entry(partition).or_default().push((Offset(offset), pass_id));
                })?;
                failures
            }
        };
        let failures = failures.remove(&task.partition.0).into_iter().flatten();
        Ok(failures.filter(|(offset, id)| *id < pass.id && offsets.contains(offset)).map(|it| it.0).collect())
    }

    /// Records the failed records that the passes have found removed, so that the next commit does not close their faults.
    pub(super) fn record_removals(&self) -> Result<()> {
        let (context, mut histories) = (&self.config.context, self.task_context.passes.borrow_mut());
        for (task, history) in histories.iter_mut().filter(|(_, history)| !history.unrecorded_removals.is_empty()) {
            let offsets = &mut history.unrecorded_removals;
            offsets.sort_unstable();
            let runs = offsets.chunk_by(|a, b| a.next() == *b).map(|run| (run[0].0, run[run.len() - 1].0 + 1));
            self.passes.current[task].record_removed(&context.control(), context.stage(), &runs.collect::<Vec<_>>())?;
            offsets.clear();
        }
        Ok(())
    }

    fn start_pass(
        &self,
        task: TopicPartition,
        input: InputPartition,
        Offset(start): Offset,
        last_id: Option<i64>,
        lookups: &mut PassLookups<'_>,
    ) -> Result<PassProgress> {
        let (context, last_id) = (&self.config.context, last_id.unwrap_or(0));
        let high_watermarks = lookups.high_watermarks.entry(task.topic_index).or_default();
        if high_watermarks.is_empty() {
            let ranges = context.broker.list_offsets(&context.broker.require_topic(&input.topic)?)?;
            high_watermarks.extend(ranges.iter().map(|range| range.end));
        }
        let Offset(end) = *high_watermarks.get(task.partition.index()).ok_or_else(|| {
            let (topic, partition) = (&input.topic, input.partition);
            Error::Unavailable(format!("partition {partition} of \"{topic}\" is not yet in the broker's metadata"))
        })?;
        if end <= start {
            return Ok(PassProgress::empty(input, last_id));
        }
        let pass =
            PassProgress { start, next: start, end, ..PassProgress::empty(input, PassProgress::get_next_id(last_id)) };
        pass.record(&context.control(), context.stage(), ROW_WRITER)?;
        Ok(pass)
    }

    /// The word of the offset metadata that names the pass of `task`.
    pub(super) fn encode_pass(&self, task: TopicPartition) -> Option<String> {
        self.passes.current.get(&task).map(PassProgress::encode)
    }

    /// Records the passes that have advanced: those that are complete, and the others if that is due or `is_final`.
    pub(super) fn record_passes(&mut self, is_final: bool) {
        if !is_final && Instant::now() < self.rows_allowed_at {
            return;
        }
        let (context, TaskPasses { current, recorded_at }) = (&self.config.context, &mut self.passes);
        let is_due = is_final || recorded_at.is_none_or(|at| at.elapsed() >= RECORD_INTERVAL);
        for (task, committed) in self.tasks.list_committed() {
            let Some(recorded) = current.get_mut(&task).filter(|pass| !pass.is_complete()) else { continue };
            let progress = recorded.advance_to(committed);
            if progress != *recorded && (is_due || progress.is_complete()) {
                *recorded_at = Some(Instant::now());
                if let Err(error) = progress.record(&context.control(), context.stage(), ROW_WRITER) {
                    self.rows_allowed_at = Instant::now() + ROW_BACKOFF;
                    let message = format!("cannot record the progress since the last seek: {error}");
                    return context.set_warning(WarningKind::Seek, Some(message));
                }
                context.set_warning(WarningKind::Seek, None);
                *recorded = progress;
            }
        }
    }
}
