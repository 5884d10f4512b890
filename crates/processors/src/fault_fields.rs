//! Gives the fields of a fault the types that they had in the failed record, which JSON text does not keep.

use catchment_bloblang::{Arena, Message, Value};
use catchment_envelope::ERROR_KEY;

use crate::formats::StageFormats;
use crate::metadata::InputView;

/// `message`, which is the input as read, with the fields of its decoded original if it is a fault that has any.
#[inline(never)]
pub(crate) fn restore_field_types<'a>(
    formats: &'a StageFormats,
    view: &'a InputView<'a>,
    message: Message<'a>,
) -> Message<'a> {
    if let Some((format, original)) = formats.find_fault_original(view.input, view.arena.bump())
        && let Some(serde) = &format.value
        && let Ok(Some(decoded)) = serde.deserializer.decode(&original, view.arena)
        && let Some((bytes, fault)) = message.raw_bytes().zip(merge_fields(decoded, message, view.arena))
    {
        return Message::from_parsed(view.arena, bytes, fault, Some(view));
    }
    message
}

/// A field that JSON cannot hold, such as NaN, keeps its text, so that the fault can be written.
fn merge_fields<'a>(decoded: Value<'a>, fault: Message<'a>, arena: &'a Arena) -> Option<Value<'a>> {
    let fields = decoded.as_object()?.iter().filter(|(name, value)| *name != ERROR_KEY && value.to_json(arena).is_ok());
    let fault = fault.json(arena).ok()?.as_object()?;
    Some(fields.fold(fault, |fault, (name, value)| fault.set(arena, name, value)).into())
}
