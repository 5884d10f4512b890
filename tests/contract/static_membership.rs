//! Members that have an instance id, which only Kafka distinguishes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use catchment_broker::{Error, GroupEvent, GroupMember, GroupOffsets, MemberConfig, Result};
use catchment_record::{Offset, Topic, TopicPartition};

use crate::fixture::{FIRST_PARTITION, Fixture, create_offset, wait_until};
use crate::kafka::CONSUMER_PROTOCOL;

/// Longer than `wait_until` waits, so that no test passes because a session has ended.
const CLASSIC_PROTOCOL: &[(&str, &str)] = &[("session.timeout.ms", "200000")];

struct StaticMember {
    inner: Box<dyn GroupMember>,
    owned: BTreeSet<TopicPartition>,
    event_count: usize,
}

impl StaticMember {
    fn join(fixture: &Fixture, topics: &[&Topic], instance_id: &str) -> Self {
        let config = MemberConfig {
            group: fixture.get_group(),
            topics: topics.iter().copied().cloned().collect(),
            worker_index: 0,
            worker_count: 1,
            instance_id: Some(instance_id.to_owned()),
            wakeup: Arc::default(),
        };
        Self { inner: fixture.broker.join_group(&config).unwrap(), owned: BTreeSet::new(), event_count: 0 }
    }

    /// Applies at most one event, and returns how many partitions the member then owns.
    fn poll_group(&mut self) -> Result<usize> {
        let event = self.inner.poll()?;
        self.event_count += usize::from(event.is_some());
        match event {
            Some(GroupEvent::Assigned(partitions)) => self.owned.extend(partitions.iter().map(|(source, _)| *source)),
            Some(GroupEvent::Revoked(partitions)) => self.owned.retain(|source| !partitions.contains(source)),
            Some(GroupEvent::Lost) => self.owned.clear(),
            None => {}
        }
        Ok(self.owned.len())
    }

    #[track_caller]
    fn wait_for_partitions(mut self, count: usize) -> Self {
        wait_until("the assignment", || self.poll_group().unwrap() == count);
        self
    }

    #[track_caller]
    fn wait_for_error(&mut self) -> Error {
        let mut error = None;
        wait_until("an error", || {
            error = self.poll_group().err();
            error.is_some()
        });
        error.unwrap()
    }
}

fn check_return_without_rebalance(properties: &[(&str, &str)]) {
    let fixture = &Fixture::connect_kafka(properties);
    let topic = &fixture.create_topic("t", 2, &[]);
    let mut first = StaticMember::join(fixture, &[topic], "first").wait_for_partitions(2);
    let mut second = StaticMember::join(fixture, &[topic], "second");
    wait_until("a balanced group", || [first.poll_group(), second.poll_group()] == [Ok(1), Ok(1)]);
    second.poll_group().unwrap();
    let generation = second.inner.get_generation();
    // The first member is the leader of a classic group.
    let expected = std::mem::take(&mut first.owned);
    drop(first);
    let event_count = second.event_count;
    let first = StaticMember::join(fixture, &[topic], "first").wait_for_partitions(1);
    assert_eq!(first.owned, expected);
    assert_eq!((second.poll_group(), second.event_count), (Ok(1), event_count));

    // Any rebalance would have ended this generation.
    let offsets = vec![(*second.owned.first().unwrap(), create_offset(0, ""))];
    let mut producer = fixture.open_producer(topic);
    producer.start_commit(Some(GroupOffsets { generation, offsets })).unwrap();
    producer.finish_commit().unwrap();
}

#[test]
fn the_classic_protocol_keeps_partitions_for_a_returning_member() {
    check_return_without_rebalance(CLASSIC_PROTOCOL);
}

#[test]
fn the_consumer_protocol_keeps_partitions_for_a_returning_member() {
    check_return_without_rebalance(CONSUMER_PROTOCOL);
}

fn check_leave(properties: &[(&str, &str)]) {
    let fixture = &Fixture::connect_kafka(properties);
    let topic = &fixture.create_topic("t", 3, &[]);
    let alter_offsets = || fixture.broker.alter_group_offsets(&fixture.get_group(), topic, &[Some(Offset(0))]).unwrap();
    drop(StaticMember::join(fixture, &[topic], "0").wait_for_partitions(3));
    assert!(!alter_offsets(), "a dropped member stays in the group");

    let balanced_count = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for instance_id in ["0", "1", "2"] {
            scope.spawn(move || {
                let mut member = StaticMember::join(fixture, &[topic], instance_id).wait_for_partitions(1);
                balanced_count.fetch_add(1, SeqCst);
                wait_until("the other members", || member.poll_group().is_ok() && balanced_count.load(SeqCst) == 3);
                member.inner.leave();
            });
        }
    });
    assert!(alter_offsets());
    StaticMember::join(fixture, &[topic], "0").wait_for_partitions(3).inner.leave();
    assert!(alter_offsets());
    StaticMember::join(fixture, &[topic], "unassigned").inner.leave();
    assert!(alter_offsets());
}

