//! The names and limits that the steps of a stage read as they run.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::credentials::CredentialKeys;

/// The CPU time that one input may take, unless [`Pipeline::with_cpu_limit`](crate::Pipeline::with_cpu_limit) sets
/// another limit.
pub const DEFAULT_CPU_LIMIT: Duration = Duration::from_secs(5);

/// A record may choose the names of headers, so the warnings about them are limited.
const MAX_REPORTED_HEADERS: usize = 100;

/// How a failure names a step.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub name: &'static str,
    pub label: String,
    pub path: String,
}

pub(crate) struct StageInfo {
    pub topology: String,
    pub name: String,
    /// The step that a failure after the last step is attributed to.
    pub output: Identity,
    /// Metadata keys of this stage that are never written as headers.
    pub hidden_keys: Vec<String>,
    /// Whether the stage passes or drops tombstones, and its steps decide neither their key, nor their stream, nor
    /// whether they are written.
    pub skips_steps_for_tombstones: bool,
    /// Whether a step may drop the tombstone of a delete only by its operation or table.
    pub guards_deletes: bool,
    pub credentials: CredentialKeys,
    pub cpu_limit: Duration,
    /// Whether the fault of an `http` step quotes the response.
    pub quotes_responses: bool,
    /// The output headers that a warning has named.
    pub reported_headers: Mutex<BTreeSet<String>>,
}

impl StageInfo {
    pub fn new(topology: &str, name: &str, output: Identity, hidden_keys: Vec<String>) -> Self {
        Self {
            topology: topology.to_owned(),
            name: name.to_owned(),
            output,
            hidden_keys,
            skips_steps_for_tombstones: false,
            guards_deletes: false,
            credentials: CredentialKeys::default(),
            cpu_limit: DEFAULT_CPU_LIMIT,
            quotes_responses: true,
            reported_headers: Mutex::default(),
        }
    }

    /// Logs, once for each `header`, the `action` taken because it contains a credential.
    #[cold]
    pub fn warn_about_header(&self, header: &str, action: &str) {
        let mut reported = self.reported_headers.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.len() < MAX_REPORTED_HEADERS && reported.insert(header.to_owned()) {
            tracing::warn!(
                stage = self.name.as_str(),
                "the output header {header:?} contains a credential and {action}"
            );
        }
    }
}
