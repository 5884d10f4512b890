//! What a stage's workers report, for metrics, health checks, the progress bar and the summary.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use catchment_control::{HeldRecord, StageHeartbeat, StateReport};
use catchment_plan::Stage;
use catchment_processors::Table;
use catchment_secrets::{Scope, mask};
use catchment_task::OutcomeCounts;
use tokio::sync::Notify;

use crate::metrics::Metrics;
use crate::state_status::{StateMetrics, WorkerStateReport};

/// How long after it has joined a worker may still be waiting for its partitions, or for their first records.
const RECOVERY_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It has yet to join its group.
    #[default]
    Starting,
    Running,
    /// Something that it needs is unavailable, and it keeps trying.
    Waiting(String),
    /// An operator or the breaker has halted it.
    Paused(String),
    /// Trying again would not help.
    Stopped(String),
}

impl State {
    fn rank(&self) -> usize {
        match self {
            Self::Running => 0,
            Self::Starting => 1,
            Self::Waiting(_) => 3,
            Self::Paused(_) => 4,
            Self::Stopped(_) => 5,
        }
    }

    pub fn name(&self) -> &'static str {
        StageHeartbeat::STATES[self.rank()]
    }

    fn mask_cause(mut self) -> Self {
        if let Self::Waiting(cause) | Self::Paused(cause) | Self::Stopped(cause) = &mut self {
            *cause = mask(cause, Scope::All, &[]).into_owned();
        }
        self
    }

    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Waiting(cause) | Self::Paused(cause) | Self::Stopped(cause) => Some(cause),
            Self::Starting | Self::Running => None,
        }
    }
}

/// The state's name, and its cause if it has one.
impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.cause().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

/// A stage at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// That of the worker in the worst state.
    pub state: State,
    /// The name of `state`, or `restoring`.
    pub state_name: &'static str,
    /// All that this process has settled.
    pub counts: OutcomeCounts,
    pub lag: u64,
    /// Whether every worker has joined the group at some time.
    pub has_joined: bool,
    /// Whether no worker runs, on purpose.
    pub is_halted: bool,
    /// The windows of this node's tasks that have a row still to write.
    pub open_window_count: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WorkerActivity {
    /// How long the worker has run since it started, apart from waiting for an event.
    pub busy_duration: Duration,
    pub task_count: usize,
}

/// What a stage has done on this node so far.
#[derive(Debug, Default)]
pub(crate) struct Activity {
    pub settled_count: u64,
    pub lag: u64,
    pub workers: Vec<WorkerActivity>,
}

#[derive(Clone, Default)]
struct WorkerStatus {
    activity: WorkerActivity,
    state: State,
    lag: u64,
    delay: Duration,
    held: Vec<HeldRecord>,
    has_joined: bool,
    joined_at: Option<Instant>,
    /// When it last committed, or found nothing to do.
    progressed_at: Option<Instant>,
    state_report: WorkerStateReport,
    /// The last drain request that it has completed.
    drain_number: Option<u64>,
}

impl WorkerStatus {
    /// For a worker that the stage is ready without.
    fn new_optional() -> Self {
        Self { state: State::Running, has_joined: true, ..Self::default() }
    }
}

struct StatusState {
    /// After those of [`Stage::workers`] come the extra workers or, in a stage with a source, the one that reads the
    /// retry and replay topics, if there are any.
    workers: Vec<WorkerStatus>,
    /// Why no worker runs, if none does.
    halt: Option<State>,
    /// The lag from the broker's offsets, which stands in while the stage is not running.
    measured_lag: Option<u64>,
    counts: OutcomeCounts,
    state_metrics: StateMetrics,
}

