//! The processors that a topology may use.

use std::collections::BTreeMap;
use std::sync::Arc;

use catchment_config::{Diagnostic, Node, Span, did_you_mean};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::options::StepOptions;
use crate::{Action, Builder, Config, Observer, missing};

/// The processors that a topology may use, by name. The default has the built-in ones.
#[derive(Clone)]
pub struct Registry {
    pub(crate) entries: BTreeMap<&'static str, Entry>,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) variables: BTreeMap<String, String>,
    allow_env_and_files: bool,
    /// A span in each text whose mappings may not read files or the environment.
    restricted_spans: Vec<Span>,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub build: fn(&Node, &mut Builder<'_>) -> Result<Action, Diagnostic>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self {
            entries: BTreeMap::new(),
            observer: None,
            variables: BTreeMap::new(),
            allow_env_and_files: true,
            restricted_spans: Vec::new(),
        }
    }

    /// Adds a processor, in place of any that has its name.
    ///
    /// # Panics
    ///
    /// If the name is a key that every step has, such as `label`.
    #[must_use]
    pub fn with<C: Config>(mut self, name: &'static str) -> Self {
        assert!(!StepOptions::KEYS.contains(&name), "{name:?} is a key of every step, and cannot name a processor");
        let build = |node: &Node, builder: &mut Builder<'_>| {
            node.register_secrets_except(C::STREAM_KEYS);
            node.refuse_keys(C::REFUSED_KEYS)?;
            node.parse::<C>()?.build(builder)
        };
        self.entries.insert(name, Entry { build, schema: C::json_schema });
        self
    }

    /// Lets `observer` watch every step that is compiled with this.
    #[must_use]
    pub fn observed(self, observer: Arc<dyn Observer>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Gives `env()` these variables, over those of the process.
    #[must_use]
    pub fn with_variables(self, variables: BTreeMap<String, String>) -> Self {
        Self { variables, ..self }
    }

    /// The names of the processors.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.entries.keys().copied()
    }

    /// Refuses mappings that read files or the environment.
    #[must_use]
    pub fn without_env_and_files(self) -> Self {
        Self { allow_env_and_files: false, ..self }
    }

    /// [`Self::without_env_and_files`] for only the mappings that were parsed from the same text as one of `spans`.
    #[must_use]
    pub fn without_env_and_files_in(self, spans: Vec<Span>) -> Self {
        Self { restricted_spans: spans, ..self }
    }

    pub(crate) fn allows_env_and_files(&self, span: &Span) -> bool {
        self.allow_env_and_files && !self.restricted_spans.iter().any(|restricted| restricted.is_in_same_text(span))
    }

    pub(crate) fn find(&self, key: &Node) -> Result<(&'static str, Entry), Diagnostic> {
        let name = key.written();
        if let Some((name, entry)) = self.entries.get_key_value(name) {
            return Ok((name, *entry));
        }
        if let Some(help) = missing::advice(name) {
            return Err(key.error(format!("there is no {name:?} processor here")).help(help));
        }
        let near = did_you_mean(name, self.entries.keys().chain(StepOptions::KEYS));
        let all = || format!("the processors are: {}", self.entries.keys().copied().collect::<Vec<_>>().join(", "));
        Err(key.error(format!("unknown processor {name:?}")).help(near.unwrap_or_else(all)))
    }

    /// Defines `Step`, to which the JSON Schema of every [`StepList`](crate::StepList) refers.
    pub fn define_step(&self, generator: &mut SchemaGenerator) {
        let mut step = StepOptions::json_schema(generator);
        for (name, entry) in &self.entries {
            step.ensure_object()["properties"][*name] = (entry.schema)(generator).into();
        }
        let one_processor: Vec<_> = self.entries.keys().map(|name| json_schema!({ "required": [name] })).collect();
        step.insert("description".into(), "One processor, with the keys that any step may have.".into());
        step.insert("oneOf".into(), one_processor.into());
        step.insert("additionalProperties".into(), false.into());
        generator.definitions_mut().insert("Step".into(), step.into());
    }
}
