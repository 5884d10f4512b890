//! Sends a record to a repartition topic.

use catchment_bloblang::{Message, MetaEdits, Value};
use catchment_secrets::{Scope, has_credentials};

use crate::credentials::mask_in;
use crate::shared::has_non_json_type;
use crate::state_access::{Content, Effect, Effects, ForwardedRecord, Position, StateAccess, encode, encode_metadata};
use crate::{Context, Flow, Kind, Problem};

/// What a step adds to a record that it forwards.
pub(crate) struct Forwarding<'a> {
    pub step_index: usize,
    pub state_key: &'a [u8],
    pub max_bytes: usize,
}

/// A repartition topic and a fault would both keep a credential that a step has put in metadata.
fn check_no_credentials<'a>(edits: &MetaEdits<'a>, cx: &Context<'a>) -> Result<(), Problem<'a>> {
    let arena = cx.arena();
    let has_secret = |value: Value<'a>| {
        let text = value.to_text(arena).ok().and_then(|bytes| str::from_utf8(bytes).ok());
        text.is_some_and(|text| mask_in(arena, text, Scope::Credentials, &[]) != text)
    };
    let mut assigned = edits.set.iter().filter(|(name, _)| edits.copied.get(name).is_none());
    match assigned.find(|(name, value)| cx.is_credential(name) || (has_credentials() && has_secret(*value))) {
        None => Ok(()),
        Some(_) => Err(Problem::new(
            Kind::Mapping,
            "the record's metadata holds a credential, which would be written to a repartition topic; \
             set it after this step, or delete it before",
        )),
    }
}

impl<'a> StateAccess<'a> {
    /// Sends `message` to the partition of the state key, where it resumes at the same step.
    ///
    /// With `is_self_contained`, the receiver needs neither a schema nor a format to read it.
    #[inline]
    pub(crate) fn forward(
        &self,
        forwarding: Forwarding<'_>,
        is_self_contained: bool,
        message: &Message<'a>,
        cx: &Context<'a>,
    ) -> Result<Flow<'a>, Problem<'a>> {
        let (arena, mut input, mut content) = (cx.arena(), *cx.input(), Content::AsRead);
        if !message.is_untouched() || (is_self_contained && cx.has_decoded_value()) {
            input.record.value = Some(message.bytes(arena)?);
            let typed = message.parsed().filter(|value| has_non_json_type(*value, 0));
            content = typed.map(|value| encode(value, arena)).transpose()?.map_or(Content::Edited, Content::Typed);
        }
        let mut metadata: &[u8] = &[];
        if let Some(edits) = message.meta_edits() {
            check_no_credentials(edits, cx)?;
            metadata = encode_metadata(edits, arena)?;
        }
        let effects = &mut *self.effects.borrow_mut();
        let forwarded = ForwardedRecord {
            position: Position::AtStep,
            input,
            content,
            metadata,
            time_ms: self.time_ms.get(),
            watermark_ms: self.watermark_ms,
            is_redelivered: self.is_redelivered,
            state_key: forwarding.state_key,
            sequence: self.get_sequence(effects),
            row_versions: self.forwarded.map_or_default(|forwarded| forwarded.row_versions),
        };
        let write_record = |output: &mut Vec<u8>| forwarded.write_to(output);
        if effects.push(Effect::Forward, forwarding.step_index, forwarding.state_key, write_record)
            > forwarding.max_bytes
        {
            effects.truncate(effects.len() - 1);
            let what = format_args!("the record is over this step's limit of {} bytes", forwarding.max_bytes);
            return Err(Problem::display(Kind::Limit, what, arena));
        }
        cx.allow_dropping_deletes();
        Ok(Flow::Drop)
    }

    /// Orders the records that one input has become.
    pub(crate) fn get_sequence(&self, effects: &Effects) -> i64 {
        self.forwarded.filter(|it| it.position == Position::AtStep).map_or(0, |it| it.sequence) + effects.len() as i64
    }
}
