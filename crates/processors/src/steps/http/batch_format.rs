//! Joins records into the body of a request, and splits the body of its response.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Context, Kind, Message, Problem};

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum BatchFormat {
    #[default]
    JsonArray,
    Lines,
    Concatenate,
}

impl BatchFormat {
    pub fn get_content_type(self) -> &'static str {
        match self {
            Self::JsonArray => "application/json",
            Self::Lines => "application/x-ndjson",
            Self::Concatenate => "application/octet-stream",
        }
    }

    /// Fails a record that would change the structure of the body.
    pub fn encode_record<'a>(self, message: &Message<'a>, cx: &Context<'a>) -> Result<&'a [u8], Problem<'a>> {
        if self == Self::JsonArray {
            return Ok(message.json(cx.arena())?.to_json(cx.arena())?);
        }
        let content = message.bytes(cx.arena())?;
        if self == Self::Lines && content.contains(&b'\n') {
            let what = "the record has a line break, so it cannot be sent with `batching.format: lines`; \
                        for JSON, put `mapping: root = this` before this step";
            return Err(Problem::new(Kind::Http, what));
        }
        Ok(content)
    }

    /// `records` are results of [`Self::encode_record`].
    pub fn join_records(self, records: &[&[u8]]) -> Vec<u8> {
        match self {
            Self::JsonArray => [b"[", &records.join(&b',')[..], b"]"].concat(),
            Self::Lines => [&records.join(&b'\n')[..], b"\n"].concat(),
            Self::Concatenate => records.concat(),
        }
    }

    /// Returns one element for each record, or else an error that does not quote `body`.
    pub fn split_response(self, body: &[u8], record_count: usize) -> Result<Vec<Vec<u8>>, String> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let elements: Vec<&[u8]> = if self == Self::JsonArray {
            let elements: Vec<&RawValue> = serde_json::from_slice(body)
                .map_err(|_| "`batching.split_response` is set, but the response is not a JSON array")?;
            elements.into_iter().map(|element| element.get().as_bytes()).collect()
        } else {
            let lines = body.split_inclusive(|byte| *byte == b'\n');
            lines.map(|line| line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)).collect()
        };
        // The counts are left out, so that all such faults have one cause.
        if elements.len() != record_count {
            let comparison = if elements.len() < record_count { "fewer" } else { "more" };
            return Err(format!(
                "`batching.split_response` is set, but the response has {comparison} elements than the batch has records"
            ));
        }
        Ok(elements.into_iter().map(<[u8]>::to_vec).collect())
    }
}
