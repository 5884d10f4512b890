//! Masks the fields of a log line. The timestamp, the level and the names of fields are never masked.

use std::borrow::Cow;
use std::fmt;

use catchment_secrets::{Scope, mask, mask_identifier};
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};

fn mask_field<'t>(name: &str, value: &'t str) -> Cow<'t, str> {
    match name {
        "stage" | "path" | "topic" => mask_identifier(value),
        _ => mask(value, Scope::All, &[]),
    }
}

/// Masks only the string values, so that the line remains valid JSON.
pub(super) fn mask_json_line(line: &[u8]) -> serde_json::Result<String> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_slice(line)?;
    for (name, value) in &mut fields {
        if let Value::String(text) = value
            && !matches!(name.as_str(), "timestamp" | "level")
        {
            *text = mask_field(name, text).into_owned();
        }
    }
    Ok(serde_json::to_string(&fields)? + "\n")
}

/// Formats the fields of a text line, with their values masked.
pub(super) struct MaskedFields;

impl<'w> FormatFields<'w> for MaskedFields {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'w>, fields: R) -> fmt::Result {
        let mut visitor = MaskingVisitor(DefaultVisitor::new(writer, true));
        fields.record(&mut visitor);
        visitor.0.finish()
    }
}

struct MaskingVisitor<'w>(DefaultVisitor<'w>);

impl Visit for MaskingVisitor<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.record_str(field, &mask_field(field.name(), value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        self.0.record_debug(field, &format_args!("{}", mask_field(field.name(), &text)));
    }
}
