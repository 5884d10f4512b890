use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Builder, Config, Context, Flow, Mapping, MappingText, Message, Problem, Processor};

/// Makes a new record with a mapping. `root` starts empty, `this` is always the record as it came in, and
/// `root = deleted()` drops the record. If the mapping fails, content and metadata stay as they were.
///
/// ```yaml
/// - mapping: |
///     root.id = this.id
///     root.total = this.price * this.quantity
/// ```
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Map(pub MappingText);

impl Config for Map {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::new(Compiled(builder.mapping(&self.0)?)))
    }
}

struct Compiled(Mapping);

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        self.0.map(message, cx)
    }
}
