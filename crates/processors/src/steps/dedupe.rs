use std::sync::Arc;

use catchment_config::{Diagnostic, Duration, Spanned, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::builder::KeyPlacement;
use crate::outline::{Retention, describe_key};
use crate::stateful::{Effect, KeySource, MAX_VALUE_BYTES, to_millis};
use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor, TemplateText};

/// Drops a record whose key it has passed less than `within` before or after, in event time. A drop does not renew the
/// key. A null key is a fault, and so is a record that is too old to be checked. See [state](state.md#dedupe).
///
/// ```yaml
/// - dedupe: { within: 2d }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Dedupe {
    /// What identifies a record. The default is the record's key.
    key: Option<TemplateText>,
    /// How far apart in event time two records with one key are duplicates.
    within: Option<Spanned<Duration>>,
    /// A label in `cache_resources`, whose `default_ttl` takes the place of `within`.
    cache: Option<Text>,
    /// Declares that equal keys already share a partition, which saves the repartition and keeps the order.
    #[serde(default)]
    same_partition: bool,
}

impl Config for Dedupe {
    const REFUSED_KEYS: &[(&str, &str)] =
        &[("drop_on_err", "remove it: a record that cannot be checked is a fault, and can be replayed")];

    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let within = match (self.within, &self.cache) {
            (Some(within), None) => within.value.0,
            (None, Some(cache)) => builder.setting().shared.caches.find(cache)?.default_ttl,
            _ => return Err(Diagnostic::new("`dedupe` needs either `within` or `cache`").help("such as `within: 1h`")),
        };
        let within_ms = to_millis(within);
        if within_ms == 0 {
            return Err(Diagnostic::new("`dedupe` needs a `within`, or a cache's `default_ttl`, of at least 1ms")
                .help("it bounds the state, so choose the longest time after which a duplicate can arrive"));
        }
        let (key, key_text) = builder.compile_key_template(self.key.as_ref())?;
        let placement = KeyPlacement::Keyed { key: Arc::clone(&key), is_same_partition: self.same_partition };
        let step_index = builder.declare_keyed_step(format!("dedupe by {key_text}"), placement, true)?;
        builder.declare_retention(step_index, Retention::Within { within_ms });
        let description = describe_key(self.key.as_ref().map(|key| &key.0));
        Ok(Action::new(Compiled { step_index, key, within_ms }).with_description(description))
    }
}

/// A key's value is the times at which it has passed, as 8 bytes each.
struct Compiled {
    step_index: usize,
    key: Arc<KeySource>,
    within_ms: i64,
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (state, key) = (cx.get_state()?, self.key.require_key(message, cx)?);
        state.check_partition_key(self.step_index, key)?;
        let (time_ms, entry) = (state.time_ms.get(), state.read_entry(self.step_index, key, cx.arena()));
        let retained_from_ms = entry.and_then(|entry| entry.retained_from_ms);
        let expired_ms = retained_from_ms.unwrap_or_else(|| state.get_expired_time());
        // A redelivered record is judged by the state that is left, which its own fault may have retained.
        let own_watermark_ms = if state.is_redelivered { i64::MIN } else { state.watermark_ms };
        if time_ms.saturating_add(self.within_ms) <= own_watermark_ms.max(expired_ms) {
            let what = "the record is too old to be checked: its time is more than `within` behind the watermark";
            return Err(Problem::new(Kind::Late, what));
        }

        let stored_times = entry.map_or(&[][..], |entry| entry.value.as_chunks().0);
        let passed_times = stored_times.iter().map(|bytes| i64::from_le_bytes(*bytes));
        if passed_times.clone().any(|passed_ms| passed_ms.abs_diff(time_ms) < self.within_ms as u64) {
            cx.allow_dropping_deletes();
            return Ok(Flow::Drop);
        }
        // A record that is not late is at most `within` behind the watermark, and matches times as far behind again.
        let get_expiry = |passed_ms: i64| passed_ms.saturating_add(2 * self.within_ms);
        let kept_times = passed_times.filter(|it| get_expiry(*it) > expired_ms);
        if kept_times.clone().count() >= MAX_VALUE_BYTES / 8 {
            let what = "the key has passed over 100,000 times ahead of the watermark; raise `within`";
            return Err(Problem::new(Kind::Limit, what));
        }
        let expires_ms = get_expiry(kept_times.clone().fold(time_ms, i64::max));
        let effect = Effect::Put { expires_ms, is_retained_on_fault: true };
        state.effects.borrow_mut().push(effect, self.step_index, key, |value| {
            kept_times.chain([time_ms]).for_each(|time_ms| value.extend(time_ms.to_le_bytes()));
        });
        Ok(Flow::Keep)
    }
}
