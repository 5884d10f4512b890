//! The contract of `TransactionalProducer`.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use catchment_broker::{Error, ProducerConfig};
use catchment_record::{Header, Partition, Partitioning, Record, Refusal, get_partition_for_key, now_ms};

use crate::fixture::{BY_KEY, Fixture, create_offset, create_record, decode_value};
use crate::worker::Worker;

pub fn records_round_trip_exactly(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 1, &[]);
    let headers = [
        Header { name: b"t", value: Some(b"1") },
        Header { name: b"\xff\xfe", value: None },
        Header { name: b"", value: Some(b"") },
        Header { name: b"a\0b", value: Some(b"1") },
        Header { name: b"\0", value: None },
        Header { name: b"t", value: Some(b"\0\xff") },
    ];
    let largest = vec![7; topic.max_record_bytes - Record::FRAMING];
    let records = [
        Record { key: Some(b"\0\xff"), value: Some(b"\xc3\x28"), headers: &headers, timestamp: 1_357_034_400_000 },
        Record { key: Some(b""), value: None, headers: &[], timestamp: 5 },
        Record { key: None, value: Some(b""), headers: &[], timestamp: -1 },
        Record { key: None, value: Some(&largest), headers: &[], timestamp: 5 },
    ];
    let mut producer = fixture.open_producer(&topic);
    records.iter().for_each(|record| producer.send(0, BY_KEY, record).unwrap());
    producer.commit().unwrap();
    let mut expected = records.iter();
    assert_eq!(fixture.map_records(&topic, |fetched| Some(&fetched.record) == expected.next()), [true; 4]);
}

pub fn only_committed_records_are_read(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 1, &[]);
    let mut producer = fixture.open_producer(&topic);
    // This exceeds the producer's buffer, so that both brokers have stored some records before the abort.
    let padding = "x".repeat(100_000);
    (0..100).for_each(|_| producer.send(0, BY_KEY, &create_record(&padding)).unwrap());
    producer.abort().unwrap();
    producer.send(0, BY_KEY, &create_record("committed")).unwrap();
    producer.commit().unwrap();
    producer.send(0, BY_KEY, &create_record("dropped with its producer")).unwrap();
    drop(producer);
    assert_eq!(fixture.read_values(&topic), ["committed"]);
}

pub fn keys_are_partitioned_like_java_clients(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 15, &[]);
    let mut producer = fixture.open_producer(&topic);
    let mut send_record =
        |partitioning, key, value| producer.send(0, partitioning, &Record { key, ..create_record(value) }).unwrap();
    send_record(BY_KEY, Some(b"TT0124".as_slice()), "keyed");
    send_record(Partitioning::Fixed(Partition(4)), Some(b"TT0124"), "fixed");
    (0..20).for_each(|fallback| send_record(Partitioning::ByKey { fallback }, Some(b""), "empty"));
    send_record(Partitioning::ByKey { fallback: 17 }, None, "null");
    producer.commit().unwrap();
    let actual = fixture.map_records(&topic, |fetched| (decode_value(fetched), fetched.source.partition.0));
    let expected = [("empty", 6), ("fixed", 4), ("keyed", 10), ("null", 2)];
    assert_eq!(BTreeSet::from_iter(actual), expected.map(|(value, partition)| (value.to_owned(), partition)).into());

    let other_topic = fixture.create_topic("other", 7, &[]);
    let mut producer = fixture.open_producer(&other_topic);
    for key in (0..40).map(|length| "é".repeat(length) + &"x".repeat(length % 3)) {
        producer.send(0, BY_KEY, &Record { key: Some(key.as_bytes()), ..create_record("") }).unwrap();
    }
    producer.commit().unwrap();
    let is_expected =
        fixture.map_records(&other_topic, |it| it.source.partition == get_partition_for_key(it.record.key.unwrap(), 7));
    assert_eq!(is_expected, [true; 40]);
}

pub fn the_committed_end_counts_only_committed_records_of_tracked_topics(fixture: &Fixture) {
    let topics = [fixture.create_topic("untracked", 1, &[]), fixture.create_topic("tracked", 3, &[])];
    let config = ProducerConfig { tracked_topics: vec![1], ..ProducerConfig::new(&topics[0].name, topics.clone()) };
    let mut producer = fixture.broker.open_producer(&config).unwrap();
    // The third transaction exceeds the producer's buffer, and its abort replaces Kafka's client.
    let transactions = [(0, 3, true), (1, 1, true), (0, 100, false), (1, 2, true), (0, 1, true)];
    let (padding, mut expected) = ("x".repeat(100_000), [None; 3]);
    for (index, record_count, commits) in transactions {
        producer.send(0, BY_KEY, &create_record("untracked")).unwrap();
        for _ in 0..record_count {
            producer.send(1, Partitioning::Fixed(Partition(index)), &create_record(&padding)).unwrap();
        }
        producer.flush().unwrap();
        assert_eq!([0, 1, 2].map(|index| producer.get_committed_end(1, Partition(index))), expected);
        if commits { producer.commit() } else { producer.abort() }.unwrap();
        for (partition, offset) in fixture.map_records(&topics[1], |it| (it.source.partition, it.offset)) {
            expected[partition.index()] = Some(offset.next());
        }
        assert_eq!([0, 1, 2].map(|index| producer.get_committed_end(1, Partition(index))), expected);
    }
    assert_eq!(expected.map(|end| end.is_some()), [true, true, false]);
    assert_eq!(producer.get_committed_end(0, Partition(0)), None);
}

