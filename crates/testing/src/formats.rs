//! Encodes the inputs of a test or a trace, and decodes its outputs. No schema registry is changed.

use std::cell::Cell;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use catchment_config::Diagnostic;
use catchment_formats::{JsonEncoder, LookupError, Serde, StreamFormat};
use catchment_plan::{LogicalPlan, Stage};
use catchment_processors::{Arena, StageFormats, Value};
use catchment_record::{Input, Record};

/// Finds the schemas of streams that have no `schema`.
pub struct SchemaLookup<'c> {
    connect: &'c dyn Fn(&LogicalPlan) -> Result<(), Diagnostic>,
    is_required: bool,
    /// After one failure, no further test waits for the registry.
    has_failed: Cell<bool>,
}

impl Default for SchemaLookup<'_> {
    /// With no registry.
    fn default() -> Self {
        Self::new(&|_| Ok(()), false)
    }
}

impl<'c> SchemaLookup<'c> {
    /// `connect` gives a topology its registry, if it has one. Unless that `is_required`, JSON stands in for the schemas
    /// of a registry that fails.
    pub fn new(connect: &'c dyn Fn(&LogicalPlan) -> Result<(), Diagnostic>, is_required: bool) -> Self {
        Self { connect, is_required, has_failed: Cell::new(false) }
    }

    /// Gives a schema to each stream of `stage`. Afterwards its outputs must not be written to a topic.
    pub fn bind_stage(&self, topology: &LogicalPlan, stage: &Stage) -> Result<(), Diagnostic> {
        (self.connect)(topology).or_else(|error| self.handle_failure(&error.message))?;
        let formats = stage.pipeline.get_formats();
        for format in formats.iter_inputs().chain(formats.iter_outputs()) {
            let locate = |error: LookupError| Diagnostic::new(format!("stream {:?}: {error}", format.stream));
            for serde in format.iter_serdes() {
                let Ok(serializer) = &serde.serializer else { continue };
                let has_registry = !self.has_failed.get() && topology.schema_cache.get_registry().is_ok();
                match (serde.schema.is_some() || has_registry).then(|| serializer.bind_locally()) {
                    Some(Ok(())) => continue,
                    None | Some(Err(LookupError::MissingSubject(_))) => {}
                    Some(Err(LookupError::Unavailable { reason, .. })) => self.handle_failure(&reason)?,
                    Some(Err(error)) => return Err(locate(error)),
                }
                serializer.bind_to_json();
            }
        }
        Ok(())
    }

    fn handle_failure(&self, reason: &str) -> Result<(), Diagnostic> {
        if self.is_required {
            return Err(Diagnostic::new(reason));
        }
        if !self.has_failed.replace(true) {
            tracing::warn!("streams with no `schema` are treated as JSON, since the schema registry failed: {reason}");
        }
        Ok(())
    }
}

/// The exact bytes that `text` stands for: it is labelled `base64:`, or is a fault record, or is a record that `read`
/// could not decode. Any other text that is not JSON stands for itself, unless the schema is a string or bytes.
fn find_exact_bytes<'a>(serde: &Serde, text: &'a [u8], arena: &'a Arena) -> Option<&'a [u8]> {
    let decode = |encoded| Some(&*arena.bump().alloc_slice_copy(&BASE64_STANDARD.decode(encoded).ok()?));
    match Value::parse_json(arena, text) {
        Ok(json) => decode(json.as_object()?.get("_error")?.as_object()?.get("raw")?.as_bytes()?),
        Err(_) => text.strip_prefix(b"base64:").and_then(decode).or((!serde.is_text()).then_some(text)),
    }
}

/// Encodes the value of `input` in the format of its topic, and `key`, which is JSON. Fetches the schemas it then names.
pub(crate) fn encode_input<'a>(
    formats: &StageFormats,
    input: &mut Input<'a>,
    key: Option<&serde_json::Value>,
    arena: &'a Arena,
) -> Result<(), String> {
    let Some(format) = formats.find_input(input.topic) else { return Ok(()) };
    let key = key.filter(|key| !key.is_null()).map(|key| key.to_string());
    let encoder = JsonEncoder::bind(format, key.is_some()).map_err(|error| error.to_string())?;
    let mut record = input.record;
    let describe = |error| format!("the input does not fit stream {:?}: {error}", format.stream);
    key.iter().try_for_each(|key| encoder.encode_key(key.as_bytes(), &mut record, arena)).map_err(describe)?;
    match format.value.as_ref().zip(record.value).and_then(|(serde, text)| find_exact_bytes(serde, text, arena)) {
        Some(bytes) => record.value = Some(bytes),
        None => encoder.encode_value(&mut record, arena).map_err(describe)?,
    }
    input.record = record.copy_to(arena.bump());
    format.fetch_schemas_of(&input.record).map_err(|error| error.to_string())
}

/// `record`, with text in place of its key and value where `format` decodes them.
pub(crate) fn decode_record<'a>(
    format: Option<&'a Arc<StreamFormat>>,
    record: &Record<'a>,
    arena: &'a Arena,
) -> Record<'a> {
    // Each schema has been fetched or bound for the input or the output, so no lookup fails.
    let decoded = format.and_then(|format| format.decode_to_text(record, arena).ok());
    decoded.map_or(*record, |decoded| decoded.replace_parts(record))
}
