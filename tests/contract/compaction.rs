//! Compaction: what both brokers promise, and the embedded log's own rules.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use catchment_broker::{Error, TransactionalProducer};
use catchment_broker_sqlite::Embedded;
use catchment_record::{Header, Offset, Partition, Partitioning, Record, Topic, now_ms};

use crate::embedded::{execute_sql, get_data_directory, query_number};
use crate::fetcher::wait_for_end;
use crate::fixture::{BY_KEY, FIRST_PARTITION, Fixture, fetch_values, get_partition, wait_until};
use crate::worker::Worker;

const HOUR_MS: i64 = 3_600_000;

/// Creates a changelog that is compacted at once, unless `config` says otherwise.
fn create_changelog(fixture: &Fixture, partitions: i32, config: &[(&str, &str)]) -> Topic {
    let segment_ms = if fixture.data_directory.is_some() { "0" } else { "1" };
    let defaults =
        [("cleanup.policy", "compact,delete"), ("segment.ms", segment_ms), ("min.cleanable.dirty.ratio", "0")];
    fixture.create_topic("changelog", partitions, &[&defaults, config].concat())
}

/// Sends `key=value` entries, of which a bare key is a tombstone.
fn send_entries(producer: &mut dyn TransactionalProducer, entries: &str) {
    let timestamp = now_ms();
    for entry in entries.split(' ') {
        let (key, value) = entry.split_once('=').map_or((entry, None), |(key, value)| (key, Some(value.as_bytes())));
        producer.send(0, BY_KEY, &Record { key: Some(key.as_bytes()), value, headers: &[], timestamp }).unwrap();
    }
}

fn commit_entries(fixture: &Fixture, topic: &Topic, entries: &str) {
    let mut producer = fixture.open_producer(topic);
    send_entries(&mut *producer, entries);
    producer.commit().unwrap();
}

/// Each record as `offset:key=value`.
fn read_entries(fixture: &Fixture, topic: &Topic) -> String {
    let entries = fixture.map_records(topic, |it| {
        let value = it.record.value.map(|value| format!("={}", value.escape_ascii())).unwrap_or_default();
        format!("{}:{}{value}", it.offset, it.record.key.unwrap().escape_ascii())
    });
    entries.join(" ")
}

/// Compacts the embedded log through a connection of its own. Kafka compacts by itself.
fn compact_log(fixture: &Fixture) {
    if let Some(directory) = &fixture.data_directory {
        Embedded::open(directory.path(), false).unwrap().compact().unwrap();
    }
}

fn compact_and_read(fixture: &Fixture, topic: &Topic) -> String {
    compact_log(fixture);
    read_entries(fixture, topic)
}

fn age_blocks(fixture: &Fixture, age_ms: i64) {
    execute_sql(get_data_directory(fixture), &format!("UPDATE blocks SET appended_at = appended_at - {age_ms}"));
}

pub fn the_position_passes_records_that_compaction_has_removed(fixture: &Fixture) {
    let topic = create_changelog(fixture, 1, &[("delete.retention.ms", "0")]);
    assert_eq!(topic.delete_retention_ms, 0);
    commit_entries(fixture, &topic, "a=1 a=2 b=1 b");
    wait_until("compaction", || {
        // Kafka closes a segment, and starts a pass, only for new records.
        let mut producer = fixture.open_producer(&topic);
        send_entries(&mut *producer, "a=aborted");
        producer.flush().and_then(|_| producer.abort()).unwrap();
        compact_and_read(fixture, &topic) == "1:a=2"
    });
    let mut fetcher = fixture.open_fetcher(&topic);
    assert_eq!(fetch_values(&mut *fetcher, 1).unwrap(), ["2"]);
    wait_for_end(fixture, &topic, &mut *fetcher);
    fetcher.assign(&[(FIRST_PARTITION, Offset(3))]).unwrap();
    wait_for_end(fixture, &topic, &mut *fetcher);
    commit_entries(fixture, &topic, "c=3");
    assert_eq!(fetch_values(&mut *fetcher, 1).unwrap(), ["3"]);
}

pub fn records_can_be_deleted_from_a_changelog(fixture: &Fixture) {
    let topic = create_changelog(fixture, 1, &[]);
    commit_entries(fixture, &topic, "a=1 b=1 c=1");
    assert_eq!(compact_and_read(fixture, &topic), "0:a=1 1:b=1 2:c=1");
    fixture.broker.delete_records(&topic, &[Offset(2)]).unwrap();
    assert_eq!(compact_and_read(fixture, &topic), "2:c=1");
    assert_eq!(fixture.broker.find_offsets_at(&topic, 0).unwrap(), [Offset(2)]);
    let mut fetcher = fixture.open_fetcher(&topic);
    assert!(matches!(fetch_values(&mut *fetcher, 1), Err(Error::OffsetOutOfRange(_))));

    let end = fixture.broker.list_offsets(&topic).unwrap()[0].end;
    fixture.broker.delete_records(&topic, &[end]).unwrap();
    assert_eq!(fixture.broker.list_offsets(&topic).unwrap(), [end..end; 1]);
}

