//! Replay corrects closed windows, and a fault leaves no trace in state.

use super::*;

const PARSE: &str = "{mutation: root.v = this.v.number()}";
const PARSE_LENIENTLY: &str = "{mutation: root.v = this.v.number().catch(100)}";

fn replay(job: &Job) {
    job.faults("replay", &["--all", "--yes"]);
    job.drain();
}

fn a_replay_corrects_the_windows_that_its_records_missed(log: Log) {
    let job = Job::new(log, &format_topology("partitions: 1", &format!("{PARSE}, {WINDOW}"), ""));
    let (failed, late) =
        ([format_event("a", 2, "x"), format_event("a", 3, "x"), format_event("b", 4, "x")], format_event("a", 15, 7));
    job.send(
        "in",
        [&[format_event("a", 1, 1)], &failed[..], &[format_event("a", 12, 2), format_event("c", 60, 0), late]].concat(),
    );
    let summary = job.drain();
    assert_eq!((summary.counts("s"), &summary.stage("s")["open_windows"]), ([3, 0, 4], &json!(1)));
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=1", "a@10 n=1 sum=2"]);

    job.rewrite(&format_topology("", &format!("{PARSE_LENIENTLY}, {WINDOW}"), ""));
    replay(&job);
    let expected = ["a@0 n=1 sum=1", "a@0 n=3 sum=201 #1", "a@10 n=1 sum=2", "a@10 n=2 sum=9 #1", "b@0 n=1 sum=100 #1"];
    assert_eq!((list_rows(&job), job.states(&[])), (expected.map(str::to_owned).to_vec(), [0, 4, 0]));

    job.send("in", [format_event("a", 5, 1000)]);
    job.drain();
    replay(&job);
    assert!(list_rows(&job).contains(&"a@0 n=4 sum=1201 #2".to_owned()), "{:?}", list_rows(&job));
    assert_eq!(read_last_rows(&job).len(), 3);
}

fn a_replay_stays_a_fault_once_corrections_are_over(log: Log) {
    let job =
        Job::new(log, &format_topology("partitions: 1", &WINDOW.replace("window:", "corrections: 0s, window:"), ""));
    let late = format_event("a", 2, 2);
    job.send("in", [format_event("a", 1, 1), format_event("b", 60, 0), late.clone()]);
    job.drain();
    replay(&job);
    assert_eq!((list_rows(&job), job.states(&[])), (vec!["a@0 n=1 sum=1".to_owned()], [1, 1, 0]));
    assert!(
        job.read("!s").iter().all(|fault| fault.original() == late.as_bytes() && fault.fault().envelope.kind == "late")
    );
}

fn late_correct_needs_no_replay(log: Log) {
    let job =
        Job::new(log, &format_topology("partitions: 1", &WINDOW.replace("window:", "late: correct, window:"), ""));
    job.send("in", [format_event("a", 1, 1), format_event("b", 60, 0)]);
    job.drain();
    job.send("in", (0..100).map(|_| format_event("a", 2, 2)));
    assert_eq!(job.drain().counts("s"), [100, 0, 0]);
    let rows = list_rows(&job);
    assert!(rows.len() < 5 && rows.iter().any(|row| row.starts_with("a@0 n=101 sum=201 #")), "{rows:?}");
}

fn a_record_after_idleness_corrects_its_window_with_no_fault(log: Log) {
    let job = Job::new(log, &format_topology("partitions: 1", WINDOW, ""));
    job.send("in", [format_event("a", 1, 1)]);
    close_windows(&job);
    job.send("in", [format_event("a", 2, 2), format_event("a", 12, 5)]);
    assert_eq!(job.drain().counts("s"), [2, 0, 0]);
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=1", "a@0 n=2 sum=3 #1"]);
}

fn a_correction_that_merges_sessions_deletes_the_rows_that_it_replaces(log: Log) {
    let job = Job::new(log, &format_topology("partitions: 1", &WINDOW.replace("tumbling", "session"), ""));
    job.send(
        "in",
        [format_event("a", 0, 1), format_event("a", 20, 2), format_event("b", 90, 0), format_event("a", 10, 4)],
    );
    job.drain();
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=1", "a@20 n=1 sum=2"]);
    replay(&job);
    let row = r#"{"k":"a","window_start":"1970-01-01T00:00:00Z","window_end":"1970-01-01T00:00:30Z","n":3,"sum":7}"#;
    let key = br#"{"k":"a","window_start":"1970-01-01T00:00:00Z"}"#;
    assert_eq!(read_last_rows(&job), BTreeMap::from([(key.to_vec(), row.to_owned())]));
}

