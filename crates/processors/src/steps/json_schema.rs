use catchment_config::{Diagnostic, Later, Node, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::fit::Fit;
use crate::{Action, Builder, Config, Context, Flow, Message, Problem, Processor};

/// Fails a record that does not fit a JSON Schema, with the kind `schema`. The failure names the rule that was broken,
/// and nothing of the record. A `$ref` must lead to a part of the same schema.
///
/// ```yaml
/// - json_schema:
///     schema:
///       type: object
///       required: [id]
///       properties: { id: { type: integer } }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Validate {
    /// The schema, as keys and values or as JSON text.
    schema: Option<Node>,
    /// A file that holds it as JSON, with or without `file://`.
    schema_path: Option<Later<Text>>,
}

impl Config for Validate {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let node = match (self.schema, self.schema_path) {
            (Some(node), None) | (None, Some(Later { node, .. })) => node,
            _ => return Err(Diagnostic::new("give one of `schema` and `schema_path`")),
        };
        let (fit, json) = Fit::compile(&node, builder)?;
        builder.depends_on(&json);
        Ok(Action::new(fit))
    }
}

impl Processor for Fit {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        self.check(message, cx).map(|()| Flow::Keep)
    }
}
