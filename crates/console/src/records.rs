//! A record as the page shows it. Its value is sent as a string, so that no JSON parser rounds its numbers.

use catchment_formats::DecodedRecord;
use catchment_record::Record;
use catchment_triage::text::{encode_label, encode_value};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// The display limits for a value, and for a key or a header. `faults show --json` does not truncate.
const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_LABEL_BYTES: usize = 1 << 10;
pub const MAX_HEADERS: usize = 100;

/// `decoded` has the parts of `record` that are shown as text instead of bytes.
pub fn describe_record(record: &Record<'_>, decoded: &DecodedRecord<'_>) -> Value {
    let encoded_bytes = decoded.value.text.and(record.value).map(<[u8]>::len);
    let record = decoded.replace_parts(record);
    let headers = record.headers.iter().take(MAX_HEADERS);
    let headers =
        headers.map(|header| json!({ "name": truncate_label(header.name), "value": header.value.map(truncate_label) }));
    json!({
        "key": record.key.map(truncate_label),
        "headers": headers.collect::<Value>(),
        "more_headers": record.headers.len().saturating_sub(MAX_HEADERS),
        "value": record.value.map(describe_value),
        "encoded_bytes": encoded_bytes,
        "decode_error": decoded.find_error().map(ToString::to_string),
    })
}

pub fn truncate_label(bytes: &[u8]) -> String {
    let text = encode_label(bytes);
    if text.len() <= MAX_LABEL_BYTES {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(MAX_LABEL_BYTES)])
    }
}

pub fn describe_value(bytes: &[u8]) -> Value {
    let is_cut = bytes.len() > MAX_VALUE_BYTES;
    let (form, text) = match str::from_utf8(bytes) {
        Ok(text) if !is_cut && serde_json::from_str::<IgnoredAny>(text).is_ok() => ("json", text.into()),
        Ok(text) => ("text", text[..text.floor_char_boundary(MAX_VALUE_BYTES)].into()),
        Err(_) => ("binary", encode_value(&bytes[..bytes.len().min(MAX_VALUE_BYTES)])),
    };
    json!({ "form": form, "text": text, "bytes": bytes.len(), "is_cut": is_cut })
}
