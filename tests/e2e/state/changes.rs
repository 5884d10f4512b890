//! The early rows of `emit: changes`.

use super::*;

fn format_changes(window_kind: &str, later_steps: &str) -> String {
    let aggregate = WINDOW.replace("window: {tumbling", &format!("emit: changes, window: {{{window_kind}"));
    format_topology("partitions: 1", &format!("{aggregate}, {later_steps}"), "")
}

/// Commits `event` alone.
fn process_event(job: &Job, key: &str, seconds: i64, value: i64) {
    job.send("in", [format_event(key, seconds, value)]);
    job.drain();
}

fn an_open_window_is_written_at_each_change_and_not_again_when_it_closes(log: Log) {
    let job = Job::new(log, &format_changes("tumbling", ""));
    process_event(&job, "a", 1, 1);
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=1"]);
    process_event(&job, "a", 2, 2);
    process_event(&job, "b", 60, 0);
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=1", "a@0 n=2 sum=3", "b@60 n=1 sum=0"]);

    process_event(&job, "a", 3, 4);
    job.faults("replay", &["--all", "--yes"]);
    job.drain();
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=1", "a@0 n=2 sum=3", "a@0 n=3 sum=7 #1", "b@60 n=1 sum=0"]);
    assert_eq!(read_last_rows(&job).len(), 2);
}

fn an_early_row_of_a_session_is_deleted_by_a_merge_or_an_earlier_start(log: Log) {
    let job = Job::new(log, &format_changes("session", "").replacen("max_delay: 1s", "max_delay: 1m", 1));
    for (seconds, value) in [(10, 1), (30, 2), (20, 4), (5, 8)] {
        process_event(&job, "a", seconds, value);
    }
    close_windows(&job);
    let records = job.read("out");
    assert!(records.iter().all(|record| find_correction_number(record).is_none()));
    assert_eq!((records.len(), records.iter().filter(|record| record.value.is_none()).count()), (6, 2));
    let row = r#"{"k":"a","window_start":"1970-01-01T00:00:05Z","window_end":"1970-01-01T00:00:40Z","n":4,"sum":15}"#;
    assert_eq!(read_last_rows(&job).into_values().collect::<Vec<_>>(), [row]);
}

fn a_replayed_early_row_does_not_overwrite_a_newer_one(log: Log) {
    let job = Job::new(log, &format_changes("tumbling", "{mutation: 'root.n = 100 / this.sum'}"));
    process_event(&job, "a", 1, 0);
    process_event(&job, "b", 1, 0);
    process_event(&job, "a", 2, 4);
    close_windows(&job);
    job.rewrite(&format_changes("tumbling", ""));
    job.faults("replay", &["--all", "--yes"]);
    job.drain();
    assert_eq!(list_rows(&job), ["a@0 n=25 sum=4", "b@0 n=1 sum=0"]);
}

on_both_logs!(
    an_open_window_is_written_at_each_change_and_not_again_when_it_closes,
    an_early_row_of_a_session_is_deleted_by_a_merge_or_an_earlier_start,
    a_replayed_early_row_does_not_overwrite_a_newer_one,
);
