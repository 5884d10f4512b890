//! Dry runs, replays and discards. A node runs one at a time, which continues if the page is closed.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::{Arc, Mutex};

use catchment_record::now_ms;
use catchment_triage::{
    Error, FaultFilter, Progress, ProgressObserver, ReplayOptions, Report, SupersededPolicy, Triage,
};
use prometheus::Registry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::background::lock;
use crate::host::Host;
use crate::job_rows::{format_id_prefix, run_with_row};
use crate::response::ApiError;

/// The job that is running, or else the last one.
pub struct JobSlot {
    node: String,
    /// With `node`, it identifies this process.
    pub created_ms: i64,
    job: Mutex<Option<Job>>,
}

#[derive(Serialize)]
struct Job {
    id: String,
    request: JobRequest,
    /// The message of the request's group.
    cause: Option<String>,
    by: String,
    node: String,
    started_ms: i64,
    progress: Value,
    is_cancelled: bool,
    /// A `report`, an `error`, or both if the job ended early.
    result: Option<Value>,
}

/// An unknown field is rejected, since an ignored filter would select too many faults.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobRequest {
    action: Action,
    pub stage: String,
    group: Option<String>,
    id: Option<String>,
    /// The id of a search. Only its matches are selected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    /// Excludes the faults that are newer than the page that the operator saw.
    until_ms: Option<i64>,
    limit: Option<NonZeroU64>,
    rate: Option<NonZeroU32>,
    superseded: Option<IfSuperseded>,
    #[serde(default)]
    force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    DryRun,
    Replay,
    Discard,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum IfSuperseded {
    Skip,
    Send,
}

impl JobRequest {
    pub fn to_filter(&self) -> Result<FaultFilter, ApiError> {
        if self.action == Action::Discard && self.limit.is_some() {
            return Err(ApiError::bad_request("a discard takes no limit"));
        }
        Ok(FaultFilter {
            stages: vec![self.stage.clone()],
            groups: self
                .group
                .iter()
                .map(|group| group.parse())
                .collect::<Result<_, _>>()
                .map_err(ApiError::bad_request)?,
            ids: self.id.iter().cloned().collect(),
            until_ms: self.until_ms,
            ..FaultFilter::default()
        })
    }

    /// Blocks until the job ends. A replay also waits for the outcomes of its records.
    pub fn execute(
        &self,
        id: &str,
        filter: &FaultFilter,
        host: &Host,
        slot: &JobSlot,
        by: &str,
    ) -> Result<Value, String> {
        // A discard runs no step, so an error in the file must not block it.
        let topology = match self.action {
            Action::Discard => Arc::clone(&host.get_deployment().topology),
            Action::DryRun | Action::Replay => Arc::new(host.load_topology(&Registry::new())?),
        };
        let control = match self.action {
            Action::DryRun => host.open_control_topic(),
            Action::Replay | Action::Discard => host.open_writable_control_topic(),
        };
        let triage = Triage { topology: &topology, control: control.map_err(|it| it.to_string())?, by };
        let superseded = self.superseded.map(|choice| match choice {
            IfSuperseded::Skip => SupersededPolicy::Skip,
            IfSuperseded::Send => SupersededPolicy::Send,
        });
        let (limit, rate, force) = (self.limit.map(NonZeroU64::get), self.rate, self.force);
        let options = ReplayOptions { limit, rate, superseded, mapping: None, force, wait: true };
        let mut observer = slot;
        let mut run = || match self.action {
            Action::DryRun => triage.dry_run(filter, &options, &mut observer),
            Action::Replay => triage.replay(filter, &options, &mut observer),
            Action::Discard => triage.discard(filter, &mut observer),
        };
        Ok(describe_result(match self.action {
            Action::DryRun => run(),
            Action::Replay | Action::Discard => {
                run_with_row(&triage.control, (id, &host.node), || slot.to_json(), run).map_err(|it| it.to_string())?
            }
        }))
    }
}

fn describe_result(result: catchment_triage::Result<Report>) -> Value {
    match result {
        Ok(Report {
            fault_count,
            passed,
            filtered,
            is_filtered_partial,
            failed,
            untested,
            superseded,
            refused,
            waited,
            warnings,
            error,
            ..
        }) => {
            let report = json!({
                "fault_count": fault_count, "passed": passed, "filtered": (!is_filtered_partial).then_some(filtered),
                "failed": failed, "untested": untested,
                "superseded": superseded, "refused": refused, "waited": waited, "warnings": warnings,
            });
            json!({ "report": report, "error": error.map(|error| error.to_string()) })
        }
        Err(error @ Error::RevisionMismatch(_)) => json!({ "error": error.to_string(), "needs": "force" }),
        Err(error @ Error::Superseded { .. }) => json!({ "error": error.to_string(), "needs": "superseded" }),
        Err(error) => json!({ "error": error.to_string() }),
    }
}

impl JobSlot {
    pub fn new(node: &str) -> Self {
        Self { node: node.to_owned(), created_ms: now_ms(), job: Mutex::default() }
    }

    /// Registers a job and returns its id and its JSON, unless another one is running.
    pub fn start(&self, request: &JobRequest, cause: Option<String>, by: &str) -> Result<(String, Value), ApiError> {
        let mut slot = lock(&self.job);
        if let Some(Job { by, .. }) = slot.as_ref().filter(|job| job.result.is_none()) {
            return Err(ApiError::conflict(format!("a job of {by} is running on this node; wait, or cancel it")));
        }
        tracing::info!(by, stage = request.stage, action = ?request.action, "starting a console job");
        let (request, by, (progress, is_cancelled, result)) = (request.clone(), by.to_owned(), Default::default());
        let started_ms = slot.as_ref().map_or(0, |previous| previous.started_ms + 1).max(now_ms());
        let (id, node) = (format!("{}{started_ms}", format_id_prefix(&self.node, self.created_ms)), self.node.clone());
        let job = slot.insert(Job { id, request, cause, by, node, started_ms, progress, is_cancelled, result });
        Ok((job.id.clone(), json!(job)))
    }

    pub fn finish(&self, result: Result<Value, String>) {
        self.update(|job| job.result = Some(result.unwrap_or_else(|error| json!({ "error": error }))));
    }

    /// Fails if `id` is given, and is not that of the current job.
    pub fn cancel(&self, id: Option<&str>) -> Result<(), ApiError> {
        let mut slot = lock(&self.job);
        if id.is_some() && id != slot.as_ref().map(|job| job.id.as_str()) {
            return Err(ApiError::conflict("that job has already ended, so nothing was cancelled"));
        }
        slot.iter_mut().for_each(|job| job.is_cancelled |= job.result.is_none());
        Ok(())
    }

    pub fn to_json(&self) -> Value {
        json!(*lock(&self.job))
    }

    fn update(&self, update: impl FnOnce(&mut Job)) {
        if let Some(job) = &mut *lock(&self.job) {
            update(job);
        }
    }
}

impl ProgressObserver for &JobSlot {
    fn on_progress(&mut self, progress: Progress<'_>) {
        self.update(|job| job.progress = json!(progress));
    }

    fn is_cancelled(&self) -> bool {
        lock(&self.job).as_ref().is_some_and(|job| job.is_cancelled)
    }
}
