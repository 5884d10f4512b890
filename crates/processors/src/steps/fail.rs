use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor, Template, TemplateText};

/// Fails the record with a message and a code of your own. The failure's kind is `rejected`.
///
/// ```yaml
/// - fail:
///     message: order ${! this.id } has no items
///     code: 17
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fail {
    /// Why the record failed. If it cannot be filled in, the record fails all the same, and the text says why.
    message: TemplateText,
    /// The fault's `code`. Catchment's own codes are negative.
    #[serde(default = "rejected")]
    code: i64,
    /// Passes every catch, and stops the stage at this record without committing it.
    #[serde(default)]
    unrecoverable: bool,
    /// Marks the failure as one that trying again may mend.
    #[serde(default)]
    transient: bool,
}

fn rejected() -> i64 {
    Kind::Rejected.code()
}

impl Config for Fail {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let Self { message, code, unrecoverable, transient } = self;
        let problem = Problem { code, unrecoverable, transient, ..Problem::new(Kind::Rejected, "") };
        Ok(Action::new(Compiled { message: builder.template(&message)?, problem }))
    }
}

struct Compiled {
    message: Template,
    problem: Problem<'static>,
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let unfilled =
            |problem: Problem<'a>| cx.arena().join(&["rejected, with a message that failed: ", problem.what]);
        let what = self.message.text(message, cx).unwrap_or_else(unfilled);
        Err(Problem { what, shape: Some(self.message.written()), ..self.problem })
    }
}
