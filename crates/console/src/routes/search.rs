//! Searches across causes, and the check for superseded faults.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use bumpalo::Bump;
use catchment_triage::{FaultFilter, FaultIndex, FaultState, RecordPosition, Triage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::faults::{PAGE_SIZE, describe_faults};
use crate::background::lock;
use crate::response::{ApiError, ApiResult, Json, parse_body, run_with_permit};
use crate::searches::{SearchQuery, SearchStatus};
use crate::state::Console;

const MAX_LISTED_GROUPS: usize = 100;
/// The check for the faults on a page reads at most this many records of a topic.
const MAX_CHECKED_RECORDS: u64 = 200_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SearchRequest {
    /// The client chooses it, and repeats it with the same `query` to poll and to page.
    id: String,
    query: SearchQuery,
    state: FaultState,
    skip: u64,
}

/// Starts or polls a search. It responds with `progress`, with `error`, or with `results`.
pub async fn poll_search(State(console): State<Arc<Console>>, body: Bytes) -> ApiResult {
    let (SearchRequest { id, query, state, skip }, runner) = (parse_body(&body)?, Arc::clone(&console));
    let status = console.searches.poll_search(&id, move |search| {
        runner.host.with_triage(|triage| query.build_index(triage, search)).map_err(|error| error.to_string())?
    })?;
    let index = match status {
        SearchStatus::Running { progress } => return Ok(Json(json!({ "progress": progress }))),
        SearchStatus::Finished(Err(error)) => return Ok(Json(json!({ "error": error }))),
        SearchStatus::Finished(Ok(index)) => index,
    };
    run_with_permit(&Arc::clone(&console.read_permits), move || {
        let results = console.host.with_triage(|triage| read_results(&console, triage, &mut lock(&index), state, skip));
        Ok(Json(json!({ "results": results?.map_err(ApiError::unavailable)? })))
    })
    .await
}

/// Brings `index` up to date, and reads one page of its faults in `state`, cause by cause.
fn read_results(
    console: &Console,
    triage: &Triage<'_>,
    index: &mut FaultIndex,
    state: FaultState,
    skip: u64,
) -> catchment_triage::Result<Value> {
    index.refresh(triage, &mut ())?;
    let (groups, mut faults, mut total) = (index.list_groups(), Vec::new(), 0);
    for group in &groups {
        let (group_skip, limit) = (skip.saturating_sub(total), PAGE_SIZE - faults.len());
        let (page, arena) = (index.get_page(&group.stage, group.group, state, group_skip, limit), Bump::new());
        let details = triage.fetch_details(index, triage.topology.stage(&group.stage)?, &page.positions, &arena)?;
        faults.extend(describe_faults(console, index, &details));
        total += page.total;
    }
    let [open, replayed, discarded] = groups.iter().fold([0; 3], |[open, replayed, discarded], group| {
        [open + group.open, replayed + group.replayed, discarded + group.discarded]
    });
    Ok(json!({
        "page": { "faults": faults, "total": total, "size": PAGE_SIZE },
        "open": open, "replayed": replayed, "discarded": discarded, "untested": index.untested,
        "groups": groups[..groups.len().min(MAX_LISTED_GROUPS)], "group_count": groups.len(),
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CancelRequest {
    id: String,
}

pub async fn cancel_search(State(console): State<Arc<Console>>, body: Bytes) -> ApiResult {
    console.searches.cancel_search(&parse_body::<CancelRequest>(&body)?.id);
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultReference {
    stage: String,
    id: String,
    position: RecordPosition,
}

/// Responds with whether each of a list of faults is superseded, or with null if the check would read too much.
pub async fn check_superseded(State(console): State<Arc<Console>>, body: Bytes) -> ApiResult {
    let faults: Vec<FaultReference> = parse_body(&body)?;
    if faults.is_empty() {
        return Ok(Json(json!([])));
    }
    run_with_permit(&Arc::clone(&console.read_permits), move || {
        console.host.with_triage(|triage| {
            let filter = FaultFilter {
                stages: faults.iter().map(|fault| fault.stage.clone()).collect(),
                ids: faults.iter().map(|fault| fault.id.clone()).collect(),
                ..FaultFilter::default()
            };
            let found = triage.find_superseded_within(&filter, MAX_CHECKED_RECORDS).map_err(ApiError::unavailable)?;
            let Some(superseded) = found else { return Ok(Json(Value::Null)) };
            let is_superseded = |fault: &FaultReference| {
                triage.topology.stage(&fault.stage).is_ok_and(|it| superseded.contains(&it.fault_topic, fault.position))
            };
            Ok(Json(faults.iter().map(is_superseded).collect()))
        })?
    })
    .await
}
