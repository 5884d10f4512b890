//! Runs a stage on one fault's original, with some of its steps edited, as a dry run does.
//!
//! The author of an edit may not have access to the node's machine. So edited text reads no file and no variable.

mod recorder;
mod secrets;
mod steps;
mod yaml;

use std::sync::Arc;

use catchment_config::{Diagnostic, Diagnostics, Span};
use catchment_formats::DecodedRecord;
use catchment_loader::TopologyFile;
use catchment_plan::{LoadOptions, LogicalPlan, Stage};
use catchment_processors::{Arena, Outcome, Output};
use catchment_record::{Header, Input, Record, now_ms};
use catchment_task::{LocalDriver, OutputValidator, SettledRecord, TopicLookupError};
use catchment_triage::load_table;
use serde_json::{Value, json};

use self::recorder::{Recording, StepRecorder, describe_failure};
use self::secrets::SecretGuard;
use self::steps::StageSteps;
pub use self::steps::{StepEdit, StepText};
use crate::host::Host;
use crate::records::describe_record;
use crate::response::ApiError;

const MAX_SHOWN_OUTPUTS: usize = 5;

fn get_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn read_file(host: &Host) -> Result<TopologyFile, ApiError> {
    host.check_file().map_err(ApiError::conflict)?;
    TopologyFile::read(&host.file, &get_variable).map_err(ApiError::conflict)
}

/// The steps of `stage` as the file has them now. A collector has none, and neither has a stage in SQL.
pub fn list_steps(host: &Host, stage: &str) -> Result<Vec<StepText>, ApiError> {
    Ok(match read_file(host)? {
        TopologyFile::Yaml(root) => StageSteps::new(&root, stage, &host.registry).list_texts(),
        TopologyFile::Sql(_) => Vec::new(),
    })
}

/// Quotes only edited text. An edit can cause an error in a step whose config is hidden, by moving that step.
fn describe_errors(errors: &Diagnostics, edited_spans: &[Span]) -> ApiError {
    let mut shown = Diagnostics::default();
    for error in errors.iter().cloned() {
        shown.push(match &error.span {
            Some(span) if !edited_spans.iter().any(|edited| edited.is_in_same_text(span)) => {
                Diagnostic { message: format!("{span}: {}", error.message), span: None, ..error }
            }
            _ => error,
        });
    }
    ApiError::bad_request(shown)
}

/// The topology file with its edits, compiled so that each step is recorded.
pub struct EditedTopology {
    plan: LogicalPlan,
    recorder: Arc<StepRecorder>,
}

impl EditedTopology {
    pub fn compile(host: &Host, stage: &str, edits: &[StepEdit]) -> Result<Self, ApiError> {
        let (definition, edited_spans): (_, Vec<Span>) = match read_file(host)? {
            TopologyFile::Yaml(root) => {
                let (root, spans) = StageSteps::new(&root, stage, &host.registry).apply_edits(edits)?;
                let definition = catchment_topology::parse_definition(&root);
                (definition.map_err(|error| describe_errors(&error.into(), &spans))?, spans)
            }
            TopologyFile::Sql(definition) if edits.is_empty() => (*definition, Vec::new()),
            TopologyFile::Sql(_) => return Err(Diagnostic::new("a stage in SQL has no steps to edit").into()),
        };
        let recorder = Arc::new(StepRecorder::new(edits.iter().map(|edit| edit.path.clone()).collect()));
        let options = LoadOptions {
            environment: &get_variable,
            registry: &host.registry.clone().observed(recorder.clone()).without_env_and_files_in(edited_spans.clone()),
            metrics: &prometheus::Registry::new(),
            brokers_overridden: true,
        };
        let plan = catchment_plan::compile(definition, &host.file, &options);
        let plan = plan.map_err(|errors| describe_errors(&errors, &edited_spans))?;
        plan.schema_cache.share_registry_of(&host.get_deployment().topology.schema_cache);
        Ok(Self { plan, recorder })
    }

