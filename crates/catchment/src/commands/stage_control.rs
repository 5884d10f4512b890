//! `pause`, `resume`, `reset` and `seek`, which act on a stage across the whole cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use catchment_control::{Heartbeat, Operator, PartitionMove, Provisioner, Replayed, SeekRequest, SeekTarget};
use catchment_plan::{LogicalPlan, Start};
use catchment_record::Offset;
use catchment_triage::{FaultFilter, Triage};
use clap::{ArgGroup, Args};
use serde_json::json;

use crate::app::App;
use crate::output::{counted, print};
use crate::partial_load::Requirements;
use crate::target::{Target, caller, existing_control};

/// How long `pause` waits for the nodes to say that they have.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(20);
/// After this long, `pause` logs what it is waiting for.
const PROGRESS_LOG_DELAY: Duration = Duration::from_secs(2);

#[derive(Args)]
struct StageTarget {
    #[command(flatten)]
    target: Target,
    /// The stage or collector
    stage: String,
}

impl StageTarget {
    fn operate(&self, app: &App<'_>, action: impl FnOnce(&Operator<'_>) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.operate_with_topology(app, Requirements::default(), true, |operator, _| action(operator))
    }

    fn operate_with_topology(
        &self,
        app: &App<'_>,
        requirements: Requirements,
        creates_control_topic: bool,
        action: impl FnOnce(&Operator<'_>, &LogicalPlan) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let topology = self.target.load_partial(app, requirements)?;
        topology.stage(&self.stage)?;
        let (topology, broker) = self.target.open_partial(app, topology, requirements)?;
        let stage = topology.stage(&self.stage)?;
        let control = match creates_control_topic {
            true => Provisioner::new(&*broker, &topology).ensure_control_topic()?,
            false => existing_control(&*broker, &topology)?,
        };
        action(
            &Operator { control: &control, table: &control.read_uncommitted_table()?, stage, by: &caller() },
            &topology,
        )
    }
}

/// Pause a stage on every node, until it is resumed
#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    stage: StageTarget,
}

impl Pause {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        self.stage.operate(app, |operator| {
            operator.pause()?;
            let (name, busy) = (&operator.stage.name, wait_for_confirmation(operator)?);
            let text = match busy.is_empty() {
                true => format!("Paused {name}."),
                false => format!("Asked {name} to pause. These nodes have not yet confirmed: {}.", busy.join(", ")),
            };
            print(app.json, &json!({ "stage": name, "paused": true, "unconfirmed": busy }), &text)
        })
    }
}

/// Returns the nodes that have not confirmed the pause within [`CONFIRMATION_TIMEOUT`].
fn wait_for_confirmation(operator: &Operator<'_>) -> anyhow::Result<Vec<String>> {
    let (started_at, mut table, mut has_logged) = (Instant::now(), operator.table.clone(), false);
    let is_busy =
        |heartbeat: &Heartbeat| heartbeat.stages.get(&operator.stage.id).is_some_and(|stage| stage.state != "paused");
    loop {
        operator.control.update_table(&mut table)?;
        let busy: Vec<_> = Heartbeat::list_current(&table)?.into_iter().filter(is_busy).map(|it| it.node).collect();
        if busy.is_empty() || started_at.elapsed() > CONFIRMATION_TIMEOUT {
            return Ok(busy);
        }
        if started_at.elapsed() > PROGRESS_LOG_DELAY && !std::mem::replace(&mut has_logged, true) {
            tracing::info!("waiting for these nodes to confirm: {}", busy.join(", "));
            log_open_replay_transaction(operator)?;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// A worker that is starting reads the replay topic to its end, and so cannot pause until such a transaction ends.
fn log_open_replay_transaction(Operator { control, table, stage, .. }: &Operator<'_>) -> anyhow::Result<()> {
    if table.get::<Replayed>(&stage.id)?.is_some()
        && let Some(topic) = control.broker.describe_topic(&stage.replay_topic())?
        && let ranges = control.broker.list_offsets(&topic)?
        && control.broker.list_stable_offsets(&topic)?.iter().zip(ranges).any(|(stable, range)| *stable < range.end)
    {
        tracing::info!(
            "a transaction is open on \"{}\". If `faults replay` was killed, the broker aborts its transaction at the \
             timeout, or at once when it runs again",
            topic.name
        );
    }
    Ok(())
}

/// Let a paused stage run, or try a stopped one again
#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    stage: StageTarget,
    /// Fault the record that stopped the stage or that its circuit breaker holds, or accept that records were missed
    #[arg(long)]
    skip: bool,
}

impl Resume {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        self.stage.operate(app, |operator| {
            let name = &operator.stage.name;
            let skipping = if self.skip { operator.list_skippable()? } else { Vec::new() };
            anyhow::ensure!(
                !self.skip || !skipping.is_empty(),
                "no record has stopped {name} and its circuit breaker holds none, so there is nothing to skip"
            );
            operator.resume(&skipping)?;
            let skipped: Vec<_> = skipping.iter().map(|stop| &stop.cause).collect();
            let text =
                skipped.iter().fold(format!("Resumed {name}."), |text, cause| format!("{text}\nSkipping: {cause}"));
            print(app.json, &json!({ "stage": name, "paused": false, "skipped": skipped }), &text)
        })
    }
}

/// Clear the state of a paused stage, and leave it where it is on its inputs
///
/// Open windows are not written. Records that have passed a repartition and have not settled are discarded, and so are
/// open faults that arose there. To build the state again from the inputs, follow it with `seek`.
#[derive(Args)]
pub struct Reset {
    #[command(flatten)]
    stage: StageTarget,
}

impl Reset {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let requirements = Requirements { topic_settings: true, state_settings: true, table_rows: false };
        self.stage.operate_with_topology(app, requirements, true, |operator, topology| {
            let name = &operator.stage.name;
            let discard_faults = |ids: Vec<String>| {
                let triage = Triage { topology, control: operator.control.clone(), by: operator.by };
                let ids = ids.into_iter().collect();
                let filter = FaultFilter { stages: vec![name.clone()], ids, ..FaultFilter::default() };
                let report = triage.discard(&filter, &mut ())?;
                report.error.map_or(anyhow::Ok(report.fault_count), |error| Err(error.into()))
            };
            let report = operator.reset(&mut Provisioner::new(operator.control.broker, topology), discard_faults)?;
            let steps: Vec<_> = report.steps.iter().map(String::as_str).collect();
            let mut text = format!("Cleared the state of {name}: {}.\n", steps.join(", "));
            if report.discarded_faults + report.discarded_redeliveries > 0 {
                text += &format!(
                    "Discarded {} and {} in retry or replay, which came from that state's repartition topics.\n",
                    counted(report.discarded_faults, "open fault"),
                    counted(report.discarded_redeliveries, "record")
                );
            }
            text += "It stays paused. Use `catchment seek` to build the state again from earlier records, and then `resume`.";
            let mut json = json!(report);
            json["stage"] = json!(name);
            print(app.json, &json, &text)
        })
    }
}

