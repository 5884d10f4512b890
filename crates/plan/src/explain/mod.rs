//! Describes what each stage reads, runs, repartitions, stores and writes, for `catchment explain`.

mod state;
mod text;

use catchment_processors::StepOutline;
use catchment_processors::stateful::{KeyedStep, TimePolicy};
use catchment_secrets::mask_identifier;
use serde::Serialize;

use self::state::{Bound, describe_bound, describe_operator, format_duration};
use crate::input_pattern::StageInput;
use crate::model::{LogicalPlan, Stage};
use crate::settings::Role;
use crate::table::{TablePlan, TableSource};

/// Its `Display` is the text form. Queries and templates appear as written, with no variable substituted.
#[derive(Serialize)]
pub struct Explanation {
    topology: String,
    stages: Vec<StageExplanation>,
}

#[derive(Serialize)]
struct StageExplanation {
    name: String,
    role: String,
    inputs: Vec<InputExplanation>,
    steps: Vec<StepExplanation>,
    /// The state that belongs to no step, which is that of `order: strict`.
    state: Vec<StateExplanation>,
    tables: Vec<TableExplanation>,
    outputs: Vec<Endpoint>,
    fault_topic: String,
}

#[derive(Serialize)]
struct Endpoint {
    stream: String,
    /// `None` for an `http` or `generate` source, and for a computed route.
    topic: Option<String>,
}

impl Endpoint {
    fn new(stream: &str, topic: Option<&str>) -> Self {
        Self { stream: mask_name(stream), topic: topic.map(mask_name) }
    }
}

#[derive(Serialize)]
struct InputExplanation {
    #[serde(flatten)]
    endpoint: Endpoint,
    /// Both are `None` where no event time is read.
    event_time: Option<String>,
    max_delay: Option<String>,
}

#[derive(Serialize)]
struct StepExplanation {
    #[serde(rename = "type")]
    step_type: &'static str,
    label: Option<String>,
    description: Option<String>,
    /// It includes that of nested steps.
    state: Vec<StateExplanation>,
}

#[derive(Serialize)]
struct StateExplanation {
    repartition_topic: Option<String>,
    changelog_topic: String,
    #[serde(flatten)]
    bound: Bound,
}

#[derive(Serialize)]
struct TableExplanation {
    name: String,
    topic: Option<String>,
    file: Option<String>,
    max_bytes: usize,
    /// `None` unless a step reads the table with `as_of`.
    history: Option<String>,
}

/// A name may come from a variable, which is masked if it is a credential.
fn mask_name(name: &str) -> String {
    mask_identifier(name).into_owned()
}

fn join_lines(text: &str) -> String {
    text.split(char::is_control).map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

impl LogicalPlan {
    pub fn explain(&self) -> Explanation {
        let stages = self.stages.iter().map(|stage| self.explain_stage(stage)).collect();
        Explanation { topology: mask_name(&self.name), stages }
    }

    fn explain_stage(&self, stage: &Stage) -> StageExplanation {
        let source = stage.source.iter().map(|source| InputExplanation {
            endpoint: Endpoint::new(&source.format_label(), None),
            event_time: None,
            max_delay: None,
        });
        let outlines = if stage.role == Role::Stage { stage.pipeline.list_step_outlines() } else { Vec::new() };
        let steps = outlines.iter().enumerate().map(|(index, outline)| explain_step(stage, index, outline)).collect();
        let outputs = stage.outputs.iter().map(|output| Endpoint::new(&output.stream, Some(&output.topic)));
        let is_used = |table: &&TablePlan| stage.tables.contains(&table.rows.name);
        StageExplanation {
            name: mask_name(&stage.name),
            role: stage.role.to_string(),
            inputs: source
                .chain(stage.iter_streams_and_patterns().map(|input| self.explain_input(stage, input)))
                .collect(),
            steps,
            state: iter_stores(stage, None).map(explain_state).collect(),
            tables: self.tables.iter().filter(is_used).map(explain_table).collect(),
            outputs: outputs.chain(stage.patterns.iter().map(|pattern| Endpoint::new(&pattern.text, None))).collect(),
            fault_topic: mask_name(&stage.fault_topic),
        }
    }

    fn find_time_policy<'p>(&'p self, stage: &'p Stage, topic: &str) -> Option<&'p TimePolicy> {
        match self.tables.iter().find(|table| table.stage_id.as_ref() == Some(&stage.id)) {
            Some(TablePlan { source: TableSource::Topic { time_policy, .. }, rows, .. }) => {
                rows.has_history().then_some(&**time_policy)
            }
            _ => stage.pipeline.get_dataflow()?.sources.iter().find(|it| it.topic == topic)?.time_policy.as_ref(),
        }
    }

    fn explain_input(&self, stage: &Stage, input: &StageInput) -> InputExplanation {
        let policy = self.find_time_policy(stage, &input.topic);
        InputExplanation {
            endpoint: Endpoint::new(&input.stream, Some(&input.topic)),
            event_time: policy.map(|it| join_lines(it.get_written_query().unwrap_or("the record's timestamp"))),
            max_delay: policy.map(|policy| format_duration(policy.max_delay_ms)),
        }
    }
}

fn iter_stores(stage: &Stage, top_level_index: Option<usize>) -> impl Iterator<Item = &KeyedStep> {
    stage.get_keyed_steps().iter().filter(move |step| step.top_level_index == top_level_index)
}

fn explain_step(stage: &Stage, index: usize, outline: &StepOutline) -> StepExplanation {
    let describe = || {
        iter_stores(stage, Some(index)).find_map(|step| step.operator.as_ref()).map(|it| describe_operator(stage, it))
    };
    StepExplanation {
        step_type: outline.step_type,
        label: Some(mask_name(&outline.label)).filter(|label| !label.is_empty()),
        description: outline.description.clone().or_else(describe).map(|text| mask_name(&join_lines(&text))),
        state: iter_stores(stage, Some(index)).map(explain_state).collect(),
    }
}

fn explain_state(step: &KeyedStep) -> StateExplanation {
    StateExplanation {
        repartition_topic: step.repartition_topic.as_deref().map(mask_name),
        changelog_topic: mask_name(&step.changelog_topic),
        bound: describe_bound(step),
    }
}

fn explain_table(table: &TablePlan) -> TableExplanation {
    let (topic, file) = match &table.source {
        TableSource::Topic { name, .. } => (Some(mask_name(name)), None),
        TableSource::File(path) => (None, Some(mask_name(&path.to_string_lossy()))),
    };
    let history = table.rows.has_history().then(|| format_duration(table.history_ms));
    TableExplanation { name: mask_name(&table.rows.name), topic, file, max_bytes: table.max_bytes, history }
}
