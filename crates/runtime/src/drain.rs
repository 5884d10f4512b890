//! Waits until all current input has settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_broker::{Error, Result};
use catchment_control::{Backlog, count_remaining_records};
use catchment_plan::Stage;
use catchment_task::Drain;

use crate::blocking::run_blocking;
use crate::context::StageContext;
use crate::discovery::refresh_inputs;
use crate::maintenance::maintain_redeliveries;
use crate::status::State;

/// Other nodes' commits send no notification, so the offsets are also polled.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Long enough for a new ACL to reach every broker. One that is missing will not appear by itself.
const DENIAL_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether the stage has settled what its inputs held when this was first called, and no record awaits redelivery.
fn is_drained(context: &StageContext, inputs: &mut Option<Backlog>) -> Result<bool> {
    let (broker, stage) = (&*context.broker, context.stage());
    if let Some(generator) = stage.generator()
        // Reading the progress takes a client of its own, which a backlog on this node makes needless.
        && generator.count.is_some()
        && (context.status.snapshot().lag > 0 || count_remaining_records(broker, generator)? > 0)
    {
        return Ok(false);
    }
    let inputs = match inputs {
        Some(inputs) => inputs,
        None => {
            // An upstream stage may just have created topics that this one's patterns match.
            refresh_inputs(context)?;
            inputs.insert(context.fetch_backlog()?)
        }
    };
    inputs.retain_topics(&context.get_inputs().topics);
    if inputs.count_lag(broker)? > 0 {
        return Ok(false);
    }
    if stage.source.is_none() && context.get_inputs().topics.is_empty() {
        return Ok(true);
    }
    let Some(layout) = maintain_redeliveries(context, false)? else { return Ok(false) };
    // A record that leaves one retry topic may enter the next, so the high watermarks must not move either.
    let unsettled = layout.list_unsettled(broker, stage)?;
    Ok(unsettled.iter().flatten().all(|range| range.is_empty()) && unsettled == layout.list_unsettled(broker, stage)?)
}

/// Returns when the stage has drained, stopped or paused, and fails if an outage lasts longer than `outage_timeout`.
pub(crate) async fn drain_stage(context: &Arc<StageContext>, drain: Drain, outage_timeout: Duration) -> Result<()> {
    let wait_for_inputs = || {
        let mut inputs = None;
        wait_until(context, outage_timeout, move |context| is_drained(context, &mut inputs))
    };
    wait_for_inputs().await?;
    let Some(dataflow) = context.stage().pipeline.get_dataflow() else { return Ok(()) };
    // Each round takes the records and the frontiers through one more repartition.
    for number in 0..=dataflow.iter_repartition_topics().count() as u64 {
        context.desired.send_modify(|desired| desired.drain = Some((number, drain)));
        wait_until(context, outage_timeout, move |context| Ok(context.status.has_drained(number))).await?;
        wait_for_inputs().await?;
    }
    Ok(())
}

/// Returns when `is_done`, which may block, or when the stage has stopped or paused.
async fn wait_until(
    context: &Arc<StageContext>,
    outage_timeout: Duration,
    mut is_done: impl FnMut(&StageContext) -> Result<bool> + Send + 'static,
) -> Result<()> {
    let (mut healthy_at, mut denied_at) = (Instant::now(), None);
    let Stage { role, name, .. } = context.stage();
    loop {
        let shared = Arc::clone(context);
        let drained;
        (drained, is_done) = run_blocking(move || (is_done(&shared), is_done)).await;
        let outage = match (context.status.get_state(), drained) {
            (State::Stopped(_) | State::Paused(_), _) | (_, Ok(true)) => return Ok(()),
            (State::Waiting(cause), _) => Some(cause),
            (_, drained) => drained.err().map(|error| error.to_string()),
        };
        match outage {
            None => healthy_at = Instant::now(),
            // A worker that is denied its input looks healthy between its attempts, so this timer is never reset.
            Some(cause)
                if cause.contains(Error::DENIED)
                    && denied_at.get_or_insert_with(Instant::now).elapsed() > DENIAL_TIMEOUT =>
            {
                return Err(Error::Unavailable(format!("{role} \"{name}\" {cause}")));
            }
            Some(cause) if healthy_at.elapsed() > outage_timeout => {
                let seconds = outage_timeout.as_secs();
                return Err(Error::Unavailable(format!("{role} \"{name}\" has waited for over {seconds} s: {cause}")));
            }
            Some(_) => {}
        }
        _ = tokio::time::timeout(POLL_INTERVAL, context.status.changed.notified()).await;
    }
}
