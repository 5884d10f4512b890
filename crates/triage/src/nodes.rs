//! The status of a stage on the live nodes, from their heartbeats.

use std::time::Duration;

use catchment_control::{ControlTable, ControlTopic, Heartbeat, StageHeartbeat};
use catchment_plan::Stage;

use crate::error::{Error, Result};
use crate::observer::{ProgressObserver, sleep_unless_cancelled};

const HEARTBEAT_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The live nodes that have `stage`, each with the name of its row.
pub(crate) fn list_nodes(table: &ControlTable, stage: &Stage) -> Result<Vec<(String, Heartbeat, StageHeartbeat)>> {
    let live = table.list_rows::<Heartbeat>("")?.into_iter().filter(|(_, heartbeat)| heartbeat.is_live());
    let extract_stage = |(name, mut heartbeat): (&str, Heartbeat)| {
        heartbeat.stages.remove(&stage.id).map(|status| (name.to_owned(), heartbeat, status))
    };
    Ok(live.filter_map(extract_stage).collect())
}

/// A node that runs another revision of a stage than the file has.
pub(crate) struct RevisionMismatch {
    row_name: String,
    heartbeat_ms: i64,
    pub message: String,
}

pub(crate) fn find_revision_mismatches(table: &ControlTable, stage: &Stage) -> Result<Vec<RevisionMismatch>> {
    let Stage { role, name, revision, .. } = stage;
    let nodes = list_nodes(table, stage)?.into_iter().filter(|(_, _, status)| !stage.is_defined_as(&status.revision));
    let to_mismatch = |(row_name, Heartbeat { node, at_ms, .. }, StageHeartbeat { revision: running, .. })| {
        let message = format!("node {node} runs revision {running} of {role} \"{name}\", but the file has {revision}");
        RevisionMismatch { row_name, heartbeat_ms: at_ms, message }
    };
    Ok(nodes.map(to_mismatch).collect())
}

/// Fails if a node runs another revision. A killed node counts as live until its heartbeat expires, so only a new
/// heartbeat is an error.
pub(crate) fn check_revision(
    control: &ControlTopic<'_>,
    table: &mut ControlTable,
    stage: &Stage,
    observer: &dyn ProgressObserver,
) -> Result<()> {
    let initial = find_revision_mismatches(table, stage)?;
    let Some(RevisionMismatch { message, .. }) = initial.first() else { return Ok(()) };
    tracing::info!("{message}; waiting for its next heartbeat");
    loop {
        sleep_unless_cancelled(observer, HEARTBEAT_POLL_INTERVAL)?;
        control.update_table(table)?;
        let current = find_revision_mismatches(table, stage)?;
        if current.is_empty() {
            return Ok(());
        }
        let is_new = |new: &RevisionMismatch| {
            initial.iter().all(|old| (&old.row_name, old.heartbeat_ms) != (&new.row_name, new.heartbeat_ms))
        };
        if let Some(mismatch) = current.into_iter().find(is_new) {
            return Err(Error::RevisionMismatch(mismatch.message));
        }
    }
}
