//! Lets a program watch each step. Steps are wrapped as they are compiled, so one that nobody watches pays nothing.

use std::sync::Arc;

use crate::step::Step;
use crate::{Arena, Batch, Block, Context, Failure, Halt, Item, Kind, Problem};

/// Watches the steps that are compiled with [`Registry::observed`](crate::Registry::observed).
pub trait Observer: Send + Sync {
    /// Called when a step has ended, and so after the steps within it.
    fn step<'a>(&self, step: &Observed<'_, 'a>, arena: &'a Arena);

    /// While this is true, no further step runs, not even a catch or an undo, and the input is faulted.
    fn has_stopped(&self) -> bool;
}

/// What one step did.
pub struct Observed<'o, 'a> {
    /// The step's type, such as `mapping`.
    pub name: &'a str,
    pub label: &'a str,
    pub path: &'a str,
    pub before: &'o [Item<'a>],
    /// The records that it left, or the failure that nothing can catch.
    pub after: Result<&'o [Item<'a>], &'a Failure<'a>>,
}

pub(crate) struct Watched {
    pub step: Step,
    pub observer: Arc<dyn Observer>,
}

impl Watched {
    fn check<'a>(&self, cx: &Context<'a>) -> Result<(), Halt<'a>> {
        let stopped = || cx.halt(Problem::new(Kind::Rejected, "the trace has stopped"));
        if self.observer.has_stopped() { Err(stopped()) } else { Ok(()) }
    }
}

impl Block for Watched {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        self.check(&cx)?;
        let before = batch.clone();
        let result = self.step.give(batch, cx).await;
        self.check(&cx)?;
        let identity = &self.step.identity;
        let after = result.as_ref().map(|()| batch.as_slice()).map_err(|halt| halt.0);
        let seen =
            Observed { name: identity.name, label: &identity.label, path: &identity.path, before: &before, after };
        self.observer.step(&seen, cx.arena());
        result.and_then(|()| self.check(&cx))
    }
}