#[test]
fn records_within_segment_ms_or_the_minimum_lag_stay() {
    for key in ["segment.ms", "min.compaction.lag.ms"] {
        let fixture = &Fixture::open_embedded();
        let topic = &create_changelog(fixture, 1, &[(key, &HOUR_MS.to_string())]);
        commit_entries(fixture, topic, "a=1 a=2");
        assert_eq!(compact_and_read(fixture, topic), "0:a=1 1:a=2", "{key}");
        age_blocks(fixture, HOUR_MS);
        commit_entries(fixture, topic, "a=3 a=4");
        assert_eq!(compact_and_read(fixture, topic), "1:a=2 2:a=3 3:a=4", "{key}");
    }
}

#[test]
fn records_within_segment_bytes_of_the_end_stay() {
    let fixture = &Fixture::open_embedded();
    let topic = &create_changelog(fixture, 1, &[("segment.ms", &HOUR_MS.to_string()), ("segment.bytes", "20")]);
    commit_entries(fixture, topic, "a=1 a=2");
    commit_entries(fixture, topic, "b=1");
    assert_eq!(compact_and_read(fixture, topic), "0:a=1 1:a=2 2:b=1");
    commit_entries(fixture, topic, "b=2");
    assert_eq!(compact_and_read(fixture, topic), "1:a=2 2:b=1 3:b=2");
}

#[test]
fn a_pass_waits_for_the_dirty_ratio_or_the_maximum_lag() {
    let fixture = &Fixture::open_embedded();
    let config = [("min.cleanable.dirty.ratio", "0.5"), ("max.compaction.lag.ms", &HOUR_MS.to_string())];
    let topic = &create_changelog(fixture, 1, &config);
    commit_entries(fixture, topic, "a=1 b=1");
    compact_log(fixture);
    commit_entries(fixture, topic, "a=2");
    assert_eq!(compact_and_read(fixture, topic), "0:a=1 1:b=1 2:a=2");
    commit_entries(fixture, topic, "a=3");
    assert_eq!(compact_and_read(fixture, topic), "1:b=1 3:a=3");
    commit_entries(fixture, topic, "a=4");
    assert_eq!(compact_and_read(fixture, topic), "1:b=1 3:a=3 4:a=4");
    age_blocks(fixture, HOUR_MS);
    assert_eq!(compact_and_read(fixture, topic), "1:b=1 4:a=4");
}

#[test]
fn a_tombstone_stays_for_delete_retention_ms_after_its_first_pass() {
    let fixture = &Fixture::open_embedded();
    let topic = &create_changelog(fixture, 1, &[]);
    assert_eq!(topic.delete_retention_ms, 24 * HOUR_MS);
    commit_entries(fixture, topic, "a=1 a b=");
    age_blocks(fixture, 48 * HOUR_MS);
    compact_log(fixture);
    commit_entries(fixture, topic, "c=1");
    assert_eq!(compact_and_read(fixture, topic), "1:a 2:b= 3:c=1");
    let statement = format!("INSERT INTO settings VALUES ('{}', 'delete.retention.ms', '0')", topic.name);
    execute_sql(get_data_directory(fixture), &statement);
    assert_eq!(compact_and_read(fixture, topic), "2:b= 3:c=1");
}

#[test]
fn merging_blocks_does_not_suspend_retention() {
    let fixture = &Fixture::open_embedded();
    let topic = &create_changelog(fixture, 1, &[("retention.ms", &HOUR_MS.to_string())]);
    let mut producer = fixture.open_producer(topic);
    send_entries(&mut *producer, "a=1");
    producer.commit().unwrap();
    send_entries(&mut *producer, "b=1");
    producer.commit().unwrap();
    let statement = format!("UPDATE blocks SET appended_at = appended_at - {} WHERE start = 0", 2 * HOUR_MS);
    execute_sql(get_data_directory(fixture), &statement);
    compact_log(fixture);
    Embedded::open(get_data_directory(fixture), false).unwrap().apply_retention().unwrap();
    assert_eq!(read_entries(fixture, topic), "1:b=1");
}

#[test]
fn a_process_with_a_group_member_compacts_only_compacted_topics() {
    let fixture = &Fixture::open_embedded();
    let plain = &fixture.create_topic("a", 1, &[("segment.ms", "0")]);
    let changelog = &create_changelog(fixture, 1, &[]);
    [plain, changelog].iter().for_each(|topic| commit_entries(fixture, topic, "a=1 a=2"));
    let get_format = || query_number(get_data_directory(fixture), "PRAGMA user_version");
    assert_eq!(get_format(), 1);
    let _worker = Worker::join_alone(fixture, plain, plain);
    wait_until("compaction", || read_entries(fixture, changelog) == "1:a=2");
    assert_eq!((read_entries(fixture, plain).as_str(), get_format()), ("0:a=1 1:a=2", 2));
    assert_eq!(fixture.broker.get_background_error(), None);
}

