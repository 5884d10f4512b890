//! The contract of `Fetcher` and `TopicScanner`.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use bumpalo::Bump;
use catchment_broker::{Error, Fetcher, FetcherConfig, TopicScanner};
use catchment_record::{Offset, RecordBatch, Topic};
use tokio::sync::Notify;

use crate::fixture::{
    BY_KEY, FETCH_TIMEOUT, FIRST_PARTITION, Fixture, create_fetcher_config, create_record, decode_value, decode_values,
    fetch_values, get_partition, wait_until,
};

/// Consumes a pending notification, and returns whether there was one.
pub fn take_notification(wakeup: &Notify) -> bool {
    pin!(wakeup.notified()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

pub fn a_scanner_reads_only_its_ranges(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 2, &[]);
    fixture.produce_values(&topic, &["a", "-", "b", "-", "c", "-", "d"]);
    let ranges = [Offset(1)..Offset(3), Offset(0)..Offset(0)];
    let mut scanner = TopicScanner::open(&*fixture.broker, &topic, &ranges).unwrap();
    let (mut values, mut batch) = (Vec::new(), RecordBatch::default());
    while scanner.read_batch(&mut batch).unwrap() {
        values.extend(decode_values(&batch));
    }
    assert_eq!(values, ["b", "c"]);
}

pub fn assigning_again_seeks(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 1, &[]);
    let values: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    fixture.produce_values(&topic, &values);
    let mut fetcher = fixture.open_fetcher(&topic);
    // Most seeks leave prefetched records of the previous assignment in the queue.
    for (start, count) in [(0, 2), (1, 5), (10, 10), (3, 1), (0, 20), (19, 1)] {
        fetcher.assign(&[(FIRST_PARTITION, Offset(start as i64))]).unwrap();
        assert_eq!(fetcher.get_positions().unwrap()[0].next, Offset(start as i64));
        assert_eq!(fetch_values(&mut *fetcher, 1).unwrap(), values[start..=start]);
        if count > 1 {
            assert_eq!(fetcher.get_positions().unwrap()[0].next, Offset(start as i64 + 1));
            assert_eq!(fetch_values(&mut *fetcher, count - 1).unwrap(), values[start + 1..start + count]);
        }
    }
}

pub fn every_seek_of_many_partitions_resumes_them_all(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 2, &[]);
    fixture.produce_values(&topic, &["value", "value"]);
    let mut fetcher = fixture.open_fetcher(&topic);
    let starts = [0, 1].map(|partition| (get_partition(partition), Offset(0)));
    for _ in 0..10 {
        // Each assignment races with the client's asynchronous stop of the previous one.
        (0..20).for_each(|_| fetcher.assign(&starts).unwrap());
        assert_eq!(fetch_values(&mut *fetcher, 2).unwrap(), ["value", "value"]);
    }
}

pub fn an_unassigned_partition_blocks_no_other(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 2, &[]);
    fixture.produce_values(&topic, &["first"]);
    fixture.produce_values(&topic, &["second"]);
    let mut fetcher = fixture.open_fetcher(&topic);
    assert_eq!(fetch_values(&mut *fetcher, 1).unwrap(), ["first"]);
    (0..2).for_each(|_| fetcher.unassign(&[FIRST_PARTITION]).unwrap());
    fixture.produce_values(&topic, &["third", "other"]);
    assert_eq!(fetch_values(&mut *fetcher, 1).unwrap(), ["other"]);
    assert_eq!(fetcher.get_positions().unwrap().iter().map(|it| it.source).collect::<Vec<_>>(), [get_partition(1)]);
    fetcher.assign(&[(FIRST_PARTITION, Offset(0))]).unwrap();
    assert_eq!(fetch_values(&mut *fetcher, 3).unwrap(), ["first", "second", "third"]);
}

pub fn the_position_passes_markers_and_aborted_records(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 1, &[]);
    fixture.produce_values(&topic, &["a"]);
    let (mut producer, padding) = (fixture.open_producer(&topic), "x".repeat(100_000));
    (0..100).for_each(|_| producer.send(0, BY_KEY, &create_record(&padding)).unwrap());
    producer.abort().unwrap();
    let mut fetcher = fixture.open_fetcher(&topic);
    assert_eq!(fetch_values(&mut *fetcher, 1).unwrap(), ["a"]);
    wait_for_end(fixture, &topic, &mut *fetcher);
}

pub fn a_deleted_offset_is_out_of_range(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 1, &[]);
    fixture.produce_values(&topic, &["a", "b", "c"]);
    assert_eq!(fixture.read_values(&topic).len(), 3);
    fixture.broker.delete_records(&topic, &[Offset(2)]).unwrap();
    assert_eq!(fixture.read_values(&topic), ["c"]);
    for (offset, expected) in [(0, "2 records were missed"), (100, "offset 100 is past the end")] {
        let mut fetcher = fixture.broker.open_fetcher(&create_fetcher_config(&topic)).unwrap();
        fetcher.assign(&[(FIRST_PARTITION, Offset(offset))]).unwrap();
        match fetch_values(&mut *fetcher, 1) {
            Err(Error::OffsetOutOfRange(error)) => assert!(error.to_string().starts_with(expected), "{error}"),
            other => panic!("expected OffsetOutOfRange, got {other:?}"),
        }
    }
}

