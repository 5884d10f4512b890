//! The root of the actor tree: one node, with a supervisor for each stage and collector.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use catchment_broker::{Broker, Error, IsolationLevel, Result};
use catchment_control::{Heartbeat, Provisioner, Registration, list_input_topics, register_stages, register_state};
use catchment_plan::{LogicalPlan, Stage, TableSource};
use catchment_task::Drain;
use prometheus::Registry;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use crate::blocking::run_blocking;
use crate::context::{DesiredState, StageContext, StageInputs, count_stage_workers};
use crate::drain::drain_stage;
use crate::follower::ControlFollower;
use crate::memory::MemoryPlan;
use crate::metrics::Metrics;
use crate::registry_error::to_broker_error;
use crate::scaling::{ScalingOptions, run_scaling};
use crate::sources::BoundListener;
use crate::state_database::{StateOptions, open_database};
use crate::status::StageStatus;
use crate::supervisor::{Supervisor, SupervisorMessage};
use crate::table_follower::{TableFollower, TableHandle};
use crate::topic_monitor::TopicMonitor;
use crate::warnings::Warnings;

/// How long workers get to commit and leave their groups. Past it, the broker aborts what is left.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long requests in flight get to settle before the workers are stopped.
const REQUEST_DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct NodeOptions {
    /// Names this process in faults and in transactional ids.
    pub id: String,
    /// The stages to run here. Empty means all.
    pub stages: Vec<String>,
    /// Overrides each stage's `workers`.
    pub workers: Option<usize>,
    /// The budget for fetched, in-flight and unsent records.
    pub memory_bytes: usize,
    pub scaling: ScalingOptions,
    pub state: StateOptions,
    /// Whether `id` will be the same after a restart, so that stages with stores can keep their partitions through it.
    pub has_stable_id: bool,
    pub metrics: Registry,
}

impl NodeOptions {
    pub fn runs_stage(&self, stage: &Stage) -> bool {
        self.stages.is_empty() || self.stages.contains(&stage.name)
    }

    /// The stages that run here, upstream first, each with its number of workers.
    fn select_stages(&self, plan: &LogicalPlan) -> Vec<Stage> {
        let selected = plan.stages.iter().filter(|stage| self.runs_stage(stage));
        let count_workers =
            |stage: &Stage| self.workers.filter(|_| stage.generator().is_none()).unwrap_or(stage.workers);
        let configure = |stage: &Stage| {
            let workers_stated = stage.workers_stated || self.workers.is_some();
            Stage { workers: count_workers(stage), workers_stated, ..stage.clone() }
        };
        selected.map(configure).collect()
    }

    /// The most workers that run at once, apart from those that scaling adds.
    pub fn count_workers(&self, plan: &LogicalPlan) -> usize {
        self.select_stages(plan).iter().map(count_stage_workers).sum()
    }
}

/// Fails if the topology must change. In an outage of the registry, each worker waits for it instead.
fn bind_schemas(topology: &LogicalPlan, stages: &[Stage]) -> Result<()> {
    let inputs = stages.iter().flat_map(|stage| stage.pipeline.get_formats().iter_inputs());
    if inputs.flat_map(|format| format.iter_serdes()).any(|serde| serde.deserializer.is_framed()) {
        topology.schema_cache.get_registry().map_err(to_broker_error)?;
    }
    match stages.iter().try_for_each(|stage| stage.pipeline.get_formats().bind_outputs()).map_err(to_broker_error) {
        Err(Error::Unavailable(_)) => Ok(()),
        result => result,
    }
}

/// Loads the tables from files that `stages` look up, and starts to follow those from streams, which it returns by name.
fn load_tables(
    broker: &Arc<dyn Broker>,
    topology: &LogicalPlan,
    stages: &[Stage],
) -> Result<HashMap<String, Arc<TableHandle>>> {
    let mut handles = HashMap::new();
    for table in
        topology.tables.iter().filter(|table| stages.iter().any(|stage| stage.tables.contains(&table.rows.name)))
    {
        for note in table.load_file().map_err(|error| Error::Fatal(error.to_string()))? {
            tracing::warn!(table = table.rows.name, "{note}");
        }
        if let TableSource::Topic { name, time_policy } = &table.source {
            handles.insert(table.rows.name.clone(), TableFollower::spawn(broker, table, name, time_policy));
        }
    }
    Ok(handles)
}

