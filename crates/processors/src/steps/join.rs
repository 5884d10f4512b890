use catchment_config::{Diagnostic, Duration, Node, Shape, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::builder::KeyPlacement;
use crate::stateful::{Forwarding, KeySource, MAX_JOINED_RECORD_BYTES, Operator, normalize_source, to_millis};
use crate::{
    Action, Builder, Config, Context, FieldPath, Flow, Kind, Mapping, MappingText, Message, Problem, Processor, Value,
};

/// Pairs each record with every record of another stream that has the same key and a time within `within`, bounds
/// included. The steps that follow run on each pair. A null key matches nothing. See [state](state.md#join).
///
/// ```yaml
/// - join: { with: payments, within: 10m, into: payment, type: left }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Join {
    /// The other stream. Its records skip the steps before this one.
    with: Text,
    /// How far the other record's time may be from this one's: a duration, or `{before, after}`.
    #[schemars(with = "Within")]
    within: Node,
    /// The field that gets the other record.
    into: Text,
    /// Two queries in place of the records' keys.
    on: Option<JoinKeys>,
    /// A query on each record of `with`. Its result is stored in the record's place, and `on.right` reads it.
    /// `deleted()` drops the record.
    prepare: Option<MappingText>,
    /// What becomes of a record with no match.
    #[serde(default, rename = "type")]
    join_type: JoinType,
    /// How long records are kept once no other can match them, by the clock, so that a replayed record still does.
    #[serde(default)]
    #[schemars(extend("default" = "0s"))]
    corrections: Duration,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Within {
    Both(Duration),
    Bounds(Bounds),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Bounds {
    /// How much earlier the other record may be.
    #[serde(default)]
    before: Duration,
    /// How much later the other record may be.
    #[serde(default)]
    after: Duration,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct JoinKeys {
    /// The key of this stage's record.
    left: MappingText,
    /// The key of a record of `with`.
    right: MappingText,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum JoinType {
    /// It gives no row.
    #[default]
    Inner,
    /// It is written with null in `into`, once no match can come.
    Left,
}

impl Config for Join {
    const STREAM_KEYS: &[&str] = &["with"];

    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let within = match self.within.shape() {
            Shape::Map(_) => Within::Bounds(self.within.parse()?),
            _ => Within::Both(self.within.parse()?),
        };
        let [before_ms, after_ms] = match within {
            Within::Both(both) => [both; 2],
            Within::Bounds(Bounds { before, after }) => [before, after],
        }
        .map(|bound| to_millis(bound.0));
        let inputs = &builder.require_input_topics()?.inputs;
        let right = inputs.iter().find(|input| input.stream == self.with.as_str());
        // A nested join has no input, and is refused for its position.
        let right_topic = right.map(|input| input.topic.clone()).unwrap_or_default();
        builder.declarations.joined_topics.push(right_topic.clone());

        let (left_key, left_text) = builder.compile_key_query(self.on.as_ref().map(|on| &on.left))?;
        let (right_key, right_text) = builder.compile_key_query(self.on.as_ref().map(|on| &on.right))?;
        let (into, is_left_outer) = (FieldPath::parse(&self.into)?, self.join_type == JoinType::Left);
        let mut fingerprint = format!(
            "{} join with {} on {left_text} and {right_text}, from {before_ms} ms before to {after_ms} ms after",
            if is_left_outer { "left" } else { "inner" },
            self.with.written()
        );
        if let Some(prepare) = &self.prepare {
            fingerprint += &format!(", prepared by {}", normalize_source(prepare.get_written()));
        }
        let prepare = self.prepare.as_ref().map(|prepare| builder.query(prepare)).transpose()?;
        let operator = Operator::Join {
            right_topic: right_topic.clone(),
            before_ms,
            after_ms,
            into: into.clone(),
            is_left_outer,
            corrections_ms: to_millis(self.corrections.0),
        };
        let step_index = builder.declare_keyed_step(fingerprint, KeyPlacement::Operator(operator), true)?;
        let sides = [(left_key, after_ms), (right_key, before_ms)];
        Ok(Action::new(Compiled { step_index, right_topic, prepare, sides, into, is_left_outer }))
    }
}

/// The part that runs before the repartition. The task that has the state writes the pairs.
struct Compiled {
    step_index: usize,
    right_topic: String,
    /// A record that resumes at the repartition topic goes straight to the state, so this runs once for each.
    prepare: Option<Mapping>,
    /// For the left and the right records: the key, and how much later a match may be.
    sides: [(KeySource, i64); 2],
    into: FieldPath,
    is_left_outer: bool,
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (state, arena, is_right) = (cx.get_state()?, cx.arena(), cx.input().topic == self.right_topic);
        let mut message = *message;
        if is_right && let Some(prepare) = &self.prepare {
            match prepare.query(&message, cx)? {
                Value::Delete => {
                    cx.allow_dropping_deletes();
                    return Ok(Flow::Drop);
                }
                Value::Nothing => {}
                prepared => message = message.with_value(arena, prepared),
            }
        }
        let ((key, reach_ms), content) = (&self.sides[usize::from(is_right)], message.json(arena)?);
        if !is_right {
            self.into.set_field(content, Value::Null, arena)?;
        }
        // A state key starts with whether the key is null. Such a record still goes to a task, which writes its row.
        let state_key = match key.find_key(&message, cx)? {
            Some(key) => arena.concat(&[1], key)?,
            None if self.is_left_outer && !is_right => arena.concat(&[0], &cx.input().partition.0.to_le_bytes())?,
            None => return Ok(Flow::Drop),
        };
        if state.time_ms.get().saturating_add(*reach_ms) < state.watermark_ms && !state.is_redelivered {
            let what = "the watermark of the record's partition had passed the last time at which it could match; \
                        raise the stream's `max_delay`";
            return Err(Problem::new(Kind::Late, what));
        }
        let forwarding = Forwarding { step_index: self.step_index, state_key, max_bytes: MAX_JOINED_RECORD_BYTES };
        state.forward(forwarding, true, &message, cx)
    }
}
