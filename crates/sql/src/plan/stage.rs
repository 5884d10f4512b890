//! Builds the stages of an `INSERT`: one for each `SELECT` of its union.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use catchment_config::{self as config, Diagnostic, Diagnostics, Node, Span, Spanned};
use catchment_plan::{RouteDefinition, StageBody, StageDefinition, Start};

use super::options::{
    ParsedOption, StateOptions, is_topic_character, parse_keyword, parse_on_error, parse_options, parse_ttl,
};
use super::planner::{Planner, StatementState};
use super::projection::{Naming, Output, Target};
use super::relation::{Chain, Changes, Operation, Relation};
use super::source::TimeOrigin;
use super::steps::{build_map, build_steps};
use super::streams::Catalog;
use crate::run::Transform;
use crate::syntax::Insert;

const INFO_KEYS: &[&str] = &[
    "name",
    "id",
    "tombstones",
    "on_error",
    "start",
    "workers",
    "fault_payload",
    "fault_retention",
    "cpu_limit",
    "ttl",
    "corrections",
    "late",
    "missing",
];

pub(super) struct QueryStage {
    pub definition: StageDefinition,
    pub chain: Arc<Chain>,
    pub target: String,
    /// Whether its rows replace each other for ever, under keys that it makes itself.
    pub writes_table: bool,
    /// Whether the event time of its outputs is in a column, and differs from their timestamps.
    has_time_in_column: bool,
    /// The inputs whose records' timestamps its outputs keep.
    copied_inputs: Vec<String>,
    /// The inputs whose records' timestamps an operation takes as their event time.
    timestamp_inputs: Vec<(String, Span)>,
}

/// Refuses to go by the timestamps of records that derive from ones with their event time in a column.
pub(super) fn check_event_times(queries: &[QueryStage], errors: &mut Diagnostics) {
    let mut pending: Vec<_> = queries.iter().filter(|query| query.has_time_in_column).collect();
    let mut untimed_streams = HashSet::new();
    while let Some(QueryStage { target, .. }) = pending.pop() {
        if untimed_streams.insert(target) {
            pending.extend(queries.iter().filter(|query| query.copied_inputs.contains(target)));
        }
    }
    let inputs = queries.iter().flat_map(|query| &query.timestamp_inputs);
    for (name, span) in inputs.filter(|(name, _)| untimed_streams.contains(name)) {
        let message = format!("the timestamps of {name} are not the event time of the records that it comes from");
        errors.push(Diagnostic::at(span, message).help(format!(
            "name the time column of {name} with WITH (time = '…') or WATERMARK FOR; to go by the timestamps, \
             declare that column as METADATA FROM 'timestamp'"
        )));
    }
}