/// Text that compresses to about half its length.
fn create_random_text(length: usize) -> String {
    let hash = |index: usize| BuildHasherDefault::<DefaultHasher>::default().hash_one(index);
    (0..length / 16).map(|index| format!("{:016x}", hash(index))).collect()
}

pub fn a_record_over_the_limit_is_accepted_if_it_fits_compressed(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 1, &[]);
    // The repetition is too far apart for lz4, which is the default codec.
    let value = create_random_text(200_000).repeat(15);
    let mut producer = fixture.open_producer(&topic);
    if let Err(error) = producer.send(0, BY_KEY, &create_record(&value)) {
        assert!(matches!(error, Error::TransactionAbortable(_)), "{error}");
        producer.abort().and_then(|()| producer.send(0, BY_KEY, &create_record(&value))).unwrap();
    }
    producer.commit().unwrap();
    assert!(fixture.read_values(&topic) == [value]);
}

pub fn a_rejected_record_fails_only_its_transaction(fixture: &Fixture) {
    let limits =
        [("cleanup.policy", "compact"), ("max.message.bytes", "5000"), ("message.timestamp.after.max.ms", "60000")];
    let (input, output) = (fixture.create_topic("in", 1, &[]), fixture.create_topic("out", 1, &limits));
    let (valid, large_value) = (Record { key: Some(b"k"), ..create_record("valid") }, create_random_text(12_000));
    let cases = [
        (create_record("no key"), Refusal::NoKey),
        (Record { timestamp: now_ms() + 3_600_000, ..valid }, Refusal::TooFarAhead { limit_ms: 60_000 }),
        (Record { key: Some(b"k"), ..create_record(&large_value) }, Refusal::TooLarge { size: 12_098, limit: 5000 }),
    ];
    let mut worker = Worker::join_alone(fixture, &input, &output);
    for (invalid, refusal) in cases {
        assert_eq!(output.check_record(&invalid, now_ms()), Err(refusal));
        // The broker gives the first record of this batch another error code than the invalid ones.
        let sent =
            [valid, invalid, invalid, valid].iter().try_for_each(|record| worker.producer.send(0, BY_KEY, record));
        let result = sent.and_then(|()| worker.commit_offset(0, "aborted"));
        assert!(matches!(result, Err(Error::RecordRejected(_))), "{refusal}: {result:?}");
        worker.producer.abort().unwrap();
    }
    assert_eq!(fixture.broker.fetch_stable_offsets(&fixture.get_group(), &input).unwrap(), [None]);
    worker.producer.send(0, BY_KEY, &valid).and_then(|()| worker.commit_offset(0, "")).unwrap();
    fixture.wait_for_offset(&input, &create_offset(0, ""));
    assert_eq!(fixture.read_values(&output), ["valid"]);
}

pub fn topics_can_be_added_whatever_their_limits(fixture: &Fixture) {
    let added = [
        fixture.create_topic("default", 2, &[]),
        fixture.create_topic("small", 1, &[("max.message.bytes", "2000")]),
        fixture.create_topic("large", 1, &[("max.message.bytes", "3000000")]),
    ];
    // Together these exceed the small topic's limit, even when compressed.
    let short_values = (1..=100u128).map(|n| format!("{:x}", n.wrapping_mul(u128::MAX / 1_000_003))).collect();
    let values = [vec!["x".to_owned()], short_values, vec!["x".repeat(2_000_000)]];
    let mut producer = fixture.open_producer(&fixture.create_topic("out", 1, &[]));
    let mut try_transaction = || {
        let result = (1..).zip(&added).zip(&values).try_for_each(|((topic_index, topic), values)| {
            assert_eq!(producer.add_topic(topic)?, topic_index);
            values.iter().try_for_each(|value| producer.send(topic_index, BY_KEY, &create_record(value)))
        });
        match result {
            Err(Error::TransactionAbortable(_)) => producer.abort().map(|()| false).unwrap(),
            other => other.and_then(|()| producer.commit()).map(|()| true).unwrap(),
        }
    };
    assert!((0..3).any(|_| try_transaction()), "a topic with other limits costs at most one abort");
    assert!(added.iter().map(|topic| fixture.read_values(topic)).eq(values));
}
