//! The model worker's sink, which stages records while the previous transaction commits.

use std::rc::Rc;

use catchment_envelope::Fault;
use catchment_record::{FetchedRecord, Offset, Partition, Partitioning, Record, Topic, TopicPartition};
use catchment_task::{RecordSink, RequestOutcome, RetryMetadata, TopicLookupError};

use crate::broker::{Effect, Transaction};
use crate::injection::{choose_one, draw_bool};
use crate::scenario::{RecordId, Scenario, parse_record_id};
use crate::stage::INPUT_TOPICS;

const OUTPUT_TOPIC_INDEX: usize = 0;
const FAULT_TOPIC_INDEX: usize = 1;
const FIRST_REDELIVERY_TOPIC_INDEX: usize = 2;

pub enum WorkerError {
    TransactionAbortable,
    /// A crash, or a commit whose outcome is unknown.
    Fatal,
}

impl From<TopicLookupError> for WorkerError {
    fn from(error: TopicLookupError) -> Self {
        panic!("the stage has no computed route, but a topic lookup failed: {error:?}")
    }
}

impl From<catchment_state::StateError> for WorkerError {
    fn from(error: catchment_state::StateError) -> Self {
        panic!("a store in memory failed: {error}")
    }
}

impl From<catchment_task::StateFailure> for WorkerError {
    fn from(error: catchment_task::StateFailure) -> Self {
        panic!("a task's state failed: {error}")
    }
}

pub struct OutputBuffer {
    scenario: Rc<Scenario>,
    /// Whether `transaction` has begun. Until it has, its records are only staged.
    pub is_open: bool,
    pub transaction: Transaction,
    /// Stands for the limits on a transaction's size and age.
    max_effects: usize,
    pub send_error_rate: f32,
}

impl OutputBuffer {
    pub fn new(scenario: &Rc<Scenario>) -> Self {
        let (scenario, transaction) = (Rc::clone(scenario), Transaction::default());
        Self { scenario, is_open: false, transaction, max_effects: 1, send_error_rate: 0.0 }
    }

    pub fn take_transaction(&mut self) -> Transaction {
        (self.is_open, self.max_effects) = (false, choose_one(&[1, 3, 100, 100]));
        std::mem::take(&mut self.transaction)
    }

    fn parse_fault(&self, record: &Record<'_>) -> (RecordId, Effect) {
        let envelope = Fault::parse(record.value.expect("a fault has a value")).expect("a fault is valid").envelope;
        let topic_index = INPUT_TOPICS.iter().position(|name| *name == envelope.source.topic);
        let task =
            TopicPartition::new(topic_index.expect("a fault names an input"), Partition(envelope.source.partition));
        let id =
            self.scenario.find_record(task, Offset(envelope.source.offset)).expect("a fault names an input record");
        (id, Effect::Faulted { attempt: envelope.attempt, kind: envelope.known_kind().expect("its kind is known") })
    }
}

impl RecordSink for OutputBuffer {
    type Error = WorkerError;

    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<(), WorkerError> {
        if self.is_open && draw_bool(self.send_error_rate) {
            return Err(WorkerError::TransactionAbortable);
        }
        let get_id = || parse_record_id(record.value).expect("a value has an id");
        let effect = match (topic_index, partitioning) {
            (OUTPUT_TOPIC_INDEX, _) => Some((get_id(), Effect::Written)),
            (FAULT_TOPIC_INDEX, _) => Some(self.parse_fault(record)),
            (_, Partitioning::Fixed(partition)) => {
                let topic_index = self.scenario.config.input_count + topic_index - FIRST_REDELIVERY_TOPIC_INDEX;
                let source = TopicPartition::new(topic_index, partition);
                self.transaction.redeliveries.push(&FetchedRecord { source, offset: Offset(0), record: *record });
                RetryMetadata::unwrap(record).map(|(retry, _)| match retry.due_ms > record.timestamp {
                    true => (get_id(), Effect::Retried { attempt: retry.attempt - 1 }),
                    false => (get_id(), Effect::Deferred { attempt: retry.attempt }),
                })
            }
            _ => panic!("a record for redelivery topic {topic_index} has no fixed partition"),
        };
        self.transaction.effects.extend(effect);
        Ok(())
    }

    fn add_topic(&mut self, topic: &Topic) -> usize {
        panic!("the stage has no computed route, but added topic {:?}", topic.name)
    }

    fn report_request(&mut self, offset: Offset, _: RequestOutcome<'_>) {
        panic!("the stage has no `http` source, but reported request {offset}")
    }

    fn is_full(&self) -> bool {
        self.transaction.effects.len() >= self.max_effects
    }
}
