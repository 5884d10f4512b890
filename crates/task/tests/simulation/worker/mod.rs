//! The model worker. It calls the tasks in the same order as the worker of `catchment-runtime`, with a file for each of
//! that worker's. Where the real one blocks, this one changes its [`Phase`] and returns, so that others run meanwhile.

mod assignment;
mod commit;
mod iteration;
mod key_scan;
mod output;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use catchment_plan::Stage;
use catchment_processors::Arena;
use catchment_record::{Offset, RecordBatch, Topic, TopicPartition};
use catchment_task::{
    CircuitBreaker, Executor, Outage, OutcomeWriter, OutputValidator, RedeliveryTopic, TaskContext, TaskManager,
    TaskPosition, WriterConfig,
};

use crate::broker::Broker;
use crate::fetcher::Fetcher;
use crate::injection::{FailureRates, PlantedBug, draw_bool};
use crate::scenario::Scenario;
use crate::service::TaskEpoch;
use crate::stage::INPUT_TOPICS;
use output::{OutputBuffer, WorkerError};

type Result<T> = std::result::Result<T, WorkerError>;

/// What the workers share.
pub struct Cluster {
    pub broker: Broker,
    pub failure_rates: FailureRates,
    pub planted_bug: Option<PlantedBug>,
    /// The records that `resume --skip` has named.
    pub skipped: Vec<(TopicPartition, Offset)>,
    pub last_epoch: TaskEpoch,
}

impl Cluster {
    /// Precedes each operation on the broker. Nothing else that a worker does outlives it, except for its calls.
    fn inject_crash(&self) -> Result<()> {
        if draw_bool(self.failure_rates.crash) { Err(WorkerError::Fatal) } else { Ok(()) }
    }

    fn has_bug(&self, bug: PlantedBug) -> bool {
        self.planted_bug == Some(bug)
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// It starts no executions, and commits what completes before the revoked tasks are dropped.
    Revoking {
        deadline_ms: i64,
    },
    /// It waits for its running executions before the tasks are rewound.
    Aborting {
        deadline_ms: i64,
    },
}

pub struct Worker {
    index: usize,
    scenario: Rc<Scenario>,
    context: Rc<TaskContext<'static>>,
    validator: Rc<OutputValidator<'static>>,
    tasks: TaskManager<'static>,
    executor: Executor<'static>,
    writer: OutcomeWriter<'static, OutputBuffer>,
    fetcher: Fetcher,
    arena: Arena,
    batch: RecordBatch,
    /// The first record of `batch` that the tasks have not received.
    batch_index: usize,
    phase: Phase,
    pending_commit: Option<Vec<(TopicPartition, TaskPosition)>>,
    revoking: Vec<TopicPartition>,
    /// The last input offset that each task has been given in its current epoch.
    last_received: BTreeMap<TopicPartition, Offset>,
    pub epochs: BTreeMap<TopicPartition, TaskEpoch>,
    /// What it reports in its status.
    pub outages: Vec<Outage>,
}

fn describe_topic(name: &str) -> Topic {
    Topic::new(name, 1, |_| None)
}

fn list_redelivery_topics(scenario: &Scenario, stage: &Stage) -> Vec<RedeliveryTopic> {
    let retries = (0..stage.retry_delays.len()).map(|index| (stage.retry_topic(index + 1), Some(index)));
    let partition_count = scenario.config.redelivery_partition_count;
    let describe = |(name, retry_index): (String, _)| RedeliveryTopic {
        topic: describe_topic(&name),
        partition_count,
        retry_index,
    };
    retries.chain([(stage.replay_topic(), None)]).map(describe).collect()
}

impl Worker {
    pub fn new(index: usize, scenario: &Rc<Scenario>, stage: &Stage, breaker: &Arc<CircuitBreaker>) -> Self {
        let (config, redelivery_topics) = (&scenario.config, list_redelivery_topics(scenario, stage));
        let inputs: Vec<_> = INPUT_TOPICS[..config.input_count].iter().map(|name| name.to_string()).collect();
        let outputs = vec![describe_topic(&stage.outputs[0].topic)];
        let validator = Rc::new(OutputValidator::new(stage, outputs, 0, |_| Ok(None)));
        let mut context = TaskContext::new(stage, &inputs, Rc::clone(&validator), config.memory_bytes)
            .with_redelivery_topics(redelivery_topics.clone());
        context.max_buffered_records = config.max_buffered_records;
        context.max_indexed_retries = config.max_indexed_retries.unwrap_or(context.max_indexed_retries);
        let context = Rc::new(if stage.breaker.holds { context.with_breaker(breaker) } else { context });
        let fault_topic = describe_topic(&stage.fault_topic);
        let writer_config =
            WriterConfig { stage, topology_name: "simulation", node_id: "node", fault_topic, redelivery_topics };
        Self {
            index,
            scenario: Rc::clone(scenario),
            tasks: TaskManager::new(&context),
            executor: Executor::new(&stage.pipeline, &validator),
            writer: OutcomeWriter::new(&context, writer_config, OutputBuffer::new(scenario)),
            context,
            validator,
            fetcher: Fetcher::default(),
            arena: Arena::new(),
            batch: RecordBatch::default(),
            batch_index: 0,
            phase: Phase::Running,
            pending_commit: None,
            revoking: Vec::new(),
            last_received: BTreeMap::new(),
            epochs: BTreeMap::new(),
            outages: Vec::new(),
        }
    }

    /// Drops the fetched records that the tasks have not received, so that they are fetched again.
    fn discard_batch(&mut self) {
        if self.batch_index < self.batch.len() {
            self.tasks.refetch();
        }
        self.batch.clear();
        self.batch_index = 0;
    }

    fn start_epoch(&mut self, task: TopicPartition, cluster: &mut Cluster) {
        cluster.last_epoch += 1;
        self.epochs.insert(task, cluster.last_epoch);
        self.last_received.remove(&task);
    }
}
