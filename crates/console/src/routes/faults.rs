//! Groups of faults, the faults in one, and a single fault.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header;
use axum::response::IntoResponse;
use catchment_formats::{DecodedRecord, LookupError};
use catchment_processors::Arena;
use catchment_record::now_ms;
use catchment_runtime::run_blocking;
use catchment_triage::text::{encode_label, encode_value};
use catchment_triage::{FaultDetails, FaultGroup, FaultIndex, GroupId, RecordPosition};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::indexing::IndexSnapshot;
use crate::records::describe_record;
use crate::response::{ApiError, ApiResult, Json, run_with_permit};
use crate::state::Console;

/// How many groups of each stage are listed. Those with the most open faults come first.
const MAX_GROUPS_PER_STAGE: usize = 100;
const BUCKET_COUNT: i64 = 30;
pub const PAGE_SIZE: usize = 10;

/// Each group, with its failure count in each of the latest buckets of `seconds`.
pub async fn list_groups(State(console): State<Arc<Console>>, Path(seconds): Path<std::num::NonZeroU32>) -> ApiResult {
    let (snapshot, bucket_ms) = (console.require_index()?, i64::from(seconds.get()) * 1000);
    let from_ms = (now_ms() / bucket_ms + 1 - BUCKET_COUNT) * bucket_ms;
    run_blocking(move || {
        let (IndexSnapshot { topology, index }, all) = (&*snapshot, snapshot.index.list_groups());
        let filter_by_stage =
            |name: String| all.iter().filter(move |group| group.stage == name).take(MAX_GROUPS_PER_STAGE);
        let mut shown: Vec<_> = topology.stages.iter().flat_map(|stage| filter_by_stage(stage.name.clone())).collect();
        shown.sort_by_key(|group| std::cmp::Reverse(group.open));
        let describe = |group: &&&FaultGroup| {
            let mut row = json!(group);
            row["trend"] =
                index.compute_trend(&group.stage, group.group, from_ms, bucket_ms, BUCKET_COUNT as usize).into();
            row
        };
        let groups: Value = shown.iter().map(describe).collect();
        Ok(Json(
            json!({ "groups": groups, "hidden": all.len() - shown.len(), "from_ms": from_ms, "bucket_ms": bucket_ms }),
        ))
    })
    .await
}

/// One page of a group's faults, with their details.
pub async fn get_page(
    State(console): State<Arc<Console>>,
    Path((stage, group, state, skip)): Path<(String, String, catchment_triage::FaultState, u64)>,
) -> ApiResult {
    let (snapshot, group) = (console.require_index()?, group.parse::<GroupId>().map_err(ApiError::bad_request)?);
    run_with_permit(&Arc::clone(&console.read_permits), move || {
        let page = snapshot.index.get_page(&stage, group, state, skip, PAGE_SIZE);
        let faults = snapshot.read_faults(&console.host, &stage, &page.positions, |faults| {
            describe_faults(&console, &snapshot.index, faults)
        })?;
        Ok(Json(json!({ "faults": faults, "total": page.total, "size": PAGE_SIZE })))
    })
    .await
}

