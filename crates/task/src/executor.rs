//! Runs executions concurrently on one thread, each in an arena of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use catchment_processors::{Arena, Destination, Outcome, Pipeline};
use catchment_record::TopicPartition;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, Abortable, FutureExt, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;

use crate::execution::{Completion, Execution};
use crate::outcome::OwnedOutcome;
use crate::validator::OutputValidator;

/// A larger arena is freed, so that idle arenas hold little memory outside the budget.
const MAX_POOLED_ARENA_BYTES: usize = 32 << 10;
/// How many executions a worker runs at once, unless its steps' batches need more.
const DEFAULT_MAX_RUNNING: usize = 256;

/// An arena has several KiB inline, which every move of a future that held it would copy.
type ArenaPool = RefCell<Vec<Box<Arena>>>;

pub struct Executor<'v> {
    pipeline: Arc<Pipeline>,
    validator: Rc<OutputValidator<'v>>,
    arenas: Rc<ArenaPool>,
    running: FuturesUnordered<Abortable<LocalBoxFuture<'v, (u64, Completion)>>>,
    /// Each running execution's task, by its number.
    handles: BTreeMap<u64, (TopicPartition, AbortHandle)>,
    started_count: u64,
}

impl<'v> Executor<'v> {
    pub fn new(pipeline: &Arc<Pipeline>, validator: &Rc<OutputValidator<'v>>) -> Self {
        let (pipeline, validator) = (Arc::clone(pipeline), Rc::clone(validator));
        Self {
            pipeline,
            validator,
            arenas: Rc::default(),
            running: FuturesUnordered::new(),
            handles: BTreeMap::new(),
            started_count: 0,
        }
    }

    pub fn running_count(&self) -> usize {
        self.handles.len()
    }

    /// Whether another execution may start.
    pub fn has_capacity(&self) -> bool {
        self.running_count() < self.pipeline.get_required_concurrency().max(DEFAULT_MAX_RUNNING)
    }

    pub fn is_running_any(&self, is_selected: impl Fn(TopicPartition) -> bool) -> bool {
        self.handles.values().any(|(task, _)| is_selected(*task))
    }

    /// Nothing runs until [`Self::next_completion`] is polled.
    pub fn start(&mut self, execution: Execution) {
        let (pipeline, validator, arenas) =
            (Arc::clone(&self.pipeline), Rc::clone(&self.validator), Rc::clone(&self.arenas));
        let (number, (handle, registration)) = (self.started_count, AbortHandle::new_pair());
        self.started_count += 1;
        self.handles.insert(number, (execution.task, handle));
        let future = async move { (number, run_steps(&pipeline, &validator, &arenas, execution).await) };
        self.running.push(Abortable::new(future.boxed_local(), registration));
    }

    /// Drives all executions until one completes. With none running it never returns. It is safe to cancel.
    pub async fn next_completion(&mut self) -> Completion {
        loop {
            match self.running.next().await {
                Some(Ok((number, completion))) => {
                    self.handles.remove(&number);
                    return completion;
                }
                Some(Err(_)) => {}
                None => std::future::pending().await,
            }
        }
    }

    /// Cancels the executions of the selected tasks. None of them completes.
    pub fn cancel(&mut self, is_selected: impl Fn(TopicPartition) -> bool) {
        self.handles.extract_if(.., |_, (task, _)| is_selected(*task)).for_each(|(_, (_, handle))| handle.abort());
    }
}

async fn run_steps(
    pipeline: &Pipeline,
    validator: &OutputValidator<'_>,
    arenas: &ArenaPool,
    execution: Execution,
) -> Completion {
    let mut arena = arenas.borrow_mut().pop().unwrap_or_default();
    let outcome = {
        let (record, monitor) = (execution.get_record(arena.bump()), &*execution.monitor);
        let state = execution.state.as_deref().zip(pipeline.get_dataflow());
        let session = state.map(|((factory, effects), flow)| factory.open_session(flow, &record, effects, &arena));
        let mut steps = pin!(async {
            match session.transpose() {
                Ok(session) => pipeline.execute(&record.input, &arena, validator, monitor, session).await,
                Err(failure) => Outcome::Faulted(failure),
            }
        });
        let poll_steps = poll_fn(|context| {
            let polled = steps.as_mut().poll(context);
            monitor.account_arena(arena.used_bytes());
            polled
        });
        let outcome = poll_steps.await;
        // Later records may read this one's writes before it settles, so it must not fail after that.
        let refusal = match outcome {
            Outcome::Written(outputs) if state.is_some() => {
                outputs.iter().find_map(|output| validator.refusal(&record.input, output, arena.bump()))
            }
            _ => None,
        };
        OwnedOutcome::from_outcome(&refusal.map_or(outcome, Outcome::Faulted))
    };
    if arena.used_bytes() <= MAX_POOLED_ARENA_BYTES {
        arena.reset();
        arenas.borrow_mut().push(arena);
    }
    Completion { execution, outcome }
}
