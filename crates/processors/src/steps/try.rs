use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use super::for_each::ForEach;
use crate::{Action, Builder, Config, StepList};

/// Runs a list of steps on each record alone, up to the first that fails. The failure goes on to the next `catch`.
///
/// ```yaml
/// - try:
///     - mutation: root.price = this.price.number()
///     - mutation: root.total = this.price * this.quantity
/// - catch:
///     - mutation: root.problem = error()
/// ```
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Try(StepList);

impl Config for Try {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        // Handling is strict, so every list stops at a failure.
        ForEach(self.0).build(builder)
    }
}
