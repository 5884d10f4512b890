//! Runs a list of steps. A failed record skips forward to the next catch, or else leaves the list.

use std::sync::Arc;

use crate::boxed::Boxed;
use crate::context::Compensation;
use crate::outline::StepOutline;
use crate::processor::{ErasedBlock, Waiting};
use crate::stage_info::Identity;
use crate::{Batch, Block, Context, Flow, Halt, Item, Order, Processor, WaitingProcessor};

/// What a step does, ready to run.
pub struct Action {
    pub(crate) body: Body,
    pub(crate) takes: Takes,
    pub(crate) waits: bool,
    /// Whether it, or a step inside it, makes a call that may change an outside service.
    pub(crate) calls_for_effect: bool,
    /// Whether it also runs on the tombstones that its stage passes.
    pub(crate) takes_passing_tombstones: bool,
    pub(crate) description: Option<String>,
}

pub(crate) enum Body {
    Leaf(Box<dyn Processor>),
    Block(Box<dyn ErasedBlock>),
    List(Steps),
}

/// Which records a step is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    /// Each that has not failed, alone.
    Each,
    /// All that have not failed, together.
    All,
    /// Each that has failed, alone.
    Failed,
}

impl Action {
    pub fn new(processor: impl Processor) -> Self {
        Self::from_body(Body::Leaf(Box::new(processor)), Takes::Each)
    }

    pub fn waiting(processor: impl WaitingProcessor) -> Self {
        Self { waits: true, ..Self::each(Waiting(processor)) }
    }

    /// Gives the block each record as a batch of one.
    pub fn each(block: impl Block) -> Self {
        Self::block(block, Takes::Each)
    }

    /// Gives the block all the records that an input has become.
    pub fn all(block: impl Block) -> Self {
        Self::block(block, Takes::All)
    }

    pub(crate) fn block(block: impl Block, takes: Takes) -> Self {
        Self::from_body(Body::Block(Box::new(block)), takes)
    }

    pub(crate) fn list(steps: Steps, takes: Takes) -> Self {
        Self::from_body(Body::List(steps), takes)
    }

    fn from_body(body: Body, takes: Takes) -> Self {
        Self { body, takes, waits: false, calls_for_effect: false, takes_passing_tombstones: false, description: None }
    }

    /// Sets the text that `catchment explain` prints for the step. It must contain no value of a variable.
    #[must_use]
    pub fn with_description(self, text: impl Into<String>) -> Self {
        Self { description: Some(text.into()), ..self }
    }

    /// Makes a [`Processor`] run under `tombstones: pass` too, unless it is nested in another step.
    pub(crate) fn with_passing_tombstones(self) -> Self {
        Self { takes_passing_tombstones: true, ..self }
    }
}

pub(crate) struct Step {
    pub identity: Identity,
    pub action: Action,
}

/// A compiled list of steps.
#[derive(Clone, Default)]
pub struct Steps {
    steps: Vec<Arc<Step>>,
    /// A failure before this index has a catch ahead of it.
    last_catch: usize,
}

impl Steps {
    pub(crate) fn new(steps: Vec<Arc<Step>>) -> Self {
        let last_catch = steps.iter().rposition(|step| step.action.takes == Takes::Failed).unwrap_or(0);
        Self { steps, last_catch }
    }

