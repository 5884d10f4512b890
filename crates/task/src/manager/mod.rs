//! The tasks of one worker: routes fetched records to them, and collects their fetch positions and offsets.

mod key_order;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;

use catchment_processors::Arena;
use catchment_record::{FetchedRecord, Offset, Partition, TopicPartition};

use crate::context::TaskContext;
use crate::execution::{Completion, Execution, view_record};
use crate::order::KeyOrder;
use crate::redelivery::Checkpoint;
use crate::sink::OutcomeSink;
use crate::superseded::KeyScanRequest;
use crate::task::{Admission, Outage, StreamTask, TaskPosition};

/// How long a step must keep rejecting an attempt before that is reported. A single retry takes a second by default.
const PROVISIONAL_OUTAGE_DELAY_MS: i64 = 1500;
/// How often held records are checked for evidence, which other workers may supply.
const HELD_POLL_INTERVAL_MS: i64 = 50;

struct ManagedTask<'v> {
    task: StreamTask<'v>,
    /// Where an abort returns to.
    committed: TaskPosition,
    /// Whether the group has `committed` on record. Until it has, a restart could choose another start.
    is_recorded: bool,
    is_fetching: bool,
}

/// A partition of a retry or replay topic, which several tasks may share.
struct RedeliveryPartition {
    /// All records before this offset have been offered to their tasks.
    next: Offset,
    /// While this is set, the record at `next` has been refused, and later ones are ignored.
    paused_until_ms: Option<i64>,
    is_fetching: bool,
}

/// What the fetcher must do before the next fetch.
#[derive(Debug, Default)]
pub struct FetchChanges {
    pub unassign: Vec<TopicPartition>,
    pub assign: Vec<(TopicPartition, Offset)>,
}

pub struct TaskManager<'v> {
    context: Rc<TaskContext<'v>>,
    /// By input, then by partition.
    tasks: Vec<Vec<Option<Box<ManagedTask<'v>>>>>,
    /// The tasks that have buffered records, or whose fetching must be planned.
    active: BTreeSet<TopicPartition>,
    last_started: TopicPartition,
    redelivery_partitions: BTreeMap<TopicPartition, RedeliveryPartition>,
    /// Those of the tasks that are about to be assigned.
    restored_orders: BTreeMap<TopicPartition, KeyOrder>,
    to_unassign: Vec<TopicPartition>,
    is_reassigned: bool,
    key_scans: Vec<KeyScanRequest>,
    outages: Vec<Outage>,
    provisional_since_ms: Option<i64>,
    last_timer_check_ms: i64,
}

impl<'v> TaskManager<'v> {
    pub fn new(context: &Rc<TaskContext<'v>>) -> Self {
        Self {
            context: Rc::clone(context),
            tasks: (0..context.input_count()).map(|_| Vec::new()).collect(),
            active: BTreeSet::new(),
            last_started: TopicPartition::default(),
            redelivery_partitions: BTreeMap::new(),
            restored_orders: BTreeMap::new(),
            to_unassign: Vec::new(),
            is_reassigned: false,
            key_scans: Vec::new(),
            outages: Vec::new(),
            provisional_since_ms: None,
            last_timer_check_ms: 0,
        }
    }

