//! Keeps one stage's workers running: restarts them with backoff, and halts them when that cannot help or on request.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use catchment_broker::{Error, OffsetOutOfRange};
use catchment_control::{Stamp, Stop, TopicPartitionOffset};
use catchment_task::InputKind;
use ractor::thread_local::{ThreadLocalActor, ThreadLocalActorSpawner};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::blocking::run_blocking;
use crate::context::{DesiredState, StageContext, StageInputs, count_stage_workers};
use crate::discovery::{is_matched_topic_deletion, run_discovery};
use crate::maintenance::{finish_maintenance, run_maintenance};
use crate::status::State;
use crate::warnings::WarningKind;
use crate::worker::{WorkerActor, WorkerConfig, WorkerExit};

const MAX_BACKOFF: Duration = Duration::from_secs(5);
const RESTART_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(MAX_BACKOFF)
    .without_max_times();
/// A worker that panics this often in a row, with no progress, has hit a bug that a restart does not fix.
const MAX_PANICS: u32 = 5;

pub(crate) enum SupervisorMessage {
    /// A slot's backoff is over.
    Restart(usize),
    DesiredStateChanged,
    ShutDown,
}

pub(crate) struct Supervisor;

struct WorkerSlot {
    input_kind: InputKind,
    /// One thread for all of the slot's workers, so that each has closed its clients before the next starts.
    thread: Option<ThreadLocalActorSpawner>,
    /// With the flag that tells it to commit and stop.
    worker: Option<(ActorCell, watch::Sender<bool>)>,
    transactional_id: String,
    started_at: Instant,
    is_backing_off: bool,
    /// Present since the first of a series of failures.
    backoff: Option<ExponentialBackoff>,
    panic_count: u32,
}

impl WorkerSlot {
    fn new(context: &StageContext, index: usize, input_kind: InputKind) -> Self {
        Self {
            input_kind,
            thread: None,
            worker: None,
            transactional_id: format!("{}.{}.{index}", context.stage().group, context.node_id),
            started_at: Instant::now(),
            is_backing_off: false,
            backoff: None,
            panic_count: 0,
        }
    }
}

pub(crate) struct SupervisorState {
    context: Arc<StageContext>,
    desired: DesiredState,
    /// Those with which the running workers were started.
    inputs: Arc<StageInputs>,
    slots: Vec<WorkerSlot>,
    /// Why no worker may run until the next directive, if none may.
    halt: Option<State>,
    is_shutting_down: bool,
    /// These end with the supervisor.
    _tasks: JoinSet<()>,
}

fn get_pause_state(desired: &DesiredState) -> Option<State> {
    desired.directive.paused.then(|| State::Paused(format!("by {}", desired.directive.stamp.by)))
}

impl SupervisorState {
    fn get_halt(&self) -> Option<State> {
        let describe =
            |node| State::Waiting(format!("node {node} runs this stage with version 0.1; upgrade or stop it"));
        let unsafe_topic = || self.desired.unsafe_topic.clone().map(State::Waiting);
        self.halt.clone().or_else(|| self.desired.legacy_node.as_ref().map(describe)).or_else(unsafe_topic)
    }

    /// Adds the slots of extra workers, and removes those whose workers have stopped. Returns how many should run.
    fn resize_slots(&mut self) -> usize {
        let previous_count = self.slots.len();
        let count = count_stage_workers(self.context.stage()) + self.desired.extra_worker_count;
        self.slots.extend((previous_count..count).map(|it| WorkerSlot::new(&self.context, it, InputKind::Original)));
        for (_, is_stopping) in self.slots[count..].iter().filter_map(|slot| slot.worker.as_ref()) {
            is_stopping.send_replace(true);
        }
        let is_in_use = |slot: &WorkerSlot| slot.worker.is_some() || slot.is_backing_off;
        self.slots.truncate(self.slots.iter().rposition(is_in_use).map_or(0, |index| index + 1).max(count));
        self.context.status.resize_workers(self.slots.len());
        count
    }

