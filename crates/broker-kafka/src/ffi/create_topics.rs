//! The CreateTopics request. The wrapper discards the broker's reason for a refusal.

use std::ffi::{CString, c_char};
use std::time::Duration;

use catchment_broker::NewTopic;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::handles::{Queue, copy_string, to_millis};
use crate::callbacks::Context;
use crate::errors::CodedError;

/// With `validate_only` the broker applies its checks and its policy, and creates nothing.
pub fn send_create_topics(
    client: &Client<Context>,
    topic: &NewTopic,
    validate_only: bool,
    timeout: Duration,
) -> Result<(), CodedError> {
    let to_c_string = |text: &String| {
        CString::new(text.as_str())
            .map_err(|_| CodedError { code: Code::InvalidConfig, reason: format!("{text:?} contains a NUL byte") })
    };
    let name = to_c_string(&topic.name)?;
    let config = topic.config.iter().map(|(key, value)| Ok((to_c_string(key)?, to_c_string(value)?)));
    let config = config.collect::<Result<Vec<_>, CodedError>>()?;
    let (partitions, replicas) = (topic.partitions.unwrap_or(-1), topic.replicas.unwrap_or(-1));
    let mut buffer: [c_char; 512] = [0; _];
    let (client, text, text_size) = (client.native_ptr(), buffer.as_mut_ptr(), buffer.len());
    // SAFETY: the client and the strings are live. The call copies the request and the options, and puts exactly one
    // event on the queue, by its timeout at the latest. Each object is freed once, after its last use.
    let error = unsafe {
        let mut request = sys::rd_kafka_NewTopic_new(name.as_ptr(), partitions, replicas, text, text_size);
        if request.is_null() {
            return Err(CodedError { code: Code::InvalidConfig, reason: copy_string(text) });
        }
        for (key, value) in &config {
            sys::rd_kafka_NewTopic_set_config(request, key.as_ptr(), value.as_ptr());
        }
        let options = sys::rd_kafka_AdminOptions_new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS);
        sys::rd_kafka_AdminOptions_set_request_timeout(options, to_millis(timeout), text, text_size);
        sys::rd_kafka_AdminOptions_set_validate_only(options, validate_only.into(), text, text_size);
        let queue = Queue(sys::rd_kafka_queue_new(client));
        sys::rd_kafka_CreateTopics(client, &mut request, 1, options, queue.0);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_NewTopic_destroy(request);

        let event = sys::rd_kafka_queue_poll(queue.0, -1);
        let (code, reason) = match Code::from(sys::rd_kafka_event_error(event)) {
            Code::NoError => {
                let mut count = 0;
                let result = sys::rd_kafka_event_CreateTopics_result(event);
                let topics = sys::rd_kafka_CreateTopics_result_topics(result, &mut count);
                match count {
                    1 => (
                        sys::rd_kafka_topic_result_error(*topics).into(),
                        sys::rd_kafka_topic_result_error_string(*topics),
                    ),
                    _ => (Code::Partial, std::ptr::null()),
                }
            }
            code => (code, sys::rd_kafka_event_error_string(event)),
        };
        let error = CodedError { code, reason: copy_string(reason) };
        sys::rd_kafka_event_destroy(event);
        error
    };
    if error.code == Code::NoError { Ok(()) } else { Err(error) }
}
