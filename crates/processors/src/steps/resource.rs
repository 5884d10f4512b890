use catchment_config::{Diagnostic, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::step::Takes;
use crate::{Action, Builder, Config};

/// Runs the step with this label in `processor_resources`. All stages of a node share that one instance. A failure in
/// it has the path `processor_resources.LABEL`.
///
/// ```yaml
/// name: flights
/// processor_resources:
///   - label: add_route
///     mutation: root.route = this.origin + "-" + this.dest
/// stages:
///   enrich:
///     from: flights.raw
///     processors:
///       - resource: add_route
///     to: flights.enriched
/// ```
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Resource(Text);

impl Config for Resource {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let steps = builder.resource(&self.0)?;
        let takes = steps.only().map_or(Takes::All, |step| step.action.takes);
        Ok(Action::list(steps, takes))
    }
}
