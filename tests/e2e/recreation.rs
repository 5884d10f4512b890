//! A topic is deleted and created again under the same name.

use std::ops::Range;

use crate::harness::*;

fn produce(job: &Job, partition_count: u64, ids: Range<u64>) {
    let to_record = |id| Record { partition: (id % partition_count) as i32, ..Record::of(good(id)) };
    // This takes a new producer, which has no metadata of the earlier topic.
    job.kafka().produce_compressed("in", "lz4", &ids.map(to_record).collect::<Vec<_>>());
}

fn recreate_input(job: &Job, partition_count: u64, ids: Range<u64>) {
    job.kafka().delete("in");
    job.kafka().create("in", partition_count as i32, &[]);
    produce(job, partition_count, ids);
}

fn start_with_ten_settled(topology: &str) -> (Job, Process) {
    let job = Job::new(Log::Kafka, topology);
    job.kafka().create("in", 1, &[]);
    let node = job.start(&[]);
    node.await_state("double", "running");
    produce(&job, 1, 0..10);
    node.await_settled("double", 10);
    (job, node)
}

#[track_caller]
fn assert_each_settles_once(job: &Job, node: Process, record_count: u64) {
    node.await_settled("double", record_count);
    node.terminate().expect(0);
    assert_eq!(job.drain().counts("double"), [0, 0, 0]);
    assert_eq!(numbers(&job.read("out"), "id"), (0..record_count).collect::<Vec<_>>());
}

#[test]
fn a_running_node_reads_a_recreated_input_from_its_start() {
    let (job, node) = start_with_ten_settled(DOUBLE);
    recreate_input(&job, 1, 10..40);
    node.await_settled("double", 40);
    // The new topic ends exactly at the old offset, so no fetch fails or returns a record.
    recreate_input(&job, 1, 40..70);
    node.await_settled("double", 70);
    recreate_input(&job, 3, 70..76);
    assert_each_settles_once(&job, node, 76);
}

#[test]
fn a_frozen_node_reads_a_recreated_input_from_its_start() {
    let (job, node) = start_with_ten_settled(DOUBLE);
    node.send_signal("STOP");
    recreate_input(&job, 1, 10..40);
    node.send_signal("CONT");
    assert_each_settles_once(&job, node, 40);
}

#[test]
fn an_input_that_is_recreated_while_no_node_runs_is_read_from_its_start() {
    let (job, node) = start_with_ten_settled(&format!("{DOUBLE}    start: latest"));
    node.terminate().expect(0);
    recreate_input(&job, 2, 10..40);
    assert_eq!(job.drain().counts("double"), [30, 0, 0]);
    assert_eq!(numbers(&job.read("out"), "id"), (0..40).collect::<Vec<_>>());
}

#[test]
fn a_start_position_does_not_apply_to_a_recreated_input() {
    let job = Job::new(Log::Kafka, &format!("{DOUBLE}    start: latest"));
    job.kafka().create("in", 1, &[]);
    produce(&job, 1, 0..10);
    assert_eq!(job.drain().counts("double"), [0, 0, 0]);
    recreate_input(&job, 1, 10..40);
    assert_eq!(job.drain().counts("double"), [30, 0, 0]);
}

#[test]
fn a_recreated_output_gets_the_later_records() {
    let (job, node) = start_with_ten_settled(DOUBLE);
    job.kafka().delete("out");
    job.kafka().create("out", 2, &[]);
    produce(&job, 1, 10..40);
    node.await_settled("double", 40);
    assert_eq!(numbers(&job.read("out"), "id"), (10..40).collect::<Vec<_>>());
}

#[test]
fn an_input_that_stays_deleted_stops_the_stage() {
    let (job, node) = start_with_ten_settled(DOUBLE);
    job.kafka().delete("in");
    node.await_state("double", "stopped");
    assert_has(&node.log(), &[&job.expand("topic \"T.in\" has been deleted")]);
}
