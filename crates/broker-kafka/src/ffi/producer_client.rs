//! A producer client with interceptors and a throttle callback, which the wrapper's producers cannot be given.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use catchment_record::{Offset, Partition};
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr::{self, RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR};
use rdkafka::types::RDKafkaType;
use rdkafka::{ClientConfig, ClientContext};

use super::handles::{Queue, copy_string, to_millis};
use crate::callbacks::Context;
use crate::connection::Native;
use crate::errors::CodedError;

const INTERCEPTOR_NAME: *const c_char = c"catchment".as_ptr();

pub struct ProducerClient {
    event_loop: Arc<EventLoop>,
    thread: Option<JoinHandle<()>>,
}

struct EventLoop {
    // Fields drop in this order, and the queue must go before its client.
    queue: Queue,
    client: Client<Context>,
    is_stopping: AtomicBool,
}

impl FromClientConfigAndContext<Context> for ProducerClient {
    fn from_config_and_context(config: &ClientConfig, context: Context) -> KafkaResult<Self> {
        let native_config = config.create_native_config()?;
        let events = sys::RD_KAFKA_EVENT_DR | sys::RD_KAFKA_EVENT_ERROR | sys::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH;
        // SAFETY: the configuration is live, and no client uses it yet.
        unsafe {
            sys::rd_kafka_conf_set_events(native_config.ptr(), events);
            sys::rd_kafka_conf_set_throttle_cb(native_config.ptr(), Some(on_throttle));
            let config = native_config.ptr();
            sys::rd_kafka_conf_interceptor_add_on_new(config, INTERCEPTOR_NAME, Some(on_new), ptr::null_mut());
        }
        let client = Client::new(config, native_config, RDKafkaType::RD_KAFKA_PRODUCER, context)?;
        // SAFETY: the client is live, and outlives the queue.
        let queue = Queue(unsafe { sys::rd_kafka_queue_get_main(client.native_ptr()) });
        let event_loop = Arc::new(EventLoop { queue, client, is_stopping: AtomicBool::new(false) });
        let shared = Arc::clone(&event_loop);
        let thread = std::thread::Builder::new().name("producer events".to_owned()).spawn(move || shared.run());
        let thread = thread.map_err(|error| KafkaError::ClientCreation(error.to_string()))?;
        Ok(Self { event_loop, thread: Some(thread) })
    }
}

impl ProducerClient {
    pub fn get_client(&self) -> &Client<Context> {
        &self.event_loop.client
    }

    /// How many records have no delivery report yet, plus the events that have not been served.
    pub fn get_queue_length(&self) -> usize {
        // SAFETY: the client is live.
        unsafe { sys::rd_kafka_outq_len(self.get_client().native_ptr()) as usize }
    }

    /// Sends what is queued at once, and returns whether every record got a delivery report.
    pub fn flush(&self, timeout: Duration) -> bool {
        // SAFETY: the client is live, and its event loop serves the delivery reports that this waits for.
        unsafe { sys::rd_kafka_flush(self.get_client().native_ptr(), to_millis(timeout)) == NO_ERROR }
    }

    /// Fails every record that has no delivery report yet. The client cannot commit afterwards.
    pub fn purge(&self) {
        let flags = sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the client is live.
        unsafe { sys::rd_kafka_purge(self.get_client().native_ptr(), flags) };
    }
}

impl Native for ProducerClient {
    fn native(&self) -> &Client<Context> {
        self.get_client()
    }
}