    /// Starts the workers that should run, and stops those that should not.
    async fn reconcile(&mut self, myself: &ActorRef<SupervisorMessage>) -> Result<(), ActorProcessingErr> {
        let slot_count = self.resize_slots();
        let (context, halt) = (&self.context, self.get_halt());
        // All workers stop before any starts with other inputs. The embedded log assigns partitions by their order.
        if self.inputs != self.desired.inputs && self.slots.iter().all(|slot| slot.worker.is_none()) {
            self.inputs = Arc::clone(&self.desired.inputs);
            context.is_maintainer.store(false, Ordering::Relaxed);
        }
        if self.is_shutting_down || halt.is_some() || self.inputs != self.desired.inputs {
            let workers = self.slots.iter().filter_map(|slot| slot.worker.as_ref());
            // A halt shows only when all workers have committed and stopped.
            if workers.inspect(|(_, is_stopping)| _ = is_stopping.send_replace(true)).count() == 0 {
                halt.into_iter().for_each(|state| context.status.set_halt(Some(state)));
                if self.is_shutting_down {
                    myself.stop(None);
                }
            }
            return Ok(());
        }
        context.status.set_halt(None);
        if context.stage().source.is_none() && self.inputs.topics.is_empty() {
            context.status.set_idle();
            return Ok(());
        }
        for (index, slot) in self.slots[..slot_count].iter_mut().enumerate() {
            let has_no_input = slot.input_kind == InputKind::Redelivery && self.desired.redelivery.is_empty();
            if slot.worker.is_some() || slot.is_backing_off || has_no_input {
                continue;
            }
            let is_stopping = watch::Sender::new(false);
            let config = WorkerConfig {
                context: Arc::clone(context),
                input_kind: slot.input_kind,
                inputs: Arc::clone(&self.inputs),
                index,
                transactional_id: slot.transactional_id.clone(),
                is_after_failure: slot.backoff.is_some(),
                is_stopping: is_stopping.subscribe(),
            };
            let thread = slot.thread.get_or_insert_with(ThreadLocalActorSpawner::new).clone();
            let (worker, _) =
                <WorkerActor as ThreadLocalActor>::spawn_linked(None, config, myself.get_cell(), thread).await?;
            (slot.worker, slot.started_at) = (Some((worker.get_cell(), is_stopping)), Instant::now());
        }
        Ok(())
    }

    fn apply_directive(&mut self) {
        let (desired, stage) = (self.context.desired.borrow().clone(), &self.context.stage().name);
        if desired.directive != self.desired.directive {
            self.halt = get_pause_state(&desired);
            self.context.set_warning(WarningKind::Stop, None);
            let action = if desired.directive.paused { "paused" } else { "resumed" };
            tracing::info!(stage, "{action} by {}", desired.directive.stamp.by);
        }
        self.desired = desired;
    }

    async fn handle_worker_failure(
        &mut self,
        myself: &ActorRef<SupervisorMessage>,
        index: usize,
        error: ActorProcessingErr,
    ) {
        let (status, slot) = (&self.context.status, &mut self.slots[index]);
        if status.has_progressed_since(index, slot.started_at) {
            (slot.backoff, slot.panic_count) = (None, 0);
        }
        // A panic's text may quote a record, so it goes no further.
        let exit = error.downcast::<WorkerExit>().map(|exit| *exit).unwrap_or_else(|_| {
            slot.panic_count += 1;
            WorkerExit::Broker(match slot.panic_count {
                MAX_PANICS.. => Error::Fatal(format!("the worker panicked {MAX_PANICS} times in a row")),
                _ => Error::Unavailable("the worker panicked".to_owned()),
            })
        });
        let (stage, cause) = (&status.stage.name, exit.to_string());
        let is_input_deleted = is_matched_topic_deletion(&status.stage, &self.inputs, &cause);
        match exit {
            WorkerExit::Stopped { position, .. } => self.stop_stage(cause, Some((position, None))).await,
            WorkerExit::Broker(Error::OffsetOutOfRange(gap)) => {
                let position = TopicPartitionOffset::new(&gap.topic, gap.partition, gap.requested);
                self.stop_stage(cause, Some((position, Some(gap)))).await;
            }
            WorkerExit::Broker(Error::Fatal(_)) if is_input_deleted => self.restart_after_backoff(myself, index),
            WorkerExit::Broker(Error::Fatal(_)) => self.stop_stage(cause, None).await,
            WorkerExit::Paused(_) => {
                tracing::error!(stage, "paused: {cause}. Fix the topology, or continue with `catchment resume`");
                self.halt.get_or_insert(State::Paused(cause));
            }
            WorkerExit::Broker(_) if self.is_shutting_down || self.halt.is_some() => {}
            WorkerExit::Broker(error) => {
                if let Error::Fenced(_) = error {
                    // If another node has this id, taking it back would fence that node in turn, forever.
                    slot.transactional_id = format!("{}.{}", status.stage.group, uuid::Uuid::new_v4());
                }
                status.set_waiting(index, cause, Vec::new());
                self.restart_after_backoff(myself, index);
            }
        }
    }

