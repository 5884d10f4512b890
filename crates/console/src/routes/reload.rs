//! Reloads the topology from its file.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use catchment_plan::{LogicalPlan, Origin};
use prometheus::Registry;
use serde_json::json;
use tokio::sync::oneshot;

use crate::auth::Caller;
use crate::change::FileChange;
use crate::host::Reload;
use crate::response::{ApiError, ApiResult, Json, run_with_permit};
use crate::state::Console;

fn list_listen_addresses(topology: &LogicalPlan) -> Vec<(&str, &str)> {
    let listening = topology.stages.iter().filter_map(|stage| match &stage.source.as_ref()?.origin {
        Origin::Http(listener) => Some((stage.name.as_str(), listener.listen.as_str())),
        Origin::Generate(_) => None,
    });
    listening.collect()
}

/// Replaces the topology on this node. After an error, the old one still runs.
pub async fn reload_topology(
    State(console): State<Arc<Console>>,
    Extension(Caller(by)): Extension<Caller>,
) -> ApiResult {
    let (loader, metrics) = (Arc::clone(&console), Registry::new());
    let (loaded, metrics) =
        run_with_permit(&console.read_permits, move || (loader.host.load_topology(&metrics), metrics)).await;
    let (old, new) = (&console.host.get_deployment().topology, loaded.map_err(ApiError::conflict)?);
    // A subject may have a new version, although the file is the same.
    let looks_up_schemas = old.stages.iter().any(|stage| stage.get_revision() != stage.revision);
    if matches!(FileChange::compare(old, &new), FileChange::Same) && !looks_up_schemas {
        return Ok(Json(json!({ "reloaded": false })));
    }
    // Whether an address is free is known only once the old stages have stopped, which cannot be rolled back.
    let bound = list_listen_addresses(old);
    if let Some((stage, address)) = list_listen_addresses(&new).into_iter().find(|address| !bound.contains(address)) {
        return Err(ApiError::conflict(format!(
            "stage \"{stage}\" now listens on {address}, which requires a restart"
        )));
    }
    console.former_versions.add_version(old);
    let (done, receiver) = oneshot::channel();
    let sent = console.host.reloads.try_send(Reload { topology: Arc::new(new), metrics, by, done });
    sent.map_err(|_| ApiError::conflict("another reload is in progress"))?;
    receiver.await.map_err(|_| ApiError::unavailable("the node is shutting down"))?.map_err(ApiError::conflict)?;
    console.file.invalidate();
    console.cluster.invalidate();
    Ok(Json(json!({ "reloaded": true })))
}
