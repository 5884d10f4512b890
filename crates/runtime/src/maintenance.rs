//! A supervisor's periodic work for its stage.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use catchment_broker::Result;
use catchment_control::RedeliveryLayout;

use crate::context::{DesiredState, StageContext};
use crate::status::{Snapshot, State};
use crate::warnings::WarningKind;

const INTERVAL: Duration = Duration::from_secs(5);
/// Settled records are deleted from the retry and replay topics once in this many rounds.
const ROUNDS_PER_DELETION: u32 = 12;

/// The kind of a job's warning, and the job's name in it.
type Job = (WarningKind, &'static str);

const RECORD_OFFSETS: Job = (WarningKind::Offsets, "recording which partitions have offsets");
const RELOCATE: Job = (WarningKind::Relocation, "relocating retried and replayed records");
const DELETE_SETTLED: Job = (WarningKind::Deletion, "deleting settled retries, replays and repartitioned records");
const MEASURE_LAG: Job = (WarningKind::Lag, "measuring the lag");

pub(crate) async fn run_maintenance(context: Arc<StageContext>) {
    for round in (0..ROUNDS_PER_DELETION).cycle() {
        tokio::time::sleep(INTERVAL).await;
        if round == 0 || has_unrecorded_offsets(&context) {
            run_job(&context, RECORD_OFFSETS, record_offsets).await;
        }
        if !context.is_maintainer.load(Ordering::Relaxed) {
            [RELOCATE, DELETE_SETTLED].iter().for_each(|(kind, _)| context.set_warning(*kind, None));
        } else if round == 0 {
            run_job(&context, DELETE_SETTLED, delete_settled).await;
        } else {
            run_job(&context, RELOCATE, |context| maintain_redeliveries(context, false).map(drop)).await;
        }
        run_job(&context, MEASURE_LAG, measure_lag).await;
    }
}

/// What is left to do since the last round.
pub(crate) async fn finish_maintenance(context: &Arc<StageContext>) {
    if has_unrecorded_offsets(context) {
        run_job(context, RECORD_OFFSETS, record_offsets).await;
    }
    let Snapshot { state, counts, .. } = context.status.snapshot();
    if counts.settled() + counts.retried > 0 && !matches!(state, State::Waiting(_)) {
        run_job(context, DELETE_SETTLED, delete_settled).await;
    }
}

/// A job that fails, even by a panic, has a warning until it succeeds in a later round.
async fn run_job(context: &Arc<StageContext>, (kind, name): Job, run: fn(&StageContext) -> Result<()>) {
    let shared = Arc::clone(context);
    let message = match tokio::task::spawn_blocking(move || run(&shared)).await {
        Ok(result) => result.err().map(|error| format!("{name} failed, and is retried: {error}")),
        Err(_) => Some(format!("{name} panicked, and is retried")),
    };
    context.set_warning(kind, message);
}

/// Whether the stage has committed, and the control topic does not yet say so of each input.
fn has_unrecorded_offsets(context: &StageContext) -> bool {
    let counts = context.status.snapshot().counts;
    let is_unrecorded = |topic: &String| !context.desired.borrow().known_offsets.0.contains_key(topic);
    counts.settled() + counts.retried > 0 && context.get_inputs().topics.iter().any(is_unrecorded)
}

/// Records on how many partitions the stage has offsets, so that it will notice if Kafka expires them.
fn record_offsets(context: &StageContext) -> Result<()> {
    let DesiredState { known_offsets, known_topic_ids, inputs, .. } = context.desired.borrow().clone();
    let (mut counts, mut ids) = (known_offsets.clone(), known_topic_ids.clone());
    for name in &inputs.topics {
        let topic = context.broker.require_topic(name)?;
        let offsets = context.broker.fetch_committed(&context.stage().group, &topic)?;
        let count = offsets.iter().take_while(|offset| offset.is_some()).count();
        // The partitions of a recreated topic that have no offset yet must not pass for expired.
        let is_recreated = ids.0.get(name).is_some_and(|id| id.conflicts_with(topic.id));
        if count > 0 && (is_recreated || count > counts.0.get(name).copied().unwrap_or_default()) {
            counts.0.insert(name.to_owned(), count);
        }
        if count > 0 && topic.id.is_known() {
            ids.0.insert(name.to_owned(), topic.id);
        }
    }
    if counts != known_offsets {
        context.control().set_row(&context.stage().id, Some(&counts))?;
    }
    if ids == known_topic_ids { Ok(()) } else { context.control().set_row(&context.stage().id, Some(&ids)) }
}

/// A stage that is not running has no worker that reports its lag.
fn measure_lag(context: &StageContext) -> Result<()> {
    if matches!(context.status.get_state(), State::Stopped(_) | State::Paused(_) | State::Waiting(_)) {
        context.status.set_measured_lag(context.fetch_backlog()?.count_lag(&*context.broker)?);
    }
    Ok(())
}

fn delete_settled(context: &StageContext) -> Result<()> {
    let (broker, stage) = (&*context.broker, context.stage());
    for name in stage.pipeline.get_dataflow().into_iter().flat_map(|dataflow| dataflow.iter_repartition_topics()) {
        let topic = broker.require_topic(name)?;
        let committed = broker.fetch_committed_offsets(&stage.group, &topic)?;
        broker.delete_records(&topic, &committed.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>())?;
    }
    maintain_redeliveries(context, true).map(drop)
}

/// Moves the redelivered records that no task would read. Returns the layout, unless some had to be, or cannot be yet.
pub(crate) fn maintain_redeliveries(context: &StageContext, delete_settled: bool) -> Result<Option<RedeliveryLayout>> {
    let (desired, control, stage) = (context.desired.borrow().clone(), context.control(), context.stage());
    let layout = desired.redelivery.resolve(control.broker, stage)?;
    if layout.topics.is_empty() {
        return Ok(Some(layout));
    }
    // Another node may own the tasks that this one would take for gone.
    if desired.legacy_node.is_some() || desired.has_mixed_inputs {
        return Ok(None);
    }
    let mut relocator = context.relocator.lock().unwrap_or_else(PoisonError::into_inner);
    let is_clean = relocator.relocate(&control, stage, &layout)?;
    if delete_settled {
        relocator.delete_settled(&control, stage, &desired.inputs.registration, &layout)?;
    }
    Ok(is_clean.then_some(layout))
}
