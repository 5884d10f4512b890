//! The order of a key's records across retry topics and, under `order: strict`, across faults.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::harness::*;

const REJECT_BAD: &str = "switch: [{check: this.bad, processors: [fail: {message: invalid}]}]";

fn parse_id(body: &str) -> u64 {
    serde_json::from_str::<Value>(body).unwrap()["id"].as_u64().unwrap()
}

fn build_topology(steps: &str, stage_keys: &str) -> String {
    format!(
        "streams: {{T.in: {{partitions: 1}}, T.out: {{partitions: 1}}}}\n\
         stages:\n  s: {{from: T.in, processors: [{steps}], to: T.out, {stage_keys}}}"
    )
}

fn format_call(service: &Service) -> String {
    format!("http: {{url: '{}', retries: 0}}", service.url)
}

fn send_values(job: &Job, stream: &str, values: impl IntoIterator<Item = Value>) {
    let lines: String = values.into_iter().map(|value| format!("{value}\n")).collect();
    job.spawn("send", &[stream, "--key", "key"], lines).wait().expect(0);
}

/// Sends a record for each character of `keys`, with ids from `first_id`. An upper-case one is `bad`.
fn send_keys(job: &Job, first_id: u64, keys: &str) {
    let build_value =
        |(id, key): (u64, char)| json!({"id": id, "key": key.to_ascii_lowercase(), "bad": key.is_uppercase()});
    send_values(job, "T.in", (first_id..).zip(keys.chars()).map(build_value));
}

fn read_ids(job: &Job) -> Vec<u64> {
    job.read("out").iter().map(|record| parse_id(record.text())).collect()
}

/// The id and the kind of each fault, in the order of the ids.
fn read_faults(job: &Job) -> Vec<(u64, String)> {
    let describe = |record: &Record| {
        (parse_id(str::from_utf8(&record.original()).unwrap()), record.fault().envelope.kind.to_string())
    };
    let mut faults: Vec<_> = job.read("!s").iter().map(describe).collect();
    faults.sort_by_key(|(id, _)| *id);
    faults
}

fn list_held_ids(job: &Job) -> Vec<u64> {
    read_faults(job).into_iter().filter(|(_, kind)| kind == "held").map(|(id, _)| id).collect()
}

/// Answers 503 while `is_failing`, which gets the id and the number of its earlier calls. Also returns each call's id.
fn start_service(is_failing: impl Fn(u64, usize) -> bool + Send + Sync + 'static) -> (Service, Arc<Mutex<Vec<u64>>>) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let shared_calls = Arc::clone(&calls);
    let service = Service::echo(move |body| {
        let (id, mut calls) = (parse_id(body), shared_calls.lock().unwrap());
        let call_count = calls.iter().filter(|other| **other == id).count();
        calls.push(id);
        if is_failing(id, call_count) { 503 } else { 200 }
    });
    (service, calls)
}

fn each_key_keeps_its_order_across_retry_levels(log: Log) {
    for first_step in ["noop: {}", "dedupe: {key: '${! this.key }-${! this.id }', within: 1h, same_partition: true}"] {
        let (service, calls) = start_service(|id, call_count| id % 7 == 0 && call_count < (id % 3 + 1) as usize);
        let steps = format!("{first_step}, {}", format_call(&service));
        let job = Job::new(log, &build_topology(&steps, "breaker: false, retry: {delays: [20ms, 40ms, 60ms]}"));
        send_values(&job, "T.in", (0..100).map(|id| json!({"id": id, "key": id % 5})));
        assert_eq!(job.drain().counts("s"), [100, 0, 0]);

        for ids in [calls.lock().unwrap().clone(), read_ids(&job)] {
            let mut ids_by_key = BTreeMap::<u64, Vec<u64>>::new();
            ids.into_iter().for_each(|id| ids_by_key.entry(id % 5).or_default().push(id));
            for (key, mut ids) in ids_by_key {
                ids.dedup();
                assert_eq!(ids, (key..100).step_by(5).collect::<Vec<_>>(), "key {key} after {first_step}");
            }
        }
    }
}