    /// Returns the record after each step, and the outcome. Blocks on the broker and on the schema registry.
    pub fn trace_input(self, host: &Host, stage: &str, input: &Input<'_>) -> Result<Value, ApiError> {
        let (stage, broker, arena) = (self.plan.stage(stage)?, &*host.broker, Arena::new());
        for table in self.plan.tables.iter().filter(|table| stage.tables.contains(&table.rows.name)) {
            load_table(table, broker).map_err(ApiError::unavailable)?;
        }
        let formats = stage.pipeline.get_formats();
        formats.bind_outputs_locally().map_err(ApiError::unavailable)?;
        formats.fetch_schemas_of(input, arena.bump()).map_err(ApiError::unavailable)?;
        let topics = stage.outputs.iter().map_while(|output| broker.describe_topic(&output.topic).transpose());
        let find_topic = |name: &str| broker.describe_topic(name).map_err(|error| TopicLookupError(error.to_string()));
        let validator = OutputValidator::new(stage, topics.collect::<Result<_, _>>()?, now_ms(), find_topic);

        let mut result = TraceResult::default();
        let mut add_outcome = |settled: &SettledRecord<'_>| {
            self.recorder.with_guard(|guard| result.add_outcome(stage, settled.outcome, guard));
        };
        let replayed =
            futures_executor::block_on(LocalDriver::for_dry_run(stage, validator).replay(input, &mut add_outcome));
        let Recording { steps, omitted_step_count, .. } = self.recorder.take_recording()?;
        replayed.map_err(ApiError::conflict)?;
        Ok(json!({
            "outcome": result.get_outcome_name(), "failure": result.failure,
            "outputs": result.outputs, "output_count": result.output_count,
            "steps": steps, "omitted_step_count": omitted_step_count,
            "has_state": !stage.get_keyed_steps().is_empty(),
        }))
    }
}

/// The outcomes of all segments of a stage, for one input.
#[derive(Default)]
struct TraceResult {
    /// The first one.
    failure: Option<Value>,
    is_untested: bool,
    is_dropped: bool,
    outputs: Vec<Value>,
    output_count: usize,
}

impl TraceResult {
    fn add_outcome(&mut self, stage: &Stage, outcome: &Outcome<'_>, guard: &SecretGuard) {
        match outcome {
            Outcome::Faulted(_) if self.failure.is_some() => {}
            Outcome::Faulted(failure) => {
                (self.failure, self.is_untested) = (Some(describe_failure(failure, guard)), failure.is_untested());
            }
            Outcome::Dropped | Outcome::Skipped => self.is_dropped = true,
            Outcome::Written(outputs) => {
                let shown = outputs.iter().take(MAX_SHOWN_OUTPUTS - self.outputs.len());
                self.outputs.extend(shown.map(|output| describe_output(stage, output, guard)));
                self.output_count += outputs.len();
            }
        }
    }

    fn get_outcome_name(&self) -> &'static str {
        match self {
            Self { is_untested: true, .. } => "untested",
            Self { failure: Some(_), .. } => "faulted",
            Self { output_count: 1.., .. } => "written",
            Self { is_dropped: true, .. } => "dropped",
            Self { .. } => "stored",
        }
    }
}

fn describe_output(stage: &Stage, output: &Output<'_>, guard: &SecretGuard) -> Value {
    let (format, arena) = (stage.pipeline.get_formats().find_output(output), Arena::new());
    let decoded = format.and_then(|format| format.decode_to_text(&output.record, &arena).ok());
    let record = decoded.unwrap_or_default().replace_parts(&output.record);
    let mask = |bytes: &[u8]| &*arena.bump().alloc_slice_copy(&guard.mask_bytes(bytes));
    let headers: Vec<_> =
        record.headers.iter().map(|it| Header { name: mask(it.name), value: it.value.map(mask) }).collect();
    let record = Record { key: record.key.map(mask), value: record.value.map(mask), headers: &headers, ..record };
    json!({ "stream": stage.stream_of(output), "record": describe_record(&record, &DecodedRecord::default()) })
}
