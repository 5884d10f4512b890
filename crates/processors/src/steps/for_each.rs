use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::step::Takes;
use crate::{Action, Builder, Config, StepList};

/// Runs a list of steps on each record of a batch alone, so that `batch_size()` is 1 in them. A batch is the records
/// that one input has become.
///
/// ```yaml
/// - for_each:
///     - mutation: root.checked = true
/// ```
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ForEach(pub StepList);

impl Config for ForEach {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::list(builder.steps(&self.0, ""), Takes::Each))
    }
}