    fn restart_after_backoff(&mut self, myself: &ActorRef<SupervisorMessage>, index: usize) {
        self.context.status.count_restart();
        let slot = &mut self.slots[index];
        let delay = slot.backoff.get_or_insert_with(|| RESTART_BACKOFF.build()).next().unwrap_or(MAX_BACKOFF);
        slot.is_backing_off = true;
        myself.send_after(delay, move || SupervisorMessage::Restart(index));
    }

    /// `location` is where the stage stopped, with the gap if the record there is gone rather than failing.
    async fn stop_stage(
        &mut self,
        cause: String,
        location: Option<(TopicPartitionOffset, Option<Box<OffsetOutOfRange>>)>,
    ) {
        let context = Arc::clone(&self.context);
        // A request that was refused is gone, so there is nothing to skip.
        let is_request = |position: &TopicPartitionOffset| {
            context.requests.is_some()
                && context.stage().source.as_ref().is_some_and(|source| source.name == position.topic)
        };
        let can_skip = location.as_ref().is_some_and(|(position, _)| !is_request(position));
        let skip_advice = if can_skip { ", and with --skip goes past it" } else { "" };
        tracing::error!(stage = context.stage().name, "stopped: {cause}. `catchment resume` tries again{skip_advice}");
        self.halt = Some(State::Stopped(cause.clone()));
        let Some((position, gap)) = location else { return };
        let (is_gap, truncated_at) = (gap.is_some(), gap.and_then(|gap| Some(gap.truncated_at?.0)));
        run_blocking(move || {
            let name = format!("{}/{}/{}", context.stage().id, position.topic, position.partition);
            let stop = Stop { cause, position, is_gap, truncated_at, stamp: Stamp::now(&context.node_id) };
            if let Err(error) = context.control().set_row(&name, Some(&stop)) {
                let message =
                    format!("cannot record where the stage stopped, so `resume` it before any --skip: {error}");
                context.set_warning(WarningKind::Stop, Some(message));
            }
        })
        .await;
    }
}

impl Actor for Supervisor {
    type Msg = SupervisorMessage;
    type State = SupervisorState;
    type Arguments = Arc<StageContext>;

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        context: Arc<StageContext>,
    ) -> Result<SupervisorState, ActorProcessingErr> {
        let stage = context.stage();
        let kinds = std::iter::repeat_n(InputKind::Original, stage.workers)
            .chain(stage.source.as_ref().map(|_| InputKind::Redelivery));
        let slots = kinds.enumerate().map(|(index, input_kind)| WorkerSlot::new(&context, index, input_kind)).collect();
        let (mut changes, mut tasks) = (context.desired.subscribe(), JoinSet::new());
        let desired = changes.borrow_and_update().clone();
        tasks.spawn(async move {
            while myself.cast(SupervisorMessage::DesiredStateChanged).is_ok() && changes.changed().await.is_ok() {}
        });
        tasks.spawn(run_maintenance(Arc::clone(&context)));
        if !stage.input_patterns.is_empty() {
            tasks.spawn(run_discovery(Arc::clone(&context)));
        }
        let (halt, inputs) = (get_pause_state(&desired), Arc::clone(&desired.inputs));
        // The node's first heartbeat may be sent before this actor handles its first message.
        context.status.set_halt(halt.clone());
        Ok(SupervisorState { halt, context, desired, inputs, slots, is_shutting_down: false, _tasks: tasks })
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        state: &mut SupervisorState,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SupervisorMessage::Restart(index) => state.slots[index].is_backing_off = false,
            SupervisorMessage::DesiredStateChanged => state.apply_directive(),
            SupervisorMessage::ShutDown => state.is_shutting_down = true,
        }
        state.reconcile(&myself).await
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, state: &mut SupervisorState) -> Result<(), ActorProcessingErr> {
        finish_maintenance(&state.context).await;
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        state: &mut SupervisorState,
    ) -> Result<(), ActorProcessingErr> {
        let (actor, error) = match event {
            SupervisionEvent::ActorFailed(actor, error) => (actor, Some(error)),
            SupervisionEvent::ActorTerminated(actor, ..) => (actor, None),
            _ => return Ok(()),
        };
        if let Some(index) =
            state.slots.iter().position(|slot| slot.worker.as_ref().is_some_and(|(it, _)| *it == actor))
        {
            state.slots[index].worker = None;
            if let Some(error) = error {
                state.handle_worker_failure(&myself, index, error).await;
            }
        }
        state.reconcile(&myself).await
    }
}
