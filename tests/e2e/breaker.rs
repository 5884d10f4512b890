//! Transient failures: the breaker tells an outage from a bad record, and retry topics give a bad one more tries.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::harness::*;

fn calling(service: &Service, keys: &str) -> String {
    format!(
        "stages:\n  call: {{from: T.in, processors: [{{http: {{url: '{}', retries: 0}}}}], to: T.out, {keys}}}\n",
        service.url
    )
}

fn refusing_bad_records() -> Service {
    Service::echo(|body| if body.contains("\"x\"") { 503 } else { 200 })
}

fn ids(job: &Job, stream: &str) -> Vec<u64> {
    job.read(stream).iter().map(|record| record.json()["id"].as_u64().unwrap()).collect()
}

#[test]
fn a_record_that_always_fails_transiently_is_faulted_after_its_retries() {
    let job = Job::new(Log::Kafka, &calling(&refusing_bad_records(), "retry: {delays: [100ms, 300ms]}"));
    job.kafka().create("in", 6, &[]);
    let record =
        |id: u64| Record { partition: (id % 6) as i32, ..Record::of(if id / 6 == 4 { bad(id) } else { good(id) }) };
    job.kafka().produce("in", &(0..60).map(|id| record(id).with_header("t", Some(b"1"))).collect::<Vec<_>>());
    // Good records keep coming, since a bad one that no passing call follows looks the same as an outage.
    let (node, mut record_count) = (job.start(&[]), 60);
    wait_until("the bad records to be faulted", || {
        job.kafka().produce("in", &[record(record_count)]);
        record_count += 1;
        node.metric("catchment_records_total", &[("outcome", "faulted")]) == Some(6.0)
    });
    node.await_settled("call", record_count);
    assert_eq!(node.metric("catchment_retries_total", &[]), Some(12.0));
    assert_eq!(job.read("out").len() as u64, record_count - 6);

    let faults = job.read_exactly::<6>("!call");
    for fault in &faults {
        let (id, error) = (fault.json()["id"].as_u64().unwrap(), &fault.json()["_error"]);
        assert_eq!((&error["attempt"], &error["source"]["topic"]), (&3.into(), &job.expand("T.in").into()));
        assert_eq!((&error["source"]["partition"], &error["source"]["offset"]), (&(id % 6).into(), &4.into()));
        assert_eq!(
            (fault.original(), &fault.headers),
            (bad(id).into_bytes(), &record(id).with_header("t", Some(b"1")).headers)
        );
    }
}

/// The service goes down in the middle of a batch, and stays down for `outage`.
fn outlast(log: Log, total: u64, outage: Duration) {
    let (is_back, calls) = (Arc::new(AtomicBool::new(false)), AtomicU64::new(0));
    let service = Service::echo({
        let is_back = Arc::clone(&is_back);
        move |_| if calls.fetch_add(1, SeqCst) < 300 || is_back.load(SeqCst) { 200 } else { 503 }
    });
    let job = Job::new(
        log,
        &format!("streams: {{T.in: {{partitions: 1}}}}\n{}", calling(&service, "retry: {delays: [1ms]}")),
    );
    job.send("in", (0..total).map(good));
    let node = job.start(&[]);
    node.await_state("call", "waiting");
    let began = Instant::now();
    wait_until("the outage to have lasted", || {
        assert_has(&node.get("/healthz").1, &["call waiting: no record gets past stages.call.processors.0"]);
        began.elapsed() >= outage
    });
    is_back.store(true, SeqCst);
    (1..=100).for_each(|percent| node.await_settled("call", total * percent / 100));
    node.await_state("call", "running");
    assert_eq!((ids(&job, "out"), job.read("!call")), ((0..total).collect(), vec![]));
    assert_eq!(node.metric("catchment_retries_total", &[]), Some(0.0));
}

#[test]
fn an_outage_of_a_minute_makes_no_faults() {
    outlast(Log::Kafka, 100_000, Duration::from_secs(60));
}

#[test]
fn an_outage_on_the_embedded_log_makes_no_faults() {
    outlast(Log::Embedded, 2_000, Duration::from_secs(1));
}

fn a_run_of_bad_records_holds_up_no_good_one(log: Log) {
    let job = Job::new(log, &calling(&refusing_bad_records(), ""));
    job.send("in", (0..300).map(bad).chain((300..310).map(good)));
    assert_eq!(job.drain().counts("call"), [10, 0, 300]);
    assert_eq!(ids(&job, "out"), (300..310).collect::<Vec<_>>());
}

