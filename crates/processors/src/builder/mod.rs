//! Compiles steps from the file, and checks their positions.
//!
//! Compilation is recursive: the builder looks up a processor in the registry, and that processor's config compiles its
//! nested steps and resources with the builder.

mod config;
mod expressions;
mod keyed_steps;
mod keys;
mod placeholders;
mod precompiled;
mod registry;
mod resources;
mod side_effects;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use catchment_config::{Diagnostic, Diagnostics, Node, Shape, Span};

pub use self::config::Config;
pub(crate) use self::keyed_steps::{Declarations, KeyPlacement};
pub use self::placeholders::KEYED_STEP_NAMES;
pub(crate) use self::precompiled::Precompiled;
pub use self::registry::Registry;
use self::resources::Resource;
use crate::credentials::CredentialKeys;
use crate::observe::Watched;
use crate::options::{StepOptions, Timed, Undoable};
use crate::stage_info::Identity;
use crate::step::{Body, Step, Takes};
use crate::{Action, Shared, StepList, Steps};

/// How deep steps may nest, through resources too.
const MAX_NESTING: usize = 32;

/// What all the steps of a topology are compiled with.
#[derive(Clone, Copy)]
pub struct Setting<'c> {
    pub topology: &'c str,
    /// Where relative paths start from.
    pub directory: &'c Path,
    pub registry: &'c Registry,
    /// Where processors register their own metrics.
    pub metrics: &'c prometheus::Registry,
    pub shared: &'c Shared,
}

/// What some steps use and do, with all that is nested in them.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    /// The definitions of the resources, by label as written.
    pub resources: BTreeMap<String, Node>,
    /// The text of each file that is read.
    pub imports: BTreeSet<Arc<str>>,
    /// The names of the tables that are looked up.
    pub tables: BTreeSet<String>,
    /// Whether a step sends records to the partition of a computed key.
    pub repartitions_by_computed_key: bool,
    /// Whether a mapping may change the record's key.
    pub assigns_key: bool,
    /// Whether a mapping assigns a field of the record.
    pub(crate) assigns_fields: bool,
    /// Whether a check, or a mapping that may drop the record, reads a change's operation or table.
    pub(crate) selects_changes: bool,
    pub(crate) waits: bool,
    calls_for_effect: bool,
    /// How many inputs must run at once for the steps' batches to fill.
    pub(crate) concurrency: usize,
    /// Metadata keys that are never written as headers.
    pub(crate) hidden: BTreeSet<String>,
    pub(crate) credentials: CredentialKeys,
    /// The first place that reads a failure and has no catch around it yet.
    pub(crate) reads_failure: Option<Span>,
    /// The first place that joins records, with no step before it that makes several of one.
    pub(crate) joins: Option<Span>,
    splits: bool,
    has_undo: bool,
    nesting: usize,
}

impl Uses {
    pub(crate) fn add(&mut self, other: Self) {
        self.resources.extend(other.resources);
        self.imports.extend(other.imports);
        self.tables.extend(other.tables);
        self.assigns_key |= other.assigns_key;
        self.assigns_fields |= other.assigns_fields;
        self.selects_changes |= other.selects_changes;
        self.waits |= other.waits;
        self.calls_for_effect |= other.calls_for_effect;
        self.concurrency = self.concurrency.max(other.concurrency);
        self.hidden.extend(other.hidden);
        self.credentials.extend(other.credentials);
        self.reads_failure = self.reads_failure.take().or(other.reads_failure);
        self.joins = self.joins.take().or(other.joins.filter(|_| !self.splits));
        self.splits |= other.splits;
        self.has_undo |= other.has_undo;
        self.nesting = self.nesting.max(other.nesting);
    }
}

/// What came of one item of a list.
#[derive(Clone)]
pub(crate) enum Built {
    Step(Arc<Step>),
    Disabled,
    /// Its mistake has been reported.
    Broken,
}

