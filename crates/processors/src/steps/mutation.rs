use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Builder, Config, Context, Flow, Mapping, MappingText, Message, Problem, Processor};

/// Edits the record with a mapping. `root` starts as the record, and `this` sees earlier assignments. Fields that are
/// not assigned keep their order and their exact text. If the mapping fails, none of its assignments stays.
///
/// ```yaml
/// - mutation: |
///     root.route = this.origin + "-" + this.dest
///     root.time_hour = deleted()
/// ```
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Mutation(MappingText);

impl Config for Mutation {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::new(Compiled(builder.mapping(&self.0)?)))
    }
}

struct Compiled(Mapping);

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        self.0.mutate(message, cx)
    }
}
