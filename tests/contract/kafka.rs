//! Rebalances and fencing, which only Kafka has.

use catchment_broker::{Error, GroupEvent, GroupOffsets, NewTopic};
use catchment_record::{Offset, Topic};

use crate::fixture::{BY_KEY, Fixture, create_offset, create_record, wait_until};
use crate::group;
use crate::worker::Worker;

/// KIP-848.
pub const CONSUMER_PROTOCOL: &[(&str, &str)] = &[("group.protocol", "consumer")];

/// A partition moves to a second member and back, with the offset that its owner committed after the revocation.
fn check_partition_handover(properties: &[(&str, &str)]) {
    let fixture = &Fixture::connect_kafka(properties);
    let (input, output) = (fixture.create_topic("in", 2, &[]), fixture.create_topic("out", 1, &[]));
    fixture.produce_values(&input, &["a", "b", "c", "d"]);
    let mut first = Worker::join_alone(fixture, &input, &output);
    first.send_value("before").and_then(|()| first.commit_offset(0, "")).unwrap();
    let stale_generation = first.member.get_generation();

    let mut second = Worker::join(fixture, &input, &output, 1, 2).unwrap();
    let mut revoked = Vec::new();
    wait_until("a revocation", || {
        second.poll_group();
        if let Some(GroupEvent::Revoked(partitions)) = first.poll_group() {
            revoked = partitions;
        }
        !revoked.is_empty()
    });
    let [moved] = revoked[..] else { panic!("expected one revoked partition, got {revoked:?}") };
    assert!(second.assignment.is_empty());
    first.send_value("revoked").and_then(|()| first.commit_offsets(vec![(moved, create_offset(1, "first"))])).unwrap();
    wait_until("the second assignment", || {
        let is_idle = first.poll_group().is_none() & second.poll_group().is_none();
        is_idle && !second.assignment.is_empty()
    });
    assert_eq!(second.assignment, [(moved, Some(create_offset(1, "first")))].into());
    assert_eq!(second.fetch_values(1), [["c", "d"][moved.partition.index()]]);
    second.send_value("moved").and_then(|()| second.commit_offsets(vec![(moved, create_offset(2, "second"))])).unwrap();

    first.send_value("stale").unwrap();
    let offsets = GroupOffsets { generation: stale_generation, offsets: vec![(moved, create_offset(0, ""))] };
    let result = first.producer.start_commit(Some(offsets)).and_then(|()| first.producer.finish_commit());
    assert!(matches!(result, Err(Error::TransactionAbortable(_))), "{result:?}");
    first.producer.abort().unwrap();

    drop(second);
    wait_until("the partition to return", || first.poll_group().is_none() && first.assignment.len() == 2);
    assert_eq!(first.assignment[&moved], Some(create_offset(2, "second")));
    assert_eq!(fixture.read_values(&output), ["before", "revoked", "moved"]);
}

#[test]
fn the_classic_protocol_hands_over_a_partition() {
    check_partition_handover(&[]);
}

#[test]
fn the_consumer_protocol_hands_over_a_partition() {
    check_partition_handover(CONSUMER_PROTOCOL);
}

#[test]
fn the_consumer_protocol_processes_each_record_once() {
    group::two_members_process_each_record_once(&Fixture::connect_kafka(CONSUMER_PROTOCOL));
}

#[test]
fn the_consumer_protocol_lets_only_an_empty_group_be_altered() {
    group::only_an_empty_group_can_have_its_offsets_altered(&Fixture::connect_kafka(CONSUMER_PROTOCOL));
}

#[test]
fn the_consumer_protocol_gives_a_surplus_member_an_empty_assignment() {
    group::a_surplus_member_gets_an_empty_assignment(&Fixture::connect_kafka(CONSUMER_PROTOCOL));
}

#[test]
fn an_eager_assignor_processes_each_record_once() {
    group::two_members_process_each_record_once(&Fixture::connect_kafka(&[("partition.assignment.strategy", "range")]));
}

#[test]
fn a_member_that_stops_polling_is_evicted_and_cannot_commit() {
    let fixture = &Fixture::connect_kafka(&[("session.timeout.ms", "5000"), ("max.poll.interval.ms", "5000")]);
    let (input, output) = (fixture.create_topic("in", 1, &[]), fixture.create_topic("out", 1, &[]));
    let mut evicted = Worker::join_alone(fixture, &input, &output);
    let mut successor = Worker::join(fixture, &input, &output, 1, 2).unwrap();
    wait_until("the partition to move", || successor.poll_group().is_none() && !successor.assignment.is_empty());
    let result = evicted.send_value("evicted").and_then(|()| evicted.commit_offset(1, ""));
    assert!(matches!(result, Err(Error::TransactionAbortable(_))), "{result:?}");
    evicted.producer.abort().unwrap();
    wait_until("the loss of the partition", || evicted.poll_group() == Some(GroupEvent::Lost));
    assert_eq!(fixture.broker.fetch_stable_offsets(&fixture.get_group(), &input).unwrap(), [None]);
    assert_eq!(fixture.read_values(&output), [""; 0]);
}

#[test]
fn a_new_producer_fences_the_one_with_its_transactional_id() {
    let fixture = Fixture::connect_kafka(&[]);
    let topic = fixture.create_topic("t", 1, &[]);
    let mut fenced = fixture.open_producer(&topic);
    fenced.send(0, BY_KEY, &create_record("fenced")).unwrap();
    fixture.produce_values(&topic, &["successor"]);
    let result = fenced.commit();
    assert!(matches!(result, Err(Error::Fenced(_))), "{result:?}");
    assert_eq!(fixture.read_values(&topic), ["successor"]);
}

/// In a cluster, a broker that has yet to learn of a new topic also reports it as unknown.
#[test]
fn an_offset_lookup_does_not_keep_an_unknown_topic_cached() {
    let (fixture, other_client) = (Fixture::connect_kafka(&[]), Fixture::connect_kafka(&[]));
    // The client's cache evicts in order of insertion, so this entry delays the eviction of the next.
    fixture.broker.list_offsets(&fixture.create_topic("known", 1, &[])).unwrap();
    let topic = Topic::new(&fixture.qualify_name("t"), 1, |_| None);
    fixture.broker.list_offsets(&topic).unwrap_err();
    let new_topic = NewTopic { name: topic.name.clone(), partitions: Some(1), ..NewTopic::default() };
    other_client.broker.create_topic(&new_topic).unwrap();
    assert_eq!(fixture.broker.list_offsets(&topic).unwrap(), vec![Offset(0)..Offset(0); 1]);
}
