//! Runs an edited stage, or a mapping alone, on one fault's original. Neither writes anything.

use std::path::Path;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{self, State};
use catchment_formats::DecodedRecord;
use catchment_plan::{MappingMode, StandaloneMapping};
use catchment_processors::{Arena, Outcome, Pipeline, Registry, StageFormats, Tombstones};
use catchment_record::Record;
use catchment_triage::RecordPosition;
use serde::Deserialize;
use serde_json::json;

use super::faults::require_original;
use crate::playground::{EditedTopology, StepEdit, list_steps};
use crate::records::describe_record;
use crate::response::{ApiError, ApiResult, Json, parse_body, run_with_permit};
use crate::state::Console;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlaygroundRequest {
    stage: String,
    position: RecordPosition,
    processor: MappingMode,
    mapping: String,
}

impl PlaygroundRequest {
    fn compile(&self) -> Result<Pipeline, ApiError> {
        let (path, tombstones) = (Path::new("mapping"), Tombstones::Process);
        let mapping = StandaloneMapping { path, text: &self.mapping, mode: self.processor, tombstones };
        mapping.compile(&Registry::default().without_env_and_files()).map_err(ApiError::bad_request)
    }
}

pub async fn run_mapping(State(console): State<Arc<Console>>, body: Bytes) -> ApiResult {
    let (request, snapshot): (PlaygroundRequest, _) = (parse_body(&body)?, console.require_index()?);
    run_with_permit(&Arc::clone(&console.playground_permits), move || {
        let mut pipeline = request.compile()?;
        snapshot.read_faults(&console.host, &request.stage, &[request.position], |faults| {
            let fault = require_original(faults)?;
            let (arena, mut formats) = (Arena::new(), StageFormats::default());
            let input = fault.first_input.as_ref().unwrap_or(&fault.input);
            let original = fault.decode(&arena).map_err(ApiError::unavailable)?;
            match fault.stage.pipeline.get_formats().find_record_format(&fault.get_raw_input()) {
                Some((format, true)) => formats.add_input(input.topic, format),
                Some((format, false)) => {
                    let record = Record { value: None, ..input.record };
                    let mut key_format = format.pin_to_record(&record, &arena).map_err(ApiError::unavailable)?;
                    key_format.value = None;
                    formats.add_input(input.topic, &Arc::new(key_format));
                }
                None => {}
            }
            pipeline.set_formats(formats);
            Ok(Json(match pipeline.process_now(input, &arena) {
                Outcome::Written([output, ..]) => {
                    // The output has no format, but a key that the mapping has not assigned keeps its bytes.
                    let key = if output.record.key == input.record.key { original.key } else { Default::default() };
                    let decoded = DecodedRecord { key, ..DecodedRecord::default() };
                    json!({ "outcome": "written", "record": describe_record(&output.record, &decoded) })
                }
                Outcome::Faulted(failure) => json!({ "outcome": "faulted", "what": failure.what }),
                Outcome::Written([]) | Outcome::Dropped | Outcome::Skipped => json!({ "outcome": "dropped" }),
            }))
        })?
    })
    .await
}

pub async fn get_steps(State(console): State<Arc<Console>>, extract::Path(stage): extract::Path<String>) -> ApiResult {
    run_with_permit(&Arc::clone(&console.read_permits), move || Ok(Json(json!(list_steps(&console.host, &stage)?))))
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TraceRequest {
    stage: String,
    position: RecordPosition,
    #[serde(default)]
    edits: Vec<StepEdit>,
}

pub async fn trace_stage(State(console): State<Arc<Console>>, body: Bytes) -> ApiResult {
    let (TraceRequest { stage, position, edits }, snapshot) = (parse_body(&body)?, console.require_index()?);
    run_with_permit(&Arc::clone(&console.playground_permits), move || {
        let topology = EditedTopology::compile(&console.host, &stage, &edits)?;
        snapshot.read_faults(&console.host, &stage, &[position], |faults| {
            topology.trace_input(&console.host, &stage, &require_original(faults)?.get_raw_input()).map(Json)
        })?
    })
    .await
}