fn a_follower_has_all_of_its_own_retries(log: Log) {
    let (service, calls) = start_service(|id, _| id < 2);
    let job = Job::new(log, &build_topology(&format_call(&service), "breaker: false, retry: {delays: [20ms, 40ms]}"));
    send_keys(&job, 0, "aaa");
    assert_eq!(job.drain().counts("s"), [1, 0, 2]);
    assert_eq!(*calls.lock().unwrap(), [0, 0, 0, 1, 1, 1, 2]);
    assert_eq!(job.read("!s").iter().map(|it| it.fault().envelope.attempt).collect::<Vec<_>>(), [3, 3]);
}

fn replay_waits_for_a_follower_that_starts_its_own_retries(log: Log) {
    let (service, _) = start_service(|_, _| true);
    let job = Job::new(log, &build_topology(&format_call(&service), "breaker: false, retry: {delays: [300ms, 300ms]}"));
    send_keys(&job, 0, "aaa");
    assert_eq!(job.drain().counts("s"), [0, 0, 3]);
    let node = job.start(&[]);
    let report = job.faults("replay", &["--all", "--wait"]).remove(0);
    node.terminate();
    assert_eq!([&report["passed"], &report["failed"]], [0, 3]);
}

fn a_key_waits_for_its_missing_row_across_a_crash(log: Log) {
    let delays = ["3s"; 15].join(", ");
    let steps = "lookup: {table: rows, key: this.row, into: found}";
    let topology = build_topology(steps, &format!("retry: {{delays: [{delays}]}}"));
    let job = Job::new(log, &format!("tables: {{rows: {{from: T.rows}}}}\n{topology}"));
    let build_value = |(id, key, row)| json!({"id": id, "key": key, "row": row});
    send_values(&job, "T.rows", [json!({"key": "known"})]);
    send_values(&job, "T.in", [(0, "a", "absent"), (1, "a", "known"), (2, "b", "known")].map(build_value));
    let node = job.start(&["--node-id", "only"]);
    node.await_settled("s", 1);
    wait_until("the other key's record", || read_ids(&job) == [2]);
    node.kill();

    send_values(&job, "T.in", [(3, "a", "known"), (4, "b", "known")].map(build_value));
    let node = job.start(&["--node-id", "only"]);
    wait_until("the other key's next record", || read_ids(&job).contains(&4));
    assert_eq!(read_ids(&job), [2, 4]);
    send_values(&job, "T.rows", [json!({"key": "absent"})]);
    wait_until("the waiting records", || read_ids(&job).len() == 5);
    node.terminate().expect(0);
    assert_eq!(read_ids(&job), [2, 4, 0, 1, 3]);
}

#[test]
fn events_and_records_with_no_key_wait_for_no_retry() {
    for (semantics, key_arguments) in [("events", &["--key", "key"][..]), ("updates", &[])] {
        let (service, _) = start_service(|id, call_count| id == 0 && call_count == 0);
        let topology = build_topology(&format_call(&service), "breaker: false, retry: {delays: [500ms]}");
        let job = Job::new(Log::Embedded, &topology.replace("T.in: {", &format!("T.in: {{semantics: {semantics}, ")));
        let lines = "{\"id\":0,\"key\":1}\n{\"id\":1,\"key\":1}\n";
        job.spawn("send", &[&["T.in"], key_arguments].concat(), lines).wait().expect(0);
        job.drain();
        assert_eq!(read_ids(&job), [1, 0], "under {semantics}");
    }
}

