//! How long state is kept.

use catchment_config::{Diagnostic, Duration, Node};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::duration::to_millis;

/// A length of time, or `forever`.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline, title = "duration", description = "")]
pub(crate) struct TimeToLive(#[schemars(with = "String")] Node);

impl TimeToLive {
    /// Returns `None` for `forever`.
    pub fn parse_millis(&self) -> Result<Option<i64>, Diagnostic> {
        if self.0.text()?.as_str().eq_ignore_ascii_case("forever") {
            return Ok(None);
        }
        let ttl_ms = self.0.parse::<Duration>().ok().map(|ttl| to_millis(ttl.0)).filter(|ttl_ms| *ttl_ms > 0);
        ttl_ms.map(Some).ok_or_else(|| self.0.mismatch("a length of time").help("such as 12h, 30d or forever"))
    }
}
