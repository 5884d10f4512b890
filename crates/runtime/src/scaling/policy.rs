//! Decides how many extra workers one stage needs, from its load in each interval.

use std::time::Duration;

/// A worker that is busy for this share of the time limits its stage.
const MIN_BUSY_RATIO: f64 = 0.75;
/// A new member costs a rebalance, so the backlog must outlast one by far.
const MIN_BACKLOG_DURATION: Duration = Duration::from_secs(5);
const MIN_BACKLOG_RECORDS: u64 = 1000;
/// The workers that remain after a reduction run at no more than this share of their measured rate.
const MAX_REMAINING_UTILIZATION: f64 = 0.5;
/// How long workers must have been needless before they stop.
const REDUCTION_DELAY: Duration = Duration::from_secs(15);

/// What one worker did in an interval.
#[derive(Clone, Copy, Debug)]
pub struct WorkerLoad {
    pub busy_ratio: f64,
    pub task_count: usize,
}

/// What a stage did on this node in an interval.
#[derive(Clone, Debug)]
pub struct StageLoad {
    pub interval: Duration,
    pub settled_count: u64,
    pub lag: u64,
    pub workers: Vec<WorkerLoad>,
}

#[derive(Default)]
pub struct ScalingPolicy {
    pub extra_worker_count: usize,
    /// The records per second of one worker, when the stage last grew.
    worker_rate: f64,
    needless_duration: Duration,
}

impl ScalingPolicy {
    /// Adds at most `available_count` extra workers, or removes some.
    pub fn observe(&mut self, load: &StageLoad, available_count: usize) {
        let rate = load.settled_count as f64 / load.interval.as_secs_f64();
        let worker_count = 1 + self.extra_worker_count;
        if load.lag >= MIN_BACKLOG_RECORDS && load.lag as f64 > rate * MIN_BACKLOG_DURATION.as_secs_f64() {
            self.needless_duration = Duration::ZERO;
            // A worker with no task is still joining, or shows that the group has as many members as partitions.
            let is_assigned = load.workers.len() == worker_count && load.workers.iter().all(|it| it.task_count > 0);
            let is_divisible = |worker: &&WorkerLoad| worker.busy_ratio >= MIN_BUSY_RATIO && worker.task_count > 1;
            let added_count = load.workers.iter().filter(is_divisible).count().min(available_count);
            if is_assigned && added_count > 0 && load.settled_count > 0 {
                self.worker_rate = rate / worker_count as f64;
                self.extra_worker_count += added_count;
            }
            return;
        }
        let required_count = ((rate / self.worker_rate / MAX_REMAINING_UTILIZATION).ceil() as usize).max(1);
        self.needless_duration =
            if required_count < worker_count { self.needless_duration + load.interval } else { Duration::ZERO };
        if self.needless_duration >= REDUCTION_DELAY {
            (self.extra_worker_count, self.needless_duration) = (required_count - 1, Duration::ZERO);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_load(settled_count: u64, lag: u64, busy_ratio: f64, task_counts: &[usize]) -> StageLoad {
        let workers = task_counts.iter().map(|&task_count| WorkerLoad { busy_ratio, task_count }).collect();
        StageLoad { interval: Duration::from_secs(1), settled_count, lag, workers }
    }

    #[test]
    fn a_backlog_doubles_the_workers_up_to_the_partition_count() {
        let mut policy = ScalingPolicy::default();
        let assignments: [&[usize]; 6] = [&[6], &[6, 0], &[3, 3], &[2, 2, 1, 1], &[1; 6], &[1; 6]];
        let counts = assignments.map(|task_counts| {
            policy.observe(&make_load(1000, 1_000_000, 1.0, task_counts), 100);
            1 + policy.extra_worker_count
        });
        assert_eq!(counts, [2, 2, 4, 6, 6, 6]);
    }

    #[test]
    fn a_stage_grows_only_where_another_worker_would_help() {
        for (description, load, available_count) in [
            ("no free core", make_load(1000, 1_000_000, 1.0, &[4]), 0),
            ("a short backlog", make_load(1000, 4000, 1.0, &[4]), 1),
            ("a few records", make_load(1, 900, 1.0, &[4]), 1),
            ("a worker that waits", make_load(1000, 1_000_000, 0.3, &[4]), 1),
            ("no progress", make_load(0, 1_000_000, 1.0, &[4]), 1),
        ] {
            let mut policy = ScalingPolicy::default();
            policy.observe(&load, available_count);
            assert_eq!(policy.extra_worker_count, 0, "{description}");
        }
    }

    #[test]
    fn workers_stop_once_the_rest_have_sufficed_for_the_whole_delay() {
        let mut policy = ScalingPolicy::default();
        policy.observe(&make_load(1000, 1_000_000, 1.0, &[8]), 100);
        policy.observe(&make_load(2000, 1_000_000, 1.0, &[4, 4]), 100);
        let mut run_intervals = |count, settled_count| {
            (0..count).for_each(|_| policy.observe(&make_load(settled_count, 10, 0.5, &[2; 4]), 100));
            1 + policy.extra_worker_count
        };
        let counts = [(60, 3000), (14, 900), (1, 3000), (14, 900), (1, 900), (60, 900), (15, 0)];
        assert_eq!(counts.map(|(count, settled_count)| run_intervals(count, settled_count)), [4, 4, 4, 4, 2, 2, 1]);
    }
}