#[test]
fn records_that_skip_the_step_do_not_vouch_for_it() {
    let service = Service::echo(|_| 503);
    let switch = format!(
        "[{{switch: [{{check: this.id % 2 == 1, processors: [{{http: {{url: '{}', retries: 0}}}}]}}]}}]",
        service.url
    );
    let job = Job::new(Log::Embedded, &format!("stages:\n  call: {{from: T.in, processors: {switch}, to: T.out}}"));
    job.send("in", (0..20).map(good));
    let run = job.try_drain(&["--patience", "1"]).expect(1);
    assert_has(&run.stderr, &["has waited for over 1 s: no record gets past"]);
    assert_eq!((ids(&job, "out"), job.read("!call")), (vec![0], vec![]));
}

#[test]
fn without_the_breaker_a_transient_failure_is_a_fault_at_once() {
    let job = Job::new(Log::Embedded, &calling(&Service::echo(|_| 503), "breaker: false"));
    job.send("in", (0..5).map(good));
    assert_eq!(job.drain().counts("call"), [0, 0, 5]);
}

/// Returns a service that answers with `get_status`, and the ids of the records that it was called with.
fn start_recording_service(
    get_status: impl Fn(u64, &[u64]) -> u16 + Send + Sync + 'static,
) -> (Service, Arc<Mutex<Vec<u64>>>) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let service = Service::echo({
        let calls = Arc::clone(&calls);
        move |body| {
            let (id, mut calls) = (
                serde_json::from_str::<serde_json::Value>(body).unwrap()["id"].as_u64().unwrap(),
                calls.lock().unwrap(),
            );
            calls.push(id);
            get_status(id, &calls)
        }
    });
    (service, calls)
}

fn count_calls(calls: &[u64], id: u64) -> usize {
    calls.iter().filter(|called_id| **called_id == id).count()
}

#[test]
fn each_failed_execution_of_a_held_record_is_undone_and_no_other_is() {
    let (flaky, _) = start_recording_service(|id, calls| if id == 1 && count_calls(calls, 1) <= 3 { 503 } else { 200 });
    let [(reserve, reserved), (release, released)] = [(); 2].map(|()| start_recording_service(|_, _| 200));
    let call = |service: &Service| format!("http: {{url: '{}', retries: 0}}", service.url);
    let delay = "{sleep: {duration: '${! this.id * 500 }ms'}}";
    let steps = format!("[{{{}, undo: [{{{}}}]}}, {delay}, {{{}}}]", call(&reserve), call(&release), call(&flaky));
    let job = Job::new(Log::Embedded, &format!("stages:\n  call: {{from: T.in, processors: {steps}, to: T.out}}"));
    job.send("in", [good(0), good(1)]);
    assert_eq!(job.drain().counts("call"), [2, 0, 0]);
    let reserved = reserved.lock().unwrap();
    assert_eq!((count_calls(&reserved, 0), count_calls(&reserved, 1)), (1, 4));
    assert_eq!(*released.lock().unwrap(), [1, 1, 1]);
}

fn a_bad_record_is_faulted_however_far_behind_the_next_call_is(log: Log) {
    let (service, calls) = start_recording_service(|id, _| if id == 0 { 500 } else { 200 });
    let call = format!("http: {{url: '{}', retries: 0}}", service.url);
    let switch = format!("switch: [{{check: this.id == 0 || this.id > 20000, processors: [{call}]}}]");
    let job = Job::new(
        log,
        &format!(
            "streams: {{T.in: {{partitions: 1}}}}\nstages:\n  call: {{from: T.in, processors: [{switch}], to: T.out}}"
        ),
    );
    job.send("in", (0..=20_100).map(good));
    assert_eq!(job.drain().counts("call"), [20_100, 0, 1]);
    assert_eq!((ids(&job, "out"), ids(&job, "!call")), ((1..=20_100).collect(), vec![0]));
    let calls = calls.lock().unwrap();
    assert!((20_001..=20_100).all(|id| count_calls(&calls, id) == 1), "{calls:?}");
}

