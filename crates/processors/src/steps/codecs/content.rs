//! What these processors share: their direction, the content that they convert, and their failures.

use catchment_config::{Diagnostic, Spanned};
use catchment_formats::{Decoder, Encoder, FormatError, Part, Schema};
use catchment_protobuf::ValueStyle;
use catchment_schema::{SchemaError, UnknownFields};
use catchment_value::{Arena, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::metadata::is_tombstone;
use crate::{Context, Flow, Kind, Message, Problem, Processor};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Operator {
    ToJson,
    FromJson,
}

/// Converts content that has no framing.
pub(super) enum Conversion {
    Decode(Decoder, ValueStyle),
    Encode(Encoder),
}

impl Conversion {
    /// `message` selects a Protobuf message.
    pub fn new(
        operator: Operator,
        (schema, message): (&Schema, Option<&str>),
        style: ValueStyle,
        unknown_fields: UnknownFields,
    ) -> Result<Self, SchemaError> {
        Ok(match operator {
            Operator::ToJson => Self::Decode(Decoder::unframed(schema, message)?, style),
            Operator::FromJson => Self::Encode(Encoder::new(schema, message, unknown_fields)?),
        })
    }
}

impl Processor for Conversion {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let arena = cx.arena();
        let describe = |error| describe_format_error(error, arena);
        match self {
            _ if is_tombstone(message, cx.input()) => {}
            Self::Decode(decoder, style) => {
                let value = decoder.decode(None, message.bytes(arena)?, 0, arena).map_err(describe)?;
                *message = message.with_value(arena, style.apply(value, arena)?);
            }
            Self::Encode(encoder) => {
                let value = read_value(message, encoder.is_text(), arena)?;
                let bytes = arena.build_unmetered(|out| encoder.encode(value, false, arena, out)).map_err(describe)?;
                *message = message.with_bytes(arena, bytes);
            }
        }
        Ok(Flow::Keep)
    }
}

/// The value to encode. For a schema that `is_text`, content that is no JSON string stands for itself.
pub(super) fn read_value<'a>(message: &Message<'a>, is_text: bool, arena: &'a Arena) -> Result<Value<'a>, Problem<'a>> {
    match message.json(arena) {
        Ok(value) if !is_text || value.as_bytes().is_some() || value.is_absent() => Ok(value),
        Err(error) if !is_text => Err(error.into()),
        _ => Ok(Value::Bytes(message.bytes(arena)?)),
    }
}

#[cold]
pub(super) fn describe_format_error(error: FormatError, arena: &Arena) -> Problem<'_> {
    Problem::display(if matches!(error, FormatError::Malformed(_)) { Kind::Decode } else { Kind::Schema }, error, arena)
}

/// Refuses a flag that is `false`, which asks for one of Redpanda Connect's representations of Avro.
pub(super) fn refuse_false(flag: Option<&Spanned<bool>>, reason: &str) -> Result<(), Diagnostic> {
    match flag.filter(|flag| !flag.value) {
        Some(flag) => Err(Diagnostic::at(&flag.span, format!("`false` is not supported here: {reason}"))
            .help("remove this key, and adapt the mappings that use such fields")),
        None => Ok(()),
    }
}

pub(super) const UNWRAPPED_UNIONS: &str = "a union is never wrapped, so `this.note.string` is `this.note`";
pub(super) const INFER: &str = "give the output stream a `format` and a `schema`, which `catchment infer` can write";

/// Removes the input's schema id header, which readers would apply to the new content.
pub(super) fn remove_id_header<'a>(message: &mut Message<'a>, arena: &'a Arena) {
    let name = Part::Value.get_header_name();
    if message.meta(name).is_some() {
        message.delete_meta(arena, name);
    }
}
