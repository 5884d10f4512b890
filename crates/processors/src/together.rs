//! The `parallel` key of the steps that wait.

use std::cell::Cell;

use futures_util::{StreamExt, TryFutureExt, stream};

use crate::{Action, Batch, Block, Context, Halt, Item};

/// How many of one input's records are in a `parallel` step at once.
const WIDTH: usize = 64;

/// Gives a block each record alone: all of an input's records at once if `parallel`, and otherwise in turn.
pub(crate) fn action(block: impl Block, parallel: bool) -> Action {
    if parallel { Action::all(Together(block)) } else { Action::each(block) }
}

struct Together<B>(B);

impl<B: Block> Block for Together<B> {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let siblings = cx.messages(batch);
        let items = std::mem::replace(batch, cx.batch([]));
        // After a halt no record starts, but those in flight finish, so that what they did is known to their undos.
        let has_halted = &Cell::new(false);
        let waiting = cx.iter_within_limits(items).take_while(|_| !has_halted.get());
        let run_one = async |entry: Result<(usize, Item<'a>), Halt<'a>>| {
            let (index, item) = entry?;
            let mut one = cx.batch([item]);
            self.0.run(&mut one, cx.among(siblings, index)).await.map(|()| one)
        };
        let runs = stream::iter(waiting).map(|entry| run_one(entry).inspect_err(|_| has_halted.set(true)));
        let (mut results, mut outcome) = (runs.buffered(WIDTH), Ok(()));
        while let Some(made) = results.next().await {
            outcome = outcome.and(made.map(|made| batch.extend(made)));
        }
        outcome
    }
}
