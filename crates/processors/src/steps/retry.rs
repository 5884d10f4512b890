use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{Action, Batch, Block, Builder, Config, Context, Halt, StepList, Steps, together};

/// Runs steps on a record again until none of them fails. Each attempt starts from the record as it entered. When the
/// attempts run out, the last one's failure goes outward. It sets `@retry_count` to the number of failed attempts, and
/// `@backoff_duration` to the nanoseconds spent between them.
///
/// ```yaml
/// - retry:
///     max_retries: 5
///     backoff: { initial_interval: 100ms }
///     processors:
///       - http: { url: "http://localhost:8080/prices", retries: 0 }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Retry {
    /// The steps of an attempt.
    processors: StepList,
    /// The most attempts, the first among them. With 0, only `backoff.max_elapsed_time` ends them.
    #[serde(default)]
    max_retries: u64,
    /// The waits between attempts. Each is 1.5 times the last, give or take a half at random.
    #[serde(default)]
    backoff: Backoff,
    /// Tries up to 64 of the records that one input has become at once.
    #[serde(default)]
    parallel: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Backoff {
    /// The first wait.
    #[schemars(extend("default" = "500ms"))]
    initial_interval: Option<catchment_config::Duration>,
    /// Where the waits stop growing.
    #[schemars(extend("default" = "10s"))]
    max_interval: Option<catchment_config::Duration>,
    /// No attempt starts later than this after the first. `0s` is no limit.
    #[schemars(extend("default" = "1m"))]
    max_elapsed_time: Option<catchment_config::Duration>,
}

impl Config for Retry {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        builder.waits();
        let Backoff { initial_interval, max_interval, max_elapsed_time } = self.backoff;
        let compiled = Compiled {
            steps: builder.steps(&self.processors, "processors"),
            max_attempts: self.max_retries,
            backoff: ExponentialBuilder::new()
                .with_factor(1.5)
                .with_min_delay(initial_interval.map_or(Duration::from_millis(500), |length| length.0))
                .with_max_delay(max_interval.map_or(Duration::from_secs(10), |length| length.0))
                .without_max_times(),
            timeout: max_elapsed_time.map_or(Duration::from_secs(60), |length| length.0),
        };
        Ok(together::action(compiled, self.parallel))
    }
}

struct Compiled {
    steps: Steps,
    max_attempts: u64,
    backoff: ExponentialBuilder,
    timeout: Duration,
}

impl Block for Compiled {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let (entered, start, effect_count) = (batch[0], Instant::now(), cx.count_effects());
        let (mut failure_count, mut total_delay) = (0, Duration::ZERO);
        for interval in self.backoff.build() {
            self.steps.attempt(batch, cx).await?;
            if batch.iter().all(|item| item.failure.is_none()) {
                break;
            }
            failure_count += 1;
            // The documented jitter is symmetric, and backon's only lengthens a delay.
            let delay = (interval / 1000).saturating_mul(fastrand::u32(500..=1500));
            let exceeds_timeout = !self.timeout.is_zero() && start.elapsed().saturating_add(delay) > self.timeout;
            if failure_count == self.max_attempts || exceeds_timeout || cx.is_dry_run() || cx.check_limits().is_err() {
                break;
            }
            tokio::time::sleep(delay).await;
            total_delay += delay;
            *batch = cx.batch([entered]);
            cx.discard_effects(effect_count);
        }
        for item in batch {
            item.message.set_meta(cx.arena(), "retry_count", (failure_count as i64).into());
            item.message.set_meta(cx.arena(), "backoff_duration", (total_delay.as_nanos() as i64).into());
            item.failure.map_or(Ok(()), |failure| cx.raise(item, failure))?;
        }
        Ok(())
    }
}
