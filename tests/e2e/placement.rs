//! Which partition a record goes to.

use std::collections::HashSet;

use crate::harness::*;

#[test]
fn keys_are_placed_as_java_clients_place_them() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 3, &[]);
    job.kafka().create("out", 15, &[]);
    let record = |id| Record { partition: id as i32 % 3, ..Record::of(good(id)) };
    let input: Vec<_> = (0..100).map(|id| record(id).with_key("")).chain([record(100).with_key("TT0124")]).collect();
    job.kafka().produce("in", &input);
    job.drain();

    let output = job.read_exactly::<101>("out");
    let partitions = |key: &str| -> HashSet<i32> {
        output.iter().filter(|record| record.key == Some(key.into())).map(|record| record.partition).collect()
    };
    assert_eq!(partitions("TT0124"), [10].into());
    assert_eq!(partitions("").len(), 1);
}

#[test]
fn a_fault_topic_may_have_fewer_partitions_than_the_input() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 12, &[]);
    job.kafka().create("double.faults", 1, &[]);
    job.kafka().produce("in", &[Record { partition: 11, ..Record::of(bad(1)) }]);
    job.drain();

    let [record] = job.read_exactly("!double");
    let envelope = record.fault().envelope;
    assert_eq!((envelope.source.partition, &*envelope.id), (11, &*job.expand("double/T.in/11/0/1")));
}