/// Fetches, and expects no record, until each partition is read up to its high watermark and reports that as its end.
#[track_caller]
pub fn wait_for_end(fixture: &Fixture, topic: &Topic, fetcher: &mut dyn Fetcher) {
    let mut batch = RecordBatch::default();
    wait_until("the positions to reach the high watermarks", || {
        fetcher.fetch(&mut batch, 10, FETCH_TIMEOUT).unwrap();
        assert!(batch.is_empty());
        let expected = fixture.broker.list_offsets(topic).unwrap().into_iter().map(|it| (it.end, Some(it.end)));
        fetcher.get_positions().unwrap().iter().map(|position| (position.next, position.end)).eq(expected)
    });
}

pub fn the_end_is_reported_and_refreshed_without_records(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 2, &[]);
    fixture.produce_values(&topic, &["a"]);
    assert_eq!(fixture.read_values(&topic), ["a"]);
    let ends = (0..).map(get_partition).zip(fixture.broker.list_stable_offsets(&topic).unwrap());
    let mut fetcher = fixture.broker.open_fetcher(&create_fetcher_config(&topic)).unwrap();
    // Partition 0 is assigned at its end, and partition 1 is empty.
    let ends: Vec<_> = ends.collect();
    for _ in 0..2 {
        fetcher.assign(&ends).unwrap();
        wait_for_end(fixture, &topic, &mut *fetcher);
    }

    let mut producer = fixture.open_producer(&topic);
    producer.send(0, BY_KEY, &create_record("open")).and_then(|()| producer.flush()).unwrap();
    // The embedded log assigns offsets only at a commit.
    let open_count = u64::from(fixture.data_directory.is_none());
    wait_until("the end to include the open transaction", || {
        let position = fetcher.get_positions().unwrap()[0];
        position.end.map(|end| position.next.distance_to(end)) == Some(open_count)
    });
    producer.abort().unwrap();
    wait_for_end(fixture, &topic, &mut *fetcher);
}

pub fn the_end_of_an_earlier_assignment_never_counts_as_reached(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 1, &[]);
    let mut fetcher = fixture.open_fetcher(&topic);
    wait_for_end(fixture, &topic, &mut *fetcher);
    fetcher.unassign(&[FIRST_PARTITION]).unwrap();
    // The first commit completes a fetch that was in flight.
    fixture.produce_values(&topic, &["a"]);
    fixture.produce_values(&topic, &["b", "c"]);
    let last_offset = fixture.map_records(&topic, |fetched| fetched.offset)[2];
    fetcher.assign(&[(FIRST_PARTITION, last_offset)]).unwrap();
    let position = fetcher.get_positions().unwrap()[0];
    assert!(position.end.is_none_or(|end| position.next < end), "{position:?}");
    assert_eq!(fetch_values(&mut *fetcher, 1).unwrap(), ["c"]);
    wait_for_end(fixture, &topic, &mut *fetcher);
}

pub fn a_commit_wakes_a_fetcher(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 1, &[]);
    let (config, mut batch) = (create_fetcher_config(&topic), RecordBatch::default());
    let mut fetcher = fixture.broker.open_fetcher(&config).unwrap();
    fetcher.assign(&[(FIRST_PARTITION, Offset(0))]).unwrap();
    for value in ["a", "b"] {
        fixture.produce_values(&topic, &[value]);
        wait_until("a notification and its record", || {
            batch.clear();
            if take_notification(&config.wakeup) {
                fetcher.fetch(&mut batch, 10, Duration::ZERO).unwrap();
            }
            !batch.is_empty()
        });
        assert_eq!(decode_values(&batch), [value]);
    }
}

/// On Kafka, the expansion of these records makes the fetcher replace its client to resize fetches.
pub fn a_compressed_backlog_is_read_once_with_a_small_buffer(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 3, &[]);
    let values: Vec<_> = (0..30_000).map(|number| format!("{number:01000}")).collect();
    fixture.produce_values(&topic, &values);
    let config = FetcherConfig { buffer_bytes: 2 << 20, ..create_fetcher_config(&topic) };
    let (mut fetcher, mut batch) = (fixture.broker.open_fetcher(&config).unwrap(), RecordBatch::default());
    fetcher.assign(&[0, 1, 2].map(|index| (get_partition(index), Offset(0)))).unwrap();
    let mut next_indices = [0, 1, 2];
    wait_until("every record", || {
        fetcher.fetch(&mut batch, 1000, FETCH_TIMEOUT).unwrap();
        let arena = Bump::new();
        for fetched in (0..batch.len()).map(|index| batch.get(index, &arena)) {
            let next_index = &mut next_indices[fetched.source.partition.index()];
            assert_eq!(decode_value(fetched), values[*next_index]);
            *next_index += 3;
        }
        fetcher.get_positions().unwrap();
        next_indices.iter().all(|index| *index >= values.len())
    });
}
