use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use catchment_dead_letter::{Convention, split_headers};
use catchment_envelope::{Collector, ERROR_KEY};
use catchment_formats::{Part, StreamFormat, to_lenient_json};
use catchment_record::Record;

use crate::{Arena, Context, Flow, Kind, Message, Problem, Processor, Value, metadata};

/// A collector's one step.
pub(crate) struct Collect {
    pub collector: Collector,
    pub dead_letters: Option<DeadLetterInputs>,
}

/// The inputs of a collector that are other tools' dead-letter topics.
pub struct DeadLetterInputs {
    pub(crate) convention: Convention,
    /// It has every such topic.
    pub(crate) formats: BTreeMap<String, Option<Arc<StreamFormat>>>,
}

impl Processor for Collect {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let arena = cx.arena();
        let fault = match self.dead_letters.as_ref().filter(|inputs| inputs.formats.contains_key(cx.input().topic)) {
            Some(inputs) => inputs.convert_to_fault(message, cx)?,
            None => message.bytes(arena)?,
        };
        let row = self.collector.row(fault, arena.bump());
        *message = message.with_bytes(arena, row.map_err(|error| Problem::display(error.kind(), &error, arena))?);
        // It describes the original's value, and not the row.
        if message.meta(Part::Value.get_header_name()).is_some() {
            message.delete_meta(arena, Part::Value.get_header_name());
        }
        Ok(Flow::Keep)
    }
}

impl DeadLetterInputs {
    /// Returns the value of the input's fault record, and gives `message` the key and the headers of the original.
    fn convert_to_fault<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<&'a [u8], Problem<'a>> {
        let (input, arena) = (cx.input(), cx.arena());
        let letter = self.convention.read_letter(input, arena).map_err(|error| Problem {
            // A mapping may throw text from the record.
            shape: Some("the convention mapping failed"),
            ..Problem::new(Kind::Mapping, error)
        })?;
        let format = self.formats[input.topic].as_ref();
        let fault = letter.to_fault(input, format.and_then(|it| decode_fields(it, &letter.original, arena)), arena);

        let kept_names: HashSet<_> = split_headers(fault.headers).0.iter().map(|header| header.name).collect();
        let removed = input.record.headers.iter().filter(|header| !kept_names.contains(header.name));
        removed.filter_map(|it| str::from_utf8(it.name).ok()).for_each(|name| message.delete_meta(arena, name));
        if fault.key != input.record.key {
            message.set_meta(arena, metadata::KEY, fault.key.map_or(Value::Null, Value::Bytes));
        }
        Ok(fault.value.unwrap_or_default())
    }
}

/// The JSON of the value of `record`, if it decodes to an object that can stand beside an envelope.
fn decode_fields<'a>(format: &'a StreamFormat, record: &Record<'a>, arena: &'a Arena) -> Option<&'a [u8]> {
    let value = format.value.as_ref()?.deserializer.decode(record, arena).ok()??;
    value.as_object().filter(|fields| fields.get(ERROR_KEY).is_none())?;
    to_lenient_json(value, arena).ok()
}
