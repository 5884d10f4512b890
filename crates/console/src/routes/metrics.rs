//! Updates the gauges of open faults before each scrape.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use catchment_record::now_ms;
use catchment_runtime::StageStatus;
use catchment_triage::FaultGroup;

use crate::state::Console;

/// The limit for one stage, which bounds the number of series.
const MAX_CAUSE_SERIES: usize = 10;

pub async fn update_fault_metrics(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    if request.uri().path() == "/metrics"
        && let Some(snapshot) = console.get_index().value
    {
        let (summaries, groups, now) = (snapshot.index.summarize_stages(), snapshot.index.list_groups(), now_ms());
        for status in &console.host.get_deployment().stages {
            let Some(summary) = summaries.iter().find(|summary| summary.stage == status.stage.name) else { continue };
            let age = summary.oldest_open_ms.map(|time| get_duration(time, now)).unwrap_or_default();
            status.show_open_faults(summary.open, age, summary.expires_ms.map(|time| get_duration(now, time)));
            update_cause_metrics(status, &groups, now);
        }
    }
    next.run(request).await
}

fn update_cause_metrics(status: &StageStatus, groups: &[&FaultGroup], now_ms: i64) {
    let own_groups = groups.iter().filter(|group| group.stage == status.stage.name);
    let mut open_groups: Vec<_> =
        own_groups.filter_map(|group| Some((group.oldest_open_ms?, group.group.to_string(), &group.cause))).collect();
    open_groups.sort_by_key(|(oldest_open_ms, ..)| Reverse(*oldest_open_ms));
    let causes = open_groups.iter().take(MAX_CAUSE_SERIES).map(|(oldest_open_ms, group, cause)| {
        let processor = if cause.label.is_empty() { &cause.path } else { &cause.label };
        ([group, &cause.kind, processor].map(String::as_str), get_duration(*oldest_open_ms, now_ms))
    });
    status.show_fault_causes(&causes.collect::<Vec<_>>());
}

fn get_duration(from_ms: i64, to_ms: i64) -> Duration {
    Duration::from_millis(to_ms.saturating_sub(from_ms).max(0) as u64)
}
