//! The circuit breaker with denied access, `Retry-After` and cache hits.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::harness::*;

fn format_stage(service: &Service, keys: &str) -> String {
    format!("stages:\n  call: {{from: T.in, processors: [http: {{url: '{}'}}], to: T.out, {keys}}}", service.url)
}

#[test]
fn revoked_credentials_are_an_outage() {
    let is_revoked = Arc::new(AtomicBool::new(true));
    let service = Service::echo({
        let is_revoked = Arc::clone(&is_revoked);
        move |_| if is_revoked.load(SeqCst) { 401 } else { 200 }
    });
    let job = Job::new(Log::Kafka, &format!("streams: {{T.in: {{partitions: 1}}}}\n{}", format_stage(&service, "")));
    job.send("in", (0..50).map(good));
    let node = job.start(&[]);
    node.await_state("call", "waiting");
    assert_has(&node.get("/healthz").1, &["401 Unauthorized"]);
    is_revoked.store(false, SeqCst);
    node.await_settled("call", 50);
    assert_eq!((numbers(&job.read("out"), "id"), job.read("!call")), ((0..50).collect(), vec![]));
}

#[test]
fn a_denied_record_among_good_ones_is_a_fault_with_no_retry_topic() {
    let service =
        Service::echo(|body| [(bad(0), 401), (bad(1), 403)].iter().find(|it| it.0 == body).map_or(200, |it| it.1));
    let job = Job::new(Log::Embedded, &format_stage(&service, "retry: {delays: [1h]}"));
    job.send("in", (0..2).map(bad).chain((2..200).map(good)));
    let run = job.try_drain(&[]).expect(0);
    assert_eq!(Summary::of(&run).counts("call"), [198, 0, 2]);
    assert!(!run.stderr.contains(r#""n":"x""#), "a response may quote the record: {}", run.stderr);
}

#[test]
fn the_breaker_waits_for_retry_after() {
    let call_times = Arc::new(Mutex::new(Vec::new()));
    let service = Service::respond_with_headers({
        let call_times = Arc::clone(&call_times);
        move |body| {
            let mut call_times = call_times.lock().unwrap();
            call_times.push(Instant::now());
            (if call_times.len() == 1 { 503 } else { 200 }, "retry-after: 2\r\n", body.to_owned())
        }
    });
    let job = Job::new(Log::Embedded, &format_stage(&service, "").replace("{url", "{retries: 0, url"));
    job.send("in", [good(0)]);
    assert_eq!(job.drain().counts("call"), [1, 0, 0]);
    let call_times = call_times.lock().unwrap();
    assert!(call_times[1] - call_times[0] > Duration::from_millis(1500));
}

#[test]
fn an_evicted_cache_hit_makes_no_call_after_a_newer_record_of_its_key() {
    const TTL: Duration = Duration::from_secs(1);
    let lookups = Arc::new(Mutex::new(Vec::new()));
    let cached_service = Service::echo({
        let lookups = Arc::clone(&lookups);
        move |body| (lookups.lock().unwrap().push(body.to_owned()), 200).1
    });
    // The held record is faulted only after this response, by which time the cache entry has expired.
    let failing_service = Service::echo(|body| if body == "evidence" { (std::thread::sleep(TTL), 200).1 } else { 500 });
    let job = Job::new(
        Log::Kafka,
        &format!(
            "
cache_resources: [{{label: lookups, memory: {{default_ttl: {TTL:?}}}}}]
stages:
  call:
    from: T.in
    to: T.out
    processors:
      - switch:
          - check: '[\"held\", \"evidence\"].contains(content().string())'
            processors: [http: {{url: '{}', retries: 0}}]
          - check: content() != \"bypass\"
            processors: [cached: {{cache: lookups, key: '${{! content().slice(0, 1) }}', processors: [http: {{url: '{}'}}]}}]
",
            failing_service.url, cached_service.url
        ),
    );
    job.kafka().create("in", 1, &[]);
    let mut records = vec![Record::of("a-fill").with_key("k"), Record::of("held"), Record::of("a-hit").with_key("k")];
    // More than the in-flight buffer holds.
    records.extend((0..10_000).map(|_| Record::of("bypass")));
    records.extend([Record::of("b-newer").with_key("k"), Record::of("evidence")]);
    job.kafka().produce("in", &records);
    assert_eq!(job.drain().counts("call"), [10_004, 0, 1]);
    assert_eq!(*lookups.lock().unwrap(), ["a-fill", "b-newer"]);
}
