//! Compiles whole stages and collectors.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use catchment_config::{Diagnostic, Diagnostics, Node};
use catchment_dead_letter::Convention;
use catchment_envelope::Collector;

use crate::builder::Declarations;
use crate::expression::MappingBody;
use crate::fit::{StreamSchema, StreamSchemas};
use crate::formats::StageFormats;
use crate::pipeline::CompiledRoute;
use crate::stage_info::{Identity, StageInfo};
use crate::stateful::{StageWiring, TimeDefinition, TimePolicy};
use crate::step::Step;
use crate::steps::DeadLetterInputs;
use crate::steps::{Collect, Map, ReadTableRow};
use crate::{
    Action, Allowed, Builder, Config, MappingText, Pipeline, Setting, SourceFilter, StepList, Steps, Table,
    TemplateText, Tombstones, TopicSelector, Uses, deletes,
};

/// A stage as the file has it.
pub struct StageDefinition<'d> {
    pub name: &'d str,
    pub steps: &'d StepList,
    /// The first that matches is taken. With none, the stage writes no stream.
    pub routes: Vec<Route>,
    pub tombstones: Tombstones,
    pub filter: SourceFilter,
    pub wiring: StageWiring,
}

#[derive(Default)]
pub struct Route {
    /// `None` matches every record.
    pub check: Option<MappingText>,
    /// An index into the stage's outputs.
    pub output: usize,
    /// The topic of that output. It is empty where the stream is computed.
    pub constant_topic: String,
    /// The stream's name where it depends on the record, and which names it may give.
    pub computed: Option<(TemplateText, Arc<dyn Allowed>)>,
    /// Whether a record that takes it also tries the later routes.
    pub continues: bool,
}

/// Compiles the stages of one topology. What it gives is fit to run only if [`Self::finish`] finds no mistake.
pub struct Compiler<'c>(Builder<'c>, BTreeMap<String, StreamSchema>);

impl<'c> Compiler<'c> {
    pub fn new(setting: Setting<'c>, resources: &StepList) -> Self {
        Self(Builder::new(setting, resources), BTreeMap::new())
    }

    /// Compiles the `schema` of a stream, for [`Self::enforce_schemas`].
    pub fn declare_schema(&mut self, stream: &str, schema: &Node) {
        let compiled = StreamSchema::compile(stream, schema, &self.0);
        self.1.extend(self.0.errors.keep(compiled).map(|schema| (stream.to_owned(), schema)));
    }

    /// Makes a pipeline check what it reads, given as streams with their topics, and the streams that it writes.
    pub fn enforce_schemas<'s>(
        &self,
        (pipeline, uses): (&mut Pipeline, &mut Uses),
        inputs: impl Iterator<Item = (&'s str, TopicSelector)>,
        outputs: impl Iterator<Item = &'s str>,
    ) {
        let mut find = |stream: &str| {
            let schema = self.1.get(stream)?;
            uses.imports.insert(schema.text().into());
            Some(schema.clone())
        };
        pipeline.schemas = StreamSchemas {
            inputs: inputs.filter_map(|(stream, topics)| Some((topics, find(stream)?))).collect(),
            outputs: (0..).zip(outputs).filter_map(|(index, stream)| Some((index, find(stream)?))).collect(),
        };
    }

    /// Makes a pipeline decode what it reads, and encode what it writes.
    pub fn apply_formats(&self, (pipeline, uses): (&mut Pipeline, &mut Uses), mut formats: StageFormats) {
        let streams = formats.iter_inputs().chain(formats.iter_outputs());
        uses.imports.extend(streams.flat_map(|format| format.revision_inputs.iter().cloned()));
        (formats.assigns_fields, formats.assigns_key) = (uses.assigns_fields, uses.assigns_key);
        pipeline.formats = formats;
    }

    pub fn stage(&mut self, stage: StageDefinition<'_>) -> (Pipeline, Uses) {
        let builder = &mut self.0;
        let path = format!("stages.{}", stage.name);
        builder.path.clone_from(&path);
        builder.declarations = Declarations { wiring: Some(stage.wiring), ..Declarations::default() };
        let steps = builder.steps(stage.steps, "processors");
        let dataflow = builder.build_dataflow(&steps);
        let (dataflow, has_computed_key) = builder.errors.keep(dataflow).unwrap_or_default();
        builder.uses.repartitions_by_computed_key = has_computed_key;
        let mut routes = Vec::new();
        let is_sink = stage.routes.is_empty();
        let definitions = stage.routes.into_iter().chain(is_sink.then(Route::default));
        for (index, Route { check, output, constant_topic, computed, continues }) in definitions.enumerate() {
            let check = check.map(|check| builder.query(&check)).and_then(|check| builder.errors.keep(check));
            let computed = computed.map(|(name, allowed)| Ok((builder.template(&name)?, allowed)));
            let computed = computed.and_then(|computed| builder.errors.keep(computed));
            routes.push(CompiledRoute {
                identity: identity("route", format!("{path}.to.{index}")),
                check,
                output,
                constant_topic,
                computed,
                continues,
            });
        }
        let uses = mem::take(&mut builder.uses);
        builder.errors.keep(check_no_failure_is_read(&uses));
        builder.errors.keep(check_joins(&uses));
        let (output, hidden_keys) = (identity("route", format!("{path}.to")), uses.hidden.iter().cloned().collect());
        let pipeline = Pipeline {
            stage: StageInfo {
                skips_steps_for_tombstones: stage.tombstones != Tombstones::Process
                    && !is_sink
                    && !uses.assigns_key
                    && !uses.selects_changes
                    && dataflow.is_none()
                    && routes.iter().all(|route| route.check.is_none() && route.computed.is_none()),
                guards_deletes: stage.tombstones != Tombstones::Process && uses.hidden.contains(deletes::OPERATION_KEY),
                credentials: uses.credentials.clone().resolve_dependencies(),
                ..StageInfo::new(builder.setting().topology, stage.name, output, hidden_keys)
            },
            filter: stage.filter,
            tombstones: stage.tombstones,
            tombstone_steps: steps.select_for_passing_tombstones(),
            steps,
            dataflow,
            fans_out: routes.iter().any(|route| route.continues),
            routes,
            waits: uses.waits,
            concurrency: uses.concurrency,
            replies: false,
            schemas: StreamSchemas::default(),
            formats: StageFormats::default(),
        };
        (pipeline, uses)
    }

