//! Compiles the keys and the event time of keyed steps.

use std::sync::Arc;
use std::time::Duration;

use catchment_config::Diagnostic;

use crate::stage_info::Identity;
use crate::stateful::{KeySource, TimeDefinition, TimePolicy, normalize_source, to_millis};
use crate::{Builder, ForeignQuery, MappingText, Template, TemplateText};

impl Builder<'_> {
    /// Compiles a step's `key`, which defaults to the record's. Also returns its text for a fingerprint.
    pub(crate) fn compile_key_template(
        &mut self,
        text: Option<&TemplateText>,
    ) -> Result<(Arc<KeySource>, String), Diagnostic> {
        let Some(text) = text else { return Ok((Arc::new(KeySource::RecordKey), "the record key".to_owned())) };
        if text.0.attached::<Arc<dyn ForeignQuery>>().is_some() {
            let (key, written) = self.compile_key_query(Some(&MappingText(text.0.clone())))?;
            return Ok((Arc::new(key), written));
        }
        let template = self.compile_key_text(text)?;
        let written = normalize_source(template.written());
        if ["${!@kafka_key}", "${!meta(\"kafka_key\")}", "${!metadata(\"kafka_key\")}"].contains(&&*written) {
            return self.compile_key_template(None);
        }
        Ok((Arc::new(KeySource::Template(template)), written))
    }

    /// Refuses a query that lacks its `${! … }`. It would be constant text, and give every record the same key.
    pub(crate) fn compile_key_text(&mut self, text: &TemplateText) -> Result<Template, Diagnostic> {
        let written = text.0.written().trim();
        let is_query = written == "this" || ["this.", "@"].iter().any(|prefix| written.starts_with(prefix));
        if is_query && !text.as_str().contains("${!") {
            return Err(text
                .0
                .error("this `key` is constant text, so every record would have the same key")
                .help(format!("to compute it, write '${{! {written} }}'")));
        }
        self.template(text)
    }

    /// [`Self::compile_key_template`] for a query.
    pub(crate) fn compile_key_query(&mut self, text: Option<&MappingText>) -> Result<(KeySource, String), Diagnostic> {
        Ok(match text {
            None => (KeySource::RecordKey, "the record key".to_owned()),
            Some(text) => (KeySource::Query(self.query(text)?), normalize_source(text.get_written())),
        })
    }

    pub(crate) fn compile_time_policy(
        &mut self,
        stream: &str,
        definition: &TimeDefinition,
    ) -> Result<TimePolicy, Diagnostic> {
        let get_millis = |duration: Option<Duration>, default_ms| duration.map_or(default_ms, to_millis);
        definition.time.iter().for_each(|query| self.depends_on(query.get_written()));
        Ok(TimePolicy {
            identity: Identity { name: "time", label: String::new(), path: format!("streams.{stream}.time") },
            query: self.optional(definition.time.as_ref(), Builder::query)?,
            max_delay_ms: get_millis(definition.max_delay, 10_000),
            max_ahead_ms: get_millis(definition.max_ahead, 300_000),
            idle_ms: get_millis(definition.idle, 60_000),
        })
    }
}
