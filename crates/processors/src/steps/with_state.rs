use std::sync::Arc;

use catchment_bloblang::{Arena, MetaEdits, Object};
use catchment_config::Diagnostic;
use catchment_value::stored::{decode_value, encode_value};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::builder::KeyPlacement;
use crate::metadata::STATE;
use crate::outline::{Retention, describe_key};
use crate::stateful::{KeySource, StateAccess, TimeToLive};
use crate::{Action, Batch, Block, Builder, Config, Context, Halt, Kind, Message, Problem, StepList, Steps};
use crate::{TemplateText, Value};

/// Runs steps with a key's stored value in `@state`, which is null at first. Assigning `meta state` stores it, also
/// where the steps then drop the record, and `meta state = deleted()` removes it. A record that faults stores nothing.
/// See [state](state.md#with_state).
///
/// ```yaml
/// - with_state:
///     ttl: 30d
///     processors:
///       - mutation: |
///           meta state = (@state | 0) + 1
///           root.visit = @state
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WithState {
    /// Whose state it is. The default is the record's key.
    key: Option<TemplateText>,
    /// How long a value lasts after it was last assigned, in event time, or `forever`.
    ttl: TimeToLive,
    /// The steps that see `@state`.
    processors: StepList,
    /// Declares that equal keys already share a partition, which saves the repartition and keeps the order.
    #[serde(default)]
    same_partition: bool,
}

impl Config for WithState {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (ttl_ms, (key, key_text)) = (self.ttl.parse_millis()?, builder.compile_key_template(self.key.as_ref())?);
        let placement = KeyPlacement::Keyed { key: Arc::clone(&key), is_same_partition: self.same_partition };
        let fingerprint = format!("with_state by {key_text}");
        let step_index = builder.declare_keyed_step(fingerprint, placement, ttl_ms.is_some())?;
        builder.declare_retention(step_index, Retention::TimeToLive { ttl_ms });
        let compiled = Compiled { step_index, key, ttl_ms, steps: builder.steps(&self.processors, "processors") };
        Ok(Action::each(compiled).with_description(describe_key(self.key.as_ref().map(|key| &key.0))))
    }
}

struct Compiled {
    step_index: usize,
    key: Arc<KeySource>,
    ttl_ms: Option<i64>,
    steps: Steps,
}

/// Gives `message` the entries for `state` that `source` has.
fn copy_state_edit<'a>(message: Message<'a>, source: &MetaEdits<'a>, arena: &'a Arena) -> Message<'a> {
    let own = message.meta_edits().copied().unwrap_or_default();
    let copy = |own: Object<'a>, source: Object<'a>| match source.get(STATE) {
        Some(value) => own.set(arena, STATE, value),
        None => own.remove(arena, STATE),
    };
    let (set, deleted) = (copy(own.set, source.set), copy(own.deleted, source.deleted));
    message.with_meta_edits(arena, MetaEdits { set, deleted, copied: copy(own.copied, source.copied), ..own })
}

impl Compiled {
    /// Returns the key, and the record with its value as inherited metadata, which an assignment is told from.
    fn load_state<'a>(
        &'a self,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<(&'a [u8], Message<'a>), Problem<'a>> {
        let (arena, key) = (cx.arena(), self.key.require_key(message, cx)?);
        cx.get_state()?.check_partition_key(self.step_index, key)?;
        let stored = cx.get_state()?.read_live_value(self.step_index, key, arena);
        let value = stored.map(|mut bytes| decode_value(&mut bytes, arena)).transpose();
        let value = value.map_err(|error| Problem::new(Kind::Decode, error.0))?.unwrap_or_default();
        let inherited = Object::EMPTY.set(arena, STATE, value);
        let edits = MetaEdits { set: inherited, copied: inherited, ..MetaEdits::default() };
        Ok((key, copy_state_edit(*message, &edits, arena)))
    }

    fn store_state<'a>(
        &self,
        key: &[u8],
        edits: &MetaEdits<'a>,
        state: &StateAccess<'a>,
        arena: &'a Arena,
    ) -> Result<(), Problem<'a>> {
        match edits.set.get(STATE).filter(|_| edits.copied.get(STATE).is_none()) {
            Some(Value::Null) => state.delete_value(self.step_index, key),
            Some(value) => {
                let encoded = arena.build_unmetered(|output| encode_value(value, arena, output));
                let encoded = encoded.map_err(|error| Problem::new(Kind::Limit, error.0))?;
                state.write_value(self.step_index, key, encoded, self.ttl_ms)?;
            }
            None if edits.deleted.get(STATE).is_some() => state.delete_value(self.step_index, key),
            None => {}
        }
        Ok(())
    }
}

impl Block for Compiled {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let (entered, arena) = (batch[0], cx.arena());
        let loaded = self.load_state(&entered.message, &cx).and_then(|loaded| Ok((cx.get_state()?, loaded)));
        let (state, (key, message)) = match loaded {
            Ok(loaded) => loaded,
            Err(problem) => return cx.fail(&mut batch[0], problem),
        };
        batch[0].message = message;
        state.dropped.set(None);
        self.steps.run(batch, cx).await?;

        let last = batch.last().map(|item| item.message).or(state.dropped.get());
        if batch.iter().all(|item| item.failure.is_none())
            && let Some(edits) = last.and_then(|message| message.meta_edits())
            && let Err(problem) = self.store_state(key, edits, state, arena)
        {
            *batch = cx.batch([entered]);
            return cx.fail(&mut batch[0], problem);
        }
        let outer = entered.message.meta_edits().copied().unwrap_or_default();
        batch.iter_mut().for_each(|item| item.message = copy_state_edit(item.message, &outer, arena));
        state.dropped.update(|dropped| dropped.map(|message| copy_state_edit(message, &outer, arena)));
        Ok(())
    }
}
