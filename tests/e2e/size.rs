//! Records near a topic's size limit.

use catchment_envelope::Original;
use sha2::{Digest, Sha256};

use crate::harness::*;

const MIB: usize = 1 << 20;
const ONE_MIB: [(&str, &str); 1] = [("max.message.bytes", "1048576")];

fn huge_junk() -> [Vec<u8>; 2] {
    [800 << 10, MIB - 200].map(|length| Random(1).bytes(length))
}

#[test]
fn a_value_that_cannot_fit_its_fault_topic_becomes_a_reference() {
    let (job, junk) = (Job::new(Log::Kafka, DOUBLE), huge_junk());
    for topic in ["in", "out", "double.faults"] {
        job.kafka().create(topic, 1, &ONE_MIB);
    }
    job.kafka().produce("in", &[Record::of(&junk[0]), Record::of(&junk[1]), Record::of(good(1))]);
    job.drain();

    assert_eq!(numbers(&job.read("out"), "id"), [1]);
    let source = job.read("in");
    let [smaller, larger] = job.read_exactly("!double");
    assert!(smaller.original() == junk[0], "compression undoes the growth from base64");
    let fault = larger.fault();
    let Original::Reference(reference) = fault.original else { panic!("the fault is no reference") };
    assert_eq!(reference.sha256, Sha256::digest(&junk[1]).iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    assert!(reference.verify(source[fault.envelope.source.offset as usize].value.as_ref().unwrap()));
}

#[test]
fn the_fault_topic_that_we_make_holds_the_largest_input_whole() {
    let (job, junk) = (Job::new(Log::Kafka, &format!("{DOUBLE}{COLLECT}")), huge_junk());
    job.kafka().create("in", 1, &ONE_MIB);
    job.kafka().produce("in", &junk.each_ref().map(Record::of));
    assert_eq!(job.drain().counts("errors"), [2, 0, 0]);
    assert!(job.read_exactly::<2>("!double").each_ref().map(Record::original) == junk);
}

#[test]
fn an_output_that_grows_past_its_topics_limit_faults_its_input() {
    let job = Job::new(Log::Kafka, &DOUBLE.replace("this.n * 2", "this.text + this.text"));
    job.kafka().create("in", 1, &ONE_MIB);
    job.kafka().create("out", 1, &ONE_MIB);
    let values = [10, 400 << 10, 10].map(|length| format!(r#"{{"text":"{}"}}"#, Random(2).letters(length)));
    job.kafka().produce("in", &values.each_ref().map(Record::of));
    job.drain();

    job.read_exactly::<2>("out");
    let [record] = job.read_exactly("!double");
    assert!(record.original() == values[1].as_bytes());
    let envelope = record.fault().envelope;
    assert_eq!(envelope.kind, "too_large");
    let sizes: Vec<usize> = envelope.what.split([' ', ',']).filter_map(|word| word.parse().ok()).collect();
    assert!(matches!(sizes[..], [size, MIB] if (1200 << 10..1201 << 10).contains(&size)), "{}", envelope.what);
}

#[test]
fn a_failing_value_reaches_no_log_line_and_no_metric() {
    let stages = "
stages:
  double: {from: T.in, processors: [{mutation: root.twice = this.n * 2}], to: T.out}
  parse: {from: T.in, processors: [{mutation: root.n = this.n.number()}], to: T.out, on_error: log}
  halt: {from: T.in, processors: [{mutation: root.n = this.n.number()}], to: T.out, on_error: stop}
  quote: {from: T.in, processors: [{mutation: root = throw(this.tail)}], to: T.out}
";
    let job = Job::new(Log::Kafka, stages);
    let value = format!(r#"{{"n":"MARKER{0}","tail":"{0}"}}"#, "東".repeat((250 << 10) / 3));
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[Record::of(&value), Record::of("MARKER is not JSON")]);
    let node = job.start(&[]);
    ["double", "parse", "quote"].iter().for_each(|stage| node.await_settled(stage, 2));
    node.await_state("halt", "stopped");

    let shown = [node.get("/metrics").1, node.get("/healthz").1, node.terminate().stderr].concat();
    assert!(!shown.contains("MARKER"), "{shown:.4000}");
    for record in job.read_exactly::<2>("!double") {
        assert!(!record.fault().envelope.what.contains("MARKER"));
    }
    let [record, _] = job.read_exactly("!quote");
    let what = record.fault().envelope.what;
    assert!(what.len() <= 1024 && what.ends_with("東…"), "{what}");
    assert!(record.original() == value.as_bytes());
}
