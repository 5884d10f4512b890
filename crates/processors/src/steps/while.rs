use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Batch, Block, Builder, Config, Context, Halt, Kind, Mapping, MappingText, Message, Problem};
use crate::{StepList, Steps};

/// The most rounds for one record, and all that it becomes, in a loop that sets no `max_loops`.
const MAX_ROUNDS: u64 = 100_000;

/// Runs steps on a record again and again while it passes a check. A record that fails leaves the loop. Where the steps
/// make several records of one, each goes round on its own.
///
/// ```yaml
/// - while:
///     check: this.code.length() < 8
///     processors:
///       - mutation: root.code = "0" + this.code
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct While {
    /// Gives true or false before each round. If it fails, so does the record.
    check: MappingText,
    /// The steps of a round.
    processors: StepList,
    /// Runs the first round without the check.
    #[serde(default)]
    at_least_once: bool,
    /// Ends the loop after this many rounds, with no failure. With 0, a record fails after 100,000 rounds.
    #[serde(default)]
    max_loops: u64,
}

impl Config for While {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let Self { at_least_once, max_loops, .. } = self;
        let (check, steps) = (builder.query(&self.check)?, builder.steps(&self.processors, "processors"));
        Ok(Action::each(Compiled { check, steps, at_least_once, max_loops }))
    }
}

struct Compiled {
    check: Mapping,
    steps: Steps,
    at_least_once: bool,
    max_loops: u64,
}

impl Compiled {
    /// Whether a record that has had `rounds` takes another, where the loop has run `total` for all its records.
    fn goes_round<'a>(
        &'a self,
        message: &Message<'a>,
        rounds: u64,
        total: u64,
        cx: &Context<'a>,
    ) -> Result<bool, Problem<'a>> {
        let must = rounds == 0 && self.at_least_once;
        if !must && ((self.max_loops > 0 && rounds >= self.max_loops) || !self.check.test(message, cx)?) {
            return Ok(false);
        }
        if self.max_loops == 0 && total >= MAX_ROUNDS {
            let what = format_args!("the loop did not end in {MAX_ROUNDS} rounds; set `max_loops` to allow more");
            return Err(Problem::display(Kind::Limit, what, cx.arena()));
        }
        cx.check_limits().map(|()| true)
    }
}

impl Block for Compiled {
    async fn run<'a>(&'a self, done: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let mut waiting = bumpalo::vec![in cx.arena().bump(); (done.remove(0), 0)];
        let (mut round, mut total) = (cx.batch([]), 0);
        while let Some((mut item, rounds)) = waiting.pop() {
            match item.failure.map_or_else(|| self.goes_round(&item.message, rounds, total, &cx), |_| Ok(false)) {
                Ok(true) => {
                    total += 1;
                    round.push(item);
                    self.steps.run(&mut round, cx).await?;
                    waiting.extend(round.drain(..).rev().map(|item| (item, rounds + 1)));
                    continue;
                }
                Ok(false) => {}
                Err(problem) => cx.fail(&mut item, problem)?,
            }
            done.push(item);
        }
        Ok(())
    }
}