/// The fault at a position of a stage's fault topic, or null if there is none.
pub async fn get_fault(
    State(console): State<Arc<Console>>,
    Path((stage, partition, offset)): Path<(String, i32, i64)>,
) -> ApiResult {
    let snapshot = console.require_index()?;
    run_with_permit(&Arc::clone(&console.read_permits), move || {
        snapshot.read_faults(&console.host, &stage, &[RecordPosition { partition, offset }], |faults| {
            Json(describe_faults(&console, &snapshot.index, faults).pop().into())
        })
    })
    .await
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DownloadPart {
    /// The exact bytes of the original's value.
    Value,
    /// The envelope and the whole original, as JSON.
    Fault,
}

pub async fn download_fault(
    State(console): State<Arc<Console>>,
    Path((stage, partition, offset, part)): Path<(String, i32, i64, DownloadPart)>,
) -> Result<impl IntoResponse, ApiError> {
    let snapshot = console.require_index()?;
    run_with_permit(&Arc::clone(&console.read_permits), move || {
        snapshot.read_faults(&console.host, &stage, &[RecordPosition { partition, offset }], |faults| {
            let (extension, body) = match part {
                DownloadPart::Value => ("bin", require_original(faults)?.raw_record.value.unwrap_or_default().to_vec()),
                DownloadPart::Fault => ("json", format!("{:#}\n", export_fault(require_fault(faults)?)).into_bytes()),
            };
            // A stage's name is valid in a topic's name, so it needs no escaping.
            let disposition = format!("attachment; filename=\"{stage}-{partition}-{offset}.{extension}\"");
            let media_type = "application/octet-stream".to_owned();
            Ok(([(header::CONTENT_TYPE, media_type), (header::CONTENT_DISPOSITION, disposition)], body))
        })?
    })
    .await
}

fn export_fault(
    FaultDetails { group, state, envelope, raw_record, unavailable_reason, .. }: &FaultDetails<'_>,
) -> Value {
    let headers = raw_record.headers.iter();
    let headers = headers.map(|it| json!({ "name": encode_label(it.name), "value": it.value.map(encode_label) }));
    json!({
        "id": envelope.id, "state": state, "group": group, "error": envelope,
        "key": raw_record.key.map(encode_label), "headers": headers.collect::<Value>(),
        "value": raw_record.value.map(encode_value), "unavailable": unavailable_reason,
    })
}

fn require_fault<'f, 'a>(faults: &'f [FaultDetails<'a>]) -> Result<&'f FaultDetails<'a>, ApiError> {
    faults.first().ok_or_else(|| ApiError::conflict("that fault has expired"))
}

/// The first of `faults`, if its original is available.
pub fn require_original<'f, 'a>(faults: &'f [FaultDetails<'a>]) -> Result<&'f FaultDetails<'a>, ApiError> {
    let fault = require_fault(faults)?;
    fault.unavailable_reason.map_or(Ok(fault), |reason| Err(ApiError::conflict(reason)))
}

pub fn describe_faults(console: &Console, index: &FaultIndex, faults: &[FaultDetails<'_>]) -> Vec<Value> {
    let (deployment, mut lookup_error) = (console.host.get_deployment(), None);
    let describe = |fault: &FaultDetails<'_>| {
        let FaultDetails { stage, group, position, state, stamp, envelope, unavailable_reason, .. } = fault;
        let excerpt = console.former_versions.find_excerpt(&deployment.topology, fault);
        json!({
            "id": envelope.id, "stage": stage.name, "group": group, "position": position, "state": state, "stamp": stamp,
            "has_failed_again": index.has_failed_again(stage, *position),
            "what": envelope.what, "path": envelope.path, "name": envelope.name, "failed_undos": envelope.failed_undos,
            "failed_at": envelope.failed_at, "attempt": envelope.attempt, "node": envelope.node, "source": envelope.source,
            "record": describe_original(fault, &mut lookup_error), "unavailable_reason": unavailable_reason,
            "excerpt": excerpt.text, "is_excerpt_exact": excerpt.is_exact, "is_outdated": excerpt.is_outdated,
        })
    };
    faults.iter().map(describe).collect()
}

/// After one `lookup_error`, a page's faults are shown as bytes, so that it waits for the registry only once.
fn describe_original(fault: &FaultDetails<'_>, lookup_error: &mut Option<LookupError>) -> Value {
    let arena = Arena::new();
    match lookup_error.clone().map_or_else(|| fault.decode(&arena), Err) {
        Ok(decoded) => describe_record(&fault.input.record, &decoded),
        Err(error) => {
            let mut record = describe_record(&fault.input.record, &DecodedRecord::default());
            record["decode_error"] = lookup_error.insert(error).to_string().into();
            record
        }
    }
}
