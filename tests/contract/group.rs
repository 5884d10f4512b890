//! The contract of `GroupMember`, and of the offsets that transactions commit for it.

use std::collections::BTreeMap;

use catchment_broker::{Error, GroupEvent};
use catchment_record::{Offset, RecordBatch, Topic};

use crate::fetcher::take_notification;
use crate::fixture::{
    FETCH_TIMEOUT, FIRST_PARTITION, Fixture, create_offset, decode_values, get_partition, wait_until,
};
use crate::worker::Worker;

/// Returns an input that holds `a`, `b` and `c`, and an empty output.
fn create_topics(fixture: &Fixture) -> (Topic, Topic) {
    let input = fixture.create_topic("in", 1, &[]);
    fixture.produce_values(&input, &["a", "b", "c"]);
    (input, fixture.create_topic("out", 1, &[]))
}

pub fn outputs_and_offsets_commit_atomically(fixture: &Fixture) {
    let (input, output) = create_topics(fixture);
    let mut worker = Worker::join_alone(fixture, &input, &output);
    assert_eq!(worker.assignment, [(FIRST_PARTITION, None)].into());
    assert_eq!(worker.fetch_values(2), ["a", "b"]);
    worker.send_value("aborted").and_then(|()| worker.producer.abort()).unwrap();
    worker.send_value("ab").unwrap();
    assert_eq!(fixture.broker.fetch_committed(&fixture.get_group(), &input).unwrap(), [None]);
    worker.commit_offset(2, "").unwrap();
    assert_eq!(fixture.broker.fetch_stable_offsets(&fixture.get_group(), &input).unwrap(), [Some(Offset(2))]);

    // A transaction without records still commits its offsets, and one without either does nothing.
    worker.commit_offset(3, "").and_then(|()| worker.producer.commit()).unwrap();
    fixture.wait_for_offset(&input, &create_offset(3, ""));
    assert_eq!(fixture.read_values(&output), ["ab"]);
}

pub fn a_new_member_resumes_from_the_last_commit(fixture: &Fixture) {
    let (input, output) = create_topics(fixture);
    let mut worker = Worker::join_alone(fixture, &input, &output);
    worker.commit_offset(1, "").and_then(|()| worker.send_value("uncommitted")).unwrap();
    drop(worker);
    assert_eq!(Worker::join_alone(fixture, &input, &output).fetch_values(2), ["b", "c"]);
    assert_eq!(fixture.read_values(&output), [""; 0]);
}

pub fn offset_metadata_is_committed_with_its_offset(fixture: &Fixture) {
    let (input, output) = (fixture.create_topic("in", 3, &[]), fixture.create_topic("out", 1, &[]));
    let offsets = [create_offset(0, "état 1"), create_offset(0, &"x".repeat(4000))];
    let mut worker = Worker::join_alone(fixture, &input, &output);
    worker.commit_offsets((0..).map(get_partition).zip(offsets.clone()).collect()).unwrap();
    drop(worker);
    let mut worker = Worker::join_alone(fixture, &input, &output);
    let expected = [Some(offsets[0].clone()), Some(offsets[1].clone()), None];
    assert_eq!(worker.assignment.values().cloned().collect::<Vec<_>>(), expected);
    assert_eq!(fixture.broker.fetch_committed(&fixture.get_group(), &input).unwrap(), expected);

    // Each commit replaces the metadata, even at the same offset.
    for metadata in ["replaced", ""] {
        worker.commit_offset(0, metadata).unwrap();
        fixture.wait_for_offset(&input, &create_offset(0, metadata));
    }
    assert_eq!(fixture.broker.fetch_committed(&fixture.get_group(), &input).unwrap()[1..], expected[1..]);
}

