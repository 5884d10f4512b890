//! What librdkafka's callbacks report, kept until the client's owner reads it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use catchment_broker::Error;
use catchment_record::{Offset, Partition, TopicId, TopicPartition};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientContext, TopicPartitionList};

use crate::advice::{add_advice, is_rejection};
use crate::errors::{CodedError, ErrorClass, get_error_class};

const PRODUCE: i16 = RDKafkaApiKey::Produce as i16;
const INIT_PRODUCER_ID: i16 = RDKafkaApiKey::InitProducerId as i16;
const TXN_OFFSET_COMMIT: i16 = RDKafkaApiKey::TxnOffsetCommit as i16;
const END_TXN: i16 = RDKafkaApiKey::EndTxn as i16;
/// The version of InitProducerId and of TxnOffsetCommit that Kafka 2.5 added.
const MIN_TRANSACTION_API_VERSION: i16 = 3;

/// A change of assignment. The group waits until the consumer has completed it.
pub struct Rebalance {
    pub is_assignment: bool,
    pub partitions: TopicPartitionList,
}

impl Rebalance {
    /// The client tracks the group's assignment apart from what it fetches, so the lists are empty.
    pub fn complete(&self, consumer: &BaseConsumer<Context>) -> KafkaResult<()> {
        let none = TopicPartitionList::new();
        match (self.is_assignment, matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)) {
            (true, true) => consumer.incremental_assign(&none),
            (true, false) => consumer.assign(&none),
            (false, true) => consumer.incremental_unassign(&none),
            (false, false) => consumer.unassign(),
        }
    }
}

#[derive(Default)]
pub struct CallbackState {
    /// The client's latest report of why a connection failed, which says more than a request's timeout does.
    pub connection_error: Option<String>,
    /// Why the cluster has rejected the client. The client says so only now and then, so this is kept.
    pub rejection: Option<String>,
    /// The topic and cause of the transaction's first failed delivery.
    pub failed_delivery: Option<(String, CodedError)>,
    /// The longest throttle time that a broker has given in this transaction.
    pub max_throttle_time: Duration,
    /// Until when a broker reads no requests of this client.
    pub muted_until: Option<Instant>,
    /// How many TxnOffsetCommit and EndTxn requests this transaction has sent.
    offset_commit_count: u32,
    end_request_count: u32,
    pub is_broker_too_old: bool,
    /// Where this transaction's records were written, if [`Context::reports_offsets`] is set.
    pub delivered_offsets: Vec<(Partition, Offset)>,
    /// One past this transaction's last record in each partition of a tracked topic.
    pub delivered_ends: BTreeMap<TopicPartition, Offset>,
    pub rebalance: Option<Rebalance>,
    /// For how many of the client's statistics in a row it has been rebalancing.
    pub rebalancing_report_count: u32,
    /// Whether the latest statistics showed the join state `init`.
    pub is_join_state_initial: bool,
    /// Whether the client has given up a heartbeat of the KIP-848 protocol, whose response may hold an assignment.
    pub has_heartbeat_timed_out: bool,
    /// The topic ids that a fetcher's client has learned, and that the fetcher has yet to check.
    pub learned_topic_ids: Vec<(String, TopicId)>,
}

#[derive(Default)]
pub struct Context {
    state: Mutex<CallbackState>,
    pub is_closing: AtomicBool,
    pub reports_offsets: AtomicBool,
    /// Set by each event after which a poll returns nothing, although more may be waiting.
    pub has_served_event: AtomicBool,
    /// How many Produce requests have been sent, and have neither a response nor an error yet.
    pub in_flight_produce_count: AtomicUsize,
}

