//! Validates and compiles one stage or collector.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use catchment_config::{Diagnostic, Span, Spanned};
use catchment_envelope::Collector;
use catchment_processors::stateful::{InputDefinition, StageWiring, TimePolicy};
use catchment_processors::{Compiler, DEFAULT_CPU_LIMIT, Pipeline, Route, StepList, Table, Tombstones, Uses};

use super::formats::{FaultFormats, FormatCatalog, find_stage_formats};
use super::revision::compute_revision;
use super::source::{compile_source, validate_source_settings};
use super::wiring::{Connections, RouteTarget, StreamCatalog};
use crate::breaker::{Breaker, FaultRatio, Window};
use crate::definition::{
    BreakerDefinition, RouteDefinition, SourceDefinition, StageBody, StageDefinition, TableDefinition,
};
use crate::input_pattern::StageInput;
use crate::model::Stage;
use crate::names;
use crate::settings::{FaultPayload, OnError, Order, Semantics, Start};
use crate::time::Time;

/// The limit for one stage on one node.
const MAX_WORKERS: u16 = 1024;
const MIN_FAULT_RETENTION: Duration = Duration::from_hours(1);
const MAX_RETRY_DELAYS: usize = 20;
const DEFAULT_FAULT_RATIO_WINDOW: Window = Window::Records(1000);

pub(super) struct StageCompiler<'c> {
    pub namespace: &'c str,
    pub catalog: &'c StreamCatalog<'c>,
    pub formats: (&'c FormatCatalog, &'c FaultFormats),
    pub compiler: Compiler<'c>,
    pub tables: (&'c [TableDefinition], &'c [Arc<Table>]),
    /// The event time of each table whose stage has been compiled, with the table's index.
    pub table_policies: Vec<(usize, Arc<TimePolicy>)>,
}

