//! Exactly once, whatever ends a node.

use std::ops::Range;

use crate::harness::*;

pub const PARTITIONS: i32 = 4;
const KILLS: u64 = 8;
/// With no linger, outputs reach the broker well before their commit, where a kill can part them from it.
const SHORT_SESSION: &str = "kafka: {properties: {session.timeout.ms: 1500, linger.ms: 0}}";

/// Every tenth record is bad, and so is the last of any whole number of tens.
fn is_bad(id: u64) -> bool {
    id % 10 == 9
}

fn value(id: u64) -> String {
    if is_bad(id) { bad(id) } else { good(id) }
}

pub fn produce(job: &Job, ids: Range<u64>) {
    let record = |id| Record { partition: id as i32 % PARTITIONS, ..Record::of(value(id)) };
    job.kafka().produce("in", &ids.map(record).collect::<Vec<_>>());
}

/// Whether each of the records `0..total` is committed exactly once: a good one as an output, a bad one as a fault.
pub fn judge(job: &Job, total: u64) -> Result<(), String> {
    let mut seen = vec![0; total as usize];
    for (stream, faulted) in [("out", false), ("!double", true)] {
        for record in job.read(stream) {
            let id = record.json()["id"].as_u64().filter(|&id| id < total && is_bad(id) == faulted);
            let is_right = |&id: &u64| match faulted {
                true => record.original() == bad(id).as_bytes(),
                false => record.json()["twice"] == id * 2,
            };
            seen[id.filter(is_right).ok_or_else(|| format!("wrong in {stream}: {}", record.text()))? as usize] += 1;
        }
    }
    match (seen.iter().filter(|&&times| times == 0).count(), seen.iter().filter(|&&times| times > 1).count()) {
        (0, 0) => Ok(()),
        (lost, repeated) => Err(format!("{lost} records lost and {repeated} repeated, of {total}")),
    }
}

/// A job on Kafka whose dead nodes leave their group quickly.
pub fn job_to_kill() -> Job {
    let job = Job::new(Log::Kafka, &format!("{SHORT_SESSION}{DOUBLE}"));
    job.kafka().create("in", PARTITIONS, &[]);
    job
}

/// Feeds the job `0..total`, kills its node at random points, and then drains it.
pub fn kill_repeatedly(job: &Job, total: u64, seed: u64) {
    println!("seed {seed}");
    let (mut random, share) = (Random(seed), total / KILLS);
    for start in (0..KILLS).map(|round| round * share) {
        let node = job.start(&["--node-id", "victim"]);
        let cut = start + 1 + random.below(share - 1);
        produce(job, start..cut);
        node.await_settled("double", 1);

        // The broker's end moves when outputs arrive, which is before their commit.
        let before = job.kafka().ends("out");
        produce(job, cut..start + share);
        if random.below(4) > 0 {
            wait_until("an output", || job.kafka().ends("out") != before);
        }
        node.kill();
    }
    // Under another id, this node cannot end the transaction that the last one left open, and must wait for it.
    job.try_drain(&["--node-id", "heir"]).expect(0);
}

#[test]
fn a_node_killed_at_random_points_loses_and_repeats_nothing() {
    let job = job_to_kill();
    kill_repeatedly(&job, 10_000, 2013);
    assert_eq!(judge(&job, 10_000), Ok(()));
}

#[test]
fn the_judge_catches_a_build_that_commits_offsets_early() {
    // Slow commits give every kill time to land inside a transaction, and by themselves do no harm.
    let verdicts = ["slow-commit", "slow-commit,commit-early"].map(|faults| {
        let job = job_to_kill().with_injected_faults(faults);
        std::thread::spawn(move || {
            kill_repeatedly(&job, 2_000, 2013);
            judge(&job, 2_000)
        })
    });
    let [sound, flawed] = verdicts.map(|verdict| verdict.join().unwrap());
    assert_eq!(sound, Ok(()));
    assert_has(&flawed.unwrap_err(), &["records lost and 0 repeated"]);
}

#[test]
fn the_judge_sees_a_loss_and_a_repeat() {
    let job = Job::new(Log::Embedded, DOUBLE);
    job.send("in", (1..10).chain([9]).map(value));
    job.drain();
    assert_eq!(judge(&job, 10), Err("1 records lost and 1 repeated, of 10".into()));
}

