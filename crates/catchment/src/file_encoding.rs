//! How the records of an input file become those of a stream.

use std::sync::Arc;

use catchment_formats::{FormatError, JsonEncoder, LookupError, StreamFormat};
use catchment_import::{FileRecord, ImportError};
use catchment_processors::Arena;
use catchment_record::Record;
use catchment_schema::FieldSummary;
use catchment_triage::text::decode_label;

/// How many times longer than a topic's limit a record may be before it is encoded.
const MAX_TEXT_FACTOR: usize = 8;

pub enum FileEncoding {
    /// The stream is plain JSON.
    Unchanged,
    /// Each line is text, or labels its bytes with `base64:` or `hex:`.
    Raw,
    Encoded(Box<JsonEncoder>),
}

impl FileEncoding {
    /// Registers or looks up the schemas of `format`, and blocks meanwhile.
    pub fn bind(format: Option<&Arc<StreamFormat>>, has_keys: bool) -> Result<Self, LookupError> {
        format.map_or(Ok(Self::Unchanged), |format| Ok(Self::Encoded(JsonEncoder::bind(format, has_keys)?.into())))
    }

    pub fn get_fields(&self) -> &[FieldSummary] {
        if let Self::Encoded(encoder) = self { encoder.get_value_fields() } else { &[] }
    }

    /// The limit on a record's text in the file, for a topic with the limit `max_record_bytes`.
    pub fn get_text_limit(&self, max_record_bytes: usize) -> usize {
        max_record_bytes.saturating_mul(if matches!(self, Self::Unchanged) { 1 } else { MAX_TEXT_FACTOR })
    }

    pub fn encode<'a>(&'a self, source: &FileRecord<'a>, arena: &'a Arena) -> Result<Record<'a>, ImportError> {
        let mut record = Record { key: source.key, value: Some(source.value), ..Record::default() };
        match self {
            Self::Raw if let Ok(text) = str::from_utf8(source.value) => {
                let bytes = decode_label(text).map_err(|cause| source.create_error(cause, "fix the line"))?;
                record.value = Some(arena.bump().alloc_slice_copy(&bytes));
            }
            Self::Unchanged | Self::Raw => {}
            Self::Encoded(encoder) => {
                let help = "nothing was sent; fix the record or the stream's schema, or pass --raw to send exact bytes";
                let locate = |error: FormatError| source.create_error(error.to_string(), help);
                if let Some(json) = source.key_json {
                    encoder.encode_key(json.as_bytes(), &mut record, arena).map_err(locate)?;
                }
                encoder.encode_value(&mut record, arena).map_err(locate)?;
            }
        }
        Ok(record)
    }
}
