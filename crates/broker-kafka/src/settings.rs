//! librdkafka's settings: our defaults, then the user's, then those that exactly-once delivery requires.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use catchment_broker::{FetcherConfig, IsolationLevel, MemberConfig, ProducerConfig, Result};
use catchment_record::Topic;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::fetch_pacer::{PACED_MIN_BYTES, PACED_WAIT};
use crate::fetch_sizer::{MIN_FETCH_BYTES, RECORD_OVERHEAD_BYTES};
use crate::instance_ids::RefusalTimes;
use crate::oauth::Tokens;
use crate::quota::QuotaLimiter;
use crate::retry::REQUEST_TIMEOUT;
use crate::round_trip::{MIN_WINDOW_BYTES, RoundTrip};

/// How long a dead worker blocks `read_committed` consumers of what it wrote.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(8);

/// How often a group member's client reports its statistics.
pub const STATISTICS_INTERVAL: Duration = Duration::from_secs(5);

/// Names that librdkafka takes for the same setting. Given both, it would apply them in no set order.
const ALIASES: [(&str, &str); 4] = [
    ("sasl.mechanisms", "sasl.mechanism"),
    ("compression.codec", "compression.type"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
];

/// All that a client is made from.
#[derive(Clone)]
pub struct Config {
    pub values: ClientConfig,
    pub tokens: Option<Arc<Tokens>>,
}

impl Config {
    /// Makes a producer's limits suit one more topic, and returns whether that changed any.
    pub fn fit_topic(&mut self, topic: &Topic) -> bool {
        // The client never splits a batch that the broker finds too large.
        self.adjust_number("batch.size", |size| size.min(topic.max_record_bytes.max(1)))
            | self.fit_record(topic.max_record_bytes)
    }

    /// Makes a producer's limits suit a record of `record_bytes`, and returns whether that changed any.
    pub fn fit_record(&mut self, record_bytes: usize) -> bool {
        let limit = record_bytes.min(1_000_000_000);
        // A write waits for space in the queue, so the queue must fit the largest record.
        self.adjust_number("queue.buffering.max.kbytes", |size| size.max(limit / 1024 + 1))
            | self.adjust_number("message.max.bytes", |size| size.max(limit))
    }

    fn get_number(&self, key: &str) -> Option<usize> {
        self.values.get(key)?.trim().parse().ok()
    }

    fn adjust_number(&mut self, key: &str, adjust: impl Fn(usize) -> usize) -> bool {
        let adjusted = self.get_number(key).filter(|number| adjust(*number) != *number).map(adjust);
        adjusted.map(|number| self.values.set(key, number.to_string())).is_some()
    }

    pub fn get_transaction_timeout(&self) -> Duration {
        self.get_number("transaction.timeout.ms").map_or(TRANSACTION_TIMEOUT, |ms| Duration::from_millis(ms as u64))
    }

    pub fn set_transaction_timeout(&mut self, timeout: Duration) {
        self.values.set("transaction.timeout.ms", timeout.as_millis().to_string());
    }
}

/// May hold secrets, so it has no `Debug`.
pub struct Settings {
    pub brokers: String,
    /// The client needs a `group.id` to fetch, and looks for its coordinator, though it never joins.
    pub reader_group: String,
    properties: BTreeMap<String, String>,
    pub tokens: Option<Arc<Tokens>>,
    pub quota_limiter: QuotaLimiter,
    pub refusal_times: RefusalTimes,
    pub round_trip: RoundTrip,
    oversized_topics: Mutex<HashMap<String, usize>>,
}

/// The partitions of the widest of `topics`.
pub fn get_max_partition_count(topics: &[Topic]) -> usize {
    topics.iter().map(|topic| topic.partitions).max().unwrap_or(0)
}

impl Settings {
    pub fn new(brokers: &str, properties: &BTreeMap<String, String>, reader_group: &str) -> Result<Self> {
        let canonicalize =
            |key: &str| ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |pair| pair.1).to_owned();
        let mut properties: BTreeMap<_, _> =
            properties.iter().map(|(key, value)| (canonicalize(key), value.clone())).collect();
        let tokens = Tokens::start(&mut properties)?;
        if !properties.contains_key("ssl.ca.pem") {
            // Our OpenSSL is built in, and its own default is a path that no system has.
            let from_environment =
                ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().find_map(|name| std::env::var(name).ok());
            properties
                .entry("ssl.ca.location".to_owned())
                .or_insert(from_environment.unwrap_or_else(|| "probe".to_owned()));
        }
        let (quota_limiter, refusal_times, round_trip, oversized_topics) = Default::default();
        let (brokers, reader_group) = (brokers.to_owned(), reader_group.to_owned());
        Ok(Self {
            brokers,
            reader_group,
            properties,
            tokens,
            quota_limiter,
            refusal_times,
            round_trip,
            oversized_topics,
        })
    }

    /// The topics that have had a record over their `max.message.bytes`, each with the size that producers must allow.
    pub fn lock_oversized_topics(&self) -> MutexGuard<'_, HashMap<String, usize>> {
        self.oversized_topics.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn build_config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> Config {
        let shared = [
            ("client.id", "catchment"),
            ("socket.nagle.disable", "true"),
            ("retry.backoff.ms", "5"),
            ("reconnect.backoff.max.ms", "1000"),
            ("enable.metrics.push", "false"),
            ("topic.metadata.refresh.interval.ms", "30000"),
        ];
        let user_values = self.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let always = [("bootstrap.servers", self.brokers.as_str()), ("allow.auto.create.topics", "false")];
        let mut config = ClientConfig::new();
        for (key, value) in
            shared.iter().chain(defaults).copied().chain(user_values).chain(always).chain(fixed.iter().copied())
        {
            config.set(key, value);
        }
        config.set_log_level(if self.properties.contains_key("debug") {
            RDKafkaLogLevel::Debug
        } else {
            // The reason for a lost connection is logged at this level.
            RDKafkaLogLevel::Info
        });
        Config { values: config, tokens: self.tokens.clone() }
    }

    pub fn get_admin_config(&self) -> Config {
        self.build_config(&[], &[])
    }

    /// For a client that asks about offsets, and must not wait for open transactions.
    pub fn get_observer_config(&self, group: Option<&str>) -> Config {
        let mut config =
            self.build_config(&[], &[("isolation.level", "read_uncommitted"), ("enable.auto.commit", "false")]);
        config.values.extend(group.map(|group| ("group.id".to_owned(), group.to_owned())));
        config
    }

    /// Whether the user's own properties set the size of a fetch.
    pub fn has_fixed_fetch_size(&self) -> bool {
        self.properties.contains_key("fetch.max.bytes")
    }

    /// Whether the user's own properties say when a broker answers a fetch. It counts only up to a partition's limit.
    pub fn has_fixed_fetch_wait(&self) -> bool {
        ["fetch.min.bytes", "fetch.wait.max.ms", "max.partition.fetch.bytes"]
            .iter()
            .any(|key| self.properties.contains_key(*key))
    }

    pub fn get_fetcher_config(&self, fetcher: &FetcherConfig, fetch_bytes: usize, is_paced: bool) -> Config {
        // The next fetch starts when the queue falls below these. A small queue stays in the CPU cache.
        let queue_kilobytes =
            ((fetcher.buffer_bytes / 8).clamp(16 << 10, fetch_bytes.max(MIN_WINDOW_BYTES)) / 1024).to_string();
        // A response should have records of several partitions, since each output partition takes one batch at a time.
        let partition_count: usize = fetcher.topics.first().map_or(1, |topic| topic.partitions.max(1));
        let partition_bytes = (fetch_bytes / partition_count).max(MIN_WINDOW_BYTES).to_string();
        let queue_records = (fetcher.buffer_bytes / 4 / RECORD_OVERHEAD_BYTES).clamp(100, 100_000).to_string();
        let (fetch_bytes, min_fetch_bytes) = (fetch_bytes.to_string(), MIN_FETCH_BYTES.to_string());
        let (min_bytes, wait_ms) = if is_paced { (PACED_MIN_BYTES, PACED_WAIT.as_millis()) } else { (1, 500) };
        let (min_bytes, wait_ms) = (min_bytes.to_string(), wait_ms.to_string());
        let defaults = [
            ("queued.max.messages.kbytes", queue_kilobytes.as_str()),
            ("queued.min.messages", &queue_records),
            ("fetch.max.bytes", &fetch_bytes),
            ("max.partition.fetch.bytes", &partition_bytes),
            // The client refuses a `fetch.max.bytes` below this, which a consumer uses for nothing else.
            ("message.max.bytes", &min_fetch_bytes),
            ("fetch.queue.backoff.ms", if fetcher.is_cpu_bound { "1" } else { "20" }),
            ("fetch.min.bytes", &min_bytes),
            ("fetch.wait.max.ms", &wait_ms),
            ("fetch.error.backoff.ms", "50"),
        ];
        let mut config = self.build_consumer_config(&self.reader_group, &defaults);
        // For `callbacks::parse_id_change`.
        let debug = self.properties.get("debug").map_or_else(|| "metadata".to_owned(), |own| format!("{own},metadata"));
        config.values.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        if fetcher.isolation_level == IsolationLevel::ReadUncommitted {
            config.values.set("isolation.level", "read_uncommitted");
        }
        config
    }

    /// Whether groups use the classic rebalance protocol, and not that of KIP-848.
    pub fn uses_classic_protocol(&self) -> bool {
        self.properties.get("group.protocol").is_none_or(|protocol| protocol.eq_ignore_ascii_case("classic"))
    }

    /// `is_classic` overrides the user's `group.protocol`.
    pub fn get_member_config(&self, member: &MemberConfig, is_classic: bool) -> Config {
        let classic_defaults = [
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "8000"),
            ("heartbeat.interval.ms", "500"),
        ];
        // Under the newer group protocol the broker sets these, and the client refuses them.
        let mut config = self.build_consumer_config(&member.group, if is_classic { &classic_defaults } else { &[] });
        if is_classic {
            config.values.set("group.protocol", "classic").remove("group.remote.assignor");
        }
        config.values.extend(member.instance_id.clone().map(|id| ("group.instance.id".to_owned(), id)));
        config.values.set("statistics.interval.ms", STATISTICS_INTERVAL.as_millis().to_string());
        config
    }

    pub fn build_consumer_config(&self, group: &str, defaults: &[(&str, &str)]) -> Config {
        let fixed = [
            ("group.id", group),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("check.crcs", "true"),
            ("enable.partition.eof", "true"),
        ];
        self.build_config(defaults, &fixed)
    }

    /// For single records outside transactions. Each is awaited before the next, so they keep their order.
    pub fn get_single_record_config(&self) -> Config {
        let timeout = REQUEST_TIMEOUT.as_millis().to_string();
        self.build_config(&[("partitioner", "murmur2_random")], &[("linger.ms", "0"), ("message.timeout.ms", &timeout)])
    }

    pub fn get_producer_config(&self, producer: &ProducerConfig) -> Config {
        let long_timeout = producer.transaction_timeout.filter(|timeout| *timeout > TRANSACTION_TIMEOUT);
        let timeout = long_timeout.unwrap_or(TRANSACTION_TIMEOUT).as_millis().to_string();
        // The queue holds two batches for each of a few partitions. The client's own cost for each record is not
        // counted in bytes, and a long queue of small records falls out of the CPU cache.
        let partition_count = get_max_partition_count(&producer.topics);
        let queue_bytes = self.round_trip.get_send_queue_bytes(partition_count).min(producer.buffer_bytes);
        let batch_divisor = if self.round_trip.is_distant() { 4 } else { 8 };
        let batch_share = queue_bytes.min(ProducerConfig::DEFAULT_BUFFER_BYTES) / batch_divisor;
        let [batch_bytes, batch_records, queue_kilobytes, queue_records] = [
            (batch_share / 2).max(16 << 10),
            (batch_share / 512).max(100 / batch_divisor),
            queue_bytes / 1024,
            (queue_bytes / 512).max(100),
        ]
        .map(|number| number.max(1).to_string());
        let defaults = [
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            ("linger.ms", "1000"),
            ("transaction.timeout.ms", timeout.as_str()),
            ("batch.size", &batch_bytes),
            ("batch.num.messages", &batch_records),
            ("queue.buffering.max.kbytes", &queue_kilobytes),
            ("queue.buffering.max.messages", &queue_records),
        ];
        let mut fixed = vec![
            ("transactional.id", producer.transactional_id.as_str()),
            ("delivery.report.only.error", "false"),
            // Starting again from the bootstrap brokers, it would wait forever for a coordinator that it has
            // discarded. A producer that reaches no broker is replaced anyway.
            ("metadata.recovery.strategy", "none"),
            ("message.max.bytes", "1000"),
        ];
        // The user's timeout is meant for workers, and may be too short for a whole file.
        fixed.extend(long_timeout.map(|_| ("transaction.timeout.ms", timeout.as_str())));
        let mut config = self.build_config(&defaults, &fixed);
        producer.topics.iter().for_each(|topic| _ = config.fit_topic(topic));
        config
    }
}
