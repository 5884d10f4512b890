//! The part that a worker plays in a stage with keyed steps, between fetches and around each commit.

use std::rc::Rc;

use crate::state_failure::StateFailure;
use catchment_processors::Arena;
use catchment_record::{Offset, Partition, TopicPartition};
use catchment_state::StateStore;

use super::TaskManager;
use crate::context::Drain;
use crate::sink::OutcomeSink;
use crate::state::{StateStatus, TaskState};
use crate::task::{StreamTask, TaskPosition};

/// How often timers are checked while no batch arrives.
const TIMER_INTERVAL_MS: u64 = 50;

impl<'v> TaskManager<'v> {
    fn iter_tasks_mut(&mut self) -> impl Iterator<Item = &mut StreamTask<'v>> {
        self.tasks.iter_mut().flatten().flatten().map(|managed| &mut managed.task)
    }

    fn iter_states_mut(&mut self) -> impl Iterator<Item = &mut TaskState> {
        self.iter_tasks_mut().filter_map(|task| task.state.as_deref_mut())
    }

    /// [`Self::assign`] in a stage with keyed steps. `stores` are those of
    /// [`TaskContext::list_store_steps`](crate::TaskContext::list_store_steps), restored to the end of their changelogs.
    pub fn assign_with_state(
        &mut self,
        id: TopicPartition,
        start: TaskPosition,
        is_recorded: bool,
        stores: Vec<StateStore>,
    ) -> Result<(), StateFailure> {
        let state = TaskState::open(&self.context, id, stores, start.event_time_ms, self.context.validator.get_time())?;
        self.assign(id, start, is_recorded);
        self.get_task(id).expect("it was just assigned").state = Some(Box::new(state));
        self.context.has_state_work.set(true);
        Ok(())
    }

    pub fn set_drain(&mut self, drain: Option<Drain>) {
        self.context.drain.set(drain);
        self.context.has_state_work.set(true);
    }

    /// Fires due timers and processes the batches that have been received. Call it before each fetch.
    ///
    /// Returns `false` if the transaction is full. It must then commit before anything more is fetched.
    #[inline]
    pub fn run_state<S: OutcomeSink>(&mut self, arena: &mut Arena, sink: &mut S) -> Result<bool, S::Error> {
        if self.context.pipeline.get_dataflow().is_none() {
            return Ok(true);
        }
        let (context, now_ms) = (Rc::clone(&self.context), self.context.validator.get_time());
        if context.has_state_work.take() || now_ms.abs_diff(self.last_timer_check_ms) >= TIMER_INTERVAL_MS {
            self.last_timer_check_ms = now_ms;
            for task in self.iter_tasks_mut() {
                if !task.run_state(arena, sink)? {
                    context.has_state_work.set(true);
                    return Ok(false);
                }
            }
        }
        Ok(!context.is_state_full.get())
    }

    /// Whether [`Self::run_state`] has yet to finish, or to see a batch.
    pub fn has_state_work(&self) -> bool {
        self.context.has_state_work.get()
    }

    /// Writes all that the tasks have kept back into the open transaction. Call it just before [`Self::prepare_commit`].
    ///
    /// `get_end` gives the high watermark of an input partition, if it is known.
    pub fn prepare_state<S: OutcomeSink>(
        &mut self,
        get_end: impl Fn(TopicPartition) -> Option<Offset>,
        arena: &mut Arena,
        sink: &mut S,
    ) -> Result<(), S::Error> {
        let context = Rc::clone(&self.context);
        if context.pipeline.get_dataflow().is_none() {
            return Ok(());
        }
        for task in self.iter_tasks_mut() {
            let lag = task.get_end_offset().or(get_end(task.id)).map(|end| task.get_position().input.distance_to(end));
            let Some(state) = &mut task.state else { continue };
            state.clock.iter_mut().for_each(|clock| clock.set_lag(lag));
            state.prepare_commit(&context, arena, sink)?;
        }
        context.is_state_full.set(false);
        self.align_sources();
        context.exchange.borrow_mut().flush(context.validator.get_time(), sink)
    }

    /// Pauses the partitions that are far ahead in event time, since their records would only pile up as state.
    fn align_sources(&mut self) {
        let watermarks = self.iter_states_mut().filter_map(|state| state.clock.as_ref()?.get_backlog_watermark());
        let (lowest_ms, mut changed) = (watermarks.min().unwrap_or(i64::MAX), Vec::new());
        for task in self.iter_tasks_mut() {
            let Some(clock) = task.state.as_mut().and_then(|state| state.clock.as_mut()) else { continue };
            let was_ahead = clock.is_ahead;
            clock.align_with(lowest_ms);
            changed.extend((clock.is_ahead != was_ahead).then_some(task.id));
        }
        self.is_reassigned |= !changed.is_empty();
        self.active.extend(changed);
    }

    /// Notes that the transaction of [`Self::prepare_state`] has committed, or that there was nothing to commit.
    ///
    /// `get_changelog_end` gives the end of what this worker has committed to a partition of a step's changelog.
    pub fn confirm_state(
        &mut self,
        get_changelog_end: impl Fn(usize, Partition) -> Option<Offset>,
    ) -> Result<(), StateFailure> {
        let now_ms = self.context.validator.get_time();
        self.iter_states_mut().try_for_each(|state| state.confirm_commit(now_ms, &get_changelog_end))
    }

    pub fn list_state_statuses(&self, now_ms: i64) -> Vec<StateStatus> {
        self.iter_managed().filter_map(|(_, managed)| Some(managed.task.state.as_ref()?.get_status(now_ms))).collect()
    }
}
