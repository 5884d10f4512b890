//! The behaviour that only the embedded log has.

use std::path::Path;

use catchment_broker::{Admin, Error, NewTopic, scan_topic};
use catchment_broker_sqlite::Embedded;
use catchment_record::{Header, Offset, Record, now_ms};

use crate::fixture::{FIRST_PARTITION, Fixture, create_offset, get_partition, wait_until};
use crate::worker::Worker;

pub fn execute_sql(data_directory: &Path, statements: &str) {
    rusqlite::Connection::open(data_directory.join("log.sqlite")).unwrap().execute_batch(statements).unwrap();
}

pub fn query_number(data_directory: &Path, query: &str) -> i64 {
    let connection = rusqlite::Connection::open(data_directory.join("log.sqlite")).unwrap();
    connection.query_row(query, [], |row| row.get(0)).unwrap()
}

pub fn get_data_directory(fixture: &Fixture) -> &Path {
    fixture.data_directory.as_ref().unwrap().path()
}

#[track_caller]
fn assert_fatal<T>(result: Result<T, Error>, expected: &str) {
    let result = result.map(drop);
    assert!(matches!(&result, Err(Error::Fatal(reason)) if reason.contains(expected)), "{result:?}");
}

#[test]
fn retention_counts_from_the_append_time() {
    let fixture = Fixture::open_embedded();
    let retained = fixture.create_topic("retained", 1, &[("retention.ms", "3600000")]);
    let expired = fixture.create_topic("expired", 1, &[("retention.ms", "1")]);
    fixture.produce_values(&retained, &["from 1970"]);
    fixture.produce_values(&expired, &["a", "b"]);
    let appended_ms = now_ms();
    wait_until("the clock to advance", || now_ms() > appended_ms + 1);
    Embedded::open(get_data_directory(&fixture), false).unwrap().apply_retention().unwrap();
    assert_eq!(fixture.read_values(&retained), ["from 1970"]);
    assert_eq!(fixture.broker.list_offsets(&expired).unwrap(), [Offset(2)..Offset(2); 1]);
}

#[test]
fn retention_by_size_keeps_at_least_retention_bytes() {
    let fixture = Fixture::open_embedded();
    let topic = fixture.create_topic("t", 1, &[("retention.bytes", "150")]);
    ["a", "b", "c", "d"].iter().for_each(|letter| fixture.produce_values(&topic, &[letter.repeat(100)]));
    assert_eq!(fixture.read_values(&topic), ["c".repeat(100), "d".repeat(100)]);
}

#[test]
fn two_processes_with_different_worker_counts_never_both_commit() {
    let fixture = Fixture::open_embedded();
    let (input, output) = (fixture.create_topic("in", 2, &[]), fixture.create_topic("out", 1, &[]));
    fixture.produce_values(&input, &["a", "b"]);
    let mut first = Worker::join_alone(&fixture, &input, &output);
    assert!(matches!(Worker::join(&fixture, &input, &output, 0, 1).map(drop), Err(Error::Unavailable(_))));
    let mut second = Worker::join(&fixture, &input, &output, 1, 2).unwrap();
    second.poll_group();
    assert_eq!(second.fetch_values(1), ["b"]);
    let offsets = vec![(get_partition(1), create_offset(1, ""))];
    first.send_value("first").and_then(|()| first.commit_offsets(offsets.clone())).unwrap();
    let result = second.send_value("second").and_then(|()| second.commit_offsets(offsets));
    assert!(matches!(result, Err(Error::Unavailable(_))), "{result:?}");
    drop(second);
    assert_eq!(fixture.read_values(&output), ["first"]);
}

#[test]
fn fresh_empties_the_log_unless_it_is_in_use() {
    let directory = tempfile::tempdir().unwrap();
    let log = Embedded::open(directory.path(), false).unwrap();
    log.create_topic(&NewTopic { name: "t".into(), ..NewTopic::default() }).unwrap();
    assert_fatal(Embedded::open(directory.path(), true), "another process has it open");
    drop(log);
    assert_eq!(Embedded::open(directory.path(), true).unwrap().describe_topic("t").unwrap(), None);
}

#[test]
fn a_later_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    drop(Embedded::open(directory.path(), false).unwrap());
    execute_sql(directory.path(), "PRAGMA user_version = 3");
    assert_fatal(Embedded::open(directory.path(), false), "has format 3");
}

#[test]
fn a_corrupt_block_is_never_read_as_records() {
    let fixture = Fixture::open_embedded();
    let topic = fixture.create_topic("t", 1, &[]);
    fixture.produce_values(&topic, &["price 10"]);
    execute_sql(
        get_data_directory(&fixture),
        "UPDATE blocks SET records = unhex(replace(hex(records), '3130', '3930'))",
    );
    let ranges = fixture.broker.list_offsets(&topic).unwrap();
    assert_fatal(scan_topic(&*fixture.broker, &topic, &ranges, |_| Ok(())), "damaged at offset 0");
}

#[test]
fn a_log_of_format_1_is_read_completely_and_accepts_offset_metadata() {
    let directory = tempfile::tempdir().unwrap();
    execute_sql(directory.path(), include_str!("format-1.sql"));
    let fixture = Fixture::new(Box::new(Embedded::open(directory.path(), false).unwrap()), Some(directory));
    let topic = fixture.broker.describe_topic("t").unwrap().unwrap();
    assert_eq!((topic.partitions, topic.max_record_bytes), (1, 5000));
    assert_eq!(fixture.broker.fetch_committed("g", &topic).unwrap(), [Some(create_offset(1, ""))]);
    let headers = [Header { name: b"h", value: None }];
    let records = [Record { key: Some(b"k"), value: Some(b"v"), headers: &headers, timestamp: 5 }, Record::default()];
    let mut expected = records.iter();
    assert_eq!(fixture.map_records(&topic, |fetched| Some(&fetched.record) == expected.next()), [true; 2]);
    Worker::join_alone(&fixture, &topic, &topic).commit_offset(2, "metadata").unwrap();
    assert_eq!(
        Worker::join_alone(&fixture, &topic, &topic).assignment[&FIRST_PARTITION],
        Some(create_offset(2, "metadata"))
    );
}
