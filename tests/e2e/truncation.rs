//! An input or a replay topic loses its last records and gets others at the same offsets.
//!
//! The broker is killed and restarted from an older copy of the partition. Fault injection does the same through an
//! unclean leader election.

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

/// A broker of this test's own.
struct PrivateBroker(TempDir);

impl PrivateBroker {
    fn run_action(&self, action: &str) {
        let mut command = Command::new(root().join("tests/kafka/local_kafka.py"));
        Process::spawn(command.arg(action).arg(self.0.path()), "").wait().expect(0);
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        self.run_action("stop");
    }
}

fn replace_directory(source: &Path, destination: &Path) {
    _ = std::fs::remove_dir_all(destination);
    assert!(Command::new("cp").arg("-r").args([source, destination]).status().unwrap().success());
}

#[test]
fn a_truncated_topic_stops_the_stage_and_resumes_from_the_truncation() {
    let broker = PrivateBroker(TempDir::new().unwrap());
    broker.run_action("start");
    let address = std::fs::read_to_string(broker.0.path().join("bootstrap")).unwrap();
    let call = |job: &Job, verb: &str, arguments: &[&str], input: String| {
        job.spawn(verb, &[arguments, &["--brokers", &address]].concat(), input)
    };
    let send = |job: &Job, ids: Range<u64>| {
        call(job, "send", &["T.in"], ids.map(|id| good(id) + "\n").collect()).wait().expect(0);
    };
    let drain = |job: &Job| call(job, "run", &["--drain", "--json"], String::new()).wait();
    let get_directories = |job: &Job, topic: &str| {
        (broker.0.path().join(job.expand(&format!("data-1/T.{topic}-0"))), job.directory.path().join("copy"))
    };
    let save_partition = |job: &Job, topic: &str| {
        let (partition, copy) = get_directories(job, topic);
        replace_directory(&partition, &copy);
    };
    let replay = |job: &Job| call(job, "faults replay", &["--all", "--yes"], String::new()).wait().expect(0);
    let read_ids = |job: &Job| {
        let listing = call(job, "read", &["T.out", "--json"], String::new()).wait().expect(0).stdout;
        numbers(&listing.lines().map(Record::from_listing).collect::<Vec<_>>(), "id")
    };

    // `send` adds one transaction marker, so the copy ends at offset 11 and the stage reaches offset 22.
    let jobs = [(); 4].map(|()| Job::new(Log::Embedded, &format!("streams: {{T.in: {{partitions: 1}}}}{DOUBLE}")));
    let [refilled, shortened, running, replayed] = &jobs;
    for job in [refilled, shortened, running] {
        send(job, 0..10);
        drain(job).expect(0);
        save_partition(job, "in");
        send(job, 10..20);
        drain(job).expect(0);
    }
    call(replayed, "send", &["T.in"], (0..3).map(|id| bad(id) + "\n").collect()).wait().expect(0);
    drain(replayed).expect(0);
    replay(replayed);
    // The copy has replays that settle, but not their checkpoint.
    save_partition(replayed, "double.replay");
    drain(replayed).expect(0);
    replay(replayed);
    drain(replayed).expect(0);

    let node = call(running, "run", &[], String::new());
    node.await_state("double", "running");
    broker.run_action("kill");
    for (job, topic) in jobs.iter().zip(["in", "in", "in", "double.replay"]) {
        let (partition, copy) = get_directories(job, topic);
        replace_directory(&copy, &partition);
    }
    // The file may hold a log start offset that lies past the end of the copy.
    std::fs::write(broker.0.path().join("data-1/log-start-offset-checkpoint"), "").unwrap();
    broker.run_action("restart");

    for (job, end_id) in [(refilled, 50), (shortened, 25), (running, 50)] {
        send(job, 20..end_id);
    }
    node.await_state("double", "stopped");
    let logs = [drain(refilled).expect(1).stderr, drain(shortened).expect(1).stderr, node.terminate().stderr];
    for ((job, end_id), log) in [(refilled, 50), (shortened, 25), (running, 50)].into_iter().zip(logs) {
        assert_has(&log, &["was truncated to offset 11", "read up to offset 22"]);
        call(job, "resume", &["double", "--skip"], String::new()).wait().expect(0);
        drain(job).expect(0);
        assert_eq!(read_ids(job), (0..end_id).collect::<Vec<_>>());
    }

    replayed.rewrite(&DOUBLE.replace("this.n", "this.id"));
    replay(replayed);
    assert_has(&drain(replayed).expect(1).stderr, &["double.replay\" was truncated to offset"]);
    call(replayed, "resume", &["double", "--skip"], String::new()).wait().expect(0);
    drain(replayed).expect(0);
    assert_eq!(read_ids(replayed), [0, 1, 2]);
}
