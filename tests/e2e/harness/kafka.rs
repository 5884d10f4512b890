//! Plain rdkafka clients, for making a job's topics and judging what is in them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::{ClientContext, DefaultClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, DeliveryResult, Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{Record, TIMEOUT, wait_for, wait_until};

/// The address of the broker that `tests/run` started. No other is ever used.
pub fn bootstrap() -> String {
    let directory = std::env::var("CATCHMENT_TEST_KAFKA").expect("this test needs Kafka: run it through tests/run");
    std::fs::read_to_string(Path::new(&directory).join("bootstrap")).expect("CATCHMENT_TEST_KAFKA holds no cluster")
}

fn config(settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap()).set("retry.backoff.ms", "10").set("socket.nagle.disable", "true");
    config.extend(settings.iter().map(|&(key, value)| (key.into(), value.into())));
    config
}

#[derive(Default)]
struct Failures(Mutex<Vec<KafkaError>>);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.lock().unwrap().extend(result.as_ref().err().map(|(error, _)| error.clone()));
    }
}

/// Topics and groups are named without the job's prefix.
pub struct Kafka {
    prefix: String,
    admin: AdminClient<DefaultClientContext>,
    producer: BaseProducer<Failures>,
    committed: BaseConsumer,
    uncommitted: BaseConsumer,
}

impl Kafka {
    pub fn new(prefix: &str) -> Self {
        let reader = [
            ("group.id", "judge"),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ];
        Self {
            prefix: prefix.into(),
            admin: config(&[]).create().unwrap(),
            producer: Self::producer(&[]),
            committed: config(&reader).create().unwrap(),
            uncommitted: config(&[("isolation.level", "read_uncommitted")]).create().unwrap(),
        }
    }

    fn producer(settings: &[(&str, &str)]) -> BaseProducer<Failures> {
        let usual = [("enable.idempotence", "true"), ("message.max.bytes", "8000000"), ("batch.size", "100000")];
        config(&[&usual, settings].concat()).create_with_context(Failures::default()).unwrap()
    }

