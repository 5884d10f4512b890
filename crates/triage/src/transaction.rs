//! The transactions that close faults.
//!
//! Replays and discards of a stage share one transactional id. A command opens a producer with it, which fences any
//! other command, and only then reads which faults are open. It commits the records that it sends together with the
//! rows that close their faults.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bumpalo::Bump;
use catchment_broker::{Broker, ProducerConfig, TransactionalProducer};
use catchment_control::{ControlTopic, Provisioner, Stamp};
use catchment_plan::Stage;
use catchment_record::{Input, Offset, Partition, Partitioning, Record, Topic, TopicId, now_ms};
use catchment_task::{RedeliveryTopic, RetryMetadata};
use roaring::RoaringTreemap;

use crate::batch::ReplayRecord;
use crate::context::Triage;
use crate::error::{Error, Result};
use crate::filter::FaultState;
use crate::offset_codec::encode_offsets;
use crate::position::RecordPosition;
use crate::replay_offsets::ReplayOffsets;
use crate::status::{FaultStatusIndex, StatusRow};
use crate::summary::FaultSummary;

pub(crate) const MAX_FAULTS_PER_TRANSACTION: usize = 200_000;
/// A transaction is open only while one batch is written. If the command is killed, readers block for at most this long.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);
/// A smaller row is rewritten with the next transaction's offsets, so that a slow replay leaves few rows. A larger one
/// is not, so that the topic does not fill with copies.
const MAX_REWRITTEN_ROW_BYTES: usize = 512;
/// This many runs and replays take under 512 KiB, whatever their offsets.
const MAX_RUNS_PER_ROW: usize = 20_000;
/// Indexes into the producer's topics.
const CONTROL_TOPIC: usize = 0;
const REPLAY_TOPIC: usize = 1;

/// What a [`StatusWriter`] writes besides the control topic.
#[derive(Clone, Copy)]
pub(crate) enum WrittenTopics<'t> {
    Replay(&'t RedeliveryTopic),
    /// The destinations of dead letters, or none.
    Plain(&'t [Topic]),
}

/// The task that settles a replayed record: its input, as an index into [`StatusWriter::inputs`], and its partition.
type ReplayTask = (usize, Partition);

/// A fault whose replay is in the open transaction.
struct SentFault {
    position: RecordPosition,
    timestamp: i64,
    task: ReplayTask,
}

/// A [`StatusRow`] that may still change.
struct PendingRow {
    name: String,
    offsets: RoaringTreemap,
    /// By task: each fault's offset, with that of its replay.
    replays: BTreeMap<ReplayTask, Vec<(i64, i64)>>,
    /// The runs and the replays. It is an upper bound, since a later offset may join two runs.
    run_count: usize,
    last: (RecordPosition, i64),
    is_dirty: bool,
}

/// Closes faults of one stage. It never aborts: that reopens the producer, and would fence a newer command.
pub(crate) struct StatusWriter<'a> {
    stage: &'a Stage,
    state: FaultState,
    by: &'a str,
    broker: &'a dyn Broker,
    producer: Box<dyn TransactionalProducer>,
    fault_topic_id: TopicId,
    replay_topic: Option<RedeliveryTopic>,
    inputs: Vec<String>,
    sent_faults: Vec<SentFault>,
    /// By partition. Only the last row of each takes more offsets.
    pending_rows: Vec<Vec<PendingRow>>,
    deletable_rows: Vec<String>,
}

