//! Gives the node's free cores to backlogged stages, as extra workers in their consumer groups.

mod cores;
mod policy;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_plan::Stage;

use self::cores::CoreMonitor;
use self::policy::{ScalingPolicy, StageLoad, WorkerLoad};
use crate::context::StageContext;
use crate::status::{Activity, State};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct ScalingOptions {
    /// For all stages together. The memory budget may allow fewer.
    pub max_extra_workers: usize,
    /// The cores that the process may count on. By default it takes those that the machine leaves idle.
    pub reserved_cores: Option<NonZeroUsize>,
}

/// More workers would multiply the calls of steps that wait, and their rebalances would move state between nodes.
fn is_scalable(stage: &Stage) -> bool {
    let is_stateless = stage.pipeline.get_dataflow().is_none() && stage.get_keyed_steps().is_empty();
    !stage.workers_stated && stage.source.is_none() && !stage.pipeline.waits() && is_stateless
}

struct ScaledStage {
    context: Arc<StageContext>,
    policy: ScalingPolicy,
    previous: Activity,
}

impl ScaledStage {
    fn measure_load(&mut self, interval: Duration) -> StageLoad {
        let previous = std::mem::replace(&mut self.previous, self.context.status.get_activity());
        let Activity { settled_count, lag, workers } = &self.previous;
        let workers = workers.iter().enumerate().map(|(index, worker)| {
            let earlier = previous.workers.get(index).copied().unwrap_or_default();
            let busy_ratio = worker.busy_duration.saturating_sub(earlier.busy_duration).div_duration_f64(interval);
            WorkerLoad { busy_ratio, task_count: worker.task_count }
        });
        let settled_count = settled_count - previous.settled_count;
        StageLoad { interval, settled_count, lag: *lag, workers: workers.collect() }
    }

    /// Returns how many workers it has added.
    fn resize(&mut self, interval: Duration, available_count: usize) -> usize {
        let (load, previous_count) = (self.measure_load(interval), self.policy.extra_worker_count);
        let is_running = self.context.status.get_state() == State::Running;
        self.policy.observe(&load, if is_running { available_count } else { 0 });
        let count = self.policy.extra_worker_count;
        if count != previous_count {
            tracing::info!(stage = self.context.stage().name, lag = load.lag, workers = count + 1, "scaling");
            self.context.desired.send_modify(|desired| desired.extra_worker_count = count);
        }
        count.saturating_sub(previous_count)
    }
}

pub(crate) async fn run_scaling(contexts: Vec<Arc<StageContext>>, options: ScalingOptions) {
    let scalable = contexts.into_iter().filter(|context| is_scalable(context.stage()));
    let to_stage = |context| ScaledStage { context, policy: ScalingPolicy::default(), previous: Activity::default() };
    let mut stages: Vec<_> = scalable.map(to_stage).collect();
    if stages.is_empty() || options.max_extra_workers == 0 {
        return;
    }
    let mut monitor = match CoreMonitor::new(options.reserved_cores) {
        Ok(monitor) => monitor,
        Err(error) => {
            return tracing::warn!("cannot measure the use of cores, so no stage gets extra workers: {error}");
        }
    };
    let mut sampled_at = Instant::now();
    monitor.count_free_cores();
    loop {
        tokio::time::sleep(SAMPLE_INTERVAL).await;
        let interval = std::mem::replace(&mut sampled_at, Instant::now()).elapsed();
        let extra_count: usize = stages.iter().map(|stage| stage.policy.extra_worker_count).sum();
        // A worker that has yet to get its tasks has yet to take its core.
        let is_joining = |stage: &&ScaledStage| {
            let assigned_count = stage.previous.workers.iter().filter(|worker| worker.task_count > 0).count();
            stage.policy.extra_worker_count > 0 && assigned_count <= stage.policy.extra_worker_count
        };
        let free_count = monitor.count_free_cores().saturating_sub(stages.iter().filter(is_joining).count());
        let mut available_count = free_count.min(options.max_extra_workers - extra_count);
        stages.sort_by_key(|stage| std::cmp::Reverse(stage.previous.lag));
        for stage in &mut stages {
            available_count -= stage.resize(interval, available_count);
        }
    }
}
