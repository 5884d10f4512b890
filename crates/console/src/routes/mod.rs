//! The HTTP routes and their handlers.

mod faults;
mod jobs;
mod metrics;
mod overview;
mod playground;
mod reload;
mod search;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use catchment_runtime::probes;
use tokio::net::TcpListener;

use crate::assets;
use crate::auth::{AccessPolicy, Token, authorize_request};
use crate::host::Host;
use crate::state::Console;

/// The largest request body. The largest legitimate one holds the playground's edits.
const MAX_BODY_BYTES: usize = 256 << 10;

/// Serves requests until the future is dropped. Without a token, the console is enabled only on a loopback address.
pub async fn serve(listener: TcpListener, token: Option<Token>, host: Host) -> std::io::Result<()> {
    let policy = Arc::new(AccessPolicy::new(listener.local_addr()?, token));
    let probes = probes(host.deployment.clone());
    let console = Arc::new(Console::new(host));
    let routes: Router = Router::new()
        .route("/api/overview", get(overview::get_overview))
        .route("/api/stages/{stage}/{command}", post(overview::control_stage))
        .route("/api/groups/{seconds}", get(faults::list_groups))
        .route("/api/faults/{stage}/{group}/{state}/{skip}", get(faults::get_page))
        .route("/api/fault/{stage}/{partition}/{offset}", get(faults::get_fault))
        .route("/api/fault/{stage}/{partition}/{offset}/{part}", get(faults::download_fault))
        .route("/api/search", post(search::poll_search))
        .route("/api/search/cancel", post(search::cancel_search))
        .route("/api/superseded", post(search::check_superseded))
        .route("/api/playground", post(playground::run_mapping))
        .route("/api/steps/{stage}", get(playground::get_steps))
        .route("/api/trace", post(playground::trace_stage))
        .route("/api/job", get(jobs::get_job).post(jobs::start_job))
        .route("/api/job/cancel", post(jobs::cancel_job))
        .route("/api/jobs", get(jobs::list_other_jobs))
        .route("/api/jobs/dismiss", post(jobs::dismiss_job))
        .route("/api/reload", post(reload::reload_topology))
        .fallback(assets::get_asset)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(policy, authorize_request))
        .with_state(Arc::clone(&console));
    let probes = probes.route_layer(from_fn_with_state(console, metrics::update_fault_metrics));
    axum::serve(listener, routes.merge(probes)).await
}
