use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::step::Takes;
use crate::{Action, Batch, Block, Builder, Config, Context, Halt, StepList, Steps};

/// Runs a list of steps on each record that failed earlier in the same list, which then goes on as a good one. In those
/// steps `error()` gives the failure's text, and it stays in `@_last_error` until that is deleted. A failure among them
/// is a new one. An empty list only clears the failure.
///
/// The step directly before a `catch` must exist, be enabled, and not be a `catch`.
///
/// ```yaml
/// - mutation: root.total = this.price * this.quantity
/// - catch:
///     - log: { message: "no total: ${! error() }" }
///     - mutation: root.total = 0
/// ```
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Catch(StepList);

impl Config for Catch {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::block(Compiled(builder.handler_steps(&self.0, "")), Takes::Failed))
    }
}

struct Compiled(Steps);

impl Block for Compiled {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let failure = cx.catch(&mut batch[0]);
        self.0.run(batch, cx.handling(failure)).await
    }
}
