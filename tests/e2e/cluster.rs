//! One topology on several nodes. `tests/fault_injection` has the cases that need several brokers or a proxy.

use crate::delivery::{PARTITIONS, judge, produce};
use crate::harness::*;

fn job_with(properties: &str, stages: &str) -> Job {
    let job = Job::new(Log::Kafka, &format!("kafka: {{properties: {{{properties}}}}}{stages}"));
    job.kafka().create("in", PARTITIONS, &[]);
    job
}

/// Feeds the job until each of the nodes has settled more than it had.
fn feed_until_all_work(job: &Job, sent: &mut u64, nodes: &[&Process]) {
    let settled = |node: &Process| node.metric("catchment_records_total", &[]);
    for node in nodes {
        let before = settled(node);
        wait_until("the node to settle a record", || {
            produce(job, *sent..*sent + 20);
            *sent += 20;
            settled(node) > before
        });
    }
}

fn await_end(job: &Job) {
    wait_until("the input to settle", || job.kafka().offsets("double", "in") == job.kafka().ends("in"));
}

#[test]
fn two_nodes_with_one_host_name_stop_fencing_each_other() {
    let (job, mut sent) = (job_with("", DOUBLE), 0);
    let first = job.start(&[]);
    feed_until_all_work(&job, &mut sent, &[&first]);
    let second = job.start(&[]);
    let mut restarts_after_some_work = || {
        (0..5).for_each(|_| feed_until_all_work(&job, &mut sent, &[&second, &first]));
        [&first, &second].map(|node| node.metric("catchment_actor_restarts_total", &[]).unwrap()).iter().sum::<f64>()
    };
    // The broker may answer a fenced commit with an unknown error, and the worker then tries its own id once more.
    let restarts = restarts_after_some_work();
    assert!((1.0..=4.0).contains(&restarts), "{restarts} restarts");
    assert_eq!(restarts_after_some_work(), restarts);
    await_end(&job);
    assert_eq!(judge(&job, sent), Ok(()));
}

#[test]
fn work_spreads_and_moves_under_the_newer_group_protocol() {
    let (job, mut sent) = (job_with("group.protocol: consumer", DOUBLE), 0);
    let [first, second] = ["first", "second"].map(|id| job.start(&["--node-id", id]));
    feed_until_all_work(&job, &mut sent, &[&first, &second, &first]);
    first.terminate().expect(0);
    produce(&job, sent..sent + 100);
    await_end(&job);
    assert_eq!(judge(&job, sent + 100), Ok(()));
}

#[test]
fn stages_run_only_where_they_are_placed() {
    let job = job_with("", &format!("{DOUBLE}  last: {{from: T.out, to: T.last}}"));
    produce(&job, 0..9);
    let upstream = job.start(&["--stages", "double"]);
    upstream.await_settled("double", 9);
    assert_eq!(job.kafka().members("last"), 0);
    let downstream = job.start(&["--stages", "last"]);
    downstream.await_settled("last", 9);
    assert_eq!((job.kafka().members("double"), job.read("last").len()), (1, 9));
}

#[test]
fn added_partitions_are_read_from_their_start_and_written_to() {
    let job = job_with("topic.metadata.refresh.interval.ms: 500", &format!("{DOUBLE}    start: latest"));
    let (kafka, node, mut sent) = (job.kafka(), job.start(&[]), 0);
    node.await_state("double", "running");
    kafka.widen("in", PARTITIONS + 1);
    kafka.widen("out", PARTITIONS + 1);
    wait_until("an output in the new partition", || {
        let key = Some(sent.to_string().into_bytes());
        kafka.produce("in", &[Record { partition: PARTITIONS, key, ..Record::of(good(sent)) }]);
        sent += 1;
        kafka.ends("out")[PARTITIONS as usize] > 0
    });
    node.await_settled("double", sent);
    assert_eq!(numbers(&job.read("out"), "id"), (0..sent).collect::<Vec<_>>());
}

#[test]
fn a_step_slower_than_every_timeout_costs_no_eviction_and_commits_nothing_revoked() {
    let timeouts = "max.poll.interval.ms: 5000, session.timeout.ms: 5000, transaction.timeout.ms: 5000";
    let job = job_with(timeouts, &DOUBLE.replace("[{", "[{log: {message: begun}}, {sleep: {duration: 15s}}, {"));
    produce(&job, 0..20);
    let first = job.start(&["--node-id", "first"]);
    wait_until("the step to begin", || first.log().contains("begun"));
    let second = job.start(&["--node-id", "second"]);
    await_end(&job);
    assert_eq!(judge(&job, 20), Ok(()));
    for node in [&first, &second] {
        node.await_settled("double", 1);
        assert_eq!(node.metric("catchment_actor_restarts_total", &[]), Some(0.0));
        assert!(!node.log().contains("MAXPOLL") && !node.log().contains("SESSTMOUT"), "{}", node.log());
    }
}