/// What a [`Config`] compiles its mappings and its steps with.
///
/// A resource is built once for all stages, so a step learns its stage only as it runs.
pub struct Builder<'c> {
    setting: Setting<'c>,
    resources: BTreeMap<String, Resource>,
    /// The place of the processor that is being built.
    pub(crate) path: String,
    /// The step that is being built, with the span of its processor's key.
    pub(crate) current_step: Option<(Identity, Span)>,
    pub(crate) declarations: Declarations,
    pub(crate) depth: usize,
    pub(crate) uses: Uses,
    pub(crate) errors: Diagnostics,
}

impl<'c> Builder<'c> {
    pub(crate) fn new(setting: Setting<'c>, resources: &StepList) -> Self {
        let (path, uses, errors, current_step, declarations) = Default::default();
        let mut builder =
            Self { setting, resources: BTreeMap::new(), path, current_step, declarations, depth: 0, uses, errors };
        builder.build_resources(resources);
        builder
    }

    pub fn setting(&self) -> Setting<'c> {
        self.setting
    }

    /// Declares that the step awaits something of its own, such as a timer.
    pub fn waits(&mut self) {
        self.uses.waits = true;
    }

    /// Declares that the step may make several records of one, which `archive` can then join.
    pub fn splits(&mut self) {
        self.uses.splits = true;
    }

    /// Declares that the step may change the record's key.
    pub fn declare_key_assignment(&mut self) {
        self.uses.assigns_key = true;
    }

    /// The topics that the stage reads as `stream`.
    pub fn list_input_topics(&self, stream: &str) -> Vec<String> {
        let inputs = self.declarations.wiring.iter().flat_map(|wiring| &wiring.inputs);
        inputs.filter(|input| input.stream == stream).map(|input| input.topic.clone()).collect()
    }

    /// Keeps a metadata key out of the headers that the stage writes.
    pub fn hide_metadata(&mut self, key: &str) {
        self.uses.hidden.insert(key.to_owned());
    }

    /// Counts a file's text as part of the stage's definition.
    pub fn depends_on(&mut self, text: &str) {
        self.uses.imports.insert(text.into());
    }

    /// Compiles the list under `key`, which is empty where the processor is itself the list. Mistakes in it are noted.
    pub fn steps(&mut self, list: &StepList, key: &str) -> Steps {
        let path = if key.is_empty() { self.path.clone() } else { format!("{}.{key}", self.path) };
        let (mut steps, mut before) = (Vec::new(), None);
        for (index, node) in list.0.iter().enumerate() {
            let built = self.step(node, format!("{path}.{index}"));
            if let Built::Step(step) = &built {
                if step.action.takes == Takes::Failed {
                    self.errors.keep(check_catch(node, before.as_ref()));
                }
                steps.push(Arc::clone(step));
                self.declarations.top_level_count += usize::from(self.depth == 0);
            }
            before = Some(built);
        }
        Steps::new(steps)
    }

    /// Compiles steps that run after a failure, and so may ask about it.
    pub(crate) fn handler_steps(&mut self, list: &StepList, key: &str) -> Steps {
        let outside = self.uses.reads_failure.take();
        let steps = self.steps(list, key);
        self.uses.reads_failure = outside;
        steps
    }

    pub(crate) fn step(&mut self, node: &Node, path: String) -> Built {
        let outer = (mem::take(&mut self.uses), mem::take(&mut self.path));
        self.depth += 1;
        let built = self.build_optional_step(node, path);
        self.depth -= 1;
        let own = mem::take(&mut self.uses);
        (self.uses, self.path) = outer;
        self.declarations.has_assigned_key |= own.assigns_key;
        self.uses.add(Uses { nesting: own.nesting + 1, ..own });
        self.errors.keep(built).unwrap_or(Built::Broken)
    }

    fn build_step(&mut self, node: &Node, path: String) -> Result<Built, Diagnostic> {
        let (key, config) = self.processor_of(node)?;
        let (name, entry) = self.setting.registry.find(key)?;
        let options: StepOptions = node.parse()?;
        if options.enabled == Some(false) {
            return Ok(Built::Disabled);
        }
        self.check_nesting(node)?;
        self.path = format!("{path}.{name}");
        let label = options.label.map(|label| label.as_str().to_owned()).unwrap_or_default();
        let identity = Identity { name, label, path };
        self.current_step = Some((identity.clone(), key.span().clone()));
        let mut action = self.build_action(entry, key, config).map_err(|error| error.or_at(key.span()))?;
        self.check_nesting(node)?;
        self.uses.waits |= action.waits;
        action.waits = self.uses.waits;
        let calls_for_effect = side_effects::calls_for_effect(name, config, self.uses.calls_for_effect);
        self.uses.calls_for_effect = calls_for_effect;

        let (takes, waits, description) = (action.takes, action.waits, action.description.take());
        let wrapped = |action| Step {
            identity: identity.clone(),
            action: Action { waits, calls_for_effect, description: description.clone(), ..action },
        };
        let mut step = wrapped(action);
        if let Some(timeout) = options.timeout {
            if timeout.value.0.is_zero() {
                return Err(
                    Diagnostic::at(&timeout.span, "no step can finish in no time").help("for no limit, remove it")
                );
            }
            step = wrapped(Action::block(Timed { step, limit: timeout.value.0 }, takes));
        }
        if let Some(undo) = &options.undo {
            self.path.clone_from(&identity.path);
            self.uses.has_undo = false;
            let undo = self.handler_steps(undo, "undo");
            if mem::replace(&mut self.uses.has_undo, true) {
                return Err(node.error("a step of this `undo` has an `undo` of its own, which could never run"));
            }
            step = wrapped(Action::block(Undoable { step, undo }, takes));
        }
        Ok(Built::Step(match &step.action.body {
            // A resource then costs nothing as it runs.
            Body::List(list)
                if name == "resource"
                    && let Some(only) = list.only() =>
            {
                Arc::clone(only)
            }
            _ if let Some(observer) = self.setting.registry.observer.clone() => {
                Arc::new(wrapped(Action::block(Watched { step, observer }, takes)))
            }
            _ => Arc::new(step),
        }))
    }

    fn check_nesting(&mut self, node: &Node) -> Result<(), Diagnostic> {
        if self.depth + self.uses.nesting <= MAX_NESTING {
            return Ok(());
        }
        self.uses.nesting = 0;
        Err(node.error(format!("steps nest deeper here than the limit of {MAX_NESTING}")))
    }

    /// The one key of a step that names its processor, and the value under it.
    fn processor_of<'n>(&self, node: &'n Node) -> Result<&'n (Node, Node), Diagnostic> {
        let example = "a step looks like `- mapping: root = this`";
        let Shape::Map(entries) = node.shape() else { return Err(node.mismatch("a step").help(example)) };
        let mut others = entries.iter().filter(|(key, _)| !StepOptions::KEYS.contains(&key.written()));
        let first = others.next().ok_or_else(|| node.error("this step names no processor").help(example))?;
        let Some((second, _)) = others.next() else { return Ok(first) };
        let (name, _) = self.setting.registry.find(&first.0)?;
        let key = second.written();
        Err(if self.setting.registry.entries.contains_key(key) {
            second.error(format!("this step is already a `{name}`")).help(format!("start a new step with `- {key}:`"))
        } else {
            let indent = || format!("if it is a key of `{name}`, indent it further");
            let help = catchment_config::did_you_mean(key, StepOptions::KEYS).unwrap_or_else(indent);
            second.error(format!("unknown key {key:?} in a step")).help(help)
        })
    }
}

fn check_catch(node: &Node, before: Option<&Built>) -> Result<(), Diagnostic> {
    let (problem, help) = match before {
        None => ("has no step before it", "put it after the steps that may fail, in the same list"),
        Some(Built::Disabled) => ("follows a step that is disabled", "disable both, or neither"),
        Some(Built::Step(step)) if step.action.takes == Takes::Failed => {
            ("follows another catch", "join the two; to guard the steps of a catch, put a `try_catch` inside it")
        }
        Some(_) => return Ok(()),
    };
    Err(node.error(format!("this catch {problem}")).help(help))
}
