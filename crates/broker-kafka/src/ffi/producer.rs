//! Producing by topic handle.

use std::ffi::CString;
use std::ptr;
use std::time::{Duration, Instant};

use catchment_broker::{Error, Result};
use catchment_record::{Header, Record, ZSTD_LEVEL};
use rdkafka::bindings as sys;
use rdkafka::bindings::rd_kafka_vtype_t as Field;
use rdkafka::error::RDKafkaErrorCode;

use super::handles::{TopicHandles, to_c_name};
use super::producer_client::ProducerClient;
use crate::callbacks::Context;
use crate::connection::Connected;

/// A producer, with a handle for each of its topics.
pub struct NativeProducer {
    // Fields drop in this order, and the handles must go before their client.
    handles: TopicHandles,
    pub producer: Connected<ProducerClient>,
}

impl NativeProducer {
    pub fn new(producer: Connected<ProducerClient>) -> Self {
        Self { handles: TopicHandles(Vec::new()), producer }
    }

    pub fn get_context(&self) -> &Context {
        self.producer.get_client().context()
    }

    /// Whether `timeout` has passed since `started_at`, and since a broker last stopped throttling the client.
    pub fn has_timed_out(&self, started_at: Instant, timeout: Duration) -> bool {
        let is_muted = || self.get_context().lock_state().muted_until.is_some_and(|time| time.elapsed() <= timeout);
        started_at.elapsed() > timeout && !is_muted()
    }

    /// Gives `topic` the next index. With `uses_zstd`, that codec replaces the client's for this topic.
    pub fn add_topic(&mut self, topic: &str, uses_zstd: bool) -> Result<()> {
        let (client, name) = (self.producer.get_client().native_ptr(), to_c_name(topic)?);
        let level = CString::new(ZSTD_LEVEL.to_string()).expect("a number has no NUL");
        let zstd_settings = [(c"compression.codec", c"zstd"), (c"compression.level", &level)];
        // SAFETY: the client and the strings are live. The topic takes the copy of the configuration, and its handle
        // joins the others, which drop before the producer.
        let handle = unsafe {
            let config = sys::rd_kafka_default_topic_conf_dup(client);
            for (key, value) in zstd_settings.iter().filter(|_| uses_zstd) {
                sys::rd_kafka_topic_conf_set(config, key.as_ptr(), value.as_ptr(), ptr::null_mut(), 0);
            }
            sys::rd_kafka_topic_new(client, name.as_ptr(), config)
        };
        if handle.is_null() {
            return Err(Error::Fatal(format!("{topic:?} is not a topic's name")));
        }
        self.handles.0.push(handle);
        Ok(())
    }

    /// Queues a copy of the record. With no partition, the key picks one. With `is_tracked`, its offset is recorded
    /// in the context.
    #[inline]
    pub fn send(
        &self,
        topic: usize,
        partition: Option<i32>,
        record: &Record<'_>,
        is_tracked: bool,
    ) -> std::result::Result<(), RDKafkaErrorCode> {
        type Value = sys::rd_kafka_vu_s__bindgen_ty_1;
        let field = |vtype, u| sys::rd_kafka_vu_t { vtype, u };
        let start = |bytes: Option<&[u8]>| bytes.map_or(ptr::null_mut(), |bytes| bytes.as_ptr().cast_mut().cast());
        let memory = |bytes: Option<&[u8]>| Value {
            mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 {
                ptr: start(bytes),
                size: bytes.map_or(0, <[u8]>::len),
            },
        };
        let mut headers = ptr::null_mut();
        if !record.headers.is_empty() {
            // SAFETY: the list is new, and copies each name and value, whose lengths are given.
            unsafe {
                headers = sys::rd_kafka_headers_new(record.headers.len());
                for Header { name, value } in record.headers {
                    let length = value.map_or(0, <[u8]>::len) as isize;
                    sys::rd_kafka_header_add(headers, name.as_ptr().cast(), name.len() as isize, start(*value), length);
                }
            }
        }
        // librdkafka replaces 0 with the present time.
        let timestamp = if record.timestamp == 0 { 1 } else { record.timestamp };
        let fields = [
            field(Field::RD_KAFKA_VTYPE_RKT, Value { rkt: self.handles.0[topic] }),
            field(Field::RD_KAFKA_VTYPE_PARTITION, Value { i32_: partition.unwrap_or(-1) }),
            field(Field::RD_KAFKA_VTYPE_MSGFLAGS, Value { i: sys::RD_KAFKA_MSG_F_COPY }),
            field(Field::RD_KAFKA_VTYPE_KEY, memory(record.key)),
            field(Field::RD_KAFKA_VTYPE_VALUE, memory(record.value)),
            field(Field::RD_KAFKA_VTYPE_TIMESTAMP, Value { i64_: timestamp }),
            field(Field::RD_KAFKA_VTYPE_HEADERS, Value { headers }),
            // The opaque is no address: it is the topic's index plus 1, for `on_acknowledgement`.
            field(Field::RD_KAFKA_VTYPE_OPAQUE, Value { ptr: ptr::without_provenance_mut(topic + 1) }),
        ];
        let fields = &fields[..fields.len() - usize::from(!is_tracked)];
        // SAFETY: each field holds what its type names, and the client copies the key and value. It takes the headers
        // only on success; the error, if any, is ours to free.
        unsafe {
            let error = sys::rd_kafka_produceva(self.producer.get_client().native_ptr(), fields.as_ptr(), fields.len());
            if error.is_null() {
                return Ok(());
            }
            let code = sys::rd_kafka_error_code(error);
            sys::rd_kafka_error_destroy(error);
            if !headers.is_null() {
                sys::rd_kafka_headers_destroy(headers);
            }
            Err(code.into())
        }
    }
}