    pub fn name(&self, short: &str) -> String {
        format!("{}.{short}", self.prefix)
    }

    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let name = self.name(topic);
        let new =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(&name, partitions, TopicReplication::Fixed(1)) };
        block_on(self.admin.create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    /// Adds partitions, up to this many in all.
    pub fn widen(&self, topic: &str, partitions: i32) {
        let name = self.name(topic);
        let more = NewPartitions::new(&name, partitions as usize);
        block_on(self.admin.create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    fn await_partitions(&self, topic: &str, partitions: i32) {
        let name = self.name(topic);
        wait_until("the topic's partitions to open", || {
            self.partitions(topic) == partitions
                && (0..partitions).all(|partition| self.uncommitted.fetch_watermarks(&name, partition, TIMEOUT).is_ok())
        });
    }

    /// For a topic that a node may create again at once.
    pub fn start_deletion(&self, topic: &str) {
        block_on(self.admin.delete_topics(&[&self.name(topic)], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    pub fn delete_group(&self, stage: &str) {
        let delete =
            || block_on(self.admin.delete_groups(&[&self.name(stage)], &AdminOptions::new())).unwrap().remove(0);
        wait_until("the group to be empty", || delete().is_ok());
    }

    pub fn delete(&self, topic: &str) {
        self.start_deletion(topic);
        wait_until("the topic to go", || self.partitions(topic) == 0);
    }

    /// Zero for a topic that does not exist.
    pub fn partitions(&self, topic: &str) -> i32 {
        let metadata = self.uncommitted.fetch_metadata(Some(&self.name(topic)), TIMEOUT).unwrap();
        metadata.topics()[0].partitions().len() as i32
    }

    pub fn setting(&self, topic: &str, key: &str) -> String {
        let name = self.name(topic);
        let described = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(&name)], &AdminOptions::new()));
        described.unwrap().remove(0).unwrap().get(key).unwrap().value.clone().unwrap()
    }

    /// Replaces all of a topic's settings with one.
    pub fn reconfigure(&self, topic: &str, (key, value): (&str, &str)) {
        let name = self.name(topic);
        let change = AlterConfig::new(ResourceSpecifier::Topic(&name)).set(key, value);
        block_on(self.admin.alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the setting to apply", || self.setting(topic, key) == value);
    }

    /// Does to partition 0 what retention would.
    pub fn delete_before(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name(topic), 0, Offset::Offset(offset)).unwrap();
        let starts = block_on(self.admin.delete_records(&list, &AdminOptions::new())).unwrap();
        assert_eq!(starts.elements()[0].offset(), Offset::Offset(offset));
    }

    pub fn produce(&self, topic: &str, records: &[Record]) {
        self.deliver(&self.producer, topic, records);
    }

    pub fn produce_compressed(&self, topic: &str, codec: &str, records: &[Record]) {
        self.deliver(&Self::producer(&[("compression.type", codec)]), topic, records);
    }

    /// Writes the records to the log in a transaction, and then commits or aborts it.
    pub fn transact(&self, topic: &str, records: &[Record], commit: bool) {
        let producer = Self::producer(&[("transactional.id", &self.name("test"))]);
        producer.init_transactions(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
        self.deliver(&producer, topic, records);
        if commit { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }.unwrap();
    }

    /// Writes the records in a transaction that stays open until the result is called, which aborts it.
    pub fn open_transaction(&self, topic: &str, records: &[Record]) -> impl FnOnce() + use<> {
        let producer =
            Self::producer(&[("transactional.id", &self.name("open")), ("transaction.timeout.ms", "300000")]);
        producer.init_transactions(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
        self.deliver(&producer, topic, records);
        move || producer.abort_transaction(TIMEOUT).unwrap()
    }

    fn deliver(&self, producer: &BaseProducer<Failures>, topic: &str, records: &[Record]) {
        let name = self.name(topic);
        for record in records {
            let headers = record.headers.iter().map(|(key, value)| Header { key, value: value.as_ref() });
            let message = BaseRecord::to(&name).partition(record.partition).timestamp(record.timestamp);
            let message = message.headers(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert));
            let message = BaseRecord { key: record.key.as_deref(), payload: record.value.as_deref(), ..message };
            producer.send(message).map_err(|(error, _)| error).unwrap();
        }
        wait_until("the records to be delivered", || {
            producer.poll(Duration::from_millis(1));
            producer.in_flight_count() == 0
        });
        assert_eq!(*producer.context().0.lock().unwrap(), []);
    }

    fn ends_for(&self, consumer: &BaseConsumer, topic: &str) -> Vec<i64> {
        let (name, partitions) = (self.name(topic), self.partitions(topic));
        assert_ne!(partitions, 0, "there is no topic {name}");
        let end = |partition| wait_for("an end offset", || consumer.fetch_watermarks(&name, partition, TIMEOUT).ok()).1;
        (0..partitions).map(end).collect()
    }

    /// Each partition's end, with open transactions and markers.
    pub fn ends(&self, topic: &str) -> Vec<i64> {
        self.ends_for(&self.uncommitted, topic)
    }

    /// What a `read_committed` consumer sees, once the transactions that are open now have ended.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let ends = self.ends(topic);
        let stable = || self.ends_for(&self.committed, topic).iter().zip(&ends).all(|(stable, end)| stable >= end);
        wait_until("open transactions to end", stable);

        self.committed.assign(&self.all_of(topic, Offset::Beginning)).unwrap();
        let (mut records, mut ended, started) = (Vec::new(), HashSet::new(), Instant::now());
        while ended.len() < ends.len() {
            assert!(started.elapsed() < TIMEOUT, "timed out reading {topic}");
            match self.committed.poll(Duration::from_millis(100)) {
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = ended.insert(partition),
                Some(message) => records.push(detach(&message.unwrap())),
                None => {}
            }
        }
        self.committed.unassign().unwrap();
        records
    }

    fn all_of(&self, topic: &str, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.name(topic), 0, self.partitions(topic) - 1);
        list.set_all_offsets(offset).unwrap();
        list
    }

    /// The offsets that a stage's group has committed on a topic, with zero for none.
    pub fn offsets(&self, stage: &str, topic: &str) -> Vec<i64> {
        let observer: BaseConsumer = config(&[("group.id", &self.name(stage))]).create().unwrap();
        let offsets = observer.committed_offsets(self.all_of(topic, Offset::Invalid), TIMEOUT).unwrap();
        offsets.elements().iter().map(|each| each.offset().to_raw().unwrap().max(0)).collect()
    }

    pub fn commit_offsets(&self, group: &str, topic: &str, offsets: &std::collections::BTreeMap<i32, i64>) {
        let consumer: BaseConsumer = config(&[("group.id", &self.name(group))]).create().unwrap();
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.name(topic), *partition, Offset::Offset(*offset)).unwrap();
        }
        wait_until("the offsets to be committed", || {
            consumer.commit(&list, rdkafka::consumer::CommitMode::Sync).is_ok()
        });
    }

    pub fn members(&self, stage: &str) -> usize {
        let list = self.uncommitted.fetch_group_list(Some(&self.name(stage)), TIMEOUT).unwrap();
        list.groups().iter().map(|group| group.members().len()).sum()
    }
}

fn detach(message: &BorrowedMessage<'_>) -> Record {
    let headers = message.headers().into_iter().flat_map(Headers::iter);
    Record {
        partition: message.partition(),
        key: message.key().map(Vec::from),
        value: message.payload().map(Vec::from),
        headers: headers.map(|header| (header.key.into(), header.value.map(Vec::from))).collect(),
        timestamp: message.timestamp().to_millis().unwrap_or(-1),
    }
}
