//! The worker as an actor. Each message that it sends itself is one iteration of its loop.

use std::ops::ControlFlow;
use std::rc::Rc;

use ractor::thread_local::ThreadLocalActor;
use ractor::{ActorProcessingErr, ActorRef};

use super::config::WorkerConfig;
use super::state::Worker;
use crate::table_follower::TableState;

pub(crate) struct Tick;

/// It blocks, so it has a thread of its own.
#[derive(Default)]
pub(crate) struct WorkerActor;

pub(crate) struct ActorState {
    config: Rc<WorkerConfig>,
    worker: Option<Box<Worker>>,
}

/// Returns `false` if the worker is told to stop first.
async fn wait_for_tables(config: &WorkerConfig) -> bool {
    let mut is_stopping = config.is_stopping.clone();
    for table in &config.context.tables {
        let mut state = table.state.subscribe();
        loop {
            match &*state.borrow_and_update() {
                TableState::Ready => break,
                TableState::Loading => {}
                TableState::Failed(cause) => config.context.status.set_waiting(config.index, cause.clone(), Vec::new()),
            }
            tokio::select! {
                _ = state.changed() => {}
                _ = is_stopping.wait_for(|is_stopping| *is_stopping) => return false,
            }
        }
    }
    true
}

impl ThreadLocalActor for WorkerActor {
    type Msg = Tick;
    type State = ActorState;
    type Arguments = WorkerConfig;

    /// Connecting waits for the first tick: a failure here would reach the spawner rather than the supervisor.
    async fn pre_start(&self, myself: ActorRef<Tick>, config: WorkerConfig) -> Result<ActorState, ActorProcessingErr> {
        myself.cast(Tick)?;
        Ok(ActorState { config: Rc::new(config), worker: None })
    }

    async fn handle(&self, myself: ActorRef<Tick>, _: Tick, state: &mut ActorState) -> Result<(), ActorProcessingErr> {
        // The worker is out of the state while it runs. On an error or a panic it is thus dropped, which ends its
        // transaction and leaves the group, before the supervisor is notified.
        let mut worker = match state.worker.take() {
            Some(worker) => worker,
            None if wait_for_tables(&state.config).await => Box::new(Worker::connect(&state.config)?),
            None => {
                myself.stop(None);
                return Ok(());
            }
        };
        match worker.run_iteration().await? {
            ControlFlow::Continue(()) => {
                state.worker = Some(worker);
                // This fails only if the actor is being killed.
                _ = myself.cast(Tick);
            }
            ControlFlow::Break(()) => {
                worker.close();
                myself.stop(None);
            }
        }
        Ok(())
    }
}
