//! `topics`, `check --cluster`, and topics that others manage.

use serde_json::Value;

use crate::harness::*;

const RETRYING: &str = "
streams: {T.in: {partitions: 3, semantics: events}, T.out: {config: {cleanup.policy: compact}}}
stages:
  copy: {from: T.in, to: T.out, retry: {delays: [1s]}}
collectors:
  errors: {from: '!copy', to: T.errors}
";

fn listed_topics(job: &Job) -> Vec<Value> {
    let listing: Value =
        serde_json::from_str(&job.call(&["topics", "job.yaml", "--json"], "").expect(0).stdout).unwrap();
    listing["topics"].as_array().unwrap().clone()
}

fn short<'a>(job: &Job, topic: &'a Value) -> &'a str {
    &topic["name"].as_str().unwrap()[job.name.len() + 1..]
}

#[test]
fn run_makes_what_topics_lists() {
    let job = Job::new(Log::Kafka, RETRYING);
    job.drain();
    let topics = listed_topics(&job);
    assert_eq!(topics.len(), 9);
    for topic in topics.iter().filter(|topic| topic["purpose"] != "replay") {
        assert_eq!(topic["partitions"], job.kafka().partitions(short(&job, topic)), "{topic}");
        for (key, value) in topic["config"].as_object().unwrap() {
            assert_eq!(*value, job.kafka().setting(short(&job, topic), key), "{topic}");
        }
    }
    let text = job.call(&["topics", "job.yaml"], "").expect(0).stdout;
    assert_has(
        &text,
        &[&job.expand("Groups: T.copy, T.errors"), &job.expand("T. (prefixed)"), "Read, Write, Delete", "Create"],
    );
}

#[test]
fn without_create_topics_all_that_are_missing_are_named_at_once() {
    let job = Job::new(Log::Kafka, &format!("kafka: {{create_topics: false}}{DOUBLE}"));
    job.write("in.jsonl", good(1));
    let missing = job.expand("T.in, T.out, T.double.faults, T.control.");
    for (verb, arguments) in [("run", &[][..]), ("run", &["--input", "T.in=in.jsonl"]), ("check", &["--cluster"])] {
        assert_has(&job.spawn(verb, arguments, "").wait().expect(1).stderr, &[&missing, "`catchment topics`"]);
    }
    for topic in listed_topics(&job) {
        let config = topic["config"].as_object().unwrap().iter().map(|(key, it)| (key.as_str(), it.as_str().unwrap()));
        job.kafka().create(short(&job, &topic), 1, &config.collect::<Vec<_>>());
    }
    job.send("in", [good(1), bad(2)]);
    assert_eq!(job.drain().counts("double"), [1, 0, 1]);
}

#[test]
fn checking_the_cluster_shows_backlogs_and_bad_settings_and_makes_nothing() {
    let job = Job::new(
        Log::Kafka,
        &format!("streams: {{T.in: {{partitions: 4, semantics: events}}}}{DOUBLE}    retry: {{delays: [1s]}}"),
    );
    job.kafka().create("in", 2, &[]);
    job.kafka().create("out", 1, &[("cleanup.policy", "compact")]);
    job.kafka().produce("in", &[0, 1, 2].map(good).map(Record::of));
    let report = job.spawn("check", &["--cluster"], "").wait().expect(0).stdout;
    assert_has(
        &report,
        &["backlog of double is 3", "partitions=2, not 4", "retry delays", &job.expand("make T.double.faults")],
    );
    assert_eq!(job.kafka().partitions("control"), 0);

    job.kafka().create("double.faults", 1, &[("retention.ms", "1000")]);
    job.kafka().create("control", 1, &[]);
    assert_has(&job.spawn("check", &["--cluster"], "").wait().expect(1).stderr, &["would lose faults", "would forget"]);
}

#[test]
fn check_warns_offline_of_retry_delays_into_a_compacted_topic() {
    let warning = |topology| Job::new(Log::Embedded, topology).call(&["check", "job.yaml"], "").expect(0).stdout;
    assert_has(&warning(RETRYING), &["warning: stage \"copy\" has retry delays"]);
    assert!(!warning(&RETRYING.replace("compact", "delete")).contains("warning"));
}
