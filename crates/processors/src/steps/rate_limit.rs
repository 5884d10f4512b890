use std::sync::Arc;

use catchment_config::{Diagnostic, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::shared::Limiter;
use crate::{Action, Builder, Config, Context, Flow, Message, Problem, WaitingProcessor};

/// Holds each record until a rate limit lets it pass. A limit lets `count` through in each `interval` (1000 and `1s` if
/// left out), on each node, over all the steps that name it.
///
/// ```yaml
/// rate_limit_resources:
///   - label: gentle
///     local: { count: 500, interval: 1s }
/// stages:
///   feed:
///     from: orders
///     processors:
///       - rate_limit: { resource: gentle }
///     to: orders.paced
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RateLimit {
    /// A label in `rate_limit_resources`.
    resource: Text,
}

impl Config for RateLimit {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::waiting(Compiled(builder.setting().shared.limiters.find(&self.resource)?)))
    }
}

struct Compiled(Arc<Limiter>);

impl WaitingProcessor for Compiled {
    const SUPPORTS_DRY_RUN: bool = true;

    async fn process<'a>(&'a self, _: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        if !cx.is_dry_run() {
            self.0.admit().await;
        }
        Ok(Flow::Keep)
    }
}