/// One process's share of a topology.
pub struct Node {
    contexts: Vec<Arc<StageContext>>,
    warnings: Arc<Warnings>,
    /// Present until the node starts.
    background: Option<(ControlFollower, TopicMonitor)>,
    scaling: ScalingOptions,
    sockets: Vec<BoundListener>,
    listeners: JoinSet<()>,
    /// A change tells the listeners to take no more requests.
    closing: watch::Sender<()>,
    running: Option<Running>,
}

struct Running {
    root: ActorRef<SupervisorMessage>,
    ended: JoinHandle<()>,
    follower: std::thread::JoinHandle<()>,
    is_follower_stopping: Arc<AtomicBool>,
    /// Dropping it ends the topic monitor.
    monitor_guard: mpsc::Sender<()>,
    scaling: JoinHandle<()>,
}

impl Node {
    /// Creates missing topics and decides where each stage starts. This blocks, and nothing runs yet.
    pub fn prepare(broker: &Arc<dyn Broker>, topology: &Arc<LogicalPlan>, options: &NodeOptions) -> Result<Self> {
        Self::plan(broker, topology, options)?.bind()
    }

    /// All of [`Self::prepare`] that can be done while the node which this one will replace still runs.
    pub fn plan(broker: &Arc<dyn Broker>, topology: &Arc<LogicalPlan>, options: &NodeOptions) -> Result<Self> {
        let mut provisioner = Provisioner::new(&**broker, topology);
        provisioner.ensure_all()?;
        let control = provisioner.ensure_control_topic()?;
        let (stages, mut table) = (options.select_stages(topology), control.read_table()?);
        provisioner.plan.add_history(&table)?;
        provisioner.check_optional_topics()?;
        bind_schemas(topology, &stages)?;
        let registrations = register_stages(&control, &mut table, topology, &stages)?;
        let has_stores = stages.iter().any(|stage| !stage.get_keyed_steps().is_empty());
        let state_database = has_stores.then(|| open_database(&options.state)).transpose()?;
        let tables = load_tables(broker, topology, &stages)?;
        for stage in &stages {
            register_state(&control, &table, stage)?;
            provisioner.recreate_replay_topic(&table, stage)?;
            provisioner.recover_replay_topic(&table, stage)?;
        }
        for stage in &topology.stages {
            for level in 1..=stage.retry_delays.len() {
                provisioner.ensure_redelivery_topic(&table, stage, &stage.retry_topic(level))?;
            }
        }
        // Workers start from the rows that were just written.
        control.update_table(&mut table)?;
        let heartbeats = Heartbeat::list_live(&table)?;
        let memory = MemoryPlan {
            budget_bytes: options.memory_bytes,
            worker_count: stages.iter().map(count_stage_workers).sum(),
            waiting_worker_count: stages.iter().filter(|stage| stage.pipeline.waits()).map(count_stage_workers).sum(),
        };
        let metrics = Metrics::register(&options.metrics, &topology.name).map_err(|error| {
            Error::Fatal(format!("a processor's metric has the name of one of Catchment's: {error}"))
        })?;
        let (warnings, metrics) = (Arc::new(Warnings::new(metrics.warnings.clone())), Arc::new(metrics));
        let create_context = |(stage, registration): (Stage, Registration)| {
            // A topic that has appeared since the registration is left to topic discovery, which registers it.
            let mut topics = list_input_topics(&**broker, &stage)?;
            topics.retain(|topic| !stage.reads_by_pattern(topic) || registration.inputs.contains_key(topic));
            let inputs = Arc::new(StageInputs { topics, registration });
            let desired = DesiredState { inputs, ..DesiredState::read(&table, &heartbeats, &stage)? };
            let all_tables = topology.tables.iter().map(|table| &table.rows);
            let own_tables = all_tables.filter(|table| stage.tables.contains(&table.name)).cloned().collect();
            Ok(Arc::new(StageContext {
                broker: Arc::clone(broker),
                control_topic: control.topic.without_id(),
                topology_name: topology.name.clone(),
                node_id: options.id.clone(),
                warnings: Arc::clone(&warnings),
                checked_reset_at_ms: Mutex::new(desired.state.reset_at_ms),
                desired: watch::Sender::new(desired),
                breaker: Arc::default(),
                memory: memory.get_share(stage.pipeline.waits()),
                state_database: state_database.clone(),
                is_static_member: options.has_stable_id && !stage.get_keyed_steps().is_empty(),
                tables: stage.tables.iter().filter_map(|name| tables.get(name).cloned()).collect(),
                requests: stage.has_requests().then(Arc::default),
                discovery_lock: Mutex::default(),
                topic_creator: Default::default(),
                relocator: Default::default(),
                is_maintainer: AtomicBool::new(false),
                status: Arc::new(StageStatus::new(stage, own_tables, Arc::clone(&metrics))),
            }))
        };
        let contexts: Vec<_> = stages.into_iter().zip(registrations).map(create_context).collect::<Result<_>>()?;
        // A shorter retention deletes faults, so it is applied only once the topology has passed every check.
        provisioner.apply_fault_retention()?;
        let backup = table.clone();
        table.isolation_level = IsolationLevel::ReadUncommitted;
        let follower = ControlFollower {
            broker: Arc::clone(broker),
            topology: Arc::clone(topology),
            topic: control.topic,
            backup,
            table,
            node_id: options.id.clone(),
            stages: contexts.clone(),
            warnings: Arc::clone(&warnings),
            is_stopping: Arc::default(),
        };
        let monitor = TopicMonitor {
            broker: Arc::clone(broker),
            topology: Arc::clone(topology),
            stages: contexts.clone(),
            warnings: Arc::clone(&warnings),
        };
        let (listeners, closing) = (JoinSet::new(), watch::Sender::new(()));
        let max_extra_workers = options.scaling.max_extra_workers.min(memory.count_extra_workers());
        Ok(Self {
            contexts,
            warnings,
            background: Some((follower, monitor)),
            scaling: ScalingOptions { max_extra_workers, ..options.scaling },
            sockets: Vec::new(),
            listeners,
            closing,
            running: None,
        })
    }

