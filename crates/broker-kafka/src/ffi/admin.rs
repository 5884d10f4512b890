//! DescribeTopics, the only request that returns a topic's id and its authorized operations.

use std::ffi::CStr;
use std::ptr;
use std::time::Duration;

use catchment_broker::Operation;
use catchment_record::TopicId;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;

use super::handles::to_millis;
use crate::callbacks::Context;

fn check_code(code: RDKafkaRespErr) -> KafkaResult<()> {
    (code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).ok_or_else(|| KafkaError::AdminOp(code.into()))
}

pub struct TopicDescription {
    pub id: TopicId,
    /// Empty unless the authorized operations were requested, and the broker has reported them.
    pub denied_operations: Vec<Operation>,
}

const AUDITED_OPERATIONS: [(Operation, sys::rd_kafka_AclOperation_t); 3] = [
    (Operation::Read, sys::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_READ),
    (Operation::Write, sys::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE),
    (Operation::Delete, sys::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_DELETE),
];

/// # Safety
/// `event` is the live result of DescribeTopics for one topic.
unsafe fn read_description(event: *mut sys::rd_kafka_event_t) -> KafkaResult<TopicDescription> {
    // SAFETY: guaranteed by the caller. The result owns all that is read, and each count is checked.
    unsafe {
        check_code(sys::rd_kafka_event_error(event))?;
        let mut count = 0;
        let topics = sys::rd_kafka_DescribeTopics_result_topics(event, &mut count);
        if count != 1 {
            return Err(KafkaError::AdminOp(RDKafkaRespErr::RD_KAFKA_RESP_ERR__BAD_MSG.into()));
        }
        let topic = *topics;
        check_code(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic)))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let (high, low) = (sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id));
        let id = TopicId(u128::from(high.cast_unsigned()) << 64 | u128::from(low.cast_unsigned()));
        let authorized = sys::rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
        // A client that may describe the topic has at least that operation, so none means that the broker does not tell.
        let is_denied = |code| count > 0 && !std::slice::from_raw_parts(authorized, count).contains(code);
        let denied = AUDITED_OPERATIONS.iter().filter(|(_, code)| is_denied(code));
        Ok(TopicDescription { id, denied_operations: denied.map(|(operation, _)| *operation).collect() })
    }
}

pub fn describe_topic(
    client: &Client<Context>,
    topic: &CStr,
    with_operations: bool,
    timeout: Duration,
) -> KafkaResult<TopicDescription> {
    let client = client.native_ptr();
    // SAFETY: the client is live, the request copies its arguments, and all else is created and destroyed here. The
    // request has a timeout, so the queue gets exactly one event.
    unsafe {
        let options =
            sys::rd_kafka_AdminOptions_new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        sys::rd_kafka_AdminOptions_set_request_timeout(options, to_millis(timeout), ptr::null_mut(), 0);
        sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, with_operations.into());
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut topic.as_ptr(), 1);
        let queue = sys::rd_kafka_queue_new(client);
        sys::rd_kafka_DescribeTopics(client, topics, options, queue);
        let event = sys::rd_kafka_queue_poll(queue, -1);
        let description = read_description(event);
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_queue_destroy(queue);
        sys::rd_kafka_TopicCollection_destroy(topics);
        sys::rd_kafka_AdminOptions_destroy(options);
        description
    }
}

/// The wrapper's own method leaks the string.
pub fn fetch_cluster_id(client: &Client<Context>, timeout: Duration) -> Option<String> {
    // SAFETY: the client is live. The result is null or a string that the caller owns, and it is freed once.
    unsafe {
        let native = ptr::NonNull::new(sys::rd_kafka_clusterid(client.native_ptr(), to_millis(timeout)))?.as_ptr();
        let id = CStr::from_ptr(native).to_string_lossy().into_owned();
        sys::rd_kafka_mem_free(client.native_ptr(), native.cast());
        Some(id)
    }
}
