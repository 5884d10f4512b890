use std::mem;

use catchment_config::{Diagnostic, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Batch, Block, Builder, Config, Context, Halt, Mapping, MappingText, Order, StepList, Steps};

/// Runs the steps of the first case whose `check` a record passes. A record that passes none goes on unchanged. A check
/// that fails, or gives something other than true or false, fails the record.
///
/// ```yaml
/// - switch:
///     - check: this.total > 1000
///       processors:
///         - mutation: root.review = true
///     - processors:
///         - mutation: root.review = false
/// ```
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Switch(Vec<Spanned<Case>>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Case {
    /// Left out or empty, every record passes.
    check: Option<MappingText>,
    /// The steps for the records that pass.
    processors: StepList,
    /// Goes on to the steps of the next case, without its check.
    #[serde(default)]
    fallthrough: bool,
    /// Goes on to the checks of the later cases.
    #[serde(default, rename = "continue")]
    goes_on: bool,
}

impl Config for Switch {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let mut cases = Vec::new();
        for (index, Spanned { value: case, span }) in self.0.into_iter().enumerate() {
            let Case { fallthrough, goes_on, .. } = case;
            if fallthrough && goes_on {
                return Err(Diagnostic::at(&span, "a case cannot have both `fallthrough` and `continue`"));
            }
            let check = builder.optional(case.check.as_ref(), Builder::query)?;
            let steps = builder.steps(&case.processors, &format!("{index}.processors"));
            cases.push(CompiledCase { check, steps, fallthrough, goes_on });
        }
        Ok(Action::all(Compiled(cases)))
    }
}

struct Compiled(Vec<CompiledCase>);

struct CompiledCase {
    check: Option<Mapping>,
    steps: Steps,
    fallthrough: bool,
    goes_on: bool,
}

impl Block for Compiled {
    async fn run<'a>(&'a self, done: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let order = Order::note(done, &cx);
        let mut unmatched = mem::replace(done, cx.batch([]));
        let mut matched = cx.batch([]);
        for case in &self.0 {
            let siblings = cx.messages(&unmatched);
            for entry in cx.iter_within_limits(mem::replace(&mut unmatched, cx.batch([]))) {
                let (index, mut item) = entry?;
                match case
                    .check
                    .as_ref()
                    .map_or(Ok(true), |check| check.test(&item.message, &cx.among(siblings, index)))
                {
                    Ok(true) => matched.push(item),
                    Ok(false) => unmatched.push(item),
                    Err(problem) => {
                        cx.fail(&mut item, problem)?;
                        done.push(item);
                    }
                }
            }
            order.sort(&mut matched);
            case.steps.run(&mut matched, cx).await?;
            for item in mem::replace(&mut matched, cx.batch([])) {
                match item.failure {
                    None if case.fallthrough => matched.push(item),
                    None if case.goes_on => unmatched.push(item),
                    _ => done.push(item),
                }
            }
            order.sort(&mut unmatched);
        }
        done.extend(matched.into_iter().chain(unmatched));
        order.restore(done);
        Ok(())
    }
}
