//! `schema_registry_decode` and `schema_registry_encode` in a running stage.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use serde_json::json;

use crate::harness::registry::add_prefix;
use crate::harness::*;

#[test]
fn registry_outage_faults_no_record_while_cached_schemas_pass_the_step() {
    let (is_available, failed_request_count) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicU64::new(0)));
    let registry = Service::respond({
        let (is_available, failed_request_count) = (Arc::clone(&is_available), Arc::clone(&failed_request_count));
        move |_| {
            if is_available.load(SeqCst) {
                return (200, json!({"schema": "\"long\""}).to_string());
            }
            failed_request_count.fetch_add(1, SeqCst);
            (503, String::new())
        }
    });
    let step = format!("schema_registry_decode: {{url: '{}'}}", registry.url);
    let job =
        Job::new(Log::Kafka, &format!("stages:\n  decode: {{from: T.in, processors: [{{{step}}}], to: T.out}}\n"));
    job.kafka().create("in", 2, &[]);
    // Each schema id has a partition of its own, and each record a key of its own.
    let produce = |schema_id: u32, count: u32| {
        let create_record = |key: u32| Record {
            partition: schema_id as i32 - 1,
            ..Record::of(add_prefix(schema_id, &[14])).with_key(key.to_string())
        };
        job.kafka().produce("in", &(0..count).map(create_record).collect::<Vec<_>>());
    };
    let node = job.start(&[]);
    produce(1, 1);
    node.await_settled("decode", 1);

    is_available.store(false, SeqCst);
    produce(2, 200);
    for round in 1..=4 {
        let previous_count = failed_request_count.load(SeqCst);
        produce(1, 1);
        node.await_settled("decode", 1 + round);
        wait_until("another failed request", || failed_request_count.load(SeqCst) > previous_count);
    }
    node.await_state("decode", "waiting");

    is_available.store(true, SeqCst);
    node.await_settled("decode", 205);
    assert_eq!(texts(&job.read("out")), ["7"; 205]);
    assert_eq!(job.read("!decode"), []);
}
