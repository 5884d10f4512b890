//! Decodes records to text, for people.

use catchment_record::Record;
use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Fallible, Value};

use crate::error::{FormatError, LookupError};
use crate::framing::Part;
use crate::stream::{Serde, StreamFormat};

/// A decoded value or key. The default stands for one that has no format.
#[derive(Default)]
pub struct DecodedPart<'a> {
    /// JSON, except that a key which is no array or object is its text. `None` if the part is null or malformed.
    pub text: Option<&'a [u8]>,
    /// Why a stage cannot read it. If the reader's schema is the cause, `text` is as the writer's schema has it.
    pub error: Option<FormatError>,
}

#[derive(Default)]
pub struct DecodedRecord<'a> {
    pub key: DecodedPart<'a>,
    pub value: DecodedPart<'a>,
}

impl<'a> DecodedRecord<'a> {
    /// `record`, with text in place of each part that has been decoded.
    pub fn replace_parts(&self, record: &Record<'a>) -> Record<'a> {
        Record { key: self.key.text.or(record.key), value: self.value.text.or(record.value), ..*record }
    }

    /// The error of the value, or else that of the key.
    pub fn find_error(&self) -> Option<&FormatError> {
        self.value.error.as_ref().or(self.key.error.as_ref())
    }
}

impl StreamFormat {
    /// It blocks while it fetches the schemas that `record` names.
    pub fn decode_to_text<'a>(
        &'a self,
        record: &Record<'a>,
        arena: &'a Arena,
    ) -> Result<DecodedRecord<'a>, LookupError> {
        let decode = |part| self.decode_part_to_text(part, record, arena);
        Ok(DecodedRecord { key: decode(Part::Key)?, value: decode(Part::Value)? })
    }

    /// [`Self::decode_to_text`] for one part.
    pub fn decode_part_to_text<'a>(
        &'a self,
        part: Part,
        record: &Record<'a>,
        arena: &'a Arena,
    ) -> Result<DecodedPart<'a>, LookupError> {
        let Some(Serde { deserializer, .. }) = self.get_serde(part) else { return Ok(DecodedPart::default()) };
        deserializer.fetch_schema_of(record)?;
        let (value, error) = match deserializer.decode(record, arena) {
            Ok(value) => (value, None),
            Err(error @ FormatError::Mismatch(_)) => {
                deserializer.without_reader().fetch_schema_of(record)?;
                (deserializer.without_reader().decode(record, arena).unwrap_or_default(), Some(error))
            }
            Err(error) => (None, Some(error)),
        };
        Ok(match value.map(|value| format_value(part, value, arena)).transpose() {
            Ok(text) => DecodedPart { text, error },
            Err(error) => DecodedPart { text: None, error: Some(error) },
        })
    }
}

fn format_value<'a>(part: Part, value: Value<'a>, arena: &'a Arena) -> Result<&'a [u8], FormatError> {
    arena.begin_evaluation();
    let text = match (part, value) {
        (Part::Value, _) | (_, Value::Array(_) | Value::Object(_)) => to_lenient_json(value, arena),
        (Part::Key, _) => value.to_text(arena),
    };
    text.map_err(|error| FormatError::Mismatch(format!("cannot show the {part} as JSON: {}", error.text())))
}

/// The JSON of a decoded value, with strings for what JSON cannot represent.
pub fn to_lenient_json<'a>(value: Value<'a>, arena: &'a Arena) -> Fallible<'a, &'a [u8]> {
    value.to_json(arena).or_else(|_| quote_non_json(value, arena, 0).to_json(arena))
}

/// Puts strings in place of what JSON lacks: NaN, the infinities, and years that have no four digits.
fn quote_non_json<'a>(value: Value<'a>, arena: &'a Arena, depth: usize) -> Value<'a> {
    let quote = |child| with_stack_at(depth, || quote_non_json(child, arena, depth + 1));
    match value {
        Value::Array(array) => Value::array(arena, array.iter().map(quote)),
        Value::Object(object) => Value::object(arena, object.iter().map(|(name, child)| (name, quote(child)))),
        _ if value.to_json(arena).is_ok() => value,
        _ => match value.as_f64() {
            Some(f64::INFINITY) => Value::string("Infinity"),
            Some(f64::NEG_INFINITY) => Value::string("-Infinity"),
            _ => value.to_text(arena).map_or(value, Value::String),
        },
    }
}