#[test]
fn compaction_and_deletion_free_space_for_reuse() {
    for uses_deletion in [false, true] {
        let fixture = &Fixture::open_embedded();
        let topic = &create_changelog(fixture, 1, &[]);
        let entries: Vec<_> = (0..400).map(|index| format!("{}={}", index % 10, "x".repeat(10_000))).collect();
        let page_counts = [(); 6].map(|()| {
            commit_entries(fixture, topic, &entries.join(" "));
            let end = fixture.broker.list_offsets(topic).unwrap()[0].end;
            if uses_deletion {
                fixture.broker.delete_records(topic, &[end]).unwrap()
            } else {
                compact_log(fixture)
            }
            query_number(get_data_directory(fixture), "PRAGMA page_count")
        });
        assert!(page_counts[5] < page_counts[0] * 5 / 4, "{page_counts:?}");
    }
}

#[test]
fn a_failed_pass_leaves_a_valid_log() {
    let fixture = &Fixture::open_embedded();
    let topic = &create_changelog(fixture, 1, &[]);
    let entries: Vec<_> = (0..600).map(|index| format!("{}={}", index / 2, "x".repeat(10_000))).collect();
    commit_entries(fixture, topic, &entries.join(" "));
    let trigger = "CREATE TRIGGER fail BEFORE INSERT ON blocks WHEN new.start > 500 BEGIN SELECT raise(FAIL, ''); END";
    execute_sql(get_data_directory(fixture), trigger);
    Embedded::open(get_data_directory(fixture), false).unwrap().compact().unwrap_err();
    let mut offsets = fixture.map_records(topic, |fetched| fetched.offset.0);
    assert!((301..600).contains(&offsets.len()), "{offsets:?}");
    offsets.retain(|offset| offset % 2 == 1);
    assert_eq!(offsets.len(), 300);
    execute_sql(get_data_directory(fixture), "DROP TRIGGER fail");
    compact_log(fixture);
    assert_eq!(fixture.map_records(topic, |fetched| fetched.offset.0), offsets);
}

/// Both partitions have the same keys. Passes run on another thread, during commits, deletions and reads.
#[test]
fn concurrent_compaction_keeps_the_last_record_of_each_key_in_each_partition() {
    let fixture = &Fixture::open_embedded();
    let topic = &create_changelog(fixture, 2, &[("delete.retention.ms", "0")]);
    let get_random = |seed: (u64, u64)| BuildHasherDefault::<DefaultHasher>::default().hash_one(seed);
    let (mut expected, mut ends) = (BTreeMap::new(), [0, 0]);
    let mut producer = fixture.open_producer(topic);
    for round in 0..40 {
        std::thread::scope(|scope| {
            scope.spawn(|| compact_log(fixture));
            for random in (0..1 << (round % 11)).map(|index| get_random((round, index))) {
                let (partition, key) = (Partition((random % 2) as i32), (random / 2 % 700).to_string().into_bytes());
                let value = (random % 5 > 0).then(|| format!("{random:x}").repeat(random as usize % 200).into_bytes());
                let (headers, timestamp) = ([Header { name: b"h", value: Some(&key) }], ends[partition.index()]);
                let record = Record { key: Some(&key), value: value.as_deref(), headers: &headers, timestamp };
                producer.send(0, Partitioning::Fixed(partition), &record).unwrap();
                expected.insert((partition, key), (Offset(ends[partition.index()]), value));
                ends[partition.index()] += 1;
            }
            producer.commit().unwrap();
            let start = Offset(ends[0] / 2);
            fixture.broker.delete_records(topic, &[start, Offset(0)]).unwrap();
            expected
                .retain(|(partition, _), (offset, value)| value.is_some() && (partition.0 == 1 || *offset >= start));
            let mut actual = BTreeMap::from_iter(fixture.map_records(topic, |it| {
                let Record { key, value, headers, timestamp } = it.record;
                assert_eq!((timestamp, headers[0].value), (it.offset.0, key));
                ((it.source.partition, key.unwrap().to_vec()), (it.offset, value.map(<[u8]>::to_vec)))
            }));
            actual.retain(|_, (_, value)| value.is_some());
            assert!(actual == expected, "round {round}");
        });
    }
    (0..2).for_each(|_| compact_log(fixture));
    assert_eq!(fixture.map_records(topic, |_| ()).len(), expected.len());
    let query = "SELECT (SELECT sum(bytes) FROM partitions) - sum(length(records)) FROM blocks";
    assert_eq!(query_number(get_data_directory(fixture), query), 0);

    let remaining: BTreeMap<_, _> =
        expected.into_iter().filter(|(key, _)| key.0 == Partition(0)).map(|it| it.1).collect();
    let mut fetcher = fixture.open_fetcher(topic);
    fetcher.unassign(&[get_partition(1)]).unwrap();
    for offset in (ends[0] / 2..ends[0] - 50).step_by(97).map(Offset) {
        let (found, value) = remaining.range(offset..).next().unwrap();
        fetcher.assign(&[(FIRST_PARTITION, offset)]).unwrap();
        assert_eq!(fetch_values(&mut *fetcher, 1).unwrap()[0].as_bytes(), value.as_ref().unwrap());
        assert_eq!(fetcher.get_positions().unwrap()[0].next, found.next());
        assert_eq!(fixture.broker.find_offsets_at(topic, offset.0).unwrap()[0], *found);
    }
}
