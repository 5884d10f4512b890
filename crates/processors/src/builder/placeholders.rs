//! Compiles steps that have [placeholders](Node::with_placeholders), for a command that runs none of them.
//!
//! Such a command needs the stage's topics, and its keyed steps decide some of those. Where that decision depends on a
//! step that cannot be compiled, the missing variable is an error.

use std::ops::Range;

use catchment_bloblang::{self as bloblang, CompileError};
use catchment_config::{Diagnostic, Node, Shape, Text};

use super::keyed_steps::{Declarations, KeyPlacement};
use super::registry::Entry;
use super::{Builder, Built, Precompiled};
use crate::stateful::KeySource;
use crate::{Action, Context, Flow, Kind, MappingText, Message, Problem, Processor};

/// The steps that keep state, or read a table.
pub const KEYED_STEP_NAMES: &[&str] = &["aggregate", "cache", "dedupe", "join", "lookup", "with_state"];

/// The steps that always wait, and never assign the record's key.
const WAITING_STEP_NAMES: &[&str] =
    &["http", "rate_limit", "schema_registry_decode", "schema_registry_encode", "sql_insert", "sql_raw", "sql_select"];

/// The steps that never wait, and never assign the record's key.
const SYNCHRONOUS_STEP_NAMES: &[&str] = &["bounds_check", "compress", "decompress", "fail", "log", "metric"];

/// Valid as a mapping, as a query, as a template and within any of those.
const CONSTANT: &str = "1";

/// A step of which it is unknown whether it waits, or assigns the record's key.
pub(crate) struct UnknownStep {
    /// The index of the top-level step that is, or contains, this one.
    top_level_index: usize,
    pub cause: Diagnostic,
}

impl Declarations {
    pub(crate) fn add_unknown_step(&mut self, cause: Diagnostic) {
        self.unknown_steps.push(UnknownStep { top_level_index: self.top_level_count, cause });
    }

    /// Fails if an unknown step decides whether the stage has a repartition topic.
    pub(super) fn check_unknown_steps(&self) -> Result<(), Diagnostic> {
        let decides_repartition = |unknown: &&UnknownStep| {
            self.steps.iter().any(|step| match &step.placement {
                KeyPlacement::Operator(_) => step.top_level_index < unknown.top_level_index,
                KeyPlacement::Keyed { key, is_same_partition } => {
                    step.top_level_index >= unknown.top_level_index
                        && matches!(**key, KeySource::RecordKey)
                        && !is_same_partition
                }
            })
        };
        let Some(UnknownStep { cause, .. }) = self.unknown_steps.iter().find(decides_repartition) else {
            return Ok(());
        };
        Err(cause.clone().help("this command needs it, because the step decides which repartition topics exist"))
    }
}

/// Takes the position of a step that could not be compiled.
struct Uncompiled;

impl Processor for Uncompiled {
    fn process<'a>(&'a self, _: &mut Message<'a>, _: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let problem = Problem::new(Kind::Mapping, "the step was loaded without its variables, so it cannot run");
        Err(Problem { unrecoverable: true, ..problem })
    }
}