impl<'a> StatusWriter<'a> {
    /// Fences other commands on the stage, and then reads the states of its faults. They move to `state`.
    pub fn open(
        triage: &Triage<'a>,
        stage: &'a Stage,
        state: FaultState,
        fault_topic: &Topic,
        written_topics: WrittenTopics<'_>,
    ) -> Result<(Self, FaultStatusIndex)> {
        let (control, transactional_id) = match &stage.dead_letters {
            Some(it) => {
                (Provisioner::new(triage.broker(), triage.topology).ensure_control_topic()?, it.state_topic.clone())
            }
            None => (triage.control.clone(), format!("{}.triage", stage.group)),
        };
        let (replay_topic, topics) = match written_topics {
            WrittenTopics::Replay(replay_topic) => (Some(replay_topic), std::slice::from_ref(&replay_topic.topic)),
            WrittenTopics::Plain(topics) => (None, topics),
        };
        let topics: Vec<_> = [&control.topic].into_iter().chain(topics).cloned().collect();
        let config = ProducerConfig::new(transactional_id, topics).with_timeout(TRANSACTION_TIMEOUT);
        let config = ProducerConfig { reports_offsets: replay_topic.is_some(), ..config };
        let producer = triage.broker().open_producer(&config).map_err(|error| convert_error(stage, error))?;
        let status = FaultStatusIndex::read(&control, &control.read_table()?, stage, fault_topic)?;
        let writer = Self {
            stage,
            state,
            by: triage.by,
            broker: triage.broker(),
            producer,
            fault_topic_id: fault_topic.id,
            replay_topic: replay_topic.cloned(),
            inputs: Vec::new(),
            sent_faults: Vec::new(),
            pending_rows: status.partitions.iter().map(|_| Vec::new()).collect(),
            deletable_rows: status.list_deletable_rows(),
        };
        Ok((writer, status))
    }

    /// Sends `record` as the replay of `fault`, and closes that fault.
    #[inline]
    pub fn send_replay(&mut self, fault: &ReplayRecord<'_>, record: &Record<'_>) -> Result<()> {
        let target = self.replay_topic.as_ref().expect("a replay has a topic");
        let (Input { topic, partition: source, .. }, partition) =
            (fault.input, target.get_partition(fault.input.partition));
        let (input, task_partition) =
            if self.stage.source.is_some() { (target.topic.name.as_str(), partition) } else { (topic, source) };
        let input_index = self.inputs.iter().position(|name| name == input).unwrap_or_else(|| {
            self.inputs.push(input.to_owned());
            self.inputs.len() - 1
        });
        let task = (input_index, task_partition);
        self.sent_faults.push(SentFault { position: fault.position, timestamp: fault.failed_ms, task });
        let result = self.producer.send(REPLAY_TOPIC, Partitioning::Fixed(partition), record);
        result.map_err(|error| convert_error(self.stage, error))
    }

    /// `topic_index` is an index into [`WrittenTopics::Plain`].
    pub fn send_record(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()> {
        let result = self.producer.send(CONTROL_TOPIC + 1 + topic_index, partitioning, record);
        result.map_err(|error| convert_error(self.stage, error))
    }

    /// Tells the task of `fault`, whose record has `key`, that it is discarded.
    pub fn send_discard_notice(&mut self, fault: &FaultSummary<'_>, key: &[u8]) -> Result<()> {
        let target = self.replay_topic.as_ref().expect("a notice has a topic");
        let (source, arena) = (&fault.source, Bump::new());
        let (partition, record) = (Partition(source.partition), Record { key: Some(key), ..Record::default() });
        let input = Input { topic: &source.topic, partition, offset: Offset(source.offset), record };
        let metadata = RetryMetadata { origin: fault.get_origin(), is_discarded: true, ..RetryMetadata::default() };
        let (notice, partition) = (metadata.wrap(&input, now_ms(), &arena), target.get_partition(partition));
        let result = self.producer.send(REPLAY_TOPIC, Partitioning::Fixed(partition), &notice);
        result.map_err(|error| convert_error(self.stage, error))
    }

    /// Whether the open transaction should be committed before another record is sent.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.producer.is_full()
    }

    /// How long the next transaction must wait for a quota.
    pub fn get_delay(&self) -> Duration {
        self.producer.get_ready_time().map_or(Duration::ZERO, |time| time.saturating_duration_since(Instant::now()))
    }

    /// `timestamp` is that of the fault record.
    #[inline]
    pub fn close_fault(&mut self, position: RecordPosition, timestamp: i64) {
        self.add_to_row(position, timestamp);
    }

