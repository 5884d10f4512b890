//! What Kafka's refusals and limits become. librdkafka's mock cluster gives the responses that the test broker cannot.

use catchment_broker::{Admin, Broker, Error, NewTopic, ProducerConfig, Result, TransactionalProducer};
use catchment_broker_kafka::Kafka;
use catchment_record::{Offset, Record, Topic};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::fixture::{BY_KEY, Fixture, create_record};

type Mock = MockCluster<'static, DefaultProducerContext>;

fn open_mock_producer(cluster: &Mock) -> Result<Box<dyn TransactionalProducer>> {
    cluster.create_topic("t", 1, 1).unwrap();
    let kafka = Kafka::new(&cluster.bootstrap_servers(), &Default::default(), "reader")?;
    kafka.open_producer(&ProducerConfig::new("id", [Topic::new("t", 1, |_| None)]))
}

fn commit_record(producer: &mut dyn TransactionalProducer) -> Result<()> {
    producer.send(0, BY_KEY, &create_record("value")).and_then(|()| producer.commit())
}

#[test]
fn a_rejection_has_the_reason_that_the_broker_gave_for_the_invalid_record() {
    let fixture = Fixture::connect_kafka(&[]);
    let mut producer = fixture.open_producer(&fixture.create_topic("t", 1, &[("cleanup.policy", "compact")]));
    for key in [Some(b"k".as_slice()), None, None] {
        producer.send(0, BY_KEY, &Record { key, ..create_record("value") }).unwrap();
    }
    let result = producer.commit();
    assert!(matches!(&result, Err(Error::RecordRejected(reason)) if reason.contains("without key")), "{result:?}");
}

#[test]
fn a_timestamp_of_zero_is_written_as_one_millisecond() {
    let fixture = Fixture::connect_kafka(&[]);
    let (topic, record) = (fixture.create_topic("t", 1, &[]), Record { timestamp: 0, ..create_record("value") });
    fixture.broker.produce_record(&topic, &record).unwrap();
    let mut producer = fixture.open_producer(&topic);
    producer.send(0, BY_KEY, &record).and_then(|()| producer.commit()).unwrap();
    assert_eq!(fixture.map_records(&topic, |fetched| fetched.record.timestamp), [1, 1]);
}

#[test]
fn a_refused_setting_is_left_out_only_if_it_is_optional() {
    let fixture = Fixture::connect_kafka(&[]);
    let config = [("segment.ms", "-5"), ("retention.ms", "7200000")].map(|(key, value)| (key.into(), value.into()));
    let mut topic = NewTopic { name: fixture.qualify_name("t"), config: config.into(), ..NewTopic::default() };
    let result = fixture.broker.create_topic(&topic);
    assert!(matches!(&result, Err(Error::Fatal(reason)) if reason.contains("segment.ms")), "{result:?}");
    topic.optional_keys = topic.config.keys().cloned().collect();
    assert_eq!(fixture.broker.create_topic(&topic).unwrap().retention_ms, Some(7_200_000));
}

#[test]
fn a_policy_violation_is_an_outage() {
    let cluster = Mock::new(1).unwrap();
    let mut producer = open_mock_producer(&cluster).unwrap();
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_POLICY_VIOLATION]);
    let result = commit_record(&mut *producer);
    assert!(matches!(&result, Err(Error::Unavailable(reason)) if reason.contains("PolicyViolation")), "{result:?}");
}

#[test]
fn a_broker_older_than_2_5_is_refused() {
    let cluster = Mock::new(1).unwrap();
    cluster.apiversion(RDKafkaApiKey::InitProducerId, Some(0), Some(2)).unwrap();
    let error = open_mock_producer(&cluster).err();
    assert!(matches!(&error, Some(Error::Fatal(reason)) if reason.contains("older than Kafka 2.5")), "{error:?}");
}

/// When the coordinator has moved, the client closes its connection and sends EndTxn again, and logs neither.
#[test]
fn no_transaction_follows_a_repeated_commit_in_the_same_epoch() {
    let cluster = Mock::new(1).unwrap();
    let mut producer = open_mock_producer(&cluster).unwrap();
    commit_record(&mut *producer).unwrap();
    cluster.request_errors(RDKafkaApiKey::EndTxn, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_COORDINATOR]);
    commit_record(&mut *producer).unwrap();
    let result = commit_record(&mut *producer);
    assert!(matches!(&result, Err(Error::TransactionAbortable(reason)) if reason.contains("twice")), "{result:?}");
    producer.abort().and_then(|()| commit_record(&mut *producer)).unwrap();
}

#[test]
fn requests_for_a_groups_offsets_outlast_a_change_of_coordinator() {
    let cluster = Mock::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    let kafka = Kafka::new(&cluster.bootstrap_servers(), &Default::default(), "reader").unwrap();
    let topic = Topic::new("t", 1, |_| None);
    // The first request opens the group's client, and the second reuses it.
    for error in [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_COORDINATOR,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS,
    ] {
        cluster.request_errors(RDKafkaApiKey::OffsetFetch, &[error; 5]);
        assert_eq!(kafka.fetch_committed_offsets("group", &topic).unwrap(), [None]);
    }
    cluster.request_errors(
        RDKafkaApiKey::OffsetCommit,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS; 5],
    );
    assert!(kafka.alter_group_offsets("group", &topic, &[Some(Offset(0))]).unwrap());
    assert_eq!(kafka.fetch_committed_offsets("group", &topic).unwrap(), [Some(Offset(0))]);
}
