//! The `generate` source.

use crate::harness::*;

/// A topology whose stage `make` numbers its records, with these further keys of its source and these of its own.
fn counter(source: &str, keys: &str) -> String {
    let from = format!("{{generate: {{mapping: 'root.id = @kafka_offset', {source}}}}}");
    format!("stages:\n  make: {{from: {from}, to: T.out, {keys}}}\n")
}

#[track_caller]
fn assert_made_once(job: &Job, count: u64) {
    assert_eq!(numbers(&job.read("out"), "id"), (0..count).collect::<Vec<_>>());
}

fn the_documented_generator_makes_its_count_and_no_more(log: Log) {
    let page = blocks("docs/sources.md", "yaml")[1].replace("to: ticks", "to: T.out");
    let job = Job::new(log, &page);
    assert_eq!([job.drain().counts("tick"), job.drain().counts("tick")], [[3, 0, 0], [0, 0, 0]]);
    let made = job.read_exactly::<3>("out");
    assert_eq!(texts(&made), [r#"{"n":0}"#, r#"{"n":1}"#, r#"{"n":2}"#]);
    assert!(made[2].timestamp - made[0].timestamp >= 100, "the interval is kept");

    job.rewrite(&page.replace("count: 3", "count: 5"));
    assert_eq!(job.get_status()["stages"][0]["lag"], 2);
    assert_eq!(job.drain().counts("tick"), [2, 0, 0]);
}

fn kills_lose_and_repeat_nothing(log: Log) {
    let endless = counter("interval: 1ms", "");
    let job = Job::new(log, &format!("{}{endless}", quick_to_evict(log)));
    for seen in [1, 30, 100] {
        let node = job.start(&[]);
        node.await_settled("make", seen);
        node.kill();
    }
    job.rewrite(&format!("{}{}", quick_to_evict(log), counter("count: 20000", "")));
    job.try_drain(&["--workers", "3"]).expect(0);
    assert_made_once(&job, 20_000);
}

fn quick_to_evict(log: Log) -> String {
    let kafka = || format!("kafka: {{brokers: '{}', properties: {{session.timeout.ms: 2000}}}}\n", bootstrap());
    if log == Log::Kafka { kafka() } else { String::new() }
}

fn an_abort_or_an_unconfirmed_commit_repeats_nothing(log: Log) {
    for fault in ["abort-once", "unconfirmed-once"] {
        let job = Job::new(log, &counter("count: 500", "")).with_injected_faults(fault);
        job.drain();
        assert_made_once(&job, 500);
    }
}

fn a_stop_commits_what_came_before_and_can_be_skipped(log: Log) {
    let steps = "[sleep: {duration: 1ms}, switch: [{check: this.id == 3, processors: [fail: {message: three}]}]]";
    let job = Job::new(log, &counter("count: 6", &format!("on_error: stop, processors: {steps}")));
    job.try_drain(&[]).expect(1);
    assert_made_once(&job, 3);
    job.spawn("resume", &["make", "--skip"], "").wait().expect(0);
    assert_eq!(job.drain().counts("make"), [2, 0, 1]);
    let [fault] = job.read_exactly("!make");
    assert_eq!((fault.original(), fault.fault().envelope.id.len()), (br#"{"id":3}"#.to_vec(), 36));
}

fn a_fault_is_replayed_under_its_own_number_and_not_made_again(log: Log) {
    let odd = "processors: [switch: [{check: this.id % 2 == 1, processors: [fail: {message: odd}]}]]";
    let job = Job::new(log, &counter("count: 6", odd));
    assert_eq!(job.drain().counts("make"), [3, 0, 3]);
    job.rewrite(&counter("count: 6", "processors: [mapping: root.id = @kafka_offset]"));
    assert_eq!([(); 2].map(|()| job.faults("replay", &["--all"])[0]["replayed"].as_u64()), [Some(3), Some(0)]);
    assert_eq!(job.drain().counts("make"), [3, 0, 0]);
    assert_made_once(&job, 6);
    assert_eq!(job.states(&[]), [0, 3, 0]);
}

on_both_logs!(
    the_documented_generator_makes_its_count_and_no_more,
    kills_lose_and_repeat_nothing,
    a_fault_is_replayed_under_its_own_number_and_not_made_again,
    an_abort_or_an_unconfirmed_commit_repeats_nothing,
    a_stop_commits_what_came_before_and_can_be_skipped,
);

#[test]
fn of_two_nodes_one_generates_and_the_other_takes_over() {
    let job = Job::new(Log::Kafka, &(quick_to_evict(Log::Kafka) + &counter("interval: 5ms", "")));
    let first = job.start(&["--node-id", "a"]);
    first.await_settled("make", 10);
    let second = job.start(&["--node-id", "b"]);
    second.await_state("make", "running");
    let settled = |node: &Process| node.metric("catchment_records_total", &[]).unwrap() as u64;
    let before = settled(&first) + settled(&second);
    wait_until("more records", || settled(&first) + settled(&second) > before + 50);
    first.kill();
    second.await_settled("make", settled(&second) + 50);
    second.terminate().expect(0);
    assert_made_once(&job, job.read("out").len() as u64);
}

#[test]
fn a_drain_does_not_wait_for_an_endless_one_and_a_restart_keeps_its_interval() {
    let job = Job::new(Log::Embedded, &counter("interval: 1h", ""));
    job.start(&[]).await_settled("make", 1);
    assert_has(&job.drain().0["notes"].to_string(), &["stage make has no end"]);
    assert_made_once(&job, 1);
}

#[test]
fn a_mapping_may_leave_records_out_and_stops_the_stage_where_it_fails() {
    let mapping = r#"'root = match @kafka_offset { 1 => deleted(), 3 => throw("three"), _ => @kafka_offset }'"#;
    let job = Job::new(
        Log::Embedded,
        &format!("stages: {{make: {{from: {{generate: {{count: 9, mapping: {mapping}}}}}, to: T.out}}}}"),
    );
    let summary = Summary::of(&job.try_drain(&[]).expect(1));
    assert_has(summary.stage("make")["stopped"].as_str().unwrap(), &["cannot generate record 3", "three"]);
    assert_eq!(texts(&job.read("out")), ["0", "2"]);
}