    /// The rest of it: takes the addresses at which stages listen.
    pub fn bind(self) -> Result<Self> {
        Ok(Self { sockets: self.contexts.iter().filter_map(BoundListener::bind).collect::<Result<_>>()?, ..self })
    }

    /// The stages that run here, upstream first.
    pub fn stages(&self) -> Vec<Arc<StageStatus>> {
        self.contexts.iter().map(|context| Arc::clone(&context.status)).collect()
    }

    pub fn get_warnings(&self) -> Arc<Warnings> {
        Arc::clone(&self.warnings)
    }

    pub async fn start(&mut self) -> Result<()> {
        if let Some((follower, monitor)) = self.background.take() {
            let spawned = Actor::spawn(None, Root, self.contexts.clone()).await;
            let (root, ended) = spawned.map_err(|error| Error::Fatal(format!("cannot start the node: {error}")))?;
            let is_follower_stopping = Arc::clone(&follower.is_stopping);
            let (follower, (monitor_guard, shutdown)) = (std::thread::spawn(|| follower.run()), mpsc::channel());
            std::thread::spawn(move || monitor.run(&shutdown));
            let scaling = tokio::spawn(run_scaling(self.contexts.clone(), self.scaling));
            self.running = Some(Running { root, ended, follower, is_follower_stopping, monitor_guard, scaling });
        }
        for socket in self.sockets.drain(..) {
            let serving = socket.serve(self.closing.subscribe());
            self.listeners.spawn(serving.map_err(|error| Error::Fatal(format!("cannot take requests: {error}")))?);
        }
        Ok(())
    }

    /// Returns when each stage has settled its current input or has halted, and fails if an outage lasts.
    ///
    /// The stages come upstream first, so each takes its end only when nothing more is on its way to it.
    pub async fn drain(&self, closes_windows: bool, outage_timeout: Duration) -> Result<()> {
        for context in &self.contexts {
            // A table's stage comes before those that look it up, and after those that write its stream.
            context.tables.iter().for_each(|table| table.is_drained.store(true, Ordering::Relaxed));
            drain_stage(context, Drain { closes_windows }, outage_timeout).await?;
        }
        Ok(())
    }