pub fn only_an_empty_group_can_have_its_offsets_altered(fixture: &Fixture) {
    let (input, output) = create_topics(fixture);
    let alter_offset = || fixture.broker.alter_group_offsets(&fixture.get_group(), &input, &[Some(Offset(2))]).unwrap();
    let mut worker = Worker::join_alone(fixture, &input, &output);
    worker.commit_offset(1, "metadata").unwrap();
    assert!(!alter_offset());
    fixture.wait_for_offset(&input, &create_offset(1, "metadata"));
    drop(worker);
    wait_until("the group to be empty", alter_offset);
    let mut worker = Worker::join_alone(fixture, &input, &output);
    let altered = worker.assignment[&FIRST_PARTITION].as_ref().unwrap();
    assert_eq!((altered.offset, altered.metadata.as_str()), (Offset(2), ""));
    assert_eq!(worker.fetch_values(1), ["c"]);
}

pub fn fetching_continues_while_a_commit_is_in_flight(fixture: &Fixture) {
    let (input, output) = create_topics(fixture);
    let mut worker = Worker::join_alone(fixture, &input, &output);
    let mut values = worker.fetch_values(1);
    for offset in 1..=3 {
        worker.send_value(&values[0]).unwrap();
        worker.start_commit(vec![(FIRST_PARTITION, create_offset(offset, ""))]).unwrap();
        if offset < 3 {
            values = worker.fetch_values(1);
        }
        // A commit that is not complete at the first poll must send a notification.
        if !worker.producer.poll_commit().unwrap() {
            wait_until("the commit", || {
                take_notification(&worker.commit_wakeup) && worker.producer.poll_commit().unwrap()
            });
        }
        assert_eq!(fixture.broker.fetch_stable_offsets(&fixture.get_group(), &input).unwrap(), [Some(Offset(offset))]);
    }
    assert_eq!(fixture.read_values(&output), ["a", "b", "c"]);
}

pub fn a_surplus_member_gets_an_empty_assignment(fixture: &Fixture) {
    let (input, output) = create_topics(fixture);
    let mut owner = Worker::join_alone(fixture, &input, &output);
    let mut surplus = Worker::join(fixture, &input, &output, 1, 2).unwrap();
    wait_until("an empty assignment", || {
        owner.poll_group();
        surplus.poll_group() == Some(GroupEvent::Assigned(Vec::new()))
    });
}

/// Copies up to `max_records` in one transaction, and returns how many were committed.
fn copy_batch(worker: &mut Worker, max_records: usize) -> usize {
    let mut batch = RecordBatch::default();
    worker.fetcher.fetch(&mut batch, max_records, FETCH_TIMEOUT).unwrap();
    if batch.is_empty() {
        return 0;
    }
    let positions = || (0..batch.len()).map(|index| batch.get_position(index));
    let ends: BTreeMap<_, _> = positions().map(|(source, offset)| (source, create_offset(offset.0 + 1, ""))).collect();
    let sent = decode_values(&batch).iter().try_for_each(|value| worker.send_value(value));
    match sent.and_then(|()| worker.commit_offsets(ends.into_iter().collect())) {
        Ok(()) => batch.len(),
        Err(Error::TransactionAbortable(_)) => {
            worker.producer.abort().unwrap();
            let starts: BTreeMap<_, _> = positions().rev().collect();
            worker.fetcher.assign(&starts.into_iter().collect::<Vec<_>>()).unwrap();
            0
        }
        Err(other) => panic!("{other:?}"),
    }
}

pub fn two_members_process_each_record_once(fixture: &Fixture) {
    let (input, output) = (fixture.create_topic("in", 4, &[]), fixture.create_topic("out", 1, &[]));
    let numbers: Vec<_> = (0..400).map(|number| format!("{number:03}")).collect();
    fixture.produce_values(&input, &numbers);
    let mut workers = [0, 1].map(|index| Worker::join(fixture, &input, &output, index, 2).unwrap());
    let mut counts = [0, 0];
    wait_until("both members to have copied every record", || {
        for (index, worker) in workers.iter_mut().enumerate() {
            // One member must not finish the input before the other has joined.
            if worker.poll_group().is_none() && (counts[index] < 50 || counts[1 - index] > 0) {
                counts[index] += copy_batch(worker, 25);
            }
        }
        counts[0] + counts[1] >= numbers.len()
    });
    let mut values = fixture.read_values(&output);
    values.sort();
    assert_eq!(values, numbers);
}
