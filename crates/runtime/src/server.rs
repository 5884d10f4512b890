//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use catchment_plan::LogicalPlan;
use prometheus::{Registry, TextEncoder};
use tokio::sync::watch;

use crate::metrics::Metrics;
use crate::status::StageStatus;
use crate::warnings::Warnings;

/// One version of a topology, as a node runs it. A reload brings another.
pub struct Deployment {
    pub topology: Arc<LogicalPlan>,
    /// The stages that run here.
    pub stages: Vec<Arc<StageStatus>>,
    pub metrics: Registry,
    pub warnings: Arc<Warnings>,
}

impl Deployment {
    /// For a process that only serves the console.
    pub fn without_stages(topology: Arc<LogicalPlan>) -> prometheus::Result<Self> {
        let metrics = Registry::new();
        let warnings = Arc::new(Warnings::new(Metrics::register(&metrics, &topology.name)?.warnings));
        Ok(Self { topology, stages: Vec::new(), metrics, warnings })
    }
}

type CurrentDeployment = watch::Receiver<Arc<Deployment>>;

/// The routes that need no token.
pub fn probes(current: CurrentDeployment) -> Router {
    let routes = Router::new()
        .route("/metrics", get(get_metrics))
        .route("/healthz", get(get_health))
        .route("/readyz", get(get_readiness));
    routes.with_state(current)
}

async fn get_metrics(State(current): State<CurrentDeployment>) -> impl IntoResponse {
    current.borrow().stages.iter().for_each(|status| status.update_state_metrics());
    match TextEncoder::new().encode_to_string(&current.borrow().metrics.gather()) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

/// Always 200: restarting the process fixes nothing that its supervisors cannot. The body has each stage's state,
/// and then the warnings.
async fn get_health(State(current): State<CurrentDeployment>) -> String {
    let Deployment { stages, warnings, .. } = &**current.borrow();
    let states = stages.iter().map(|status| match status.describe_state() {
        (state_name, Some(cause)) => format!("{} {state_name}: {cause}\n", status.stage.name),
        (state_name, None) => format!("{} {state_name}\n", status.stage.name),
    });
    states.chain(warnings.list_messages(usize::MAX).iter().map(|message| format!("warning: {message}\n"))).collect()
}

/// 200 once every stage has joined its group, and from then on, so that a failing stage does not block the
/// deploy that fixes it.
async fn get_readiness(State(current): State<CurrentDeployment>) -> impl IntoResponse {
    let is_ready = |status: &Arc<StageStatus>| {
        let snapshot = status.snapshot();
        snapshot.has_joined || snapshot.is_halted
    };
    let code =
        if current.borrow().stages.iter().all(is_ready) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, get_health(State(current)).await)
}
