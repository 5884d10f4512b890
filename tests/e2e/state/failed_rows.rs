//! The replay of a failed row never overwrites a newer row.

use super::*;

/// Fails a row whose `sum` is 0.
const DIVIDE: &str = "{mutation: root.check = 100 / this.sum}";
const FIXED: &str = "{mutation: root.check = 1}";

fn replay_and_drain(job: &Job, arguments: &[&str]) {
    job.faults("replay", &[&["--all", "--yes"], arguments].concat());
    job.drain();
}

/// The first rows of `a` and `b` fail, and only that of `b` is corrected. `later_events` follow the correction.
fn check_window_replay(log: Log, steps: &str, later_events: &[String]) {
    let job = Job::new(log, &format_topology("partitions: 1", &steps.replace("CHECK", DIVIDE), ""));
    job.send("in", [format_event("a", 1, 0), format_event("b", 1, 0)]);
    close_windows(&job);
    job.send("in", [format_event("b", 2, 4)]);
    job.drain();
    job.send("in", later_events);
    job.drain();
    assert_eq!((list_rows(&job), job.states(&[])), (vec!["b@0 n=2 sum=4 #1".to_owned()], [2, 0, 0]));

    job.rewrite(&format_topology("", &steps.replace("CHECK", FIXED), ""));
    replay_and_drain(&job, &[]);
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=0", "b@0 n=2 sum=4 #1"]);
    assert_eq!(job.states(&[]), [0, 2, 0]);
}

fn a_row_is_checked_after_its_window_has_been_deleted(log: Log) {
    let window = WINDOW.replace("window:", "corrections: 0s, window:");
    check_window_replay(log, &format!("{window}, CHECK"), &[format_event("c", 60, 1)]);
}

fn a_row_is_checked_after_the_repartition_of_a_step_that_waits(log: Log) {
    check_window_replay(log, &format!("{WINDOW}, {{sleep: {{duration: 1ms}}}}, CHECK"), &[format_event("c", 11, 1)]);
}

#[test]
fn a_row_is_checked_where_its_correction_went_to_another_partition() {
    let format_job = |stream, check| {
        let dedupe = "{dedupe: {key: '${! this.k }/${! this.sum }', within: 1h}}";
        format_topology(stream, &format!("{WINDOW}, {dedupe}, {check}"), "")
    };
    let job = Job::new(Log::Kafka, &format_job("partitions: 4", DIVIDE));
    let keys: Vec<_> = (0..8).map(|index| format!("k{index}")).collect();
    send_keyed(&job, "in", keys.iter().map(|key| format_event(key, 1, 0)));
    close_windows(&job);
    send_keyed(&job, "in", keys[1..].iter().map(|key| format_event(key, 1, 4)));
    job.drain();
    assert_eq!((job.states(&[]), job.kafka().partitions("s.dedupe.repartition")), ([8, 0, 0], 4));

    job.rewrite(&format_job("", FIXED));
    replay_and_drain(&job, &[]);
    let corrections = keys[1..].iter().map(|key| format!("{key}@0 n=2 sum=4 #1"));
    assert_eq!(list_rows(&job), Vec::from_iter(["k0@0 n=1 sum=0".to_owned()].into_iter().chain(corrections)));
}

fn a_null_row_is_dropped_once_a_match_has_corrected_it(log: Log) {
    let format_job = |stream, check| {
        format_topology(stream, &format!("{{join: {{with: T.other, within: 5s, into: o, type: left}}}}, {check}"), "")
    };
    let job = Job::new(log, &format_job("partitions: 1", "{mutation: root.check = this.o.v + 1}"));
    send_keyed(&job, "in", [format_event("a", 1, 1), format_event("b", 1, 1)]);
    close_windows(&job);
    send_keyed(&job, "other", [format_event("b", 2, 2)]);
    job.drain();
    assert_eq!(job.states(&[]), [2, 0, 0]);

    job.rewrite(&format_job("", FIXED));
    replay_and_drain(&job, &[]);
    let rows = job.read_exactly::<2>("out").map(|row| (row.json()["k"].clone(), row.json()["o"]["v"].as_i64()));
    assert_eq!(rows, [(json!("b"), Some(2)), (json!("a"), None)]);
}

#[test]
fn a_row_that_cannot_be_checked_stays_a_fault_until_it_is_forced() {
    let job = Job::new(Log::Kafka, &format_topology("partitions: 1", &format!("{WINDOW}, {DIVIDE}"), ""));
    job.send("in", [format_event("a", 1, 0)]);
    close_windows(&job);
    // `reset` deletes the row's marker, and discards its fault. A copy stands in for a fault that outlives its marker.
    for verb in ["pause", "reset", "resume"] {
        job.spawn(verb, &["s"], "").wait().expect(0);
    }
    job.kafka().produce("s.faults", &job.read("!s"));
    job.rewrite(&format_topology("", &format!("{WINDOW}, {FIXED}"), ""));
    (0..2).for_each(|_| replay_and_drain(&job, &[]));
    assert_eq!(list_rows(&job), [""; 0]);
    assert_eq!(list_fault_kinds(&job), ["mapping", "mapping", "superseded", "superseded"]);
    assert_has(&job.read("!s")[2].fault().envelope.what, &["cannot tell", "--superseded send"]);

    replay_and_drain(&job, &["--superseded", "send"]);
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=0"]);
}

on_both_logs!(
    a_row_is_checked_after_its_window_has_been_deleted,
    a_row_is_checked_after_the_repartition_of_a_step_that_waits,
    a_null_row_is_dropped_once_a_match_has_corrected_it,
);