fn a_follower_is_not_late_when_the_watermark_has_moved_on(log: Log) {
    // In the second, the state lies behind a repartition.
    for key in ["same_partition: true, key: '${! this.id }'", "key: '${! this.id }'"] {
        let (service, _) = start_service(|id, call_count| id == 0 && call_count == 0);
        let steps = format!("{}, dedupe: {{within: 1s, {key}}}", format_call(&service));
        let topology = build_topology(&steps, "tombstones: drop, breaker: false, retry: {delays: [1500ms]}");
        let job = Job::new(log, &topology.replace("T.in: {", "T.in: {time: this.at, max_delay: 0s, "));
        let build_value = |(id, key, at): (u64, &str, u64)| json!({"id": id, "key": key, "at": at});
        let records = [(0, "a", 1000), (1, "a", 2000), (2, "b", 60_000), (3, "a", 900_000), (4, "c", 70_000)];
        send_values(&job, "T.in", records.map(build_value));
        job.drain();
        let mut ids = read_ids(&job);
        ids.sort_unstable();
        assert_eq!(ids, [0, 1, 2, 3], "with {key}");
        // Only the follower with id 3 can have moved the watermark past this one.
        assert_eq!(read_faults(&job), [(4, "late".to_owned())], "with {key}");
    }
}

#[test]
fn a_retry_shows_that_a_step_works_when_all_other_records_wait_behind_it() {
    let is_recovered = Arc::new(AtomicBool::new(false));
    let (service, _) = start_service({
        let is_recovered = Arc::clone(&is_recovered);
        move |id, _| id == 20 || (id == 0 && !is_recovered.load(SeqCst))
    });
    let job = Job::new(Log::Embedded, &build_topology(&format_call(&service), "retry: {delays: [3s, 3s, 3s]}"));
    send_keys(&job, 0, "abbbbbbbbb");
    let node = job.start(&[]);
    let mut next_id = 100;
    wait_until("the first record's retry", || {
        next_id += 1;
        send_keys(&job, next_id, "b");
        !read_ids(&job).is_empty()
    });
    send_keys(&job, 20, "ca");
    node.await_state("s", "waiting");
    is_recovered.store(true, SeqCst);
    wait_until("the follower", || read_ids(&job).ends_with(&[0, 21]));
    node.terminate().expect(0);
}

/// Runs `check` with a step that rejects `bad` records, in a stage that does not wait and in one that does.
fn check_strict_stages(log: Log, check: impl Fn(&Job, &dyn Fn(&str))) {
    let (service, _) = start_service(|_, _| false);
    for last_step in ["noop: {}".to_owned(), format_call(&service)] {
        let build = |first_step: &str| build_topology(&format!("{first_step}, {last_step}"), "order: strict");
        let job = Job::new(log, &build(REJECT_BAD));
        check(&job, &|first_step| job.rewrite(&build(first_step)));
    }
}

fn replay_sends_held_records_through_in_order(log: Log) {
    check_strict_stages(log, |job, set_first_step| {
        send_keys(job, 0, "aAbab");
        assert_eq!(job.drain().counts("s"), [3, 0, 2]);
        std::fs::remove_dir_all(job.directory.path().join(".catchment").join(&job.name).join("state")).unwrap();
        send_keys(job, 5, "ab");
        job.drain();
        assert_eq!((read_ids(job), list_held_ids(job)), (vec![0, 2, 4, 6], vec![3, 5]));

        // First their predecessor is still open, and then it fails again.
        job.faults("replay", &["--code=-18"]);
        assert_eq!(job.drain().counts("s"), [0, 0, 2]);
        job.faults("replay", &["--all"]);
        assert_eq!(job.drain().counts("s"), [0, 0, 3]);
        assert_eq!(list_held_ids(job), [3, 3, 3, 5, 5, 5]);

        set_first_step("noop: {}");
        send_keys(job, 7, "a");
        job.faults("replay", &["--all"]);
        assert_eq!(job.drain().counts("s"), [4, 0, 0]);
        assert_eq!(read_ids(job), [0, 2, 4, 6, 1, 3, 5, 7]);
        assert_eq!(job.states(&[])[0], 0);
    });
}

