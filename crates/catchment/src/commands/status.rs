use std::collections::BTreeMap;
use std::fmt;

use bytesize::ByteSize;
use catchment_control::{Heartbeat, StageHeartbeat, StageReport, StateReport};
use catchment_record::now_ms;
use clap::Args;
use indicatif::{HumanCount, HumanDuration};
use serde::Serialize;

use crate::app::App;
use crate::output::{counted, print};
use crate::partial_load::Requirements;
use crate::target::{Access, Target, existing_control};

/// Show the cluster: its nodes, and each stage's workers, state, lag and watermark
#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Report {
    topology: String,
    nodes: Vec<NodeReport>,
    stages: Vec<StageReport>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct NodeReport {
    id: String,
    version: String,
    up_seconds: u64,
    throttle_ms: Option<u64>,
    stages: BTreeMap<String, StageHeartbeat>,
}

impl Status {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let topology = self.target.load_partial(app, Requirements::default())?;
        let broker = self.target.open(&topology, Access::Read)?;
        let control = existing_control(&*broker, &topology)?;
        let table = control.read_uncommitted_table()?;
        let (beats, mut warnings) = (Heartbeat::list_current(&table)?, Vec::new());
        let stages = StageReport::for_all_stages(&control, &table, &topology, &mut warnings)?;
        let node = |Heartbeat { node, version, started_ms, throttle_ms, stages, .. }| NodeReport {
            id: node,
            version,
            up_seconds: (now_ms() - started_ms).max(0) as u64 / 1000,
            throttle_ms,
            stages,
        };
        let report =
            Report { topology: topology.name.clone(), nodes: beats.into_iter().map(node).collect(), stages, warnings };
        print(app.json, &report, &report.to_string())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} runs on {}.", self.topology, counted(self.nodes.len() as u64, "node"))?;
        for NodeReport { id, version, up_seconds, throttle_ms, stages } in &self.nodes {
            let up = HumanDuration(std::time::Duration::from_secs(*up_seconds));
            let stages: Vec<_> = stages.iter().map(|(name, beat)| format!("{name} {}", beat.state)).collect();
            let throttle = throttle_ms.map(|ms| format!(", throttled for {ms} ms by a quota")).unwrap_or_default();
            writeln!(f, "  {id}: version {version}, up {up}{throttle}; {}", stages.join(", "))?;
        }
        let width = self.stages.iter().map(|stage| stage.name.len()).max().unwrap_or(0).max(5);
        let count = |count: Option<u64>| count.map_or("?".to_owned(), |count| HumanCount(count).to_string());
        writeln!(f, "\n{:width$}  {:9}  {:>7}  {:>13}  {:>13}", "STAGE", "STATE", "WORKERS", "LAG", "RETURNING")?;
        for StageReport { name, state, cause, workers, lag, returning, .. } in &self.stages {
            write!(f, "{name:width$}  {state:9}  {workers:>7}  {:>13}  {:>13}", count(*lag), count(*returning))?;
            writeln!(f, "{}", cause.as_ref().map(|cause| format!("  {cause}")).unwrap_or_default())?;
        }
        for stage in &self.stages {
            let lines = stage.state_report.as_ref().map(|report| describe_state(stage, report)).unwrap_or_default();
            if !lines.is_empty() {
                writeln!(f, "\n{}:\n  {}", stage.name, lines.join("\n  "))?;
            }
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}

fn describe_state(stage: &StageReport, report: &StateReport) -> Vec<String> {
    let mut lines = Vec::new();
    if report.restoring_partition_count > 0 {
        let partitions = counted(report.restoring_partition_count, "partition");
        lines.push(format!(
            "restoring {partitions}, with {} to read",
            counted(report.restore_remaining, "changelog offset")
        ));
    }
    lines.extend(match (&stage.watermark, &report.held_back_by) {
        (Some(time), Some(partition)) => Some(format!("watermark {time}, held back by {partition}")),
        (Some(time), None) => Some(format!("watermark {time}; all partitions are idle, so windows close by the clock")),
        (None, Some(partition)) => Some(format!("no watermark, held back by {partition}, which has shown no time yet")),
        (None, None) => None,
    });
    if report.idle_partition_count > 0 {
        let mut names: Vec<_> = report.idle_partitions.iter().map(ToString::to_string).collect();
        let unlisted_count = report.idle_partition_count.saturating_sub(names.len() as u64);
        names.extend((unlisted_count > 0).then(|| format!("and {unlisted_count} more")));
        lines.push(format!("idle: {}", names.join(", ")));
    }
    let totals = [
        report.state_bytes.map(|size_bytes| format!("{} of state", ByteSize(size_bytes))),
        report.open_windows.map(|count| counted(count, "open window")),
        stage.repartition_lag.map(|lag| format!("repartition lag {}", HumanCount(lag))),
    ];
    lines.extend(totals.into_iter().flatten().reduce(|text, part| format!("{text}, {part}")));
    lines
        .extend(report.table_bytes.iter().map(|(name, size_bytes)| format!("table {name}: {}", ByteSize(*size_bytes))));
    lines
}