impl StageCompiler<'_> {
    fn describe_wiring(
        &self,
        stage: &StageDefinition,
        connections: &Connections,
        strict_order: Option<Span>,
    ) -> StageWiring {
        let find_time =
            |stream: &str| stage.event_times.get(stream).or(self.catalog.find_stream(stream).map(|it| &it.time));
        let describe_input = |(StageInput { stream, topic, .. }, _): (&StageInput, _)| InputDefinition {
            stream: stream.clone(),
            topic: topic.clone(),
            time: find_time(stream).cloned().unwrap_or_default(),
            has_key_format: self.formats.0.get(stream).is_some_and(|(_, format)| format.key.is_some()),
        };
        StageWiring {
            topic_prefix: names::format_group(self.namespace, stage.id().as_str()),
            inputs: connections.iter_inputs_and_patterns().map(describe_input).collect(),
            strict_order,
        }
    }

    /// Returns `None` for a [`StageBody::Invalid`]. Errors in steps accumulate in `compiler`.
    pub fn compile_stage(
        &mut self,
        stage: &StageDefinition,
        mut connections: Connections,
    ) -> Result<Option<Stage>, Diagnostic> {
        validate_source_settings(stage)?;
        validate_route_order(stage.routes())?;
        let retry_delays = resolve_retry_delays(stage)?;
        let strict_order = find_strict_order(stage, &connections)?;
        let breaker = resolve_breaker(stage)?;
        let end = resolve_end(stage)?;
        let workers = resolve_workers(stage)?;
        let cpu_limit = resolve_cpu_limit(stage)?;
        let mut formats = find_stage_formats(self.formats, &connections, stage.role())?;

        let (name, id) = (stage.name.as_str(), stage.id().as_str());
        let (namespace, group) = (self.namespace, names::format_group(self.namespace, id));
        let (wiring, compiler) = (self.describe_wiring(stage, &connections, strict_order), &mut self.compiler);
        let (mut pipeline, mut uses) = match &stage.body {
            StageBody::Table(index) => {
                let stream = wiring.inputs.first().map(|input| (input.stream.as_str(), &input.time));
                let TableDefinition { key, row, .. } = &self.tables.0[*index];
                let (pipeline, uses, policy) =
                    compiler.table(&self.tables.1[*index], key.as_ref(), row.as_ref(), stream)?;
                self.table_policies.extend(policy.map(|policy| (*index, policy)));
                (pipeline, uses)
            }
            StageBody::Invalid(_) => return Ok(None),
            StageBody::Processors { steps, tombstones, .. } => {
                compile_processors(stage, steps, *tombstones, wiring, &mut connections, compiler)?
            }
            StageBody::Collector { columns, dead_letters, .. } => {
                let collector = Collector::new(columns)
                    .map_err(|error| stage.name.error(format!("collector {}: {error}", stage.name)))?;
                let topics = connections.inputs.iter().map(|(input, _)| input.topic.clone());
                let topics = topics.filter(|topic| !topic.ends_with(names::FAULTS_SUFFIX)).collect();
                let dead_letters =
                    dead_letters.as_ref().map(|it| compiler.dead_letters(topics, it.convention.as_ref(), &mut formats));
                let (dead_letters, uses) = dead_letters.transpose()?.unzip();
                (
                    compiler.collector(name, collector, dead_letters, mem::take(&mut connections.filter)),
                    uses.unwrap_or_default(),
                )
            }
        };
        if let Some(pattern) = stage.input_patterns.first().filter(|_| pipeline.get_dataflow().is_some()) {
            return Err(pattern
                .error(format!("stage {} keeps state or uses event time, so it cannot read a pattern", stage.name))
                .help("list its topics by name, or first copy the matching topics to one stream in another stage"));
        }
        let source = compile_source(stage, &group, cpu_limit, compiler, &mut uses)?;
        compiler.enforce_schemas(
            (&mut pipeline, &mut uses),
            connections.list_input_streams().into_iter(),
            connections.outputs.iter().map(|output| output.stream.as_str()),
        );
        compiler.apply_formats((&mut pipeline, &mut uses), formats);
        let fault_payload = stage.fault_payload.as_ref().map(|payload| payload.value).unwrap_or_default();
        let inputs =
            add_repartition_inputs(stage, connections.inputs.into_iter().map(|(input, _)| input).collect(), &pipeline)?;
        Ok(Some(Stage {
            name: name.to_owned(),
            id: id.to_owned(),
            role: stage.role(),
            group,
            fault_topic: names::format_fault_topic(namespace, id),
            inputs,
            input_patterns: connections.input_patterns.into_iter().map(|(pattern, _)| pattern).collect(),
            tables: uses.tables.iter().cloned().collect(),
            source,
            outputs: connections.outputs,
            patterns: connections.patterns,
            start: stage.start.as_ref().map(|start| start.value).unwrap_or_default(),
            start_stated: stage.start.is_some(),
            end,
            workers,
            workers_stated: stage.workers.is_some(),
            fault_payload,
            fault_retention: resolve_fault_retention(stage)?,
            retry_delays,
            order: stage.order.as_ref().map(|order| order.value).unwrap_or_default(),
            breaker,
            dead_letters: None,
            revision: compute_revision(&stage.revision_input, &uses),
            pipeline: Arc::new(
                pipeline.with_cpu_limit(cpu_limit).with_response_excerpts(fault_payload != FaultPayload::Reference),
            ),
        }))
    }
}

/// A stage reads its repartition topics like any input, so each of their partitions is a task with its own faults.
fn add_repartition_inputs(
    stage: &StageDefinition,
    mut inputs: Vec<StageInput>,
    pipeline: &Pipeline,
) -> Result<Vec<StageInput>, Diagnostic> {
    let Some(dataflow) = pipeline.get_dataflow() else { return Ok(inputs) };
    for step in &dataflow.steps {
        if !names::is_valid_topic(step.repartition_topic.as_ref().unwrap_or(&step.changelog_topic)) {
            let message = format!("the state {:?} of stage {} cannot be part of a topic's name", step.name, stage.name);
            return Err(stage.name.error(message).help("Kafka allows 249 characters; shorten the step's `label`"));
        }
    }
    if let Some(payload) = stage.fault_payload.as_ref().filter(|payload| payload.value == FaultPayload::Reference)
        && dataflow.iter_repartition_topics().next().is_some()
    {
        return Err(Diagnostic::at(&payload.span, "a fault after a repartition has no lasting record to refer to")
            .help("remove `fault_payload`, or remove the sensitive fields in an earlier stage"));
    }
    let on_error = stage.on_error.or(inputs.first().map(|input| input.on_error)).unwrap_or_default();
    inputs.extend(dataflow.iter_repartition_topics().map(|topic| StageInput {
        stream: topic.clone(),
        topic: topic.clone(),
        is_faults: false,
        on_error,
        semantics: Semantics::Events,
    }));
    Ok(inputs)
}