fn a_correction_that_reaches_a_second_aggregate_is_a_fault(log: Log) {
    let second = "{label: total, aggregate: {by: {k: '\"all\"'}, window: {tumbling: 20s}, values: {n: count, sum: {sum: this.sum}}}}";
    let job = Job::new(log, &format_topology("partitions: 1", &format!("{WINDOW}, {second}"), ""));
    job.send(
        "in",
        [format_event("a", 1, 1), format_event("b", 11, 2), format_event("c", 90, 0), format_event("a", 2, 4)],
    );
    assert_eq!(job.drain().counts("s"), [3, 0, 1]);
    replay(&job);
    assert_eq!(list_rows(&job), ["all@0 n=2 sum=3"]);
    assert!(list_fault_kinds(&job).contains(&"correction".to_owned()));
}

fn a_record_that_fails_after_dedupe_is_no_duplicate_of_itself(log: Log) {
    let format_steps = |parse| format!("{{dedupe: {{key: '${{! this.k }}', within: 5s}}}}, {parse}, {WINDOW}");
    let job = Job::new(log, &format_topology("partitions: 1", &format_steps(PARSE), ""));
    // Both copies of `a` fail. The second copy of `b` passes in place of the first.
    let events = [("a", json!("x")), ("a", json!("x")), ("b", json!("x")), ("b", json!(2))];
    job.send(
        "in",
        events.map(|(key, value)| format_event(key, 1, value)).into_iter().chain([format_event("c", 9000, 0)]),
    );
    assert_eq!(job.drain().counts("s"), [2, 0, 3]);
    assert!(job.read("!s").iter().all(|fault| fault.fault().envelope.source.topic.ends_with(".s.dedupe.repartition")));

    job.rewrite(&format_topology("", &format_steps(PARSE_LENIENTLY), ""));
    job.faults("replay", &["--all", "--yes"]);
    assert_eq!(job.drain().counts("s"), [1, 2, 0]);
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=100 #1", "b@0 n=1 sum=2"]);
}

fn a_row_that_fails_is_faulted_as_it_was_and_resumes_after_the_aggregate(log: Log) {
    let format_steps = |divisor| format!("{WINDOW}, {{mutation: 'root.n = 100 / {divisor}'}}");
    let job = Job::new(log, &format_topology("partitions: 1", &format_steps("this.sum"), ""));
    job.send("in", [format_event("a", 1, 0), format_event("b", 1, 0), format_event("c", 1, 50)]);
    close_windows(&job);
    let faults = job.read_exactly::<2>("!s");
    assert_ne!(faults[0].fault().envelope.id, faults[1].fault().envelope.id);
    assert_has(
        str::from_utf8(&faults[0].original()).unwrap(),
        &[r#""window_end":"1970-01-01T00:00:10Z","n":1,"sum":0}"#],
    );

    // The row of `b` is corrected before its fault is replayed, which must not undo that.
    job.send("in", [format_event("b", 2, 4)]);
    job.drain();
    job.rewrite(&format_topology("", &format_steps("(this.sum + 1)"), ""));
    replay(&job);
    assert_eq!(list_rows(&job), ["a@0 n=100 sum=0", "b@0 n=25 sum=4 #1", "c@0 n=2 sum=50"]);
}

fn a_match_after_idleness_corrects_the_outer_row(log: Log) {
    let job = Job::new(
        log,
        &format_topology("partitions: 1", "{join: {with: T.other, within: 5s, into: o, type: left}}", ""),
    );
    send_keyed(&job, "in", [format_event("a", 1, 1)]);
    close_windows(&job);
    send_keyed(&job, "other", [format_event("a", 2, 2)]);
    job.drain();
    let rows = job.read_exactly::<2>("out").map(|row| (row.json()["o"]["v"].as_i64(), find_correction_number(&row)));
    assert_eq!(rows, [(None, None), (Some(2), Some(1))]);
}

on_both_logs!(
    a_replay_corrects_the_windows_that_its_records_missed,
    a_replay_stays_a_fault_once_corrections_are_over,
    late_correct_needs_no_replay,
    a_record_after_idleness_corrects_its_window_with_no_fault,
    a_correction_that_merges_sessions_deletes_the_rows_that_it_replaces,
    a_correction_that_reaches_a_second_aggregate_is_a_fault,
    a_record_that_fails_after_dedupe_is_no_duplicate_of_itself,
    a_row_that_fails_is_faulted_as_it_was_and_resumes_after_the_aggregate,
    a_match_after_idleness_corrects_the_outer_row,
);
