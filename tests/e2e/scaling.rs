//! Extra workers for a backlog.

use std::time::{Duration, Instant};

use crate::delivery::{PARTITIONS, judge, produce};
use crate::harness::*;

#[test]
fn a_backlog_gets_extra_workers_which_stop_after_it_and_each_record_settles_once() {
    let slow_steps = "[{mutation: 'let total = range(0, 4000).sum()'}, {mutation";
    let job = Job::new(Log::Kafka, &DOUBLE.replace("[{mutation", slow_steps));
    job.kafka().create("in", PARTITIONS, &[]);
    let node = job.start(&["--cores", "4"]);
    let (mut record_count, mut next_batch_at) = (0, Instant::now());
    // The input doubles until it is a backlog on this machine, whatever its speed.
    wait_until("an extra worker to join", || {
        if Instant::now() >= next_batch_at && !node.log().contains("scaling") {
            produce(&job, record_count..2 * record_count + 2000);
            (record_count, next_batch_at) = (2 * record_count + 2000, Instant::now() + Duration::from_secs(4));
        }
        job.kafka().members("double") > 1
    });
    wait_until("the input to settle", || job.kafka().offsets("double", "in") == job.kafka().ends("in"));
    wait_until("the extra workers to leave", || job.kafka().members("double") == 1);
    produce(&job, record_count..record_count + 100);
    node.await_settled("double", record_count + 100);
    assert_eq!(judge(&job, record_count + 100), Ok(()));
    assert_eq!(node.metric("catchment_actor_restarts_total", &[]), Some(0.0));
}