fn has_http_source(stage: &StageDefinition) -> bool {
    matches!(stage.source, Some(SourceDefinition::Http(_)))
}

fn compile_processors(
    stage: &StageDefinition,
    steps: &StepList,
    tombstones: Option<Tombstones>,
    wiring: StageWiring,
    connections: &mut Connections,
    compiler: &mut Compiler<'_>,
) -> Result<(Pipeline, Uses), Diagnostic> {
    // An HTTP request is never a tombstone.
    let tombstones = tombstones.or(has_http_source(stage).then_some(Tombstones::Pass));
    let tombstones = tombstones.or(stage.has_operator().then_some(Tombstones::Drop));
    // A stage that writes no stream has nowhere to pass one.
    let tombstones = tombstones.or(stage.routes().is_empty().then_some(Tombstones::Process));
    let (pipeline, uses) = compiler.stage(catchment_processors::StageDefinition {
        name: stage.name.as_str(),
        steps,
        routes: build_routes(stage.routes(), connections),
        tombstones: tombstones.unwrap_or_default(),
        filter: mem::take(&mut connections.filter),
        wiring,
    });
    if stage.is_to_omitted && !has_http_source(stage) && !pipeline.ends_with_side_effect() {
        return Err(stage.name.error(format!("stage {} has no `to`", stage.name)).help(
            "name the stream that it writes; only a stage whose last step has a side effect, such as `http` or \
             `sql_insert`, may omit `to`, and any other needs `to: []` to write nothing",
        ));
    }
    let has_routes = stage.routes().iter().any(|route| route.check.is_some() || route.allow.is_some());
    if tombstones.is_none() && (has_routes || uses.assigns_key || uses.repartitions_by_computed_key) {
        let reason = match (has_routes, uses.assigns_key) {
            (true, _) => "has routes",
            (_, true) => "assigns kafka_key",
            _ => "repartitions by a computed key",
        };
        return Err(stage.name.error(format!("stage {} {reason}, so it must set `tombstones`", stage.name)).help(
            "a record with a null value that is forwarded unprocessed may delete the wrong row; \
             set `tombstones` to `drop`, `pass` or `process`",
        ));
    }
    Ok((if has_http_source(stage) { pipeline.replying() } else { pipeline }, uses))
}

fn build_routes(routes: &[RouteDefinition], connections: &Connections) -> Vec<Route> {
    let build_route = |(route, target): (&RouteDefinition, &Option<RouteTarget>)| {
        let (output, computed) = match *target {
            Some(RouteTarget::Output(index)) => (index, None),
            Some(RouteTarget::Pattern(index)) => {
                let pattern = Arc::new(connections.patterns[index].clone());
                (connections.outputs.len() + index, Some((route.stream.clone().into(), pattern as _)))
            }
            // The plan is rejected, but the route's check is still compiled to report its errors.
            None => (0, None),
        };
        let constant_topic = connections.outputs.get(output).map_or_default(|output| output.topic.clone());
        Route { check: route.check.clone(), output, constant_topic, computed, continues: route.continues }
    };
    routes.iter().zip(&connections.route_targets).map(build_route).collect()
}

fn validate_route_order(routes: &[RouteDefinition]) -> Result<(), Diagnostic> {
    let is_final = |route: &RouteDefinition| route.check.is_none() && !route.continues;
    let Some([_, unreachable]) = routes.array_windows().find(|[route, _]| is_final(route)) else { return Ok(()) };
    let help =
        "the previous route has no `check`, so it matches every record; put that one last, or give it `continue: true`";
    Err(unreachable.stream.error("no record can reach this route").help(help))
}

fn resolve_end(stage: &StageDefinition) -> Result<Option<Time>, Diagnostic> {
    let Some(Spanned { value: end, span }) = &stage.end else { return Ok(None) };
    if stage.source.is_some() {
        return Err(Diagnostic::at(span, "`end` needs a stream, and this stage has a source")
            .help("remove it; a `generate` source ends at its `count`"));
    }
    // An absolute and a relative time are not compared, since the result would change while the file does not.
    if let Some(Spanned { value: Start::Time(start), .. }) = &stage.start
        && mem::discriminant(start) == mem::discriminant(end)
        && end.resolve_ms() <= start.resolve_ms()
    {
        return Err(Diagnostic::at(span, "`end` is not after `start`, so the stage would read nothing")
            .help("`end` is exclusive, and a duration counts back from now"));
    }
    Ok(Some(*end))
}

