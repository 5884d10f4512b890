//! The keys that any step may have.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Instant;

use catchment_config::{Duration, Spanned, Text};
use catchment_value::cpu_time::{self, CpuBudget};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::step::Step;
use crate::{Batch, Block, Context, Halt, Kind, Problem, StepList, Steps};

/// These stand beside the processor's own key, on any step.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct StepOptions {
    /// Names the step in faults and logs.
    pub label: Option<Text>,
    /// With `false` the step is left out, and its own keys are not read.
    pub enabled: Option<bool>,
    /// The longest that the step may take, after which the record fails with the kind `timeout`.
    pub timeout: Option<Spanned<Duration>>,
    /// Steps that compensate for this one if it succeeds and the record later becomes a fault. They see its output.
    pub undo: Option<StepList>,
}

impl StepOptions {
    pub const KEYS: &[&str] = &["label", "enabled", "timeout", "undo"];
}

/// A step with a `timeout`.
pub(crate) struct Timed {
    pub step: Step,
    pub limit: std::time::Duration,
}

impl Block for Timed {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let entered = batch.clone();
        let (budget, start) = (CpuBudget::new(self.limit), Instant::now());
        let result = {
            // A timer cannot fire during a poll, so computation is interrupted through `budget`.
            let mut step = pin!(self.step.give(batch, cx));
            let work = poll_fn(|waker| {
                budget.charge(|| {
                    cpu_time::sample_clock();
                    let polled = step.as_mut().poll(waker);
                    if polled.is_pending() || start.elapsed() > self.limit {
                        cpu_time::sample_clock();
                    }
                    polled
                })
            });
            if self.step.action.waits && !cx.is_dry_run() {
                cx.timeout(self.limit, work).await
            } else {
                Some(work.await).filter(|result| result.is_err() || start.elapsed() <= self.limit)
            }
        };
        // Another attempt would compute for as long again.
        let transient = !budget.is_exhausted();
        match result {
            Some(result) if transient => return result,
            Some(Err(halt)) if halt.0.unrecoverable => return Err(halt),
            _ => *batch = entered,
        }
        let problem = Problem::display(Kind::Timeout, format_args!("timed out after {:?}", self.limit), cx.arena());
        batch.iter_mut().try_for_each(|item| cx.fail(item, Problem { transient, ..problem }))
    }
}

/// A step with an `undo`.
pub(crate) struct Undoable {
    pub step: Step,
    pub undo: Steps,
}

impl Block for Undoable {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let entered = batch[0].message;
        // Where the step takes several records, the failure of one must not hide that it succeeded for the others.
        let within = if batch.len() > 1 { cx.guarded() } else { cx };
        self.step.give(batch, within).await?;
        if batch.is_empty() {
            // The step succeeded and left no output to show to its undo.
            cx.mark_for_undo(&self.undo, entered);
        }
        for item in batch.iter().filter(|item| item.failure.is_none()) {
            cx.mark_for_undo(&self.undo, item.message);
        }
        batch.iter_mut().try_for_each(|item| item.failure.map_or(Ok(()), |failure| cx.raise(item, failure)))
    }
}
