//! A broker's produce quota under a backlog.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

/// A broker allows a burst of ten times this.
const QUOTA_BYTES_PER_SECOND: f64 = 200_000.0;
const RECORD_COUNT: u64 = 2_000;

/// Rewrites the job with a `client.id` that has the quota. rdkafka has no call for it, so this sends AlterClientQuotas v0.
fn apply_quota(job: &Job, stages: &str) {
    job.rewrite(&format!("kafka: {{brokers: ['{}'], properties: {{client.id: T.client}}}}{stages}", bootstrap()));
    let encode = |text: &str| [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat();
    let one_item = || 1i32.to_be_bytes().to_vec();
    let request = [
        [vec![0, 49, 0, 0, 0, 0, 0, 0], encode("test"), one_item()].concat(),
        [one_item(), encode("client-id"), encode(&job.expand("T.client"))].concat(),
        [one_item(), encode("producer_byte_rate"), QUOTA_BYTES_PER_SECOND.to_be_bytes().to_vec(), vec![0, 0]].concat(),
    ]
    .concat();
    let mut socket = TcpStream::connect(bootstrap()).unwrap();
    socket.write_all(&[&(request.len() as i32).to_be_bytes(), &*request].concat()).unwrap();
    // The length, the correlation id, the throttle time, the number of results, and the first error code.
    let mut response = [0; 18];
    socket.read_exact(&mut response).unwrap();
    assert_eq!(response[16..], [0, 0]);
}

/// Twice the burst, in values that hardly compress.
fn create_values() -> Vec<String> {
    (0..RECORD_COUNT).map(|id| format!(r#"{{"id":{id},"n":1,"text":"{}"}}"#, Random(id).letters(2_000))).collect()
}

#[test]
fn a_stage_slows_down_to_the_quota_and_no_transaction_times_out() {
    let job = Job::new(Log::Kafka, "");
    apply_quota(&job, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.kafka().create("out", 6, &[]);
    let records = (0..).zip(create_values()).map(|(id, value): (u64, _)| Record::of(value).with_key(id.to_string()));
    job.kafka().produce("in", &records.collect::<Vec<_>>());
    let node = job.start(&[]);
    node.await_settled("double", RECORD_COUNT);

    job.wait_for_status("a heartbeat with the throttle time", |status| !status["nodes"][0]["throttle_ms"].is_null());
    assert_has(&job.spawn("status", &[], "").wait().expect(0).stdout, &["throttled for", "ms by a quota"]);
    assert_eq!(node.metric("catchment_commits_total", &[("result", "failed")]), Some(0.0));
    assert_eq!(numbers(&job.read("out"), "id"), Vec::from_iter(0..RECORD_COUNT));
    assert_eq!(job.read("!double"), []);
}

#[test]
fn a_replay_slows_down_to_the_quota() {
    let job = Job::new(Log::Kafka, &DOUBLE.replace("this.n", "this.text"));
    job.kafka().create("in", 6, &[]);
    let records = (0..).zip(create_values()).map(|(id, value)| Record { partition: id % 6, ..Record::of(value) });
    job.kafka().produce("in", &records.collect::<Vec<_>>());
    job.drain();
    apply_quota(&job, DOUBLE);
    job.faults("replay", &["--all"]);
    assert_eq!(job.read("double.replay").len() as u64, RECORD_COUNT);
    assert_eq!(job.states(&[]), [0, RECORD_COUNT, 0]);
}
