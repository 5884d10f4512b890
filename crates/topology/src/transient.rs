//! A stage's `retry` and `breaker`, which handle transient failures.

use std::num::NonZeroU64;
use std::time::Duration;

use catchment_config::{self as config, Diagnostic, Node, Shape, Spanned};
use catchment_plan::{BreakerDefinition, Window};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RetryKeys {
    /// How long a failed record waits before each further attempt. Each delay has a topic of its own.
    delays: Spanned<Vec<config::Duration>>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
pub(crate) enum BreakerForm {
    /// With `false`, a transient failure is retried or faulted at once, even in an outage.
    Enabled(Spanned<bool>),
    Ratio(RatioKeys),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RatioKeys {
    /// The ratio of records, from 0 to below 1, that may fault before the stage pauses.
    max_fault_ratio: Spanned<f64>,
    /// The window of the ratio: a number of records, or a duration. The default is 1000 records.
    #[schemars(with = "Option<WindowForm>")]
    window: Option<Node>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum WindowForm {
    Records(NonZeroU64),
    Time(config::Duration),
}

impl RetryKeys {
    pub fn into_delays(self) -> Spanned<Vec<Duration>> {
        Spanned { value: self.delays.value.into_iter().map(|delay| delay.0).collect(), span: self.delays.span }
    }
}

pub(crate) fn parse_breaker(node: &Node) -> Result<BreakerDefinition, Diagnostic> {
    let form = match node.shape() {
        Shape::Map(_) => BreakerForm::Ratio(node.parse()?),
        _ => BreakerForm::Enabled(node.parse()?),
    };
    Ok(match form {
        BreakerForm::Enabled(is_enabled) => BreakerDefinition::Enabled(is_enabled),
        BreakerForm::Ratio(RatioKeys { max_fault_ratio, window }) => BreakerDefinition::FaultRatio {
            max_ratio: max_fault_ratio,
            window: window.as_ref().map(parse_window).transpose()?,
        },
    })
}

fn parse_window(node: &Node) -> Result<Window, Diagnostic> {
    Ok(match node.parse().map(WindowForm::Records).or_else(|_| node.parse().map(WindowForm::Time))? {
        WindowForm::Records(record_count) => Window::Records(record_count.get()),
        WindowForm::Time(duration) => Window::Time(duration.0),
    })
}
