//! The topology graph, the status of its stages, and pausing and resuming them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, State};
use catchment_control::Operator;
use catchment_plan::{Origin, Pattern, Stage};
use catchment_record::now_ms;
use catchment_runtime::Deployment;
use catchment_triage::REPLAY_NOTICE;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::Caller;
use crate::change::FileChange;
use crate::cluster::ClusterStatus;
use crate::response::{ApiError, ApiResult, Json, run_with_permit};
use crate::state::Console;
use crate::wiring::{describe_routes, describe_tables};

/// Responds from the caches. A value that is not cached yet is null.
pub async fn get_overview(State(console): State<Arc<Console>>) -> Json {
    let (cluster_reader, file_reader) = (Arc::clone(&console), Arc::clone(&console));
    let cluster =
        console.cluster.get(move |_| ClusterStatus::fetch(&cluster_reader.host).map_err(|error| error.to_string()));
    let (file, index) = (console.file.get(move |_| Ok(FileChange::detect(&file_reader.host))), console.get_index());
    let (deployment, summaries) =
        (console.host.get_deployment(), index.value.map(|snapshot| snapshot.index.summarize_stages()));
    let inputs = deployment.topology.stages.iter().flat_map(Stage::iter_streams_and_patterns);
    let streams: BTreeMap<_, _> = inputs.map(|input| (&input.topic, &input.stream)).collect();
    let describe_pattern = |pattern: &Pattern| {
        let matching = streams.iter().filter(|(topic, _)| pattern.feeds(topic));
        let feeds = matching.map(|(topic, stream)| json!({ "stream": stream, "topic": topic }));
        json!({ "allow": pattern.text, "feeds": feeds.collect::<Value>() })
    };
    let describe_stage = |stage: &Stage| {
        let inputs =
            stage.iter_streams_and_patterns().map(|input| json!({ "stream": input.stream, "topic": input.topic }));
        let outputs = stage.outputs.iter().map(|output| json!({ "stream": output.stream, "topic": output.topic }));
        let source = stage.source.as_ref().map(|source| match &source.origin {
            Origin::Http(listener) => format!("HTTP {}", listener.path),
            Origin::Generate(_) => "generate".to_owned(),
        });
        json!({
            "name": stage.name, "role": stage.role.to_string(), "revision": stage.get_revision(), "source": source,
            "inputs": inputs.collect::<Value>(), "outputs": outputs.collect::<Value>(), "fault_topic": stage.fault_topic,
            "patterns": stage.patterns.iter().map(describe_pattern).collect::<Value>(),
            "routes": describe_routes(&deployment.topology, stage), "tables": describe_tables(&deployment.topology, stage),
            "local": get_local_status(&deployment, stage),
            "cluster": cluster.value.as_ref().and_then(|it| it.stages.iter().find(|report| report.name == stage.name)),
            "faults": summaries.iter().flatten().find(|summary| summary.stage == stage.name),
        })
    };
    let dead_letters = deployment.topology.get_dead_letters().map(|it| {
        let destination =
            it.replay_topic.as_ref().map_or("each record's original topic".to_owned(), |name| format!("\"{name}\""));
        let replay_notice = format!("{REPLAY_NOTICE} The destination is {destination}.");
        json!({ "topic": it.topic, "state_topic": it.state_topic, "replay_notice": replay_notice })
    });
    Json(json!({
        "dead_letters": dead_letters,
        "topology": deployment.topology.name, "node": console.host.node, "log": console.host.broker.location(),
        "version": env!("CARGO_PKG_VERSION"), "now_ms": now_ms(),
        "path": console.host.file.display().to_string(), "file": file.value.as_deref(),
        "nodes": cluster.value.as_ref().map(|cluster| &cluster.nodes),
        "cluster_age_ms": cluster.value.as_ref().map(|cluster| cluster.fetched_at.elapsed().as_millis() as u64),
        "warnings": cluster.value.iter().flat_map(|cluster| &cluster.warnings).collect::<Vec<_>>(),
        "error": cluster.error.as_ref().or(index.error.as_ref()).or(file.error.as_ref()),
        "indexed": summaries.is_some(),
        "stages": deployment.topology.stages.iter().map(describe_stage).collect::<Value>(),
    }))
}

fn get_local_status(deployment: &Deployment, stage: &Stage) -> Option<Value> {
    let status = deployment.stages.iter().find(|status| status.stage.name == stage.name)?.snapshot();
    Some(json!({
        "state": status.state_name, "cause": status.state.cause(), "lag": status.lag,
        "settled": status.counts.settled(), "faulted": status.counts.faulted, "outputs": status.counts.outputs,
    }))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StageCommand {
    Pause,
    Resume,
}

/// Pauses or resumes a stage on every node.
pub async fn control_stage(
    State(console): State<Arc<Console>>,
    Extension(Caller(by)): Extension<Caller>,
    Path((stage, command)): Path<(String, StageCommand)>,
) -> ApiResult {
    run_with_permit(&Arc::clone(&console.read_permits), move || {
        let (deployment, control) = (console.host.get_deployment(), console.host.open_control_topic()?);
        if deployment.topology.get_dead_letters().is_some() {
            return Err(ApiError::bad_request(
                "the consumer of a dead-letter topic cannot be paused or resumed from here",
            ));
        }
        let (stage, table) = (deployment.topology.stage(&stage)?, &control.read_uncommitted_table()?);
        let operator = Operator { control: &control, table, stage, by: &by };
        match command {
            StageCommand::Pause => operator.pause()?,
            StageCommand::Resume => operator.resume(&[])?,
        }
        console.cluster.invalidate();
        Ok(Json(json!({})))
    })
    .await
}
