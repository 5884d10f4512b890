use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::step::Takes;
use crate::{Action, Builder, Config, StepList};

/// Runs a list of steps as one, so that they can share a `label`, a `timeout` or a resource.
///
/// ```yaml
/// - label: tidy
///   processors:
///     - mutation: root.name = this.name.trim()
///     - mutation: root.email = this.email.lowercase()
/// ```
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Processors(StepList);

impl Config for Processors {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::list(builder.steps(&self.0, ""), Takes::All))
    }
}