impl Context {
    pub fn lock_state(&self) -> MutexGuard<'_, CallbackState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record_error(&self, reason: &str) {
        let mut state = self.lock_state();
        *(if is_rejection(reason) { &mut state.rejection } else { &mut state.connection_error }) =
            Some(reason.to_owned());
    }

    pub fn record_request(&self, api_key: i16, api_version: i16) {
        if api_key == PRODUCE {
            self.in_flight_produce_count.fetch_add(1, Ordering::Relaxed);
        } else if matches!(api_key, INIT_PRODUCER_ID | TXN_OFFSET_COMMIT | END_TXN) {
            let mut state = self.lock_state();
            state.offset_commit_count += u32::from(api_key == TXN_OFFSET_COMMIT);
            state.end_request_count += u32::from(api_key == END_TXN);
            state.is_broker_too_old |= api_key != END_TXN && api_version < MIN_TRANSACTION_API_VERSION;
        }
    }

    /// The client also reports the failure of a request that it has never sent.
    pub fn record_response(&self, api_key: i16) {
        if api_key == PRODUCE {
            self.in_flight_produce_count.update(Ordering::Relaxed, Ordering::Relaxed, |count| count.saturating_sub(1));
        }
    }

    /// Whether the client has sent the last transaction's offsets or EndTxn twice. It does so without telling its
    /// caller, while the first copy may still be in flight. Late copies of its other requests change no committed data.
    pub fn has_resent_request(&self) -> bool {
        let state = self.lock_state();
        state.offset_commit_count > 1 || state.end_request_count > 1
    }

    pub fn clear_transaction_state(&self) {
        let mut state = self.lock_state();
        (state.offset_commit_count, state.end_request_count) = (0, 0);
        (state.failed_delivery, state.max_throttle_time) = (None, Duration::ZERO);
        state.delivered_offsets.clear();
        state.delivered_ends.clear();
    }

    /// `tracked_topic` is the index of the record's topic, if that is one of `ProducerConfig::tracked_topics`.
    #[inline]
    pub fn record_delivery(&self, tracked_topic: Option<usize>, partition: Partition, offset: Offset) {
        if let Some(topic_index) = tracked_topic {
            let mut state = self.lock_state();
            let end = state.delivered_ends.entry(TopicPartition::new(topic_index, partition)).or_default();
            *end = offset.next().max(*end);
        }
        if self.reports_offsets.load(Ordering::Relaxed) {
            self.lock_state().delivered_offsets.push((partition, offset));
        }
    }

    /// Keeps the first failure that is a cause, not a consequence. `describe` returns its topic and its error.
    #[cold]
    pub fn record_failed_delivery(&self, code: RDKafkaErrorCode, describe: impl FnOnce() -> (String, CodedError)) {
        use RDKafkaErrorCode::{InvalidDifferentRecord, PurgeInflight, PurgeQueue};
        let mut state = self.lock_state();
        let is_more_specific = |(_, first): &(_, CodedError)| {
            first.code == InvalidDifferentRecord && code != first.code && get_error_class(code) == ErrorClass::Record
        };
        if !matches!(code, PurgeQueue | PurgeInflight) && state.failed_delivery.as_ref().is_none_or(is_more_specific) {
            state.failed_delivery = Some(describe());
        }
    }

    pub fn record_throttle(&self, throttle_time: Duration) {
        if !throttle_time.is_zero() {
            let mut state = self.lock_state();
            state.max_throttle_time = state.max_throttle_time.max(throttle_time);
            state.muted_until = state.muted_until.max(Some(Instant::now() + throttle_time));
        }
    }

    /// The error for a request that failed with `code`. Only a broker's code is fatal here, because librdkafka also
    /// gives its own for a response that was cut short, and for a broker whose versions it does not know yet.
    pub fn describe_failure(&self, operation: &str, code: RDKafkaErrorCode, error: impl std::fmt::Display) -> Error {
        match get_error_class(code) {
            ErrorClass::Fatal if code as i32 > 0 => Error::Fatal(format!("cannot {operation}: {error}")),
            _ => self.describe_outage(operation, error),
        }
    }

    /// The error for a request that got no response.
    pub fn describe_outage(&self, operation: &str, error: impl std::fmt::Display) -> Error {
        let mut state = self.lock_state();
        let text = match (state.rejection.clone(), state.connection_error.take()) {
            (Some(rejection), _) => format!("cannot {operation}: {rejection}"),
            (None, Some(connection_error)) => format!("cannot {operation}: {error} ({connection_error})"),
            (None, None) => format!("cannot {operation}: {error}"),
        };
        Error::Unavailable(add_advice(text))
    }
}