    /// Prepares a collector to read the dead-letter `topics`, whose values it then decodes itself.
    pub fn dead_letters(
        &mut self,
        topics: Vec<String>,
        convention: Option<&MappingText>,
        formats: &mut StageFormats,
    ) -> Result<(DeadLetterInputs, Uses), Diagnostic> {
        let mapping = convention.map(|text| self.0.query(text)).transpose();
        let uses = mem::take(&mut self.0.uses);
        check_no_failure_is_read(&uses)?;
        let convention = match mapping?.map(|mapping| mapping.body) {
            Some(MappingBody::Bloblang(mapping)) => Convention::from_mapping(mapping),
            _ => Convention::default(),
        };
        let formats = topics.into_iter().map(|topic| (formats.defer_decoding(&topic), topic));
        let formats = formats.map(|(format, topic)| (topic, format)).collect();
        Ok((DeadLetterInputs { convention, formats }, uses))
    }

    pub fn collector(
        &mut self,
        name: &str,
        collector: Collector,
        dead_letters: Option<DeadLetterInputs>,
        filter: SourceFilter,
    ) -> Pipeline {
        let identity = identity("collector", format!("collectors.{name}"));
        // The fault of a tombstone has a value, so a tombstone here is junk, which the step faults.
        Pipeline {
            filter,
            tombstones: Tombstones::Process,
            ..self.one_step(name, identity, Action::new(Collect { collector, dead_letters }))
        }
    }

    /// Compiles the pipeline whose outputs are for [`Table::apply_update`]. `stream` is the name and the event time of
    /// the stream that `table` is from, and the policy of that is returned too.
    pub fn table(
        &mut self,
        table: &Arc<Table>,
        key: Option<&MappingText>,
        row: Option<&MappingText>,
        stream: Option<(&str, &TimeDefinition)>,
    ) -> Result<(Pipeline, Uses, Option<Arc<TimePolicy>>), Diagnostic> {
        let key = self.0.compile_key_query(key).map(|(key, _)| key);
        let row = row.map(|row| self.0.query(row)).transpose();
        let time_policy = stream.map(|(name, time)| self.0.compile_time_policy(name, time)).transpose();
        let uses = mem::take(&mut self.0.uses);
        let (key, row, time_policy) = (key?, row?, time_policy?.map(Arc::new));
        let step = ReadTableRow { table: Arc::clone(table), key, row, time_policy: time_policy.clone() };
        let pipeline =
            self.one_step(&table.name, identity("table", format!("tables.{}", table.name)), Action::each(step));
        Ok((Pipeline { tombstones: Tombstones::Process, ..pipeline }, uses, time_policy))
    }

    /// Compiles the mapping that makes a stage's records, and adds the files that it imports to `uses`.
    pub fn generator(&mut self, stage: &str, mapping: MappingText, uses: &mut Uses) -> Result<Pipeline, Diagnostic> {
        let action = Map(mapping).build(&mut self.0);
        let own = mem::take(&mut self.0.uses);
        check_no_failure_is_read(&own)?;
        uses.imports.extend(own.imports);
        Ok(self.one_step(stage, identity("generate", format!("stages.{stage}.from.generate")), action?))
    }

    fn one_step(&self, stage: &str, identity: Identity, action: Action) -> Pipeline {
        Pipeline {
            stage: StageInfo::new(self.0.setting().topology, stage, identity.clone(), Vec::new()),
            filter: SourceFilter::default(),
            tombstones: Tombstones::default(),
            steps: Steps::new(vec![Arc::new(Step { identity: identity.clone(), action })]),
            tombstone_steps: Steps::default(),
            dataflow: None,
            routes: vec![CompiledRoute {
                identity,
                check: None,
                output: 0,
                constant_topic: String::new(),
                computed: None,
                continues: false,
            }],
            fans_out: false,
            waits: false,
            concurrency: 0,
            replies: false,
            schemas: StreamSchemas::default(),
            formats: StageFormats::default(),
        }
    }

    /// The mistakes found in all that was compiled.
    pub fn finish(self) -> Diagnostics {
        self.0.errors
    }
}

fn check_no_failure_is_read(uses: &Uses) -> Result<(), Diagnostic> {
    let Some(span) = &uses.reads_failure else { return Ok(()) };
    Err(Diagnostic::at(span, "this asks about a failure outside any catch, where there never is one")
        .help("a failed record skips to the next catch: move this into a `catch`, or read @error after a `try_catch`"))
}

fn check_joins(uses: &Uses) -> Result<(), Diagnostic> {
    let Some(span) = &uses.joins else { return Ok(()) };
    Err(Diagnostic::at(span, "`archive` cannot join separate inputs, since each settles alone")
        .help("put it after an `unarchive`; to wrap one record, use `mapping: root = [this]`"))
}

fn identity(name: &'static str, path: String) -> Identity {
    Identity { name, label: String::new(), path }
}
