use std::sync::Arc;

use catchment_config::{Diagnostic, Spanned, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::builder::KeyPlacement;
use crate::length::Length;
use crate::outline::{Retention, describe_key};
use crate::stateful::{KeySource, to_millis};
use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor, Template, TemplateText};

/// Reads or writes a key of a cache. The cache is state of the stage, so it commits with the outputs and survives a
/// restart, and it shares nothing with `cached` or with other stages. All `cache` steps of a stage on one resource must
/// have the same `key`. See [state](state.md#cache).
///
/// ```yaml
/// cache_resources:
///   - label: names
///     memory: { default_ttl: 1h }
/// stages:
///   remember:
///     from: people
///     processors:
///       - cache: { resource: names, operator: set, key: '${! @kafka_key }', value: '${! content() }' }
///     to: people.seen
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cache {
    /// A label in `cache_resources`. Only its `default_ttl` applies.
    resource: Text,
    operator: CacheOperator,
    /// The entry's key.
    key: TemplateText,
    /// What `set` and `add` store.
    value: Option<TemplateText>,
    /// How long the entry lasts in event time, in place of the cache's `default_ttl`.
    ttl: Option<Spanned<TemplateText>>,
    /// Declares that equal keys already share a partition, which saves the repartition and keeps the order.
    #[serde(default)]
    same_partition: bool,
}

/// What the step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum CacheOperator {
    /// Stores `value`.
    Set,
    /// Stores `value`, and fails if the key exists.
    Add,
    /// Replaces the content with the stored value, and fails if there is none.
    Get,
    /// Removes the key.
    Delete,
    /// Replaces the content with `true` or `false`.
    Exists,
}

impl Config for Cache {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let default_ttl = builder.setting().shared.caches.find(&self.resource)?.default_ttl;
        let (key, key_text) = builder.compile_key_template(Some(&self.key))?;
        let (name, fingerprint) = (self.resource.as_str().to_owned(), format!("cache by {key_text}"));
        let uses_event_time = self.ttl.is_some() || !default_ttl.is_zero();
        let declared = &mut builder.declarations;
        let step_index = match declared.steps.iter().position(|step| step.name == name) {
            Some(index) if declared.steps[index].fingerprint == fingerprint => {
                declared.steps[index].uses_event_time |= uses_event_time;
                declared.shared_uses.push((declared.top_level_count, index, self.resource.span().clone()));
                index
            }
            Some(_) => {
                let help = "a key's entry is in one partition, so give these steps the same `key`, or use `lookup`";
                return Err(self.resource.error("an earlier step uses this cache with another key").help(help));
            }
            None => {
                let placement = KeyPlacement::Keyed { key: Arc::clone(&key), is_same_partition: self.same_partition };
                builder.declare_store(name, fingerprint, placement, uses_event_time)?
            }
        };
        let is_write = matches!(self.operator, CacheOperator::Set | CacheOperator::Add);
        if is_write && self.value.is_none() {
            return Err(Diagnostic::new("`set` and `add` need a `value`").help("such as value: '${! content() }'"));
        }
        let compiled = Compiled {
            step_index,
            key,
            operator: self.operator,
            value: self.value.map(|value| builder.template(&value)).transpose()?,
            ttl: self.ttl.map(|ttl| Length::compile(&ttl, builder)).transpose()?,
            default_ttl_ms: Some(to_millis(default_ttl)).filter(|ttl_ms| *ttl_ms > 0),
        };
        if is_write {
            builder.declare_retention(step_index, compiled.get_retention());
        }
        let operator_name = format!("{:?}", self.operator).to_lowercase();
        let description = format!("{operator_name} in {} {}", self.resource.written(), describe_key(Some(&self.key.0)));
        Ok(Action::new(compiled).with_description(description))
    }
}

struct Compiled {
    step_index: usize,
    key: Arc<KeySource>,
    operator: CacheOperator,
    value: Option<Template>,
    ttl: Option<Length>,
    default_ttl_ms: Option<i64>,
}

impl Compiled {
    fn get_retention(&self) -> Retention {
        match self.ttl {
            Some(Length::Computed(_)) => Retention::ComputedTimeToLive,
            Some(Length::Fixed(ttl)) => Retention::TimeToLive { ttl_ms: Some(to_millis(ttl)) },
            None => Retention::TimeToLive { ttl_ms: self.default_ttl_ms },
        }
    }
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (state, key, arena) = (cx.get_state()?, self.key.require_key(message, cx)?, cx.arena());
        state.check_partition_key(self.step_index, key)?;
        let read_value = || state.read_live_value(self.step_index, key, arena);
        match self.operator {
            CacheOperator::Add if read_value().is_some() => {
                return Err(Problem::new(Kind::Mapping, "the key already exists in the cache"));
            }
            CacheOperator::Set | CacheOperator::Add => {
                let value = self.value.as_ref().map(|value| value.bytes(message, cx)).transpose()?.unwrap_or_default();
                let ttl_ms = self.ttl.as_ref().map(|ttl| ttl.of(message, cx)).transpose()?.map(to_millis);
                state.write_value(self.step_index, key, value, ttl_ms.or(self.default_ttl_ms))?;
            }
            CacheOperator::Get => {
                let value = read_value().ok_or(Problem::new(Kind::Missing, "the key does not exist in the cache"))?;
                *message = message.with_bytes(arena, value);
            }
            CacheOperator::Delete => state.delete_value(self.step_index, key),
            CacheOperator::Exists => *message = message.with_value(arena, read_value().is_some().into()),
        }
        Ok(Flow::Keep)
    }
}
