//! IncrementalAlterConfigs. The wrapper has only AlterConfigs, which resets every setting that it does not name.

use std::ffi::CStr;
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::handles::{Queue, to_millis};
use crate::callbacks::Context;

pub fn set_topic_config(
    client: &Client<Context>,
    [topic, key, value]: [&CStr; 3],
    timeout: Duration,
) -> KafkaResult<()> {
    let client = client.native_ptr();
    // SAFETY: the client and the strings are live, and each call copies its arguments. The request has a timeout, so the
    // queue gets exactly one event, which owns the resources that are read. Each object is freed once.
    let code = unsafe {
        let mut resource =
            sys::rd_kafka_ConfigResource_new(sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, topic.as_ptr());
        if resource.is_null() {
            return Err(KafkaError::AdminOp(Code::InvalidTopic));
        }
        let operation = sys::rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
        // It fails only for a null argument or an unknown operation, and destroying a null error does nothing.
        let error =
            sys::rd_kafka_ConfigResource_add_incremental_config(resource, key.as_ptr(), operation, value.as_ptr());
        sys::rd_kafka_error_destroy(error);
        let options =
            sys::rd_kafka_AdminOptions_new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS);
        sys::rd_kafka_AdminOptions_set_request_timeout(options, to_millis(timeout), ptr::null_mut(), 0);
        let queue = Queue(sys::rd_kafka_queue_new(client));
        sys::rd_kafka_IncrementalAlterConfigs(client, &mut resource, 1, options, queue.0);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_ConfigResource_destroy(resource);

        let event = sys::rd_kafka_queue_poll(queue.0, -1);
        let code = match Code::from(sys::rd_kafka_event_error(event)) {
            Code::NoError => {
                let mut count = 0;
                let results = sys::rd_kafka_IncrementalAlterConfigs_result_resources(event, &mut count);
                if count == 1 { sys::rd_kafka_ConfigResource_error(*results).into() } else { Code::Partial }
            }
            code => code,
        };
        sys::rd_kafka_event_destroy(event);
        code
    };
    (code == Code::NoError).ok_or(KafkaError::AdminOp(code))
}
