//! The contract of `Admin`. The cases that need a group member are in `group`.

use catchment_record::{Offset, Record, now_ms};

use crate::fixture::{BY_KEY, Fixture, create_record};

pub fn a_topic_keeps_its_settings_and_is_created_once(fixture: &Fixture) {
    assert_eq!(fixture.broker.describe_topic(&fixture.qualify_name("t")).unwrap(), None);
    let topic = fixture.create_topic("t", 3, &[("max.message.bytes", "5000"), ("cleanup.policy", "compact")]);
    assert_eq!((topic.partitions, topic.max_record_bytes, topic.compacted), (3, 5000, true));
    assert_eq!(fixture.create_topic("t", 7, &[]), topic);
    assert!(fixture.broker.list_topics().unwrap().contains(&topic.name));
    assert_eq!(fixture.broker.list_offsets(&topic).unwrap(), vec![Offset(0)..Offset(0); 3]);
    assert_eq!(fixture.broker.fetch_committed_offsets(&fixture.get_group(), &topic).unwrap(), [None; 3]);
}

pub fn offsets_are_found_by_timestamp(fixture: &Fixture) {
    let topic = fixture.create_topic("t", 2, &[]);
    let mut producer = fixture.open_producer(&topic);
    for timestamp in [100, 300, 200] {
        producer.send(0, BY_KEY, &Record { timestamp, ..create_record("") }).unwrap();
    }
    producer.commit().unwrap();
    assert_eq!(fixture.read_values(&topic).len(), 3);
    assert_eq!(fixture.broker.find_offsets_at(&topic, 150).unwrap(), [Offset(1), Offset(0)]);
    let end = fixture.broker.list_offsets(&topic).unwrap()[0].end;
    assert_eq!(fixture.broker.find_offsets_at(&topic, now_ms() + 60_000).unwrap(), [end, Offset(0)]);
}

pub fn single_records_are_produced_in_order(fixture: &Fixture) {
    let topics = ["first", "second"].map(|name| fixture.create_topic(name, 1, &[]));
    for (topic_index, value) in [(0, "a"), (0, "b"), (1, "other"), (0, "c")] {
        fixture.broker.produce_record(&topics[topic_index], &create_record(value)).unwrap();
    }
    assert_eq!(fixture.read_values(&topics[0]), ["a", "b", "c"]);
    assert_eq!(fixture.read_values(&topics[1]), ["other"]);
}
