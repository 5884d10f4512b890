use std::time::Duration;

use catchment_config::{Diagnostic, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::length::Length;
use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, TemplateText, WaitingProcessor};

/// One record must not be able to hold up its partition for good.
const LONGEST: Duration = Duration::from_secs(3600);
const TOO_LONG: &str = "a sleep may last an hour at most";

/// Holds the record for a while, up to an hour. Other records sleep at the same time, so to slow a stage down use
/// `rate_limit`.
///
/// ```yaml
/// - sleep: { duration: 200ms }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sleep {
    /// How long, such as `200ms` or `${! this.wait }s`.
    duration: Spanned<TemplateText>,
}

impl Config for Sleep {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        match Length::compile(&self.duration, builder)? {
            Length::Fixed(length) if length > LONGEST => Err(Diagnostic::at(&self.duration.span, TOO_LONG)),
            length => Ok(Action::waiting(Compiled(length))),
        }
    }
}

struct Compiled(Length);

impl WaitingProcessor for Compiled {
    const SUPPORTS_DRY_RUN: bool = true;

    async fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        match self.0.of(message, cx)? {
            Duration::ZERO => {}
            length if length > LONGEST => return Err(Problem::new(Kind::Limit, TOO_LONG)),
            _ if cx.is_dry_run() => {}
            length => tokio::time::sleep(length).await,
        }
        Ok(Flow::Keep)
    }
}
