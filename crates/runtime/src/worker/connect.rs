//! Opens a worker's clients.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use catchment_broker::{Error, FetcherConfig, IsolationLevel, MemberConfig, ProducerConfig};
use catchment_control::check_fault_topic;
use catchment_processors::Arena;
use catchment_record::{RecordBatch, Topic, now_ms};
use catchment_task::{
    Executor, InputKind, OutcomeWriter, OutputValidator, TaskContext, TaskManager, TopicLookupError, WriterConfig,
    list_internal_topics,
};
use tokio::sync::Notify;

use super::config::{Result, WorkerConfig};
use super::output::OutputBuffer;
use super::partition_lag::PartitionLagMetric;
use super::passes::TaskPasses;
use super::redeliveries::RedeliveryProgress;
use super::schemas::SchemaLookup;
use super::state::Worker;
use super::stateful::WorkerState;
use crate::context::StageContext;
use crate::memory::WorkerMemory;
use crate::registry_error::to_broker_error;
use crate::sources::{Clients, open_source};

/// Waits 10 s, so that a topic which is deleted and created again at once does not stop the stage.
const RECREATION_POLLING: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(250)).with_max_times(40);

fn wait_for_recreated_topics(context: &StageContext) -> catchment_broker::Result<()> {
    let stage = context.stage();
    let retry_topics: Vec<_> = (1..=stage.retry_delays.len()).map(|number| stage.retry_topic(number)).collect();
    let outputs = stage.outputs.iter().map(|output| output.topic.as_str()).chain([stage.fault_topic.as_str()]);
    let inputs = stage.inputs.iter().map(|input| input.topic.as_str());
    inputs.chain(outputs).chain(retry_topics.iter().map(String::as_str)).try_for_each(|name| {
        let describe = || context.broker.require_topic(name).map(drop);
        describe.retry(RECREATION_POLLING).when(|error| matches!(error, Error::Fatal(_))).call()
    })
}

/// Describes the stage's output topics and then its fault topic.
pub fn describe_output_topics(context: &StageContext) -> catchment_broker::Result<Vec<Topic>> {
    let stage = context.stage();
    let names = stage.outputs.iter().map(|output| &output.topic).chain([&stage.fault_topic]);
    let topics = names.map(|name| context.broker.require_topic(name)).collect::<catchment_broker::Result<Vec<_>>>()?;
    topics.iter().try_for_each(Error::require_settings)?;
    // At start these are fatal. By now someone has changed the topic, and may change it back.
    check_fault_topic(&topics[stage.outputs.len()], stage.source.as_ref()).map_err(Error::Unavailable)?;
    Ok(topics)
}

fn create_validator(
    context: &Arc<StageContext>,
    input_topics: &[Topic],
    output_topics: &[Topic],
) -> Rc<OutputValidator<'static>> {
    let (stage, shared, input_topics) = (context.stage(), Arc::clone(context), input_topics.to_vec());
    let lookup = move |name: &str| {
        let topic = shared.topic_creator.ensure_topic(&*shared.broker, shared.stage(), &input_topics, name);
        let described = topic.and_then(|it| it.iter().try_for_each(Error::require_settings).and(Ok(it)));
        described.map_err(|error| TopicLookupError(error.to_string()))
    };
    Rc::new(OutputValidator::new(stage, output_topics[..stage.outputs.len()].to_vec(), now_ms(), lookup))
}

/// A worker that has been fenced has a random transactional id, since another node has its own.
fn get_instance_id(WorkerConfig { context, index, transactional_id, .. }: &WorkerConfig) -> Option<String> {
    let name = format!("{}.{index}", context.node_id);
    // Kafka allows only the characters of a topic's name.
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b".-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02x}"),
    };
    let instance_id: String = name.bytes().map(escape).collect();
    (context.is_static_member && transactional_id.ends_with(&name) && instance_id.len() < 250).then_some(instance_id)
}

