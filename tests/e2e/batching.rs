//! Batched `http` calls under the circuit breaker, and the order of each key.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::harness::*;

/// The ids in each request, with the status of its response.
type RequestLog = Arc<Mutex<Vec<(Vec<u64>, u16)>>>;

/// `get_status` takes the ids in a request, and the number of records that have been accepted.
fn start_service(get_status: impl Fn(&[u64], usize) -> u16 + Send + Sync + 'static) -> (Service, RequestLog) {
    let requests = RequestLog::default();
    let service = Service::echo({
        let requests = Arc::clone(&requests);
        move |body| {
            let records: Vec<Value> = serde_json::from_str(body).unwrap();
            let ids: Vec<_> = records.iter().map(|record| record["id"].as_u64().unwrap()).collect();
            let mut requests = requests.lock().unwrap();
            let status = get_status(&ids, list_accepted_ids(&requests).len());
            requests.push((ids, status));
            status
        }
    });
    (service, requests)
}

fn list_accepted_ids(requests: &[(Vec<u64>, u16)]) -> Vec<u64> {
    requests.iter().filter(|(_, status)| *status == 200).flat_map(|(ids, _)| ids.clone()).collect()
}

/// A job whose input has the ids below `record_count`, each with the key `id % key_count`.
fn create_job(log: Log, service: &Service, batching: &str, record_count: u64, key_count: u64) -> Job {
    let step = format!("http: {{url: '{}', retries: 0, timeout: 60s, batching: {{{batching}}}}}", service.url);
    let job = Job::new(
        log,
        &format!(
            "streams: {{T.in: {{partitions: 1}}}}\nstages: {{call: {{from: T.in, processors: [{step}], to: T.out}}}}"
        ),
    );
    let lines: String = (0..record_count).map(|id| format!("{{\"id\":{id},\"key\":{}}}\n", id % key_count)).collect();
    job.spawn("send", &["T.in", "--key", "key"], lines).wait().expect(0);
    job
}

#[test]
fn a_batch_fills_beyond_the_default_limit_of_running_records() {
    let (service, requests) = start_service(|_, _| 200);
    let job = create_job(Log::Embedded, &service, "count: 1000, period: 1h", 3000, 3000);
    assert_eq!(job.drain().counts("call"), [3000, 0, 0]);
    assert_eq!(requests.lock().unwrap().iter().map(|(ids, _)| ids.len()).collect::<Vec<_>>(), [1000; 3]);
}

#[test]
fn a_batch_does_not_wait_for_its_period_while_a_key_has_a_backlog() {
    let (service, _) = start_service(|_, _| 200);
    create_job(Log::Embedded, &service, "period: 1h", 5, 1).start(&[]).await_settled("call", 4);
}

#[test]
fn only_bad_records_are_faulted_through_an_outage_and_each_key_keeps_its_order() {
    const KEY_COUNT: u64 = 150;
    let get_failure = |id: &u64| [(20, 422), (21, 422), (1700, 422), (1300, 500)].into_iter().find(|it| it.0 == *id);
    let is_restored = Arc::new(AtomicBool::new(false));
    let (service, requests) = start_service({
        let is_restored = Arc::clone(&is_restored);
        move |ids, accepted_count| match ids.iter().find_map(get_failure) {
            _ if accepted_count >= 500 && !is_restored.load(SeqCst) => 503,
            Some((_, status)) => status,
            None => 200,
        }
    });
    let job = create_job(Log::Kafka, &service, "count: 50", 3000, KEY_COUNT);
    let node = job.start(&[]);
    node.await_state("call", "waiting");
    is_restored.store(true, SeqCst);
    node.await_settled("call", 3000);
    assert_eq!(numbers(&job.read("!call"), "id"), [20, 21, 1300, 1700]);

    let group_by_key = |ids: Vec<u64>| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        ids.into_iter().for_each(|id| groups.entry(id % KEY_COUNT).or_default().push(id));
        groups
    };
    let requests = requests.lock().unwrap();
    let expected_ids = (0..3000).filter(|id| get_failure(id).is_none()).collect();
    assert_eq!(group_by_key(list_accepted_ids(&requests)), group_by_key(expected_ids));
    assert!(requests.contains(&(vec![1300], 500)));
}

