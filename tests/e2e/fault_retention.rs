//! `fault_retention` decides how long fault topics keep records.

use crate::harness::*;

const DAY_MS: i64 = 86_400_000;

fn format_topology(top_level: &str, stage_keys: &str) -> String {
    format!(
        "{top_level}\nstages:\n  first: {{from: T.in, processors: [fail: {{message: bad}}], to: T.mid, {stage_keys}}}\n  \
         second: {{from: T.mid, to: T.out}}\n"
    )
}

/// The days from the only fault's failure to its expiry.
fn get_retention_days(job: &Job) -> i64 {
    let group = job.faults("list", &[]).remove(0);
    let [first_ms, expiry_ms] = ["first_seen", "expires_at"]
        .map(|name| group[name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond());
    (expiry_ms - first_ms + DAY_MS / 2) / DAY_MS
}

fn an_existing_fault_topic_follows_the_file(log: Log) {
    let job = Job::new(log, &format_topology("fault_retention: 14d", ""));
    job.send("in", [good(0)]);
    job.drain();
    assert_eq!(get_retention_days(&job), 14);

    job.rewrite(&format_topology("fault_retention: 14d", "fault_retention: 3d"));
    let checked = job.spawn("check", &["--cluster"], "").wait().expect(0);
    assert_has(&(checked.stdout + &checked.stderr), &["to 259200000, which deletes the older faults"]);
    assert_eq!(get_retention_days(&job), 14);
    job.drain();
    wait_until("the topic has the new retention", || get_retention_days(&job) == 3);

    job.rewrite(&format_topology("", ""));
    job.drain();
    assert_eq!(get_retention_days(&job), 3);
}

on_both_logs!(an_existing_fault_topic_follows_the_file);

#[test]
fn a_change_sets_the_segment_age_and_keeps_other_settings() {
    let job = Job::new(Log::Kafka, &format_topology("fault_retention: 10d", ""));
    job.kafka().create("first.faults", 1, &[("max.message.bytes", "5000000")]);
    job.send("in", [good(0)]);
    job.drain();
    for topic in ["first.faults", "second.faults"] {
        wait_until("the segments last a day", || job.kafka().setting(topic, "segment.ms") == DAY_MS.to_string());
        assert_eq!(job.kafka().setting(topic, "retention.ms"), (10 * DAY_MS).to_string());
    }
    assert_eq!(job.kafka().setting("first.faults", "max.message.bytes"), "5000000");

    job.rewrite(&format_topology("kafka: {create_topics: false}\nfault_retention: 20d", ""));
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["--add-config retention.ms=1728000000,segment.ms=172800000"]);
}

#[test]
fn a_retention_under_an_hour_is_refused() {
    let job = Job::new(Log::Embedded, &format_topology("fault_retention: 59m", ""));
    assert_eq!(job.call(&["check", "job.yaml"], "").expect(2).stderr.matches("at least 1h").count(), 1);
}

#[test]
fn a_topology_that_is_refused_changes_no_retention() {
    let job = Job::new(Log::Kafka, &format_topology("fault_retention: 1h", ""));
    job.kafka().create("in", 1, &[]);
    job.kafka().create("first.faults", 1, &[("retention.ms", "-1")]);
    job.kafka().create("second.faults", 1, &[("cleanup.policy", "compact")]);
    let stderr = job.try_drain(&[]).expect(1).stderr;
    assert_has(&stderr, &["it is compacted"]);
    assert!(!stderr.contains("changes retention.ms"), "{stderr}");
    assert_eq!(job.kafka().setting("first.faults", "retention.ms"), "-1");
}

#[test]
fn a_declared_fault_topic_may_not_have_a_second_retention() {
    let stream = "streams: {T.first.faults: {config: {retention.ms: 7776000000}}}";
    let job = Job::new(Log::Embedded, &format_topology(stream, ""));
    job.call(&["check", "job.yaml"], "").expect(0);
    job.rewrite(&format_topology(&format!("{stream}\nfault_retention: 2h"), ""));
    let stderr = job.call(&["check", "job.yaml"], "").expect(2).stderr;
    assert_has(&stderr, &["sets retention.ms, and so does the `fault_retention` of stage \"first\""]);
}