impl Drop for ProducerClient {
    fn drop(&mut self) {
        self.purge();
        self.flush(Duration::from_millis(500));
        self.event_loop.is_stopping.store(true, Ordering::Release);
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_yield(self.event_loop.queue.0) };
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl EventLoop {
    fn run(&self) {
        while !self.is_stopping.load(Ordering::Acquire) {
            // SAFETY: the queue is live. The event is ours, and is freed once, with the records that it reports on.
            unsafe {
                let event = sys::rd_kafka_queue_poll(self.queue.0, 1000);
                if !event.is_null() {
                    serve_event(self.client.context(), event);
                    sys::rd_kafka_event_destroy(event);
                }
            }
        }
    }
}

/// # Safety
/// `event` is live.
unsafe fn serve_event(context: &Context, event: *mut sys::rd_kafka_event_t) {
    // SAFETY: each accessor suits the event's type, and the strings belong to the event.
    unsafe {
        match sys::rd_kafka_event_type(event) {
            sys::RD_KAFKA_EVENT_LOG => {
                let (mut facility, mut message, mut level) = (ptr::null(), ptr::null(), 0);
                sys::rd_kafka_event_log(event, &mut facility, &mut message, &mut level);
                let level = match level {
                    ..6 => RDKafkaLogLevel::Warning,
                    6 => RDKafkaLogLevel::Info,
                    7.. => RDKafkaLogLevel::Debug,
                };
                context.log(level, &copy_string(facility), &copy_string(message));
            }
            sys::RD_KAFKA_EVENT_ERROR => {
                let error = KafkaError::Global(sys::rd_kafka_event_error(event).into());
                context.error(error, &copy_string(sys::rd_kafka_event_error_string(event)));
            }
            _ => {}
        }
    }
}

unsafe extern "C" fn on_new(
    client: *mut sys::rd_kafka_t,
    _: *const sys::rd_kafka_conf_t,
    _: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> RDKafkaRespErr {
    // SAFETY: interceptors may be added during this callback. The wrapper sets the client's opaque to its `Context`,
    // and drops that after the client.
    unsafe {
        let context = sys::rd_kafka_opaque(client);
        sys::rd_kafka_interceptor_add_on_request_sent(client, INTERCEPTOR_NAME, Some(on_request_sent), context);
        sys::rd_kafka_interceptor_add_on_response_received(client, INTERCEPTOR_NAME, Some(on_response), context);
        sys::rd_kafka_interceptor_add_on_acknowledgement(client, INTERCEPTOR_NAME, Some(on_acknowledgement), context)
    }
}

/// Runs on the thread that has sent the request, before that thread can read the response.
unsafe extern "C" fn on_request_sent(
    _: *mut sys::rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    _broker_id: i32,
    api_key: i16,
    api_version: i16,
    _correlation_id: i32,
    _size: usize,
    context: *mut c_void,
) -> RDKafkaRespErr {
    // SAFETY: see `on_new`.
    unsafe { &*context.cast::<Context>() }.record_request(api_key, api_version);
    NO_ERROR
}

unsafe extern "C" fn on_response(
    _: *mut sys::rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    _broker_id: i32,
    api_key: i16,
    _api_version: i16,
    _correlation_id: i32,
    _size: usize,
    _round_trip_us: i64,
    _: RDKafkaRespErr,
    context: *mut c_void,
) -> RDKafkaRespErr {
    // SAFETY: see `on_new`.
    unsafe { &*context.cast::<Context>() }.record_response(api_key);
    NO_ERROR
}

/// The broker's reason can be read only here: librdkafka frees it before a delivery report is served.
unsafe extern "C" fn on_acknowledgement(
    _: *mut sys::rd_kafka_t,
    message: *mut sys::rd_kafka_message_t,
    context: *mut c_void,
) -> RDKafkaRespErr {
    // SAFETY: the message, its topic and its reason are live during the callback. For the context, see `on_new`.
    unsafe {
        let code = match (*message).err {
            NO_ERROR if (*message).offset >= 0 => {
                let (partition, offset) = (Partition((*message).partition), Offset((*message).offset));
                let tracked_topic = (*message)._private.addr().checked_sub(1);
                (*context.cast::<Context>()).record_delivery(tracked_topic, partition, offset);
                return NO_ERROR;
            }
            // When a later batch succeeds, the client assumes that the earlier ones were written, and gives them no offset.
            // But a broker takes any sequence number as a producer's first in a partition, so they may be lost.
            NO_ERROR => Code::Inconsistent,
            code => code.into(),
        };
        (*context.cast::<Context>()).record_failed_delivery(code, || {
            let reason = copy_string(sys::rd_kafka_message_produce_errstr(message));
            (copy_string(sys::rd_kafka_topic_name((*message).rkt)), CodedError { code, reason })
        });
    }
    NO_ERROR
}

unsafe extern "C" fn on_throttle(
    _: *mut sys::rd_kafka_t,
    _broker_name: *const c_char,
    _broker_id: i32,
    throttle_ms: c_int,
    context: *mut c_void,
) {
    // SAFETY: see `on_new`.
    unsafe { &*context.cast::<Context>() }.record_throttle(Duration::from_millis(throttle_ms.max(0) as u64));
}