impl Worker {
    pub fn connect(config: &Rc<WorkerConfig>) -> Result<Self> {
        let (context, stage) = (&config.context, config.context.stage());
        let (broker, wakeup) = (&*context.broker, Arc::new(Notify::new()));
        let memory = if config.is_extra() { WorkerMemory::EXTRA } else { context.memory };
        let table_failure_count = context.count_table_failures();
        if config.is_after_failure {
            wait_for_recreated_topics(context)?;
        }
        stage.pipeline.get_formats().bind_outputs().map_err(to_broker_error)?;
        let output_topics = describe_output_topics(context)?;
        let mut desired = context.desired.subscribe();
        desired.mark_changed();
        let redelivery_config = desired.borrow().redelivery.clone();
        let layout = redelivery_config.take_over(&context.control(), stage)?;
        layout.topics.iter().try_for_each(|redelivery| Error::require_settings(&redelivery.topic))?;
        let redelivery_topics = || layout.topics.iter().map(|redelivery| redelivery.topic.clone());

        let source = stage.source.as_ref().filter(|_| config.input_kind == InputKind::Original);
        let (group, input_topics, worker_index, worker_count): (_, Vec<_>, _, _) = match (config.input_kind, source) {
            (InputKind::Redelivery, _) => (stage.returns_group(), redelivery_topics().collect(), 0, 1),
            (_, Some(source)) => (stage.group.clone(), vec![Topic::new(&source.name, 1, |_| None)], 0, 1),
            (_, None) => {
                let described = config.inputs.topics.iter().map(|name| broker.require_topic(name));
                (stage.group.clone(), described.collect::<catchment_broker::Result<_>>()?, config.index, stage.workers)
            }
        };
        if input_topics.is_empty() {
            // The topic monitor creates it again.
            return Err(Error::Unavailable(format!("topic \"{}\" has been deleted", stage.replay_topic())).into());
        }
        let inputs: Vec<_> = input_topics.iter().map(|topic| topic.name.clone()).collect();
        let validator = create_validator(context, &input_topics, &output_topics);
        let mut task_context = TaskContext::new(stage, &inputs, Rc::clone(&validator), memory.in_flight_bytes)
            .with_input_kind(config.input_kind)
            .with_input_topics(&input_topics);
        if stage.breaker.holds {
            task_context = task_context.with_breaker(&context.breaker);
        }
        task_context.fault_retention_ms = output_topics[stage.outputs.len()].retention_ms;
        task_context.writes_input_checkpoints = !redelivery_config.has_legacy_reader;
        let mut fetched_topics = input_topics.clone();
        if stage.source.is_none() {
            task_context = task_context.with_redelivery_topics(layout.topics.clone());
            let registration = &config.inputs.registration;
            task_context.origin_topic_ids =
                input_topics.iter().map(|it| registration.get_origin_topic_id(it)).collect();
            let find_end = |name: &String| registration.end.as_ref().filter(|_| !stage.is_repartition_topic(name));
            task_context.end_times_ms = inputs.iter().map(|name| Some(find_end(name)?.time_ms)).collect();
            fetched_topics.extend(redelivery_topics());
        }

        let mut produced_topics: Vec<_> = output_topics.iter().cloned().chain(redelivery_topics()).collect();
        let changelog_indices = produced_topics.len()..produced_topics.len() + stage.get_keyed_steps().len();
        for name in list_internal_topics(stage) {
            produced_topics.push(broker.require_topic(name).and_then(|it| Error::require_settings(&it).and(Ok(it)))?);
        }
        // A `reset` or a change of topics may have come since the node started.
        let registration = desired.borrow().state.clone();
        if !changelog_indices.is_empty() {
            registration.reconcile(broker, stage)?;
        }
        let state = WorkerState::new(
            produced_topics[changelog_indices.clone()].to_vec(),
            registration.generation,
            table_failure_count,
        );
        let producer_config = ProducerConfig {
            buffer_bytes: memory.send_bytes,
            is_fenced_by_group: source.is_none(),
            tracked_topics: changelog_indices.collect(),
            wakeup: Arc::clone(&wakeup),
            ..ProducerConfig::new(&config.transactional_id, produced_topics.clone())
        };
        let member_config = MemberConfig {
            group,
            topics: input_topics.clone(),
            worker_index,
            worker_count,
            instance_id: get_instance_id(config),
            wakeup: Arc::clone(&wakeup),
        };
        let Clients { member, fetcher, producer, replies, wakeup } = match source {
            Some(source) => open_source(context, source, member_config, producer_config)?,
            None => {
                let (buffer_bytes, is_cpu_bound) = (memory.fetch_bytes, !stage.pipeline.waits());
                let fetcher_config = FetcherConfig {
                    topics: fetched_topics,
                    buffer_bytes,
                    is_cpu_bound,
                    isolation_level: IsolationLevel::ReadCommitted,
                    wakeup: Arc::clone(&wakeup),
                };
                let fetcher = broker.open_fetcher(&fetcher_config)?;
                // This ends a predecessor's transaction, which would otherwise delay the group's offsets.
                let producer = broker.open_producer(&producer_config)?;
                Clients { member: broker.join_group(&member_config)?, fetcher, producer, replies: None, wakeup }
            }
        };

        let task_context = Rc::new(task_context);
        let writer_config = WriterConfig {
            stage,
            topology_name: &context.topology_name,
            node_id: &context.node_id,
            fault_topic: output_topics[stage.outputs.len()].clone(),
            redelivery_topics: layout.topics.clone(),
        };
        let sink = OutputBuffer::new(producer, produced_topics, memory.staging_bytes, replies);
        let mut writer = OutcomeWriter::new(&task_context, writer_config, sink);
        if config.is_after_failure {
            // Whatever was too much for the last worker is then met alone, with all before it committed.
            writer.max_records = 1;
        }
        let now = Instant::now();
        Ok(Self {
            executor: Executor::new(&stage.pipeline, &validator),
            writer,
            fetcher,
            member,
            config: Rc::clone(config),
            desired,
            wakeup,
            tasks: TaskManager::new(&task_context),
            state,
            task_context,
            validator,
            input_topics,
            output_topics,
            redelivery_config,
            layout,
            passes: TaskPasses::default(),
            redeliveries: RedeliveryProgress::default(),
            arena: Arena::new(),
            batch: RecordBatch::default(),
            batch_index: 0,
            last_fetch_at: now,
            schema_lookup: SchemaLookup::default(),
            high_watermarks: HashMap::new(),
            pending_commit: None,
            last_commit_at: now,
            rows_allowed_at: now,
            last_commit_duration: Duration::ZERO,
            unrecorded_tasks: Vec::new(),
            has_joined: false,
            revoking: Vec::new(),
            last_group_poll_at: now,
            calls_allowed_at: now,
            partition_lag: PartitionLagMetric::new(&context.status),
            started_at: now,
            idle_duration: Duration::ZERO,
            last_outage_check_at: now,
            has_outage: false,
        })
    }
}
