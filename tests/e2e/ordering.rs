//! The order and the concurrency of the calls that a stage makes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use crate::harness::*;

fn parse_id(body: &str) -> u64 {
    serde_json::from_str::<Value>(body).unwrap()["id"].as_u64().unwrap()
}

fn build_topology(service: &Service, stream_keys: &str) -> String {
    format!(
        "streams: {{T.in: {{{stream_keys}}}}}\nstages:\n  call: {{from: T.in, processors: [http: {{url: '{}', retries: 10, retry_period: 5ms}}], to: T.out}}",
        service.url
    )
}

/// Sends the ids `0..record_count`, each with the key `id % key_count`.
fn send_keyed(job: &Job, record_count: u64, key_count: u64) {
    let lines: String = (0..record_count).map(|id| format!("{{\"id\":{id},\"key\":{}}}\n", id % key_count)).collect();
    job.spawn("send", &["T.in", "--key", "key"], lines).wait().expect(0);
}

fn the_calls_of_each_key_are_in_order_while_some_fail(log: Log) {
    let (calls, random) = (Arc::new(Mutex::new(Vec::new())), Mutex::new(Random(11)));
    let service = Service::echo({
        let calls = Arc::clone(&calls);
        move |body| {
            calls.lock().unwrap().push(parse_id(body));
            if random.lock().unwrap().below(20) == 0 { 503 } else { 200 }
        }
    });
    let job = Job::new(log, &build_topology(&service, "partitions: 3"));
    send_keyed(&job, 1000, 20);
    assert_eq!(job.drain().counts("call"), [1000, 0, 0]);

    let calls = calls.lock().unwrap().clone();
    assert!(calls.len() > 1000, "no call was retried");
    let outputs = job.read("out").iter().map(|record| parse_id(record.text())).collect();
    for ids in [calls, outputs] {
        let mut by_key = BTreeMap::<u64, Vec<u64>>::new();
        ids.into_iter().for_each(|id| by_key.entry(id % 20).or_default().push(id));
        for (key, mut ids) in by_key {
            ids.dedup();
            assert_eq!(ids, (key..1000).step_by(20).collect::<Vec<_>>(), "key {key}");
        }
    }
}

/// Returns a service that answers the record with id 0 only after the one with `unblocking_id` has arrived.
fn start_blocking_service(unblocking_id: u64) -> Service {
    let has_arrived = AtomicBool::new(false);
    Service::echo(move |body| {
        has_arrived.fetch_or(parse_id(body) == unblocking_id, SeqCst);
        wait_until("the unblocking call", || parse_id(body) != 0 || has_arrived.load(SeqCst));
        200
    })
}

#[test]
fn a_slow_call_delays_no_other_key() {
    let job = Job::new(Log::Embedded, &build_topology(&start_blocking_service(99), "partitions: 1"));
    send_keyed(&job, 100, 2);
    assert_eq!(job.drain().counts("call"), [100, 0, 0]);
    assert_eq!(numbers(&job.read("out"), "id"), (0..100).collect::<Vec<_>>());
}

#[test]
fn events_of_one_key_run_concurrently() {
    let job = Job::new(Log::Embedded, &build_topology(&start_blocking_service(9), "partitions: 1, semantics: events"));
    send_keyed(&job, 10, 1);
    assert_eq!(job.drain().counts("call"), [10, 0, 0]);
}

#[test]
fn a_clean_stop_repeats_no_call_of_a_record_behind_a_busy_key() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let service = Service::echo({
        let calls = Arc::clone(&calls);
        move |body| {
            calls.lock().unwrap().push(parse_id(body));
            // The first record is still running when the node is told to stop.
            std::thread::sleep(Duration::from_secs(if parse_id(body) == 0 { 2 } else { 0 }));
            200
        }
    });
    let job = Job::new(Log::Embedded, &build_topology(&service, "partitions: 1"));
    let lines: String = (0..20).map(|id| format!("{{\"id\":{id},\"key\":{}}}\n", id.max(2))).collect();
    job.spawn("send", &["T.in", "--key", "key"], lines).wait().expect(0);
    let node = job.start(&[]);
    wait_until("the last record's call", || calls.lock().unwrap().contains(&19));
    node.terminate().expect(0);
    assert_eq!(numbers(&job.read("out"), "id"), (0..20).collect::<Vec<_>>());
}

#[test]
fn a_replay_is_not_delayed_until_the_end_of_a_backlog() {
    let build_topology = |step| {
        format!(
            "streams: {{T.idle: {{partitions: 1}}, T.in: {{partitions: 1}}}}\nstages:\n  s: {{from: [T.idle, T.in], processors: [{step}], to: T.out}}"
        )
    };
    let job = Job::new(Log::Embedded, &build_topology("fail: {message: invalid}"));
    job.spawn("send", &["T.in", "--key", "id"], good(100_000)).wait().expect(0);
    job.drain();
    job.faults("replay", &["--all"]);
    // More keys follow than the task can index.
    let lines: String = (0..90_000).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    job.spawn("send", &["T.in", "--key", "id"], lines).wait().expect(0);
    job.rewrite(&build_topology("noop: {}"));
    assert_eq!(job.drain().counts("s"), [90_001, 0, 0]);
}

on_both_logs!(the_calls_of_each_key_are_in_order_while_some_fail);
