//! What all the actors of one stage share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use catchment_broker::{Broker, Result};
use catchment_control::{
    Backlog, BegunPartitions, ControlTable, ControlTopic, Directive, Heartbeat, KnownOffsets, KnownTopicIds,
    RedeliveryConfig, Registration, Relocator, Replayed, StateRegistration, TopicCreator,
};
use catchment_plan::Stage;
use catchment_record::{Partition, Topic};
use catchment_state::StateDatabase;
use catchment_task::{CircuitBreaker, Drain};
use tokio::sync::watch;

use crate::memory::WorkerMemory;
use crate::request_queue::RequestQueue;
use crate::status::StageStatus;
use crate::table_follower::TableHandle;
use crate::warnings::{WarningKind, Warnings};

/// A stage with a source has one more, for its retry and replay topics.
pub(crate) fn count_stage_workers(stage: &Stage) -> usize {
    stage.workers + usize::from(stage.source.is_some())
}

/// The topics that a node reads for a stage.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct StageInputs {
    /// Those of [`Stage::inputs`], and then those that its patterns match.
    pub topics: Vec<String>,
    /// It covers all of `topics`.
    pub registration: Registration,
}

/// What a heartbeat says that `stage` reads. Nodes that differ only in the topics that they have matched so far are equal.
pub(crate) fn iter_declared_inputs(stage: &Stage) -> impl Iterator<Item = &String> {
    stage.inputs.iter().chain(stage.input_patterns.iter().map(|pattern| &pattern.input)).map(|input| &input.topic)
}

/// What the control topic says of a stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DesiredState {
    pub directive: Directive,
    pub redelivery: RedeliveryConfig,
    pub known_offsets: KnownOffsets,
    pub begun_partitions: Vec<BegunPartitions>,
    pub known_topic_ids: KnownTopicIds,
    /// A node of version 0.1 that runs the stage. It reads the retry and replay topics outside the stage's group.
    pub legacy_node: Option<String>,
    /// Whether some node reads other topics for the stage, as in a rolling deploy that changes `from`.
    pub has_mixed_inputs: bool,
    pub has_replay_topic: bool,
    /// Why one of the stage's topics would lose records. The topic monitor sets it, not the control topic.
    pub unsafe_topic: Option<String>,
    /// Topic discovery sets it, not the control topic.
    pub inputs: Arc<StageInputs>,
    pub state: StateRegistration,
    /// The last request of this node's `--drain`, with its number.
    pub drain: Option<(u64, Drain)>,
    /// The workers beyond [`Stage::workers`]. Scaling sets it, not the control topic.
    pub extra_worker_count: usize,
}

impl DesiredState {
    /// `heartbeats` are those of the live nodes.
    pub fn read(table: &ControlTable, heartbeats: &[Heartbeat], stage: &Stage) -> Result<Self> {
        let runners = || heartbeats.iter().filter_map(|heartbeat| Some((heartbeat, heartbeat.stages.get(&stage.id)?)));
        // A stage with a source shares only the `returns` group with that version, which gives each partition one owner.
        let legacy = runners().find(|(heartbeat, _)| !heartbeat.has_tasks && stage.source.is_none());
        Ok(Self {
            directive: table.get(&stage.id)?.unwrap_or_default(),
            redelivery: RedeliveryConfig::read(table, stage)?,
            known_offsets: table.get(&stage.id)?.unwrap_or_default(),
            known_topic_ids: table.get(&stage.id)?.unwrap_or_default(),
            begun_partitions: table.list_rows(&format!("{}/", stage.id))?.into_iter().map(|(_, row)| row).collect(),
            legacy_node: legacy.map(|(heartbeat, _)| heartbeat.node.clone()),
            has_mixed_inputs: runners().any(|(_, own)| !own.inputs.iter().eq(iter_declared_inputs(stage))),
            has_replay_topic: table.get::<Replayed>(&stage.id)?.is_some(),
            unsafe_topic: None,
            inputs: Arc::default(),
            state: table.get(&stage.id)?.unwrap_or_default(),
            drain: None,
            extra_worker_count: 0,
        })
    }

