//! Where each record of a run went, and why those that failed did.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use catchment_broker::Broker;
use catchment_plan::{LogicalPlan, Source, Stage};
use catchment_runtime::{StageStatus, State};
use catchment_task::CauseCount;
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::output::counted;

/// How many of a stage's causes the text shows.
const CAUSES_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Summary {
    topology: String,
    log: String,
    seconds: f64,
    stages: Vec<StageSummary>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct StageSummary {
    name: String,
    role: String,
    read: u64,
    written: u64,
    dropped: u64,
    faulted: u64,
    retried: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    open_windows: Option<u64>,
    outputs: Map<String, Value>,
    causes: Vec<Cause>,
    stopped: Option<String>,
    paused: Option<String>,
}

#[derive(Serialize)]
struct Cause {
    count: u64,
    kind: &'static str,
    code: i64,
    label: String,
    path: String,
    what: String,
    dropped: bool,
}

impl StageSummary {
    fn new(status: &StageStatus) -> Self {
        let (stage, now) = (&status.stage, status.snapshot());
        let cause = |CauseCount { count, kind, code, label, path, what, dropped }| Cause {
            count,
            kind: kind.as_str(),
            code,
            label,
            path,
            what,
            dropped,
        };
        let mut causes: Vec<_> = now.counts.causes.iter().cloned().map(cause).collect();
        causes.sort_by_key(|cause| Reverse(cause.count));
        Self {
            name: stage.name.clone(),
            role: stage.role.to_string(),
            read: now.counts.settled(),
            written: now.counts.written,
            dropped: now.counts.dropped,
            faulted: now.counts.faulted,
            retried: now.counts.retried,
            open_windows: stage
                .get_keyed_steps()
                .iter()
                .any(|step| step.operator.is_some())
                .then_some(now.open_window_count),
            outputs: stage
                .destinations()
                .zip(now.counts.outputs)
                .map(|(to, count)| (to.to_owned(), count.into()))
                .collect(),
            causes,
            paused: if let State::Paused(cause) = &now.state { Some(cause.clone()) } else { None },
            stopped: if let State::Stopped(cause) = now.state { Some(cause) } else { None },
        }
    }
}

impl Summary {
    pub fn new(
        topology: &LogicalPlan,
        log: String,
        took: Duration,
        stages: &[Arc<StageStatus>],
        notes: Vec<String>,
    ) -> Self {
        let stages = stages.iter().map(|status| StageSummary::new(status)).collect();
        Self { topology: topology.name.clone(), log, seconds: took.as_millis() as f64 / 1000.0, stages, notes }
    }

    pub fn has_stopped_stage(&self) -> bool {
        self.stages.iter().any(|stage| stage.stopped.is_some())
    }

    pub fn has_paused_stage(&self) -> bool {
        self.stages.iter().any(|stage| stage.paused.is_some())
    }

    /// Names the sources that a drain cannot wait for, or says why a run that drained found nothing to do, if it did not.
    pub fn explain_idleness(&mut self, broker: &dyn Broker, stages: &[Arc<StageStatus>], is_embedded: bool) {
        let is_endless = |stage: &&Stage| stage.source.as_ref().is_some_and(Source::is_endless);
        let endless: Vec<_> = stages.iter().map(|status| &status.stage).filter(is_endless).collect();
        self.notes.extend(endless.iter().map(|Stage { name, .. }| {
            format!("The source of stage {name} has no end, so --drain did not wait for it. To keep it going, leave --drain out.")
        }));
        let open_windows =
            self.stages.iter().filter_map(|stage| Some((&stage.name, stage.open_windows.filter(|count| *count > 0)?)));
        self.notes.extend(open_windows.map(|(name, count)| {
            format!("Stage {name} has {} still open. To close them, add --close-windows.", counted(count, "window"))
        }));
        if !endless.is_empty()
            || self.has_stopped_stage()
            || self.has_paused_stage()
            || self.stages.iter().any(|stage| stage.read > 0 || stage.outputs.values().any(|count| count != 0))
        {
            return;
        }
        let is_empty = |name: &str| {
            let bounds = broker.describe_topic(name).ok().flatten().and_then(|topic| broker.list_offsets(&topic).ok());
            bounds.is_some_and(|bounds| bounds.iter().all(|kept| kept.end.0 == 0))
        };
        let inputs = || stages.iter().flat_map(|status| status.stage.iter_streams());
        self.notes.push(match inputs().next() {
            Some(first) if inputs().all(|input| is_empty(&input.topic)) => {
                format!(
                    "Nothing new: the inputs are empty. Add --input {}=FILE, or use `catchment send`.",
                    first.stream
                )
            }
            _ => {
                let fresh_advice = if is_embedded { " To start again from an empty log, add --fresh." } else { "" };
                format!(
                    "Nothing new: all present input had already settled, or lies before a stage's `start`, which applies \
                     only on its first run. To move a stage, use `catchment pause`, `seek --to` and `resume`.{fresh_advice}"
                )
            }
        });
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Ran {} for {:.1} s on {}.", self.topology, self.seconds, self.log)?;
        self.stages.iter().try_for_each(|stage| write!(f, "\n{stage}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

impl fmt::Display for StageSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = |count: u64| format!("{:>13}", HumanCount(count).to_string());
        writeln!(f, "{} {} read {}", self.role, self.name, counted(self.read, "record"))?;
        for (stream, count) in &self.outputs {
            writeln!(f, "{}  written to {stream}", column(count.as_u64().unwrap_or(0)))?;
        }
        let faulted = format!("faulted to !{}", self.name);
        for (count, fate, dropped) in [(self.dropped, "dropped", true), (self.faulted, faulted.as_str(), false)] {
            if count > 0 {
                writeln!(f, "{}  {fate}", column(count))?;
            }
            let mut causes = self.causes.iter().filter(|cause| cause.dropped == dropped);
            for Cause { count, kind, code, label, path, what, .. } in causes.by_ref().take(CAUSES_SHOWN) {
                let step = if label.is_empty() { path } else { label };
                writeln!(f, "{:8}{}  at {step} ({kind}, code {code}): {what}", "", column(*count))?;
            }
            match causes.map(|cause| cause.count).sum() {
                0 => {}
                rest => writeln!(f, "{:8}{}  for other causes", "", column(rest))?,
            }
        }
        if self.retried > 0 {
            writeln!(f, "{}  trips through retry topics", column(self.retried))?;
        }
        self.paused.iter().try_for_each(|cause| writeln!(f, "  PAUSED: {cause}"))?;
        self.stopped.iter().try_for_each(|cause| writeln!(f, "  STOPPED: {cause}"))
    }
}
