//! Tests the contents of faults against a text and a Bloblang condition.

use std::sync::Arc;

use catchment_config::{Diagnostic, Diagnostics};
use catchment_plan::{Stage, compile_condition};
use catchment_processors::{Arena, Kind, Outcome, Pipeline, Registry};
use catchment_record::{Input, Record};
use regex::bytes::Regex;

use crate::details::FaultDetails;
use crate::error::Result;
use crate::filter::strip_attempt;
use crate::report::ReasonCounts;
use crate::summary::FaultSummary;
use crate::text_pattern::compile_text_pattern;

/// A fault matches if it has one of the texts, and satisfies the condition. Either may be absent.
#[derive(Clone, Default)]
pub struct FaultSearch {
    texts: Vec<String>,
    pattern: Option<Regex>,
    condition: Option<Arc<Pipeline>>,
    /// Whether the condition may read `this._error`, which then must be added to each value.
    reads_envelope: bool,
    /// Whether a text has a `}`, and so may match across the position at which the envelope is inserted in a value.
    may_span_envelope: bool,
}

impl FaultSearch {
    /// `registry` decides whether `condition` may read files and environment variables.
    pub fn new(
        texts: &[String],
        condition: Option<&str>,
        registry: &Registry,
    ) -> std::result::Result<Self, Diagnostics> {
        let pattern = (!texts.is_empty()).then(|| compile_text_pattern(texts)).transpose()?;
        if condition.is_some_and(|condition| condition.trim().is_empty()) {
            return Err(Diagnostic::new("the condition is empty").help("write one such as `this.total > 100`").into());
        }
        Ok(Self {
            texts: texts.to_vec(),
            pattern,
            condition: condition.map(|text| compile_condition(text, registry).map(Arc::new)).transpose()?,
            reads_envelope: condition.is_some_and(has_envelope_name),
            may_span_envelope: texts.iter().any(|text| text.contains('}')),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.pattern.is_none() && self.condition.is_none()
    }

    /// Rejects most faults without parsing them. `record` is the fault record.
    #[inline]
    pub(crate) fn may_match(&self, stage: &Stage, record: &Record<'_>, fault: &FaultSummary<'_>) -> bool {
        let has_all_text = || {
            fault.inline.is_some()
                && !stage.pipeline.get_formats().has_inputs()
                && stage.dead_letters.as_ref().is_none_or(|it| it.find_format(record).is_none())
                && !stage.is_repartition_topic(&fault.source.topic)
        };
        let Some(pattern) = &self.pattern else { return true };
        has_text(pattern, record)
            || !has_all_text()
            || (self.may_span_envelope && fault.inline.is_some_and(|slices| pattern.is_match(&slices.concat())))
    }

    /// Adds a fault that cannot be tested to `untested`. It blocks while it fetches a schema.
    pub(crate) fn matches(&self, fault: &FaultDetails<'_>, arena: &Arena, untested: &mut ReasonCounts) -> Result<bool> {
        let FaultDetails { stage, envelope, unavailable_reason, .. } = fault;
        let input = fault.first_input.unwrap_or(fault.input);
        let record = fault.decode(arena)?.replace_parts(&input.record);
        let mut reject = |reason: &str| {
            untested.add(&stage.name, reason, || envelope.id.to_string());
            Ok(false)
        };
        if let Some(pattern) = &self.pattern {
            let is_id = |text: &String| *text == envelope.id || Some(&**text) == strip_attempt(&envelope.id);
            if !(has_text(pattern, &record)
                || pattern.is_match(envelope.what.as_bytes())
                || fault.stack_trace.is_some_and(|trace| pattern.is_match(trace.as_bytes()))
                || self.texts.iter().any(is_id))
            {
                return unavailable_reason.map_or(Ok(false), reject);
            }
        }
        let Some(condition) = &self.condition else { return Ok(true) };
        let extended = self.reads_envelope.then(|| add_envelope(record.value, fault));
        let input = Input { record: Record { value: extended.as_deref().or(record.value), ..record }, ..input };
        match (condition.process_now(&input, arena), unavailable_reason) {
            (Outcome::Written(_), None) => Ok(true),
            // The value is unknown, so the result could differ from that for the real record.
            (_, Some(reason)) => reject(reason),
            (Outcome::Faulted(failure), _) if failure.kind != Kind::NoRoute => reject(failure.shape),
            _ => Ok(false),
        }
    }
}

/// Whether `condition` has `_error` as a whole name, unlike `last_error`.
fn has_envelope_name(condition: &str) -> bool {
    condition.split(|it: char| !it.is_alphanumeric() && it != '_').any(|name| name == "_error")
}

#[inline]
fn has_text(pattern: &Regex, record: &Record<'_>) -> bool {
    let headers = record.headers.iter().map(|header| header.value);
    [record.value, record.key].into_iter().chain(headers).flatten().any(|bytes| pattern.is_match(bytes))
}

/// The fields of `value`, if it is a JSON object, followed by `_error`.
fn add_envelope(value: Option<&[u8]>, fault: &FaultDetails<'_>) -> Vec<u8> {
    let object = value.filter(|value| serde_json::from_slice::<serde::de::IgnoredAny>(value).is_ok());
    let fields = object.and_then(|it| it.trim_ascii().strip_prefix(b"{")?.strip_suffix(b"}")).unwrap_or_default();
    let separator = if fields.trim_ascii().is_empty() { "" } else { "," };
    let envelope = serde_json::to_vec(&fault.envelope).expect("an envelope is plain data");
    [b"{", fields, separator.as_bytes(), br#""_error":"#, &envelope, b"}"].concat()
}
