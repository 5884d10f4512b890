use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, Flow, Message, Problem, Processor};

/// Does nothing.
///
/// ```yaml
/// - noop: {}
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Noop {}

impl Processor for Noop {
    fn process<'a>(&'a self, _: &mut Message<'a>, _: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        Ok(Flow::Keep)
    }
}