#[test]
fn the_classic_protocol_lets_members_leave() {
    check_leave(CLASSIC_PROTOCOL);
}

#[test]
fn the_consumer_protocol_lets_members_leave() {
    check_leave(CONSUMER_PROTOCOL);
}

#[test]
fn the_classic_protocol_fences_the_earlier_member_with_an_instance_id() {
    let fixture = &Fixture::connect_kafka(CLASSIC_PROTOCOL);
    let topic = &fixture.create_topic("t", 1, &[]);
    let mut earlier = StaticMember::join(fixture, &[topic], "id").wait_for_partitions(1);
    earlier.poll_group().unwrap();
    let _later = StaticMember::join(fixture, &[topic], "id").wait_for_partitions(1);
    let offsets = vec![(FIRST_PARTITION, create_offset(1, ""))];
    let mut producer = fixture.open_producer(topic);
    producer.start_commit(Some(GroupOffsets { generation: earlier.inner.get_generation(), offsets })).unwrap();
    for error in [producer.finish_commit().unwrap_err(), earlier.wait_for_error()] {
        assert!(matches!(&error, Error::Fenced(reason) if reason.contains("instance id")), "{error:?}");
    }
}

/// To the broker, a killed member is like a live one until its session ends.
#[test]
fn the_consumer_protocol_makes_a_member_wait_for_its_instance_id() {
    let fixture = &Fixture::connect_kafka(CONSUMER_PROTOCOL);
    let topic = &fixture.create_topic("t", 1, &[]);
    let mut earlier = StaticMember::join(fixture, &[topic], "id").wait_for_partitions(1);
    let mut later = StaticMember::join(fixture, &[topic], "id");
    let error = later.wait_for_error();
    assert!(matches!(&error, Error::Unavailable(reason) if reason.contains("instance id")), "{error:?}");
    later.inner.leave();
    let offsets = vec![(FIRST_PARTITION, create_offset(1, ""))];
    assert_eq!(earlier.poll_group(), Ok(1));
    let mut producer = fixture.open_producer(topic);
    producer.start_commit(Some(GroupOffsets { generation: earlier.inner.get_generation(), offsets })).unwrap();
    producer.finish_commit().unwrap();
    drop(earlier);
    StaticMember::join(fixture, &[topic], "id").wait_for_partitions(1);
}

#[test]
fn a_member_that_returns_with_another_topic_is_assigned_it() {
    let fixture = &Fixture::connect_kafka(CLASSIC_PROTOCOL);
    let topics = [&fixture.create_topic("old", 1, &[]), &fixture.create_topic("new", 1, &[])];
    drop(StaticMember::join(fixture, &topics[..1], "id").wait_for_partitions(1));
    let error = StaticMember::join(fixture, &topics, "id").wait_for_error();
    assert!(matches!(&error, Error::Unavailable(reason) if reason.contains("no owner")), "{error:?}");
    StaticMember::join(fixture, &topics, "id").wait_for_partitions(2);
}

#[test]
fn a_partition_gets_an_owner_if_its_member_restarts_during_its_revocation() {
    let fixture = &Fixture::connect_kafka(CLASSIC_PROTOCOL);
    let topic = &fixture.create_topic("t", 2, &[]);
    let first = StaticMember::join(fixture, &[topic], "first").wait_for_partitions(2);
    let second = StaticMember::join(fixture, &[topic], "second");
    drop(first.wait_for_partitions(1));
    let mut members = [("first", StaticMember::join(fixture, &[topic], "first")), ("second", second)];
    wait_until("both partitions to have an owner", || {
        for (instance_id, member) in &mut members {
            if let Err(error) = member.poll_group() {
                assert!(error.to_string().contains("no owner"), "{error:?}");
                *member = StaticMember::join(fixture, &[topic], instance_id);
            }
        }
        members.iter().all(|(_, member)| member.owned.len() == 1)
    });
}