impl Builder<'_> {
    /// [`Self::build_step`], where `enabled` may have a placeholder, and then reads as true.
    pub(super) fn build_optional_step(&mut self, node: &Node, path: String) -> Result<Built, Diagnostic> {
        let find_placeholder = |key| node.entry(key).and_then(|(_, value)| value.find_placeholder());
        let count_stores = |declared: &Declarations| declared.steps.len() + declared.temporal_tables.len();
        let store_count = count_stores(&self.declarations);
        let is_keyed = KEYED_STEP_NAMES.iter().any(|name| node.entry(name).is_some());
        if let Some(missing) = find_placeholder("label").filter(|_| is_keyed) {
            return Err(missing);
        }
        let built = self.build_step(node, path)?;
        let Some(missing) = find_placeholder("enabled") else { return Ok(built) };
        if count_stores(&self.declarations) > store_count {
            return Err(missing);
        }
        if !self.uses.resources.is_empty() || !self.uses.imports.is_empty() {
            warn_of_unknown_revision(&missing);
        }
        if self.uses.waits || self.uses.assigns_key {
            self.declarations.add_unknown_step(missing);
        }
        Ok(built)
    }

    /// Builds the processor under `key`. If that allows placeholders, a missing variable or file is no error.
    pub(super) fn build_action(&mut self, entry: Entry, key: &Node, config: &Node) -> Result<Action, Diagnostic> {
        if let Some(processor) = key.attached::<Precompiled>() {
            return Ok(Action::waiting(Precompiled::clone(&processor)));
        }
        let error = match (entry.build)(config, self) {
            Err(error) if key.allows_placeholders() => error,
            result => return result,
        };
        let (name, missing) = (key.written(), config.find_placeholder());
        // A certificate is a file, and an empty variable is not a missing one.
        let has_connection_settings = WAITING_STEP_NAMES.contains(&name)
            && (has_variables(config) || ["tls", "dsn"].iter().any(|it| config.entry(it).is_some()));
        let cause = match missing {
            Some(missing) => missing,
            None if has_connection_settings => error,
            None => return Err(error),
        };
        let has_nested_steps = name == "resource"
            || matches!(config.shape(), Shape::List(_))
            || ["processors", "catch"].iter().any(|key| config.entry(key).is_some());
        if has_nested_steps || KEYED_STEP_NAMES.contains(&name) {
            return Err(cause);
        }
        if WAITING_STEP_NAMES.contains(&name) {
            self.waits();
            self.add_sql_files(config);
        } else if !SYNCHRONOUS_STEP_NAMES.contains(&name) {
            warn_of_unknown_revision(&cause);
            self.declarations.add_unknown_step(cause);
        }
        Ok(Action::new(Uncompiled))
    }

    /// The `init_files` of a SQL step, and the files that its `args_mapping` imports, are part of the stage's revision.
    fn add_sql_files(&mut self, node: &Node) {
        let init_files = node.entry("init_files").and_then(|(_, files)| files.parse::<Vec<Text>>().ok());
        for file in init_files.unwrap_or_default() {
            match catchment_config::read_text(&self.setting().directory.join(file.as_str())) {
                Ok(script) => self.depends_on(&script),
                Err(error) => warn_of_unknown_revision(&file.error(error.message)),
            }
        }
        if let Some(Ok(text)) = node.entry("args_mapping").map(|(_, value)| value.parse::<MappingText>()) {
            let compiled = self.query(&text);
            self.errors.keep(compiled);
        }
        let queries = node.entry("queries").and_then(|(_, queries)| queries.items().ok());
        queries.unwrap_or_default().iter().for_each(|query| self.add_sql_files(query));
    }

    /// Compiles Bloblang `text` with a number for each placeholder. If that fails, it compiles a constant instead.
    pub(super) fn compile_with_placeholders<T>(
        &mut self,
        text: &Text,
        options: bloblang::Options,
        compile: fn(&str, &bloblang::Options) -> Result<T, CompileError>,
    ) -> Result<T, CompileError> {
        let options = bloblang::Options { defer_env_and_files: text.allows_placeholders(), ..options };
        let Some(missing) = text.find_placeholder() else { return compile(text.as_str(), &options) };
        let (mut source, mut copied_length) = (String::new(), 0);
        for range in text.iter_placeholders() {
            source.extend([&text.as_str()[copied_length..range.start], CONSTANT]);
            copied_length = range.end;
        }
        source.push_str(&text.as_str()[copied_length..]);
        compile(&source, &options).or_else(|_| {
            if source.contains("import \"") || source.contains("from \"") {
                warn_of_unknown_revision(&missing);
            }
            self.declarations.add_unknown_step(missing);
            compile(CONSTANT, &options)
        })
    }

    /// A placeholder with no `=` before it on its line may stand for a statement of `mapping`, or the target of one.
    pub(super) fn check_placeholder_positions(&mut self, mapping: &Text) {
        let (mut scanned_length, mut is_in_value) = (0, false);
        let is_outside_value = |range: Range<usize>| {
            let before = &mapping.as_str()[scanned_length..range.start];
            is_in_value = before.rfind(['\n', '=']).map_or(is_in_value, |index| before[index..].starts_with('='));
            scanned_length = range.end;
            !is_in_value
        };
        if mapping.iter_placeholders().any(is_outside_value) {
            mapping.find_placeholder().into_iter().for_each(|missing| self.declarations.add_unknown_step(missing));
        }
    }
}

fn has_variables(node: &Node) -> bool {
    match node.shape() {
        Shape::List(items) => items.iter().any(has_variables),
        Shape::Map(entries) => entries.iter().any(|(_, value)| has_variables(value)),
        Shape::Null | Shape::Scalar(_) => node.text().is_ok_and(|text| text.variables().next().is_some()),
    }
}

/// A stage's revision includes the files and resources that its steps use.
fn warn_of_unknown_revision(Diagnostic { message, span, .. }: &Diagnostic) {
    let location = span.as_ref().map_or_default(|span| format!("{span}: "));
    tracing::warn!("{location}{message}, so the revision of its stage may be wrong");
}