    pub fn has_begun(&self, topic: &Topic, partition: Partition) -> bool {
        let is_same_topic = |row: &&BegunPartitions| row.topic == topic.name && !row.topic_id.conflicts_with(topic.id);
        self.begun_partitions.iter().filter(is_same_topic).any(|row| row.partitions.contains(&partition.0))
    }
}

pub(crate) struct StageContext {
    pub broker: Arc<dyn Broker>,
    /// It has no id, since the follower restores a deleted one under its name.
    pub control_topic: Topic,
    pub topology_name: String,
    pub node_id: String,
    pub status: Arc<StageStatus>,
    pub warnings: Arc<Warnings>,
    pub desired: watch::Sender<DesiredState>,
    /// The last `reset` that the node's keyed steps are known to fit.
    pub checked_reset_at_ms: Mutex<Option<i64>>,
    pub breaker: Arc<CircuitBreaker>,
    pub memory: WorkerMemory,
    /// Present if a stage of the node has keyed steps.
    pub state_database: Option<Arc<StateDatabase>>,
    /// Whether its workers keep their partitions through a quick restart.
    pub is_static_member: bool,
    /// The tables from streams that the stage looks up.
    pub tables: Vec<Arc<TableHandle>>,
    /// Where requests wait, in a stage with an `http` source.
    pub requests: Option<Arc<RequestQueue>>,
    /// It is held while the inputs are refreshed, so that an earlier listing never replaces a later one.
    pub discovery_lock: Mutex<()>,
    pub topic_creator: TopicCreator,
    pub relocator: Mutex<Relocator>,
    /// Whether this node owns the stage's first partition, and so maintains its retry and replay topics.
    pub is_maintainer: AtomicBool,
}

impl StageContext {
    pub fn stage(&self) -> &Stage {
        &self.status.stage
    }

    pub fn control(&self) -> ControlTopic<'_> {
        ControlTopic { broker: &*self.broker, topic: self.control_topic.clone() }
    }

    pub fn set_desired_state(&self, desired: DesiredState) {
        self.desired.send_if_modified(|current| {
            let (unsafe_topic, inputs) = (current.unsafe_topic.clone(), Arc::clone(&current.inputs));
            let DesiredState { drain, extra_worker_count, .. } = *current;
            let desired = DesiredState { unsafe_topic, inputs, drain, extra_worker_count, ..desired };
            std::mem::replace(current, desired) != *current
        });
    }

    /// Fails during a `reset`, and after one with other keyed steps than this node was started with.
    pub fn check_reset(&self) -> Result<()> {
        let state = self.desired.borrow().state.clone();
        let mut checked_at_ms = self.checked_reset_at_ms.lock().unwrap_or_else(PoisonError::into_inner);
        state.require_complete(self.stage())?;
        if *checked_at_ms != state.reset_at_ms {
            state.require_same_steps(self.stage())?;
            *checked_at_ms = state.reset_at_ms;
        }
        Ok(())
    }

    pub fn count_table_failures(&self) -> u64 {
        self.tables.iter().map(|table| table.failure_count.load(Ordering::SeqCst)).sum()
    }

    pub fn set_warning(&self, kind: WarningKind, message: Option<String>) {
        self.warnings.set_for_stage(&self.stage().name, kind, message);
    }

    pub fn get_inputs(&self) -> Arc<StageInputs> {
        Arc::clone(&self.desired.borrow().inputs)
    }

    /// The offsets that the stage's inputs hold now.
    pub fn fetch_backlog(&self) -> Result<Backlog> {
        let inputs = self.get_inputs();
        Backlog::fetch(&*self.broker, self.stage(), &inputs.topics, inputs.registration.end.as_ref())
    }
}
