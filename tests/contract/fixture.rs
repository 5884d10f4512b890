//! A broker under test, with shortcuts for its setup and inspection.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bumpalo::Bump;
use catchment_broker::{
    Broker, CommittedOffset, Error, Fetcher, FetcherConfig, NewTopic, ProducerConfig, Result, TransactionalProducer,
    scan_topic,
};
use catchment_broker_kafka::Kafka;
use catchment_broker_sqlite::Embedded;
use catchment_record::{
    FetchedRecord, Offset, Partition, Partitioning, Record, RecordBatch, Topic, TopicPartition, now_ms,
};
use tempfile::TempDir;

pub const BY_KEY: Partitioning = Partitioning::ByKey { fallback: 0 };
pub const FIRST_PARTITION: TopicPartition = get_partition(0);
pub const FETCH_TIMEOUT: Duration = Duration::from_millis(10);

pub struct Fixture {
    pub broker: Box<dyn Broker>,
    /// Present for the embedded log.
    pub data_directory: Option<TempDir>,
    prefix: String,
}

/// A partition of a client's first topic.
pub const fn get_partition(index: i32) -> TopicPartition {
    TopicPartition { topic_index: 0, partition: Partition(index) }
}

pub fn create_record(value: &str) -> Record<'_> {
    Record { value: Some(value.as_bytes()), timestamp: 1, ..Record::default() }
}

pub fn create_offset(offset: i64, metadata: &str) -> CommittedOffset {
    CommittedOffset { offset: Offset(offset), metadata: metadata.to_owned(), leader_epoch: None }
}

pub fn decode_value(fetched: FetchedRecord<'_>) -> String {
    String::from_utf8(fetched.record.value.unwrap().to_vec()).unwrap()
}

pub fn decode_values(batch: &RecordBatch) -> Vec<String> {
    (0..batch.len()).map(|index| decode_value(batch.get(index, &Bump::new()))).collect()
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Fetches until there are exactly `count` records.
#[track_caller]
pub fn fetch_values(fetcher: &mut dyn Fetcher, count: usize) -> Result<Vec<String>> {
    let (mut values, mut batch, mut result) = (Vec::new(), RecordBatch::default(), Ok(()));
    wait_until("records", || {
        result = fetcher.fetch(&mut batch, count - values.len(), FETCH_TIMEOUT);
        values.extend(decode_values(&batch));
        result.is_err() || values.len() == count
    });
    result.map(|()| values)
}

pub fn create_fetcher_config(topic: &Topic) -> FetcherConfig {
    let topics = vec![topic.clone()];
    FetcherConfig {
        topics,
        buffer_bytes: 16 << 20,
        is_cpu_bound: true,
        isolation_level: Default::default(),
        wakeup: Arc::default(),
    }
}

impl Fixture {
    pub fn connect_kafka(properties: &[(&str, &str)]) -> Self {
        let directory = std::env::var("CATCHMENT_TEST_KAFKA").expect("this test needs Kafka: run it through tests/run");
        let brokers = std::fs::read_to_string(Path::new(&directory).join("bootstrap")).unwrap();
        let properties = properties.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Self::new(Box::new(Kafka::new(&brokers, &properties, "contract.reader").unwrap()), None)
    }

    pub fn open_embedded() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self::new(Box::new(Embedded::open(directory.path(), false).unwrap()), Some(directory))
    }

    pub fn new(broker: Box<dyn Broker>, data_directory: Option<TempDir>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let prefix = format!("contract-{}-{}", now_ms(), COUNT.fetch_add(1, Ordering::Relaxed));
        Self { broker, data_directory, prefix }
    }

    /// Makes `name` unique to this test.
    pub fn qualify_name(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    pub fn get_group(&self) -> String {
        self.qualify_name("group")
    }

    pub fn create_topic(&self, name: &str, partitions: i32, config: &[(&str, &str)]) -> Topic {
        let defaults = [("retention.ms", "-1")];
        let config = defaults.iter().chain(config).map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let topic =
            NewTopic { name: self.qualify_name(name), partitions: Some(partitions), config, ..NewTopic::default() };
        self.broker.create_topic(&topic).unwrap()
    }

    pub fn open_producer(&self, topic: &Topic) -> Box<dyn TransactionalProducer> {
        let config = ProducerConfig::new(&topic.name, [topic.clone()]).with_timeout(Duration::from_secs(60));
        self.broker.open_producer(&config).unwrap()
    }

    /// Assigns every partition at offset 0.
    pub fn open_fetcher(&self, topic: &Topic) -> Box<dyn Fetcher> {
        let mut fetcher = self.broker.open_fetcher(&create_fetcher_config(topic)).unwrap();
        let positions: Vec<_> = (0..topic.partitions as i32).map(|index| (get_partition(index), Offset(0))).collect();
        fetcher.assign(&positions).unwrap();
        fetcher
    }

    /// Commits the values in one transaction, round-robin over the partitions.
    pub fn produce_values(&self, topic: &Topic, values: &[impl AsRef<str>]) {
        let mut producer = self.open_producer(topic);
        for (fallback, value) in (0..).zip(values) {
            producer.send(0, Partitioning::ByKey { fallback }, &create_record(value.as_ref())).unwrap();
        }
        producer.commit().unwrap();
    }

    pub fn map_records<T>(&self, topic: &Topic, mut map: impl FnMut(FetchedRecord<'_>) -> T) -> Vec<T> {
        let mut results = Vec::new();
        let visit = |fetched: FetchedRecord<'_>| {
            results.push(map(fetched));
            Ok::<_, Error>(())
        };
        scan_topic(&*self.broker, topic, &self.broker.list_offsets(topic).unwrap(), visit).unwrap();
        results
    }

    pub fn read_values(&self, topic: &Topic) -> Vec<String> {
        self.map_records(topic, decode_value)
    }

    /// Waits for the group's offset of partition 0, which Kafka exposes shortly after a commit returns.
    #[track_caller]
    pub fn wait_for_offset(&self, topic: &Topic, expected: &CommittedOffset) {
        wait_until(&format!("{expected:?}"), || {
            self.broker.fetch_committed(&self.get_group(), topic).unwrap()[0].as_ref() == Some(expected)
        });
    }
}
