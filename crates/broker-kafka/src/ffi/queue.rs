//! Consuming in bulk.

use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use catchment_broker::Result;
use catchment_record::{Header, Offset, Partition, Topic, TopicPartition};
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;
use tokio::sync::Notify;

use super::handles::{TopicHandles, to_c_name, to_millis};
use crate::callbacks::Context;
use crate::connection::Connected;

/// # Safety
/// `start` is null, or points to `length` bytes that last for `'a`.
unsafe fn make_slice<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: guaranteed by the caller.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}

/// librdkafka's `rd_kafka_header_t`. Its API gives a name only as a C string, which would end at the name's first NUL.
/// The layout is private, so the contract tests check it against the version that is linked.
#[repr(C)]
struct NativeHeader {
    serialized_size: usize,
    value_size: usize,
    name_size: usize,
    value: *const c_char,
    name: [c_char; 0],
}

/// A queue that holds a consumer's records and nothing else.
///
/// Records can be taken from it in bulk, which the wrapper's own queue does not allow.
pub struct FetchQueue {
    queue: *mut sys::rd_kafka_queue_t,
    taken: Vec<NativeMessage>,
    names: Vec<CString>,
    _wakeup: Arc<Notify>,
    // Fields drop in this order, and the handles must go before their client.
    handles: TopicHandles,
    consumer: Arc<Connected<BaseConsumer<Context>>>,
}

impl FetchQueue {
    pub fn new(consumer: Arc<Connected<BaseConsumer<Context>>>, topics: &[Topic], wakeup: Arc<Notify>) -> Result<Self> {
        unsafe extern "C" fn notify(_: *mut sys::rd_kafka_t, wakeup: *mut c_void) {
            // SAFETY: the queue holds the `Notify` until it has turned this callback off.
            unsafe { &*wakeup.cast::<Notify>() }.notify_one();
        }
        let names = topics.iter().map(|topic| to_c_name(&topic.name)).collect::<Result<Vec<_>>>()?;
        let client = consumer.client().native_ptr();
        // SAFETY: the queue holds the consumer and the `Notify` for longer than the handles and the queue.
        let (handles, queue) = unsafe {
            let (handles, queue) = (TopicHandles::new(client, &names)?, sys::rd_kafka_queue_new(client));
            sys::rd_kafka_queue_cb_event_enable(queue, Some(notify), Arc::as_ptr(&wakeup).cast_mut().cast());
            (handles, queue)
        };
        Ok(Self { queue, taken: Vec::new(), names, _wakeup: wakeup, handles, consumer })
    }

    pub fn get_length(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_length(self.queue) }
    }

    /// Sends a partition's records here, including those that it has queued. Call it before and after an assignment.
    pub fn forward_partition(&self, TopicPartition { topic_index, partition }: TopicPartition) {
        let (client, topic) = (self.consumer.client().native_ptr(), self.names[topic_index].as_ptr());
        // SAFETY: client and name are live. A consumer gives a queue for any partition, and the forwarding outlasts
        // our reference to that queue.
        unsafe {
            let source = sys::rd_kafka_queue_get_partition(client, topic, partition.0);
            assert!(!source.is_null(), "a consumer has a queue for each partition");
            sys::rd_kafka_queue_forward(source, self.queue);
            sys::rd_kafka_queue_destroy(source);
        }
    }

    /// The partition's end as of the last fetch, without asking the broker.
    pub fn get_high_watermark(&self, TopicPartition { topic_index, partition }: TopicPartition) -> Option<Offset> {
        let (client, topic) = (self.consumer.client().native_ptr(), self.names[topic_index].as_ptr());
        let (mut low, mut high) = (-1, -1);
        // SAFETY: client and name are live, and the call writes only the two numbers.
        unsafe { sys::rd_kafka_get_watermark_offsets(client, topic, partition.0, &mut low, &mut high) };
        (high >= 0).then_some(Offset(high))
    }

    /// Takes up to `limit` items, each with its partition, and waits at most `timeout` for that many.
    pub fn take(
        &mut self,
        limit: usize,
        timeout: Duration,
    ) -> impl Iterator<Item = (Option<TopicPartition>, NativeMessage)> {
        self.taken.clear();
        self.taken.reserve(limit);
        // SAFETY: there is capacity for `limit` pointers, `NativeMessage` is one pointer, and the count says how many are set.
        unsafe {
            let buffer = self.taken.as_mut_ptr().cast();
            let count = sys::rd_kafka_consume_batch_queue(self.queue, to_millis(timeout), buffer, limit);
            self.taken.set_len(count.max(0) as usize);
        }
        let handles = &self.handles.0;
        self.taken.drain(..).map(move |item| {
            let topic_index = handles.iter().position(|handle| *handle == item.message().rkt);
            (topic_index.map(|index| TopicPartition::new(index, Partition(item.message().partition))), item)
        })
    }
}

// SAFETY: librdkafka's queues and messages may be used and freed on any thread.
unsafe impl Send for FetchQueue {}

impl Drop for FetchQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and its client is still live.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue, None, ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// A record, or an event of a partition. It must not outlive the [`FetchQueue`] that gave it.
#[repr(transparent)]
pub struct NativeMessage(*mut sys::rd_kafka_message_t);

impl NativeMessage {
    fn message(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message is ours until drop.
        unsafe { &*self.0 }
    }

    pub fn offset(&self) -> Offset {
        Offset(self.message().offset)
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        let code = self.message().err;
        (code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| code.into())
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the bytes belong to the message.
        unsafe { make_slice(self.message().key, self.message().key_len) }
    }

    /// The record's value, or an error's text.
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the bytes belong to the message.
        unsafe { make_slice(self.message().payload, self.message().len) }
    }

    pub fn timestamp(&self) -> i64 {
        // SAFETY: the message is live, and the pointer for the timestamp's type may be null.
        unsafe { sys::rd_kafka_message_timestamp(self.0, ptr::null_mut()) }
    }

    /// The headers as bytes, or `None` if the client cannot parse them. The wrapper panics on a name that is not UTF-8.
    #[inline]
    pub fn headers(&self) -> Option<impl Iterator<Item = Header<'_>>> {
        if self.error().is_some() {
            return None;
        }
        let mut list = ptr::null_mut();
        // SAFETY: the message is live, and owns the list.
        let count = match unsafe { sys::rd_kafka_message_headers(self.0, &mut list) } {
            // SAFETY: on success the list is set.
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => unsafe { sys::rd_kafka_header_cnt(list) },
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT => 0,
            _ => return None,
        };
        Some((0..count).map(move |index| {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the index is within the list, the name is the last field of a header, and all belongs to the message.
            unsafe {
                sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length);
                let header = name.byte_sub(std::mem::offset_of!(NativeHeader, name)).cast::<NativeHeader>();
                let name = std::slice::from_raw_parts(name.cast(), (*header).name_size);
                Header { name, value: make_slice(value, length) }
            }
        }))
    }
}

impl Drop for NativeMessage {
    fn drop(&mut self) {
        // SAFETY: the message is ours, and is freed once.
        unsafe { sys::rd_kafka_message_destroy(self.0) }
    }
}
