//! Decodes a stage's input and encodes its outputs, where their streams have formats.
//!
//! Neither is a step of the stage, so no catch sees a failure here.

use catchment_bloblang::{Message, Value};
use catchment_formats::{FormatError, Part, Serde};
use catchment_record::Record;

use crate::formats::FormattedStream;
use crate::metadata::InputView;
use crate::{Context, Halt, Problem};

#[cold]
fn halt_at_format<'a>(stream: &'a FormattedStream, part: Part, problem: Problem<'a>, cx: &Context<'a>) -> Halt<'a> {
    cx.enter(stream.get_identity(part), false).halt(problem)
}

/// The input as the first step sees it. It also gives `view` the decoded key.
#[inline]
pub(crate) fn decode_input<'a>(
    stream: &'a FormattedStream,
    view: &'a InputView<'a>,
    decodes_value: bool,
    cx: &Context<'a>,
) -> Result<Message<'a>, Halt<'a>> {
    let decode = |part| {
        let Some(serde) = stream.format.get_serde(part) else { return Ok(None) };
        let decoded = serde.deserializer.decode(&view.input.record, view.arena);
        decoded.map_err(|error| halt_at_format(stream, part, Problem::from_format_error(&error, view.arena), cx))
    };
    view.decoded_key.set(decode(Part::Key)?.map(|key| &*view.arena.bump().alloc(key)));
    let value = if decodes_value { decode(Part::Value)? } else { None };
    view.has_decoded_value.set(value.is_some());
    Ok(value.map_or_else(|| view.read_message(), |it| Message::from_decoded(view.arena, it, Some(view))))
}

/// One output of an input, where either of their streams has a format.
pub(crate) struct Transcoder<'a, 'm> {
    pub source: Option<&'a FormattedStream>,
    pub target: Option<&'a FormattedStream>,
    pub view: &'a InputView<'a>,
    pub message: &'m Message<'a>,
}

impl<'a> Transcoder<'a, '_> {
    /// Sets the key and value of `record`, which has the key and headers that a stream with no format would get.
    #[inline]
    pub fn encode(&self, record: &mut Record<'a>, is_tombstone: bool, cx: &Context<'a>) -> Result<(), Halt<'a>> {
        let halt = |part, problem| match self.target.filter(|it| it.format.get_serde(part).is_some()) {
            Some(stream) => halt_at_format(stream, part, problem, cx),
            None => cx.halt(problem),
        };
        self.encode_key(record).map_err(|error| halt(Part::Key, Problem::from_format_error(&error, cx.arena())))?;
        if !is_tombstone {
            self.encode_value(record).map_err(|problem| halt(Part::Value, problem))?;
        } else if self.view.input.record.value.is_some() {
            Part::Value.write(record, None, None, cx.arena().bump());
        }
        Ok(())
    }

    #[inline]
    fn get_serdes(&self, part: Part) -> [Option<&'a Serde>; 2] {
        [self.source, self.target].map(|stream| stream?.format.get_serde(part))
    }

    #[inline]
    fn encode_value(&self, record: &mut Record<'a>) -> Result<(), Problem<'a>> {
        let (message, arena, original) = (self.message, self.view.arena, &self.view.input.record);
        match self.get_serdes(Part::Value) {
            [None, None] => record.value = Some(message.bytes(arena)?),
            [Some(_), None] => Part::Value.write(record, Some(message.bytes(arena)?), None, arena.bump()),
            [Some(source), Some(target)]
                if message.is_untouched() && original.value.is_some() && target.can_copy_from(source) =>
            {
                target.copy_from(source, original, record, arena);
            }
            [_, Some(target)] => {
                // A mapping that assigns a string to `root` leaves raw bytes, and not JSON.
                let is_raw = || message.parsed().is_none() && !(message.is_untouched() && message.json(arena).is_ok());
                let encoded = match message.raw_bytes().filter(|_| target.is_text() && is_raw()) {
                    Some(bytes) => target.encode_bytes(bytes, record, arena),
                    None => target.encode(message.json(arena)?, record, arena),
                };
                encoded.map_err(|error| Problem::from_format_error(&error, arena))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn encode_key(&self, record: &mut Record<'a>) -> Result<(), FormatError> {
        let (arena, original) = (self.view.arena, &self.view.input.record);
        let [source, target] = self.get_serdes(Part::Key);
        if source.is_none() && target.is_none() {
            return Ok(());
        }
        match (self.view.find_assigned_key(self.message), target) {
            (Some(key), Some(target)) if !key.is_absent() => return target.encode(key, record, arena),
            (Some(_), _) => Part::Key.write(record, record.key, None, arena.bump()),
            (None, Some(target)) if let Some(bytes) = original.key => match source {
                Some(source) if target.can_copy_from(source) => target.copy_from(source, original, record, arena),
                Some(_) => return target.encode(*self.view.decoded_key.get().unwrap_or(&Value::Null), record, arena),
                None => return target.encode_raw_key(bytes, original, record, arena),
            },
            (None, _) => Part::Key.write(record, original.key, Part::Key.find_id_header(original), arena.bump()),
        }
        Ok(())
    }
}