/// Move a paused stage on its inputs, or on some of their topics or partitions
///
/// Records that it goes back over settle again, and those that it jumps never do. A stage with keyed steps moves
/// backwards only after `reset`.
#[derive(Args)]
#[command(group = ArgGroup::new("position").required(true))]
pub struct Seek {
    #[command(flatten)]
    stage: StageTarget,
    /// earliest, latest, a time such as 2027-01-02T14:00:00Z, a date in UTC, or a time ago such as 10m
    #[arg(long, value_name = "WHERE", group = "position")]
    to: Option<Start>,
    /// The offset of the next record to read, in the selected partitions of one topic
    #[arg(long, group = "position", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Move only on these input streams or topics
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    topic: Vec<String>,
    /// Move only on these partitions
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..))]
    partition: Vec<i32>,
    /// Show what would move, and change nothing. The stage need not be paused
    #[arg(long)]
    dry_run: bool,
}

impl Seek {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let offset = self.offset.map(|offset| SeekTarget::Offset(Offset(offset)));
        let target = offset.or(self.to.map(SeekTarget::Position)).expect("clap requires --to or --offset");
        let request = SeekRequest { target, topics: self.topic, partitions: self.partition };
        self.stage.operate_with_topology(app, Requirements::default(), !self.dry_run, |operator, _| {
            let name = &operator.stage.name;
            let plan = if self.dry_run { operator.plan_seek(&request) } else { operator.seek(&request) }?;
            let repeated: u64 = plan.moves.iter().map(PartitionMove::count_repeated).sum();
            let skipped: u64 = plan.moves.iter().map(PartitionMove::count_skipped).sum();
            let lag = (!self.dry_run).then(|| operator.count_lag()).transpose()?;
            let mut text: String = plan.moves.iter().map(|partition_move| format!("{partition_move}\n")).collect();
            let effect = format!("read {} again and skip {skipped}", counted(repeated, "offset"));
            text += &match lag {
                None => format!("Dry run: {name} would {effect}. Nothing was changed."),
                Some(lag) => format!(
                    "Moved {name}, which now has a lag of {lag}. It will {effect}. It stays paused until `catchment resume`."
                ),
            };
            let list_offsets = |offsets: &[Option<Offset>]| offsets.iter().map(|it| it.map(|it| it.0)).collect();
            let offsets: BTreeMap<_, Vec<_>> =
                plan.targets.iter().map(|(topic, offsets)| (&topic.name, list_offsets(offsets))).collect();
            let json = json!({
                "stage": name, "dry_run": self.dry_run, "offsets": offsets, "partitions": plan.moves,
                "repeated": repeated, "skipped": skipped, "lag": lag,
            });
            print(app.json, &json, &text)
        })
    }
}