fn discarding_the_first_fault_releases_the_rest(log: Log) {
    check_strict_stages(log, |job, _| {
        let discard_offset = |offset: i64| {
            let faults = job.read("!s");
            let fault = faults.iter().map(Record::fault).rfind(|fault| fault.envelope.source.offset == offset);
            job.faults("discard", &["--id", &fault.unwrap().envelope.id]);
        };
        send_keys(job, 0, "AaaAaBb");
        assert_eq!(job.drain().counts("s"), [0, 0, 7]);
        let first_offset = job.read("!s").iter().map(|it| it.fault().envelope.source.offset).min().unwrap();

        discard_offset(first_offset + 1);
        assert_eq!(job.drain().counts("s"), [0, 0, 0]);
        discard_offset(first_offset);
        assert_eq!(job.drain().counts("s"), [1, 0, 2]);
        discard_offset(first_offset + 3);
        send_keys(job, 7, "ab");
        assert_eq!(job.drain().counts("s"), [2, 0, 1]);
        assert_eq!(read_ids(job), [2, 4, 7]);
    });
}

fn followers_are_held_once_the_retries_of_their_predecessor_are_used_up(log: Log) {
    let is_recovered = Arc::new(AtomicBool::new(false));
    let (service, calls) = start_service({
        let is_recovered = Arc::clone(&is_recovered);
        move |id, call_count| id == 0 && !(is_recovered.load(SeqCst) && call_count == 3)
    });
    let stage_keys = "order: strict, breaker: false, retry: {delays: [50ms]}";
    let job = Job::new(log, &build_topology(&format_call(&service), stage_keys));
    send_keys(&job, 0, "aaa");
    assert_eq!(job.drain().counts("s"), [0, 0, 3]);
    assert_eq!(list_held_ids(&job), [1, 2]);

    // The replay passes only at its retry.
    is_recovered.store(true, SeqCst);
    job.faults("replay", &["--all"]);
    assert_eq!(job.drain().counts("s"), [3, 0, 0]);
    assert_eq!(*calls.lock().unwrap(), [0, 0, 0, 0, 1, 2]);
}

#[test]
fn a_fault_from_before_strict_order_can_still_be_superseded() {
    let job = Job::new(Log::Embedded, &build_topology(REJECT_BAD, ""));
    send_keys(&job, 0, "ABa");
    job.drain();
    job.rewrite(&build_topology("noop: {}", "order: strict"));
    job.faults("replay", &["--all"]);
    job.drain();
    send_keys(&job, 3, "a");
    job.drain();
    assert_eq!(read_ids(&job), [2, 1, 3]);
    assert!(read_faults(&job).contains(&(0, "superseded".to_owned())));
}

#[test]
fn strict_order_is_refused_where_it_cannot_hold() {
    let topology = build_topology("noop: {}", "order: strict");
    for (old, new, expected) in [
        ("from: T.in", "from: [T.in, T.more]", "needs a single input"),
        ("from: T.in", "from: {generate: {mapping: 'root = 1', count: 1}}", "needs a stream"),
        ("T.in: {", "T.in: {semantics: events, ", "contradicts `semantics: events`"),
        ("order:", "on_error: log, order:", "contradicts `on_error: log`"),
        ("noop: {}]", "dedupe: {key: '${! this.id }', within: 1h}], tombstones: drop", "across the repartition"),
    ] {
        let job = Job::new(Log::Embedded, &topology.replace(old, new));
        assert_has(&job.call(&["check", "job.yaml"], "").expect(2).stderr, &[expected]);
    }
}

on_both_logs!(
    each_key_keeps_its_order_across_retry_levels,
    a_follower_has_all_of_its_own_retries,
    replay_waits_for_a_follower_that_starts_its_own_retries,
    a_key_waits_for_its_missing_row_across_a_crash,
    a_follower_is_not_late_when_the_watermark_has_moved_on,
    replay_sends_held_records_through_in_order,
    discarding_the_first_fault_releases_the_rest,
    followers_are_held_once_the_retries_of_their_predecessor_are_used_up
);