    #[inline]
    fn add_to_row(&mut self, position: RecordPosition, timestamp: i64) -> &mut PendingRow {
        let (last, rows) = ((position, timestamp), &mut self.pending_rows[position.partition as usize]);
        if rows.last().is_none_or(|row| row.run_count >= MAX_RUNS_PER_ROW) {
            let (name, (offsets, replays)) =
                (format!("{}/{}", self.stage.id, uuid::Uuid::new_v4().simple()), Default::default());
            rows.push(PendingRow { name, offsets, replays, run_count: 0, last, is_dirty: true });
        }
        let row = rows.last_mut().expect("a row was added");
        row.run_count += usize::from(position.offset != row.last.0.offset + 1);
        row.offsets.insert(position.offset as u64);
        (row.last, row.is_dirty) = (row.last.max(last), true);
        row
    }

    /// Closes the faults that were sent, each with the offset that the broker has given its replay.
    fn close_sent_faults(&mut self) -> catchment_broker::Result<()> {
        let Some(target) = self.replay_topic.clone().filter(|_| !self.sent_faults.is_empty()) else { return Ok(()) };
        let mut offsets = BTreeMap::<_, Vec<_>>::new();
        self.producer.flush()?.into_iter().for_each(|(partition, it)| offsets.entry(partition).or_default().push(it));
        offsets.values_mut().for_each(|offsets| offsets.sort_unstable_by(|a, b| b.cmp(a)));
        if self.broker.describe_topic(&target.topic.name)?.is_none_or(|topic| topic.id.conflicts_with(target.topic.id))
        {
            return Err(catchment_broker::Error::TransactionAbortable(format!(
                "topic \"{}\" was deleted",
                target.topic.name
            )));
        }
        for SentFault { position, timestamp, task } in std::mem::take(&mut self.sent_faults) {
            let row = self.add_to_row(position, timestamp);
            if let Some(Offset(offset)) = offsets.get_mut(&target.get_partition(task.1)).and_then(Vec::pop) {
                row.replays.entry(task).or_default().push((position.offset, offset));
                row.run_count += 1;
            }
        }
        Ok(())
    }

    /// Commits the records that were sent and the faults that were closed since the last call.
    pub fn commit(&mut self) -> Result<()> {
        self.send_rows().and_then(|()| self.producer.commit()).map_err(|error| convert_error(self.stage, error))
    }

    fn send_rows(&mut self) -> catchment_broker::Result<()> {
        self.close_sent_faults()?;
        let encode_replays = |(&(input, partition), pairs): (&ReplayTask, &Vec<_>)| {
            let target = self.replay_topic.as_ref().expect("a replay has a topic");
            ReplayOffsets::new(
                (&self.inputs[input], partition),
                target.topic.id,
                target.get_partition(partition),
                pairs,
            )
        };
        let dead_letters = self.stage.dead_letters.as_ref().filter(|_| self.state == FaultState::Replayed);
        for name in self.deletable_rows.drain(..) {
            ControlTopic::send_row::<StatusRow>(&mut *self.producer, CONTROL_TOPIC, &name, None)?;
        }
        for rows in self.pending_rows.iter_mut().filter(|rows| rows.iter().any(|row| row.is_dirty)) {
            for pending in std::mem::take(rows) {
                let row = StatusRow {
                    state: self.state,
                    stamp: Stamp::now(self.by),
                    first_offset: pending.offsets.min().expect("a row has an offset") as i64,
                    topic_id: self.fault_topic_id,
                    last: pending.last,
                    offsets: encode_offsets(&pending.offsets),
                    replays: pending.replays.iter().map(encode_replays).collect(),
                    destination: dead_letters.and_then(|it| it.replay_topic.clone()),
                };
                ControlTopic::send_row(&mut *self.producer, CONTROL_TOPIC, &pending.name, Some(&row))?;
                let size = row.offsets.len() + row.replays.iter().map(|replay| replay.pairs.len()).sum::<usize>();
                if size < MAX_REWRITTEN_ROW_BYTES && pending.run_count < MAX_RUNS_PER_ROW {
                    rows.push(PendingRow { is_dirty: false, ..pending });
                }
            }
        }
        Ok(())
    }
}

fn convert_error(stage: &Stage, error: catchment_broker::Error) -> Error {
    match error {
        catchment_broker::Error::Fenced(_) => Error::Fenced(stage.name.clone()),
        other => other.into(),
    }
}
