//! Topic and queue handles, and conversions to and from C.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::time::Duration;

use catchment_broker::{Error, Result};
use rdkafka::bindings as sys;

pub fn to_c_name(topic: &str) -> Result<CString> {
    CString::new(topic).map_err(|_| Error::Fatal(format!("{topic:?} is not a topic's name")))
}

/// # Safety
/// `text` is null, which gives an empty string, or ends in NUL.
pub unsafe fn copy_string(text: *const c_char) -> String {
    // SAFETY: guaranteed by the caller.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().to_owned() }
}

/// A reference to a queue. It must not outlive its client.
pub struct Queue(pub *mut sys::rd_kafka_queue_t);

// SAFETY: librdkafka's queues may be used and released on any thread.
unsafe impl Send for Queue {}

// SAFETY: and on several at once.
unsafe impl Sync for Queue {}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and its client is still live.
        unsafe { sys::rd_kafka_queue_destroy(self.0) }
    }
}

pub fn to_millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// A client's references to topics, which avoid a lookup by name for each record.
pub struct TopicHandles(pub Vec<*mut sys::rd_kafka_topic_t>);

impl TopicHandles {
    /// # Safety
    /// `client` is live, and outlives the result.
    pub unsafe fn new(client: *mut sys::rd_kafka_t, names: &[CString]) -> Result<Self> {
        let mut handles = Self(Vec::new());
        for name in names {
            // SAFETY: the client is live, the name ends in NUL, and null asks for the default settings.
            let handle = unsafe { sys::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut()) };
            if handle.is_null() {
                return Err(Error::Fatal(format!("{name:?} is not a topic's name")));
            }
            handles.0.push(handle);
        }
        Ok(handles)
    }
}

// SAFETY: librdkafka's topic references may be used and released on any thread.
unsafe impl Send for TopicHandles {}

// SAFETY: and on several at once.
unsafe impl Sync for TopicHandles {}

impl Drop for TopicHandles {
    fn drop(&mut self) {
        // SAFETY: each reference was taken once, in `new`, and the client is still live.
        self.0.iter().for_each(|handle| unsafe { sys::rd_kafka_topic_destroy(*handle) });
    }
}
