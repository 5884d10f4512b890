//! A limit on how often something may happen.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use catchment_config::{Diagnostic, Later, Text};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

/// A rate limit, which steps use by its label.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimitResource {
    label: Text,
    /// A limit for each node, over all its workers and all the steps that name it.
    local: Local,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Local {
    /// How many may pass in each interval.
    #[schemars(extend("default" = 1000))]
    count: Option<NonZeroU32>,
    /// The length of an interval.
    #[schemars(extend("default" = "1s"))]
    interval: Option<catchment_config::Duration>,
}

pub(super) fn read(resource: &Later<RateLimitResource>) -> Result<(Text, Limiter), Diagnostic> {
    resource.node.refuse_keys(&[("redis", "use `local`, with the whole rate divided by the number of nodes")])?;
    let RateLimitResource { label, local } = resource.parse()?;
    let count = local.count.map_or(1000, NonZeroU32::get);
    let interval = local.interval.map_or(Duration::from_secs(1), |length| length.0);
    Ok((label, Limiter { count, interval, window: Mutex::new(None) }))
}

pub(crate) struct Limiter {
    count: u32,
    interval: Duration,
    /// When the present interval began, and how many have passed in it.
    window: Mutex<Option<(Instant, u32)>>,
}

impl Limiter {
    /// Waits for a turn. Nothing is reserved meanwhile, so a wait that is given up costs the others nothing.
    pub async fn admit(&self) {
        while let Some(wait) = self.take() {
            tokio::time::sleep(wait).await;
        }
    }

    /// Takes a turn, or says how long it is until there are more.
    fn take(&self) -> Option<Duration> {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        window.take_if(|(start, _)| now - *start >= self.interval);
        let (start, passed) = window.get_or_insert((now, 0));
        if *passed == self.count {
            return Some(self.interval - (now - *start));
        }
        *passed += 1;
        None
    }
}