fn a_lone_bad_record_is_named_and_can_be_skipped_and_no_success_is_sent_again(log: Log) {
    let (service, calls) = start_recording_service(|id, _| if id == 1 { 500 } else { 200 });
    let job = Job::new(log, &format!("streams: {{T.in: {{partitions: 1}}}}\n{}", calling(&service, "")));
    job.send("in", [good(0)]);
    let node = job.start(&[]);
    node.await_settled("call", 1);
    job.send("in", [good(1)]);
    node.await_state("call", "waiting");
    wait_until("several probes", || count_calls(&calls.lock().unwrap(), 1) >= 5);
    assert_has(
        &node.get("/healthz").1,
        &[if log == Log::Kafka { "offset 2" } else { "offset 1" }, &job.expand("T.in"), "resume"],
    );
    assert_eq!(job.read("!call"), []);

    wait_until("the skip to be accepted", || job.spawn("resume", &["call", "--skip"], "").wait().status == Some(0));
    node.await_settled("call", 2);
    assert_eq!((ids(&job, "out"), ids(&job, "!call")), (vec![0], vec![1]));
    assert_eq!(count_calls(&calls.lock().unwrap(), 0), 1);
}

#[test]
fn a_service_that_never_answers_makes_the_stage_wait_before_the_retries_are_used_up() {
    let call_count = Arc::new(AtomicU64::new(0));
    let service = Service::echo({
        let call_count = Arc::clone(&call_count);
        move |_| {
            call_count.fetch_add(1, SeqCst);
            loop {
                std::thread::park();
            }
        }
    });
    let call = format!("http: {{url: '{}', timeout: 3s}}", service.url);
    let job = Job::new(Log::Embedded, &format!("stages:\n  call: {{from: T.in, processors: [{call}], to: T.out}}"));
    job.send("in", [good(0)]);
    let node = job.start(&[]);
    wait_until("the first call", || call_count.load(SeqCst) > 0);
    wait_until("the cause", || {
        node.get("/healthz").1.contains("call waiting: no record gets past stages.call.processors.0")
    });
    assert!(call_count.load(SeqCst) <= 2, "{call_count:?} calls were made first");
}

const FAILING: &str =
    "processors: [{switch: [{check: this.n == \"x\", processors: [{fail: {message: busy, transient: true}}]}]}]";

fn a_waiting_retry_blocks_no_other_record_and_outlives_its_delay_in_the_file(log: Log) {
    let job = Job::new(
        log,
        &format!(
            "streams: {{T.in: {{partitions: 1}}}}\nstages:\n  s: {{from: T.in, {FAILING}, to: T.out, retry: {{delays: [1ms, 15s]}}}}"
        ),
    );
    job.send("in", [bad(0), good(1)]);
    let node = job.start(&[]);
    wait_until("the second retry", || node.metric("catchment_retries_total", &[]) == Some(2.0));
    job.send("in", [bad(2), good(3)]);
    wait_until("the other's second retry", || node.metric("catchment_retries_total", &[]) == Some(4.0));
    node.terminate().expect(0);
    assert_eq!(ids(&job, "out"), [1, 3]);

    assert_eq!(job.read("!s"), []);

    job.rewrite("stages:\n  s: {from: T.in, processors: [{mutation: root.from = @kafka_offset}], to: T.out}");
    assert_eq!(job.drain().counts("s"), [2, 0, 0]);
    assert_eq!(ids(&job, "out"), [1, 3, 0, 2]);
    let retried = &job.read("out")[2];
    assert_eq!((&retried.json()["from"], retried.headers.len()), (&0.into(), 0));
}

fn too_many_faults_pause_the_stage_until_it_is_resumed(log: Log) {
    let job = Job::new(log, &format!("{DOUBLE}    breaker: {{max_fault_ratio: 0.1, window: 100}}"));
    job.send("in", (0..95).map(good).chain((95..112).map(bad)).chain((112..120).map(good)));
    let node = job.start(&[]);
    node.await_state("double", "paused");
    // Five faults fall in the first window, and the eleventh of the second is one too many.
    assert_eq!((job.read("out").len(), job.read("!double").len()), (95, 16));
    job.spawn("resume", &["double"], "").wait().expect(0);
    node.await_settled("double", 120);
}

on_both_logs!(
    a_bad_record_is_faulted_however_far_behind_the_next_call_is,
    a_lone_bad_record_is_named_and_can_be_skipped_and_no_success_is_sent_again,
    a_run_of_bad_records_holds_up_no_good_one,
    a_waiting_retry_blocks_no_other_record_and_outlives_its_delay_in_the_file,
    too_many_faults_pause_the_stage_until_it_is_resumed,
);