#[test]
fn an_outage_that_begins_while_a_failed_batch_is_retried_faults_no_valid_record() {
    let is_restored = Arc::new(AtomicBool::new(false));
    let (service, requests) = start_service({
        let is_restored = Arc::clone(&is_restored);
        move |ids, accepted_count| match ids.contains(&4) {
            _ if accepted_count > 0 && !is_restored.load(SeqCst) => 503,
            true => 500,
            false => 200,
        }
    });
    let job = create_job(Log::Embedded, &service, "count: 8, period: 1h", 8, 8);
    let node = job.start(&[]);
    let has_failed_alone = |id| requests.lock().unwrap().contains(&(vec![id], 503));
    wait_until("each remaining record to fail alone", || (1..8).all(has_failed_alone));
    is_restored.store(true, SeqCst);
    node.await_settled("call", 8);
    assert_eq!(numbers(&job.read("!call"), "id"), [4]);
}

#[test]
fn a_bad_record_is_found_at_the_end_of_the_input() {
    for (record_count, bad_ids) in [(2, vec![1]), (8, vec![7]), (8, vec![2, 3, 6])] {
        let (service, _) = start_service({
            let bad_ids = bad_ids.clone();
            move |ids, _| if ids.iter().any(|id| bad_ids.contains(id)) { 500 } else { 200 }
        });
        let batching = format!("count: {record_count}, period: 1h");
        let job = create_job(Log::Embedded, &service, &batching, record_count, record_count);
        let node = job.start(&[]);
        node.await_settled("call", record_count);
        assert_eq!(numbers(&job.read("!call"), "id"), bad_ids);
    }
}

#[test]
fn a_bad_record_does_not_fail_every_probe_of_another_partition() {
    let (service, _) = start_service(|ids, _| if ids.contains(&0) { 500 } else { 200 });
    let step =
        format!("http: {{url: '{}', retries: 0, timeout: 60s, batching: {{count: 2, period: 1h}}}}", service.url);
    let job =
        Job::new(Log::Embedded, &format!("stages: {{call: {{from: [T.a, T.b], processors: [{step}], to: T.out}}}}"));
    job.send("a", [good(0)]);
    job.send("b", [good(1)]);
    let node = job.start(&[]);
    node.await_settled("call", 2);
    assert_eq!(numbers(&job.read("!call"), "id"), [0]);
}

#[test]
fn an_outage_of_the_oauth_provider_faults_no_record() {
    let is_restored = Arc::new(AtomicBool::new(false));
    let provider = Service::respond({
        let is_restored = Arc::clone(&is_restored);
        move |_| {
            if is_restored.load(SeqCst) { (200, r#"{"access_token":"abcdef"}"#.into()) } else { (503, String::new()) }
        }
    });
    let steps: String =
        blocks("docs/security.md", "yaml http-oauth")[0].lines().map(|it| format!("      {it}\n")).collect();
    let mut job =
        Job::new(Log::Embedded, &format!("stages:\n  call:\n    from: T.in\n    to: T.out\n    processors:\n{steps}"));
    job.environment =
        vec![("API_URL", Service::echo(|_| 200).url), ("TOKEN_URL", provider.url), ("CLIENT_SECRET", "horse".into())];
    job.send("in", (0..20).map(good));
    let node = job.start(&[]);
    wait_until("the outage to be reported", || node.get("/healthz").1.contains("cannot get a token from"));
    is_restored.store(true, SeqCst);
    node.await_settled("call", 20);
    assert_eq!((job.read("out").len(), job.read("!call")), (20, vec![]));
}
