use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Batch, Block, Builder, Config, Context, Failure, Flow, Halt, Kind, Mapping, MappingText};
use crate::{Problem, StepList, Steps};

/// Runs steps on a request that is made from the record, and maps their result back into it. If anything in the branch
/// fails, the record fails as it entered.
///
/// ```yaml
/// - branch:
///     request_map: root.text = this.title
///     processors:
///       - mapping: root.words = this.text.split(" ").length()
///     result_map: root.title_words = this.words
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Branch {
    /// Makes the request. `root = deleted()` skips the branch. Left out, the request is a copy of the record.
    request_map: Option<MappingText>,
    /// The steps for the request. They must leave exactly one record.
    processors: StepList,
    /// Edits the record: `root` and `@` are the record's, while `this` and `metadata()` are the result's. Left out,
    /// nothing comes back.
    result_map: Option<MappingText>,
}

impl Config for Branch {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let assigned = (builder.uses.assigns_key, builder.uses.assigns_fields);
        let request = builder.optional(self.request_map.as_ref(), Builder::mapping)?;
        let steps = builder.steps(&self.processors, "processors");
        // The request's key and fields are not the record's.
        (builder.uses.assigns_key, builder.uses.assigns_fields) = assigned;
        let result = builder.optional(self.result_map.as_ref(), Builder::mapping)?;
        Ok(Action::each(Compiled { request, steps, result }))
    }
}

struct Compiled {
    request: Option<Mapping>,
    steps: Steps,
    result: Option<Mapping>,
}

impl Block for Compiled {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let (item, arena) = (&mut batch[0], cx.arena());
        let within = |part, problem: Problem<'a>| Problem { what: arena.join(&[part, problem.what]), ..problem };
        let mut results = cx.batch([*item]);
        match self.request.as_ref().map(|map| map.map(&mut results[0].message, &cx)) {
            Some(Ok(Flow::Drop)) => return Ok(()),
            Some(Err(problem)) => return cx.fail(item, within("request mapping failed: ", problem)),
            _ => {}
        }
        self.steps.attempt(&mut results, cx).await?;
        if let Some(failure) = results.iter().find_map(|result| result.failure) {
            let what = arena.join(&["processors failed: ", failure.what]);
            return cx.raise(item, arena.bump().alloc(Failure { what, ..*failure }));
        }
        let [result] = results.as_slice() else {
            let what = format_args!("a branch's processors must leave one record, but left {}", results.len());
            return cx.fail(item, Problem::display(Kind::Mapping, what, arena));
        };
        let merged = self.result.as_ref().map_or(Ok(()), |map| map.map_onto(&result.message, &mut item.message, &cx));
        merged.or_else(|problem| cx.fail(item, within("result mapping failed: ", problem)))
    }
}