impl StatusState {
    /// A running stage is shown as restoring while any of its tasks is.
    fn get_state_name(&self) -> &'static str {
        let is_restoring = self.workers.iter().any(|worker| !worker.state_report.restores.is_empty());
        if is_restoring && *self.state() == State::Running { StageHeartbeat::RESTORING } else { self.state().name() }
    }

    /// It includes the last reports of workers that have ended, unless their tasks have moved to another of them.
    fn count_open_windows(&self) -> u64 {
        let mut reports: Vec<_> = self.workers.iter().map(|worker| &worker.state_report).collect();
        reports.sort_by_key(|report| report.is_live);
        let tasks = reports.into_iter().flat_map(|report| &report.tasks);
        tasks.map(|status| (status.task, status.open_window_count)).collect::<BTreeMap<_, _>>().values().sum()
    }

    fn state(&self) -> &State {
        let worst = || self.workers.iter().map(|worker| &worker.state).max_by_key(|state| state.rank());
        self.halt.as_ref().or_else(worst).expect("a stage has workers")
    }

    fn lag(&self) -> u64 {
        self.measured_lag.unwrap_or_else(|| self.workers.iter().map(|worker| worker.lag).sum())
    }
}

/// How a transaction ended.
#[derive(Clone, Copy)]
pub(crate) enum TransactionResult {
    Committed,
    Aborted,
    Failed,
}

const RESULT_LABELS: [&str; 3] = ["committed", "aborted", "failed"];

/// One stage of a running node.
pub struct StageStatus {
    pub stage: Stage,
    /// The tables that it looks up.
    tables: Vec<Arc<Table>>,
    inner: Mutex<StatusState>,
    pub(crate) metrics: Arc<Metrics>,
    /// Notified at each commit and change of state.
    pub(crate) changed: Notify,
}

impl StageStatus {
    pub(crate) fn new(stage: Stage, tables: Vec<Arc<Table>>, metrics: Arc<Metrics>) -> Self {
        let counts = OutcomeCounts::for_stage(&stage);
        let mut workers = vec![WorkerStatus::default(); stage.workers];
        workers.extend(stage.source.as_ref().map(|_| WorkerStatus::new_optional()));
        let inner = Mutex::new(StatusState {
            workers,
            halt: None,
            measured_lag: None,
            counts: counts.clone(),
            state_metrics: StateMetrics::default(),
        });
        let status = Self { stage, tables, inner, metrics, changed: Notify::new() };
        // A series that starts at zero lets Prometheus see its first rise.
        let (metrics, name) = (&status.metrics, status.stage.name.as_str());
        RESULT_LABELS.iter().for_each(|result| drop(metrics.commits.with_label_values(&[name, result])));
        metrics.restarts.with_label_values(&[name]);
        metrics.commit_duration.with_label_values(&[name]);
        status.add_to_metrics(&counts);
        status.update(|_| {});
        status
    }

