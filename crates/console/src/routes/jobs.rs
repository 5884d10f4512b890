//! Starts, reports and cancels the node's job, and reports those of other processes.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use catchment_runtime::run_blocking;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::Caller;
use crate::background::{lock, spawn_background};
use crate::job_rows::{JobRow, JobRows};
use crate::jobs::JobRequest;
use crate::response::{ApiError, ApiResult, Json, parse_body, run_with_permit};
use crate::state::Console;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct JobReference {
    id: Option<String>,
}

pub async fn get_job(State(console): State<Arc<Console>>) -> Json {
    Json(console.job.to_json())
}

pub async fn start_job(
    State(console): State<Arc<Console>>,
    Extension(Caller(by)): Extension<Caller>,
    body: Bytes,
) -> ApiResult {
    let request: JobRequest = parse_body(&body)?;
    let mut filter = request.to_filter()?;
    console.host.get_deployment().topology.stage(&request.stage)?;
    if let Some(search_id) = &request.search {
        let index = console.searches.get_index(search_id)?;
        filter.included = run_blocking(move || lock(&index).to_filter().included).await;
    }
    let cause = console.get_index().value.and_then(|snapshot| {
        let mut groups = snapshot.index.list_groups().into_iter();
        groups
            .find(|it| it.stage == request.stage && filter.groups.contains(&it.group))
            .map(|it| it.cause.shape.clone())
    });
    let ((id, job), runner) = (console.job.start(&request, cause, &by)?, Arc::clone(&console));
    spawn_background(
        move || request.execute(&id, &filter, &runner.host, &runner.job, &by),
        move |result| {
            console.index.invalidate();
            console.job.finish(result);
        },
    );
    Ok(Json(job))
}

/// Transactions that the job has committed are not undone. With an `id`, no other job is cancelled.
pub async fn cancel_job(State(console): State<Arc<Console>>, body: Bytes) -> ApiResult {
    let reference: JobReference = if body.is_empty() { JobReference::default() } else { parse_body(&body)? };
    console.job.cancel(reference.id.as_deref())?;
    Ok(Json(console.job.to_json()))
}

/// The replays and discards that run on other nodes, or that were interrupted. It responds from a cache.
pub async fn list_other_jobs(State(console): State<Arc<Console>>) -> ApiResult {
    let reader = Arc::clone(&console);
    let cached = console
        .job_rows
        .get(move |previous| JobRows::fetch(&reader.host, previous.as_deref()).map_err(|error| error.to_string()));
    let jobs = cached.value.map(|rows| rows.list_other_jobs(&console.host.node, console.job.created_ms)).transpose()?;
    Ok(Json(Value::from(jobs.unwrap_or_default())))
}

/// Removes the row of an interrupted job. If the job is in fact running, it writes the row again.
pub async fn dismiss_job(State(console): State<Arc<Console>>, body: Bytes) -> ApiResult {
    let id = parse_body::<JobReference>(&body)?.id.ok_or_else(|| ApiError::bad_request("the request has no `id`"))?;
    run_with_permit(&Arc::clone(&console.read_permits), move || {
        console.host.open_writable_control_topic()?.set_row::<JobRow>(&id, None)?;
        console.job_rows.invalidate();
        Ok(Json(json!({})))
    })
    .await
}
