//! The calls into librdkafka that the wrapper lacks or makes slow. All other `unsafe` is in `oauth::client_handle`.
#![allow(unsafe_code)]

mod admin;
mod alter_configs;
mod create_topics;
mod epochs;
mod handles;
mod producer;
mod producer_client;
mod queue;
mod transaction;

use std::ffi::c_void;
use std::ptr;

use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::callbacks::Context;
pub use admin::{TopicDescription, describe_topic, fetch_cluster_id};
pub use alter_configs::set_topic_config;
pub use create_topics::send_create_topics;
pub use epochs::{get_leader_epochs, set_leader_epochs};
pub use handles::to_c_name;
pub use producer::NativeProducer;
pub use queue::FetchQueue;
pub use transaction::{GroupMetadata, TransactionResult};

/// Keeps OpenSSL from freeing its state when the process ends. A client that is still closing would crash on that.
pub fn keep_openssl_at_exit() {
    const NO_ATEXIT: u64 = 0x0008_0000;
    unsafe extern "C" {
        fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> std::ffi::c_int;
    }
    // SAFETY: it may be called at any time, from any thread, and null asks for the default settings.
    unsafe { OPENSSL_init_crypto(NO_ATEXIT, ptr::null()) };
}

/// Whether the consumer has a generation or member epoch, which it lacks before it joins and after an eviction.
pub fn has_group_generation(consumer: &BaseConsumer<Context>) -> bool {
    read_group_identity(consumer).is_some_and(|(generation, _)| generation > 0)
}

/// Whether a consumer of the classic protocol has joined, and has not left since.
pub fn has_member_id(consumer: &BaseConsumer<Context>) -> bool {
    read_group_identity(consumer).is_some_and(|(_, has_member_id)| has_member_id)
}

/// The consumer's generation, and whether it has a member id.
fn read_group_identity(consumer: &BaseConsumer<Context>) -> Option<(i32, bool)> {
    // SAFETY: the client is live. The metadata is a copy that is read once and then freed.
    unsafe {
        let metadata = sys::rd_kafka_consumer_group_metadata(consumer.client().native_ptr());
        if metadata.is_null() {
            return None;
        }
        let generation = sys::rd_kafka_consumer_group_metadata_generation_id(metadata);
        let member_id = sys::rd_kafka_consumer_group_metadata_member_id(metadata);
        let has_member_id = !member_id.is_null() && *member_id != 0;
        sys::rd_kafka_consumer_group_metadata_destroy(metadata);
        Some((generation, has_member_id))
    }
}

/// Every error code that librdkafka has, in ascending order.
#[cfg(test)]
pub fn list_error_codes() -> Vec<i32> {
    let (mut start, mut count) = (ptr::null(), 0);
    // SAFETY: the list is static, and the call writes only its start and its length.
    let descriptions = unsafe {
        sys::rd_kafka_get_err_descs(&mut start, &mut count);
        std::slice::from_raw_parts(start, count)
    };
    descriptions.iter().filter(|it| !it.name.is_null()).map(|it| it.code as i32).collect()
}
