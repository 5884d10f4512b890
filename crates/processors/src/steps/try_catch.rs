use catchment_config::{Diagnostic, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Batch, Block, Builder, Config, Context, Failure, Halt, Item, StepList, Steps, Value, metadata};

/// Runs `processors` on each record alone, and `catch` on a record for which one of them fails. The failure moves into
/// metadata as an object with `what`, `name`, `label`, `path`, `code`, `kind`, `stage` and `topology`, and stays there
/// for the rest of the stage. Its text also goes into `@_last_error`.
///
/// The record is no longer failed when `catch` runs: `error()` is null there, and a failure is a new one.
///
/// ```yaml
/// - try_catch:
///     processors:
///       - mutation: root.total = this.price * this.quantity
///     catch:
///       - mutation: root.problem = @error.what
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TryCatch {
    /// The steps to try. The first failure skips the rest.
    #[serde(default)]
    processors: StepList,
    /// The steps for a record that failed. With none, it goes on as a good one.
    #[serde(default)]
    catch: StepList,
    /// The metadata key for the failure. It is cleared on entry, and never written as a header.
    #[schemars(extend("default" = "error"))]
    error_metadata: Option<Text>,
    /// Gives `catch` the record as it entered, once, in place of all that `processors` made of it. Otherwise `catch`
    /// gets it as the last good step left it.
    #[serde(default)]
    restore: bool,
    /// Raises the original failure again after `catch`, whatever `catch` did to the record.
    #[serde(default)]
    rethrow: bool,
    /// Logs each failure that is handled, as a warning, without any text that came from the record.
    #[serde(default)]
    log_error: bool,
}

impl Config for TryCatch {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let Self { restore, rethrow, log_error, .. } = self;
        let key = match &self.error_metadata {
            Some(key) if key.as_str().is_empty() || metadata::is_reserved(key.as_str()) => {
                return Err(key.error(format!("{key} cannot hold the failure")).help("choose a key of your own"));
            }
            key => key.as_ref().map_or("error", Text::as_str).to_owned(),
        };
        builder.hide_metadata(&key);
        let (processors, catch) =
            (builder.steps(&self.processors, "processors"), builder.handler_steps(&self.catch, "catch"));
        Ok(Action::each(Compiled { processors, catch, key, restore, rethrow, log_error }))
    }
}

struct Compiled {
    processors: Steps,
    catch: Steps,
    key: String,
    restore: bool,
    rethrow: bool,
    log_error: bool,
}

impl Block for Compiled {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        if batch[0].message.meta(&self.key).is_some() {
            batch[0].message.delete_meta(cx.arena(), &self.key);
        }
        let entered = batch[0];
        self.processors.attempt(batch, cx).await?;
        let Some(failure) = batch.iter().find_map(|item| item.failure) else { return Ok(()) };
        if self.restore {
            batch.truncate(1);
            batch[0] = Item { failure: Some(failure), ..entered };
        }
        for mut item in std::mem::replace(batch, cx.batch([])) {
            let Some(failure) = cx.catch(&mut item) else {
                batch.push(item);
                continue;
            };
            self.note(&mut item, failure, &cx);
            let mut handled = cx.batch([item]);
            self.catch.run(&mut handled, cx.handling(None)).await?;
            if self.rethrow && handled.iter().all(|item| item.failure.is_none()) {
                if handled.is_empty() {
                    handled.push(item);
                }
                handled.iter_mut().try_for_each(|item| cx.raise(item, failure))?;
            }
            batch.extend(handled);
        }
        Ok(())
    }
}

impl Compiled {
    fn note<'a>(&'a self, item: &mut Item<'a>, failure: &Failure<'a>, cx: &Context<'a>) {
        let Failure { what, shape, code, name, label, path, .. } = *failure;
        let (kind, stage) = (failure.kind.as_str(), cx.stage());
        if self.log_error && !cx.is_dry_run() {
            tracing::warn!(stage, path, kind, code, "handled a failure: {shape}");
        }
        let fields = [
            ("what", what.into()),
            ("name", name.into()),
            ("label", label.into()),
            ("path", path.into()),
            ("code", code.into()),
            ("kind", kind.into()),
            ("stage", stage.into()),
            ("topology", cx.topology().into()),
        ];
        item.message.set_meta(cx.arena(), &self.key, Value::object(cx.arena(), fields));
    }
}
