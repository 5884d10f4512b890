//! Records that fit their topic only because they are compressed.

use catchment_envelope::Original;

use crate::harness::*;

const FAIL: &str = "fail: {message: busy, transient: true}";

fn format_stage(step: &str) -> String {
    format!("stages:\n  s: {{from: T.in, processors: [{step}], to: T.out, breaker: false, retry: {{delays: [10ms]}}}}")
}

/// JSON of 1.2 MB and of 3 MB, and 3 MB of other text. The last two repeat at a distance that lz4 cannot use.
fn create_values() -> [String; 3] {
    let text = Random(1).letters(200_000).repeat(15);
    [format!(r#"{{"text":"{}"}}"#, "x".repeat(1_200_000)), format!(r#"{{"text":"{text}"}}"#), text]
}

fn check_fault_retry_and_replay(existing_topics: &[&str]) {
    let (job, values) = (Job::new(Log::Kafka, &format_stage(FAIL)), create_values());
    existing_topics.iter().for_each(|topic| job.kafka().create(topic, 1, &[("retention.ms", "-1")]));
    job.kafka().produce_compressed("in", "zstd", &values.each_ref().map(Record::of));
    let node = job.start(&[]);
    node.await_settled("s", 3);
    node.terminate().expect(0);
    for (fault, value) in job.read_exactly::<3>("!s").iter().zip(&values) {
        assert_eq!(fault.fault().envelope.attempt, 2);
        assert!(fault.original() == value.as_bytes());
    }

    job.kafka().delete_before("in", 3);
    job.rewrite(&format_stage("mapping: root = content()"));
    assert_eq!(job.faults("replay", &["--all", "--dry-run"])[0]["passed"], 3);
    job.faults("replay", &["--all"]);
    assert_eq!(job.drain().counts("s"), [3, 0, 0]);
    assert!(texts(&job.read("out")) == values);
    assert_eq!(job.states(&[]), [0, 3, 0]);
}

#[test]
fn a_compressed_input_is_faulted_whole_retried_and_replayed() {
    check_fault_retry_and_replay(&["in"]);
}

#[test]
fn a_compressed_input_fits_other_topics_with_the_same_limit() {
    check_fault_retry_and_replay(&["in", "out", "s.faults", "s.retry.1", "s.replay"]);
}

#[test]
fn a_topic_that_decompresses_batches_gets_a_reference_and_blocks_nothing() {
    let (job, [_, large, _]) = (Job::new(Log::Kafka, DOUBLE), create_values());
    job.kafka().create("in", 1, &[]);
    for topic in ["double.faults", "double.replay"] {
        job.kafka().create(topic, 1, &[("compression.type", "uncompressed"), ("retention.ms", "-1")]);
    }
    job.kafka().produce_compressed("in", "zstd", &[good(1), large, bad(2), good(3)].map(Record::of));
    assert_eq!(job.drain().counts("double"), [2, 0, 2]);
    let [large, small] = job.read_exactly("!double");
    assert!(matches!(large.fault().original, Original::Reference(_)));
    assert_eq!(small.original(), bad(2).as_bytes());

    job.spawn("faults replay", &["--all"], "").wait();
    assert_eq!(job.states(&[]), [1, 1, 0]);
}

#[test]
fn a_dry_run_refuses_what_the_replay_topic_cannot_hold() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[("max.message.bytes", "2000000")]);
    job.kafka().create("double.replay", 1, &[("retention.ms", "-1")]);
    job.kafka().produce("in", &[Record::of(Random(1).bytes(1_100_000))]);
    job.drain();
    let report = job.spawn("faults replay", &["--all", "--dry-run"], "").wait();
    assert_has(&report.stdout, &["over the replay topic's max.message.bytes"]);
}
