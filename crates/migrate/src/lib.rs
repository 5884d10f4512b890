//! Converts a Redpanda Connect config with a Kafka input to a YAML topology.
//!
//! The topology is built as a tree whose nodes keep their spans in the config, and is compiled. Each part that does not
//! compile is then replaced with a stub, so this crate needs no list of what each processor accepts.
//!
//! This crate must not know brokers or actors, and never reads the value of an environment variable.

mod cluster;
mod context;
mod delivery;
mod document;
mod fields;
mod input;
mod output;
mod steps;
mod template;
mod topic_pattern;
mod variables;
mod yaml;

use std::path::Path;

use catchment_config::{Diagnostic, Node, Span};
use catchment_plan::LoadOptions;
use catchment_processors::Registry;

use crate::context::{Context, Rejections};
pub use crate::context::{Note, Severity};
use crate::variables::SourceConfig;

/// The compiler reports some errors only after others are fixed, so it runs up to this many times.
const MAX_COMPILE_ROUNDS: usize = 100;

/// A converted config.
pub struct Conversion {
    /// The topology, as YAML.
    pub topology: String,
    /// What was not carried over exactly, by line.
    pub notes: Vec<Note>,
}

/// Converts `text`, the config at `path`, to the topology `name`. Relative paths start from the directory of `path`.
///
/// Fails if `text` is not YAML or has no Kafka input.
pub fn convert_config(path: &Path, text: &str, name: &str, registry: &Registry) -> Result<Conversion, Diagnostic> {
    let mut source = SourceConfig::parse(path, text)?;
    let registry = registry.clone().with_variables(source.list_env_placeholders());
    let mut rejections = Rejections::new();
    let mut round_count = 0;
    loop {
        round_count += 1;
        let environment = |variable: &str| source.get_placeholder(variable);
        let root = source.substitute(&environment);
        let mut context = Context::new(&root, name, &environment, &rejections);
        let document = document::convert_document(&mut context)?;
        let metrics = &prometheus::Registry::new();
        let options = LoadOptions { environment: &environment, registry: &registry, metrics, brokers_overridden: true };
        let errors = list_errors(&document, path, &options);
        let mut notes = context.notes;

        let find_span = |error: &Diagnostic| error.span.clone().filter(|span| span.is_in_same_text(root.span()));
        let spans: Vec<Option<Span>> = errors.iter().map(find_span).collect();
        let mut is_changed = source.advance_placeholders(spans.iter().flatten());
        let is_placeholder_changed = is_changed;
        for (error, span) in errors.iter().zip(spans) {
            let line = span.as_ref().map_or(1, Span::get_line_number);
            let reason = error.help.iter().fold(error.message.clone(), |message, help| format!("{message}; {help}"));
            let (severity, message) = match span {
                Some(span) if source.has_placeholder(&span) => {
                    (Severity::Changed, format!("run `catchment check` with this line's variables set: {reason}"))
                }
                Some(span) => {
                    // An empty span is just after the text that it is about.
                    let range = span.get_range();
                    let offset = range.start.saturating_sub(usize::from(range.is_empty()));
                    if !is_placeholder_changed && !rejections.contains_key(&offset) {
                        rejections.insert(offset, (line, reason.clone()));
                        is_changed = true;
                    }
                    (Severity::Unsupported, format!("the topology does not load: {reason}"))
                }
                None => {
                    let file_span = error.span.as_ref().filter(|span| !span.get_range().is_empty());
                    let location = file_span.map(|span| format!("{span}: ")).unwrap_or_default();
                    (Severity::Unsupported, format!("the topology does not load: {location}{reason}"))
                }
            };
            notes.push(Note { severity, line, message });
        }
        if !is_changed || round_count == MAX_COMPILE_ROUNDS {
            notes.sort();
            notes.dedup();
            return Ok(Conversion { topology: yaml::render_document(&document), notes });
        }
    }
}

fn list_errors(document: &Node, path: &Path, options: &LoadOptions<'_>) -> Vec<Diagnostic> {
    match catchment_topology::parse_definition(document) {
        Ok(definition) => match catchment_plan::compile(definition, path, options) {
            Ok(_) => Vec::new(),
            Err(errors) => errors.iter().cloned().collect(),
        },
        Err(error) => vec![error],
    }
}
