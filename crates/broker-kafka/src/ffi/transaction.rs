//! The transactional calls of a producer.

use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::handles::{copy_string, to_millis};
use super::producer_client::ProducerClient;
use crate::callbacks::Context;
use crate::errors::CodedError;

pub struct TransactionError {
    pub error: CodedError,
    pub is_retriable: bool,
    pub requires_abort: bool,
}

pub type TransactionResult = Result<(), TransactionError>;

/// # Safety
/// `error` is null, or is ours to free.
unsafe fn take_result(error: *mut sys::rd_kafka_error_t) -> TransactionResult {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: guaranteed by the caller.
    unsafe {
        let (code, reason) = (sys::rd_kafka_error_code(error).into(), copy_string(sys::rd_kafka_error_string(error)));
        let is_retriable = sys::rd_kafka_error_is_retriable(error) != 0;
        let requires_abort = sys::rd_kafka_error_txn_requires_abort(error) != 0;
        sys::rd_kafka_error_destroy(error);
        Err(TransactionError { error: CodedError { code, reason }, is_retriable, requires_abort })
    }
}

impl ProducerClient {
    pub fn init_transactions(&self, timeout: Duration) -> TransactionResult {
        // SAFETY: the client is live, and the caller owns the error.
        unsafe { take_result(sys::rd_kafka_init_transactions(self.get_client().native_ptr(), to_millis(timeout))) }
    }

    pub fn begin_transaction(&self) -> TransactionResult {
        // SAFETY: as above.
        unsafe { take_result(sys::rd_kafka_begin_transaction(self.get_client().native_ptr())) }
    }

    pub fn send_offsets(
        &self,
        offsets: &TopicPartitionList,
        group: &GroupMetadata,
        timeout: Duration,
    ) -> TransactionResult {
        let (client, timeout_ms) = (self.get_client().native_ptr(), to_millis(timeout));
        // SAFETY: as above, and the call copies the offsets and the metadata.
        unsafe { take_result(sys::rd_kafka_send_offsets_to_transaction(client, offsets.ptr(), group.0, timeout_ms)) }
    }

    pub fn commit_transaction(&self, timeout: Duration) -> TransactionResult {
        // SAFETY: as above.
        unsafe { take_result(sys::rd_kafka_commit_transaction(self.get_client().native_ptr(), to_millis(timeout))) }
    }

    pub fn abort_transaction(&self, timeout: Duration) -> TransactionResult {
        // SAFETY: as above.
        unsafe { take_result(sys::rd_kafka_abort_transaction(self.get_client().native_ptr(), to_millis(timeout))) }
    }
}

/// A consumer's member id and generation at one moment.
pub struct GroupMetadata(*mut sys::rd_kafka_consumer_group_metadata_t);

impl GroupMetadata {
    pub fn read(consumer: &BaseConsumer<Context>) -> Self {
        // SAFETY: the client is live, and the result is a copy.
        let metadata = unsafe { sys::rd_kafka_consumer_group_metadata(consumer.client().native_ptr()) };
        assert!(!metadata.is_null(), "a consumer with a group.id has group metadata");
        Self(metadata)
    }
}

// SAFETY: it never changes, and refers to no client.
unsafe impl Send for GroupMetadata {}

// SAFETY: as above.
unsafe impl Sync for GroupMetadata {}

impl Drop for GroupMetadata {
    fn drop(&mut self) {
        // SAFETY: the copy is ours, and is freed once.
        unsafe { sys::rd_kafka_consumer_group_metadata_destroy(self.0) }
    }
}