fn resolve_workers(stage: &StageDefinition) -> Result<usize, Diagnostic> {
    match &stage.workers {
        None => Ok(1),
        Some(count) if count.value.get() <= MAX_WORKERS => Ok(count.value.get().into()),
        Some(count) => Err(Diagnostic::at(&count.span, format!("expected at most {MAX_WORKERS}"))),
    }
}

fn resolve_cpu_limit(stage: &StageDefinition) -> Result<Duration, Diagnostic> {
    match &stage.cpu_limit {
        None => Ok(DEFAULT_CPU_LIMIT),
        Some(limit) if !limit.value.is_zero() => Ok(limit.value),
        Some(limit) => Err(Diagnostic::at(&limit.span, "expected a `cpu_limit` above 0s")
            .help(format!("it is the CPU time allowed for each record; the default is {DEFAULT_CPU_LIMIT:?}"))),
    }
}

fn resolve_fault_retention(stage: &StageDefinition) -> Result<Option<Duration>, Diagnostic> {
    match &stage.fault_retention {
        Some(Spanned { value, span }) if *value < MIN_FAULT_RETENTION => {
            Err(Diagnostic::at(span, "expected a `fault_retention` of at least 1h")
                .help("a fault that has expired cannot be replayed; the default is 30d"))
        }
        retention => Ok(retention.as_ref().map(|retention| retention.value)),
    }
}

fn resolve_retry_delays(stage: &StageDefinition) -> Result<Vec<Duration>, Diagnostic> {
    match &stage.retry_delays {
        None => Ok(Vec::new()),
        Some(delays) if delays.value.len() <= MAX_RETRY_DELAYS => Ok(delays.value.clone()),
        Some(delays) => Err(Diagnostic::at(&delays.span, format!("expected at most {MAX_RETRY_DELAYS} delays"))),
    }
}

/// The span of `order: strict`. Fails where the stage's input could not keep that order.
fn find_strict_order(stage: &StageDefinition, connections: &Connections) -> Result<Option<Span>, Diagnostic> {
    let Some(Spanned { value: Order::Strict, span }) = &stage.order else { return Ok(None) };
    let (message, help) = match &connections.inputs[..] {
        _ if !connections.input_patterns.is_empty() => (
            "`order: strict` needs a single input, and a pattern can match several topics",
            "name the topic, or first copy the matching topics to one stream",
        ),
        [] => (
            "`order: strict` needs a stream, since the records of an `http` or `generate` source have no order",
            "write the records to a stream, and set `order` on a stage that reads it",
        ),
        [_, _, ..] => (
            "`order: strict` needs a single input, since the records of different topics have no order",
            "use one stage for each input, or first copy them to one stream",
        ),
        [(input, _)] if input.semantics == Semantics::Events => (
            "`order: strict` contradicts `semantics: events`, under which the records of a key are independent",
            "remove one of the two",
        ),
        [(input, _)] if input.on_error == OnError::Log => (
            "`order: strict` contradicts `on_error: log`, which leaves no fault for later records to wait for",
            "remove one of the two",
        ),
        [_] => return Ok(Some(span.clone())),
    };
    Err(Diagnostic::at(span, message).help(help))
}

fn resolve_breaker(stage: &StageDefinition) -> Result<Breaker, Diagnostic> {
    let (is_enabled, fault_ratio) = match &stage.breaker {
        None => (true, None),
        Some(BreakerDefinition::Enabled(is_enabled)) => (is_enabled.value, None),
        Some(BreakerDefinition::FaultRatio { max_ratio: Spanned { value, span }, window }) => {
            if !(0.0..1.0).contains(value) {
                return Err(Diagnostic::at(span, "expected a ratio from 0 to below 1").help("0.25 is 25% of records"));
            }
            (true, Some(FaultRatio { most: *value, window: window.unwrap_or(DEFAULT_FAULT_RATIO_WINDOW) }))
        }
    };
    // An HTTP client is waiting for the reply, so its request is not held during an outage.
    Ok(Breaker { holds: is_enabled && !has_http_source(stage), fault_ratio })
}
