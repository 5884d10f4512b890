//! A replay or discard has a row in the control topic while it runs, so that every node can tell if it was interrupted.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use catchment_broker::IsolationLevel;
use catchment_control::{ControlTable, ControlTopic, Row};
use catchment_record::{TopicId, now_ms};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::Host;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// A row that has not been renewed for this long is that of an interrupted job.
const EXPIRY_MS: i64 = 20_000;

/// It is named by the job's id. It has no record contents.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobRow {
    pub node: String,
    pub updated_ms: i64,
    /// As `GET /api/job` gives it.
    pub job: Value,
}

impl Row for JobRow {
    const PREFIX: &str = "console-job";
}

/// Runs `task`, and keeps the row `id` up to date with `describe_job` until it returns.
pub fn run_with_row<T>(
    control: &ControlTopic<'_>,
    (id, node): (&str, &str),
    describe_job: impl Fn() -> Value + Sync,
    task: impl FnOnce() -> T,
) -> catchment_broker::Result<T> {
    let write_row =
        &|| control.set_row(id, Some(&JobRow { node: node.to_owned(), updated_ms: now_ms(), job: describe_job() }));
    write_row()?;
    let result = std::thread::scope(|scope| {
        let (_disconnects_on_drop, receiver) = mpsc::channel::<()>();
        scope.spawn(move || {
            while receiver.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // The job itself reports an outage.
                _ = write_row();
            }
        });
        task()
    });
    if let Err(error) = control.set_row::<JobRow>(id, None) {
        tracing::warn!("console job {id} has ended, but its row in the control topic could not be removed: {error}");
    }
    Ok(result)
}

/// The rows of all nodes.
pub struct JobRows {
    topic_id: TopicId,
    table: ControlTable,
    fetched_ms: i64,
}

impl JobRows {
    /// Reads the control topic from where `previous` ended. Blocks on the broker.
    pub fn fetch(host: &Host, previous: Option<&Self>) -> catchment_broker::Result<Self> {
        let (control, fetched_ms) = (host.open_control_topic()?, now_ms());
        let previous = previous.filter(|previous| !previous.topic_id.conflicts_with(control.topic.id));
        let mut table = previous.map(|previous| previous.table.clone()).unwrap_or_default();
        // A killed replay leaves a transaction open.
        table.isolation_level = IsolationLevel::ReadUncommitted;
        control.update_table(&mut table)?;
        Ok(Self { topic_id: control.topic.id, table, fetched_ms })
    }

    /// The jobs of processes other than this one, which is `node` since `started_ms`. Each gets `is_interrupted`.
    pub fn list_other_jobs(&self, node: &str, started_ms: i64) -> catchment_broker::Result<Vec<Value>> {
        let own_prefix = format_id_prefix(node, started_ms);
        let rows = self.table.list_rows::<JobRow>("")?.into_iter().filter(|(id, _)| !id.starts_with(&own_prefix));
        let jobs = rows.filter_map(|(_, JobRow { node: job_node, updated_ms, mut job })| {
            let is_restarted = job_node == node && updated_ms < started_ms;
            let fields = job.as_object_mut()?;
            fields.insert("is_interrupted".into(), (is_restarted || self.fetched_ms - updated_ms > EXPIRY_MS).into());
            fields.insert("updated_ms".into(), updated_ms.into());
            Some(job)
        });
        Ok(jobs.collect())
    }
}

/// The start of the id of each job of the process that is `node` since `started_ms`.
pub fn format_id_prefix(node: &str, started_ms: i64) -> String {
    format!("{node}/{started_ms}/")
}
