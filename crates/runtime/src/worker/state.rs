//! The fields of a worker. The sibling modules hold its methods, one concern to a file.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_broker::{Fetcher, GroupMember};
use catchment_control::{RedeliveryConfig, RedeliveryLayout, TopicPartitionOffset};
use catchment_processors::Arena;
use catchment_record::{Offset, RecordBatch, Topic, TopicPartition};
use catchment_task::{
    Executor, OutcomeWriter, OutputValidator, TaskContext, TaskManager, TaskPosition, TransactionProgress,
};
use tokio::sync::{Notify, watch};

use super::config::WorkerConfig;
use super::output::OutputBuffer;
use super::partition_lag::PartitionLagMetric;
use super::passes::TaskPasses;
use super::redeliveries::RedeliveryProgress;
use super::schemas::SchemaLookup;
use super::stateful::WorkerState;
use crate::context::DesiredState;

pub(super) const ROW_BACKOFF: Duration = Duration::from_secs(60);

/// A transaction whose commit is in flight.
pub(super) struct PendingCommit {
    pub positions: Vec<(TopicPartition, TaskPosition)>,
    pub progress: TransactionProgress,
    pub started_at: Instant,
    /// The drain request that it completes.
    pub drain_number: Option<u64>,
}

pub(super) struct Worker {
    // Fields drop in this order: the transaction ends before the partitions pass to another member.
    pub executor: Executor<'static>,
    pub writer: OutcomeWriter<'static, OutputBuffer>,
    pub fetcher: Box<dyn Fetcher>,
    pub member: Box<dyn GroupMember>,

    pub config: Rc<WorkerConfig>,
    pub desired: watch::Receiver<DesiredState>,
    pub wakeup: Arc<Notify>,
    pub task_context: Rc<TaskContext<'static>>,
    pub validator: Rc<OutputValidator<'static>>,
    pub tasks: TaskManager<'static>,
    pub state: WorkerState,
    /// The subscription, as it was described when the worker started.
    pub input_topics: Vec<Topic>,
    /// The output topics and the fault topic, as they were described when the worker started.
    pub output_topics: Vec<Topic>,
    pub redelivery_config: RedeliveryConfig,
    pub layout: RedeliveryLayout,
    pub passes: TaskPasses,
    pub redeliveries: RedeliveryProgress,

    pub arena: Arena,
    pub batch: RecordBatch,
    /// The first record of `batch` that the tasks have not received.
    pub batch_index: usize,
    pub last_fetch_at: Instant,
    pub schema_lookup: SchemaLookup,
    pub high_watermarks: HashMap<TopicPartition, Offset>,

    pub pending_commit: Option<PendingCommit>,
    pub last_commit_at: Instant,
    /// After a failure, no progress is written to the control topic before this time, since each attempt blocks.
    pub rows_allowed_at: Instant,
    pub last_commit_duration: Duration,

    /// Assigned tasks that the control topic does not yet list as having offsets.
    pub unrecorded_tasks: Vec<TopicPartition>,
    pub has_joined: bool,
    /// Tasks that the group has revoked, and that are committing what they have completed.
    pub revoking: Vec<TopicPartition>,
    pub last_group_poll_at: Instant,
    /// No execution starts before this time, while it is uncertain whether the worker is still in its group.
    pub calls_allowed_at: Instant,

    pub partition_lag: PartitionLagMetric,
    pub started_at: Instant,
    /// How long it has waited for events in all.
    pub idle_duration: Duration,
    pub last_outage_check_at: Instant,
    pub has_outage: bool,
}

impl Worker {
    pub fn has_waiting_steps(&self) -> bool {
        self.config.context.stage().pipeline.waits()
    }

    pub fn name_position(&self, (source, offset): (TopicPartition, Offset)) -> TopicPartitionOffset {
        TopicPartitionOffset::new(self.task_context.get_topic_name(source.topic_index), source.partition, offset)
    }

    /// Drops the fetched records that the tasks have not received, so that they are fetched again.
    pub fn discard_batch(&mut self) {
        if self.batch_index < self.batch.len() {
            self.tasks.refetch();
        }
        self.batch.clear();
        self.batch_index = 0;
    }
}
