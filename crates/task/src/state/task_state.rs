//! The state of one task, from its assignment through each commit and abort.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::state_failure::StateFailure;
use bumpalo::Bump;
use catchment_processors::stateful::{Dataflow, Effect, Effects, ForwardedRecord, Operator, Window};
use catchment_processors::{Arena, Outcome};
use catchment_record::{Offset, Partition, Record, TopicPartition};
use catchment_state::{Checkpoint, StateStore};

use super::PROGRESS_KEY;
use super::entries::{SharedStores, TaskStores};
use super::operator::OperatorRun;
use super::progress::Progress;
use super::row_versions;
use super::session::SessionFactory;
use super::source_clock::SourceClock;
use crate::binding::Binding;
use crate::context::TaskContext;
use crate::exchange::batch::BatchEntry;
use crate::exchange::frontier::Frontier;
use crate::sink::{InternalTopic, OutcomeSink, RecordRole, Settlement, TaskRecord};

/// How often a frontier that has changed is sent, where the next step is a fixed window and where it is not. One that
/// has crossed the end of a window is sent at once.
const COARSE_INTERVAL_MS: i64 = 1000;
const FINE_INTERVAL_MS: i64 = 100;
const MAX_IDLE_INTERVAL_MS: i64 = 30_000;
/// The years 1 to 9999.
const TIME_RANGE_MS: (i64, i64) = (-62_135_596_800_000, 253_402_300_799_999);

/// One task, for `status` and the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateStatus {
    pub task: TopicPartition,
    /// Whether it reads a stream, in a stage that uses event time.
    pub has_watermark: bool,
    /// `None` before its first record.
    pub watermark_ms: Option<i64>,
    pub is_idle: bool,
    pub size_bytes: u64,
    pub open_window_count: u64,
}

struct SentFrontier {
    frontier: Frontier,
    at_ms: i64,
    /// When `is_idle` last changed.
    since_ms: i64,
}

pub struct TaskState {
    id: TopicPartition,
    pub binding: Binding,
    pub stores: Rc<SharedStores>,
    /// Present in a task that reads a stream, in a stage that uses event time.
    pub clock: Option<SourceClock>,
    /// As it is now, as of the commit in flight, and as committed. Only a repartition's task stores it.
    progress: Progress,
    prepared_progress: Progress,
    committed_progress: Progress,
    /// The merged frontier of `progress.upstream`.
    upstream: Frontier,
    /// The frontier up to which an operator has written its rows.
    completed: Frontier,
    sent: Option<SentFrontier>,
    /// The batches that have been received and not yet processed.
    batches: VecDeque<(Offset, Vec<u8>)>,
    /// The buffers of the record that is processed synchronously.
    pub effects: Rc<RefCell<Effects>>,
    /// Whether the open transaction has records of this task that no offset accounts for.
    pub is_changed: bool,
    /// State expires no further than this, here and downstream, since a record that waits for a retry still needs it.
    pub expiry_limit_ms: i64,
}

impl TaskState {
    /// `stores` are those of [`Binding::list_store_steps`], restored up to the commit that had `time_ms`.
    pub fn open(
        context: &TaskContext<'_>,
        id: TopicPartition,
        stores: Vec<StateStore>,
        time_ms: Option<i64>,
        now_ms: i64,
    ) -> Result<Self, StateFailure> {
        let dataflow = context.get_dataflow();
        let binding =
            Binding::find(dataflow, context.get_topic_name(id.topic_index)).expect("the stage reads the topic");
        let mut stores: Vec<_> = binding.list_store_steps(dataflow).into_iter().zip(stores).collect();
        let (mut progress, mut clock) = (Progress::default(), None);
        match binding {
            Binding::Source(index) => {
                clock = dataflow.sources[index].time_policy.as_ref().map(|it| SourceClock::new(it, time_ms, now_ms));
            }
            Binding::Repartition(index) => {
                if let Some(stored) = stores[0].1.get(PROGRESS_KEY)? {
                    progress = Progress::decode(stored).ok_or(StateFailure::Malformed("a task's progress"))?;
                }
                let count_partitions = |topic| context.find_topic(topic).map_or(0, |it| context.partition_counts[it]);
                let topics = dataflow.list_upstream_topics(index).into_iter();
                progress.upstream.set_senders(topics.map(|topic| (topic, count_partitions(topic))));
            }
        }
        Ok(Self {
            id,
            binding,
            stores: Rc::new(SharedStores(RefCell::new(TaskStores::new(stores)))),
            clock,
            upstream: progress.upstream.merge_all(),
            completed: Frontier::UNKNOWN,
            prepared_progress: progress.clone(),
            committed_progress: progress.clone(),
            progress,
            sent: None,
            batches: VecDeque::new(),
            effects: Rc::default(),
            is_changed: false,
            expiry_limit_ms: i64::MAX,
        })
    }

