//! Where a task's results go.

use bumpalo::Bump;
use catchment_processors::{Failure, Outcome, Output};
use catchment_record::{Input, Offset, Partition, Partitioning, Record, Topic, TopicPartition};
use catchment_state::StateError;

use crate::computed::TopicLookupError;
use crate::redelivery::RetryMetadata;
use crate::state_failure::StateFailure;

/// A record that a task is processing.
#[derive(Clone)]
pub struct TaskRecord<'a> {
    /// The partition and offset that it was fetched from, which may be those of a retry or replay topic.
    pub source: TopicPartition,
    pub offset: Offset,
    /// The record as the stage first read it.
    pub input: Input<'a>,
    /// Present if it is redelivered.
    pub retry: Option<RetryMetadata<'a>>,
}

/// How a record counts, and whether the stage can stop before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordRole {
    Input,
    /// It counts only if it fails: an input on its way through a repartition topic, or a row that has come through one.
    Forwarded,
    /// An input in an operator's task. A failure that would stop the stage is a fault, after which the stage pauses.
    BatchEntry,
    /// An operator's row. It fails as a `BatchEntry` does, and counts only then.
    Row,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// It was written, dropped or skipped.
    Succeeded,
    /// It was faulted, logged, or sent to a retry topic.
    Failed,
    /// The stage stops at this record, which remains unsettled.
    Stopped,
}

/// Where a record that has failed has been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Its index among the stage's retry and replay topics.
    RetryTopic(usize),
    FaultTopic,
}

/// How a record that keeps its key's order enters a retry topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPlacement {
    /// Present if it has not run, and only follows an earlier record of its key to this topic.
    pub follower_topic_index: Option<usize>,
    /// See [`RetryMetadata::watermark_ms`].
    pub watermark_ms: Option<i64>,
}

/// A topic of the keyed step with this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InternalTopic {
    Repartition(usize),
    Changelog(usize),
}

/// Takes each record's outcome, in the order of its task.
pub trait OutcomeSink {
    type Error: From<StateError> + From<StateFailure>;

    fn settle_as<'a>(
        &mut self,
        role: RecordRole,
        record: &TaskRecord<'a>,
        outcome: &Outcome<'a>,
        arena: &'a Bump,
    ) -> Result<Settlement, Self::Error>;

    /// Returns `false` if the stage stops at this record, which then remains unsettled.
    #[inline]
    fn settle<'a>(
        &mut self,
        record: &TaskRecord<'a>,
        outcome: &Outcome<'a>,
        arena: &'a Bump,
    ) -> Result<bool, Self::Error> {
        Ok(self.settle_as(RecordRole::Input, record, outcome, arena)? != Settlement::Stopped)
    }

    /// Applies to the next record that settles. A sink that has no retry topics ignores it.
    fn set_placement(&mut self, _: RetryPlacement) {}

    /// Ends [`Self::set_placement`], and returns where that record has gone if it has failed. `is_faulted` says whether
    /// its outcome was a failure.
    fn take_destination(&mut self, is_faulted: bool) -> Option<Destination> {
        is_faulted.then_some(Destination::FaultTopic)
    }

    fn send_internal(
        &mut self,
        topic: InternalTopic,
        partition: Partition,
        record: &Record<'_>,
    ) -> Result<(), Self::Error>;

    /// Whether the open transaction should take no more records.
    fn is_full(&self) -> bool;
}

/// Takes the records of the open transaction.
pub trait RecordSink {
    type Error: From<TopicLookupError> + From<StateError> + From<StateFailure>;

    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<(), Self::Error>;

    /// Returns the index of a topic that a computed route names.
    fn add_topic(&mut self, topic: &Topic) -> usize;

    /// Reports how the request numbered `offset` has settled. It is called only in a stage that replies to requests.
    fn report_request(&mut self, offset: Offset, outcome: RequestOutcome<'_>);

    /// Whether the open transaction should take no more records, by its size or its age.
    fn is_full(&self) -> bool;
}

#[derive(Clone, Copy)]
pub enum RequestOutcome<'a> {
    Written(&'a [Output<'a>]),
    Dropped,
    Retried,
    /// With the fault's id, unless the failure was only logged.
    Failed(&'a Failure<'a>, Option<&'a str>),
}