/// The topic and its new id, if this is the debug message in which a client reports that it has learned an id.
///
/// No other interface tells which id a client fetches from. The message is queued before the first such fetch.
fn parse_id_change(message: &str) -> Option<(&str, TopicId)> {
    let (before, after) = message.split_once(" changed id from ")?;
    let id = after.rsplit_once(" to ")?.1.replace('+', "-").replace('/', "_");
    Some((before.rsplit_once(' ')?.1, id.parse().ok()?))
}

impl ClientContext for Context {
    fn stats_raw(&self, json: &[u8]) {
        // The statistics have an object for each partition, and are not worth parsing for one field.
        let key = br#""join_state": ""#;
        let join_state = memchr::memmem::rfind(json, key).map_or(&[][..], |index| &json[index + key.len()..]);
        let is_stable = join_state.starts_with(b"steady");
        let mut state = self.lock_state();
        state.is_join_state_initial = join_state.starts_with(b"init");
        state.rebalancing_report_count = if is_stable { 0 } else { state.rebalancing_report_count.saturating_add(1) };
        self.has_served_event.store(true, Ordering::Relaxed);
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "METADATA"
            && let Some((topic, id)) = parse_id_change(message)
        {
            self.lock_state().learned_topic_ids.push((topic.to_owned(), id));
        }
        if facility == "REQTMOUT" && message.contains("ConsumerGroupHeartbeatRequest in flight") {
            self.lock_state().has_heartbeat_timed_out = true;
        }
        // The transaction's own error does not say which topic was denied.
        if facility == "ADDPARTS"
            && message.ends_with("Topic authorization failed")
            && let Some(topic) = message.split('"').nth(1)
        {
            self.lock_state().failed_delivery =
                Some((topic.to_owned(), RDKafkaErrorCode::TopicAuthorizationFailed.into()));
        }
        // Under `debug` the client also logs the connections that it closes in good order.
        let is_failure = facility == "FAIL" && !matches!(level, RDKafkaLogLevel::Debug);
        self.has_served_event.store(true, Ordering::Relaxed);
        // An abortable transaction, and a listener that disconnects, are reported only here.
        if is_failure || (facility == "TXNERR" && !matches!(level, RDKafkaLogLevel::Debug)) {
            self.record_error(message.split_once("]: ").map_or(message, |(_thread, text)| text));
        }
        match (level, facility) {
            // One set of properties serves producers and consumers, and failures arrive again as errors.
            (_, "CONFWARN" | "FAIL" | "ERROR" | "TXNERR") | (RDKafkaLogLevel::Info | RDKafkaLogLevel::Debug, _) => {
                tracing::debug!(target: "librdkafka", facility, "{message}");
            }
            // A producer that was replaced reports that it is fenced.
            _ if self.is_closing.load(Ordering::Relaxed) => {
                tracing::debug!(target: "librdkafka", facility, "{message}")
            }
            _ => tracing::warn!(target: "librdkafka", facility, "{message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", %error, "{reason}");
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.record_error(reason);
        }
    }
}

impl ConsumerContext for Context {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let is_assignment = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let rebalance = Rebalance { is_assignment, partitions: partitions.clone() };
        if !self.is_closing.load(Ordering::Relaxed) {
            self.lock_state().rebalance = Some(rebalance);
            return;
        }
        self.has_served_event.store(true, Ordering::Relaxed);
        if let Err(error) = rebalance.complete(consumer) {
            tracing::debug!(%error, "could not complete a rebalance while closing");
        }
    }
}