    #[inline]
    fn get_managed(&mut self, id: TopicPartition) -> Option<&mut ManagedTask<'v>> {
        self.tasks.get_mut(id.topic_index)?.get_mut(id.partition.index())?.as_deref_mut()
    }

    pub fn get_task(&mut self, id: TopicPartition) -> Option<&mut StreamTask<'v>> {
        self.get_managed(id).map(|managed| &mut managed.task)
    }

    fn iter_managed(&self) -> impl Iterator<Item = (TopicPartition, &ManagedTask<'v>)> {
        self.tasks.iter().enumerate().flat_map(|(topic_index, tasks)| {
            let ids = (0..).map(move |partition| TopicPartition::new(topic_index, Partition(partition)));
            ids.zip(tasks).filter_map(|(id, managed)| Some((id, managed.as_deref()?)))
        })
    }

    fn iter_active(&self) -> impl Iterator<Item = &StreamTask<'v>> {
        self.active.iter().filter_map(|id| Some(&self.tasks[id.topic_index][id.partition.index()].as_ref()?.task))
    }

    pub fn list_tasks(&self) -> Vec<TopicPartition> {
        self.iter_managed().map(|(id, _)| id).collect()
    }

    /// Creates a task. `is_recorded` says whether the group has committed exactly `start`.
    pub fn assign(&mut self, id: TopicPartition, start: TaskPosition, is_recorded: bool) {
        for (index, &position) in start.redeliveries.iter().enumerate() {
            let source = self.context.get_redelivery_partition(id, index);
            let from_position = || RedeliveryPartition { next: position, paused_until_ms: None, is_fetching: false };
            let shared = self.redelivery_partitions.entry(source).or_insert_with(from_position);
            if position < shared.next {
                *shared = from_position();
            }
        }
        let mut task = StreamTask::new(&self.context, id, &start);
        if let Some((order, restored)) = task.order.as_deref_mut().zip(self.restored_orders.remove(&id)) {
            *order = restored;
        }
        let tasks = &mut self.tasks[id.topic_index];
        tasks.resize_with(tasks.len().max(id.partition.index() + 1), || None);
        tasks[id.partition.index()] =
            Some(Box::new(ManagedTask { task, committed: start, is_recorded, is_fetching: false }));
        self.active.insert(id);
        self.is_reassigned = true;
    }

    /// Drops tasks with all that they have not committed. Their executions must be cancelled.
    pub fn revoke(&mut self, ids: &[TopicPartition]) {
        for id in ids {
            self.tasks[id.topic_index].get_mut(id.partition.index()).map(Option::take);
            self.active.remove(id);
            self.restored_orders.remove(id);
        }
        let indices = 0..self.context.redelivery_topics.len();
        let get_partitions = |(id, _)| indices.clone().map(move |index| (id, index));
        let needed: BTreeSet<_> = self
            .iter_managed()
            .flat_map(get_partitions)
            .map(|(id, index)| self.context.get_redelivery_partition(id, index))
            .collect();
        let unneeded = self.redelivery_partitions.extract_if(.., |source, _| !needed.contains(source));
        self.to_unassign.extend(unneeded.map(|(source, _)| source).chain(ids.iter().copied()));
        self.key_scans.retain(|request| !ids.contains(&request.task));
        self.outages.retain(|outage| !ids.contains(&outage.position.0));
        self.context.has_outage.set(!self.outages.is_empty());
        // A task is revoked without a commit only together with all others.
        if self.iter_managed().next().is_none() {
            self.context.exchange.borrow_mut().discard();
        }
    }

    /// Returns every task to its last commit, after an abort. All executions must be cancelled.
    pub fn rewind(&mut self) {
        let (ids, managed_tasks) = (self.list_tasks(), self.tasks.iter_mut().flatten().flatten());
        let starts: Vec<_> = managed_tasks
            .map(|it| (it.committed.clone(), it.is_recorded, it.task.state.take(), it.task.order.take()))
            .collect();
        self.revoke(&ids);
        for (id, (start, is_recorded, mut state, mut order)) in ids.into_iter().zip(starts) {
            state.iter_mut().for_each(|state| state.abort(start.event_time_ms));
            order.iter_mut().for_each(|order| order.abort());
            self.assign(id, start, is_recorded);
            let task = self.get_task(id).expect("it was just assigned");
            (task.state, task.order) = (state, order);
            task.update_expiry_limit();
        }
    }

    /// Has every partition fetched again from its next record, because fetched records were discarded.
    pub fn refetch(&mut self) {
        for id in self.list_tasks() {
            self.get_managed(id).into_iter().for_each(|managed| managed.is_fetching = false);
            self.active.insert(id);
            self.to_unassign.push(id);
        }
        self.redelivery_partitions.values_mut().for_each(|shared| shared.is_fetching = false);
        self.to_unassign.extend(self.redelivery_partitions.keys());
    }

    /// Routes a fetched record to its task.
    #[inline]
    pub fn receive<'a, S: OutcomeSink>(
        &mut self,
        fetched: &FetchedRecord<'a>,
        now_ms: i64,
        arena: &'a Arena,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        let Some(managed) = self.get_managed(fetched.source) else {
            return self.receive_redelivery(fetched, now_ms, arena, sink);
        };
        managed.task.receive(fetched, now_ms, arena, sink)?;
        if managed.task.is_active() {
            self.active.insert(fetched.source);
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_redelivery<'a, S: OutcomeSink>(
        &mut self,
        fetched: &FetchedRecord<'a>,
        now_ms: i64,
        arena: &'a Arena,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        if !self
            .redelivery_partitions
            .get(&fetched.source)
            .is_some_and(|it| it.is_fetching && it.paused_until_ms.is_none())
        {
            return Ok(());
        }
        let context = Rc::clone(&self.context);
        let record = view_record(fetched, context.get_topic_name(fetched.source.topic_index), true);
        let mut admission = Admission::Accepted;
        if let Some(id) = context.find_owner(&record)
            && let Some(task) = self.get_task(id)
        {
            admission = task.receive_redelivery((fetched, &record), now_ms, arena, sink)?;
            if task.is_active() {
                self.active.insert(id);
            }
        }
        let shared = self.redelivery_partitions.get_mut(&fetched.source).expect("it was found above");
        (shared.next, shared.paused_until_ms) = match admission {
            Admission::Accepted => (fetched.offset.next(), None),
            Admission::DeferredUntil(due_ms) => (fetched.offset, Some(due_ms)),
            Admission::NeedsKeyScan(request) => {
                self.key_scans.push(request);
                (fetched.offset, Some(i64::MAX))
            }
        };
        Ok(())
    }

    /// Moves past transaction markers. Every record that was fetched before `next` must have been received.
    pub fn advance(&mut self, source: TopicPartition, next: Offset) {
        match self.get_managed(source) {
            Some(managed) if managed.is_fetching => managed.task.advance_input(next),
            Some(_) => {}
            None => {
                let shared = self.redelivery_partitions.get_mut(&source);
                shared
                    .filter(|it| it.is_fetching && it.paused_until_ms.is_none())
                    .into_iter()
                    .for_each(|it| it.next = it.next.max(next));
            }
        }
    }

    /// The scan that the worker must run next, and answer through [`StreamTask::finish_key_scan`].
    pub fn take_key_scan(&mut self) -> Option<KeyScanRequest> {
        let waiting = self.redelivery_partitions.values_mut().filter(|it| it.paused_until_ms == Some(i64::MAX));
        waiting.for_each(|shared| shared.paused_until_ms = Some(0));
        self.key_scans.pop()
    }

    pub fn has_key_scans(&self) -> bool {
        !self.key_scans.is_empty()
    }

    /// Pauses, resumes and seeks partitions. Every record that was fetched must have been received or discarded.
    pub fn plan_fetch(&mut self, now_ms: i64) -> FetchChanges {
        let mut changes = FetchChanges { unassign: std::mem::take(&mut self.to_unassign), assign: Vec::new() };
        self.is_reassigned = false;
        let mut apply = |source, is_fetching: &mut bool, plan: Option<(Offset, bool)>| {
            match plan {
                Some((offset, must_seek)) if must_seek || !*is_fetching => changes.assign.push((source, offset)),
                None if *is_fetching => changes.unassign.push(source),
                _ => {}
            }
            *is_fetching = plan.is_some();
        };
        self.active.retain(|id| {
            let managed =
                self.tasks[id.topic_index][id.partition.index()].as_mut().expect("an active task is assigned");
            let plan = managed.task.plan_fetch(managed.is_fetching, now_ms);
            apply(*id, &mut managed.is_fetching, plan);
            managed.task.is_active() || !managed.is_fetching
        });
        for (source, shared) in &mut self.redelivery_partitions {
            let must_seek = shared.paused_until_ms.take_if(|until_ms| *until_ms <= now_ms).is_some();
            apply(
                *source,
                &mut shared.is_fetching,
                shared.paused_until_ms.is_none().then_some((shared.next, must_seek)),
            );
        }
        changes
    }

    /// Whether the memory budget allows another fetch. It also does where no buffered record could free any.
    pub fn can_fetch(&self, now_ms: i64) -> bool {
        self.context.memory.can_fetch() || self.iter_active().all(|task| task.is_waiting_for_input(now_ms))
    }

    /// Whether some task has buffered records or a timer, or is not being fetched.
    #[inline]
    pub fn has_active_tasks(&self) -> bool {
        !self.active.is_empty()
    }

    /// Whether tasks were assigned since the last [`Self::plan_fetch`].
    pub fn has_fetch_changes(&self) -> bool {
        self.is_reassigned
    }

    pub fn is_memory_scarce(&self) -> bool {
        !self.context.memory.can_fetch()
    }

    /// Returns the next execution that may start. The tasks take turns.
    pub fn start_execution(&mut self, now_ms: i64) -> Option<Execution> {
        let after = self.active.range((Bound::Excluded(self.last_started), Bound::Unbounded));
        let execution = after
            .chain(self.active.range(..=self.last_started))
            .find_map(|id| self.tasks[id.topic_index][id.partition.index()].as_mut()?.task.start_execution(now_ms))?;
        self.last_started = execution.task;
        Some(execution)
    }

    pub fn complete(&mut self, completion: Completion, now_ms: i64) {
        self.get_task(completion.execution.task)
            .expect("revoking a task cancels its executions")
            .complete(completion, now_ms);
    }

    pub fn can_settle(&self) -> bool {
        self.iter_active().any(StreamTask::can_settle)
    }

    pub fn settle<S: OutcomeSink>(&mut self, arena: &mut Arena, sink: &mut S) -> Result<(), S::Error> {
        for id in &self.active {
            let managed =
                self.tasks[id.topic_index][id.partition.index()].as_mut().expect("an active task is assigned");
            managed.task.settle(arena, sink)?;
            managed.task.entitle_head();
        }
        Ok(())
    }

    pub fn get_buffered_count(&self) -> usize {
        self.iter_active().map(StreamTask::get_buffered_count).sum()
    }

    /// The timestamp of the oldest record that a task has yet to settle first.
    pub fn get_oldest_timestamp(&self) -> Option<i64> {
        self.iter_active().filter_map(StreamTask::get_head_timestamp).filter(|timestamp| *timestamp >= 0).min()
    }

    /// Returns the positions that have changed since the last commit. `write_checkpoint` must add each checkpoint to
    /// the same transaction, in the given partition of the redelivery topic with the given index.
    pub fn prepare_commit<E>(
        &mut self,
        now_ms: i64,
        mut write_checkpoint: impl FnMut(usize, Partition, Checkpoint<'_>) -> Result<(), E>,
    ) -> Result<Vec<(TopicPartition, TaskPosition)>, E> {
        let (context, mut positions) = (Rc::clone(&self.context), Vec::new());
        for id in self.list_tasks() {
            let managed = self.tasks[id.topic_index][id.partition.index()].as_mut().expect("it was just listed");
            managed.task.expire_key_index(now_ms);
            managed.task.order.iter_mut().for_each(|order| order.retries.prepare_commit());
            for index in 0..context.redelivery_topics.len() {
                let source = context.get_redelivery_partition(id, index);
                managed.task.advance_redelivery(index, self.redelivery_partitions[&source].next);
                if managed.task.take_needs_checkpoint(index) {
                    let task = (context.get_topic_name(id.topic_index), id.partition);
                    let next = managed.task.get_position().redeliveries[index];
                    write_checkpoint(index, source.partition, Checkpoint { task, next })?;
                }
            }
            let (position, committed) = (managed.task.get_position(), managed.committed.input);
            if context.writes_input_checkpoints
                && position.input > committed
                && managed.task.has_redelivered_since(committed)
            {
                let task = (context.get_topic_name(id.topic_index), id.partition);
                write_checkpoint(id.topic_index, id.partition, Checkpoint { task, next: position.input })?;
            }
            // Only a transaction that has offsets is fenced by the group.
            let is_changed = managed.task.state.as_mut().is_some_and(|state| std::mem::take(&mut state.is_changed));
            let has_reached_end = managed.task.take_end_reached(position.input);
            if position != managed.committed || !managed.is_recorded || is_changed || has_reached_end {
                positions.push((id, position));
            }
        }
        Ok(positions)
    }

    /// Notes that the positions from [`Self::prepare_commit`] are committed.
    pub fn confirm_commit(&mut self, positions: Vec<(TopicPartition, TaskPosition)>) {
        let orders = self.tasks.iter_mut().flatten().flatten().filter_map(|managed| managed.task.order.as_mut());
        orders.for_each(|order| order.retries.confirm_commit());
        for (id, position) in positions {
            self.context.rejected.borrow_mut().retain(|(source, offset, _)| *source != id || *offset >= position.input);
            self.context
                .incompressible
                .borrow_mut()
                .retain(|(source, offset)| *source != id || *offset >= position.input);
            self.get_managed(id).into_iter().for_each(|it| (it.committed, it.is_recorded) = (position.clone(), true));
        }
    }

    /// The offset at which the stage's `end` stops the task `id`, once it has received the record there.
    pub fn find_end_offset(&self, id: TopicPartition) -> Option<Offset> {
        self.tasks.get(id.topic_index)?.get(id.partition.index())?.as_ref()?.task.get_end_offset()
    }

    /// The committed offset of each input partition.
    pub fn list_committed(&self) -> impl Iterator<Item = (TopicPartition, Offset)> {
        self.iter_managed().map(|(id, managed)| (id, managed.committed.input))
    }

    /// Finds the tasks that an outage blocks. Redelivered records wait while there are any.
    pub fn update_outages(&mut self, now_ms: i64) -> &[Outage] {
        let mut outages: Vec<_> = self.iter_active().filter_map(|task| task.find_outage(now_ms)).collect();
        let since_ms = self.provisional_since_ms.unwrap_or(now_ms);
        self.provisional_since_ms = (!outages.is_empty()).then_some(since_ms);
        outages.retain(|outage| !outage.is_provisional || now_ms - since_ms >= PROVISIONAL_OUTAGE_DELAY_MS);
        self.context.has_outage.set(!outages.is_empty());
        self.outages = outages;
        &self.outages
    }

    /// The next time at which a task has something to do without new records or completions.
    pub fn get_next_timer_ms(&self, now_ms: i64) -> Option<i64> {
        let is_polling = self.context.breaker.has_held_records() && self.iter_active().next().is_some();
        let redeliveries = self.redelivery_partitions.values().filter_map(|shared| shared.paused_until_ms);
        let inputs = self.iter_active().filter_map(StreamTask::get_input_due_ms);
        redeliveries.chain(inputs).chain(is_polling.then_some(now_ms + HELD_POLL_INTERVAL_MS)).min()
    }
}
