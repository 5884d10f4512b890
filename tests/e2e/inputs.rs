//! A file given with `--input` settles once, whatever else happens at the start.

use crate::harness::*;

fn nodes_that_start_together_send_a_file_once(log: Log) {
    let job = Job::new(log, DOUBLE);
    job.write("a.jsonl", (0..5000).map(|id| good(id) + "\n").collect::<String>());
    let nodes = ["a", "b"].map(|id| job.start(&["--drain", "--node-id", id, "--input", "T.in=a.jsonl"]));
    nodes.into_iter().for_each(|node| drop(node.wait().expect(0)));
    assert_eq!((job.read("in").len(), job.read("out").len()), (5000, 5000));
}

fn latest_is_not_looked_up_again_before_the_first_commit(log: Log) {
    let job = Job::new(log, &format!("{DOUBLE}    start: latest"));
    job.send("in", [good(0)]);
    job.read("in");
    job.spawn("pause", &["double"], "").wait().expect(0);
    job.write("a.jsonl", good(1));
    job.try_drain(&["--input", "T.in=a.jsonl"]).expect(1);
    job.spawn("resume", &["double"], "").wait().expect(0);
    job.try_drain(&["--input", "T.in=a.jsonl"]).expect(0);
    assert_eq!(numbers(&job.read("out"), "id"), [1]);
}

on_both_logs!(nodes_that_start_together_send_a_file_once, latest_is_not_looked_up_again_before_the_first_commit);