    /// Returns to the last commit, which had `time_ms`.
    pub fn abort(&mut self, time_ms: Option<i64>) {
        self.stores.0.borrow_mut().abort();
        self.clock.iter_mut().for_each(|clock| clock.rewind(time_ms));
        self.progress.clone_from(&self.committed_progress);
        self.prepared_progress.clone_from(&self.committed_progress);
        (self.upstream, self.completed, self.sent) = (self.progress.upstream.merge_all(), Frontier::UNKNOWN, None);
        self.batches.clear();
        self.is_changed = false;
    }

    /// The index and the operator of the step whose repartition topic the task reads, if that step has one.
    #[inline]
    pub fn get_operator<'d>(&self, dataflow: &'d Dataflow) -> Option<(usize, &'d Operator)> {
        let Binding::Repartition(index) = self.binding else { return None };
        Some((index, dataflow.steps[index].operator.as_ref()?))
    }

    #[inline]
    fn get_strict_watermark(&self) -> i64 {
        self.clock
            .as_ref()
            .map_or(self.progress.strict_ms, SourceClock::get_settled_watermark)
            .min(self.expiry_limit_ms)
    }

    fn limit_expiry(&self, frontier: Frontier) -> Frontier {
        Frontier { strict_ms: frontier.strict_ms.min(self.expiry_limit_ms), ..frontier }
    }

    /// For the next record that is received.
    #[inline]
    pub fn create_session_factory(&self, now_ms: i64) -> SessionFactory {
        SessionFactory {
            binding: self.binding,
            stores: Rc::clone(&self.stores),
            watermark_ms: self.clock.as_ref().map_or(i64::MIN, SourceClock::get_received_watermark),
            expired_through_ms: self.get_strict_watermark(),
            now_ms,
        }
    }

    fn takes_rows(&self, dataflow: &Dataflow) -> bool {
        matches!(self.binding, Binding::Repartition(index) if dataflow.takes_rows(index))
    }

    /// Empty unless `record` derives from a row that a later one can replace.
    #[inline]
    pub fn read_row_versions<'a>(&self, dataflow: &Dataflow, record: &TaskRecord<'a>, arena: &'a Bump) -> &'a [u8] {
        let forwarded = self.takes_rows(dataflow).then(|| ForwardedRecord::from_record(&record.input.record, arena));
        forwarded.flatten().map_or_default(|forwarded| forwarded.row_versions)
    }

    /// The outcome of a retried or replayed row that must not be processed. `versions` must not be empty.
    pub fn check_redelivered_row<'a>(
        &self,
        context: &TaskContext<'_>,
        (record, versions): (&TaskRecord<'_>, &[u8]),
        arena: &'a Bump,
    ) -> Option<Outcome<'a>> {
        let stores = &mut *self.stores.0.borrow_mut();
        let result = row_versions::check_redelivered_row(&mut stores.stores[0].1, (record, versions), context, arena);
        result.unwrap_or_else(|error| {
            stores.error = Some(error);
            Some(Outcome::Skipped)
        })
    }

    /// Settles a record, and applies its effects if that was no failure. Their topics must not refuse them.
    #[inline]
    pub fn settle_record<'a, S: OutcomeSink>(
        &mut self,
        context: &'a TaskContext<'_>,
        (record, outcome, effects): (&TaskRecord<'a>, &Outcome<'a>, &Effects),
        arena: &'a Arena,
        sink: &mut S,
    ) -> Result<bool, S::Error> {
        if let Some(error) = &self.stores.0.borrow().error {
            return Err(error.clone().into());
        }
        let (dataflow, now_ms) = (context.get_dataflow(), context.validator.get_time());
        if let Some(clock) = self.clock.as_mut().filter(|_| record.retry.is_some()) {
            clock.add_redelivered_time(effects.time_ms, now_ms);
        }
        if self.sent.as_ref().is_none_or(|sent| sent.frontier.is_idle) {
            self.announce_activity(context, now_ms, sink)?;
        }
        let exchange = &mut *context.exchange.borrow_mut();
        let is_forwarded = effects.iter().any(|(effect, ..)| effect == Effect::Forward);
        let is_aggregated = || effects.iter().any(|(effect, ..)| matches!(effect, Effect::Aggregate { .. }));
        let (role, outcome) = match outcome {
            Outcome::Dropped if is_forwarded => (RecordRole::Forwarded, &Outcome::Written(&[])),
            Outcome::Dropped if is_aggregated() => (RecordRole::Input, &Outcome::Written(&[])),
            _ => (RecordRole::Input, outcome),
        };
        let role = if self.takes_rows(dataflow) && record.retry.is_none() { RecordRole::Forwarded } else { role };
        let stores = &mut *self.stores.0.borrow_mut();
        let settlement = sink.settle_as(role, record, outcome, arena.bump())?;
        match settlement {
            Settlement::Stopped => return Ok(false),
            Settlement::Failed => stores.retain_keys(effects, self.get_strict_watermark(), now_ms)?,
            Settlement::Succeeded => {
                stores.apply_writes(effects, self.get_strict_watermark())?;
                exchange.send_effects(dataflow, effects, now_ms, arena, sink)?;
            }
        }
        let versions = self.read_row_versions(dataflow, record, arena.bump());
        if !versions.is_empty() {
            row_versions::record_settled_row(&mut stores.stores[0].1, versions, (outcome, settlement), now_ms)?;
            if settlement == Settlement::Succeeded && row_versions::is_replacement(versions) {
                exchange.announce_replacement(dataflow, (effects, versions), now_ms, sink)?;
            }
        }
        if stores.is_transaction_full() {
            context.is_state_full.set(true);
        }
        Ok(true)
    }

    /// A task that was idle says that it no longer is before it sends a record, whose window would close at once.
    #[cold]
    fn announce_activity<S: OutcomeSink>(
        &mut self,
        context: &TaskContext<'_>,
        now_ms: i64,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        let frontier = self.limit_expiry(self.clock.as_ref().map_or(self.upstream, SourceClock::get_active_frontier));
        if !frontier.is_idle && self.send_frontier(context, frontier, now_ms, sink)? {
            context.exchange.borrow_mut().flush(now_ms, sink)?;
        }
        Ok(())
    }

    /// Returns whether any step needs it.
    fn send_frontier<S: OutcomeSink>(
        &mut self,
        context: &TaskContext<'_>,
        frontier: Frontier,
        now_ms: i64,
        sink: &mut S,
    ) -> Result<bool, S::Error> {
        let unchanged = self.sent.as_ref().filter(|sent| sent.frontier.is_idle == frontier.is_idle);
        self.sent =
            Some(SentFrontier { frontier, at_ms: now_ms, since_ms: unchanged.map_or(now_ms, |it| it.since_ms) });
        let dataflow = context.get_dataflow();
        let Some(step_index) = self.binding.get_segment(dataflow).next_step.filter(|_| dataflow.uses_event_time())
        else {
            return Ok(false);
        };
        let (topic, partition_index) = (context.get_topic_name(self.id.topic_index), self.id.partition.index());
        let entry = BatchEntry::Frontier { topic, partition_index, frontier };
        self.is_changed = true;
        context.exchange.borrow_mut().broadcast(step_index, &entry, now_ms, sink).map(|()| true)
    }

    fn is_frontier_due(&self, dataflow: &Dataflow, frontier: Frontier, now_ms: i64) -> bool {
        let Some(sent) = self.sent.as_ref().filter(|sent| sent.frontier.is_idle == frontier.is_idle) else {
            return true;
        };
        let get_windows = |index: usize| match &dataflow.steps[index].operator {
            Some(Operator::Aggregate { window: Window::Fixed(windows), .. }) => Some(windows),
            _ => None,
        };
        let crosses_boundary = (0..dataflow.steps.len()).filter_map(get_windows).any(|windows| {
            let get_end = |it: Frontier| windows.get_last_end(it.closing_ms.clamp(TIME_RANGE_MS.0, TIME_RANGE_MS.1));
            get_end(frontier) != get_end(sent.frontier)
        });
        let interval_ms = match self.binding.get_segment(dataflow).next_step.and_then(get_windows) {
            _ if frontier.is_idle => ((now_ms - sent.since_ms) / 16).clamp(FINE_INTERVAL_MS, MAX_IDLE_INTERVAL_MS),
            Some(_) => COARSE_INTERVAL_MS,
            None => FINE_INTERVAL_MS,
        };
        crosses_boundary || now_ms.abs_diff(sent.at_ms) >= interval_ms as u64
    }

    pub fn add_batch(&mut self, offset: Offset, entries: &[u8]) {
        self.batches.push_back((offset, entries.to_vec()));
    }

    #[inline]
    pub fn get_first_batch_offset(&self) -> Option<Offset> {
        self.batches.front().map(|(offset, _)| *offset)
    }

    fn merge_upstream(&mut self) {
        self.upstream = self.progress.upstream.merge_all();
        if self.upstream.strict_ms != Frontier::ABANDONED {
            self.progress.strict_ms = self.progress.strict_ms.max(self.upstream.strict_ms);
        }
    }

    /// In a task that has no operator, batches hold no records. Applies those that precede `unsettled`.
    #[inline]
    pub fn apply_frontiers(&mut self, unsettled: Offset) -> Result<(), StateFailure> {
        while let Some((_, batch)) = self.batches.pop_front_if(|(offset, _)| *offset < unsettled) {
            let mut input = &batch[..];
            while !input.is_empty() {
                match BatchEntry::read_from(&mut input) {
                    Some(BatchEntry::Frontier { topic, partition_index, frontier }) => {
                        self.progress.upstream.update(topic, partition_index, frontier);
                    }
                    Some(BatchEntry::Replacement(versions)) => {
                        row_versions::record_passed_row(&mut self.stores.0.borrow_mut().stores[0].1, versions)?;
                    }
                    _ => return Err(StateFailure::Malformed("a batch of a repartition topic")),
                }
            }
            self.merge_upstream();
        }
        Ok(())
    }

    pub fn run_operator<'v, S: OutcomeSink, T>(
        &mut self,
        context: &TaskContext<'v>,
        sink: &mut S,
        work: impl FnOnce(&mut OperatorRun<'_, 'v, S>) -> Result<T, S::Error>,
    ) -> Result<T, S::Error> {
        let (step_index, operator) = self.get_operator(context.get_dataflow()).expect("the task has an operator");
        let stores = &mut *self.stores.0.borrow_mut();
        let result = work(&mut OperatorRun {
            context,
            task: self.id,
            step_index,
            operator,
            store: &mut stores.stores[0].1,
            progress: &mut self.progress,
            closing_ms: self.upstream.closing_ms,
            now_ms: context.validator.get_time(),
            effects: &self.effects,
            sink,
            key: Vec::new(),
            window_bounds: Vec::new(),
        });
        if stores.is_transaction_full() {
            context.is_state_full.set(true);
        }
        result
    }

    /// Fires the timers that are due and processes the batches. Returns `false` if the transaction filled up first.
    pub fn run_pending<S: OutcomeSink>(
        &mut self,
        context: &TaskContext<'_>,
        unsettled: Offset,
        arena: &mut Arena,
        sink: &mut S,
    ) -> Result<bool, S::Error> {
        let (dataflow, now_ms) = (context.get_dataflow(), context.validator.get_time());
        if (self.takes_rows(dataflow) || self.get_operator(dataflow).is_some())
            && !row_versions::expire_markers(&mut self.stores.0.borrow_mut().stores[0].1, now_ms)?
        {
            return Ok(false);
        }
        let Some((_, operator)) = self.get_operator(dataflow) else {
            self.apply_frontiers(unsettled)?;
            let (strict_ms, stores) = (self.get_strict_watermark(), &mut *self.stores.0.borrow_mut());
            while !sink.is_full() && !stores.is_transaction_full() {
                if !stores.expire_next_entry(strict_ms, now_ms)? {
                    return Ok(true);
                }
            }
            return Ok(false);
        };
        loop {
            if !self.run_operator(context, sink, |run| run.fire_timers(context.drain.get().is_some(), arena))? {
                return Ok(false);
            }
            self.completed = self.upstream.delay_by(super::operator::get_row_delay(operator));
            let Some((offset, batch)) = self.batches.pop_front() else { return Ok(true) };
            let is_complete = self.run_operator(context, sink, |run| run.process_batch(offset, &batch, arena))?;
            if !is_complete {
                self.batches.push_front((offset, batch));
                return Ok(false);
            }
            self.merge_upstream();
        }
    }

    fn get_frontier(&self, context: &TaskContext<'_>, now_ms: i64) -> Frontier {
        match &self.clock {
            Some(clock) if context.drain.get().is_some_and(|drain| drain.closes_windows) => {
                Frontier { closing_ms: i64::MAX, is_idle: true, ..clock.get_active_frontier() }
            }
            Some(clock) => clock.get_frontier(now_ms),
            None if self.get_operator(context.get_dataflow()).is_some() => self.completed,
            None => self.upstream,
        }
    }

    /// Writes the rows of a running aggregate, the frontier and the changelog into the open transaction.
    pub fn prepare_commit<S: OutcomeSink>(
        &mut self,
        context: &TaskContext<'_>,
        arena: &mut Arena,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        let (dataflow, now_ms) = (context.get_dataflow(), context.validator.get_time());
        if self.get_operator(dataflow).is_some() {
            self.run_operator(context, sink, |run| run.write_changed_rows(arena))?;
        }
        let frontier = self.limit_expiry(self.get_frontier(context, now_ms));
        if self.sent.as_ref().is_none_or(|sent| sent.frontier != frontier)
            && (context.drain.get().is_some() || self.is_frontier_due(dataflow, frontier, now_ms))
        {
            self.send_frontier(context, frontier, now_ms, sink)?;
        }
        let stores = &mut self.stores.0.borrow_mut().stores;
        if self.progress != self.prepared_progress {
            stores[0].1.put(PROGRESS_KEY, &self.progress.encode());
            self.prepared_progress.clone_from(&self.progress);
        }
        for (step_index, store) in stores.iter_mut().filter(|(_, store)| store.has_changes()) {
            self.is_changed = true;
            store.prepare_commit(|key, value| {
                let record = Record { key: Some(key), value, headers: &[], timestamp: now_ms };
                sink.send_internal(InternalTopic::Changelog(*step_index), self.id.partition, &record)
            })?;
        }
        Ok(())
    }

    /// `get_changelog_end` gives the end of what this worker has committed to a partition of a step's changelog.
    pub fn confirm_commit(
        &mut self,
        now_ms: i64,
        get_changelog_end: impl Fn(usize, Partition) -> Option<Offset>,
    ) -> Result<(), StateFailure> {
        self.committed_progress.clone_from(&self.prepared_progress);
        self.stores.0.borrow_mut().stores.iter_mut().try_for_each(|(step_index, store)| {
            let restored = store.get_checkpoint().map_or(0, |checkpoint| checkpoint.offset);
            let offset = get_changelog_end(*step_index, self.id.partition).map_or(restored, |end| end.0.max(restored));
            Ok(store.confirm_commit(Checkpoint { offset, at_ms: now_ms })?)
        })
    }

    pub fn get_status(&self, now_ms: i64) -> StateStatus {
        let frontier = self.clock.as_ref().map(|clock| (clock.get_active_frontier(), clock.get_frontier(now_ms)));
        StateStatus {
            task: self.id,
            has_watermark: self.clock.is_some(),
            watermark_ms: frontier.map(|(active, _)| active.strict_ms).filter(|time_ms| *time_ms != i64::MIN),
            is_idle: frontier.is_some_and(|(_, current)| current.is_idle),
            size_bytes: self.stores.0.borrow().stores.iter().map(|(_, store)| store.get_size_bytes()).sum(),
            open_window_count: self.committed_progress.open_window_count.max(0) as u64,
        }
    }
}