#[test]
fn the_embedded_log_survives_kill_9() {
    let (job, mut random, share) = (Job::new(Log::Embedded, DOUBLE), Random(2013), 5000);
    for round in 0..KILLS {
        job.send("in", (round * share..(round + 1) * share).map(value));
        let node = job.start(&[]);
        node.await_state("double", "running");
        for _ in 0..random.below(20) {
            node.get("/metrics");
        }
        node.kill();
    }
    job.drain();
    assert_eq!(judge(&job, KILLS * share), Ok(()));
}

#[test]
fn aborted_input_never_appears_and_lag_reaches_zero() {
    let job = Job::new(Log::Kafka, &format!("{DOUBLE}  last: {{from: T.out, to: T.last}}"));
    let kafka = job.kafka();
    kafka.create("in", 1, &[]);
    kafka.transact("in", &[Record::of(good(1)), Record::of(good(2))], true);
    kafka.transact("in", &[Record::of(good(3)), Record::of(bad(4))], false);
    wait_until("both markers", || kafka.ends("in") == [6]);

    let node = job.start(&[]);
    node.await_settled("last", 2);
    assert_eq!(numbers(&job.read("last"), "id"), [1, 2]);
    for (stage, input) in [("double", "in"), ("last", "out")] {
        wait_until("the group's lag to be zero", || kafka.offsets(stage, input) == kafka.ends(input));
        wait_until("our lag to be zero", || node.metric("catchment_lag_records", &[("stage", stage)]) == Some(0.0));
    }
    assert_eq!((numbers(&job.read("last"), "id"), job.read("!double")), (vec![1, 2], vec![]));
}

#[test]
fn sigterm_commits_what_is_in_hand_and_leaves_the_group() {
    // A member that did not leave would stay in the group for longer than the test waits.
    let job = Job::new(Log::Kafka, &format!("kafka: {{properties: {{session.timeout.ms: 200000}}}}{DOUBLE}"));
    let kafka = job.kafka();
    kafka.create("in", PARTITIONS, &[]);
    kafka.create("out", 1, &[]);
    produce(&job, 0..30_000);
    let node = job.start(&[]);
    wait_until("an output", || kafka.ends("out") != [0]);
    assert_eq!(kafka.members("double"), 1);
    node.terminate().expect(0);

    wait_until("the group to be empty", || kafka.members("double") == 0);
    let settled = job.read("out").len() + job.read("!double").len();
    assert_ne!(settled, 0, "what was written before the signal was not committed");
    assert_eq!(kafka.offsets("double", "in").iter().sum::<i64>(), settled as i64);
    job.drain();
    assert_eq!(judge(&job, 30_000), Ok(()));
}

#[test]
fn nodes_that_join_and_leave_share_the_work_exactly_once() {
    let job = job_to_kill();
    let mut sent = 0;
    let mut feed_until_busy = |node: &Process| {
        wait_until("the node to settle a record", || {
            produce(&job, sent..sent + 100);
            sent += 100;
            node.metric("catchment_records_total", &[]) > Some(0.0)
        });
    };
    let first = job.start(&["--node-id", "first"]);
    feed_until_busy(&first);
    let second = job.start(&["--node-id", "second", "--workers", "2"]);
    feed_until_busy(&second);
    first.terminate().expect(0);
    produce(&job, sent..sent + 1000);
    second.terminate().expect(0);
    job.drain();
    assert_eq!(judge(&job, sent + 1000), Ok(()));
}

#[test]
fn a_worker_that_is_fenced_restarts_from_its_committed_offsets() {
    let job = job_to_kill();
    let first = job.start(&["--node-id", "twin"]);
    produce(&job, 0..100);
    first.await_settled("double", 100);
    // The same id gives the same transactional id, so this node's start makes the broker refuse the first's writes.
    let second = job.start(&["--node-id", "twin"]);
    let mut sent = 100;
    wait_until("the first node's worker to restart", || {
        produce(&job, sent..sent + 100);
        sent += 100;
        first.metric("catchment_actor_restarts_total", &[]) > Some(0.0)
    });
    second.terminate().expect(0);
    produce(&job, sent..sent + 100);
    wait_until("it to finish the input", || job.kafka().offsets("double", "in") == job.kafka().ends("in"));
    assert_eq!(judge(&job, sent + 100), Ok(()));
}