    fn lock(&self) -> MutexGuard<'_, StatusState> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn snapshot(&self) -> Snapshot {
        let inner = self.lock();
        let has_joined = inner.workers.iter().all(|worker| worker.has_joined);
        Snapshot {
            state: inner.state().clone().mask_cause(),
            state_name: inner.get_state_name(),
            counts: inner.counts.clone(),
            lag: inner.lag(),
            has_joined,
            is_halted: inner.halt.is_some(),
            open_window_count: inner.count_open_windows(),
        }
    }

    pub(crate) fn get_activity(&self) -> Activity {
        let inner = self.lock();
        let workers = inner.workers.iter().map(|worker| worker.activity).collect();
        Activity { settled_count: inner.counts.settled(), lag: inner.lag(), workers }
    }

    pub(crate) fn set_activity(&self, worker_index: usize, activity: WorkerActivity) {
        self.lock().workers[worker_index].activity = activity;
    }

    /// Makes room for extra workers, or forgets those that have stopped.
    pub(crate) fn resize_workers(&self, count: usize) {
        self.update(|inner| inner.workers.resize_with(count, WorkerStatus::new_optional));
    }

    pub(crate) fn has_progressed_since(&self, worker_index: usize, time: Instant) -> bool {
        self.lock().workers[worker_index].progressed_at.is_some_and(|at| at > time)
    }

    pub(crate) fn list_held_records(&self) -> Vec<HeldRecord> {
        self.lock().workers.iter().flat_map(|worker| worker.held.iter().cloned()).collect()
    }

    pub fn get_state(&self) -> State {
        self.lock().state().clone().mask_cause()
    }

    /// [`Snapshot::state_name`], with the cause.
    pub fn describe_state(&self) -> (&'static str, Option<String>) {
        let inner = self.lock();
        (inner.get_state_name(), inner.state().clone().mask_cause().cause().map(str::to_owned))
    }

    /// Sets what only a scan of the fault topic can tell. Until then those series are missing.
    pub fn show_open_faults(&self, count: u64, oldest_age: Duration, expiry: Option<Duration>) {
        self.metrics.open_faults.with_label_values(&[&self.stage.name]).set(count as f64);
        self.metrics.oldest_fault.with_label_values(&[&self.stage.name]).set(oldest_age.as_secs_f64());
        match expiry {
            Some(left) => self.metrics.fault_expiry.with_label_values(&[&self.stage.name]).set(left.as_secs_f64()),
            // This fails only where the series is missing already.
            None => _ = self.metrics.fault_expiry.remove_label_values(&[&self.stage.name]),
        }
    }

    /// Sets the age of the oldest open fault of each cause, which is given as its group, kind and processor.
    pub fn show_fault_causes(&self, causes: &[([&str; 3], Duration)]) {
        self.metrics.set_fault_cause_ages(&self.stage.name, causes);
    }

    pub(crate) fn set_waiting(&self, worker_index: usize, cause: String, held: Vec<HeldRecord>) {
        self.update(|inner| {
            inner.workers[worker_index].held = held;
            if inner.workers[worker_index].state.cause() != Some(&cause) {
                tracing::warn!(stage = self.stage.name, "waiting: {cause}");
                inner.workers[worker_index].state = State::Waiting(cause);
            }
        });
    }

    /// Notes why no worker runs, or that they do.
    pub(crate) fn set_halt(&self, halt: Option<State>) {
        self.update(|inner| {
            if inner.halt.is_some() && halt.is_none() {
                inner.workers[..self.stage.workers].iter_mut().for_each(|worker| worker.state = State::Starting);
                inner.workers[self.stage.workers..].iter_mut().for_each(|worker| worker.state = State::Running);
            }
            if halt.is_some() {
                inner.workers.iter_mut().for_each(|worker| worker.held.clear());
            }
            if let Some(State::Waiting(cause)) = halt.as_ref().filter(|_| halt != inner.halt) {
                tracing::warn!(stage = self.stage.name, "waiting: {cause}");
            }
            inner.halt = halt;
        });
        self.changed.notify_one();
    }

    /// Notes that no worker runs because no topic matches the stage's patterns. The stage counts as ready and running.
    pub(crate) fn set_idle(&self) {
        self.update(|inner| {
            inner.workers.fill(WorkerStatus::new_optional());
            inner.measured_lag = None;
        });
    }

    pub(crate) fn set_measured_lag(&self, lag: u64) {
        self.update(|inner| inner.measured_lag = Some(lag));
    }

    /// Notes that a worker is in its group. One that was waiting still is, until it has made progress.
    pub(crate) fn set_joined(&self, worker_index: usize) {
        self.update(|inner| {
            let worker = &mut inner.workers[worker_index];
            (worker.has_joined, worker.joined_at) = (true, Some(Instant::now()));
            if worker.state == State::Starting {
                worker.state = State::Running;
            }
        });
    }

    /// `delay` is the age of the oldest record that the worker has just committed or has yet to.
    pub(crate) fn set_lag(&self, worker_index: usize, lag: u64, delay: Option<Duration>) {
        self.update(|inner| {
            let worker = &mut inner.workers[worker_index];
            (worker.lag, worker.delay) = (lag, delay.or((lag == 0).then_some(Duration::ZERO)).unwrap_or(worker.delay));
        });
    }

    /// Notes that a worker has settled records, or found none.
    pub(crate) fn set_running(&self, worker_index: usize, has_settled: bool) {
        self.update(|inner| {
            let worker = &mut inner.workers[worker_index];
            // One that was restarted and has found nothing yet is about to hit the same error, if that persists.
            let is_new = worker.joined_at.is_some_and(|at| at.elapsed() < RECOVERY_DELAY);
            if is_new && !has_settled && matches!(worker.state, State::Waiting(_)) {
                return;
            }
            (worker.progressed_at, worker.held) = (Some(Instant::now()), Vec::new());
            if let State::Waiting(_) = std::mem::replace(&mut worker.state, State::Running) {
                tracing::info!(stage = self.stage.name, "running again");
            }
            if *inner.state() == State::Running {
                inner.measured_lag = None;
            }
        });
    }

    pub(crate) fn set_state_report(&self, worker_index: usize, report: WorkerStateReport) {
        self.update(|inner| inner.workers[worker_index].state_report = report);
    }

    /// Notes that a worker has ended, and so has no tasks.
    pub(crate) fn expire_state_report(&self, worker_index: usize) {
        self.update(|inner| {
            let report = &mut inner.workers[worker_index].state_report;
            (report.is_live, report.restores) = (false, Vec::new());
        });
    }

    /// This node's share of the stage. `None` if that has neither keyed steps nor tables.
    pub(crate) fn get_state_report(&self) -> Option<StateReport> {
        StateReport::applies_to(&self.stage).then(|| {
            let table_bytes = self.tables.iter().map(|it| (it.name.clone(), it.get_size_bytes() as u64)).collect();
            let mut report = StateReport { table_bytes, ..StateReport::default() };
            for worker in self.lock().workers.iter().filter(|worker| worker.state_report.is_live) {
                worker.state_report.add_to(&mut report, &self.stage);
            }
            report
        })
    }

    /// Call it before each scrape.
    pub(crate) fn update_state_metrics(&self) {
        if let Some(report) = self.get_state_report() {
            self.lock().state_metrics.update(&self.metrics, &self.stage, &report);
        }
    }

    pub(crate) fn set_drained(&self, worker_index: usize, number: u64) {
        if self.lock().workers[worker_index].drain_number.replace(number) != Some(number) {
            self.changed.notify_one();
        }
    }

    pub(crate) fn has_drained(&self, number: u64) -> bool {
        self.lock().workers.iter().all(|worker| worker.drain_number == Some(number))
    }

    pub(crate) fn count_restart(&self) {
        self.metrics.restarts.with_label_values(&[&self.stage.name]).inc();
    }

    pub(crate) fn count_transaction(&self, result: TransactionResult) {
        self.metrics.commits.with_label_values(&[self.stage.name.as_str(), RESULT_LABELS[result as usize]]).inc();
    }

    pub(crate) fn count_commit(&self, counts: &OutcomeCounts, duration: Duration) {
        self.lock().counts.add(counts);
        self.add_to_metrics(counts);
        self.count_transaction(TransactionResult::Committed);
        self.metrics.commit_duration.with_label_values(&[&self.stage.name]).observe(duration.as_secs_f64());
        self.changed.notify_one();
    }

    fn add_to_metrics(&self, counts: &OutcomeCounts) {
        let (metrics, name) = (&self.metrics, self.stage.name.as_str());
        for (outcome, count) in [("written", counts.written), ("dropped", counts.dropped), ("faulted", counts.faulted)]
        {
            metrics.records.with_label_values(&[name, outcome]).inc_by(count);
        }
        for (stream, count) in self.stage.destinations().zip(&counts.outputs) {
            metrics.outputs.with_label_values(&[name, stream]).inc_by(*count);
        }
        for cause in &counts.causes {
            let family = if cause.dropped { &metrics.logged } else { &metrics.faults };
            let processor = if cause.label.is_empty() { &cause.path } else { &cause.label };
            family.with_label_values(&[name, cause.kind.as_str(), processor]).inc_by(cause.count);
        }
        metrics.retries.with_label_values(&[name]).inc_by(counts.retried);
        metrics.caught.with_label_values(&[name]).inc_by(counts.caught);
    }

    fn update(&self, update: impl FnOnce(&mut StatusState)) {
        let (metrics, name, mut inner) = (&self.metrics, self.stage.name.as_str(), self.lock());
        update(&mut inner);
        let state_name = inner.get_state_name();
        for state in StageHeartbeat::STATES {
            metrics.state.with_label_values(&[name, state]).set(f64::from(state == state_name));
        }
        metrics.lag.with_label_values(&[name]).set(inner.lag() as f64);
        let delay = inner.workers.iter().map(|worker| worker.delay).max().unwrap_or_default();
        metrics.delay.with_label_values(&[name]).set(delay.as_secs_f64());
    }
}