/// The options of `@info`, with case-insensitive values in lower case.
#[derive(Default)]
pub(super) struct Info(pub Vec<(&'static str, Node)>);

impl Info {
    fn parse(catalog: &Catalog<'_>, insert: &Insert) -> Result<Self, Diagnostic> {
        let normalize = |ParsedOption { key, value, .. }| match key {
            "on_error" => Ok((key, parse_on_error(&value)?)),
            "tombstones" => {
                Ok((key, parse_keyword(&value, &["pass", "drop"], "a tombstone has no columns to select")?))
            }
            "late" => Ok((key, parse_keyword(&value, &["fault", "correct"], "it says what becomes of a late record")?)),
            "missing" => Ok((key, parse_keyword(&value, &["drop", "fault"], "to keep the record, write LEFT JOIN")?)),
            _ => Ok((key, value)),
        };
        parse_options(catalog.file, &insert.info, INFO_KEYS)?
            .into_iter()
            .map(normalize)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    fn find_option(&self, name: &str) -> Option<&Node> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    fn to_state_options(&self, catalog: &Catalog<'_>) -> Result<StateOptions, Diagnostic> {
        let [corrections, late, missing] = ["corrections", "late", "missing"].map(|key| self.find_option(key).cloned());
        let ttl_ms = self.find_option("ttl").map_or(Ok(catalog.defaults.ttl_ms), parse_ttl)?;
        Ok(StateOptions { ttl_ms, corrections, late, missing })
    }
}

pub(super) fn build_stages(
    catalog: &Catalog<'_>,
    insert: &Insert,
    value_errors: &mut Diagnostics,
) -> Result<Vec<QueryStage>, Diagnostic> {
    let (file, name, state) = (catalog.file, &insert.target, StatementState::default());
    let info = Info::parse(catalog, insert)?;
    let state_options = info.to_state_options(catalog)?;
    let mut planner = Planner::new(catalog, file, &state);
    planner.has_ttl = state_options.ttl_ms.is_some();
    if name.text.starts_with('!') {
        let help = "a record reaches it by failing, as when a function throws";
        return Err(file.error(&name.at, "a fault stream cannot be inserted into").help(help));
    }
    if catalog.views.contains_key(&*name.text)
        || catalog.find_declared(&name.text).is_some_and(|it| it.settings.file.is_some())
    {
        return Err(file.error(&name.at, "a view or a file cannot be inserted into").help("name a stream"));
    }
    let is_defining = catalog.defining_inserts.get(&*name.text).is_some_and(|other| std::ptr::eq(*other, insert));
    let source = planner.find_source(name)?;
    let output = match is_defining {
        true => Output { naming: Naming::Numbered, is_final: true, ..Output::default() },
        false => Output {
            target: Some(Target { name, source: &source }),
            names: insert.columns.clone(),
            is_final: true,
            ..Output::default()
        },
    };
    let (span, mut stages) = (file.span(&insert.at), Vec::<QueryStage>::new());
    for relation in planner.compile_statement(&insert.query, &output)? {
        let base = info
            .find_option("name")
            .cloned()
            .unwrap_or_else(|| Node::literal(&span, &format_default_name(&relation, &name.text)));
        let repeat_count = stages.iter().filter(|it| it.definition.name.written().starts_with(base.written())).count();
        if let Some(id) = info.find_option("id").filter(|_| !stages.is_empty()) {
            return Err(id
                .error("each SELECT of a union is a stage, so they cannot share an `id`")
                .help("write an INSERT for each"));
        }
        let stage_name = match repeat_count {
            0 => base,
            count => Node::literal(base.span(), &format!("{}_{}", base.text()?.as_str(), count + 1)),
        };
        let context = StageContext {
            name: stage_name,
            target: file.literal(name),
            span: &span,
            info: &info,
            state_options: &state_options,
        };
        let mut stage = context.build_stage(relation, value_errors)?;
        stage.definition.start = stage.definition.start.take().or_else(|| catalog.defaults.start.clone());
        stage.writes_table &= is_defining;
        stages.push(stage);
    }
    Ok(stages)
}

pub(super) struct StageContext<'c> {
    pub name: Node,
    pub target: Node,
    pub span: &'c Span,
    pub info: &'c Info,
    pub state_options: &'c StateOptions,
}

impl StageContext<'_> {
    pub fn build_stage(&self, relation: Relation, value_errors: &mut Diagnostics) -> Result<QueryStage, Diagnostic> {
        let (span, find_option) = (self.span, |name: &str| self.info.find_option(name));
        let steps = build_steps(&relation.chain, self.state_options, span);
        let inputs = relation.inputs.iter().filter(|input| !input.is_joined);
        let mut inputs: Vec<_> = inputs.map(|input| Node::literal(&input.span, &input.source.shape.name)).collect();
        let tombstones = match find_option("tombstones") {
            None => choose_tombstones(&relation, span)?,
            stated => stated.cloned(),
        };
        let body = StageBody::Processors {
            steps: steps.parse()?,
            routes: vec![RouteDefinition::unconditional(self.target.text()?)],
            tombstones: tombstones.as_ref().map(Node::parse).transpose()?,
        };
        let input_names = inputs.iter().map(Node::text).collect::<Result<_, _>>()?;

        // These keys are part of the hash, so renaming one would change the revision of every SQL stage.
        let from = if inputs.len() == 1 { inputs.remove(0) } else { Node::list(span, inputs) };
        let definitions = relation.inputs.iter().map(|input| Node::literal(span, &input.source.definition)).collect();
        let declarations = (relation.inputs.len() > 1).then(|| ("streams", Node::list(span, definitions)));
        let hashed_options = self.info.0.iter().filter(|(key, _)| *key != "name").cloned().chain(declarations);
        let hashed_entries = hashed_options.chain([("from", from), ("processors", steps), ("to", self.target.clone())]);
        let source_start = relation.inputs[0].source.settings.start.clone();
        let get_start = |start: &Option<Spanned<Start>>| start.as_ref().map(|it| it.value).unwrap_or_default();
        let other_start =
            relation.inputs.iter().find(|it| get_start(&it.source.settings.start) != get_start(&source_start));
        if let Some(input) = other_start.filter(|_| find_option("start").is_none()) {
            let error = Diagnostic::at(&input.span, "the streams of this query differ in `start`");
            return Err(error.help("choose one with @info(start = '…')"));
        }
        let definition = StageDefinition {
            id: find_option("id").and_then(|id| value_errors.keep(id.text())),
            inputs: input_names,
            event_times: relation
                .inputs
                .iter()
                .map(|input| (input.source.shape.name.clone(), input.time.clone()))
                .collect(),
            on_error: find_option("on_error").map(Node::parse).transpose()?,
            start: find_option("start").and_then(|start| value_errors.keep(parse_start(start))).or(source_start),
            workers: find_option("workers").and_then(|count| value_errors.keep(count.parse())),
            fault_retention: find_option("fault_retention").and_then(|value| value_errors.keep(parse_duration(value))),
            fault_payload: find_option("fault_payload").and_then(|payload| value_errors.keep(payload.parse())),
            cpu_limit: find_option("cpu_limit").and_then(|limit| value_errors.keep(parse_duration(limit))),
            ..StageDefinition::new(self.name.text()?, body, build_map(span, hashed_entries))
        };
        let is_running =
            |it: &Operation| matches!(it, Operation::Aggregate(it) | Operation::Rank(it, _) if it.window.is_none());
        let writes_table = relation.chain.operations.iter().any(is_running);
        let timestamp_inputs =
            relation.inputs.iter().filter(|it| it.is_time_fixed && it.time_origin == TimeOrigin::RecordTimestamp);
        let has_time_in_column = relation.iter_copied_inputs().any(|it| !it.goes_by_timestamp());
        Ok(QueryStage {
            definition,
            has_time_in_column,
            copied_inputs: relation.iter_copied_inputs().map(|it| it.source.shape.name.clone()).collect(),
            timestamp_inputs: timestamp_inputs.map(|it| (it.source.shape.name.clone(), it.span.clone())).collect(),
            chain: Arc::new(relation.chain),
            target: self.target.written().to_owned(),
            writes_table,
        })
    }
}

/// A tombstone could otherwise delete the wrong row. The deletions of a table matter, so its query must state the rule.
fn choose_tombstones(relation: &Relation, span: &Span) -> Result<Option<Node>, Diagnostic> {
    let changes_key = |operation: &Operation| match operation {
        Operation::Transform(Transform::Select(select), _) => select.changes_key(),
        Operation::Transform(..) | Operation::Lookup(_) => false,
        _ => true,
    };
    let copies_table = relation.changes == Changes::Always && !relation.has_aggregate();
    match relation.chain.operations.iter().any(changes_key) {
        true if copies_table => {
            Err(Diagnostic::at(span, "this query changes the key of a table, so its deletions would be lost")
                .help("to accept that, put @info(tombstones = 'drop') before it"))
        }
        is_changed => Ok(is_changed.then(|| Node::literal(span, "drop"))),
    }
}

pub(super) fn parse_start(value: &Node) -> Result<Spanned<Start>, Diagnostic> {
    Start::parse_spanned(&value.text()?)
}

fn parse_duration(value: &Node) -> Result<Spanned<Duration>, Diagnostic> {
    Ok(Spanned { value: value.parse::<config::Duration>()?.0, span: value.span().clone() })
}

fn format_default_name(relation: &Relation, target: &str) -> String {
    let source = &relation.inputs[0].source.shape.name;
    let source = source.strip_prefix('!').map_or(source.clone(), |base| format!("{base}_faults"));
    // A declared stream can have any name, but a stage's name becomes part of topic names.
    format!("{source}_to_{target}").replace(|character| !is_topic_character(character), "_")
}