    /// The steps that a tombstone takes under `tombstones: pass`. None needs a future.
    pub(crate) fn select_for_passing_tombstones(&self) -> Self {
        Self::new(self.steps.iter().filter(|step| step.action.takes_passing_tombstones).cloned().collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Step>> {
        self.steps.iter()
    }

    pub(crate) fn only(&self) -> Option<&Arc<Step>> {
        if let [step] = self.steps.as_slice() { Some(step) } else { None }
    }

    /// Runs the steps. A failure that no enclosing step can catch ends the input's work at once.
    pub fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> impl Future<Output = Result<(), Halt<'a>>> {
        self.run_from(0, batch, cx)
    }

    pub(crate) async fn run_from<'a>(
        &'a self,
        mut from: usize,
        batch: &mut Batch<'a>,
        cx: Context<'a>,
    ) -> Result<(), Halt<'a>> {
        while let Some(index) = self.advance(from, batch, &cx)? {
            let step = &self.steps[index];
            let cx = cx.enter(&step.identity, index < self.last_catch);
            if batch.len() == 1 {
                step.give(batch, cx).await?;
            } else {
                Boxed::new(cx.arena(), step.run_on_many(batch, cx)).await?;
            }
            cx.finished(batch);
            from = index + 1;
        }
        Ok(())
    }

    /// Runs steps for as long as they need no future, as most never do, and gives the index of the first that does.
    #[inline(always)]
    pub(crate) fn advance<'a>(
        &'a self,
        from: usize,
        batch: &mut Batch<'a>,
        cx: &Context<'a>,
    ) -> Result<Option<usize>, Halt<'a>> {
        for (index, step) in (from..).zip(&self.steps[from..]) {
            match (&step.action.body, batch.as_mut_slice()) {
                (Body::Leaf(leaf), [Item { message, failure: None, .. }]) => {
                    let cx = cx.enter(&step.identity, index < self.last_catch);
                    cx.halt_if_cpu_time_expired()?;
                    match leaf.process(message, &cx) {
                        Ok(Flow::Keep) => {}
                        Ok(Flow::Tombstone) if cx.skips_steps_for_tombstones() => {
                            cx.finished(batch);
                            break;
                        }
                        other => cx.apply(batch, other)?,
                    }
                    cx.finished(batch);
                }
                (_, items) if items.iter().any(|item| step.takes(item)) => return Ok(Some(index)),
                _ => {}
            }
        }
        cx.resume();
        Ok(None)
    }

    /// Runs the steps, and leaves failed records in the batch for the caller, who handles or raises their failures.
    pub fn attempt<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> impl Future<Output = Result<(), Halt<'a>>> {
        self.run(batch, cx.guarded())
    }
}

impl Step {
    pub fn build_outline(&self) -> StepOutline {
        let Identity { name, label, .. } = self.identity.clone();
        StepOutline { step_type: name, label, description: self.action.description.clone() }
    }

    fn takes(&self, item: &Item<'_>) -> bool {
        item.failure.is_some() == (self.action.takes == Takes::Failed)
    }

    /// Runs the step on a batch of the kind that it takes.
    pub async fn give<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        cx.halt_if_cpu_time_expired()?;
        match &self.action.body {
            Body::Leaf(leaf) => {
                let result = leaf.process(&mut batch[0].message, &cx);
                cx.apply(batch, result)
            }
            Body::Block(block) => block.run(batch, cx).await,
            Body::List(steps) => steps.run_boxed(batch, cx).await,
        }
    }

    async fn run_on_many<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let order = Order::note(batch, &cx);
        let taken = cx.batch(batch.iter().copied().filter(|item| self.takes(item)));
        batch.retain(|item| !self.takes(item));
        let mut given = cx.batch([]);
        for group in taken.chunk_by(|one, next| one.group == next.group) {
            if self.action.takes == Takes::All {
                given.extend_from_slice(group);
                self.give(&mut given, cx).await?;
                batch.extend(given.drain(..));
                continue;
            }
            let siblings = cx.messages(group);
            for entry in cx.iter_within_limits(group) {
                let (index, item) = entry?;
                given.push(*item);
                self.give(&mut given, cx.among(siblings, index)).await?;
                batch.extend(given.drain(..));
            }
        }
        order.restore(batch);
        Ok(())
    }
}

impl Steps {
    /// Hides the future's type, which would otherwise contain itself.
    fn run_boxed<'a: 'f, 'f>(&'a self, batch: &'f mut Batch<'a>, cx: Context<'a>) -> Boxed<'f, Result<(), Halt<'a>>> {
        Boxed::new(cx.arena(), self.run(batch, cx))
    }
}

impl Compensation for Steps {
    fn compensate<'a: 'f, 'f>(&'a self, batch: &'f mut Batch<'a>, cx: Context<'a>) -> Boxed<'f, Result<(), Halt<'a>>> {
        self.run_boxed(batch, cx)
    }
}
