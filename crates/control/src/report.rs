//! A stage's state across the whole cluster.

use std::collections::BTreeSet;

use catchment_broker::Result;
use catchment_plan::LogicalPlan;
use serde::Serialize;

use crate::operator::Operator;
use crate::rows::{Heartbeat, StageHeartbeat};
use crate::state_report::StateReport;
use crate::table::{ControlTable, ControlTopic};

#[derive(Serialize)]
pub struct StageReport {
    pub name: String,
    /// The file's.
    pub revision: String,
    /// That of the node in the worst state, or `idle` where none runs the stage.
    pub state: String,
    pub cause: Option<String>,
    pub workers: usize,
    pub lag: Option<u64>,
    /// The lag on its retry and replay topics.
    pub returning: Option<u64>,
    /// The lag on its repartition topics, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repartition_lag: Option<u64>,
    /// `watermark_ms` in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<String>,
    /// Present if it has keyed steps or looks tables up.
    #[serde(flatten)]
    pub state_report: Option<StateReport>,
}

impl StageReport {
    /// Reports on each stage, and adds to `warnings` what is wrong.
    pub fn for_all_stages(
        control: &ControlTopic<'_>,
        table: &ControlTable,
        topology: &LogicalPlan,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Self>> {
        let (heartbeats, operator) =
            (Heartbeat::list_current(table)?, |stage| Operator { control, table, stage, by: "" });
        for Heartbeat { node, warnings: node_warnings, .. } in &heartbeats {
            warnings.extend(node_warnings.iter().map(|warning| format!("node {node}: {warning}")));
        }
        topology.stages.iter().map(|stage| Self::new(&operator(stage), &heartbeats, warnings)).collect()
    }

    fn new(operator: &Operator<'_>, heartbeats: &[Heartbeat], warnings: &mut Vec<String>) -> Result<Self> {
        let stage = operator.stage;
        let running: Vec<_> = heartbeats
            .iter()
            .filter_map(|heartbeat| Some((&heartbeat.node, heartbeat.stages.get(&stage.id)?)))
            .collect();
        let revisions: BTreeSet<_> = running.iter().map(|(_, heartbeat)| &heartbeat.revision).collect();
        if revisions.len() > 1 || revisions.iter().any(|revision| !stage.is_defined_as(revision)) {
            let nodes: Vec<_> =
                running.iter().map(|(node, heartbeat)| format!("{node} has {}", heartbeat.revision)).collect();
            let how =
                if revisions.len() > 1 { "nodes run different revisions" } else { "the nodes run another revision" };
            warnings.push(format!(
                "{how} of {}: {}, and this file has {}",
                stage.name,
                nodes.join(", "),
                stage.revision
            ));
        }
        let worst = running
            .iter()
            .map(|(_, heartbeat)| heartbeat)
            .max_by_key(|heartbeat| StageHeartbeat::STATES.iter().position(|it| *it == heartbeat.state));
        let directive = operator.get_directive()?;
        let (state, cause) = match (worst, operator.list_stops()?.pop()) {
            (Some(heartbeat), _) => (heartbeat.state.as_str(), heartbeat.cause.clone()),
            (None, _) if directive.paused => ("paused", Some(format!("by {}", directive.stamp.by))),
            (None, Some(stop)) => ("stopped", Some(stop.cause)),
            (None, None) => ("idle", None),
        };
        let state_report = StateReport::applies_to(stage).then(|| {
            merge_state_reports(operator, heartbeats).unwrap_or_else(|error| {
                warnings.push(format!("{}: cannot read the watermark: {error}", stage.name));
                StateReport::default()
            })
        });
        let watermark = state_report.as_ref().and_then(|it| jiff::Timestamp::from_millisecond(it.watermark_ms?).ok());
        let has_repartition = stage.get_keyed_steps().iter().any(|step| step.repartition_topic.is_some());
        let mut known = |lag: Result<u64>| lag.map_err(|error| warnings.push(format!("{}: {error}", stage.name))).ok();
        Ok(Self {
            name: stage.name.clone(),
            revision: stage.revision.clone(),
            state: state.to_owned(),
            cause,
            workers: running.iter().map(|(_, heartbeat)| heartbeat.workers).sum(),
            lag: known(operator.count_lag()),
            returning: known(operator.count_redelivery_lag()),
            repartition_lag: has_repartition.then(|| known(operator.count_repartition_lag())).flatten(),
            watermark: watermark.map(|time| time.to_string()),
            state_report,
        })
    }
}

fn merge_state_reports(operator: &Operator<'_>, heartbeats: &[Heartbeat]) -> Result<StateReport> {
    let (stage, mut report) = (operator.stage, StateReport::default());
    heartbeats.iter().filter_map(|it| it.state_reports.get(&stage.id)).for_each(|it| report.merge(it.clone()));
    if report.held_back_by.is_none() && report.idle_partition_count == 0 {
        report.merge(StateReport::fetch_committed(operator.control.broker, stage)?);
    }
    Ok(report)
}