    /// Returns if the root of the actors has failed. It takes them all with it, so the process should end.
    pub async fn wait_for_failure(&self) -> Error {
        match &self.running {
            Some(running) => _ = running.root.wait(None).await,
            None => std::future::pending().await,
        }
        Error::Fatal("the node has failed; start it again to continue from its last commits".to_owned())
    }

    /// Has every worker commit what it has completed and leave its group.
    pub async fn shut_down(mut self) {
        let Some(Running { root, ended, follower, is_follower_stopping, monitor_guard, scaling }) = self.running else {
            return;
        };
        scaling.abort();
        drop(monitor_guard);
        self.closing.send_replace(());
        let mut answered = async || while self.listeners.join_next().await.is_some() {};
        _ = timeout(REQUEST_DRAIN_TIMEOUT, answered()).await;
        if root.cast(SupervisorMessage::ShutDown).is_ok() && timeout(SHUTDOWN_TIMEOUT, ended).await.is_err() {
            tracing::warn!("some workers did not finish in time; their uncommitted records will be read again");
        }
        // The heartbeat outlives the workers, so that a node which is gone from the table can commit no more.
        is_follower_stopping.store(true, Ordering::Relaxed);
        follower.thread().unpark();
        // The workers have refused what they could not finish, and those replies have yet to be sent.
        _ = timeout(Duration::from_secs(1), answered()).await;
        // A node that cannot remove its heartbeat soon counts as dead anyway.
        _ = timeout(Duration::from_secs(1), run_blocking(|| follower.join())).await;
    }
}

struct Root;

#[derive(Default)]
struct Children {
    supervisors: HashMap<ActorId, (ActorRef<SupervisorMessage>, Arc<StageContext>)>,
    is_shutting_down: bool,
}

impl Children {
    async fn spawn(
        &mut self,
        root: &ActorRef<SupervisorMessage>,
        context: Arc<StageContext>,
    ) -> std::result::Result<(), ActorProcessingErr> {
        let (supervisor, _) = Actor::spawn_linked(None, Supervisor, Arc::clone(&context), root.get_cell()).await?;
        self.supervisors.insert(supervisor.get_id(), (supervisor, context));
        Ok(())
    }
}

impl Actor for Root {
    type Msg = SupervisorMessage;
    type State = Children;
    type Arguments = Vec<Arc<StageContext>>;

    async fn pre_start(
        &self,
        myself: ActorRef<SupervisorMessage>,
        contexts: Self::Arguments,
    ) -> std::result::Result<Children, ActorProcessingErr> {
        let mut children = Children::default();
        for context in contexts {
            children.spawn(&myself, context).await?;
        }
        Ok(children)
    }

    async fn handle(
        &self,
        myself: ActorRef<SupervisorMessage>,
        message: SupervisorMessage,
        children: &mut Children,
    ) -> std::result::Result<(), ActorProcessingErr> {
        if matches!(message, SupervisorMessage::ShutDown) {
            // A parent that exits kills its children, so they must stop first.
            children.is_shutting_down = true;
            children
                .supervisors
                .values()
                .for_each(|(supervisor, _)| drop(supervisor.cast(SupervisorMessage::ShutDown)));
            if children.supervisors.is_empty() {
                myself.stop(None);
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<SupervisorMessage>,
        event: SupervisionEvent,
        children: &mut Children,
    ) -> std::result::Result<(), ActorProcessingErr> {
        let (SupervisionEvent::ActorTerminated(actor, ..) | SupervisionEvent::ActorFailed(actor, _)) = event else {
            return Ok(());
        };
        match children.supervisors.remove(&actor.get_id()) {
            Some((_, context)) if !children.is_shutting_down => {
                let (stage, log) = (&context.stage().name, context.broker.location());
                tracing::error!(stage, log, "the supervisor failed, and is started again");
                context.status.count_restart();
                children.spawn(&myself, context).await?;
            }
            _ if children.supervisors.is_empty() => myself.stop(None),
            _ => {}
        }
        Ok(())
    }
}
