//! The transactional requests of one producer, and what their errors mean.

use std::time::Duration;

use catchment_broker::{Error, GroupOffsets, Result};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset as Position, TopicPartitionList};

use crate::advice::VERSION_REQUIREMENT;
use crate::errors::{CodedError, ErrorClass};
use crate::ffi::{NativeProducer, TransactionResult, set_leader_epochs};
use crate::member::{Membership, Subscription};
use crate::retry::{TRANSACTION_WAIT_TIMEOUT, retry_until_deadline};

/// Makes a transactional request, and repeats it while librdkafka reports it as retriable.
pub fn request(
    native: &NativeProducer,
    operation: &str,
    request: impl Fn(Duration) -> TransactionResult,
) -> Result<()> {
    match retry_until_deadline(TRANSACTION_WAIT_TIMEOUT, request, |failure| failure.is_retriable) {
        // The client omits what an old broker does not know, such as the group's generation, and reports no error.
        Ok(()) if native.get_context().lock_state().is_broker_too_old => Err(Error::Fatal(format!(
            "cannot {operation}: the broker is older than Kafka 2.5, so it cannot fence a member that has lost its \
             partitions. {VERSION_REQUIREMENT}"
        ))),
        Ok(()) => Ok(()),
        Err(failure) => Err(classify_error(native, operation, failure.error, failure.requires_abort)),
    }
}

/// Adds a group's offsets to the transaction. The broker rejects them if the member's generation is over.
pub fn send_offsets(native: &NativeProducer, GroupOffsets { generation, offsets }: &GroupOffsets) -> Result<()> {
    let membership = generation.downcast_ref::<Membership>().expect("the member is of the same broker");
    let Subscription { topics, tagger } = &*membership.subscription;
    let mut list = TopicPartitionList::with_capacity(offsets.len());
    for (source, committed) in offsets {
        let topic = &topics[source.topic_index];
        let mut element = list.add_partition(&topic.name, source.partition.0);
        element.set_offset(Position::Offset(committed.offset.0)).expect("offsets are never negative");
        element.set_metadata(tagger.add_tag(topic, &committed.metadata));
    }
    set_leader_epochs(&mut list, offsets.iter().map(|(_, committed)| committed.leader_epoch));
    request(native, "commit offsets", |time_left| {
        native.producer.send_offsets(&list, &membership.metadata, time_left).inspect_err(|failure| {
            // The cause may be a record whose failure has not been reported yet.
            if failure.requires_abort {
                native.producer.flush(Duration::from_secs(1));
            }
        })
    })
}

/// The error of an operation that failed with `code`, or that of an earlier failure which caused it.
pub fn classify_code(native: &NativeProducer, operation: &str, code: Code) -> Error {
    classify_error(native, operation, code.into(), false)
}

fn classify_error(native: &NativeProducer, operation: &str, error: CodedError, requires_abort: bool) -> Error {
    let context = native.get_context();
    let fatal_error = native.producer.get_client().fatal_error().map(|(code, reason)| CodedError { code, reason });
    let fatal_code = fatal_error.as_ref().map(|error| error.code);
    let failed_delivery = context.lock_state().failed_delivery.clone();
    let (operation, error, is_abortable) = match (fatal_error, failed_delivery) {
        (Some(error), _) => (operation.to_owned(), error, false),
        (None, Some((topic, error))) if error.get_class() == ErrorClass::Record => {
            return describe_rejection(&topic, error);
        }
        (None, Some((topic, error))) => (format!("write to \"{topic}\""), error, false),
        (None, None) => (operation.to_owned(), error, requires_abort),
    };
    match error.get_class() {
        ErrorClass::Fenced if error.code == Code::FencedInstanceId => {
            Error::Fenced(format!("cannot {operation}: another member of the group has this instance id"))
        }
        ErrorClass::Fenced => {
            Error::Fenced(format!("cannot {operation}: the transaction timed out, or another node has this id"))
        }
        ErrorClass::Rebalance if is_abortable => {
            Error::TransactionAbortable(format!("a rebalance interrupted the transaction: {}", error.code))
        }
        ErrorClass::Fatal if fatal_code == Some(Code::UnsupportedFeature) => {
            Error::Fatal(format!("cannot {operation}: {error}. {VERSION_REQUIREMENT}"))
        }
        // After a timeout a late request could arrive in the next transaction, so this producer is not used again.
        _ => context.describe_failure(&operation, error.code, error),
    }
}

pub fn describe_rejection(topic: &str, reason: impl std::fmt::Display) -> Error {
    Error::RecordRejected(format!("topic \"{topic}\" refused the record: {reason}"))
}
